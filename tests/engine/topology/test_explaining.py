"""What a gang that lacks a domain is told, and that the advice works."""

from corral.model.topology import Slice
from tests.engine.explain.asking import why
from tests.engine.harness import gang, queue, selecting, task_group, tree
from tests.engine.topology.racks import Racks, near

RACK = near(required="rack")
SOURCE = "see annotation example.com/near."


def told(sim):
    """Return the explanation, having checked that the pod's condition says the same."""
    found = why(sim.wait(60), "job-0")
    assert found.summary.removeprefix("Its gang ").removesuffix(".") in sim.why("job-0")
    return found


def two_busy_racks():
    sim = Racks((8, 8)).fill("b0-r0-n0", "b0-r0-n1", app="etl")
    return sim.fill("b0-r1-n0", "b0-r1-n1", "b0-r1-n2", app="other")


def test_it_names_the_best_rack_and_who_is_in_the_way():
    found = told(two_busy_racks().job("job", 8, locality=RACK))
    assert found.summary == (
        "Its gang needs one rack for its 8 members, and the best, b0/r0, has room for 6 of 8. "
        "It holds its place there. In the way is team/etl."
    )
    assert found.remedies == [
        "Wait for room in rack b0/r0.",
        f"Prefer one rack instead of requiring it, and require one block: {SOURCE}",
        "Add nodes to rack b0/r0, for 2 more members.",
    ]


def test_each_of_those_remedies_starts_it():
    waited = two_busy_racks().job("job", 8, locality=RACK)
    waited.finish("on-b0-r0-n0", "on-b0-r0-n1")
    relaxed = two_busy_racks().job("job", 8, locality=near(required="block", preferred="rack"))
    grown = two_busy_racks().job("job", 8, locality=RACK)
    for name in ("b0-r0-n8", "b0-r0-n9"):
        grown.node(name, labels={"block": "b0", "rack": "r0"})
    assert [len(sim.settle().nodes_of("job")) for sim in (waited, relaxed, grown)] == [8, 8, 8]


def test_it_says_so_when_it_waits_for_another_rack_that_is_free_sooner():
    sim = Racks((4,), (4,)).fill("b0-r0-n0", app="slow", limit=9000)
    sim.fill("b1-r0-n0", "b1-r0-n1", app="quick", limit=900).job("job", 4, locality=RACK)
    assert told(sim).summary.endswith(
        "b0/r0, has room for 3 of 4. It holds its place in rack b1/r0. "
        "In the way there is team/quick."
    )


def test_a_rack_that_is_too_small_is_not_the_best_and_relaxing_is_not_advised_in_vain():
    found = told(Racks((4, 3)).fill("b0-r0", app="etl").job("job", 4, locality=RACK))
    assert "the best that is large enough, b0/r0, has room for 0 of 4" in found.summary
    assert not [each for each in found.remedies if each.startswith("Prefer")]


def test_a_pod_that_takes_nothing_it_lacks_is_not_in_the_way():
    sim = Racks((2,)).fill("b0-r0-n0", app="etl")
    sim.pod("monitor", app="monitor", cpu=0, memory="1Gi", node="b0-r0-n0")
    assert told(sim.job("job", 2, locality=RACK)).summary.endswith("In the way is team/etl.")


def test_room_that_is_held_for_another_gang_is_named():
    sim = Racks((4,)).fill("b0-r0-n0").job("first", 4, locality=RACK).job("job", 3, locality=RACK)
    assert "the room held for the gang of application first" in told(sim).summary


def test_where_no_rack_is_large_enough_waiting_is_not_advised():
    found = told(Racks((4, 3)).job("job", 6, locality=RACK))
    assert found.summary.endswith("the largest, b0/r0, can hold only 4 of 6.")
    assert not found.preemption.helps
    assert not [each for each in found.remedies if each.startswith("Wait")]
    beside = told(Racks((3,)).fill("b0-r0-n0", foreign=True).job("job", 3, locality=RACK))
    assert beside.summary.endswith("2 of 3 beside the pods of DaemonSets and other schedulers.")


def test_members_of_different_sizes_are_counted_together():
    sim = Racks((3, 2)).fill("b0-r0-n0")
    spec = gang(task_group("lead", 1, cpu=2), task_group("work", 2, cpu=4))
    sim.pod("job-lead", app="job", cpu=2, gang=spec, task_group="lead", locality=RACK)
    sim.pods("job", 2, cpu=4, gang=spec, task_group="work", locality=RACK)
    assert "has room for 2 of 3" in told(sim).summary


def test_slices_are_counted_whole():
    sim = Racks((3, 3, 1)).fill("b0-r0-n0", "b0-r0-n1")
    found = told(sim.job("job", 4, locality=near(slices=(Slice("rack", 2),))))
    assert found.summary.endswith("each slice of 2, and there is room for 2 of 4 in whole slices.")
    assert f"Do without slices: {SOURCE}" in found.remedies


def test_a_preference_that_is_waited_for_is_told_from_a_requirement():
    queues = tree(queue("a", properties={"corral.topology.wait": "10m"}))
    sim = Racks((3, 3), queues=queues).fill("b0-r0-n0", "b0-r1-n0", queue="root.a")
    found = told(sim.job("job", 3, locality=near(preferred="rack"), queue="root.a"))
    assert found.summary.endswith("settles once corral.topology.wait is up.")
    assert any(each.startswith("Shorten corral.topology.wait") for each in found.remedies)


def test_missing_labels_and_unknown_levels_have_remedies_of_their_own():
    sim = Racks()
    sim.nodes(3)
    assert told(sim.job("job", 2, locality=RACK)).remedies[0].startswith("Label its nodes with")
    assert why(Racks((3,)).job("job", 2, locality=near(required="row")), "job-0").remedies == [
        "Correct annotation example.com/near.",
        "Add that level's node label to corral.topology.levels.",
    ]


def test_the_rack_is_not_blamed_for_another_rule():
    sim, rules = Racks((3,)), selecting(disk="ssd")
    spec = gang(task_group("all", 2, constraints=rules))
    sim.pods("job", 2, gang=spec, task_group="all", constraints=rules, locality=RACK)
    assert "rack" not in why(sim, "job-0").summary
