"""Which victims are chosen."""

import pytest

from corral.model.constraints import Constraints, HostPort, Spread
from corral.model.selectors import Selector
from tests.engine.harness import gang, queue, selecting, task_group, term
from tests.engine.preemption.scenes import Scene, cores

OWNER = queue("owner", guaranteed=cores(8))
DB = {"role": "db"}


def test_as_many_victims_as_it_takes():
    sim = Scene()
    sim.occupy("guest", 4)
    assert sim.ask(cpu=4).running() == {"ask": 1}


def test_free_room_tops_up_a_smaller_victim():
    sim = Scene()
    sim.occupy("guest", 2)
    assert sim.ask(cpu=3).running() == {"guest": 1, "ask": 1}


def test_a_victim_may_be_larger_than_the_remaining_guarantee():
    sim = Scene(queue("owner", guaranteed=cores(2)), queue("guest"))
    sim.occupy("guest", cpu=4)
    assert sim.ask().running() == {"ask": 1}


def test_nothing_is_evicted_unless_the_pod_then_fits():
    sim = Scene()
    sim.occupy("guest", 3)
    sim.occupy("vip", priority=5)
    assert sim.ask(cpu=4).is_stopped_by("a higher priority")


def test_the_lowest_priority_goes_first_and_then_the_newest():
    sim = Scene()
    for name, priority in [("old", -1), ("low", -2), ("new", -1), ("high", 0)]:
        sim.occupy(name, priority=priority)
        sim.wait(1)
    assert sim.ask(cpu=2).victims() == ["low", "new"]


def test_the_smallest_pod_that_is_enough_goes():
    sim = Scene()
    sim.occupy("small")
    sim.occupy("large", cpu=3)
    assert sim.ask().victims() == ["small"]


def test_a_cheap_victim_is_spared_if_a_dearer_one_must_go_anyway():
    sim = Scene()
    sim.occupy("cheap", priority=-5)
    sim.occupy("dear", cpu=3)
    assert sim.ask(cpu=3).victims() == ["dear"]


def test_an_originator_goes_after_its_followers_and_before_an_opt_out():
    sim = Scene(nodes=3)
    sim.occupy("shy", cpu=4, allow_preemption=False, priority=-9)
    sim.pod("driver", app="spark", queue="root.guest", node="n2", cpu=4, priority=-5)
    sim.settle().pods("executor", 4, app="spark", queue="root.guest", node="n3")
    assert sim.ask("first", cpu=4).placed()["first"] == "n3"
    assert sim.ask("second", cpu=4).placed()["second"] == "n2"


def test_the_node_with_the_fewest_victims_wins():
    sim = Scene(nodes=3)
    sim.occupy("ones", 4)
    sim.occupy("four", node="n2", cpu=4)
    sim.occupy("twos", 2, node="n3", cpu=2)
    assert sim.ask(cpu=4).victims() == ["four"]


def test_nodes_that_only_look_cheap_do_not_hide_one_that_is():
    sim = Scene(nodes=10)
    sim.budget(1, **DB)
    for number in range(1, 10):
        sim.occupy(f"db{number}", 2, node=f"n{number}", labels=DB, priority=-5)
        sim.occupy(f"dear{number}", node=f"n{number}", cpu=2)
    sim.occupy("cheap", 4, node="n10", priority=-1)
    assert sim.ask(cpu=2).victims() == ["cheap", "cheap"]


def test_the_one_node_that_works_is_found_behind_many_that_do_not():
    sim = Scene(nodes=40)
    sim.budget(1, **DB)
    for number in range(1, 40):
        sim.pods(
            f"db{number}", 2, app="db", queue="root.guest", node=f"n{number}", cpu=2, labels=DB
        )
    sim.occupy("guest", 4, node="n40")
    assert sim.ask(cpu=4).placed()["ask"] == "n40"


def test_the_search_backs_out_of_a_choice_that_uses_up_the_surplus():
    sim = Scene(OWNER, queue("guest", guaranteed=cores(3)))
    sim.node("n1", cpu=7)
    sim.occupy("three", cpu=3, priority=-1)
    sim.occupy("two", 2, cpu=2)
    assert sim.ask(cpu=4).victims() == ["two", "two"]


def test_only_a_pod_that_holds_the_scarce_resource_goes():
    sim = Scene()
    sim.node("n1", gpu=1)
    sim.occupy("cheap", 2, priority=-5)
    sim.occupy("trainer", gpu=1)
    assert sim.ask(gpu=1).victims() == ["trainer"]


PORT = Constraints(ports=(HostPort(80),))
AVERSE = Constraints(anti_affinity=(term(**DB),))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"constraints": PORT}, {"constraints": PORT}),
        ({"labels": DB}, {"constraints": AVERSE}),
        ({"constraints": AVERSE}, {"labels": DB}),
    ],
)
def test_a_pod_that_is_in_the_way_goes_even_with_room_to_spare(theirs, ours):
    sim = Scene()
    sim.occupy("cheap", priority=-5)
    sim.occupy("blocker", **theirs)
    assert sim.ask(**ours).running() == {"cheap": 1, "ask": 1}


def test_an_eviction_can_even_out_a_spread():
    sim = Scene(nodes=2)
    sim.occupy("db", 2, labels=DB)
    sim.pod("full", foreign=True, node="n2", cpu=4)
    spread = Constraints(spread=(Spread(Selector.of(DB), "host"),))
    assert sim.ask(labels=DB, constraints=spread).victims() == ["db", "db"]


