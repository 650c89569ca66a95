"""Caches stay bounded when every pod brings a different selector, and shrink when pods leave."""

import pytest

from corral.engine.state.nodes import peers, table
from corral.model.constraints import Constraints, NodeRules
from tests.engine.filters.rules import spread, where, zoned
from tests.engine.harness import term

PODS = 100
LIMIT = 16


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(peers, "MAX_IDLE_COUNTS", LIMIT)
    monkeypatch.setattr(table, "MAX_CACHED_MASKS", LIMIT)
    monkeypatch.setattr(table, "MAX_CACHED_COLUMNS", LIMIT)


def submit_unique_pods(harness, affinity_to):
    names = [f"pod-{number}" for number in range(PODS)]
    for name in names:
        constraints = Constraints(
            node_rules=NodeRules(selector=where(f"not-{name}", "DoesNotExist")),
            affinity=(term("zone", id=affinity_to.format(name)),),
            anti_affinity=(term("host", id=f"rival-of-{name}"),),
            spread=(spread(labels={"id": name}),),
        )
        harness.pod(name, cpu=0, labels={"id": name}, constraints=constraints)
    return names


def entries(holder):
    """The size of each dictionary that an object has, those of its indexes included."""
    sizes = {}
    for name, value in vars(holder).items():
        if isinstance(value, peers.SelectorIndex):
            sizes |= {f"{name}.{inner}": size for inner, size in entries(value).items()}
        elif isinstance(value, dict) and value:
            sizes[name] = len(value)
    return sizes


def test_placed_pods_leave_a_bounded_number_of_counts_and_masks():
    harness = zoned()
    submit_unique_pods(harness, affinity_to="{}")
    cluster = harness.settle().core.cluster
    assert len(harness.placed()) == PODS
    assert 0 < len(cluster.peers.match_counts) <= 2 * LIMIT
    assert max(entries(cluster.nodes).values()) == LIMIT


@pytest.mark.parametrize(("affinity_to", "placed"), [("{}", PODS), ("friend-of-{}", 0)])
def test_nothing_is_kept_for_pods_that_have_left(affinity_to, placed):
    harness = zoned()
    names = submit_unique_pods(harness, affinity_to)
    cluster = harness.settle().core.cluster
    assert len(harness.placed()) == placed
    assert entries(cluster.peers)
    harness.delete(*names)
    harness.wait(60)
    assert entries(cluster.peers) == {}
    assert cluster.signals.listeners == {}


def test_a_waiting_pod_keeps_its_count_however_many_others_wait():
    harness = zoned()
    submit_unique_pods(harness, affinity_to="friend-of-{}")
    harness.wait(60).pod("friend", node="b1", foreign=True, labels={"id": "friend-of-pod-0"})
    assert harness.settle().placed() == {"friend": "b1", "pod-0": "b1"}
