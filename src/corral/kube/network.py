"""Connections that notice a dead peer, and that never wait for one in order to close."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from yarl import URL

from corral.children import run_program

IDLE_SECONDS = 30  # Well before the server or a load balancer drops an idle connection.

# A silent peer is given up after 15 + 3 * 5 seconds. Not every platform has every option.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPALIVE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}

_MOST_TURNS_TO_CLOSE = 100  # Of the loop. It takes a few, and more if much is still unread.
_SOCKS_PORT = 1080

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
async def open_connector(socks: URL | None = None) -> AsyncIterator[aiohttp.BaseConnector]:
    """Open any number of connections, through `socks` if given. None outlives the block."""
    connector = _Connector(socks)
    try:
        async with connector:
            yield connector
    finally:
        # A connection that was closed politely waits 30 s for a hung server's TLS farewell.
        _cut(connector.sockets)
        for _ in range(_MOST_TURNS_TO_CLOSE):
            await asyncio.sleep(0)
            if all(sock.fileno() < 0 for sock in connector.sockets):
                break


@asynccontextmanager
async def open_session(socks: URL | None = None) -> AsyncIterator[aiohttp.ClientSession]:
    """Give a session for replies that are streamed. Its callers set their own deadlines."""
    async with (
        open_connector(socks) as connector,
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
    return _keep_alive(socket.socket(family, kind, protocol))


def _keep_alive(sock: socket.socket) -> socket.socket:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


def _cut(sockets: Iterable[socket.socket]) -> None:
    for sock in sockets:
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)


def _is_connected(sock: socket.socket) -> bool:
    try:
        return bool(sock.getpeername())
    except OSError:
        return False


@dataclass(slots=True)
class _Attempt:
    """The opening of one connection. It has a socket for each address that it has tried."""

    sockets: list[socket.socket] = field(default_factory=list)
    is_abandoned: bool = False


_attempt: ContextVar[_Attempt] = ContextVar("attempt")


class _Connector(aiohttp.TCPConnector):
    """Adds SOCKS, and knows its sockets so that they can be cut."""

    def __init__(self, socks: URL | None) -> None:
        super().__init__(
            limit=0,
            keepalive_timeout=IDLE_SECONDS,
            resolver=_ProcessResolver(),
            socket_factory=lambda address: self._note(keepalive_socket(address)),
        )
        self.sockets: WeakSet[socket.socket] = WeakSet()
        self._socks = socks

    async def connect(self, req: aiohttp.ClientRequest, *others: Any, **named: Any) -> Connection:
        """Connect in a task of its own, which a cancellation ends by cutting its socket.

        uvloop logs a fatal error if a TLS handshake is cancelled in the turn that it ends in.
        """
        attempt, context = _Attempt(), copy_context()
        context.run(_attempt.set, attempt)
        task = asyncio.create_task(
            self._connect_by_socks(self._socks, req)
            if self._socks
            else super().connect(req, *others, **named),
            context=context,
        )
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            attempt.is_abandoned = True
            task.add_done_callback(_discard)
            if any(map(_is_connected, attempt.sockets)):
                _cut(attempt.sockets)
            else:
                task.cancel()
            await asyncio.wait([task])
            raise
        return task.result()

    def _note(self, sock: socket.socket) -> socket.socket:
        attempt = _attempt.get()
        if attempt.is_abandoned:  # aiohttp has gone on to the server's next address.
            sock.close()
            raise ConnectionAbortedError
        attempt.sockets.append(sock)
        self.sockets.add(sock)
        return sock

    async def _connect_by_socks(self, proxy: URL, request: aiohttp.ClientRequest) -> Connection:
        """aiohttp-socks would ignore `tls-server-name`, and look up the proxy in a thread."""
        loop = asyncio.get_running_loop()
        sock = self._note(_keep_alive(await _open_tunnel(proxy, request.url)))
        tls = request.ssl if request.is_ssl() else None
        assert not isinstance(tls, aiohttp.Fingerprint)
        _, handler = await loop.create_connection(
            lambda: ResponseHandler(loop),
            sock=sock,
            ssl=tls,
            server_hostname=(request.server_hostname or request.host) if tls else None,
        )
        handler.force_close()  # aiohttp's pool is not asked for these, so it must not keep them.
        return Connection(self, request.connection_key, handler, loop)


def _discard(task: asyncio.Task[Connection]) -> None:
    if not task.cancelled() and task.exception() is None:
        task.result().close()


async def _open_tunnel(proxy: URL, server: URL) -> socket.socket:
    """Connect through a SOCKS5 proxy, which also looks up the server's name."""
    # Imported here because few use it, and every launch would pay for it.
    from python_socks import ProxyConnectionError, ProxyError, ProxyType
    from python_socks.async_.asyncio import Proxy

    host, port, cause = proxy.raw_host or "", proxy.port or _SOCKS_PORT, ""
    for found in await _ProcessResolver().resolve(host, port, socket.AF_UNSPEC):
        client = Proxy(ProxyType.SOCKS5, found["host"], port, proxy.user, proxy.password, rdns=True)
        try:
            return await client.connect(server.raw_host or "", server.port or 0)
        except ProxyConnectionError as error:
            cause = os.strerror(error.errno or 0)  # Another of its addresses may answer.
        except ProxyError as error:
            cause = str(error) or "it closed the connection"
            break
    raise OSError(None, f"the proxy {host}:{port} failed: {cause}")


class _ProcessResolver(AbstractResolver):
    """Asks the system's resolver from a short-lived process.

    A thread inside `getaddrinfo` cannot be interrupted, so a dead DNS server would hold up
    shutdown. A process can be killed. Only new connections to a named host pay for it.
    """

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        with suppress(ValueError):
            found_family = socket.AF_INET6 if ip_address(host).version == 6 else socket.AF_INET
            return [_result(host, port, found_family, host)]
        argv = [sys.executable, "-I", "-S", "-c", _LOOKUP_PROGRAM, host, str(int(family))]
        try:
            lookup = await run_program(argv, timeout=_LOOKUP_SECONDS)
        except TimeoutError:
            raise OSError(None, f"looking up {host} timed out") from None
        if lookup.returncode:
            cause = lookup.stderr.decode(errors="replace").strip()
            raise OSError(None, f"looking up {host} failed: {cause}")
        found = map(str.split, lookup.stdout.decode().splitlines())
        return [_result(host, port, int(kind), address) for kind, address in found]

    async def close(self) -> None:
        """Nothing is kept between lookups."""


def _result(host: str, port: int, family: int, address: str) -> ResolveResult:
    flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
    return ResolveResult(
        hostname=host, host=address, port=port, family=family, proto=socket.IPPROTO_TCP, flags=flags
    )
