"""Running totals of use for Prometheus, since this replica began to lead."""

from corral.engine.views import Tenant, TrackedPod
from corral.history.records import Owner, Seconds, accrue
from corral.model.resources import Amounts, Resources

USED, PLACEHOLDER, HELD, PREEMPTED = "used", "placeholder", "held", "preempted"


def owner_of(tenant: Tenant) -> Owner:
    app = tenant.app
    return Owner(app.namespace, app.id, app.queue.path, tenant.account.identity.user)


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
