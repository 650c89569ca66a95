"""HTTP to the API server: authenticated, rate-limited, and with a deadline on every call."""

import asyncio
import os
import re
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from corral.kube.credentials import Borrowed, Credentials, Identity, open_credentials
from corral.kube.errors import ApiError, KubeError, Unreachable, WithheldError, one_line
from corral.kube.kubeconfig import find_access
from corral.kube.network import open_session
from corral.kube.pool import Pool, Request, Route, open_pool
from corral.kube.proxies import find_proxy
from corral.kube.rate_limit import TokenBucket

Params = Mapping[str, str | int]
T = TypeVar("T")

_JSON = "application/json"
_HEADERS = (
    ("Accept", f"{_JSON}, */*"),
    ("Accept-Encoding", "identity"),  # Inflating a list costs more than reading it.
    ("User-Agent", "corral"),
)
_VISIBLE = re.compile(r"[!-~]+")
_NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_encode = msgspec.json.Encoder().encode


@asynccontextmanager
async def open_client(
    kubeconfig: Path | str | None,
    *,
    qps: float = 1000,
    burst: int = 1000,
    connections: int = 64,
    read_only: bool = False,
) -> AsyncIterator["Client"]:
    """Load credentials and give a client for the block. Nothing of it outlives the block.

    Raises `CredentialsError` if there are no usable credentials. The server is not contacted
    until the first request. Watches count against neither the rate nor `connections`.
    A `read_only` client, and any that is made from it, sends nothing but GET.
    """
    access = find_access(kubeconfig)
    cluster = access.cluster
    server = URL(cluster.server).with_user(None)
    tls_name = cluster.tls_server_name if server.scheme == "https" else None
    proxy = find_proxy(cluster)
    socks = proxy if proxy and proxy.scheme.startswith("socks") else None
    route = Route(server, tls_name or None, None if socks else proxy, socks, read_only)
    async with (
        open_credentials(access) as credentials,
        open_pool(route, connections) as pool,
        open_session(socks) as watches,
    ):
        yield Client(route, credentials, TokenBucket(qps, burst), pool, watches)


