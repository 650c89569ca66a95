"""An HTTP server that lives for one block."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from weakref import WeakSet

from aiohttp import web

from corral.web.address import Address

_GRACE_SECONDS = 0.25  # For requests under way at a stop, which are then cancelled.


class ListenError(OSError):
    """The address is taken, forbidden or not this machine's."""


@asynccontextmanager
async def open_server(
    address: Address, served: web.Application | Iterable[web.RouteDef]
) -> AsyncIterator[Address]:
    """Give the address that was bound. No connection outlives the block."""
    answered: WeakSet[asyncio.Transport] = WeakSet()

    async def prepare(request: web.Request, response: web.StreamResponse) -> None:
        # Replies quote other people's text, which a browser must never take for markup.
        response.headers["X-Content-Type-Options"] = "nosniff"
        if request.transport is not None:
            answered.add(request.transport)

    if isinstance(served, web.Application):
        app = served
    else:
        app = web.Application()
        app.add_routes(served)
    app.on_response_prepare.append(prepare)
    runner = web.AppRunner(
        app, access_log=None, handler_cancellation=True, shutdown_timeout=_GRACE_SECONDS
    )
    with _listen(address) as listener:
        bound = Address(*listener.getsockname()[:2])
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield bound
        finally:
            await runner.cleanup()
            for transport in list(answered):
                transport.abort()  # Closing alone would wait for a client that does not read.
            await asyncio.sleep(0)  # The loop closes sockets on its next turn.


def _listen(address: Address) -> socket.socket:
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
