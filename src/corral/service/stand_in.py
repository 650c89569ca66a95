"""Renews the Lease from a second thread while the event loop is held up.

The engine's steps are meant to be short. If some input makes one long after all, losing the Lease
would not help: the next leader would meet the same input. The thread has an event loop of its own,
so it can be cancelled like any task. It does nothing while the main loop answers, and gives up on
one that seems to hang for good.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import structlog

from corral.kube.client import Client
from corral.kube.errors import KubeError
from corral.kube.lease import Election

log = structlog.get_logger()


async def stand_in(election: Election, client: Client) -> None:
    """Run until cancelled. The thread has ended by the time that this does."""
    await election.won.wait()
    main = asyncio.get_running_loop()
    with closing(asyncio.new_event_loop()) as other, ThreadPoolExecutor(1, "stand-in") as thread:
        task = other.create_task(_watch(election, client, main))
        try:
            await asyncio.shield(main.run_in_executor(thread, _finish, task))
        finally:
            other.call_soon_threadsafe(task.cancel)


def _finish(task: asyncio.Task[None]) -> None:
    with suppress(asyncio.CancelledError):
        task.get_loop().run_until_complete(task)


async def _watch(election: Election, client: Client, main: asyncio.AbstractEventLoop) -> None:
    timing, own = election.timing, asyncio.get_running_loop()
    answered = asyncio.Event()

    def answer() -> None:
        with suppress(RuntimeError):  # This loop has been closed meanwhile.
            own.call_soon_threadsafe(answered.set)

    async with client.in_another_thread() as spare:
        while True:
            await asyncio.sleep(timing.renew_every / 2)
            answered.clear()
            main.call_soon_threadsafe(answer)
            gives_up_at = time.monotonic() + timing.longest_stall
            while not await _is_set_within(answered, timing.look_every / 2):
                if time.monotonic() < gives_up_at and election.is_overdue:
                    try:
                        await election.renew_through(spare)
                    except KubeError as error:
                        log.warning("cannot renew the Lease while held up", cause=str(error))
                    else:
                        log.warning("renewed the Lease for a scheduler that is held up")


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
