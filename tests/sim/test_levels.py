"""Blocks and racks in tables, and each job's span in the results."""

import json
from pathlib import Path

import pytest

from tests.sim.runs import command, refusal, scenario_of, simulate, write

NODES = "pool,nodes,gpu,levels\ngpu,8,8,block:4 rack:2\n"


def spans(result):
    return {app.id: app.span for app in result.applications}


def test_a_pool_is_cut_into_domains_or_joins_one():
    scenario = scenario_of(
        "pool,nodes,gpu,levels\na,3,8,block=x rack:2\nb,1,8,block=x\nplain,1,8,\n"
    )
    assert scenario.levels == ("block", "rack")
    assert {
        name: (node.labels.get("block"), node.labels.get("rack"))
        for name, node in scenario.nodes.items()
    } == {
        "a-0": ("x", "a-0"),
        "a-1": ("x", "a-0"),
        "a-2": ("x", "a-1"),
        "b-0": ("x", None),
        "plain-0": (None, None),
    }


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("rack", "is neither a domain"),
        ("rack:0", "is neither a domain"),
        ("rack=<b>", "is neither a domain"),
        ("rack:2 rack:1", "given twice"),
        ("rack:4 block:16", "block:16 does not divide rack:4; levels go top first"),
        ("rack=r block=b", "an earlier pool's are block, rack"),
    ],
)
def test_bad_levels_are_refused_by_line(cell, cause):
    message = refusal("n.csv", f"{NODES}more,4,8,{cell}\n")
    assert message.startswith('n.csv:3: column "levels": ')
    assert cause in message


def test_the_setting_outranks_a_tables_levels():
    settings = {"kind": "ConfigMap", "metadata": {"name": "yunikorn-configs"}}
    settings["data"] = {"corral.topology.levels": "rack"}
    result = simulate(NODES, "job,pods,gpu\nall,8,8\n", [settings])
    assert spans(result) == {"all": {"rack": 4}}
    assert "corral.topology.levels is set, so a table's levels are only labels" in result.notes


def test_a_span_counts_whole_paths_and_each_node_outside_them():
    nodes = "pool,nodes,gpu,levels\na,2,8,block=a rack=r\nb,1,8,block=b rack=r\nc,2,8,block=b\n"
    result = simulate(nodes, "job,pods,gpu\nall,5,8\nnever,1,9\n")
    assert spans(result) == {"all": {"block": 2, "rack": 4}, "never": {}}


def test_a_job_that_asks_for_a_level_is_a_gang():
    [first, _] = scenario_of(
        "job,pods,gpu,Required level,preferred_level\nx,2,8,block,rack"
    ).arrivals
    asked = first.pod.submission
    assert (asked.locality.required, asked.locality.preferred) == ("block", "rack")
    assert asked.gang.groups[0].min_member == 2
    assert refusal("j.csv", "job,pods,gpu,gang,required level\nx,2,8,no,rack") == (
        'j.csv:2: column "gang": a job that asks for a level must be a gang'
    )
    assert "did you mean" in refusal("j.csv", "job,gpu,requried level\nx,8,rack")


def test_a_required_level_is_kept_and_an_unknown_one_is_named():
    jobs = "job,pods,gpu,duration,required level\na,2,8,1h,rack\nb,4,8,1h,block\nc,3,8,1h,rack\n"
    result = simulate(NODES, jobs + "d,2,8,1h,row\n")
    assert spans(result)["a"] == {"block": 1, "rack": 1}
    assert spans(result)["b"] == {"block": 1, "rack": 2}
    assert spans(result)["c"] == {}
    assert "can hold only 2 of 3" in result.pods[6].reason
    reason = result.pods[-1].reason
    assert """the column "required level" names level 'row'""" in reason
    assert "The levels are block, rack" in reason


def test_columns_that_only_resemble_these_are_still_ignored():
    scenario = scenario_of(
        "pool,gpu,rack,level\nn,8,r1,2\n", "job,gpu,levels,required,preferred\nx,1,3,yes,no\n"
    )
    assert (scenario.levels, scenario.arrivals[0].pod.submission.locality) == ((), None)
    assert sum("ignored the column" in note for note in scenario.notes) == 5


def test_every_report_gives_the_span():
    files = write("n.csv", NODES), write("j.csv", "job,pods,gpu\n<u>all,8,8\n")
    lines = command(*files, "--report", "r.html").stdout.splitlines()
    header, row = lines[lines.index("Domains spanned") + 1 :][:2]
    assert header.split() == ["Application", "Pods", "block", "rack"]
    assert row.split() == ["default/<u>all", "8", "2", "4"]
    page = Path("r.html").read_text()
    assert "default/&lt;u&gt;all" in page.partition("Domains spanned")[2]
    [app] = json.loads(command(*files, "--json").stdout)["applications"]
    assert app["span"] == {"block": 2, "rack": 4}
    compared = command(*files, "--remove-nodes", "block=gpu-1").stdout
    assert ["Mean", "rack", "span", "4.00", "2.00"] in map(str.split, compared.splitlines())
