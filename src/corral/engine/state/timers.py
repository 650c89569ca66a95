"""The engine's clock and deadlines. A timer is only data: `step/core.py` says what each does."""

from collections.abc import Hashable
from enum import IntEnum, auto

from corral.engine.state.ranking import Ranking


class Due(IntEnum):
    """What falls due. A timer is one of these with a subject, such as a pod."""

    APPLICATION_COMPLETES = auto()
    APPLICATION_FORGIVEN = auto()
    NAMESPACE_ABSENT = auto()
    REJECTIONS_RESUMED = auto()
    REJECTIONS_FORGOTTEN = auto()
    GROUP_ABSENT = auto()
    LANE_WAKES = auto()
    TOPIC_FIRES = auto()
    POD_RETRIED = auto()
    WRITE_RETRIED = auto()
    STATUS_REWRITTEN = auto()
    SURVEY = auto()
    REASONS_REFRESHED = auto()
    OVERTAKING_REVIEWED = auto()
    HOLD_EXPIRES = auto()
    HOLD_DUE = auto()
    NOMINATION_EXPIRES = auto()
    VACANCY_EXPIRES = auto()
    PREEMPTION_RETRIED = auto()
    VICTIM_OVERDUE = auto()
    REFUSAL_FORGOTTEN = auto()
    SHIELD_ENDS = auto()
    QUOTA_ENFORCED = auto()
    CONTROL_ANSWERED = auto()
    CONTROLS_REVIEWED = auto()
    GANG_REVIEWED = auto()
    GANG_RETRIED = auto()
    LEVEL_RELAXED = auto()
    GANG_TIMES_OUT = auto()
    PLACEHOLDER_OVERDUE = auto()
    VOLUMES_OVERDUE = auto()
    VOLUME_WRITE_RETIRED = auto()
    PROVISIONER_FORGIVEN = auto()
    DEVICES_OVERDUE = auto()
    CLAIMS_IDLE = auto()
    CLAIM_WRITE_RETIRED = auto()


class Timers:
    """At most one timer for each kind and subject."""

    def __init__(self) -> None:
        self.now = 0.0
        self._timers: Ranking[tuple[Due, Hashable]] = Ranking()

    @property
    def next(self) -> float | None:
        return self._timers.first_key()[0] if self._timers else None

    def is_set(self, due: Due, subject: Hashable = None) -> bool:
        return (due, subject) in self._timers

    def when(self, due: Due, subject: Hashable) -> float | None:
        return self._timers.key((due, subject))[0] if self.is_set(due, subject) else None

    def set(self, due: Due, subject: Hashable, when: float) -> None:
        self._timers.set((due, subject), (when,))

    def start(self, due: Due, subject: Hashable, when: float) -> None:
        """Like `set`, but leave a timer that is already running alone."""
        if (due, subject) not in self._timers:
            self.set(due, subject, when)

    def cancel(self, due: Due, subject: Hashable) -> None:
        self._timers.discard((due, subject))

    def pop(self) -> tuple[Due, Hashable] | None:
        """Remove and return the earliest timer, if its time has come."""
        if (when := self.next) is None or when > self.now:
            return None
        self._timers.discard(timer := self._timers.first())
        return timer


def back_off(failures: int, *, first: float, most: float) -> float:
    """The delay after a number of consecutive failures."""
    return min(first * 2.0 ** min(failures - 1, 30), most)
