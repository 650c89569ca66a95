"""Noticing the pods that stay waiting although Corral would have started them."""

import math
from collections.abc import Container

from corral.engine.views import (
    WAITING,
    Plan,
    Start,
    TrackedPod,
    View,
    Way,
    duration,
    staying,
)
from corral.model.resources import Amounts, excess
from corral.shadow import quirks
from corral.shadow.causes import Cause
from corral.shadow.report import Kind
from corral.shadow.tally import Tally, difference
from corral.shadow.timing import LAG

_LATE = 5.0
"""A pod that is bound so many seconds after its creation was part of a backlog."""
_BACKLOG = 5
"""A scheduler that binds so many late pods between two surveys is behind, and not unwilling."""
_SATURATED = 1000
"""A survey lists no more pods, so beyond this one that is not listed may have been ready too."""


class Waits:
    def __init__(self, view: View, tally: Tally, rejected: Container[str], now: float) -> None:
        self._rejected = rejected
        self._view = view
        self._tally = tally
        self._waited: dict[TrackedPod, float] = {}
        """For how long each pod could have started, not counting the time of a backlog."""
        self._surveyed = self._last_binding = now
        self._late_bindings = 0

    def note_binding(self, pod: TrackedPod, now: float) -> None:
        self._last_binding = now
        if pod in self._waited or len(self._waited) >= _SATURATED:
            self._late_bindings += now - pod.spec.created > _LATE

    def forget(self) -> None:
        self._waited.clear()

    def survey(self, now: float) -> None:
        view, before = self._view, self._waited
        starts = view.judge.survey(self._last_binding) if view.root.pending else []
        elapsed = 0.0 if self._late_bindings >= _BACKLOG else now - self._surveyed
        self._waited = {it.pod: before.get(it.pod, -elapsed) + elapsed for it in starts}
        self._surveyed, self._late_bindings = now, 0
        overdue = [it for it in starts if self._waited[it.pod] >= LAG]
        if fresh := [it for it in overdue if not self._tally.has(it.pod.spec.uid)]:
            rivals = self._rivals()
            for each in fresh:
                cause = self._cause(each, rivals) or Cause.UNEXPLAINED
                self._tally.judged.waits += 1
                self._tally.add(difference(each.pod, Kind.WAITING, cause, _detail(each), now))

    def _cause(self, start: Start, rivals: set[Amounts]) -> Cause | None:
        view, pod, app = self._view, start.pod, start.pod.owner.app
        queue, host = app.queue, view.nodes.hosts[start.node]
        may_be_reserved = any(not excess(request, host.allocatable) for request in rivals)
        if pod.spec.labels.get("placeholder") == "true" and not pod.placeholder:
            return Cause.PLACEHOLDER_LABEL
        if not queue.is_leaf or any(each.is_leaf for each in queue.lineage[1:]):
            return Cause.LEAF_TO_PARENT
        if app.id in self._rejected and not app.used:
            return quirks.of_acceptance(view, pod) or Cause.LATE_PODS
        if start.way is Way.EVICT:
            cause = self._cause_of_sparing(pod) or quirks.of_identity(view, app)
            return cause or (Cause.RESERVATION_RANK if may_be_reserved else None)
        if host.node is not None and host.node.cordoned:
            return Cause.CORDON
        if cause := quirks.of_identity(view, app):
            return cause
        if start.way is Way.BORROW:
            return Cause.BACKFILL
        if queue.properties.backoff_after:
            return Cause.BACKOFF
        return Cause.RESERVATIONS if may_be_reserved else None

    def _rivals(self) -> set[Amounts]:
        """Return the sizes of the pods that lack only room, for which YuniKorn reserves nodes."""
        return {
            pod.spec.request
            for pod in self._view.pods.values()
            if pod.state is WAITING
            and pod not in self._waited
            and not (pod.owner.lacks_quota(pod.spec.request) or pod.owner.lacks_slot())
        }

    def _cause_of_sparing(self, pod: TrackedPod) -> Cause | None:
        """Say why YuniKorn does not preempt where Corral would."""
        if pod.is_daemon:
            return Cause.DAEMONSET
        leaf, plan = pod.owner.app.queue, self._view.judge.plan(pod, Way.EVICT)
        victims = plan.victims if isinstance(plan, Plan) else []
        if any(each.owner.app.queue is leaf for each in victims):
            return Cause.OWN_PROPERTIES
        causes = [
            *(quirks.of_guarantee(self._view, each) for each in leaf.lineage[:-1]),
            *(quirks.of_shared_offset(leaf, each.owner.app.queue) for each in victims),
            quirks.of_inheritance(leaf, "preemption.delay"),
        ]
        left = {name: most - staying(leaf, name) for name, most in leaf.guaranteed.items()}
        if any(n > left.get(it, math.inf) for v in victims for it, n in v.spec.request.items()):
            causes.append(Cause.LARGE_VICTIM)
        # YuniKorn stops at two victims, and does not count a node's free room towards them.
        if any(excess(pod.spec.request, each.spec.request) for each in victims):
            causes.append(Cause.ENOUGH_VICTIMS)
        return next(filter(None, causes), None)


def _detail(start: Start) -> str:
    how = {
        Way.BORROW: f"lent it held room on node {start.node}",
        Way.EVICT: f"preempted for it on node {start.node}",
    }.get(start.way, f"started it on node {start.node}")
    return f"It stayed waiting for {duration(LAG)}, while Corral would have {how}."
