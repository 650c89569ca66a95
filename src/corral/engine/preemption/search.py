"""Choosing victims for one pod, by trial on the ledger under every filter.

On each host, victims are taken in three rounds: those that a filter objects to, those whose
room is needed, and those whose quota is. Then each is put back in turn, and spared if the pod
still fits. Hosts are compared by `victims.Damage`.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from corral.engine.filters.base import Relief
from corral.engine.filters.fit import Fit
from corral.engine.nodes.table import Host
from corral.engine.pods import TrackedPod
from corral.engine.preemption import laws
from corral.engine.preemption.holdings import FREE_TIER, Opening
from corral.engine.preemption.neighbours import neighbours
from corral.engine.preemption.shortlist import Price, Prospect, Shortlist
from corral.engine.preemption.victims import GANG_CORE, Damage, Toll, fixed_tier, is_candidate, rank
from corral.engine.queues.queue import Queue
from corral.engine.yielding import can_yield, outranks
from corral.model.resources import Amounts

if TYPE_CHECKING:
    from corral.engine.world import World

RIVALS = 6
"""How many more hosts are tried after one that works, if they could be better."""
CHEAPER_RIVALS = 24
"""The same, while they look as if they could do with victims of a lower tier."""
MAX_DRAFTS = 6
_QUOTA_WINDOW = 48
_REFUSALS_PER_LEAF = 512
_NO_PRICE = Price(FREE_TIER, 0)

Pool = dict[TrackedPod, int]
"""Possible victims, with their tiers."""


class Solution(NamedTuple):
    host: Host
    victims: list[TrackedPod]
    damage: Damage
    price: Price
    """Leaves out the victims for quota, which any host would need."""


class Draft:
    """One try at a set of victims."""

    def __init__(self, toll: Toll, barred: set[Hashable], *, thrifty: bool) -> None:
        self.toll = toll.copy()
        self.barred = barred
        self.thrifty = thrifty
        """Whether a low tier counts for more than covering much of what is lacking."""
        self.contended: set[str] = set()
        self.victims: list[TrackedPod] = []
        self.price = _NO_PRICE
        self.first_choice: TrackedPod | None = None
        self.was_refused = False


class Search:
    """Only `clear` changes the ledger, so call it inside a trial."""

    def __init__(
        self, world: "World", pod: TrackedPod, boundary: Queue, toll: Toll | None = None
    ) -> None:
        """`toll` is that of the victims that the same gang has chosen, and released already."""
        self._world = world
        self._pod = pod
        self._fit = Fit(world.cluster, pod.spec)
        self._leaf = pod.owner.app.queue
        self._is_required = pod.submission.required_node is not None
        self._ceilings = [] if self._is_required else laws.ceilings(self._leaf)
        self._boundary = boundary
        self._toll = toll or Toll(world)
        self._exposures: dict[Queue, laws.Exposure | None] = {}
        self._shields: dict[str, None] = {}
        self._objection = ""
        self._reserved: dict[Host, None] = {}
        """Hosts that were passed over, as the pod does not outrank their reservations."""
        self._overrides_reservations = False
        self.in_fence: list[TrackedPod] | None = None
        """All candidates in order of tier, once quota has been looked for."""

    def failure(self) -> str:
        """Say which budget or laws were in the way."""
        if self._objection:
            return self._objection
        shields = list(self._shields)
        if not self._is_required:
            shields += self._world.preemptor.holdings.shields(self._fit, self._openings())
        others = {each for each in shields if each != laws.OWN_QUEUE} or shields
        return ", and ".join(sorted(others)) or laws.NO_USE

    def prospects(self) -> Iterator[Prospect]:
        world = self._world
        if self._is_required:
            rows = self._fit.passing(Relief.NONE).nonzero()[0].tolist()
            return (Prospect(world.cluster.nodes.rows[row], _NO_PRICE) for row in rows)
        world.preemptor.holdings.catch_up()
        if self._overruns() and not self._can_free_quota():
            return iter(())
        return world.preemptor.holdings.prospects(self._fit, self._openings())

    def resumed(self) -> Solution | None:
        """Return the solution that an earlier scheduler's evictions have begun, if any."""
        host = self._world.cluster.nodes.hosts.get(self._pod.spec.nominated_node or "")
        if host is None or host.node is None or (found := self.solve(host)) is None:
            return None
        is_begun = not found.victims or any(map(self._world.evictions.will_leave, host.pods))
        return found if is_begun else None

    def best(self, shortlist: Shortlist) -> Solution | None:
        solutions: list[Solution] = []
        best: Solution | None = None
        rivals = 0
        while prospect := shortlist.peek():
            if best is not None:
                rivals += 1
                if _is_settled(best, prospect.at_least, rivals):
                    break
            shortlist.drop_first()
            if found := self.solve(prospect.host):
                solutions.append(found)
                best = found if best is None or found.damage < best.damage else best
        for each in solutions:
            shortlist.put_back(each.host, each.price)
        return best or self._best_reserved()

    def solve(self, host: Host) -> Solution | None:
        world = self._world
        world.effort += 8
        with world.ledger.trial():
            if not self.clear(host):
                return None
            for draft in self._drafts():
                with world.ledger.trial():
                    if self._choose(host, draft) and self._fits(host):
                        victims = reprieve(world, draft.victims, lambda _: self._fits(host))
                        break
            else:
                return None
        return Solution(host, victims, self._toll.damage(victims), draft.price)

    def clear(self, host: Host) -> bool:
        """Release what costs no eviction. False means that a rival has reserved the host."""
        world = self._world
        for pod in (*host.pods, *neighbours(self._fit, host)):
            if world.evictions.will_leave(pod):
                world.ledger.release(pod)
            elif pod.host is host and can_yield(pod):
                if outranks(self._pod, pod) or (pod.room_only and self._overrides_reservations):
                    world.yielding.lift(pod)
                elif pod.room_only:
                    self._reserved[host] = None
                    return False
        lift_held_quota(world, self._pod, self._ceilings)
        return True

    def _best_reserved(self) -> Solution | None:
        """As a last resort, end a reservation that shelters pods which could be preempted.

        One that shelters none stands, or any pod within its guarantee could starve a large one.
        """
        self._overrides_reservations = True
        solutions = filter(self._is_for_cause, filter(None, map(self.solve, self._reserved)))
        best = min(islice(solutions, RIVALS), key=lambda each: each.damage, default=None)
        self._overrides_reservations = best is not None
        return best

    def _is_for_cause(self, found: Solution) -> bool:
        draft = Draft(self._toll, set(), thrifty=True)
        exposed = self._pool(list(found.host.pods))
        if found.victims or any(self._may_take(pod, draft) for pod in exposed):
            return True
        self._shields["a node is reserved for a pod that it does not outrank"] = None
        return False

    def _drafts(self) -> Iterator[Draft]:
        """Yield tries until the caller stops, or until no other choice could have helped.

        Cheap pods can use up what a guarantee or a budget spares without being enough. So the
        second try takes the largest first, and later ones go without an earlier first choice.
        """
        barred: set[Hashable] = set()
        for number in range(MAX_DRAFTS):
            yield (draft := Draft(self._toll, barred, thrifty=number == 0))
            if not draft.was_refused or draft.first_choice is None:
                return
            if number:
                barred.add(_kind(draft.first_choice))

    def _fits(self, host: Host) -> bool:
        return self._fit.allows(host) and not self._overruns()

    def _overruns(self) -> list[tuple[Queue, dict[str, int]]]:
        return self._world.evictions.overruns(self._ceilings, self._pod.spec.request)

    def _can_free_quota(self) -> bool:
        """Find out once what would otherwise fail on every host."""
        ledger = self._world.ledger
        with ledger.trial():
            lift_held_quota(self._world, self._pod, self._ceilings)
            for draft in self._drafts():
                with ledger.trial():
                    if self._free_quota(None, draft):
                        return True
        return False

    def _choose(self, host: Host, draft: Draft) -> bool:
        """Release victims until the pod has room and quota."""
        fit = self._fit
        draft.contended.update(fit.room.shortfall(host), *(gaps for _, gaps in self._overruns()))
        if not fit.allows_but_for_room(host):
            blockers = self._in_the_way(host, draft)
            if not blockers or not all(self._take(pod, None, draft) for pod in blockers):
                return False
        here = self._pool(list(host.pods))
        while gaps := fit.room.shortfall(host):
            if not self._take_one(host, here, gaps, draft):
                return False
        if draft.victims:
            tier = max(fixed_tier(self._world, pod) for pod in draft.victims)
            draft.price = Price(tier | GANG_CORE * draft.toll.breaks_a_gang, len(draft.victims))
        return self._free_quota(host, draft)

    def _in_the_way(self, host: Host, draft: Draft) -> list[TrackedPod]:
        """Return the pods that must go for a reason other than their size."""
        curable = [each for each in self._fit.others if each.relief is not Relief.NONE]
        pool = self._pool([*host.pods, *neighbours(self._fit, host)])
        candidates = [pod for pod in pool if self._may_take(pod, draft)]

        def passes(_: TrackedPod | None = None) -> bool:
            return all(each.allows(host) for each in curable)

        with self._world.ledger.trial():
            for pod in candidates:
                self._world.ledger.release(pod)
            return reprieve(self._world, candidates, passes) if passes() else []

    def _free_quota(self, host: Host | None, draft: Draft) -> bool:
        """Take victims on any node, choosing each among the cheapest few that are left."""
        supply = self._quota_holders(draft)
        pool: Pool = {}
        while overruns := self._overruns():
            pool |= self._pool(list(islice(supply, _QUOTA_WINDOW - len(pool))))
            if not pool:
                return False
            if not self._take_one(host, pool, overruns[0][1], draft):
                pool.clear()
        return True

    def _quota_holders(self, draft: Draft) -> Iterator[TrackedPod]:
        if self.in_fence is None:
            self.in_fence = self._world.preemptor.holdings.cheapest(self._openings())
        overruns = self._overruns()
        wanted = {name for _, gaps in overruns for name in gaps}
        draft.contended |= wanted
        refusals: Counter[Queue] = Counter()
        for pod in self.in_fence:
            leaf = pod.owner.app.queue
            if refusals[leaf] < _REFUSALS_PER_LEAF and overruns[0][0] in leaf.lineage:
                if pod.host is None or wanted.isdisjoint(pod.spec.request):
                    continue
                if self._may_take(pod, draft):
                    yield pod
                else:
                    refusals[leaf] += 1

    def _take_one(self, host: Host | None, pool: Pool, gaps: Amounts, draft: Draft) -> bool:
        """Take the best of a pool. Those that were tried leave it."""
        ranked = {}
        for pod, tier in pool.items():
            request = pod.spec.request
            shares = [request[name] / gap for name, gap in gaps.items() if name in request]
            if shares and not (draft.barred and _kind(pod) in draft.barred):
                covers = sum(min(share, 1) for share in shares)
                cost = rank(tier, draft.toll.would_break(pod))
                merit = (*cost, -covers) if draft.thrifty else (-covers, *cost)
                ranked[pod] = (*merit, sum(shares), -pod.spec.created, -pod.serial)
        for pod in sorted(ranked, key=ranked.__getitem__):
            del pool[pod]
            if self._take(pod, host, draft):
                draft.first_choice = draft.first_choice or pod
                return True
        return False

    def _take(self, pod: TrackedPod, host: Host | None, draft: Draft) -> bool:
        """Release a victim, unless it is shielded or the preemptor needs it beside `host`."""
        if not self._may_take(pod, draft):
            return False
        with self._world.ledger.trial() as trial:
            self._world.ledger.release(pod)
            if host is not None and self._fit.others and not self._fit.allows_but_for_room(host):
                return False
            trial.commit()
        draft.victims.append(pod)
        draft.toll.add(pod)
        return True

    def _pool(self, pods: list[TrackedPod]) -> Pool:
        return {pod: fixed_tier(self._world, pod) for pod in pods if self._is_exposed(pod)}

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
            self._shields[laws.HIGHER_PRIORITY] = None
        return pod.spec.priority <= highest

    def _may_take(self, pod: TrackedPod, draft: Draft) -> bool:
        exposure = None if self._is_required else self._exposure(pod.owner.app.queue)
        if exposure and not laws.can_lose(exposure.protectors, pod.spec.request, draft.contended):
            self._shields[laws.WOULD_FALL_BELOW] = None
        elif objection := self._world.protections.objection(pod, draft.toll.spent):
            self._objection = self._objection or objection
        else:
            return True
        draft.was_refused = True
        return False

    def _exposure(self, leaf: Queue) -> laws.Exposure | None:
        if leaf not in self._exposures:
            found = laws.exposure(self._leaf, self._pod.spec.priority, self._boundary, leaf)
            if isinstance(found, str) and leaf.used:
                self._shields[found] = None
            self._exposures[leaf] = None if isinstance(found, str) else found
        return self._exposures[leaf]

    def _openings(self) -> dict[Queue, Opening]:
        return {
            leaf: Opening(exposure.highest_priority, laws.spare(exposure.protectors, ()))
            for leaf in self._world.preemptor.holdings.leaves
            if (exposure := self._exposure(leaf))
        }


def _is_settled(best: Solution, rival: Price, rivals: int) -> bool:
    if best.price == _NO_PRICE or (best.price <= rival and best.damage.is_ordinary):
        return True
    return rivals > (RIVALS if best.price.tier <= rival.tier else CHEAPER_RIVALS)


def _kind(pod: TrackedPod) -> Hashable:
    return pod.owner.app, pod.spec.request


def lift_held_quota(world: "World", pod: TrackedPod, limits: list[tuple[Queue, Amounts]]) -> None:
    """Take back what lesser gangs have collected of a full queue, before any running pod's."""
    if not (
        world.gangs.collecting.collectors and world.evictions.overruns(limits, pod.spec.request)
    ):
        return
    for holder in world.yielding.lesser_holders(pod):
        lineage, request = holder.owner.app.queue.lineage, holder.spec.request
        if not holder.room_only and any(
            queue in lineage and not gaps.keys().isdisjoint(request)
            for queue, gaps in world.evictions.overruns(limits, pod.spec.request)
        ):
            world.yielding.lift(holder)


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
