"""Pods, each with the reason for its state, and the full explanation of one."""

import re
from collections.abc import Hashable, Iterator
from itertools import groupby
from operator import attrgetter

from corral.engine.views import (
    BOUND,
    DISMISSED,
    GONE,
    NEW,
    WAITING,
    Explanation,
    Finding,
    Moment,
    TrackedPod,
    View,
    sentence,
    unstarted_gang,
)
from corral.web.api.lookup import find_node, find_run, unadmitted_pods, with_names
from corral.web.api.paging import Sieve, select, sift, slices
from corral.web.api.parameters import PodQuery, PodsQuery
from corral.web.api.queues import subtree_prefix
from corral.web.api.replies.work import PodInfo, PodPage
from corral.web.api.unknown import near_matches, not_found
from corral.web.context import Context
from corral.web.node_status import fault_of
from corral.web.pacing import Pacer
from corral.web.recording.outcomes import FAILURES, Outcome, bound_at, started_at
from corral.web.recording.runs import Departure, Runs
from corral.web.replies import RequestError

_AGE = attrgetter("spec.created", "serial")  # After a restart, serials follow the pods' names.
_CLAUSE_END = re.compile(r"[:.] ")
_LIVE = ("live", "waiting", "gated", "bound")
_FAILED = FAILURES | {Outcome.REJECTED}
_ENDINGS = {
    Outcome.DELETED: "was deleted",
    Outcome.EVICTED: "was evicted",
    Outcome.PREEMPTED: "was evicted",
}


async def pods(context: Context, query: PodsQuery) -> PodPage:
    """Pods, each with a summary of why it is where it is. `state=waiting` gives those that wait."""
    runs, pacer = context.recorder.runs, Pacer()
    sieves = list(_sieves(query, runs))
    if query.queue:
        sieves.append(await _in_subtree(context, query.queue))
    page = await select(
        await _candidates(context, query),
        sieves,
        key=_AGE,
        key_type=tuple[float, int],
        cursor=query.cursor,
        limit=query.limit,
    )
    findings: dict[Hashable, Finding] = {}
    items = []
    for pod in page.items:
        if (alike := _likeness(context.view, pod)) not in findings:
            findings[alike] = context.view.diagnose(pod)
        items.append(_info(pod, runs, findings[alike]))
        await pacer.breathe()
    return PodPage(context.clock(), page.total, page.next, items)


async def explanation(context: Context, query: PodQuery) -> Explanation:
    """Why a pod is where it is, and what would unblock it."""
    runs, pod = context.recorder.runs, await _find_pod(context, query)
    result = context.view.explain(pod, context.clock())
    if run := runs.of(pod):
        result.application, result.queue, result.run = run.id, run.queue, run.uid
        result.placed_by = run.placed_by or None
    departure = _departure(pod, runs)
    result.outcome = departure.outcome if departure else None
    result.summary = _summary(result.summary, pod, runs)
    story = [it for it in result.story if it.state != BOUND]
    for moment in story:
        if departure and moment.state == GONE and pod.last and pod.last.finished:
            moment.time = departure.time
    if (bound := bound_at(pod)) is not None:
        # Kubernetes' times are whole seconds, and must not fall before what led up to them.
        waited = max(it.time for it in story if it.state != GONE)
        bound = waited if 0 < waited - bound < 1 else bound
        moment = Moment(bound, BOUND, f"Bound to node {pod.bound_to}")
        story.insert(len(story) - (pod.state is GONE), moment)
    result.story = sorted([*story, *_asides(context, pod)], key=attrgetter("time"))
    return result


async def _find_pod(context: Context, query: PodQuery) -> TrackedPod:
    """Of several with one name, as a StatefulSet's are, take the newest unless a uid is given."""
    departed, title = context.recorder.runs.departed, f"{query.namespace}/{query.name}"
    known = [*(each.pod for each in departed.values()), *context.view.pods.values()]
    names = [pod.spec.name async for part in slices(known) for pod in part]
    namesakes = with_names(known, names, [query.name])
    found = [pod for pod in namesakes if pod.spec.namespace == query.namespace]
    if chosen := [pod for pod in found if query.uid in ("", pod.spec.uid)]:
        return max(chosen, key=_AGE)
    if found:
        raise not_found("pod", title, [], "the one with that uid is gone, and another has its name")
    near = namesakes or with_names(known, names, await near_matches(query.name, names))
    scope = "it may have ended, or be waiting for another scheduler: check its schedulerName"
    raise not_found("pod", title, list(dict.fromkeys(str(pod.spec) for pod in near)), scope)


def _departure(pod: TrackedPod, runs: Runs) -> Departure | None:
    return runs.departed.get(pod.spec.uid) if _has_ended(pod) else None


def _has_ended(pod: TrackedPod) -> bool:
    return pod.state is GONE or pod.state is DISMISSED


def _is_on_a_down_node(pod: TrackedPod) -> bool:
    return bool(pod.state is BOUND and pod.host and pod.host.node and fault_of(pod.host.node))


def _summary(summary: str, pod: TrackedPod, runs: Runs) -> str:
    preemption, departure = runs.preemptions.get(pod.spec.uid), _departure(pod, runs)
    if departure and pod.last and pod.bound_to:  # The engine has only the kubelet's last phase.
        why = f" ({pod.last.end_reason})" if pod.last.end_reason else ""
        ending = _ENDINGS.get(departure.outcome, f"{pod.last.phase.lower()}{why}")
        summary = f"It ran on node {pod.bound_to}, and {ending}."
    elif _is_on_a_down_node(pod) and not pod.leaving:
        summary = f"It is bound to node {pod.bound_to}, which is down, so it may not be running."
    is_over = pod.leaving or pod.state is GONE
    return f"{summary} {sentence(preemption[1])}" if preemption and is_over else summary


