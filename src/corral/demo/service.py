"""The demo in real time, behind the scheduler's own HTTP server."""

import asyncio
from collections.abc import Callable

from aiohttp import web

from corral.demo.narrator import Moment, Narrator
from corral.demo.stage import Stage
from corral.service.lifecycle import Scope, Service
from corral.service.loop import Clock
from corral.web.address import Address
from corral.web.application import build_application, keep_up
from corral.web.probes import probe_routes
from corral.web.server import open_server

PAST_SECONDS = 600
"""Played at once before the start, so that charts and histories have something to show."""

_TICK_SECONDS = 0.25
_MOST_SECONDS_AT_ONCE = 10


class Demo(Service):
    def __init__(
        self,
        listen: Address,
        *,
        on_ready: Callable[[Address], None],
        on_moment: Callable[[Moment], None],
    ) -> None:
        super().__init__()
        self._listen = listen
        self._on_ready = on_ready
        self._on_moment = on_moment

    async def _set_up(self, scope: Scope) -> None:
        clock = Clock()
        stage = Stage(clock() - PAST_SECONDS)
        stage.context.more_metrics = _process_metrics
        probes = probe_routes(lambda: [] if self.running else ["playing the past"])
        app = build_application(stage.context, [*probes, web.get("/metrics", _scrape)])
        address = await scope.enter(open_server(self._listen, app))
        await _catch_up(stage, clock())
        scope.spawn(keep_up(stage.context), name="keep records")
        scope.spawn(self._play(stage, clock), name="play")
        self._on_ready(address)

    async def _play(self, stage: Stage, clock: Clock) -> None:
        narrator = Narrator(stage.context)
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            await _catch_up(stage, clock())
            for moment in narrator.look():
                self._on_moment(moment)


async def _catch_up(stage: Stage, now: float) -> None:
    """In slices, since a laptop may have slept for hours."""
    while stage.cluster.now < now:
        stage.play(min(stage.cluster.now + _MOST_SECONDS_AT_ONCE, now))
        await asyncio.sleep(0)


async def _scrape(request: web.Request) -> web.StreamResponse:
    from corral.web.rest.metrics import metrics

    return await metrics(request)


def _process_metrics() -> bytes:
    from corral.service.metrics import render, render_role  # At the first scrape, not at launch.

    return render(None) + render_role(leads=True)
