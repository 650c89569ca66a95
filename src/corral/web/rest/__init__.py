"""YuniKorn's REST API."""

from aiohttp import web

routes: list[web.RouteDef] = []
