"""Waiting, without sleeping or holding up the event loop."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor


async def eventually(condition, timeout=30):
    """Call a sync or async `condition` until it gives something truthy, and return that."""
    __tracebackhide__ = True
    value, pause = None, 0.002
    try:
        async with asyncio.timeout(timeout) as deadline:
            while True:
                value = condition()
                if inspect.isawaitable(value):
                    value = await value
                if value:
                    return value
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, 0.1)
    except TimeoutError:
        if not deadline.expired():
            raise
    name = getattr(condition, "__qualname__", condition)
    raise AssertionError(f"{name} still gave {value!r} after {timeout} s")


async def in_thread(function, *arguments):
    """Unlike `asyncio.to_thread`, this leaves no thread for the leak check to find."""
    with ThreadPoolExecutor(1) as pool:
        return await asyncio.get_running_loop().run_in_executor(pool, function, *arguments)
