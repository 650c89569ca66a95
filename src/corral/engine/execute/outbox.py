"""Writes on their way out: capped, ranked, and repeated until their outcome is known."""

from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from corral.engine.actions import Action, Write
from corral.engine.events import Outcome, WriteFinished
from corral.engine.state.timers import Due, Timers, back_off

MAX_IN_FLIGHT = 64
LULL = 16
"""Writes that can wait are sent only while fewer than this many of any kind are in flight."""
MAX_BACKLOG = 128
"""Decisions pause beyond this, so that they are made on fresh facts and carried out soon."""
DOUBT_LASTS = 300.0
"""How long an unanswered write may still land: the API server's 60 s, and the watch's lag."""
_DONE = Outcome.DONE

Finish = Callable[[WriteFinished], object]


@dataclass(slots=True, eq=False)
class PendingWrite:
    """One write, over all its attempts."""

    write: Write
    finish: Finish
    urgent: bool
    failures: int = 0
    doubted_at: float | None = None
    in_flight: bool = False
    cancelled: bool = False
    insists: bool = False
    is_last: bool = False
    """The attempt in flight is not repeated: `finish` gets its outcome, whatever that is."""

    @property
    def may_land(self) -> bool:
        return self.in_flight or self.doubted_at is not None


class Outbox:
    def __init__(self, timers: Timers) -> None:
        self._timers = timers
        self._backlog: deque[PendingWrite] = deque()
        self._later: dict[PendingWrite, None] = OrderedDict()
        self._in_flight: dict[int, PendingWrite] = {}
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

    def send(self, write: Write, finish: Finish, *, urgent: bool = True) -> PendingWrite:
        """Queue a write. `finish` gets DONE, GONE or REFUSED, unless it is cancelled first."""
        pending = PendingWrite(write, finish, urgent)
        self.queue(pending)
        return pending

    def insist(self, write: Write, *, urgent: bool = True) -> PendingWrite:
        """Queue a write that is repeated even when it is refused, until its pod is gone."""
        pending = self.send(write, lambda _: None, urgent=urgent)
        pending.insists = True
        return pending

    def hurry(self, pending: PendingWrite) -> None:
        pending.urgent = True
        if pending in self._later:
            del self._later[pending]
            self.queue(pending)

    def post(self, action: Action) -> None:
        """Queue an action that gets no `WriteFinished`."""
        self._unanswered.append(action)

    def cancel(self, pending: PendingWrite | None) -> None:
        """Make no further attempt. One that was already made may still land."""
        if pending is not None:
            pending.cancelled = True
            self._later.pop(pending, None)
            if pending.failures:
                self._timers.cancel(Due.WRITE_RETRIED, pending)

    def drop_cancelled(self) -> None:
        """Keep the backlog from growing in a standby, which never calls `drain`."""
        self._backlog = deque(pending for pending in self._backlog if not pending.cancelled)

    def answer(self, reply: WriteFinished) -> None:
        now = self._timers.now
        pending = self._in_flight.pop(reply.write, None)
        if pending is None or pending.cancelled:
            return
        pending.in_flight = False
        outcome = reply.outcome
        if outcome is _DONE or pending.is_last:
            pending.finish(reply)
            return
        if outcome is Outcome.UNKNOWN:
            pending.doubted_at = now
        in_doubt = pending.doubted_at is not None and now < pending.doubted_at + DOUBT_LASTS
        is_refused = outcome is Outcome.REFUSED and not in_doubt
        if outcome is Outcome.GONE or (is_refused and not pending.insists):
            pending.finish(reply)
            return
        pending.failures += 1
        first, most = (1, 120) if is_refused else (0.1, 1 if reply.awaits_turn else 10)
        delay = max(reply.retry_after, back_off(pending.failures, first=first, most=most))
        self._timers.set(Due.WRITE_RETRIED, pending, now + delay)

    def drain(self) -> list[Action]:
        actions: list[Action] = []
        while len(self._in_flight) < MAX_IN_FLIGHT:
            if self._backlog:
                pending = self._backlog.popleft()
            elif self._later and len(self._in_flight) < LULL:
                pending = next(iter(self._later))
                del self._later[pending]
            else:
                break
            if not pending.cancelled:
                pending.in_flight = True
                self._in_flight[pending.write.id] = pending
                actions.append(pending.write)
        actions += self._unanswered
        self._unanswered.clear()
        return actions

    def queue(self, pending: PendingWrite) -> None:
        if pending.urgent:
            self._backlog.append(pending)
        else:
            self._later[pending] = None
