"""Runs a helper program so that nothing of it outlives the call.

asyncio's own subprocesses would need a watcher thread on Python 3.11, and an `await` to clean up.
Helpers run rarely and briefly, so polling costs nothing and lets cancellation finish at once.
"""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

_MOST_OUTPUT = 1 << 20
_POLL_SECONDS = 0.005


async def run_program(
    argv: Sequence[str], *, timeout: float, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Run a program without a shell or a terminal, and collect its output.

    Raises `OSError` if it cannot start. On `TimeoutError` or cancellation, the program and its
    children are killed first.
    """
    with _start(argv, env) as process:
        try:
            assert process.stdout
            assert process.stderr
            outputs = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
            for pipe in outputs:
                os.set_blocking(pipe, False)
            async with asyncio.timeout(timeout):
                while True:
                    # Not the end of the pipes: an agent that it left running may hold them open.
                    status = process.poll()
                    for pipe, output in outputs.items():
                        with suppress(BlockingIOError):
                            output += os.read(pipe, _MOST_OUTPUT)
                        del output[_MOST_OUTPUT:]
                    if status is not None:
                        stdout, stderr = map(bytes, outputs.values())
                        return subprocess.CompletedProcess(argv, status, stdout, stderr)
                    await asyncio.sleep(_POLL_SECONDS)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)


def _start(argv: Sequence[str], env: Mapping[str, str] | None) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
        start_new_session=True,
    )
