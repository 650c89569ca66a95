"""A proxy on loopback, in front of the real API server, that fails on demand.

    async with open_proxy(control_plane) as proxy:
        rule = proxy.inject(ResetAfter(), "POST", "/binding$")
        async with open_client(proxy.kubeconfig) as client: ...
        assert rule.hits == 1 and len(proxy.seen("POST", "/binding$")) == 2

A request is matched by its verb and by a regular expression searched in its path and query. The
verb is the HTTP method, except that a watch is "WATCH" and not "GET". The first rule that matches
applies. The proxy speaks plain HTTP, and passes the caller's token on.
"""

import asyncio
import json
import re
import socket
import ssl
import struct
import tempfile
import time
from collections.abc import Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from corral.kube.network import open_session
from corral.sandbox.credentials import write_kubeconfig


@dataclass
class Hang:
    """Hold the request until `rule.release()`, then forward it, even if the caller has left."""


@dataclass
class HangAfter:
    """Forward the request, and hold the answer until `rule.release()`."""


@dataclass
class Delay:
    """Forward the request late, even if the caller has left."""

    seconds: float


@dataclass
class ResetBefore:
    """Reset the connection. The API server never sees the request."""


@dataclass
class ResetAfter:
    """Let the API server carry out the request, then reset the connection."""


@dataclass
class Answer:
    """Answer in the API server's place: with text, with JSON, or by default with a `Status`.

    With `forward`, the API server carries out the request first.
    """

    status: int
    body: str | dict | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    forward: bool = False


@dataclass
class Truncate:
    """Pass on half of the answer, or of a watch's first line, then end it as if all were well."""


def status(code, reason="", causes=()):
    """Build the `Status` object of a failure."""
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": "injected by the proxy",
        "details": {"causes": [{"reason": cause} for cause in causes]},
    }


def error_event(code, reason="", causes=()):
    """Answer a watch with HTTP 200 and a single ERROR event."""
    event = {"type": "ERROR", "object": status(code, reason, causes)}
    return Answer(200, json.dumps(event) + "\n")


@dataclass
class Request:
    verb: str
    target: str  # The path and the query, as sent.
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)
    body: bytes
    at: float  # By `time.monotonic()`.
    status: int | None = None  # The API server's own answer, once it has given one.

    def json(self):
        return json.loads(self.body)

    def matches(self, verb, pattern):
        return verb in (None, self.verb) and re.search(pattern, self.target) is not None


@dataclass(eq=False)
class Rule:
    fault: object
    verb: str | None
    pattern: str
    times: int | None
    hits: int = 0
    released: asyncio.Event = field(default_factory=asyncio.Event)

    def release(self):
        """Stop matching, and let go of what this rule holds."""
        self.released.set()

    def applies_to(self, request):
        spent = self.released.is_set() or self.hits == self.times
        return not spent and request.matches(self.verb, self.pattern)


@dataclass(eq=False)
class _Watch:
    request: Request
    transport: asyncio.Transport
    silent: bool = False


