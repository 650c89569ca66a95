"""When a request preempts, and how it then gets its room.

A preemptor takes a promised hold at once, on top of its victims, so the room that they free is
its alone. It starts when it fits for real, there or anywhere else.
"""

from dataclasses import dataclass
from functools import lru_cache

from corral.engine.allocators.devices.devices import Devices
from corral.engine.execute.binder import Binder
from corral.engine.execute.disposal import Disposal
from corral.engine.execute.evictions import Eviction
from corral.engine.execute.statuses import UNSCHEDULABLE
from corral.engine.line.lanes import Lane, Wait
from corral.engine.line.line import Line
from corral.engine.line.parking import Parking
from corral.engine.line.waitlist import Want
from corral.engine.plan import laws, rights
from corral.engine.plan.outcomes import Blocked, Paused, Plan, Way
from corral.engine.plan.planner import Planner
from corral.engine.plan.promises import Promise
from corral.engine.reasons import AwaitsVictims, Law, NoVictims, Unlawful
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import GangRequest, needs_of
from corral.engine.state.holds import PROMISED, Hold, Holds
from corral.engine.state.ledger import Ledger
from corral.engine.state.pods import NOMINATED, Request, TrackedPod
from corral.engine.state.queues.guarantees import staying
from corral.engine.state.queues.queue import Queue
from corral.engine.state.settings import Settings
from corral.engine.state.signals import Change, Topic
from corral.engine.state.timers import Due, Timers
from corral.model.pods import Condition

MIN_RETRY = 1.0
PAUSE_AFTER_BAD_PLAN = 30.0
_RETRY_PER_LANE = 5e-4
_RETRY_PER_SEARCH = 0.25


