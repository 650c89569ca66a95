"""Picks out moments worth a visitor's attention, from what the engine really did."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from corral.engine.views import WAITING, AppState, duration
from corral.web.context import Context

QUIET_SECONDS = 30
"""Between two moments of one kind."""

_RIVALS = ("root.analytics", "root.product")
_RACK_USERS = "root.vision"
"""Its gangs have a moment of their own."""
_NOTABLE_WAIT_SECONDS = 5


class Moment(NamedTuple):
    time: float
    kind: str
    text: str


class Narrator:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._view = context.view
        self._told: dict[str, float] = {}
        self._last_look = context.clock()
        self._last_cause: object = None

    def look(self) -> list[Moment]:
        """Return what is new. Call it about once a second."""
        now, moments = self._context.clock(), []
        finders: dict[str, Callable[[], str | None]] = {
            "Fair sharing": self._sharing,
            "Waiting": self._wait,
            "Preemption": self._preemption,
            "Gang": self._gang,
            "Backfill": self._backfill,
            "Topology": self._topology,
        }
        for kind, find in finders.items():
            if now - self._told.get(kind, 0) >= QUIET_SECONDS and (text := find()):
                self._told[kind] = now
                moments.append(Moment(now, kind, text))
        self._last_look = now
        return moments

    def _sharing(self) -> str | None:
        first, second = rivals = [self._view.queues[path] for path in _RIVALS]
        if not (first.pending and second.pending):
            return None
        used = " and ".join(str(queue.used.get("cpu", 0) // 1000) for queue in rivals)
        promised = " and ".join(str(queue.guaranteed["cpu"] // 1000) for queue in rivals)
        return (
            f"{first.name} and {second.name} both want more. "
            f"They hold {used} cores, on guarantees of {promised}."
        )

    def _wait(self) -> str | None:
        """Prefer a cause other than the last one told."""
        view = self._view
        for pod in islice(view.newest_pods(), 200):
            waited = self._context.clock() - pod.spec.created
            if pod.state is WAITING and not pod.virtual and waited >= _NOTABLE_WAIT_SECONDS:
                finding = view.diagnose(pod)
                if finding.cause != self._last_cause:
                    self._last_cause = finding.cause
                    return f"{pod.spec}: {finding.summary}"
        self._last_cause = None
        return None

    def _preemption(self) -> str | None:
        victims = sorted(self._context.recorder.victims, key=lambda pod: pod.serial)
        if not victims:
            return None
        queue = victims[0].owner.app.queue
        count = sum(pod.owner.app.queue is queue for pod in victims)
        pods = f"{count} pods" if count > 1 else "a pod"
        return (
            f"{queue.path} gives up {pods} that it ran beyond its guarantee, "
            "for a queue that is below its own."
        )

    def _backfill(self) -> str | None:
        now = self._context.clock()
        for hold in self._view.holds():
            for pod, loan in hold.borrowers.items():
                if loan.since > self._last_look and pod.host and hold.outlook.start:
                    return (
                        f"{pod.spec} borrows room that is held for {hold.owner.owner.app.id}. "
                        f"It should end within {duration(loan.end - now)}, "
                        f"and the room is needed in {duration(hold.outlook.start - now)}."
                    )
        return None

    def _topology(self) -> str | None:
        for hold in self._view.holds():
            pod = next(iter(hold.members), None)
            if pod and pod.submission.locality:
                app = hold.owner.owner.app
                return f"{app.namespace}/{app.id}: {self._view.diagnose(pod).summary}"
        return None

    def _gang(self) -> str | None:
        for queue in self._view.queues.values():
            for app in queue.applications:
                time, state, _ = app.log[-1]
                is_new = state is AppState.RUNNING and time > self._last_look
                if app.gang and is_new and queue.path != _RACK_USERS:
                    size = sum(role.minimum for role in app.gang.roles.values())
                    name = f"{app.namespace}/{app.id}"
                    return f"{name} starts, with room for all its {size} pods at once."
        return None
