"""What the API server, the PV controller and a provisioner would do with claims and volumes."""

from functools import partial
from itertools import count
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from corral.engine.actions import ClaimVolume, SelectNode
from corral.engine.events import Outcome, StorageChanged, StorageRemoved, WriteFinished
from corral.model.selectors import NODE_NAME, Selector
from corral.model.volumes import (
    MIGRATED_DRIVERS,
    ClaimRef,
    Handle,
    StorageClass,
    StorageObject,
    Volume,
    VolumeClaim,
)

if TYPE_CHECKING:
    from corral.sim.cluster import SimulatedCluster

S = TypeVar("S", bound=StorageObject)


class SimulatedStorage:
    """The controllers act only on the scheduler's writes: no claim is bound ahead of its pod."""

    def __init__(self, cluster: "SimulatedCluster") -> None:
        self._cluster = cluster
        self._serials = count(1)
        self.objects: dict[tuple[type[StorageObject], str], StorageObject] = {}
        self.delay: float | None = 0.0
        """From a write until its claim is bound. None is never."""
        self.topology_label = NODE_NAME
        """A new volume is reachable from the nodes that share this label with the selected one."""
        self.refused_nodes: set[str] = set()
        """The provisioner asks for another node if it is given one of these."""

    def get(self, kind: type[S], key: str) -> S | None:
        item = self.objects.get((kind, key))
        return item if isinstance(item, kind) else None

    def put(self, item: S) -> S:
        """Create or change an object, giving it a new version, and a uid if it has none."""
        serial = next(self._serials)
        item = replace(item, uid=item.uid or f"storage-{serial}", version=str(serial))
        self.objects[type(item), item.key] = item
        self._cluster.put((type(item), item.key), StorageChanged(item))
        return item

    def remove(self, kind: type[StorageObject], key: str) -> None:
        del self.objects[kind, key]
        self._cluster.remove((kind, key), StorageRemoved(kind, key))

    def perform(self, write: ClaimVolume | SelectNode) -> WriteFinished:
        claim = write.claim
        seen = write.volume if isinstance(write, ClaimVolume) else claim
        if self.objects.get((type(seen), seen.key)) != seen:
            return WriteFinished(write.id, Outcome.GONE, "the object has been modified")
        if isinstance(write, ClaimVolume):
            volume, reference = write.volume, ClaimRef(claim.key, claim.uid)
            self.put(replace(volume, claim=reference, bound_by_controller=volume.claim is None))
            react = partial(self.bind, volume.name)
        else:
            self.put(replace(claim, selected_node=write.node))
            react = partial(self.provision, claim.key)
        if self.delay is not None:
            self._cluster.timers.set((type(seen), seen.key), self._cluster.now + self.delay, react)
        return WriteFinished(write.id, Outcome.DONE)

    def bind(self, volume_name: str) -> None:
        """Complete the claim that a volume points to, or free the volume if that has another."""
        volume = self.get(Volume, volume_name)
        if volume is None or volume.claim is None:
            return
        claim = self.get(VolumeClaim, volume.claim.key)
        if claim is None or not volume.claim.names(claim):
            self.put(replace(volume, available=False))
        elif claim.volume not in ("", volume.name):
            self.put(replace(volume, claim=None, bound_by_controller=False))
        else:
            self.put(replace(volume, available=False))
            self.put(replace(claim, volume=volume.name, bound=True))

    def provision(self, claim_key: str) -> None:
        claim = self.get(VolumeClaim, claim_key)
        if claim is None or claim.volume or not claim.selected_node:
            return
        storage_class = self.get(StorageClass, claim.storage_class)
        node, label = self._cluster.nodes.get(claim.selected_node), self.topology_label
        place = node and (node.name if label == NODE_NAME else node.labels.get(label))
        if not (storage_class and place) or claim.selected_node in self.refused_nodes:
            self.put(replace(claim, selected_node=""))
            return
        name, provisioner = f"pvc-{claim.uid}", storage_class.provisioner
        volume = Volume(
            name=name,
            storage_class=claim.storage_class,
            size=claim.size,
            access_modes=claim.access_modes,
            block=claim.block,
            attributes_class=claim.attributes_class,
            affinity=(Selector.of({label: place}),),
            handle=Handle(MIGRATED_DRIVERS.get(provisioner, provisioner), name),
            claim=ClaimRef(claim.key, claim.uid),
        )
        self.bind(self.put(volume).name)
