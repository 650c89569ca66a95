"""`corral.packing: gpu`: choosing the node and the device that strand the least GPU.

GPU is lost in three ways. A pod goes where it adds least to their sum, in thousandths of a GPU,
as expected from the mix of recent requests:

- *Slivers.* What is left of a shared GPU is too small for the requests that come.
- *Starved GPUs.* A node runs out of CPU or memory while it has GPUs free.
- *Broken sets.* No node has room for a pod of several GPUs. This counts for little while room for
  such pods is plentiful, which leaves the other two free to choose.

The constants were chosen on eight mixes. benchmarks/packing.py checks them on other draws.
"""

from collections import Counter

import numpy as np

from corral.engine.allocators.devices.bookings import shares
from corral.engine.allocators.devices.devices import Devices
from corral.engine.allocators.devices.gpus import MAX_PER_NODE, Ask, Floats, Gpus, Need
from corral.engine.allocators.devices.search import Option
from corral.engine.state.cluster import Cluster
from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Column, Host, Mask
from corral.model.pods import Pod
from corral.model.quantity import WHOLE_DEVICE
from corral.model.values import FrozenMap

_DOUBT = 0.05
"""The weight, beside the whole mix, of the chance that nothing more comes for a GPU."""
_CAUTION = 0.7
"""How much of the spread in the mix's CPU and memory a node should be ready for."""
_SCARCITY_POWER = 4
_UNSEEN_SETS = 0.05
"""The share of demand that is assumed for pods of a whole node, even before one has been seen."""
_MAX_SETS = 6
_RELEARN_AFTER = 1 / 16
"""As a share of the mix."""
_TIE = 0.01
_CELLS_PER_EFFORT = 2000
_BESIDE = ("cpu", "memory")


class Outlook:
    """What a mix of requests means for each kind of GPU."""

    def __init__(self, mix: Counter[Need], usual_node: int) -> None:
        """`usual_node` is the commonest number of GPUs on a node."""
        needs, pods = list(mix), np.array(list(mix.values()), dtype=np.float64)
        sizes = np.array([need[:3] for need in needs], dtype=np.float64).T
        parts = np.array([need.shares for need in needs]).T
        self.slivers = np.array([_slivers(each, pods / pods.sum()) for each in parts])
        """By kind and by what is free of a GPU: how much of that will never be used."""

        gpu = parts * sizes[2]
        self.rates = np.maximum((sizes[:2] @ pods)[:, None] / (gpu @ pods), 1e-9)
        """By kind: the CPU and the memory that come with a thousandth of a GPU."""
        self._is_asked = sizes[:2].sum(axis=1, keepdims=True) > 0
        excess = sizes[:2, None] / self.rates[..., None] - gpu
        self.spreads = _CAUTION**2 * (excess**2 @ pods) / (gpu @ pods)

        demand = gpu.min(axis=0) * pods / (gpu.min(axis=0) @ pods)
        several = (sizes[2] > 1) & (parts.min(axis=0) == WHOLE_DEVICE)
        sets = [it for it in np.argsort(-demand, kind="stable") if several[it]][:_MAX_SETS]
        self.sets = np.maximum(np.column_stack((sizes[:, sets], (0, 0, usual_node))), 1e-9)
        """The CPU, memory and GPUs of the pods that need several GPUs."""
        scale = demand[several].sum() / demand[sets].sum() if sets else 0
        self.set_demand = np.append(demand[sets] * scale, _UNSEEN_SETS * (usual_node > 1))

    def new_slivers(self, parts: tuple[int, ...]) -> Floats:
        """By kind and by what is free of a GPU: what a share adds. Infinite if it does not fit."""
        added = np.full(self.slivers.shape, np.inf)
        for row, slivers, share in zip(added, self.slivers, parts, strict=True):
            row[share:] = slivers[:-share] - slivers[share:]
        return added

    def starved(self, room: Floats, usable: Floats, kind: Column) -> Floats:
        """The expected shortfall of a sum of random requests, in a smooth form that is cheap."""
        lacking = usable - room[:2] / self.rates.take(kind, axis=1)
        spread = self.spreads.take(kind, axis=1) * np.maximum(usable, 0)
        shortfalls = (lacking + np.sqrt(lacking * lacking + spread)) / 2
        starved: Floats = (shortfalls * self._is_asked).max(axis=0)
        return starved

    def copies(self, room: Floats, sets: Mask | slice = slice(None)) -> Floats:
        """By set and by node: how many such pods would fit."""
        # The half changes no quotient, but lets a pod that asks for none fit where there is none.
        copies: Floats = np.floor(((room[:, None] + 0.5) / self.sets[:, sets, None]).min(axis=0))
        return copies

    def set_prices(self, copies: Floats, free_gpus: float) -> Floats:
        """What it costs to lose room for one pod of each set, by its share of demand and supply."""
        gpus = self.sets[2]
        supply = np.maximum((copies - 1) * gpus / max(free_gpus, 1), 1e-9)
        # A set competes with all those that have less room than it has.
        demand = np.maximum((supply <= supply[:, None]) @ self.set_demand, 1e-9)
        scarcity = np.minimum(demand / supply, 1) ** _SCARCITY_POWER
        prices: Floats = WHOLE_DEVICE * gpus * self.set_demand / demand * scarcity
        prices[-1] *= _UNSEEN_SETS  # A guess must not outweigh a loss that is plain to see.
        return prices * (copies > 0)


