"""The one record of who has which device.

The API server accepts a device that is allocated twice, so only this prevents it. A *booking* is
an allocation that is stored in a claim, is being written to one, or is only assumed for a pod.
A stored one outlives its pods until Kubernetes clears it. Only a trial may count it as gone with
them.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from corral.engine.allocators.devices.table import DeviceTable
from corral.engine.allocators.volumes.catalog import Index
from corral.engine.state.holds import is_holding
from corral.engine.state.pods import GONE, TrackedPod
from corral.model.devices import Allocation, Capacity, DeviceId, Grant, Quantities
from corral.model.quantity import DEVICE_CLASS, WHOLE_DEVICE
from corral.model.resources import Totals, add
from corral.model.values import FrozenMap


@dataclass(slots=True, eq=False)
class Booking:
    key: str
    """That of its claim. It is empty for HAMi's cards, and for a pod that only stands in."""
    allocation: Allocation
    classes: dict[str, str]
    """By the name of a request."""
    bill: Totals = field(default_factory=dict)
    pods: dict[TrackedPod, None] = field(default_factory=dict)
    """Those that use it and are charged."""
    order: dict[str, None] = field(default_factory=dict)
    """Uids as they joined. The first that is charged pays for all."""
    is_stored: bool = False
    is_sent: bool = False
    """A write may have stored it, which the watch has not shown yet."""
    goes_with_pods: bool = False
    """Kubernetes will clear it once the pods that are charged for it have left."""
    is_withdrawn: bool = False
    """Its claim has contradicted it, or is gone."""
    last_node: str = ""
    is_on: bool = False

    @property
    def payer(self) -> TrackedPod | None:
        if len(self.pods) < 2:
            return next(iter(self.pods), None)
        by_uid = {pod.spec.uid: pod for pod in self.pods}
        return next(by_uid[uid] for uid in self.order if uid in by_uid)

    @property
    def is_held(self) -> bool:
        """Whether it is only set aside, perhaps on top of pods that are still there."""
        return not (self.is_stored or self.is_sent) and all(
            pod.room_only or is_holding(pod) for pod in self.pods
        )


class Bookings:
    def __init__(self, table: DeviceTable) -> None:
        self._table = table
        self.by_claim: dict[str, Booking] = {}
        self.by_device: Index[DeviceId, Booking] = Index()

    def make(self, key: str, allocation: Allocation, classes: dict[str, str]) -> Booking:
        return Booking(key, allocation, classes, self.bill(allocation.grants, classes))

    def bill(self, grants: Iterable[Grant], classes: dict[str, str]) -> Totals:
        bill: Totals = {}
        for grant in grants:
            if not grant.admin_access and grant.request in classes:
                slot = self._table.by_id.get(grant.device)
                amount = max(shares(grant.consumed, slot.device.capacity)) if slot else WHOLE_DEVICE
                add(bill, {DEVICE_CLASS + classes[grant.request]: amount})
        return bill

    def join(self, booking: Booking, pod: TrackedPod) -> None:
        booking.pods[pod] = booking.order[pod.spec.uid] = None
        if booking.key:
            self.by_claim.setdefault(booking.key, booking)
        self.refresh(booking)

    def leave(self, booking: Booking, pod: TrackedPod) -> None:
        del booking.pods[pod]
        if not pod.bound_to or pod.state is GONE:
            booking.order.pop(pod.spec.uid, None)
        if pod.state is GONE:
            booking.goes_with_pods, booking.last_node = False, pod.bound_to
        self.refresh(booking)

    def refresh(self, booking: Booking) -> None:
        """Follow a change to whatever keeps a booking."""
        is_kept = bool(booking.pods) or booking.is_sent
        self._switch(booking, is_kept or (booking.is_stored and not booking.goes_with_pods))
        if not (is_kept or booking.is_stored) and self.by_claim.get(booking.key) is booking:
            del self.by_claim[booking.key]

    def rivals(self, booking: Booking) -> list[Booking]:
        """Return the others that have its devices, or draw on the same counters."""
        devices = {grant.device: None for grant in booking.allocation.grants}
        for device in list(devices):
            if (slot := self._table.by_id.get(device)) and slot.device.counters:
                devices.update((each.device.id, None) for each in slot.pool.slots)
        return [each for each in self.users_of(devices) if each is not booking]

    def users_of(self, devices: Iterable[DeviceId]) -> list[Booking]:
        return list({it: None for device in devices for it in self.by_device.get(device, ())})

    def is_contested(self, booking: Booking) -> bool:
        """Whether its devices cannot serve it beside the others. Holds take nothing from it."""
        own = [grant.device for grant in booking.allocation.grants if not grant.admin_access]
        if not any(map(self._table.is_overdrawn, own)):
            return False
        # What is stored goes before what is only assumed, which is checked before it is written.
        lesser = (
            it
            for it in self.rivals(booking)
            if it.is_held or (booking.is_stored and not (it.is_stored or it.is_sent))
        )
        with self.ignoring(lesser):
            return any(map(self._table.is_overdrawn, own))

    @contextmanager
    def ignoring(self, bookings: Iterable[Booking]) -> Iterator[None]:
        """Open a block for searches, in which some bookings do not count."""
        grants = [grant for each in bookings for grant in each.allocation.grants]
        for grant in grants:
            self._table.shift(grant, -1, for_a_moment=True)
        try:
            yield
        finally:
            for grant in grants:
                self._table.shift(grant, 1, for_a_moment=True)

    def check_invariants(self, charged: Iterable[Booking]) -> None:
        known = dict.fromkeys((*self.by_claim.values(), *charged))
        assert all(it.is_on for it in known), "outside a trial, every booking counts"
        grants = [(it, each) for it in known for each in it.allocation.grants]
        assert self.by_device.pairs() == {(grant.device, it) for it, grant in grants}
        self._table.check_invariants([grant for _, grant in grants if not grant.admin_access])

    def _switch(self, booking: Booking, is_on: bool) -> None:
        if booking.is_on == is_on:
            return
        booking.is_on = is_on
        for grant in booking.allocation.grants:
            self._table.shift(grant, 1 if is_on else -1)
        for device in dict.fromkeys(grant.device for grant in booking.allocation.grants):
            (self.by_device.link if is_on else self.by_device.unlink)(device, booking)


def shares(consumed: Quantities | None, capacity: FrozenMap[str, Capacity]) -> list[int]:
    """Return the thousandths that a grant takes of each capacity. Rounding never adds any."""
    if consumed is None:
        return [WHOLE_DEVICE]
    return [
        min(WHOLE_DEVICE * consumed.get(name, 0) // each.value, WHOLE_DEVICE)
        for name, each in capacity.items()
        if each.value
    ] or [0]
