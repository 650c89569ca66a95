"""What waits for held room is told who holds it, and is given only advice that would work."""

import pytest

from tests.engine.gangs.rig import DIALECTS, POD_GROUP, PREEMPTED, Rig, cores, owner_and_guests
from tests.engine.harness import queue, tree


def reserved():
    sim = Rig()
    sim.nodes(1)
    sim.pods("old", 4, node="n1")
    sim.pod("holder", app="holder", cpu=4)
    sim.wait(5).finish("old-0")
    sim.pod("overtaker", duration=3)
    sim.wait(10).finish("old-1")
    return sim


def collected(**properties):
    sim = Rig(tree(queue("other", properties=properties)))
    sim.nodes(2)
    sim.occupy("n1", queue="root.other")
    sim.gang("holder", 2, cpu=4, queue="root.other")
    return sim.wait(5)


def unranked():
    return collected(**{"application.sort.priority": "disabled"})


def promised():
    sim = Rig(owner_and_guests(vcore=8))
    sim.nodes(2)
    sim.occupy("n1", queue="root.guest", grace=100)
    sim.gang("holder", 2, cpu=4, queue="root.owner")
    return sim.wait(PREEMPTED)


def vacated():
    sim = Rig()
    sim.nodes(1)
    sim.gang("holder", 2, POD_GROUP, cpu=2)
    sim.wait(5).fail("holder-0")
    return sim


def kept_quota():
    sim = Rig(tree(queue("other", max=cores(4))))
    sim.nodes(4)
    sim.pods("old", 2, queue="root.other")
    sim.wait(1).gang("holder", 4, queue="root.other")
    return sim.wait(5)


def submit(sim, name, kind, **settings):
    if kind == "pod":
        sim.pod(f"{name}-0", app=name, queue="root.other", **settings)
    else:
        sim.gang(name, 2, kind, queue="root.other", **settings)
    return sim.wait(5)


@pytest.mark.parametrize("kind", ["pod", *DIALECTS])
@pytest.mark.parametrize("scene", [reserved, collected, unranked, promised, vacated, kept_quota])
def test_the_holder_is_named_and_priority_is_advised_only_if_it_helps(scene, kind):
    sim = submit(scene(), "small", kind)
    found = sim.explanation("small-0")
    assert "holder" in found.summary
    assert "holder" in sim.why("small-0")
    is_advised = any("priority" in remedy for remedy in found.remedies)
    assert is_advised == bool(submit(sim, "urgent", kind, priority=1000).count("urgent"))


@pytest.mark.parametrize("kind", ["pod", *DIALECTS])
def test_what_waits_for_held_quota_asks_for_no_nodes(kind):
    assert submit(kept_quota(), "small", kind).why("small-0").startswith("SchedulingSkipped")


def test_nobody_is_told_to_wait_for_more_than_a_node_has():
    sim = Rig()
    sim.nodes(2)
    sim.occupy("n1", "n2", cpu=2)
    sim.gang("holder", 2, cpu=4)
    sim.wait(5).pod("large", cpu=3)
    assert "hold room there" in sim.wait(5).explanation("large").remedies[0]


def test_a_reservation_ends_once_another_schedulers_pod_makes_it_useless():
    sim = reserved()
    sim.pod("small")
    assert sim.wait(5).explanation("holder").cause == "reserved"
    sim.pod("agent", foreign=True, node="n1", cpu="100m")
    assert sim.wait(1).count("small") == 1


def test_a_gang_with_a_member_that_may_not_preempt_is_not_told_that_it_will():
    sim = Rig(owner_and_guests(vcore=8))
    sim.nodes(2)
    sim.occupy("n1", "n2", queue="root.guest")
    sim.declare("train", 2, cpu=4, queue="root.owner")
    sim.members("train", 0)
    sim.members("train", 1, may_preempt=False)
    found = sim.wait(PREEMPTED).explanation("train-0").preemption
    assert not found.helps
    assert "preemptionPolicy is Never" in found.verdict
