"""Backfill: once nothing else can start, held room is lent to the shortest work that can use it."""

from dataclasses import dataclass

from corral.config.values import Backfill
from corral.engine.execute.disposal import Disposal
from corral.engine.execute.evictions import Eviction
from corral.engine.line.lanes import Lane, shortest_first
from corral.engine.line.line import Line
from corral.engine.line.parking import Parking
from corral.engine.plan.lent_room import Loans
from corral.engine.plan.outcomes import Blocked, Paused
from corral.engine.plan.outlook import outlook
from corral.engine.plan.planner import Planner
from corral.engine.state.gangs import GangRequest, title_of
from corral.engine.state.holds import Hold, Holds, Outlook
from corral.engine.state.pods import BOUND, Request
from corral.engine.state.protections import shielded_until
from corral.engine.state.runtimes import Runtimes
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Due, Timers
from corral.engine.step.pod_groups import PodGroups

MAX_FAILURES = 16
"""So many requests that pass the count are tried in vain, before the next change is awaited."""
_ESTIMATES_PER_ROUND = 32
_SHORT_LINE = 256


@dataclass(eq=False)
class Lending:
    holds: Holds
    runtimes: Runtimes
    settings: Settings
    timers: Timers
    planner: Planner
    line: Line
    parking: Parking
    disposal: Disposal
    pod_groups: PodGroups
    _learnt: int = 0
    _outdated: int = 0
    """How many lanes' estimates may be older than what the predictor has learnt."""

    def lend(self) -> Request | Paused | None:
        """Charge one parked request to held room, and return it."""
        parking = self.parking
        if self.settings.options.backfill is Backfill.OFF or not self.holds.lenders:
            parking.close_loans()
            return None
        loans = self.planner.loans()
        self._follow_predictor()
        candidates = self._candidates(loans)
        parking.close_loans()
        for _ in range(min(MAX_FAILURES, len(candidates))):
            queue = self.line.first_of(candidates).queue
            lane = min((each for each in candidates if each.queue is queue), key=shortest_first)
            request = lane.head
            lane.seconds = self.runtimes.duration_of(request)
            outcome = self._barred(request) or self.planner.borrow(request, loans, lane.seconds)
            if not isinstance(outcome, Paused):
                self.planner.finish(request)
            if not isinstance(outcome, Blocked):
                parking.would_borrow.update(candidates)
                parking.may_lend = True
                return outcome if isinstance(outcome, Paused) else request
            del candidates[lane]
        return None

    def expect(self, hold: Hold, expected: Outlook) -> None:
        """Record when a hold's room will be free. Until then it can be lent."""
        before, now = hold.outlook, self.timers.now
        hold.borrowers = {pod: loan for pod, loan in hold.borrowers.items() if pod.host}
        late = [pod for pod, loan in hold.borrowers.items() if now >= loan.promised]
        if before.until <= now:
            late += (end.pod for end in before.awaited)
        hold.overran.update(
            pod.submission.identity.user
            for pod in late
            if pod.state is BOUND and self.runtimes.overrun_step(pod, now)
        )
        self.holds.expect(hold, expected, lends=self.settings.options.backfill is not Backfill.OFF)
        due = [expected.until] if expected.until > now else []
        if (margin := self.settings.options.overrun_margin) is not None:
            due += self._recall(hold, margin)
        if due:
            self.timers.set(Due.HOLD_DUE, hold, min(due))
        if expected.until > now:
            self.parking.open_loans(hold.members.values())

    def note_start(self, request: Request) -> None:
        """A gang can await the node of a request that ends in time, and leave an idle one free."""
        gangs = [it for it in self.holds.of_gangs if it in self.holds.lenders]
        if gangs and self.parking.borrowing:
            end = self.timers.now + self.runtimes.duration_of(request)
            self.line.wake(hold.owner for hold in gangs if end <= hold.outlook.until)

    def retime(self, hold: Hold) -> None:
        """Look at the ends that a hold awaits again, and leave it where it is."""
        timeline, blockers = self.planner.timeline, hold.outlook.blockers
        self.expect(
            hold, outlook(timeline, hold.owner, hold.members, hold.needs, blockers, self.timers.now)
        )

    def _recall(self, hold: Hold, margin: float) -> list[float]:
        """Evict the overdue borrowers that a hold waits for. Return when others would be due."""
        loans = {end.pod: hold.borrowers.get(end.pod) for end in hold.outlook.awaited}
        due = {
            pod: max(loan.end + margin, loan.promised, shielded_until(pod))
            for pod, loan in loans.items()
            if loan and pod.state is BOUND and not pod.leaving
        }
        for pod, when in due.items():
            if when <= self.timers.now and pod.spec.limit is None:
                del hold.borrowers[pod]
                cause = f"Evicted, as it overran on room borrowed from {title_of(hold.owner)}"
                self.disposal.evict(Eviction([pod], cause, by=hold.owner.spec))
        return [when for when in due.values() if when > self.timers.now]

    def _barred(self, request: Request) -> Blocked | None:
        return self.pod_groups.barred(request.gang) if isinstance(request, GangRequest) else None

    def _candidates(self, loans: Loans) -> dict[Lane, None]:
        parking, now = self.parking, self.timers.now
        lanes = parking.room.could_borrow(loans, now, parking.would_borrow, parking.lendable)
        for hold in loans.holds:
            for quota in hold.needs if hold.keeps_quota else ():
                lanes += (
                    lane
                    for lane in parking.kept_from(quota)
                    if now + lane.seconds <= hold.outlook.until
                    or loans.spares_quota(hold, quota, lane.head.spec.request)
                )
        alone = self.line.lane_of(loans.holds[0].owner) if len(loans.holds) == 1 else None
        return {it: None for it in lanes if it.wait and it.wait.may_borrow and it is not alone}

    def _follow_predictor(self) -> None:
        """Estimate a few of the parked lanes afresh, so that a deep line costs no more."""
        lanes, version = self.parking.borrowing, self.runtimes.predictor.version
        if version != self._learnt:
            self._learnt, self._outdated = version, len(lanes)
        most = _ESTIMATES_PER_ROUND if len(lanes) < _SHORT_LINE else _ESTIMATES_PER_ROUND // 8
        for _ in range(min(self._outdated, len(lanes), most)):
            self._outdated -= 1
            lanes.move_to_end(lane := next(iter(lanes)))
            self.parking.estimate(lane, self.runtimes.duration_of(lane.head))
