"""Who holds room on a node, and who does not."""

import pytest

from corral.model.constraints import Constraints
from corral.model.pods import Phase, Remark
from corral.model.values import FrozenMap
from tests.engine.harness import Harness, amounts


@pytest.fixture
def sim():
    sim = Harness()
    sim.node("n1", cpu=4)
    sim.settle().actions.clear()
    return sim


def test_a_foreign_pod_uses_room_but_no_quota_and_is_never_bound(sim):
    sim.pod("theirs", cpu=3, foreign=True, node="n1")
    sim.pod("their-next", foreign=True)
    sim.pod("ours", cpu=2)
    assert sim.settle().placed() == {"theirs": "n1"}
    assert sim.core.tree.root.used == {}
    assert sim.why("their-next") is None

    sim.finish("theirs")
    assert sim.settle().placed() == {"ours": "n1"}


@pytest.mark.parametrize("phase", [Phase.SUCCEEDED, Phase.FAILED])
def test_a_terminating_pod_holds_its_room_until_it_ends(sim, phase):
    old = sim.pod("old", cpu=4, node="n1", grace=1000)
    sim.delete("old")
    sim.pod("new")
    assert "new" not in sim.wait(200).placed()

    sim.cluster.finish(old.uid, phase)
    assert sim.settle().placed() == {"new": "n1"}


def test_a_gated_pod_is_left_alone_until_its_gates_go(sim):
    sim.pod("gated", gated=True)
    assert sim.wait(10).actions == []
    assert not sim.core.lifecycle.active

    sim.change("gated", gated=False)
    assert sim.settle().placed() == {"gated": "n1"}


def test_an_unbound_pod_that_is_being_deleted_is_not_scheduled(sim):
    sim.pod("doomed", deleted_at=sim.now)
    assert sim.wait(10).actions == []


def test_a_resize_is_charged_and_a_shrink_wakes_who_waits(sim):
    sim.pod("elastic", cpu=1, node="n1")
    sim.settle().change("elastic", request=amounts(cpu=4, pods=1))
    sim.pod("next", cpu=2)
    assert "next" not in sim.settle().placed()
    assert sim.core.tree.root.used["cpu"] == 4000

    sim.change("elastic", request=amounts(cpu=2, pods=1))
    assert "next" in sim.settle().placed()


def test_the_pod_count_limits_even_pods_that_ask_for_nothing(sim):
    sim.node("n1", pods=2)
    sim.pods("idle", 3, cpu=0)

    assert sim.settle().running() == {"idle": 2}
    assert "1 have insufficient pods" in sim.why("idle-2")


def test_a_node_that_shrank_below_its_usage_blocks_only_that_resource(sim):
    sim.pod("old", cpu=4, node="n1")
    sim.node("n1", cpu=2)
    sim.pod("cpu", cpu="1m")
    sim.pod("memory", cpu=0, memory="1Gi")

    assert set(sim.settle().placed()) == {"old", "memory"}


def test_pods_are_charged_before_their_node_appears_and_after_it_returns(sim):
    sim.cluster.remove_node("n1")
    sim.pod("early", cpu=3, node="n1")
    sim.pod("late", cpu=2)
    assert "the cluster has no nodes" in sim.settle().why("late")

    for _ in range(2):
        sim.node("n1", cpu=4)
        assert "late" not in sim.settle().placed()
        sim.cluster.remove_node("n1")
        sim.settle()


def test_a_new_kind_of_resource_wakes_the_pod_that_asked_for_it(sim):
    sim.pod("train", gpu=1)
    assert "insufficient nvidia.com/gpu" in sim.settle().why("train")

    sim.node("n1", gpu=1)
    assert sim.settle().placed() == {"train": "n1"}


@pytest.mark.parametrize("amount", [2**63 - 1, 2**70])
def test_an_absurd_request_affects_only_its_own_pod(sim, amount):
    absurd = FrozenMap({"cpu": amount, "memory": amount, "example.com/unheard-of": 1, "pods": 1})
    sim.node("n2")
    for name, node in [("waiting", None), ("bound-a", "n2"), ("bound-b", "n2")]:
        sim.pod(name, node=node)
        sim.change(name, request=absurd)
    sim.pods("sane", 5, created=sim.now - 10)
    sim.wait(5).finish("sane-0")

    assert sim.wait(5).running() == {"sane": 4, "bound": 2}
    assert "insufficient cpu" in sim.why("waiting")


def test_a_pod_that_cannot_be_judged_waits_with_that_reason(sim):
    sim.pod("odd", constraints=Constraints(unsupported="it uses something new"))

    assert sim.wait(10).placed() == {}
    assert sim.why("odd") == "SchedulingSkipped: it uses something new"


def test_a_flaw_in_the_metadata_earns_one_warning(sim):
    sim.pod("pod", remarks=(Remark("Scheduling", "Scheduling", "two IDs"),))
    sim.settle()

    assert [(each.reason, each.warning) for each in sim.events("pod")] == [
        ("Scheduling", True),
        ("Scheduled", False),
    ]
