"""Finding one pod a place, and parking its lane on whatever is in the way."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from corral.engine.filters.fit import Fit
from corral.engine.line.lanes import Lane
from corral.engine.pods import TrackedPod
from corral.engine.queues.quotas import Quota
from corral.engine.signals import Topic
from corral.engine.statuses import SKIPPED, UNSCHEDULABLE
from corral.model.pods import Condition
from corral.model.resources import Amounts, excess, total

if TYPE_CHECKING:
    from corral.engine.world import World


class Obstacle(NamedTuple):
    """No node and no quota would make a difference."""

    condition: Condition
    topics: Iterable[Topic] = ()


class NoSlot(NamedTuple):
    quota: Quota


class NoQuota(NamedTuple):
    quota: Quota


class NoNode(NamedTuple):
    fit: Fit


Blocked = Obstacle | NoSlot | NoQuota | NoNode


class Placer:
    def __init__(self, world: "World") -> None:
        self._world = world

    def obstacle(self, pod: TrackedPod) -> Obstacle | None:
        rules = pod.spec.constraints
        if rules.unsupported:
            return Obstacle(Condition(SKIPPED, rules.unsupported))
        if rules.claims and (found := self._world.cluster.storage.obstacle(pod.spec)):
            return Obstacle(Condition(UNSCHEDULABLE, found[0]), found[1])
        return None

    def barred(self, pod: TrackedPod) -> Obstacle | NoSlot | NoQuota | None:
        """Return what keeps an uncharged pod from even looking for a node."""
        tenant = pod.owner
        if obstacle := self.obstacle(pod):
            return obstacle
        if not tenant.has_slot and (quota := tenant.lacks_slot()):
            return NoSlot(quota)
        if quota := tenant.lacks_quota(pod.spec.request):
            return NoQuota(quota)
        return None

    def charge(
        self, pod: TrackedPod, *, prefer: str | None = None, tightest: bool = False
    ) -> Blocked | None:
        """Charge a pod to its best node, or change nothing and say what is in the way."""
        world = self._world
        if blocked := self.barred(pod):
            return blocked
        fit = self._fit(pod)
        host = world.cluster.nodes.hosts.get(prefer) if prefer else None
        if host is None or not fit.allows(host):
            host = fit.best(tightest=tightest) or world.yielding.clear_a_node(pod, fit)
        if host is None:
            return NoNode(fit)
        world.ledger.charge(pod, host)
        return None

    def _fit(self, pod: TrackedPod) -> Fit:
        """A lane's pods share one `Fit` while it depends on nothing that tells them apart."""
        cluster, cohort = self._world.cluster, pod.cohort
        if cohort is None or cluster.peers.stances:
            return Fit(cluster, pod.spec)
        fit = cohort.lane.fit
        if (
            fit is None
            or fit.others
            or fit.nodes_version != cluster.nodes.version
            or fit.pod.namespace != pod.spec.namespace  # Soft spread counts by namespace.
        ):
            fit = cohort.lane.fit = Fit(cluster, pod.spec)
        return fit

    def need(self, pod: TrackedPod) -> Amounts:
        """Return what a waiting pod, or a gang's ticket, needs of its own quotas."""
        if pod.squad and pod is (gang := pod.squad.gang).ticket and gang.accounts()[1:]:
            lacking = (each for batch in gang.lacking() for each in batch)
            queue = pod.owner.app.queue
            return total(each.spec.request for each in lacking if each.owner.app.queue is queue)
        if pod.squad and not pod.placeholder and (seat := pod.squad.any_seat()):
            return excess(pod.spec.request, seat.spec.request)
        return pod.spec.request

    def park(
        self, lane: Lane, blocked: Blocked, request: Amounts, topics: Iterable[Topic] = ()
    ) -> None:
        parking = self._world.parking
        if isinstance(blocked, Obstacle | NoSlot):
            self._world.preemptor.forget(lane)
        match blocked:
            case Obstacle():
                parking.for_topics(lane, (*blocked.topics, *topics), blocked.condition)
            case NoSlot():
                parking.for_quota(lane, blocked.quota, None, topics)
            case NoQuota():
                parking.for_quota(lane, blocked.quota, request, topics)
            case NoNode():
                useful, own_topics = blocked.fit.prospects()
                parking.for_room(lane, request, useful, (*own_topics, *topics))
