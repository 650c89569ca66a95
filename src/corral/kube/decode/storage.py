"""Claims, volumes, storage classes and the CSI objects.

An object with a quantity or a label selector that cannot be read raises `DecodeError`.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

from msgspec import field

from corral.kube.decode import names
from corral.kube.decode.disks import WireSources, read_migrated
from corral.kube.decode.requests import Quantity, read_quantity
from corral.kube.decode.selectors import WireNodeSelector, WireSelector, label_selector, node_terms
from corral.kube.decode.wire import Wire, freeze_labels
from corral.kube.listing import Metadata
from corral.model.quantity import to_amount
from corral.model.selectors import EVERYTHING, NODE_NAME, NodeTerms, Operator, Requirement, Selector
from corral.model.values import FrozenMap
from corral.model.volumes import (
    OLD_REGION,
    OLD_ZONE,
    REGION,
    ZONE,
    Attachment,
    ClaimRef,
    CsiDriver,
    CsiNode,
    Handle,
    Migration,
    StorageCapacity,
    StorageClass,
    StorageObject,
    Volume,
    VolumeClaim,
)

_ANYWHERE: NodeTerms = (EVERYTHING,)
_CSI_ZONE_LABELS = {
    "kubernetes.io/aws-ebs": "topology.ebs.csi.aws.com/zone",
    "kubernetes.io/cinder": "topology.cinder.csi.openstack.org/zone",
    "kubernetes.io/gce-pd": "topology.gke.io/zone",
}


class _Owner(Wire):
    uid: str = ""
    controller: bool = False


class _Metadata(Metadata):
    deletion_timestamp: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    owner_references: tuple[_Owner, ...] = ()


class _Object(Wire):
    metadata: _Metadata


class _Status(Wire):
    phase: str = ""


class _Size(Wire):
    storage: Quantity = 0


class _Resources(Wire):
    requests: _Size = field(default_factory=_Size)


class _ClaimSpec(Wire):
    storage_class_name: str = ""
    resources: _Resources = field(default_factory=_Resources)
    access_modes: tuple[str, ...] = ()
    volume_mode: str = ""
    volume_attributes_class_name: str = ""
    selector: WireSelector | None = None
    volume_name: str = ""


class _Claim(_Object):
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _Status = field(default_factory=_Status)


class _Csi(Wire):
    driver: str = ""
    volume_handle: str = ""


class _Affinity(Wire):
    required: WireNodeSelector | None = None


class _VolumeSpec(WireSources):
    storage_class_name: str = ""
    capacity: _Size = field(default_factory=_Size)
    access_modes: tuple[str, ...] = ()
    volume_mode: str = ""
    volume_attributes_class_name: str = ""
    node_affinity: _Affinity = field(default_factory=_Affinity)
    claim_ref: Metadata | None = None
    csi: _Csi | None = None


class _Volume(_Object):
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
    status: _Status = field(default_factory=_Status)


class _TopologyLabel(Wire):
    key: str = ""
    values: tuple[str, ...] = ()


class _Topology(Wire):
    match_label_expressions: tuple[_TopologyLabel, ...] = ()


class _Class(_Object):
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_Topology, ...] = ()


class _Limit(Wire):
    count: int | None = None


class _NodeDriver(Wire):
    name: str = ""
    allocatable: _Limit = field(default_factory=_Limit)


class _CsiNodeSpec(Wire):
    drivers: tuple[_NodeDriver, ...] | None = None


class _CsiNode(_Object):
    spec: _CsiNodeSpec = field(default_factory=_CsiNodeSpec)


class _DriverSpec(Wire):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class _Driver(_Object):
    spec: _DriverSpec = field(default_factory=_DriverSpec)


class _Capacity(_Object):
    storage_class_name: str = ""
    node_topology: WireSelector | None = None
    capacity: Quantity = 0
    maximum_volume_size: Quantity | None = None


class _AttachmentSource(Wire):
    persistent_volume_name: str = ""


class _AttachmentSpec(Wire):
    attacher: str = ""
    node_name: str = ""
    source: _AttachmentSource = field(default_factory=_AttachmentSource)


class _Attachment(_Object):
    spec: _AttachmentSpec = field(default_factory=_AttachmentSpec)


def _claim(wire: _Claim) -> VolumeClaim:
    metadata, spec = wire.metadata, wire.spec
    return VolumeClaim(
        name=metadata.name,
        namespace=intern(metadata.namespace or "default"),
        uid=metadata.uid,
        version=metadata.resource_version,
        storage_class=_class_name(metadata, spec.storage_class_name),
        size=_bytes(spec.resources.requests.storage, "spec.resources.requests.storage"),
        access_modes=_shared_modes(spec.access_modes),
        block=spec.volume_mode == "Block",
        attributes_class=spec.volume_attributes_class_name,
        selector=EVERYTHING if spec.selector is None else label_selector(spec.selector),
        volume=spec.volume_name,
        bound=bool(spec.volume_name) and names.BIND_COMPLETED in metadata.annotations,
        selected_node=intern(metadata.annotations.get(names.SELECTED_NODE, "")),
        controller=next((each.uid for each in metadata.owner_references if each.controller), ""),
        deleting=metadata.deletion_timestamp is not None,
        lost=wire.status.phase == "Lost",
    )


def _volume(wire: _Volume) -> Volume:
    metadata, spec = wire.metadata, wire.spec
    labels, ref = metadata.labels, spec.claim_ref
    affinity = _affinity(spec.node_affinity.required)
    plugin, handle = read_migrated(spec, labels.get(OLD_ZONE) or labels.get(ZONE, "")) or ("", None)
    if spec.csi is not None:
        handle = Handle(intern(spec.csi.driver), spec.csi.volume_handle)
    return Volume(
        name=metadata.name,
        uid=metadata.uid,
        version=metadata.resource_version,
        storage_class=_class_name(metadata, spec.storage_class_name),
        size=_bytes(spec.capacity.storage, "spec.capacity.storage"),
        access_modes=_shared_modes(spec.access_modes),
        block=spec.volume_mode == "Block",
        attributes_class=spec.volume_attributes_class_name,
        labels=freeze_labels(labels),
        affinity=affinity,
        migration=_migration(plugin, affinity, labels) if plugin in _CSI_ZONE_LABELS else None,
        handle=handle,
        in_tree=spec.csi is None,
        claim=ClaimRef(f"{ref.namespace}/{ref.name}", ref.uid) if ref else None,
        bound_by_controller=names.BOUND_BY_CONTROLLER in metadata.annotations,
        available=wire.status.phase == "Available",
        deleting=metadata.deletion_timestamp is not None,
    )


def _storage_class(wire: _Class) -> StorageClass:
    topologies = tuple(
        Selector(tuple(Requirement(each.key, Operator.IN, each.values) for each in labels))
        for term in wire.allowed_topologies
        if (labels := term.match_label_expressions)
    )
    return StorageClass(
        name=wire.metadata.name,
        provisioner=wire.provisioner,
        waits_for_consumer=wire.volume_binding_mode == "WaitForFirstConsumer",
        topologies=topologies if wire.allowed_topologies else _ANYWHERE,
    )


def _csi_node(wire: _CsiNode) -> CsiNode:
    plugins = wire.metadata.annotations.get(names.MIGRATED_PLUGINS, "").split(",")
    counts = {intern(each.name): each.allocatable.count for each in wire.spec.drivers or ()}
    return CsiNode(
        name=intern(wire.metadata.name),
        drivers=tuple(sorted(counts)),
        limits=FrozenMap({name: count for name, count in counts.items() if count is not None}),
        migrated_plugins=tuple(plugin for plugin in _CSI_ZONE_LABELS if plugin in plugins),
    )


def _csi_driver(wire: _Driver) -> CsiDriver:
    return CsiDriver(
        name=wire.metadata.name,
        reports_capacity=wire.spec.storage_capacity,
        required_on_node=wire.spec.prevent_pod_scheduling_if_missing,
    )


def _capacity(wire: _Capacity) -> StorageCapacity:
    most = wire.maximum_volume_size
    return StorageCapacity(
        name=wire.metadata.name,
        namespace=intern(wire.metadata.namespace or "default"),
        storage_class=intern(wire.storage_class_name),
        nodes=label_selector(wire.node_topology),
        size=_bytes(wire.capacity, "capacity")
        if most is None
        else _bytes(most, "maximumVolumeSize"),
    )


def _attachment(wire: _Attachment) -> Attachment:
    return Attachment(
        name=wire.metadata.name,
        driver=intern(wire.spec.attacher),
        node=intern(wire.spec.node_name),
        volume=wire.spec.source.persistent_volume_name,
    )


def _class_name(metadata: _Metadata, in_spec: str) -> str:
    return intern(metadata.annotations.get(names.LEGACY_STORAGE_CLASS, in_spec))


def _bytes(quantity: Quantity, path: str) -> int:
    return to_amount("storage", read_quantity(quantity, path))


@lru_cache(maxsize=64)
def _shared_modes(modes: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(modes)))


def _affinity(wire: WireNodeSelector | None) -> NodeTerms:
    """Kubernetes judges it without the node's name, so `matchFields` always holds."""
    if wire is None:
        return _ANYWHERE
    return tuple(
        Selector(tuple(each for each in term.requirements if each.key != NODE_NAME))
        for term in node_terms(wire)
    )


