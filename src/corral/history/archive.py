"""Carries the journal's records to the store, and people's questions.

The store runs in a child process, which can be killed at a deadline and shares no interpreter lock
with the scheduling loop. One task talks to it, a request at a time. Without a database the child
keeps the history in memory, and is not started until somebody asks or much has happened.
"""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec
import structlog
from msgspec.json import encode

from corral.children import Child
from corral.engine.engine import Engine
from corral.history.gaps import Gaps
from corral.history.journal import Journal
from corral.history.location import Location
from corral.history.records import (
    Bill,
    Expire,
    HistoryError,
    ListOpen,
    ListRuns,
    ListUnsummarised,
    Open,
    Owner,
    Query,
    Reply,
    Report,
    Request,
    Run,
    Write,
)

T = TypeVar("T")

TICK_SECONDS = 1.0
LONGEST_DELAY = 5.0
"""While many bindings are in flight, writes are put off for up to this long."""
_BUSY_WRITES = 8
HEARTBEAT_SECONDS = 5.0
"""A pod that is deleted while no replica runs is billed until the last of these."""
REQUEST_SECONDS = 60.0
QUESTION_SECONDS = 25.0
STOP_SECONDS = 2.0
LONGEST_RETRY = 10.0
MAX_QUESTIONS = 8
PODS_IN_MEMORY = 50_000
EARLIER_RUNS = 1000
_LAZY_BACKLOG = 5000
"""Without a database or a question, the child gets no records until so many wait."""
_BUSY_PATIENCE, _IDLE_PATIENCE = 300.0, 2.0
"""How long a pod waits before it is recorded as waiting, with and without such a rush."""
_LONGEST_ANSWER = 1 << 28
"""In bytes. It is more than a report of the most rows with the longest names."""
_SWEEP_SECONDS = 3600.0
_EXPIRE_SECONDS = 60.0

log = structlog.get_logger()


