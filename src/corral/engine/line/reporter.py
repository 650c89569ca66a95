"""Telling each waiting pod why it waits.

Autoscalers add nodes for `Unschedulable` pods, so only as many may say so as their quotas
would admit. A *survey* therefore walks the parked pods below a limited queue in order,
counting each against what is left. A lane under no limit is surveyed on its own.

Surveys run when a change may have altered an answer, in slices between decisions, and each
rests afterwards in proportion to the work that it took.
"""

from collections import OrderedDict
from collections.abc import Iterator
from operator import itemgetter
from typing import TYPE_CHECKING

from corral.engine.applications import Application
from corral.engine.filters.fit import Fit
from corral.engine.line.lanes import Cohort, Lane
from corral.engine.pods import NOMINATED
from corral.engine.queues.queue import Queue
from corral.engine.queues.quotas import Quota
from corral.engine.statuses import SKIPPED, UNSCHEDULABLE, cause_of
from corral.model.pods import Condition
from corral.model.resources import Amounts, Totals, add

if TYPE_CHECKING:
    from corral.engine.world import World

# Work is counted in units of about 5 µs. The rest keeps surveys near 1% of a core.
_DIAGNOSIS_WORK = 30
_WORK_PER_STEP = 2000
_REST_PER_WORK = 5e-4
_MIN_REST = 0.5
_MIN_REFRESH = 2.0


class Claims:
    """What the pods surveyed so far would take of each quota."""

    def __init__(self) -> None:
        self._amounts: dict[Quota, Totals] = {}
        self._apps: dict[Quota, dict[Application, None]] = {}

    def take(self, cohort: Cohort, request: Amounts) -> tuple[int, str]:
        """Return how many of a cohort's pods are within quota, and what stops the rest."""
        quotas, app = cohort.lane.account.quotas, cohort.app
        capped = [each for each in quotas if each.max_apps and app not in each.apps]
        for quota in capped:
            ahead = self._apps.setdefault(quota, {})
            if app not in ahead and len(quota.apps) + len(ahead) >= quota.max_apps:
                return 0, quota.describe_slots()
        count, tightest = len(cohort.pods), None
        limited = [each for each in quotas if each.max]
        for quota in limited:
            claimed = self._amounts.setdefault(quota, {})
            for resource, left in quota.headroom().items():
                if resource in request:
                    fit = max(0, left - claimed.get(resource, 0)) // request[resource]
                    if fit < count:
                        count, tightest = fit, (quota, resource)
        if count:
            for quota in limited:
                add(self._amounts[quota], request, count)
            for quota in capped:
                self._apps[quota][app] = None
        if tightest is None:
            return count, ""
        quota, resource = tightest
        ahead_amount = self._amounts[quota].get(resource, 0)
        return count, quota.describe_shortage(resource, request, ahead_amount)


