"""Gets each API request answered by the leader, whichever replica it reaches.

A request makes at most one hop. While there is no leader it waits a little, so a clean hand-over
shows as a slow answer and not as an error. No route changes anything, so asking again is safe.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from multidict import CIMultiDict
from yarl import URL

from corral.web.address import Address
from corral.web.api.replies.common import NOTICES
from corral.web.application import is_api
from corral.web.replies import RequestError, StartingError, refusal, write
from corral.web.uploads import read_body

PATIENCE_SECONDS = 5.0

_RETRY_SECONDS = 0.1
_CHECK_SECONDS = 0.5
_ANSWER_SECONDS = 60.0  # Until the headers. A stream then lasts for as long as its leader does.
_CONNECTING = aiohttp.ClientTimeout(connect=2)
_FORWARDED = "Corral-Forwarded"
_NOT_LEADING = "Corral-Not-Leading"
_PASSED_ON = ("Accept", "Accept-Encoding", "Authorization", "Content-Type")
_NOT_PASSED_BACK = frozenset({"connection", "keep-alive", "transfer-encoding"})
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class NoLeaderError(Exception):
    """Nobody can answer at the moment. The message says why."""


class NoLeaderYetError(NoLeaderError):
    """The replica that is to answer is still reading the cluster."""


@dataclass(frozen=True, slots=True)
class Leader:
    identity: str
    address: Address
    certificate: bytes | None
    """Its SHA-256 digest, if it serves TLS. No authority would vouch for a pod's address."""


Locate = Callable[[], Leader | None]
"""Gives None if this replica is the one to answer. Raises `NoLeaderError`."""


def forward_to_leader(locate: Locate, session: aiohttp.ClientSession) -> Middleware:
    @web.middleware
    async def forward(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not is_api(request):
            return await handler(request)
        clock = asyncio.get_running_loop().time
        give_up_at = clock() + PATIENCE_SECONDS
        hop = _Hop(request, locate, session)
        while True:
            try:
                if (leader := locate()) is None:
                    break
                return await hop.make(leader)
            except RequestError as error:
                return refusal(request, error)
            except NoLeaderError as error:
                if _FORWARDED in request.headers or clock() >= give_up_at:
                    return _unavailable(request, error)
            await asyncio.sleep(_RETRY_SECONDS)
        return await handler(request)

    return forward


class _Hop:
    """One request's way to the leader."""

    def __init__(
        self, request: web.Request, locate: Locate, session: aiohttp.ClientSession
    ) -> None:
        self._request = request
        self._locate = locate
        self._session = session

    async def make(self, leader: Leader) -> web.StreamResponse:
        request = self._request
        if _FORWARDED in request.headers:
            raise NoLeaderError("the replica at the leader's address is a standby")
        if request.secure and leader.certificate is None:
            raise NoLeaderError("the leader serves no TLS, so this request cannot be sent to it")
        body = await read_body(request) if request.body_exists else None
        response = web.StreamResponse()
        try:
            async with self._while_leading(leader), await self._ask(leader, body) as reply:
                if _NOT_LEADING in reply.headers:
                    kind = NoLeaderYetError if NOTICES in reply.headers else NoLeaderError
                    raise kind(f"the replica at {leader.address} is not ready to lead")
                response.set_status(reply.status)
                response.headers.extend(_without_hop_headers(reply.headers))
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    if not await write(request, response, chunk):
                        break
        except _FAILURES as error:
            if not response.prepared:
                raise NoLeaderError(f"the leader at {leader.address} {_fault(error)}") from None
            if request.transport is not None:
                request.transport.abort()  # Half an answer must not pass for a whole one.
        return response

    async def _ask(self, leader: Leader, body: bytes | None) -> aiohttp.ClientResponse:
        request, scheme = self._request, "https" if leader.certificate else "http"
        headers = {
            name: value.encode("ascii", "replace").decode()
            for name in _PASSED_ON
            if (value := request.headers.get(name))
        }
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await self._session.request(
                request.method,
                URL(f"{scheme}://{leader.address}{_target(request)}", encoded=True),
                headers=headers | {_FORWARDED: "true"},
                skip_auto_headers=_PASSED_ON,
                data=body,
                ssl=_pin(leader.certificate) if leader.certificate else True,
                allow_redirects=False,
                auto_decompress=False,
                timeout=_CONNECTING,
            )

    @asynccontextmanager
    async def _while_leading(self, leader: Leader) -> AsyncIterator[None]:
        """Time out once it has been replaced. A paused leader would never end its streams."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            try:
                current = self._locate()
            except NoLeaderError:
                current = leader
            if current is not None and current.identity == leader.identity:
                timer = loop.call_later(_CHECK_SECONDS, check)
            else:
                deadline.reschedule(loop.time())

        async with asyncio.timeout(None) as deadline:
            timer = loop.call_later(_CHECK_SECONDS, check)
            try:
                yield
            finally:
                timer.cancel()


def _target(request: web.Request) -> str:
    """The path and query as they came, but for bytes that should have been escaped."""
    raw = request.rel_url.raw_path_qs.encode(errors="surrogateescape")
    return "".join(chr(byte) if 32 < byte < 127 else f"%{byte:02X}" for byte in raw)


def _without_hop_headers(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict(
        (name, value) for name, value in headers.items() if name.lower() not in _NOT_PASSED_BACK
    )


@lru_cache(maxsize=4)
def _pin(digest: bytes) -> aiohttp.Fingerprint:
    """Connections are pooled by this object's identity."""
    return aiohttp.Fingerprint(digest)


def _fault(error: Exception) -> str:
    if isinstance(error, aiohttp.ServerFingerprintMismatch):
        return "has another certificate than the Lease names"
    return "does not answer" if isinstance(error, TimeoutError) else "cannot be reached"


def _unavailable(request: web.Request, error: NoLeaderError) -> web.Response:
    text, is_starting = f"no leader can answer: {error}", isinstance(error, NoLeaderYetError)
    response = refusal(request, StartingError(text) if is_starting else RequestError(503, text))
    response.headers.update({"Retry-After": "1", _NOT_LEADING: "true"})
    return response
