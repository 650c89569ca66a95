"""One page of very many things, with no index to keep up and no long turn of the loop.

A request takes a list of references, which is quick, and sifts it a slice at a time. So the
scheduling step pays nothing for the API. A cursor is the last sort key of a page, and keys never
change: whatever comes or goes between two pages, nothing is repeated and nothing that stayed is
skipped.
"""

import base64
from collections.abc import AsyncIterator, Callable, Sequence
from heapq import nsmallest
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from corral.web.pacing import Pacer
from corral.web.replies import RequestError

T = TypeVar("T")

SLICE = 2000

Sieve = Callable[[list[T]], list[T]]
"""Filters a whole slice, since a call for each item would cost more than the test."""


async def slices(items: list[T]) -> AsyncIterator[list[T]]:
    pacer = Pacer()
    for start in range(0, len(items), SLICE):
        yield items[start : start + SLICE]
        await pacer.breathe()


async def sift(items: list[T], sieve: Sieve[T]) -> list[T]:
    return [item async for part in slices(items) for item in sieve(part)]


class Selection(NamedTuple, Generic[T]):
    items: list[T]
    total: int
    next: str | None


async def select(
    items: list[T],
    sieves: Sequence[Sieve[T]] = (),
    *,
    key: Callable[[T], Any],
    key_type: object,
    cursor: str,
    limit: int,
) -> Selection[T]:
    """Return the first items after `cursor`. It is fastest if they are roughly in order."""
    after = _decode(cursor, key_type) if cursor else None
    best: list[T] = []
    total = 0
    async for part in slices(items):
        for sieve in sieves:
            part = sieve(part)
        total += len(part)
        if part and len(best) > limit and min(map(key, part)) > key(best[-1]):
            continue
        if after is not None:
            part = [item for item in part if key(item) > after]
        best = nsmallest(limit + 1, best + part, key=key)
    following = _encode(key(best[limit - 1])) if len(best) > limit else None
    return Selection(best[:limit], total, following)


def _encode(key: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(key)).decode().rstrip("=")


def _decode(cursor: str, key_type: object) -> Any:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=key_type)
    except (ValueError, msgspec.DecodeError):
        raise RequestError(400, "cursor must be the `next` of an earlier page") from None
