"""HTTP to the API server: authenticated, rate-limited, and with a deadline on every call."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter
from multidict import CIMultiDict
from yarl import URL

from corral.kube.credentials import Credentials, Identity
from corral.kube.errors import ApiError, KubeError, Unreachable, WithheldError, one_line
from corral.kube.kubeconfig import Cluster, find_access
from corral.kube.network import open_session
from corral.kube.rate_limit import TokenBucket

Params = Mapping[str, str | int]

_JSON = "application/json"
_NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_encode = msgspec.json.Encoder().encode


@asynccontextmanager
async def open_client(
    kubeconfig: Path | str | None, *, qps: float = 1000, burst: int = 1000, connections: int = 64
) -> AsyncIterator["Client"]:
    """Load credentials and give a client for the block. Nothing of it outlives the block.

    Raises `CredentialsError` if there are no usable credentials. The server is not contacted
    until the first request. Watches count against neither the rate nor `connections`.
    """
    access = find_access(kubeconfig)
    credentials = Credentials(access)
    await credentials.current()
    async with open_session(connections) as requests, open_session(0) as watches:
        yield Client(access.cluster, credentials, TokenBucket(qps, burst), requests, watches)


class _FencedBody(aiohttp.BytesPayload):
    """Asks the fence after every wait, in the same turn of the loop as the write to the socket."""

    def __init__(self, data: bytes, fence: Callable[[], None]) -> None:
        super().__init__(data)
        self._fence = fence

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        self._fence()
        await super().write_with_length(writer, content_length)


class Client:
    """A connection pool to one API server. Get one from `open_client`."""

    def __init__(
        self,
        cluster: Cluster,
        credentials: Credentials,
        bucket: TokenBucket,
        requests: aiohttp.ClientSession,
        watches: aiohttp.ClientSession,
    ) -> None:
        self.server = str(URL(cluster.server).with_user(None)).rstrip("/")
        self.fence: Callable[[], None] | None = None
        """Called as each request but a GET is about to leave. `WithheldError` stops it."""
        self._cluster = cluster
        secure = self.server.startswith("https:")
        self._tls_name = cluster.tls_server_name if secure and cluster.tls_server_name else None
        self._proxy = URL(cluster.proxy_url) if cluster.proxy_url else None
        self._credentials = credentials
        self._bucket = bucket
        self._requests = requests
        self._watches = watches
        self._identity: Identity | None = None
        self._headers: dict[str, CIMultiDict[str]] = {}  # For that identity, by content type.

    @asynccontextmanager
    async def apart(self, *, connections: int, qps: int = 0) -> AsyncIterator["Client"]:
        """Give a client with these credentials, but its own connections and rate, and no fence."""
        async with open_session(connections) as session:
            yield Client(self._cluster, self._credentials, TokenBucket(qps, qps), session, session)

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
        data = body if body is None or isinstance(body, bytes) else _encode(body)
        if not self._bucket.try_take():
            await self._bucket.take()
        try:
            async with asyncio.timeout(timeout):
                response = await self._send(
                    self._requests, method, path, params, data, content_type
                )
                return await response.read()
        except _NETWORK_ERRORS as error:
            if isinstance(error.__cause__, WithheldError):
                raise error.__cause__ from None
            raise self._unreachable(error, timeout) from error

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
        open_timeout = min(open_timeout, timeout)
        try:
            async with asyncio.timeout(open_timeout):
                response = await self._send(self._watches, "GET", path, params, None, _JSON)
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error, open_timeout) from error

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

    async def _send(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        params: Params | None,
        data: bytes | None,
        content_type: str,
    ) -> aiohttp.ClientResponse:
        url = URL(self.server + path, encoded=True)
        if params:
            url = url.with_query(params)
        may_retry = True
        while True:
            identity = await self._credentials.current()
            if session.closed:
                raise Unreachable(f"the client for {self.server} is closed")
            body: bytes | _FencedBody | None = data
            if self.fence is not None and method != "GET":
                self.fence()  # Spares the wait for a connection.
                body = _FencedBody(data or b"{}", self.fence)
            response = await session.request(
                method,
                url,
                data=body,
                headers=self._headers_for(identity, content_type),
                ssl=identity.tls,
                server_hostname=self._tls_name,
                proxy=self._proxy,
                allow_redirects=False,
            )
            if 200 <= response.status < 300:
                return response
            reply = await response.read()
            if response.status == 401 and may_retry and await self._credentials.replace(identity):
                may_retry = False
                continue
            raise ApiError.from_reply(
                f"{method} {path}", response.status, reply, response.headers.get("Retry-After")
            )

    def _headers_for(self, identity: Identity, content_type: str) -> CIMultiDict[str]:
        if identity is not self._identity:
            self._identity, self._headers = identity, {}
        headers = self._headers.get(content_type)
        if headers is None:
            headers = self._headers[content_type] = CIMultiDict(identity.headers)
            headers["Accept"] = f"{_JSON}, */*"
            headers["Accept-Encoding"] = "identity"  # Inflating a list costs more than reading it.
            headers["Content-Type"] = content_type
            headers["User-Agent"] = "corral"
        return headers

    def _unreachable(self, error: Exception, timeout: float) -> Unreachable:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            reason = getattr(error.certificate_error, "verify_message", error.certificate_error)
            cause = f"its certificate is not trusted: {reason}"
        elif isinstance(error, aiohttp.ClientSSLError):
            cause = f"the TLS handshake failed: {error.os_error}"
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"the proxy answered {error.status} {error.message}"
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
