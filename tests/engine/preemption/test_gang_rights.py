"""A gang preempts by the rights of each member, and gets what it has evicted for."""

import pytest

from corral.engine.actions import CreatePlaceholder
from corral.engine.events import Outcome
from tests.engine.gangs.jobs import Gangs
from tests.engine.harness import gang, queue, task_group
from tests.engine.preemption.scenes import ENOUGH, Scene, cores


class GangScene(Gangs, Scene):
    pass


def test_nobody_is_evicted_for_a_member_that_never_preempts():
    sim = Scene()
    sim.occupy("guest", 4)
    member = {"app": "mpi", "gang": gang(task_group("all", 2)), "task_group": "all"}
    sim.pod("ask", queue="root.owner", **member)
    sim.pod("meek", queue="root.owner", may_preempt=False, **member)
    assert sim.wait(ENOUGH).is_stopped_by("a member's preemptionPolicy is Never")


def test_a_member_in_a_queue_without_a_guarantee_evicts_nobody():
    owner, guest = queue("owner", guaranteed=cores(8)), queue("guest", guaranteed=cores(1))
    sim = GangScene(owner, guest, queue("free"))
    sim.occupy("guest", 4)
    sim.pod_group("mpi", 2)
    sim.pod("ask", pod_group="mpi", queue="root.owner", app="launcher")
    sim.pod("worker", pod_group="mpi", queue="root.free", app="worker", cpu=2)
    assert sim.wait(ENOUGH).is_stopped_by("queue root.free has no guarantee")


def test_a_gang_does_not_time_out_while_its_victims_shut_down():
    sim = GangScene()
    sim.occupy("guest", 3, grace=30)
    sim.job("train", 4, queue="root.owner", hard=True, timeout=45)
    assert sim.wait(ENOUGH + 30).running() == {"train": 4}


def test_evictions_that_never_land_do_not_put_off_the_timeout():
    sim = GangScene()
    sim.occupy("guest", 3)
    sim.answer_evictions(Outcome.THROTTLED)
    sim.job("train", 4, queue="root.owner", hard=True, timeout=60)
    assert sim.wait(65).failure("train-0").startswith("ResourceReservationTimeout")


@pytest.mark.parametrize("rival", [{"queue": "root.guest", "priority": 5}, {"queue": "root.owner"}])
def test_a_gang_gets_its_guarantee_while_another_has_the_turn(rival):
    sim = GangScene(queue("owner", guaranteed=cores(4)), queue("guest"), nodes=2)
    sim.occupy("guest", 4, grace=10)
    sim.occupy("other", 3, node="n2", grace=10)
    sim.job("large", 8, **rival)
    sim.wait(5).job("train", 2, queue="root.owner")
    assert "waits for its turn" in sim.wait(29).why("train-0")
    sim.wait(5).node("unrelated", cpu=0)
    sim.pod("small", app="small", queue="root.guest")
    running = sim.wait(10).running()
    assert (running["train"], len(sim.evicted)) == (2, 1), "one core was free"
    assert "small" not in running, "the large gang keeps its hold"


def test_a_gang_takes_room_that_frees_sooner_than_its_victims():
    sim = GangScene()
    sim.occupy("guest", 4, grace=500)
    sim.job("train", 2, cpu=2, queue="root.owner")
    sim.wait(ENOUGH).node("n2", cpu=2)
    assert sim.wait(1).running() == {"guest": 4}
    sim.node("n3", cpu=2)
    assert sim.wait(1).running() == {"guest": 4, "train": 2}


@pytest.mark.parametrize("as_a_gang", [False, True])
def test_room_held_without_a_placeholder_goes_before_the_driver(as_a_gang):
    sim = GangScene()
    sim.answer(CreatePlaceholder, Outcome.REFUSED)
    sim.driver("spark", 3, queue="root.guest")
    sim.wait(5)
    if as_a_gang:
        sim.job("ask", 2, queue="root.owner")
    else:
        sim.pods("ask", 2, queue="root.owner")
    assert sim.wait(ENOUGH).running() == {"spark": 1, "ask": 2}
    assert sim.charged("root.guest") == 2
