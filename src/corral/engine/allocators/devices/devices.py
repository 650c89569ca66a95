"""The allocator of devices: those of claims, those behind extended resources, and HAMi's cards.

table      what drivers publish, and how much of it is taken
matching   which devices a request's selectors allow
demand     which nodes can serve a pod; `search` picks the devices on one
bookings   who has what
stock      the same devices as ordinary resources
claims     what the watch shows, and what each pod therefore asks for
    gpus       what is free and what is stranded; `packing` chooses by that
"""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from corral.engine.allocators.devices.bookings import Booking, Bookings
from corral.engine.allocators.devices.claims import Claims, classes_in, extended_key
from corral.engine.allocators.devices.demand import Choice, Demand, Part
from corral.engine.allocators.devices.matching import Matchers
from corral.engine.allocators.devices.search import Ranker
from corral.engine.allocators.devices.stock import Stock
from corral.engine.allocators.devices.table import DeviceTable
from corral.engine.events import DevicesChanged, DevicesRemoved
from corral.engine.state.cluster import Cluster
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.pods import BINDING, GONE, HELD, TrackedPod
from corral.model import hami
from corral.model.devices import (
    MAX_CONSUMERS,
    Allocation,
    ClaimSpec,
    DeviceClaim,
    DeviceClass,
    DeviceRequest,
    DeviceSlice,
    Grant,
    TaintRule,
)
from corral.model.nodes import Node
from corral.model.pods import Pod
from corral.model.quantity import DEVICE_CLASS, WHOLE_DEVICE
from corral.model.resources import Amounts, Totals, add
from corral.model.selectors import NODE_NAME, NodeTerms, Operator, Requirement, Selector
from corral.model.values import FrozenMap

_MAX_DEMANDS = 256
_MAX_IN_THE_WAY = 128
_CARDS = " cards"
"""Stands for HAMi's GPUs where a part names the resource that it applies to."""


class Ask(NamedTuple):
    """What one pod needs, as its claims stand."""

    keys: list[str]
    """For each part of the demand, the claim that its devices go to."""
    parts: tuple[Part, ...]
    pinned: list[Booking]
    """Claims that have their devices already."""


