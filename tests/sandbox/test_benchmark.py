"""The cluster benchmark's harness, at a size that measures nothing."""

import copy
import json
import re
import sys

import pytest

from benchmarks.cluster import __main__ as command
from benchmarks.cluster.__main__ import main
from benchmarks.cluster.contenders import CONTENDERS
from benchmarks.cluster.plot import draw_chart
from benchmarks.cluster.race import Moment, Result, measure
from benchmarks.cluster.report import render, summarise
from benchmarks.cluster.shapes import SHAPES, Size, name_of
from benchmarks.cluster.state import populate
from benchmarks.cluster.verify import count_victims, find_device_faults, find_faults
from corral.sandbox.errors import SandboxError
from tests.support.cluster import open_cluster

TINY = Size(nodes=40, pods=110)


def bound(workload, node_of):
    pods = copy.deepcopy(workload.pending)
    for pod in pods:
        pod["spec"]["nodeName"] = node_of(name_of(pod))
    return pods


def result(seconds):
    return Result(
        pods=1000,
        last_binding=Moment(seconds=seconds, cpu_seconds=seconds / 2),
        last_event=None,
        events=0,
        peak_rss_bytes=2**26,
        victims=0,
        observer_cpu_seconds=0,
    )


def test_a_run_measures_a_real_scheduler(capsys):
    flags = "--shapes preempt --contenders kube-scheduler --nodes 20 --pods 40 --format json"
    assert main(flags.split()) == 0
    [row] = json.loads(capsys.readouterr().out)["results"]
    assert row["runs"][0]["pods"] == 2
    assert row["victims"] >= 8
    assert row["events"] >= 10
    assert 0 < row["seconds"] <= row["last_event_seconds"]
    assert row["peak_rss_mib"] > 10


def test_each_departure_of_the_steady_shape_is_refilled_once(capsys):
    flags = "--shapes steady --contenders corral --nodes 50 --pods 100 --seconds 1 --format json"
    assert main(flags.split()) == 0
    [row] = json.loads(capsys.readouterr().out)["steady"]
    assert row["per_second"] > 0
    assert 0 < row["median_ms"] <= row["p99_ms"]


async def test_the_clock_stops_only_when_the_limit_has_bound_every_pod(control_plane):
    workload = SHAPES["spread"](TINY)
    async with open_cluster(control_plane, kubelet=False) as cluster:
        await populate(cluster.kubeconfig, workload)
        await measure("limit", workload, control_plane, timeout=60)
        pods = await cluster.list("Pod", namespace="default")
    assert {name_of(pod): pod["spec"]["nodeName"] for pod in pods} == workload.answer()


async def test_a_contender_that_dies_gives_its_log_and_no_result(control_plane, monkeypatch):
    monkeypatch.setitem(CONTENDERS, "corral", lambda *_: ["sh", "-c", "echo broken; exit 1"])
    workload = SHAPES["plain"](Size(nodes=10, pods=1))
    async with open_cluster(control_plane, kubelet=False) as cluster:
        await populate(cluster.kubeconfig, workload)
        with pytest.raises(SandboxError, match=r"corral exited with status 1.*\n  broken"):
            await measure("corral", workload, control_plane, timeout=60)


@pytest.mark.parametrize("shape", ["plain", "spread", "anti", "unique", "gang"])
def test_the_limits_answer_is_valid(shape):
    workload = SHAPES[shape](TINY)
    assert find_faults(workload, bound(workload, workload.answer().get)) == []


@pytest.mark.parametrize(
    ("shape", "node", "fault"),
    [
        ("plain", None, "app-0-0 is not on a node"),
        ("plain", "node-0", "app-1-12 overcommits node-0: the pod needs 1000m cpu"),
        ("spread", "node-0", "app-0 has a skew of 20 over topology.kubernetes.io/zone"),
        ("anti", "node-0", "app-0 has 20 pods in node-0"),
        ("unique", "node-0", "does not select node-0"),
    ],
)
def test_a_wrong_placement_is_caught(shape, node, fault):
    workload = SHAPES[shape](TINY)
    assert fault in "\n".join(find_faults(workload, bound(workload, lambda _: node)))


def test_a_device_that_is_missing_or_given_twice_is_caught():
    workload = SHAPES["claims"](Size(nodes=10, pods=1))
    result = {"pool": "node-0", "device": "gpu-0"}
    claims = workload.claims[:3]
    for claim in claims[:2]:
        allocation = {"devices": {"results": [result]}}
        claim["status"] = {"allocation": allocation, "reservedFor": [{"name": name_of(claim)}]}
    assert find_device_faults(bound(workload, lambda _: "node-0"), claims) == [
        "app-0-1 has the device of app-0-0",
        "app-0-2 has not reserved one device of its node",
    ]


def test_a_preemptor_needs_exactly_four_victims():
    workload = SHAPES["preempt"](Size(nodes=10, pods=20))
    pods = bound(workload, lambda _: "node-0")
    pods += sorted(workload.running, key=lambda pod: pod["spec"]["nodeName"], reverse=True)
    assert find_faults(workload, pods[:-3])
    assert not find_faults(workload, pods[:-4])
    assert count_victims(workload, pods[:-4]) == 4


def test_ratios_come_from_median_runs():
    runs = {
        ("plain", "corral"): [result(9), result(2), result(1)],
        ("plain", "kube-scheduler"): [result(8)],
        ("plain", "limit"): [result(1.6)],
        ("gang", "corral"): [result(2.2)],
    }
    assert summarise(runs)[3]["time_over_plain"] == pytest.approx(1.1)
    row = render(runs, TINY, "markdown").splitlines()[4]
    assert " ".join(row.split()) == (
        "| plain | corral | 2.00 s | 1.00-9.00 | 500 | 4.00x | 80% | | 1.00 ms | 64 MiB |"
    )


def test_yunikorn_is_left_out_without_its_binary(capsys, monkeypatch):
    raced = []
    monkeypatch.setattr(command, "saved_state", lambda *_: None)
    monkeypatch.setattr(command, "race", lambda name, *_: raced.append(name) or result(1))
    flags = ["--shapes", "gang", "--nodes", "10", "--pods", "5"]
    assert main(flags) == 0
    assert raced == ["corral"]
    assert "YuniKorn is left out, as no --yunikorn BINARY was given" in capsys.readouterr().err

    assert main([*flags, "--yunikorn", sys.executable]) == 0
    assert raced == ["corral", "corral", "yunikorn"]
    assert "vs YuniKorn" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--contenders yunikorn", "the contender yunikorn needs --yunikorn BINARY"),
        ("--yunikorn no-such-file", "cannot run yunikorn: no-such-file does not exist"),
        ("--chart chart.txt", "--chart must end in .svg or .png"),
        ("--save no-such-folder/results.json", "cannot write no-such-folder/results.json"),
    ],
)
def test_a_bad_flag_is_refused_before_the_race(capsys, flags, complaint):
    with pytest.raises(SystemExit):
        main(flags.split())
    assert complaint in capsys.readouterr().err


def test_the_chart_shows_whoever_ran(tmp_path):
    runs = {("gang", "corral"): [result(2)], ("gang", "yunikorn"): [result(8)]}
    assert summarise(runs)[0]["rate_over_yunikorn"] == 4
    draw_chart(json.loads(render(runs, TINY, "json")), tmp_path / "chart.svg")
    texts = set(re.findall("<!-- (.*) -->", (tmp_path / "chart.svg").read_text()))
    assert {"Gangs", "Corral", "500", "YuniKorn 1.9", "125"} <= texts
    assert not {"Plain", "kube-scheduler"} & texts