def test_the_pod_that_the_preemptor_must_run_beside_stays():
    sim = Scene()
    sim.occupy("db", cpu=2, labels=DB, priority=-5)
    sim.occupy("other", cpu=2)
    sim.ask(cpu=2, constraints=Constraints(affinity=(term(**DB),)))
    assert sim.running() == {"db": 1, "ask": 1}


def zone(**blockers):
    sim = Scene()
    sim.nodes(3, labels={"zone": "a"})
    sim.occupy("one", **blockers)
    sim.occupy("two", node="n2", **blockers)
    sim.occupy("bystander", node="n2", priority=-5)
    return sim


ZONE_AVERSE = Constraints(anti_affinity=(term("zone", **DB),))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"labels": DB}, {"constraints": ZONE_AVERSE}),
        ({"constraints": ZONE_AVERSE}, {"labels": DB}),
    ],
)
def test_pods_in_the_way_go_from_all_over_a_zone(theirs, ours, restart):
    sim = zone(grace=20, controlled=True, **theirs).ask(**ours)
    if restart:
        sim.restart()
    assert "ask" not in sim.wait(5).placed()
    assert sim.wait(15).running() == {"bystander": 1, "ask": 1}
    assert sim.victims() == ["one", "two"]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"labels": DB}, {"constraints": ZONE_AVERSE}),
        ({"constraints": ZONE_AVERSE}, {"labels": DB}),
    ],
)
def test_a_gang_clears_a_zone_too(theirs, ours):
    sim = zone(grace=2, **theirs)
    spec = gang(task_group("all", 2, **ours))
    sim.pods("mpi", 2, queue="root.owner", gang=spec, task_group="all", **ours)
    assert sim.wait(40).running() == {"bystander": 1, "mpi": 2}


def test_one_protected_pod_in_a_zone_spares_the_others():
    sim = zone(labels=DB)
    sim.occupy("vip", node="n3", labels=DB, priority=5)
    assert sim.ask(constraints=ZONE_AVERSE).is_stopped_by("a higher priority")


def test_a_spread_is_evened_out_from_another_node_of_the_zone():
    sim = zone(labels=DB)
    sim.node("n4", labels={"zone": "b"})
    sim.pod("full", foreign=True, node="n4", cpu=4)
    spread = Constraints(spread=(Spread(Selector.of(DB), "zone", max_skew=1),))
    assert sim.ask(labels=DB, constraints=spread).running() == {"bystander": 1, "full": 1, "ask": 1}


def under_a_full_parent(most, *others, nodes=2, owed=4):
    owner = queue("owner", guaranteed=cores(owed))
    return Scene(queue("p", owner, *(others or [queue("guest")]), max=cores(most)), nodes=nodes)


def test_victims_on_other_nodes_free_quota():
    sim = under_a_full_parent(4, nodes=3)
    sim.occupy("one", 2, queue="root.p.guest", grace=5)
    sim.occupy("two", 2, queue="root.p.guest", node="n2", grace=5)
    sim.ask(queue="root.p.owner", cpu=3, wait=32)
    assert (len(sim.evicted), "ask" in sim.placed()) == (3, False)
    assert "ask" in sim.wait(5).placed()
    assert len(sim.evicted) == 3


def test_quota_is_freed_however_many_victims_that_takes():
    sim = under_a_full_parent(4)
    sim.nodes(2, pods=500)
    sim.occupy("guest", 400, queue="root.p.guest", cpu="10m")
    assert sim.ask(queue="root.p.owner", cpu=3).running() == {"guest": 100, "ask": 1}


def test_cheap_pods_that_a_guarantee_shields_do_not_hide_other_quota():
    sim = under_a_full_parent(
        5, queue("cheap", guaranteed=cores("2990m")), queue("guest"), nodes=3, owed=2
    )
    sim.node("n1", pods=500)
    sim.occupy("cheap", 300, queue="root.p.cheap", cpu="10m", priority=-5)
    sim.occupy("guest", 2, queue="root.p.guest", node="n2")
    assert sim.ask(queue="root.p.owner").victims() == ["guest"]


def test_quota_that_a_gang_only_holds_goes_before_any_running_pod():
    sim = under_a_full_parent(4)
    sim.occupy("guest", queue="root.p.guest")
    sim.pod("full", foreign=True, node="n2", cpu=4)
    sim.pods("mpi", 4, queue="root.p.guest", gang=gang(task_group("all", 4)), task_group="all")
    sim.wait(5).node("n3", labels={"pool": "own"})
    sim.ask(queue="root.p.owner", cpu=2, constraints=selecting(pool="own"))
    assert sim.running() == {"guest": 1, "full": 1, "ask": 1}


def test_an_unused_placeholder_goes_before_any_real_pod():
    sim = Scene()
    sim.occupy("cheap", priority=-5)
    spec = gang(task_group("all", 3))
    sim.pod("driver", app="spark", queue="root.guest", gang=spec, task_group="all")
    assert len(sim.wait(5).placeholders()) == 2
    assert sim.ask().running() == {"cheap": 1, "driver": 1, "ask": 1}
    assert len(sim.wait(60).placeholders()) == len(sim.evicted) == 1