class Devices:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.table = table = DeviceTable(cluster.nodes, cluster.signals)
        self.matchers = Matchers(table)
        self.bookings = Bookings(table)
        self.stock = Stock(table, self.matchers)
        self.claims = Claims(self.bookings, self.stock, cluster.signals)
        self.as_watched: dict[str, Node] = {}
        """The nodes whose allocatable the stock has added to, without that."""
        self.rank: Ranker | None = None
        """Orders the devices that a share could go to. In a tie the fullest wins."""
        self.is_used = False
        self.stand_ins: dict[str, str] = {}
        """By uid, the claim that each stands for once its pods have gone."""
        self._rules: dict[str, TaintRule] = {}
        self._carded: dict[str, str] = {}
        """The nodes that HAMi serves, by the names of their slices."""
        self._own: dict[str, tuple[Booking, ...]] = {}
        """What bound pods have without a claim, so that a trial can give it back."""
        self._demands: dict[tuple[Part, ...], Demand] = {}
        self._basis: object = None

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
            self._carded.pop(key, None)
            if isinstance(new, DeviceSlice) and new.driver == hami.DRIVER:
                self._carded[key], self.stock.changed[new.node] = new.node, None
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
        self.as_watched.pop(name, None)
        if node is None or not (amounts := self.stock.of(node)):
            return node
        self.as_watched[name] = node
        return replace(node, allocatable=FrozenMap({**node.allocatable, **amounts}))

    def serves(self, pod: Pod) -> bool:
        if not self.is_used:
            return False
        if pod.constraints.devices or pod.cards or (self._carded and hami.GPU in pod.request):
            return True
        return bool(classes_in(pod.request)) or not self.stock.backed.keys().isdisjoint(pod.request)

    def ask(self, spec: Pod) -> Ask:
        ask, parts = Ask([], (), []), []
        if spec.uid in self.stand_ins:
            booking = self.bookings.by_claim.get(self.stand_ins[spec.uid])
            return Ask([], (), [booking] if booking else [])
        watched = self.claims.pods.get(spec.uid)
        if watched is None:  # It stands in for a pod, whose claims are not its own.
            parts = [Part(it) for it in spec.constraints.devices if isinstance(it, ClaimSpec)]
            ask.keys.extend("" for _ in parts)
        for key, claim in self.claims.of(watched) if watched else ():
            if booking := self._pin(key, spec.uid):
                ask.pinned.append(booking)
            else:
                ask.keys.append(key)
                parts.append(Part(claim.spec))
        is_real = not (spec.submission and spec.submission.placeholder)
        key = extended_key(spec.uid) if is_real else ""
        if booking := self._pin(key, spec.uid):
            ask.pinned.append(booking)
        else:
            for part in self._extended(watched or spec, is_priced=bool(parts and not watched)):
                ask.keys.append(key)
                parts.append(part)
        if self._carded and (count := spec.request.get(hami.GPU)):
            shares = spec.constraints.gpu_shares or (_whole_cards(count),)
            ask.keys.append("")
            parts.append(Part(ClaimSpec(tuple((it,) for it in shares)), _CARDS))
        return ask._replace(parts=tuple(parts))

    def missing_class(self, ask: Ask) -> str | None:
        requests = (it for part in ask.parts for each in part.spec.requests for it in each)
        return next(
            (it.device_class for it in requests if not self.matchers.class_of(it.device_class)),
            None,
        )

    def demand(self, ask: Ask) -> Demand | None:
        """None means that a class is missing."""
        basis = (self._cluster.nodes.version, self.table.version, self.stock.version)
        if basis != self._basis or len(self._demands) >= _MAX_DEMANDS:
            self._basis, self._demands = basis, {}
        if ask.parts not in self._demands:
            if self.missing_class(ask):
                return None
            where = [self._where(it.only_on) if it.only_on else None for it in ask.parts]
            demand = Demand(self.table, self.matchers, self.bookings, ask.parts, where)
            self._demands[ask.parts] = demand
        return self._demands[ask.parts]

    def occupy(self, pod: TrackedPod, host: Host, assumed: object) -> object:
        spec = pod.spec
        if pod.room_only and pod.bound_to:
            self._own.pop(spec.uid, None)
            return None  # What is left of a replaced placeholder.
        ask = self.ask(spec)
        if spec.node or pod.bound_to:
            chosen = self._of_bound(pod, host, ask)
        elif isinstance(assumed, tuple):
            by_claim = self.bookings.by_claim
            # What a claim has by now goes before what was assumed for it.
            chosen = [it for it in assumed if it.key not in by_claim and not it.is_withdrawn]
        else:
            chosen = self._choose(pod, host, ask)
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
        return self.with_extended(bill)

    def with_extended(self, bill: Amounts) -> Amounts:
        """A claim is no way round the quota of the extended resource that its class stands for.

        That is counted in whole devices, so shares are rounded up.
        """
        backed = {
            resource: whole
            for resource, name in self.stock.backed.items()
            if (whole := -(-bill.get(DEVICE_CLASS + name, 0) // WHOLE_DEVICE))
        }
        return {**bill, **backed} if backed else bill

    def bookings_of(self, pod: TrackedPod) -> tuple[Booking, ...]:
        given = self._cluster.given(pod, self) or ()
        assert isinstance(given, tuple)
        return given

    def is_served(self, pod: TrackedPod) -> bool:
        """Whether a charged pod has all its devices, and nobody else has."""
        own, ask = self.bookings_of(pod), self.ask(pod.spec)
        applying = (
            key
            for key, part in zip(ask.keys, ask.parts, strict=True)
            if not part.only_on or self._where(part.only_on)[pod.place.row]
        )
        if not {*applying, *(it.key for it in ask.pinned)} <= {it.key for it in own}:
            return False
        for booking in own:
            if self.bookings.by_claim.get(booking.key, booking) is not booking:
                return False
            if not (booking.is_stored or booking.is_sent or self._still_match(booking, pod, ask)):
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

    def _pin(self, key: str, uid: str) -> Booking | None:
        """Return the booking that a claim is tied to. What a pod assumed for itself is no tie."""
        booking = self.bookings.by_claim.get(key)
        if booking is None or booking.is_stored or booking.is_sent:
            return booking
        return booking if any(it.spec.uid != uid for it in booking.pods) else None

    def _extended(self, spec: Pod, *, is_priced: bool) -> Iterator[Part]:
        for name in () if is_priced else classes_in(spec.request):
            resource = DEVICE_CLASS + name
            yield Part(_plain(resource, name, -(-spec.request[resource] // WHOLE_DEVICE)))
        for resource, name in self.stock.backed.items():
            if resource in spec.request:
                yield Part(_plain(resource, name, spec.request[resource]), resource)

    def _where(self, resource: str) -> Mask:
        nodes = self._cluster.nodes

        def build() -> Mask:
            if resource == _CARDS:
                names = list(self._carded.values())
            else:
                names = [
                    name
                    for name, node in self.as_watched.items()
                    if not node.allocatable.get(resource)
                ]
            mask = nodes.present & False
            mask[[host.row for name in names if (host := nodes.hosts.get(name))]] = True
            return mask

        return nodes.cached((Devices, resource, self.table.version), build)

    def _of_bound(self, pod: TrackedPod, host: Host, ask: Ask) -> list[Booking]:
        """A bound pod has what its claims and its annotation say. The rest is assumed."""
        spec = pod.spec
        if spec.cards:
            classes = {grant.request: hami.CLASS for grant in spec.cards}
            return [self.bookings.make("", Allocation(spec.cards), classes)]
        if spec.uid in self._own:
            return list(self._own[spec.uid])
        parts = tuple(part for key, part in zip(ask.keys, ask.parts, strict=True) if not key)
        return self._choose(pod, host, Ask([""] * len(parts), parts, [])) if parts else []

    def _choose(self, pod: TrackedPod, host: Host, ask: Ask) -> list[Booking]:
        """A hold is charged on top of pods. It gets the devices of those that should end first."""
        demand = self.demand(ask) if ask.parts else None
        if demand is None or not demand.is_ready:
            return []
        found = self._solve(pod, host, ask, demand)
        if found is None:
            with ExitStack() as stack:
                for booking in self._in_the_way(pod, host, demand):
                    stack.enter_context(self.bookings.ignoring([booking]))
                    if found := self._solve(pod, host, ask, demand):
                        break
        return self._book(pod, host, ask, *found) if found else []

    def _solve(
        self, pod: TrackedPod, host: Host, ask: Ask, demand: Demand
    ) -> tuple[Choice, list[tuple[int, Grant]]] | None:
        """Return the best alternatives that the pod's quotas allow, or else the best."""
        limits, best = self._cluster.limits, None
        for choice, grants in demand.solutions(host, self.rank):
            best = best or (choice, grants)
            if len(demand.choices) == 1 or pod.tenant is None:
                break
            devices = self.full_bill(ask, demand.bill(choice, grants))
            if not limits.refusal(pod, limits.bill(pod.spec.request, devices, limits.model(host))):
                return choice, grants
        return best

    def full_bill(self, ask: Ask, chosen: Amounts) -> Amounts:
        """Add the claims that have their devices, and that nobody pays for yet."""
        bill = dict(chosen)
        for booking in ask.pinned:
            if all(each.virtual for each in booking.pods):
                add(bill, booking.bill)
        return self.with_extended(bill)

    def _in_the_way(self, pod: TrackedPod, host: Host, demand: Demand) -> list[Booking]:
        def end(booking: Booking) -> tuple[bool, float]:
            is_set_aside = all(it.room_only for it in booking.pods)
            return not is_set_aside, max(map(self._cluster.expected_end, booking.pods))

        wanted = [
            slot.device.id
            for slot in self.table.on(host)
            if slot.device.counters or any(not it.matcher.verdict(slot) for it in demand.wants)
        ]
        bookings = [
            booking
            for booking in self.bookings.users_of(wanted)
            if booking.pods
            and not any(it.is_lasting for it in booking.pods)
            and not (pod.room_only and booking.is_held)
        ]
        return sorted(bookings, key=end)[:_MAX_IN_THE_WAY]

    def _book(
        self, pod: TrackedPod, host: Host, ask: Ask, choice: Choice, found: list[tuple[int, Grant]]
    ) -> list[Booking]:
        grants: dict[str, list[Grant]] = {
            key: [] for key, part in zip(ask.keys, ask.parts, strict=True) if not part.spec.requests
        }
        classes: dict[str, dict[str, str]] = {}
        for number, grant in found:
            grants.setdefault(key := ask.keys[number], []).append(grant)
            classes.setdefault(key, {})[grant.request] = choice.classes[number, grant.request]
        # A hold ties no claim to its node: another pod of that claim may start elsewhere.
        return [
            self.bookings.make(
                "" if pod.room_only else key,
                Allocation(tuple(each), self._reach(host, each)),
                classes.get(key, {}),
            )
            for key, each in grants.items()
        ]

    def _reach(self, host: Host, grants: list[Grant]) -> NodeTerms | None:
        devices = [self.table.by_id[grant.device].device for grant in grants]
        if any(each.node or each.binds_to_node for each in devices):
            return _only(host.name)
        reaches = dict.fromkeys(each.reach for each in devices if each.reach is not None)
        if not reaches:
            return None
        return tuple(
            Selector(tuple(dict.fromkeys(it for term in terms for it in term.requirements)))
            for terms in product(*reaches)
        )

    def _still_match(self, booking: Booking, pod: TrackedPod, ask: Ask) -> bool:
        """Whether devices that were chosen a while ago are still there, and as they were."""
        if (demand := self.demand(ask)) is None or not demand.is_ready:
            return False
        wants = {it.request.name: it for it in demand.wants if ask.keys[it.claim] == booking.key}
        for grant in booking.allocation.grants:
            slot, want = self.table.by_id.get(grant.device), wants.get(grant.request)
            if slot is None or slot.device.node not in ("", pod.place.name):
                return False
            if want is not None and want.matcher.verdict(slot):
                return False
        return True

    def _shift(self, booking: Booking, pod: TrackedPod, sign: int) -> None:
        before = booking.payer
        (self.bookings.join if sign > 0 else self.bookings.leave)(booking, pod)
        if sign < 0 and len(booking.pods) == MAX_CONSUMERS - 1:
            self._cluster.signals.fire((DeviceClaim, booking.key))
        if booking.payer is not before:
            self._cluster.signals.fire((DeviceClaim, booking.key))
            self._cluster.rebilled += (it for it in (before, booking.payer) if it and it is not pod)


@lru_cache(maxsize=1024)
def _plain(resource: str, device_class: str, count: int) -> ClaimSpec:
    return ClaimSpec(((DeviceRequest(name=resource, device_class=device_class, count=count),),))


@lru_cache(maxsize=64)
def _whole_cards(count: int) -> DeviceRequest:
    return hami.share("", count)


@lru_cache(maxsize=8192)
def _only(node: str) -> NodeTerms:
    return (Selector((Requirement(NODE_NAME, Operator.IN, (node,)),)),)