def _asides(context: Context, pod: TrackedPod) -> Iterator[Moment]:
    """Yield what happened to a pod between its changes of state, which the engine forgets."""
    notes = context.recorder.notes.get(pod, ())
    for gist, alike in groupby(notes, lambda note: _CLAUSE_END.split(note.condition.message)[0]):
        yield Moment(next(alike).time, WAITING, f"Could not start: {gist}")
    if preemption := context.recorder.runs.preemptions.get(pod.spec.uid):
        yield Moment(preemption[0], BOUND, preemption[1])


async def _candidates(context: Context, query: PodsQuery) -> list[TrackedPod]:
    view, runs = context.view, context.recorder.runs
    departed = [] if query.state in _LIVE else list(runs.departed.values())
    if query.application:
        if not query.namespace:
            raise RequestError(400, "application needs namespace")
        run = await find_run(context, query.namespace, query.application, query)
        found = [each.pod for each in departed if each.run is run]
        found += (await unadmitted_pods(context)).get(run, ())
        found += run.app.pods if run.app else ()
    elif query.node:
        found = [each.pod for each in departed if each.pod.bound_to == query.node]
        if not found or query.node in view.nodes.hosts:
            found += (await find_node(view, query.node))[0].pods
    else:  # A dismissed pod is in both, until it has gone.
        return [*(each.pod for each in departed if each.pod.state is GONE), *view.pods.values()]
    return await sift(found, lambda part: [pod for pod in part if not pod.virtual])


async def _in_subtree(context: Context, path: str) -> Sieve[TrackedPod]:
    prefix = await subtree_prefix(context, path)
    queues = {it for path, it in context.view.queues.items() if f"{path}.".startswith(prefix)}
    ended = {
        pod
        for pod, run, *_ in context.recorder.runs.departed.values()
        if run and f"{run.queue}.".startswith(prefix)
    }
    return lambda pods: [
        pod for pod in pods if (pod.tenant.app.queue in queues if pod.tenant else pod in ended)
    ]


def _sieves(query: PodsQuery, runs: Runs) -> Iterator[Sieve[TrackedPod]]:
    if query.state == "waiting":
        yield lambda pods: [
            pod for pod in pods if not (pod.bound_to or pod.state is GONE or pod.state is DISMISSED)
        ]
    elif query.state == "gated":
        yield lambda pods: [pod for pod in pods if pod.spec.gated and pod.state is NEW]
    elif query.state == "bound":
        yield lambda pods: [pod for pod in pods if pod.state is BOUND]
    elif query.state == "preempted":
        yield lambda pods: [pod for pod in pods if pod.spec.uid in runs.preemptions]
    elif query.state == "failed":
        failed = {each.pod for each in runs.departed.values() if each.outcome in _FAILED}
        yield lambda pods: [pod for pod in pods if pod in failed]
    elif query.state != "all":
        has_ended = query.state == "ended"
        yield lambda pods: [pod for pod in pods if _has_ended(pod) is has_ended]
    if query.placeholders == "hidden":
        yield lambda pods: [pod for pod in pods if not pod.placeholder]
    if namespace := query.namespace:
        yield lambda pods: [pod for pod in pods if pod.spec.namespace == namespace]
    if node := query.node:
        yield lambda pods: [pod for pod in pods if _node_of(pod) == node]
    if text := query.search.lower():
        yield lambda pods: [pod for pod in pods if text in _search_text(pod)]


def _search_text(pod: TrackedPod) -> str:
    spec, asked = pod.spec, pod.spec.submission
    names = " ".join((asked.identity.user, *asked.owners)) if asked else ""
    return f"{spec.namespace}/{spec.name} {names}".lower()


def _node_of(pod: TrackedPod) -> str | None:
    return pod.host.name if pod.host else pod.bound_to or None


def _likeness(view: View, pod: TrackedPod) -> Hashable:
    """The pods of a lane get the same verdict, and so do those of a gang that has not started."""
    if pod.state is not WAITING:
        return pod
    return unstarted_gang(pod) or ((lane, pod.role) if (lane := view.lane_of(pod)) else pod)


def _info(pod: TrackedPod, runs: Runs, finding: Finding) -> PodInfo:
    spec, submission, run, departure = pod.spec, pod.submission, runs.of(pod), _departure(pod, runs)
    return PodInfo(
        namespace=spec.namespace,
        name=spec.name,
        uid=spec.uid,
        state=pod.state,
        cause=finding.cause,
        outcome=departure.outcome if departure else None,
        summary=_summary(finding.summary, pod, runs),
        application=run.id if run else submission.application,
        run=run.uid if run else None,
        queue=run.queue if run else None,
        user=submission.identity.user if spec.submission else None,
        node=_node_of(pod),
        node_down=_is_on_a_down_node(pod),
        request=dict(pod.bill if pod.bound_to and pod.bill else spec.request),
        priority=spec.priority,
        task_group=submission.task_group or submission.pod_group or None,
        placeholder=pod.placeholder,
        created=spec.created,
        bound=bound_at(pod),
        started=started_at(pod),
        ended=departure.time if departure else None,
    )
