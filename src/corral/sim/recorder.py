"""Follows the engine, and keeps what the results are worked out from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakSet

from corral.engine.events import Event
from corral.engine.views import (
    BOUND,
    DISMISSED,
    GONE,
    NEW,
    Hold,
    Observer,
    PodState,
    Queue,
    TrackedPod,
)
from corral.model.resources import Amounts
from corral.model.values import EMPTY
from corral.sim.scenario import Arrival
from corral.sim.sharing import GPUS


@dataclass(slots=True, eq=False)
class Life:
    """One pod of the input, and its replacements. Times are the engine's."""

    arrival: Arrival
    uid: str = ""
    """Of the latest replacement. Empty until the pod is created."""
    application: str | None = None
    queue: str | None = None
    node: str | None = None
    arrived: float | None = None
    started: float | None = None
    ended: float | None = None
    wait: float | None = None
    expected_start: float | None = None
    devices: tuple[str, ...] = ()
    bill: Amounts = EMPTY
    preempted_at: tuple[float, ...] = ()
    rejected: bool = False
    reason: str | None = None
    holds_place: bool = False
    """Whether it counts against its controller's pace."""

    @property
    def preemptions(self) -> int:
        return len(self.preempted_at)

    def size(self, resource: str) -> int:
        return self.bill.get(resource) or self.arrival.pod.request.get(resource, 0)


@dataclass(slots=True)
class Stay:
    """A pod's time on a node, or in the line for one."""

    request: Amounts
    start: float
    end: float = math.inf


class Recorder(Observer):
    def __init__(self) -> None:
        self.gpus: dict[str, int] = {}
        """By uid: the real GPUs of a pod that has just been bound, if any node shares its own."""
        self._sharers: dict[tuple[str, str | None], dict[TrackedPod, None]] = {}
        """By the namespace and name of a claim that no template made."""
        self._heirs: dict[TrackedPod, None] = {}
        self.lives: dict[str, Life] = {}
        """By uid. Placeholders have none, unless they are in the input."""
        self.stays: dict[str | None, list[Stay]] = {}
        """By queue. Other schedulers' pods are under None."""
        self.waits: dict[str, list[Stay]] = {}
        """By queue."""
        self.quotas: dict[str, tuple[Amounts, Amounts]] = {}
        """The guarantee and the maximum of each queue that ever existed."""
        self.last_change = -math.inf
        self.preemptions = 0
        self.newcomers: list[TrackedPod] = []
        """Those that have joined the line since forecasts were last noted."""
        self.asked_holds: WeakSet[Hold] = WeakSet()
        self._open: dict[str, Stay] = {}
        self._waiting: dict[str, Stay] = {}

    def pod_moved(self, pod: TrackedPod, before: PodState, cause: str, now: float) -> None:
        if pod.virtual:
            return
        state, uid = pod.state, pod.spec.uid
        life = self.lives.get(uid)
        if life and before is NEW and pod.tenant is not None:
            app = pod.tenant.app
            life.application, life.queue = app.id, app.queue.path
            self.quotas[app.queue.path] = (app.queue.guaranteed, app.queue.max)
            wait = self._waiting[uid] = Stay(pod.spec.request, now)
            self.newcomers.append(pod)
            self.waits.setdefault(app.queue.path, []).append(wait)
        if state in (BOUND, GONE, DISMISSED) and uid in self._waiting:
            self._waiting.pop(uid).end = now
        if state is BOUND:
            stay = self._begin_stay(pod, self.gpus.pop(uid, 0), now)
            if life:
                life.bill = stay.request
                self._start(life, pod, now, was_waiting=before is not NEW)
        elif state is GONE:
            if uid in self._open:
                self._open.pop(uid).end = now
                if life:
                    life.ended = self.last_change = now
        elif state is DISMISSED and life:
            life.rejected, life.reason = before is NEW, cause
            life.ended = self.last_change = now
        if pod.spec.device_claims and state in (BOUND, GONE):
            self._note_sharer(pod)

    def events_applied(self, events: Sequence[Event], now: float) -> None:
        """One pod pays for a shared claim. When it has ended, another one does."""
        while self._heirs:
            pod, _ = self._heirs.popitem()
            stay = self._open.get(pod.spec.uid)
            if stay and any(stay.request.get(name) != n for name, n in pod.bill.items()):
                stay.end = now
                self._begin_stay(pod, stay.request.get(GPUS, 0), now)

    def pod_preempted(self, pod: TrackedPod, cause: str, trimmed: Queue | None, now: float) -> None:
        self.preemptions += 1
        if life := self.lives.get(pod.spec.uid):
            life.preempted_at += (now,)
            life.reason = cause
            self.last_change = now

    def queue_changed(self, queue: Queue, now: float) -> None:
        # A dynamic queue gives its namespace's quota back when it empties.
        self.quotas.setdefault(queue.path, (queue.guaranteed, queue.max))

    def _begin_stay(self, pod: TrackedPod, gpus: int, now: float) -> Stay:
        stay = self._open[pod.spec.uid] = Stay({**pod.bill, GPUS: gpus} if gpus else pod.bill, now)
        self.stays.setdefault(pod.tenant.app.queue.path if pod.tenant else None, []).append(stay)
        return stay

    def _note_sharer(self, pod: TrackedPod) -> None:
        for entry in (each for each in pod.spec.device_claims if not each.is_generated):
            sharers = self._sharers.setdefault((pod.spec.namespace, entry.claim), {})
            if pod.state is BOUND:
                sharers[pod] = None
            else:
                sharers.pop(pod, None)
                self._heirs |= sharers

    def _start(self, life: Life, pod: TrackedPod, now: float, *, was_waiting: bool) -> None:
        life.node, life.ended = pod.place.name, None
        if life.started is None:
            life.started = now
        if was_waiting:
            life.wait = (life.wait or 0.0) + now - pod.spec.created
        self.last_change = now
