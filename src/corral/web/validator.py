"""Judges a `queues.yaml` in a process of its own.

A large file takes seconds. A thread would compete with the scheduler for the interpreter all that
time, and could not be cancelled.
"""

import json
import sys

_MOST_PROBLEMS = 20


async def validate(text: bytes) -> bytes:
    """Return the verdict as JSON. Raises `OSError`. Cancellation ends the process."""
    from corral.children import ask_module  # Not at the top: the child has no use for asyncio.

    return await ask_module(__name__, text)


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