def _migration(plugin: str, affinity: NodeTerms, labels: Mapping[str, str]) -> Migration:
    """Restate the volume's zone, from its affinity or else its labels, in the driver's label."""
    csi_zone = _CSI_ZONE_LABELS[plugin]
    keys = {each.key for term in affinity for each in term.requirements}
    zone = next((key for known in (keys, labels) for key in (ZONE, OLD_ZONE) if key in known), ZONE)
    # `Exists` and `DoesNotExist` name no place, so there is nothing to restate.
    named = {each.key for term in affinity for each in term.requirements if each.values}
    successors = {zone: csi_zone} | ({OLD_REGION: REGION} if zone == OLD_ZONE else {})
    renamed = {old: new for old, new in successors.items() if old in named}
    added = []
    if zone not in named and (zones := tuple(filter(None, labels.get(zone, "").split("__")))):
        added.append(Requirement(csi_zone, Operator.IN, zones))

    def restate(each: Requirement) -> Requirement:
        return Requirement(renamed.get(each.key, each.key), each.operator, each.values)

    terms = (Selector((*map(restate, term.requirements), *added)) for term in affinity)
    return Migration(plugin, tuple(terms))


class StorageKind(NamedTuple):
    path: str
    shape: type[Any]
    decode: Callable[[Any], StorageObject]
    value: type[StorageObject]


_GROUP = "/apis/storage.k8s.io/v1"
# fmt: off
STORAGE_KINDS = {
    "PersistentVolumeClaim":
        StorageKind("/api/v1/persistentvolumeclaims", _Claim, _claim, VolumeClaim),
    "PersistentVolume":
        StorageKind("/api/v1/persistentvolumes", _Volume, _volume, Volume),
    "StorageClass":
        StorageKind(f"{_GROUP}/storageclasses", _Class, _storage_class, StorageClass),
    "CSINode":
        StorageKind(f"{_GROUP}/csinodes", _CsiNode, _csi_node, CsiNode),
    "CSIDriver":
        StorageKind(f"{_GROUP}/csidrivers", _Driver, _csi_driver, CsiDriver),
    "CSIStorageCapacity":
        StorageKind(f"{_GROUP}/csistoragecapacities", _Capacity, _capacity, StorageCapacity),
    "VolumeAttachment":
        StorageKind(f"{_GROUP}/volumeattachments", _Attachment, _attachment, Attachment),
}
# fmt: on
"""By the `kind` of a manifest, which `kind.decode(parse(kind.shape, data))` reads."""
