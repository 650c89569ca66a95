"""Choosing the very devices that a pod gets on its node."""

from contextlib import ExitStack
from functools import lru_cache
from itertools import product

from corral.engine.allocators.devices.asks import Ask, Asks
from corral.engine.allocators.devices.bookings import Booking, Bookings
from corral.engine.allocators.devices.demand import Choice, Demand
from corral.engine.allocators.devices.search import Ranker
from corral.engine.allocators.devices.stock import Stock
from corral.engine.allocators.devices.table import DeviceTable
from corral.engine.state.cluster import Cluster
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import TrackedPod
from corral.model.devices import (
    Allocation,
    Grant,
)
from corral.model.resources import Amounts, add
from corral.model.selectors import NODE_NAME, NodeTerms, Operator, Requirement, Selector

_MAX_IN_THE_WAY = 128


class Chooser:
    def __init__(
        self, cluster: Cluster, table: DeviceTable, bookings: Bookings, stock: Stock, asks: Asks
    ) -> None:
        self._cluster, self._table, self._bookings = cluster, table, bookings
        self._stock, self._asks = stock, asks
        self.rank: Ranker | None = None
        """Orders the devices that a share could go to. In a tie the fullest wins."""

    def choose(self, pod: TrackedPod, host: Host, ask: Ask) -> list[Booking]:
        """Return bookings that no pod has joined yet.

        A hold is charged on top of pods, and gets the devices of those that should end first.
        """
        demand = self._asks.demand(ask) if ask.parts else None
        if demand is None or not demand.is_ready:
            return []
        found = self._solve(pod, host, ask, demand)
        if found is None:
            with ExitStack() as stack:
                for booking in self._in_the_way(pod, host, demand):
                    stack.enter_context(self._bookings.ignoring([booking]))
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
        return self._stock.with_extended(bill)

    def _in_the_way(self, pod: TrackedPod, host: Host, demand: Demand) -> list[Booking]:
        def end(booking: Booking) -> tuple[bool, float]:
            is_set_aside = all(it.room_only for it in booking.pods)
            return not is_set_aside, max(map(self._cluster.expected_end, booking.pods))

        wanted = [
            slot.device.id
            for slot in self._table.on(host)
            if slot.device.counters or any(not it.matcher.verdict(slot) for it in demand.wants)
        ]
        bookings = [
            booking
            for booking in self._bookings.users_of(wanted)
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
            self._bookings.make(
                "" if pod.room_only else key,
                Allocation(tuple(each), self._reach(host, each)),
                classes.get(key, {}),
            )
            for key, each in grants.items()
        ]

    def _reach(self, host: Host, grants: list[Grant]) -> NodeTerms | None:
        devices = [self._table.by_id[grant.device].device for grant in grants]
        if any(each.node or each.binds_to_node for each in devices):
            return _only(host.name)
        reaches = dict.fromkeys(each.reach for each in devices if each.reach is not None)
        if not reaches:
            return None
        return tuple(
            Selector(tuple(dict.fromkeys(it for term in terms for it in term.requirements)))
            for terms in product(*reaches)
        )

    def still_match(self, booking: Booking, pod: TrackedPod, ask: Ask) -> bool:
        """Whether devices that were chosen a while ago are still there, and as they were."""
        if (demand := self._asks.demand(ask)) is None or not demand.is_ready:
            return False
        wants = {it.request.name: it for it in demand.wants if ask.keys[it.claim] == booking.key}
        for grant in booking.allocation.grants:
            slot, want = self._table.by_id.get(grant.device), wants.get(grant.request)
            if slot is None or slot.device.node not in ("", pod.place.name):
                return False
            if want is not None and want.matcher.verdict(slot):
                return False
        return True


@lru_cache(maxsize=8192)
def _only(node: str) -> NodeTerms:
    return (Selector((Requirement(NODE_NAME, Operator.IN, (node,)),)),)
