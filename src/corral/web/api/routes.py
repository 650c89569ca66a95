"""Every route of /api/v1."""

import re

from aiohttp import web

from corral.web.api import (
    applications,
    configuration,
    events,
    holds,
    members,
    nodes,
    notices,
    overview,
    pods,
    queues,
    shadow,
    topology,
    trends,
    usage,
)
from corral.web.api.openapi import Endpoint, document
from corral.web.api.parameters import Nothing, read
from corral.web.api.unknown import unknown
from corral.web.context import context_of
from corral.web.replies import NOTICE_KINDS, StartingError, send_json

ENDPOINTS = [
    Endpoint("/api/v1/status", notices.status),
    Endpoint("/api/v1/overview", overview.overview),
    Endpoint("/api/v1/queues", queues.queues),
    Endpoint("/api/v1/queues/{queue}/usage", trends.queue_usage),
    Endpoint("/api/v1/applications", applications.applications),
    Endpoint("/api/v1/applications/{namespace}/{id}", applications.application),
    Endpoint("/api/v1/pods", pods.pods),
    Endpoint("/api/v1/pods/{namespace}/{name}/explanation", pods.explanation),
    Endpoint("/api/v1/holds", holds.holds),
    Endpoint("/api/v1/nodes", nodes.nodes),
    Endpoint("/api/v1/nodes/{name}", nodes.node),
    Endpoint("/api/v1/topology", topology.topology),
    Endpoint("/api/v1/users", members.users),
    Endpoint("/api/v1/groups", members.groups),
    Endpoint("/api/v1/usage", usage.usage),
    Endpoint("/api/v1/events", events.events),
    Endpoint("/api/v1/config", configuration.config),
    Endpoint("/api/v1/shadow", shadow.shadow),
    Endpoint("/api/v1/shadow/books", shadow.shadow_books),
]
_DOCUMENT = "/api/v1/openapi.json"
_ANSWER_WHILE_STARTING = (notices.status, overview.overview, shadow.shadow)


def _route(endpoint: Endpoint) -> web.RouteDef:
    parameters = endpoint.types[0]

    async def handle(request: web.Request) -> web.StreamResponse:
        context, query = context_of(request), read(request, parameters)
        if not (context.engine.ready or endpoint.view in _ANSWER_WHILE_STARTING):
            raise StartingError(f"the scheduler is starting: {notices.stage(context)}")
        await context.catch_up()
        status = await notices.status(context, Nothing())
        request[NOTICE_KINDS] = ", ".join(notice.kind for notice in status.notices)
        return await send_json(request, await endpoint.view(context, query))

    # An application's ID can hold braces, which aiohttp's own pattern refuses.
    return web.get(re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", endpoint.path), handle)


async def _openapi(request: web.Request) -> web.StreamResponse:
    return await send_json(request, document(ENDPOINTS))


async def _no_such_route(request: web.Request) -> web.StreamResponse:
    paths = [endpoint.path for endpoint in ENDPOINTS]
    raise await unknown("route", request.path, paths, f"{_DOCUMENT} lists them")


routes = [
    *map(_route, ENDPOINTS),
    web.get(_DOCUMENT, _openapi),
    web.get("/api/{_:(?s:.*)}", _no_such_route),
]
