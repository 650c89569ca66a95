"""A request's body, within a size and a time."""

import asyncio

from aiohttp import web

from corral.web.replies import RequestError

MAX_BODY = 4 * 2**20
"""Give it to the application, as its `client_max_size`."""
UPLOAD_SECONDS = 30.0


async def read_body(request: web.Request) -> bytes:
    """Raises `RequestError`. A second call gives the same bytes."""
    too_large = RequestError(413, f"the body is larger than {MAX_BODY // 2**20} MiB")
    if (request.content_length or 0) > MAX_BODY:
        raise too_large
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except TimeoutError:
        raise RequestError(408, f"the body did not arrive within {UPLOAD_SECONDS:g} s") from None
    except web.RequestPayloadError:
        raise RequestError(400, "the body is cut short, or wrongly encoded") from None
