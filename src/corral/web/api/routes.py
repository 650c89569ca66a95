"""Every route of /api/v1."""

import re

from aiohttp import web

from corral.web.api import (
    applications,
    events,
    holds,
    members,
    nodes,
    overview,
    pods,
    queues,
    topology,
)
from corral.web.api.openapi import Endpoint, document
from corral.web.api.parameters import read
from corral.web.api.unknown import unknown
from corral.web.context import context_of
from corral.web.replies import send_json

ENDPOINTS = [
    Endpoint("/api/v1/overview", overview.overview),
    Endpoint("/api/v1/queues", queues.queues),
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
    Endpoint("/api/v1/events", events.events),
    Endpoint("/api/v1/config", overview.config),
]
_DOCUMENT = "/api/v1/openapi.json"


def _route(endpoint: Endpoint) -> web.RouteDef:
    parameters = endpoint.types[0]

    async def handle(request: web.Request) -> web.StreamResponse:
        reply = await endpoint.view(context_of(request), read(request, parameters))
        return await send_json(request, reply)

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
