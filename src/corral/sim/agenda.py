"""What is due to happen in the simulated cluster."""

from collections.abc import Callable, Hashable
from heapq import heappop, heappush
from itertools import count


class Agenda:
    """At most one callback for each key. Those due at one time run in the order they were set."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Hashable]] = []
        self._callbacks: dict[Hashable, tuple[int, Callable[[], object]]] = {}
        self._serials = count()

    @property
    def next(self) -> float | None:
        while self._heap:
            when, serial, key = self._heap[0]
            if key in self._callbacks and self._callbacks[key][0] == serial:
                return when
            heappop(self._heap)
        return None

    def set(self, key: Hashable, when: float, callback: Callable[[], object]) -> None:
        self._callbacks[key] = (serial := next(self._serials), callback)
        heappush(self._heap, (when, serial, key))

    def start(self, key: Hashable, when: float, callback: Callable[[], object]) -> None:
        """Like `set`, but leave one that is already set alone."""
        if key not in self._callbacks:
            self.set(key, when, callback)

    def cancel(self, key: Hashable) -> None:
        self._callbacks.pop(key, None)

    def run_next(self) -> None:
        if self.next is not None:
            self._callbacks.pop(heappop(self._heap)[2])[1]()
