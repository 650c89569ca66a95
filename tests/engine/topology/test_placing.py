"""Which domains a gang gets: on free room, by preemption, by holding and by borrowing."""

import pytest

from corral.model.constraints import Constraints, Preferences
from corral.model.topology import Slice
from tests.engine.harness import gang, queue, task_group, term, tree
from tests.engine.topology.racks import Racks, near

RACK, CLOSE = near(required="rack"), near(preferred="rack")


def test_the_tightest_rack_that_holds_it_is_taken():
    assert Racks((4, 2, 3)).job("job", 3, locality=RACK).racks_of("job") == ["b0-r2"]


def test_a_broken_block_is_used_before_a_whole_one():
    sim = Racks((2, 2), (3, 3)).fill("b1-r0-n0").job("job", 2, locality=RACK)
    assert sim.racks_of("job") == ["b1-r0"]


def test_racks_of_one_name_in_two_blocks_are_two_racks():
    assert not Racks((2,), (2,)).job("job", 3, locality=RACK).nodes_of("job")


def test_a_preference_spans_the_fewest_blocks_and_then_the_fewest_racks():
    sim = Racks((2, 2, 2), (4, 1, 3), (5,)).job("job", 6, locality=CLOSE)
    assert sim.racks_of("job") == ["b1-r0", "b1-r2"]


def test_a_required_level_bounds_a_preferred_one():
    both = near(required="block", preferred="rack")
    assert not Racks((2, 1), (3,)).job("job", 4, locality=both).nodes_of("job")
    assert len(Racks((2, 1), (3,)).job("job", 4, locality=CLOSE).nodes_of("job")) == 4


def test_members_get_nodes_in_the_order_of_their_paths():
    nodes = Racks((2, 2), (2, 2)).job("job", 8, locality=CLOSE).nodes_of("job")
    assert nodes == sorted(set(nodes))


def test_each_slice_has_a_rack():
    sim = Racks((3, 3, 1, 2)).job("job", 6, locality=near(slices=(Slice("rack", 2),)))
    racks = [node.rpartition("-")[0] for node in sim.nodes_of("job")]
    assert racks == ["b0-r0", "b0-r0", "b0-r1", "b0-r1", "b0-r3", "b0-r3"]


def test_members_of_different_sizes_share_the_rack_that_holds_them_all():
    sim = Racks((2, 3))
    spec = gang(task_group("lead", 1, cpu=2), task_group("work", 2, cpu=4))
    sim.pod("job-lead", app="job", cpu=2, gang=spec, task_group="lead", locality=RACK)
    sim.pods("job", 2, cpu=4, gang=spec, task_group="work", locality=RACK)
    assert (sim.settle().racks_of("job"), len(sim.nodes_of("job"))) == (["b0-r1"], 3)


def test_a_gangs_preferred_affinity_to_itself_counts_even_without_levels():
    wish = Constraints(preferences=Preferences(pods=((100, term("rack", app="job")),)))
    sim = Racks((2, 4), levels=()).job("job", 4, labels={"app": "job"}, constraints=wish)
    assert sim.racks_of("job") == ["b0-r1"]


def test_a_queue_gives_the_default_and_placeholders_keep_to_it():
    team = queue("team", properties={"corral.topology.required": "rack"})
    sim = Racks((2, 3), queues=tree(team))
    spec = gang(task_group("all", 3, cpu=4))
    sim.pod("job-0", app="job", cpu=4, gang=spec, task_group="all", queue="root.team")
    assert {pod.node[:5] for pod in sim.wait(3).live()} == {"b0-r1"}
    assert len(sim.live()) == 3


def test_lone_pods_of_a_packing_queue_go_to_a_broken_rack():
    team = queue("team", properties={"corral.topology.packing": "true"})
    sim = Racks((2, 2), (2, 2), queues=tree(team)).fill("b1-r1-n0", cpu=1, queue="root.team")
    sim.pods("small", 6, queue="root.team")
    assert sim.settle().racks_of("small") == ["b1-r1"]


