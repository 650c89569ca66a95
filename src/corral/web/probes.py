"""The routes that a kubelet or a load balancer asks."""

from collections.abc import Callable, Sequence

from aiohttp import web


def probe_routes(obstacles: Callable[[], Sequence[str]]) -> list[web.RouteDef]:
    """`/healthz` shows that the loop turns. `/readyz` lists the `obstacles`, if there are any."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if found := obstacles():
            return web.Response(status=503, text="".join(f"not ready: {why}\n" for why in found))
        return web.Response(text="ok\n")

    return [web.get("/healthz", healthz), web.get("/readyz", readyz)]
