"""Child processes and a scratch directory that cannot outlive their owner."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from corral.sandbox.errors import SandboxError

_TMPFS = Path("/dev/shm")
_TMPFS_ROOM = 2**30  # A container's /dev/shm is often smaller than etcd's first log file.
_TAIL_LINES = 15
_TAIL_BYTES = 6000


@dataclass(frozen=True, slots=True)
class Process:
    """A running program, with its output in `log`."""

    name: str
    log: Path
    _child: subprocess.Popen[bytes]

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def status(self) -> int | None:
        """None while it runs, and negative if a signal ended it."""
        return self._child.poll()

    def ask_to_end(self) -> None:
        self._child.terminate()

    def check(self) -> None:
        """Raise `SandboxError` if the program has ended."""
        status = self.status
        if status is not None:
            how = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
            raise self.failure(how)

    def wait_until(self, ready: Callable[[], bool], timeout: float) -> None:
        """Poll `ready`. Raise `SandboxError` if the program ends or the time runs out first."""
        deadline = time.monotonic() + timeout
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {timeout:g} s")
            time.sleep(0.05)

    def failure(self, what: str) -> SandboxError:
        """Describe what went wrong, with the end of the log, which is about to be removed."""
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - _TAIL_BYTES))
            lines = log.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]
        tail = "\n  ".join(["Its log ends:", *lines]) if lines else "Its log is empty."
        return SandboxError(f"{self.name} {what}. {tail}")

    def stop(self, grace: float = 0) -> None:
        """End the program and wait for it. Only with `grace` is it asked before it is killed."""
        if grace:
            self._child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(grace)
        self._child.kill()
        self._child.wait()


class ProcessGroup:
    """Starts programs that end, and offers a directory that goes, when the group closes."""

    def __init__(self, directory: Path, group: int) -> None:
        self.directory = directory
        self._group = group
        self._processes: list[Process] = []

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        environment: Mapping[str, str] | None = None,
        working_directory: Path | None = None,
    ) -> Process:
        log = self.directory / f"{name}.log"
        try:
            with log.open("ab") as output:
                child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=working_directory or self.directory,
                    env=environment,
                    process_group=self._group,
                )
        except OSError as error:
            raise SandboxError(f"cannot run {name}: {command[0]}: {error.strerror}") from error
        self._processes.append(process := Process(name, log, child))
        return process

    def _close(self) -> None:
        for process in self._processes:
            process.stop()


@contextlib.contextmanager
def open_process_group() -> Iterator[ProcessGroup]:
    """Leave no process or file when the block exits, or when this process is killed inside it.

    The programs are outside the terminal's foreground group, so Ctrl-C reaches only their owner.
    """
    with contextlib.ExitStack() as stack:
        directory = Path(tempfile.mkdtemp(prefix="corral-sandbox-", dir=_scratch_root()))
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        script = Path(__file__).with_name("guardian.py")
        guardian = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-I", "-S", script, directory],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        )
        stack.callback(_kill_group, guardian.pid)
        group = ProcessGroup(directory, guardian.pid)
        stack.callback(group._close)
        yield group


def _kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def _scratch_root() -> Path | None:
    if os.access(_TMPFS, os.W_OK) and shutil.disk_usage(_TMPFS).free >= _TMPFS_ROOM:
        return _TMPFS
    return None
