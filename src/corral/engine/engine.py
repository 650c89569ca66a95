"""The engine's boundary: events and the time go in, actions and a deadline come out."""

from collections.abc import Iterable

from corral.engine.actions import Action
from corral.engine.events import Event
from corral.engine.step import invariants
from corral.engine.step.core import Core
from corral.engine.views import Observer, View


class Engine:
    """Call `apply` with whatever has happened, then `decide`, and again by `deadline`.

    `now` is Unix time and must never go backwards. The same calls give the same actions.
    An exception means a bug, and leaves the engine unfit for further use.
    """

    def __init__(
        self, observer: Observer | None = None, *, reports_waits: bool = True, shadow: bool = False
    ) -> None:
        """`reports_waits=False` skips pods' conditions, for a simulation that needs none.

        A `shadow` decides nothing, and only follows another scheduler's bindings.
        """
        reports_waits = reports_waits and not shadow
        self._core = Core(observer or Observer(), reports_waits=reports_waits, is_shadow=shadow)
        self._step = self._core.follow if shadow else self._core.step
        self.view = View(self._core)
        self.ready = False
        """Whether every first list is in and every bound pod has been charged."""
        self._has_more = False

    def apply(self, happened: Iterable[Event], now: float) -> None:
        core = self._core
        core.timers.now, handlers = now, core.handlers
        core.forecaster.forget()
        events = list(happened)
        for event in events:
            handlers[type(event)](event)
            self._has_more = True
        core.lifecycle.observer.events_applied(events, now)
        if core.devices.is_used:
            if not self.view.synced:
                core.devices.matchers.work()
            core.device_intake.settle()
        if not self.view.synced:
            # A standby can stay in this state for months. Nobody is parked yet to be woken.
            core.cluster.signals.fired.clear()
            core.outbox.drop_cancelled()
            core.record_victims(is_busy=False)

    def decide(self, now: float) -> list[Action]:
        """Do a bounded amount of work, and return the actions to perform, most urgent first."""
        core, admission = self._core, self._core.admission
        core.timers.now = now
        core.forecaster.forget()
        self._has_more = False
        if not self.view.synced:
            return []
        if not admission.arrivals:
            core.fire_timers()
        admission.work()
        self.ready = self.ready or not (admission.arrivals or admission.unbilled)
        if admission.arrivals:
            core.line.refresh()  # Or the first decision would pay for them all.
            self._has_more = True
        elif self.ready:
            self._has_more = self._step()
        return core.outbox.drain()

    @property
    def deadline(self) -> float | None:
        """When to call `decide` again if nothing happens. None means that there is no need."""
        if not self.view.synced:
            return None
        return self._core.timers.now if self._has_more else self._core.timers.next

    def check_invariants(self) -> None:
        """Recompute every total from the pods. Raise `AssertionError` at a difference."""
        invariants.check(self._core)
