"""Runs a helper program so that nothing of it outlives the call."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

_MOST_OUTPUT = 1 << 20


class _Child(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.output = {1: bytearray(), 2: bytearray()}
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.output[fd]) < _MOST_OUTPUT:
            self.output[fd] += data

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def run_program(
    argv: Sequence[str], *, timeout: float, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Run a program without a shell or a terminal, and collect its output.

    Raises `OSError` if it cannot start. On `TimeoutError` or cancellation, the program and its
    children are killed first.
    """
    transport, child = await asyncio.get_running_loop().subprocess_exec(
        _Child, *argv, stdin=subprocess.DEVNULL, env=env, start_new_session=True
    )
    try:
        async with asyncio.timeout(timeout):
            await child.exited.wait()
        # An agent that the program left running may hold the pipes open for good.
        await _wait_briefly(child.drained)
    finally:
        try:
            if not child.exited.is_set():
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(transport.get_pid(), signal.SIGKILL)
                await _wait_briefly(child.exited)
        finally:
            transport.close()
    status = transport.get_returncode()
    assert status is not None
    return subprocess.CompletedProcess(argv, status, bytes(child.output[1]), bytes(child.output[2]))


async def _wait_briefly(event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(0.5):
            await event.wait()
