"""The web application, served on loopback over a simulated cluster."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp

from corral.config.queues import parse_queues
from corral.config.values import Configuration, Options
from corral.engine.events import Configured
from corral.history.location import locate
from corral.web.address import Address
from corral.web.application import build_application, keep_up
from corral.web.context import Context
from corral.web.server import open_server
from tests.engine.harness import Harness


class WebHarness(Harness):
    """A `Harness` whose engine has a recorder."""

    def __init__(self, queues=None, history=None, **options):
        self.history = locate(history)
        super().__init__(queues, **options)
        self.restart()

    def configure(self, queues=None, keys=None, **options):
        """As the service does it, with the document that /ws/v1/config shows."""
        parsed = parse_queues(queues or "")
        configuration = Configuration(
            partition=parsed.partition,
            options=Options(**options),
            keys=keys or {},
            document=parsed.document,
            checksum=parsed.checksum,
            warnings=parsed.warnings,
        )
        self.cluster.put(Configuration, Configured(configuration))

    def restart(self):
        self.held.clear()
        self.context = Context(lambda: self.now, self.history)
        self.recorder = self.context.recorder
        self.attach(self.context.engine)


class Site:
    def __init__(self, address, http):
        self.address = address
        self.url = f"http://{address}"
        self.http = http
        """A client session for paths of this site."""

    async def get(self, path, status=200):
        """Return the JSON of a reply that must have this status."""
        async with self.http.get(path, headers={"Accept": "application/json"}) as reply:
            assert reply.status == status, await reply.text()
            return await reply.json()


@asynccontextmanager
async def open_site(harness):
    """Settle a `WebHarness`, and serve it. The test may go on changing it."""
    harness.settle()
    app = build_application(harness.context)
    async with (
        open_server(Address("127.0.0.1", 0), app) as address,
        aiohttp.ClientSession(f"http://{address}") as http,
    ):
        upkeep = asyncio.create_task(keep_up(harness.context))
        try:
            yield Site(address, http)
        finally:
            upkeep.cancel()
            await asyncio.wait([upkeep])
    if not upkeep.cancelled():
        upkeep.result()
