"""A priority queue whose items can be re-keyed and removed."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Key = tuple[Any, ...]


class Ranking(Generic[T]):
    """Items in ascending order of key, then of insertion.

    Superseded entries stay in the heap until they surface or outnumber the live ones.
    The top entry is always live.
    """

    __slots__ = ("_heap", "_live", "_serial")

    def __init__(self) -> None:
        self._heap: list[tuple[Key, int, T]] = []
        self._live: dict[T, tuple[Key, int, T]] = {}
        self._serial = 0

    def __len__(self) -> int:
        return len(self._live)

    def __contains__(self, item: T) -> bool:
        return item in self._live

    def __iter__(self) -> Iterator[T]:
        """Iterate in order of insertion, not of key."""
        return iter(self._live)

    def first(self) -> T:
        return self._heap[0][2]

    def first_key(self) -> Key:
        return self._heap[0][0]

    def key(self, item: T) -> Key:
        return self._live[item][0]

    def ordered(self) -> list[T]:
        return [entry[2] for entry in sorted(self._live.values())]

    def set(self, item: T, key: Key) -> None:
        old = self._live.get(item)
        if old is not None and old[0] == key:
            return
        self._serial += 1
        entry = self._live[item] = (key, self._serial, item)
        heap = self._heap
        if old is not None and heap[0] is old:
            heapreplace(heap, entry)
        else:
            heappush(heap, entry)
        if len(heap) > len(self._live):
            self._sweep()

    def discard(self, item: T) -> None:
        if self._live.pop(item, None) is not None:
            self._sweep()

    def _sweep(self) -> None:
        heap, live = self._heap, self._live
        if len(heap) > 2 * len(live) + 8:
            heap[:] = live.values()
            heapify(heap)
        while heap and live.get(heap[0][2]) is not heap[0]:
            heappop(heap)
