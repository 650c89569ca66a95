"""Plain counters, which a scrape turns into metrics."""

from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from corral.engine.views import AppState

WAIT_BOUNDS = (0.1, 0.5, 1, 2.5, 10, 30, 60, 300, 900, 3600, 14400, 86400)
TURN_BOUNDS = (0.0001, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 10, 100, 1000)
_FAILURES = ("refused", "throttled", "unknown")


class Histogram:
    __slots__ = ("bounds", "counts", "sum")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        """Not cumulative. The last is of values above every bound."""
        self.sum = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value


class Counts:
    """Of the whole scheduler since its start, or of one queue since it was added."""

    __slots__ = ("allocated", "apps", "preempted", "released", "resources", "waiting", "waits")

    def __init__(self) -> None:
        self.apps: dict[AppState, int] = {}
        """How many are in each state. Those of the final states only ever grow."""
        self.allocated = self.released = self.preempted = 0
        self.waiting = 0
        """Pods that are in an application and not bound yet."""
        self.waits = Histogram(WAIT_BOUNDS)
        self.resources: tuple[str, ...] = ()
        """Those that a scrape has reported, and that later ones go on reporting."""


class Vitals:
    """How the process around the engine fares. Whoever drives the engine fills it in."""

    def __init__(self) -> None:
        self.steps = Histogram(TURN_BOUNDS)
        self.lag = Histogram(TURN_BOUNDS)
        # A series that first appears at 1 would show no increase.
        self.api_errors = Counter({("BindPod", outcome): 0 for outcome in _FAILURES})
        """By the kind of write and its outcome."""


class Sample(NamedTuple):
    time: float
    running_applications: int
    allocations: int
