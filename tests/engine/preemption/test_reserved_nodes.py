"""A reservation protects a large pod from small ones, but no borrower from a guarantee."""

import pytest

from tests.engine.harness import gang, task_group
from tests.engine.preemption.scenes import Scene


def reserved(*, priority=5, running=0):
    """Node n1 has three guests, and one idle core that is reserved for `large`."""
    sim = Scene()
    sim.occupy("guest", 3, priority=running)
    sim.ask("large", queue="root.guest", cpu=4, priority=priority, wait=5)
    sim.ask("small", queue="root.guest", wait=5).finish("small")
    sim.wait(5)
    assert "n1 is reserved" in sim.why("large")
    return sim


def test_a_pod_that_outranks_the_holder_takes_the_room_at_once():
    assert "ask" in reserved(priority=0).ask(wait=0).placed()


@pytest.mark.parametrize("cpu", [1, 2, 4])
def test_a_lesser_pod_gets_its_guarantee_after_the_delay(cpu):
    sim = reserved().ask(cpu=cpu, wait=29)
    assert "ask" not in sim.placed()
    assert "ask" in sim.wait(1).placed()
    assert len(sim.evicted) == cpu - 1


def test_a_lesser_gang_gets_its_guarantee_after_the_delay():
    sim = reserved()
    sim.pods("mpi", 3, queue="root.owner", gang=gang(task_group("all", 3)), task_group="all")
    assert sim.wait(30).running() == {"guest": 1, "mpi": 3}


def test_any_other_node_is_taken_first():
    sim = reserved()
    sim.node("n2", cpu=1)
    assert sim.settle().ask().placed()["ask"] == "n2"
    assert "n1 is reserved" in sim.why("large")


def test_a_reservation_stands_where_nobody_could_be_preempted():
    assert reserved(running=1).ask().is_stopped_by("a node is reserved")
