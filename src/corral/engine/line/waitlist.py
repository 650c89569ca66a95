"""Parked lanes as columns, so that one pass finds those that some freed amount could serve."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from corral.engine.line.lanes import Lane
from corral.engine.plan.counting import Available
from corral.engine.plan.lent_room import Loans
from corral.engine.state.nodes.table import Categories, Column, Host, Mask, NodeTable
from corral.engine.state.nodes.tally import Counts
from corral.engine.state.queues.guarantees import guarantee_left
from corral.engine.state.queues.queue import Queue
from corral.model.quantity import MAX_AMOUNT
from corral.model.resources import Amounts, Resources

Slots = NDArray[np.intp]

_MAX_EXACT_PAIRS = 1_000_000
_TRAITS = np.dtype([
    ("is_counted", "?"), ("lacking", "f8"), ("per_node", "f8"), ("is_exact", "?"),
    ("is_eager", "?"), ("seconds", "f8"), ("rank", "f8"), ("queue", "i8"),
], align=True)  # fmt: skip

Room = Mapping[str, Column | Counts]


class Want(NamedTuple):
    """What would have to be free for a lane to be worth another try."""

    request: Amounts
    useful: Mask | None = None
    """The nodes on which room would help."""
    lacking: int = 0
    """For a gang: how many more such requests must fit on them. Zero leaves it uncounted."""
    per_node: float = math.inf
    is_exact: bool = False
    """Room that is taken again counts against the gang, as each node is counted on its own."""
    is_eager: bool = True
    """It is woken as soon as one fits, since it may then hold that room."""
    together: tuple[Categories, int] | None = None
    """So many must fit in one of these domains."""


class Selection(Collection[Lane]):
    """Some lanes of a list, until that changes. It costs nothing for those that are not read."""

    def __init__(self, lanes: list[Lane], slots: dict[Lane, int], chosen: Slots) -> None:
        self._lanes, self._slots, self._chosen = lanes, slots, chosen
        self._mask = np.zeros(len(lanes) + 1, dtype=np.bool_)
        self._mask[chosen] = True

    def __len__(self) -> int:
        return len(self._chosen)

    def __iter__(self) -> Iterator[Lane]:
        return map(self._lanes.__getitem__, self._chosen.tolist())

    def __contains__(self, lane: Any) -> bool:
        return bool(self._mask[self._slots.get(lane, -1)])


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

    def hopeful_within(self, available: Amounts) -> Selection:
        """Return the hopeful lanes that fit. A resource that is not listed is unlimited."""
        return self._keep_hoping(self._within(available, self._hopeful[: len(self)].copy()))

    def within(self, available: Amounts) -> Selection:
        return self.lanes(self._within(available, np.ones(len(self), dtype=np.bool_)))

    def lanes(self, slots: Slots) -> Selection:
        return Selection(self._lanes, self.slots, slots)

    def _within(self, available: Amounts, among: Mask) -> Slots:
        for resource, column in self._requests.items():
            if resource in available:
                among &= column[: len(among)] <= max(available[resource], 0)
        return among.nonzero()[0]

    def _keep_hoping(self, slots: Slots) -> Selection:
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
    """Lanes that wait for room on a node. Each has a bit for every node where room would help.

    A gang also has a count of the members that it lacks room for, which follows the nodes' changes.
    """

    def __init__(self, nodes: NodeTable) -> None:
        super().__init__()
        self._nodes = nodes
        self._bits: NDArray[np.uint8] = np.zeros((0, 0), dtype=np.uint8)
        self._traits = np.zeros(0, dtype=_TRAITS)
        self._queues: dict[Queue, int] = {}
        self._counted: dict[Lane, tuple[Categories, int] | None] = {}
        self._seen: dict[str, Column] = {}
        """What was free when the counts were last brought up to date."""

    def add_with(self, lane: Lane, want: Want, rank: float) -> None:
        assert want.useful is not None
        if want.lacking:
            self._recount()
            self._counted[lane] = want.together
            for name in want.request.keys() - self._seen.keys():
                self._seen[name] = self._nodes.free(name).copy()
        slot = self.add(lane, want.request)
        self._widen()
        self._bits[slot] = np.packbits(want.useful, bitorder="little")
        code = self._queues.setdefault(lane.queue, len(self._queues))
        self._traits[slot] = (want.lacking > 0, *want[2:6], lane.seconds, rank, code)

    def remove(self, lane: Lane) -> None:
        self._counted.pop(lane, None)
        super().remove(lane)
        if len(self._queues) > 2 * len(self):
            self._queues = {}
            codes = [self._queues.setdefault(it.queue, len(self._queues)) for it in self._lanes]
            self._traits["queue"][: len(self)] = codes

    def estimate(self, lane: Lane) -> None:
        self._traits["seconds"][self.slots[lane]] = lane.seconds

    def stop_counting(self) -> None:
        """Have each gang woken by one member's room, until it is counted afresh."""
        self._traits["lacking"] = 0
        self._counted = dict.fromkeys(self._counted)

    def could_borrow(
        self, loans: Loans, now: float, fresh: Iterable[Lane], hosts: Iterable[Host]
    ) -> list[Lane]:
        """Return the lanes that held room would serve. The others have seen all but `hosts`."""
        self._recount()
        traits, everywhere = self._traits[: len(self)], np.arange(len(loans.rows))
        if not (len(self) and len(everywhere)):
            return []
        idle = {name: np.maximum(loans.idle(name), 0) for name in self._requests}
        spare = {name: np.minimum(np.maximum(loans.spare(name), 0), idle[name]) for name in idle}
        sees_all = traits["is_counted"].copy()
        sees_all[[self.slots[lane] for lane in fresh if lane in self.slots]] = True
        is_changed = np.zeros(self._nodes.size, dtype=np.bool_)
        is_changed[[host.row for host in hosts]] = True
        found: list[Lane] = []
        for among, at in ((sees_all, everywhere), (~sees_all, everywhere[is_changed[loans.rows]])):
            if not (len(at) and among.any()):
                continue
            is_short = now + traits["seconds"] <= loans.until[at].max()
            slots = np.concatenate([
                self._within({name: room[name][at].max() for name in room}, among & mask)
                for room, mask in ((idle, is_short), (spare, ~is_short))
            ])[: _MAX_EXACT_PAIRS // len(at)]  # fmt: skip
            if not len(slots):
                continue
            in_time = now + traits["seconds"][slots, None] <= loans.until[at]
            room = {name: np.where(in_time, idle[name][at], spare[name][at]) for name in idle}
            free = {name: self._nodes.free(name)[loans.rows[at]] for name in idle}
            gains = self._gains(slots, loans.rows[at], free, room)
            lacking = np.maximum(traits["lacking"][slots], 1)
            slots = slots[np.maximum(gains, 0).sum(axis=1) >= lacking]
            found += self.lanes(self._in_one_domain(slots, loans.rows, loans.idle_everywhere))
        return found

    def hopeful_on(self, hosts: Iterable[Host]) -> Selection:
        rows = np.array([host.row for host in hosts], dtype=np.intp)
        free = {name: np.maximum(self._nodes.free(name)[rows], 0) for name in self._requests}
        most = {name: int(amounts.max()) for name, amounts in free.items()}
        among = self._hopeful[: len(self)].copy()
        if self._counted:
            self._recount()
            traits = self._traits[: len(self)]
            among &= traits["is_eager"] | (traits["lacking"] <= 0)
        slots = self._within(most, among)
        if 0 < len(slots) * len(rows) <= _MAX_EXACT_PAIRS:
            fits = self._useful(slots, rows)
            if len(rows) > 1:
                for resource, column in self._requests.items():
                    fits &= column[slots, None] <= free[resource]
            slots = slots[fits.any(axis=1)]
        if self._counted:
            is_eager = self._traits["is_eager"][slots]
            roomy = self._in_one_domain(slots[~is_eager], rows, self._nodes.free)
            slots = np.concatenate((slots[is_eager], roomy))
        return self._keep_hoping(slots)

    def _in_one_domain(self, slots: Slots, rows: Slots, room: Available) -> Slots:
        """Leave out the gangs that need one domain, if none with these rows has room for them."""
        tied: dict[int, tuple[Column, list[int], list[int]]] = {}
        for slot in slots[self._traits["is_counted"][slots]].tolist():
            together = self._counted[self._lanes[slot]]
            if together and len(codes := together[0].codes) == self._nodes.size:
                _, alike, sizes = tied.setdefault(id(codes), (codes, [], []))
                alike.append(slot)
                sizes.append(together[1])
        is_kept = np.ones(len(self), dtype=np.bool_)
        for codes, alike, sizes in tied.values():
            is_touched = np.zeros(codes.max() + 1, dtype=np.bool_)
            is_touched[codes[rows]] = True
            near = is_touched[codes].nonzero()[0]
            near = near[codes[near].argsort(kind="stable")]
            if len(near) * len(alike) <= _MAX_EXACT_PAIRS:
                free = {name: room(name)[near] for name in self._requests}
                copies = self._copies(np.array(alike), free) * self._useful(np.array(alike), near)
                firsts = np.diff(codes[near], prepend=-1).nonzero()[0]
                is_kept[alike] = np.add.reduceat(copies, firsts, axis=1).max(axis=1) >= sizes
        return slots[is_kept[slots]]

    def above(self, rank: float) -> Mask:
        ranks: Mask = self._traits["rank"][: len(self)] > rank
        return ranks

    def outranking(self, rank: float) -> Mask:
        """Like `above`, without those that only a guarantee would lift, and that lack one now."""
        above = self.above(rank)
        ties = above & (self._traits["rank"][: len(self)] == math.floor(rank) + 0.5)
        if ties.any():
            queues = self._traits["queue"][: len(self)]
            for name, column in self._requests.items():
                left = np.array([guarantee_left(queue, name) for queue in self._queues])
                above &= ~ties | (column[: len(self)] <= np.maximum(left, 0)[queues])
        return above

    def fitting(self, host: Host, extra: Amounts, among: Mask) -> Selection:
        """Return the lanes that a host could take if it had `extra` more room."""
        room = {name: host.free(name) + extra.get(name, 0) for name in self._requests}
        slots = self._within(room, among)
        return self.lanes(slots[self._useful(slots, np.array([host.row]))[:, 0]])

    def larger_than(self, winners: Mapping[Resources, list[int]], rank: float) -> Selection:
        """Return the lanes above a rank that need more than a winner, and could use its nodes."""
        found, among = np.zeros(len(self), dtype=np.bool_), self.above(rank)
        among &= self._traits["is_eager"][: len(self)]
        for request, rows in winners.items() if among.any() else ():
            larger = np.zeros(len(self), dtype=np.bool_)
            for resource, column in self._requests.items():
                larger |= column[: len(self)] > request.get(resource, 0)
            slots = (larger & among & ~found).nonzero()[0]
            found[slots[self._useful(slots, np.array(rows)).any(axis=1)]] = True
        return self.lanes(found.nonzero()[0])

    def mark(self, host: Host, useful: bool, lanes: list[Lane] | None = None) -> None:
        self._widen()
        slots = slice(None) if lanes is None else [self.slots[lane] for lane in lanes]
        bit = np.uint8(1 << host.row % 8)
        if useful:
            self._bits[slots, host.row // 8] |= bit
        else:
            self._bits[slots, host.row // 8] &= ~bit

    def _recount(self) -> None:
        """Take the room that has been freed or used since the last time off each gang's count."""
        if not self._counted:
            self._seen.clear()
            return
        seen = self._seen
        self._seen = {name: self._nodes.free(name).copy() for name in seen}
        if any(len(column) < self._nodes.size for column in seen.values()):
            self.stop_counting()
            return
        is_changed = np.zeros(self._nodes.size, dtype=np.bool_)
        for name, column in seen.items():
            is_changed |= column != self._seen[name]
        if not len(rows := is_changed.nonzero()[0]):
            return
        slots = self._traits["is_counted"][: len(self)].nonzero()[0]
        if len(slots) * len(rows) > _MAX_EXACT_PAIRS:
            self.stop_counting()
            return
        before, after = ({name: it[name][rows] for name in seen} for it in (seen, self._seen))
        gains = self._gains(slots, rows, before, after)
        gains = np.where(self._traits["is_exact"][slots, None], gains, np.maximum(gains, 0))
        self._traits["lacking"][slots] -= gains.sum(axis=1)

    def _gains(self, slots: Slots, rows: Slots, before: Room, after: Room) -> Counts:
        """Return, by slot and row, how many more of a lane's requests fit after than before."""
        gains: Counts = self._copies(slots, after) - self._copies(slots, before)
        return gains * self._useful(slots, rows)

    def _copies(self, slots: Slots, room: Room) -> Counts:
        copies: Counts = np.minimum(self._traits["per_node"][slots, None], 2**31)
        for name in room.keys() & self._requests.keys():
            amounts = self._requests[name][slots, None]
            copies = np.minimum(
                copies, np.where(amounts, room[name] / np.maximum(amounts, 1), 2**31)
            )
        return np.floor(np.maximum(copies, 0))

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
        self._traits[target] = self._traits[source]

    def _resize(self, size: int) -> None:
        super()._resize(size)
        self._traits = np.resize(self._traits, size)
        kept = self._bits[:size]
        self._bits = np.pad(kept, ((0, size - len(kept)), (0, 0)))
