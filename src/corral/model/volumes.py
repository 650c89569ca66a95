"""Storage objects, reduced to what placement depends on. Sizes are in bytes."""

from corral.model.selectors import EVERYTHING, NodeTerms, Selector
from corral.model.values import EMPTY, FrozenMap, Labels, Value

NO_PROVISIONER = "kubernetes.io/no-provisioner"
READ_WRITE_ONCE = "ReadWriteOnce"
READ_WRITE_ONCE_POD = "ReadWriteOncePod"

ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
OLD_REGION = "failure-domain.beta.kubernetes.io/region"

MIGRATED_DRIVERS = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/portworx-volume": "pxd.portworx.com",
}
"""The in-tree plugins whose volumes count against a CSI driver's attach limit."""


class Handle(Value, frozen=True, cache_hash=True):
    """A volume as its CSI driver knows it."""

    driver: str
    id: str


class Disk(Value, frozen=True):
    """An inline volume that two pods on one node may be unable to share."""

    kind: str
    identity: str
    shareable: bool = False
    """Two pods can use it on one node only if this holds for both."""
    handle: Handle | None = None


class StorageObject(Value, frozen=True, kw_only=True):
    name: str
    namespace: str = ""
    uid: str = ""
    version: str = ""
    """The resourceVersion, for the kinds that Corral writes to."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class VolumeClaim(StorageObject, frozen=True, kw_only=True):
    """A PersistentVolumeClaim."""

    storage_class: str = ""
    size: int = 0
    access_modes: tuple[str, ...] = (READ_WRITE_ONCE,)
    block: bool = False
    attributes_class: str = ""
    selector: Selector = EVERYTHING
    volume: str = ""
    bound: bool = False
    """The PV controller has finished binding it to `volume`."""
    selected_node: str = ""
    controller: str = ""
    """The uid of the object that controls it."""
    deleting: bool = False
    lost: bool = False

    @property
    def spans_nodes(self) -> bool:
        return "ReadWriteMany" in self.access_modes or "ReadOnlyMany" in self.access_modes


class ClaimRef(Value, frozen=True):
    key: str
    uid: str = ""
    """Empty if a user has set the volume aside for whichever claim gets that name."""

    def names(self, claim: VolumeClaim) -> bool:
        return self.key == claim.key and self.uid in ("", claim.uid)


class Migration(Value, frozen=True):
    """The affinity that an in-tree volume has on nodes where CSI has replaced its plugin."""

    plugin: str
    affinity: NodeTerms


class Volume(StorageObject, frozen=True, kw_only=True):
    """A PersistentVolume."""

    storage_class: str = ""
    size: int = 0
    access_modes: tuple[str, ...] = (READ_WRITE_ONCE,)
    block: bool = False
    attributes_class: str = ""
    labels: Labels = EMPTY
    affinity: NodeTerms = (EVERYTHING,)
    migration: Migration | None = None
    handle: Handle | None = None
    in_tree: bool = False
    claim: ClaimRef | None = None
    bound_by_controller: bool = False
    """A scheduler or a controller set `claim`, and not a user."""
    available: bool = True
    deleting: bool = False

    @property
    def unclaimed(self) -> bool:
        return self.claim is None and self.available and not self.deleting

    def can_serve(self, claim: VolumeClaim) -> bool:
        """Whether it is set aside for the claim or free for it to take, on a suitable node."""
        if self.deleting or self.storage_class != claim.storage_class or self.size < claim.size:
            return False
        if self.claim is not None:
            return self.claim.names(claim) and self._is_same_sort(claim)
        return self.available and self.suits(claim)

    def suits(self, claim: VolumeClaim) -> bool:
        """Judge the claim's modes, attributes and selector."""
        return (
            self._is_same_sort(claim)
            and all(mode in self.access_modes for mode in claim.access_modes)
            and claim.selector.matches(self.labels)
        )

    def _is_same_sort(self, claim: VolumeClaim) -> bool:
        return self.block == claim.block and self.attributes_class == claim.attributes_class


class StorageClass(StorageObject, frozen=True, kw_only=True):
    provisioner: str = NO_PROVISIONER
    waits_for_consumer: bool = False
    topologies: NodeTerms = (EVERYTHING,)

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", NO_PROVISIONER)


class CsiNode(StorageObject, frozen=True, kw_only=True):
    drivers: tuple[str, ...] = ()
    """Those that have registered on the node, with or without a limit."""
    limits: FrozenMap[str, int] = EMPTY
    """How many volumes each driver can attach. One that is not listed has no limit."""
    migrated_plugins: tuple[str, ...] = ()


class CsiDriver(StorageObject, frozen=True, kw_only=True):
    reports_capacity: bool = False
    required_on_node: bool = False
    """A pod with one of its volumes may go only to a node whose `CsiNode` lists it."""


class StorageCapacity(StorageObject, frozen=True, kw_only=True):
    """A CSIStorageCapacity."""

    storage_class: str
    nodes: Selector
    size: int
    """The largest volume that can be made."""


class Attachment(StorageObject, frozen=True, kw_only=True):
    """A VolumeAttachment."""

    driver: str
    node: str
    volume: str