def test_a_preferred_level_is_waited_for_as_long_as_the_queue_says():
    team = queue("team", properties={"corral.topology.wait": "10m"})
    sim = Racks((2, 2), queues=tree(team)).fill("b0-r0-n0", "b0-r1-n0", queue="root.team")
    sim.job("job", 2, locality=CLOSE, queue="root.team")
    assert not sim.until(599).nodes_of("job")
    assert sim.until(601).racks_of("job") == ["b0-r0", "b0-r1"]


def test_a_gang_that_no_rack_could_hold_waits_only_for_a_block():
    team = queue("team", properties={"corral.topology.wait": "10m"})
    sim = Racks((2, 2), queues=tree(team)).job("job", 3, locality=CLOSE, queue="root.team")
    assert sim.racks_of("job") == ["b0-r0", "b0-r1"]


def test_a_lone_pod_leaves_a_whole_node_whole_even_in_the_fullest_rack():
    team = queue("team", properties={"corral.topology.packing": "true"})
    sim = Racks((2, 2), queues=tree(team)).fill("b0-r0-n0", queue="root.team")
    sim.fill("b0-r1-n1", cpu=1, queue="root.team").pods("small", 1, queue="root.team")
    assert sim.settle().nodes_of("small") == ["b0-r1-n1"]


def guests(*blocks):
    return Racks(*blocks, queues=tree(queue("guest"), queue("owner", guaranteed={"vcore": 99})))


@pytest.mark.parametrize("locality", [RACK, CLOSE])
def test_preemption_takes_the_rack_with_the_least_damage(locality):
    sim = guests((2,) * 6).fill("b0-r0", "b0-r1", "b0-r2", "b0-r3", "b0-r5", queue="root.guest")
    sim.fill("b0-r4", queue="root.guest", priority=-1, grace=20)
    sim.job("job", 2, locality=locality, queue="root.owner").wait(35).restart()
    assert sim.wait(60).racks_of("job") == ["b0-r4"]
    assert sorted(sim.evicted) == ["on-b0-r4-n0", "on-b0-r4-n1"]


def test_nobody_is_evicted_where_that_frees_no_rack():
    sim = guests((2, 2)).fill("b0-r0-n0", "b0-r1-n0", queue="root.guest")
    sim.fill("b0-r0-n1", "b0-r1-n1", queue="root.guest", priority=9)
    assert not sim.job("job", 2, locality=RACK, queue="root.owner").wait(60).evicted


def test_a_hold_takes_the_rack_that_is_free_soonest_and_lends_it():
    sim = Racks((2, 2)).fill("b0-r0-n0", limit=900, duration=900)
    sim.fill("b0-r1", limit=300, duration=300).job("job", 2, locality=RACK)
    assert (sim.held_nodes(), sim.start_of("job-0")) == (["b0-r1-n0", "b0-r1-n1"], 300)
    sim.finish("on-b0-r1-n0")
    sim.settle().job("short", 2, cpu=2, limit=60, duration=60, locality=RACK)
    sim.job("shorter", 2, cpu=2, limit=50, duration=50, locality=RACK)
    assert [len(sim.racks_of(job)) for job in ("short", "shorter")] == [1, 1]
    assert sim.until(300).racks_of("job") == ["b0-r1"]


def test_a_gang_behind_the_holder_starts_when_one_rack_has_room():
    sim = Racks((3,), (2, 2)).fill("b")
    sim.job("first", 3, locality=RACK).job("second", 2, locality=RACK)
    for node in ("b1-r0-n0", "b1-r1-n0", "b1-r1-n1"):
        assert not sim.settle().nodes_of("second")
        sim.finish(f"on-{node}")
    assert sim.settle().racks_of("second") == ["b1-r1"]


@pytest.mark.parametrize(
    ("locality", "why"),
    [
        (near(required="row"), "names level 'row', which is unknown. The levels are block, rack"),
        (near(slices=(Slice("rack", 3),)), "slices of 3, which does not divide its 4 pods"),
        (near(required="rack", slices=(Slice("block", 2),)), "a slice at a level above"),
    ],
)
def test_what_cannot_be_honoured_waits_with_a_reason(locality, why):
    sim = Racks((4, 4)).job("job", 4, locality=locality).wait(3)
    assert (sim.nodes_of("job"), sim.held_nodes()) == ([], [])
    assert why in sim.why("job-0")
    assert "example.com/near" in sim.why("job-0")
