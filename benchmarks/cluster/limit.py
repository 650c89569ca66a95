"""The limit: `python limit.py PLAN` posts ready-made bindings, 64 at a time, and decides nothing.

It writes to bare sockets, with neither Corral's code nor an HTTP client, so that a slow client
cannot lower the bar.
"""

import asyncio
import json
import signal
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httptools
import uvloop

IN_FLIGHT = 64


class Poster(asyncio.Protocol):
    """Sends the next request as soon as the last one is answered, until none is left."""

    def __init__(self, requests: Iterator[bytes]) -> None:
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._requests = requests
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._send_next()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) == 201:
            self._send_next()
        else:
            self.done.set_exception(OSError(f"the API server answered a binding with {status}"))

    def connection_lost(self, error: Exception | None) -> None:
        if not self.done.done():
            self.done.set_exception(error or OSError("the API server closed a connection"))

    def _send_next(self) -> None:
        if request := next(self._requests, None):
            self._transport.write(request)
        else:
            self.done.set_result(None)


async def bind_all(plan: dict[str, Any]) -> None:
    pods, tls = urlsplit(plan["pods"]), ssl.create_default_context(cafile=plan["ca_file"])

    def request(pod: str, node: str) -> bytes:
        body = json.dumps({"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}})
        return (
            f"POST {pods.path}/{pod}/binding HTTP/1.1\r\nHost: {pods.netloc}\r\n"
            f"Authorization: Bearer {plan['token']}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    async def bind_some() -> None:
        transport, poster = await asyncio.get_running_loop().create_connection(
            lambda: Poster(requests), pods.hostname, pods.port, ssl=tls
        )
        await poster.done
        transport.abort()

    requests = (request(pod, node) for pod, node in plan["bindings"].items())
    async with asyncio.TaskGroup() as group:
        for _ in range(IN_FLIGHT):
            group.create_task(bind_some())


if __name__ == "__main__":
    uvloop.run(bind_all(json.loads(Path(sys.argv[1]).read_text())))
    signal.pause()  # Like a scheduler, stay to be measured.
