"""Quota-change preemption: bringing a queue back under a maximum that it has exceeded."""

import math
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from corral.engine.gangs.gang import Gang
from corral.engine.pods import TrackedPod
from corral.engine.preemption import laws
from corral.engine.preemption.evictions import Plan
from corral.engine.preemption.search import reprieve
from corral.engine.preemption.victims import (
    fixed_tier,
    is_candidate,
    rank,
    spare_members,
    squad_of,
)
from corral.engine.queues.queue import Queue
from corral.engine.yielding import can_yield
from corral.model.resources import Amounts

if TYPE_CHECKING:
    from corral.engine.world import World

RETRY = 5.0


def overage(queue: Queue) -> dict[str, int]:
    return laws.beyond(queue, queue.max, dict.fromkeys(queue.max, 0))


class _Attempt(NamedTuple):
    when: float
    maximum: Amounts
    versions: tuple[int, int]


class Trimmer:
    def __init__(self, world: "World") -> None:
        self._world = world
        self.over_since: dict[Queue, float] = {}
        self._tried: dict[Queue, _Attempt] = {}
        self._is_stale = False

    def note_change(self) -> None:
        """Usage rose without a decision of ours, or the configuration changed."""
        self._is_stale = True

    def settle(self) -> None:
        world = self._world
        if self._is_stale and world.partition.quota_preemption:
            for queue in world.tree.queues.values():
                if self._is_due_a_trim(queue):
                    self.over_since.setdefault(queue, world.now)
        self._is_stale = False
        # Children first, as what they must give up anyway counts for their parents.
        for queue in sorted(self.over_since, key=lambda each: -len(each.lineage)):
            if self._is_due_a_trim(queue):
                self._follow(queue)
            else:
                del self.over_since[queue]
                self._tried.pop(queue, None)
                world.timers.cancel((self, queue))

    @property
    def _versions(self) -> tuple[int, int]:
        return self._world.ledger.version, self._world.inventory.quota_version

    def _follow(self, queue: Queue) -> None:
        world, last = self._world, self._tried.get(queue)
        if last and any(
            most < last.maximum.get(name, math.inf) for name, most in queue.max.items()
        ):
            # Its owners were given notice of the old maximum only.
            del self._tried[queue]
            self.over_since[queue], last = world.now, None
        if last and last.versions == self._versions:
            return
        due = self.over_since[queue] + queue.properties.quota_preemption_delay
        if (due := max(due, last.when + RETRY if last else due)) > world.now:
            world.timers.set((self, queue), due, lambda: None)
        else:
            self._trim(queue)
            self._tried[queue] = _Attempt(world.now, queue.max, self._versions)

    def _is_due_a_trim(self, queue: Queue) -> bool:
        return bool(
            self._world.partition.quota_preemption
            and queue.config is not None
            and queue.properties.quota_preemption_delay > 0
            and overage(queue)
        )

    def _trim(self, queue: Queue) -> None:
        world = self._world
        for pod in [pod for gang in world.gangs.collecting.collectors for pod in gang.held()]:
            if can_yield(pod) and queue in pod.owner.app.queue.lineage and overage(queue):
                world.binder.requeue(pod, f"{queue.title} is over its maximum")
        with world.ledger.trial():
            victims = self._choose(queue)
            left = overage(queue)
            victims = reprieve(world, victims, lambda _: overage(queue) == left)
        # No pod waits for these, so one refusal need not call off the others.
        cause = f"Preempted, as {queue.title} is over its maximum"
        for pod in victims:
            world.evictions.execute(Plan([pod], cause, trimmed=queue))

    def _choose(self, queue: Queue) -> list[TrackedPod]:
        """Release victims. Leaves give in proportion to their usage above guarantee."""
        world, over = self._world, overage(queue)
        lines = {leaf: self._candidates(leaf) for leaf in queue.walk() if leaf.applications}
        surpluses = {leaf: _surplus(leaf, over) for leaf in lines}
        spent = world.protections.spent(world.evictions.unseen)
        victims: list[TrackedPod] = []
        while (gaps := overage(queue)) and (open_ := [leaf for leaf in lines if lines[leaf]]):
            leaf = max(open_, key=lambda each: _surplus(each, over) / (surpluses[each] or 1))
            pod = lines[leaf].pop()
            below = leaf.lineage[: leaf.lineage.index(queue) + 1]
            spare = laws.spare([each for each in below if each.guaranteed], gaps)
            if (
                not gaps.keys().isdisjoint(pod.spec.request)
                and all(pod.spec.request.get(name, 0) <= most for name, most in spare.items())
                and not world.protections.objection(pod, spent)
            ):
                spent += world.protections.spent([pod])
                world.ledger.release(pod)
                victims.append(pod)
        return victims

    def _candidates(self, leaf: Queue) -> list[TrackedPod]:
        """Return a leaf's pods, the first to go last."""
        pods = [pod for app in leaf.applications for pod in app.pods if is_candidate(pod)]
        tiers = {pod: fixed_tier(self._world, pod) for pod in pods}
        pods.sort(key=lambda pod: (tiers[pod], -pod.spec.created, -pod.serial))
        squads = dict.fromkeys(squad for pod in pods if (squad := squad_of(pod)))
        spares = Counter({squad: spare_members(squad) for squad in squads})
        turns: dict[Gang, int] = {}  # All of one gang goes before the next is broken.
        keys = {}
        for pod in pods:
            breaks = None
            if (squad := squad_of(pod)) and not squad.gang.is_broken:
                breaks = squad if spares[squad] <= 0 else None
                spares[squad] -= 1
            opted_out, size, tier = rank(tiers[pod], breaks)
            turn = turns.setdefault(breaks.gang, len(turns)) if breaks else 0
            keys[pod] = (opted_out, size, turn, tier)
        return sorted(pods, key=keys.__getitem__)[::-1]


def _surplus(leaf: Queue, over: dict[str, int]) -> float:
    return sum(
        max(0, laws.staying(leaf, name) - leaf.guaranteed.get(name, 0)) / gap
        for name, gap in over.items()
    )
