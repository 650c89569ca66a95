"""A member takes its placeholder's room.

The placeholder is released and the member charged in one step, so no other pod can slip in between.
"""

from dataclasses import dataclass
from itertools import islice

from corral.engine.actions import PostEvent
from corral.engine.execute.binder import Binder
from corral.engine.execute.disposal import Disposal
from corral.engine.line.lanes import Lane
from corral.engine.plan.outcomes import Plan, Way
from corral.engine.plan.planner import Planner
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import Role, need_beyond_placeholder
from corral.engine.state.holds import Holds
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import HELD, WAITING, TrackedPod
from corral.engine.step.waiting import Waiting
from corral.model.resources import excess

MAX_MERGED = 16
"""The most placeholders that one member may use up, if it is larger than declared."""


@dataclass(eq=False)
class Replacement:
    cluster: Cluster
    ledger: Ledger
    holds: Holds
    planner: Planner
    binder: Binder
    disposal: Disposal
    waiting: Waiting

    def attempt(self, lane: Lane, member: TrackedPod) -> bool:
        """Return False if the member has no placeholder, and so goes the way of any pod."""
        role = member.role
        if role is None or member.placeholder or not any(role.open_placeholders()):
            return False
        is_one_short = role.surplus + len(role.placeholders) < 0
        if is_one_short and isinstance(self.planner.plan(member, Way.FREE), Plan):
            return False  # Its own placeholder may be gone already, and the rest are for others.
        if member.hold is not None:
            self.binder.requeue(member, "a placeholder has room for it")
            return True
        for each in role.open_placeholders():
            if self._may_cover(each, member) and self._swap_in_place(member, each):
                self._hand_over(member, role, {each: member.place})
                return True
        # Those of other members that have come are no longer needed to keep their places.
        arrived = (pod for pod in role.members if pod.state is WAITING)
        spare = zip(role.open_placeholders(), islice(arrived, MAX_MERGED), strict=False)
        released: dict[TrackedPod, Host] = {}
        with self.ledger.trial() as trial:
            for each, _ in list(spare):
                released[each] = each.place
                self.ledger.release(each)
                if not (blocked := self.planner.place_one(member, behind_holds=False)):
                    trial.commit()
                    break
        if blocked:
            hosts = [each.place for each in role.open_placeholders()]
            blocked = blocked._replace(retry_on=(*blocked.retry_on, role, *hosts))
            need = need_beyond_placeholder(member, len(released))
            self.waiting.park(lane, member, blocked, need)
        else:
            self._hand_over(member, role, released)
        return True

    def _may_cover(self, placeholder: TrackedPod, member: TrackedPod) -> bool:
        """Spare a member that is larger than declared a trial at each placeholder."""
        host, freed = placeholder.place, [placeholder, *dict(self.holds.on(placeholder.place))]
        return all(
            host.free(name) + sum(each.spec.request.get(name, 0) for each in freed) >= amount
            for name, amount in member.spec.request.items()
        )

    def _swap_in_place(self, member: TrackedPod, placeholder: TrackedPod) -> bool:
        host = placeholder.place
        self.ledger.effort += 1
        is_larger = bool(excess(member.spec.request, placeholder.spec.request))
        with self.ledger.trial() as trial:
            self.ledger.release(placeholder)
            if self.planner.barred(member, behind_holds=False):
                return False
            with self.ledger.trial() if is_larger else self.holds.ignored_on(host):
                if not Fit(self.cluster, member.spec).allows(host):
                    return False
            self.ledger.charge(member, host)
            trial.commit()
        return True

    def _hand_over(self, member: TrackedPod, role: Role, released: dict[TrackedPod, Host]) -> None:
        binder = self.binder
        role.replaced += 1
        binder.line.remove(member)
        whom = f"task group {role.name}" if role.gang.spec else f"it in {role.gang.title}"
        message = f"It takes the room that was held for {whom}"
        binder.outbox.post(
            PostEvent(member.spec, "GangScheduling", message, action="TaskGroupMatch")
        )
        binder.lifecycle.move(
            member, HELD, f"it replaces placeholder {next(iter(released)).spec.name}"
        )
        real = {each: host for each, host in released.items() if not each.virtual}
        binder.handovers.begin(member, real)
        for each in released:
            self.disposal.discard(each, f"{member.spec.name} replaces it")
        if not real:
            binder.start(member)
