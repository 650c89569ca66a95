"""Who goes first, and on which node."""

import pytest

from corral.engine.actions import BindPod
from tests.engine.harness import Harness, queue, selecting, tree

FAIR = {"application.sort.policy": "fair"}
NO_PRIORITY = {"application.sort.priority": "disabled"}


def order(sim, cpu=100):
    """Open a node to the pods that wait, and return their names in order of binding."""
    sim.settle().node("n1", cpu=cpu)
    return [write.pod.name for write in sim.settle().sent(BindPod)]


def test_queues_are_served_in_proportion_to_their_guarantees():
    sim = Harness(tree(queue("a", guaranteed={"vcore": 2}), queue("b", guaranteed={"vcore": 6})))
    sim.pods("a", 30, queue="root.a")
    sim.pods("b", 30, queue="root.b")
    order(sim, cpu=16)

    assert sim.running() == {"a": 4, "b": 12}


@pytest.mark.parametrize("queues", [2, 40])
def test_freed_room_goes_to_the_queue_with_the_lowest_share(queues):
    sim = Harness(tree(*(queue(f"q{n}") for n in range(queues))))
    sim.node("n1", cpu=2 * queues)
    for n in range(queues):
        sim.pods(f"q{n}", 4, queue=f"root.q{n}")
    sim.settle().finish("q1-0", "q1-1")

    assert sim.settle().running() == {f"q{n}": 2 for n in range(queues)}


def test_fifo_follows_creation_times_and_skips_what_does_not_fit():
    sim = Harness()
    for name, age, cpu in [("young", 1, 1), ("old", 3, 1), ("huge", 4, 1000), ("middle", 2, 2)]:
        sim.pod(name, app=name, cpu=cpu, created=sim.now - age)

    assert order(sim) == ["old", "middle", "young"]


def test_an_applications_pods_go_by_priority_then_age_whatever_their_size():
    sim = Harness()
    for number, (cpu, priority) in enumerate([(1, 0), (1, 0), (2, 0), (1, 0), (2, 0), (3, 1)]):
        sim.pod(f"p{number}", cpu=cpu, priority=priority, created=sim.now - 10 + number)

    assert order(sim) == ["p5", "p0", "p1", "p2", "p3", "p4"]


def test_fair_alternates_between_applications():
    sim = Harness(tree(queue("a", properties=FAIR)))
    sim.pods("x", 2, queue="root.a")
    sim.pods("y", 2, queue="root.a")

    assert order(sim) == ["x-0", "y-0", "x-1", "y-1"]


@pytest.mark.parametrize(("properties", "first"), [({}, "urgent"), (NO_PRIORITY, "early")])
def test_priority_orders_applications_unless_that_is_disabled(properties, first):
    sim = Harness(tree(queue("a", properties=properties)))
    sim.pod("early", app="early", queue="root.a", created=sim.now - 5)
    sim.pod("urgent", app="urgent", queue="root.a", priority=9)

    assert order(sim)[0] == first


@pytest.mark.parametrize(
    ("properties", "first"),
    [
        ({}, "b"),
        ({"priority.offset": "-8"}, "a"),
        ({"priority.policy": "fence"}, "a"),
        ({"priority.policy": "fence", "priority.offset": "6"}, "b"),
    ],
)
def test_offsets_and_fences_change_the_priority_that_a_queue_shows(properties, first):
    sim = Harness(tree(queue("a"), queue("p", queue("b"), properties=properties)))
    sim.pod("a", app="a", queue="root.a", priority=5)
    sim.pod("b", app="b", queue="root.p.b", priority=12)

    assert order(sim)[0] == first


@pytest.mark.parametrize(
    ("policy", "expected"), [("fair", ["a", "b", "c", "a"]), ("binpacking", ["a", "a", "b", "b"])]
)
def test_node_policies_break_ties_by_name(policy, expected):
    sim = Harness(tree(queue("q"), nodesortpolicy={"type": policy}))
    for name in "cab":
        sim.node(name, cpu=2)
    sim.pods("job", 4, queue="root.q")

    assert list(sim.settle().placed().values()) == expected


@pytest.mark.parametrize(
    ("weights", "expected"), [({"vcore": 3, "memory": 1}, "n2"), ({"vcore": 1, "memory": 3}, "n1")]
)
def test_weights_decide_which_node_is_emptier_and_foreign_pods_count(weights, expected):
    sim = Harness(tree(queue("q"), nodesortpolicy={"type": "fair", "resourceweights": weights}))
    sim.nodes(2, cpu=10, memory="10Gi")
    sim.pod("hot", cpu=6, memory="2Gi", node="n1", foreign=True)
    sim.pod("fat", cpu=2, memory="6Gi", node="n2", foreign=True)
    sim.pod("new", queue="root.q")

    assert sim.settle().placed()["new"] == expected


@pytest.mark.parametrize(("backoff", "winner"), [("0", "picky"), ("2", "other")])
def test_an_application_with_too_many_unschedulable_asks_goes_to_the_back(backoff, winner):
    sim = Harness(tree(queue("a", properties={"application.unschedasks.backoff": backoff})))
    sim.node("n1", cpu=1)
    for rack in "xy":
        sim.pod(f"impossible-{rack}", app="picky", queue="root.a", constraints=selecting(rack=rack))
    sim.pod("picky", app="picky")
    sim.pod("other", app="other", queue="root.a")
    assert list(sim.settle().placed()) == [winner]

    # Freed room ends the back-off, and the asks behind the impossible ones get their turn.
    sim.pod("latest", app="latest", queue="root.a")
    sim.settle().finish(winner)
    assert list(sim.settle().placed()) == [{"picky": "other", "other": "picky"}[winner]]
