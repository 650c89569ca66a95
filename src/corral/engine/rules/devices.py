"""A node needs devices that match the pod's requests, and enough of them must be free."""

from collections.abc import Iterable, Iterator

import numpy as np

from corral.engine.allocators.devices.asks import Ask
from corral.engine.allocators.devices.bookings import Booking
from corral.engine.allocators.devices.claims import extended_key, keys_of
from corral.engine.allocators.devices.demand import NO_BILL, Choice, Demand
from corral.engine.allocators.devices.devices import Devices
from corral.engine.allocators.devices.matching import Verdict, quote
from corral.engine.allocators.devices.search import Want
from corral.engine.allocators.devices.table import DeviceChange, reaches
from corral.engine.reasons import DeviceProblem, Reason, Undecided
from corral.engine.rules.base import EvictionHelps, PodFilter
from corral.engine.rules.static import static_mask
from corral.engine.state.cluster import Cluster
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.pods import TrackedPod
from corral.engine.state.signals import Change, Topic
from corral.model import hami
from corral.model.constraints import Constraints
from corral.model.devices import MAX_CONSUMERS, DeviceClaim
from corral.model.pods import Pod

_MAX_POOLS_NAMED = 3


class DeviceFilter(PodFilter):
    """What the filters on devices share. Most of their causes are their own descriptions."""

    __slots__ = ("devices",)
    is_quick_on_one_node = is_about_devices = True

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        super().__init__(cluster, pod)
        self.devices = cluster.allocator(Devices)

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return True

    @classmethod
    def applies(cls, cluster: Cluster, pod: Pod) -> bool:
        return cluster.allocators[-1].serves(pod)

    def describe(self, cause: object) -> str:
        return str(cause)

    def topics(self) -> Iterator[Topic]:
        yield DeviceChange.SUPPLY
        for key in (*keys_of(self.pod), extended_key(self.pod.uid)):
            yield DeviceClaim, key

    def current(self) -> tuple[Ask, Demand | None]:
        """The demand is None while it cannot be judged."""
        demand = self.devices.asks.demand(ask := self.devices.asks.of(self.pod))
        return ask, demand if demand is not None and demand.is_ready else None

    def serving(self, demand: Demand, choice: Choice, among: Mask) -> Mask:
        """Return the nodes where one choice of alternatives can be had now."""
        counted = demand.counted(choice, among)
        if demand.is_countable(choice):
            return counted
        return np.asarray(demand.searched(choice, counted)[0] != NO_BILL)


