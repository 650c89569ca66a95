"""The waiting requests, in the order in which they are tried.

    queue -> ready children -> ready lanes -> cohorts -> requests

Each arrow is a `Ranking`, which makes a decision O(log n) at every level.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice

from corral.engine.line.lanes import Branch, Cohort, Lane, Wait
from corral.engine.line.parking import Parking
from corral.engine.line.waitlist import Want
from corral.engine.state.applications import Application
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import needs_of
from corral.engine.state.ledger import Ledger
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.pods import Request, TrackedPod
from corral.engine.state.predictor import evidence_of_runtime
from corral.engine.state.queues.queue import Queue
from corral.engine.state.ranking import Key, Ranking
from corral.engine.state.timers import Due, Timers

_FEW = 12


class Line:
    def __init__(
        self,
        root: Queue,
        cluster: Cluster,
        ledger: Ledger,
        lifecycle: Lifecycle,
        parking: Parking,
        timers: Timers,
    ) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._lifecycle = lifecycle
        self._parking = parking
        self._timers = timers
        self._root = Branch(root, None, cluster.nodes.capacity)
        self._branches = {root: self._root}
        self.lanes: dict[Hashable, Lane] = {}
        self.urgent: Ranking[Lane] = Ranking()
        self._parked_urgent: Ranking[Lane] = Ranking()
        self.cohort_of: dict[Request, Cohort] = {}
        self.cohorts: dict[Application, dict[Lane, Cohort]] = {}
        self._stale: dict[Queue, None] = {}
        self._aside: dict[Queue, None] = {}
        self._urgent_aside: list[Lane] = []
        self._backed_off: dict[Application, None] = {}
        self.unreported: dict[Lane | Queue, None] = {}
        """Parked lanes, and limited queues, whose pods may need a new reason."""

    @property
    def has_ready(self) -> bool:
        return bool(self.urgent or self._root.ready_children or self._root.ready_lanes)

    def branch(self, queue: Queue) -> Branch:
        if queue not in self._branches:
            assert queue.parent is not None
            self._branches[queue] = Branch(queue, self.branch(queue.parent), self._root.capacity)
        return self._branches[queue]

    def forget_queue(self, queue: Queue) -> None:
        self._stale.pop(queue, None)
        if (branch := self._branches.pop(queue, None)) and branch.parent:
            branch.parent.ready_children.discard(branch)
            branch.parent.parked_children.discard(branch)
            self._stale[branch.parent.queue] = None

    def lanes_in(self, queue: Queue) -> Iterable[Lane]:
        return self._branches[queue].lanes if queue in self._branches else ()

    def lane_of(self, request: Request) -> Lane | None:
        cohort = self.cohort_of.get(request)
        return cohort.lane if cohort else None

    def add(self, request: Request) -> Lane:
        app, key, spec = request.owner.app, self.key(request), request.spec
        lane = self.lanes.get(key)
        if lane is None:
            lane = self.lanes[key] = Lane(key, request, self.branch(app.queue))
            lane.branch.lanes[lane] = None
        siblings = self.cohorts.get(app)
        if siblings is None:
            siblings = self.cohorts[app] = {}
            app.rank = self._app_rank(app)
        cohort = siblings.get(lane)
        if cohort is None:
            if len(siblings) == 1:
                self._resort(*siblings.values())  # See `remove`.
            cohort = siblings[lane] = Cohort(app, lane, siblings)
        self.cohort_of[request] = cohort
        cohort.requests.set(request, (-request.priority, spec.created, request.serial))
        if lane.wait or cohort.requests.first() is request:
            self._resort(cohort)
        else:
            cohort.told = None
        return lane

    def remove(self, request: Request) -> None:
        """Take a request out of the line, if it is in it."""
        if (cohort := self.cohort_of.pop(request, None)) is not None:
            cohort.requests.discard(request)
            lane = cohort.lane
            # The key of its first pod orders a cohort only among those of its own application.
            if not cohort.requests or lane.wait or lane.urgent or len(cohort.siblings) > 1:
                self._resort(cohort)
            else:
                cohort.told = None

    def refile(self, request: Request) -> Lane:
        """Move a request to the lane where it now belongs, with what is known of preemption."""
        old = self.lane_of(request)
        if old is not None and old.key == self.key(request):
            return old
        wakes_at = self._timers.when(Due.LANE_WAKES, old)
        was_thwarted = old in self._parking.thwarted
        self.remove(request)
        lane = self.add(request)
        if old is not None and len(lane.cohorts) == 1 and lane.head is request:
            lane.no_victims, lane.hold_after = old.no_victims, old.hold_after
            lane.search_after = old.search_after
            if wakes_at is not None:
                self._timers.set(Due.LANE_WAKES, lane, wakes_at)
            if was_thwarted:
                self._parking.thwarted[lane] = needs_of(request)[lane.queue]
        return lane

    @contextmanager
    def without(self, app: Application) -> Iterator[None]:
        """Take an application's requests out for a block that changes where they belong."""
        requests = [each for it in self.cohorts.get(app, {}).values() for each in it.requests]
        for request in requests:
            self.remove(request)
        yield
        for request in requests:
            self.add(request)

    def key(self, request: Request) -> Hashable:
        if request.hold is not None or not isinstance(request, TrackedPod) or request.virtual:
            return request, request.urgent
        spec, tenant, submission = request.spec, request.owner, request.submission
        needs_slot: Hashable = tenant.account.capped and not tenant.has_slot
        if needs_slot and len(tenant.app.tenants) > 1:
            needs_slot = tenant  # Another tenant may hold some of the slots that it needs.
        return (
            tenant.account,
            spec.request,
            spec.constraints,
            spec.priority,
            tenant.app.held or (tenant.app.boost and request.priority),
            submission.may_preempt,
            submission.required_node,
            needs_slot,
            request.urgent and (request.role or request),
            spec.namespace if spec.constraints.claims else None,
            self._cluster.peers.likeness(spec),
            evidence_of_runtime(spec),
            (tie := self._cluster.ties.get(spec.uid)) and (tie.locality, tie.scope, tie.slices),
        )

    def first(self) -> Lane | None:
        self.refresh()
        if self.urgent:
            lane = self.urgent.first()
            rival = self._parking.challenger(lane.head.hold)
            return rival if rival and not rival.urgent and rival.queue not in self._aside else lane
        branch = self._root
        # After a change of type, the side that is draining goes first.
        while branch.ready_children and (branch.queue.is_leaf or not branch.ready_lanes):
            branch = branch.ready_children.first()
        return branch.ready_lanes.first() if branch.ready_lanes else None

    def is_foremost(self, lane: Lane, top: object) -> bool:
        """Whether nothing that waits below `top`, parked or not, would be served before a lane."""
        capacity, own = self._cluster.nodes.capacity, lane.order
        for queue in lane.queue.lineage:
            if queue is top or queue.parent is None:
                break
            rank = queue.rank(capacity)
            if any(
                it.priority is not None and it.rank(capacity) < rank
                for it in queue.parent.children.values()
            ):
                return False
        rankings = (lane.branch.ready_lanes, lane.branch.parked_lanes)
        return not any(each and each.first().order < own for each in rankings)

    def in_order(self, lanes: Collection[Lane]) -> Iterator[Lane]:
        """Yield these parked lanes as `first` would choose them. Change nothing meanwhile."""
        if len(lanes) < 2:
            yield from lanes
            return
        self.refresh()
        # Where they are many, the next is never far down the line. Otherwise, sort them.
        found: set[Lane] = set()
        if len(lanes) > _FEW:
            for lane in islice(
                chain(self._parked_urgent.ascending(), _parked_in(self._root)), len(lanes)
            ):
                if lane in lanes:
                    found.add(lane)
                    yield lane
        yield from self.ordered([lane for lane in lanes if lane not in found])

    def first_of(self, lanes: Collection[Lane]) -> Lane:
        return next(self.in_order(lanes))

    def ordered(self, lanes: list[Lane]) -> list[Lane]:
        capacity = self._cluster.nodes.capacity
        paths: dict[Queue, Key] = {}

        def path(queue: Queue) -> Key:
            if queue.parent is None:
                return ()
            if queue not in paths:
                paths[queue] = (*path(queue.parent), queue.rank(capacity))
            return paths[queue]

        def key(lane: Lane) -> Key:
            if lane.urgent:
                return False, (), _urgency(lane)
            return True, path(lane.queue), lane.order

        return sorted(lanes, key=key)

    def set_aside(self, lane: Lane) -> None:
        """Let others pass a lane, and the rest of its queue, until `bring_back`."""
        if lane.urgent:
            self._urgent_aside.append(lane)
            self.urgent.discard(lane)
        else:
            self._aside[lane.queue] = self._stale[lane.queue] = None

    def bring_back(self) -> bool:
        """Return whether anything had been set aside."""
        lanes, self._urgent_aside = self._urgent_aside, []
        queues, self._aside = self._aside, {}
        self._stale.update(queues)
        for lane in lanes:
            if lane.cohorts and lane.wait is None:
                self._set_ready(lane, True)
        return bool(lanes or queues)

    def park(self, lane: Lane, wait: Wait, want: Want) -> None:
        self._parking.park(lane, wait, want)
        self._set_ready(lane, False)
        self.unreported[lane] = None

    def recall(self) -> bool:
        """Bring back whoever should be tried before the next decision. False means: call again."""
        self.refresh()  # It can move requests between lanes, which must not happen during a choice.
        if self._parking.hear():
            while self._backed_off:
                self._lifecycle.forgive(self._backed_off.popitem()[0])
        for lane in self._parking.recall(self.in_order):
            self._set_ready(lane, True)
        return not self._parking.is_waking

    def note_change(self, request: Request) -> None:
        """Have a request tried again, and its pods told afresh."""
        self.cohort_of[request].told = None
        self.wake([request])

    def note_all(self, queue: Queue) -> None:
        """Like `note_change`, for every request of a queue."""
        for cohort in (each for lane in self.lanes_in(queue) for each in lane.cohorts):
            cohort.told = None
        self._parking.wake(self.lanes_in(queue))

    def wake(self, requests: Iterable[Request]) -> None:
        self._parking.wake(filter(None, map(self.lane_of, requests)))

    def regroup(self, app: Application) -> None:
        """Move pods to other lanes after their application gained or lost a slot."""
        for lane, cohort in list(self.cohorts.get(app, {}).items()):
            if any(self.key(each) != lane.key for each in cohort.requests):
                for each in list(cohort.requests):
                    self.refile(each)

    def refresh(self) -> None:
        """Bring the order up to date with the ledger."""
        billed, stale, reranked = self._ledger.billed, self._stale, self._lifecycle.reranked
        while self._lifecycle.regrouped:
            app, _ = self._lifecycle.regrouped.popitem()
            self.regroup(app)
            self._parking.wake(self.cohorts.get(app, ()))
        while self._ledger.repriced:
            self._root.queue.past_use.count(self._ledger.repriced.popitem()[0])
        for app in billed:
            stale[app.queue] = None
            if app.queue.properties.fair:
                reranked[app] = None
            if app.queue.properties.halflife and app.queue in self._branches:
                users = (it.account.identity.user for it in app.tenants.values())
                self._branches[app.queue].rerank(users)
        billed.clear()
        while reranked:
            app, _ = reranked.popitem()
            if not app.backed_off_until:
                self._backed_off.pop(app, None)
            if app in self.cohorts and (rank := self._app_rank(app)) != app.rank:
                app.rank = rank
                for cohort in self.cohorts[app].values():
                    self._resort(cohort)
        capacity = self._cluster.nodes.capacity
        for leaf in stale:
            if leaf.top_limit and self._parking.count and leaf.top_limit.pending:
                self.unreported[leaf.top_limit] = None
            branch = self._branches.get(leaf) or self._nearest_branch(leaf)
            while (parent := branch.parent) is not None:
                is_ready = branch.ready_lanes or branch.ready_children
                is_parked = branch.parked_lanes or branch.parked_children
                rank = branch.queue.rank(capacity) if is_ready or is_parked else ()
                if is_ready and branch.queue not in self._aside:
                    parent.ready_children.set(branch, rank)
                else:
                    parent.ready_children.discard(branch)
                if is_parked:
                    parent.parked_children.set(branch, rank)
                elif parent.parked_children:
                    parent.parked_children.discard(branch)
                branch = parent
        stale.clear()

    def rerank_all(self) -> None:
        """Follow a change in the cluster's size, which shares are measured against."""
        for queue, branch in self._branches.items():
            if branch.lanes:
                self._stale[queue] = None
            if queue.properties.fair and branch.lanes:
                self._lifecycle.reranked.update(queue.applications)
            branch.rerank(identity.user for identity in queue.accounts)

    def note_miss(self, app: Application) -> None:
        """Count an ask that found no node. Too many send the application to the back."""
        properties = app.queue.properties
        app.misses += 1
        if 0 < properties.backoff_after <= app.misses and not app.backed_off_until:
            self._backed_off[app] = self._lifecycle.reranked[app] = None
            app.backed_off_until = self._timers.now + properties.backoff_delay
            self._timers.set(Due.APPLICATION_FORGIVEN, app, app.backed_off_until)

    def resort_all(self) -> None:
        """Start the order afresh. Keys made under different policies cannot be compared."""
        self.urgent, self._parked_urgent = Ranking(), Ranking()
        for branch in self._branches.values():
            branch.reset()
        for lane in self.lanes.values():
            lane.cohorts, lane.fit = Ranking(), None
        for app, cohorts in self.cohorts.items():
            app.rank = self._app_rank(app)
            for cohort in cohorts.values():
                self._resort(cohort)
        for app in list(self.cohorts):
            self.regroup(app)

    def _nearest_branch(self, queue: Queue) -> Branch:
        return next(self._branches[each] for each in queue.lineage if each in self._branches)

    def _set_ready(self, lane: Lane, ready: bool) -> None:
        ranking = self.urgent if lane.urgent else lane.branch.ready_lanes
        parked = self._parked_urgent if lane.urgent else lane.branch.parked_lanes
        if ready or lane.wait is not None:
            key = _urgency(lane) if lane.urgent else lane.cohorts.first_key()
            (ranking if ready else parked).set(lane, key)
        if not ready:
            ranking.discard(lane)
        if parked and lane.wait is None:
            parked.discard(lane)
        self._stale[lane.queue] = None

    def _app_rank(self, app: Application) -> Key:
        queue = app.queue
        urgency = -(app.priorities.highest or 0)
        merit: object = (app.submitted, app.serial)
        if queue.properties.fair:
            merit = sorted(queue.shares(app.used, self._cluster.nodes.capacity), reverse=True)
        keys = (urgency, merit) if queue.properties.sort_by_priority else (merit, urgency)
        return app.backed_off_until > 0 or app.held is not None, *keys, app.submitted, app.serial

    def _resort(self, cohort: Cohort) -> None:
        lane = cohort.lane
        cohort.told = None
        if cohort.requests:
            lane.cohorts.set(cohort, cohort.app.rank + cohort.requests.first_key())
        else:
            lane.cohorts.discard(cohort)
            del cohort.siblings[lane]
            if not cohort.siblings:
                del self.cohorts[cohort.app]
        if lane.wait is not None:
            self.unreported[lane] = None
        if not lane.cohorts:
            self._parking.forget(lane)
            self._set_ready(lane, False)
            del self.lanes[lane.key], lane.branch.lanes[lane]
        else:
            self._set_ready(lane, lane.wait is None)


def _parked_in(branch: Branch) -> Iterator[Lane]:
    for child in branch.parked_children.ascending():
        yield from _parked_in(child)
    yield from branch.parked_lanes.ascending()


def _urgency(lane: Lane) -> Key:
    """Urgent lanes come from different queues, so only their requests' own keys compare."""
    claim = lane.head.claim
    return claim is None, claim or (), lane.cohorts.first().requests.first_key()
