"""From a pod's state to what is in its way, by asking what the dispatcher would ask."""

from corral.engine.explain import controls, wording
from corral.engine.explain.domains import unusable
from corral.engine.explain.evidence import Evidence
from corral.engine.explain.finding import CHECK_CLAIMS, Finding, obstructed
from corral.engine.explain.gangs import held_back, undeclared
from corral.engine.explain.holders import held_quota, held_room
from corral.engine.explain.limits import no_device_quota, no_quota, no_slot
from corral.engine.explain.nodes import no_node, survey_nodes
from corral.engine.explain.report import Cause
from corral.engine.reasons import (
    DeviceProblem,
    HeldQuota,
    NoDeviceQuota,
    NoSlot,
    Stopped,
    Undecided,
    Unsupported,
    VolumeProblem,
)
from corral.engine.rules.fit import Fit
from corral.engine.state.gangs import Gang, Phase
from corral.engine.state.pods import (
    BINDING,
    BOUND,
    DISMISSED,
    GONE,
    HELD,
    NEW,
    NOMINATED,
    WAITING,
    TrackedPod,
)
from corral.engine.state.timers import Due
from corral.model.controls import Control
from corral.model.gangs import TIMEOUT_MESSAGE


def diagnose(evidence: Evidence, pod: TrackedPod) -> Finding:
    """Say why a pod is where it is. The cost does not grow with the number of pods."""
    state = pod.state
    if state is NEW:
        return _new(evidence, pod)
    if state in (DISMISSED, GONE):
        return _ended(pod)
    if state is BOUND:
        return _bound(pod)
    if state is BINDING:
        tries = write.failures if (write := evidence.binder.writes.get(pod)) else 0
        attempts = wording.counted(tries, "attempt")
        trouble = f" The API server has failed {attempts}." if tries else ""
        return Finding(Cause.BINDING, f"It is being bound to node {pod.place.name}.{trouble}")
    if control := stop_of(pod):
        return controls.stopped(control)
    is_backing_off = evidence.timers.is_set(Due.POD_RETRIED, pod)
    if not is_backing_off and (gang := unstarted_gang(pod)):
        return held_back(evidence, gang)
    if state is NOMINATED:
        summary = f"It waits for preempted pods to leave node {pod.place.name}."
        return Finding(Cause.NOMINATED, summary, ["Wait for their grace period to end."])
    if state is HELD:
        return _held(evidence, pod)
    if pod not in evidence.line.cohort_of:
        summary = f"It is backing off after {wording.counted(pod.refusals, 'failed attempt')}: "
        remedy = "Fix that error. The pod is tried again after a pause that doubles each time."
        return Finding(Cause.BACKING_OFF, f"{summary}{_last_cause(pod)}.", [remedy])
    return _in_line(evidence, pod)


def stop_of(pod: TrackedPod) -> Control | None:
    """Return the operator's order that a pod waits for."""
    if pod.state is not WAITING:
        return None
    obstacle = gang.obstacle if (gang := unstarted_gang(pod)) else None
    return obstacle.control if isinstance(obstacle, Stopped) else pod.owner.app.stop


def unstarted_gang(pod: TrackedPod) -> Gang | None:
    gang = pod.role.gang if pod.role else None
    return gang if gang and gang.phase not in (Phase.RUNNING, Phase.ENDED) else None


def _last_cause(pod: TrackedPod) -> str:
    return pod.story[-1][2].removesuffix(".")


def _new(evidence: Evidence, pod: TrackedPod) -> Finding:
    if pod.spec.gated:
        remedy = "Remove its spec.schedulingGates, or wait for the controller that set them."
        summary = "It has scheduling gates, so no scheduler may consider it yet."
        return Finding(Cause.GATED, summary, [remedy])
    if pod in evidence.arrivals:
        return Finding(Cause.ARRIVING, "It has just been seen, and is about to get its queue.")
    if pod.notice:
        remedy = "Correct the queues, or the template that its controller makes pods from."
        return Finding(Cause.REJECTED, wording.sentence(pod.notice), [remedy])
    if group := evidence.declarations.awaited(pod, evidence.timers.now):
        if evidence.timers.is_set(Due.GROUP_ABSENT, pod):
            return Finding(Cause.ARRIVING, f"It waits a moment for {group.title} to be seen.")
        return undeclared(group, pod.spec.namespace, evidence.declarations.absence(group))
    if evidence.timers.is_set(Due.NAMESPACE_ABSENT, pod.spec.namespace):
        summary = f"It waits a moment for namespace {pod.spec.namespace} to be seen."
        return Finding(Cause.ARRIVING, summary)
    summary = f"It gets its queue once the groups of user {pod.submission.identity.user} are known."
    resolver = evidence.settings.partition.resolver
    remedy = f"If this lasts, check the {resolver} group resolver in the log."
    return Finding(Cause.GROUPS, summary, [remedy])


