"""Logs of other batch systems, limits, and the figures of jobs' waits."""

import json

import pytest

from corral.model.pods import Identity
from corral.sim.inputs.load import load
from tests.sim.runs import NODES, by_name, command, play, refusal, simulate, write
from tests.support.manifests import job, pod

GIB = 2**30
SWF = """\
; Computer: a small one
; MaxNodes: 2
; MaxProcs: 4
  1   0 0 100  4 -1 -1  4 200 -1 1 7 3  5 -1 -1 -1 -1
  2  10 0  50 -1 -1 -1  2  -1 -1 1 8 3 -1 -1 -1 -1 -1
  3  20 0   0  1 -1 -1  1 200 -1 5 8 3 -1 -1 -1 -1 -1
  4  30 0  95  1 -1 -1  1  90 -1 0 -1 -1 -1 -1 -1 -1 -1
"""
LINE = "1 0 0 100 4 -1 -1 4 200 -1 1 7 3 5 -1 -1 -1 -1"
HEADER = "JobID|JobName|User|Account|Submit|Elapsed|Timelimit|AllocTRES"
SACCT = f"""\
{HEADER}
11|train|ada|ML|2026-03-14T08:00:00|1-02:00:00|2-00:00:00|billing=8,cpu=8,gres/gpu=4,mem=16G,node=2
11.batch|batch||ML|2026-03-14T08:00:00|1-02:00:00||cpu=4,mem=8G,node=1
12_3|sweep|bob|bio|2026-03-14T08:01:00|05:30|UNLIMITED|cpu=1,gres/gpu:a100=1,mem=500M,node=1
13|never|bob|bio|2026-03-14T08:02:00|00:00:00|Partition_Limit|
12_3|sweep|bob|bio|2026-03-14T08:20:00|00:01:00|30:00|cpu=1,node=1
"""


def arrivals(name, content):
    return {each.pod.name: each for each in load([write(name, content)]).arrivals}


@pytest.mark.parametrize(("name", "newline"), [("a.swf", "\n"), ("log", "\r\n")])
def test_a_standard_log_runs_on_the_machine_of_its_header(name, newline):
    result = play(load([write(name, SWF.replace("\n", newline))])).result
    spans = {app.id: (app.pods, app.started, app.ended) for app in result.applications}
    assert spans == {"job-1": (4, 0, 100), "job-2": (2, 100, 150), "job-4": (1, 100, 190)}
    assert (result.nodes, result.statuses) == (2, {"finished": 7})
    assert f"{name}: skipped what has no run time or no processors (1 line)" in result.notes
    assert f"{name}: runs that outlasted their limit end at it (1 job)" in result.notes


def test_what_a_standard_log_tells_the_scheduler():
    pods = {name: each.pod for name, each in arrivals("a.swf", SWF).items()}
    assert [pods[name].limit for name in ("job-1-0", "job-2-1", "job-4")] == [200, None, 90]
    assert pods["job-1-0"].submission.identity == Identity("user-7", ("group-3",))
    assert pods["job-4"].submission.identity == Identity()


def test_a_logged_job_that_can_never_fit_is_left_waiting():
    result = play(load([write("a.swf", f"; MaxProcs: 3\n{LINE}")])).result
    assert (result.statuses, result.duration) == ({"waiting": 4}, 0)


def test_the_figures_of_jobs():
    jobs = play(load([write("a.swf", SWF)])).result.jobs
    assert (jobs.count, jobs.mean_wait, jobs.worst_wait) == (3, 53.333, 90)
    assert jobs.bounded_slowdown == round((1 + 140 / 50 + 160 / 90) / 3, 3)
    assert [(it.up_to, it.mean_wait) for it in jobs.by_size] == [(1000, 70), (2000, 90), (4000, 0)]


def test_slurms_accounting():
    found = arrivals("sacct.txt", SACCT)
    facts = {
        name: (each.behaviour.duration, each.pod.limit, each.pod.submission.queue)
        for name, each in found.items()
    }
    assert facts == {
        "job-11-0": (93600, 172800, "root.ml"),
        "job-11-1": (93600, 172800, "root.ml"),
        "job-12_3": (330, None, "root.bio"),
        "job-12_3.2": (60, 1800, "root.bio"),
    }
    train, sweep = found["job-11-0"].pod, found["job-12_3"].pod
    assert train.request == {"pods": 1, "cpu": 4000, "memory": 8 * GIB, "nvidia.com/gpu": 2}
    assert (sweep.request["nvidia.com/gpu"], sweep.created - train.created) == (1, 60)


@pytest.mark.parametrize(("memory", "each"), [("2Gc", 8 * GIB), ("2Gn", 2 * GIB), ("2G", GIB)])
def test_slurms_other_columns(memory, each):
    text = (
        "JobIDRaw|Submit|Start|End|TimelimitRaw|NNodes|NCPUS|ReqMem|State|\n"
        f"5|2026-03-14T08:00:00|2026-03-14T09:00:00|2026-03-14T09:10:00|20|2|8|{memory}|FAILED|\n"
        "6|2026-03-14T08:00:00|None|Unknown|20|2|8|0?|PENDING|\n"
    )
    first, _ = arrivals("sacct.csv", text).values()
    assert (first.behaviour.duration, first.pod.limit) == (600, 1200)
    assert first.pod.request == {"pods": 1, "cpu": 4000, "memory": each}


