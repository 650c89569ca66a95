"""The waiting pods, in the order in which they are tried.

Pods that must get the same verdict share a *lane*: one account, one request, one set of
constraints. When a lane's first pod cannot run, the whole lane is parked at the cost of one.
Within a lane, each application's pods form a *cohort*, so that an application can change its
place without moving its pods.

    queue -> ready children -> ready lanes -> cohorts -> pods

Each arrow is a `Ranking`, which makes a decision O(log n) at every level.
"""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from corral.engine.applications import Application
from corral.engine.filters.fit import Fit
from corral.engine.pods import TrackedPod
from corral.engine.queues.queue import Queue
from corral.engine.ranking import Key, Ranking

if TYPE_CHECKING:
    from corral.engine.line.parking import Wait
    from corral.engine.world import World


class Cohort:
    __slots__ = ("app", "lane", "pods", "told")

    def __init__(self, app: Application, lane: "Lane") -> None:
        self.app = app
        self.lane = lane
        self.pods: Ranking[TrackedPod] = Ranking()
        self.told: Hashable = None
        """What the reporter last said to these pods, until one joins or leaves."""


class Lane:
    __slots__ = (
        "account",
        "cohorts",
        "diagnosis",
        "fit",
        "key",
        "preemption_note",
        "queue",
        "reserve_after",
        "search_after",
        "search_from",
        "survey_after",
        "urgent",
        "wait",
    )

    def __init__(self, key: Hashable, first: TrackedPod) -> None:
        self.key = key
        self.account = first.owner.account
        self.queue = self.account.queue
        self.urgent = first.urgent
        self.cohorts: Ranking[Cohort] = Ranking()
        self.wait: Wait | None = None
        """Set while the lane is parked."""
        self.fit: Fit | None = None
        """Kept from one pod to the next where that is safe."""
        self.diagnosis = ""
        self.preemption_note = ""
        self.survey_after = self.search_after = self.reserve_after = 0.0
        self.search_from = 0

    @property
    def head(self) -> TrackedPod:
        return self.cohorts.first().pods.first()


