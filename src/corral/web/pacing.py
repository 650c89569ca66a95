"""Long work on the event loop, a slice at a time."""

import asyncio
from time import perf_counter

SLICE_SECONDS = 0.004


class Pacer:
    def __init__(self) -> None:
        self._until = perf_counter() + SLICE_SECONDS

    async def breathe(self) -> None:
        """Let the loop turn if this slice is spent. The engine may have changed afterwards."""
        if perf_counter() >= self._until:
            await asyncio.sleep(0)
            self._until = perf_counter() + SLICE_SECONDS
