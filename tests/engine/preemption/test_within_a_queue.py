"""`corral.preemption.inqueue` lets a higher priority preempt in its own leaf."""

import pytest

from tests.engine.explain.asking import why
from tests.engine.harness import gang, queue, task_group
from tests.engine.preemption.scenes import Scene, cores

WITHIN = {"corral.preemption.inqueue": "true"}
TEAM = "root.team"


def team(*, nodes=1, properties=WITHIN, **settings):
    return Scene(queue("team", properties=properties, **settings), queue("guest"), nodes=nodes)


@pytest.mark.parametrize("guaranteed", [None, cores(1), cores(100)])
def test_a_higher_priority_takes_only_what_it_needs_whatever_the_guarantee(guaranteed):
    sim = team(guaranteed=guaranteed)
    sim.occupy("low", 3, queue=TEAM, priority=1, controlled=True)
    sim.occupy("lowest", queue=TEAM, controlled=True)
    assert sim.ask(queue=TEAM, priority=2, wait=600).victims() == ["lowest"]
    assert sim.notices("lowest-0") == [
        "Preempted by pod team/ask, which has a higher priority in queue root.team"
    ]


def test_it_is_off_by_default():
    sim = team(properties={}, guaranteed=cores(100))
    sim.occupy("low", 4, queue=TEAM)
    assert sim.ask(queue=TEAM, priority=9).is_stopped_by("pods of its own queue are exempt")


def test_an_equal_priority_is_safe():
    sim = team()
    sim.occupy("peer", 4, queue=TEAM, priority=5)
    assert sim.ask(queue=TEAM, priority=5).is_stopped_by("runs at a lower priority")


def test_the_explanation_promises_no_equal_priority():
    sim = team()
    sim.occupy("equal", 4, queue=TEAM)
    details = why(sim.ask(queue=TEAM), "ask").preemption.details
    assert details == [
        "In queue root.team it may take the room of pods with a lower priority.",
        "Only a queue below its guarantee may take room from others.",
    ]


def test_it_gives_no_right_over_other_queues():
    sim = team()
    sim.occupy("guest", 3)
    sim.occupy("low", queue=TEAM)
    assert sim.ask(queue=TEAM, cpu=2, priority=9).is_stopped_by("root.team has no guarantee")


def test_with_a_guarantee_it_takes_from_both():
    sim = team(guaranteed=cores(8))
    sim.occupy("guest", cpu=2)
    sim.occupy("low", cpu=2, queue=TEAM)
    assert sim.ask(queue=TEAM, cpu=4, priority=9).victims() == ["guest", "low"]


@pytest.mark.parametrize(
    "other", [{"preemption.policy": "disabled"}, {"corral.preemption.minruntime": "1h"}]
)
def test_the_queues_protections_hold(other):
    sim = team(properties=WITHIN | other)
    sim.occupy("low", 4, queue=TEAM)
    assert not sim.ask(queue=TEAM, priority=9, wait=600).evicted


@pytest.mark.parametrize("restarts", [False, True])
def test_it_frees_the_queues_maximum(restarts):
    sim = team(nodes=2, max=cores(3))
    sim.occupy("low", 3, queue=TEAM, grace=20, controlled=True)
    sim.ask(queue=TEAM, cpu=2, priority=1)
    if restarts:
        sim.restart()
    assert sim.wait(600).victims() == ["low", "low"]
    assert sim.running() == {"low": 1, "ask": 1}


def test_a_users_limit_is_freed_by_that_users_pods_alone():
    sim = team(nodes=2, limits=[{"users": ["*"], "maxresources": cores(2)}])
    sim.occupy("bos", 2, queue=TEAM, user="bo", priority=-9)
    sim.occupy("adas", 2, queue=TEAM, grace=20)
    sim.pods("ask", 2, queue=TEAM, priority=1)
    assert sim.wait(600).victims() == ["adas", "adas"]
    assert sim.running() == {"bos": 2, "ask": 2}


def test_a_users_limit_and_the_maximum_are_both_freed():
    sim = team(nodes=3, max=cores(4), limits=[{"users": ["ada"], "maxresources": cores(3)}])
    sim.occupy("bos", 3, queue=TEAM, user="bo")
    sim.occupy("adas", queue=TEAM)
    assert sim.ask(queue=TEAM, cpu=3, priority=1).victims() == ["adas", "bos", "bos"]


def test_a_gang_preempts_for_all_its_members_or_none():
    sim = team(nodes=2)
    sim.occupy("low", 4, queue=TEAM)
    sim.occupy("high", 2, node="n2", queue=TEAM, priority=9)
    sim.occupy("also", 2, node="n2", queue=TEAM)
    for name, size in (("large", 4), ("small", 3)):
        assert not sim.evicted
        spec = gang(task_group("all", size, cpu=2))
        sim.pods(name, size, cpu=2, gang=spec, task_group="all", queue=TEAM, priority=5)
        sim.wait(60)
    assert sim.running() == {"high": 2, "small": 3}


def test_a_pod_does_not_evict_its_owner():
    sim = team()
    [driver] = sim.occupy("driver", cpu=4, queue=TEAM)
    assert not sim.ask(queue=TEAM, priority=9, owner_pod=driver.uid).evicted


@pytest.mark.parametrize(("own", "victim"), [(0, "sibling"), (3, "low")])
def test_a_shared_guarantee_still_serves_it_where_it_can(own, victim):
    sibling = queue("sibling", guaranteed=cores(1))
    sim = Scene(queue("org", queue("team", properties=WITHIN), sibling, guaranteed=cores(4)))
    sim.occupy("sibling", 4 - own, queue="root.org.sibling")
    sim.occupy("low", own, queue="root.org.team")
    assert sim.ask(queue="root.org.team", priority=1).victims() == [victim]
