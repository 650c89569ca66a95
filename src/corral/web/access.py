"""Lets a request through only if its bearer token may use its path. New routes are closed too."""

import re
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from corral.web.replies import RequestError, refusal

Judge = Callable[[str, str, str], Awaitable[None]]
"""Takes a token, a verb and a non-resource URL. Raises `RequestError` to refuse."""

_PUBLIC = re.compile(r"/|/healthz|/readyz|/ui|/ui/.*")
_BEARER = re.compile(r"bearer +([\x21-\x7e]+) *", re.IGNORECASE | re.ASCII)


def require_tokens(judge: Judge) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        verb = "get" if request.method == "HEAD" else request.method.lower()
        if verb != "get" or not _PUBLIC.fullmatch(request.rel_url.raw_path):
            try:
                await judge(_token(request), verb, _reviewed_path(request.path))
            except RequestError as error:
                response = refusal(request, error)
                if error.status == 401:
                    response.headers["WWW-Authenticate"] = 'Bearer realm="corral"'
                return response
        return await handler(request)

    return guard


def _token(request: web.Request) -> str:
    match = _BEARER.fullmatch(request.headers.get("Authorization", ""))
    if match is None:
        raise RequestError(401, "send a Kubernetes token in the header Authorization: Bearer TOKEN")
    return match[1]


def _reviewed_path(path: str) -> str:
    # Kubernetes' own role system:discovery grants /api/* to everybody who has a token.
    path = path.encode(errors="replace").decode()
    return f"/corral{path}" if path.startswith("/api") else path
