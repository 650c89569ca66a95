"""Quota-change preemption."""

import pytest

from corral.engine.events import Outcome
from tests.engine.harness import gang, queue, task_group, tree
from tests.engine.preemption.scenes import Scene, cores


def limit(sim, most, *children, delay="60s", enabled=True, **settings):
    most = cores(most) if isinstance(most, int) else most
    properties = {"quota.preemption.delay": delay}
    guest = queue("guest", *children, max=most, properties=properties, **settings)
    sim.configure(tree(guest, preemption={"quotapreemptionenabled": enabled}))
    return sim.settle()


def using(count, most=100, **settings):
    sim = limit(Scene(), most)
    sim.node("n1", cpu=100)
    sim.occupy("job", count, controlled=True, **settings)
    return sim


@pytest.mark.parametrize("before", [100, None, {"memory": "1Ti"}, {"vcore": 100, "memory": "1Gi"}])
def test_a_lowered_or_new_maximum_is_enforced_after_the_delay(before):
    sim = limit(using(6, before), {"vcore": 4, "memory": "2Ti"})
    assert not sim.wait(59).evicted
    assert len(sim.wait(1).evicted) == 2
    assert sim.wait(600).running() == {"job": 4}
    assert sim.notices(sim.evicted[0]) == ["Preempted, as queue root.guest is over its maximum"]
    assert sim.deadline is None


@pytest.mark.parametrize(
    "change", [{"delay": "0s"}, {"enabled": False}, {"most": 6}, {"most": None}]
)
def test_the_deadline_is_cancelled(change):
    sim = limit(using(6), 4).wait(30)
    assert not limit(sim, **{"most": 4, **change}).wait(600).evicted


@pytest.mark.parametrize("seconds", [40, 100])
def test_a_changed_delay_moves_the_deadline(seconds):
    sim = limit(limit(using(6), 4).wait(30), 4, delay=f"{seconds}s")
    assert not sim.wait(seconds - 31).evicted
    assert sim.wait(1).running() == {"job": 4}


def test_a_restart_starts_the_wait_again():
    sim = limit(using(6), 4).wait(50)
    sim.restart()
    assert not sim.wait(59).evicted
    assert sim.wait(1).running() == {"job": 4}


def test_large_pods_overshoot_the_maximum_but_not_the_guarantee():
    assert limit(using(3, cpu=4), 9).wait(60).running() == {"job": 2}
    sim = limit(using(3, cpu=4), 9, guaranteed=cores(9)).wait(100)
    assert not sim.evicted
    assert limit(sim, 9, guaranteed=cores(8)).wait(10).running() == {"job": 2}


def test_each_lowering_gets_its_own_delay():
    sim = limit(using(3, cpu=4), 9, guaranteed=cores(9)).wait(100)
    assert not limit(sim, 4).wait(59).evicted
    assert sim.wait(1).running() == {"job": 1}


def test_opted_out_pods_and_originators_go_last():
    sim = using(1)
    sim.occupy("shy", allow_preemption=False, priority=-5)
    sim.pod("driver", app="spark", queue="root.guest", node="n1", priority=-5)
    assert limit(sim, 2).wait(60).victims() == ["job"]
    assert limit(sim, 1).wait(60).victims() == ["driver", "job"]


def family(children, **usage):
    sim = limit(Scene(), 100, *children)
    sim.node("n1", cpu=100)
    for name, count in usage.items():
        sim.occupy(name, count, queue=f"root.guest.{name}")
    return sim


def test_a_parent_takes_in_proportion_to_usage_above_guarantee():
    children = [queue(name, guaranteed=cores(5)) for name in "abc"]
    sim = family(children, a=15, b=35, c=5)
    assert limit(sim, 43, *children).wait(60).running() == {"a": 12, "b": 26, "c": 5}


def test_what_a_child_gives_up_counts_for_its_parent():
    sim = family([queue("a"), queue("b")], a=6, b=6)
    limit(sim, 8, queue("a", max=cores(2)), queue("b"))
    assert sim.wait(60).running() == {"a": 2, "b": 6}


def test_a_budget_holds_and_the_rest_follows_when_it_allows():
    sim = using(6)
    sim.budget(1)
    assert limit(sim, 3).wait(100).running() == {"job": 5}
    sim.remove_budget()
    assert sim.wait(10).running() == {"job": 3}


def test_a_refused_eviction_is_made_up_for():
    sim = using(6)
    sim.answer_evictions(Outcome.REFUSED, of="job-5")
    assert limit(sim, 4).wait(70).running() == {"job": 4}


def test_room_that_a_gang_only_holds_goes_before_any_running_pod():
    sim = limit(Scene(), 8)
    sim.occupy("job", 2)
    sim.pods("mpi", 4, queue="root.guest", gang=gang(task_group("all", 4)), task_group="all")
    sim.pod("extra", queue="root.guest", node="n2")
    assert not limit(sim.wait(5), 4).wait(100).evicted