def test_a_table_with_a_column_of_slurms_is_still_a_table():
    [only] = arrivals("a.csv", "JobID,duration,cpu,elapsed\netl,60,1,5\n").values()
    assert (only.pod.name, only.behaviour.duration) == ("etl", 60)


ROW = "1|a|ada|ml|2026-03-14T08:00:00|00:10:00|01:00:00|cpu=1,node=1"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.swf", f"{LINE}\n2 0 0", "a.swf:2: a job is a line of 18 numbers, and this has 3"),
        ("a.swf", ";\n" + LINE.replace("100", "x"), 'a.swf:2: field 4, the run time: "x" is not'),
        ("a.swf", LINE.replace("100", "nan"), "is not a number"),
        ("a.swf", LINE.replace("100", "1e30"), "is over 100 years"),
        ("a.swf", LINE.replace("200", "-5"), "field 9, the requested time"),
        ("a.swf", LINE.replace("100 4", "100 2.5"), "is not a whole number"),
        ("a.swf", LINE.replace("100 4", "100 4000000"), "a.swf:1: this brings the input past"),
        ("a.swf", f"{LINE}\n{LINE}", "a.swf:2: there is a Pod named"),
        ("a.swf", "; MaxProcs: 4", "a.swf: the log has no job that ran"),
        ("s", "JobID|JobName|AllocCPUS\n1|a|4", "s:1: there is no column Submit or Elapsed: run"),
        ("s", f"{HEADER}\n{ROW}\n2|a|ada", "s:3: the row has 3 cells, and the header 8"),
        ("s", f"{HEADER}\n{ROW.replace('|a|', '|a|b|')}", "s:2: the row has 9 cells"),
        ("s", f"{HEADER}\n{ROW.replace('00:10:00', 'soon')}", 's:2: column "Elapsed": "soon"'),
        ("s", f"{HEADER}\n{ROW.replace('2026-03-14T', '')}", 's:2: column "Submit"'),
        ("s", f"{HEADER}\n{ROW.replace('cpu=1', 'cpu=x')}", 's:2: column "AllocTRES": "x"'),
        ("s", f"{HEADER}\n{ROW.replace('cpu=1,', '')}", "s:2: the job has no number of proc"),
        ("a.csv", "job,cpu,limit\na,1,0", 'a.csv:2: column "limit": it must be above zero'),
    ],
)
def test_a_malformed_line_is_named(name, text, message):
    assert message in refusal(name, text)


def test_a_limit_stops_only_a_pod_that_would_outlast_it():
    table = "job,cpu,duration,limit\nless,1,50,1m\nsame,1,60,1m\nmore,1,61,1m\nendless,1,,1m\n"
    result = simulate(NODES, table)
    assert by_name(result, "ended") == {"less": 50, "same": 60, "more": 60, "endless": 60}
    assert [each.status for each in result.pods] == ["finished"] * 2 + ["failed"] * 2
    assert by_name(result, "reason")["more"] == "it was stopped at its time limit"


def test_a_pods_limit_counts_from_its_start_and_a_jobs_includes_the_wait():
    jobs = [job(name, cpu=4, duration=50) for name in ("in-time", "late", "unstarted")]
    for each, seconds in zip(jobs, (150, 149, 30), strict=True):
        each["spec"]["activeDeadlineSeconds"] = seconds
    slow = {"cpu": 4, "termination_delay": 500, "activeDeadlineSeconds": 70}
    result = simulate(NODES, [pod("a", **slow), pod("b", **slow), *jobs])
    assert [(each.status, each.ended) for each in result.pods] == [
        ("failed", 100),
        ("failed", 100),
        ("finished", 150),
        ("failed", 149),
        ("failed", None),
    ]


def test_compare_takes_a_setting():
    small = "".join(f"small-{n},{100 * n},150,1\n" for n in range(9))
    jobs = write("jobs.csv", f"job,arrival,duration,cpu\nbig,1,10,4\n{small}")
    files = (write("nodes.csv", "pool,cpu\nn,4\n"), jobs)
    outcome = command(*files, "--json", "--compare", "corral.reservations.enabled=false")
    document = json.loads(outcome.stdout)
    assert document["pods"][0]["started"] < document["what_if"]["pods"][0]["started"] == 950
    for setting, cause in [("corral.backfil=off", "did you mean"), ("corral.backfill=x", "is not")]:
        assert cause in command(*files, "--compare", setting).stderr


def test_first_forecasts_and_what_backfill_gains():
    jobs = "job,arrival,duration,limit,pods,cpu,gang\nold,0,900,1000,1,4,\nwide,10,50,60,2,4,yes\n"
    files = write("nodes.csv", NODES), write("jobs.csv", f"{jobs}short,20,100,200,1,4,\n")
    document = json.loads(command(*files, "--json", "--compare", "corral.backfill=off").stdout)
    lent, unlent = (
        [(it["expected_start"], it["started"]) for it in each["pods"]]
        for each in (document, document["what_if"])
    )
    assert lent == [(None, 0), (1000, 900), (1000, 900), (None, 20)]
    assert unlent == [*lent[:3], (1060, 950)]
    error = document["what_if"]["jobs"]["forecast_error"]
    assert error == {"count": 2, "median": 105, "p95": 110, "late": 0, "latest": 0}
    text = command(*files, "--compare", "corral.backfill=off").stdout
    assert "4m 57s -> 10m 7s" in text
