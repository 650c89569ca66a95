"""Everything that filters read: the nodes, and what occupies them."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from corral.engine.state.nodes.order import NodeOrder
from corral.engine.state.nodes.peers import Peers
from corral.engine.state.nodes.ports import PortUse
from corral.engine.state.nodes.table import Host, NodeTable
from corral.engine.state.nodes.tally import NodeSums
from corral.engine.state.pods import TrackedPod
from corral.engine.state.signals import Signals
from corral.engine.state.ties import Tie
from corral.engine.state.timers import Timers
from corral.model.pods import Pod

Allocations = tuple[object, ...]
"""One entry for each allocator."""


class Allocator(Protocol):
    """Hands out things with identities. Its filters, in `rules/`, say where a pod can get them."""

    def serves(self, pod: Pod) -> bool: ...

    def occupy(self, pod: Pod, host: Host, assumed: object) -> object:
        """Give a pod what it needs on a host, and return that.

        `assumed` is None to choose, `()` to assume nothing, or an earlier result to restore it.
        """

    def vacate(self, pod: Pod, host: Host) -> None: ...

    def check_invariants(self, placed: list[tuple[Pod, int]]) -> None: ...


A = TypeVar("A", bound=Allocator)


class Cluster:
    def __init__(self, timers: Timers | None = None) -> None:
        self.timers = timers or Timers()
        self.duration: Callable[[Pod], float] = lambda pod: math.inf
        """The seconds for which a pod would keep its room."""
        self.signals = Signals()
        self.nodes = NodeTable()
        self.order = NodeOrder(self.nodes)
        self.ports = PortUse()
        self.peers = Peers(self.signals)
        self.allocators: Sequence[Allocator] = ()
        self.preferences = True
        self.lasting = NodeSums()
        """What the pods use that stay for as long as their node does. The ledger keeps it."""
        self.levels: tuple[str, ...] = ()
        self.ties: dict[str, Tie] = {}
        """By uid, for the pods that ask for topology."""

    def allocator(self, kind: type[A]) -> A:
        return next(each for each in self.allocators if isinstance(each, kind))

    def tie(self, pod: TrackedPod, tie: Tie | None) -> None:
        """Give a pod another tie, or none."""
        for each, sign in ((self.ties.pop(pod.spec.uid, None), -1), (tie, 1)):
            if each is not None and pod.host is not None and not pod.room_only:
                self._anchor(each, pod.host, sign)
            if each is not None and (place := each.place) is not None:
                each.series.indexes[place] += sign
                if not each.series.indexes[place]:
                    del each.series.indexes[place]
                    each.series.filled = min(each.series.filled, place[0])
        if tie is not None:
            self.ties[pod.spec.uid] = tie

    def _anchor(self, tie: Tie, host: Host, sign: int) -> None:
        for scope in (tie.scope, *tie.slices):
            scope.rows.add(host.row, sign)
            if not scope.rows.counts:
                self.signals.fire(scope)  # Those that wait may now choose another domain.

    def occupy(
        self, pod: Pod, host: Host, room_only: bool, assumed: Allocations | None
    ) -> Allocations | None:
        """Put a pod on a host, and return what it is allocated there. `()` assumes nothing."""
        self.nodes.shift(host, pod.request, 1)
        if ports := pod.constraints.ports:
            self.ports.shift(ports, host.row, 1)
        if room_only:
            return None
        self.peers.add(pod, host.row)
        if self.ties and (tie := self.ties.get(pod.uid)):
            self._anchor(tie, host, 1)
        given: Allocations = ()
        for index, each in enumerate(self.allocators):
            if each.serves(pod):
                given += (None,) * (index - len(given))
                given += (each.occupy(pod, host, assumed and assumed[index]),)
        return given or None

    def vacate(self, pod: Pod, host: Host, room_only: bool) -> None:
        self.nodes.shift(host, pod.request, -1)
        if ports := pod.constraints.ports:
            self.ports.shift(ports, host.row, -1)
        if not room_only:
            self.peers.remove(pod.uid)
            if self.ties and (tie := self.ties.get(pod.uid)):
                self._anchor(tie, host, -1)
            for each in self.allocators:
                if each.serves(pod):
                    each.vacate(pod, host)
        self.signals.fired.append(host)
