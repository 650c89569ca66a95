"""A gang gets nodes and quota for every member, or for none."""

import pytest

from corral.engine.actions import BindPod
from corral.model.constraints import Constraints, HostPort, Spread
from corral.model.gangs import MAX_MEMBERS
from corral.model.selectors import Selector
from tests.engine.gangs.jobs import GATHERED, Gangs
from tests.engine.harness import gang, queue, selecting, task_group, term, tree

RED = {"colour": "red"}
APART = Constraints(anti_affinity=(term(colour="red"),))


def test_a_gang_whose_pods_exist_is_bound_at_once_without_placeholders():
    sim = Gangs()
    sim.nodes(2)
    sim.job("mpi", 4, cpu=2)
    assert sim.settle().running() == {"mpi": 4}
    assert not sim.created()


def test_no_member_is_bound_until_the_last_has_room():
    sim = Gangs()
    sim.nodes(2)
    sim.fill("n2", cpu=1)
    sim.job("mpi", 4, cpu=2)
    assert not sim.wait(60).sent(BindPod)
    assert sim.why("mpi-0").startswith(
        "Unschedulable: the gang of application mpi waits for room for 1 of its 4 members"
    )
    sim.finish("on-n2")
    assert sim.settle().running() == {"mpi": 4}


def test_a_gang_that_loses_a_members_room_while_it_starts_waits_again():
    sim = Gangs()
    sim.nodes(3)
    sim.job("mpi", 3, cpu=4, present=2)
    sim.answer(BindPod, "hold")
    taken = sim.wait(GATHERED).core.lifecycle.pods[sim.get("mpi-0").uid].host.name
    sim.fill(taken)
    sim.settle().release()
    assert sim.wait(5).running() == {"on": 1}
    sim.finish(f"on-{taken}")
    assert sim.settle().running() == {"mpi": 2}


FOUR = {"vcore": 4}


@pytest.mark.parametrize(
    "limit",
    [
        {"max": FOUR},
        {"limits": [{"users": ["ada"], "maxresources": FOUR}]},
        {"limits": [{"groups": ["data"], "maxresources": FOUR}]},
        {"maxapplications": 1},
    ],
    ids=["queue", "user", "group", "applications"],
)
def test_the_whole_gang_must_be_within_quota(limit):
    sim = Gangs(tree(queue("a", **limit)))
    sim.nodes(3)
    sim.pod("first", app="first", queue="root.a", groups=["data"])
    sim.settle().job("mpi", 4, queue="root.a", groups=["data"])
    assert sim.wait(60).running() == {"first": 1}
    assert sim.why("mpi-3").startswith("SchedulingSkipped")
    sim.finish("first")
    assert sim.settle().running() == {"mpi": 4}


@pytest.mark.parametrize(
    "rules",
    [
        APART,
        Constraints(ports=(HostPort(80),)),
        Constraints(spread=(Spread(Selector.of(RED), "host"),)),
    ],
    ids=["anti-affinity", "ports", "spread"],
)
def test_members_see_each_other_in_every_filter(rules):
    sim = Gangs()
    sim.nodes(3)
    sim.fill("n3")
    sim.job("mpi", 3, labels=RED, constraints=rules)
    assert not sim.wait(10).sent(BindPod)
    sim.finish("on-n3")
    assert sorted(sim.settle().placed().values()) == ["n1", "n2", "n3"]


def two_groups(sim, first, second):
    """One pod for each of two (cpu, constraints, labels)."""
    shapes = {
        name: dict(zip(("cpu", "constraints", "labels"), shape, strict=True))
        for name, shape in (("first", first), ("second", second))
    }
    spec = gang(*(task_group(name, 1, **shape) for name, shape in shapes.items()))
    for name, shape in shapes.items():
        sim.pod(name, app="job", gang=spec, task_group=name, **shape)


def test_the_member_with_the_fewest_choices_chooses_first():
    sim = Gangs()
    sim.nodes(2)
    two_groups(sim, (4, Constraints(), {}), (4, selecting(host="n1"), {}))
    assert sim.settle().placed() == {"first": "n2", "second": "n1"}


