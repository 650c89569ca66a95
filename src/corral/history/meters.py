"""Running totals of use and of held room, since this replica began to lead."""

import os
from collections import defaultdict

import msgspec

from corral.engine.views import Tenant, TrackedPod, View
from corral.history.held_room import idle_room
from corral.history.records import Kind, Owner, PodRecord, Seconds
from corral.model.resources import Amounts, Resources, Totals, add

USED, PLACEHOLDER, HELD, PREEMPTED = "used", "placeholder", "held", "preempted"
HELD_PERIOD = 60.0
"""Held room changes with every pod that ends, so it is recorded as a mean over this long."""


def owner_of(tenant: Tenant) -> Owner:
    app = tenant.app
    return Owner(app.namespace, app.id, app.queue.path, tenant.account.identity.user)


def accrue(seconds: Seconds, amounts: Amounts | Seconds, times: float) -> None:
    for name, amount in amounts.items():
        seconds[name] = seconds.get(name, 0.0) + amount * times


class _Meter:
    """Counts the time of equal pods in one queue, so that a start or an end is one addition."""

    __slots__ = ("key", "read_at", "running", "seconds")

    def __init__(self, key: tuple[str, str, Resources], now: float) -> None:
        self.key, self.running, self.seconds, self.read_at = key, 0, 0.0, now

    def shift(self, change: int, now: float) -> None:
        self.seconds += self.running * (now - self.read_at)
        self.running, self.read_at = self.running + change, now


class Counters:
    """Resource-seconds by queue and kind of use. They never go down."""

    def __init__(self) -> None:
        self._settled: dict[str, dict[str, Seconds]] = {}
        self._meters: dict[tuple[str, str, Resources], _Meter] = {}
        self._running: dict[TrackedPod, _Meter] = {}

    def start(self, pod: TrackedPod, queue: str, charge: Resources, now: float) -> None:
        key = (queue, PLACEHOLDER if pod.placeholder else USED, charge)
        if (meter := self._meters.get(key)) is None:
            meter = self._meters[key] = _Meter(key, now)
        meter.shift(1, now)
        self._running[pod] = meter

    def stop(self, pod: TrackedPod, now: float) -> Resources | None:
        """Return what the pod was charged when it started."""
        if (meter := self._running.pop(pod, None)) is None:
            return None
        meter.shift(-1, now)
        if not meter.running:
            self.add(*self._meters.pop(meter.key).key, meter.seconds)
        return meter.key[2]

    def add(self, queue: str, kind: str, amounts: Amounts, seconds: float) -> None:
        accrue(self._settled.setdefault(queue, {}).setdefault(kind, {}), amounts, seconds)

    def forget(self, queue: str) -> None:
        self._settled.pop(queue, None)

    def read(self, now: float) -> list[tuple[str, str, str, float]]:
        """Return each queue, kind and resource with its total."""
        for meter in self._meters.values():
            meter.shift(0, now)
            self.add(*meter.key, meter.seconds)
            meter.seconds = 0.0
        return [
            (queue, kind, name, total)
            for queue, kinds in self._settled.items()
            for kind, seconds in kinds.items()
            for name, total in seconds.items()
        ]


class HeldRoom:
    """Samples the room that stands idle for each application."""

    def __init__(self, counters: Counters) -> None:
        self.pods: dict[TrackedPod, None] = {}
        """Those that are charged to their queues, and not being bound yet."""
        self._counters = counters
        self._levels: dict[Owner, Totals] = {}
        self._version: object = None
        self._sampled_at = self._since = 0.0
        self._seconds: dict[Owner, Seconds] = defaultdict(dict)

    def sample(self, view: View, now: float) -> None:
        if not self._seconds:
            self._since = self._sampled_at
        if now > self._sampled_at:
            for owner, amounts in self._levels.items():
                accrue(self._seconds[owner], amounts, now - self._sampled_at)
                if owner.queue in view.queues:
                    self._counters.add(owner.queue, HELD, amounts, now - self._sampled_at)
        self._sampled_at = now
        version = (view.version, view.nodes.version, len(self.pods))
        if version == self._version:
            return
        self._version, levels = version, defaultdict[Tenant, Totals](dict)
        for hold in view.holds():
            if hold.owner.tenant is not None:
                add(levels[hold.owner.tenant], idle_room([hold]))
        for pod in self.pods:
            if pod.hold is None and pod.tenant is not None:
                add(levels[pod.tenant], pod.bill)
        self._levels = {}
        for tenant, amounts in levels.items():
            amounts.pop("pods", None)  # A node nearly always has room for one more.
            if amounts:
                add(self._levels.setdefault(owner_of(tenant), {}), amounts)

    def take(self, *, only_if_due: bool) -> list[PodRecord]:
        since, until = self._since, self._sampled_at
        if not self._seconds or (only_if_due and until - since < HELD_PERIOD):
            return []
        taken, self._seconds = self._seconds, defaultdict(dict)
        return [
            PodRecord(
                uid=f"held-{os.urandom(12).hex()}",
                kind=Kind.HELD,
                owner=owner,
                charge=msgspec.json.encode(
                    {name: total / (until - since) for name, total in seconds.items()}
                ).decode(),
                created=since,
                started=since,
                finished=until,
            )
            for owner, seconds in taken.items()
        ]