class DeviceMatch(DeviceFilter):
    """What no pod's departure changes."""

    __slots__ = ()
    remedy = "Change what its claim asks for, or add such devices"

    @property
    def depends_on_order(self) -> bool:  # type: ignore[override]
        """The first pod of a shared claim decides where the others can go."""
        named_by = self.devices.claims.named_by
        return any(len(named_by.get(key, ())) > 1 for key in keys_of(self.pod))

    def obstacle(self) -> tuple[Reason, Iterable[Topic]] | None:
        ask, demand = self.current()
        if problem := self._problem(ask, demand):
            is_routine = self.devices.claims.is_being_made(self.pod)
            # A node can bring devices within reach, or take away those that a selector fails on.
            of_nodes = () if is_routine else (Change.NODES, Change.NODE_LABELS)
            return DeviceProblem(problem, is_routine), [*self.topics(), *of_nodes]
        if demand is None or not self._has_searched(demand):
            return Undecided(), [DeviceChange.NEXT_STEP]
        return None

    def rejections(self) -> Iterator[tuple[str | Want, Mask]]:
        ask, demand = self.current()
        if (problem := self._problem(ask, demand)) or demand is None:
            yield f"are of no use while {problem or 'its selectors are tried'}", self.nodes.present
            return
        table = self.devices.table
        for booking in ask.pinned:
            name = booking.key.partition("/")[2]
            reason = f"cannot reach the devices that claim {name} has"
            yield reason, ~table.reaching(booking.allocation.reach)
            if self._is_full(booking):
                reason = f"are of no use while claim {name} has {MAX_CONSUMERS} pods"
                yield reason, self.nodes.present
        for alternatives in demand.requests:
            unsuited = ~np.any([demand.suited(want) for want in alternatives], axis=0)
            for pool in list(table.troubled)[:_MAX_POOLS_NAMED] if unsuited.any() else ():
                if pool.flaw:
                    near = np.any([table.reaching(place) for place in pool.places], axis=0)
                    yield f"depend on pool {pool.title}, which {pool.flaw}", unsuited & near
                    unsuited = unsuited & ~near
            yield alternatives[0], unsuited
            if all(want.request.count is None for want in alternatives):
                for pool in table.troubled:
                    near = np.any([table.reaching(place) for place in pool.places], axis=0)
                    fact = pool.flaw or "is incomplete"
                    yield f"cannot give all devices while pool {pool.title} {fact}", near

    def describe(self, cause: object) -> str:
        if not isinstance(cause, Want):
            return str(cause)
        lack = f"have too few devices that match {_title(cause)}"
        parts = [f"{fate} {_devices(count)}" for fate, count in self._refusals(cause).items()]
        return f"{lack} ({' and '.join(parts)})" if parts else lack

    def allows(self, host: Host) -> bool:
        ask, demand = self.current()
        return (
            demand is not None
            and all(reaches(it.allocation.reach, host.node) for it in ask.pinned)
            and not any(map(self._is_full, ask.pinned))
            and all(any(demand.suited(it)[host.row] for it in each) for each in demand.requests)
        )

    def topics(self) -> Iterator[Topic]:
        yield from super().topics()
        if self.devices.table.networks:  # Labels say which nodes reach those devices.
            yield Change.NODE_LABELS

    def _is_full(self, booking: Booking) -> bool:
        """Unlike the stored claim, this counts the members of a gang that are placed by trial."""
        return len(booking.pods) >= MAX_CONSUMERS and self.pod.uid not in booking.order

    def _problem(self, ask: Ask, demand: Demand | None) -> str | None:
        devices, pod = self.devices, self.pod
        if pod.uid in devices.claims.pods and (problem := devices.claims.problem(pod)):
            return problem
        if demand is None:
            name = devices.asks.missing_class(ask)
            return name and f"device class {name} does not exist"
        if (key := extended_key(pod.uid)) in devices.claims.releasing or (
            key in devices.claims.by_key and key not in devices.bookings.by_claim
        ):
            return "the claim of an earlier attempt is being deleted"
        if demand.problem is None:
            demand.problem = self._diagnose(demand)
        return self._failing_selector(demand) or demand.problem

    def _failing_selector(self, demand: Demand) -> str | None:
        """As in kube-scheduler, an error is no mismatch: it ends the attempt."""
        for want in demand.wants:
            if want.matcher.error:
                failing = want.matcher.having(Verdict.ERROR)
                near = self.devices.table.count_by_node(failing) > 0
                if (near & static_mask(self.nodes, self.pod.constraints.node_rules)).any():
                    on = _devices(int(failing.sum()))
                    return f"in {_title(want)}, on {on}, {want.matcher.error}"
        return None

    def _diagnose(self, demand: Demand) -> str:
        """Name a request that no node can serve, and what has refused how many devices."""
        for alternatives in demand.requests if self.nodes.count else ():
            among = self.nodes.present
            if alternatives[0].request.device_class == hami.CLASS:
                # The request does not apply to other nodes, which only count if they have GPUs.
                on = demand.where[alternatives[0].claim]
                assert on is not None
                among = among & (on | (self.nodes.allocatable(hami.GPU) > 0))
            if not any((demand.suited(it) & among).any() for it in alternatives):
                parts = (f"{_title(it)} needs {self._census(it)}" for it in alternatives[:3])
                return f"no node has the devices: {'; '.join(parts)}"
        return ""

    def _refusals(self, want: Want) -> dict[str, int]:
        """Count the devices of a request's class that it cannot have, by what is in the way."""
        fates = {
            Verdict.SELECTOR + number: f"selector {quote(text)} refuses"
            for number, text in enumerate(want.request.selectors)
        }
        fates[Verdict.TOO_SMALL] = "the capacity asked for rules out"
        fates[Verdict.TAINTED] = "taints rule out"
        counts = ((fate, int(want.matcher.having(code).sum())) for code, fate in fates.items())
        return {fate: count for fate, count in counts if count}

    def _census(self, want: Want) -> str:
        matcher, request, table = want.matcher, want.request, self.devices.table
        counts = self._refusals(want)
        pool = next((each for each in table.troubled if each.flaw), None)
        if pool and (flawed := int(matcher.having(Verdict.FLAWED_POOL).sum())):
            counts[f"pools such as {pool.title}, which {pool.flaw}, have"] = flawed
        parts = [f"{fate} {count}" for fate, count in counts.items()]
        if matching := int(matcher.matching.sum()):
            parts.append(f"no node reaches more than {table.count_by_node(matcher.matching).max()}")
        of = (
            "HAMi has"
            if request.device_class == hami.CLASS
            else f"class {request.device_class} has"
        )
        census = f"{request.count or 1}, and {of} {_devices(matching + sum(counts.values()))}"
        if not parts and pool:
            return f"{census}; pool {pool.title} {pool.flaw}"
        return f"{census}, of which {' and '.join(parts)}" if parts else census

    def _has_searched(self, demand: Demand) -> bool:
        """Search ahead, so that no verdict rests on nodes for which there was no time."""
        hard = [it for it in demand.choices if not demand.is_countable(it)]
        among = static_mask(self.nodes, self.pod.constraints.node_rules)
        return all(demand.searched(it, demand.counted(it, among))[1] for it in hard)


