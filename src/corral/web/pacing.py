"""Long work on the event loop, a slice at a time."""

import asyncio
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

SLICE_SECONDS = 0.004
_ITEMS_PER_LOOK = 1000


class Pacer:
    def __init__(self, share: float = 1.0) -> None:
        """Work that nobody waits for takes a smaller `share` of the usual slice."""
        self._seconds = share * SLICE_SECONDS
        self._until = perf_counter() + self._seconds

    async def breathe(self) -> None:
        """Let the loop turn if this slice is spent. The engine may have changed afterwards."""
        if perf_counter() >= self._until:
            await asyncio.sleep(0)
            self._until = perf_counter() + self._seconds


async def paced_filter(items: Iterable[T], is_wanted: Callable[[T], object]) -> list[T]:
    """Copy `items` at once, and filter the copy a slice at a time."""
    everything, pacer = list(items), Pacer()
    wanted: list[T] = []
    for start in range(0, len(everything), _ITEMS_PER_LOOK):
        wanted += filter(is_wanted, everything[start : start + _ITEMS_PER_LOOK])
        await pacer.breathe()
    return wanted
