"""Connections that notice a dead peer, and that never wait for one in order to close."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from corral.children import run_program

IDLE_SECONDS = 30  # Well before the server or a load balancer drops an idle connection.

# A silent peer is given up after 15 + 3 * 5 seconds. Not every platform has every option.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPALIVE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}

_TURNS_TO_CLOSE = 3  # Of the loop, from aborting a TLS transport to closing its socket.

_LOOKUP_SECONDS = 20
_LOOKUP_PROGRAM = """
import _socket, sys
try:
    found = _socket.getaddrinfo(sys.argv[1].encode(), None, int(sys.argv[2]), _socket.SOCK_STREAM)
except OSError as error:
    sys.exit(error.strerror)
for family, _, _, _, address in found:
    print(family, address[0])
"""


@asynccontextmanager
async def open_connector() -> AsyncIterator[aiohttp.BaseConnector]:
    """Open any number of connections, and close them all after the block."""
    try:
        async with _Connector() as connector:
            yield connector
    finally:
        for _ in range(_TURNS_TO_CLOSE):
            await asyncio.sleep(0)


@asynccontextmanager
async def open_session() -> AsyncIterator[aiohttp.ClientSession]:
    """Give a session for replies that are streamed. Its callers set their own deadlines."""
    async with (
        open_connector() as connector,
        aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
        ) as session,
    ):
        yield session


def keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Make a socket with TCP keepalive, since a half-open connection looks like a quiet watch."""
    family, kind, protocol, _, _ = address
    sock = socket.socket(family, kind, protocol)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


class _Connector(aiohttp.TCPConnector):
    """Aborts a connection whose caller is cancelled just as its handshake ends.

    The pool never learns of it. It would stay open, or make uvloop log a fatal error.
    """

    def __init__(self) -> None:
        super().__init__(
            limit=0,
            keepalive_timeout=IDLE_SECONDS,
            resolver=_ProcessResolver(),
            socket_factory=keepalive_socket,
        )
        # aiohttp has no public way to do this; the client's tests pin it.
        self._factory = self._make_handler  # type: ignore[assignment]
        self._unpooled: dict[asyncio.Task[Any] | None, _AbortingHandler] = {}

    async def connect(self, *arguments: Any, **keywords: Any) -> Connection:
        caller = asyncio.current_task()
        try:
            return await super().connect(*arguments, **keywords)
        except BaseException:
            if (handler := self._unpooled.get(caller)) is not None:
                handler.abort()
            raise
        finally:
            self._unpooled.pop(caller, None)

    def _make_handler(self) -> "_AbortingHandler":
        handler = self._unpooled[asyncio.current_task()] = _AbortingHandler(self._loop)
        return handler


class _AbortingHandler(ResponseHandler):
    """Skips TLS's farewell, which keeps a socket open for 30 s if the server has hung."""

    def close(self) -> None:
        self.abort()


class _ProcessResolver(AbstractResolver):
    """Asks the system's resolver from a short-lived process.

    A thread inside `getaddrinfo` cannot be interrupted, so a dead DNS server would hold up
    shutdown. A process can be killed. Only new connections to a named host pay for it.
    """

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        argv = [sys.executable, "-I", "-S", "-c", _LOOKUP_PROGRAM, host, str(int(family))]
        try:
            lookup = await run_program(argv, timeout=_LOOKUP_SECONDS)
        except TimeoutError:
            raise OSError(None, f"looking up {host} timed out") from None
        if lookup.returncode:
            cause = lookup.stderr.decode(errors="replace").strip()
            raise OSError(None, f"looking up {host} failed: {cause}")
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=int(found_family),
                proto=socket.IPPROTO_TCP,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for found_family, address in map(str.split, lookup.stdout.decode().splitlines())
        ]

    async def close(self) -> None:
        """Nothing is kept between lookups."""
