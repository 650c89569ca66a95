"""Parking a request on exactly the changes that could help it."""

import math
from dataclasses import dataclass

import numpy as np

from corral.engine.line.lanes import Lane, Wait
from corral.engine.line.line import Line
from corral.engine.line.waitlist import Want
from corral.engine.plan import counting
from corral.engine.plan.outcomes import Blocked
from corral.engine.reasons import (
    BehindGang,
    DeviceProblem,
    HeldQuota,
    MinResources,
    NoRoom,
    NoSlot,
    Stopped,
    Undecided,
    Unsupported,
    VolumeProblem,
)
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import GangRequest
from corral.engine.state.holds import Holds
from corral.engine.state.pods import Batches, Request, TrackedPod
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.runtimes import Runtimes
from corral.engine.state.signals import Change, Topic
from corral.model.resources import Amounts


@dataclass(eq=False)
class Waiting:
    cluster: Cluster
    holds: Holds
    runtimes: Runtimes
    line: Line

    def park(
        self, lane: Lane, request: Request, blocked: Blocked, need: Amounts | None = None
    ) -> None:
        """`need` is given for a member that has part of its room in a placeholder."""
        topics: list[Topic] = list(blocked.retry_on)
        reason, quota, hold = blocked.reason, blocked.quota, request.hold
        may_borrow = need is None and isinstance(reason, NoRoom | HeldQuota | BehindGang)
        want = Want(_smallest(request.batches) if need is None else need)
        if hold is not None:
            topics += hold.members.values()
            if self.holds.is_watchful(hold):
                topics.append(Change.EXPECTED_ENDS)
        if isinstance(request, TrackedPod):
            may_borrow &= not request.virtual
            topics += [request.role] if request.urgent and request.role else []
        is_kept = isinstance(reason, HeldQuota)
        if isinstance(request, GangRequest):
            if isinstance(reason, BehindGang) and quota is not None:
                want = Want(request.needs[quota])
                is_kept = self.holds.keeping(request, quota, want.request) is not None
            else:
                topics += self._gang_topics(request, blocked)
                if not isinstance(reason, NoSlot | BehindGang):
                    quota = self._quota_for_one(lane, request, blocked, want.request)
                    topics += [it for it in request.needs if it.max and it is not quota]
        if isinstance(
            reason, Unsupported | VolumeProblem | DeviceProblem | Undecided | MinResources | Stopped
        ):
            quota = None
        elif quota is None:
            want = self._room(request, blocked, want.request, topics)
        # Taking a hold, or losing one, moves a request to another lane.
        filed = self.line.refile(request)
        if filed.wait is None and (filed is lane or filed.head is request):
            filed.seconds = self.runtimes.duration_of(request) if may_borrow else math.inf
            on_room = want.useful is not None
            wait = Wait(reason, tuple(dict.fromkeys(topics)), quota, on_room, is_kept, may_borrow)
            self.line.park(filed, wait, want)

    def _quota_for_one(
        self, lane: Lane, request: GangRequest, blocked: Blocked, need: Amounts
    ) -> Quota | None:
        """Return a quota that has no room even for the smallest member of a gang."""
        shared = [
            it for it in lane.account.limited if request.needs.get(it) == request.spec.request
        ]
        quota = blocked.quota
        beside = quota.kept if quota and isinstance(blocked.reason, HeldQuota) else {}
        if quota in shared and quota and quota.shortfall(need, beside):
            return quota
        return next((each for each in shared if each.shortfall(need)), None)

    def _room(self, request: Request, blocked: Blocked, need: Amounts, topics: list[Topic]) -> Want:
        """Say what room would help, and add the other changes that could to `topics`."""
        nodes, is_eager = self.cluster.nodes, not isinstance(blocked.reason, BehindGang)
        is_counted = (
            isinstance(request, GangRequest)
            and request.hold is None
            and (len(request.batches) == 1 or not is_eager)
            and not self.holds.lesser(request)
        )
        useful, scarcest = np.zeros(nodes.size, dtype=np.bool_), Want(need)
        for batch in request.batches:
            fit = Fit(self.cluster, batch[0].spec)
            mask, own = fit.prospects()
            useful |= mask
            topics += own
            if is_counted:
                kind = counting.Kind(fit, len(batch), counting.copies_by_node(fit, nodes.free))
                if (lacking := kind.size - counting.placeable(kind)) > scarcest.lacking:
                    scarcest = _counted(kind, lacking, is_eager)
        return scarcest if scarcest.lacking else Want(need, useful)

    def _gang_topics(self, request: GangRequest, blocked: Blocked) -> list[Topic]:
        if isinstance(blocked.reason, NoSlot):  # Any of its applications can gain a slot.
            return [pod.owner.app for batch in request.batches for pod in batch]
        is_tied = any(batch[0].spec.uid in self.cluster.ties for batch in request.batches)
        return (
            [Change.NODES, Change.NODE_LABELS] if request.hold else [Change.NODE_LABELS] * is_tied
        )


def _counted(kind: counting.Kind, lacking: int, is_eager: bool) -> Want:
    fit, nodes = kind.fit, kind.fit.cluster.nodes
    keys = [key for each in fit.others for key in each.one_per()]
    is_one_per_node = bool(keys) and all(nodes.label(key).span > nodes.count for key in keys)
    is_confined = any(each.eviction_helps is EvictionHelps.NEVER for each in fit.others)
    is_exact = (is_one_per_node or not keys) and not is_confined
    per_node = 1 if is_one_per_node else math.inf
    domains = next((it for each in fit.others for it in each.all_in_one()), None)
    together = None if domains is None else (domains, kind.size)
    return Want(fit.pod.request, fit.passing(), lacking, per_node, is_exact, is_eager, together)


def _smallest(batches: Batches) -> Amounts:
    """Return what every one of these pods needs at least."""
    requests = [batch[0].spec.request for batch in batches]
    if len(requests) < 2:
        return requests[0] if requests else {}
    least = {name: min(each.get(name, 0) for each in requests) for name in requests[0]}
    return {name: amount for name, amount in least.items() if amount}
