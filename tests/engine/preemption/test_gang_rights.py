"""A gang preempts by the rights of each member, and gets what it has evicted for."""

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
