"""Gangs as preemptors and as victims."""

import math

import pytest

from corral.engine.events import Outcome
from corral.model.constraints import Constraints
from tests.engine.harness import gang, queue, task_group, term
from tests.engine.preemption.scenes import ENOUGH, Scene, cores


def submit(sim, name, minimum, count=None, queue="root.owner", cpu=1, **settings):
    spec = gang(task_group("all", minimum, cpu=cpu))
    sim.pods(name, count or minimum, queue=queue, cpu=cpu, gang=spec, task_group="all", **settings)
    return sim


def full(nodes=2, *queues, **settings):
    sim = Scene(*queues, nodes=nodes)
    for number in range(1, nodes + 1):
        sim.occupy(f"on{number}", 4, node=f"n{number}", **settings)
    return sim


def test_a_gang_preempts_for_all_its_members_and_starts_together():
    sim = Scene(nodes=2)
    sim.occupy("quick", 4, grace=1)
    sim.occupy("slow", 4, grace=20, node="n2")
    submit(sim, "mpi", 2, cpu=3).wait(ENOUGH)
    assert "mpi" not in sim.running()
    assert {sim.get(f"mpi-{n}").nominated_node for n in range(2)} == {"n1", "n2"}
    assert sim.wait(20).running() == {"quick": 1, "slow": 1, "mpi": 2}
    assert "the gang of application mpi" in sim.notices(sim.evicted[0])[0]


def test_a_gang_that_cannot_get_all_its_room_evicts_nobody():
    sim = full(1)
    sim.occupy("vip", 4, node="n2", priority=5)
    sim.node("n2")
    assert submit(sim, "mpi", 2, cpu=3).wait(ENOUGH).is_stopped_by("its whole gang", "mpi-0")


def test_a_gang_that_collects_room_during_its_delay_still_preempts():
    sim = Scene()
    sim.occupy("guest", 3)
    assert submit(sim, "mpi", 3).wait(5).is_stopped_by("the preemption delay", "mpi-0")
    assert sim.wait(ENOUGH).running() == {"guest": 1, "mpi": 3}


def test_the_whole_gang_must_fit_in_the_guarantee():
    sim = submit(full(3), "mpi", 3, cpu=3).wait(ENOUGH)
    assert sim.is_stopped_by("past its guarantee", "mpi-0")


def test_all_members_victims_count_against_one_guarantee_and_one_budget():
    sim = full(2, queue("owner", guaranteed=cores(8)), queue("guest", guaranteed=cores(3)))
    assert submit(sim, "mpi", 2, cpu=3).wait(ENOUGH).is_stopped_by("below their", "mpi-0")
    sim = full(2)
    sim.budget(5)
    assert submit(sim, "mpi", 2, cpu=3).wait(ENOUGH).is_stopped_by("team/keep", "mpi-0")


def test_every_member_gets_the_cheapest_node_that_is_left():
    sim = Scene(queue("owner", guaranteed=cores(99)), queue("guest"), nodes=6)
    for number in range(1, 7):
        name, priority = ("cheap", -5) if number > 3 else ("dear", 0)
        sim.occupy(f"{name}{number}", 2, cpu=2, node=f"n{number}", priority=priority)
    submit(sim, "mpi", 6, cpu=2).wait(ENOUGH)
    assert sim.running() == {"dear1": 2, "dear2": 2, "dear3": 2, "mpi": 6}


def test_a_later_members_victim_reprieves_an_earlier_ones():
    sim = Scene()
    sim.occupy("cheap", priority=-5)
    sim.occupy("large", cpu=3)
    assert submit(sim, "mpi", 3).wait(ENOUGH).victims() == ["large"]


def test_a_victim_for_quota_on_a_node_without_members_is_reprieved_too():
    sim = Scene(
        queue("p", queue("owner", guaranteed=cores(4)), queue("guest"), max=cores(4)), nodes=3
    )
    sim.occupy("cheap", priority=-5, queue="root.p.guest", node="n2")
    sim.occupy("large", cpu=3, queue="root.p.guest", node="n3")
    submit(sim, "mpi", 3, queue="root.p.owner").wait(ENOUGH)
    assert sim.running() == {"cheap": 1, "mpi": 3}


def test_the_reprieve_keeps_a_gang_within_the_guarantee_that_entitles_it():
    guest = queue("guest", guaranteed=cores(1))
    sim = Scene(queue("p", queue("owner"), guest, guaranteed=cores(4)))
    sim.node("n1", cpu=5)
    sim.occupy("guest", 4, queue="root.p.guest")
    submit(sim, "mpi", 2, queue="root.p.owner").wait(ENOUGH)
    assert sim.running() == {"guest": 2, "mpi": 2}


def test_members_that_avoid_each_other_clear_a_node_each():
    apart = Constraints(anti_affinity=(term(role="rank"),))
    sim = submit(full(2), "mpi", 2, labels={"role": "rank"}, constraints=apart).wait(ENOUGH)
    assert sim.running() == {"on1": 3, "on2": 3, "mpi": 2}


def test_a_gang_preempts_for_members_that_do_not_exist_yet():
    sim = submit(full(2, grace=2), "spark", 3, count=1, cpu=2).wait(ENOUGH)
    assert (sim.running()["spark"], len(sim.placeholders()), len(sim.evicted)) == (1, 2, 6)


@pytest.mark.parametrize("count", [1, 3])
def test_a_restart_while_a_gangs_victims_terminate_evicts_nobody_extra(count):
    sim = submit(full(3, grace=20, controlled=True), "mpi", 3, count, cpu=2).wait(ENOUGH)
    sim.restart()
    assert (sim.wait(100).running()["mpi"], len(sim.evicted)) == (count, 6)


def test_one_refused_dry_run_spares_all_a_gangs_victims():
    sim = full(2)
    sim.answer_evictions(Outcome.REFUSED, of="on2-0")
    assert submit(sim, "mpi", 2, cpu=4).wait(ENOUGH).is_stopped_by("was refused", "mpi-1")
    assert not any(pod.nominated_node for pod in sim.live())


def test_a_gang_gets_past_a_victim_that_never_dies():
    sim = full(2)
    sim.node("n3")
    sim.occupy("zombie", cpu=4, node="n3", priority=-5, grace=math.inf)
    assert submit(sim, "mpi", 2, cpu=4).wait(120).running() == {"zombie": 1, "mpi": 2}


def test_surplus_members_go_first_and_the_minimum_last():
    sim = submit(Scene(), "mpi", 2, count=3, queue="root.guest", priority=-5).wait(2)
    sim.occupy("plain")
    assert sim.ask("first").victims() == ["mpi"]
    assert sim.ask("second").victims() == ["mpi", "plain"]
    assert sim.ask("third").victims() == ["mpi", "mpi", "plain"]


def test_breaking_a_gang_costs_the_whole_gang():
    sim = submit(Scene(), "large", 4, queue="root.guest", priority=-5).wait(2)
    sim.node("n2")
    submit(sim, "small", 2, cpu=2, queue="root.guest").wait(2)
    assert sim.ask().victims() == ["small"]


def test_a_gang_takes_a_surplus_only_once():
    sim = submit(Scene(), "old", 3, count=4, queue="root.guest", priority=-5).wait(2)
    sim.node("n2")
    sim.occupy("plain", 4, node="n2")
    assert submit(sim, "mpi", 2).wait(ENOUGH).victims() == ["old", "plain"]
