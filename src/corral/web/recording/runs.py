"""Runs: what people mean by a job, as opposed to the engine's applications.

The engine forgets a pod at its end, keeps one finished application for each ID, revives one that
is used again within half a minute, and makes one for each pod that it rejects. A run keeps the
pods of one submission together, with their times and outcomes.
"""

from collections import OrderedDict
from typing import NamedTuple, TypeVar

from corral.engine.views import (
    COMPLETION_DELAY,
    FINAL,
    FINISHED_LIFETIME,
    MAX_FINISHED,
    Application,
    AppState,
    TrackedPod,
    duration,
)
from corral.model.gangs import PodGroup
from corral.model.pods import Identity, Pod
from corral.model.resources import Totals
from corral.web.recording.outcomes import Outcome, started_at

T = TypeVar("T")

MAX_DEPARTED = 5000
MAX_OWNERS = 1000
_MAX_LOG = 16


class _Ending(NamedTuple):
    """Those of pods that another pod owns, such as Spark's executors, sort first."""

    is_own: bool
    began: float
    created: float
    can_be_retried: bool
    text: str


class Run:
    __slots__ = (
        *("app", "controller", "ended", "endings", "failure", "first_name", "id", "identity"),
        *("key", "last_created", "log", "namespace", "outcomes", "owners", "peak", "placed_by"),
        *("queue", "ran_until", "reason", "started", "state", "submitted", "uid"),
    )

    def __init__(self, app_id: str, namespace: str, identity: Identity, key: int) -> None:
        self.id, self.namespace, self.identity, self.key = app_id, namespace, identity, key
        self.app: Application | None = None
        """Until it has finished."""
        self.state = AppState.NEW
        self.log: list[tuple[float, AppState, str]] = []
        self.queue: str | None = None
        self.placed_by = self.reason = ""
        self.failure = ""
        """Set if a Job deleted pods of this run because it had failed, as at its deadline."""

        self.uid = self.first_name = ""
        self.controller: str | None = None
        """These three are its first pod's."""
        self.submitted, self.last_created = float("inf"), 0.0
        self.owners: dict[str, None] = {}

        # Of the pods that have ended.
        self.started: float | None = None
        self.ended: float | None = None
        self.ran_until: float | None = None
        """Like `ended`, without the pods that never started."""
        self.peak: Totals = {}
        self.outcomes: dict[Outcome, int] = {}
        self.endings: dict[Outcome, _Ending] = {}
        """The latest of each kind."""

    def join(self, pod: TrackedPod) -> None:
        spec, submission = pod.spec, pod.submission
        if spec.created < self.submitted:
            self.submitted = spec.created
        if not self.uid:
            self.uid, self.first_name, self.controller = spec.uid, spec.name, submission.controller
        if pod.placeholder:
            return
        if spec.created > self.last_created:
            self.last_created = spec.created
        for owner in submission.owners:
            if owner not in self.owners:
                self.owners[owner] = None
                if len(self.owners) > MAX_OWNERS:
                    del self.owners[next(iter(self.owners))]

    def is_continued_by(self, spec: Pod) -> bool:
        """Judge a pod that comes when the others have ended. A bare pod's rerun has its name."""
        assert spec.submission is not None
        if self.controller or spec.submission.controller:
            return self.controller == spec.submission.controller
        return spec.name != self.first_name

    def count(self, pod: TrackedPod, outcome: Outcome, ended: float) -> None:
        spec, started = pod.last or pod.spec, started_at(pod)
        self.outcomes[outcome] = self.outcomes.get(outcome, 0) + 1
        self.ended = max(self.ended or ended, ended)
        if started is not None:
            self.started = min(self.started or started, started)
            self.ran_until = max(self.ran_until or ended, ended)
        began = ended if spec.deleted_at is None else min(ended, spec.deleted_at - spec.grace)
        why = f" ({spec.end_reason})" if spec.end_reason else ""
        ending = _Ending(
            pod.submission.owner_pod is None,
            began,
            spec.created,
            pod.submission.controller is not None,
            f"pod {spec.name} failed{why}" if outcome is Outcome.FAILED else "",
        )
        self.endings[outcome] = max(self.endings.get(outcome, ending), ending)

    def uncount(self, outcome: Outcome) -> None:
        self.outcomes[outcome] -= 1
        if not self.outcomes[outcome]:
            del self.outcomes[outcome], self.endings[outcome]

    @property
    def outcome(self) -> Outcome | None:
        """The worst ending that no later pod has made up for. None while it has pods."""
        if not self.endings or (self.app and self.app.real_pods):
            return None
        own = {kind: it for kind, it in self.endings.items() if it.is_own} or self.endings
        final = [
            kind
            for kind, it in own.items()
            if not (it.can_be_retried and it.began <= self.last_created > it.created)
        ]
        worst = next(kind for kind in Outcome if kind in (final or own))
        if worst is Outcome.DELETED and self.failure:
            return Outcome.FAILED
        return Outcome.MIXED if worst is Outcome.DELETED and Outcome.SUCCEEDED in final else worst

    def __repr__(self) -> str:
        return f"<run {self.namespace}/{self.id} {self.state}>"


class Departure(NamedTuple):
    pod: TrackedPod
    run: Run | None
    outcome: Outcome
    time: float


def _remember(latest: OrderedDict[str, T], key: str, value: T) -> None:
    latest[key] = value
    if len(latest) > MAX_DEPARTED:
        latest.popitem(last=False)


