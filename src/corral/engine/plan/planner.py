"""The planner: where each member of a request goes, and what must happen first."""

from collections.abc import Iterator
from contextlib import contextmanager

from corral.engine.plan import counting, limits
from corral.engine.plan.awaited_room import AwaitedRoom
from corral.engine.plan.evicted_room import EvictedRoom
from corral.engine.plan.free_room import NO_ROOM, FreeRoom
from corral.engine.plan.outcomes import Blocked, Move, Paused, Plan, Way
from corral.engine.plan.search import Search
from corral.engine.plan.victim_table import VictimTable
from corral.engine.reasons import NeverFits, NoQuota
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import GangRequest, needs_of
from corral.engine.state.holds import Holds
from corral.engine.state.ledger import Ledger, Trial
from corral.engine.state.pods import Request, TrackedPod
from corral.engine.state.protections import Protections
from corral.engine.state.signals import Change
from corral.model.resources import Totals, add


class Planner:
    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        holds: Holds,
        protections: Protections,
        table: VictimTable,
    ) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._holds = holds
        self._protections = protections
        self._table = table
        self._progress: dict[Way, Paused] = {}

    def place(self, request: Request, fit: Fit | None = None) -> Blocked | Paused | None:
        """Charge all of a request to room that it can have at once, or change nothing.

        A lone pod's `fit` can be given, if it is current.
        """
        if isinstance(request, TrackedPod) and request.hold is None:
            return self.place_one(request, fit)
        with self.without_hold(request) as trial:
            outcome = self.barred(request) or self._search(request, Way.FREE, trial)
            if isinstance(outcome, Plan):
                trial.commit()
                return None
        return outcome

    def plan(self, request: Request, way: Way) -> Plan | Blocked | Paused:
        """Return a plan, and change nothing. Whether it may preempt or hold is not asked here."""
        with self.without_hold(request) as trial:
            if way is Way.FREE and (blocked := self.barred(request)):
                return blocked
            if way is Way.AWAIT and (blocked := self._cannot_await(request)):
                return blocked
            return self._search(request, way, trial)

    def barred(self, request: Request, *, behind_holds: bool = True) -> Blocked | None:
        """Return what keeps an uncharged request from even looking for nodes.

        `behind_holds=False` is for one that takes the place of a placeholder, and so of its quota.
        """
        for batch in request.batches:
            rules = batch[0].spec.constraints
            is_plain = not (rules.unsupported or rules.claims)
            if not is_plain and (blocked := limits.obstacle(Fit(self._cluster, batch[0].spec))):
                return blocked
        return limits.no_slot(request) or limits.no_quota(
            request, self._holds if behind_holds else None
        )

    def has_room_for(self, request: Request, member: TrackedPod) -> bool:
        """Whether one uncharged member could be placed now, with its request's rank."""
        if member.owner.lacks_quota(member.spec.request):
            return False
        room = FreeRoom(self._cluster, self._ledger, self._holds, request)
        return any(room.moves(member, Fit(self._cluster, member.spec), None, False))

    def finish(self) -> None:
        """Forget the searches that paused. Until then, each continues or repeats its failure."""
        self._progress.clear()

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
        may_be_barred = account.limited or account.capped or fit.others
        if (may_be_barred or spec.constraints.unsupported) and (
            blocked := self._barred(pod, fit, behind_holds)
        ):
            return blocked
        if spec.nominated_node is None and (host := fit.best()):
            self._ledger.charge(pod, host)
            return None
        if spec.nominated_node is None and not self._holds.all:
            return NO_ROOM
        room = FreeRoom(self._cluster, self._ledger, self._holds, pod)
        if (move := next(room.moves(pod, fit, None, False), None)) is None:
            return NO_ROOM
        room.make(move)
        return None

    def _barred(self, pod: TrackedPod, fit: Fit, behind_holds: bool) -> Blocked | None:
        """`barred`, with the short cuts that a lone pod allows."""
        tenant, request = pod.owner, pod.spec.request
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
        for quota in request.owner.account.limited:
            if quota.shortfall(request.spec.request, quota.held):
                return Blocked(NoQuota(quota.title), quota)
        return self.barred(request)

    def _search(self, request: Request, way: Way, trial: Trial) -> Plan | Blocked | Paused:
        basis = (request, request.spec, [*map(tuple, request.batches)], self._cluster.nodes.size)
        progress = self._progress.get(way)
        if progress is None or progress.basis != basis:
            progress = Paused(basis)
        if progress.failure:
            return progress.failure
        room = self._room(request, way, progress)
        search = Search(room, trial, progress)
        if (moves := search.run()) is not None:
            self._progress.pop(way, None)
            return self._plan(request, way, moves, search.victims, trial)
        if isinstance(room, EvictedRoom) and room.hosts_tried:
            progress.attempt, progress.hosts_tried = 0, room.hosts_tried
        elif not search.is_paused:
            failure = self._never(request, search) if way is Way.AWAIT else room.failure()
            if progress.attempt and search.is_long:
                progress.failure, self._progress[way] = failure, progress
            return failure
        self._progress[way] = progress
        return progress

    def _room(self, request: Request, way: Way, progress: Paused) -> FreeRoom:
        parts = (self._cluster, self._ledger, self._holds, request)
        if way is not Way.EVICT:
            return FreeRoom(*parts) if way is Way.FREE else AwaitedRoom(*parts)
        room = EvictedRoom(*parts, self._protections, self._table)
        room.hosts_tried = progress.hosts_tried
        return room

    def _plan(
        self, request: Request, way: Way, moves: list[Move], victims: list[TrackedPod], trial: Trial
    ) -> Plan:
        gap = sum(move.gap for move in moves)
        awaited = list(dict.fromkeys(move.host for move in moves if move.gap or move.is_behind))
        if way is Way.AWAIT:
            trial.rewind(0)
            moves = _within_quota([move for move in moves if not move.is_behind])
            for quota, need in needs_of(request).items():
                gap += sum(short / need[name] for name, short in quota.shortfall(need).items())
        displaced = [pod for move in moves for pod in move.released if pod.hold]
        return Plan({move.pod: move.host for move in moves}, victims, displaced, gap, awaited)

    def _never(self, request: Request, search: Search) -> Blocked:
        """Explain why no room can be awaited. What depends on other pods may change with them."""
        nodes, size = self._cluster.nodes, request.size
        kinds = [
            counting.Kind(fit, len(batch), counting.copies_by_node(fit, nodes.allocatable))
            for batch in request.batches
            if (fit := Fit(self._cluster, batch[0].spec))
        ]
        if any(each.fit.pod.constraints.claims for each in kinds):
            return NO_ROOM
        most = sum(map(counting.placeable, kinds))
        if most == size and counting.depends_on_outsiders(kinds):
            return NO_ROOM
        beside_others = most == size and any(
            self._ledger.lasting.column("pods", nodes.size)[each.copies > 0].any() for each in kinds
        )
        reason = NeverFits(most if most < size else search.most_placed, size, beside_others)
        return Blocked(reason, retry_on=(Change.NODES, Change.NODE_LABELS, Change.LASTING))


def _within_quota(moves: list[Move]) -> list[Move]:
    """A node is held only for a member that has quota, or other queues would lose it in vain."""
    taken: dict[object, Totals] = {}
    admitted = []
    for move in sorted(moves, key=lambda each: each.gap):
        quotas, request = move.pod.owner.account.limited, move.pod.spec.request
        if not any(each.shortfall(request, taken.setdefault(each, {})) for each in quotas):
            admitted.append(move)
            for each in quotas:
                add(taken[each], request)
    return admitted
