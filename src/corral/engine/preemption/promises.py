"""Whether preemptors, charged on top of their victims, fit now or will once those have left."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from corral.engine.filters.fit import Fit
from corral.engine.nodes.table import Host
from corral.engine.pods import HELD, NOMINATED, TrackedPod
from corral.engine.preemption import laws
from corral.engine.preemption.neighbours import looks_beyond_its_node, neighbours
from corral.engine.queues.queue import Queue
from corral.model.resources import total

if TYPE_CHECKING:
    from corral.engine.world import World


class Promise:
    """One charged pod, or the members of a gang. No method leaves a change in the ledger."""

    def __init__(self, world: "World", pods: Iterable[TrackedPod]) -> None:
        self._world = world
        self._pods = dict.fromkeys(pods)
        self._accounts = dict.fromkeys(pod.owner.account for pod in self._pods)
        self._nothing_more = {name: 0 for pod in self._pods for name in pod.spec.request}
        self._wary = [pod for pod in self._pods if looks_beyond_its_node(self._fit(pod))]
        self.hosts = dict.fromkeys(pod.place for pod in self._pods)

    def is_due(self, others: Iterable[TrackedPod]) -> bool:
        """Whether the pods fit beside all that is really there.

        `others` have promises too. They lose nothing if these go first, as each is owed room
        beyond all the rest.
        """
        ledger = self._world.ledger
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
        world = self._world
        if not self._within_quotas():
            return None
        nearby = [pod for host in self.hosts for pod in host.pods]
        for pod in self._wary:
            with world.ledger.trial():
                host = pod.place
                world.ledger.release(pod)
                nearby += neighbours(self._fit(pod), host)
        leaving = [pod for pod in dict.fromkeys(nearby) if world.evictions.will_leave(pod)]
        awaited = list(self.hosts | dict.fromkeys(pod.place for pod in leaving))
        with world.ledger.trial():
            for pod in leaving:
                world.ledger.release(pod)
            return awaited if all(map(self._passes, self._pods)) else None

    def holds_with(self, spared: TrackedPod) -> bool:
        """Whether a plan still works, and is lawful, now that one victim is charged again."""
        concerned = self._pods if spared.spec.constraints.anti_affinity else self._wary
        return (
            self._passes_on(spared.place)
            and not any(
                self._world.evictions.overruns(laws.ceilings(account.queue), self._nothing_more)
                for account in self._accounts
            )
            and all(map(self._passes, concerned))
        )

    def _within_quotas(self) -> bool:
        """A queue's quota that leaving pods still hold counts as free. A user's never does."""
        return not any(
            self._world.evictions.overruns([(quota, quota.max)], self._nothing_more)
            if isinstance(quota, Queue)
            else quota.shortfall(self._nothing_more)
            for account in self._accounts
            for quota in account.limited
        )

    def _passes_on(self, host: Host) -> bool:
        return all(map(self._passes, [pod for pod in host.pods if pod in self._pods]))

    def _passes(self, pod: TrackedPod) -> bool:
        host = pod.place
        with self._world.ledger.trial():
            self._world.ledger.release(pod)
            return self._fit(pod).allows(host)

    def _fit(self, pod: TrackedPod) -> Fit:
        """Never kept, as a `Fit` overlooks the anti-affinity of pods that come after it."""
        return Fit(self._world.cluster, pod.spec)

    def _is_rival(self, pod: TrackedPod) -> bool:
        is_clearing = pod.state is HELD and pod.squad is not None and pod.squad.gang.is_clearing
        return (pod.state is NOMINATED or is_clearing) and pod not in self._pods
