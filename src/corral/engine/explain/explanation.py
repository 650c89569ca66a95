"""Putting a diagnosis together with the pod's queue, its place, its gang and its story."""

from collections.abc import Iterator

from corral.engine.explain import controls, wording
from corral.engine.explain.diagnosis import diagnose, unstarted_gang
from corral.engine.explain.evidence import Evidence
from corral.engine.explain.finding import Finding
from corral.engine.explain.gangs import deadline_note, gang_progress
from corral.engine.explain.limits import limit_hits
from corral.engine.explain.place import PlaceInLine
from corral.engine.explain.preemption import lifting_protections, prospect, under_way
from corral.engine.explain.report import Cause, Explanation, Moment, Preemption
from corral.engine.state.gangs import Phase
from corral.engine.state.pods import (
    BINDING,
    BOUND,
    DISMISSED,
    HELD,
    NOMINATED,
    WAITING,
    PodState,
    Request,
    TrackedPod,
)
from corral.engine.state.queues.queue import RECOVERY_PATH

_HOPELESS = "It would not help: even with every other pod gone, there would be no place."
_OUT_OF_TURN = (Cause.NOMINATED, Cause.ON_HOLD, Cause.PAUSED)
_NO_USE = {
    Cause.SLOT: "It cannot preempt: that frees room and quota, but never an application's slot.",
    Cause.GANG: "It cannot preempt while it is another gang's turn.",
}


def explain(evidence: Evidence, pod: TrackedPod, now: float | None = None) -> Explanation:
    """Explain a pod, between two steps. `now` defaults to the time of the last step.

    This counts the pods and applications of its queue. For many pods, `diagnose` is cheaper.
    """
    now = max(evidence.timers.now, now or 0.0)
    spec, app = pod.spec, pod.tenant.app if pod.tenant else None
    finding = diagnose(evidence, pod)
    gang = unstarted_gang(pod)
    asker = (gang and gang.request) or pod
    is_in_line = asker in evidence.line.cohort_of and finding.cause not in _OUT_OF_TURN
    in_line = PlaceInLine(evidence, asker) if is_in_line else None
    notes = list(_notes(pod, now))
    if in_line and finding.cause in (Cause.NODES, Cause.GANG):
        crowd = in_line.crowded_out()
        notes += [f"More nodes would not be enough: {crowd}."] if crowd else []
    preemption, remedies = _preemption(evidence, asker, finding, now), finding.remedies
    if preemption and preemption.helps and finding.seeks_room:
        remedies = ["Wait for preemption to make room.", *remedies]
    elif finding.seeks_room and not finding.hopeless:
        remedies = [*lifting_protections(evidence, asker), *remedies]
    return Explanation(
        namespace=spec.namespace,
        name=spec.name,
        uid=spec.uid,
        time=now,
        state=pod.state,
        cause=finding.cause,
        summary=finding.summary,
        created=spec.created,
        request=dict(spec.request),
        priority=spec.priority,
        node=pod.host.name if pod.host else pod.bound_to or None,
        application=app.id if app else pod.submission.application,
        user=spec.submission.identity.user if spec.submission else None,
        queue=app.queue.path if app else None,
        placed_by=app.placed_by if app else None,
        place=in_line.place(now) if in_line else None,
        limits=limit_hits(finding.shortages),
        nodes=finding.nodes,
        gang=gang_progress(pod.role.gang) if pod.role else None,
        preemption=preemption,
        remedies=remedies,
        notes=notes,
        story=story(pod),
    )


def story(pod: TrackedPod) -> list[Moment]:
    moments = [Moment(pod.spec.created, "New", "Created")]
    for index, (time, state, cause) in enumerate(pod.story):
        moments.append(Moment(time, state, _narrate(state, cause, is_first=index == 0)))
    return moments


def _narrate(state: PodState, cause: str, *, is_first: bool) -> str:
    if state is WAITING:
        return f"Joined the line in {cause}" if is_first else f"Back in line: {cause}"
    if state is HELD:
        return f"Got room: {cause}" if " " in cause else f"Got room on node {cause}"
    if state is NOMINATED:
        return f"Began to preempt on node {cause}"
    if state is BINDING:
        return f"Chosen for node {cause}"
    if state is BOUND:
        return f"Found running on node {cause}" if is_first else f"Bound to node {cause}"
    return f"Dismissed: {cause}" if state is DISMISSED else f"Ended: {cause}"


def _preemption(
    evidence: Evidence, asker: Request, finding: Finding, now: float
) -> Preemption | None:
    if finding.cause is Cause.NOMINATED:
        return under_way(evidence.binder.evictions.of_hold.get(asker.hold) if asker.hold else None)
    if asker not in evidence.line.cohort_of:
        return None
    if finding.hopeless:
        return Preemption(False, _HOPELESS)
    if finding.seeks_room:
        return prospect(evidence, asker, now)
    reason = _NO_USE.get(finding.cause)
    return Preemption(False, reason) if reason else None


def _notes(pod: TrackedPod, now: float) -> Iterator[str]:
    for remark in pod.submission.remarks:
        yield wording.sentence(remark.message)
    if pod.tenant is None:
        return
    if pod.notice:
        yield wording.sentence(pod.notice)
    app, gang = pod.tenant.app, unstarted_gang(pod)
    if app.boost and pod.priority != pod.spec.priority and pod.state is not BOUND:
        yield wording.sentence(controls.state(app.boost))
    if app.queue.path == RECOVERY_PATH:
        yield "Its application was running already, and no queue would take it."
    elif app.queue.draining:
        yield f"Queue {app.queue.path} is draining: it takes no new applications."
    if pod.state is WAITING and app.rank[:1] == (True,) and app.backed_off_until > now:
        yield (
            f"Its application found no node {wording.counted(app.misses, 'time')}, so it goes last "
            f"for {wording.duration(app.backed_off_until - now)}, or until room is freed."
        )
    if gang and gang.phase is Phase.WAITING and gang.deadline is not None and not gang.has_run:
        yield deadline_note(gang)