def _ended(pod: TrackedPod) -> Finding:
    dismissal = next((cause for _, state, cause in pod.story if state is DISMISSED), None)
    if dismissal is None:
        where = f" It ran on node {pod.bound_to}." if pod.bound_to else ""
        return Finding(Cause.GONE, f"It is gone: {_last_cause(pod)}.{where}")
    if pod.placeholder:
        return Finding(Cause.GONE, f"This placeholder was given up: {dismissal}.")
    if dismissal == TIMEOUT_MESSAGE:
        summary = "It was failed, as its gang did not get all its room in time."
        remedy = "Submit it again with a longer placeholderTimeoutInSeconds, or in the Soft style."
        return Finding(Cause.REJECTED, summary, [remedy])
    remedy = "Correct the pod or the queues, then create the pod again: a rejection is final."
    return Finding(Cause.REJECTED, f"It will never run: {dismissal}.", [remedy])


def _bound(pod: TrackedPod) -> Finding:
    node = pod.bound_to
    if pod.spec.submission is None:
        summary = f"It is not Corral's to schedule. It uses room on node {node}, and no quota."
        return Finding(Cause.FOREIGN, summary)
    if pod.stuck:
        summary = f"It should have left node {node} by now, so nobody counts on its room."
        return Finding(Cause.LEAVING, summary, ["Check its finalizers and its node's kubelet."])
    if pod.leaving:
        doing = "is being evicted from" if pod.spec.deleted_at is None else "is terminating on"
        return Finding(Cause.LEAVING, f"It {doing} node {node}.")
    if pod.placeholder:
        return Finding(Cause.BOUND, f"It holds room on node {node} for a member of its gang.")
    return Finding(Cause.BOUND, f"It is scheduled, on node {node}. The rest is up to the kubelet.")


def _held(evidence: Evidence, pod: TrackedPod) -> Finding:
    has_room = f"It has room on node {pod.place.name}, and waits for"
    if (awaited := evidence.binder.provisioner.awaited(pod)) is not None:
        remedy = "If this lasts, check its claims with kubectl describe pvc."
        summary = f"{has_room} {awaited or 'its volumes to be ready there'}."
        return Finding(Cause.VOLUMES, summary, [remedy])
    if (awaited := evidence.binder.claims.awaited(pod)) is not None:
        return Finding(Cause.DEVICES, f"{has_room} {awaited or 'its devices'}.", [CHECK_CLAIMS])
    replaced = next(iter(evidence.binder.handovers.predecessors.get(pod, ())), None)
    awaited = f"placeholder {replaced.spec.name}" if replaced else "its placeholder"
    then = ", then for its volumes" if pod.spec.constraints.claims else ""
    return Finding(Cause.PLACEHOLDER, f"{has_room} {awaited} to leave{then}.")


def _in_line(evidence: Evidence, pod: TrackedPod) -> Finding:
    reserved, role = pod.host, None if pod.placeholder else pod.role
    placeholder = next(role.open_placeholders(), None) if role else None
    with evidence.what_if(without=[pod, placeholder] if placeholder else [pod]):
        barred = evidence.planner.barred(pod, behind_holds=placeholder is None)
        match barred and barred.reason:
            case Unsupported() as reason:
                return unusable(evidence, pod, obstructed(reason))
            case VolumeProblem() | DeviceProblem() | Undecided() as reason:
                return obstructed(reason)
            case NoDeviceQuota() as reason:
                return no_device_quota(pod, reason)
            case NoSlot() if barred and barred.quota:
                return no_slot(barred.quota)
            case HeldQuota() if barred:
                return held_quota(evidence, pod, barred)
        fit = Fit(evidence.cluster, pod.spec)
        if finding := no_quota(pod):
            finding.nodes = survey_nodes(fit)
        elif fit.feasible().any():
            summary = "Nothing is in its way: it is about to be tried."
            return Finding(Cause.TURN, summary, nodes=survey_nodes(fit))
        else:
            finding = no_node(fit, reserved)
            if reserved is not None:
                short = fit.room.shortfall(reserved)
                until = f"its pods free {wording.quantities(short)}" if short else "it fits"
                finding.cause = Cause.RESERVED
                finding.summary = (
                    f"Node {reserved.name} is reserved for it, and takes no smaller pods "
                    f"until {until}."
                )
            else:
                held_room(evidence, pod, finding, fit)
    if placeholder is not None:
        finding.summary += " The room of its placeholder is not enough for it."
        finding.remedies.append("Make its task group's minResource and rules match the pod's.")
        finding.seeks_room = False
    return finding
