"""Who may preempt, and whom."""

import pytest

from corral.engine import events
from corral.model.policies import PriorityClass
from tests.engine.harness import queue, selecting
from tests.engine.preemption.scenes import DELAY, Scene, cores

OWNER = queue("owner", guaranteed=cores(8))
FENCE = {"preemption.policy": "fence"}
DISABLED = {"preemption.policy": "disabled"}


def ranked(offset, *, fence=False):
    return {"priority.offset": str(offset), "priority.policy": "fence" if fence else "default"}


def test_a_pod_preempts_when_its_delay_has_passed():
    sim = Scene()
    sim.occupy("guest", 4)
    assert sim.ask(wait=DELAY - 1).is_stopped_by("the preemption delay of queue root.owner")
    assert sim.wait(1).running() == {"guest": 3, "ask": 1}


def test_the_delay_is_each_pods_own():
    sim = Scene(
        queue("owner", guaranteed=cores(8), properties={"preemption.delay": "10s"}), queue("guest")
    )
    sim.occupy("guest", 4)
    sim.ask("early", wait=6).ask("late", wait=5)
    assert sim.running() == {"guest": 3, "early": 1}
    assert sim.wait(6).running() == {"guest": 2, "early": 1, "late": 1}


def test_a_partition_can_disable_preemption():
    sim = Scene(partition={"preemption": {"enabled": False}})
    sim.occupy("guest", 4)
    assert sim.ask().is_stopped_by("preemption is disabled")


def test_policy_never_keeps_a_pod_from_preempting_but_not_from_being_preempted():
    sim = Scene()
    sim.occupy("guest", 4, may_preempt=False)
    assert sim.ask(may_preempt=False).is_stopped_by("its preemptionPolicy is Never")
    assert sim.ask("bold").running() == {"guest": 3, "bold": 1}


@pytest.mark.parametrize("opt_out", [{"allow_preemption": False}, {"priority_class": "precious"}])
def test_law_1_an_opted_out_pod_goes_last_but_does_go(opt_out):
    sim = Scene()
    precious = PriorityClass(name="precious", allow_preemption=False)
    sim.occupy("plain", cpu=2)
    sim.occupy("shy", cpu=2, priority=-9, **opt_out)
    sim.cluster.put(precious, events.PriorityClassChanged(precious))
    assert sim.ask("first", cpu=2).victims() == ["plain"]
    assert sim.ask("second", cpu=2).victims() == ["plain", "shy"]


def test_law_2_a_pod_larger_than_the_surplus_stays():
    sim = Scene(OWNER, queue("guest", guaranteed=cores(10)), nodes=3)
    for node in ("n1", "n2", "n3"):
        sim.occupy(node, node=node, cpu=4)
    assert sim.ask().is_stopped_by("other queues would fall below their guarantees")


def test_law_2_counts_all_the_victims_together():
    sim = Scene(OWNER, queue("guest", guaranteed=cores(2)))
    sim.occupy("guest", 4)
    assert sim.ask(cpu=3).is_stopped_by("would fall below their guarantees")
    sim.pods("small", 4, queue="root.owner")
    assert sim.wait(100).running() == {"guest": 2, "small": 2}


def test_law_2_protects_a_parents_guarantee():
    sim = Scene(OWNER, queue("team", queue("guest"), guaranteed=cores(3)))
    sim.occupy("guest", 4, queue="root.team.guest")
    sim.pods("ask", 3, queue="root.owner")
    assert sim.wait(100).running() == {"guest": 3, "ask": 1}


def test_law_2_no_resource_crosses_its_guarantee():
    sim = Scene(OWNER, queue("guest", guaranteed={"vcore": 1, "memory": "7Gi"}))
    sim.occupy("guest", 4, memory="2Gi")
    assert sim.ask().is_stopped_by("would fall below their guarantees")


def test_law_2_an_unused_guarantee_of_memory_does_not_shield_cores():
    sim = Scene(OWNER, queue("guest", guaranteed={"vcore": 1, "memory": "1Ti"}))
    sim.occupy("guest", 4, memory="4Gi")
    assert sim.ask().victims() == ["guest"]


