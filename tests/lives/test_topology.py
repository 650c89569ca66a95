"""Each dialect's way of asking for topology, from manifests to nodes."""

import json
from functools import partial

import pytest

from tests.lives.stage import Stage
from tests.lives.test_dialects import held, submit
from tests.support import dialects as d
from tests.support.topology import (
    GROUP,
    KAI_REQUIRED,
    REQUIRED,
    SEGMENT,
    SEGMENT_SIZE,
    SLICE,
    SLICE_SIZE,
    partitions,
)

RACK = {REQUIRED: "rack"}


def stage(*blocks):
    """Each block is the number of nodes in each of its racks. A node has four cores."""
    s = Stage(levels=("example.com/block", "example.com/rack"))
    for block, racks in enumerate(blocks):
        for rack, size in enumerate(racks):
            labels = {"example.com/block": f"b{block}", "example.com/rack": f"r{rack}"}
            for number in range(size):
                s.node(f"b{block}-r{rack}-n{number}", labels=labels)
    return s.settle()


def racks(s, prefix=""):
    """The rack of each pod, in the order of their names."""
    return [node[:5] for name, node in sorted(s.placed().items()) if name.startswith(prefix)]


PLAIN_JOB = d.job("g", 3, annotations=None)
KAI_JOB = d.job("g", 3, annotations={KAI_REQUIRED: "rack"})
KAI_TORCH = d.pytorch_job("g", 3, annotations={KAI_REQUIRED: "rack"})
CONSTRAINT = {"topology": [{"key": "example.com/rack"}]}


@pytest.mark.parametrize(
    ("objects", "marks", "annotations"),
    [
        ([PLAIN_JOB], [d.owned_by(PLAIN_JOB)], RACK),
        ([KAI_JOB], [d.owned_by(KAI_JOB)], {}),
        ([], [partial(d.kueue_marks, "g", 3)], RACK),
        ([], [partial(d.leader_worker_marks, "g", 3)], RACK),
        ([d.pod_group("g", 3)], [d.pod_group_marks("g")], {KAI_REQUIRED: "rack"}),
        (
            [d.pod_group("g", 3), KAI_TORCH],
            [d.pod_group_marks("g"), partial(d.pytorch_marks, KAI_TORCH, "worker")],
            {},
        ),
        ([d.volcano_group("g", 3, networkTopology={"mode": "hard"})], [d.volcano_marks("g")], {}),
        (
            [d.kubernetes_group("g", 3, schedulingConstraints=CONSTRAINT)],
            [d.kubernetes_marks("g")],
            {},
        ),
    ],
)
def test_a_gang_waits_for_a_whole_rack(objects, marks, annotations):
    s = stage((2, 2), (2,))
    s.declare(*objects)
    submit(s, "g", 3, *marks, annotations=annotations, cpu=4)
    assert racks(s.wait(5)) == []
    s.node("b1-r0-n2", labels={"example.com/block": "b1", "example.com/rack": "r0"})
    assert racks(s.wait(5)) == ["b1-r0"] * 3


