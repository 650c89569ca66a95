"""How long pods are expected to run, and on what evidence."""

import math
from enum import StrEnum
from typing import NamedTuple

from corral.config.values import Backfill
from corral.engine.state.pods import BOUND, Request, TrackedPod
from corral.engine.state.predictor import Predictor
from corral.engine.state.settings import Settings
from corral.model.pods import Phase, Pod

EXTENSION = 2.0
"""A pod that has outlived its estimate is expected to run for this many times its age."""
SHORTEST_RUN = 1.0
_STEP = 1.05


class Source(StrEnum):
    """Only a limit is enforced. The next three are estimates, and the last two give no time."""

    LIMIT = "limit"
    HINT = "hint"
    QUEUE_DEFAULT = "queue default"
    PREDICTION = "prediction"
    NEVER = "never"
    UNKNOWN = "unknown"


class Runtime(NamedTuple):
    seconds: float
    source: Source


FOR_EVER = Runtime(math.inf, Source.NEVER)
NO_EVIDENCE = Runtime(math.inf, Source.UNKNOWN)


class Runtimes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.predictor = Predictor()

    def bound(self, pod: TrackedPod) -> float | None:
        """Return the seconds after which its kubelet will have stopped it, if it has a limit."""
        spec = pod.spec
        return None if spec.limit is None else spec.limit + spec.grace

    def expect(self, pod: TrackedPod) -> Runtime:
        """Return the best estimate of how long a pod runs once bound. It never exceeds `bound`."""
        estimate, bound = self._estimate(pod), self.bound(pod)
        if bound is not None and bound <= estimate.seconds:
            return Runtime(bound, Source.LIMIT)
        return estimate

    def end_of(self, pod: TrackedPod, now: float) -> tuple[float, Source]:
        """Return when a pod's room should be free. One that is not bound yet starts now.

        A limit outranks any estimate, so that what is planned on limits alone is never late.
        Only a pod that is stuck past its limit or its grace period has an end before `now`.
        """
        if pod.spec.deleted_at is not None:
            return pod.spec.deleted_at, Source.LIMIT
        if pod.leaving:
            return now + pod.spec.grace, Source.HINT  # It is about to be evicted.
        started = _start_of(pod) if pod.state is BOUND else now
        if (bound := self.bound(pod)) is not None:
            return started + bound, Source.LIMIT
        seconds, source = pod.runtime or self._estimate(pod)
        if started + seconds <= now:
            seconds = EXTENSION * (now - started)
        return started + seconds, source

    def overrun_step(self, pod: TrackedPod, now: float) -> tuple[float, float] | None:
        """For a pod past its estimate: when that was last extended, and when it next will be."""
        if pod.runtime is None or pod.spec.limit is not None or pod.leaving:
            return None
        started, seconds = _start_of(pod), pod.runtime.seconds
        if now < started + seconds:
            return None
        age = seconds * _STEP ** math.floor(math.log(max((now - started) / seconds, 1), _STEP))
        return started + age, started + age * _STEP

    def duration(self, pod: TrackedPod) -> Runtime:
        """Return how long others must allow for a pod. A limit outranks any estimate."""
        bound = self.bound(pod)
        return self._estimate(pod) if bound is None else Runtime(bound, Source.LIMIT)

    def duration_of(self, request: Request) -> float:
        return max((self.duration(batch[0]).seconds for batch in request.batches), default=math.inf)

    def note_start(self, pod: TrackedPod, now: float) -> None:
        """Fix a bound pod's estimate, so that other pods' ends do not move it."""
        pod.bound_at = now
        pod.runtime = self._estimate(pod)

    def note_end(self, pod: TrackedPod, last: Pod, now: float) -> None:
        """Learn from a pod that has ended or is gone. `last` is the last that was seen of it."""
        if pod.state is not BOUND or pod.tenant is None or pod.placeholder or _is_service(pod):
            return
        if self._settings.options.backfill is Backfill.OFF:
            return
        started = _start_of(pod)
        seconds = max(now - started, SHORTEST_RUN)
        # A run that was cut short shows only that the job takes at least so long.
        is_cut_short = last.disrupted or (last.phase is Phase.FAILED and last.deleted_at is None)
        if not is_cut_short or seconds > (pod.runtime or NO_EVIDENCE).seconds:
            self.predictor.learn(pod, started, seconds)

    def _estimate(self, pod: TrackedPod) -> Runtime:
        """Return what can be said without its limit."""
        if (tenant := pod.tenant) is None:
            return FOR_EVER if _is_service(pod) else NO_EVIDENCE
        if pod.placeholder:
            return self._inherit(tenant.app.originator)
        if hint := pod.submission.expected_runtime:
            return Runtime(max(hint * self.predictor.stretch(pod), SHORTEST_RUN), Source.HINT)
        if _is_service(pod):
            return FOR_EVER
        predicts = self._settings.options.backfill is Backfill.PREDICTED
        if predicts and (seconds := self.predictor.predict(pod)) is not None:
            return Runtime(seconds, Source.PREDICTION)
        if default := tenant.app.queue.properties.default_runtime:
            return Runtime(default, Source.QUEUE_DEFAULT)
        return NO_EVIDENCE

    def _inherit(self, originator: TrackedPod | None) -> Runtime:
        """A placeholder's member should run as long as its job does, but nothing enforces that."""
        seconds, source = NO_EVIDENCE if originator is None else self.expect(originator)
        return Runtime(seconds, Source.HINT if source is Source.LIMIT else source)


def _start_of(pod: TrackedPod) -> float:
    return pod.bound_at if pod.spec.started is None else pod.spec.started


def _is_service(pod: TrackedPod) -> bool:
    return pod.submission.service or pod.is_daemon or pod.spec.static
