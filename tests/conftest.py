"""Runs each `async def` test on a fresh event loop, under the leak check.

Fixtures are synchronous. A test opens what is asynchronous itself, with `async with`.
"""

import asyncio
import inspect

import hypothesis
import pytest
import uvloop

from tests.support.leaks import no_leaks

pytest_plugins = [
    "tests.support.control_plane",
    "tests.support.postgresql",
    "tests.support.yunikorn",
]

# Examples also draw on the constants of whichever modules have been imported, so they can differ
# with the choice of tests. The printed blob repeats a failure regardless.
hypothesis.settings.register_profile(
    "corral", derandomize=True, deadline=None, database=None, print_blob=True
)
hypothesis.settings.load_profile("corral")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    wanted = inspect.signature(pyfuncitem.obj).parameters
    arguments = {name: value for name, value in pyfuncitem.funcargs.items() if name in wanted}
    uvloop.run(_checked(pyfuncitem.obj, arguments))
    return True


async def _checked(test, arguments):
    task = asyncio.current_task()
    timeouts = []

    def stop_on_timeout(loop, context):
        # pytest-timeout raises from a signal handler, and the loop would only log that.
        if isinstance(context.get("exception"), pytest.fail.Exception):
            timeouts.append(context["exception"])
            task.cancel()
        else:
            loop.default_exception_handler(context)

    asyncio.get_running_loop().set_exception_handler(stop_on_timeout)
    try:
        async with no_leaks():
            await test(**arguments)
    finally:
        if timeouts:
            raise timeouts[0]
