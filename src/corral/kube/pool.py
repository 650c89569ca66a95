"""Whole requests and replies over kept-alive connections. Every binding goes this way.

aiohttp opens each connection, with its lookups, proxies and TLS, and httptools parses the replies.
A `ClientSession` between the two would double the CPU of a request, for features that we never use:
cookies, redirects, retries and streamed bodies. This file stays only for as long as
`python -m benchmarks.client` shows that.
"""

import asyncio
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
import httptools
from aiohttp.connector import Connection
from yarl import URL

from corral.kube.network import IDLE_SECONDS, open_connector


class Route(NamedTuple):
    """The way to one server."""

    server: URL
    tls_name: str | None
    proxy: URL | None
    """One that speaks HTTP."""
    socks: URL | None
    read_only: bool = False


class Request(NamedTuple):
    method: str
    target: str
    """The path and query, in visible ASCII."""
    headers: bytes
    """Whole lines, without `Host` and `Content-Length`."""
    body: bytes


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str | None


@asynccontextmanager
async def open_pool(route: Route, size: int) -> AsyncIterator["Pool"]:
    """Keep at most `size` connections, and close them all after the block."""
    async with open_connector(route.socks) as connector:
        yield Pool(connector, route, size)


class Pool:
    def __init__(self, connector: aiohttp.BaseConnector, route: Route, size: int) -> None:
        self._connector = connector
        self._route = route
        self._slots = asyncio.Semaphore(size)
        self._idle: deque[_Line] = deque()  # The longest idle first.

    async def exchange(
        self, request: Request, tls: ssl.SSLContext, fence: Callable[[], None] | None
    ) -> Reply:
        """Send a request once. Raises `aiohttp.ClientError` or `OSError` without a whole reply.

        `fence` is called after every wait, in the same turn of the loop as the write.
        """
        async with self._slots:
            line = self._take(tls) or await self._connect(tls)
            try:
                if fence is not None:
                    fence()
                return await line.send(request)
            finally:
                if line.is_free:
                    self._idle.append(line)
                else:
                    line.close()

    def _take(self, tls: ssl.SSLContext) -> "_Line | None":
        idle, stale = self._idle, time.monotonic() - IDLE_SECONDS
        while idle and idle[0].used_at < stale:
            idle.popleft().close()
        while idle:
            line = idle.pop()
            if line.is_free and line.tls is tls:  # A renewed certificate has a new context.
                return line
            line.close()
        return None

    async def _connect(self, tls: ssl.SSLContext) -> "_Line":
        if self._connector.closed:
            raise aiohttp.ClientConnectionError("the client is closed")
        server, tls_name, proxy, *_ = self._route
        loop = asyncio.get_running_loop()
        opening = aiohttp.ClientRequest(
            "GET", server, loop=loop, ssl=tls, server_hostname=tls_name, proxy=proxy
        )
        connection = await self._connector.connect(opening, [], aiohttp.ClientTimeout())
        # Without TLS there is no tunnel, so each request tells the proxy whom it is for and from.
        origin = str(server.origin()) if proxy and not opening.is_ssl() else ""
        names = [name for name in ("Host", "Proxy-Authorization") if name in opening.headers]
        headers = "".join(f"{name}: {opening.headers[name]}\r\n" for name in names)
        return _Line(connection, tls, origin, headers)


class _Line(asyncio.Protocol):
    """One connection, with at most one request under way. The parser calls the `on_*` methods."""

    def __init__(
        self, connection: Connection, tls: ssl.SSLContext, origin: str, headers: str
    ) -> None:
        handler, transport = connection.protocol, connection.transport
        if handler is None or transport is None or transport.is_closing():
            connection.close()
            raise aiohttp.ServerDisconnectedError
        self.tls = tls
        self.is_free = True
        self.used_at = time.monotonic()
        self._connection, self._handler, self._transport = connection, handler, transport
        self._origin, self._headers = origin, headers
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None
        self._fields: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._ends_with_connection = False
        transport.set_protocol(self)

    def send(self, request: Request) -> asyncio.Future[Reply]:
        method, target, headers, body = request
        start = f"{method} {self._origin}{target} HTTP/1.1\r\n{self._headers}".encode()
        self.is_free = False
        self._reply = reply = asyncio.get_running_loop().create_future()
        self._transport.write(
            b"%b%bContent-Length: %d\r\n\r\n%b" % (start, headers, len(body), body)
        )
        return reply

    def close(self, error: Exception | None = None) -> None:
        self.is_free = False
        self._transport.abort()  # A hung server would not answer TLS's farewell.
        self._connection.close()
        reply, self._reply = self._reply, None
        if error and reply and not reply.done():
            reply.set_exception(error)

    def data_received(self, data: bytes) -> None:
        if self._reply is None:
            self.close()  # Nothing was asked, so this must not pass for the next answer.
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close(aiohttp.ClientError("the answer is not valid HTTP"))

    def connection_lost(self, error: Exception | None) -> None:
        if self._ends_with_connection and error is None:
            self.on_message_complete()
        self.close(error if isinstance(error, OSError) else aiohttp.ServerDisconnectedError())
        self._handler.connection_lost(None)  # The connector waits for this when it closes.
        del self._parser  # It refers back to us, and full collections are rare.

    def on_message_begin(self) -> None:
        self.is_free = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields[name.lower()] = value

    def on_headers_complete(self) -> None:
        fields = self._fields
        self._ends_with_connection = not (
            b"content-length" in fields or b"transfer-encoding" in fields
        )

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        status, fields, body = self._parser.get_status_code(), self._fields, b"".join(self._chunks)
        self._fields, self._chunks, self._ends_with_connection = {}, [], False
        if status < 200 or self._reply is None or self._reply.done():
            return  # An interim reply, or one that nobody waits for.
        retry_after = fields.get(b"retry-after", b"").decode("latin-1") or None
        self._reply.set_result(Reply(status, body, retry_after))
        self._reply = None
        self.is_free, self.used_at = self._parser.should_keep_alive(), time.monotonic()
