"""Makes a service the whole of a process: its event loop, signals and garbage collector.

Only commands use this. A library has no business changing any of them.
"""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

import structlog
import uvloop

from corral.service.lifecycle import Service

STOP_SECONDS = 4.0

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_NEVER = 2**30
_YOUNG_SECONDS = 10
_ROUNDS_BETWEEN_FULL_COLLECTIONS = 60

log = structlog.get_logger()


def run_until_signalled(service: Service) -> None:
    """Run `service` until SIGTERM or SIGINT, or raise the error that ends it."""
    # A full collection stalls the loop for as long as it takes to visit every pod.
    gc.freeze()
    gc.set_threshold(10_000, 4, _NEVER)
    gc.enable()
    try:
        uvloop.run(_serve(service))
    except asyncio.CancelledError:
        log.info("stopped")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.freeze()  # Spares the interpreter a last full collection.


async def _serve(service: Service) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    _on_stop_signal(lambda: loop.call_soon_threadsafe(task.cancel))
    try:
        async with service:
            collector = _Collector()
            while service.running:
                with suppress(TimeoutError):  # If a crash raised it, leaving the block does too.
                    async with asyncio.timeout(_YOUNG_SECONDS):
                        await service.wait()
                collector.round()
    finally:
        _ignore_stop_signals()


class _Collector:
    """Collects young objects often, and old ones only if the heap has doubled.

    Reference counting frees what the engine forgets. Old cycles come from the likes of broken
    connections, so they pile up slowly.
    """

    def __init__(self) -> None:
        self._rounds = 0
        self._blocks = sys.getallocatedblocks()

    def round(self) -> None:
        # Python counts allocations net of frees, so under churn the young would grow unbounded.
        gc.collect(1)
        self._rounds += 1
        if self._rounds % _ROUNDS_BETWEEN_FULL_COLLECTIONS:
            return
        if sys.getallocatedblocks() > 2 * self._blocks:
            gc.collect()
            self._blocks = sys.getallocatedblocks()


def _on_stop_signal(stop: Callable[[], object]) -> None:
    # Not the loop's own handlers: those would wait for a turn, and be reset when it closes.
    def handle(*_: object) -> None:
        _ignore_stop_signals()
        signal.signal(signal.SIGALRM, _give_up)
        signal.setitimer(signal.ITIMER_REAL, STOP_SECONDS)
        stop()

    for number in _STOP_SIGNALS:
        signal.signal(number, handle)


def _ignore_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _give_up(*_: object) -> None:
    """All state is in Kubernetes, so nothing is lost by leaving now."""
    try:
        log.warning("exiting before the stop is complete", after_seconds=STOP_SECONDS)
    finally:
        os._exit(0)