def test_law_2_a_contended_resource_sinks_no_further():
    sim = Scene(OWNER, queue("guest", guaranteed={"vcore": 1, "memory": "1Ti"}))
    sim.occupy("guest", 4, memory="4Gi")
    assert sim.ask(memory="1Gi").is_stopped_by("would fall below their guarantees")


def test_law_3_nothing_in_the_same_leaf_is_taken():
    sim = Scene()
    sim.occupy("mate", 4, queue="root.owner")
    assert sim.ask(priority=9).is_stopped_by("pods of its own queue are exempt")


def test_law_4_the_whole_ask_must_fit_in_the_guarantee():
    sim = Scene(queue("owner", guaranteed=cores(2)), queue("guest"))
    sim.occupy("guest", 4)
    assert sim.ask(cpu=3).is_stopped_by("it would take queue root.owner past its guarantee")
    assert sim.ask("fits", cpu=2).running() == {"guest": 2, "fits": 1}


def test_law_4_priority_without_a_guarantee_preempts_nobody():
    sim = Scene(queue("owner"), queue("guest"))
    sim.occupy("guest", 4)
    assert sim.ask(priority=1000).is_stopped_by("root.owner has no guarantee")


def test_law_4_a_leaf_without_a_guarantee_uses_its_parents():
    sim = Scene(queue("team", queue("x"), queue("y"), guaranteed=cores(3)), queue("guest"))
    sim.occupy("mate", queue="root.team.y")
    sim.occupy("guest", 3)
    sim.pods("ask", 4, queue="root.team.x")
    assert sim.wait(100).running() == {"mate": 1, "guest": 1, "ask": 2}


def test_law_5_a_queue_at_its_guarantee_is_safe():
    sim = Scene(OWNER, queue("guest", guaranteed=cores(4)))
    sim.occupy("guest", 4)
    assert sim.ask().is_stopped_by("other queues are within their guarantees")


def test_law_5_a_name_that_is_a_prefix_is_no_ancestor():
    sim = Scene(queue("team10", guaranteed=cores(4)), queue("team1", guaranteed=cores(4)))
    sim.occupy("guest", 4, queue="root.team1")
    assert sim.ask(queue="root.team10").is_stopped_by("within their guarantees")


@pytest.mark.parametrize(
    ("ours", "theirs", "priority", "is_taken"),
    [
        ({}, {}, 10, True),
        ({}, {}, 11, False),
        (ranked(50), ranked(20), 40, True),
        (ranked(50), ranked(20), 41, False),
        (ranked(3, fence=True), {}, 3, True),
        (ranked(3, fence=True), {}, 4, False),
        ({}, ranked(10, fence=True), 1000, True),
        ({}, ranked(11, fence=True), -1000, False),
    ],
)
@pytest.mark.parametrize("common", [{}, ranked(-100), ranked(500, fence=True)])
def test_law_6_priority_after_offsets_and_fences(common, ours, theirs, priority, is_taken):
    owner = queue("owner", guaranteed=cores(4), properties=ours)
    sim = Scene(queue("p", owner, queue("guest", properties=theirs), properties=common))
    sim.occupy("guest", 4, queue="root.p.guest", priority=priority)
    sim.ask(queue="root.p.owner", priority=10)
    assert sim.victims() == ["guest"] if is_taken else sim.is_stopped_by("a higher priority")


def test_law_7_a_fence_keeps_its_pods_in():
    sim = Scene(queue("p", OWNER, queue("mate"), properties=FENCE), queue("guest"))
    sim.occupy("guest", 3, priority=-5)
    sim.occupy("mate", queue="root.p.mate")
    assert sim.ask(queue="root.p.owner", cpu=2).is_stopped_by("outside queue root.p are fenced off")
    assert sim.ask("small", queue="root.p.owner").victims() == ["mate"]


def test_law_7_a_fence_does_not_keep_others_out():
    sim = Scene(OWNER, queue("guest", properties=FENCE))
    sim.occupy("guest", 4)
    assert sim.ask().victims() == ["guest"]


