"""Quota-change preemption: bringing a queue back under a maximum that it has exceeded."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from corral.engine.execute.disposal import Disposal
from corral.engine.execute.evictions import Eviction
from corral.engine.plan import laws
from corral.engine.plan.victims import (
    Impact,
    fixed_tier,
    is_candidate,
    rank,
    reprieve,
    role_of,
    spare_members,
)
from corral.engine.state.gangs import Gang
from corral.engine.state.ledger import Ledger
from corral.engine.state.pods import TrackedPod
from corral.engine.state.protections import Protections
from corral.engine.state.queues.guarantees import staying
from corral.engine.state.queues.queue import Queue
from corral.engine.state.queues.tree import QueueTree
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Due, Timers
from corral.model.resources import Amounts

RETRY = 5.0


def overage(queue: Queue) -> dict[str, int]:
    return laws.beyond(queue, queue.max, dict.fromkeys(queue.max, 0))


class _Attempt(NamedTuple):
    when: float
    maximum: Amounts
    versions: tuple[int, int]


@dataclass(eq=False)
class QuotaEnforcer:
    tree: QueueTree
    ledger: Ledger
    protections: Protections
    settings: Settings
    timers: Timers
    disposal: Disposal
    over_since: dict[Queue, float] = field(default_factory=dict)
    _tried: dict[Queue, _Attempt] = field(default_factory=dict)

    def settle(self) -> None:
        if self.ledger.has_surprises and self.settings.partition.quota_preemption:
            for queue in self.tree.queues.values():
                if self._is_due_a_trim(queue):
                    self.over_since.setdefault(queue, self.timers.now)
        self.ledger.has_surprises = False
        # Children first, as what they must give up anyway counts for their parents.
        for queue in sorted(self.over_since, key=lambda each: -len(each.lineage)):
            if self._is_due_a_trim(queue):
                self._follow(queue)
            else:
                del self.over_since[queue]
                self._tried.pop(queue, None)
                self.timers.cancel(Due.QUOTA_ENFORCED, queue)

    @property
    def _versions(self) -> tuple[int, int]:
        return self.ledger.version, self.settings.version

    def _follow(self, queue: Queue) -> None:
        last = self._tried.get(queue)
        if last and any(
            most < last.maximum.get(name, math.inf) for name, most in queue.max.items()
        ):
            # Its owners were given notice of the old maximum only.
            del self._tried[queue]
            self.over_since[queue], last = self.timers.now, None
        if last and last.versions == self._versions:
            return
        due = self.over_since[queue] + queue.properties.quota_preemption_delay
        if (due := max(due, last.when + RETRY if last else due)) > self.timers.now:
            self.timers.set(Due.QUOTA_ENFORCED, queue, due)
        else:
            self._trim(queue)
            self._tried[queue] = _Attempt(self.timers.now, queue.max, self._versions)

    def _is_due_a_trim(self, queue: Queue) -> bool:
        return bool(
            self.settings.partition.quota_preemption
            and queue.config is not None
            and queue.properties.quota_preemption_delay > 0
            and overage(queue)
        )

    def _trim(self, queue: Queue) -> None:
        with self.ledger.trial():
            victims = self._choose(queue)
            left = overage(queue)
            victims = reprieve(
                self.ledger, self.protections, victims, lambda _: overage(queue) == left
            )
        # No pod waits for these, so one refusal need not call off the others.
        cause = f"Preempted, as {queue.title} is over its maximum"
        for pod in victims:
            self.disposal.evict(Eviction([pod], cause, trimmed=queue))

    def _choose(self, queue: Queue) -> list[TrackedPod]:
        """Release victims. Leaves give in proportion to their usage above guarantee."""
        over = overage(queue)
        lines = {leaf: self._candidates(leaf) for leaf in queue.walk() if leaf.applications}
        surpluses = {leaf: _surplus(leaf, over) for leaf in lines}
        impact = Impact(self.protections)
        victims: list[TrackedPod] = []
        while (gaps := overage(queue)) and (open_ := [leaf for leaf in lines if lines[leaf]]):
            leaf = max(open_, key=lambda each: _surplus(each, over) / (surpluses[each] or 1))
            pod = lines[leaf].pop()
            if pod.host is not None and not gaps.keys().isdisjoint(pod.bill):
                fallen, after = impact.with_its_gang(pod), impact.copy()
                with self.ledger.trial() as trial:
                    if all(self._take(each, queue, gaps, after) for each in fallen):
                        trial.commit()
                        victims += fallen
                        impact = after
        return victims

    def _take(self, pod: TrackedPod, queue: Queue, gaps: Amounts, impact: Impact) -> bool:
        lineage = pod.owner.app.queue.lineage
        below = lineage[: lineage.index(queue) + 1] if queue in lineage else lineage
        spare = laws.spare([each for each in below if each.guaranteed], gaps)
        if any(pod.bill.get(name, 0) > most for name, most in spare.items()):
            return False
        if not is_candidate(pod) or self.protections.objection(pod, impact.spent):
            return False
        if self.protections.youth(pod):
            return False
        impact.add(pod)
        self.ledger.release(pod)
        return True

    def _candidates(self, leaf: Queue) -> list[TrackedPod]:
        """Return a leaf's pods, the first to go last."""
        pods = [pod for app in leaf.applications for pod in app.pods if is_candidate(pod)]
        tiers = {pod: fixed_tier(self.protections, pod) for pod in pods}
        pods.sort(key=lambda pod: (tiers[pod], -pod.spec.created, -pod.serial))
        roles = dict.fromkeys(role for pod in pods if (role := role_of(pod)))
        spares = Counter({role: spare_members(role) for role in roles})
        turns: dict[Gang, int] = {}  # All of one gang goes before the next is broken.
        keys = {}
        for pod in pods:
            breaks = None
            if (role := role_of(pod)) and not role.gang.is_broken:
                breaks = role if spares[role] <= 0 else None
                spares[role] -= 1
            opted_out, size, tier = rank(tiers[pod], breaks)
            turn = turns.setdefault(breaks.gang, len(turns)) if breaks else 0
            keys[pod] = (opted_out, size, turn, tier)
        return sorted(pods, key=keys.__getitem__)[::-1]


def _surplus(leaf: Queue, over: dict[str, int]) -> float:
    return sum(
        max(0, staying(leaf, name) - leaf.guaranteed.get(name, 0)) / gap
        for name, gap in over.items()
    )
