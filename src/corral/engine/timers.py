"""Deadlines as data: nothing runs until the engine is told that the time has come."""

from collections.abc import Callable, Hashable

from corral.engine.ranking import Ranking


class Timers:
    """At most one timer per key."""

    def __init__(self) -> None:
        self._due: Ranking[Hashable] = Ranking()
        self._callbacks: dict[Hashable, Callable[[], object]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._callbacks

    @property
    def next(self) -> float | None:
        return self._due.first_key()[0] if self._callbacks else None

    def set(self, key: Hashable, when: float, callback: Callable[[], object]) -> None:
        self._due.set(key, (when,))
        self._callbacks[key] = callback

    def start(self, key: Hashable, when: float, callback: Callable[[], object]) -> None:
        """Like `set`, but leave a timer that is already running alone."""
        if key not in self._callbacks:
            self.set(key, when, callback)

    def cancel(self, key: Hashable) -> None:
        if self._callbacks.pop(key, None) is not None:
            self._due.discard(key)

    def fire(self, now: float, limit: int) -> None:
        for _ in range(limit):
            if (when := self.next) is None or when > now:
                return
            key = self._due.first()
            self._due.discard(key)
            self._callbacks.pop(key)()


def back_off(failures: int, *, first: float, most: float) -> float:
    """The delay after a number of consecutive failures."""
    return min(first * 2.0 ** min(failures - 1, 30), most)
