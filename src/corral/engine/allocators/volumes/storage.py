"""The storage objects of the cluster, and which pods use them."""

from typing import Any

from msgspec.structs import replace

from corral.engine.allocators.volumes.catalog import Catalog
from corral.engine.allocators.volumes.mounts import Mounts
from corral.engine.allocators.volumes.supply import Supply
from corral.engine.events import Event, StorageChanged, StorageRemoved
from corral.engine.state.nodes.table import Host, NodeTable
from corral.engine.state.pods import TrackedPod
from corral.engine.state.signals import Signals
from corral.model.pods import Pod
from corral.model.resources import Amounts
from corral.model.values import EMPTY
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

    def serves(self, pod: Pod) -> bool:
        return bool(pod.constraints.claims or pod.constraints.disks)

    def occupy(self, pod: TrackedPod, host: Host, assumed: object) -> object:
        if pod.room_only:
            return None
        spec = pod.spec
        self.mounts.shift(spec, host, 1)
        if assumed is None:
            delayed = [] if spec.node else self.catalog.delayed_claims(spec)
            assumed = self.supply.choose(delayed, host) if delayed else ()
        assert isinstance(assumed, tuple)
        if assumed:
            self.supply.hold(spec.uid, assumed)
        return assumed

    def vacate(self, pod: TrackedPod, host: Host, given: object) -> None:
        self.mounts.shift(pod.spec, host, -1)
        self.supply.release(pod.spec.uid)

    def paid_by(self, pod: TrackedPod) -> Amounts:
        return EMPTY

    def check_invariants(self, charged: list[TrackedPod]) -> None:
        placed = [(pod.spec, pod.place.row) for pod in charged if not pod.room_only]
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
