"""The cluster benchmark's harness, at a size that measures nothing."""

import copy
import json

import pytest

from benchmarks.cluster.__main__ import main
from benchmarks.cluster.contenders import CONTENDERS
from benchmarks.cluster.race import Moment, Result, measure
from benchmarks.cluster.report import render, summarise
from benchmarks.cluster.shapes import SHAPES, Size, name_of
from benchmarks.cluster.state import populate
from benchmarks.cluster.verify import count_victims, find_faults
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