def test_law_7_a_fenced_leaf_finds_nobody():
    sim = Scene(queue("owner", guaranteed=cores(4), properties=FENCE), queue("guest"))
    sim.occupy("guest", 4)
    assert sim.ask().is_stopped_by("queue root.owner is a fence")


def test_law_7_a_full_parent_is_a_fence():
    owner = queue("owner", guaranteed=cores(2))
    sim = Scene(queue("p", owner, queue("mate"), max=cores(2)), queue("guest"))
    sim.occupy("guest", 2, priority=-5)
    sim.occupy("mate", 2, queue="root.p.mate")
    assert sim.ask(queue="root.p.owner").victims() == ["mate"]


def test_a_disabled_queue_is_safe_and_still_preempts():
    sim = Scene(OWNER, queue("guest", guaranteed=cores(2), properties=DISABLED), queue("other"))
    sim.occupy("other", 3, queue="root.other", priority=1)
    sim.ask("guest", queue="root.guest")
    sim.pod("bold", queue="root.guest", priority=1)
    assert sim.wait(40).running() == {"other": 2, "guest": 1, "bold": 1}
    sim.finish(*(name for name in sim.placed() if name.startswith("other")))
    sim.occupy("more", 2)
    sim.evicted.clear()
    assert sim.ask().is_stopped_by("preemption is disabled in other queues")


@pytest.mark.parametrize("kind", [{"foreign": True}, {"required_node": "n1"}])
def test_foreign_and_daemon_pods_are_never_victims(kind):
    sim = Scene()
    sim.pod(
        "fixture",
        cpu=4,
        node="n1",
        **kind,
        **({} if "foreign" in kind else {"queue": "root.guest"}),
    )
    assert sim.ask().is_stopped_by("no eviction would make it fit")


def test_a_users_limit_is_not_lifted_by_preemption():
    limits = [{"users": ["ada"], "maxresources": cores(1)}]
    sim = Scene(queue("owner", guaranteed=cores(4), limits=limits), queue("guest"))
    sim.occupy("guest", 4)
    assert sim.ask(cpu=2).is_stopped_by("that would not lift the limit of user ada")


def test_the_recorded_law_follows_the_cluster():
    sim = Scene(queue("owner", guaranteed=cores(2)), queue("guest"), nodes=2)
    sim.occupy("guest", 4, priority=5)
    assert sim.ask(cpu=2, constraints=selecting(host="n1")).is_stopped_by("a higher priority")
    sim.occupy("mate", node="n2", queue="root.owner")
    assert sim.wait(10).is_stopped_by("past its guarantee")
    sim.finish("mate-0")
    assert sim.wait(10).is_stopped_by("a higher priority")


def test_a_pod_that_no_node_suits_keeps_one_reason():
    sim = Scene(queue("owner", guaranteed=cores(2)), queue("guest"))
    sim.occupy("guest", 2, priority=5)
    assert sim.ask(constraints=selecting(host="none")).is_stopped_by("no eviction would make it")
    before = sim.why("ask")
    sim.occupy("mate", 2, queue="root.owner")
    assert sim.wait(10).why("ask") == before


def test_no_law_is_cited_once_the_pod_waits_for_something_else():
    sim = Scene(queue("owner", maxapplications=1), queue("guest"))
    sim.occupy("guest", 3)
    assert sim.ask(cpu=2).is_stopped_by("no guarantee")
    sim.ask("small").finish("guest-0", "guest-1")
    assert "limit of 1 running applications" in sim.wait(10).why("ask")
    assert "preempt" not in sim.why("ask")


def test_a_full_node_that_is_uncordoned_gets_a_new_search():
    sim = Scene()
    sim.node("n1", cordoned=True)
    sim.occupy("guest", 4)
    assert sim.ask().is_stopped_by("no eviction would make it fit")
    sim.node("n1")
    assert sim.wait(5).running() == {"guest": 3, "ask": 1}


def test_a_backlog_that_cannot_preempt_sets_no_timer():
    sim = Scene()
    sim.occupy("guest", 4, priority=5)
    sim.pods("ask", 10, queue="root.owner")
    assert sim.wait(100).deadline is None
