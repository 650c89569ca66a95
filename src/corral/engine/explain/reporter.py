"""Telling each waiting pod why it waits.

Autoscalers add nodes for `Unschedulable` pods, so only as many may say so as their quotas
would admit. A *survey* therefore walks the parked pods below a limited queue in order,
counting each against what is left. A lane under no limit is surveyed on its own.

Surveys run when a change may have altered an answer, in slices between decisions, and each
rests afterwards in proportion to the work that it took.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from heapq import heapify, heappop

from corral.engine import reasons
from corral.engine.execute.placeholders import Placeholders
from corral.engine.execute.statuses import SKIPPED, UNSCHEDULABLE, Statuses, cause_of
from corral.engine.explain import conditions, controls
from corral.engine.explain.domains import no_domain
from corral.engine.explain.evidence import Evidence
from corral.engine.explain.gangs import (
    MAX_TRIED,
    gang_progress,
    misfit,
    ready_members,
    with_obstacle,
)
from corral.engine.explain.holders import HeldRoom
from corral.engine.line.lanes import Cohort, Lane
from corral.engine.line.parking import Parking
from corral.engine.rules.fit import Fit
from corral.engine.state.applications import Application
from corral.engine.state.gangs import GangRequest, need_beyond_placeholder, title_of
from corral.engine.state.pods import HELD, WAITING, Request, TrackedPod
from corral.engine.state.queues.queue import Queue
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.timers import Due
from corral.model.pods import Condition
from corral.model.resources import Amounts, Totals, add

# Work is counted in units of about 5 µs. The rest keeps surveys near 1% of a core.
_DIAGNOSIS_WORK = 30
_WORK_PER_STEP = 2000
_REST_PER_WORK = 5e-4
_REFRESH_REST_PER_LANE = 0.25
"""Nobody waits for a refresh, so it gets a thousandth of a core."""
_MIN_REST = 0.5
_MIN_REFRESH = 2.0
_CLAIM_PATIENCE = 3.0
"""Most claims are made from their templates at once, and nobody need hear of that wait."""


Limit = tuple[Quota, str]
"""A quota, and the resource of which it has too little. An empty name stands for applications."""


class Demand:
    """What the pods surveyed so far would take of each quota."""

    def __init__(self) -> None:
        self._amounts: dict[Quota, Totals] = {}
        self._apps: dict[Quota, dict[Application, None]] = {}

    def take(self, cohort: Cohort, request: Amounts) -> tuple[int, Limit | None]:
        """Return how many of a cohort's pods are within quota, and what stops the rest."""
        account, app = cohort.lane.account, cohort.app
        capped = [it for it in account.quotas if it.max_apps and app not in it.apps]
        for quota in capped:
            ahead = self._apps.setdefault(quota, {})
            if app not in ahead and len(quota.apps) + len(ahead) >= quota.max_apps:
                return 0, (quota, "")
        count, tightest = len(cohort.requests), None
        for quota in account.limited:
            claimed = self._amounts.setdefault(quota, {})
            for resource, most in quota.max.items():
                if resource in request:
                    left = most - quota.used.get(resource, 0) - claimed.get(resource, 0)
                    if (fit := max(0, left) // request[resource]) < count:
                        count, tightest = fit, (quota, resource)
        if count:
            for quota in account.limited:
                add(self._amounts[quota], request, count)
            for quota in capped:
                self._apps[quota][app] = None
        return count, tightest

    def describe(self, limit: Limit, request: Amounts) -> str:
        quota, resource = limit
        if not resource:
            return conditions.no_slots(quota)
        return conditions.shortage(quota, resource, request, self._amounts[quota].get(resource, 0))


class Reporter:
    def __init__(
        self, evidence: Evidence, parking: Parking, statuses: Statuses, placeholders: Placeholders
    ) -> None:
        self._evidence = evidence
        self._line = evidence.line
        self._timers = evidence.timers
        self._parking = parking
        self._statuses = statuses
        self._placeholders = placeholders
        self._due: OrderedDict[Lane | Queue, None] = OrderedDict()
        self._running: Iterator[int] | None = None
        self._outdated: list[Lane] = []
        self._seen = (0, 0)
        self._members_tried = 0
        """What the gangs added to the cost of the last refresh."""
        self._held: HeldRoom | None = None
        """Good for one call of `work`."""

    @property
    def busy(self) -> bool:
        return self._running is not None or bool(self._due or self._outdated)

    def work(self) -> None:
        for subject in self._line.unreported if self._statuses.enabled else ():
            self.schedule(
                subject.queue.top_limit or subject if isinstance(subject, Lane) else subject
            )
        self._line.unreported.clear()
        budget = _WORK_PER_STEP
        while budget > 0 and self._outdated:
            budget -= 1
            if (lane := self._outdated.pop()).wait is not None:
                lane.diagnosis, lane.remembered = "", (None, "")
                self._members_tried += _tried(lane.head) - 1
                self.schedule(lane.queue.top_limit or lane)
        if not self._outdated:
            self._watch_for_drift()
        while budget > 0 and self.busy:
            if self._running is None:
                self._running = self._survey(self._due.popitem(last=False)[0])
            work = next(self._running, None)
            if work is None:
                self._running = None
            budget -= work or 1
        self._held = None

    def schedule(self, subject: Lane | Queue) -> None:
        if self._timers.now >= subject.survey_after:
            self._due[subject] = None
        elif subject not in self._due:
            self._timers.start(Due.SURVEY, subject, subject.survey_after)

    def refresh(self) -> None:
        self._outdated, self._members_tried = list(reversed(self._parking.room.slots)), 0

    @property
    def _refresh_rest(self) -> float:
        return (len(self._parking.room) + self._members_tried) * _REFRESH_REST_PER_LANE

    def _order_refresh(self) -> None:
        when = self._timers.now + max(_MIN_REFRESH, self._refresh_rest)
        self._timers.start(Due.REASONS_REFRESHED, None, when)

    def _watch_for_drift(self) -> None:
        """A change that cannot help a pod does not wake it, but can still alter its reasons."""
        versions = (self._evidence.ledger.version, self._evidence.cluster.nodes.version)
        if versions != self._seen and self._parking.room and self._statuses.enabled:
            self._seen = versions
            self._order_refresh()

    def _survey(self, subject: Lane | Queue) -> Iterator[int]:
        """Yield the work done. The step may end at any yield, and the line then change."""
        demand, spent = Demand(), 0
        subject.survey_after = self._timers.now + _MIN_REST
        for cohort in _obstructed_last(self._cohorts(subject)):
            for work in self._tell(cohort, demand) if cohort.requests and cohort.lane.wait else [1]:
                spent += work
                yield work
        subject.survey_after = self._timers.now + max(_MIN_REST, spent * _REST_PER_WORK)

    def _cohorts(self, subject: Lane | Queue) -> Iterator[Cohort]:
        if isinstance(subject, Lane):
            yield from list(subject.cohorts)
            return
        ranked = [entry for lane in self._line.lanes_in(subject) for entry in lane.cohorts.values()]
        if subject.properties.halflife:
            with_user = self._line.branch(subject).with_user
            ranked = [(with_user(it.lane.user, key), serial, it) for key, serial, it in ranked]
        heapify(ranked)  # Sorting them all at once could hold up a step.
        while ranked:
            yield heappop(ranked)[2]
        capacity = self._evidence.cluster.nodes.capacity
        waiting = [child for child in subject.children.values() if child.pending]
        for child in sorted(waiting, key=lambda child: child.rank(capacity)):
            yield from self._cohorts(child)

    def _tell(self, cohort: Cohort, demand: Demand) -> Iterator[int]:
        lane, head = cohort.lane, cohort.requests.first()
        assert lane.wait is not None
        reason, need = lane.wait.reason, need_beyond_placeholder(head)
        if isinstance(reason, reasons.AwaitsVictims | reasons.Undecided):
            return
        is_routine = isinstance(reason, reasons.DeviceProblem) and reason.is_routine
        if is_routine and (when := head.spec.created + _CLAIM_PATIENCE) > self._timers.now:
            self._timers.start(Due.SURVEY, lane.queue.top_limit or lane, when)
            return
        work, first = 1, _without_nodes(head, reason, lane)
        counts = first is None or first.reason == UNSCHEDULABLE
        within, limit = demand.take(cohort, need) if counts else (len(cohort.requests), None)
        detail = f"{first.message}, and " if first else ""
        if first is None and within:
            if not (lane.diagnosis or self._recall_diagnosis(lane)):
                work += _DIAGNOSIS_WORK * _tried(head)
                lane.diagnosis = self._diagnose(head)
                lane.remembered = self._circumstances(lane), lane.diagnosis
            first = Condition(UNSCHEDULABLE, lane.diagnosis + _note(lane))
        told = (within, first and cause_of(first), limit, lane.no_victims)
        if told != cohort.told:
            cohort.told = told
            shortage = demand.describe(limit, need) if limit else ""
            rest = Condition(SKIPPED, detail + shortage + _note(lane))
            if isinstance(head, GangRequest):
                work += self._tell_gang(head, first if first and within else rest)
            else:
                yield from self._tell_pods(cohort, first or rest, within, rest)
        yield work

    def _circumstances(self, lane: Lane) -> Hashable:
        head, nodes = lane.head, self._evidence.cluster.nodes
        obstacle = head.gang.obstacle if isinstance(head, GangRequest) else None
        return lane.wait and lane.wait.reason, obstacle, head.hold is None, nodes.version

    def _recall_diagnosis(self, lane: Lane) -> bool:
        """In a deep line, a lane that was woken in vain keeps its words until the next refresh."""
        if self._refresh_rest > _MIN_REFRESH and lane in self._parking.room.slots:
            circumstances, diagnosis = lane.remembered
            if circumstances == self._circumstances(lane):
                lane.diagnosis = diagnosis
                self._order_refresh()
        return bool(lane.diagnosis)

    def _tell_pods(
        self, cohort: Cohort, first: Condition, within: int, rest: Condition
    ) -> Iterator[int]:
        for position, pod in enumerate(cohort.requests.ordered()):
            if (wait := cohort.lane.wait) is None:
                cohort.told = None  # It was woken between two steps, and may be parked again.
                return
            if pod in cohort.requests:
                assert isinstance(pod, TrackedPod)
                condition = first if position < within else rest
                self._statuses.tell(pod, condition, is_warning=wait.is_obstructed)
            yield 1

    def _diagnose(self, request: Request) -> str:
        evidence, hold = self._evidence, request.hold
        if isinstance(request, GangRequest):
            return self._diagnose_gang(request)
        for host in hold.members.values() if hold else ():
            with evidence.what_if(without=hold.members if hold else ()):
                summary = conditions.no_nodes(Fit(evidence.cluster, request.spec))
            return f"{summary}. Node {host.name} is reserved for this pod"
        return self._no_nodes(Fit(evidence.cluster, request.spec))

    def _no_nodes(self, fit: Fit, held: HeldRoom | None = None) -> str:
        summary = conditions.no_nodes(fit)
        if self._evidence.holds.all:
            if held is None:
                held = self._held = self._held or HeldRoom(self._evidence)
            if found := held.in_the_way(fit):
                return f"{summary}. Room that it could use is held for {title_of(found[0].owner)}"
        return summary

    def _diagnose_gang(self, request: GangRequest) -> str:
        gang, evidence = request.gang, self._evidence
        shortage = _quota_shortage(request)
        if not shortage and (apart := no_domain(evidence, request)):
            return f"{gang.title} {with_obstacle(gang, apart)}"
        if gang.obstacle and (clause := conditions.gang_obstacle(gang.obstacle)):
            return f"{gang.title} {clause}"
        if shortage:
            return shortage
        short, size = request.size - len(ready_members(request)), gang_progress(gang).minimum
        message = f"{gang.title} waits for room for {short} of its {size} members"
        with evidence.what_if(without=request.hold.members if request.hold else ()):
            fit = misfit(evidence, request)
            return f"{message}: {self._no_nodes(fit, HeldRoom(evidence))}" if fit else message

    def _is_behind_for_quota(self, request: GangRequest) -> bool:
        holds = self._evidence.holds
        return any(holds.keeping(request, quota, need) for quota, need in request.needs.items())

    def _tell_gang(self, request: GangRequest, condition: Condition) -> int:
        """Pass a request's verdict on to its gang. Return how many pods that took."""
        gang = request.gang
        # The survey has judged the quotas of its first pod. Other members can have others.
        if condition.reason == UNSCHEDULABLE:
            if _quota_shortage(request) or self._is_behind_for_quota(request):
                condition = Condition(SKIPPED, self._diagnose_gang(request))
        elif conditions.is_impossible(gang.obstacle):
            condition = Condition(SKIPPED, self._diagnose_gang(request))
        gang.condition = condition
        aside = Condition(SKIPPED, f"it waits for {gang.title} to start")
        pods = [
            pod for pod in (*gang.members(), *gang.placeholders()) if pod.state in (WAITING, HELD)
        ]
        for pod in pods:
            self._statuses.tell(pod, condition if pod in request or pod.state is HELD else aside)
        if condition.reason == UNSCHEDULABLE:
            self._placeholders.show_need(gang)
        return len(pods)


def _without_nodes(head: Request, reason: reasons.Reason, lane: Lane) -> Condition | None:
    """Return the condition for a reason that needs no look at the nodes."""
    match reason:
        case reasons.Unsupported(detail):
            return Condition(SKIPPED, detail)
        case reasons.Stopped(control):
            return Condition(SKIPPED, controls.state(control))
        case reasons.MinResources(limit):
            message = f"the minResources of {title_of(head)} exceed what {limit} has left"
            return Condition(SKIPPED, message)
        case reasons.HeldQuota():
            return Condition(SKIPPED, conditions.held_quota(reason) + _note(lane))
        case reasons.NoDeviceQuota(limit, resource):
            message = f"{limit} has no {resource} quota left, and no other device would do"
            return Condition(SKIPPED, message + _note(lane))
        case reasons.VolumeProblem(detail) | reasons.DeviceProblem(detail):
            return Condition(UNSCHEDULABLE, detail)
    return None


def _note(lane: Lane) -> str:
    return f". {conditions.no_victims(lane.no_victims)}" if lane.no_victims else ""


def _tried(request: Request) -> int:
    """Return how many pods a diagnosis places on trial."""
    return max(1, min(request.size, MAX_TRIED)) if isinstance(request, GangRequest) else 1


def _quota_shortage(request: GangRequest) -> str:
    for quota, need in request.needs.items():
        for resource in quota.shortfall(need):
            return conditions.shortage(quota, resource, need)
    return ""


def _obstructed_last(cohorts: Iterator[Cohort]) -> Iterator[Cohort]:
    """Pods that no node would help must not use up the quota of those that one would."""
    obstructed = []
    for cohort in cohorts:
        if cohort.lane.wait and cohort.lane.wait.is_obstructed:
            obstructed.append(cohort)
        else:
            yield cohort
    yield from obstructed
