"""What each application has consumed, and the line that billing pipelines read."""

from collections import OrderedDict, deque

import structlog

from corral.engine.views import MAX_FINISHED, Application, AppState
from corral.model.resources import Amounts, Totals
from corral.web.units import milliseconds, resources

log = structlog.get_logger("core.scheduler.application.usage")  # Pipelines select by this name.

ResourceSeconds = dict[str, Totals]
"""By instance type."""


class Consumption:
    """The resource-seconds are those of pods that have ended."""

    __slots__ = ("peak", "placeholders", "preempted", "used")

    def __init__(self) -> None:
        self.peak: Totals = {}
        self.used: ResourceSeconds = {}
        self.preempted: ResourceSeconds = {}
        self.placeholders: ResourceSeconds = {}


_NOTHING = Consumption()


class Chargeback:
    def __init__(self) -> None:
        self._live: dict[Application, Consumption] = {}
        # Keyed and bounded like the engine's finished applications.
        self._finished: OrderedDict[tuple[str, str, AppState], Consumption] = OrderedDict()
        self.unlogged: deque[tuple[Application, Consumption, str]] = deque()
        """A line costs as much as a decision, so it waits until after the step."""

    def of(self, app: Application) -> Consumption:
        key = (app.namespace, app.id, app.state)
        return self._live.get(app) or self._finished.get(key, _NOTHING)

    def peak(self, app: Application) -> Totals:
        peak = dict(self.of(app).peak)
        _raise_to(peak, app.used)
        return peak

    def before_release(self, app: Application) -> Consumption:
        """Usage peaks just before a release, so a binding need not be noted at all."""
        consumption = self._live.get(app)
        if consumption is None:
            consumption = self._live[app] = Consumption()
        _raise_to(consumption.peak, app.used)
        return consumption

    def close(self, app: Application, cluster_id: str) -> None:
        key = (app.namespace, app.id, app.state)
        self._finished.pop(key, None)
        self._finished[key] = consumption = self._live.pop(app, _NOTHING)
        if len(self._finished) > MAX_FINISHED:
            self._finished.popitem(last=False)
        if consumption is not _NOTHING:
            self.unlogged.append((app, consumption, cluster_id))
            if len(self.unlogged) > MAX_FINISHED:
                self.log_one()

    def log_one(self) -> None:
        app, consumption, cluster_id = self.unlogged.popleft()
        # A gang that timed out never started, but its placeholders held room.
        log.info(_summary(app, start_of(app) or app.submitted, consumption, cluster_id))


def start_of(app: Application) -> float | None:
    """Return when an application last began to run."""
    return next((time for time, state, _ in reversed(app.log) if state is AppState.RUNNING), None)


def _raise_to(peak: Totals, used: Amounts) -> None:
    for name, amount in used.items():
        if amount > peak.get(name, 0):
            peak[name] = amount


def _summary(app: Application, started: float, consumption: Consumption, cluster_id: str) -> str:
    return (
        f"YK_APP_SUMMARY: {{ApplicationID: {_field(app.id)}, "
        f"SubmissionTime: {milliseconds(app.submitted)}, StartTime: {milliseconds(started)}, "
        f"FinishTime: {milliseconds(app.log[-1][0])}, User: {_field(app.identity.user)}, "
        f"Queue: {app.queue.path}, State: {app.state}, RmID: {_field(cluster_id)}, "
        f"ResourceUsage: {_tracked(consumption.used)}, "
        f"PreemptedResource: {_tracked(consumption.preempted)}, "
        f"PlaceholderResource: {_tracked(consumption.placeholders)}}}"
    )


def _field(text: str) -> str:
    """An ID from an annotation can be any text, and must not pass for further fields."""
    if text.isprintable() and not ("," in text or "{" in text or "}" in text):
        return text
    return "".join(
        char if char.isprintable() and char not in ",{}" else f"\\u{ord(char):04x}" for char in text
    )


def _tracked(seconds: ResourceSeconds) -> str:
    parts = (
        f"{instance_type}:{name}={amount}"
        for instance_type, amounts in seconds.items()
        for name, amount in sorted(resources(amounts).items())
    )
    return f"TrackedResource{{{','.join(parts)}}}"
