"""Fails a block that leaves a task, thread or file descriptor behind. Nothing is exempt."""

import asyncio
import os
import socket
import threading
from contextlib import asynccontextmanager, suppress
from pathlib import Path

# Closing a transport takes the loop a few turns. No time passes, so unfinished work still shows.
SETTLING_TURNS = 10


class LeakError(AssertionError):
    pass


@asynccontextmanager
async def no_leaks():
    """Raise `LeakError` if the block ends normally with more running or open than before it."""
    await _let_the_loop_open_its_own_descriptors()
    tasks, threads, descriptors = asyncio.all_tasks(), set(threading.enumerate()), _descriptors()
    yield
    await _settle()
    leaks = [f"task {task!r}" for task in asyncio.all_tasks() - tasks]
    leaks += [f"thread {thread.name}" for thread in set(threading.enumerate()) - threads]
    leaks += [f"descriptor {fd} ({_target(fd)})" for fd, *_ in _descriptors() - descriptors]
    if leaks:
        raise LeakError("left behind:\n  " + "\n  ".join(sorted(leaks)))


async def _let_the_loop_open_its_own_descriptors():
    """libuv reserves a spare descriptor along with a loop's first stream."""
    ours, theirs = socket.socketpair()
    with theirs:
        transport, _ = await asyncio.get_running_loop().create_connection(
            asyncio.Protocol, sock=ours
        )
        transport.abort()
    await _settle()


async def _settle():
    for _ in range(SETTLING_TURNS):
        await asyncio.sleep(0)


def _descriptors():
    """Include what each is open on, since a closed descriptor's number is soon reused."""
    found = set()
    for entry in list(Path("/dev/fd").iterdir()):
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            status = os.fstat(int(entry.name))
            found.add((int(entry.name), status.st_dev, status.st_ino))
    return found


def _target(fd):
    try:
        return Path(f"/dev/fd/{fd}").readlink()
    except OSError:
        return "unknown"
