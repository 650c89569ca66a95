"""A pod's place in line, read from the keys that the line is sorted by.

It only counts: nothing is sorted that could be long, and the line is not refreshed.
"""

from collections.abc import Iterator
from itertools import islice

from corral.engine.explain.evidence import Evidence
from corral.engine.explain.report import PastShare, Place
from corral.engine.explain.reporter import Demand
from corral.engine.line.lanes import Cohort
from corral.engine.state.applications import Application
from corral.engine.state.gangs import need_beyond_placeholder
from corral.engine.state.pods import Request
from corral.engine.state.queues.queue import Queue
from corral.engine.state.ranking import Key

MAX_QUEUES = 5
MAX_USERS = 3
MAX_SURVEYED = 1000


class PlaceInLine:
    def __init__(self, evidence: Evidence, request: Request) -> None:
        self._line, self._nodes = evidence.line, evidence.cluster.nodes
        self._request = request
        self._cohort = own = self._line.cohort_of[request]
        self._queue = own.lane.queue
        rank = own.lane.branch.with_user(own.lane.user, own.app.rank)
        self._apps_ahead = [
            app
            for app in self._queue.applications
            if app in self._line.cohorts and app is not own.app and self._rank(app) < rank
        ]
        key = own.requests.key(request)
        self._siblings_ahead = {
            cohort: sum(map(key.__gt__, map(cohort.requests.key, cohort.requests)))
            for cohort in own.siblings.values()
        }
        self._queues_ahead = list(self._rivals())

    def place(self, now: float) -> Place:
        ahead = sum(app.pending.get("pods", 0) for app in self._apps_ahead)
        position = 1 + ahead + sum(self._siblings_ahead.values())
        waiting = max(position, self._queue.pending.get("pods", 0))
        order = _order(self._queue)
        past = list(self._past_use(now))
        if self._request.urgent:
            return Place(1, waiting, 0, order, [], True, [it for it in past if not it.ahead])
        queues = [queue.path for queue in self._queues_ahead[:MAX_QUEUES]]
        return Place(position, waiting, len(self._apps_ahead), order, queues, False, past)

    def crowded_out(self) -> str:
        """Say which quota the pods ahead would use up before this one, if any."""
        top, demand = self._queue.top_limit, Demand()
        if top is None or self._request.urgent:
            return ""
        for cohort in islice(self._cohorts_ahead(top), MAX_SURVEYED):
            if cohort.lane.wait and not cohort.lane.wait.is_obstructed:
                demand.take(cohort, need_beyond_placeholder(cohort.requests.first()))
        need = need_beyond_placeholder(self._request)
        within, limit = demand.take(self._cohort, need)
        is_beyond = self._siblings_ahead[self._cohort] >= within
        return demand.describe(limit, need) if limit and is_beyond else ""

    def _rank(self, app: Application) -> Key:
        if not self._queue.properties.halflife:
            return app.rank
        return min(it.branch.with_user(it.user, app.rank) for it in self._line.cohorts[app])

    def _past_use(self, now: float) -> Iterator[PastShare]:
        """Yield the figures of its queues and its user, then of the first few that go before."""
        leaf, user = self._queue, self._cohort.lane.user
        rivals = (lane.user for app in self._apps_ahead for lane in self._line.cohorts[app])
        others = (each for each in rivals if each != user) if leaf.properties.halflife else ()
        subjects: list[tuple[Queue, str | None, bool]] = [
            *((each, None, False) for each in reversed(leaf.lineage)),
            (leaf, user, False),
            *((each, None, True) for each in self._queues_ahead[:MAX_QUEUES]),
            *((leaf, each, True) for each in islice(dict.fromkeys(others), MAX_USERS)),
        ]
        for queue, name, is_ahead in subjects:
            above = queue.parent if name is None else queue
            if above and (halflife := above.properties.halflife):
                seconds, share = queue.past_use.read(queue, name, self._nodes.capacity, now)
                yield PastShare(queue.path, name, halflife, seconds, share, is_ahead)

    def _rivals(self) -> Iterator[Queue]:
        """Yield the siblings that go first, at each level from the root down."""
        capacity = self._nodes.capacity
        for queue in reversed(self._queue.lineage):
            if queue.parent is not None:
                siblings = queue.parent.children.values()
                ranks = {
                    each: each.rank(capacity) for each in siblings if each.priority is not None
                }
                own = queue.rank(capacity)
                yield from sorted(
                    (each for each in ranks if ranks[each] < own), key=ranks.__getitem__
                )

    def _cohorts_ahead(self, top: Queue) -> Iterator[Cohort]:
        for rival in self._queues_ahead:
            if top in rival.lineage:
                for lane in (lane for queue in rival.walk() for lane in self._line.lanes_in(queue)):
                    yield from lane.cohorts
        apps: list[Application] = self._apps_ahead[:MAX_SURVEYED]
        for app in sorted(apps, key=self._rank):
            yield from self._line.cohorts[app].values()
        first = self._cohort.requests.first_key()
        yield from (each for each in self._siblings_ahead if each.requests.first_key() < first)


def _order(queue: Queue) -> str:
    merit = "least usage" if queue.properties.fair else "age"
    past = "their users' past use, then " * bool(queue.properties.halflife)
    if queue.properties.sort_by_priority:
        return f"by priority, then {past}{merit}"
    return f"by {past}{merit}, then priority"
