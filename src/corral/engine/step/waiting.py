"""Parking a request on exactly the changes that could help it."""

from dataclasses import dataclass

import numpy as np

from corral.engine.line.lanes import Lane, Wait
from corral.engine.line.line import Line
from corral.engine.plan.outcomes import Blocked
from corral.engine.reasons import HeldQuota, MinResources, NoSlot, Unsupported, VolumeProblem
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import GangRequest
from corral.engine.state.pods import Batches, Request, TrackedPod
from corral.engine.state.signals import Change, Topic
from corral.model.resources import Amounts


@dataclass(eq=False)
class Waiting:
    cluster: Cluster
    line: Line

    def park(
        self, lane: Lane, request: Request, blocked: Blocked, need: Amounts | None = None
    ) -> None:
        """A gang waits for as much as its smallest member needs, since it may then hold that."""
        topics: list[Topic] = list(blocked.retry_on)
        reason, quota = blocked.reason, blocked.quota
        need = _smallest(request.batches) if need is None else need
        if request.hold is not None:
            topics += request.hold.members.values()
        if isinstance(request, TrackedPod) and request.urgent and request.role:
            topics.append(request.role)
        if isinstance(request, GangRequest):
            topics += self._gang_topics(request, blocked)
            if not isinstance(reason, NoSlot):
                shared = [
                    it
                    for it in lane.account.limited
                    if request.needs.get(it) == request.spec.request
                ]
                beside = quota.kept if quota and isinstance(reason, HeldQuota) else {}
                if quota not in shared or not (quota and quota.shortfall(need, beside)):
                    quota = next((each for each in shared if each.shortfall(need)), None)
                topics += [each for each in request.needs if each.max and each is not quota]
        useful = None
        if isinstance(reason, Unsupported | VolumeProblem | MinResources):
            quota = None
        elif quota is None:
            useful = np.zeros(self.cluster.nodes.size, dtype=np.bool_)
            for batch in request.batches:
                mask, own = Fit(self.cluster, batch[0].spec).prospects()
                useful |= mask
                topics += own
        # Taking a hold, or losing one, moves a request to another lane.
        filed = self.line.refile(request)
        if filed.wait is None and (filed is lane or filed.head is request):
            wait = Wait(reason, tuple(dict.fromkeys(topics)), quota, useful is not None)
            self.line.park(filed, wait, need, useful)

    def _gang_topics(self, request: GangRequest, blocked: Blocked) -> list[Topic]:
        if isinstance(blocked.reason, NoSlot):  # Any of its applications can gain a slot.
            return [pod.owner.app for batch in request.batches for pod in batch]
        return [Change.NODES, Change.NODE_LABELS] if request.hold else []


def _smallest(batches: Batches) -> Amounts:
    """Return what every one of these pods needs at least."""
    requests = [batch[0].spec.request for batch in batches]
    if len(requests) < 2:
        return requests[0] if requests else {}
    least = {name: min(each.get(name, 0) for each in requests) for name in requests[0]}
    return {name: amount for name, amount in least.items() if amount}
