"""Choosing victims for one pod, by trial on the ledger under every filter."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from corral.engine.filters.base import Relief
from corral.engine.filters.fit import Fit
from corral.engine.gangs.gang import Squad
from corral.engine.nodes.table import Host
from corral.engine.pods import TrackedPod
from corral.engine.preemption import laws
from corral.engine.preemption.holdings import Holdings, Opening, Prospect
from corral.engine.preemption.victims import (
    GANG_CORE,
    Damage,
    damage,
    fixed_tier,
    is_candidate,
    spare_members,
    squad_of,
)
from corral.engine.queues.queue import Queue
from corral.engine.yielding import can_yield, outranks
from corral.model.resources import Amounts

if TYPE_CHECKING:
    from corral.engine.world import World

RIVALS = 6
"""How many more hosts are tried after one that works, if they could be better."""


class Solution(NamedTuple):
    host: Host
    victims: list[TrackedPod]
    damage: Damage


class Search:
    """Only `clear` changes the ledger, so call it inside a trial."""

    def __init__(self, world: "World", pod: TrackedPod, boundary: Queue) -> None:
        self._world = world
        self._pod = pod
        self._fit = Fit(world.cluster, pod.spec)
        self._leaf = pod.owner.app.queue
        self._is_required = pod.submission.required_node is not None
        self._ceilings = [] if self._is_required else laws.ceilings(self._leaf)
        self._boundary = boundary
        self._exposures: dict[Queue, laws.Exposure | None] = {}
        self._elsewhere: list[TrackedPod] | None = None
        self._spare_members: dict[Squad, int] = {}
        self.earlier: list[TrackedPod] = []
        """Victims that the same gang has already chosen, and released in an enclosing trial."""
        self._shields: dict[str, None] = {}
        self._objection = ""

    @property
    def failure(self) -> str:
        if self._objection:
            return self._objection
        shields = [each for each in self._shields if "own queue" not in each] or self._shields
        return ", and ".join(sorted(shields)) or "no eviction would make it fit"

    def prospects(self, holdings: Holdings) -> Iterator[Prospect]:
        if self._is_required:
            rows = self._fit.passing(Relief.NONE).nonzero()[0].tolist()
            return (Prospect(self._world.cluster.nodes.rows[row], 0, 0) for row in rows)
        holdings.catch_up()
        return holdings.prospects(self._fit, self._openings(holdings))

    def best(self, prospects: Iterable[Prospect]) -> Solution | None:
        best: Solution | None = None
        first_tier, rivals = 0, 0
        for host, tier, fewest in prospects:
            if best is not None:
                rivals += 1
                settled = (
                    tier == first_tier and fewest >= best.damage.pods and not any(best.damage[:3])
                )
                if settled or rivals > RIVALS or not best.victims:
                    break
            found = self.solve(host)
            if found is not None and (best is None or found.damage < best.damage):
                best, first_tier = found, tier
        return best

    def solve(self, host: Host) -> Solution | None:
        world = self._world
        world.effort += 8
        with world.ledger.trial():
            if not self.clear(host):
                return None
            # Cheap pods can use up what a guarantee spares without being enough.
            for thrifty in (True, False):
                with world.ledger.trial():
                    victims = self._choose(host, thrifty)
                    if victims is not None and self._fits(host):
                        victims = reprieve(world, victims, lambda _: self._fits(host))
                        break
            else:
                return None
        return Solution(host, victims, damage(world, victims))

    def clear(self, host: Host) -> bool:
        """Release what costs no eviction. False means that a rival has reserved the host."""
        world = self._world
        for pod in list(host.pods):
            if world.evictions.will_leave(pod):
                world.ledger.release(pod)
            elif can_yield(pod) and outranks(self._pod, pod):
                world.yielding.lift(pod)
            elif can_yield(pod) and pod.room_only:
                return False
        return True

    def _fits(self, host: Host) -> bool:
        return self._fit.allows(host) and not self._overruns()

    def _overruns(self) -> list[tuple[Queue, dict[str, int]]]:
        request, evictions = self._pod.spec.request, self._world.evictions
        found = []
        for queue, limit in self._ceilings:
            if gaps := laws.beyond(queue, evictions.less_stuck(queue, limit), request):
                found.append((queue, gaps))
        return found

    def _choose(self, host: Host, thrifty: bool) -> list[TrackedPod] | None:
        """Release victims until the pod has room and quota, or return None."""
        world, fit = self._world, self._fit
        taken: list[TrackedPod] = []
        contended = {*fit.room.shortfall(host), *(k for _, gaps in self._overruns() for k in gaps)}
        here = {pod: fixed_tier(world, pod) for pod in host.pods if self._is_exposed(pod)}
        if not fit.allows_but_for_room(host):
            allowed = [pod for pod in here if self._may_take(pod, [], contended)]
            for pod in self._in_the_way(host, sorted(allowed, key=here.__getitem__)):
                if not self._may_take(pod, taken, contended):
                    return None
                world.ledger.release(pod)
                taken.append(pod)
            if not taken:
                return None
        while gaps := fit.room.shortfall(host):
            if not self._take_one(host, here, gaps, taken, contended, thrifty):
                return None
        pool: dict[TrackedPod, int] | None = None
        while overruns := self._overruns():
            pool = pool or {pod: fixed_tier(world, pod) for pod in self._others_in_fence()}
            if not self._take_one(host, pool, overruns[0][1], taken, contended, thrifty):
                return None
        return taken

    def _in_the_way(self, host: Host, candidates: list[TrackedPod]) -> list[TrackedPod]:
        """Return the pods that must go for a reason other than their size."""
        curable = [each for each in self._fit.others if each.relief is not Relief.NONE]

        def passes(_: TrackedPod | None = None) -> bool:
            return all(each.allows(host) for each in curable)

        with self._world.ledger.trial():
            for pod in candidates:
                self._world.ledger.release(pod)
            return reprieve(self._world, candidates, passes) if passes() else []

    def _take_one(
        self,
        host: Host,
        pool: dict[TrackedPod, int],
        gaps: Amounts,
        taken: list[TrackedPod],
        contended: Collection[str],
        thrifty: bool,
    ) -> bool:
        ledger = self._world.ledger
        taken_from = Counter(squad_of(pod) for pod in (*self.earlier, *taken))
        ranked = {}
        for pod, tier in pool.items():
            request = pod.spec.request
            covers = sum(min(request.get(name, 0) / gap, 1) for name, gap in gaps.items())
            if covers and pod.host is not None:
                if (squad := squad_of(pod)) and taken_from[squad] >= self._spares(squad):
                    tier |= GANG_CORE
                size = sum(request.get(name, 0) / gap for name, gap in gaps.items())
                merit = (tier, -covers) if thrifty else (-covers, tier)
                ranked[pod] = (*merit, size, -pod.spec.created, -pod.serial)
        for pod in sorted(ranked, key=ranked.__getitem__):
            if self._may_take(pod, taken, contended):
                with ledger.trial() as trial:
                    ledger.release(pod)
                    # It could be the very pod that the preemptor has to run beside.
                    if not self._fit.others or self._fit.allows_but_for_room(host):
                        trial.commit()
                        taken.append(pod)
                        return True
        return False

    def _spares(self, squad: Squad) -> int:
        if squad not in self._spare_members:
            self._spare_members[squad] = spare_members(squad)
        return self._spare_members[squad]

    def _is_exposed(self, pod: TrackedPod) -> bool:
        if not is_candidate(pod):
            return False
        if self._is_required:
            highest: float = self._pod.spec.priority
        elif exposure := self._exposure(pod.owner.app.queue):
            highest = exposure.highest_priority
        else:
            return False
        if pod.spec.priority > highest:
            self._shields["other pods have a higher priority"] = None
        return pod.spec.priority <= highest

    def _may_take(
        self, pod: TrackedPod, taken: list[TrackedPod], contended: Collection[str]
    ) -> bool:
        world, queue = self._world, pod.owner.app.queue
        exposure = None if self._is_required else self._exposure(queue)
        if exposure and not laws.can_lose(exposure.protectors, pod.spec.request, contended):
            self._shields["other queues would fall below their guarantees"] = None
            return False
        spent = world.protections.spent((*world.evictions.unseen, *self.earlier, *taken))
        objection = world.protections.objection(pod, spent)
        self._objection = self._objection or objection
        return not objection

    def _exposure(self, leaf: Queue) -> laws.Exposure | None:
        if leaf not in self._exposures:
            found = laws.exposure(self._leaf, self._pod.spec.priority, self._boundary, leaf)
            if isinstance(found, str) and leaf.used:
                self._shields[found] = None
            self._exposures[leaf] = None if isinstance(found, str) else found
        return self._exposures[leaf]

    def _openings(self, holdings: Holdings) -> dict[Queue, Opening]:
        return {
            leaf: Opening(exposure.highest_priority, laws.spare(exposure.protectors, ()))
            for leaf in holdings.leaves
            if (exposure := self._exposure(leaf))
        }

    def _others_in_fence(self) -> list[TrackedPod]:
        """Quota is freed by a victim on any node."""
        if self._elsewhere is None:
            holdings = self._world.preemptor.holdings
            wanted = {name for _, gaps in self._overruns() for name in gaps}
            useful = (
                pod
                for pod in holdings.cheapest(self._openings(holdings))
                if not wanted.isdisjoint(pod.spec.request) and self._may_take(pod, [], wanted)
            )
            self._elsewhere = list(islice(useful, 256))
        return self._elsewhere


def reprieve(
    world: "World",
    victims: list[TrackedPod],
    suffices: Callable[[TrackedPod], bool],
) -> list[TrackedPod]:
    """Put back each released victim that is not needed, the most valuable first.

    Return the rest. `suffices` is asked with that victim charged again.
    """
    needed = []
    for pod in sorted(victims, key=lambda each: (-fixed_tier(world, each), each.serial)):
        with world.ledger.trial() as trial:
            world.ledger.restore(pod)
            if suffices(pod):
                trial.commit()
            else:
                needed.append(pod)
    return needed
