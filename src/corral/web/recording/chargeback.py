"""What each application has consumed, and the line that billing pipelines read.

Each user of an application gets a line of their own. A pod is in exactly one line, with its whole
run by Kubernetes' timestamps, so a pipeline can add up the lines of all replicas.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable

import structlog

from corral.engine.views import MAX_FINISHED, Application, AppState
from corral.history.records import Bill, ByInstanceType, Owner
from corral.model.resources import Amounts, Totals, add
from corral.web.units import milliseconds, resources

log = structlog.get_logger("core.scheduler.application.usage")  # Pipelines select by this name.


class Consumption:
    """The resource-seconds are those of pods that have ended."""

    __slots__ = ("bills", "peak")

    def __init__(self) -> None:
        self.peak: Totals = {}
        self.bills: dict[str, Bill] = {}
        """By user."""

    @property
    def used(self) -> ByInstanceType:
        return _merged(bill.used for bill in self.bills.values())

    @property
    def preempted(self) -> ByInstanceType:
        return _merged(bill.preempted for bill in self.bills.values())

    @property
    def placeholders(self) -> ByInstanceType:
        return _merged(bill.placeholders for bill in self.bills.values())


_NOTHING = Consumption()


class Chargeback:
    def __init__(self, on_logged: Callable[[Owner, float], None]) -> None:
        """`on_logged` is told until when an owner's pods are now in a line."""
        self._on_logged = on_logged
        self._live: dict[Application, Consumption] = {}
        # Keyed and bounded like the engine's finished applications.
        self._finished: OrderedDict[tuple[str, str, AppState], Consumption] = OrderedDict()
        self.unlogged: deque[tuple[Owner, Bill, AppState, float]] = deque()
        """A line costs as much as a decision, so it waits until after the step."""
        self.cluster_id = ""
        self.is_silent = False
        """A shadow logs no lines, or whoever collects them would bill each application twice."""

    def of(self, app: Application) -> Consumption:
        key = (app.namespace, app.id, app.state)
        return self._live.get(app) or self._finished.get(key, _NOTHING)

    def peak(self, app: Application) -> Totals:
        peak = dict(self.of(app).peak)
        _raise_to(peak, app.used)
        return peak

    def before_release(self, app: Application, user: str) -> Bill:
        """Usage peaks just before a release, so a binding need not be noted at all."""
        consumption = self._live.get(app)
        if consumption is None:
            consumption = self._live[app] = Consumption()
        _raise_to(consumption.peak, app.used)
        if (bill := consumption.bills.get(user)) is None:
            bill = consumption.bills[user] = Bill()
        return bill

    def close(self, app: Application) -> None:
        key = (app.namespace, app.id, app.state)
        self._finished.pop(key, None)
        self._finished[key] = consumption = self._live.pop(app, _NOTHING)
        if len(self._finished) > MAX_FINISHED:
            self._finished.popitem(last=False)
        for user, bill in consumption.bills.items():
            self._submit(app, user, bill, app.state, app.log[-1][0])

    def settle(self) -> None:
        """At a stop, bill the pods that have ended. The next leader will bill only the others."""
        for app, consumption in self._live.items():
            state = _FINAL_STATES.get(app.state, app.state)
            for user, bill in consumption.bills.items():
                self._submit(app, user, bill, state, bill.finished)
        self._live.clear()
        while self.unlogged:
            self.log_one()

    def recall(
        self, bills: Iterable[tuple[Owner, Bill]], is_active: Callable[[Owner], bool]
    ) -> None:
        """Bill what the history has, and no leader lived to log."""
        for owner, bill in bills:
            state = AppState.RUNNING if is_active(owner) else AppState.COMPLETED
            self.unlogged.append((owner, bill, state, bill.finished))

    def log_one(self) -> None:
        owner, bill, state, finished = self.unlogged.popleft()
        log.info(
            f"YK_APP_SUMMARY: {{ApplicationID: {_field(owner.application)}, "
            f"SubmissionTime: {milliseconds(bill.submitted)}, "
            f"StartTime: {milliseconds(bill.started or bill.submitted)}, "
            f"FinishTime: {milliseconds(finished)}, User: {_field(owner.user)}, "
            f"Queue: {owner.queue}, State: {state}, RmID: {_field(self.cluster_id)}, "
            f"ResourceUsage: {_tracked(bill.used)}, "
            f"PreemptedResource: {_tracked(bill.preempted)}, "
            f"PlaceholderResource: {_tracked(bill.placeholders)}}}"
        )
        self._on_logged(owner, bill.finished)

    def _submit(
        self, app: Application, user: str, bill: Bill, state: AppState, finished: float
    ) -> None:
        if self.is_silent:
            return
        owner = Owner(app.namespace, app.id, app.queue.path, user)
        self.unlogged.append((owner, bill, state, finished))
        if len(self.unlogged) > MAX_FINISHED:
            self.log_one()


_FINAL_STATES = {AppState.COMPLETING: AppState.COMPLETED, AppState.FAILING: AppState.FAILED}


def start_of(app: Application) -> float | None:
    """Return when an application last began to run."""
    return next((time for time, state, _ in reversed(app.log) if state is AppState.RUNNING), None)


def _merged(parts: Iterable[ByInstanceType]) -> ByInstanceType:
    merged: ByInstanceType = {}
    for part in parts:
        for instance_type, amounts in part.items():
            add(merged.setdefault(instance_type, {}), amounts)
    return merged


def _raise_to(peak: Totals, used: Amounts) -> None:
    for name, amount in used.items():
        if amount > peak.get(name, 0):
            peak[name] = amount


def _field(text: str) -> str:
    """An ID from an annotation can be any text, and must not pass for further fields."""
    if text.isprintable() and not ("," in text or "{" in text or "}" in text):
        return text
    return "".join(
        char if char.isprintable() and char not in ",{}" else f"\\u{ord(char):04x}" for char in text
    )


def _tracked(seconds: ByInstanceType) -> str:
    parts = (
        f"{instance_type}:{name}={amount}"
        for instance_type, amounts in seconds.items()
        for name, amount in sorted(resources(amounts).items())
    )
    return f"TrackedResource{{{','.join(parts)}}}"
