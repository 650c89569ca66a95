"""Parked lanes as columns, so that one pass finds those that some freed amount could serve."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from corral.engine.line.lanes import Lane
from corral.engine.state.nodes.table import Column, Host, Mask, NodeTable
from corral.model.quantity import MAX_AMOUNT
from corral.model.resources import Amounts

Slots = NDArray[np.intp]

_MAX_EXACT_PAIRS = 1_000_000


class WaitList:
    """Lanes that wait for an amount of something.

    A lane is *hopeful* from when something is freed until it is seen not to fit in that.
    """

    def __init__(self) -> None:
        self.slots: dict[Lane, int] = {}
        self.effort = 0.0
        """Spent on choosing among the hopeful since there were last none."""
        self._lanes: list[Lane] = []
        self._requests: dict[str, Column] = {}
        self._users: Counter[str] = Counter()
        """A column lasts only as long as some lane asks for its resource."""
        self._hopeful: Mask = np.zeros(0, dtype=np.bool_)

    def __len__(self) -> int:
        return len(self._lanes)

    def add(self, lane: Lane, request: Amounts) -> int:
        slot = self.slots[lane] = len(self._lanes)
        self._lanes.append(lane)
        if slot == len(self._hopeful):
            self._resize(2 * slot + 4)
        self._hopeful[slot] = False
        for resource in filter(request.get, request):
            self._users[resource] += 1
            if resource not in self._requests:
                self._requests[resource] = np.zeros(len(self._hopeful), dtype=np.int64)
        for resource, column in self._requests.items():
            column[slot] = min(request.get(resource, 0), MAX_AMOUNT)
        return slot

    def remove(self, lane: Lane) -> None:
        slot, last = self.slots.pop(lane), self._lanes.pop()
        for resource in [name for name, column in self._requests.items() if column[slot]]:
            self._users[resource] -= 1
            if not self._users[resource]:
                del self._users[resource], self._requests[resource]
        if last is not lane:
            self._lanes[slot], self.slots[last] = last, slot
            self._move(len(self._lanes), slot)
        if len(self._hopeful) > 8 * len(self._lanes) + 64:
            self._resize(2 * len(self._lanes) + 4)

    def raise_hopes(self) -> None:
        self._hopeful[:] = True

    def hopeful_within(self, available: Amounts) -> list[Lane]:
        """Return the hopeful lanes that fit. A resource that is not listed is unlimited."""
        return self._keep_hoping(self._within(available, self._hopeful[: len(self)].copy()))

    def lanes(self, slots: Slots) -> list[Lane]:
        return [self._lanes[slot] for slot in slots.tolist()]

    def _within(self, available: Amounts, among: Mask) -> Slots:
        for resource, column in self._requests.items():
            if resource in available:
                among &= column[: len(among)] <= max(available[resource], 0)
        return among.nonzero()[0]

    def _keep_hoping(self, slots: Slots) -> list[Lane]:
        self._hopeful[:] = False
        self._hopeful[slots] = True
        return self.lanes(slots)

    def _move(self, source: int, target: int) -> None:
        self._hopeful[target] = self._hopeful[source]
        for column in self._requests.values():
            column[target] = column[source]

    def _resize(self, size: int) -> None:
        self._hopeful = np.resize(self._hopeful, size)
        self._requests = {name: np.resize(each, size) for name, each in self._requests.items()}


class RoomList(WaitList):
    """Lanes that wait for room on a node. Each has a bit for every node where room would help."""

    def __init__(self, nodes: NodeTable) -> None:
        super().__init__()
        self._nodes = nodes
        self._next_slot = 0
        self._bits: NDArray[np.uint8] = np.zeros((0, 0), dtype=np.uint8)

    def add_with(self, lane: Lane, request: Amounts, useful: Mask) -> None:
        slot = self.add(lane, request)
        self._widen()
        self._bits[slot] = np.packbits(useful, bitorder="little")

    def hopeful_on(self, hosts: Iterable[Host]) -> list[Lane]:
        rows = np.array([host.row for host in hosts], dtype=np.intp)
        free = {name: np.maximum(self._nodes.free(name)[rows], 0) for name in self._requests}
        most = {name: int(amounts.max()) for name, amounts in free.items()}
        slots = self._within(most, self._hopeful[: len(self)].copy())
        if 0 < len(slots) * len(rows) <= _MAX_EXACT_PAIRS:
            fits = self._useful(slots, rows)
            if len(rows) > 1:
                for resource, column in self._requests.items():
                    fits &= column[slots, None] <= free[resource]
            slots = slots[fits.any(axis=1)]
        return self._keep_hoping(slots)

    def fitting(self, host: Host, extra: Amounts) -> list[Lane]:
        """Return the lanes that a host could take if it had `extra` more room."""
        room = {name: host.free(name) + extra.get(name, 0) for name in self._requests}
        slots = self._within(room, np.ones(len(self), dtype=np.bool_))
        return self.lanes(slots[self._useful(slots, np.array([host.row]))[:, 0]])

    def larger_than(self, request: Amounts, rows: list[int], most: int) -> list[Lane]:
        """Return the lanes that need more than `request` and could use one of these nodes.

        Of more than `most`, each call returns the next so many, so that all have their turn.
        """
        larger = np.zeros(len(self), dtype=np.bool_)
        for resource, column in self._requests.items():
            larger |= column[: len(self)] > request.get(resource, 0)
        slots = larger.nonzero()[0]
        slots = slots[self._useful(slots, np.array(rows)).any(axis=1)]
        if len(slots) > most:
            slots = np.roll(slots, -np.searchsorted(slots, self._next_slot))[:most]
            self._next_slot = int(slots[-1]) + 1
        return self.lanes(slots)

    def mark(self, host: Host, useful: bool, lanes: list[Lane] | None = None) -> None:
        self._widen()
        slots = slice(None) if lanes is None else [self.slots[lane] for lane in lanes]
        bit = np.uint8(1 << host.row % 8)
        if useful:
            self._bits[slots, host.row // 8] |= bit
        else:
            self._bits[slots, host.row // 8] &= ~bit

    def _useful(self, slots: Slots, rows: Slots) -> Mask:
        self._widen()
        useful: Mask = self._bits[slots[:, None], rows >> 3] & (1 << (rows & 7)) > 0
        return useful

    def _widen(self) -> None:
        if extra := self._nodes.size // 8 - self._bits.shape[1]:
            self._bits = np.pad(self._bits, ((0, 0), (0, extra)))

    def _move(self, source: int, target: int) -> None:
        super()._move(source, target)
        self._bits[target] = self._bits[source]

    def _resize(self, size: int) -> None:
        super()._resize(size)
        kept = self._bits[:size]
        self._bits = np.pad(kept, ((0, size - len(kept)), (0, 0)))
