"""How a pod ended, and Kubernetes' own times for it, which a restart of ours does not change."""

from enum import StrEnum

from corral.engine.views import DISMISSED, TrackedPod
from corral.model.gangs import TIMEOUT_MESSAGE, TIMEOUT_REASON
from corral.model.pods import Phase


class Outcome(StrEnum):
    """How a pod or a run ended, the worst first. A run is Mixed if pods succeeded and were deleted.

    Corral preempts. A pod is Evicted by others, as in a drain.
    """

    REJECTED = "Rejected"
    TIMED_OUT = "TimedOut"
    FAILED = "Failed"
    PREEMPTED = "Preempted"
    EVICTED = "Evicted"
    DELETED = "Deleted"
    MIXED = "Mixed"
    SUCCEEDED = "Succeeded"


FAILURES = frozenset({Outcome.TIMED_OUT, Outcome.FAILED})

_OUR_REASONS = {"ApplicationRejected": Outcome.REJECTED, TIMEOUT_REASON: Outcome.TIMED_OUT}


def outcome_of(pod: TrackedPod) -> Outcome:
    """For a pod that has just ended or been dismissed, and that we have not preempted."""
    last = pod.last or pod.spec
    if pod.state is DISMISSED and not pod.placeholder:
        return Outcome.TIMED_OUT if pod.story[-1][2] == TIMEOUT_MESSAGE else Outcome.REJECTED
    # A kubelet gives a pod that it stops for a deletion a last phase, by its exit code.
    if not last.ended or pod.spec.deleted_at is not None:
        return Outcome.EVICTED if last.disrupted else Outcome.DELETED
    if last.phase is Phase.SUCCEEDED:
        return Outcome.SUCCEEDED
    reason = last.end_reason or (last.condition.reason if last.condition else "")
    return _OUR_REASONS.get(reason, Outcome.FAILED)


def bound_at(pod: TrackedPod) -> float | None:
    if not pod.bound_to:
        return None
    last = pod.last or pod.spec
    return last.scheduled or last.started or pod.bound_at or last.created


def started_at(pod: TrackedPod) -> float | None:
    """Until its kubelet has reported, its binding stands in."""
    return (pod.last or pod.spec).started or bound_at(pod)