class Archive:
    def __init__(
        self,
        journal: Journal,
        engine: Engine,
        clock: Callable[[], float],
        location: Location,
    ) -> None:
        self.location = location
        self.trouble: str | None = None
        """Why nothing can be written at the moment."""
        self.earlier_runs: list[Run] = []
        """Those that had finished when this replica began to lead, the latest first."""
        self.on_unsummarised: Callable[[list[tuple[Owner, Bill]]], None] = lambda bills: None
        self._has_written = False
        self._journal, self._engine, self._clock = journal, engine, clock
        self._child: Child | None = None
        self._began = clock()
        self._leading_since: float | None = None
        self._unsent: Write | None = None
        self._questions: deque[tuple[Query, asyncio.Future[Report]]] = deque()
        self._wake = asyncio.Event()
        self.gaps = Gaps(journal, clock, self._wake.set)
        self._is_stopping = False
        self._dropped_at_sweep = 0
        # These follow the process's own clock, even if the engine's is simulated.
        self._written_at = self._swept_at = self._expired_at = self._retry_at = -float("inf")
        self._pause = 0.0

    @property
    def is_durable(self) -> bool:
        return bool(self.location.url)

    @property
    def backlog(self) -> int:
        return self._journal.backlog + (len(self._unsent.pods) if self._unsent else 0)

    async def report(self, query: Query) -> Report:
        """Answer from everything that has happened so far. Raises `HistoryError`."""
        if not self._engine.ready:
            raise HistoryError("the scheduler is still reading the cluster")
        if len(self._questions) >= MAX_QUESTIONS:
            raise HistoryError("too many reports are being made; try again shortly")
        question = (query, asyncio.get_running_loop().create_future())
        self._questions.append(question)
        self._wake.set()
        try:
            async with asyncio.timeout(QUESTION_SECONDS):
                report: Report = await question[1]
        except TimeoutError:
            raise HistoryError(self.trouble or "the history is busy; try again shortly") from None
        finally:
            with suppress(ValueError):
                self._questions.remove(question)
        report.durable, report.dropped = self.is_durable, self._journal.dropped
        return report

    async def run(self) -> None:
        """Run until cancelled, and then spend a moment on what is not written yet."""
        try:
            async with asyncio.TaskGroup() as group:
                work = group.create_task(self._work(), name="keep the history")
                group.create_task(self.gaps.run(), name="fill the history's gaps")
                try:
                    await asyncio.Event().wait()
                finally:
                    self._is_stopping = True
                    self._wake.set()
                    if self.is_durable and self._engine.ready:
                        await asyncio.wait([work], timeout=STOP_SECONDS)
                        if self.backlog:
                            log.warning("stopping with history unwritten", records=self.backlog)
        finally:
            self._close_child()

    async def _work(self) -> None:
        while True:
            is_last = self._is_stopping
            self._wake.clear()
            if self._engine.ready:
                await self._turn()
            else:
                self._journal.stand_by(self._clock())
            if is_last:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK_SECONDS):
                    await self._wake.wait()

    async def _turn(self) -> None:
        journal, now = self._journal, self._clock()
        if self._leading_since is None:
            # Starting the child takes a second of CPU, which a new leader's backlog needs more.
            self._leading_since, self._written_at = now, time.monotonic()
        is_wanted = bool(self._questions) or self._is_stopping
        is_busy = self._engine.view.writes_in_flight >= _BUSY_WRITES
        patience = _BUSY_PATIENCE if is_busy else _IDLE_PATIENCE
        journal.gather(now, patience=0 if is_wanted else patience)
        if not (is_wanted or self._is_due(is_busy=is_busy)):
            return
        try:
            filled = self.gaps.filled
            await self._write_backlog()
            if self.trouble:
                log.info("the history is being written again", dropped=journal.dropped)
            self.trouble, self._pause = None, 0.0
            if self.gaps.are_open or self.gaps.filled != filled:
                return  # Corrections are to come, or have yet to be written.
            while self._questions:
                query, answer = self._questions.popleft()
                try:
                    report = await self._ask(query, Report)
                except HistoryError:
                    self._questions.appendleft((query, answer))
                    raise
                if not answer.done():
                    answer.set_result(report)
            if not self._is_stopping:
                await self._catch_up()
                await self._expire()
        except HistoryError as error:
            self._note_failure(str(error))

    def _is_due(self, *, is_busy: bool) -> bool:
        now = time.monotonic()
        if now < self._retry_at:
            return False
        if not self.is_durable:
            return self.backlog >= (5 if is_busy else 1) * _LAZY_BACKLOG
        if self.backlog:
            return not is_busy or now >= self._written_at + LONGEST_DELAY
        pause = HEARTBEAT_SECONDS if self._engine.view.root.used else _EXPIRE_SECONDS
        return self.trouble is not None or now >= self._written_at + pause

    async def _write_backlog(self) -> None:
        """Write what there is now. What arrives meanwhile may have to wait for the next turn."""
        journal, gaps = self._journal, self.gaps
        if self._unsent is not None:
            await self._send_unsent()
        if self._swept_at < time.monotonic() - _SWEEP_SECONDS or (
            journal.dropped > self._dropped_at_sweep
        ):
            await self._sweep()
        left = journal.backlog
        while True:
            gaps.notice()
            self._unsent = write = journal.take(self._clock())
            is_drained, self._has_written = write.is_all, True
            write.is_all &= gaps.is_current  # Or pods may have ended, unknown to us.
            write.version = gaps.version
            await self._send_unsent()
            left -= len(write.pods) + len(write.vanished) + len(write.objects)
            if is_drained or (left <= 0 and not self._is_stopping):
                break
        self._written_at = time.monotonic()

    async def _send_unsent(self) -> None:
        """After a failure the same batch goes again. If it did land, that changes nothing."""
        assert self._unsent is not None
        await self._ask(self._unsent, type(None))
        self._unsent = None

    async def _sweep(self) -> None:
        """Find what the database takes to exist, and has gone while nobody was recording."""
        journal, after = self._journal, ""
        dropped, gone = journal.dropped, []
        while True:
            stored = await self._ask(ListOpen(self._clock(), after), Open)
            gone += journal.unaccounted(stored.pods)
            journal.surroundings.reconcile(stored.objects, self._clock())
            if not stored.pods:
                break
            after = stored.pods[-1][2]
        if stored.version and not self._has_written:  # It is the last leader's.
            self.gaps.open(str(stored.version), journal.unaccounted(gone))
        journal.note_vanished(uid for _, _, uid in journal.unaccounted(gone))
        self._swept_at, self._dropped_at_sweep = time.monotonic(), dropped

    async def _catch_up(self) -> None:
        """Once, fetch what earlier leaders finished, and what they did not live to bill."""
        if (billed := self._journal.billed) is None or self._leading_since is None:
            return
        runs = await self._ask(ListRuns(self._leading_since, EARLIER_RUNS), list[Run])
        unbilled = ListUnsummarised(self._leading_since, list(billed))
        self.on_unsummarised(await self._ask(unbilled, list[tuple[Owner, Bill]]))
        self.earlier_runs, self._journal.billed = runs, None

    async def _expire(self) -> None:
        """Delete one batch of old records. While there are more, the next write goes on."""
        if not self.is_durable or time.monotonic() >= self._expired_at + _EXPIRE_SECONDS:
            most = None if self.is_durable else PODS_IN_MEMORY
            if not await self._ask(Expire(self._clock(), self.location.retention, most), bool):
                self._expired_at = time.monotonic()

    def _note_failure(self, cause: str) -> None:
        if cause != self.trouble:
            log.error(cause, waiting=self.backlog)
        self.trouble = cause
        self._pause = min(2 * self._pause or TICK_SECONDS, LONGEST_RETRY)
        self._retry_at = time.monotonic() + self._pause
        while self._questions:
            if not (answer := self._questions.popleft()[1]).done():
                answer.set_exception(HistoryError(cause))

    async def _ask(self, request: Request, kind: type[T]) -> T:
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                if self._child is None:
                    argv = [sys.executable, "-P", "-m", "corral.history.store.worker"]
                    self._child = Child(argv, most_output=_LONGEST_ANSWER)
                    # Not an argument, since anybody on the machine can read those.
                    await self._child.ask(encode([self.location.url, self._began]))
                reply = msgspec.json.decode(await self._child.ask(encode(request)), type=Reply)
        except (OSError, msgspec.DecodeError) as error:
            self._close_child()
            is_late = isinstance(error, TimeoutError)
            cause = f"no answer in {REQUEST_SECONDS:g} seconds" if is_late else str(error)
            title, cause = self.location.title, self.location.scrub(cause)
            raise HistoryError(f"cannot use the history in {title}: {cause}") from None
        if reply.error:
            raise HistoryError(reply.error)
        return msgspec.json.decode(reply.value, type=kind)

    def _close_child(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None
            if not self.is_durable:
                self._began = self._clock()
