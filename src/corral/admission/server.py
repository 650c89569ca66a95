"""The HTTPS server, and the route that takes a review."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError

from corral.admission import reviews
from corral.admission.reviews import Allowed, DeniedError, Request

MAX_REVIEW_BYTES = 8 * 2**20
"""An update carries two objects, and the API server takes 3 MiB for one."""

_CLIENT_SECONDS = 10  # For a handshake, and for a body.
_GRACE_SECONDS = 1  # For reviews under way at a stop.

log = structlog.get_logger()


async def serve(
    listener: socket.socket, routes: Iterable[web.RouteDef], context: Callable[[], ssl.SSLContext]
) -> None:
    """Serve until cancelled. No connection outlives the call.

    It accepts connections itself, so that each gets the `context` of the moment, and so that a stop
    also ends those that are still shaking hands.
    """
    loop = asyncio.get_running_loop()
    app = web.Application()
    app.add_routes(routes)
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=_GRACE_SECONDS
    )
    await runner.setup()
    server = runner.server
    assert server is not None
    transports: list[asyncio.Transport] = []

    async def greet(connection: socket.socket) -> None:
        with suppress(OSError):  # A port probe, or a client that does not trust us.
            transport, _ = await loop.connect_accepted_socket(
                server,
                connection,
                ssl=context(),
                ssl_handshake_timeout=_CLIENT_SECONDS,
                ssl_shutdown_timeout=_GRACE_SECONDS,
            )
            transports[:] = [it for it in transports if not it.is_closing()]
            transports.append(transport)

    listener.setblocking(False)
    try:
        async with asyncio.TaskGroup() as handshakes:
            while True:
                try:
                    connection, _ = await loop.sock_accept(listener)
                except OSError as error:  # Such as running out of descriptors.
                    log.warning("cannot accept a connection", cause=str(error))
                    await asyncio.sleep(0.1)
                else:
                    handshakes.create_task(greet(connection))
    finally:
        listener.close()
        await runner.cleanup()
        for transport in transports:
            transport.abort()  # Closing alone would wait for the client's goodbye.
        await asyncio.sleep(0)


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
