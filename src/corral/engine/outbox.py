"""Writes on their way out: capped, ranked, and repeated until their outcome is known."""

from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import count

from corral.engine.actions import Action, Write
from corral.engine.events import Outcome, WriteFinished
from corral.engine.timers import Timers, back_off

MAX_IN_FLIGHT = 64
LULL = 16
"""Writes that can wait are sent only while fewer than this many of any kind are in flight."""
MAX_BACKLOG = 128
"""Decisions pause beyond this, so that they are made on fresh facts and carried out soon."""
DOUBT_LASTS = 300.0
"""The API server abandons a request after 60 s. The rest is for the watch to catch up."""
_DONE = Outcome.DONE

Finish = Callable[[WriteFinished], object]


class Errand:
    """One write, over all its attempts."""

    __slots__ = (
        "cancelled",
        "doubted_at",
        "failures",
        "finish",
        "in_flight",
        "is_last",
        "urgent",
        "write",
    )

    def __init__(self, write: Write, finish: Finish, urgent: bool) -> None:
        self.write = write
        self.urgent = urgent
        self.finish = finish
        self.failures = 0
        self.doubted_at: float | None = None
        self.in_flight = False
        self.cancelled = False
        self.is_last = False
        """The attempt in flight is not repeated: `finish` gets its outcome, whatever that is."""

    @property
    def may_land(self) -> bool:
        return self.in_flight or self.doubted_at is not None


class Outbox:
    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self._backlog: deque[Errand] = deque()
        self._later: dict[Errand, None] = OrderedDict()
        self._in_flight: dict[int, Errand] = {}
        self._unanswered: list[Action] = []
        self.next_id = count(1).__next__

    @property
    def congested(self) -> bool:
        return len(self._backlog) >= MAX_BACKLOG

    @property
    def in_flight(self) -> int:
        return len(self._in_flight)

    @property
    def has_lull(self) -> bool:
        """Whether one more write that is not urgent would go at once."""
        return len(self._backlog) + len(self._later) + len(self._in_flight) < LULL

    def send(self, write: Write, finish: Finish, *, urgent: bool = True) -> Errand:
        """Queue a write. `finish` gets DONE, GONE or REFUSED, unless it is cancelled first."""
        errand = Errand(write, finish, urgent)
        self._queue(errand)
        return errand

    def hurry(self, errand: Errand) -> None:
        errand.urgent = True
        if errand in self._later:
            del self._later[errand]
            self._queue(errand)

    def post(self, action: Action) -> None:
        """Queue an action that gets no `WriteFinished`."""
        self._unanswered.append(action)

    def cancel(self, errand: Errand | None) -> None:
        """Make no further attempt. One that was already made may still land."""
        if errand is not None:
            errand.cancelled = True
            self._later.pop(errand, None)
            if errand.failures:
                self._timers.cancel(errand)

    def shed(self) -> None:
        """Forget the cancelled writes, as `drain` would."""
        self._backlog = deque(errand for errand in self._backlog if not errand.cancelled)

    def answer(self, reply: WriteFinished, now: float) -> None:
        errand = self._in_flight.pop(reply.write, None)
        if errand is None or errand.cancelled:
            return
        errand.in_flight = False
        outcome = reply.outcome
        if outcome is _DONE or errand.is_last:
            errand.finish(reply)
            return
        if outcome is Outcome.UNKNOWN:
            errand.doubted_at = now
        in_doubt = errand.doubted_at is not None and now < errand.doubted_at + DOUBT_LASTS
        if outcome is Outcome.GONE or (outcome is Outcome.REFUSED and not in_doubt):
            errand.finish(reply)
            return
        errand.failures += 1
        delay = max(reply.retry_after, back_off(errand.failures, first=0.1, most=10))
        self._timers.set(errand, now + delay, lambda: self._queue(errand))

    def drain(self) -> list[Action]:
        actions: list[Action] = []
        while len(self._in_flight) < MAX_IN_FLIGHT:
            if self._backlog:
                errand = self._backlog.popleft()
            elif self._later and len(self._in_flight) < LULL:
                errand = next(iter(self._later))
                del self._later[errand]
            else:
                break
            if not errand.cancelled:
                errand.in_flight = True
                self._in_flight[errand.write.id] = errand
                actions.append(errand.write)
        actions += self._unanswered
        self._unanswered.clear()
        return actions

    def _queue(self, errand: Errand) -> None:
        if errand.urgent:
            self._backlog.append(errand)
        else:
            self._later[errand] = None
