"""The decision loop: take the first lane in the line, and start its first request or park it.

Every request goes the same way. It takes free room if there is any; otherwise it preempts if it
may; otherwise it holds room if it may; and then it waits for a change that could help.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

from corral.engine.execute.binder import Binder
from corral.engine.line.lanes import Lane
from corral.engine.line.line import Line
from corral.engine.line.overtaking import Overtaking
from corral.engine.line.parking import Parking
from corral.engine.plan.outcomes import Blocked, Paused
from corral.engine.plan.planner import Planner
from corral.engine.reasons import HeldQuota, NoQuota, NoRoom, Undecided
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import GangRequest, Vacancy
from corral.engine.state.holds import PROMISED, SOFT, Holds
from corral.engine.state.ledger import Ledger
from corral.engine.state.pods import HELD, Request, TrackedPod
from corral.engine.state.queues.queue import Queue
from corral.engine.step.gangs import Gangs
from corral.engine.step.lending import Lending
from corral.engine.step.nominations import Nominations
from corral.engine.step.preempting import Preempting
from corral.engine.step.replacement import Replacement
from corral.engine.step.reserving import Reserving
from corral.engine.step.turns import Turns
from corral.engine.step.waiting import Waiting

EFFORT_PER_STEP = 256
"""In ordinary placements, which take about 50 µs each."""
LONG_SEARCH = 100
EFFORT_IN_TURN = 3000
"""Long searches that start nothing keep the line waiting for so much effort.

