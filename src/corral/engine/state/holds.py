"""Room that is set aside and not yet used, and who may take it.

A hold charges its members to their nodes on top of the pods that are still there. A node's free
amount goes negative, so nothing that needs the same resources lands on it, and climbs back to
zero just when the members fit.

- A *soft* hold waits for pods to end. It gives way to a request that outranks it.
- A *promised* hold waits for evicted pods to leave. It gives way only to a DaemonSet's pod.

Room that is *firm*, such as a binding in flight or a placeholder, is an ordinary charge.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto

from corral.engine.state.gangs import GangRequest, needs_of
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Host
from corral.engine.state.observer import Observer
from corral.engine.state.pods import Request, TrackedPod
from corral.engine.state.queues.guarantees import within_guarantee
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.rank import Precedence, compare, precedence
from corral.engine.state.signals import Signals
from corral.engine.state.timers import Due, Timers
from corral.model.resources import Amounts, Totals, add

ON_COURSE_FOR = 900.0


class Strength(Enum):
    SOFT = auto()
    PROMISED = auto()


SOFT, PROMISED = Strength


class Hold:
    """As a topic, it means that the hold has ended, or that its victims have left or will not."""

    def __init__(self, owner: Request, strength: Strength, now: float) -> None:
        self.owner = owner
        self.strength = strength
        self.since = now
        self.members: dict[TrackedPod, Host] = {}
        self.needs: Mapping[Quota, Amounts] = {}
        """The quota that a soft hold will use. A promised one is charged for it already."""
        self.precedence: Precedence | None = None
        """None for the nominated pod of another scheduler."""

        self.gap = math.inf
        """The closest that it has come to starting. See `Plan.gap`."""
        self.progressed_at = now
        self.awaited: list[Host] = []
        self.moves = 0

    @property
    def keeps_quota(self) -> bool:
        """A lone pod waits for quota in the line. A gang could never collect enough that way."""
        return isinstance(self.owner, GangRequest) or self.owner.claim is not None

    def is_on_course(self, now: float) -> bool:
        return now < self.progressed_at + ON_COURSE_FOR

    def __repr__(self) -> str:
        return f"<{self.strength.name.lower()} hold of {self.owner}>"


class Holds:
    def __init__(
        self, ledger: Ledger, signals: Signals, timers: Timers, observer: Observer
    ) -> None:
        self._ledger = ledger
        self._signals = signals
        self._timers = timers
        self._observer = observer
        self.all: dict[Hold, None] = {}
        self.of_gangs: dict[Hold, None] = {}
        self.reservations: dict[Hold, None] = {}
        """The soft holds of lone pods, which `corral.reservations.*` governs."""
        self.promised: dict[Hold, None] = {}
        self._soft: dict[Precedence, dict[Hold, None]] = {}
        """Grouped, so that a request need not be compared with each."""
        self.stalled: dict[Request, dict[Host, float]] = {}
        """The hosts where each request has waited in vain, and until when."""
        self.lifted: dict[TrackedPod, None] = {}
        """Members whose room a plan has tried to take. Those left without a host have lost it."""

    @property
    def now(self) -> float:
        return self._timers.now

    def take(self, owner: Request, strength: Strength, hosts: Mapping[TrackedPod, Host]) -> Hold:
        """Give a request a hold on these hosts. One of that strength moves, keeping its age."""
        hold = owner.hold
        if hold is None or hold.strength is not strength:
            self.end(owner)
            hold = owner.hold = Hold(owner, strength, self._timers.now)
        self._unfile(hold)
        self._file(hold)
        for pod in [each for each, host in hold.members.items() if hosts.get(each) is not host]:
            self.drop(pod)
        for pod, host in hosts.items():
            if pod.host is None:
                self._ledger.charge(pod, host, room_only=strength is SOFT)
            if pod not in hold.members:
                pod.hold, hold.members[pod] = hold, host
                self._announce(pod, host, hold, True)
        return hold

    def drop(self, pod: TrackedPod, *, keep_charge: bool = False) -> None:
        """Take one member out of its hold."""
        hold = pod.hold
        if hold is None or (host := hold.members.pop(pod, None)) is None:
            return
        if pod is not hold.owner:
            pod.hold = None
        if pod.host is not None and not keep_charge:
            self._ledger.release(pod)
        self._ledger.touch(pod)
        self._announce(pod, host, hold, False)

    def end(self, owner: Request, *, keep_charges: bool = False) -> None:
        """End a request's hold, if it has one. `keep_charges` is for a request that starts."""
        if (hold := owner.hold) is not None:
            for pod in list(hold.members):
                self.drop(pod, keep_charge=keep_charges)
            self._unfile(hold)
            self._timers.cancel(Due.HOLD_EXPIRES, hold)
            self._signals.fire(hold)
            self._signals.fired += hold.needs if hold.keeps_quota else ()
            owner.hold = None

    def swap(self, old: TrackedPod, new: TrackedPod) -> None:
        """Give one member's place to an equal pod."""
        if (hold := old.hold) is not None:
            host = hold.members[old]
            self.drop(old)
            self._ledger.charge(new, host, room_only=hold.strength is SOFT)
            new.hold, hold.members[new] = hold, host

    @contextmanager
    def ignored_on(self, host: Host) -> Iterator[None]:
        """Open a trial without a host's holds, for a pod whose room there is firm already."""
        with self._ledger.trial():
            for pod, _ in list(self.on(host)):
                self._ledger.release(pod)
            yield

    def lift(self, member: TrackedPod) -> None:
        """Release another request's member, usually in a trial."""
        self._ledger.release(member)
        self.lifted[member] = None

    def refile(self) -> None:
        """Follow a change to the queues."""
        for hold in list(self.all):
            self._unfile(hold)
            self._file(hold)

    def outranks(self, request: Request, hold: Hold, *, by_age: bool) -> bool:
        """`by_age` settles a tie between two requests that both hold room."""
        if hold.strength is PROMISED or hold.precedence is None:
            return request.is_daemon and not hold.owner.is_daemon
        lead, inner = compare(precedence(request), hold.precedence)
        if lead := lead or self._is_entitled(request) - self._is_entitled(hold.owner) or inner:
            return lead > 0
        own = request.hold
        return by_age and own is not None and _age(own) < _age(hold)

    def lesser(self, request: Request) -> list[Hold]:
        """Return the holds that give way to a request. Age alone takes no room from anybody."""
        found: list[Hold] = []
        if request.is_daemon:
            found += (hold for hold in self.promised if not hold.owner.is_daemon)
        if not self._soft:
            return found
        ours, is_entitled = precedence(request), self._is_entitled(request)
        for theirs, alike in self._soft.items():
            lead, inner = compare(ours, theirs)
            if lead > 0:
                found += alike
            elif lead == 0 and (is_entitled or inner > 0):
                found += (
                    hold
                    for hold in alike
                    if (is_entitled - self._is_entitled(hold.owner) or inner) > 0
                )
        if request.claim:  # A gang's lost members would take each other's room for ever.
            found = [hold for hold in found if hold.owner.claim != request.claim]
        return [hold for hold in found if hold is not request.hold]

    def keeping(self, request: Request, quota: Quota, need: Amounts) -> Hold | None:
        """Return a hold whose quota a request would take, and may not."""
        if not (quota.kept and quota.shortfall(need, quota.kept)):
            return None
        kept, lesser, first = Totals(), set(self.lesser(request)), None
        for hold in (hold for alike in self._soft.values() for hold in alike):
            if hold.keeps_quota and quota in hold.needs and hold not in lesser:
                own = request.hold
                if own is None or _age(hold) < _age(own) or not own.keeps_quota:
                    add(kept, hold.needs[quota])
                    first = first or hold
        return first if first and quota.shortfall(need, kept) else None

    def on(self, host: Host) -> Iterator[tuple[TrackedPod, Hold]]:
        """Yield the members that hold room on a host."""
        for pod in host.pods if self.all else ():
            if (hold := pod.hold) is not None and is_holding(pod):
                yield pod, hold

    def _is_entitled(self, request: Request) -> bool:
        """What others hold in its queue counts as used, or small pods would starve a large one."""
        own = request.hold.needs if request.hold else {}
        return within_guarantee(request.owner.app.queue, request.spec.request, own)

    def _file(self, hold: Hold) -> None:
        owner = hold.owner
        self.all[hold] = None
        hold.precedence = precedence(owner) if owner.tenant else None
        if isinstance(owner, GangRequest):
            self.of_gangs[hold] = None
        if hold.strength is PROMISED:
            self.promised[hold] = None
            return
        assert hold.precedence is not None
        self._soft.setdefault(hold.precedence, {})[hold] = None
        if not hold.keeps_quota:
            self.reservations[hold] = None
        hold.needs = needs_of(owner)
        self._count(hold, 1)

    def _unfile(self, hold: Hold) -> None:
        if hold not in self.all:
            return
        if hold.strength is SOFT:
            assert hold.precedence is not None
            self._count(hold, -1)
            del self._soft[hold.precedence][hold]
            if not self._soft[hold.precedence]:
                del self._soft[hold.precedence]
        for index in (self.all, self.of_gangs, self.reservations, self.promised):
            index.pop(hold, None)

    def _count(self, hold: Hold, sign: int) -> None:
        for quota, need in hold.needs.items():
            add(quota.held, need, sign)
            if hold not in self.reservations:
                add(quota.kept, need, sign)

    def _announce(self, pod: TrackedPod, host: Host, hold: Hold, held: bool) -> None:
        if hold in self.reservations:
            self._observer.reservation_changed(pod, host, held, self._timers.now)


def is_holding(pod: TrackedPod) -> bool:
    """Whether a pod's charge is that of its hold, and not one that a trial has made."""
    hold = pod.hold
    return (
        hold is not None and pod.host is not None and (pod.room_only or hold.strength is PROMISED)
    )


def _age(hold: Hold) -> tuple[float, float, int]:
    return hold.since, hold.owner.spec.created, hold.owner.serial
