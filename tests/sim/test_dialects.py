"""The simulator plays the examples of each gang dialect."""

import pytest

from tests.sim.runs import by_name, refusal, simulate
from tests.support import dialects as d
from tests.support.gangs import example


def nodes(count):
    return f"pool,nodes,cpu,memory\nworker,{count},4,16Gi\n"


@pytest.mark.parametrize(
    "name",
    [
        *("job", "kueue", "volcano", "kubernetes-pod-group", "kubernetes-workload"),
        *("leader-worker-set", "pytorch-job", "mpi-job"),
    ],
)
def test_an_example_starts_whole_or_not_at_all(name):
    assert list(by_name(simulate(nodes(2), example(name)), "started").values()) == [None] * 3
    assert list(by_name(simulate(nodes(3), example(name)), "started").values()) == [0] * 3


def test_a_job_sets_second_stage_starts_whole_after_the_first():
    second = ("tune-node-0-0", "tune-node-0-1", "tune-launcher-0-0")
    for count, start in [(2, None), (3, 5)]:
        started = by_name(simulate(nodes(count), example("job-set")), "started")
        assert started == {"tune-download-0-0": 0} | dict.fromkeys(second, start)


def test_an_mpi_job_makes_its_launcher_and_workers():
    job = d.mpi_job("m", 2, annotations=d.ASKS, cpu=3)
    job["spec"]["mpiReplicaSpecs"]["Worker"]["template"] = d.template(cpu=3)
    names = ("m-launcher-0", "m-worker-0", "m-worker-1")
    assert by_name(simulate(nodes(3), [job]), "started") == dict.fromkeys(names, 0)


def test_an_owner_whose_pods_are_in_the_input_makes_no_more():
    pods = [d.member(f"p{n}", d.leader_worker_marks("serve", 3, n)) for n in range(3)]
    result = simulate(nodes(1), [*example("leader-worker-set"), *pods])
    assert by_name(result, "started") == {"p0": 0, "p1": 0, "p2": 0}


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        (d.volcano_group("g", "two"), "spec.minMember"),
        (d.pytorch_job("j", 2), "template"),
        (d.job_set("s", d.replicated_job("a", 10**9)), "past the limit"),
    ],
)
def test_a_malformed_declaration_is_refused(declaration, cause):
    assert cause in refusal("m.yaml", [declaration])
