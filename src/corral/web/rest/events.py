"""The event history, in batches and as a stream.

A stream has no queue of its own, only a position in the history, so the scheduler does the same
work whether a reader is fast, slow or absent. Readers take turns, one in each turn of the loop.
"""

import asyncio
from datetime import UTC, datetime
from uuid import UUID

from aiohttp import web

from corral.web.context import Context, context_of
from corral.web.recording.history import STREAM_BACKLOG, Record
from corral.web.replies import (
    RequestError,
    Streamed,
    encode,
    error_body,
    headers_for,
    send_json,
    unsigned,
    write,
)
from corral.web.rest.paths import Json, present
from corral.web.units import nanoseconds, resource_name

routes = web.RouteTableDef()

WRITE_SECONDS = 5.0
MAX_MESSAGE_BYTES = 1024
_RECORDS_PER_TURN = 1000
_GATHER_SECONDS = 0.05


@routes.get("/ws/v1/events/batch")
async def batch(request: web.Request) -> web.StreamResponse:
    """`count` records from the ID `start`; null if that is out of range."""
    context = _tracking(request)
    history, most = context.recorder.history, context.view.options.event_batch_size
    start, count = unsigned(request, "start", history.start), unsigned(request, "count", most)
    if not count:
        raise RequestError(400, "count must be at least 1")
    records = history.read(start, min(count, most)) if start >= history.start else None
    shown = Streamed(
        InstanceUUID=_instance(context),
        LowestID=history.start,
        HighestID=max(history.end - 1, 0),
        EventRecords=map(render, records) if records else None,
    )
    return await send_json(request, shown)


@routes.get("/ws/v1/events/stream")
async def stream(request: web.Request) -> web.StreamResponse:
    """`InstanceUUID`, `count` past records and then new ones, a JSON object to a line."""
    context, address = _tracking(request), request.remote or ""
    history, streams, options = context.recorder.history, context.streams, context.view.options
    position = max(history.start, history.end - unsigned(request, "count", 0))
    addresses = [each for each, _ in streams.readers.values()]
    if (
        len(addresses) >= options.max_event_streams
        or addresses.count(address) >= options.max_event_streams_per_host
    ):
        raise RequestError(503, "Too many streaming connections")
    response, reader = web.StreamResponse(headers=headers_for(request)), object()
    streams.readers[reader] = (address, context.clock())
    try:
        await response.prepare(request)
        lines = [encode({"InstanceUUID": _instance(context)}) + b"\n"]
        while await write(request, response, b"".join(lines), WRITE_SECONDS):
            if position == history.end:
                await history.wait_for(position)
                await asyncio.sleep(_GATHER_SECONDS)
            async with streams.turn:
                lines = _lines(context, position)
                await asyncio.sleep(0)
            if not lines:
                last = error_body(200, "The stream fell behind the event history") + b"\n"
                await write(request, response, last, WRITE_SECONDS)
                break
            position += len(lines)
    finally:
        del streams.readers[reader]
        if not streams.readers:
            streams.lines.clear()
    return response


def render(record: Record) -> Json:
    subject, change, detail, _ = record.kind
    amounts = record.resource or {}
    values = {resource_name(name): {"value": n} if n else {} for name, n in amounts.items()}
    shown = present(
        {
            "type": subject,
            "objectID": record.object_id,
            "message": record.message and _shortened(record.message),
            "timestampNano": nanoseconds(record.time),
            "eventChangeType": change,
            "eventChangeDetail": detail,
            "referenceID": record.reference_id,
        }
    )
    shown["resource"] = {"resources": values} if values else {}
    return shown


def render_streams(context: Context) -> list[Json]:
    return [
        {"Name": address, "CreatedAt": datetime.fromtimestamp(since, UTC)}
        for address, since in context.streams.readers.values()
    ]


def _tracking(request: web.Request) -> Context:
    context = context_of(request)
    if not context.view.options.event_tracking:
        raise RequestError(500, "Event tracking is disabled")
    return context


def _instance(context: Context) -> UUID:
    return UUID(bytes=context.instance, version=4)


def _lines(context: Context, start: int) -> list[bytes]:
    encoded, lines = context.streams.lines, []
    if len(encoded) > STREAM_BACKLOG:
        encoded.clear()
    records = context.recorder.history.read(start, _RECORDS_PER_TURN) or ()
    for number, record in enumerate(records, start):
        if (line := encoded.get(number)) is None:
            line = encoded[number] = encode(render(record)) + b"\n"
        lines.append(line)
    return lines


def _shortened(message: str) -> str:
    encoded = message.encode()
    if len(encoded) <= MAX_MESSAGE_BYTES:
        return message
    return encoded[: MAX_MESSAGE_BYTES - 3].decode(errors="ignore") + "..."
