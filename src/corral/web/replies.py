"""JSON, errors and gzip, as YuniKorn sends them, without holding up the event loop.

A reply is a sequence of pieces. They are made one at a time, with a turn of the loop whenever a
slice of time is spent, and a long reply leaves as it is made. So it costs little memory, but is
not a picture of one instant: a generator must work from a list that it took beforehand, and skip
what has gone since.
"""

import asyncio
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from aiohttp import web

from corral.web.api.replies.common import NOTICES
from corral.web.pacing import Pacer

JSON = "application/json; charset=UTF-8"
NOTICE_KINDS = web.RequestKey("notices", str)
GZIP_FROM = 1400
WRITE_SECONDS = 30.0
_CHUNK = 65536
_NUMBER = re.compile(r"[0-9]{1,20}")
_GZIP = re.compile(r"(?:^|,)\s*gzip\s*(?:$|,|;(?!\s*q=0(?:\.0*)?\s*(?:$|,)))", re.IGNORECASE)

encode = msgspec.json.Encoder().encode


class RequestError(Exception):
    """Raise it in a handler to answer with YuniKorn's error body."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


class StartingError(RequestError):
    """Any answer now would be only part of the truth."""

    def __init__(self, message: str) -> None:
        super().__init__(503, message)


class Streamed(dict[str, Any]):
    """A JSON object whose values may be iterators, or further such objects."""


def error_body(status: int, message: str) -> bytes:
    # yunikorn-web reads the capitalised names, and everything else the others.
    plain = {"status_code": status, "message": message, "description": message}
    return encode(plain | {"StatusCode": status, "Message": message, "Description": message})


def headers_for(request: web.Request, content_type: str = JSON) -> dict[str, str]:
    methods = "OPTIONS, POST" if request.method == "POST" else "GET, OPTIONS"
    return {
        **({NOTICES: kinds} if (kinds := request.get(NOTICE_KINDS)) else {}),
        "Content-Type": content_type,
        "Access-Control-Allow-Origin": "*",
        "Access-Control-Allow-Methods": methods,
        "Access-Control-Allow-Headers": "X-Requested-With,Content-Type,Accept,Origin",
    }


def accepts_gzip(request: web.Request) -> bool:
    return _GZIP.search(request.headers.get("Accept-Encoding", "")) is not None


def refusal(request: web.Request, error: RequestError) -> web.Response:
    if isinstance(error, StartingError):
        request[NOTICE_KINDS] = "starting"
    body = error_body(error.status, error.message)
    return web.Response(status=error.status, body=body, headers=headers_for(request))


def unsigned(request: web.Request, name: str, default: int) -> int:
    """Read a query parameter, or refuse the request."""
    text = request.query.get(name)
    if not text:
        return default
    if not _NUMBER.fullmatch(text) or int(text) >= 2**64:
        raise RequestError(400, f"{name} must be a whole number from 0, not {text[:40]!r}")
    return int(text)


async def send_json(
    request: web.Request, value: object, *, indented: bool = False
) -> web.StreamResponse:
    """An iterator becomes an array, rendered item by item. Items that are None are left out."""
    return await send(request, _pieces(value, b"\n" if indented else b""))


async def send(
    request: web.Request, pieces: Iterable[bytes], content_type: str = JSON
) -> web.StreamResponse:
    headers = headers_for(request, content_type) | {"Vary": "Accept-Encoding"}
    may_gzip = accepts_gzip(request)
    gzipped = headers | {"Content-Encoding": "gzip"}
    pacer, buffer = Pacer(), bytearray()
    response, packer = None, None
    for piece in pieces:
        buffer += piece
        while len(buffer) >= _CHUNK:
            if response is None:
                response = web.StreamResponse(headers=gzipped if may_gzip else headers)
                packer = zlib.compressobj(1, wbits=31) if may_gzip else None
                await response.prepare(request)
            chunk = bytes(buffer[:_CHUNK])
            del buffer[:_CHUNK]
            if not await write(request, response, packer.compress(chunk) if packer else chunk):
                return response
            await pacer.breathe()
        await pacer.breathe()
    rest = bytes(buffer)
    if response is not None:
        await write(request, response, packer.compress(rest) + packer.flush() if packer else rest)
        return response
    if may_gzip and len(rest) >= GZIP_FROM:
        return web.Response(body=zlib.compress(rest, 1, wbits=31), headers=gzipped)
    return web.Response(body=rest, headers=headers)


async def write(
    request: web.Request, response: web.StreamResponse, data: bytes, timeout: float = WRITE_SECONDS
) -> bool:
    """Return whether the reader is still there. One that takes too long is disconnected."""
    try:
        async with asyncio.timeout(timeout):
            await response.write(data)
    except (TimeoutError, ConnectionError):
        if request.transport is not None:
            request.transport.abort()
        return False
    return True


def _pieces(value: object, margin: bytes) -> Iterator[bytes]:
    inner = margin and margin + b"  "
    separator = b""
    if isinstance(value, Streamed):
        yield b"{"
        for key, member in value.items():
            yield separator + inner + encode(key) + (b": " if margin else b":")
            yield from _pieces(member, inner)
            separator = b","
        yield (separator and margin) + b"}"
    elif isinstance(value, Iterator):
        yield b"["
        for item in value:
            yield b"" if item is None else separator + inner
            if item is not None:
                yield from _pieces(item, inner)
                separator = b","
        yield (separator and margin) + b"]"
    elif margin:
        yield msgspec.json.format(encode(value), indent=2).replace(b"\n", margin)
    else:
        yield encode(value)
