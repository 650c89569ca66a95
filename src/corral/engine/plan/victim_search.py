"""Choosing victims for one pod, by trial on the ledger under every filter.

On each host, victims are taken in three rounds: those that a filter objects to, those whose
room is needed, and those whose quota is. Then each is put back in turn, and spared if the pod
still fits. Hosts are compared by `victims.Damage`.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from corral.engine.plan import laws
from corral.engine.plan.free_room import FreeRoom
from corral.engine.plan.outcomes import Move
from corral.engine.plan.shortlist import Price, Prospect, Shortlist
from corral.engine.plan.victim_table import FREE_TIER, Opening, VictimTable
from corral.engine.plan.victims import (
    GANG_CORE,
    Damage,
    Impact,
    fixed_tier,
    is_candidate,
    rank,
    reprieve,
)
from corral.engine.reasons import Law, Objection, Unlawful
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.fit import Fit
from corral.engine.state.gangs import gang_of
from corral.engine.state.holds import SOFT
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.pods import TrackedPod
from corral.engine.state.protections import Protections
from corral.engine.state.queues.queue import Queue
from corral.engine.state.queues.quotas import Quota
from corral.model.resources import Amounts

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
    move: Move
    damage: Damage
    price: Price
    """Ranks the host. Victims that only free quota are left out, as every host needs them."""

    @property
    def host(self) -> Host:
        return self.move.host


class Draft:
    """One try at a set of victims."""

    def __init__(self, impact: Impact, barred: set[Hashable], *, cheapest_first: bool) -> None:
        self.impact = impact.copy()
        self.barred = barred
        self.cheapest_first = cheapest_first
        """Whether to prefer the least valuable victim to the one that frees the most."""
        self.contended: set[str] = set()
        self.victims: list[TrackedPod] = []
        self.price = _NO_PRICE
        self.first_choice: TrackedPod | None = None
        self.was_refused = False


class VictimSearch:
    """No method leaves a change in the ledger."""

    def __init__(
        self,
        room: FreeRoom,
        protections: Protections,
        table: VictimTable,
        pod: TrackedPod,
        boundary: Queue,
        impact: Impact,
        among: Mask | None,
    ) -> None:
        """`impact` counts the victims of the gang's earlier members, which are released already."""
        self._room = room
        self._ledger = room.ledger
        self._protections = protections
        self._table = table
        self.pod = pod
        self._fit = Fit(room.cluster, pod.spec)
        if among is not None:
            self._fit.static = self._fit.static & among
        self._leaf = pod.owner.app.queue
        self._is_daemon = room.request.is_daemon
        self._ceilings = [] if self._is_daemon else laws.ceilings(pod.owner.account, boundary)
        self._boundary = boundary
        self._impact = impact
        self._exposures: dict[Queue, laws.Exposure | None] = {}
        self._shields: dict[Unlawful, None] = {}
        self._objection: Objection | None = None
        self._reserved: dict[Host, None] = {}
        """Hosts that were passed over, as the pod does not outrank their reservations."""
        self._overrides_reservations = False
        self.candidates_by_tier: list[TrackedPod] | None = None
        """The possible victims on all nodes. It is filled only when quota must be freed."""

    def objections(self) -> frozenset[Objection]:
        """Say which budget or laws were in the way."""
        if self._objection:
            return frozenset({self._objection})
        shields: set[Objection] = set(self._shields)
        if not self._is_daemon:
            shields.update(map(Unlawful, self._table.shields(self._fit, self.openings())))
            if young := self._table.oldest_shielded(self._fit, self.openings()):
                return frozenset({young})
        if self._boundary is self._leaf and Unlawful(Law.HIGHER_PRIORITY) in shields:
            shields ^= {Unlawful(Law.HIGHER_PRIORITY), Unlawful(Law.NOT_LOWER)}
        return frozenset(shields - {Unlawful(Law.OWN_QUEUE)} or shields)

    def prospects(self) -> Iterator[Prospect]:
        if self._is_daemon:
            rows = self._fit.passing(EvictionHelps.NEVER).nonzero()[0].tolist()
            return (Prospect(self._fit.cluster.nodes.rows[row], _NO_PRICE) for row in rows)
        self._table.catch_up()
        if self._overruns() and not self._can_free_quota():
            return iter(())
        return self._table.prospects(self._fit, self.openings())

    def confirms(self, move: Move) -> bool:
        """Whether victims that were chosen in an earlier step may still be taken."""
        draft = Draft(self._impact, set(), cheapest_first=True)
        draft.contended.update(move.contended)
        with self._ledger.trial():
            for pod in move.victims:
                if pod.host and not (self._is_exposed(pod) and self._take(pod, None, draft)):
                    return False
            return not self._overruns()

    def resumed(self) -> Solution | None:
        """Return the solution that an earlier scheduler's evictions have begun, if any."""
        host = self._fit.cluster.nodes.hosts.get(self.pod.spec.nominated_node or "")
        if host is None or host.node is None or (found := self.solve(host)) is None:
            return None
        is_begun = not found.move.victims or any(pod.will_leave for pod in host.pods)
        return found if is_begun else None

    def best(self, shortlist: Shortlist) -> Solution | None:
        solutions: list[Solution] = []
        best: Solution | None = None
        rivals = 0
        while prospect := shortlist.peek():
            if best is not None:
                rivals += 1
                if _is_good_enough(best, prospect.at_least, rivals):
                    break
            shortlist.drop_first()
            if found := self.solve(prospect.host):
                solutions.append(found)
                best = found if best is None or found.damage < best.damage else best
        for each in solutions:
            shortlist.put_back(each.host, each.price)
        return best or self._best_reserved()

    def solve(self, host: Host) -> Solution | None:
        ledger = self._ledger
        ledger.effort += 8 * self._fit.weight
        if (
            not self._fit.static[host.row]
            or (released := self._free_without_eviction(host)) is None
        ):
            return None
        with ledger.trial(), self._room.cluster.limits.evicting():
            for pod in released:
                ledger.release(pod)
            for draft in self._drafts():
                with ledger.trial():
                    if self._choose(host, draft) and self._fits(host):
                        victims = self._reprieve(draft.victims, lambda _: self._fits(host))
                        break
            else:
                return None
        move = Move(self.pod, host, released, victims, draft.contended)
        return Solution(move, self._impact.damage(victims), draft.price)

    def _free_without_eviction(self, host: Host) -> list[TrackedPod] | None:
        """Return the pods whose room costs no eviction. None means that a rival holds the host."""
        pods = [pod for pod in (*host.pods, *self._fit.neighbours(host)) if pod.will_leave]
        for pod, hold in self._room.holds.on(host):
            if hold is self._room.request.hold:
                continue
            is_soft = hold.strength is SOFT
            if pod in self._room.lesser.get(host, ()) or (is_soft and self._overrides_reservations):
                pods.append(pod)
            elif is_soft:
                self._reserved[host] = None
                return None
        return pods

    def _reprieve(
        self, victims: list[TrackedPod], suffices: Callable[[TrackedPod], bool]
    ) -> list[TrackedPod]:
        return reprieve(self._ledger, self._protections, victims, suffices)

    def _best_reserved(self) -> Solution | None:
        """As a last resort, end a reservation that shelters pods which could be preempted.

        One that shelters none stands, or any pod within its guarantee could starve a large one.
        """
        self._overrides_reservations = True
        solutions = filter(self._shelters_a_victim, filter(None, map(self.solve, self._reserved)))
        best = min(islice(solutions, RIVALS), key=lambda each: each.damage, default=None)
        self._overrides_reservations = best is not None
        return best

    def _shelters_a_victim(self, found: Solution) -> bool:
        draft = Draft(self._impact, set(), cheapest_first=True)
        exposed = self._pool(list(found.host.pods))
        if found.move.victims or any(self._may_take(pod, draft) for pod in exposed):
            return True
        self._shields[Unlawful(Law.HELD)] = None
        return False

    def _drafts(self) -> Iterator[Draft]:
        """Yield tries until the caller stops, or until no other choice could have helped.

        Cheap pods can use up what a guarantee or a budget spares without being enough. So the
        second try takes the largest first, and later ones go without an earlier first choice.
        """
        barred: set[Hashable] = set()
        for number in range(MAX_DRAFTS):
            yield (draft := Draft(self._impact, barred, cheapest_first=number == 0))
            if not draft.was_refused or draft.first_choice is None:
                return
            if number:
                barred.add(_job_and_size(draft.first_choice))

    def _fits(self, host: Host) -> bool:
        return self._fit.allows(host) and not self._overruns()

    def _overruns(self) -> list[tuple[Quota, dict[str, int]]]:
        return laws.overruns(self._ceilings, self.pod.spec.request)

    def _can_free_quota(self) -> bool:
        """Whether evictions can free enough quota. If not, no host is worth trying."""
        for draft in self._drafts():
            with self._ledger.trial():
                if self._free_quota(None, draft):
                    return True
        return False

    def _choose(self, host: Host, draft: Draft) -> bool:
        """Release victims until the pod has room and quota."""
        fit = self._fit
        draft.contended.update(fit.room.shortfall(host), *(gaps for _, gaps in self._overruns()))
        if not (fit.allows_but_for_room(host) or self._clear_the_way(host, draft)):
            return False
        here = self._pool(list(host.pods))
        while gaps := fit.room.shortfall(host):
            if not self._take_one(host, here, gaps, draft):
                return False
        if draft.victims:
            tier = max(fixed_tier(self._protections, pod) for pod in draft.victims)
            draft.price = Price(tier | GANG_CORE * draft.impact.breaks_a_gang, len(draft.victims))
        return self._free_quota(host, draft)

    def _clear_the_way(self, host: Host, draft: Draft) -> bool:
        if not (blockers := self._in_the_way(host, draft)):
            return False
        if all(self._take(pod, None, draft) for pod in blockers):
            return True
        # A guarantee or a budget does not spare them all, but others may do as well.
        pool = self._pool([*host.pods, *self._fit.neighbours(host)])
        for pod in sorted(pool, key=pool.__getitem__):
            if self._take(pod, None, draft) and self._fit.allows_but_for_room(host):
                return True
        return False

    def _in_the_way(self, host: Host, draft: Draft) -> list[TrackedPod]:
        """Return the pods that must go for a reason other than their size."""
        curable = [
            each for each in self._fit.others if each.eviction_helps is not EvictionHelps.NEVER
        ]
        pool = self._pool([*host.pods, *self._fit.neighbours(host)])
        candidates = [pod for pod in pool if self._may_take(pod, draft)]

        def passes(_: TrackedPod | None = None) -> bool:
            return all(each.allows(host) for each in curable)

        with self._ledger.trial():
            for pod in candidates:
                self._ledger.release(pod)
            return self._reprieve(candidates, passes) if passes() else []

    def _free_quota(self, host: Host | None, draft: Draft) -> bool:
        """Take victims on any node, choosing each among the cheapest few that are left."""
        pool: Pool = {}
        quota = None
        while overruns := self._overruns():
            if overruns[0][0] is not quota:
                quota, supply, pool = overruns[0][0], self._quota_holders(draft), {}
            pool |= self._pool(list(islice(supply, _QUOTA_WINDOW - len(pool))))
            if not pool:
                return False
            if not self._take_one(host, pool, overruns[0][1], draft):
                pool.clear()
        return True

    def _quota_holders(self, draft: Draft) -> Iterator[TrackedPod]:
        if self.candidates_by_tier is None:
            self.candidates_by_tier = self._table.cheapest(self.openings())
        overruns = self._overruns()
        wanted = {name for _, gaps in overruns for name in gaps}
        draft.contended |= wanted
        refusals: Counter[Queue] = Counter()
        for pod in self.candidates_by_tier:
            leaf = pod.owner.app.queue
            if refusals[leaf] < _REFUSALS_PER_LEAF and overruns[0][0] in pod.owner.account.quotas:
                if pod.host is None or wanted.isdisjoint(pod.bill):
                    continue
                if self._may_take(pod, draft):
                    yield pod
                else:
                    refusals[leaf] += 1

    def _take_one(self, host: Host | None, pool: Pool, gaps: Amounts, draft: Draft) -> bool:
        """Take the best of a pool. Those that were tried leave it."""
        ranked = {}
        for pod, tier in pool.items():
            request = pod.bill
            shares = [request[name] / gap for name, gap in gaps.items() if name in request]
            if shares and not (draft.barred and _job_and_size(pod) in draft.barred):
                covers = sum(min(share, 1) for share in shares)
                cost = rank(tier, draft.impact.would_break(pod))
                merit = (*cost, -covers) if draft.cheapest_first else (-covers, *cost)
                ranked[pod] = (*merit, sum(shares), -pod.spec.created, -pod.serial)
        for pod in sorted(ranked, key=ranked.__getitem__):
            del pool[pod]
            if self._take(pod, host, draft):
                draft.first_choice = draft.first_choice or pod
                return True
        return False

    def _take(self, pod: TrackedPod, host: Host | None, draft: Draft) -> bool:
        """Release a victim, unless it is shielded or the preemptor needs it beside `host`."""
        if pod.host is None:  # It went with its gang.
            return True
        fallen = draft.impact.with_its_gang(pod)
        impact, draft.impact = draft.impact, draft.impact.copy() if fallen[1:] else draft.impact
        with self._ledger.trial() as trial:
            for each in fallen:
                if not ((each is pod or self._is_exposed(each)) and self._may_take(each, draft)):
                    break
                self._ledger.release(each)
                if fallen[1:]:
                    draft.impact.add(each)
            else:
                if host is None or not self._fit.others or self._fit.allows_but_for_room(host):
                    trial.commit()
        draft.impact = impact
        if pod.host is not None:
            return False
        draft.victims += fallen
        for each in fallen:
            impact.add(each)
        return True

    def _pool(self, pods: list[TrackedPod]) -> Pool:
        return {pod: fixed_tier(self._protections, pod) for pod in pods if self._is_exposed(pod)}

    def _is_exposed(self, pod: TrackedPod) -> bool:
        if not is_candidate(pod) or (pod.owner.app.queue is self._leaf and self._depends_on(pod)):
            return False
        if self._is_daemon:
            highest: float = self.pod.spec.priority
        elif exposure := self._exposure(pod.owner.app.queue):
            highest = exposure.highest_priority
        else:
            return False
        if pod.spec.priority > highest:
            self._shields[Unlawful(Law.HIGHER_PRIORITY)] = None
        return pod.spec.priority <= highest

    def _depends_on(self, pod: TrackedPod) -> bool:
        """Whether a pod is the preemptor's owner, or in its gang."""
        gang = gang_of(self.pod)
        is_owner = pod.spec.uid == self.pod.submission.owner_pod
        return not self._is_daemon and (is_owner or (gang is not None and gang is gang_of(pod)))

    def _may_take(self, pod: TrackedPod, draft: Draft) -> bool:
        exposure = None if self._is_daemon else self._exposure(pod.owner.app.queue)
        if exposure and not laws.can_lose(exposure.protectors, pod.bill, draft.contended):
            self._shields[Unlawful(Law.WOULD_FALL_BELOW)] = None
        elif objection := self._protections.objection(pod, draft.impact.spent) or (
            None if self._is_daemon else self._protections.youth(pod)
        ):
            self._objection = self._objection or objection
        else:
            return True
        draft.was_refused = True
        return False

    def _exposure(self, leaf: Queue) -> laws.Exposure | None:
        if leaf not in self._exposures:
            spec = self.pod.spec
            found = laws.exposure(self._leaf, spec.priority, self._boundary, leaf, spec.request)
            if isinstance(found, Unlawful) and leaf.used:
                self._shields[found] = None
            self._exposures[leaf] = None if isinstance(found, Unlawful) else found
        return self._exposures[leaf]

    def openings(self) -> dict[Queue, Opening]:
        self._table.catch_up()
        return {
            leaf: Opening(exposure.highest_priority, laws.spare(exposure.protectors, ()))
            for leaf in self._table.leaves
            if (exposure := self._exposure(leaf))
        }


def _is_good_enough(best: Solution, rival: Price, rivals: int) -> bool:
    if best.price == _NO_PRICE or (best.price <= rival and best.damage.is_ordinary):
        return True
    return rivals > (RIVALS if best.price.tier <= rival.tier else CHEAPER_RIVALS)


def _job_and_size(pod: TrackedPod) -> Hashable:
    return pod.owner.app, pod.spec.request
