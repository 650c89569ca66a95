"""When a waiting gang holds room, and for how long.

A gang that fits whole starts, whoever else is waiting. One that does not may hold room for all its
members at once, on the nodes closest to being free. Two gangs that could want the same node or
maximum never hold at the same time, so they cannot deadlock; and a gang that could not fit even
if every pod ended holds nothing.
"""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from corral.engine.execute.binder import Binder
from corral.engine.execute.disposal import Disposal
from corral.engine.line.lanes import Lane
from corral.engine.line.line import Line
from corral.engine.line.parking import Parking
from corral.engine.plan.outcomes import Blocked, Paused, Plan, Way
from corral.engine.plan.planner import Planner
from corral.engine.plan.search import SMALL_REQUEST
from corral.engine.reasons import BehindGang, HeldQuota, NoQuota, NoRoom, Reason
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import Gang, GangRequest, Reach
from corral.engine.state.holds import ON_COURSE_FOR, SOFT, Hold, Holds
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import BINDING, BOUND, TrackedPod
from corral.engine.state.rank import has_used_less
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Due, Timers
from corral.engine.step.lending import Lending

MAX_MOVES = 3
"""How often a hold that is off course may try other nodes."""
_LARGE = 200
_REST_PER_MEMBER = 1e-3
_REST_PER_SEARCHED = 0.5
"""Seconds for each member, before a large gang that needs a search looks for better nodes."""
_REST_PER_CONFINED = 0.05
_FEW_WAITING = 16
_ANOTHER_GANG = "another gang"
"""Naming it to many gangs would have all their pods' conditions rewritten at each turn."""


