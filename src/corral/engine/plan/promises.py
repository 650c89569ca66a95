"""Whether preemptors, charged on top of their victims, fit now or will once those have left."""

from collections.abc import Iterable

from corral.engine.plan import laws
from corral.engine.plan.search import SMALL_REQUEST
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import NOMINATED, TrackedPod
from corral.engine.state.queues.queue import Queue
from corral.model.resources import total


class Promise:
    """One charged pod, or the members of a gang. No method leaves a change in the ledger."""

    def __init__(self, cluster: Cluster, ledger: Ledger, pods: Iterable[TrackedPod]) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._pods = dict.fromkeys(pods)
        self._accounts = dict.fromkeys(pod.owner.account for pod in self._pods)
        self._nothing_more = {name: 0 for pod in self._pods for name in pod.bill}
        self._wary = [pod for pod in self._pods if self._fit(pod).looks_beyond_its_node]
        self.hosts = dict.fromkeys(pod.place for pod in self._pods)

    def is_due(self, others: Iterable[TrackedPod]) -> bool:
        """Whether the pods fit beside all that is really there.

        `others` have promises too. They lose nothing if these go first, as each is owed room
        beyond all the rest.
        """
        ledger = self._ledger
        quotas = dict.fromkeys(each for account in self._accounts for each in account.limited)
        if overdrawn := [each for each in quotas if each.shortfall(self._nothing_more)]:
            rivals = [pod for pod in others if self._is_rival(pod)]
            for quota in overdrawn:
                idle = total(pod.bill for pod in rivals if quota in pod.owner.account.limited)
                gaps = quota.shortfall(self._nothing_more)
                if any(gap > idle.get(name, 0) for name, gap in gaps.items()):
                    return False
        with ledger.trial():
            for pod in [each for host in self.hosts for each in host.pods if self._is_rival(each)]:
                ledger.release(pod)
            return self._pass(self._pods)

    def awaited_hosts(self) -> list[Host] | None:
        """Return the hosts that pods must leave for this to be due. None if that won't do."""
        if not self._within_quotas():
            return None
        nearby = [pod for host in self.hosts for pod in host.pods]
        for pod in self._wary:
            with self._ledger.trial():
                host = pod.place
                self._ledger.release(pod)
                nearby += self._fit(pod).neighbours(host)
        leaving = [pod for pod in dict.fromkeys(nearby) if pod.will_leave]
        awaited = list(self.hosts | dict.fromkeys(pod.place for pod in leaving))
        with self._ledger.trial():
            for pod in leaving:
                self._ledger.release(pod)
            return awaited if self._pass(self._pods) else None

    def has_its_peers(self) -> bool:
        """Whether no member's victim was a pod that another member must run beside."""
        return not any(it.spec.constraints.affinity for it in self._pods) or self._pass(self._pods)

    def holds_with(self, ceilings: laws.Ceilings, spared: TrackedPod) -> bool:
        """Whether a plan still works, and is lawful, now that one victim is charged again."""
        if laws.overruns(ceilings, self._nothing_more):
            return False
        if len(self._pods) <= SMALL_REQUEST or spared.spec.constraints.anti_affinity:
            return self._pass(self._pods)
        beside = [pod for pod in spared.place.pods if pod in self._pods]
        return self._pass(beside) and self._pass(self._wary)

    def _within_quotas(self) -> bool:
        """What leaving pods hold counts as free in the quotas that preemption may free."""
        return not any(
            laws.overruns([(quota, quota.max)], self._nothing_more)
            if isinstance(quota, Queue) or account.queue.properties.preempts_within
            else quota.shortfall(self._nothing_more)
            for account in self._accounts
            for quota in account.limited
        )

    def _pass(self, pods: Iterable[TrackedPod]) -> bool:
        """Place pods again, in the order of their plan: affinity and spread depend on that."""
        places = [(pod, pod.place, pod.allocations) for pod in pods]
        with self._ledger.trial():
            for pod, _, _ in places:
                self._ledger.release(pod)
            for pod, host, allocations in places:
                if not self._fit(pod).allows(host):
                    return False
                self._ledger.charge(pod, host, assumed=allocations)
        return True

    def _fit(self, pod: TrackedPod) -> Fit:
        """Never kept, as a `Fit` overlooks the anti-affinity of pods that come after it."""
        return Fit(self._cluster, pod.spec)

    def _is_rival(self, pod: TrackedPod) -> bool:
        return pod.state is NOMINATED and pod.tenant is not None and pod not in self._pods