class Client:
    """A connection pool to one API server. Get one from `open_client`."""

    def __init__(
        self,
        route: Route,
        credentials: Credentials | Borrowed,
        bucket: TokenBucket,
        pool: Pool,
        watches: aiohttp.ClientSession,
    ) -> None:
        self.server = str(route.server).rstrip("/")
        self.fence: Callable[[], None] | None = None
        """Called as each request but a GET is about to leave. `WithheldError` stops it."""
        self.heard_at = 0.0
        """When the server last granted a request or sent part of a stream, as Unix time."""
        self._route = route
        self._root = route.server.raw_path.rstrip("/")
        self._credentials = credentials
        self._bucket = bucket
        self._pool = pool
        self._watches = watches
        self._identity: Identity | None = None
        self._headers: dict[str, bytes] = {}  # For that identity, by content type.

    @asynccontextmanager
    async def apart(self, *, connections: int, qps: int = 0) -> AsyncIterator["Client"]:
        """Give a client with these credentials, but its own connections and rate, and no fence."""
        async with open_pool(self._route, connections) as pool:
            yield Client(self._route, self._credentials, TokenBucket(qps, qps), pool, self._watches)

    @asynccontextmanager
    async def in_another_thread(self) -> AsyncIterator["Client"]:
        """Like `apart`, for that thread's event loop. It cannot watch, or renew credentials."""
        async with open_pool(self._route, 1) as pool:
            borrowed = Borrowed(self._credentials)
            yield Client(self._route, borrowed, TokenBucket(0, 0), pool, self._watches)

    def set_rate(self, qps: float, burst: int) -> None:
        """Change the request rate limit at once. `qps <= 0` lifts it."""
        self._bucket.set_rate(qps, burst)

    async def request(
        self,
        method: str,
        path: str,
        *,
        body: object | bytes | None = None,
        params: Params | None = None,
        content_type: str = _JSON,
        timeout: float = 30,
    ) -> bytes:
        """Send one request and return the reply's body. `path` must already be URL-safe.

        A `body` other than bytes is encoded as JSON. `timeout` starts once the rate limit admits
        the request. Raises `ApiError` for any status but 2xx, and `Unreachable` if the outcome is
        unknown. Nothing is sent twice, except after a 401 if there are fresh credentials.
        """
        if self._route.read_only and method != "GET":
            raise WithheldError(f"{method} {path} was not sent: this client only reads")
        data = b"" if body is None else body if isinstance(body, bytes) else _encode(body)
        target = self._root + _with_query(path, params)
        if not _VISIBLE.fullmatch(target):
            raise KubeError(f"cannot ask the API server for {path!r}: it is not a valid path")

        async def attempt(identity: Identity) -> bytes:
            fence = None if method == "GET" else self.fence
            if fence is not None:
                fence()  # Spares the wait for a connection.
            request = Request(method, target, self._header_lines(identity, content_type), data)
            reply = await self._pool.exchange(request, identity.tls, fence)
            if 200 <= reply.status < 300:
                self.heard_at = time.time()
                return reply.body
            raise ApiError.from_reply(f"{method} {path}", *reply)

        if not self._bucket.try_take():
            await self._bucket.take()
        return await self._authenticated(attempt, timeout)

    async def json(
        self,
        method: str,
        path: str,
        *,
        body: object | bytes | None = None,
        params: Params | None = None,
        content_type: str = _JSON,
        timeout: float = 30,
    ) -> Any:
        """Like `request`, with the reply decoded to dicts and lists."""
        reply = await self.request(
            method, path, body=body, params=params, content_type=content_type, timeout=timeout
        )
        try:
            return msgspec.json.decode(reply)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise KubeError(f"{self.server} did not answer {method} {path} with JSON") from None

    @asynccontextmanager
    async def stream(
        self, path: str, *, params: Params | None = None, timeout: float, open_timeout: float = 30
    ) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """GET a stream of lines, such as a watch. The block starts once the server has agreed.

        Iterating gives the whole lines that have arrived, a batch at a time, until the server ends
        the stream. It raises `Unreachable` if the stream breaks, or is still open after `timeout`.
        """
        deadline = asyncio.get_running_loop().time() + timeout
        attempt = partial(self._open_stream, path, params)
        response = await self._authenticated(attempt, min(open_timeout, timeout))

        async def batches() -> AsyncGenerator[list[bytes]]:
            unfinished: list[bytes] = []
            while True:
                try:
                    async with asyncio.timeout_at(deadline):
                        chunk = await response.content.readany()
                except _NETWORK_ERRORS as error:
                    raise self._unreachable(error, timeout) from error
                if not chunk:
                    return
                self.heard_at = time.time()
                unfinished.append(chunk)
                if b"\n" in chunk:
                    *lines, rest = b"".join(unfinished).split(b"\n")
                    unfinished = [rest] if rest else []
                    yield lines

        try:
            async with aclosing(batches()) as lines:
                yield lines
        finally:
            response.close()

    async def _authenticated(
        self, attempt: Callable[[Identity], Awaitable[T]], timeout: float
    ) -> T:
        """Make an attempt, and one more if either side is not trusted and there is news."""
        try:
            async with asyncio.timeout(timeout):
                identity = await self._credentials.current()
                try:
                    return await attempt(identity)
                except ApiError as error:
                    if error.status != 401:
                        raise
                    if (renewed := await self._credentials.replace(identity)) == identity:
                        raise
                except ssl.SSLCertVerificationError:
                    # The authority may have been rotated. Nothing has been sent yet.
                    if (renewed := self._credentials.reread()).tls is identity.tls:
                        raise
                return await attempt(renewed)
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error, timeout) from error

    async def _open_stream(
        self, path: str, params: Params | None, identity: Identity
    ) -> aiohttp.ClientResponse:
        if self._watches.closed:
            raise aiohttp.ClientConnectionError("the client is closed")
        response = await self._watches.get(
            URL(self.server + _with_query(path, params), encoded=True),
            headers=[*identity.headers, *_HEADERS],
            ssl=identity.tls,
            server_hostname=self._route.tls_name,
            proxy=self._route.proxy,
            allow_redirects=False,
        )
        if 200 <= response.status < 300:
            self.heard_at = time.time()
            return response
        body, retry_after = await response.read(), response.headers.get("Retry-After")
        raise ApiError.from_reply(f"GET {path}", response.status, body, retry_after)

    def _header_lines(self, identity: Identity, content_type: str) -> bytes:
        if identity is not self._identity:
            self._identity, self._headers = identity, {}
        lines = self._headers.get(content_type)
        if lines is None:
            headers = (*identity.headers, *_HEADERS, ("Content-Type", content_type))
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers).encode()
            self._headers[content_type] = lines
        return lines

    def _unreachable(self, error: Exception, timeout: float) -> Unreachable:
        if isinstance(error, ssl.SSLCertVerificationError):
            found = getattr(error, "certificate_error", error)  # aiohttp wraps it.
            cause = f"its certificate is not trusted: {getattr(found, 'verify_message', found)}"
        elif isinstance(error, aiohttp.ClientSSLError):
            cause = f"the TLS handshake failed: {error.os_error}"
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"the proxy answered {error.status} {error.message}"
        elif isinstance(error, aiohttp.ClientProxyConnectionError):
            cause = f"the proxy {error.host}:{error.port} failed: {os.strerror(error.errno or 0)}"
        elif isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientPayloadError):
            cause = "the connection closed before the answer was complete"
        elif isinstance(error, aiohttp.ClientConnectorError) and error.errno:
            cause = os.strerror(error.errno)
        elif isinstance(error, OSError) and error.strerror:
            cause = error.strerror
        elif isinstance(error, TimeoutError):
            cause = f"no answer within {timeout:g} s"
        else:
            cause = str(error) or type(error).__name__
        return Unreachable(f"cannot reach the API server at {self.server}: {one_line(cause)}")


def _with_query(path: str, params: Params | None) -> str:
    return f"{path}?{URL.build(query=params).raw_query_string}" if params else path
