"""What a shadow's engine does in place of deciding: it keeps its gangs true to the facts."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from corral.engine.actions import Action, ResolveGroups
from corral.engine.execute.outbox import Outbox, PendingWrite
from corral.engine.state.gangs import Gang, GangRequest, Phase
from corral.engine.state.pods import BOUND, WAITING
from corral.engine.step.gangs import Gangs


class ClosedOutbox(Outbox):
    """Drops all but the lookups of users' groups."""

    def queue(self, pending: PendingWrite) -> None:
        pass

    def post(self, action: Action) -> None:
        if isinstance(action, ResolveGroups):
            super().post(action)


@dataclass(eq=False)
class Following:
    gangs: Gangs
    _waiting: dict[Gang, None] = field(default_factory=dict)

    def settle(self) -> None:
        changed = self.gangs.roster.changed
        while changed:
            self._waiting.pop(gang := next(iter(changed)), None)
            if gang.phase is not Phase.ENDED:
                self._review(gang)
            del changed[gang]
        self.gangs.placeholders.settle()

    def requests(self) -> Iterator[GangRequest]:
        """Yield what the gangs that wait would ask for. None of it stands in the line."""
        gangs = self.gangs
        for gang in self._waiting:
            if (lead := gang.originator) and not gangs.pod_groups.absence(gang, gang.members()):
                request = gang.request = GangRequest(gang, lead)
                request.fill(lead, gangs.requests.batches(gangs.requests.lacking(gang)))
                barred, gang.request = gangs.barred(gang), None
                yield from () if barred else (request,)

    def _review(self, gang: Gang) -> None:
        gangs, binder = self.gangs, self.gangs.binder
        members, placeholders = gang.members(), gang.placeholders()
        roles = gang.all_roles
        awaits_retry = any(it.vacancies for it in roles) and any(it.finished for it in roles)
        if not (members or awaits_retry) and all(each.virtual for each in placeholders):
            gangs.disband(gang, "its gang has no members")
            return
        gangs.pod_groups.update(gang)
        gangs.runs.count(gang)
        gangs.requests.deal(gang)
        gangs.requests.tying.follow_gang(gang)
        gangs.vacancies.trim(gang)
        gang.originator = gang.originator or next(iter(members), None)
        gang.has_run |= any(pod.state is BOUND for pod in members)
        if gang.has_run or (placeholders and not (gang.is_short or gangs.requests.lacking(gang))):
            gang.phase = Phase.RUNNING
        for pod in (*members, *placeholders):
            if pod.state is WAITING and pod.role and pod.role.holds_back:
                binder.line.remove(pod)
                self._waiting[gang] = None
            elif pod.state is WAITING and pod not in binder.line.cohort_of:
                binder.enqueue(pod)