class Line:
    def __init__(self, world: "World") -> None:
        self._world = world
        self.lanes: dict[Hashable, Lane] = {}
        self.urgent: Ranking[Lane] = Ranking()
        self._stale: dict[Queue, None] = {}
        self._reranked: dict[Application, None] = {}
        self._backed_off: dict[Application, None] = {}

    def add(self, pod: TrackedPod) -> Lane:
        app, key = pod.owner.app, self.key(pod)
        lane = self.lanes.get(key)
        if lane is None:
            lane = self.lanes[key] = Lane(key, pod)
            lane.queue.lanes[lane] = None
        cohort = app.cohorts.get(lane)
        if cohort is None:
            if not app.cohorts:
                app.rank = self._app_rank(app)
            elif len(app.cohorts) == 1:
                self._resort(*app.cohorts.values())  # See `remove`.
            cohort = app.cohorts[lane] = Cohort(app, lane)
        pod.cohort = cohort
        cohort.pods.set(pod, (-pod.spec.priority, pod.spec.created, pod.serial))
        if lane.wait or cohort.pods.first() is pod:
            self._resort(cohort)
        else:
            cohort.told = None
        return lane

    def remove(self, pod: TrackedPod) -> None:
        """Take a pod out of the line, if it is in it."""
        if (cohort := pod.cohort) is not None:
            pod.cohort = None
            cohort.pods.discard(pod)
            lane = cohort.lane
            # The key of its first pod orders a cohort only among those of its own application.
            if not cohort.pods or lane.wait or lane.urgent or len(cohort.app.cohorts) > 1:
                self._resort(cohort)
            else:
                cohort.told = None

    def refile(self, pod: TrackedPod) -> Lane:
        self.remove(pod)
        return self.add(pod)

    def key(self, pod: TrackedPod) -> Hashable:
        if pod.host is not None or pod.virtual:
            return pod, pod.urgent
        spec, tenant, submission = pod.spec, pod.owner, pod.submission
        needs_slot: Hashable = tenant.account.capped and not tenant.has_slot
        if needs_slot and len(tenant.app.tenants) > 1:
            needs_slot = tenant  # Another tenant may hold some of the slots that it needs.
        return (
            tenant.account,
            spec.request,
            spec.constraints,
            spec.priority,
            submission.may_preempt,
            submission.required_node,
            needs_slot,
            pod.urgent and (pod.squad or pod),
            spec.namespace if spec.constraints.claims else None,
            self._world.cluster.peers.likeness(spec),
        )

    def first(self) -> Lane | None:
        self.refresh()
        if self.urgent:
            return self.urgent.first()
        queue = self._world.tree.root
        # After a change of type, the side that is draining goes first.
        while queue.ready_children and (queue.is_leaf or not queue.ready_lanes):
            queue = queue.ready_children.first()
        return queue.ready_lanes.first() if queue.ready_lanes else None

    def in_order(self, lanes: list[Lane]) -> list[Key]:
        """Return a key for each lane, parked or not, that sorts as `first` would choose."""
        self.refresh()
        capacity = self._world.cluster.nodes.capacity
        paths: dict[Queue, Key] = {}

        def path(queue: Queue) -> Key:
            if queue.parent is None:
                return ()
            if queue not in paths:
                paths[queue] = (*path(queue.parent), queue.rank(capacity))
            return paths[queue]

        return [
            (False, (), _urgency(lane))
            if lane.urgent
            else (True, path(lane.queue), lane.cohorts.first_key())
            for lane in lanes
        ]

    def set_ready(self, lane: Lane, ready: bool) -> None:
        ranking = self.urgent if lane.urgent else lane.queue.ready_lanes
        if not ready:
            ranking.discard(lane)
        else:
            ranking.set(lane, _urgency(lane) if lane.urgent else lane.cohorts.first_key())
        self._stale[lane.queue] = None

    def regroup(self, app: Application) -> None:
        """Move pods to other lanes after their application gained or lost a slot."""
        for lane, cohort in list(app.cohorts.items()):
            if any(self.key(pod) != lane.key for pod in cohort.pods):
                for pod in list(cohort.pods):
                    self.refile(pod)

    def refresh(self) -> None:
        """Bring the order up to date with the ledger."""
        world = self._world
        billed, stale = world.ledger.billed, self._stale
        for app in billed:
            stale[app.queue] = None
            if app.queue.properties.fair:
                self._reranked[app] = None
        billed.clear()
        while self._reranked:
            app, _ = self._reranked.popitem()
            if app.cohorts and (rank := self._app_rank(app)) != app.rank:
                app.rank = rank
                for cohort in app.cohorts.values():
                    self._resort(cohort)
        capacity = world.cluster.nodes.capacity
        for leaf in stale:
            if leaf.top_limit and world.parking.count:
                world.reporter.note_usage(leaf)
            for queue in leaf.lineage:
                if queue.parent is None:
                    break
                if queue.ready_lanes or queue.ready_children:
                    queue.parent.ready_children.set(queue, queue.rank(capacity))
                else:
                    queue.parent.ready_children.discard(queue)
        stale.clear()

    def rerank(self, app: Application) -> None:
        self._reranked[app] = None

    def rerank_all(self) -> None:
        """Follow a change in the cluster's size, which shares are measured against."""
        for queue in self._world.tree.queues.values():
            if queue.ready_lanes:
                self._stale[queue] = None
            if queue.properties.fair and queue.lanes:
                self._reranked.update(queue.applications)

    def note_miss(self, app: Application) -> None:
        """Count an ask that found no node. Too many send the application to the back."""
        properties = app.queue.properties
        app.misses += 1
        if 0 < properties.backoff_after <= app.misses and app not in self._backed_off:
            self._backed_off[app] = None
            app.backed_off_until = self._world.now + properties.backoff_delay
            self._world.timers.set((self, app), app.backed_off_until, lambda: self.forgive(app))
            self.rerank(app)

    def forgive(self, app: Application) -> None:
        app.misses = 0
        if app in self._backed_off:
            del self._backed_off[app]
            self._world.timers.cancel((self, app))
            self.rerank(app)

    def forgive_all(self) -> None:
        for app in list(self._backed_off):
            self.forgive(app)

    def _app_rank(self, app: Application) -> Key:
        queue = app.queue
        urgency = -(app.priorities.highest or 0)
        merit: object = app.submitted
        if queue.properties.fair:
            capacity = self._world.cluster.nodes.capacity
            merit = sorted(queue.shares(app.used, capacity), reverse=True)
        keys = (urgency, merit) if queue.properties.sort_by_priority else (merit, urgency)
        return app in self._backed_off, *keys, app.submitted, app.serial

    def _resort(self, cohort: Cohort) -> None:
        lane = cohort.lane
        cohort.told = None
        if cohort.pods:
            lane.cohorts.set(cohort, cohort.app.rank + cohort.pods.first_key())
        else:
            lane.cohorts.discard(cohort)
            del cohort.app.cohorts[lane]
        if lane.wait is not None:
            self._world.reporter.note_lane(lane)
        if not lane.cohorts:
            self._world.parking.unpark(lane)
            self._world.preemptor.forget(lane)
            self.set_ready(lane, False)
            del self.lanes[lane.key], lane.queue.lanes[lane]
        elif lane.wait is None:
            self.set_ready(lane, True)

    def resort_all(self) -> None:
        """Start the order afresh. Keys made under different policies cannot be compared."""
        self.urgent = Ranking()
        for queue in self._world.tree.queues.values():
            queue.ready_lanes, queue.ready_children = Ranking(), Ranking()
        for lane in self.lanes.values():
            lane.cohorts, lane.fit = Ranking(), None
        apps = [app for queue in self._world.tree.queues.values() for app in queue.applications]
        for app in apps:
            app.rank = self._app_rank(app)
            for cohort in app.cohorts.values():
                self._resort(cohort)
        for app in apps:
            self.regroup(app)


def _urgency(lane: Lane) -> Key:
    """Urgent lanes come from different queues, so only their pods' own keys compare."""
    return lane.cohorts.first().pods.first_key()
