"""The system's Chromium, and a server in a thread for it to visit."""

import asyncio
import shutil
import threading
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager

from playwright.async_api import async_playwright
from playwright.sync_api import sync_playwright

from corral.web.address import Address
from corral.web.application import build_application, keep_up
from corral.web.server import open_server

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def open_browser():
    """While it is open, this thread can run no other event loop."""
    with sync_playwright() as playwright, playwright.chromium.launch(**_launch()) as browser:
        yield browser


@asynccontextmanager
async def open_async_page(**options):
    """For a test whose own event loop runs the scheduler."""
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(**_launch()) as browser,
    ):
        yield await browser.new_page(**options)


def _launch():
    # If the system has none, Playwright uses its own, which `make browser` installs, or fails.
    program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    return {"executable_path": program, "args": [*_OFFLINE, "--disable-gpu"]}


class Server:
    def __init__(self, address):
        self.url = f"http://{address}/"
        self.loop = asyncio.get_running_loop()
        self.stopping = asyncio.Event()

    def call(self, function):
        """Run it between two requests, since the engine's state has one owner."""

        async def run():
            return function()

        return asyncio.run_coroutine_threadsafe(run(), self.loop).result()


@contextmanager
def serve(context, middlewares=()):
    started, finished = Future(), Future()

    async def main():
        app = build_application(context, middlewares=middlewares)
        async with (
            open_server(Address("127.0.0.1", 0), app) as address,
            asyncio.TaskGroup() as tasks,
        ):
            upkeep = tasks.create_task(keep_up(context))
            started.set_result(server := Server(address))
            await server.stopping.wait()
            upkeep.cancel()

    def run():
        try:
            finished.set_result(asyncio.run(main()))
        except BaseException as error:
            (finished if started.done() else started).set_exception(error)

    thread = threading.Thread(target=run, name="web server")
    thread.start()
    server = started.result()
    try:
        yield server
    finally:
        if not finished.done():
            server.loop.call_soon_threadsafe(server.stopping.set)
        thread.join()
        finished.result()
