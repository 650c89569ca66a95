"""Whether preemptors, charged on top of their victims, fit now or will once those have left."""

from collections.abc import Iterable

from corral.engine.plan import laws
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
        self._nothing_more = {name: 0 for pod in self._pods for name in pod.spec.request}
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
                idle = total(
                    pod.spec.request for pod in rivals if quota in pod.owner.account.limited
                )
                gaps = quota.shortfall(self._nothing_more)
                if any(gap > idle.get(name, 0) for name, gap in gaps.items()):
                    return False
        for host in self.hosts:
            with ledger.trial():
                for pod in [each for each in host.pods if self._is_rival(each)]:
                    ledger.release(pod)
                if not self._passes_on(host):
                    return False
        return True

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
            return awaited if all(map(self._passes, self._pods)) else None

    def has_its_peers(self) -> bool:
        """Whether no member's victim was a pod that another member must run beside."""
        return all(self._passes(pod) for pod in self._pods if pod.spec.constraints.affinity)

    def holds_with(self, spared: TrackedPod) -> bool:
        """Whether a plan still works, and is lawful, now that one victim is charged again."""
        concerned = self._pods if spared.spec.constraints.anti_affinity else self._wary
        return (
            self._passes_on(spared.place)
            and not any(
                laws.overruns(laws.ceilings(account.queue), self._nothing_more)
                for account in self._accounts
            )
            and all(map(self._passes, concerned))
        )

    def _within_quotas(self) -> bool:
        """A queue's quota that leaving pods still hold counts as free. A user's never does."""
        return not any(
            laws.overruns([(quota, quota.max)], self._nothing_more)
            if isinstance(quota, Queue)
            else quota.shortfall(self._nothing_more)
            for account in self._accounts
            for quota in account.limited
        )

    def _passes_on(self, host: Host) -> bool:
        return all(map(self._passes, [pod for pod in host.pods if pod in self._pods]))

    def _passes(self, pod: TrackedPod) -> bool:
        host = pod.place
        with self._ledger.trial():
            self._ledger.release(pod)
            return self._fit(pod).allows(host)

    def _fit(self, pod: TrackedPod) -> Fit:
        """Never kept, as a `Fit` overlooks the anti-affinity of pods that come after it."""
        return Fit(self._cluster, pod.spec)

    def _is_rival(self, pod: TrackedPod) -> bool:
        return pod.state is NOMINATED and pod.tenant is not None and pod not in self._pods