class Proxy:
    def __init__(self, upstream, send_upstream, server, kubeconfig):
        self.server = server
        self.kubeconfig = kubeconfig
        self.requests = []
        self.writes_in_flight = 0
        self._arrivals = []
        self._upstream = upstream
        self._send_upstream = send_upstream
        self._rules = []
        self._watches = set()
        self._handlers = set()

    def inject(self, fault, verb=None, pattern="", *, times=1):
        """Apply a fault to the next `times` matching requests, or to all if that is None."""
        self._rules.append(rule := Rule(fault, verb, pattern, times))
        return rule

    def heal(self):
        """Release every rule."""
        while self._rules:
            self._rules.pop().release()

    def seen(self, verb=None, pattern=""):
        """Return the matching requests so far, in order of arrival."""
        return [request for request in self.requests if request.matches(verb, pattern)]

    async def next_request(self, verb=None, pattern=""):
        """Wait for a matching request to arrive, and return it before it has been answered."""
        self._arrivals.append(arrivals := asyncio.Queue())
        try:
            while not (request := await arrivals.get()).matches(verb, pattern):
                pass
        finally:
            self._arrivals.remove(arrivals)
        return request

    def silence_watches(self, pattern=""):
        """Make open watches look half-open: no more data, and no end. Returns how many."""
        watches = self._open_watches(pattern)
        for watch in watches:
            watch.silent = True
        return len(watches)

    def drop_watches(self, pattern="", *, only_silent=False):
        """Reset open watches. Returns how many."""
        watches = [it for it in self._open_watches(pattern) if it.silent or not only_silent]
        for watch in watches:
            _reset(watch.transport)
        return len(watches)

    def _open_watches(self, pattern):
        return [
            watch
            for watch in self._watches
            if watch.request.matches("WATCH", pattern) and not watch.transport.is_closing()
        ]

    async def _serve(self, incoming):
        self._handlers.add(task := asyncio.current_task())
        task.add_done_callback(self._handlers.discard)
        transport = incoming.transport
        is_write = incoming.method != "GET"
        self.writes_in_flight += is_write
        try:
            with suppress(aiohttp.ClientError, ConnectionError):  # Either side went away.
                if (response := await self._respond(incoming, transport)) is not None:
                    return response
        finally:
            self.writes_in_flight -= is_write
        _reset(transport)
        return web.Response()

    async def _respond(self, incoming, transport):
        """Return the response, or None to reset the connection."""
        request = Request(
            "WATCH" if incoming.query.get("watch") in ("true", "1") else incoming.method,
            incoming.raw_path,
            incoming.path,
            dict(incoming.query),
            incoming.headers,
            await incoming.content.read(),
            time.monotonic(),
        )
        self.requests.append(request)
        for arrivals in self._arrivals:
            arrivals.put_nowait(request)
        fault = None
        if rule := next((rule for rule in self._rules if rule.applies_to(request)), None):
            rule.hits += 1
            fault = rule.fault

        match fault:
            case ResetBefore():
                return None
            case Answer(forward=False):
                return _canned(fault)
            case Hang():
                await rule.released.wait()
            case Delay(seconds):
                await asyncio.sleep(seconds)

        async with self._send_upstream(
            incoming.method,
            URL(self._upstream + request.target, encoded=True),
            data=request.body or None,
            headers=[(name, value) for name, value in request.headers.items() if name not in _OWN],
        ) as reply:
            request.status = reply.status
            streaming = request.verb == "WATCH" and reply.ok
            body = b"" if streaming else await reply.read()
            match fault:
                case ResetAfter():
                    return None
                case Answer():
                    return _canned(fault)
                case HangAfter():
                    await rule.released.wait()
                case Truncate():
                    body = await reply.content.readany() if streaming else body
                    body = body.partition(b"\n")[0]
                    body, streaming = body[: len(body) // 2], False
            headers = {name: reply.headers[name] for name in _PASSED if name in reply.headers}
            if streaming:
                return await self._relay(incoming, _Watch(request, transport), reply, headers)
            return web.Response(status=reply.status, body=body, headers=headers)

    async def _relay(self, incoming, watch, reply, headers):
        response = web.StreamResponse(headers=headers)
        self._watches.add(watch)
        try:
            await response.prepare(incoming)
            async for chunk in reply.content.iter_any():
                if not watch.silent:
                    await response.write(chunk)
            if watch.silent:
                await asyncio.Event().wait()
        finally:
            self._watches.discard(watch)
        return response


_OWN = ("Host", "Content-Length", "Transfer-Encoding", "Connection", "Accept-Encoding")
_PASSED = ("Content-Type", "Retry-After")


def _canned(answer):
    body = status(answer.status) if answer.body is None else answer.body
    if isinstance(body, str):
        return web.Response(status=answer.status, text=body, headers=answer.headers)
    return web.json_response(body, status=answer.status, headers=answer.headers)


def _reset(transport):
    if transport is not None and not transport.is_closing():
        no_linger = struct.pack("ii", 1, 0)
        transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, no_linger
        )
        transport.abort()


@asynccontextmanager
async def open_proxy(control_plane, *, token=None):
    """Run a `Proxy` for the block. Its kubeconfig holds `token`, or else the administrator's."""
    tls = ssl.create_default_context(cafile=control_plane.ca_file)
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as sock:
        address = f"http://127.0.0.1:{sock.getsockname()[1]}"
        kubeconfig = write_kubeconfig(
            Path(folder, "kubeconfig"),
            server=address,
            ca_file=control_plane.ca_file,
            token=token or control_plane.token,
        )
        # A plain session would keep its sockets until the server has answered TLS's farewell.
        async with open_session() as session:
            send = partial(session.request, ssl=tls)
            proxy = Proxy(control_plane.server, send, address, kubeconfig)
            server = web.Server(proxy._serve, access_log=None)
            listener = await asyncio.get_running_loop().create_server(
                server, sock=sock.dup(), backlog=1024
            )
            try:
                yield proxy
            finally:
                listener.close()
                await asyncio.sleep(0)  # Let a connection that was just accepted register.
                for connection in server.connections:
                    _reset(connection.transport)
                for handler in proxy._handlers:
                    handler.cancel()
                await asyncio.gather(*proxy._handlers, return_exceptions=True)
                await server.shutdown(timeout=1)
