"""Writing a waiting pod's `PodScheduled` condition, as seldom as keeps it true.

It takes the API server minutes to tell 100,000 pods, so the writes go by `Urgency`, and within
that the queues take turns.
"""

import re
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import lru_cache, partial

from corral.engine.actions import PostEvent, SetStatus
from corral.engine.events import Outcome, WriteFinished
from corral.engine.execute.outbox import Outbox, PendingWrite
from corral.engine.state.applications import Application
from corral.engine.state.observer import Observer
from corral.engine.state.pods import HELD, NEW, NOMINATED, WAITING, TrackedPod
from corral.engine.state.timers import Due, Timers
from corral.model.pods import Condition

UNSCHEDULABLE = "Unschedulable"
"""More nodes would help. Autoscalers act on exactly this reason."""
SKIPPED = "SchedulingSkipped"
ERROR = "SchedulerError"

REWRITE_GAP = 2.0
REFUSAL_DELAY = 60.0

_FIGURE = re.compile(r"(?<![\w.=/:-])\d[\d.]*(?:m|[kKMGTPE]i?)?(?![\w-])")

Cause = tuple[str, str, str | None]


@lru_cache(maxsize=1024)
def cause_of(condition: Condition, nominated_node: str | None = None) -> Cause:
    """Return what is left of a status without its figures."""
    return condition.reason, _FIGURE.sub("#", condition.message), nominated_node


class Urgency(IntEnum):
    NOMINATION = auto()
    """A restart relies on it."""
    FIRST_OF_APPLICATION = auto()
    """The pod that its user will look at."""
    NEED_FOR_NODES = auto()
    """It begins or ceases to be `Unschedulable`."""
    FIRST_WORD = auto()
    REWORDING = auto()


@dataclass(slots=True, eq=False)
class Status:
    condition: Condition
    written: Cause | None
    nominated_node: str | None = None
    is_warning: bool = False
    pending: PendingWrite | None = None
    next_write: float = 0.0

    @property
    def cause(self) -> Cause:
        return cause_of(self.condition, self.nominated_node)


class Statuses:
    def __init__(
        self, outbox: Outbox, timers: Timers, observer: Observer, *, enabled: bool
    ) -> None:
        self._outbox = outbox
        self._timers = timers
        self._observer = observer
        self.enabled = enabled
        self.told: dict[TrackedPod, Status] = {}
        self._due: dict[Urgency, OrderedDict[Hashable, OrderedDict[TrackedPod, None]]] = {}
        """By queue."""
        self._places: dict[TrackedPod, tuple[Urgency, Hashable]] = {}
        self._firsts: dict[Application, TrackedPod] = {}

    def tell(
        self,
        pod: TrackedPod,
        condition: Condition,
        nominated_node: str | None = None,
        *,
        is_warning: bool = False,
    ) -> None:
        if pod.virtual or not self.enabled:
            return
        status, spec = self.told.get(pod), pod.spec
        before = status.cause if status else None
        if status is None:
            # What an earlier scheduler wrote need not be written again.
            written = cause_of(spec.condition, spec.nominated_node) if spec.condition else None
            status = self.told[pod] = Status(condition, written)
        status.condition, status.nominated_node = condition, nominated_node
        status.is_warning = is_warning
        if status.cause != before:
            self._observer.pod_told(pod, condition, self._timers.now)
            self.schedule(pod)

    def cancel_write(self, pod: TrackedPod) -> None:
        """Give up the write in hand, as the pod is about to be bound."""
        if (status := self.told.get(pod)) is not None:
            self._outbox.cancel(status.pending)
            status.pending = None

    def forget(self, pod: TrackedPod) -> None:
        if (status := self.told.pop(pod, None)) is not None:
            self._outbox.cancel(status.pending)
            self._timers.cancel(Due.STATUS_REWRITTEN, pod)
            self._unqueue(pod)
            if pod.tenant and self._firsts.get(pod.tenant.app) is pod:
                del self._firsts[pod.tenant.app]

    def flush(self) -> None:
        outbox = self._outbox
        while self._due and outbox.has_lull:
            queues = self._due[min(self._due)]
            queues.move_to_end(queue := next(iter(queues)))
            self._unqueue(pod := next(iter(queues[queue])))
            status = self.told.get(pod)
            if (
                status
                and status.cause != status.written
                and pod.state in (NEW, WAITING, HELD, NOMINATED)
            ):
                write = SetStatus(
                    outbox.next_id(), pod.spec, status.condition, status.nominated_node
                )
                finish = partial(self._finish, pod, status, write)
                status.pending = outbox.send(write, finish, urgent=False)

    def schedule(self, pod: TrackedPod) -> None:
        status = self.told.get(pod)
        if status is None or status.pending is not None or status.cause == status.written:
            return
        if not status.nominated_node and self._timers.now < status.next_write:
            self._timers.start(Due.STATUS_REWRITTEN, pod, status.next_write)
            return
        urgency, queue = place = self._urgency(pod, status), pod.tenant and pod.tenant.app.queue
        if self._places.get(pod) != place:
            self._unqueue(pod)
            self._places[pod] = place
            queues = self._due.setdefault(urgency, OrderedDict())
            queues.setdefault(queue, OrderedDict())[pod] = None

    def _urgency(self, pod: TrackedPod, status: Status) -> Urgency:
        if status.nominated_node:
            return Urgency.NOMINATION
        old, new = status.written and status.written[0], status.condition.reason
        if old == new:
            return Urgency.REWORDING
        if pod.tenant is None or self._firsts.setdefault(pod.tenant.app, pod) is pod:
            return Urgency.FIRST_OF_APPLICATION
        return Urgency.NEED_FOR_NODES if UNSCHEDULABLE in (old, new) else Urgency.FIRST_WORD

    def _unqueue(self, pod: TrackedPod) -> None:
        if pod in self._places:
            urgency, queue = self._places.pop(pod)
            queues = self._due[urgency]
            del queues[queue][pod]
            if not queues[queue]:
                del queues[queue]
            if not queues:
                del self._due[urgency]

    def _finish(
        self, pod: TrackedPod, status: Status, write: SetStatus, reply: WriteFinished
    ) -> None:
        condition = write.condition
        status.pending = None
        if reply.outcome is Outcome.REFUSED:
            status.next_write = self._timers.now + REFUSAL_DELAY
            self._timers.set(Due.STATUS_REWRITTEN, pod, status.next_write)
            return
        status.next_write = self._timers.now + REWRITE_GAP
        status.written = cause_of(condition, write.nominated_node)
        if reply.outcome is Outcome.DONE and condition.reason != ERROR:
            self._outbox.post(_event(pod, condition, status.is_warning))
        self.schedule(pod)


def _event(pod: TrackedPod, condition: Condition, is_warning: bool) -> PostEvent:
    if condition.reason != UNSCHEDULABLE:
        return PostEvent(pod.spec, "Informational", condition.message)
    if is_warning:
        return PostEvent(pod.spec, "FailedScheduling", condition.message, warning=True)
    return PostEvent(pod.spec, "PodUnschedulable", condition.message)