class Losses:
    """What each node is expected to lose as it stands, under one outlook and one layout."""

    def __init__(self, gpus: Gpus, outlook: Outlook) -> None:
        self._gpus, self.outlook = gpus, outlook
        self._clock = -1
        self._cells = np.zeros_like(gpus.free)
        """Where each GPU is in a table by kind and by what is free."""
        self._usable, self._starved = np.zeros((2, len(gpus.kind)))
        self._copies = np.zeros((len(outlook.set_demand), len(gpus.kind)))

    def added_by(self, need: Need, rows: Column) -> Floats:
        """Return what a pod would add on each of these nodes, on the best of their GPUs."""
        self._catch_up()
        gpus, outlook, kind = self._gpus, self.outlook, self._gpus.kind[rows]
        room = gpus.room.take(rows, axis=1) - np.array(need[:3], dtype=np.float64)[:, None]
        slivers = -need.gpus * outlook.slivers[kind, WHOLE_DEVICE]
        cost = -self._starved[rows]
        if min(need.shares) < WHOLE_DEVICE:
            added = outlook.new_slivers(need.shares)
            least = added.take(self._cells.take(rows, axis=1)).min(axis=0)
            room[2] += need.gpus * (least != added[kind, WHOLE_DEVICE])
            # A pod can fit where its largest share does not, if another capacity is the scarce one.
            slivers = need.gpus * np.where(least < np.inf, least, 0)
            cost += slivers
        taken = need.gpus * np.array(need.shares, dtype=np.float64)[kind]
        usable, room = np.maximum(self._usable[rows] - taken - slivers, 0), np.maximum(room, 0)
        cost += outlook.starved(room, usable, kind)
        prices = outlook.set_prices(self._copies.sum(axis=1), gpus.room[2].sum())
        if (dear := prices >= _TIE).any():
            lost = self._copies[dear].take(rows, axis=1) - outlook.copies(room, dear)
            cost += (prices[dear, None] * lost).sum(axis=0)
        return cost

    def _catch_up(self) -> None:
        gpus, outlook = self._gpus, self.outlook
        gpus.refresh()
        if self._clock == gpus.clock:
            return
        rows, self._clock = (gpus.changed_at > self._clock).nonzero()[0], gpus.clock
        kind, room, free = gpus.kind[rows], gpus.room[:, rows], gpus.free[:, rows]
        self._cells[:, rows] = free + kind * (WHOLE_DEVICE + 1)
        parts = free % WHOLE_DEVICE
        usable = (parts - outlook.slivers[kind, parts]).sum(axis=0)
        usable += room[2] * (WHOLE_DEVICE - outlook.slivers[kind, WHOLE_DEVICE])
        self._usable[rows], self._starved[rows] = usable, outlook.starved(room, usable, kind)
        self._copies[:, rows] = outlook.copies(room)


