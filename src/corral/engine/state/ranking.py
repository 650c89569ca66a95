"""A priority queue whose items can be re-keyed and removed."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush, heapreplace
from itertools import count
from typing import Any, TypeVar

T = TypeVar("T")
Key = tuple[Any, ...]

_next_serial = count().__next__


class Ranking(dict[T, tuple[Key, int, T]]):
    """Items in ascending order of key, then of when they got it.

    It is a dict so that `len`, `in` and iteration (in order of insertion) cost no Python call.
    Change it only through `set` and `discard`. Superseded entries stay in the heap until they
    surface or outnumber the live ones. The top entry is always live.
    """

    __slots__ = ("_heap",)

    def __init__(self) -> None:
        self._heap: list[tuple[Key, int, T]] = []

    def first(self) -> T:
        return self._heap[0][2]

    def first_key(self) -> Key:
        return self._heap[0][0]

    def key(self, item: T) -> Key:
        return self[item][0]

    def ordered(self) -> list[T]:
        return [entry[2] for entry in sorted(self.values())]

    def ascending(self) -> Iterator[T]:
        """Like `ordered`, at a cost for each item that is taken. Change nothing meanwhile."""
        heap = self._heap
        frontier = [(heap[0], 0)] if heap else []
        while frontier:
            entry, index = heappop(frontier)
            if self.get(entry[2]) is entry:
                yield entry[2]
            for child in range(2 * index + 1, min(2 * index + 3, len(heap))):
                heappush(frontier, (heap[child], child))

    def set(self, item: T, key: Key) -> None:
        heap, old = self._heap, self.get(item)
        if old is not None and old[0] == key:
            return
        entry = self[item] = (key, _next_serial(), item)
        if old is not None and heap[0] is old:
            heapreplace(heap, entry)
        else:
            heappush(heap, entry)
        if len(heap) > len(self):
            self._sweep()

    def discard(self, item: T) -> None:
        if (old := self.pop(item, None)) is not None:
            heap = self._heap
            if heap[0] is old:
                heappop(heap)
            if len(heap) > len(self):
                self._sweep()

    def _sweep(self) -> None:
        heap = self._heap
        if len(heap) > 2 * len(self) + 8:
            heap[:] = self.values()
            heapify(heap)
        while heap and self.get(heap[0][2]) is not heap[0]:
            heappop(heap)