@dataclass(eq=False)
class Preempting:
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
    _seen_versions: tuple[int, int] = (0, 0)
    _searches: int = 0

    def forget(self, lane: Lane) -> None:
        """Follow a lane that waits for something that no eviction gives."""
        lane.no_victims = None
        self.parking.thwarted.pop(lane, None)

    def attempt(self, lane: Lane) -> bool | Paused:
        """Try to make room for one of a lane's requests. Return whether it now has a promise."""
        if (request := self._due(lane)) is None:
            return False
        self.ledger.effort += 50
        outcome = self.planner.plan(request, Way.EVICT)
        if isinstance(outcome, Paused):
            return outcome
        if request is not lane.head:
            self.planner.finish(request)
        if isinstance(outcome, Blocked):
            assert isinstance(outcome.reason, NoVictims)
            lane.no_victims, lane.search_after = outcome.reason, self.timers.now + MIN_RETRY
            self._thwart(lane)
            self._searches += 1
            return False
        self._commit(request, outcome)
        return True

    def is_due(self, hold: Hold) -> bool:
        """Whether a promise's pods fit where they are, with whoever is still there."""
        others = (pod for each in self.holds.promised for pod in each.members)
        return Promise(self.cluster, self.ledger, hold.members).is_due(others)

    def keep_waiting(self, lane: Lane, hold: Hold, *, is_hopeful: bool) -> None:
        """Park a preemptor if it will fit once those that are leaving have left. Or give up."""
        pods, eviction = list(hold.members), self.binder.evictions.of_hold[hold]
        hosts = None
        if is_hopeful and not eviction.has_failed:
            hosts = Promise(self.cluster, self.ledger, pods).awaited_hosts()
        if hosts is None:
            self._give_up(
                hold, is_bad_plan=hold.since == self.timers.now and not eviction.has_failed
            )
            return
        topics: list[Topic] = [eviction, Change.DEPARTURES, Change.NODE_LABELS]
        # To look at a whole gang again whenever one of its victims leaves would be quadratic.
        if len(pods) == 1 or not eviction.victims:
            topics += hosts
        if not eviction.victims:
            topics += (each for each in needs_of(hold.owner) if each.max)
        for pod in pods:
            message = f"it waits for preempted pods to leave node {pod.place.name}"
            self.binder.statuses.tell(pod, Condition(UNSCHEDULABLE, message), pod.place.name)
        useful, own_topics = Fit(self.cluster, pods[0].spec).prospects()
        wait = Wait(AwaitsVictims(), tuple(dict.fromkeys((*topics, *own_topics))), on_room=True)
        self.line.park(lane, wait, Want(pods[0].spec.request, useful))

    def watch_for_change(self) -> None:
        """Usage anywhere can make preemption lawful, so the thwarted are retried by the clock."""
        if self.parking.thwarted and self._versions != self._seen_versions:
            rest = len(self.parking.thwarted) * _RETRY_PER_LANE + self._searches * _RETRY_PER_SEARCH
            self.timers.start(Due.PREEMPTION_RETRIED, None, self.timers.now + max(MIN_RETRY, rest))

    def retry(self) -> None:
        self._seen_versions, self._searches = self._versions, 0
        left: dict[Queue, tuple[str, int, NoVictims]] = {}
        for lane, need in self.parking.thwarted.items():
            if (queue := lane.queue) not in left:
                amounts = [(most - staying(queue, it), it) for it, most in queue.guaranteed.items()]
                most, name = min(amounts, default=(0, ""))
                left[queue] = name, max(most, 0), _only(Unlawful(Law.PAST_GUARANTEE, queue.title))
            name, most, past = left[queue]
            if need.get(name, 0) > most and lane.no_victims is past:
                continue  # Most are still too large for what their guarantee has left.
            law = laws.disqualification(queue, need)
            if law and lane.no_victims == _only(law):
                continue  # That needs no look at the nodes.
            if not law and self.timers.is_set(Due.LANE_WAKES, lane):
                continue  # It may not search before then.
            if not (law := self._bar(lane)):
                self.parking.wake([lane])
            elif lane.wait and lane.no_victims != _only(law):
                lane.no_victims = _only(law)
                self.line.unreported[lane] = None

    @property
    def _versions(self) -> tuple[int, int]:
        return self.ledger.version, self.cluster.nodes.version

    def _due(self, lane: Lane) -> Request | None:
        """Return the request of a lane that may preempt now. Otherwise, record why none may."""
        request, leaf, now = lane.head, lane.queue, self.timers.now
        if law := self._bar(lane):
            lane.no_victims = _only(law)
            return None
        if not request.is_daemon:
            delay = leaf.properties.preemption_delay
            if request.spec.created + delay > now:
                heads = (cohort.requests.first() for cohort in lane.cohorts)
                request = min(heads, key=lambda each: (each.spec.created, each.serial))
            if request.spec.created + delay > now and not request.spec.nominated_node:
                lane.no_victims = _only(Unlawful(Law.DELAY, leaf.title))
                self.timers.set(Due.LANE_WAKES, lane, request.spec.created + delay)
                return None
        if now < lane.search_after:  # A lane that keeps waking must not search each time.
            self.timers.set(Due.LANE_WAKES, lane, lane.search_after)
            return None
        return request

    def _bar(self, lane: Lane) -> Unlawful | None:
        """Return the law in a lane's way. One with a guarantee is retried when usage changes."""
        request, enabled = lane.head, self.settings.partition.preemption
        may_ask = enabled and request.submission.may_preempt and not request.is_daemon
        leaf = lane.queue
        if may_ask and (
            leaf.properties.preempts_within
            or laws.is_guaranteed(leaf, self.cluster.limits.asked(request, leaf))
        ):
            self._thwart(lane)
        return rights.bar(request, self.cluster, self.holds, enabled=enabled)

    def _thwart(self, lane: Lane) -> None:
        if not self.parking.thwarted:
            self._seen_versions = self._versions
        self.parking.thwarted[lane] = self.cluster.limits.asked(lane.head, lane.queue)

    def _commit(self, request: Request, plan: Plan) -> None:
        self.line.remove(request)
        for pod in dict.fromkeys(plan.displaced):
            self.holds.lift(pod)
        hold = self.holds.take(request, PROMISED, plan.hosts)
        for pod, host in plan.hosts.items():
            self.binder.lifecycle.move(pod, NOMINATED, host.name)
        leaf = request.owner.app.queue
        who, why = "pod", f"whose {leaf.title} is under its guarantee"
        if all(pod.owner.app.queue is leaf for pod in plan.victims):
            why = f"which has a higher priority in {leaf.title}"
        if isinstance(request, GangRequest):
            who, request.urgent, request.gang.obstacle = f"{request.gang.title} with", True, None
        elif request.is_daemon:
            why = "which can run only on this node"
        self.line.add(request)
        self.disposal.evict(
            Eviction(plan.victims, f"Preempted by {who} {request.spec}, {why}", by=request.spec),
            hold,
        )
        # Only now is it known whose devices are about to be free.
        self.ledger.choose_again([pod for pod in plan.hosts if pod.allocations], Devices)

    def _give_up(self, hold: Hold, *, is_bad_plan: bool) -> None:
        request = hold.owner
        if isinstance(request, TrackedPod):
            cause = f"preemption on node {request.place.name} did not free its room"
            self.binder.requeue(request, cause)
        else:
            self.binder.end_hold(request)
        if is_bad_plan and (lane := self.line.lane_of(request)):  # It would only be made again.
            lane.search_after = self.timers.now + PAUSE_AFTER_BAD_PLAN


@lru_cache(maxsize=16384)
def _only(law: Unlawful) -> NoVictims:
    return NoVictims(frozenset({law}))
