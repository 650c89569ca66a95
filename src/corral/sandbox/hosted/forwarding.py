"""Carries the connections of `kubectl port-forward` to a pod's address."""

import asyncio
import time
from contextlib import suppress

from corral.sandbox.hosted.container import POLL_SECONDS
from corral.sandbox.hosted.pods import HostedPod
from corral.sandbox.hosted.spdy import Session, Stream

_START_UP_SECONDS = 15
_CONNECT_TIMEOUT = 10
_CHUNK = 2**16


async def forward_ports(session: Session, pod: HostedPod) -> None:
    """Serve until the client leaves or the pod ends, which raises `EOFError` in a group."""

    async def end_with_the_pod() -> None:
        await pod.has_ended.wait()
        raise EOFError

    # For each connection the client opens a stream for errors, and then one for data.
    error_streams: dict[str | None, Stream] = {}
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(end_with_the_pod())
        async for stream in session.streams():
            request = stream.headers.get("requestid")
            if stream.headers.get("streamtype") == "error":
                error_streams[request] = stream
            elif errors := error_streams.pop(request, None):
                tasks.create_task(_forward(session, pod, stream, errors))


async def _forward(session: Session, pod: HostedPod, data: Stream, errors: Stream) -> None:
    port = data.headers.get("port", "")
    try:
        reader, writer = await _connect(pod, int(port))
    except (OSError, ValueError, OverflowError) as error:
        cause = f"cannot reach {pod.address}:{port}: {error}. The command must listen on $POD_IP"
        await session.write(errors, cause.encode())
    else:
        try:
            await _relay(session, data, reader, writer)
        finally:
            writer.transport.abort()
    await session.close(data)
    await session.close(errors)


async def _connect(pod: HostedPod, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """With no probes a pod is ready at once, so give a new command time to begin listening."""
    while True:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                return await asyncio.open_connection(pod.address, port)
        except ConnectionRefusedError:
            if pod.container and time.time() > pod.container.started + _START_UP_SECONDS:
                raise
            await asyncio.sleep(POLL_SECONDS)


async def _relay(
    session: Session, data: Stream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Return once the pod has said all, or the client has given the stream up."""

    async def upload() -> None:
        # It reads on after the pod has hung up, or the session would wait for room in the queue.
        while chunk := await data.incoming.get():
            if not writer.is_closing():
                with suppress(OSError):
                    writer.write(chunk)
                    await writer.drain()
        if not writer.is_closing():
            with suppress(OSError):
                writer.write_eof()

    async def download() -> None:
        with suppress(OSError):
            while chunk := await reader.read(_CHUNK):
                await session.write(data, chunk)

    async with asyncio.TaskGroup() as tasks:
        endings = tasks.create_task(download()), tasks.create_task(data.is_reset.wait())
        uploading = tasks.create_task(upload())
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        for task in (*endings, uploading):
            task.cancel()
