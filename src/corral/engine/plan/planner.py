"""The planner: where each member of a request goes, and what must happen first."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from corral.engine.plan import counting, limits
from corral.engine.plan.awaited_room import AwaitedRoom
from corral.engine.plan.evicted_room import EvictedRoom
from corral.engine.plan.free_room import NO_ROOM, FreeRoom
from corral.engine.plan.lent_room import LentRoom, Loans
from corral.engine.plan.outcomes import Blocked, Move, Paused, Plan, Way
from corral.engine.plan.outlook import outlook
from corral.engine.plan.search import Search
from corral.engine.plan.victim_table import VictimTable
from corral.engine.reasons import NeverFits, NoQuota
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import GangRequest, needs_of
from corral.engine.state.holds import SOFT, Holds, Lends, Outlook
from corral.engine.state.ledger import Ledger, Trial
from corral.engine.state.nodes.table import Host
from corral.engine.state.nodes.tally import Counts
from corral.engine.state.pods import Request, TrackedPod
from corral.engine.state.protections import Protections
from corral.engine.state.signals import Change
from corral.engine.state.timeline import Timeline
from corral.model.resources import Totals, add


class Planner:
    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        holds: Holds,
        protections: Protections,
        table: VictimTable,
        timeline: Timeline,
    ) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._holds = holds
        self._protections = protections
        self._table = table
        self.timeline = timeline
        self._progress: dict[tuple[Request, Way], Paused] = {}

    def place(self, request: Request, fit: Fit | None = None) -> Blocked | Paused | None:
        """Charge all of a request to room that it can have at once, or change nothing.

        A lone pod's `fit` can be given, if it is current.
        """
        if isinstance(request, TrackedPod) and request.hold is None:
            return self.place_one(request, fit)
        if request.hold and request.hold.strength is SOFT and not self.might_fit(request):
            return self.barred(request) or NO_ROOM  # A large hold is not lifted in vain.
        with self.without_hold(request) as trial:
            outcome = self.barred(request) or self._search(request, Way.FREE, trial)
            if isinstance(outcome, Plan):
                trial.commit()
                return None
        return outcome

    def plan(self, request: Request, way: Way) -> Plan | Blocked | Paused:
        """Return a plan, and change nothing. Whether it may preempt or hold is not asked here."""
        if way is Way.AWAIT and (blocked := self._cannot_await(request)):
            return blocked
        if way is Way.AWAIT and (fit := self.plain_fit(request)):
            room = AwaitedRoom(self._cluster, self._ledger, self._holds, request, self.timeline)
            moves = room.deal(request.batches[0], fit)
            if len(moves) < request.size:
                return self._never(request, len(moves))
            return self._awaiting(request, moves, room)
        with self.without_hold(request) as trial:
            if way is Way.FREE and (blocked := self.barred(request)):
                return blocked
            return self._search(request, way, trial)

    def loans(self) -> Loans:
        return Loans(self._cluster, self._ledger, self._holds, self.timeline)

    def borrow(
        self, request: Request, loans: Loans, seconds: float, *, commit: bool = True
    ) -> Plan | Blocked | Paused:
        """Like `place`, for a request that runs for so long. The lenders keep their holds."""
        if request.hold and not self.might_fit(request):
            return NO_ROOM
        with self.without_hold(request) as trial:
            room = LentRoom(self._cluster, self._ledger, self._holds, request, loans, seconds)
            outcome = self.barred(request, lends=room.lends_quota) or self._search(
                request, Way.BORROW, trial, room
            )
            if not (commit and isinstance(outcome, Plan)):
                return outcome
            trial.commit()
        room.settle(outcome)
        return outcome

    def could_borrow(self, request: Request, loans: Loans, seconds: float) -> bool:
        """Whether `borrow` would succeed without a pause. It leaves no trace."""
        lifted, progress, self._progress = dict(self._holds.lifted), self._progress, {}
        outcome = self.borrow(request, loans, seconds, commit=False)
        self._holds.lifted, self._progress = lifted, progress
        return isinstance(outcome, Plan)

    def plain_fit(self, request: Request) -> Fit | None:
        """Return the filters of a request whose members are alike, and only need room."""
        if len(request.batches) != 1:
            return None
        fit = Fit(self._cluster, request.batches[0][0].spec)
        is_whole = fit.domains is not None and not fit.domains.tie.slices
        return None if len(fit.others) > is_whole else fit

    def might_ever_fit(self, request: Request) -> bool:
        """Count as if every pod that can be awaited had ended."""
        nodes = self._cluster.nodes

        def room(resource: str) -> Counts:
            return nodes.allocatable(resource) - self._ledger.lasting.column(resource, nodes.size)

        return not limits.beyond_maximum(request) and all(
            counting.placeable(counting.count(self._cluster, batch, room)) == len(batch)
            for batch in request.batches
        )

    def might_fit(self, request: Request, members: int | None = None) -> bool:
        """Count with all soft holds lifted. `members` of any one batch may be enough."""
        nodes = self._cluster.nodes
        if self._holds.promised and request.is_daemon:
            return True

        def idle(resource: str) -> Counts:
            return nodes.free(resource) + self._ledger.held.column(resource, nodes.size)

        fits = (
            counting.placeable(counting.count(self._cluster, batch, idle))
            >= (members or len(batch))
            for batch in request.batches
        )
        return any(fits) if members else all(fits)

    def barred(
        self, request: Request, *, behind_holds: bool = True, lends: Lends | None = None
    ) -> Blocked | None:
        """Return what keeps an uncharged request from even looking for nodes.

        `behind_holds=False` is for one that takes the place of a placeholder, and so of its quota.
        """
        if blocked := limits.stopped(request):
            return blocked
        for batch in request.batches:
            rules = batch[0].spec.constraints
            is_tied = batch[0].spec.uid in self._cluster.ties
            is_plain = not (
                rules.unsupported or rules.claims or is_tied or self._cluster.has_devices
            )
            if not is_plain and (blocked := limits.obstacle(Fit(self._cluster, batch[0].spec))):
                return blocked
        return limits.no_slot(request) or limits.no_quota(
            request, self._holds if behind_holds else None, lends
        )

    def has_room_for(self, request: Request, member: TrackedPod) -> bool:
        """Whether one uncharged member could be placed now, with its request's rank."""
        if member.owner.lacks_quota(member.spec.request):
            return False
        room = FreeRoom(self._cluster, self._ledger, self._holds, request)
        return any(room.moves(member, Fit(self._cluster, member.spec), None, False))

    @property
    def is_busy(self) -> bool:
        return bool(self._progress)

    def finish(self, request: Request | None = None) -> None:
        """Forget the searches that paused. Until then, each continues or repeats its failure."""
        for key in [each for each in self._progress if request in (each[0], None)]:
            del self._progress[key]

    @contextmanager
    def without_hold(self, request: Request) -> Iterator[Trial]:
        with self._ledger.trial() as trial:
            for pod in request.hold.members if request.hold else ():
                if pod.host is not None:
                    self._ledger.release(pod)
            yield trial

    def place_one(
        self, pod: TrackedPod, fit: Fit | None = None, *, behind_holds: bool = True
    ) -> Blocked | None:
        """Nearly every decision is this one, and it needs no trial: the first move is the plan."""
        spec, tenant = pod.spec, pod.owner
        account, fit = tenant.account, fit or Fit(self._cluster, spec)
        may_be_barred = account.limited or account.capped or fit.others or tenant.app.stop
        if (may_be_barred or spec.constraints.unsupported) and (
            blocked := self._barred(pod, fit, behind_holds)
        ):
            return blocked
        if spec.nominated_node is None and (host := fit.best()):
            self._ledger.charge(pod, host)
            return None
        if spec.nominated_node is None and not (self._holds.all and self._has_idle_room(pod)):
            return NO_ROOM
        room = FreeRoom(self._cluster, self._ledger, self._holds, pod)
        if (move := next(room.moves(pod, fit, None, False), None)) is None:
            return NO_ROOM
        room.make(move)
        return None

    def _has_idle_room(self, pod: TrackedPod) -> bool:
        """Whether some node would have room for a pod, if nothing were held."""
        nodes, held = self._cluster.nodes, self._ledger.held
        roomy = nodes.present.copy()
        for name, amount in pod.spec.request.items():
            roomy &= nodes.free(name) + held.column(name, nodes.size) >= amount
        return pod.is_daemon or bool(roomy.any())

    def _barred(self, pod: TrackedPod, fit: Fit, behind_holds: bool) -> Blocked | None:
        """`barred`, with the short cuts that a lone pod allows."""
        tenant, request = pod.owner, pod.spec.request
        if stopped := limits.stopped(pod):
            return stopped
        if blocked := limits.obstacle(fit) or (tenant.lacks_slot() and limits.no_slot(pod)):
            return blocked
        if quota := tenant.lacks_quota(request):
            return Blocked(NoQuota(quota.title), quota)
        for quota in tenant.account.limited if behind_holds and self._holds.all else ():
            if blocked := limits.held_quota(pod, self._holds, quota, request):
                return blocked
        return None

    def _cannot_await(self, request: Request) -> Blocked | None:
        if isinstance(request, GangRequest) or request.claim:
            return limits.beyond_maximum(request)
        for quota in () if request.hold else request.owner.account.limited:
            if quota.shortfall(request.spec.request, quota.held):
                return Blocked(NoQuota(quota.title), quota)
        return self.barred(request)

    def _search(
        self, request: Request, way: Way, trial: Trial, room: FreeRoom | None = None
    ) -> Plan | Blocked | Paused:
        basis = (request, request.spec, [*map(tuple, request.batches)], self._cluster.nodes.size)
        progress = self._progress.get(key := (request, way))
        if progress is None or progress.basis != basis:
            progress = Paused(basis)
        if progress.failure:
            return progress.failure
        room = room or self._room(request, way, progress)
        search = Search(room, trial, progress)
        with room.terms():
            moves = search.run()
        if moves is not None:
            self._progress.pop(key, None)
            if isinstance(room, AwaitedRoom):
                trial.rewind(0)
                return self._awaiting(request, moves, room)
            return Plan(_hosts(moves), search.victims, _displaced(moves), 0, [], Outlook())
        if isinstance(room, EvictedRoom) and room.hosts_tried:
            progress.attempt, progress.hosts_tried = 0, room.hosts_tried
        elif not search.is_paused:
            failure = (
                self._never(request, search.most_placed) if way is Way.AWAIT else room.failure()
            )
            if progress.attempt and search.is_long:
                progress.failure, self._progress[key] = failure, progress
            return failure
        self._progress[key] = progress
        return progress

    def _room(self, request: Request, way: Way, progress: Paused) -> FreeRoom:
        parts = (self._cluster, self._ledger, self._holds, request)
        if way is not Way.EVICT:
            return FreeRoom(*parts) if way is Way.FREE else AwaitedRoom(*parts, self.timeline)
        room = EvictedRoom(*parts, self._protections, self._table)
        room.hosts_tried = progress.hosts_tried
        return room

    def _awaiting(self, request: Request, moves: list[Move], room: AwaitedRoom) -> Plan:
        gap = sum(move.gap for move in moves)
        for quota, need in needs_of(request).items():
            gap += sum(short / need[name] for name, short in quota.shortfall(need).items())
        awaited = list(dict.fromkeys(move.host for move in moves if move.gap or move.is_behind))
        moves = [move for move in moves if not move.is_behind]
        if room.quota_time == math.inf:
            moves = _within_quota(moves)
        hosts = _hosts(moves)
        blockers = [pod for move in moves for pod in move.released if not pod.hold]
        needs = self._cluster.limits.needs_on(request, hosts)
        expected = outlook(self.timeline, request, hosts, needs, blockers, self._holds.now)
        return Plan(hosts, [], _displaced(moves), gap, awaited, expected)

    def _never(self, request: Request, most_placed: int) -> Blocked:
        """Explain why no room can be awaited. What depends on other pods may change with them."""
        nodes, size = self._cluster.nodes, request.size
        kinds = [counting.count(self._cluster, it, nodes.allocatable) for it in request.batches]
        if any(each.fit.pod.constraints.claims for each in kinds):
            return NO_ROOM
        most = sum(map(counting.placeable, kinds))
        has_devices = any(it.is_about_devices for each in kinds for it in each.fit.others)
        if most == size and (has_devices or counting.depends_on_outsiders(kinds)):
            return NO_ROOM
        beside_others = most == size and any(
            self._ledger.lasting.column("pods", nodes.size)[each.copies > 0].any() for each in kinds
        )
        reason = NeverFits(most if most < size else most_placed, size, beside_others)
        return Blocked(reason, retry_on=(Change.NODES, Change.NODE_LABELS, Change.LASTING))


def _hosts(moves: list[Move]) -> dict[TrackedPod, Host]:
    return {move.pod: move.host for move in moves}


def _displaced(moves: list[Move]) -> list[TrackedPod]:
    return list(dict.fromkeys(pod for move in moves for pod in move.released if pod.hold))


def _within_quota(moves: list[Move]) -> list[Move]:
    """Until quota is known to come, a node held beyond it would be lost to others in vain."""
    taken: dict[object, Totals] = {}
    admitted = []
    for move in sorted(moves, key=lambda each: each.gap):
        quotas, request = move.pod.owner.account.limited, move.pod.spec.request
        if not any(each.shortfall(request, taken.setdefault(each, {})) for each in quotas):
            admitted.append(move)
            for each in quotas:
                add(taken[each], request)
    return admitted
