"""The one way in which a service runs another program, so that it can always be stopped.

Work that blocks in C or takes seconds goes to a child process, because a thread cannot be
interrupted. asyncio's own subprocesses would need a watcher thread on Python 3.11, and an `await`
to clean up. Children run rarely and briefly, so polling costs little and lets a cancellation
finish at once.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress

Finished = subprocess.CompletedProcess[bytes]

_MOST_OUTPUT = 1 << 24
_MOST_IN_A_PIPE = 1 << 20
_SHORTEST_POLL, _LONGEST_POLL = 0.001, 0.01


async def run_program(
    argv: Sequence[str],
    *,
    timeout: float | None,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
) -> Finished:
    """Run a program to its end, and collect its output.

    Raises `OSError` if it cannot start. On `TimeoutError` or cancellation, the program and its
    children are killed first. Give no `timeout` only inside a deadline of your own.
    """
    with closing(Child(argv, env)) as child:
        async with asyncio.timeout(timeout):
            return await child.finish(stdin)


async def ask_module(module: str, request: bytes) -> bytes:
    """Run one of our modules as a program, and return its output. The deadline is the caller's.

    Raises `OSError` if it fails.
    """
    result = await run_program([sys.executable, "-P", "-m", module], stdin=request, timeout=None)
    if result.returncode:
        raise _ended(result.returncode, result.stderr)
    return result.stdout


def _ended(status: int, stderr: bytes | bytearray) -> OSError:
    last_words = stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return OSError(f"the child process ended with status {status} {last_words}".strip())


class Child:
    """A running program, without a shell or a terminal. Its owner must `close` it."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        most_output: int | None = None,
    ) -> None:
        """Output that has not been taken is cut off at `most_output` bytes, or 16 MiB."""
        self._most_output = most_output or _MOST_OUTPUT
        # Its own session keeps a terminal's Ctrl-C from it, and lets us kill its children too.
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(
            argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
        )
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._stdin = process.stdin
        self._stdout, self._stderr = bytearray(), bytearray()
        self._outputs = {process.stdout: self._stdout, process.stderr: self._stderr}
        for stream in (self._stdin, *self._outputs):
            os.set_blocking(stream.fileno(), False)

    async def ask(self, line: bytes) -> bytes:
        """Send a line and return the one that answers it. Raises `OSError` if the program ends."""
        await self._send(line + b"\n")
        await self._read_until(lambda: b"\n" in self._stdout)
        answer, is_whole, self._stdout[:] = self._stdout.partition(b"\n")
        if not is_whole:
            raise _ended(self._process.returncode, self._stderr)
        return bytes(answer)

    async def finish(self, stdin: bytes) -> Finished:
        """Send the last of its input, and wait for the program to end."""
        await self._send(stdin)
        self._stdin.close()
        await self._read_until(lambda: False)
        process = self._process
        return Finished(process.args, process.returncode, bytes(self._stdout), bytes(self._stderr))

    def kill(self) -> None:
        """Kill it and its children. If it has ended by itself, an agent that it started stays."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        with self._process:  # Closes the pipes, and reaps the process.
            self.kill()

    async def _send(self, data: bytes) -> None:
        unsent = memoryview(data)

        def write_some() -> bool:
            nonlocal unsent
            with suppress(BlockingIOError):
                unsent = unsent[os.write(self._stdin.fileno(), unsent) :]
            return not unsent

        with suppress(BrokenPipeError):  # Its output and its status will say why it did not read.
            await self._read_until(write_some, _SHORTEST_POLL)

    async def _read_until(self, done: Callable[[], bool], longest: float = _LONGEST_POLL) -> None:
        """Collect output until `done()` or the program's end."""
        pause = _SHORTEST_POLL
        while True:
            # The pipes may never end, since an agent that it left running can hold them open.
            has_ended = self._process.poll() is not None
            for stream, output in self._outputs.items():
                if more := stream.read(_MOST_IN_A_PIPE):
                    output += more[: self._most_output - len(output)]
                    pause = _SHORTEST_POLL
            if has_ended or done():
                return
            await asyncio.sleep(pause)
            pause = min(2 * pause, longest)
