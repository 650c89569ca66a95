"""Held room that a request may borrow: it will be gone in time, or the holder can spare it."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from corral.engine.plan.free_room import FreeRoom
from corral.engine.plan.outcomes import Move, Plan
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.holds import Hold, Holds, Loan
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Column, Host, Mask
from corral.engine.state.nodes.tally import Counts, NodeSums
from corral.engine.state.pods import Request, TrackedPod
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.timeline import Timeline
from corral.model.resources import Amounts, total


class Loans:
    """What the holds can lend as things stand, with one entry for each node that they hold."""

    def __init__(self, cluster: Cluster, ledger: Ledger, holds: Holds, timeline: Timeline) -> None:
        timeline.catch_up()
        self._nodes, self._ledger, self._timeline = cluster.nodes, ledger, timeline
        self.holds = [hold for hold in holds.lenders if hold.outlook.until > holds.now]
        until: dict[Host, float] = {}
        unsure: list[int] = []
        for hold in self.holds:
            for host in hold.members.values():
                until[host] = min(hold.outlook.until, until.get(host, np.inf))
            if not hold.can_spare:
                unsure += (host.row for host in hold.members.values())
        self.rows = np.array([host.row for host in until], dtype=np.intp)
        self.until = np.array(list(until.values()))
        self._ended = (timeline.times[self.rows] <= self.until[:, None]).sum(axis=1) - 1
        if unsure:
            self._ended[np.isin(self.rows, unsure)] = 0

    def idle(self, resource: str) -> Counts:
        """Return what a request may use if it ends by `until`."""
        return self.idle_everywhere(resource)[self.rows]

    def idle_everywhere(self, resource: str) -> Counts:
        return self._nodes.free(resource) + self._ledger.held.column(resource, self._nodes.size)

    def spare(self, resource: str) -> Counts:
        """Return what will be left even once the holders have started."""
        freed = self._timeline.freed(resource)[self.rows, self._ended]
        spare: Counts = self._nodes.free(resource)[self.rows] + freed
        return spare

    def spares_quota(self, hold: Hold, quota: Quota, need: Amounts) -> bool:
        if hold.outlook.start is None or quota not in hold.owner.owner.account.limited:
            return False
        ends = self._timeline.ends_under(quota, hold.owner.owner.app.queue)
        back = total(end.pod.bill for end in ends if end.when <= hold.outlook.until)
        return all(gap <= back.get(it, 0) for it, gap in quota.shortfall(need, quota.kept).items())


class LentRoom(FreeRoom):
    """A lender's members make way during the search, and are then put back on top."""

    def __init__(
        self, cluster: Cluster, ledger: Ledger, holds: Holds, request: Request,
        loans: Loans, seconds: float,
    ) -> None:  # fmt: skip
        super().__init__(cluster, ledger, holds, request)
        self._loans = loans
        self._seconds = seconds
        self._taken = NodeSums()
        outranked = set(holds.lesser(request))
        self.lenders = [it for it in loans.holds if it is not request.hold and it not in outranked]
        self.in_time = {
            hold
            for hold in self.lenders
            if holds.now + seconds <= hold.outlook.until
            and all(hold.trusts(batch[0]) for batch in request.batches)
        }
        self._must_spare = np.zeros(cluster.nodes.size, dtype=np.bool_)
        for hold in self.lenders:
            if hold not in self.in_time:
                self._must_spare[[host.row for host in hold.members.values()]] = True
        # A pod that stays could shut the holder out by a rule, whatever room it leaves.
        rules = [batch[0].spec.constraints for batch in request.batches]
        may_stay = not any(
            it.anti_affinity or it.ports or it.claims or it.devices or it.gpu_shares for it in rules
        )
        self._spare: dict[str, Counts] = {}
        for name in request.spec.request:
            column = self._spare[name] = cluster.nodes.free(name).astype(float)
            if may_stay:
                column[loans.rows] = loans.spare(name)

    @cached_property
    def lesser(self) -> dict[Host, list[TrackedPod]]:
        return self._by_host([*self.holds.lesser(self.request), *self.lenders])

    def lends_quota(self, hold: Hold, quota: Quota, need: Amounts) -> bool:
        is_lender = hold in self.lenders
        return hold in self.in_time or (is_lender and self._loans.spares_quota(hold, quota, need))

    def free(self, resource: str) -> Column | Counts:
        free = super().free(resource)
        spare = self._spare[resource] - self._taken.column(resource, len(free))
        return np.where(self._must_spare, np.minimum(free, spare), free)

    def moves(
        self, pod: TrackedPod, fit: Fit, among: Mask | None, tightest: bool
    ) -> Iterator[Move]:
        roomy = fit.static.copy() if among is None else fit.static & among
        for resource, amount in pod.spec.request.items():
            roomy &= self.free(resource) >= amount
        return super().moves(pod, fit, roomy, tightest)

    def make(self, move: Move) -> None:
        super().make(move)
        self._taken.shift(move.host.row, move.pod.spec.request, 1)

    def unmake(self, move: Move) -> None:
        super().unmake(move)
        self._taken.shift(move.host.row, move.pod.spec.request, -1)

    def settle(self, plan: Plan) -> None:
        """Give the lenders back their charges, once a plan has been kept."""
        now = self.holds.now
        for pod in plan.displaced:
            if (hold := pod.hold) is not None and hold in self.lenders:
                self.ledger.charge(pod, hold.members[pod], room_only=True)
        for hold in self.in_time:
            hosts = set(hold.members.values())
            quotas = (it for it in self.request.owner.account.limited if it in hold.needs)
            has_its_quota = hold.keeps_quota and any(quotas)
            loan = Loan(now, now + self._seconds, hold.outlook.until)
            hold.borrowers.update(
                (pod, loan) for pod, host in plan.hosts.items() if has_its_quota or host in hosts
            )
