"""When a pod or a gang preempts, and how it then gets its room.

A preemptor is charged to its node at once, on top of its victims. That overcommits the node in
the ledger, so the room that they free is its alone. It is bound when it fits for real, there or
anywhere else. Pods that are leaving anyway count as gone in every search, which is why there
is no second round, and why a restart evicts nobody extra.
"""

from itertools import islice
from typing import TYPE_CHECKING

from corral.engine.filters.fit import Fit
from corral.engine.gangs.assembly import Batches
from corral.engine.line.lanes import Lane
from corral.engine.nodes.table import Host
from corral.engine.pods import NOMINATED, TrackedPod
from corral.engine.preemption import laws
from corral.engine.preemption.evictions import Plan
from corral.engine.preemption.holdings import Holdings
from corral.engine.preemption.search import Search, reprieve
from corral.engine.queues.queue import Queue
from corral.engine.signals import Change, Topic
from corral.engine.statuses import UNSCHEDULABLE
from corral.model.pods import Condition

if TYPE_CHECKING:
    from corral.engine.world import World

HOSTS_PER_SEARCH = 64
RECORDS_PER_STEP = 2000
MAX_UNRECORDED = 4000
MIN_RETRY = 1.0
_RETRY_PER_LANE = 5e-4
_RETRY_PER_SEARCH = 0.25


