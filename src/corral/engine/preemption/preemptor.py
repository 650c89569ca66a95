"""When a pod or a gang preempts, and how it then gets its room.

A preemptor is charged to its node at once, on top of its victims. That overcommits the node in
the ledger, so the room that they free is its alone. It is bound when it fits for real, there or
anywhere else. Pods that are leaving anyway count as gone in every search, which is why there
is no second round, and why a restart evicts nobody extra.
"""

from itertools import islice
from typing import TYPE_CHECKING

from corral.engine.filters.base import Relief
from corral.engine.filters.fit import Fit
from corral.engine.gangs.assembly import need_of
from corral.engine.gangs.gang import Batches, Gang
from corral.engine.line.lanes import Lane
from corral.engine.nodes.table import Host
from corral.engine.placer import NoNode, NoQuota
from corral.engine.pods import NOMINATED, TrackedPod
from corral.engine.preemption import laws
from corral.engine.preemption.evictions import Plan
from corral.engine.preemption.holdings import Holdings
from corral.engine.preemption.promises import Promise
from corral.engine.preemption.search import Search, lift_held_quota, reprieve
from corral.engine.preemption.shortlist import Price, Shortlist
from corral.engine.preemption.victims import Toll, fixed_tier, is_candidate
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
        self._promised: dict[Lane, list[TrackedPod]] = {}
        self._turned_down: dict[TrackedPod, tuple[Lane, str]] = {}
        """The tickets of gangs that could not preempt in this step, with their lanes and notes."""
        self._seen_versions = (0, 0)
        self._searches = 0

    @property
    def holdings(self) -> Holdings:
        if self._holdings is None:
            self._holdings = Holdings(self._world)
        return self._holdings

    @property
    def _versions(self) -> tuple[int, int]:
        return self._world.ledger.version, self._world.cluster.nodes.version

    def note_guarantees(self, queues: list[Queue]) -> None:
        """Start keeping the table of victims before the first search needs it."""
        if self._world.partition.preemption and any(queue.guaranteed for queue in queues):
            self.holdings.catch_up(1)

    def forget(self, lane: Lane) -> None:
        """Follow a lane that is gone, or that waits for something that no eviction gives."""
        lane.preemption_note = ""
        self._thwarted.pop(lane, None)
        self._promised.pop(lane, None)
        self._world.timers.cancel(lane)

    def settle(self, *, is_busy: bool) -> bool:
        """Do the step's upkeep. Return whether more of it is left."""
        world = self._world
        while self._turned_down:
            ticket, (lane, note) = self._turned_down.popitem()
            # A gang that goes on to collect room changes lanes, and its timers end with the old.
            if ticket.cohort and ticket.cohort.lane is not lane:
                ticket.cohort.lane.preemption_note = note
                world.parking.wake([ticket.cohort.lane])
        if self._thwarted and self._versions != self._seen_versions:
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
            if (found := search.resumed()) is None:
                start = lane.search_from
                prospects = islice(search.prospects(), start, None)
                found = search.best(Shortlist(islice(prospects, HOSTS_PER_SEARCH)))
                is_cut_short = found is None and next(prospects, None) is not None
                lane.search_from = start + HOSTS_PER_SEARCH if is_cut_short else 0
            failure = "" if found else search.failure()
        world.effort += 50
        if found is None:
            self._fail(lane, failure)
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
        pods = [pod for batch in batches for pod in batch]
        if not all(pod.submission.may_preempt for pod in pods):
            self._decline(lane, "a member's preemptionPolicy is Never")
            return False
        victims: list[TrackedPod] = []
        with world.ledger.trial():
            for pod in pods:
                if pod.host is not None:
                    world.ledger.release(pod)
            toll = Toll(world)
            for batch in _by_queue(batches):
                if failure := self._make_room(lane.queue, boundary, batch, victims, toll):
                    self._fail(lane, f"there is no room for its whole gang, as {failure}")
                    return False
            hosts = {pod: pod.place for pod in pods}
            victims = reprieve(world, victims, Promise(world, pods).holds_with)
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
        lacks_room = isinstance(blocked, NoNode | NoQuota)
        if not blocked or (lacks_room and self.has_cleared([pod])):
            world.evictions.abandon(pod)
            world.binder.start(pod)
        elif not (lacks_room and self.keep_waiting(lane, [pod])):
            world.binder.requeue(pod, f"preemption on node {host.name} did not free its room")

    def has_cleared(self, pods: list[TrackedPod]) -> bool:
        """Whether charged pods fit where they are, with whoever is still there."""
        others = (pod for each in self._promised.values() for pod in each)
        return Promise(self._world, pods).is_due(others)

    def keep_waiting(self, lane: Lane, pods: list[TrackedPod]) -> bool:
        """Park a preemptor's lane, if its pods will fit once those that are leaving have left."""
        world, plan = self._world, lane.head.plan
        if plan is None or plan.has_failed:
            return False
        if (hosts := Promise(world, pods).awaited_hosts()) is None:
            return False
        topics: list[Topic] = [plan, Change.DEPARTURES, Change.NODE_LABELS]
        # To look at a whole gang again whenever one of its victims leaves would be quadratic.
        if len(pods) == 1 or not plan.victims:
            topics += hosts
        if not plan.victims:
            topics += lane.account.limited
        for pod in pods:
            message = f"it waits for preempted pods to leave node {pod.place.name}"
            world.statuses.tell(pod, Condition(UNSCHEDULABLE, message), pod.place.name)
        useful, own_topics = Fit(world.cluster, pods[0].spec).prospects()
        world.parking.for_room(lane, pods[0].spec.request, useful, (*topics, *own_topics))
        self._promised[lane] = pods
        return True

    def _due(self, lane: Lane) -> TrackedPod | None:
        """Return the pod of a lane that may preempt now. Otherwise, record why none may."""
        world, pod, leaf = self._world, lane.head, lane.queue
        if law := self._bar(lane):
            self._decline(lane, law)
            return None
        if not _is_tied_to_a_node(pod):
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
        if _is_tied_to_a_node(pod):
            limit = pod.owner.lacks_quota(request)
            return f"that would not lift the limit of {limit.title}" if limit else ""
        if not self._world.partition.preemption:
            return "preemption is disabled"
        if not pod.submission.may_preempt:
            return "its preemptionPolicy is Never"
        if laws.is_guaranteed(leaf, request):
            self._thwart(lane)
            # This comes first, as it stays true while the laws below come and go with usage.
            if not (pod.virtual or Fit(self._world.cluster, pod.spec).passing(Relief.NONE).any()):
                return laws.NO_USE
            for limit in lane.account.quotas[: -len(leaf.lineage)]:
                if limit.shortfall(request):
                    return f"that would not lift the limit of {limit.title}"
        return laws.disqualification(leaf, request)

    def _wake_at(self, lane: Lane, when: float) -> None:
        self._world.timers.set(lane, when, lambda: self._world.parking.wake([lane]))

    def _decline(self, lane: Lane, law: str) -> None:
        lane.preemption_note = f"It cannot preempt: {law}"
        if lane.head.virtual:
            self._turned_down[lane.head] = (lane, lane.preemption_note)

    def _thwart(self, lane: Lane) -> None:
        if not self._thwarted:
            self._seen_versions = self._versions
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
        self._seen_versions, self._searches = self._versions, 0
        for lane in self._thwarted:
            law = laws.disqualification(lane.queue, lane.head.spec.request)
            if law and lane.preemption_note.endswith(law):
                continue  # The common case, which needs no look at the nodes.
            if not (law := self._bar(lane)):
                world.parking.wake([lane])
            elif lane.wait and not lane.preemption_note.endswith(law):
                self._decline(lane, law)
                world.reporter.note_lane(lane)

    def _make_room(
        self,
        home: Queue,
        boundary: Queue,
        batch: list[TrackedPod],
        victims: list[TrackedPod],
        toll: Toll,
    ) -> str:
        """Charge a batch in the current trial, releasing victims. Return why not, on failure."""
        world, leaf = self._world, batch[0].owner.app.queue
        law = ""
        if leaf is not home:  # A PodGroup's member cannot borrow the rights of another queue.
            need = need_of([batch])
            law, boundary = laws.disqualification(leaf, need), laws.fence(leaf, need)
        ceilings = laws.ceilings(leaf)
        shortlist, in_fence, last = None, None, ""
        for pod in batch:
            is_entitled = not world.evictions.overruns(ceilings, pod.spec.request)
            if is_entitled and not world.placer.charge(pod, prefer=pod.spec.nominated_node or last):
                continue
            if law:
                return law
            search = Search(world, pod, boundary, toll)
            search.in_fence = in_fence
            # One survey serves the whole batch, and a new one is made when it runs out.
            found = search.resumed() or (search.best(shortlist) if shortlist else None)
            if found is None:
                shortlist = Shortlist(search.prospects())
                found = search.best(shortlist)
            if found is None or world.placer.obstacle(pod):
                return search.failure()
            in_fence, last = search.in_fence, found.host.name
            search.clear(found.host)
            for victim in found.victims:
                world.ledger.release(victim)
                if (lost := toll.add(victim)) and shortlist:
                    self._mark_down(lost, shortlist)
            victims += found.victims
            world.ledger.charge(pod, found.host)
        return ""

    def _mark_down(self, lost: Gang, shortlist: Shortlist) -> None:
        """Have the rest of a lost gang tried before another gang is broken."""
        tiers: dict[Host, int] = {}
        for pod in filter(is_candidate, lost.members()):
            tier = fixed_tier(self._world, pod)
            tiers[pod.place] = min(tier, tiers.get(pod.place, tier))
        for host, tier in tiers.items():
            shortlist.put_back(host, Price(tier, 1))

    def _commit(
        self, claimant: TrackedPod, hosts: dict[TrackedPod, Host], victims: list[TrackedPod]
    ) -> None:
        world, is_tied = self._world, _is_tied_to_a_node(claimant)
        ceilings = [] if is_tied else laws.ceilings(claimant.owner.app.queue)
        for pod, host in hosts.items():
            world.yielding.make_way(pod, host)
            lift_held_quota(world, pod, ceilings)
            world.ledger.charge(pod, host)
        if is_tied:
            reason = "which can run only on this node"
        else:
            reason = f"whose {claimant.owner.app.queue.title} is under its guarantee"
        who = claimant.squad.gang.title if claimant.virtual and claimant.squad else "pod"
        cause = f"Preempted by {who}{' with' if claimant.virtual else ''} {claimant.spec}, {reason}"
        claimant.plan = Plan(victims, cause)
        world.evictions.execute(claimant.plan)


def _by_queue(batches: Batches) -> Batches:
    split: dict[tuple[int, Queue], list[TrackedPod]] = {}
    for number, batch in enumerate(batches):
        for pod in batch:
            split.setdefault((number, pod.owner.app.queue), []).append(pod)
    return list(split.values())


def _is_tied_to_a_node(pod: TrackedPod) -> bool:
    return pod.submission.required_node is not None and not pod.virtual