class Reporter:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._due: OrderedDict[Lane | Queue, None] = OrderedDict()
        self._running: Iterator[int] | None = None
        self._outdated: list[Lane] = []
        self._seen = (0, 0)

    @property
    def busy(self) -> bool:
        return self._running is not None or bool(self._due or self._outdated)

    def note_lane(self, lane: Lane) -> None:
        if self._world.reports_waits:
            self._schedule(lane.queue.top_limit or lane)

    def note_usage(self, queue: Queue) -> None:
        if queue.top_limit and queue.top_limit.pending and self._world.reports_waits:
            self._schedule(queue.top_limit)

    def work(self) -> None:
        self._watch_for_drift()
        budget = _WORK_PER_STEP
        while budget > 0 and self._outdated:
            budget -= 1
            if (lane := self._outdated.pop()).wait is not None:
                lane.diagnosis = ""
                self.note_lane(lane)
        while budget > 0 and self.busy:
            if self._running is None:
                self._running = self._survey(self._due.popitem(last=False)[0])
            work = next(self._running, None)
            if work is None:
                self._running = None
            budget -= work or 1

    def _schedule(self, subject: Lane | Queue) -> None:
        if subject in self._due:
            return
        world = self._world
        if world.now >= subject.survey_after:
            self._due[subject] = None
        else:
            key = (self, subject)
            world.timers.start(key, subject.survey_after, lambda: self._due.setdefault(subject))

    def _watch_for_drift(self) -> None:
        """A change that cannot help a pod does not wake it, but can still alter its reasons."""
        world = self._world
        versions = (world.ledger.version, world.cluster.nodes.version)
        if versions != self._seen and world.parking.room and world.reports_waits:
            self._seen = versions
            rest = max(_MIN_REFRESH, len(world.parking.room) * _DIAGNOSIS_WORK * _REST_PER_WORK)
            world.timers.start(self, world.now + rest, self._refresh)

    def _refresh(self) -> None:
        self._outdated = list(reversed(self._world.parking.room.slots))

    def _survey(self, subject: Lane | Queue) -> Iterator[int]:
        """Yield the work done. Anything may have changed when a yield returns."""
        claims, spent = Claims(), 0
        subject.survey_after = self._world.now + _MIN_REST
        for cohort in _obstructed_last(self._cohorts(subject)):
            work = self._tell(cohort, claims) if cohort.pods and cohort.lane.wait else 1
            spent += work
            yield work
        subject.survey_after = self._world.now + max(_MIN_REST, spent * _REST_PER_WORK)

    def _cohorts(self, subject: Lane | Queue) -> Iterator[Cohort]:
        if isinstance(subject, Lane):
            yield from list(subject.cohorts)
            return
        keyed = [(lane.cohorts.key(each), each) for lane in subject.lanes for each in lane.cohorts]
        keyed.sort(key=itemgetter(0))
        yield from map(itemgetter(1), keyed)
        capacity = self._world.cluster.nodes.capacity
        waiting = [child for child in subject.children.values() if child.pending]
        for child in sorted(waiting, key=lambda child: child.rank(capacity)):
            yield from self._cohorts(child)

    def _tell(self, cohort: Cohort, claims: Claims) -> int:
        world, lane, head = self._world, cohort.lane, cohort.pods.first()
        assert lane.wait is not None
        if head.state is NOMINATED:
            return 1
        work, within, beyond = 1, len(cohort.pods), ""
        obstacle = lane.wait.obstacle
        if obstacle is None:
            within, beyond = claims.take(cohort, world.placer.need(head))
            if within and not lane.diagnosis:
                work += _DIAGNOSIS_WORK
                lane.diagnosis = self._diagnose(lane)
        elif obstacle.reason == UNSCHEDULABLE:
            within, shortage = claims.take(cohort, world.placer.need(head))
            beyond = f"{obstacle.message}, and {shortage}"
        note = f". {lane.preemption_note}" if lane.preemption_note else ""
        first = obstacle or Condition(UNSCHEDULABLE, lane.diagnosis + note)
        rest = Condition(SKIPPED, beyond + note)
        told = (within, cause_of(first), cause_of(rest))
        if told == cohort.told:
            return work
        cohort.told = told
        if head.virtual:
            return work + world.gangs.collecting.tell(head, first if within else rest)
        for position, pod in enumerate(cohort.pods.ordered()):
            world.statuses.tell(pod, first if position < within else rest)
        return work + len(cohort.pods)

    def _diagnose(self, lane: Lane) -> str:
        if lane.head.virtual:
            return self._world.gangs.collecting.diagnose(lane.head)
        with self._world.ledger.trial():
            pod = lane.head
            reserved = pod.host
            if reserved is not None:
                self._world.ledger.release(pod)
            summary = Fit(self._world.cluster, pod.spec).summary()
        return f"{summary}. Node {reserved.name} is reserved for this pod" if reserved else summary


def _obstructed_last(cohorts: Iterator[Cohort]) -> Iterator[Cohort]:
    """Pods that no node would help must not use up the quota of those that one would."""
    obstructed = []
    for cohort in cohorts:
        if cohort.lane.wait and cohort.lane.wait.obstacle:
            obstructed.append(cohort)
        else:
            yield cohort
    yield from obstructed
