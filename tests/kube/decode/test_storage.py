import json

import pytest

from corral.kube.decode import DecodeError, parse
from corral.kube.decode.storage import STORAGE_KINDS
from corral.model.selectors import EVERYTHING, NOTHING, Selector
from corral.model.volumes import OLD_ZONE, ZONE, ClaimRef, Disk, Handle, Migration
from tests.support import manifests
from tests.support.decoding import decode_pod


def read(kind, metadata=None, **fields):
    manifest = {"metadata": {"name": "it", **(metadata or {})}, **fields}
    reader = STORAGE_KINDS[kind]
    return reader.decode(parse(reader.shape, json.dumps(manifest).encode()))


def affinity(key, value, part="matchExpressions"):
    term = {part: [{"key": key, "operator": "In", "values": [value]}]}
    return {"required": {"nodeSelectorTerms": [term]}}


def test_a_claim_is_bound_by_its_annotation_and_not_its_phase():
    fields = {"spec": {"volumeName": "pv"}, "status": {"phase": "Bound"}}
    assert not read("PersistentVolumeClaim", **fields).bound
    completed = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    assert read("PersistentVolumeClaim", completed, **fields).bound
    assert not read("PersistentVolumeClaim", completed).bound


def test_a_claim_s_class_owner_and_size():
    metadata = {
        "annotations": {"volume.beta.kubernetes.io/storage-class": "old"},
        "ownerReferences": [{"uid": "a"}, {"uid": "b", "controller": True}],
    }
    spec = manifests.claim("it", storage_class="new", size="1.5Ki")["spec"]
    claim = read("PersistentVolumeClaim", metadata, spec=spec)
    assert (claim.storage_class, claim.controller, claim.size) == ("old", "b", 1536)
    assert claim.selector == EVERYTHING


def test_a_bad_size_names_its_field():
    with pytest.raises(DecodeError, match=r"spec.capacity.storage: '8gi' is not a quantity"):
        read("PersistentVolume", spec={"capacity": {"storage": "8gi"}})


def test_a_volume_s_affinity_ignores_the_node_s_name():
    spec = {
        "nodeAffinity": affinity("metadata.name", "n1", "matchFields"),
        "csi": {"driver": "d", "volumeHandle": "h"},
        "claimRef": {"namespace": "team", "name": "data"},
    }
    volume = read("PersistentVolume", spec=spec)
    assert volume.affinity == (EVERYTHING,)
    assert (volume.handle, volume.claim) == (Handle("d", "h"), ClaimRef("team/data"))


@pytest.mark.parametrize(
    ("labels", "spec"), [({ZONE: "a"}, {}), ({}, {"nodeAffinity": affinity(OLD_ZONE, "a")})]
)
def test_an_in_tree_volume_belongs_to_its_csi_driver(labels, spec):
    spec = {"awsElasticBlockStore": {"volumeID": "aws://a/vol-1"}, **spec}
    volume = read("PersistentVolume", {"labels": labels}, spec=spec)
    assert volume.handle == Handle("ebs.csi.aws.com", "vol-1")
    in_zone = Selector.of({"topology.ebs.csi.aws.com/zone": "a"})
    assert volume.migration == Migration("kubernetes.io/aws-ebs", (in_zone,))


def test_an_affinity_that_names_no_zone_leaves_the_zone_to_the_labels():
    term = {"matchExpressions": [{"key": ZONE, "operator": "Exists"}]}
    spec = {
        "awsElasticBlockStore": {"volumeID": "vol-1"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    [restated] = read("PersistentVolume", {"labels": {ZONE: "a"}}, spec=spec).migration.affinity
    assert restated.matches({ZONE: "a", "topology.ebs.csi.aws.com/zone": "a"})
    assert not restated.matches({ZONE: "a", "topology.ebs.csi.aws.com/zone": "b"})


def test_an_empty_topology_term_allows_nothing_and_an_empty_list_everything():
    assert read("StorageClass", allowedTopologies=[{}]).topologies == ()
    assert read("StorageClass", allowedTopologies=[]).topologies == (EVERYTHING,)


def test_only_a_driver_with_a_count_has_a_limit():
    drivers = [{"name": "a", "allocatable": {"count": 0}}, {"name": "b"}]
    assert read("CSINode", spec={"drivers": drivers}).limits == {"a": 0}
    assert read("CSINode", spec={"drivers": None}).limits == {}


def test_a_driver_may_have_to_be_on_the_node():
    assert read("CSIDriver", spec={"preventPodSchedulingIfMissing": True}).required_on_node
    assert not read("CSIDriver", spec={}).required_on_node
    drivers = [{"name": "b"}, {"name": "a", "allocatable": {"count": 0}}]
    assert read("CSINode", spec={"drivers": drivers}).drivers == ("a", "b")


def test_the_maximum_volume_size_overrides_the_capacity():
    assert read("CSIStorageCapacity", capacity="9", maximumVolumeSize="0").size == 0
    capacity = read("CSIStorageCapacity", capacity="9")
    assert (capacity.size, capacity.nodes) == (9, NOTHING)


def test_inline_disks():
    volumes = [
        {"awsElasticBlockStore": {"volumeID": "vol-1", "readOnly": True}},
        {"iscsi": {"iqn": "iqn.1", "readOnly": True}},
        {"rbd": {"monitors": ["m1", "m2"], "image": "i"}},
        {"cinder": {"volumeID": "c"}},
        {"csi": {"driver": "inline"}},
    ]
    cinder = Handle("cinder.csi.openstack.org", "c")
    assert set(decode_pod(manifests.pod("p", volumes=volumes)).constraints.disks) == {
        Disk("EBS", "vol-1", False, Handle("ebs.csi.aws.com", "vol-1")),
        Disk("iSCSI", "iqn.1", True),
        Disk("RBD", "rbd/i at m1"),
        Disk("RBD", "rbd/i at m2"),
        Disk(cinder.driver, "c", True, cinder),
    }
