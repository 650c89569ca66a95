"""Judging preemptions, which YuniKorn carries out as plain deletions.

By the time that a deletion is known to be a preemption, its pod is gone. So every running pod
that is deleted is judged at once, against each kind of pod that waits. The judgement counts only
if the scheduler then announces a preemption. Announcements can be lost or switched off, so it also
counts if YuniKorn's own laws let a waiting pod preempt this one, and that pod then takes its room.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from corral.engine.reasons import BudgetsOverlap, BudgetSpent, Law, Objection, TooYoung, Unlawful
from corral.engine.views import (
    BOUND,
    WAITING,
    Blocked,
    Plan,
    TrackedPod,
    View,
    Way,
    objection,
)
from corral.shadow import quirks
from corral.shadow.causes import Cause
from corral.shadow.changes import QUEUES, Changes
from corral.shadow.report import Difference, Kind
from corral.shadow.tally import Tally, difference
from corral.shadow.timing import RACE

_MEMORY = 120.0
_MAX_REMEMBERED = 10_000
_MAX_ASKERS = 2000
_MAX_KINDS = 32
_SEARCHES_PER_SECOND = 20
_PLEAS_PER_SECOND = 2000
"""Beyond this, as when large jobs are deleted, a preemption goes unjudged."""
_YUNIKORNS_CONDITION = "request is waiting for cluster resources become available"
_INFERRED = (Cause.BUDGETS, Cause.VICTIM_GUARANTEE, Cause.VICTIM_ORDER, Cause.DYNAMIC_PROPERTIES)


class _Plea(NamedTuple):
    """Why Corral would have spared a pod."""

    cause: Cause
    why: str
    cheaper: tuple[TrackedPod, ...] = ()
    """It holds only if these were spared."""


@dataclass(slots=True, eq=False)
class _Deletion:
    found: Difference
    askers: list[TrackedPod]
    pleas: dict[Hashable, _Plea | None]
    """By the kind of waiting pod. None means that Corral might have evicted it too."""


class Victims:
    def __init__(self, view: View, tally: Tally, changes: Changes, unbound: Iterable[str]) -> None:
        self._view = view
        self._tally = tally
        self._changes = changes
        self._unbound = unbound
        self._deletions: OrderedDict[str, _Deletion] = OrderedDict()
        self._by_node: dict[str | None, dict[str, _Deletion]] = {}
        self._early: OrderedDict[str, str] = OrderedDict()
        """Announcements that came before their deletion."""
        self.convictions: list[tuple[Difference, _Plea]] = []
        self._askers: list[TrackedPod] = []
        self._kinds: dict[Hashable, list[TrackedPod]] = {}
        self._listed_at = -math.inf
        self._searches = self._pleas = 0

    def note_daemon(self) -> None:
        """A DaemonSet's pod preempts without delay."""
        self._listed_at = -math.inf

    def note_deletion(self, pod: TrackedPod, is_evicted: bool, now: float) -> None:
        """Call this before the engine hears of it."""
        self._list_askers(now)
        if not self._kinds or self._changes.latest(QUEUES) > now - RACE:
            return
        self._pleas += len(self._kinds)
        if self._pleas > _PLEAS_PER_SECOND:
            return
        pleas = {
            kind: self._plead(pod, alike, is_evicted, now)
            for kind, alike in self._kinds.items()
            if alike[0].state is WAITING or self._drop_started(alike)
        }
        found = difference(pod, Kind.PREEMPTION, Cause.UNEXPLAINED, "", now)
        deletion = self._deletions[found.uid] = _Deletion(found, self._askers, pleas)
        self._by_node.setdefault(found.node, {})[found.uid] = deletion
        if len(self._deletions) > _MAX_REMEMBERED:
            self._forget(next(iter(self._deletions)))
        if (preemptor := self._early.pop(found.uid, None)) is not None:
            self.note_announcement(found.uid, preemptor)

    def note_announcement(self, victim: str, preemptor: str) -> None:
        """`preemptor` is a uid, or a namespace and a name."""
        if (deletion := self._deletions.get(victim)) is None:
            self._early[victim] = preemptor
            if len(self._early) > _MAX_REMEMBERED:
                self._early.popitem(last=False)
            return
        named = (it for it in deletion.askers if preemptor in (it.spec.uid, str(it.spec)))
        if (asker := next(named, None)) and _kind(asker) in deletion.pleas:
            self._decide(deletion, asker, f"It was preempted for pod {asker.spec}")

    def note_binding(self, pod: TrackedPod, node: str, seen: float) -> None:
        # Corral marks its victims, so nothing is inferred beside it.
        condition = pod.spec.condition
        if node not in self._by_node or (condition and condition.message != _YUNIKORNS_CONDITION):
            return
        for each in list(self._by_node[node].values()):
            plea = each.pleas.get(_kind(pod))
            if plea and plea.cause in _INFERRED and seen <= each.found.time:
                self._decide(each, pod, f"It was deleted, and pod {pod.spec} took its room")

    def review(self, now: float) -> None:
        due = [each for each in self.convictions if now >= each[0].time + RACE]
        self.convictions = [each for each in self.convictions if now < each[0].time + RACE]
        for found, plea in due:
            if all(each.state is BOUND and not each.leaving for each in plea.cheaper):
                self._tally.add(found)
        while self._deletions and now > next(iter(self._deletions.values())).found.time + _MEMORY:
            self._forget(next(iter(self._deletions)))

    def _decide(self, deletion: _Deletion, asker: TrackedPod, fact: str) -> None:
        found = deletion.found
        self._forget(found.uid)
        self._tally.judged.preemptions += 1
        if plea := deletion.pleas[_kind(asker)]:
            detail = f"{fact}. Corral would have spared it: {plea.why}."
            link, setting = plea.cause.link, plea.cause.setting or None
            found = replace(found, cause=plea.cause, link=link, setting=setting, detail=detail)
            if plea.cheaper:
                self.convictions.append((found, plea))
            else:
                self._tally.add(found)

    def _forget(self, uid: str) -> None:
        node = self._deletions.pop(uid).found.node
        del self._by_node[node][uid]
        if not self._by_node[node]:
            del self._by_node[node]

    def _list_askers(self, now: float) -> None:
        if now < self._listed_at + 1:
            return
        self._listed_at, self._searches, self._pleas, self._kinds = now, 0, 0, {}
        pods = filter(None, map(self._view.pods.get, self._unbound))
        askers = (pod for pod in pods if pod.state is WAITING and _is_entitled(pod))
        self._askers = list(islice(askers, _MAX_ASKERS))
        for pod in self._askers:
            if (kind := _kind(pod)) in self._kinds or len(self._kinds) < _MAX_KINDS:
                self._kinds.setdefault(kind, []).append(pod)

    def _drop_started(self, alike: list[TrackedPod]) -> bool:
        """Return whether any still waits."""
        alike[:] = [pod for pod in alike if pod.state is WAITING] or alike[:1]
        return alike[0].state is WAITING

    def _plead(
        self, victim: TrackedPod, alike: list[TrackedPod], is_evicted: bool, now: float
    ) -> _Plea | None:
        judge, asker = self._view.judge, alike[0]
        if asker.submission.required_node not in (None, victim.bound_to):
            return None
        if found := judge.bar(asker) or judge.shield(victim, asker):
            return self._plea_for(found, victim, asker, now)
        # A scheduler that evicts may hold room too, and its choice then depends on that.
        if is_evicted or asker.role or self._searches >= _SEARCHES_PER_SECOND:
            return None
        self._searches += 1
        cause = Cause.DAEMONSET if asker.is_daemon else Cause.ENOUGH_VICTIMS
        plan = judge.plan(asker, Way.EVICT)
        if isinstance(plan, Blocked):
            return _Plea(cause, "no lawful victims would have made room for that pod")
        if not isinstance(plan, Plan) or (len(alike) > 1 and not plan.victims):
            return None
        if not plan.victims:
            return _Plea(cause, "that pod had room without it")
        if judge.worth(victim) > max(map(judge.worth, plan.victims)):
            cause = Cause.DAEMONSET if asker.is_daemon else Cause.VICTIM_ORDER
            return _Plea(cause, f"it would have taken {plan.victims[0].spec}", tuple(plan.victims))
        return None

    def _plea_for(
        self, found: Objection, victim: TrackedPod, asker: TrackedPod, now: float
    ) -> _Plea | None:
        own, other = victim.owner.app.queue, asker.owner.app.queue
        cause = None
        match found:
            case BudgetSpent() | BudgetsOverlap():
                cause = Cause.BUDGETS
            case TooYoung():
                cause = Cause.OWN_PROPERTIES
            case Unlawful(Law.DELAY):  # Otherwise the clocks differ.
                if not (cause := quirks.of_inheritance(other, "preemption.delay")):
                    return None
            case Unlawful(Law.WOULD_FALL_BELOW | Law.WITHIN_GUARANTEES as law):
                if self._changes.latest(("ended", own.path)) > now - 1:
                    return None  # It had more to spare when the victim was chosen.
                ignored = (quirks.of_guarantee(self._view, each) for each in own.lineage[:-1])
                cause = next(filter(None, ignored), None)
                cause = cause or (Cause.VICTIM_GUARANTEE if law is Law.WOULD_FALL_BELOW else None)
            case Unlawful(Law.PAST_GUARANTEE | Law.AT_MAXIMUM | Law.USER_LIMIT | Law.FENCED_OFF):
                if self._changes.latest(("started", other.path)) > now - 1:
                    return None  # It used less when the victim was chosen.
                cause = quirks.of_guarantee(self._view, other)
            case Unlawful(Law.DISABLED_THERE):
                cause = quirks.of_inheritance(own, "preemption.policy")
            case Unlawful(Law.HIGHER_PRIORITY):
                cause = quirks.of_shared_offset(own, other)
        return _Plea(cause or Cause.UNEXPLAINED, objection(found))


def _is_entitled(pod: TrackedPod) -> bool:
    leaf = pod.owner.app.queue
    is_guaranteed = any(each.guaranteed for each in leaf.lineage)
    return pod.is_daemon or is_guaranteed or leaf.properties.preempts_within


def _kind(pod: TrackedPod) -> Hashable:
    spec, asked = pod.spec, pod.submission
    return spec.namespace, asked, spec.request, spec.constraints, spec.priority
