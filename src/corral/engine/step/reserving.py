"""When a lone pod holds a node: once overtaken or boosted, or if its running gang needs it."""

import math
from dataclasses import dataclass

from corral.engine.execute.binder import Binder
from corral.engine.line.lanes import Lane
from corral.engine.line.line import Line
from corral.engine.line.parking import Parking
from corral.engine.plan.outcomes import Blocked, Plan, Way
from corral.engine.plan.planner import Planner
from corral.engine.reasons import HeldQuota, NoQuota, NoRoom
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.fit import Fit
from corral.engine.state.holds import SOFT, Hold, Holds
from corral.engine.state.nodes.table import Host, NodeTable
from corral.engine.state.pods import TrackedPod
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Due, Timers
from corral.engine.step.lending import Lending
from corral.model.resources import total

_HOPELESS_FOR = 30.0
_MAX_STALLED = 16


@dataclass(eq=False)
class Reserving:
    nodes: NodeTable
    holds: Holds
    settings: Settings
    timers: Timers
    planner: Planner
    line: Line
    parking: Parking
    binder: Binder
    lending: Lending

    def attempt(self, lane: Lane, pod: TrackedPod, blocked: Blocked) -> Blocked | None:
        """Take, keep or end a pod's hold. Return what it is to wait for, or None to try it anew."""
        is_overtaken, lane.is_overtaken = lane.is_overtaken, False
        lacks_node = isinstance(blocked.reason, NoRoom)
        if pod.urgent and pod.claim is None:
            pod.urgent = False  # It only had an earlier scheduler's nomination to take up.
            self.line.refile(pod)
            return None
        if lacks_node and not pod.virtual:
            self.line.note_miss(pod.owner.app)
        if pod.claim and (lacks_node or isinstance(blocked.reason, NoQuota | HeldQuota)):
            if self._is_needed(pod):
                self._hold(lane, pod, self.planner.plan(pod, Way.AWAIT))
        elif pod.hold is not None and not lacks_node:
            self.end(pod.hold)
            return None
        elif pod.hold is not None:
            self._improve(lane, pod, pod.hold)
        elif lacks_node and (is_overtaken or pod.priority > pod.spec.priority):
            self._reserve(lane, pod)
        return blocked

    def end(self, hold: Hold) -> None:
        assert isinstance(hold.owner, TrackedPod)
        self.binder.requeue(hold.owner, "its reservation ended")

    def expire(self, hold: Hold) -> None:
        """End a hold that has lasted too long. Its pod tries other nodes first from now on."""
        if (when := hold.last_expected_end + 1) > self.timers.now:
            self.timers.set(Due.HOLD_EXPIRES, hold, when)
            return
        tried = {**self.holds.stalled.get(hold.owner, {})}
        tried.update(dict.fromkeys(hold.members.values(), float("inf")))
        self.end(hold)
        self.holds.stalled[hold.owner] = dict(list(tried.items())[-_MAX_STALLED:])

    def review(self) -> None:
        """End the reservations that have been switched off, or whose quota others have used."""
        for hold in list(self.holds.reservations):
            account = hold.owner.owner.account
            is_barred = (account.limited or account.capped) and self.planner.barred(hold.owner)
            if is_barred or not self.settings.options.reservations:
                self.end(hold)

    def _improve(self, lane: Lane, pod: TrackedPod, hold: Hold) -> None:
        """Move a reservation only to a node that is known to be free sooner, or if it must."""
        before = hold.outlook.start or math.inf
        self.lending.retime(hold)
        is_late = (hold.outlook.start or math.inf) > before
        may_gain = self.planner.timeline.has_ends and (is_late or self.holds.is_watchful(hold))
        is_useless = not all(self._could_fit(pod, host) for host in hold.members.values())
        if not (may_gain or is_useless):
            return
        plan, start = self.planner.plan(pod, Way.AWAIT), hold.outlook.start or math.inf
        is_sooner = isinstance(plan, Plan) and (plan.outlook.start or math.inf) < start
        if is_sooner or is_useless:
            self._hold(lane, pod, plan)

    def _could_fit(self, pod: TrackedPod, host: Host) -> bool:
        """Whether a host would take a pod once all that can end there has."""
        lasting = total(it.spec.request for it in host.pods if it.is_lasting and it is not pod)
        rules = Fit(self.binder.cluster, pod.spec).others
        incurable = (each for each in rules if each.eviction_helps is EvictionHelps.NEVER)
        return all(each.allows(host) for each in incurable) and all(
            amount + lasting.get(name, 0) <= host.allocatable.get(name, 0)
            for name, amount in pod.spec.request.items()
        )

    def _is_needed(self, pod: TrackedPod) -> bool:
        """Of a role's waiting members, only as many hold room as it lacks."""
        if pod.role is None or pod.hold is not None:
            return True
        return sum(each.hold is not None for each in pod.role.members) < -pod.role.surplus

    def _reserve(self, lane: Lane, pod: TrackedPod) -> None:
        """At the limit on reservations, that ends a lesser pod's."""
        if not self.settings.options.reservations:
            return
        reservations, lesser = self.holds.reservations, None
        if len(reservations) >= self.holds.most_reservations(self.nodes.count):
            lesser = next(
                (it for it in reversed(self.holds.lesser(pod)) if it in reservations), None
            )
            if lesser is None:
                return
        plan = self.planner.plan(pod, Way.AWAIT)
        if self._hold(lane, pod, plan) and lesser and isinstance(plan, Plan) and not plan.displaced:
            self.end(lesser)

    def _hold(self, lane: Lane, pod: TrackedPod, plan: object) -> bool:
        if not isinstance(plan, Plan) or not (plan.hosts or pod.claim):
            lane.hold_after = self.timers.now + _HOPELESS_FOR
            if pod.hold is not None:
                self.binder.end_hold(pod)
            return False
        is_moving = pod.hold is None or pod.hold.members != plan.hosts
        for each in plan.displaced:
            self.holds.lift(each)
        hold = self.holds.take(pod, SOFT, plan.hosts)
        when = self.timers.now + self.settings.options.reservation_timeout
        self.timers.start(Due.HOLD_EXPIRES, hold, when)
        self.lending.expect(hold, plan.outlook)
        for host in plan.hosts.values() if is_moving else ():
            self.parking.offer(host)
        self.parking.hear()  # Before it parks, or the room that it has left would wake it again.
        return True
