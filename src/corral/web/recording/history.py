"""The event history: YuniKorn's records, in a ring."""

import asyncio
from collections import deque
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

import msgspec

from corral.model.resources import Amounts
from corral.web.recording.outcomes import Outcome

STREAM_BACKLOG = 20_000
"""Kept for streams however short the history is, since one step can add thousands of records."""


class Subject(IntEnum):
    REQUEST = 1
    APPLICATION = 2
    NODE = 3
    QUEUE = 4
    USER_OR_GROUP = 5


class Change(IntEnum):
    NONE = 0
    SET = 1
    ADD = 2
    REMOVE = 3


class Kind(NamedTuple):
    subject: Subject
    change: Change
    detail: int
    """YuniKorn's code."""
    title: str


class Record(msgspec.Struct, gc=False):
    """Refers only to small shared values, so it is quick to make and keeps no pod alive."""

    kind: Kind
    time: float
    object_id: str
    reference_id: str = ""
    resource: Amounts | None = None
    message: str = ""
    outcome: Outcome | None = None
    """Of an application that has completed. YuniKorn's form of the record leaves it out."""


class History:
    """Records have consecutive IDs from 0."""

    def __init__(self) -> None:
        self.end = 0
        """The ID of the next record."""
        self.capacity = 0
        self._ring: deque[Record] = deque(maxlen=0)
        self._grown: asyncio.Event | None = None

    @property
    def start(self) -> int:
        """The ID of the oldest record in the history."""
        return self.end - min(len(self._ring), self.capacity)

    def resize(self, capacity: int) -> None:
        """Zero keeps nothing."""
        if capacity != self.capacity:
            self.capacity = capacity
            self._ring = deque(self._ring, maxlen=capacity and max(capacity, STREAM_BACKLOG))

    def add(self, *records: Record) -> None:
        self._ring.extend(records)
        self.end += len(records)
        if self._grown is not None:
            self._grown.set()
            self._grown = None

    def read(self, start: int, count: int) -> list[Record] | None:
        """Return up to `count` records from `start` on, or None if that one is gone."""
        behind, kept = max(self.end - start, 0), len(self._ring)
        if behind > kept:
            return None
        if behind > kept // 2:
            return list(islice(self._ring, kept - behind, kept - behind + min(count, behind)))
        return list(islice(reversed(self._ring), max(behind - count, 0), behind))[::-1]

    async def wait_for(self, record_id: int) -> None:
        while self.end <= record_id:
            self._grown = self._grown or asyncio.Event()
            await self._grown.wait()
