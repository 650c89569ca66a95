"""Everything that filters read: the nodes, and what occupies them."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from corral.engine.state.device_limits import DeviceLimits
from corral.engine.state.nodes.order import NodeOrder
from corral.engine.state.nodes.peers import Peers
from corral.engine.state.nodes.ports import PortUse
from corral.engine.state.nodes.table import Host, Mask, NodeTable
from corral.engine.state.nodes.tally import NodeSums
from corral.engine.state.pods import TrackedPod
from corral.engine.state.signals import Signals
from corral.engine.state.ties import Tie
from corral.engine.state.timers import Timers
from corral.model.pods import Pod
from corral.model.resources import Amounts, total
from corral.model.values import EMPTY

Allocations = tuple[object, ...]
"""One entry for each allocator."""


class Allocator(Protocol):
    """Hands out things with identities. Its filters, in `rules/`, say where a pod can get them."""

    def serves(self, pod: Pod) -> bool: ...

    def occupy(self, pod: TrackedPod, host: Host, assumed: object) -> object:
        """Give a pod what it needs on a host, and return that. None means nothing at all.

        `assumed` is None to choose, `()` to assume nothing, or an earlier result to restore it.
        """

    def vacate(self, pod: TrackedPod, host: Host, given: object) -> None: ...

    def paid_by(self, pod: TrackedPod) -> Amounts:
        """Return what a charged pod's quotas are to pay for the things that it has."""

    def check_invariants(self, charged: list[TrackedPod]) -> None: ...


A = TypeVar("A", bound=Allocator)


class Cluster:
    def __init__(self, timers: Timers | None = None) -> None:
        self.timers = timers or Timers()
        self.duration: Callable[[Pod], float] = lambda pod: math.inf
        """The seconds for which a pod would keep its room."""
        self.expected_end: Callable[[TrackedPod], float] = lambda pod: math.inf
        self.signals = Signals()
        self.nodes = NodeTable()
        self.order = NodeOrder(self.nodes)
        self.ports = PortUse()
        self.peers = Peers(self.signals)
        self.allocators: Sequence[Allocator] = ()
        self.limits = DeviceLimits()
        self.has_devices = False
        """Whether any claim, pool or quota has ever made the filters on devices worth asking."""
        self.rebilled: list[TrackedPod] = []
        """Pods that now pay for a shared claim, or no longer do. The ledger empties it."""
        self.preferences = True
        self.pack: Callable[[Pod, Mask], tuple[Mask, bool]] | None = None
        """`Packer.narrow`, while packing is on."""
        self.lasting = NodeSums()
        """What the pods use that stay for as long as their node does. The ledger keeps it."""
        self.levels: tuple[str, ...] = ()
        self.ties: dict[str, Tie] = {}
        """By uid, for the pods that ask for topology."""

    def allocator(self, kind: type[A]) -> A:
        return next(each for each in self.allocators if isinstance(each, kind))

    def given(self, pod: TrackedPod, allocator: Allocator) -> object:
        index, given = self.allocators.index(allocator), pod.allocations or ()
        return given[index] if index < len(given) else None

    def bill(self, pod: TrackedPod) -> Amounts:
        """Return what a charged pod's quotas are to pay."""
        devices = total(each.paid_by(pod) for each in self.allocators) if pod.allocations else EMPTY
        return self.limits.bill(pod.spec.request, devices, self.limits.model(pod.place))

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
        self, pod: TrackedPod, host: Host, assumed: Allocations | None
    ) -> Allocations | None:
        """Put a pod on a host, and return what it is allocated there. `()` assumes nothing."""
        spec = pod.spec
        self.nodes.shift(host, spec.request, 1)
        if ports := spec.constraints.ports:
            self.ports.shift(ports, host.row, 1)
        if not pod.room_only:
            self.peers.add(spec, host.row)
            if self.ties and (tie := self.ties.get(spec.uid)):
                self._anchor(tie, host, 1)
        given: Allocations = ()
        for index, each in enumerate(self.allocators):
            if each.serves(spec):
                before = assumed[index] if assumed and index < len(assumed) else assumed and None
                given += (*(None,) * (index - len(given)), each.occupy(pod, host, before))
        return given or None

    def vacate(self, pod: TrackedPod, host: Host) -> None:
        spec = pod.spec
        self.nodes.shift(host, spec.request, -1)
        if ports := spec.constraints.ports:
            self.ports.shift(ports, host.row, -1)
        if not pod.room_only:
            self.peers.remove(spec.uid)
            if self.ties and (tie := self.ties.get(spec.uid)):
                self._anchor(tie, host, -1)
        if pod.allocations:
            for each, given in zip(self.allocators, pod.allocations, strict=False):
                if given is not None:
                    each.vacate(pod, host, given)
        self.signals.fired.append(host)
