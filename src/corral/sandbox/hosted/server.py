"""The two routes of a kubelet that the API server calls for `logs` and `port-forward`.

It reads requests itself, since an HTTP library would not hand the socket over to SPDY.
"""

import asyncio
import time
import zlib
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import parse_qsl, urlsplit

from corral.sandbox.hosted.container import Line
from corral.sandbox.hosted.forwarding import forward_ports
from corral.sandbox.hosted.pods import HostedPod, HostedPods
from corral.sandbox.hosted.spdy import Session

_HEAD_TIMEOUT = 10
_SWITCHING = (
    b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n"
    b"X-Stream-Protocol-Version: portforward.k8s.io\r\n\r\n"
)


async def serve(
    pods: HostedPods, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Answer one request. Whatever the client does ends no more than its own connection."""
    try:
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _HEAD_TIMEOUT)
        await _answer(pods, head.decode("latin-1"), reader, writer)
    except* (OSError, EOFError, ValueError, asyncio.LimitOverrunError, zlib.error):
        pass
    finally:
        writer.close()


async def _answer(
    pods: HostedPods, head: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    _, target, _ = head.split(" ", 2)
    url = urlsplit(target)
    _, route, namespace, name, *_ = url.path.split("/")
    if route not in ("containerLogs", "portForward"):
        _begin(writer, HTTPStatus.BAD_REQUEST, "the sandbox serves only logs and port-forward")
    elif (pod := pods.find(namespace, name)) is None:
        _begin(writer, HTTPStatus.BAD_REQUEST, f"pod {name} is simulated, and runs no command")
    elif route == "containerLogs":
        await _send_log(pod, dict(parse_qsl(url.query)), reader, writer)
    elif "upgrade: spdy/3.1" in head.lower():
        writer.write(_SWITCHING)
        await forward_ports(Session(reader, writer), pod)
    else:
        _begin(writer, HTTPStatus.BAD_REQUEST, "the sandbox forwards ports only over SPDY/3.1")


async def _send_log(
    pod: HostedPod,
    options: dict[str, str],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    container = pod.container
    if "previous" in options and container and container.exit_code is None:
        container = pod.previous
    if container is None:
        cause = "has had no earlier run" if "previous" in options else "has not started yet"
        _begin(writer, HTTPStatus.BAD_REQUEST, f"the container {cause}")
        return
    since = time.time() - float(options.get("sinceSeconds", "inf"))
    if "sinceTime" in options:
        since = datetime.fromisoformat(options["sinceTime"]).timestamp()
    tail = int(options["tailLines"]) if "tailLines" in options else None
    left = int(options.get("limitBytes", 2**62))

    _begin(writer, HTTPStatus.OK)
    async for lines in container.lines(tail=tail, follow="follow" in options):
        if reader.at_eof() or writer.is_closing():
            return
        show = _with_time if "timestamps" in options else lambda line: line[1]
        text = b"".join(show(line) for line in lines if line[0] >= since)
        writer.write(text[:left])
        await writer.drain()
        if (left := left - len(text)) <= 0:
            return


def _with_time(line: Line) -> bytes:
    return f"{datetime.fromtimestamp(line[0], UTC):%Y-%m-%dT%H:%M:%S.%f}000Z ".encode() + line[1]


def _begin(writer: asyncio.StreamWriter, status: HTTPStatus, text: str = "") -> None:
    """Start a reply, whose body ends when the connection does."""
    headers = "Content-Type: text/plain\r\nConnection: close"
    writer.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{headers}\r\n\r\n{text}".encode())
