"""Background tasks that last as long as one block."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class _Stop(Exception):  # noqa: N818 - an order, not an error
    """Raised in a `TaskGroup`'s block to cancel its tasks."""


@asynccontextmanager
async def open_tasks() -> AsyncIterator[asyncio.TaskGroup]:
    """Give a `TaskGroup` whose tasks are cancelled when the block exits."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
            raise _Stop
    except BaseExceptionGroup as group:
        first, *others = group.exceptions
        if others:
            raise
        if not isinstance(first, _Stop):
            # The block's own error should reach its caller as it was raised.
            raise first from first.__cause__
