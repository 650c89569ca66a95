"""One run of a command, and the lines that it has written."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from corral.sandbox.errors import SandboxError
from corral.sandbox.processes import open_process_group

POLL_SECONDS = 0.05
_KEPT_LINES = 100_000
_CANNOT_START = 128
_SIGNALLED = 128
_KILLED = 137

Line = tuple[float, bytes]
"""When it was read, and its text with the newline."""


class Container:
    def __init__(self) -> None:
        self.started = time.time()
        self.exit_code: int | None = None
        self._lines: deque[Line] = deque(maxlen=_KEPT_LINES)
        self._count = 0
        self._unfinished = b""

    async def run(
        self, command: Sequence[str], environment: Mapping[str, str], deadline: Callable[[], float]
    ) -> None:
        """Return once the command has ended, and leave none of its children.

        As soon as `deadline` gives a finite time it is asked to end, and at that time it is killed.
        """
        with open_process_group() as group:
            try:
                process = group.start("container", command, environment, Path.cwd())
            except SandboxError as error:
                self._add(str(error).encode())
                self.exit_code = _CANNOT_START
                return
            was_asked = False
            with process.log.open("rb") as output:
                while (status := process.status) is None and time.monotonic() < deadline():
                    if not was_asked and deadline() < float("inf"):
                        process.ask_to_end()
                        was_asked = True
                    self._read(output)
                    await asyncio.sleep(POLL_SECONDS)
                self._read(output)
        if self._unfinished:
            self._add(self._unfinished)
        self.exit_code = (
            _KILLED if status is None else _SIGNALLED - status if status < 0 else status
        )

    async def lines(self, *, tail: int | None, follow: bool) -> AsyncIterator[list[Line]]:
        """Yield batches. While it follows, an empty one comes at every look that finds nothing."""
        seen = 0 if tail is None else max(0, self._count - tail)
        while True:
            is_last = not follow or self.exit_code is not None
            batch = list(islice(reversed(self._lines), self._count - seen))[::-1]
            seen = self._count
            yield batch
            if is_last:
                return
            await asyncio.sleep(POLL_SECONDS)

    def _read(self, output: BinaryIO) -> None:
        *whole, self._unfinished = (self._unfinished + output.read()).split(b"\n")
        for text in whole:
            self._add(text)

    def _add(self, text: bytes) -> None:
        self._lines.append((time.time(), text + b"\n"))
        self._count += 1