class Runs:
    def __init__(self) -> None:
        self.live: dict[Application, Run] = {}
        self.finished: OrderedDict[Run, float] = OrderedDict()
        """With when each was filed."""
        self.departed: OrderedDict[str, Departure] = OrderedDict()
        """By uid. A rejected pod is failed at once, and somebody will want to know why."""
        self.preemptions: OrderedDict[str, tuple[float, str]] = OrderedDict()
        """By the victim's uid: when, and for whom."""
        # A Job's failure and the deletion of its pods come on two watches, in either order.
        self._job_failures: OrderedDict[str, str] = OrderedDict()
        self._with_deletions: OrderedDict[str, Run] = OrderedDict()
        """Both are by the uid of the pods' controller."""
        self._rejected: dict[tuple[str, str], Run] = {}
        self._rejecting: Application | None = None

    def all(self) -> list[Run]:
        return [*self.finished, *self.live.values()]

    def of(self, pod: TrackedPod) -> Run | None:
        if pod.tenant is not None:
            return self.live.get(pod.tenant.app)
        return departure.run if (departure := self.departed.get(pod.spec.uid)) else None

    def note_move(self, app: Application, now: float) -> None:
        state, run = app.state, self.live.get(app)
        if state is AppState.REJECTED:
            self._rejecting = app  # Its pod is dismissed next.
            return
        if run is None:
            run = self._open(app, app.serial)
        elif run.state is AppState.COMPLETING and state not in FINAL:
            newcomer = next(reversed(app.pods))
            if not run.is_continued_by(newcomer.spec):
                run.state = AppState.COMPLETED
                run.log.append((now, run.state, "its ID was used again"))
                self.file(run, now)
                run = self._open(app, newcomer.serial)
                run.log += [(now, AppState.ACCEPTED, app.placed_by)]
        run.state = state
        if state is not AppState.ACCEPTED or not run.log or run.log[-1][1] is not state:
            run.log.append(app.log[-1])
        if len(run.log) > _MAX_LOG:
            del run.log[2]
        if state is AppState.FAILING and app.gang:
            run.reason = f"its gang did not get all its room within {duration(app.gang.timeout)}"
        if state in FINAL:
            del self.live[app]
            self.file(run, now)

    def note_requeue(self, app: Application) -> None:
        run = self.live[app]
        run.queue, run.placed_by = app.queue.path, app.placed_by

    def note_end(self, pod: TrackedPod, outcome: Outcome, now: float) -> None:
        """Call it as a pod of ours is dismissed, or goes without that."""
        run = self.of(pod) if pod.tenant else self._rejection(pod, now)
        if run and run.app and pod.bound_to:  # Usage peaks just before a release.
            for name, amount in run.app.used.items():
                if amount > run.peak.get(name, 0):
                    run.peak[name] = amount
        if pod.spec.uid in self.preemptions:
            outcome = Outcome.PREEMPTED
        self.keep(Departure(pod, run, outcome, (pod.last and pod.last.finished) or now))

    def keep(self, departure: Departure) -> None:
        pod, run, outcome, time = departure
        _remember(self.departed, pod.spec.uid, departure)
        if run and not pod.placeholder:
            run.count(pod, outcome, time)
            if outcome is Outcome.DELETED and (controller := pod.submission.controller):
                _remember(self._with_deletions, controller, run)
                run.failure = self._job_failures.get(controller, "")

    def note_failure(self, job: PodGroup) -> None:
        text = f"{job.dialect} {job.name} failed ({job.failure})"
        _remember(self._job_failures, job.uid, text)
        if run := self._with_deletions.get(job.uid):
            run.failure = text

    def note_preemption(self, pod: TrackedPod, cause: str, now: float) -> None:
        _remember(self.preemptions, pod.spec.uid, (now, cause))
        # The watch can show a pod gone before the answer to its eviction arrives.
        if departure := self.departed.get(pod.spec.uid):
            if departure.run and not pod.placeholder:
                departure.run.uncount(departure.outcome)
            self.keep(departure._replace(outcome=Outcome.PREEMPTED))

    def file(self, run: Run, now: float) -> None:
        finished, run.app = self.finished, None
        finished[run] = now
        while (
            len(finished) > MAX_FINISHED or next(iter(finished.values())) < now - FINISHED_LIFETIME
        ):
            oldest, _ = finished.popitem(last=False)
            if self._rejected.get((oldest.namespace, oldest.id)) is oldest:
                del self._rejected[oldest.namespace, oldest.id]

    def _open(self, app: Application, key: int) -> Run:
        run = self.live[app] = Run(app.id, app.namespace, app.identity, key)
        run.app, run.queue, run.placed_by = app, app.queue.path, app.placed_by
        return run

    def _rejection(self, pod: TrackedPod, now: float) -> Run | None:
        app, self._rejecting = self._rejecting, None
        if app is None:
            return None
        run, reason = self._rejected.get((app.namespace, app.id)), app.log[-1][2]
        if not (
            run
            and (run.reason, run.identity) == (reason, app.identity)
            and run.is_continued_by(pod.spec)
            and (run.controller or now - (run.ended or 0) <= COMPLETION_DELAY)
        ):
            run = Run(app.id, app.namespace, app.identity, app.serial)
            run.state, run.log, run.reason = app.state, list(app.log), reason
            self._rejected[app.namespace, app.id] = run
            self.file(run, now)
        run.join(pod)
        return run
