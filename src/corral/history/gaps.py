"""Finds the true ends of pods that were deleted while no watch of ours was open.

That can take half a minute, and a scheduler may not live so long. So such a pod is written at once
as vanished, ending when it was last seen, and is corrected if its last version is found.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Protocol

import structlog

from corral.history.journal import BATCH_SIZE, Journal
from corral.model.pods import Pod

MAX_OPEN = 16

log = structlog.get_logger()

_Name = tuple[str, str, str]
"""A namespace, a name and a uid."""


class Hindsight(Protocol):
    """A way to the pods' changes that no watch of ours saw."""

    @property
    def version(self) -> str | None: ...

    @property
    def gap(self) -> tuple[str, float] | None: ...

    def close_gap(self) -> None: ...

    async def deleted_since(self, version: str) -> tuple[list[Pod], bool]: ...

    async def last_versions(self, version: str, pods: Iterable[_Name]) -> list[Pod]: ...


class Gaps:
    def __init__(
        self, journal: Journal, clock: Callable[[], float], on_filled: Callable[[], None]
    ) -> None:
        self.hindsight: Hindsight | None = None
        self.filled = 0
        self._journal, self._clock, self._on_filled = journal, clock, on_filled
        self._open: deque[tuple[str, list[_Name]]] = deque()
        """The version at which each began, and the pods that are known to have gone in it."""
        self._missed: list[_Name] = []
        self._has_work = asyncio.Event()

    @property
    def are_open(self) -> bool:
        return bool(self._open)

    @property
    def is_current(self) -> bool:
        return self.hindsight is None or self.hindsight.version is not None

    @property
    def version(self) -> int | None:
        """A version of the pods up to which the journal has had every change."""
        version = self.hindsight.version if self.hindsight and not self._open else None
        return int(version) if version and version.isdecimal() else None

    def open(self, version: str, missed: list[_Name]) -> None:
        if self.hindsight is not None and len(self._open) < MAX_OPEN:
            self._open.append((version, missed))
            self._has_work.set()

    def notice(self) -> None:
        """Follow a list that has taken a watch's place, before its departures are written."""
        if self.hindsight is None or (gap := self.hindsight.gap) is None:
            return
        version, since = gap
        self._missed += self._journal.cut_short(since)
        if self.is_current:  # The list is over.
            self.hindsight.close_gap()
            self.open(version, self._missed)
            self._missed = []

    async def run(self) -> None:
        while await self._has_work.wait():
            while self._open and self.hindsight:
                await self._fill(self.hindsight, *self._open[0])
                self._open.popleft()
                self.filled += 1
            self._has_work.clear()
            self._on_filled()

    async def _fill(self, hindsight: Hindsight, version: str, missed: list[_Name]) -> None:
        pods, is_all = await hindsight.deleted_since(version)
        await self._amend(pods)
        found = {pod.uid for pod in pods}
        if not is_all and (missed := [it for it in missed if it[2] not in found]):
            await self._amend(pods := await hindsight.last_versions(version, missed))
            if unknown := len(missed) - len(pods):
                log.info("pods were deleted unseen, and are billed until last seen", pods=unknown)

    async def _amend(self, pods: list[Pod]) -> None:
        for count, pod in enumerate(pods, 1):
            self._journal.amend(pod, self._clock())
            if count % BATCH_SIZE == 0:
                await asyncio.sleep(0)