class FreeDevices(DeviceFilter):
    __slots__ = ()

    @property
    def eviction_helps(self) -> EvictionHelps:  # type: ignore[override]
        return EvictionHelps.ANYWHERE if self._is_networked else EvictionHelps.ON_NODE

    @property
    def follows_room(self) -> bool:  # type: ignore[override]
        claims = self.pod.constraints.devices
        return not self._is_networked and all(
            not isinstance(it, str) and self.devices.stock.price(it) for it in claims
        )

    @property
    def has_favourites(self) -> bool:  # type: ignore[override]
        _, demand = self.current()
        return demand is not None and len(demand.choices) > 1

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        _, demand = self.current()
        if demand is None:
            return
        left = self.nodes.present.copy()
        for alternatives in demand.requests:
            left &= np.any([demand.suited(want) for want in alternatives], axis=0)
        for alternatives in demand.requests:
            short = left & ~np.any([demand.roomy(want) for want in alternatives], axis=0)
            yield f"have too few free devices for {_title(alternatives[0])}", short
            left &= ~short
        left &= static_mask(self.nodes, self.pod.constraints.node_rules)
        for choice in demand.choices:
            if left.any():
                left &= ~self.serving(demand, choice, left)
        rules = dict.fromkeys(it.attribute for want in demand.wants for it in want.constraints)
        if rules:
            yield f"have no free devices that meet the constraint on {', '.join(rules)}", left
        elif len(demand.requests) == 1:  # It asks for all, or its devices' counters have run out.
            yield f"have too few free devices for {_title(demand.wants[0])}", left
        else:
            yield "have no free devices that meet all its requests together", left

    def allows(self, host: Host) -> bool:
        _, demand = self.current()
        return demand is None or any(demand.solutions(host))

    def favourites(self, feasible: Mask) -> Mask:
        """An earlier alternative anywhere is better than a later one on the next node."""
        _, demand = self.current()
        for choice in demand.choices if demand else ():
            assert demand is not None
            if (best := self.serving(demand, choice, feasible)).any():
                return best
        return feasible

    def topics(self) -> Iterator[Topic]:
        yield DeviceChange.FREED if self._is_networked else DeviceChange.FREED_AFAR

    def neighbours(self, host: Host) -> Iterator[TrackedPod]:
        devices, (_, demand) = self.devices, self.current()
        wanted = (
            slot.device.id
            for slot in devices.table.on(host)
            if demand and not all(want.matcher.verdict(slot) for want in demand.wants)
        )
        pods = [pod for booking in devices.bookings.users_of(wanted) for pod in booking.pods]
        pods.sort(key=lambda pod: (not pod.leaving, pod.spec.priority))
        return (pod for pod in pods if pod.host is not host)

    @property
    def _is_networked(self) -> bool:
        if not self.devices.table.networks:
            return False
        ask, stock = self.devices.asks.of(self.pod), self.devices.stock
        requests = (it for part in ask.parts for each in part.spec.requests for it in each)
        return not all(stock.is_local(it.device_class) for it in requests)


def _title(want: Want) -> str:
    name = want.request.name
    if want.request.device_class == hami.CLASS:
        return f"the GPU request of container {name}" if name else "its GPU request"
    return f"request {name}"


def _devices(count: int) -> str:
    return f"{count} device{'' if count == 1 else 's'}"