@dataclass(eq=False)
class Turns:
    cluster: Cluster
    ledger: Ledger
    holds: Holds
    settings: Settings
    timers: Timers
    planner: Planner
    line: Line
    parking: Parking
    binder: Binder
    disposal: Disposal
    lending: Lending
    _held_for: WeakKeyDictionary[Gang, object] = field(default_factory=WeakKeyDictionary)
    _possible: WeakKeyDictionary[Gang, object] = field(default_factory=WeakKeyDictionary)
    """The state of the nodes and queues in which each gang was last seen to have a plan."""

    def attempt(
        self, lane: Lane, request: GangRequest, blocked: Blocked
    ) -> Blocked | Paused | None:
        """Take, move or end a gang's hold. Return what it is to wait for."""
        gang = request.gang
        outcome = self._decide(lane, request, blocked)
        if isinstance(outcome, Blocked):
            lane.is_overtaken = False
            is_plain = isinstance(outcome.reason, NoRoom | NoQuota | HeldQuota)
            self._note(gang, None if is_plain else outcome.reason)
            if not is_plain or self.timers.now < gang.rest_until:
                self.parking.succession.pass_on(lane)
            request.urgent = request.hold is not None or request.claim is not None
        return outcome

    def passes_on(self, request: GangRequest) -> bool:
        """Give up a turn that was given before the work in the way had added to anyone's use."""
        if (hold := request.hold) is None or not hold.is_provisional:
            return False
        room, waiting = self.parking.room, self.parking.succession.waiting
        kinds: list[Collection[Lane]] = [
            {it: None for it, other in waiting.items() if request.reach.meets(other.reach)},
            *(room.fitting(it, it.used, room.above(-math.inf)) for it in hold.awaited[:1]),
            *(self.parking.kept_from(quota) for quota in hold.needs if quota.max),
        ]
        rivals = (self.line.first_of(lanes).head for lanes in kinds if lanes)
        if not any(has_used_less(it, request, self.cluster.nodes.capacity) for it in rivals):
            return False
        self.stop_clock(request.gang)
        self.step_back(request.gang)
        request.urgent = False
        self.line.refile(request)
        return True

    def step_back(self, gang: Gang) -> None:
        """Give up all the room that a gang has and does not use, placeholders included."""
        if gang.request is not None:
            self.binder.end_hold(gang.request)
            self.holds.stalled.pop(gang.request, None)
        for pod in gang.held():
            self.binder.requeue(pod, "its gang gave up its room")
        for each in gang.placeholders():
            if each.state in (BINDING, BOUND):
                self.disposal.discard(each, "its gang gave up its room")

    def start_clock(self, gang: Gang) -> None:
        if gang.deadline is None:
            gang.deadline = self.timers.now + gang.timeout
            self.timers.set(Due.GANG_TIMES_OUT, gang, gang.deadline)

    def stop_clock(self, gang: Gang) -> None:
        gang.deadline = None
        self.timers.cancel(Due.GANG_TIMES_OUT, gang)

    def rest(self, gang: Gang, seconds: float) -> None:
        """Send a gang that has held room in vain to the back."""
        self.step_back(gang)
        gang.rest_until = self.timers.now + seconds
        self.binder.roster.mark(gang)

    def review(self, hold: Hold) -> None:
        """Move a hold that is off course to nodes where pods do end, or in time let it expire."""
        request, now = hold.owner, self.timers.now
        assert isinstance(request, GangRequest)
        if not hold.is_on_course(now) and hold.moves < MAX_MOVES and hold.awaited:
            self._leave_stalled_nodes(request, hold)
        patience = max(self.settings.options.reservation_timeout, request.gang.written_timeout or 0)
        on_course_until = hold.on_course_until
        if now >= (expiry := on_course_until + max(0, patience - ON_COURSE_FOR)):
            self.rest(request.gang, ON_COURSE_FOR)
        else:
            self.timers.set(
                Due.HOLD_EXPIRES, hold, on_course_until if now < on_course_until else expiry
            )

    def _leave_stalled_nodes(self, request: GangRequest, hold: Hold) -> None:
        """The pods that a hold waits for may never end. Try nodes where some have ended lately."""
        now, stalled = self.timers.now, self.holds.stalled.setdefault(request, {})
        before = dict(stalled)
        stalled.update(dict.fromkeys(hold.awaited, now))
        while isinstance(plan := self.planner.plan(request, Way.AWAIT), Paused):
            self.ledger.effort = 0
        if not isinstance(plan, Plan):
            return
        fresh = [host.row for host in plan.awaited if host not in hold.awaited]
        is_busy = fresh and self.cluster.nodes.last_departure[fresh].min() > now - ON_COURSE_FOR
        if is_busy:
            self._take(request, plan)
            hold.moves, hold.gap, hold.progressed_at = hold.moves + 1, plan.gap, now
            self.line.wake([request])
        else:
            self.holds.stalled[request] = before

    def _decide(
        self, lane: Lane, request: GangRequest, blocked: Blocked
    ) -> Blocked | Paused | None:
        gang, now = request.gang, self.timers.now
        if not isinstance(blocked.reason, NoRoom | NoQuota | HeldQuota):
            self.step_back(gang)
            return blocked
        if now < (until := max(gang.rest_until, lane.hold_after if request.hold else 0)):
            self.timers.set(Due.GANG_RETRIED, gang, until)
            if (hold := request.hold) is None:
                return blocked
            self.lending.retime(hold)
            return blocked._replace(retry_on=(*blocked.retry_on, *hold.awaited))
        rivals = [it for it in self.holds.of_gangs if self._is_rival(request, it)]
        ahead = next(
            (it for it in rivals if not self.holds.outranks(request, it, by_age=True)), None
        )
        basis = self._reach(request).basis
        wants_turn = ahead is None and self._has_earned_turn(lane, request, blocked)
        if ahead and request.size > SMALL_REQUEST and self.planner.might_ever_fit(request):
            self._possible[gang] = basis  # A search can wait until its turn comes.
        if wants_turn or self._possible.get(gang) != basis:
            plan = self.planner.plan(request, Way.AWAIT)
            if isinstance(plan, Paused):
                return plan
            if isinstance(plan, Blocked):
                return self._without_plan(request, blocked, plan)
            self._possible[gang] = basis
            if wants_turn:
                lane.hold_after = now + self._rest(request)
                return self._take_turn(request, plan, rivals, blocked)
        self.step_back(gang)
        if ahead is None:
            return blocked
        self.stop_clock(gang)
        assert isinstance(ahead.owner, GangRequest)
        return Blocked(self._behind(ahead.owner), blocked.quota)

    def _behind(self, holder: GangRequest) -> BehindGang:
        is_crowded = len(self.parking.succession.waiting) > _FEW_WAITING
        return BehindGang(_ANOTHER_GANG if is_crowded else holder.gang.title)

    def _rest(self, request: GangRequest) -> float:
        if (size := request.size) <= SMALL_REQUEST:
            return 0
        if (fit := self.planner.plain_fit(request)) is None:
            return size * _REST_PER_SEARCHED
        if fit.domains and fit.domains.required >= 0:  # Most departures are in other domains.
            return size * _REST_PER_CONFINED
        return size * _REST_PER_MEMBER if size > _LARGE else 0

    def _without_plan(self, request: GangRequest, blocked: Blocked, failure: Blocked) -> Blocked:
        gang = request.gang
        self._possible.pop(gang, None)
        self.step_back(gang)
        if gang.spec and gang.deadline is None and self._one_member_fits(request):
            self.start_clock(gang)
        return (
            blocked if isinstance(failure.reason, NoRoom) else failure._replace(quota=blocked.quota)
        )

    def _has_earned_turn(self, lane: Lane, request: GangRequest, blocked: Blocked) -> bool:
        """Fair share picks the next holder: it is the gang that free room is offered to."""
        if request.hold or request.claim:
            return True
        if self.settings.options.reservations:
            is_users = blocked.quota is not None and blocked.quota not in lane.queue.lineage
            top = lane.queue if is_users else blocked.quota
            if lane.is_overtaken or self.line.is_foremost(lane, top):
                return True
        return self._one_member_fits(request)

    def _take_turn(
        self, request: GangRequest, plan: Plan, rivals: list[Hold], blocked: Blocked
    ) -> Blocked | None:
        gang = request.gang
        for rival in rivals:
            assert isinstance(rival.owner, GangRequest)
            self.stop_clock(rival.owner.gang)
            self.step_back(rival.owner.gang)
            self.line.wake([rival.owner])
        if request.hold is None:
            reason, reach = self._behind(request), self._reach(request)
            for lane, other in self.parking.succession.waiting.items():
                if other.gang.obstacle != reason and reach.meets(other.reach):
                    self._note(other.gang, reason)
                    self.line.unreported[lane] = None
        hold = self._take(request, self._no_later(request, plan))
        if plan.gap < hold.gap - 1e-6:
            hold.gap, hold.progressed_at = plan.gap, self.timers.now
        self.timers.set(Due.HOLD_EXPIRES, hold, max(hold.on_course_until, self.timers.now))
        if gang.deadline is None and not gang.has_run and self._one_member_fits(request):
            self.start_clock(gang)
        return blocked._replace(retry_on=(*blocked.retry_on, *plan.awaited))

    def _no_later(self, request: GangRequest, plan: Plan) -> Plan:
        """A search can miss the plan that it found before, so a new one must not be later."""
        hold, before = request.hold, self._held_for.get(request.gang)
        self._held_for[request.gang] = request.reach.basis
        if hold is None or hold.outlook.start is None or before != request.reach.basis:
            return plan
        if (plan.outlook.start or math.inf) <= hold.outlook.start:
            return plan
        self.lending.retime(hold)
        if (hold.outlook.start or math.inf) >= (plan.outlook.start or math.inf):
            return plan
        if self.planner.plain_fit(request) is not None or hold.has_slipped or not hold.can_spare:
            return plan
        return Plan(dict(hold.members), [], [], plan.gap, hold.awaited, hold.outlook)

    def _take(self, request: GangRequest, plan: Plan) -> Hold:
        before = dict(request.hold.members) if request.hold else {}
        for pod in plan.displaced:
            if pod.host is not None and pod.hold is not None:
                self.holds.lift(pod)
        hosts = _keep_places(request, before, plan.hosts)
        hold = self.holds.take(request, SOFT, hosts)
        hold.awaited = plan.awaited
        self.lending.expect(hold, plan.outlook)
        for host in dict.fromkeys(
            host for pod, host in hosts.items() if before.get(pod) is not host
        ):
            self.parking.offer(host)
        self.parking.hear()  # Before it parks, or the room that it has left would wake it again.
        return hold

    def _is_rival(self, request: GangRequest, hold: Hold) -> bool:
        other = hold.owner
        if other is request or hold.strength is not SOFT or not isinstance(other, GangRequest):
            return False
        return self._reach(request).meets(self._reach(other))

    def _reach(self, request: GangRequest) -> Reach:
        basis = (self.cluster.nodes.version, self.settings.version, request.version)
        if request.reach.basis != basis:
            mask = np.zeros(self.cluster.nodes.size, dtype=np.bool_)
            for batch in request.batches:
                mask |= Fit(self.cluster, batch[0].spec).passing()
            nodes = int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")
            request.reach = Reach(nodes, frozenset(it for it in request.needs if it.max), basis)
        return request.reach

    def _one_member_fits(self, request: GangRequest) -> bool:
        gang = request.gang
        if any(each.host and not each.hold for each in gang.placeholders()):
            return True
        if not self.planner.might_fit(request, 1):
            return False
        with self.planner.without_hold(request):
            return any(self.planner.has_room_for(request, batch[0]) for batch in request.batches)

    def _note(self, gang: Gang, obstacle: Reason | None) -> None:
        if obstacle != gang.obstacle and (
            cohort := gang.request and self.line.cohort_of.get(gang.request)
        ):
            cohort.told = None
        gang.obstacle = obstacle


def _keep_places(
    request: GangRequest, before: dict[TrackedPod, Host], planned: dict[TrackedPod, Host]
) -> dict[TrackedPod, Host]:
    """Deal a plan's hosts out among equal members so that the fewest of them move."""
    hosts: dict[TrackedPod, Host] = {}
    for batch in request.batches:
        left = Counter(planned[pod] for pod in batch if pod in planned)
        for pod in batch:
            if pod in before and left[before[pod]]:
                hosts[pod] = before[pod]
                left[before[pod]] -= 1
        hosts.update(zip([pod for pod in batch if pod not in hosts], left.elements(), strict=False))
    return hosts
