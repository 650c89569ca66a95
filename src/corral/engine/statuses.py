"""Writing a waiting pod's `PodScheduled` condition, as seldom as keeps it true."""

import re
from collections import OrderedDict
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from corral.engine.actions import PostEvent, SetStatus
from corral.engine.events import Outcome, WriteFinished
from corral.engine.outbox import Errand
from corral.engine.pods import HELD, NOMINATED, WAITING, TrackedPod
from corral.model.pods import Condition

if TYPE_CHECKING:
    from corral.engine.world import World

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


class Status:
    __slots__ = ("condition", "errand", "next_write", "nominated_node", "written")

    def __init__(self, condition: Condition, written: Cause | None) -> None:
        self.condition = condition
        self.nominated_node: str | None = None
        self.written = written
        self.errand: Errand | None = None
        self.next_write = 0.0

    @property
    def cause(self) -> Cause:
        return cause_of(self.condition, self.nominated_node)


class Statuses:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._due: OrderedDict[TrackedPod, None] = OrderedDict()

    def tell(
        self, pod: TrackedPod, condition: Condition, nominated_node: str | None = None
    ) -> None:
        if pod.virtual or not self._world.reports_waits:
            return
        status, spec = pod.status, pod.spec
        before = status.cause if status else None
        if status is None:
            # What an earlier scheduler wrote need not be written again.
            written = cause_of(spec.condition, spec.nominated_node) if spec.condition else None
            status = pod.status = Status(condition, written)
        status.condition, status.nominated_node = condition, nominated_node
        if status.cause != before:
            self._world.observer.pod_told(pod, condition, self._world.now)
            self._schedule(pod)

    def forget(self, pod: TrackedPod) -> None:
        if pod.status is not None:
            self._world.outbox.cancel(pod.status.errand)
            self._world.timers.cancel(pod.status)
            self._due.pop(pod, None)
            pod.status = None

    def flush(self) -> None:
        outbox = self._world.outbox
        while self._due and outbox.has_lull:
            pod, _ = self._due.popitem(last=False)
            status = pod.status
            if (
                status
                and status.cause != status.written
                and pod.state in (WAITING, HELD, NOMINATED)
            ):
                write = SetStatus(
                    outbox.next_id(), pod.spec, status.condition, status.nominated_node
                )
                finish = partial(self._finish, pod, status, write)
                status.errand = outbox.send(write, finish, urgent=False)

    def _schedule(self, pod: TrackedPod) -> None:
        status, world = pod.status, self._world
        if status is None or status.errand is not None or status.cause == status.written:
            return
        if status.nominated_node:
            # A restart relies on the nomination, so it goes first.
            world.timers.cancel(status)
            self._due[pod] = None
            self._due.move_to_end(pod, last=False)
        elif world.now < status.next_write:
            world.timers.start(status, status.next_write, lambda: self._schedule(pod))
        else:
            self._due[pod] = None

    def _finish(
        self, pod: TrackedPod, status: Status, write: SetStatus, reply: WriteFinished
    ) -> None:
        world, condition = self._world, write.condition
        status.errand = None
        if reply.outcome is Outcome.REFUSED:
            status.next_write = world.now + REFUSAL_DELAY
            world.timers.set(status, status.next_write, lambda: self._due.setdefault(pod))
            return
        status.next_write = world.now + REWRITE_GAP
        status.written = cause_of(condition, write.nominated_node)
        if reply.outcome is Outcome.DONE and condition.reason != ERROR:
            world.outbox.post(_event(pod, condition))
        self._schedule(pod)


def _event(pod: TrackedPod, condition: Condition) -> PostEvent:
    if condition.reason != UNSCHEDULABLE:
        return PostEvent(pod.spec, "Informational", condition.message)
    if pod.cohort and pod.cohort.lane.wait and pod.cohort.lane.wait.obstacle:
        return PostEvent(pod.spec, "FailedScheduling", condition.message, warning=True)
    return PostEvent(pod.spec, "PodUnschedulable", condition.message)
