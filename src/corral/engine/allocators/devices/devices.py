"""The allocator of devices: those of claims, those behind extended resources, and HAMi's cards.

table      what drivers publish, and how much of it is taken
matching   which devices a request's selectors allow
demand     which nodes can serve a pod; `search` picks the devices on one
bookings   who has what
stock      the same devices as ordinary resources
claims     what the watch shows, and the request that each pod therefore has
asks       what a pod needs in all, by claim or otherwise
choosing   the devices that a pod gets on its node
gpus       what is free and what is stranded; `packing` chooses by that
"""

from msgspec.structs import replace

from corral.engine.allocators.devices.asks import Ask, Asks
from corral.engine.allocators.devices.bookings import Booking, Bookings
from corral.engine.allocators.devices.choosing import Chooser
from corral.engine.allocators.devices.claims import Claims, classes_in, extended_key
from corral.engine.allocators.devices.matching import Matchers
from corral.engine.allocators.devices.stock import Stock
from corral.engine.allocators.devices.table import DeviceTable
from corral.engine.events import DevicesChanged, DevicesRemoved
from corral.engine.state.cluster import Cluster
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import BINDING, GONE, HELD, TrackedPod
from corral.model import hami
from corral.model.devices import (
    MAX_CONSUMERS,
    Allocation,
    DeviceClaim,
    DeviceClass,
    DeviceSlice,
    TaintRule,
)
from corral.model.nodes import Node
from corral.model.pods import Pod
from corral.model.resources import Amounts, Totals, add
from corral.model.values import FrozenMap