class Packer:
    """Its choices depend only on the mix and on the cluster, so asking changes no later one."""

    def __init__(self, cluster: Cluster, devices: Devices, ledger: Ledger) -> None:
        self._cluster, self._devices, self._ledger = cluster, devices, ledger
        self.gpus = Gpus(devices, cluster.limits)
        self._asks: list[tuple[Ask, int]] = []
        self._unlearnt = 0
        self._layout: object = None
        self._losses: Losses | None = None

    def switch(self, *, is_on: bool) -> None:
        self._cluster.pack = self.narrow if is_on else None
        self._devices.chooser.rank = self.rank if is_on else None
        if is_on:
            self._learn()

    def note(self, pod: Pod) -> None:
        if self.gpus.note(pod) and self._cluster.pack:
            self._unlearnt += 1
            if self._unlearnt > _RELEARN_AFTER * len(self.gpus.recent):
                self._learn()

    def narrow(self, pod: Pod, feasible: Mask) -> tuple[Mask, bool]:
        """Keep the best of some nodes. Also say whether ties should go to the fullest."""
        rows = feasible.nonzero()[0]
        if len(rows) < 2 or (losses := self._current()) is None:
            return feasible, False
        need = self.gpus.need(Ask.of(pod))
        if not need.gpus and (without_gpus := feasible & (self.gpus.count == 0)).any():
            self._ledger.effort += 1
            return without_gpus, False
        self._ledger.effort += 4 + len(feasible) * (3 + len(self.gpus.free)) // _CELLS_PER_EFFORT
        cost = losses.added_by(need, rows)
        best = np.zeros_like(feasible)
        best[rows[cost <= cost.min() + _TIE]] = True
        return best, need.gpus > 0

    def rank(self, host: Host, options: list[Option]) -> None:
        """Put first the GPU on which a share adds the least to slivers."""
        table, first = self._devices.table, options[0][1]
        if all(it.consumed == first.consumed and it.device not in table.loads for _, it in options):
            return
        if (losses := self._current()) is None:
            return

        def added(option: Option) -> float:
            # A search may be ignoring some bookings, which the columns must never see.
            slot, grant = option
            if not self.gpus.is_gpu[slot.index]:
                return 0.0
            capacity = slot.device.capacity
            slivers = losses.outlook.slivers[self.gpus.kind_of_shape[table.shape[slot.index]]]
            load = table.loads.get(grant.device)
            free = WHOLE_DEVICE - (max(shares(FrozenMap(load.consumed), capacity)) if load else 0)
            left = free - max(shares(grant.consumed, capacity))
            return float(slivers[left] - slivers[free]) if left >= 0 else 0.0

        options.sort(key=added)

    def _learn(self) -> None:
        self._asks, self._unlearnt, self._layout = self.gpus.commonest(), 0, None

    def _current(self) -> Losses | None:
        """None means that the cluster has no GPU."""
        gpus, nodes = self.gpus, self._cluster.nodes
        if self._layout != (layout := gpus.lay_out()):
            self._layout, self._losses = layout, None
            if len(rows := gpus.count.nonzero()[0]):
                counts = gpus.count[rows]
                # Until a pod has asked for a GPU, expect each to come with its part of its node.
                cpu, memory = (int(np.mean(nodes.allocatable(it)[rows] / counts)) for it in _BESIDE)
                guess = Counter([Need(cpu, memory, 1, (WHOLE_DEVICE,) * len(gpus.kinds))])
                usual = int(np.bincount(counts.clip(max=MAX_PER_NODE)).argmax())
                self._losses = Losses(gpus, Outlook(gpus.mix(self._asks) or guess, usual))
        return self._losses


def _slivers(sizes: Column, chances: Floats) -> Floats:
    """For each amount that is free: what is left once random requests that fit have filled it."""
    weights = np.bincount(sizes, chances, WHOLE_DEVICE + 1)
    sizes = weights.nonzero()[0]
    fitting, left = _DOUBT + weights.cumsum(), np.zeros(WHOLE_DEVICE + 1)
    # An amount depends only on those that are lower by a request, so a stretch is done at once.
    for start in range(0, WHOLE_DEVICE + 1, sizes[0]):
        free = np.arange(start, min(start + sizes[0], WHOLE_DEVICE + 1))
        rest = left[np.maximum(free[:, None] - sizes, 0)]
        left[free] = (_DOUBT * free + rest @ weights[sizes]) / fitting[free]
    return left
