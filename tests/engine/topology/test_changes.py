"""Members that are lost, labels that are missing or change, and levels that are reloaded."""

import pytest
from msgspec.structs import replace

from corral.model.dialects import Dialect, Membership
from corral.model.topology import Slice
from corral.model.values import FrozenMap
from tests.engine.harness import queue, tree
from tests.engine.topology.racks import LEVELS, Racks, near

RACK = near(required="rack")


def ranks(sim, size, *numbers, locality=RACK, attempt="a", cpu=4, **settings):
    """Create some ranks of a gang, or all of them."""
    group = Membership(dialect=Dialect.KUEUE, name="job", size=size, rank_labels=("rank",))
    for rank in numbers or range(size):
        marks = {"labels": {"rank": str(rank)}, "member_of": (group,), "locality": locality}
        sim.pod(f"job-{rank}{attempt}", app="job", cpu=cpu, **marks, **settings)
    return sim.wait(2)


def relabel(sim, node, **labels):
    sim.cluster.put_node(replace(sim.cluster.nodes[node], labels=FrozenMap(labels)))
    return sim.wait(2)


def lose(sim, *pods):
    """Their nodes are drained."""
    for pod in pods:
        sim.cluster.put_node(replace(sim.cluster.nodes[sim.get(pod).node], cordoned=True))
        sim.delete(pod)
    return sim.wait(1)


@pytest.mark.parametrize("restarts", [False, True])
def test_members_lost_at_once_wait_for_the_survivors_rack(restarts):
    sim = lose(ranks(Racks((3, 4)), 3), "job-0a", "job-2a")
    if restarts:
        sim.restart()
    assert ranks(sim.wait(1), 3, 0, 2, attempt="b").nodes_of("job") == ["b0-r0-n1"]
    sim.node("b0-r0-n3", labels={"block": "b0", "rack": "r0"})
    assert len(sim.wait(2).nodes_of("job")) == 1
    sim.node("b0-r0-n4", labels={"block": "b0", "rack": "r0"})
    assert (sim.wait(2).racks_of("job"), len(sim.nodes_of("job"))) == (["b0-r0"], 3)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_lost_slice_may_move_and_a_damaged_one_may_not(restarts):
    sliced = near(slices=(Slice("rack", 2),))
    sim = ranks(Racks((2, 2)), 4, locality=sliced)
    for name in ("b0-r1-n2", "b0-r2-n0", "b0-r2-n1", "b0-r3-n0"):
        sim.node(name, labels={"block": "b0", "rack": name[3:5]})
    lose(sim, "job-0a", "job-1a", "job-3a")
    if restarts:
        sim.restart()
    ranks(sim.wait(1), 4, 3, 1, 0, locality=sliced, attempt="b")
    racks = [node[:5] for _, node in sorted(sim.placed().items())]
    assert racks == ["b0-r2", "b0-r2", "b0-r1", "b0-r1"]


def test_a_gang_that_loses_every_member_may_choose_another_rack():
    sim = lose(ranks(Racks((2, 3)), 2), "job-0a", "job-1a")
    assert ranks(sim, 2, attempt="b").racks_of("job") == ["b0-r1"]


def test_a_replacement_that_only_prefers_goes_as_near_as_it_can():
    close = near(preferred="rack")
    sim = ranks(Racks((1, 1, 1), (2, 1)), 2, locality=close)
    ranks(lose(sim, "job-1a"), 2, 1, locality=close, attempt="b")
    assert sim.racks_of("job") == ["b1-r0", "b1-r1"]


@pytest.mark.parametrize("labels", [{}, {"block": "b0"}, {"rack": "r0"}])
def test_nodes_that_lack_a_label_form_no_rack_until_they_get_it(labels):
    sim = Racks()
    sim.nodes(2, labels=labels)
    assert not ranks(sim, 2).nodes_of("job")
    assert "rack" in sim.why("job-0a")
    relabel(sim, "n1", block="b0", rack="r0")
    assert sorted(relabel(sim, "n2", block="b0", rack="r0").nodes_of("job")) == ["n1", "n2"]


def test_a_preference_settles_for_nodes_without_labels():
    sim = Racks((1,))
    sim.nodes(1)
    assert len(ranks(sim, 2, locality=near(preferred="rack")).nodes_of("job")) == 2


def test_a_hold_follows_a_node_that_moves_to_another_rack():
    sim = ranks(Racks((2, 1)).fill("b0-r0-n1"), 2)
    assert sim.held_nodes() == ["b0-r0-n0", "b0-r0-n1"]
    relabel(sim, "b0-r0-n1", block="b0", rack="r1").finish("on-b0-r0-n1")
    assert sorted(sim.wait(2).nodes_of("job")) == ["b0-r0-n1", "b0-r1-n0"]


def test_a_rack_that_is_renamed_keeps_its_gang():
    sim = ranks(Racks((3, 4)), 2)
    for number in range(3):
        relabel(sim, f"b0-r0-n{number}", block="b0", rack="new")
    ranks(lose(sim, "job-1a"), 2, 1, attempt="b")
    assert (sim.racks_of("job"), len(sim.nodes_of("job")), sim.evicted) == (["b0-r0"], 2, [])


def test_levels_that_are_set_later_start_the_gangs_that_name_them():
    sim = ranks(Racks((1, 2), levels=()), 2)
    assert "set corral.topology.levels" in sim.why("job-0a")
    sim.configure(levels=LEVELS)
    assert sim.wait(2).racks_of("job") == ["b0-r1"]


def test_a_level_that_is_removed_is_not_dropped_from_those_that_wait():
    sim = ranks(Racks((2, 2)).fill("b0-r0-n0", "b0-r1-n0"), 2)
    sim.configure(levels=("block",))
    assert (sim.wait(5).nodes_of("job"), sim.held_nodes()) == ([], [])
    assert "names level 'rack', which is unknown" in sim.why("job-0a")


def test_a_preference_needs_no_levels():
    assert ranks(Racks((1, 2), levels=()), 2, locality=near(preferred="rack")).racks_of("job") == [
        "b0-r1"
    ]
    assert len(ranks(Racks((1, 1), levels=()), 2, locality=near(preferred="tier 1")).placed()) == 2


@pytest.mark.parametrize(("kind", "started"), [("preferred", 2), ("required", 0)])
def test_a_queues_unknown_level_stops_its_gangs_only_if_required(kind, started):
    team = queue("team", properties={f"corral.topology.{kind}": "row"})
    sim = Racks((2,), queues=tree(team)).job("job", 2, queue="root.team")
    assert len(sim.nodes_of("job")) == started
