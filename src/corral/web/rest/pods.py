"""Pods as YuniKorn's requests, allocations and foreign allocations.

A pod is an allocation from the moment that it counts against its queue, which can be a little
before it is bound. That way the lists add up to the totals beside them.
"""

from collections.abc import Callable, Iterable, Iterator

from corral.engine.views import (
    BOUND,
    NOMINATED,
    UNSCHEDULABLE,
    WAITING,
    Queue,
    StatusCause,
    TrackedPod,
    cause_of,
)
from corral.model.pods import Pod
from corral.web.context import Context
from corral.web.rest.paths import Json, present
from corral.web.units import nanoseconds, resources

Refusals = dict[object, list[str]]
"""Kept for one reply, so that equal pods are judged once."""


def is_allocation(pod: TrackedPod) -> bool:
    return pod.host is not None and pod.tenant is not None and not pod.room_only


def is_foreign(pod: TrackedPod) -> bool:
    """Also a bound pod of ours that no queue has been charged for yet."""
    return pod.host is not None and pod.tenant is None and not (pod.room_only or pod.virtual)


def is_request(pod: TrackedPod) -> bool:
    return pod.state is WAITING


def render_each(
    context: Context,
    pods: list[TrackedPod],
    belongs: Callable[[TrackedPod], bool],
    show: Callable[[Context, TrackedPod], Json],
) -> Iterator[Json | None]:
    """Judge each pod when its turn comes, as it may have moved by then."""
    return (show(context, pod) if belongs(pod) else None for pod in pods)


def victims(context: Context) -> set[TrackedPod]:
    return context.recorder.victims | context.view.unseen_victims.keys()


def reservation_keys(context: Context, pods: Iterable[TrackedPod]) -> list[str]:
    held = context.view.reservations
    return [pod.spec.uid for pod in pods if pod in held] if held else []


def allocation(context: Context, pod: TrackedPod) -> Json:
    shown, story = _own_fields(pod), pod.story
    requested = shown["requestTime"]
    # A pod that was bound before the scheduler started has no other known time.
    allocated = requested if story[0][1] is BOUND else nanoseconds(story[-1][0])
    shown["allocationTime"], shown["nodeId"] = allocated, pod.place.name
    if allocated != requested:
        shown["allocationDelay"] = allocated - requested
    if pod.role and any(cause.startswith("it replaces placeholder") for _, _, cause in story):
        shown["placeholderUsed"] = True
    if pod.leaving and (pod in context.recorder.victims or pod in context.view.unseen_victims):
        shown["preempted"] = True
    return shown


def request(context: Context, pod: TrackedPod, refusals: Refusals) -> Json:
    notes = context.recorder.notes.get(pod, ())
    return _own_fields(pod) | present(
        {
            "requiredNodeId": pod.submission.required_node,
            "schedulingAttempted": bool(notes or context.view.wait_of(pod)),
            "triggeredScaleUp": any(note.condition.reason == UNSCHEDULABLE for note in notes),
            "triggeredPreemption": any(state is NOMINATED for _, state, _ in pod.story),
            "allocationLog": notes and _log(context, pod, refusals),
        }
    )


def foreign_allocation(pod: TrackedPod) -> Json:
    spec = pod.spec
    shown = _common_fields(spec)
    shown["allocationTime"], shown["nodeId"] = nanoseconds(spec.created), pod.place.name
    shown["allocationTags"]["foreign"] = "static" if spec.static else "default"
    return shown if spec.static else shown | {"preemptable": True}


def _common_fields(spec: Pod) -> Json:
    tags = {"kubernetes.io/label/" + key: value for key, value in spec.labels.items()}
    tags["kubernetes.io/meta/namespace"] = spec.namespace
    tags["kubernetes.io/meta/podName"] = spec.name
    tags["creationTime"] = str(int(spec.created))
    return {
        "allocationKey": spec.uid,
        "allocationTags": tags,
        "resource": resources(spec.request),
        "priority": str(spec.priority),
    }


def _own_fields(pod: TrackedPod) -> Json:
    shown, app, submission = _common_fields(pod.spec), pod.owner.app, pod.submission
    shown["requestTime"], shown["applicationId"] = nanoseconds(pod.spec.created), app.id
    if submission.required_node:
        shown["allocationTags"]["yunikorn.apache.org/requiredNode"] = submission.required_node
    if submission.task_group:
        shown["taskGroupName"] = submission.task_group
    if pod.placeholder:
        shown["placeholder"] = True
    if pod.virtual:
        shown["allocationTags"]["corral/virtual"] = "true"
    if pod is app.originator:
        shown["originator"] = True
    return shown


def _log(context: Context, pod: TrackedPod, refusals: Refusals) -> list[Json]:
    """One entry for each cause, with its latest figures. Then the texts that scripts look for."""
    entries: dict[StatusCause, Json] = {}
    for note in context.recorder.notes[pod]:
        earlier = entries.pop(cause := cause_of(note.condition), {"count": 0})
        entries[cause] = {
            "message": note.condition.message,
            "lastOccurrence": nanoseconds(note.time),
            "count": earlier["count"] + 1,
        }
    log = list(entries.values())
    wait = context.view.wait_of(pod)
    if wait and wait.quota and wait.quota.shortfall(pod.spec.request):
        whose = "queue" if isinstance(wait.quota, Queue) else "user"
        return [*log, log[-1] | {"message": f"Not enough {whose} quota"}]
    if context.recorder.notes[pod][-1].condition.reason != UNSCHEDULABLE:
        return log
    lane = context.view.lane_of(pod) or pod
    if lane not in refusals:
        refusals[lane] = context.view.kube_refusals(pod)
    return [*log, *(log[-1] | {"message": text} for text in refusals[lane])]
