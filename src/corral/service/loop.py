"""The loop that carries events to the engine, and its actions to the world.

A step applies a batch of events, lets the engine decide and starts what it ordered. Steps are
synchronous, so no other task ever sees the engine halfway through one. Between steps the loop
yields, and with nothing to do it sleeps until an event arrives or the engine's deadline is due.

Whoever delivers events waits while the inbox is full. Answers to actions never wait: the engine
caps the actions in flight, and holding their answers back would only slow it down.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Protocol

from corral.engine.actions import Action, BindPod, PostEvent, ResolveGroups, SetStatus, Write
from corral.engine.events import Event, GroupsResolved, Outcome, WriteFinished
from corral.service.write_log import WriteLog, is_failure
from corral.web.recording.figures import Vitals

INBOX_SIZE = 4096
BATCH_SIZE = 256
_TIMER_RESOLUTION = 0.001  # A shorter timer would fire at once, and spin.


class Decider(Protocol):
    """What the loop needs of the engine."""

    @property
    def ready(self) -> bool: ...

    @property
    def deadline(self) -> float | None: ...

    def apply(self, events: Iterable[Event], now: float) -> None: ...

    def decide(self, now: float) -> list[Action]: ...


class World(Protocol):
    """Where actions go. A failure is an answer; an exception ends the loop."""

    async def write(self, write: Write) -> WriteFinished: ...

    async def resolve_groups(self, user: str) -> GroupsResolved: ...

    def post(self, event: PostEvent) -> None: ...

    def hold_events(self, held: bool) -> None:
        """Keep posted events back, or let them go again. They would compete with bindings."""


class Clock:
    """Unix time that follows the system's clock forwards, and ignores its steps back."""

    def __init__(self) -> None:
        self._offset = float("-inf")

    def __call__(self) -> float:
        wall, steady = time.time(), time.monotonic()
        self._offset = max(self._offset, wall - steady)
        return steady + self._offset


class Loop:
    """Drives one engine. Until it has a world to act on, it applies events and decides nothing."""

    def __init__(
        self,
        engine: Decider,
        clock: Callable[[], float] | None = None,
        vitals: Vitals | None = None,
    ) -> None:
        self.ready = asyncio.Event()
        """Set once the engine is ready."""
        self._engine = engine
        self._clock = clock or Clock()
        self._vitals = vitals or Vitals()
        self._world: World | None = None
        self._inbox: deque[Event] = deque()
        self._has_room = asyncio.Event()
        self._has_work = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at: float | None = None
        self._bindings = 0  # In flight.
        self._writes = 0  # Likewise, of every kind that `_matters_later`.
        self._answered = asyncio.Event()
        self._doubted_at = -math.inf  # When such a write last ended with its outcome unknown.
        self._holding = False
        self._write_log = WriteLog()

    def act_on(self, world: World) -> None:
        self._world = world
        self._has_work.set()

    async def wind_down(self, timeout: float) -> float:
        """Decide no more, and wait for the answers to the writes in flight.

        Returns how many seconds the last write in doubt has had to land, if none is sent from now.
        """
        self._world, began = None, time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._writes:
                    self._answered.clear()
                    await self._answered.wait()
        return time.monotonic() - (began if self._writes else min(self._doubted_at, began))

    async def deliver(self, events: Iterable[Event]) -> None:
        """Queue events, together and in order, once the inbox has room."""
        while len(self._inbox) >= INBOX_SIZE:
            self._has_room.clear()
            await self._has_room.wait()
        self._inbox.extend(events)
        self._has_work.set()

    async def run(self) -> None:
        """Take steps until cancelled, which also cancels the actions in flight."""
        async with asyncio.TaskGroup() as in_flight:
            try:
                while True:
                    self._has_work.clear()
                    if self._step(in_flight):
                        await asyncio.sleep(0)
                    else:
                        await self._has_work.wait()
            finally:
                self._set_alarm(None)

    def _step(self, in_flight: asyncio.TaskGroup) -> bool:
        """Return whether more work is waiting."""
        engine, inbox, world = self._engine, self._inbox, self._world
        now, began = self._clock(), time.perf_counter()
        if inbox:
            engine.apply([inbox.popleft() for _ in range(min(len(inbox), BATCH_SIZE))], now)
            if len(inbox) < INBOX_SIZE:
                self._has_room.set()
        due = False
        if world is not None:
            self._start(engine.decide(now), world, in_flight)
            deadline = engine.deadline
            due = deadline is not None and deadline <= now
            if not due:
                self._set_alarm(deadline)
        if not self.ready.is_set() and engine.ready:
            self.ready.set()
        self._vitals.steps.observe(time.perf_counter() - began)
        return due or bool(inbox)

    def _start(self, actions: list[Action], world: World, in_flight: asyncio.TaskGroup) -> None:
        for action in actions:
            if isinstance(action, Write):
                self._writes += _matters_later(action)
                self._bindings += isinstance(action, BindPod)
                in_flight.create_task(self._write(action, world))
            elif isinstance(action, PostEvent):
                world.post(action)
            elif isinstance(action, ResolveGroups):
                in_flight.create_task(self._resolve_groups(action.user, world))
            else:
                raise TypeError(f"no way to perform {action!r}")
        if self._holding != bool(self._bindings):
            self._holding = not self._holding
            world.hold_events(self._holding)

    async def _write(self, write: Write, world: World) -> None:
        answer = await world.write(write)
        self._bindings -= isinstance(write, BindPod)
        self._writes -= _matters_later(write)
        self._answered.set()
        if answer.outcome is Outcome.UNKNOWN and _matters_later(write):
            self._doubted_at = time.monotonic()
        self._answer(answer)
        self._write_log.add(write, answer)
        if answer.outcome is not Outcome.DONE and is_failure(write, answer):
            self._vitals.api_errors[type(write).__name__, answer.outcome.name.lower()] += 1

    async def _resolve_groups(self, user: str, world: World) -> None:
        self._answer(await world.resolve_groups(user))

    def _answer(self, event: Event) -> None:
        self._inbox.append(event)
        self._has_work.set()

    def _set_alarm(self, deadline: float | None) -> None:
        if deadline == self._alarm_at:
            return
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm, self._alarm_at = None, deadline
        if deadline is not None:
            delay = max(deadline - self._clock(), _TIMER_RESOLUTION)
            self._alarm = asyncio.get_running_loop().call_later(delay, self._ring)

    def _ring(self) -> None:
        self._alarm = self._alarm_at = None
        self._has_work.set()


def _matters_later(write: Write) -> bool:
    """Whether it could mislead the next leader by landing late. A status patch is conditional."""
    return not isinstance(write, SetStatus)
