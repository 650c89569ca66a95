"""Room that is set aside and not yet used, and who may take it.

A hold charges its members to their nodes on top of the pods that are still there. A node's free
amount goes negative, so nothing that needs the same resources lands on it, and climbs back to
zero just when the members fit.

- A *soft* hold waits for pods to end. It gives way to a request that outranks it.
- A *promised* hold waits for evicted pods to leave. It gives way only to a DaemonSet's pod.

Room that is *firm*, such as a binding in flight or a placeholder, is an ordinary charge.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from corral.engine.state.device_limits import DeviceLimits
from corral.engine.state.gangs import GangRequest, gang_of
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Host
from corral.engine.state.observer import Observer
from corral.engine.state.pods import Request, TrackedPod
from corral.engine.state.predictor import kind_of
from corral.engine.state.queues.guarantees import within_guarantee
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.rank import Precedence, compare, precedence
from corral.engine.state.runtimes import Source
from corral.engine.state.signals import Change, Signals
from corral.engine.state.timeline import End
from corral.engine.state.timers import Due, Timers
from corral.model.resources import Amounts, Totals, add

ON_COURSE_FOR = 900.0
MAX_SHARE_OF_NODES = 0.25
_WATCHFUL = 8


class Strength(Enum):
    SOFT = auto()
    PROMISED = auto()


SOFT, PROMISED = Strength


_Likeness = tuple[Precedence, Quota, frozenset[str]]


class Outlook(NamedTuple):
    """When a soft hold's room and quota should be free."""

    start: float | None = None
    """None if some pod in its way has no expected end."""
    until: float = -math.inf
    """The last known end that it awaits. What is lent until then does not delay it."""
    awaited: Sequence[End] = ()
    blockers: Sequence[TrackedPod] = ()
    """Those that a rule of its members needs gone, whatever their size."""
    unknown_on: Host | None = None


class Loan(NamedTuple):
    since: float
    end: float
    """When the borrower was expected to be gone."""
    promised: float
    """When the holder was expected to need the room."""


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

        self.likeness: _Likeness
        self.gap = math.inf
        """The closest that it has come to starting. See `Plan.gap`."""
        self.progressed_at = now
        self.awaited: list[Host] = []
        self.moves = 0
        self.outlook = Outlook()
        self.borrowers: dict[TrackedPod, Loan] = {}
        self.overran: set[str] = set()
        """The users whose pods have kept it waiting. They borrow no more of its time."""
        self.has_slipped = False
        """Some estimate that it relied on has proved too short."""
        self.promised_start: float | None = None
        """The first start that was expected of it."""

    @property
    def keeps_quota(self) -> bool:
        """A lone pod waits for quota in the line. A gang could never collect enough that way."""
        return isinstance(self.owner, GangRequest) or self.owner.claim is not None

    @property
    def is_provisional(self) -> bool:
        """Whether it may still pass to work that has used less, as it has collected nothing."""
        owner = self.owner
        is_new_gang = isinstance(owner, GangRequest) and not owner.claim
        if not (is_new_gang and self.strength is SOFT and self.progressed_at == self.since):
            return False
        return any(each.properties.halflife for each in owner.owner.app.queue.lineage)

    @property
    def can_spare(self) -> bool:
        """Whether a pod that stays on one of its nodes can take nothing from it but room."""
        rules = (batch[0].spec.constraints for batch in self.owner.batches)
        is_wary = any(each.anti_affinity or each.spread for each in rules)
        return self.outlook.start is not None and not (is_wary or self.has_slipped)

    def trusts(self, pod: TrackedPod) -> bool:
        """Time that a pod's overrun has added is not lent on the estimate that it has belied."""
        if pod.submission.identity.user in self.overran:
            return False
        last = (it for it in self.outlook.awaited if it.when == self.outlook.until)
        late = {kind_of(end.pod) for end in last if end.is_outlived and end.pod.tenant}
        return not late or pod.spec.limit is not None or kind_of(pod) not in late

    @property
    def last_expected_end(self) -> float:
        """An estimate that has been outlived gives no more hope."""
        ends = (end.when for end in self.outlook.awaited if not end.is_outlived)
        return max(ends, default=-math.inf)

    @property
    def on_course_until(self) -> float:
        return max(self.progressed_at + ON_COURSE_FOR, self.last_expected_end + 1)

    def is_on_course(self, now: float) -> bool:
        return now < self.on_course_until

    def __repr__(self) -> str:
        return f"<{self.strength.name.lower()} hold of {self.owner}>"


