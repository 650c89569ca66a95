"""Judging each binding against the state just before it.

A broken limit is reported at once, and withdrawn if the change that allowed it is seen a moment
later. Any other objection must stand for that moment before it is reported.
"""

from collections import OrderedDict
from dataclasses import dataclass

from corral.engine import reasons
from corral.engine.views import (
    BOUND,
    DISMISSED,
    RECOVERY_PATH,
    Breach,
    Domains,
    Maintenance,
    Misfit,
    Outranked,
    ResourceFit,
    TrackedPod,
    Verdict,
    View,
    amount,
    counted,
    listing,
    quantity,
    singular,
)
from corral.engine.views import Cause as Obstacle
from corral.model.limits import pod_excess
from corral.model.quantity import is_device
from corral.shadow import quirks
from corral.shadow.causes import Cause
from corral.shadow.changes import QUEUES, UNSCHEDULED, Changes
from corral.shadow.report import Difference, Kind
from corral.shadow.tally import Tally, difference
from corral.shadow.timing import LAG, RACE

_MAX_REMEMBERED = 10_000


@dataclass(slots=True, eq=False)
class _Suspect:
    pod: TrackedPod
    verdict: Verdict
    found: Difference
    is_reported: bool


class Bindings:
    def __init__(self, view: View, tally: Tally, changes: Changes) -> None:
        self._view = view
        self._tally = tally
        self._changes = changes
        self.suspects: list[_Suspect] = []
        self._refused: OrderedDict[tuple[str, str], Difference] = OrderedDict()
        """By namespace and ID: the applications that run although Corral would not have them."""
        self.rejected: OrderedDict[str, None] = OrderedDict()
        """The IDs that the other scheduler has rejected lately."""

    def judge(self, pod: TrackedPod, node: str, seen: float, now: float) -> bool:
        """Return False if it cannot be judged. `seen` is when the pod first was."""
        if pod.tenant is None:
            return self.judge_outsider(pod, node, now)
        app = pod.tenant.app
        if app.queue.path == RECOVERY_PATH and (
            first := self._refused.get((app.namespace, app.id))
        ):
            self._tally.add(difference(pod, first.kind, first.cause, first.detail, now, node))
            return True
        verdict = self._view.judge.binding(pod, node, now - LAG)
        if verdict is None:
            return True
        if self._is_race(pod, node, verdict, seen, now):
            return False
        kind, cause, detail = self._word(pod, node, verdict)
        found = difference(pod, kind, cause or Cause.UNEXPLAINED, detail, now, node)
        is_full = isinstance(verdict, Misfit) and isinstance(verdict.rule, ResourceFit)
        # Devices are freed on a watch of their own, which may be behind.
        is_limit = isinstance(verdict, Breach) or (
            is_full and not any(map(is_device, pod.spec.request))
        )
        if not is_limit or self._tally.add(found):
            self.suspects.append(_Suspect(pod, verdict, found, is_limit))
        return True

    def judge_outsider(self, pod: TrackedPod, node: str | None, now: float) -> bool:
        """Judge a pod that is bound, or kept waiting, although it is in no application."""
        finding = self._view.diagnose(pod)
        done = "It was bound" if node else "It was not rejected"
        if finding.cause is Obstacle.POD_GROUP:
            detail = f"{done}. Corral would have had it wait. {finding.summary}"
            self._tally.add(difference(pod, Kind.GANG, Cause.DIALECTS, detail, now, node))
            return True
        if finding.cause is not Obstacle.REJECTED or pod.placeholder:
            return False
        refused_at, _, why = pod.story[-1] if pod.state is DISMISSED else (now, None, pod.notice)
        changed_at = self._changes.latest(QUEUES, ("namespace", pod.spec.namespace))
        if refused_at <= changed_at <= refused_at + RACE:
            return False
        app_id = self._view.whereabouts(pod.spec)[0]
        is_late = node is None and app_id in self.rejected
        cause = Cause.LATE_PODS if is_late else quirks.of_refusal(self._view, pod)
        cause = cause or Cause.UNEXPLAINED
        found = difference(pod, Kind.QUEUE, cause, f"{done}, but in Corral {why}.", now, node)
        self._tally.add(found)
        self._refused[pod.spec.namespace, app_id] = found
        if len(self._refused) > _MAX_REMEMBERED:
            self._refused.popitem(last=False)
        return True

    def judge_rejection(self, pod: TrackedPod, seen: float, now: float) -> None:
        """Judge a pod that the other scheduler has rejected."""
        self.rejected[self._view.whereabouts(pod.spec)[0]] = None
        if len(self.rejected) > _MAX_REMEMBERED:
            self.rejected.popitem(last=False)
        if self._changes.latest(QUEUES, ("namespace", pod.spec.namespace)) >= seen:
            return
        self._tally.judged.rejections += 1
        if pod.tenant is not None:
            cause = quirks.of_acceptance(self._view, pod) or Cause.UNEXPLAINED
            detail = f"It was rejected, but Corral would have put it in {pod.owner.app.queue.path}."
            self._tally.add(difference(pod, Kind.QUEUE, cause, detail, now))

    def review(self, now: float) -> None:
        """Drop the objections that later news has answered, and report those that have stood."""
        open_cases = []
        for each in self.suspects:
            if self._is_answered(each):
                if each.is_reported:
                    self._tally.withdraw(each.found)
            elif now < each.found.time + RACE:
                open_cases.append(each)
            elif not each.is_reported:
                self._tally.add(each.found)
        self.suspects = open_cases

    def _is_answered(self, suspect: _Suspect) -> bool:
        """Whether a change that was seen just after the binding may have come before it."""
        pod, verdict, then = suspect.pod, suspect.verdict, suspect.found.time
        changes, namespace = self._changes, pod.spec.namespace
        if suspect.is_reported:
            subjects = [QUEUES, ("namespace", namespace)] if isinstance(verdict, Breach) else []
            if not then <= changes.latest(*subjects or [("node", pod.bound_to)]) <= then + RACE:
                return False
        if isinstance(verdict, Outranked) and _heeds_peers(pod):
            others = changes.latest(("bound", namespace), ("left", namespace))
            if others > then:
                return True
        if pod.state is not BOUND:
            return isinstance(verdict, Outranked) or _depends_on_order(verdict)
        again = self._view.judge.binding(pod, pod.bound_to, then - LAG)
        return again is None or isinstance(again, Outranked) != isinstance(verdict, Outranked)

    def _is_race(
        self, pod: TrackedPod, node: str, verdict: Verdict, seen: float, now: float
    ) -> bool:
        """Whether a change that was seen just before the binding may have come after the choice."""
        changes, namespace = self._changes, pod.spec.namespace
        # A pod that waits for volumes or devices is bound long after its node was chosen.
        is_slow = pod.spec.constraints.claims or pod.spec.device_claims
        decided = seen if is_slow else max(seen, now - RACE)
        if changes.latest(QUEUES, ("namespace", namespace)) >= decided:
            return True
        if isinstance(verdict, Breach):
            if changes.latest(UNSCHEDULED) >= decided:
                return True
            # Which of two applications took the last slot is not known until one has a pod bound.
            running = sum(
                any(it.placed for it in app.tenants.values()) for app in verdict.quota.apps
            )
            return verdict.resource is None and running < verdict.quota.max_apps
        if isinstance(verdict, Outranked):
            peers = [("bound", namespace), ("left", namespace)] * _heeds_peers(pod)
            subjects = (("added", verdict.better.name), ("node", verdict.better.name), *peers)
            is_fresh = changes.latest(("node", node), *subjects) >= decided
            return is_fresh or pod.spec.nominated_node is not None
        peers = [("left", namespace)] * _depends_on_order(verdict)
        if (
            peers
            and changes.latest(("slow", namespace)) > now - self._view.options.volume_bind_timeout
        ):
            return True  # It may have been put beside a pod that is not bound yet.
        return changes.latest(("node", node), *peers) >= decided

    def _word(self, pod: TrackedPod, node: str, verdict: Verdict) -> tuple[Kind, Cause | None, str]:
        match verdict:
            case Breach(quota, None):
                most = counted(quota.max_apps, "running application")
                detail = f"It was bound, but {quota.title} had its {most} already."
                return Kind.LIMIT, quirks.of_breach(self._view, pod, quota, None), detail
            case Breach(quota, str(name)):
                detail = (
                    f"It was bound, but {quota.title} may use {quantity(name, quota.max[name])}, "
                    f"used {amount(name, quota.used.get(name, 0))}, "
                    f"and it needs {amount(name, pod.spec.request.get(name, 0))}."
                )
                return Kind.LIMIT, quirks.of_breach(self._view, pod, quota, name), detail
            case Outranked(better):
                detail = f"It was bound to node {node}, but prefers {better.name}, which had room."
                return Kind.NODE, Cause.PREFERENCES, detail
            case Misfit(rule, causes):
                flaws = listing([singular(each) for each in causes]) or "does not exist"
                detail = f"It was bound to node {node}, which {flaws}."
                return Kind.NODE, self._cause_of_misfit(rule, node), detail
            case reasons.Unsupported(why) | reasons.VolumeProblem(why):
                cause = Cause.TOPOLOGY if pod.submission.locality else None
                if pod_excess(pod.spec.constraints, len(pod.spec.request)):
                    cause = Cause.SIZE_LIMITS
                return Kind.NODE, cause, f"It was bound, but Corral would have had it wait: {why}."
        return Kind.NODE, None, "It was bound, but Corral would have had it wait."

    def _cause_of_misfit(self, rule: object, node: str) -> Cause | None:
        if isinstance(rule, ResourceFit):
            is_promised = any(pod.hold for pod in self._view.nodes.hosts[node].pods)
            return Cause.FOREIGN_NOMINATIONS if is_promised else None
        if isinstance(rule, Domains):
            return Cause.TOPOLOGY
        return Cause.MAINTENANCE if isinstance(rule, Maintenance) else None


def _depends_on_order(verdict: Verdict) -> bool:
    return isinstance(verdict, Misfit) and getattr(verdict.rule, "depends_on_order", False)


def _heeds_peers(pod: TrackedPod) -> bool:
    wishes = pod.spec.constraints.preferences
    return bool(wishes and (wishes.pods or wishes.spread))