class Devices:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.table = table = DeviceTable(cluster.nodes, cluster.signals)
        self.matchers = Matchers(table)
        self.bookings = Bookings(table)
        self.stock = Stock(table, self.matchers)
        self.claims = Claims(self.bookings, self.stock, cluster.signals)
        self.asks = Asks(table, self.matchers, self.bookings, self.stock, self.claims)
        self.chooser = Chooser(cluster, table, self.bookings, self.stock, self.asks)
        self.is_used = False
        self._rules: dict[str, TaintRule] = {}
        self._own: dict[str, tuple[Booking, ...]] = {}
        """What bound pods have without a claim, so that a trial can give it back."""

    def apply(self, event: DevicesChanged | DevicesRemoved) -> None:
        self.is_used = self._cluster.has_devices = True
        if isinstance(event, DevicesChanged):
            kind, key, new = type(event.item), event.item.key, event.item
        else:
            kind, key, new = event.kind, event.key, None
        if kind is DeviceClaim:
            self.claims.set(key, new if isinstance(new, DeviceClaim) else None)
        elif kind is DeviceClass:
            self.stock.set_class(key, new if isinstance(new, DeviceClass) else None)
            for name in self._rules:
                self._apply_rule(name)
        elif kind is TaintRule:
            self._rules.pop(key, None)
            if isinstance(new, TaintRule):
                self._rules[key] = new
            self._apply_rule(key)
        else:
            self.asks.carded.pop(key, None)
            if isinstance(new, DeviceSlice) and new.driver == hami.DRIVER:
                self.asks.carded[key], self.stock.changed[new.node] = new.node, None
            self.table.set_slice(key, new if isinstance(new, DeviceSlice) else None)

    def follow(self, spec: Pod, pod: TrackedPod | None) -> Pod:
        """Take in a version of a pod, and return it with the devices that it needs."""
        if (key := extended_key(spec.uid)) in self.claims.by_key:
            self.claims.changed[key] = None
        if pod is not None and pod.spec.cards:  # Whoever owns a pod can edit its annotations.
            spec = replace(spec, cards=pod.spec.cards)
        if not (spec.device_claims or classes_in(spec.request)):
            return spec
        self.is_used = self._cluster.has_devices = True
        before = self.claims.pods.get(spec.uid)
        self.claims.follow(spec)
        is_same = before and (before.request, before.constraints) == (
            spec.request,
            spec.constraints,
        )
        if pod and pod.state in (HELD, BINDING) and is_same and spec.node is None:
            # Its claims are changing through our own writes, which must not unseat it.
            return replace(spec, request=pod.spec.request, constraints=pod.spec.constraints)
        return self.claims.priced(spec)

    def stocked(self, name: str, node: Node | None) -> Node | None:
        """Take in a version of a node, and return it with its devices as resources."""
        self.asks.as_watched.pop(name, None)
        if node is None or not (amounts := self.stock.of(node)):
            return node
        self.asks.as_watched[name] = node
        return replace(node, allocatable=FrozenMap({**node.allocatable, **amounts}))

    def serves(self, pod: Pod) -> bool:
        if not self.is_used:
            return False
        if pod.constraints.devices or pod.cards or (self.asks.carded and hami.GPU in pod.request):
            return True
        return bool(classes_in(pod.request)) or not self.stock.backed.keys().isdisjoint(pod.request)

    def occupy(self, pod: TrackedPod, host: Host, assumed: object) -> object:
        spec = pod.spec
        if pod.room_only and pod.bound_to:
            self._own.pop(spec.uid, None)
            return None  # What is left of a replaced placeholder.
        ask = self.asks.of(spec)
        if spec.node or pod.bound_to:
            chosen = self._of_bound(pod, host, ask)
        elif isinstance(assumed, tuple):
            by_claim = self.bookings.by_claim
            # What a claim has by now goes before what was assumed for it.
            chosen = [it for it in assumed if it.key not in by_claim and not it.is_withdrawn]
        else:
            chosen = self.chooser.choose(pod, host, ask)
        given = (*(() if pod.room_only else ask.pinned), *chosen)
        for booking in given:
            self._shift(booking, pod, 1)
        return given

    def vacate(self, pod: TrackedPod, host: Host, given: object) -> None:
        assert isinstance(given, tuple)
        for booking in given:
            self._shift(booking, pod, -1)
        if pod.state is GONE:
            self._own.pop(pod.spec.uid, None)
            self.claims.changed.update((it.key, None) for it in given if it.key)
        elif pod.bound_to and (own := tuple(it for it in given if not it.key)):
            self._own[pod.spec.uid] = own

    def paid_by(self, pod: TrackedPod) -> Amounts:
        bill: Totals = {}
        for booking in self.bookings_of(pod):
            if booking.payer is pod:
                add(bill, booking.bill)
        return self.stock.with_extended(bill)

    def bookings_of(self, pod: TrackedPod) -> tuple[Booking, ...]:
        given = self._cluster.given(pod, self) or ()
        assert isinstance(given, tuple)
        return given

    def is_served(self, pod: TrackedPod) -> bool:
        """Whether a charged pod has all its devices, and nobody else has."""
        own, ask = self.bookings_of(pod), self.asks.of(pod.spec)
        applying = (
            key
            for key, part in zip(ask.keys, ask.parts, strict=True)
            if not part.only_on or self.asks.where(part.only_on)[pod.place.row]
        )
        if not {*applying, *(it.key for it in ask.pinned)} <= {it.key for it in own}:
            return False
        for booking in own:
            if self.bookings.by_claim.get(booking.key, booking) is not booking:
                return False
            if not (
                booking.is_stored or booking.is_sent or self.chooser.still_match(booking, pod, ask)
            ):
                return False
            if not any(it.bound_to for it in booking.pods) and self.bookings.is_contested(booking):
                return False
        return True

    def check_invariants(self, charged: list[TrackedPod]) -> None:
        given = [(booking, pod) for pod in charged for booking in self.bookings_of(pod)]
        known = {*self.bookings.by_claim.values(), *(booking for booking, _ in given)}
        assert set(given) == {(booking, pod) for booking in known for pod in booking.pods}
        self.bookings.check_invariants(known)

    def _apply_rule(self, name: str) -> None:
        rule = self._rules.get(name)
        if rule is not None and rule.device_class:
            of = self.matchers.classes.get(rule.device_class)
            rule = replace(rule, selectors=(*of.selectors, *rule.selectors)) if of else None
        self.table.set_rule(name, rule)

    def _of_bound(self, pod: TrackedPod, host: Host, ask: Ask) -> list[Booking]:
        """A bound pod has what its claims and its annotation say. The rest is assumed."""
        spec = pod.spec
        if spec.cards:
            classes = {grant.request: hami.CLASS for grant in spec.cards}
            return [self.bookings.make("", Allocation(spec.cards), classes)]
        if spec.uid in self._own:
            return list(self._own[spec.uid])
        parts = tuple(part for key, part in zip(ask.keys, ask.parts, strict=True) if not key)
        return self.chooser.choose(pod, host, Ask([""] * len(parts), parts, [])) if parts else []

    def _shift(self, booking: Booking, pod: TrackedPod, sign: int) -> None:
        before = booking.payer
        (self.bookings.join if sign > 0 else self.bookings.leave)(booking, pod)
        if sign < 0 and len(booking.pods) == MAX_CONSUMERS - 1:
            self._cluster.signals.fire((DeviceClaim, booking.key))
        if booking.payer is not before:
            self._cluster.signals.fire((DeviceClaim, booking.key))
            self._cluster.rebilled += (it for it in (before, booking.payer) if it and it is not pod)
