"""The storage objects as the watches last showed them.

A change to one is the topic `(its type, its key)`.
"""

from collections.abc import Hashable, Iterator
from enum import Enum, auto
from typing import Any, Generic, TypeVar

from corral.engine.state.signals import Topic
from corral.model.constraints import Claim
from corral.model.pods import Pod
from corral.model.volumes import (
    Attachment,
    CsiDriver,
    CsiNode,
    StorageCapacity,
    StorageClass,
    StorageObject,
    Volume,
    VolumeClaim,
)

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class Gain(Enum):
    """Topics, each in a pair with what it is about."""

    FREE_VOLUME = auto()
    """A storage class has another volume to give."""
    CAPACITY = auto()
    """A storage class can provision more, or elsewhere."""
    ATTACH_SLOT = auto()
    """A driver can attach one more volume on some node, although no pod has left."""
    DRIVER = auto()
    """A driver has registered on another node."""
    MOUNTED = auto()
    """A handle is in use on another node, where it now costs nothing."""
    UNUSED_CLAIM = auto()
    MIGRATION = auto()
    """An in-tree plugin has become migrated on some node, or ceased to be."""


class Index(dict[K, dict[V, None]], Generic[K, V]):
    """Ordered sets by key, of which none is empty."""

    def link(self, key: K, value: V) -> None:
        self.setdefault(key, {})[value] = None

    def unlink(self, key: K, value: V) -> None:
        del self[key][value]
        if not self[key]:
            del self[key]

    def pairs(self) -> set[tuple[K, V]]:
        assert all(self.values())
        return {(key, value) for key, values in self.items() for value in values}


def claim_key(pod: Pod, wanted: Claim) -> str:
    return f"{pod.namespace}/{wanted.name}"


class Catalog:
    def __init__(self) -> None:
        self.claims: dict[str, VolumeClaim] = {}
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.csi_nodes: dict[str, CsiNode] = {}
        self.drivers: dict[str, CsiDriver] = {}
        self.capacities: dict[str, StorageCapacity] = {}
        self.attachments: dict[str, Attachment] = {}
        self.by_kind: dict[type[StorageObject], dict[str, Any]] = {
            VolumeClaim: self.claims,
            Volume: self.volumes,
            StorageClass: self.classes,
            CsiNode: self.csi_nodes,
            CsiDriver: self.drivers,
            StorageCapacity: self.capacities,
            Attachment: self.attachments,
        }

    def claims_of(self, pod: Pod) -> Iterator[tuple[Claim, VolumeClaim]]:
        """Yield those of a pod's claims that exist."""
        for wanted in pod.constraints.claims:
            if claim := self.claims.get(claim_key(pod, wanted)):
                yield wanted, claim

    def delayed_claims(self, pod: Pod) -> list[VolumeClaim]:
        """Return the claims that get their volume once the pod has a node."""
        return [claim for _, claim in self.claims_of(pod) if self._is_delayed(claim)]

    def obstacle(self, pod: Pod) -> str | None:
        for wanted in pod.constraints.claims:
            if problem := self.flaw(pod, wanted) or self._lack(self.claims[claim_key(pod, wanted)]):
                return problem
        return None

    def flaw(self, pod: Pod, wanted: Claim) -> str | None:
        """Say why a pod cannot use a claim, bound or not."""
        claim = self.claims.get(claim_key(pod, wanted))
        if claim is None:
            fact = "has not been created yet" if wanted.owner else "does not exist"
        elif claim.lost:
            fact = f"has lost its volume {claim.volume}"
        elif claim.deleting:
            fact = "is being deleted"
        elif wanted.owner is not None and claim.controller != wanted.owner:
            fact = "was not created for this pod"
        else:
            return None
        return f"volume claim {wanted.name} {fact}"

    def topics(self, pod: Pod) -> Iterator[Topic]:
        """Name a pod's claims, and the volume or else the class of each."""
        for wanted in pod.constraints.claims:
            yield VolumeClaim, claim_key(pod, wanted)
        for _, claim in self.claims_of(pod):
            yield (Volume, claim.volume) if claim.volume else (StorageClass, claim.storage_class)

    def _is_delayed(self, claim: VolumeClaim) -> bool:
        storage_class = self.classes.get(claim.storage_class)
        return not claim.volume and storage_class is not None and storage_class.waits_for_consumer

    def _lack(self, claim: VolumeClaim) -> str | None:
        if claim.volume and claim.volume not in self.volumes:
            return f"volume {claim.volume} of claim {claim.name} does not exist"
        if claim.bound or self._is_delayed(claim):
            return None
        if not claim.volume and claim.storage_class and claim.storage_class not in self.classes:
            return f"storage class {claim.storage_class} of claim {claim.name} does not exist"
        return f"volume claim {claim.name} is not bound yet"
