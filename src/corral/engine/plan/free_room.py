"""Room that a request can have at once: what is free, and what lesser holds have set aside."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import numpy as np

from corral.engine.plan.counting import Available, Kind, copies_by_node
from corral.engine.plan.outcomes import Blocked, Move
from corral.engine.reasons import NoRoom
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.holds import Hold, Holds, is_holding
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Column, Host, Mask
from corral.engine.state.nodes.tally import Counts
from corral.engine.state.nodes.tree import Level
from corral.engine.state.pods import Batches, Request, TrackedPod

NO_ROOM = Blocked(NoRoom())


class FreeRoom:
    """Proposes moves for one search. The ways that evict and that wait extend it."""

    is_free = True
    minds_preferences = True
    """Whether it looks for one domain of a level that is only preferred."""
    may_err = False
    """Whether a move can spoil a later one, even among members that are all alike."""

    def __init__(self, cluster: Cluster, ledger: Ledger, holds: Holds, request: Request) -> None:
        self.cluster = cluster
        self.ledger = ledger
        self.holds = holds
        self.request = request
        self.held = dict(request.hold.members) if request.hold else {}
        self._yielded: dict[str, Counts] = {}

    @cached_property
    def lesser(self) -> dict[Host, list[TrackedPod]]:
        return self._by_host(self.holds.lesser(self.request))

    @staticmethod
    def _by_host(holds: list[Hold]) -> dict[Host, list[TrackedPod]]:
        by_host: dict[Host, list[TrackedPod]] = {}
        for hold in holds:
            for pod, host in hold.members.items():
                by_host.setdefault(host, []).append(pod)
        return by_host

    def free(self, resource: str) -> Column | Counts:
        free = self.cluster.nodes.free(resource)
        if not self.lesser:
            return free
        if resource not in self._yielded:
            column = self._yielded[resource] = np.zeros(len(free))
            held = [pod for pods in self.lesser.values() for pod in pods if pod.host]
            amounts = [float(pod.spec.request.get(resource, 0)) for pod in held]
            np.add.at(column, np.array([pod.place.row for pod in held], dtype=np.intp), amounts)
        return free + self._yielded[resource]

    def terms(self) -> AbstractContextManager[None]:
        """Open the block of a search, in which quotas on devices are judged as this room needs."""
        return nullcontext()

    def available(self, pod: TrackedPod) -> Available:
        return self.free

    def attraction(self, fit: Fit) -> Counts:
        """Score each node, for the choice between domains."""
        return copies_by_node(fit, self.free).astype(float)

    def rank_domains(
        self, batch: Sequence[TrackedPod], fit: Fit, level: Level, among: Mask
    ) -> list[int]:
        """Order some domains of a level, for members that pods must make way for."""
        raise NotImplementedError

    def damage(self, victims: list[TrackedPod]) -> tuple[int, ...]:
        return ()

    def moves(
        self, pod: TrackedPod, fit: Fit, among: Mask | None, tightest: bool
    ) -> Iterator[Move]:
        """Yield a member's moves, best first. The ledger must be the same at each resumption."""
        first = self._usual_host(pod)
        if first is None or not (fit.allows(first) and (among is None or among[first.row])):
            first = fit.best(tightest=tightest, among=among)
        if first is not None:
            yield Move(pod, first)
            left = fit.feasible() if among is None else fit.feasible() & among
            left[first.row] = False
            while host := self.cluster.order.first_of(left, tightest=True):
                left[host.row] = False
                yield Move(pod, host)
        if self.lesser:
            yield from self._displacing(pod, fit, among)

    def make(self, move: Move) -> None:
        for pod in move.released:
            if is_holding(pod):
                self._count_yielded(pod, -1)
                self.holds.lift(pod)
            else:
                self.ledger.release(pod)
        for pod in move.victims:
            self.ledger.release(pod)
        self.ledger.charge(move.pod, move.host)

    def unmake(self, move: Move) -> None:
        """Follow the ledger, which has just been rewound to before a move."""
        for pod in filter(is_holding, move.released):
            self._count_yielded(pod, 1)

    def stands(self, move: Move, fit: Fit) -> bool:
        """Whether a move from an earlier step of a paused search can still be made."""
        if any(pod.host is None for pod in (*move.released, *move.victims)):
            return False
        with self.ledger.trial():
            for pod in (*move.released, *move.victims):
                self.ledger.release(pod)
            return move.host.node is not None and fit.allows(move.host)

    def victims(self, moves: list[Move]) -> list[TrackedPod] | None:
        """Finish a plan whose members are all charged. None means that it does not work."""
        return []

    def is_short_in_all(self, batches: Batches, kinds: list[Kind]) -> bool:
        """Whether the nodes could each give their part, but not all at once."""
        return False

    def note_misfit(self, batches: Batches, kinds: list[Kind]) -> None:
        """Hear that counting has ruled the request out."""

    def failure(self) -> Blocked:
        return NO_ROOM

    def _usual_host(self, pod: TrackedPod) -> Host | None:
        nominated = pod.spec.nominated_node
        return self.held.get(pod) or self.cluster.nodes.hosts.get(nominated or "")

    def _count_yielded(self, pod: TrackedPod, sign: int) -> None:
        if pod in self.lesser.get(pod.place, ()):
            for resource, column in self._yielded.items():
                column[pod.place.row] += sign * pod.spec.request.get(resource, 0)

    def _displacing(self, pod: TrackedPod, fit: Fit, among: Mask | None) -> Iterator[Move]:
        """Yield moves that each release as few held pods as will do."""
        roomy = fit.static.copy() if among is None else fit.static & among
        for resource, amount in pod.spec.request.items():
            roomy &= self.free(resource) >= amount
        for row in roomy.nonzero()[0].tolist():
            host, released, fits = self.cluster.nodes.rows[row], [], False
            with self.ledger.trial():
                for held in filter(is_holding, self.lesser.get(host, ())):
                    self.ledger.release(held)
                    released.append(held)
                    if fits := fit.allows(host):
                        break
            if fits:
                yield Move(pod, host, released)
