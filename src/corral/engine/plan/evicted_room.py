"""Room that a request may take from running pods, under the laws of preemption."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice

import numpy as np

from corral.engine.plan import laws
from corral.engine.plan.counting import Available, Kind, copies_by_node, placeable
from corral.engine.plan.free_room import FreeRoom
from corral.engine.plan.outcomes import Blocked, Move
from corral.engine.plan.promises import Promise
from corral.engine.plan.search import SMALL_REQUEST
from corral.engine.plan.shortlist import Price, Shortlist
from corral.engine.plan.victim_search import Solution, VictimSearch
from corral.engine.plan.victim_table import VictimTable
from corral.engine.plan.victims import Impact, falls_whole, fixed_tier, is_candidate, reprieve
from corral.engine.reasons import Law, NoVictims, Objection, Unlawful
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import Gang, GangRequest, needs_of
from corral.engine.state.holds import Holds
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.nodes.tree import Level
from corral.engine.state.pods import Batches, Request, TrackedPod
from corral.engine.state.protections import Protections
from corral.engine.state.queues.queue import Queue

HOSTS_PER_STEP = 64


class EvictedRoom(FreeRoom):
    """Pods that are leaving anyway count as gone, which is why a restart evicts nobody extra."""

    is_free = False
    may_err = True

    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        holds: Holds,
        request: Request,
        protections: Protections,
        table: VictimTable,
    ) -> None:
        super().__init__(cluster, ledger, holds, request)
        self._protections = protections
        self._table = table
        self._impacts = [Impact(protections)]
        self._objections: frozenset[Objection] = frozenset()
        self._surveyed: tuple[object, Shortlist, list[TrackedPod] | None] | None = None
        self.hosts_tried = 0
        """A lone pod's search stops after some hosts. This is then where it is to go on."""
        # A PodGroup's member cannot borrow the rights of another member's queue.
        leaves = {batch[0].owner.app.queue: None for batch in request.batches}
        self._boundaries: dict[Queue, Queue | Objection] = {}
        for leaf in leaves:
            need = cluster.limits.asked(request, leaf)
            law = None if request.is_daemon else laws.disqualification(leaf, need)
            self._boundaries[leaf] = law or laws.fence(leaf, need)

    def terms(self) -> AbstractContextManager[None]:
        is_at_home = all(leaf is boundary for leaf, boundary in self._boundaries.items())
        return super().terms() if is_at_home else self.cluster.limits.preempting()

    def available(self, pod: TrackedPod) -> Available:
        boundary = self._boundaries[pod.owner.app.queue]
        if not isinstance(boundary, Queue):
            return self.cluster.nodes.allocatable
        openings = self._search(pod, boundary).openings()
        return lambda name: self.cluster.nodes.free(name) + self._table.evictable(openings, name)

    def rank_domains(
        self, batch: Sequence[TrackedPod], fit: Fit, level: Level, among: Mask
    ) -> list[int]:
        """First by the dearest victim that a domain needs, then by how many members need any."""
        boundary, nodes = self._boundaries[batch[0].owner.app.queue], self.cluster.nodes
        openings = (
            self._search(batch[0], boundary).openings() if isinstance(boundary, Queue) else {}
        )
        lacking = [
            np.maximum(len(batch) - level.sums(copies_by_node(fit, room.__getitem__)), 0)
            for gains in self._table.by_tier(openings, fit.pod.request)
            if (room := {name: nodes.free(name) + gain for name, gain in gains.items()})
        ]
        domains = among.nonzero()[0]
        tiers = np.count_nonzero(lacking, axis=0)
        order: list[int] = domains[np.lexsort((lacking[0][domains], tiers[domains]))].tolist()
        return order

    def damage(self, victims: list[TrackedPod]) -> tuple[int, ...]:
        return self._impacts[0].damage(victims) if victims else ()

    def moves(
        self, pod: TrackedPod, fit: Fit, among: Mask | None, tightest: bool
    ) -> Iterator[Move]:
        leaf = pod.owner.app.queue
        tried: set[Host] = set()
        if self.request is not pod and not laws.overruns(self._ceilings(pod), pod.spec.request):
            for move in super().moves(pod, fit, among, tightest):
                tried.add(move.host)
                yield move
        if not isinstance(boundary := self._boundaries[leaf], Queue):
            self._objections = frozenset({boundary})
            return
        search = self._search(pod, boundary, among)
        if best := search.resumed() or self._best(search, (fit.pod.request, fit.pod.constraints)):
            tried.add(best.host)
            yield best.move
            hosts = [each.host for each in islice(search.prospects(), HOSTS_PER_STEP)]
            solutions = filter(None, (search.solve(host) for host in hosts if host not in tried))
            yield from (each.move for each in sorted(solutions, key=lambda each: each.damage))
        else:
            self._objections = search.objections()

    def make(self, move: Move) -> None:
        super().make(move)
        # A long search takes all its moves back or none, so it need not keep each state.
        impact = self._impacts[-1]
        if move.victims and (len(self._impacts) <= SMALL_REQUEST or impact is self._impacts[0]):
            impact = impact.copy()
        self._impacts.append(impact)
        for victim in move.victims:
            if lost := impact.add(victim):
                self._mark_down(lost)

    def unmake(self, move: Move) -> None:
        super().unmake(move)
        self._impacts.pop()
        self._surveyed = None

    def stands(self, move: Move, fit: Fit) -> bool:
        boundary = self._boundaries[move.pod.owner.app.queue]
        if not super().stands(move, fit):
            return False
        return isinstance(boundary, Queue) and self._search(move.pod, boundary).confirms(move)

    def victims(self, moves: list[Move]) -> list[TrackedPod] | None:
        victims = [victim for move in moves for victim in move.victims]
        if len(moves) == 1:
            return victims
        promise = Promise(self.cluster, self.ledger, [move.pod for move in moves])
        if not promise.has_its_peers():
            return None
        # Most victims could not come back for lack of room, which needs no trial.
        asked = {move.host: move.pod.spec.request for move in moves}
        hosts = self.cluster.nodes.hosts
        needed = {
            pod: None
            for pod in victims
            if (host := hosts[pod.bound_to]) in asked
            and not falls_whole(pod)
            and any(
                host.free(it) < most for it, most in pod.spec.request.items() if it in asked[host]
            )
        }
        doubtful = [pod for pod in victims if pod not in needed]
        payers = {move.pod.owner.account: move.pod for move in moves}.values()
        suffices = partial(promise.holds_with, [it for pod in payers for it in self._ceilings(pod)])
        return [*needed, *reprieve(self.ledger, self._protections, doubtful, suffices)]

    def is_short_in_all(self, batches: Batches, kinds: list[Kind]) -> bool:
        """No plan takes more than the other queues have beyond their guarantees."""
        leaf, boundary = next(iter(self._boundaries.items()))
        if len(self._boundaries) > 1 or not isinstance(boundary, Queue):
            return False
        eldest = max((batch[0] for batch in batches), key=lambda pod: pod.spec.priority)
        openings = self._search(eldest, boundary).openings()
        usable, size = np.any([kind.copies for kind in kinds], axis=0), self.cluster.nodes.size
        for name, need in needs_of(self.request)[leaf].items():
            spare = sum(
                it.spare.get(name, queue.used.get(name, 0)) for queue, it in openings.items()
            )
            costless = self.free(name) + self.ledger.leaving.column(name, size)
            if spare + np.maximum(costless, 0)[usable].sum() < need:
                self._objections = frozenset({Unlawful(Law.WOULD_FALL_BELOW)})
                return True
        return False

    def note_misfit(self, batches: Batches, kinds: list[Kind]) -> None:
        pod = next(
            it[0] for it, kind in zip(batches, kinds, strict=True) if placeable(kind) < kind.size
        )
        boundary = self._boundaries[pod.owner.app.queue]
        if isinstance(boundary, Queue):
            self._objections = self._search(pod, boundary).objections()

    def failure(self) -> Blocked:
        return Blocked(NoVictims(self._objections, isinstance(self.request, GangRequest)))

    def _ceilings(self, pod: TrackedPod) -> laws.Ceilings:
        boundary = self._boundaries[pod.owner.app.queue]
        return laws.ceilings(pod.owner.account, boundary if isinstance(boundary, Queue) else None)

    def _search(self, pod: TrackedPod, boundary: Queue, among: Mask | None = None) -> VictimSearch:
        impact = self._impacts[-1]
        return VictimSearch(self, self._protections, self._table, pod, boundary, impact, among)

    def _best(self, search: VictimSearch, kind: object) -> Solution | None:
        if search.pod is self.request:
            prospects = islice(search.prospects(), self.hosts_tried, None)
            best = search.best(Shortlist(islice(prospects, HOSTS_PER_STEP)))
            is_cut_short = best is None and next(prospects, None) is not None
            self.hosts_tried = self.hosts_tried + HOSTS_PER_STEP if is_cut_short else 0
            return best
        # One survey serves a whole batch, and a new one is made when it runs out.
        best, key = None, (kind, search.pod.owner.account)
        if self._surveyed and self._surveyed[0] == key:
            _, shortlist, search.candidates_by_tier = self._surveyed
            best = search.best(shortlist)
        if best is None:
            best = search.best(shortlist := Shortlist(search.prospects()))
        self._surveyed = (key, shortlist, search.candidates_by_tier)
        return best

    def _mark_down(self, lost: Gang) -> None:
        """Have the rest of a lost gang tried before another gang is broken."""
        tiers: dict[Host, int] = {}
        for pod in filter(is_candidate, lost.members()):
            tier = fixed_tier(self._protections, pod)
            tiers[pod.place] = min(tier, tiers.get(pod.place, tier))
        for host, tier in tiers.items():
            if self._surveyed:
                self._surveyed[1].put_back(host, Price(tier, 1))