Lends = Callable[[Hold, Quota, Amounts], bool]
"""Says whether a hold lends so much of a quota."""


class Holds:
    def __init__(
        self,
        ledger: Ledger,
        limits: DeviceLimits,
        signals: Signals,
        timers: Timers,
        observer: Observer,
    ) -> None:
        self._ledger = ledger
        self._limits = limits
        self._signals = signals
        self._timers = timers
        self._observer = observer
        self.all: dict[Hold, None] = {}
        self.of_gangs: dict[Hold, None] = {}
        self.reservations: dict[Hold, None] = {}
        """The soft holds of lone pods, which `corral.reservations.*` governs."""
        self.promised: dict[Hold, None] = {}
        self.lenders: dict[Hold, None] = {}
        """The soft holds that had a known time to wait, when they were last looked at."""
        self._soft: dict[_Likeness, dict[Hold, None]] = {}
        """Grouped by all that their rank depends on, so that a request is compared with few."""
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
        self._file(hold, hosts)
        for pod in [each for each, host in hold.members.items() if hosts.get(each) is not host]:
            self.drop(pod)
        for pod, host in hosts.items():
            if pod.host is None:
                self._ledger.charge(pod, host, room_only=strength is SOFT)
            if pod not in hold.members:
                pod.hold, hold.members[pod] = hold, host
                self._announce(pod, host, hold, True)
        if self._limits.are_set:  # Only now is it known what its members' devices cost.
            self._unfile(hold)
            self._file(hold, hosts)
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
            self._timers.cancel(Due.HOLD_DUE, hold)
            self.lenders.pop(hold, None)
            self._signals.fire(hold)
            self._signals.fired += (Change.TURN,) if isinstance(owner, GangRequest) else ()
            self._signals.fired += hold.needs if hold.keeps_quota else ()
            owner.hold = None

    def expect(self, hold: Hold, outlook: Outlook, *, lends: bool) -> None:
        hold.has_slipped |= outlook.until > (hold.outlook.start or math.inf) and any(
            end.source is not Source.LIMIT for end in hold.outlook.awaited
        )
        hold.outlook, hold.promised_start = outlook, hold.promised_start or outlook.start
        if lends and outlook.until > self._timers.now:
            self.lenders[hold] = None
        else:
            self.lenders.pop(hold, None)

    def note_start(self, hold: Hold) -> None:
        self._observer.holder_started(hold.promised_start, self._timers.now)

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
            self._file(hold, hold.members)

    def outranks(self, request: Request, hold: Hold, *, by_age: bool) -> bool:
        """`by_age` settles a tie between two requests that both hold room."""
        if hold.strength is PROMISED or hold.precedence is None:
            return request.is_daemon and not hold.owner.is_daemon
        lead, inner = compare(precedence(request), hold.precedence)
        if lead := lead or self.is_entitled(request) - self.is_entitled(hold.owner) or inner:
            return lead > 0
        own = request.hold
        return by_age and own is not None and _age(own) < _age(hold)

    @staticmethod
    def most_reservations(nodes: int) -> int:
        return max(1, int(nodes * MAX_SHARE_OF_NODES))

    def is_watchful(self, hold: Hold) -> bool:
        """Whether a hold looks for better nodes at each chance. Reservations can be many."""
        return hold.keeps_quota or hold in islice(self.reservations, _WATCHFUL)

    def rank_to_beat(self, hold: Hold) -> float:
        if hold.strength is PROMISED or hold.precedence is None or hold.precedence.claim:
            return 2.0**32
        return hold.precedence.priority + 0.5 * self.is_entitled(hold.owner)

    def lowest_rank(self) -> float:
        holds = (next(iter(alike)) for alike in self._soft.values())
        return min(map(self.rank_to_beat, holds), default=-math.inf)

    def lesser(self, request: Request) -> list[Hold]:
        """Return the holds that give way to a request. Age alone takes no room from anybody."""
        found: list[Hold] = []
        if request.is_daemon:
            found += (hold for hold in self.promised if not hold.owner.is_daemon)
        if not self._soft:
            return found
        ours, is_entitled = precedence(request), self.is_entitled(request)
        for (theirs, _, _), alike in self._soft.items():
            lead, inner = compare(ours, theirs)
            if lead == 0 and (is_entitled or inner > 0):
                lead = is_entitled - self.is_entitled(next(iter(alike)).owner) or inner
            if lead > 0:
                found += alike
        if request.claim:  # A gang's lost members would take each other's room for ever.
            found = [hold for hold in found if hold.owner.claim != request.claim]
        return [hold for hold in found if hold is not request.hold]

    def keeping(
        self, request: Request, quota: Quota, need: Amounts, lends: Lends | None = None
    ) -> Hold | None:
        """Return a hold whose quota a request would take, and may not."""
        if not (quota.kept and quota.shortfall(need, quota.kept)):
            return None
        kept, lesser, first = Totals(), set(self.lesser(request)), None
        for hold in (hold for alike in self._soft.values() for hold in alike):
            if hold.keeps_quota and quota in hold.needs and hold not in lesser:
                if lends and lends(hold, quota, need):
                    continue
                own = request.hold
                if own is None or _age(hold) < _age(own) or not own.keeps_quota:
                    add(kept, hold.needs[quota])
                    first = first or hold
        return first if first and quota.shortfall(need, kept) else None

    def keep_from(self, pod: TrackedPod, quota: Quota, need: Amounts) -> bool:
        """Like `keeping`, for a member. One of a gang that has its room is not held up."""
        if (gang := gang_of(pod)) is None:
            return self.keeping(pod, quota, need) is not None
        is_late = pod.role is not None and not pod.role.placeholders and not pod.placeholder
        request = gang.request or (pod if is_late else None)
        return request is not None and self.keeping(request, quota, need) is not None

    def on(self, host: Host) -> Iterator[tuple[TrackedPod, Hold]]:
        """Yield the members that hold room on a host."""
        for pod in host.pods if self.all else ():
            if (hold := pod.hold) is not None and is_holding(pod):
                yield pod, hold

    def is_entitled(self, request: Request) -> bool:
        """What others hold in its queue counts as used, or small pods would starve a large one."""
        own = request.hold.needs if request.hold else {}
        return within_guarantee(request.owner.app.queue, request.spec.request, own)

    def _file(self, hold: Hold, hosts: Mapping[TrackedPod, Host]) -> None:
        owner = hold.owner
        self.all[hold] = None
        hold.precedence = precedence(owner) if owner.tenant else None
        if isinstance(owner, GangRequest):
            self.of_gangs[hold] = None
        if hold.strength is PROMISED:
            self.promised[hold] = None
            return
        assert hold.precedence is not None
        hold.likeness = hold.precedence, owner.owner.app.queue, frozenset(owner.spec.request)
        self._soft.setdefault(hold.likeness, {})[hold] = None
        if not hold.keeps_quota:
            self.reservations[hold] = None
        hold.needs = self._limits.needs_on(owner, hosts)
        self._count(hold, 1)

    def _unfile(self, hold: Hold) -> None:
        if hold not in self.all:
            return
        if hold.strength is SOFT:
            self._count(hold, -1)
            del self._soft[hold.likeness][hold]
            if not self._soft[hold.likeness]:
                del self._soft[hold.likeness]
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
