"""What is free of each node's GPUs, what recent pods have asked of them, and what is stranded.

A GPU is one of HAMi's cards, a node's device whose driver has `gpu` in its name, or else one of
`corral.gpu.resources`. Partitions that draw on counters overlap, and are left out.
All amounts of GPU are in thousandths.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from corral.engine.allocators.devices.bookings import shares
from corral.engine.allocators.devices.claims import classes_in
from corral.engine.allocators.devices.devices import Devices
from corral.engine.allocators.devices.matching import consumption
from corral.engine.allocators.devices.table import Shape
from corral.engine.state.device_limits import DeviceLimits
from corral.engine.state.nodes.table import Column, Mask
from corral.model import hami
from corral.model.devices import ClaimSpec, Device, DeviceRequest
from corral.model.pods import Pod
from corral.model.quantity import DEVICE_CLASS, WHOLE_DEVICE, is_device
from corral.model.resources import Resources
from corral.model.values import EMPTY

Floats = NDArray[np.float64]

WINDOW = 2048
"""The mix is that of the last so many pods that asked for devices."""
_MAX_NEEDS = 128
_MAX_KINDS = 8
MAX_PER_NODE = 64


class Ask(NamedTuple):
    request: Resources
    cards: tuple[DeviceRequest, ...]
    claims: tuple[ClaimSpec | str, ...]

    @classmethod
    def of(cls, pod: Pod) -> "Ask":
        return cls(pod.request, pod.constraints.gpu_shares, pod.constraints.devices)


class Need(NamedTuple):
    cpu: int
    memory: int
    gpus: int
    shares: tuple[int, ...]
    """What it takes of each GPU, by the GPU's kind."""


class GpuFigures(NamedTuple):
    """Each is by a node's row, in GPUs."""

    capacity: Floats
    free: Floats
    stranded: Floats