After that, the queues that they came from get one try a step, and all others go past.
"""
HOSTS_PER_STEP = 256
"""The timeline may lag by so many, which keeps both plans and forecasts short."""


@dataclass(eq=False)
class Dispatcher:
    cluster: Cluster
    ledger: Ledger
    holds: Holds
    planner: Planner
    line: Line
    parking: Parking
    overtaking: Overtaking
    binder: Binder
    waiting: Waiting
    preempting: Preempting
    reserving: Reserving
    turns: Turns
    replacement: Replacement
    nominations: Nominations
    gangs: Gangs
    lending: Lending
    _searched: Counter[Queue] = field(default_factory=Counter)
    """The effort of each queue's long searches, since nothing was last left to decide."""

    def run(self) -> bool:
        """Decide for one step. Return whether there is more to decide at once."""
        has_more = self._run()
        has_more |= self.line.bring_back()
        if not (has_more or self.binder.outbox.congested):
            self.planner.finish()
            self._searched.clear()
        return has_more

    def _run(self) -> bool:
        ledger, outbox = self.ledger, self.binder.outbox
        ledger.effort, has_searched = 0, False
        while ledger.effort < EFFORT_PER_STEP:
            if outbox.congested:
                return False  # The answers to the writes will start the next step.
            if not self.gangs.settle() or (self.parking.busy and not self.line.recall()):
                return True
            if (lane := self.line.first()) is not None:
                searched = self._searched
                is_slow = lane.queue in searched and searched.total() > EFFORT_IN_TURN
                if is_slow and has_searched:
                    self.line.set_aside(lane)
                    ledger.effort += 1
                    continue
                before = ledger.effort
                is_paused = self._serve(lane)
                if is_slow and (is_paused or ledger.effort - before >= LONG_SEARCH):
                    ledger.effort, has_searched = before, True
                elif is_paused:
                    return True
            elif self.parking.busy:
                pass
            elif not self.parking.may_lend:
                return False
            elif self._lend() is not None:
                return True
            ledger.effort += 1
        return True

    def catch_up(self) -> bool:
        """Read some nodes into the timeline, if it lags far. Return whether it still does."""
        lags = len(self.ledger.changed) > HOSTS_PER_STEP
        return lags and self.planner.timeline.catch_up(HOSTS_PER_STEP)

    def settle_displaced(self) -> None:
        """Tell the holders whose room a more entitled request has taken."""
        while self.holds.lifted:
            pod, _ = self.holds.lifted.popitem()
            if pod.host is not None or (hold := pod.hold) is None:
                continue
            if pod.tenant is None:
                self.nominations.forget(pod.spec.uid)
            elif hold.owner is pod or hold.strength is PROMISED:
                self.binder.requeue(pod, "a more entitled pod took its room")
            else:
                self.holds.drop(pod)
                self.line.wake([hold.owner])

    def _serve(self, lane: Lane) -> bool:
        """Try a lane's first request. Return whether its search has paused."""
        request, before = lane.head, self.ledger.effort
        is_paused = self._attempt(lane) is not None
        spent = self.ledger.effort - before
        is_promised = request.hold is not None and request.hold.strength is PROMISED
        if spent >= LONG_SEARCH and request in self.line.cohort_of and not is_promised:
            self._searched[lane.queue] += spent
        if not is_paused:
            if self.planner.is_busy:
                self.planner.finish(request)
            self.settle_displaced()
        return is_paused

    def _lend(self) -> Paused | None:
        self.ledger.effort += 4
        if isinstance(borrower := self.lending.lend(), Paused):
            return borrower
        if borrower is not None:
            self._start(borrower)
        self.settle_displaced()
        return None

    def _attempt(self, lane: Lane) -> Paused | None:
        request, fit = lane.head, None
        if isinstance(request, TrackedPod):
            if self._is_misfiled(request, lane):
                self.line.refile(request)
                return None
            if request.role is not None and self.replacement.attempt(lane, request):
                return None
            if isinstance(request, Vacancy):
                if self.gangs.vacancies.stay(lane, request):
                    return None
                return self._wait(lane, request, Blocked(NoRoom()))
            fit = self._fit(lane, request)
        elif isinstance(request, GangRequest) and self.turns.passes_on(request):
            return None
        elif isinstance(request, GangRequest) and (blocked := self.gangs.barred(request.gang)):
            return self._wait(lane, request, blocked)
        outcome = self.planner.place(request, fit)
        if outcome is None:
            self._start(request)
            return None
        return outcome if isinstance(outcome, Paused) else self._wait(lane, request, outcome)

    def _start(self, request: Request) -> None:
        """Move on with a request that is charged to room which nobody else uses."""
        if self.holds.all or self.holds.stalled:
            self._note_start(request)
            self.binder.end_hold(request, keep_charges=True)
            self.holds.stalled.pop(request, None)
        if isinstance(request, GangRequest):
            if self.parking.count and request.batches:
                self.overtaking.note_placement(request.batches[0][0])
            self.gangs.start(request)
            return
        assert isinstance(request, TrackedPod)
        if self.parking.count:
            self.overtaking.note_placement(request)
        if request.virtual and request.role is not None:
            self.line.remove(request)
            self.binder.lifecycle.move(request, HELD, request.place.name)
            self.binder.roster.mark(request.role.gang)
        else:
            self.binder.start(request)

    def _note_start(self, request: Request) -> None:
        if (hold := request.hold) is not None and hold.strength is SOFT:
            self.holds.note_start(hold)
            # The pods that came and went on these nodes say nothing of this one.
            rows = [host.row for host in hold.members.values()]
            self.cluster.nodes.last_departure[rows] = -math.inf
        self.lending.note_start(request)

    def _wait(self, lane: Lane, request: Request, blocked: Blocked) -> Paused | None:
        self.ledger.effort += 2
        if isinstance(blocked.reason, Undecided):  # It keeps whatever it holds meanwhile.
            self.waiting.park(lane, request, blocked)
            return None
        lacks_room = isinstance(blocked.reason, NoRoom | NoQuota | HeldQuota)
        if request.hold is not None and request.hold.strength is PROMISED:
            if lacks_room and self.preempting.is_due(request.hold):
                self._start(request)
            else:
                self.preempting.keep_waiting(lane, request.hold, is_hopeful=lacks_room)
            return None
        if not lacks_room or isinstance(request, Vacancy):
            self.preempting.forget(lane)
        elif outcome := self.preempting.attempt(lane):
            return outcome if isinstance(outcome, Paused) else None
        if self.catch_up():
            return Paused(request)
        if isinstance(request, GangRequest):
            held = self.turns.attempt(lane, request, blocked)
        else:
            assert isinstance(request, TrackedPod)
            held = self.reserving.attempt(lane, request, blocked)
        if isinstance(held, Paused):
            return held
        if held is not None:
            self.waiting.park(lane, request, held)
        return None

    def _is_misfiled(self, pod: TrackedPod, lane: Lane) -> bool:
        if pod.urgent and pod.role is not None and pod.role.surplus >= 0:
            if pod.hold is not None and pod.hold.strength is not PROMISED:
                self.binder.end_hold(pod)
            pod.urgent, pod.claim = False, None
            return True
        # A new anti-affinity term can set it apart from its lane.
        return bool(self.cluster.peers.term_counts) and self.line.key(pod) != lane.key

    def _fit(self, lane: Lane, pod: TrackedPod) -> Fit:
        """A lane's pods share one `Fit` while it depends on nothing that tells them apart."""
        cluster, fit = self.cluster, lane.fit
        if cluster.peers.term_counts:
            return Fit(cluster, pod.spec)
        if (
            fit is None
            or fit.others
            or fit.nodes_version != cluster.nodes.version
            or fit.pod.namespace != pod.spec.namespace  # Soft spread counts by namespace.
        ):
            fit = lane.fit = Fit(cluster, pod.spec)
        return fit
