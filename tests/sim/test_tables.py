"""Tables of jobs and node pools, as people and spreadsheets save them."""

import unicodedata

import pytest

from corral.model.nodes import Taint
from corral.sim.inputs.columns import GPU
from corral.sim.inputs.load import load
from corral.sim.inputs.problems import MAX_FILE_BYTES, MAX_PODS, InputError
from tests.sim.runs import NODES, by_name, refusal, scenario_of, simulate, write
from tests.support.memory import memory_capped

GI = 2**30
CLEAN = """\
job,arrival,duration,queue,user,pods,cpu,memory (GiB),priority,gang
étude,2026-03-14 08:00:00,1200.5,root.a,mira,2,0.5,1.5,1000,yes
007,2026-04-02 13:30:00,90,root.b,noor,1,2,16,-5,no
"""
HEADER, FIRST, SECOND = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".5", ",5")
ALIBABA_NODES = "sn,cpu_milli,memory_mib,gpu,model\nplain,32000,262144,0,\nfast,64000,1024,2,V100\n"
ALIBABA_PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,\
scheduled_time
whole,1000,256,1,1000,,LS,Running,0,5000,10
part,1000,256,1,300,V100|T4,LS,Running,100,400,100
third,1000,256,1,50,,BE,Pending,9000,9060,
none,4000,0,0,0,,BE,Failed,9500,9500,9500
"""


def dates(first, second):
    return CLEAN.replace("2026-03-14 08:00:00", first).replace("2026-04-02 13:30:00", second)


def only_arrival(header, row):
    return scenario_of(f"job,{header}\nx,{row}\n").arrivals[0]


def test_every_column_of_a_job_is_read():
    first, second, last = scenario_of(CLEAN).arrivals
    assert [each.pod.name for each in (first, second, last)] == ["étude-0", "étude-1", "007"]
    assert first.pod.request == {"pods": 1, "cpu": 500, "memory": 1.5 * GI}
    assert (first.pod.created, last.pod.created) == (1773475200, 1775136600)
    assert (first.behaviour.duration, first.pod.priority, last.pod.priority) == (1200.5, 1000, -5)
    asked = first.pod.submission
    assert (asked.application, asked.queue, asked.identity.user) == ("étude", "root.a", "mira")
    assert (asked.gang.groups[0].min_member, last.pod.submission.gang) == (2, None)


def test_every_column_of_a_pool_is_read():
    table = "Pool,Nodes,CPU,RAM,GPUs,max pods,labels,taints\ng,2,8,32Gi,4,30,zone=a,gpu=yes\n"
    first, second = scenario_of(table).nodes.values()
    assert (first.name, second.name) == ("g-0", "g-1")
    assert first.allocatable == {"cpu": 8000, "memory": 32 * GI, GPU: 4, "pods": 30}
    assert (first.labels["zone"], first.labels["pool"]) == ("a", "g")
    assert first.taints == (Taint("gpu", "yes", "NoSchedule"),)


def test_selectors_and_tolerations_steer_jobs():
    nodes = "pool,nodes,cpu,taints\nopen,1,1,\nclosed,1,8,team=ml\n"
    jobs = "job,cpu,selector,tolerations\nin,1,pool=closed,team\nout,1,pool=closed,\n"
    assert by_name(simulate(nodes, jobs), "node") == {"in": "closed-0", "out": None}


SPELLINGS = {
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "a separator hint": f"sep=;\n{EUROPEAN}",
    "a byte-order mark": f"\ufeff{CLEAN}",
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "full-width digits": CLEAN.replace("90", "\uff19\uff10"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "a title": f"Jobs, week 12\n\n{CLEAN}",
    "empty rows": f"\n{HEADER}\n\n{FIRST}\n,,,,,,,,,\n{SECOND}\n\n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "a repeated header": f"{HEADER}\n{FIRST}\n{HEADER}\n{SECOND}",
    "a total": f"{CLEAN}Total,,,,,3,2.5,17.5,,\n",
    "a Markdown fence": f"```csv\n{CLEAN}```\n",
    "upper-case headers": CLEAN.replace(HEADER, HEADER.upper()),
    "other headers": CLEAN.replace("job,arrival,duration", "Job Name,Submit time,Runtime [s]"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "\n".join(f'"{line}"'.replace(",", '","') for line in CLEAN.splitlines()),
    "a number kept as text": CLEAN.replace("007", '="007"'),
    "thousands": EUROPEAN.replace("1200,5", "1.200,5").replace("1000", "1.000"),
    "other booleans": CLEAN.replace("yes", "TRUE").replace(",no\n", ",0\n"),
    "ISO dates": dates("2026-03-14T08:00:00Z", "2026-04-02T15:30:00+02:00"),
    "American dates": dates("3/14/2026 8:00 AM", "4/2/2026 1:30 PM"),
    "British dates": dates("14/03/2026 08:00", "02/04/2026 13:30"),
    "German dates": dates("14.03.26 08:00", "2.4.26 13:30"),
    "named months": dates("14-Mar-2026 08:00", '"April 2nd, 2026 at 1:30 pm"'),
    "Unix times": dates("1773475200", "1775136600"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_another_spelling_gives_the_same_pods(content):
    assert scenario_of(content).arrivals == scenario_of(CLEAN).arrivals


@pytest.mark.parametrize(
    "cell", ["5400", "90m", "1h30m", "1.5 h", "1 hour 30 min", "1:30:00", "0-01:30:00", "PT1H30M"]
)
def test_lengths_of_time(cell):
    assert only_arrival("cpu,duration", f"1,{cell}").behaviour.duration == 5400


@pytest.mark.parametrize(
    ("header", "cell", "amounts"),
    [
        ("cpu", "500m", {"cpu": 500}),
        ("cpu_milli", "500", {"cpu": 500}),
        ("memory", "2 GiB", {"memory": 2 * GI}),
        ("memory", "2GB", {"memory": 2 * 10**9}),
        ("Memory (MiB)", "2Gi", {"memory": 2 * GI}),
        ("gpu", "0.25", {GPU: 1}),
        ("example.com/fpga", "3", {"example.com/fpga": 3}),
    ],
)
def test_amounts(header, cell, amounts):
    assert only_arrival(header, cell).pod.request == {"pods": 1, **amounts}


REFUSED = [
    (dates("03/04/2026 08:00", "05/04/2026 08:00"), 2, "the day or the month first"),
    (dates("2026-02-30 08:00", "2026-03-01"), 2, "is not a date"),
    (dates("2026-03-14", "60"), 3, "mixes dates with times"),
    (dates("46095.33", "46114.56"), 1, "a spreadsheet's day numbers"),
    ("job;cpu\nx;1.250\n", 2, "could be 1.25 or 1250"),
    ("job,cpu,duration\nx,1,1:30\n", 2, "could be hours or minutes"),
    ("job,memory\nx,16\n", 2, '"16" has no unit'),
    ("job,cpu\nx,1\ny,#DIV/0!\n", 3, 'column "cpu": "#DIV/0!" is not an amount'),
    ("job,cpu\nx,-1\n", 2, "negative"),
    ("job,cpu,pods\nx,1,2.5\n", 2, "not a whole number"),
    ("job,cpu,gang\nx,1,maybe\n", 2, "none of yes, no, hard and soft"),
    ("job,cpu,user\nx,0,5,mira\n", 2, "the row has 4 cells, and the header 3"),
    ('job,cpu,user\nx,1,"mira\ny,1,noor\n', 2, "a quotation mark is not closed"),
    ("job,cpu\nx,1\nx,2\n", 3, 'named "default/x" already, from t.csv:2'),
    ("job,cpu\nx,1\nsee the wiki\n", 3, "gives no resources"),
    ("job,cpu,durtion\nx,1,5\n", 1, 'did you mean "duration"?'),
    ("job,cpu,duration (weeks)\nx,1,5\n", 1, 'unknown column "duration (weeks)"'),
    ("job,cpu,cores\nx,1,1\n", 1, "mean the same"),
    ("job,cpu,taints\nx,1,a\n", 1, "is one for nodes"),
    ("name,cpu\nx,1\n", 1, "are these jobs or nodes?"),
    ("job,queue\nx,a\n", 1, "no column for a resource"),
    ("job,cpu\n", 1, "a header and no rows"),
    ("x,1,2\ny,1,2\n", 1, "found no header row"),
    ("job,cpu\nx\0,1\n", 2, "binary data"),
    ("pool,cpu,labels\nx,1,zone\n", 2, "not a list of labels"),
    ("job,cpu,pods\nx,1,999999\ny,1,2\n", 3, "past the limit of 1,000,000 pods"),
    ("pool,cpu,nodes\nx,1,50001\n", 2, "past the limit of 50,000 nodes"),
]


@pytest.mark.parametrize(("content", "line", "cause"), REFUSED, ids=[each[2] for each in REFUSED])
def test_a_doubtful_table_is_refused_with_its_line(content, line, cause):
    message = refusal("t.csv", content)
    assert message.startswith(f"t.csv:{line}: ")
    assert cause in message


def test_files_that_are_not_text_are_named_for_what_they_are():
    assert "save the sheet as CSV" in refusal("jobs.xlsx", b"PK\x03\x04...")
    assert "decompress it first" in refusal("jobs.csv.gz", b"\x1f\x8b...")
    assert refusal("jobs.csv", "\n") == "jobs.csv: the file is empty"


@memory_capped
def test_too_many_rows_are_refused_unread():
    rows = "job,cpu\n" + "x,not a number\n" * (MAX_PODS + 2000)
    assert refusal("t.csv", rows) == "t.csv: the table is past the limit of 1,000,000 rows"


@memory_capped
def test_too_large_a_file_is_refused_unread(tmp_path):
    with (tmp_path / write("t.csv", NODES)).open("ab") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match=r"t\.csv: larger than the limit of 256 MiB"):
        load(["t.csv"])


def test_whatever_is_skipped_or_assumed_is_noted():
    nodes = "pool,nodes,cpu\nw,NaN,4\n"
    jobs = (
        "Week 12\njob,duration,user,pods,cpu,memory,owner\n"
        "x,,mira,1,1,1Gi,a\ny,n/a,Mira,,,1Gi,b\nTotal,,,2,,,\n"
    )
    assert scenario_of(nodes, jobs).notes[:-1] == [
        '1.csv:2: "nodes" has no value, so the pool has one node (1 row)',
        "2.csv: skipped what stands above the header (1 line)",
        '2.csv: ignored the column "owner"',
        '2.csv:5: skipped the row that begins with "Total"',
        '2.csv:3: "duration" has no value, so the job runs for ever (2 rows)',
        '2.csv:4: "pods" has no value, so the job has one pod (1 row)',
        '2.csv:4: "cpu" has no value, so the job asks for none (1 row)',
        '2.csv: "mira" and "Mira" are taken to be different users',
    ]


def test_the_alibaba_format_plays_at_its_own_times():
    result = simulate(ALIBABA_NODES, ALIBABA_PODS)
    assert by_name(result, "started") == {"whole": 0, "part": 100, "third": 9000, "none": 9500}
    assert by_name(result, "ended") == {"whole": 4990, "part": 400, "third": 9060, "none": 9500}
    assert "2.csv: rounded fractions of a GPU up (2 pods)" in result.notes


def test_the_alibaba_format_at_once_takes_whole_gpus():
    result = simulate(ALIBABA_NODES, ALIBABA_PODS, at_once=True, until=0)
    assert list(by_name(result, "status").values()) == ["running", "running", "waiting", "finished"]
    assert (result.utilisation[GPU].capacity, result.utilisation[GPU].final) == (2, 1)


def test_an_alibaba_pod_keeps_to_its_gpu_models():
    result = simulate(ALIBABA_NODES.replace("V100", "P100"), ALIBABA_PODS)
    assert [pod.name for pod in result.pods if pod.node is None] == ["part"]
