"""Whether the scheduler's picture of the cluster is current, and if not, how old it is.

A watch that breaks says so at once. One that falls silent looks like a quiet cluster for up to a
minute, so the API server is also asked for its version, but only while somebody reads the figures.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from corral.kube.client import Client
from corral.kube.errors import ApiError, KubeError
from corral.web.context import Outage

PROBE_EVERY = 1.5
PROBE_TIMEOUT = 3.0
TRUSTED_FOR = 10.0
"""A reader waits for a probe only if nothing has been heard for so long."""

_TICK_SECONDS = 1.0


class Contact:
    def __init__(self, client: Client, prober: Client, troubles: Callable[[], list[str]]) -> None:
        """`prober` has a connection of its own, so that it never waits behind bindings."""
        self._client = client
        self._prober = prober
        self._troubles = troubles
        self._current_at = time.time()
        self._probed_at = 0.0
        self._failure = ""
        self._wanted = asyncio.Event()
        self._probed = asyncio.Event()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._wanted.wait()
            if self._wanted.is_set():
                await self._probe()
            self._advance()

    async def outage(self) -> Outage | None:
        self._advance()
        if time.time() - self._probed_at >= PROBE_EVERY:
            self._wanted.set()
            if not self._cause() and time.time() - self._current_at > TRUSTED_FOR:
                with suppress(TimeoutError):
                    async with asyncio.timeout(2 * PROBE_TIMEOUT):
                        await self._probed.wait()
        return Outage(self._current_at, cause) if (cause := self._cause()) else None

    def _cause(self) -> str:
        # Nobody may have asked since the last probe, so anything heard after it overrules it.
        failure = self._failure if self._client.heard_at < self._probed_at else ""
        return next(iter(self._troubles()), failure)

    def _advance(self) -> None:
        if not self._cause():
            self._current_at = max(self._current_at, self._client.heard_at, self._prober.heard_at)

    async def _probe(self) -> None:
        try:
            await self._prober.request("GET", "/version", timeout=PROBE_TIMEOUT)
            self._failure = ""
        except KubeError as error:
            has_answered = isinstance(error, ApiError) and error.status < 500
            self._failure = "" if has_answered else str(error)
        self._probed_at = time.time()
        self._wanted.clear()
        self._probed.set()
        self._probed = asyncio.Event()
