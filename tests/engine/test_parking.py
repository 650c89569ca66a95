"""A backlog that cannot run costs no attempts, whatever else goes on."""

from corral.engine.step.dispatcher import EFFORT_PER_STEP
from tests.engine.harness import Harness, queue, selecting, tree


def test_pods_of_one_shape_fail_together_even_across_applications(attempts):
    sim = Harness()
    sim.node("n1", cpu=1)
    for number in range(100):
        sim.pod(f"p{number}", app=f"app{number}", labels={"index": str(number)})
    assert len(sim.settle().placed()) == 1
    assert attempts == ["p0", "p1"]

    sim.finish("p0")
    assert list(sim.settle().placed()) == ["p1"]
    assert attempts[2:] == ["p1", "p2"]


def test_freed_room_recalls_the_best_of_many_shapes_and_no_other(attempts):
    sim = Harness()
    sim.node("n1", cpu=1)
    sim.pod("blocker", node="n1")
    for number in range(100):
        sim.pod(f"p{number}", app=f"app{number}", cpu=f"{600 + number}m")
    sim.settle()
    attempts.clear()
    sim.finish("blocker")

    assert list(sim.settle().placed()) == attempts == ["p0"]


def test_freed_quota_does_the_same(attempts):
    sim = Harness(tree(queue("a", max={"vcore": 1})))
    sim.node("n1")
    sim.pod("blocker", queue="root.a", node="n1")
    for number in range(100):
        sim.pod(f"p{number}", app=f"app{number}", queue="root.a", cpu=f"{600 + number}m")
    sim.settle()
    attempts.clear()
    sim.finish("blocker")

    assert list(sim.settle().placed()) == attempts == ["p0"]


def test_churn_that_cannot_help_wakes_nobody(attempts):
    sim = Harness()
    sim.node("gpu", cpu=1, labels={"pool": "gpu"})
    sim.node("cpu", cpu=100)
    sim.pod("blocker", node="gpu")
    for number in range(30):
        sim.pod(f"p{number}", cpu=f"{100 + number}m", constraints=selecting(pool="gpu"))
    sim.settle()
    attempts.clear()

    for turn in range(5):
        sim.pod(f"visitor{turn}", node="cpu", foreign=True, duration=1)
        sim.node("gpu", cpu=1, labels={"pool": "gpu", "heartbeat": str(turn)})
        sim.node(f"extra{turn}")
        sim.wait(5)
    assert attempts == []
    assert sim.wait(60).deadline is None


def test_a_step_does_a_bounded_amount_of_work(attempts):
    sim = Harness()
    sim.node("n1", cpu=1)
    for number in range(2 * EFFORT_PER_STEP):
        sim.pod(f"p{number}", cpu=f"{2000 + number}m")
    sim.step()

    assert 0 < len(attempts) <= EFFORT_PER_STEP
    assert sim.engine.deadline == sim.now
