import json

import pytest
from msgspec.structs import replace

from corral.model.topology import Locality, Slice
from tests.support import dialects as d
from tests.support.decoding import decode_pod
from tests.support.dialects import decode_group, member
from tests.support.topology import (
    GROUP,
    KAI_PREFERRED,
    KAI_REQUIRED,
    PREFERRED,
    REQUIRED,
    SEGMENT,
    SEGMENT_SIZE,
    SLICE,
    SLICE_SIZE,
    SLICES,
    UNCONSTRAINED,
    partitions,
)


def layers(**sizes):
    return json.dumps([{"topology": level, "size": size} for level, size in sizes.items()])


def asked(annotations, *marks):
    return decode_pod(member("p", *marks, annotations=annotations)).submission.locality


def plain(locality):
    return locality and replace(locality, source="")


@pytest.mark.parametrize(
    ("annotations", "fields"),
    [
        ({}, None),
        ({UNCONSTRAINED: "false"}, None),
        ({UNCONSTRAINED: "True"}, {}),
        ({REQUIRED: " rack\n"}, {"required": "rack"}),
        ({REQUIRED: "block", PREFERRED: "rack"}, {"required": "block", "preferred": "rack"}),
        ({SLICE: "rack", SLICE_SIZE: "4"}, {"slices": (Slice("rack", 4),)}),
        (
            {PREFERRED: "zone", SLICES: layers(block=8, rack=2)},
            {"preferred": "zone", "slices": (Slice("block", 8), Slice("rack", 2))},
        ),
        ({REQUIRED: "rack", GROUP: "g"}, {"required": "rack", "scope": "group g"}),
        ({KAI_REQUIRED: "zone", KAI_PREFERRED: "rack"}, {"required": "zone", "preferred": "rack"}),
        (
            {KAI_REQUIRED: "zone", SEGMENT: "rack", SEGMENT_SIZE: "2"},
            {"required": "zone", "slices": (Slice("rack", 2),)},
        ),
        ({KAI_REQUIRED: "rack", REQUIRED: "rack"}, {"required": "rack"}),
        ({KAI_REQUIRED: "rack", UNCONSTRAINED: "true"}, {"required": "rack"}),
    ],
)
def test_a_pods_annotations(annotations, fields):
    assert plain(asked(annotations)) == (None if fields is None else Locality(**fields))


@pytest.mark.parametrize(
    ("annotations", "flaw"),
    [
        ({REQUIRED: ""}, f"{REQUIRED} must name a level, not ''"),
        ({KAI_REQUIRED: "x" * 400}, f"{KAI_REQUIRED} must name a level"),
        ({UNCONSTRAINED: "yes"}, f"{UNCONSTRAINED} must be true or false, not 'yes'"),
        ({UNCONSTRAINED: "true", REQUIRED: "rack"}, f"contradicts annotation {REQUIRED}"),
        ({SLICE: "rack"}, f"{SLICE} needs {SLICE_SIZE}"),
        ({SLICE_SIZE: "2"}, f"{SLICE_SIZE} needs {SLICE}"),
        ({SEGMENT: "rack"}, f"{SEGMENT} needs {SEGMENT_SIZE}"),
        ({SLICE: "rack", SLICE_SIZE: "0"}, f"{SLICE_SIZE} must be a whole number from 1"),
        ({SLICE: "rack", SLICE_SIZE: "2.5"}, "not '2.5'"),
        ({SLICE: "rack", SLICES: layers(rack=2)}, f"{SLICES} cannot be combined with {SLICE}"),
        ({SLICES: "rack=2"}, f"{SLICES}: JSON is malformed"),
        ({SLICES: "[]"}, "must list 1 to 3 layers, not 0"),
        ({SLICES: layers(rack="2")}, f"{SLICES}[0].size: expected int"),
        ({SLICES: layers(rack=-2)}, f"{SLICES}[0].size must be a whole number"),
        ({SLICES: layers(block=6, rack=4)}, "4 does not divide 6"),
        ({GROUP: "g"}, f"{GROUP} needs {REQUIRED}"),
        ({GROUP: "g", REQUIRED: "zone", SLICES: layers(rack=2)}, "cannot be combined"),
        ({REQUIRED: "rack", KAI_REQUIRED: "zone"}, f"combined with annotation {KAI_REQUIRED}"),
    ],
)
def test_a_flaw_names_the_annotation_and_the_cause(annotations, flaw):
    assert flaw in asked(annotations).flaw


@pytest.mark.parametrize(
    ("marks", "scope"),
    [
        ([d.owned_by(d.job("j", 2))], ""),
        ([d.owned_by(d.job("j", 2)), d.pod_group_marks("g")], "j"),
        ([d.owned_by(d.job("s-node-0", 2)), d.job_set_marks("s", "node")], "node"),
        ([d.pytorch_marks(d.pytorch_job("g", 2), "Worker")], "worker"),
        ([d.volcano_marks("g", "ps")], "ps"),
        ([d.kueue_marks("g", 2), {"annotations": {f"{d.KUEUE}role-hash": "f00"}}], "f00"),
        ([{"annotations": {"yunikorn.apache.org/task-group-name": "ranks"}}], "ranks"),
    ],
)
def test_kueues_annotations_cover_one_template_and_kais_the_gang(marks, scope):
    assert asked({REQUIRED: "rack"}, *marks).scope == scope
    assert asked({KAI_REQUIRED: "rack"}, *marks).scope == ""


def test_a_preferred_segment_earns_a_remark():
    given = {SEGMENT.replace("required", "preferred"): "rack", SEGMENT_SIZE: "2"}
    (remark,) = decode_pod(member("p", annotations=given)).submission.remarks
    assert (remark.action, "can only be required" in remark.message) == ("GangMarkerIgnored", True)


@pytest.mark.parametrize(
    ("network", "fields"),
    [
        ({}, {"required": "tier 1"}),
        ({"mode": "hard", "highestTierAllowed": 2}, {"required": "tier 2"}),
        ({"mode": "soft", "highestTierName": "rack"}, {"preferred": "rack"}),
        ({"mode": "firm"}, {"flaw": "spec.networkTopology.mode must be hard or soft, not 'firm'"}),
    ],
)
def test_volcanos_network_topology(network, fields):
    group = decode_group(d.volcano_group("g", 2, networkTopology=network))
    assert (plain(group.locality), group.ignored) == (Locality(**fields), ())


@pytest.mark.parametrize(
    ("change", "flaw"),
    [
        ({"matchLabelKeys": ["shard"]}, "matchLabelKeys must be volcano.sh/partition-id"),
        ({"labelSelector": {"matchLabels": {"a": "b"}}}, "labelSelector can select only by"),
        ({"subGroupSize": None}, "subGroupSize is missing"),
        (
            {"networkTopology": {"highestTierName": "rack", "highestTierAllowed": 1}},
            "networkTopology.highestTierName cannot be combined",
        ),
    ],
)
def test_a_hard_subgroup_that_does_not_map_is_a_flaw(change, flaw):
    group = decode_group(d.volcano_group("g", 4, subGroupPolicy=[partitions("w", 2) | change]))
    found = group.locality or group.role("w").locality
    assert f"spec.subGroupPolicy[0].{flaw}" in found.flaw


def test_kubernetes_constraint():
    def read(*keys):
        constraints = {"topology": [{"key": key} for key in keys]}
        return decode_group(d.kubernetes_group("g", 2, schedulingConstraints=constraints))

    assert (plain(read("rack").locality), read("rack").ignored) == (Locality(required="rack"), ())
    assert read().locality is None
    assert "exactly one key" in read("rack", "zone").locality.flaw
