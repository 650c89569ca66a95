"""The web application: which module answers below which path.

A section's module is imported at its first request, so that a launch pays for none of them. It
has `routes`, such as a `web.RouteTableDef`, with full paths. Handlers call `context_of(request)`.
"""

import asyncio
import time
from collections.abc import Iterable
from functools import cached_property
from importlib import import_module

from aiohttp import web
from aiohttp.typedefs import Middleware

from corral import shadow
from corral.web.context import CONTEXT, Context
from corral.web.pacing import Pacer
from corral.web.recording.recalled import recall
from corral.web.replies import RequestError, refusal
from corral.web.uploads import MAX_BODY

TICK_SECONDS = 1.0

_SECTIONS = {
    "/ws": "corral.web.rest",
    "/debug": "corral.web.rest",
    "/api": "corral.web.api.routes",
    "/ui": "corral.web.ui.routes",
}


def build_application(
    context: Context, more: Iterable[web.RouteDef] = (), middlewares: Iterable[Middleware] = ()
) -> web.Application:
    """Serve it with `open_server`, and run `keep_up` beside it."""
    app = web.Application(middlewares=list(middlewares), client_max_size=MAX_BODY)
    app[CONTEXT] = context
    app.add_routes(more)
    if context.shadow:
        app.on_response_prepare.append(_mark_as_shadows)
    for prefix, module in _SECTIONS.items():
        app.router.add_route("*", prefix + "/{_:(?s:.*)}", _Section(module).handle)
    app.router.add_route("*", "/", _Section(_SECTIONS["/ui"]).handle)
    return app


async def _mark_as_shadows(_: web.Request, response: web.StreamResponse) -> None:
    response.headers[shadow.HEADER] = "true"


def is_api(request: web.Request) -> bool:
    """Whether the answer depends on the engine's state."""
    return request.path.startswith(("/ws/", "/debug/", "/api/"))


async def keep_up(context: Context) -> None:
    """Take samples, log summaries, keep the history and check health, until a check fails."""
    recorder, chargeback = context.recorder, context.recorder.chargeback
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(context.health.run(), name="check health")
        tasks.create_task(context.archive.run(), name="carry the history")
        try:
            while True:
                if context.engine.ready:
                    recorder.sample(context.clock())
                    await context.catch_up()
                    if stored := context.archive.earlier_runs:
                        context.archive.earlier_runs = []
                        await recall(recorder.runs, stored, context.clock())
                pacer = Pacer()
                for _ in range(len(chargeback.unlogged)):
                    chargeback.log_one()
                    await pacer.breathe()
                due = time.monotonic() + TICK_SECONDS
                await asyncio.sleep(TICK_SECONDS)
                recorder.vitals.lag.observe(max(time.monotonic() - due, 0))
        finally:
            chargeback.settle()


class _Section:
    def __init__(self, module: str) -> None:
        self._module = module

    @cached_property
    def _router(self) -> web.UrlDispatcher:
        router = web.UrlDispatcher()
        for route in import_module(self._module).routes:
            router.add_route(route.method, route.path, route.handler)
        return router

    async def handle(self, request: web.Request) -> web.StreamResponse:
        match = await self._router.resolve(request)
        if match.http_exception is not None:
            return await self._unmatched(request, match.http_exception)
        request.match_info.clear()
        request.match_info.update(match)
        try:
            return await match.handler(request)
        except RequestError as error:
            return refusal(request, error)

    async def _unmatched(self, request: web.Request, error: web.HTTPException) -> web.Response:
        if isinstance(error, web.HTTPMethodNotAllowed):
            allow = {"Allow": ", ".join(sorted({*error.allowed_methods, "OPTIONS"}))}
            if request.method == "OPTIONS":
                return web.Response(headers=allow)
            return web.Response(status=405, text="Method Not Allowed\n", headers=allow)
        url = request.rel_url
        if request.method == "GET" and url.raw_path.endswith("/"):
            url = url.with_path(url.raw_path[:-1], encoded=True, keep_query=True)
            if (await self._router.resolve(request.clone(rel_url=url))).http_exception is None:
                return web.Response(status=301, headers={"Location": str(url)})
        return web.Response(status=404, text="404 page not found\n")
