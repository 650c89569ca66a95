"""Soft preferences rank the feasible nodes, ahead of the node sort policy."""

import pytest

from corral.model.constraints import UNCONSTRAINED
from corral.model.nodes import Taint, Toleration
from tests.engine.filters.rules import DB, WEB, on_nodes, resident, spread, where, wishing
from tests.engine.harness import Harness, queue, term, tree

SOFT = (Taint("spot", "", "PreferNoSchedule"),)
BUSY = where("host", "In", "busy")
WEB_HOST, DB_HOST = term(app="web"), term(app="db")

# The pod's wishes, a resident, and the idle node's taints. Each argues for the busy node.
CASES = {
    "node affinity": (wishing(nodes=((1, BUSY),)), None, ()),
    "the heavier term": (wishing(nodes=((9, where("host", "In", "idle")), (10, BUSY))), None, ()),
    "pod affinity": (wishing(pods=((1, DB_HOST),)), ("busy", DB, UNCONSTRAINED), ()),
    "pod anti-affinity": (wishing(pods=((-1, DB_HOST),)), ("idle", DB, UNCONSTRAINED), ()),
    "another's affinity": (UNCONSTRAINED, ("busy", DB, wishing(pods=((1, WEB_HOST),))), ()),
    "another's anti-affinity": (UNCONSTRAINED, ("idle", DB, wishing(pods=((-1, WEB_HOST),))), ()),
    "spread": (wishing(spread=(spread("host"),)), ("idle", WEB, UNCONSTRAINED), ()),
    "a soft taint": (UNCONSTRAINED, None, SOFT),
    "a soft taint over affinity": (
        wishing(nodes=((100, where("host", "In", "idle")),)),
        None,
        SOFT,
    ),
}


def place(wishes, other, taints, *, busy=2, **options):
    """The default policy takes the idle node."""
    harness = Harness(**options)
    harness.node("busy")
    harness.node("idle", taints=taints)
    resident(harness, "busy", {}, cpu=busy)
    if other:
        node, labels, constraints = other
        resident(harness, node, labels, constraints=constraints)
    harness.pod("web", labels=WEB, constraints=wishes)
    return harness.settle().placed()["web"]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_preference_goes_ahead_of_the_policy_unless_turned_off(case):
    assert place(*case) == "busy"
    assert place(*case, preferences=False) == "idle"


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_preference_never_keeps_a_pod_waiting(case):
    assert place(*case, busy=4) == "idle"


def test_the_policy_decides_between_nodes_that_are_liked_equally():
    assert place(wishing(nodes=((1, where("host", "Exists")),)), None, ()) == "idle"


def test_a_tolerated_soft_taint_costs_nothing():
    assert place(on_nodes(tolerations=(Toleration("spot"),)), None, SOFT) == "idle"


def test_soft_spread_counts_in_each_pods_own_namespace_within_one_queue():
    harness = Harness(tree(queue("default")))
    harness.nodes(2)
    for namespace, node in (("one", "n1"), ("two", "n2")):
        for _ in range(2):
            resident(harness, node, namespace=namespace)
        wishes = wishing(spread=(spread("host"),))
        harness.pod(namespace, namespace=namespace, labels=WEB, constraints=wishes)

    assert [harness.settle().placed()[name] for name in ("one", "two")] == ["n2", "n1"]
