"""Pods, each with the reason for its state, and the full explanation of one."""

import re
from collections.abc import Hashable, Iterator
from itertools import groupby
from operator import attrgetter

from corral.engine.views import (
    BOUND,
    DISMISSED,
    GONE,
    WAITING,
    Application,
    Explanation,
    Finding,
    Moment,
    TrackedPod,
    View,
    sentence,
    unstarted_gang,
)
from corral.web.api.lookup import find_application, find_node, with_names
from corral.web.api.paging import Sieve, select, sift, slices
from corral.web.api.parameters import PodQuery, PodsQuery
from corral.web.api.queues import subtree
from corral.web.api.replies import PodInfo, PodPage
from corral.web.api.unknown import near_matches, not_found
from corral.web.context import Context
from corral.web.pacing import Pacer
from corral.web.recording.memory import Memory
from corral.web.replies import RequestError

_CLAUSE_END = re.compile(r"[:.] ")


async def pods(context: Context, query: PodsQuery) -> PodPage:
    """Pods, each with a summary of why it is where it is. `state=waiting` gives those that wait."""
    sieves = list(_sieves(query))
    if query.queue:
        sieves.append(await _in_subtree(context, query.queue))
    page = await select(
        await _candidates(context, query),
        sieves,
        key=attrgetter("serial"),
        key_type=int,
        cursor=query.cursor,
        limit=query.limit,
    )
    memory, pacer = context.recorder.memory, Pacer()
    findings: dict[Hashable, Finding] = {}
    items = []
    for pod in page.items:
        if (alike := _likeness(context.view, pod)) not in findings:
            findings[alike] = context.view.diagnose(pod)
        items.append(_info(pod, memory, findings[alike]))
        await pacer.breathe()
    return PodPage(context.clock(), page.total, page.next, items)


async def explanation(context: Context, query: PodQuery) -> Explanation:
    """Why a pod is where it is, and what would unblock it."""
    view, memory = context.view, context.recorder.memory
    known = [*(pod for pod, _ in memory.departed.values()), *view.pods.values()]
    names = [pod.spec.name async for part in slices(known) for pod in part]
    namesakes = with_names(known, names, [query.name])
    found = [pod for pod in namesakes if pod.spec.namespace == query.namespace]
    if not found:
        near = namesakes or with_names(known, names, await near_matches(query.name, names))
        scope = "it may have ended, or be waiting for another scheduler: check its schedulerName"
        suggestions = list(dict.fromkeys(str(pod.spec) for pod in near))
        raise not_found("pod", f"{query.namespace}/{query.name}", suggestions, scope)
    pod = max(found, key=attrgetter("serial"))
    result = view.explain(pod, context.clock())
    if app := _application_of(pod, memory):
        result.application, result.queue, result.placed_by = app.id, app.queue.path, app.placed_by
    result.summary = _with_preemption(result.summary, pod, memory)
    result.story = sorted([*result.story, *_asides(context, pod)], key=attrgetter("time"))
    return result


def _with_preemption(summary: str, pod: TrackedPod, memory: Memory) -> str:
    preemption = memory.preemptions.get(pod.spec.uid)
    is_over = pod.leaving or pod.state is GONE
    return f"{summary} {sentence(preemption[1])}" if preemption and is_over else summary


def _asides(context: Context, pod: TrackedPod) -> Iterator[Moment]:
    """Yield what happened to a pod between its changes of state, which the engine forgets."""
    notes = context.recorder.notes.get(pod, ())
    for gist, alike in groupby(notes, lambda note: _CLAUSE_END.split(note.condition.message)[0]):
        yield Moment(next(alike).time, WAITING, f"Could not start: {gist}")
    if preemption := context.recorder.memory.preemptions.get(pod.spec.uid):
        yield Moment(preemption[0], BOUND, preemption[1])


async def _candidates(context: Context, query: PodsQuery) -> list[TrackedPod]:
    view, memory = context.view, context.recorder.memory
    departed = [] if query.state in ("waiting", "bound") else list(memory.departed.values())
    if query.application:
        if not query.namespace:
            raise RequestError(400, "application needs namespace")
        app = await find_application(view, query.namespace, query.application, query.key)
        ended = [pod for pod, owner in departed if owner is app or pod.serial == app.serial]
        found = [*ended, *app.pods]
    elif query.node:
        found = list((await find_node(view, query.node))[0].pods)
    else:
        found = [*(pod for pod, _ in departed), *view.pods.values()]
    if query.application or query.node:
        found = await sift(found, lambda part: [pod for pod in part if not pod.virtual])
    return found


async def _in_subtree(context: Context, path: str) -> Sieve[TrackedPod]:
    queues = set(await subtree(context.view, path))
    departed = context.recorder.memory.departed.values()
    ended = {pod for pod, app in departed if app and app.queue in queues}
    return lambda pods: [
        pod for pod in pods if (pod.tenant.app.queue in queues if pod.tenant else pod in ended)
    ]


def _sieves(query: PodsQuery) -> Iterator[Sieve[TrackedPod]]:
    if query.state == "waiting":
        yield lambda pods: [
            pod for pod in pods if not (pod.bound_to or pod.state is GONE or pod.state is DISMISSED)
        ]
    elif query.state == "bound":
        yield lambda pods: [pod for pod in pods if pod.state is BOUND]
    elif query.state == "ended":
        yield lambda pods: [pod for pod in pods if pod.state is GONE or pod.state is DISMISSED]
    if namespace := query.namespace:
        yield lambda pods: [pod for pod in pods if pod.spec.namespace == namespace]
    if node := query.node:
        yield lambda pods: [pod for pod in pods if pod.host and pod.host.name == node]
    if text := query.search.lower():
        yield lambda pods: [pod for pod in pods if text in f"{pod.spec.namespace}/{pod.spec.name}"]


def _likeness(view: View, pod: TrackedPod) -> Hashable:
    """The pods of a lane get the same verdict, and so do those of a gang that has not started."""
    if pod.state is not WAITING:
        return pod
    return unstarted_gang(pod) or ((lane, pod.role) if (lane := view.lane_of(pod)) else pod)


def _application_of(pod: TrackedPod, memory: Memory) -> Application | None:
    return pod.tenant.app if pod.tenant else memory.departed.get(pod.spec.uid, (pod, None))[1]


def _info(pod: TrackedPod, memory: Memory, finding: Finding) -> PodInfo:
    spec, submission, app = pod.spec, pod.submission, _application_of(pod, memory)
    times = {state: time for time, state, _ in pod.story}
    return PodInfo(
        namespace=spec.namespace,
        name=spec.name,
        uid=spec.uid,
        state=pod.state,
        cause=finding.cause,
        summary=_with_preemption(finding.summary, pod, memory),
        application=app.id if app else submission.application,
        queue=app.queue.path if app else None,
        user=submission.identity.user if spec.submission else None,
        node=pod.host.name if pod.host else pod.bound_to or None,
        request=dict(spec.request),
        priority=spec.priority,
        task_group=submission.task_group or submission.pod_group or None,
        placeholder=pod.placeholder,
        created=spec.created,
        bound=times.get(BOUND),
        ended=times.get(GONE),
    )
