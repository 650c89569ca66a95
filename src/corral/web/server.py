"""An HTTP server that lives for one block."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from weakref import WeakSet

import structlog
from aiohttp import web

from corral.web.address import Address

_GRACE_SECONDS = 0.25  # For requests under way at a stop, which are then cancelled.
_HANDSHAKE_SECONDS = 10

Served = web.Application | Iterable[web.RouteDef]

log = structlog.get_logger()


class ListenError(OSError):
    """The address is taken, forbidden or not this machine's."""


@asynccontextmanager
async def open_server(address: Address, served: Served) -> AsyncIterator[Address]:
    """Give the address that was bound. No connection outlives the block."""
    answered: WeakSet[asyncio.Transport] = WeakSet()

    async def remember(request: web.Request, _: web.StreamResponse) -> None:
        if request.transport is not None:
            answered.add(request.transport)

    app = _application(served)
    app.on_response_prepare.append(remember)
    with listen(address) as listener:
        async with _open_runner(app, _GRACE_SECONDS, answered) as runner:
            await web.SockSite(runner, listener).start()
            yield address_of(listener)


async def serve_tls(
    listener: socket.socket,
    served: Served,
    context: Callable[[], ssl.SSLContext],
    grace: float = _GRACE_SECONDS,
) -> None:
    """Serve until cancelled. No connection outlives the call.

    It accepts connections itself, so that each gets the `context` of the moment, and so that a stop
    also ends those that are still shaking hands.
    """
    loop = asyncio.get_running_loop()
    transports: dict[asyncio.Transport, socket.socket] = {}

    async def greet(server: web.Server, connection: socket.socket) -> None:
        with suppress(OSError):  # A port probe, or a client that does not trust us.
            transport, _ = await loop.connect_accepted_socket(
                server,
                connection,
                ssl=context(),
                ssl_handshake_timeout=_HANDSHAKE_SECONDS,
                ssl_shutdown_timeout=1,
            )
            for closed in [each for each, sock in transports.items() if sock.fileno() < 0]:
                del transports[closed]
            transports[transport] = connection

    listener.setblocking(False)
    async with (
        _open_runner(_application(served), grace, transports) as runner,
        asyncio.TaskGroup() as handshakes,
    ):
        assert runner.server is not None
        with listener:
            while True:
                try:
                    connection, _ = await loop.sock_accept(listener)
                except OSError as error:  # Such as running out of descriptors.
                    log.warning("cannot accept a connection", cause=str(error))
                    await asyncio.sleep(0.1)
                else:
                    handshakes.create_task(greet(runner.server, connection))


def _application(served: Served) -> web.Application:
    async def prepare(request: web.Request, response: web.StreamResponse) -> None:
        # Replies quote other people's text, which a browser must never take for markup.
        response.headers["X-Content-Type-Options"] = "nosniff"

    if isinstance(served, web.Application):
        app = served
    else:
        app = web.Application()
        app.add_routes(served)
    app.on_response_prepare.append(prepare)
    return app


@asynccontextmanager
async def _open_runner(
    app: web.Application, grace: float, transports: Iterable[asyncio.Transport]
) -> AsyncIterator[web.AppRunner]:
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=grace)
    await runner.setup()
    try:
        yield runner
    finally:
        await runner.cleanup()
        for transport in list(transports):
            transport.abort()  # Closing alone would wait for a client that does not read.
        await asyncio.sleep(0)  # The loop closes sockets on its next turn.


def address_of(listener: socket.socket) -> Address:
    return Address(*listener.getsockname()[:2])


def listen(address: Address) -> socket.socket:
    # Bound here because the loop would look the host up in a thread that it then keeps.
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        place = socket.getaddrinfo(*address, family, socket.SOCK_STREAM)[0][4]
        return socket.create_server(place, family=family, dualstack_ipv6=address.host == "::")
    except (socket.gaierror, UnicodeError):
        cause = "the host is not known"
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
    except ValueError as error:  # No IPv6 on this machine.
        cause = str(error)
    raise ListenError(f"cannot listen on {address}: {cause}")
