"""A running gang is lost whole, so as few are broken as will do, and the smallest."""

import pytest

from corral.engine.events import Outcome
from tests.engine.harness import gang, queue, task_group
from tests.engine.preemption.scenes import ENOUGH, Scene, cores
from tests.engine.preemption.test_trimmer import limit


def interleaved(sim, sizes, *, spread=False):
    """Start gangs whose members take turns, on node n1 or each on a node of its own."""
    members = [(n, name) for n in range(max(sizes.values())) for name in sizes if n < sizes[name]]
    for position, (number, name) in enumerate(members, 1):
        node = f"n{position if spread else 1}"
        sim.node(node, cpu=1 if spread else len(members))
        declared = {"gang": gang(task_group("all", sizes[name])), "task_group": "all"}
        sim.pod(f"{name}-{number}", app=name, node=node, queue="root.guest", **declared)
    return sim.settle()


def ten_gangs():
    sim = Scene(queue("owner", guaranteed=cores(99)), queue("guest"))
    return interleaved(sim, dict.fromkeys("abcdefghij", 4), spread=True)


@pytest.mark.parametrize(
    "declared",
    [{}, {"gang": gang(task_group("all", 4)), "task_group": "all"}],
    ids=["pods", "gang"],
)
def test_one_gang_is_used_up_before_another_is_broken(declared):
    sim = ten_gangs()
    sim.pods("new", 4, queue="root.owner", **declared)
    assert sim.wait(ENOUGH).running()["new"] == 4
    assert len(set(sim.victims())) == 1


def test_one_pod_takes_both_its_victims_from_one_gang():
    assert interleaved(Scene(), {"a": 2, "b": 2}).ask(cpu=2).victims() == ["b", "b"]


def test_of_two_gangs_on_a_node_the_smaller_is_broken():
    assert interleaved(Scene(), {"small": 2, "large": 5}).ask().victims() == ["small"]


def test_a_lowered_maximum_breaks_one_gang_and_the_smallest():
    sim = interleaved(limit(Scene(), 100), {"a": 3, "b": 3, "large": 5})
    assert limit(sim, 8).wait(60).victims() == ["b", "b", "b"]


def test_a_gang_that_has_recovered_is_a_last_resort_again():
    sim = interleaved(Scene(), {"a": 2}).ask("first")
    sim.node("n2", cpu=2)
    sim.pod("a-2", app="a", queue="root.guest", task_group="all")
    sim.occupy("plain", node="n2")
    sim.change("a-2", created=sim.now + 1)
    assert sim.ask("second").victims() == ["a", "plain"]


def test_a_gang_whose_eviction_was_refused_is_still_a_last_resort():
    sim = interleaved(Scene(), {"a": 2}, spread=True)
    sim.answer_evictions(Outcome.REFUSED)
    sim.ask("first").delete("first")
    sim.release()
    sim.node("n3", cpu=1)
    sim.occupy("plain", node="n3")
    assert sim.ask("second").victims() == ["plain"]
