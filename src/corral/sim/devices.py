"""What the API server, the claim controller and the drivers would do with devices and claims."""

from collections.abc import Callable, Hashable, Mapping
from itertools import count
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from corral.engine.actions import AllocateClaim, ReleaseClaim
from corral.engine.events import DevicesChanged, DevicesRemoved, Outcome, WriteFinished
from corral.model.devices import MAX_CONSUMERS, ClaimSpec, Device, DeviceClaim, DeviceObject, Grant
from corral.model.pods import Pod

if TYPE_CHECKING:
    from corral.sim.cluster import SimulatedCluster

D = TypeVar("D", bound=DeviceObject)


class SimulatedDevices:
    """Like the API server, it accepts a device that is allocated twice.

    Each delay is in seconds, and None means never.
    """

    def __init__(self, cluster: "SimulatedCluster") -> None:
        self._cluster = cluster
        self._serials = count(1)
        self._claims_by_pod: dict[str, dict[str, None]] = {}
        """By uid: the keys of the claims that a pod has owned or reserved."""
        self._locked_until: dict[str, float] = {}
        self.objects: dict[tuple[type, str], DeviceObject] = {}
        self.delay: float | None = 0.0
        """Until the controller makes a new pod's claims, or takes back those of one that ended."""
        self.attach_delay: float | None = 0.0
        """From an allocation until the driver reports on its binding conditions."""
        self.broken: set[str] = set()
        """The IDs of devices whose driver reports a failure condition."""
        self.lock_time = 0.0
        """How long HAMi's plugin leaves a node locked after a binding."""

    def get(self, kind: type[D], key: str) -> D | None:
        item = self.objects.get((kind, key))
        return item if isinstance(item, kind) else None

    def all(self, kind: type[D]) -> list[D]:
        return [item for item in self.objects.values() if isinstance(item, kind)]

    def put(self, item: DeviceObject) -> None:
        """Create or change an object. A claim gets a new version, and a uid if it has none."""
        if isinstance(item, DeviceClaim):
            serial = next(self._serials)
            item = replace(item, uid=item.uid or f"claim-{serial}", version=str(serial))
            for uid in (*item.consumers, *filter(None, [item.owner])):
                self._claims_by_pod.setdefault(uid, {})[item.key] = None
        self.objects[type(item), item.key] = item
        self._cluster.put((type(item), item.key), DevicesChanged(item))

    def remove(self, kind: type[DeviceObject], key: str) -> None:
        """Make an object vanish, whatever its finalizers."""
        del self.objects[kind, key]
        self._cluster.remove((kind, key), DevicesRemoved(kind, key))

    def delete_claim(self, key: str) -> None:
        """Delete a claim as a user would: one that is protected stays while it has consumers."""
        if claim := self.get(DeviceClaim, key):
            self._store(replace(claim, is_deleting=True))

    def grants(self, pod: Pod) -> list[Grant]:
        """Return what a pod has now, through its claims and through HAMi."""
        claims = (self.get(DeviceClaim, key) for key in self._claims_by_pod.get(pod.uid, ()))
        held = (each.allocation for each in claims if each and pod.uid in each.consumers)
        return [*(grant for each in held if each for grant in each.grants), *pod.cards]

    def has_extended_claim(self, pod: Pod) -> bool:
        claims = (self.get(DeviceClaim, key) for key in self._claims_by_pod.get(pod.uid, ()))
        return any(claim and claim.is_extended for claim in claims)

    def lock(self, node: str) -> bool:
        """Take HAMi's lock on a node, unless it is taken."""
        now = self._cluster.now
        if self._locked_until.get(node, now) > now:
            return False
        self._locked_until[node] = now + self.lock_time
        return True

    def pod_created(self, uid: str, templates: Mapping[str, ClaimSpec]) -> None:
        self._after(self.delay, (uid, "claims"), lambda: self.generate(uid, templates))

    def pod_ended(self, uid: str) -> None:
        if uid in self._claims_by_pod:
            self._after(self.delay, (uid, "claims"), lambda: self.reclaim(uid))

    def generate(self, uid: str, templates: Mapping[str, ClaimSpec]) -> None:
        """Make a pod's claims from their templates, and name them in its status."""
        pod = self._cluster.pods.get(uid)
        if pod is None or pod.ended:
            return
        entries = []
        for entry in pod.device_claims:
            name = entry.claim
            if name is None and entry.name in templates:
                name = f"{pod.name}-{entry.name}-{next(self._serials)}"
                spec = templates[entry.name]
                self.put(DeviceClaim(namespace=pod.namespace, name=name, spec=spec, owner=uid))
            entries.append(replace(entry, claim=name))
        self._cluster.update(replace(pod, device_claims=tuple(entries)))

    def reclaim(self, uid: str) -> None:
        """Drop the reservations of a pod that has ended, and delete the claims that it owns."""
        for key in self._claims_by_pod.pop(uid, ()):
            claim = self.get(DeviceClaim, key)
            if claim is None or (uid not in claim.consumers and claim.owner != uid):
                continue
            others = tuple(each for each in claim.consumers if each != uid)
            is_deleting = claim.is_deleting or claim.owner == uid
            claim = replace(claim, consumers=others, is_deleting=is_deleting)
            if claim.is_protected and not others:
                claim = replace(_deallocated(claim), is_protected=False)
            self._store(claim)

    def perform(self, write: AllocateClaim | ReleaseClaim) -> WriteFinished:
        stored = self.get(DeviceClaim, write.claim.key)
        if isinstance(write, AllocateClaim):
            return self._allocate(write, stored)
        if stored is None or stored.version != write.claim.version:
            return WriteFinished(write.id, Outcome.GONE, "the claim has been modified")
        others = tuple(uid for uid in stored.consumers if uid != write.pod.uid)
        if stored.is_extended:
            self.remove(DeviceClaim, stored.key)
        else:
            self._store(replace(stored, consumers=others) if others else _deallocated(stored))
        return WriteFinished(write.id, Outcome.DONE)

    def _allocate(self, write: AllocateClaim, claim: DeviceClaim | None) -> WriteFinished:
        uid = write.pod.uid
        if claim is None and write.claim.is_extended and not write.claim.uid:
            claim = replace(write.claim, owner=uid, allocation=None, consumers=())
        if claim is None or claim.is_deleting or write.claim.uid not in ("", claim.uid):
            return WriteFinished(write.id, Outcome.GONE, "the claim was deleted")
        is_new = claim.allocation is None
        if claim.allocation is not None and claim.allocation.grants != write.allocation.grants:
            return WriteFinished(write.id, Outcome.GONE, "the claim has other devices")
        if is_new and write.allocation.grants and not write.devices:
            return WriteFinished(write.id, Outcome.GONE, "the claim has lost its devices")
        if uid in claim.consumers:
            return WriteFinished(write.id, Outcome.DONE)
        if len(claim.consumers) >= MAX_CONSUMERS:
            return WriteFinished(write.id, Outcome.REFUSED, "the claim has too many consumers")
        if is_new:
            awaited = next((name for each in write.devices for name in each.conditions), "")
            claim = replace(claim, allocation=write.allocation, is_protected=True, awaited=awaited)
        key = claim.key
        self.put(replace(claim, consumers=(*claim.consumers, uid)))
        if is_new and claim.awaited:
            self._after(
                self.attach_delay, (DeviceClaim, key), lambda: self._attach(key, write.devices)
            )
        if (pod := self._cluster.pods.get(uid)) is None or pod.ended:
            self.pod_ended(uid)
        return WriteFinished(write.id, Outcome.DONE)

    def _attach(self, key: str, devices: tuple[Device, ...]) -> None:
        claim = self.get(DeviceClaim, key)
        if claim and claim.awaited:
            broken = (each for each in devices if str(each.id) in self.broken)
            failure = next((name for each in broken for name in each.failure_conditions), "")
            self.put(replace(claim, failure=failure) if failure else replace(claim, awaited=""))

    def _store(self, claim: DeviceClaim) -> None:
        if claim.is_deleting and not (claim.is_protected and claim.consumers):
            self.remove(DeviceClaim, claim.key)
        else:
            self.put(claim)

    def _after(self, delay: float | None, key: Hashable, react: Callable[[], None]) -> None:
        if delay == 0:
            react()
        elif delay is not None:
            self._cluster.timers.set(key, self._cluster.now + delay, react)


def _deallocated(claim: DeviceClaim) -> DeviceClaim:
    return replace(claim, allocation=None, consumers=(), awaited="", failure="")
