import pytest

from corral.engine.explain.conditions import no_victims
from corral.engine.views import Cause
from corral.model.policies import DisruptionBudget
from corral.model.selectors import EVERYTHING
from tests.engine.explain.asking import tracked, why
from tests.engine.harness import queue


def contended(make, **victims):
    sim = make(queue("hog"), queue("owed", guaranteed={"vcore": 2}))
    sim.nodes(1)
    sim.pods("hog", 4, queue="root.hog", grace=20, **victims)
    return sim.settle()


def test_preemption_from_its_delay_to_its_victims(make):
    sim = contended(make)
    sim.pod("p", queue="root.owed")
    assert why(sim.wait(10), "p").remedies[0] == "Wait for preemption to make room."
    early = why(sim, "p").preemption
    assert early.helps
    assert early.verdict.startswith("It may preempt in 20s")
    assert "Open to it, for pods that do not outrank it: root.hog." in early.details
    found = why(sim.wait(21), "p")
    assert (found.cause, found.node) == (Cause.NOMINATED, "n1")
    assert found.preemption.victims == [f"team/{name}" for name in sim.evicted] != []
    assert why(sim, sim.evicted[0]).cause is Cause.LEAVING


@pytest.mark.parametrize(
    ("asker", "victims", "law"),
    [
        ({"may_preempt": False}, {}, "its preemptionPolicy is Never"),
        ({"queue": "root.hog"}, {}, "queue root.hog has no guarantee for what it requests"),
        ({"cpu": 3}, {}, "it would take queue root.owed past its guarantee"),
        ({}, {"priority": 9}, "other pods have a higher priority"),
        ({}, {}, "disruption budget team/all allows no more"),
    ],
)
def test_the_verdict_on_preemption_is_the_preemptors(make, asker, victims, law):
    sim = contended(make, **victims)
    budget = DisruptionBudget(namespace="team", name="all", selector=EVERYTHING, allowed=0)
    sim.cluster.put_budget(budget)
    sim.pod("p", **{"app": "p", "queue": "root.owed", **asker})
    found = why(sim.wait(40), "p").preemption
    assert (found.helps, found.verdict) == (False, f"It cannot preempt: {law}.")
    assert no_victims(sim.view.lane_of(tracked(sim, "p")).no_victims) == f"It cannot preempt: {law}"


def test_the_delay_is_no_hope_while_every_other_queue_is_closed(make):
    sim = make(queue("hog", guaranteed={"vcore": 4}), queue("owed", guaranteed={"vcore": 2}))
    sim.nodes(1)
    sim.pods("hog", 4, queue="root.hog")
    sim.settle().pod("p", queue="root.owed")
    found = why(sim, "p").preemption
    assert (found.helps, found.verdict) == (
        False,
        "It cannot preempt: no other queue is open to it.",
    )
    assert not sim.wait(60).evicted


@pytest.mark.parametrize(
    ("budgets", "remedy"),
    [({"all": 0}, "Relax disruption budget team/all"), ({"a": 9, "b": 9}, "Narrow disruption")],
)
def test_a_budget_that_blocks_preemption_is_the_first_remedy(make, budgets, remedy):
    sim = contended(make)
    for name, allowed in budgets.items():
        budget = DisruptionBudget(namespace="team", name=name, selector=EVERYTHING, allowed=allowed)
        sim.cluster.put_budget(budget)
    sim.pod("p", app="p", queue="root.owed")
    assert why(sim.wait(40), "p").remedies[0].startswith(remedy)
