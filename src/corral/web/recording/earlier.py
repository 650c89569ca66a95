"""Pods that ended before this scheduler took charge, made into runs from what Kubernetes says.

The engine has no use for them. Without them, a restart would cut a running job's finished pods
out of it, and move its submission and its start.
"""

from collections.abc import Iterable
from heapq import nlargest

from corral.engine.events import Event, PodChanged
from corral.engine.views import COMPLETION_DELAY, DISMISSED, GONE, AppState, TrackedPod, View
from corral.model.pods import Identity
from corral.web.recording.outcomes import Outcome, outcome_of
from corral.web.recording.runs import MAX_DEPARTED, Departure, Run, Runs

_STATES = {Outcome.REJECTED: AppState.REJECTED, Outcome.TIMED_OUT: AppState.FAILED}
_AT_ONCE = 100


class Earlier:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._found: dict[str, Departure] = {}
        self._left: list[Departure] = []
        """The last to end is at the end."""
        self._later: dict[tuple[str, str], Run] = {}
        """By namespace and ID, the oldest run so far."""
        self._serial = 0

    def note_events(self, events: Iterable[Event]) -> None:
        for event in events:
            if not (type(event) is PodChanged and (spec := event.pod).ended and spec.submission):
                continue
            if spec.uid not in self._found:
                pod, time = TrackedPod(spec, 0), spec.finished or spec.started or spec.created
                pod.state, pod.last = GONE, spec
                pod.story = [(time, GONE, f"it {spec.phase.lower()}")]
                self.note_end(pod, time)

    def note_end(self, pod: TrackedPod, now: float) -> None:
        """A standby also sees pods end, and admits none."""
        if pod.placeholder:
            return
        time = (pod.last and pod.last.finished) or now
        outcome = outcome_of(pod)
        if outcome in _STATES and (why := _why_failed(pod)):
            pod.story.insert(-1, (time, DISMISSED, why))
        self._found[pod.spec.uid] = Departure(pod, None, outcome, time)
        if len(self._found) > 2 * MAX_DEPARTED:
            self._found = {each.pod.spec.uid: each for each in self._latest()}

    def adopt_some(self, view: View, now: float) -> bool:
        """Call it once the engine is ready, until it returns False."""
        if self._found:
            self._left, self._found = self._latest()[::-1], {}
            self._later = {(run.namespace, run.id): run for run in self._runs.live.values()}
        for _ in range(min(_AT_ONCE, len(self._left))):
            self._adopt(view, self._left.pop(), now)
        if not self._left:
            self._later.clear()
        return bool(self._left)

    def _latest(self) -> list[Departure]:
        return nlargest(MAX_DEPARTED, self._found.values(), key=lambda each: each.time)

    def _adopt(self, view: View, departure: Departure, now: float) -> None:
        pod, _, outcome, time = departure
        spec, runs = pod.spec, self._runs
        self._serial = pod.serial = self._serial - 1  # The engine's begin at zero.
        app_id, queue, user = view.whereabouts(spec)
        run, state = self._later.get((spec.namespace, app_id)), _STATES.get(outcome)
        gap = run.submitted - time if run else 0.0
        if not (
            run
            and state is (run.state if run.state in _STATES.values() else None)
            and (gap < 0 or (gap <= COMPLETION_DELAY and run.is_continued_by(spec)))
        ):
            run = Run(
                app_id, spec.namespace, Identity(user, pod.submission.identity.groups), pod.serial
            )
            run.state = state or AppState.COMPLETED
            if state is AppState.REJECTED:
                run.reason = _why_failed(pod).removeprefix(f"application {app_id} was rejected: ")
            run.log = [(time, run.state, run.reason or "found ended when the scheduler started")]
            run.queue = None if state is AppState.REJECTED else queue or None
            self._later[spec.namespace, app_id] = run
            runs.file(run, now)
        run.join(pod)
        runs.keep(departure._replace(run=run))
        if spec.uid in runs.departed:
            runs.departed.move_to_end(spec.uid, last=False)


def _why_failed(pod: TrackedPod) -> str:
    """The scheduler that fails a pod leaves its reason in the pod's condition."""
    condition = (pod.last or pod.spec).condition
    return condition.message if condition else ""