def job_set(s, lead, work, annotations=None):
    jobs = (
        d.replicated_job("lead", 1, annotations=lead),
        d.replicated_job("work", 2, replicas=2, annotations=work),
    )
    s.declare(d.job_set("g", *jobs, annotations=annotations))
    submit(s, "lead", 1, d.job_set_marks("g", "lead"), annotations=lead, cpu=4)
    for n in (3, 0, 2, 1):
        marks = d.job_set_marks("g", "work", n % 2, replica=n // 2)
        submit(s, "work", 1, marks, first=n, annotations=work, cpu=4)
    return s.wait(5)


def test_a_job_set_is_one_gang_if_any_template_asks_and_only_that_template_is_bound():
    assert racks(job_set(stage((4,)), {}, RACK)) == []
    assert racks(job_set(stage((4, 1)), {}, RACK)) == ["b0-r1", *["b0-r0"] * 4]
    assert racks(job_set(stage((4, 1)), RACK, RACK)) == ["b0-r1", *["b0-r0"] * 4]


def test_a_group_name_keeps_the_leader_with_its_workers():
    together = RACK | {GROUP: "all"}
    assert racks(job_set(stage((4, 1)), together, together)) == []
    assert racks(job_set(stage((4, 5)), together, together)) == ["b0-r1"] * 5


def test_slices_follow_a_job_sets_ranks():
    s = job_set(stage((3, 1, 2)), {}, {SLICE: "rack", SLICE_SIZE: "2"})
    assert racks(s, "work") == ["b0-r0", "b0-r0", "b0-r2", "b0-r2"]


def test_an_owners_required_level_holds_beside_a_templates_segments():
    segments, block = {SEGMENT: "rack", SEGMENT_SIZE: "2"}, {KAI_REQUIRED: "block"}
    assert racks(job_set(stage((2, 2), (2,)), {}, segments, block)) == []
    s = job_set(stage((2, 2), (2, 1, 2)), {}, segments, block)
    assert racks(s) == ["b1-r1", "b1-r0", "b1-r0", "b1-r2", "b1-r2"]


def test_volcanos_partitions_are_slices_of_each_task():
    s = stage((2, 1, 1, 1), (2, 1, 2))
    policies = [partitions("a", 2), partitions("b", 2)]
    network = {"highestTierAllowed": 2}
    s.declare(d.volcano_group("g", 5, networkTopology=network, subGroupPolicy=policies))
    for task, count in (("a", 2), ("b", 2), ("c", 1)):
        submit(s, task, count, partial(d.volcano_marks, "g", task), cpu=4)
    found = racks(s.wait(5))
    assert found[4:] == ["b1-r1"]
    assert sorted([found[:2], found[2:4]]) == [["b1-r0"] * 2, ["b1-r2"] * 2]


def test_room_for_workers_that_come_later_is_held_in_the_leaders_rack():
    s, together = stage((2, 1, 3)), RACK | {GROUP: "all"}
    late = d.leader_worker_set("g", 3, policy="LeaderReady", cpu=4)
    late["spec"]["leaderWorkerTemplate"]["workerTemplate"]["metadata"]["annotations"] = together
    s.declare(late)
    marks = partial(d.leader_worker_marks, "g", 3)
    submit(s, "g", 1, marks, annotations=together, cpu=4)
    assert [*racks(s.wait(5)), *(node[:5] for node in held(s))] == ["b0-r2"] * 3
    submit(s, "g", 2, marks, first=1, annotations=together, cpu=4)
    assert racks(s.wait(5)) == ["b0-r2"] * 3


@pytest.mark.parametrize("policy", ["LeaderCreated", "LeaderReady"])
def test_slices_of_a_leaders_workers_begin_at_rank_one(policy):
    s, sliced = stage((2, 1, 2)), {SLICE: "rack", SLICE_SIZE: "2"}
    owner = d.leader_worker_set("g", 5, policy=policy, cpu=4)
    owner["spec"]["leaderWorkerTemplate"]["workerTemplate"]["metadata"]["annotations"] = sliced
    s.declare(owner)
    marks = partial(d.leader_worker_marks, "g", 5)
    submit(s, "g", 1, marks, cpu=4)
    submit(s.wait(5), "g", 4, marks, first=1, annotations=sliced, cpu=4)
    assert racks(s.wait(5)) == ["b0-r1", "b0-r0", "b0-r0", "b0-r2", "b0-r2"]


def test_a_task_groups_annotations_bind_its_placeholders_and_its_members():
    s = stage((2, 1, 3))
    groups = [
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "4"}},
        {"name": "work", "minMember": 3, "minResource": {"cpu": "4"}, "annotations": RACK},
    ]
    marks = {"labels": {"applicationId": "g"}}
    marks["annotations"] = {"yunikorn.apache.org/task-groups": json.dumps(groups)}
    named = "yunikorn.apache.org/task-group-name"
    submit(s, "driver", 1, marks, annotations={named: "driver"}, cpu=4)
    assert [node[:5] for node in held(s.wait(5))] == ["b0-r2"] * 3
    submit(s, "work", 4, marks, annotations={named: "work"}, cpu=4)
    assert racks(s.wait(5), "work") == ["b0-r2"] * 3


@pytest.mark.parametrize("is_grouped", [False, True])
def test_correcting_an_owners_annotation_starts_its_pods(is_grouped):
    s = stage((2, 3))
    job = d.job("g", 3, annotations={KAI_REQUIRED: "row"})
    s.declare(job, d.pod_group("g", 3))
    submit(s, "g", 3, d.owned_by(job), *[d.pod_group_marks("g")] * is_grouped, cpu=4)
    assert racks(s.wait(5)) == []
    assert f"{KAI_REQUIRED} names level 'row'" in s.why("g-0")
    assert "example.com/block, example.com/rack" in s.why("g-0")
    s.declare(KAI_JOB)
    assert racks(s.wait(5)) == ["b0-r1"] * 3


def test_an_annotation_that_cannot_be_read_holds_the_job_back():
    s = stage((4,))
    s.declare(PLAIN_JOB)
    submit(s, "g", 3, d.owned_by(PLAIN_JOB), annotations={SLICE: "rack"})
    assert racks(s.wait(5)) == []
    assert f"{SLICE} needs {SLICE_SIZE}" in s.why("g-0")


def test_a_job_that_is_no_gang_still_keeps_to_its_level():
    s, job = stage((2, 2)), d.job("g", 3, annotations={"corral.io/gang": "false"})
    s.declare(job)
    submit(s, "g", 3, d.owned_by(job), annotations=RACK, cpu=4)
    assert racks(s.wait(5)) in (["b0-r0"] * 2, ["b0-r1"] * 2)
