"""The storage objects of the cluster, and which pods use them."""

from typing import Any

from msgspec.structs import replace

from corral.engine.events import Event, StorageChanged, StorageRemoved
from corral.engine.filters.base import Filter
from corral.engine.filters.volume_affinity import VolumeAffinity
from corral.engine.filters.volume_binding import VolumeBinding
from corral.engine.filters.volume_disks import DiskConflicts
from corral.engine.filters.volume_exclusive import ExclusiveClaims
from corral.engine.filters.volume_limits import AttachLimits
from corral.engine.filters.volume_zone import VolumeZone
from corral.engine.nodes.table import Host, NodeTable
from corral.engine.signals import Signals, Topic
from corral.engine.volumes.catalog import Catalog
from corral.engine.volumes.mounts import Mounts
from corral.engine.volumes.supply import Supply
from corral.model.pods import Pod
from corral.model.volumes import (
    Attachment,
    CsiNode,
    StorageCapacity,
    StorageClass,
    StorageObject,
    Volume,
    VolumeClaim,
)

Subject = tuple[type[StorageObject], str]
"""An object's kind and key."""

_CLAIM_RULES = (VolumeAffinity, VolumeZone, VolumeBinding, ExclusiveClaims)


class Storage:
    def __init__(self, nodes: NodeTable, signals: Signals) -> None:
        self.nodes = nodes
        self._signals = signals
        self.catalog = Catalog()
        self.supply = Supply(self.catalog, nodes, signals)
        self.mounts = Mounts(self.catalog, nodes, signals)
        self.changed: dict[Subject, None] = {}
        """The claims and volumes that have a new version. The provisioner empties it."""

    def apply(self, event: Event) -> None:
        """Take in an event about a storage object."""
        match event:
            case StorageChanged(item):
                self._set(type(item), item.key, item)
            case StorageRemoved(kind, key):
                self._set(kind, key, None)
            case _:
                raise TypeError(f"unknown event {event!r}")

    def obstacle(self, pod: Pod) -> tuple[str, list[Topic]] | None:
        """Return what keeps a pod off every node, and the topics that could end that."""
        if problem := self.catalog.obstacle(pod):
            return problem, list(self.catalog.topics(pod))
        return None

    def filters(self, pod: Pod) -> list[Filter]:
        filters: list[Filter] = []
        if pod.constraints.claims:
            filters += (rule(self, pod) for rule in _CLAIM_RULES)
        if pod.constraints.disks:
            filters.append(DiskConflicts(self, pod))
        return [*filters, AttachLimits(self, pod)]

    def occupy(self, pod: Pod, host: Host, assumed: object) -> object:
        """Record a pod's use of volumes, and return those it is assumed to get.

        `assumed` is what an earlier call returned, when a release is being undone, or `()` to
        assume nothing.
        """
        self.mounts.shift(pod, host, 1)
        if assumed is None:
            delayed = [] if pod.node else self.catalog.delayed_claims(pod)
            assumed = self.supply.choose(delayed, host) if delayed else ()
        assert isinstance(assumed, tuple)
        if assumed:
            self.supply.hold(pod.uid, assumed)
        return assumed

    def vacate(self, pod: Pod, host: Host) -> None:
        self.mounts.shift(pod, host, -1)
        self.supply.release(pod.uid)

    def check_invariants(self, placed: list[tuple[Pod, int]]) -> None:
        self.mounts.check_invariants(placed)
        self.supply.check_invariants()
        holders = {holder for holder in self.supply.held if isinstance(holder, str)}
        assert holders <= {pod.uid for pod, _ in placed}

    def _set(self, kind: type[StorageObject], key: str, new: Any) -> None:
        objects = self.catalog.by_kind[kind]
        old = objects.get(key)
        if new is None:
            objects.pop(key, None)
        else:
            objects[key] = new
        if kind is VolumeClaim or kind is Volume:
            self.changed[kind, key] = None
        if old == (replace(new, version=old.version) if old and new else new):
            return
        self._signals.fire((kind, key))
        if kind is VolumeClaim:
            self.supply.note_claim(key, old, new)
            self.mounts.note_claim(key, old, new)
        elif kind is Volume:
            self.supply.note_volume(old, new)
            self.mounts.note_volume(key)
        elif kind is StorageClass:
            self.mounts.note_class()
        elif kind is StorageCapacity:
            self.supply.note_capacity(old, new)
        elif kind is Attachment:
            self.mounts.note_attachment(key, old, new)
        elif kind is CsiNode:
            self.mounts.note_csi_node(key, old, new)
