"""The route that Prometheus scrapes."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from aiohttp import web

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry


def metrics_route(registry: Callable[[], "CollectorRegistry"]) -> web.RouteDef:
    """The library is imported, and `registry` called, only once somebody scrapes."""

    async def metrics(request: web.Request) -> web.Response:
        from prometheus_client.exposition import choose_encoder

        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry()), headers={"Content-Type": content_type})

    return web.get("/ws/v1/metrics", metrics)