class Gpus:
    """The columns are current after `refresh`."""

    def __init__(self, devices: Devices, limits: DeviceLimits) -> None:
        self._limits = limits
        self._devices, self._table, self._nodes = devices, devices.table, devices.table.nodes
        self.recent: OrderedDict[str, Ask] = OrderedDict()
        """By uid, oldest first."""
        self.clock = 0
        self.kinds: list[Shape] = []
        """The sizes of GPU. The first stands for all that cannot be shared."""
        self._layout: object = None
        self._seen: Column = np.zeros(0, dtype=np.int64)
        """What each row's columns were worked out from."""
        self._stock: object = None
        self._needs: dict[Ask, Need] = {}

    def note(self, pod: Pod) -> bool:
        """Add a pod to the mix, if it may be asking for GPUs."""
        if self._limits.gpu_resources.isdisjoint(pod.request) and not (
            self._devices.is_used and classes_in(pod.request)
        ):
            return False
        self.recent[pod.uid] = Ask.of(pod)
        if len(self.recent) > WINDOW:
            self.recent.popitem(last=False)
        return True

    def commonest(self) -> list[tuple[Ask, int]]:
        return Counter(self.recent.values()).most_common(_MAX_NEEDS)

    def mix(self, asks: Iterable[tuple[Ask, int]]) -> Counter[Need]:
        """Leave out what is larger than any node, since one mistyped pod would outweigh all."""
        columns = (self._nodes.allocatable("cpu"), self._nodes.allocatable("memory"), self.count)
        cpu, memory, gpus = (int(each[self.count > 0].max(initial=0)) for each in columns)
        mix: Counter[Need] = Counter()
        for ask, pods in asks:
            need = self.need(ask)
            if 0 < need.gpus <= gpus and need.cpu <= cpu and need.memory <= memory:
                mix[need] += pods
        return mix

    def need(self, ask: Ask) -> Need:
        """A pod with several requests is taken to ask each GPU for what its first one does."""
        if (need := self._needs.get(ask)) is not None:
            return need
        requests = [*ask.cards, *filter(self._is_for_gpus, _device_requests(ask))]
        plain = 0 if ask.cards else sum(ask.request.get(name, 0) for name in self._plain)
        count = plain + sum(it.count or 1 for it in requests)
        parts = tuple(_share(requests[0], it) if requests else WHOLE_DEVICE for it in self.kinds)
        if len(self._needs) > WINDOW:
            self._needs.clear()
        cpu, memory = ask.request.get("cpu", 0), ask.request.get("memory", 0)
        need = self._needs[ask] = Need(cpu, memory, count, parts)
        return need

    def lay_out(self) -> object:
        """Follow the nodes and their devices. Return a key that changes whenever they do."""
        stock = (self._table.version, self._devices.stock.recounts, self._limits.gpu_resources)
        if self._stock != stock:
            self._stock = stock
            self._find_gpus()
        if self._layout != (layout := (self._nodes.version, stock)):
            self._layout = layout
            self._place_gpus()
        return layout

    def refresh(self) -> None:
        """Follow what is used, too."""
        self.lay_out()
        nodes, table = self._nodes, self._table
        plain = sum((nodes.free(name) for name in self._plain), np.zeros(nodes.size, np.int64))
        seen = np.array((nodes.free("cpu"), nodes.free("memory"), plain, table.stamps()[0]))
        rows = (seen != self._seen).any(axis=0).nonzero()[0]
        self._seen = seen
        if len(rows):
            free = self.free[:, rows] = self._free_of(self._slots[:, rows])
            whole = np.where(self._is_listed[rows], (free == WHOLE_DEVICE).sum(axis=0), plain[rows])
            self.room[:, rows] = np.maximum((*seen[:2, rows], whole * nodes.present[rows]), 0)
            self.changed_at[rows] = self.clock = self.clock + 1

    def figures(self) -> GpuFigures:
        """Free GPU is stranded for a pod that does not fit its node, or does not fit in it.

        The figure is the mean over the mix, weighted by the GPU that each pod asks for. A pod
        that could not run on the node even if it were empty says nothing about that node.
        """
        self.refresh()
        nodes, (cpu, memory, whole) = self._nodes, self.room
        parts = self.free % WHOLE_DEVICE
        free = whole * WHOLE_DEVICE + parts.sum(axis=0)
        stranded, weights = np.zeros(nodes.size), np.zeros(nodes.size)

        @cache
        def split(shares: tuple[int, ...]) -> tuple[Column, Floats, Column]:
            """Return the share on each node, the GPUs that have room for it, and the slivers."""
            suits = parts >= (share := np.array(shares)[self.kind])
            return share, whole + suits.sum(axis=0), (parts * ~suits).sum(axis=0)

        for need, pods in self.mix(self.commonest()).items():
            share, suitable, slivers = split(need.shares)
            fits = (cpu >= need.cpu) & (memory >= need.memory) & (suitable >= need.gpus)
            could = (nodes.allocatable("cpu") >= need.cpu) & (self.count >= need.gpus)
            could &= nodes.allocatable("memory") >= need.memory
            weight = could * share * float(pods * need.gpus)
            stranded += weight * np.where(fits, slivers, free)
            weights += weight
        stranded /= np.maximum(weights, 1)
        return GpuFigures(
            self.count.astype(np.float64), free / WHOLE_DEVICE, stranded / WHOLE_DEVICE
        )

    def _free_of(self, slots: Column) -> Column:
        """A shared GPU has as much free as its scarcest capacity does."""
        table = self._table
        if not self._has_devices:
            return slots * 0
        free = (self.is_gpu[slots] & ~table.taken[slots] & (slots >= 0)) * 1.0
        shapes = table.shape[slots]
        for name, sizes in self._sizes.items():
            size = sizes[shapes]
            free = np.minimum(
                free, np.where(size, table.left[name][slots], 1) / np.maximum(size, 1)
            )
        thousandths: Column = (np.maximum(free, 0) * WHOLE_DEVICE + 1e-6).astype(np.int64)
        return thousandths

    def _is_for_gpus(self, request: DeviceRequest) -> bool:
        members = self._devices.stock.members(request.device_class)
        return not request.admin_access and bool((members & self.is_gpu[: len(members)]).any())

    def _find_gpus(self) -> None:
        table = self._table
        self.is_gpu: Mask = np.array([_is_gpu(it.device) for it in table.slots], dtype=np.bool_)
        self.is_gpu &= table.alive[: len(self.is_gpu)]
        self._has_devices = bool(self.is_gpu.any())
        shapes = list(table.shape_codes)
        counts = np.bincount(table.shape[: len(self.is_gpu)][self.is_gpu], None, len(shapes))
        shared = [
            code for code in np.argsort(-counts, kind="stable") if counts[code] and shapes[code][0]
        ]
        self.kinds = [(False, EMPTY), *(shapes[code] for code in shared[:_MAX_KINDS])]
        self.kind_of_shape = np.zeros(len(shapes), dtype=np.int64)
        self._sizes: dict[str, Floats] = {}
        for number, code in enumerate(shared, start=1):
            self.kind_of_shape[code] = number if number <= _MAX_KINDS else 1
            for name, capacity in shapes[code][1].items():
                self._sizes.setdefault(name, np.zeros(len(shapes)))[code] = capacity.value
        self._plain = sorted(name for name in self._limits.gpu_resources if not is_device(name))
        self._needs.clear()

    def _place_gpus(self) -> None:
        nodes, table = self._nodes, self._table
        row_of_place = np.full(len(table.place_codes) + 1, -1)
        for host, _ in nodes if self._has_devices else ():
            row_of_place[table.place_codes.get(host.name, 0)] = host.row
        slots = self.is_gpu.nonzero()[0]
        slots = slots[row_of_place[table.place[slots]] >= 0]
        slots = slots[np.argsort(row_of_place[table.place[slots]], kind="stable")]
        rows = row_of_place[table.place[slots]]
        positions = np.minimum(np.arange(len(rows)) - np.searchsorted(rows, rows), MAX_PER_NODE - 1)
        self._slots = np.full((positions.max(initial=0) + 1, nodes.size), -1)
        self._slots[positions, rows] = slots
        self._is_listed = self._slots[0] >= 0
        for driver, name in table.pools:  # HAMi advertises many GPUs for each card, even a bad one.
            if driver == hami.DRIVER and name in nodes.hosts:
                self._is_listed[nodes.hosts[name].row] = True
        self._seen = np.full((4, nodes.size), np.iinfo(np.int64).min)
        plain = sum(map(nodes.allocatable, self._plain))
        self.count: Column = np.where(self._is_listed, (self._slots >= 0).sum(axis=0), plain)
        self.kind: Column = np.zeros(nodes.size, dtype=np.int64)
        self.kind[rows] = self.kind_of_shape[table.shape[slots]]
        self.free: Column = np.zeros(self._slots.shape, dtype=np.int64)
        """By device and row. A node with only a count of GPUs has zeros."""
        self.changed_at: Column = np.zeros(nodes.size, dtype=np.int64)
        """By `clock`."""
        self.room: Floats = np.zeros((3, nodes.size))
        """The free CPU, memory and whole GPUs of each row."""


def _is_gpu(device: Device) -> bool:
    driver = device.id.driver
    return ("gpu" in driver or driver == hami.DRIVER) and bool(device.node) and not device.counters


def _device_requests(ask: Ask) -> list[DeviceRequest]:
    if specs := [each for each in ask.claims if isinstance(each, ClaimSpec)]:
        return [alternatives[0] for spec in specs for alternatives in spec.requests]
    return [
        DeviceRequest(
            name="", device_class=name.removeprefix(DEVICE_CLASS), count=amount // WHOLE_DEVICE
        )
        for name, amount in ask.request.items()
        if name.startswith(DEVICE_CLASS)
    ]


def _share(request: DeviceRequest, kind: Shape) -> int:
    return max(1, *shares(consumption(request, kind), kind[1]))
