"""Judges a `queues.yaml` in a process of its own.

A large file takes seconds. A thread would compete with the scheduler for the interpreter all that
time, and could not be cancelled. asyncio's own subprocesses would leave a watcher thread behind.
"""

import json
import sys

_MOST_PROBLEMS = 20


async def validate(text: bytes) -> bytes:
    """Return the verdict as JSON. Raises `OSError`. Cancellation ends the process."""
    import asyncio  # Not at the top: the child has no use for these.
    import socket
    import subprocess
    from functools import partial

    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    start = partial(subprocess.Popen, stdin=theirs.fileno(), stdout=theirs.fileno())
    with ours, theirs, start([sys.executable, "-P", "-m", __name__]) as child:
        try:
            theirs.close()
            ours.setblocking(False)
            await loop.sock_sendall(ours, text)
            ours.shutdown(socket.SHUT_WR)
            verdict = b""
            while not verdict.endswith(b"\n"):
                if not (more := await loop.sock_recv(ours, 65536)):
                    raise OSError("the validating process ended without an answer")
                verdict += more
            return verdict
        finally:
            child.kill()


def _judge(text: bytes) -> dict[str, object]:
    from corral.config.problems import ConfigError
    from corral.config.queues import parse_queues

    try:
        parse_queues(text)
    except ConfigError as error:
        problems = [str(problem) for problem in error.problems[:_MOST_PROBLEMS]]
        if (more := len(error.problems) - _MOST_PROBLEMS) > 0:
            problems.append(f"and {more} more")
        return {"allowed": False, "reason": "\n".join(problems)}
    return {"allowed": True}


if __name__ == "__main__":
    print(json.dumps(_judge(sys.stdin.buffer.read()), separators=(",", ":")), flush=True)
