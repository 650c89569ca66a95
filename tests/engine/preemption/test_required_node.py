"""A DaemonSet's pod makes room on its own node."""

from tests.engine.harness import queue, selecting
from tests.engine.preemption.scenes import Scene, cores


def daemon(sim, **settings):
    return sim.ask(wait=3, required_node="n1", constraints=selecting(host="n1"), **settings)


def test_it_preempts_at_once_on_a_full_cluster_past_every_queue_rule():
    guest = queue("guest", guaranteed=cores(8), properties={"preemption.policy": "disabled"})
    owner = queue("owner", properties={"preemption.policy": "fence"})
    sim = Scene(owner, guest, nodes=2, partition={"preemption": {"enabled": False}})
    sim.occupy("here", 4)
    sim.occupy("there", 4, node="n2", priority=-5)
    assert daemon(sim, may_preempt=False).running() == {"here": 3, "there": 4, "ask": 1}
    notice = "Preempted by pod team/ask, which can run only on this node"
    assert sim.notices(sim.evicted[0]) == [notice]


def test_free_room_shortens_the_list_and_its_own_queue_is_not_exempt():
    sim = Scene()
    sim.occupy("mate", 2, queue="root.owner")
    assert daemon(sim, cpu=3).victims() == ["mate"]


def test_higher_priorities_and_other_daemons_stay():
    sim = Scene()
    sim.occupy("vip", priority=1)
    sim.occupy("daemon", required_node="n1")
    sim.occupy("guest", 2)
    assert daemon(sim, cpu=3).is_stopped_by("other pods have a higher priority")
    sim.finish("vip-0")
    assert sim.wait(5).running() == {"daemon": 1, "ask": 1}


def test_it_honours_budgets():
    sim = Scene()
    sim.occupy("guest", 4)
    sim.budget(0)
    assert daemon(sim).is_stopped_by("team/keep allows no more")


def test_it_does_not_pass_its_queues_maximum():
    sim = Scene(queue("owner", max=cores(1)), queue("guest"))
    sim.occupy("guest", 4)
    assert daemon(sim, cpu=2).is_stopped_by("would not lift the limit of queue root.owner")
