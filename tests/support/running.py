"""Running a service's `run()` for the length of a block."""

import asyncio
from contextlib import asynccontextmanager


@asynccontextmanager
async def running(service):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(service.run())
        try:
            yield service
        finally:
            task.cancel()
