"""Following devices and claims, and bringing pods and nodes into line with them.

A pod's devices are free only once Kubernetes has cleared its claim, a little after the pod has
gone. Until then a stand-in that is *leaving* stays on the node. So whoever waits for that room,
a preemptor above all, goes on waiting and looks for no other victim.
"""

from dataclasses import dataclass, field
from itertools import islice

from corral.engine.allocators.devices.bookings import Booking
from corral.engine.allocators.devices.devices import Devices
from corral.engine.allocators.devices.table import DeviceChange
from corral.engine.execute.binder import Binder
from corral.engine.execute.claim_writes import FIRST_LOOK
from corral.engine.state.cluster import Cluster
from corral.engine.state.ledger import Ledger
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import BOUND, TrackedPod
from corral.engine.state.signals import Change
from corral.engine.state.timers import Due, Timers
from corral.engine.step.intake import Intake
from corral.engine.step.inventory import Inventory
from corral.model.constraints import Constraints
from corral.model.devices import DeviceClaim
from corral.model.pods import Pod
from corral.model.values import FrozenMap

NODES_PER_STEP = 200
CLAIMS_PER_STEP = 1000


@dataclass(eq=False)
class DeviceIntake:
    devices: Devices
    cluster: Cluster
    ledger: Ledger
    lifecycle: Lifecycle
    timers: Timers
    binder: Binder
    intake: Intake
    inventory: Inventory
    remains: dict[str, TrackedPod] = field(default_factory=dict)
    """By the key of a claim whose pods have gone."""
    _priced_at: int = 0
    _billed_with: dict[str, str] = field(default_factory=dict)
    """The classes behind extended resources, as the bills have them."""

    @property
    def is_busy(self) -> bool:
        """Whether there is more to do at once, as when selectors have run out of time."""
        claims, is_awaited = (
            self.devices.claims,
            DeviceChange.NEXT_STEP in self.cluster.signals.listeners,
        )
        return is_awaited or bool(self.devices.matchers.behind or claims.repriced or claims.changed)

    def begin_step(self) -> bool:
        """Return whether all that has changed is taken in. Nothing is decided before that."""
        self.devices.matchers.work()
        self.cluster.signals.fire(DeviceChange.NEXT_STEP)
        return self.settle()

    def sync(self) -> None:
        """Only now is it known which claims have no pod."""
        self.devices.claims.changed.update(dict.fromkeys(self.devices.claims.by_key))

    def settle(self) -> bool:
        devices, claims, stock = self.devices, self.devices.claims, self.devices.stock
        self._restock()
        if self._priced_at != stock.version:
            self._priced_at = stock.version
            claims.repriced.update(dict.fromkeys(claims.pods))
        while claims.displaced:
            for pod in list(claims.displaced.pop().pods):
                self._recharge(pod)
        for uid in list(islice(claims.repriced, CLAIMS_PER_STEP)):
            del claims.repriced[uid]
            if (tracked := self.lifecycle.pods.get(uid)) and uid in claims.pods:
                self.binder.line.wake([tracked])  # Its lane may have been parked for its sake.
                self.intake.change(claims.pods[uid])
        for key in list(islice(claims.changed, CLAIMS_PER_STEP)):
            del claims.changed[key]
            self._review(key)
        return not (devices.table.is_behind or stock.changed or claims.repriced or claims.changed)

    def _restock(self) -> None:
        devices, stock, nodes = self.devices, self.devices.stock, self.cluster.nodes
        added = devices.table.settle()
        for booking in devices.bookings.users_of(slot.device.id for slot in added):
            booking.bill = devices.bookings.bill(booking.allocation.grants, booking.classes)
            self.ledger.bill_again(booking.pods)
            devices.claims.changed.update({booking.key: None} if booking.key else {})
        if self._billed_with != stock.backed:
            self._billed_with = stock.backed
            self.ledger.bill_again(pod for pod in self.lifecycle.pods.values() if pod.allocations)
        stock.settle()
        if stock.networked != nodes.networked:
            nodes.set_networked(stock.networked)
        if stock.is_sweeping:
            stock.is_sweeping = False
            stock.changed.update(dict.fromkeys(nodes.hosts))
        for name in list(islice(stock.changed, NODES_PER_STEP)):
            del stock.changed[name]
            self.inventory.restock(name)
            # Pods that were bound before their node's devices were known use them all the same.
            for pod in list(host.pods) if (host := nodes.hosts.get(name)) else ():
                if pod.bound_to and not devices.bookings_of(pod) and devices.serves(pod.spec):
                    self._recharge(pod)

    def _review(self, key: str) -> None:
        devices, pods = self.devices, self.lifecycle.pods
        claim, booking = devices.claims.by_key.get(key), devices.bookings.by_claim.get(key)
        uids = (
            [claim.owner or ""]
            if claim and claim.is_extended
            else devices.claims.named_by.get(key, ())
        )
        for pod in [pods[uid] for uid in uids if uid in pods]:
            if pod.host is None or pod.room_only:
                if claim and (claim.allocation or claim.is_extended) and pod.spec.submission:
                    self.timers.start(Due.CLAIMS_IDLE, pod, self.timers.now + FIRST_LOOK)
            elif booking and pod not in booking.pods:
                self._recharge(pod)
            self.binder.claims.remind(pod)
        if claim and claim.is_extended and self.inventory.synced:
            self.binder.claims.clear_up(key, claim)
        if booking is None or claim is None or not booking.is_stored:
            self._clear_remains(key)
            return
        self.timers.cancel(Due.CLAIM_WRITE_RETIRED, booking)
        users = [pods[uid] for uid in claim.consumers if uid in pods]
        will_clear = bool(claim.consumers) and (claim.is_protected or claim.owner is not None)
        if will_clear and not users and all(pod.virtual for pod in booking.pods):
            self._leave_remains(claim, booking)
        else:
            self._clear_remains(key)
        are_bound = all(pod.state is BOUND for pod in users)
        booking.goes_with_pods = will_clear and are_bound and bool(booking.pods)
        devices.bookings.refresh(booking)

    def _recharge(self, pod: TrackedPod) -> None:
        self.ledger.recharge(pod)
        self.ledger.has_surprises = True
        self.binder.claims.remind(pod)

    def _leave_remains(self, claim: DeviceClaim, booking: Booking) -> None:
        devices, key = self.devices, booking.key
        if key in self.remains or not self.inventory.synced or not (host := self._host(booking)):
            return
        price = devices.stock.price(claim.spec)
        counted = devices.stock.with_extended(price) if claim.is_extended else price
        spec = Pod(
            uid=f"remains of {key}",
            namespace=claim.namespace,
            name=f"claim {claim.name}",
            request=FrozenMap({it: n for it, n in counted.items() if it in host.allocatable}),
            constraints=Constraints(devices=(key,)),
            node=host.name,
            deleted_at=self.timers.now,
        )
        pod = self.remains[key] = self.lifecycle.track(spec, virtual=True)
        pod.state, devices.asks.stand_ins[spec.uid] = BOUND, key
        self.ledger.charge(pod, host)
        self.binder.evictions.mark_leaving(pod)

    def _clear_remains(self, key: str) -> None:
        if (pod := self.remains.pop(key, None)) is not None:
            host = pod.place
            self.ledger.release(pod)
            self.binder.evictions.note_gone(pod)
            del self.devices.asks.stand_ins[pod.spec.uid]
            self.cluster.nodes.drop_if_unused(host)
            self.cluster.signals.fire(Change.DEPARTURES)

    def _host(self, booking: Booking) -> Host | None:
        slots = filter(
            None, (self.devices.table.by_id.get(it.device) for it in booking.allocation.grants)
        )
        node = next((slot.device.node for slot in slots if slot.device.node), booking.last_node)
        return self.cluster.nodes.hosts.get(node)
