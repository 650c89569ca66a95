"""The client-side request rate limit."""

import asyncio
import time
from contextlib import suppress


class TokenBucket:
    """Admits `burst` callers at once and `qps` a second after that, in order of arrival."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps = qps
        self._burst = max(burst, 1)
        self._tokens = float(self._burst)
        self._filled_at = time.monotonic()
        self._waiting = 0
        self._turn = asyncio.Lock()
        self._changed = asyncio.Event()

    def set_rate(self, qps: float, burst: int) -> None:
        """Change the limit, also for those already waiting. `qps <= 0` lifts it."""
        self._refill()
        self._burst = max(burst, 1)
        self._tokens = min(self._tokens, self._burst) if self._qps > 0 else self._burst
        self._qps = qps
        self._changed.set()

    def try_take(self) -> bool:
        """Take a token if one is free and nobody is waiting for it."""
        return not self._waiting and self._take()

    async def take(self) -> None:
        """Wait for a token. A cancelled caller uses none."""
        self._waiting += 1
        try:
            async with self._turn:
                while not self._take():
                    self._changed.clear()
                    with suppress(TimeoutError):
                        # The loop's timers count whole milliseconds; a shorter one would spin.
                        async with asyncio.timeout(max((1 - self._tokens) / self._qps, 0.001)):
                            await self._changed.wait()
        finally:
            self._waiting -= 1

    def _take(self) -> bool:
        if self._qps <= 0:
            return True
        self._refill()
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def _refill(self) -> None:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._qps)
        self._filled_at = now