class Preemptor:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._holdings: Holdings | None = None
        self._thwarted: dict[Lane, None] = {}
        """Lanes that could preempt if usage, or a budget, were different."""
        self._seen_version = 0
        self._searches = 0

    @property
    def holdings(self) -> Holdings:
        if self._holdings is None:
            self._holdings = Holdings(self._world)
        return self._holdings

    def note_guarantees(self, queues: list[Queue]) -> None:
        """Start keeping the table of victims before the first search needs it."""
        if self._world.partition.preemption and any(queue.guaranteed for queue in queues):
            self.holdings.catch_up(1)

    def forget(self, lane: Lane) -> None:
        self._thwarted.pop(lane, None)
        self._world.timers.cancel(lane)

    def settle(self, *, is_busy: bool) -> bool:
        """Do the step's upkeep. Return whether more of it is left."""
        world = self._world
        if self._thwarted and world.ledger.version != self._seen_version:
            rest = len(self._thwarted) * _RETRY_PER_LANE + self._searches * _RETRY_PER_SEARCH
            world.timers.start(self, world.now + max(MIN_RETRY, rest), self._retry)
        # A pod changes several times on its way to a node. Waiting for a lull records it once.
        if self._holdings is None or (is_busy and len(world.ledger.touched or ()) < MAX_UNRECORDED):
            return False
        return self._holdings.catch_up(RECORDS_PER_STEP)

    def attempt(self, lane: Lane) -> bool:
        """Try to make room for one of a lane's pods. Return whether it was nominated."""
        world = self._world
        pod = self._due(lane)
        if pod is None:
            return False
        with world.ledger.trial():
            if pod.host is not None:
                world.ledger.release(pod)
            search = Search(world, pod, laws.fence(lane.queue, pod.spec.request))
            promised = world.cluster.nodes.hosts.get(pod.spec.nominated_node or "")
            found = search.solve(promised) if promised and promised.node else None
            if found is None:
                start = lane.search_from
                prospects = islice(search.prospects(self.holdings), start, None)
                found = search.best(islice(prospects, HOSTS_PER_SEARCH))
                is_cut_short = found is None and next(prospects, None) is not None
                lane.search_from = start + HOSTS_PER_SEARCH if is_cut_short else 0
        world.effort += 50
        if found is None:
            self._fail(lane, search.failure)
            return False
        world.binder.withdraw(pod)
        self._commit(pod, {pod: found.host}, found.victims)
        world.progress.move(pod, NOMINATED, found.host.name)
        world.line.add(pod)
        return True

    def attempt_for_gang(self, lane: Lane, batches: Batches) -> bool:
        """Charge all that a gang lacks and evict for it, or do nothing at all."""
        world, ticket = self._world, self._due(lane)
        if ticket is None or not batches:
            return False
        boundary = laws.fence(lane.queue, ticket.spec.request)
        victims: list[TrackedPod] = []
        hosts: dict[TrackedPod, Host] = {}
        with world.ledger.trial():
            for batch in batches:
                for pod in batch:
                    if pod.host is not None:
                        world.ledger.release(pod)
            for batch in batches:
                if failure := self._make_room(boundary, batch, hosts, victims):
                    self._fail(lane, failure)
                    return False
            victims = reprieve(world, victims, lambda each: self._hold_on(hosts, each.place))
        for pod in hosts:
            if pod.host is not None:
                world.ledger.release(pod)
        self._commit(ticket, hosts, victims)
        return True

    def resume(self, lane: Lane) -> None:
        """Look again at a nominated pod."""
        world, pod = self._world, lane.head
        host = pod.place
        with world.ledger.trial() as trial:
            world.ledger.release(pod)
            if not (blocked := world.placer.charge(pod, prefer=host.name)):
                trial.commit()
        if not blocked:
            world.evictions.abandon(pod)
            world.binder.start(pod)
        elif not self.keep_waiting(lane, [pod]):
            world.binder.requeue(pod, f"preemption on node {host.name} did not free its room")

    def has_cleared(self, pods: list[TrackedPod]) -> bool:
        """Whether charged pods fit where they are, with whoever is still there."""
        hosts = {pod: pod.place for pod in pods}
        return all(self._hold_on(hosts, host, now=True) for host in dict.fromkeys(hosts.values()))

    def keep_waiting(self, lane: Lane, pods: list[TrackedPod]) -> bool:
        """Park a preemptor's lane, if its pods will fit once those that are leaving have left."""
        world, plan = self._world, lane.head.plan
        if plan is None or plan.has_failed:
            return False
        hosts = {pod: pod.place for pod in pods}
        distinct = list(dict.fromkeys(hosts.values()))
        with world.ledger.trial():
            for host in distinct:
                for each in [each for each in host.pods if world.evictions.will_leave(each)]:
                    world.ledger.release(each)
            if not all(self._hold_on(hosts, host) for host in distinct):
                return False
        topics: list[Topic] = [plan, Change.DEPARTURES, Change.NODE_LABELS]
        if not plan.victims:
            topics += [*distinct, *(each for each in lane.account.quotas if each.max)]
        for pod, host in hosts.items():
            message = f"it waits for preempted pods to leave node {host.name}"
            world.statuses.tell(pod, Condition(UNSCHEDULABLE, message), host.name)
        useful, own_topics = Fit(world.cluster, pods[0].spec).prospects()
        world.parking.for_room(lane, pods[0].spec.request, useful, (*topics, *own_topics))
        return True

    def _due(self, lane: Lane) -> TrackedPod | None:
        """Return the pod of a lane that may preempt now. Otherwise, record why none may."""
        world, pod, leaf = self._world, lane.head, lane.queue
        is_required = pod.submission.required_node is not None and not pod.virtual
        if is_required and pod.owner.lacks_quota(pod.spec.request):
            return None
        if not is_required:
            if law := self._bar(lane):
                self._decline(lane, law)
                return None
            delay = leaf.properties.preemption_delay
            if pod.spec.created + delay > world.now:
                heads = (cohort.pods.first() for cohort in lane.cohorts)
                pod = min(heads, key=lambda each: (each.spec.created, each.serial))
            if pod.spec.created + delay > world.now and not pod.spec.nominated_node:
                self._decline(lane, f"the preemption delay of {leaf.title} has not passed")
                self._wake_at(lane, pod.spec.created + delay)
                return None
        if world.now < lane.search_after:  # A lane that keeps waking must not search each time.
            self._wake_at(lane, lane.search_after)
            return None
        return pod

    def _bar(self, lane: Lane) -> str:
        """Say what keeps a lane from preempting, whoever the victims would be."""
        pod, leaf = lane.head, lane.queue
        request = pod.spec.request
        if not self._world.partition.preemption:
            return "preemption is disabled"
        if not pod.submission.may_preempt:
            return "its preemptionPolicy is Never"
        if laws.is_guaranteed(leaf, request):
            self._thwart(lane)
            for limit in lane.account.quotas[: -len(leaf.lineage)]:
                if limit.shortfall(request):
                    return f"that would not lift the limit of {limit.title}"
        return laws.disqualification(leaf, request)

    def _wake_at(self, lane: Lane, when: float) -> None:
        self._world.timers.set(lane, when, lambda: self._world.parking.wake([lane]))

    def _decline(self, lane: Lane, law: str) -> None:
        lane.preemption_note = f"It cannot preempt: {law}"

    def _thwart(self, lane: Lane) -> None:
        if not self._thwarted:
            self._seen_version = self._world.ledger.version
        self._thwarted[lane] = None

    def _fail(self, lane: Lane, failure: str) -> None:
        world = self._world
        self._decline(lane, failure)
        self._thwart(lane)
        self._searches += 1
        if lane.search_from:
            self._wake_at(lane, world.now)
        else:
            lane.search_after = world.now + MIN_RETRY

    def _retry(self) -> None:
        world = self._world
        self._seen_version, self._searches = world.ledger.version, 0
        world.parking.wake(
            lane
            for lane in self._thwarted
            if lane.head.submission.required_node
            or not laws.disqualification(lane.queue, lane.head.spec.request)
        )

    def _make_room(
        self,
        boundary: Queue,
        batch: list[TrackedPod],
        hosts: dict[TrackedPod, Host],
        victims: list[TrackedPod],
    ) -> str:
        """Charge a batch in the current trial, releasing victims. Return why not, on failure."""
        world = self._world
        prospects, last = None, ""
        for pod in batch:
            if world.placer.charge(pod, prefer=last):
                search = Search(world, pod, boundary)
                search.earlier = victims
                promised = world.cluster.nodes.hosts.get(pod.spec.nominated_node or "")
                found = search.solve(promised) if promised and promised.node else None
                # One survey serves the whole batch, and a new one is made when it runs out.
                if found is None and prospects is not None:
                    found = search.best(prospects)
                if found is None:
                    prospects = search.prospects(self.holdings)
                    found = search.best(prospects)
                if found is None or world.placer.obstacle(pod):
                    return f"there is no room for its whole gang, as {search.failure}"
                last = found.host.name
                search.clear(found.host)
                for victim in found.victims:
                    world.ledger.release(victim)
                victims += found.victims
                world.ledger.charge(pod, found.host)
            hosts[pod] = pod.place
        return ""

    def _hold_on(self, hosts: dict[TrackedPod, Host], host: Host, *, now: bool = False) -> bool:
        """Whether the charged pods on one host pass every filter, and all of them their quotas.

        Unless `now`, quota that leaving pods still hold counts as free.
        """
        world = self._world
        for account in dict.fromkeys(pod.owner.account for pod in hosts):
            wanted = dict.fromkeys((name for pod in hosts for name in pod.spec.request), 0)
            for queue in account.queue.lineage:
                limit = world.evictions.less_stuck(queue, queue.max)
                if queue.shortfall(wanted) if now else laws.beyond(queue, limit, wanted):
                    return False
        for pod in [each for each in host.pods if each in hosts]:
            with world.ledger.trial():
                world.ledger.release(pod)
                if not Fit(world.cluster, pod.spec).allows(host):
                    return False
        return True

    def _commit(
        self, claimant: TrackedPod, hosts: dict[TrackedPod, Host], victims: list[TrackedPod]
    ) -> None:
        world = self._world
        for pod, host in hosts.items():
            world.yielding.lift_lesser(pod, host)
            world.ledger.charge(pod, host)
        if claimant.submission.required_node is not None:
            reason = "which can run only on this node"
        else:
            reason = f"whose {claimant.owner.app.queue.title} is under its guarantee"
        who = claimant.squad.gang.title if claimant.virtual and claimant.squad else "pod"
        cause = f"Preempted by {who}{' with' if claimant.virtual else ''} {claimant.spec}, {reason}"
        claimant.plan = Plan(victims, cause)
        world.evictions.execute(claimant.plan)
