"""A hold takes the nodes that will be free soonest, and follows them."""

import pytest

from tests.engine.backfill.cluster import HOUR, Busy
from tests.engine.harness import queue, tree


def test_it_picks_the_nodes_that_end_first_and_starts_when_it_said():
    sim = Busy().occupy(300, 100, 900, 200).job("big", 2)
    assert (sim.held_nodes(), sim.start_of("big-0")) == (["n2", "n4"], 200)
    assert not sim.until(199).runs("big-0")
    assert sim.until(200).runs("big-0")


def test_it_moves_when_a_pod_ends_early():
    sim = Busy().occupy(300, 100, 900, 200).job("big", 2)
    sim.finish("old3")
    assert (sim.settle().held_nodes(), sim.start_of("big-0")) == (["n2", "n3"], 100)


def test_it_moves_when_a_limit_is_lowered():
    sim = Busy().occupy(300, 100, 900, 200).job("big", 2)
    sim.change("old3", limit=50)
    assert (sim.settle().held_nodes(), sim.start_of("big-0")) == (["n2", "n3"], 100)


def test_it_leaves_idle_nodes_to_others_if_busy_ones_will_do_as_soon():
    sim = Busy().occupy(None, 100, 100).job("big", 2)
    assert sim.held_nodes() == ["n2", "n3"]
    sim.pod("endless", cpu=4)
    assert sim.settle().placed()["endless"] == "n1"
    assert sim.until(100).runs("big-0")


def test_a_known_end_is_preferred_to_an_unknown_one():
    sim = Busy().occupy(None, 5 * HOUR, 6 * HOUR)
    sim.pod("unknown", node="n1", cpu=1)
    assert sim.job("big", 2).held_nodes() == ["n2", "n3"]


def test_the_default_timeout_lasts_while_a_known_end_is_ahead():
    sim = Busy().occupy(None, 5 * HOUR)
    assert not sim.job("big", 2).until(5 * HOUR - 1).runs("big-0")
    assert sim.until(5 * HOUR).runs("big-1")


def test_it_waits_for_quota_as_well_as_for_nodes():
    sim = Busy(tree(queue("team", max={"vcore": 8})))
    sim.occupy(100, None, None, queue="root.team").job("big", 2, queue="root.team")
    assert sim.start_of("big-0") == 100


def test_a_reservation_takes_the_node_that_ends_first_and_outlasts_its_timeout():
    sim = Busy().occupy(9 * HOUR, 3 * HOUR, 5 * HOUR, 7 * HOUR, cpu=2)
    sim.pod("large", cpu=4)
    sim.wait(5).pod("small", limit=60, duration=60)
    assert (sim.wait(1).held_nodes(), sim.start_of("large")) == (["n2"], 3 * HOUR)
    assert sim.until(3 * HOUR - 1).held_nodes() == ["n2"]
    assert sim.until(3 * HOUR).placed()["large"] == "n2"


@pytest.mark.parametrize(
    ("timing", "runs"),
    [
        ({"limit": HOUR}, True),
        ({"limit": HOUR + 1}, False),
        ({"expected_runtime": 60}, True),
        ({"expected_runtime": 60, "limit": 2 * HOUR}, False),
        ({}, False),
        ({"required_node": "n1"}, True),
    ],
)
def test_a_node_due_for_maintenance_takes_only_what_ends_by_then(timing, runs):
    sim = Busy().occupy(None).maintain("n1", HOUR)
    sim.pod("work", **timing)
    assert sim.settle().runs("work") == runs
    assert runs or "maintenance" in sim.wait(3).why("work")
    assert sim.maintain("n1", None).runs("work")


def test_a_hold_avoids_a_node_that_goes_away_before_the_gang_would_end():
    sim = Busy().occupy(100, 200, 300).maintain("n1", 650).job("big", 2, limit=600)
    assert sim.held_nodes() == ["n2", "n3"]
