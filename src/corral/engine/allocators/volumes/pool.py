"""Things of some size that some nodes can reach: one class's free volumes, or its capacities.

Items are columns, indexed by slot. Items with the same affinity share a *place*, and a table
of (place, row) pairs says which nodes reach which places. Local volumes give one pair a node
and zonal ones a pair for each node of the zone, so a search costs a few passes over the items
and the nodes, and never their product.

Slots are only ever appended, which keeps all that is derived from them valid. Once half are
dead, the pool starts afresh.
"""

from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from corral.engine.state.nodes.table import Column, Mask, NodeTable
from corral.model.selectors import NodeTerms, Operator

T = TypeVar("T")

NONE = np.iinfo(np.int64).max
"""The rank of no item."""
_MAX_REMEMBERED_TESTS = 32


class Pool(Generic[T]):
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._clear()

    def __len__(self) -> int:
        return len(self._slots)

    def put(self, key: str, item: T, size: int, affinity: NodeTerms) -> None:
        self._slots[key] = len(self._items)
        self._items.append(item)
        self._sizes.append(size)
        self._place_of.append(self._places.setdefault(affinity, len(self._places)))
        self._offered.append(True)

    def remove(self, key: str) -> None:
        self._offered[self._slots.pop(key)] = False
        if len(self._items) > 2 * len(self._slots) + 16:
            places = list(self._places)
            slots, items, sizes = self._slots, self._items, self._sizes
            place_of, offered = self._place_of, self._offered
            self._clear()
            for kept, slot in slots.items():
                self.put(kept, items[slot], sizes[slot], places[place_of[slot]])
                self.offer(kept, bool(offered[slot]))

    def offer(self, key: str, offered: bool) -> None:
        """Hide or show an item. It keeps its turn among those of its size."""
        self._offered[self._slots[key]] = offered

    def contents(self) -> dict[str, tuple[T, bool]]:
        assert sum(self._offered) == sum(self._offered[slot] for slot in self._slots.values())
        return {
            key: (self._items[slot], bool(self._offered[slot])) for key, slot in self._slots.items()
        }

    def at_least(self, size: int) -> Mask:
        """Return a mask over the slots, of the items on offer that are large enough."""
        large: Mask = np.array(self._sizes) >= size
        return large & np.array(self._offered, dtype=np.bool_)

    def passing(self, key: Hashable, test: Callable[[T], bool]) -> Mask:
        """Return a mask over the slots. Tests with one key must be the same test."""
        if key not in self._verdicts and len(self._verdicts) >= _MAX_REMEMBERED_TESTS:
            del self._verdicts[next(iter(self._verdicts))]
        verdicts = self._verdicts.setdefault(key, bytearray())
        verdicts.extend(map(test, self._items[len(verdicts) :]))
        return np.array(verdicts, dtype=np.bool_)

    def reaching(self, eligible: Mask) -> Mask:
        """Return the nodes that reach an eligible item."""
        places, rows = self._pairs()
        stocked = np.zeros(len(self._places), dtype=np.bool_)
        stocked[np.array(self._place_of)[eligible]] = True
        mask = np.zeros(self._nodes.size, dtype=np.bool_)
        mask[rows[stocked[places]]] = True
        return mask

    def smallest(self, eligible: Mask, taken: Sequence[Column]) -> Column:
        """Return for each node the rank of the smallest eligible item that it reaches.

        `taken` holds earlier results: a node is not given the same item twice.
        """
        order, (places, rows) = self._order(), self._pairs()
        ranks = eligible[order].nonzero()[0]
        homes = np.array(self._place_of)[order[ranks]]
        best = np.full(self._nodes.size, NONE)
        # A node has taken at most len(taken) items from a place, so one more is deep enough.
        for _ in range(len(taken) + 1):
            first = np.full(len(self._places), NONE)
            np.minimum.at(first, homes, ranks)
            offers = first[places]
            for earlier in taken:
                offers[offers == earlier[rows]] = NONE
            np.minimum.at(best, rows, offers)
            if taken:
                left = ranks != first[homes]
                ranks, homes = ranks[left], homes[left]
        return best

    def item(self, rank: int) -> T:
        return self._items[int(self._order()[rank])]

    def _clear(self) -> None:
        self._slots: dict[str, int] = {}
        self._items: list[T] = []
        self._sizes = array("q")
        self._place_of = array("q")
        self._offered = bytearray()
        self._places: dict[NodeTerms, int] = {}
        self._verdicts: dict[Hashable, bytearray] = {}
        self._by_size: NDArray[np.intp] = np.zeros(0, dtype=np.intp)
        self._forget_pairs()

    def _forget_pairs(self) -> None:
        self._pair_places, self._pair_rows = array("q"), array("q")
        self._paired = 0
        self._paired_at = self._nodes.version

    def _order(self) -> NDArray[np.intp]:
        if len(self._by_size) != len(self._items):
            self._by_size = np.array(self._sizes).argsort(kind="stable")
        return self._by_size

    def _pairs(self) -> tuple[Column, Column]:
        if self._paired_at != self._nodes.version:
            self._forget_pairs()
        if self._paired < len(self._places):
            for affinity, place in islice(self._places.items(), self._paired, None):
                self._pair_rows.extend(_rows_matching(self._nodes, affinity))
                self._pair_places.extend([place] * (len(self._pair_rows) - len(self._pair_places)))
            self._paired = len(self._places)
        return np.array(self._pair_places), np.array(self._pair_rows)


def _rows_matching(nodes: NodeTable, affinity: NodeTerms) -> Iterable[int]:
    """Look the usual affinity up, since there may be one for every node."""
    if len(affinity) == 1 and len(affinity[0].requirements) == 1:
        requirement = affinity[0].requirements[0]
        if requirement.operator is Operator.IN:
            rows = nodes.cached((Pool, requirement.key), lambda: _rows_by(nodes, requirement.key))
            return [row for value in requirement.values for row in rows.get(value, ())]
    matching: list[int] = nodes.matching_any(affinity).nonzero()[0].tolist()
    return matching


def _rows_by(nodes: NodeTable, label: str) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for host, node in nodes:
        if (value := node.labels.get(label)) is not None:
            rows.setdefault(value, []).append(host.row)
    return rows
