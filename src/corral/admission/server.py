"""The HTTPS server, and the route that takes a review."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError

from corral.admission import reviews
from corral.admission.reviews import Allowed, DeniedError, Request
from corral.web.server import serve_tls

MAX_REVIEW_BYTES = 8 * 2**20
"""An update carries two objects, and the API server takes 3 MiB for one."""

_CLIENT_SECONDS = 10  # For a body.
_GRACE_SECONDS = 1  # For reviews under way at a stop.

log = structlog.get_logger()


async def serve(
    listener: socket.socket, routes: Iterable[web.RouteDef], context: Callable[[], ssl.SSLContext]
) -> None:
    """Serve until cancelled. No connection outlives the call."""
    await serve_tls(listener, routes, context, _GRACE_SECONDS)


def review_route(path: str, review: Callable[[Request], Awaitable[Allowed]]) -> web.RouteDef:
    """Answer each review with what `review` returns, or with the `DeniedError` that it raises."""

    async def handle(http: web.Request) -> web.Response:
        if not http.body_exists:
            raise web.HTTPBadRequest(text="the body is empty: send an AdmissionReview\n")
        if http.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="the Content-Type must be application/json\n")
        body = await _read_body(http)
        if len(body) > MAX_REVIEW_BYTES:
            message = f"the review is larger than the limit of {MAX_REVIEW_BYTES >> 20} MiB"
            if uid := reviews.find_uid(body):
                return _json(reviews.denial(uid, message))
            return web.Response(status=413, text=f"{message}\n")
        try:
            request = reviews.read_request(body)
        except DeniedError as error:
            log.warning("cannot read a review", cause=str(error))
            return _json(reviews.denial(reviews.find_uid(body), str(error)))
        try:
            return _json(reviews.allowance(request.uid, await review(request)))
        except DeniedError as error:
            log.info(
                "denied",
                operation=request.operation,
                kind=request.kind.kind,
                namespace=request.namespace,
                user=request.user_info.username,
                cause=str(error)[:1000],
            )
            return _json(reviews.denial(request.uid, str(error)))

    return web.post(path, handle)


async def _read_body(http: web.Request) -> bytes:
    """Read to the end, or to just past the limit."""
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_CLIENT_SECONDS):
            while size <= MAX_REVIEW_BYTES and (chunk := await http.content.readany()):
                chunks.append(chunk)
                size += len(chunk)
    except TimeoutError:
        raise web.HTTPRequestTimeout(text="the body did not arrive in time\n") from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise web.HTTPBadRequest(text="the body is not encoded as its headers say\n") from None
    return b"".join(chunks)


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json")