def test_the_largest_member_chooses_first():
    sim = Gangs()
    sim.node("large", cpu=4)
    sim.node("small", cpu=2)
    two_groups(sim, (2, Constraints(), {}), (4, Constraints(), {}))
    assert sim.settle().placed() == {"first": "small", "second": "large"}


def test_a_member_that_follows_another_is_placed_after_it():
    sim = Gangs()
    sim.nodes(2)
    two_groups(sim, (1, Constraints(affinity=(term(colour="red"),)), {}), (1, Constraints(), RED))
    assert len(set(sim.settle().placed().values())) == 1
    assert len(sim.placed()) == 2


def test_a_gang_that_must_stay_together_finds_the_zone_that_holds_it():
    sim = Gangs()
    sim.node("a1", labels={"zone": "a"}, cpu=8)
    for name in ("b1", "b2", "b3"):
        sim.node(name, labels={"zone": "b"})
    sim.node("c1", labels={"zone": "c"})
    together = Constraints(affinity=(term("zone", colour="red"),))
    sim.job("mpi", 3, cpu=4, labels=RED, constraints=together)
    assert sorted(sim.settle().placed().values()) == ["b1", "b2", "b3"]


def test_collected_room_in_a_zone_that_is_too_small_is_no_dead_end():
    sim = Gangs()
    for name in ("a1", "b1", "b2", "c1"):
        sim.node(name, labels={"zone": name[0]})
    sim.fill("b1", "b2")
    together = Constraints(affinity=(term("zone", colour="red"),))
    sim.job("mpi", 2, cpu=4, labels=RED, constraints=together)
    assert "waits for room" in sim.wait(5).why("mpi-0")
    sim.finish("on-b1")
    sim.wait(5).finish("on-b2")
    assert sorted(sim.settle().placed().values()) == ["b1", "b2"]


def test_a_group_with_no_minimum_does_not_void_the_others():
    sim = Gangs()
    sim.nodes(1)
    sim.fill("n1", cpu=3)
    spec = gang(task_group("head", 2), task_group("spare", 0))
    sim.pods("head", 2, app="ray", gang=spec, task_group="head")
    sim.pod("spare", app="ray", gang=spec, task_group="spare")
    assert not sim.wait(10).sent(BindPod)
    assert "waits for the gang of application ray to start" in sim.why("spare")
    sim.finish("on-n1")
    assert sim.settle().running() == {"head": 2, "spare": 1}


def test_surplus_members_schedule_one_by_one():
    sim = Gangs()
    sim.nodes(1)
    sim.job("mpi", 2, present=6)
    assert sim.settle().running() == {"mpi": 4}
    sim.finish("mpi-0")
    assert sim.settle().running() == {"mpi": 4}


def test_a_gated_member_is_absent_until_its_gate_is_lifted():
    sim = Gangs()
    sim.nodes(1)
    first, _ = sim.job("mpi", 2, gated=True)
    sim.change(first.name, gated=False)
    assert (sim.wait(GATHERED).running(), sim.seated()) == ({"mpi": 1}, ["n1"])
    sim.change("mpi-1", gated=False)
    assert (sim.settle().running(), sim.seated()) == ({"mpi": 2}, [])


def test_a_gang_beyond_its_queues_maximum_is_rejected_with_both_figures():
    sim = Gangs(tree(queue("p", queue("a"), max={"vcore": 5})))
    sim.nodes(3)
    sim.driver("etl", 3, cpu=2, queue="root.p.a")
    assert sim.wait(GATHERED).failure("etl") == (
        "ApplicationRejected: application etl was rejected: "
        "its gang needs cpu 7, but the maximum of queue root.p is 5"
    )
    assert not sim.created()


def test_a_gang_past_the_limit_on_members_is_refused_before_anything_is_created():
    sim = Gangs()
    sim.nodes(1)
    sim.driver("etl", MAX_MEMBERS)
    assert sim.wait(GATHERED).failure("etl").endswith("has 50001 members, and the limit is 50000")
    assert not sim.created()


def test_task_groups_mean_nothing_when_gangs_are_disabled():
    sim = Gangs(gangs=False)
    sim.nodes(1)
    sim.job("mpi", 6)
    assert sim.wait(GATHERED).running() == {"mpi": 4}
    assert not sim.created()
