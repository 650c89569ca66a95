"""Everything that filters read: the nodes, and what occupies them."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from corral.engine.state.nodes.order import NodeOrder
from corral.engine.state.nodes.peers import Peers
from corral.engine.state.nodes.ports import PortUse
from corral.engine.state.nodes.table import Host, NodeTable
from corral.engine.state.signals import Signals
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

    def allocator(self, kind: type[A]) -> A:
        return next(each for each in self.allocators if isinstance(each, kind))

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
            for each in self.allocators:
                if each.serves(pod):
                    each.vacate(pod, host)
        self.signals.fired.append(host)
