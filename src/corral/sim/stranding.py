"""Stranded GPU over a run, from readings at equal intervals."""

import math
from statistics import fmean

from corral.engine.views import View
from corral.sim.results import Stranded

_MOST_READINGS = 128


class StrandingMeter:
    """A reading looks at every node, so there are few: the interval doubles as the run grows."""

    def __init__(self, view: View, start: float, least_length: float) -> None:
        self._view, self._start = view, start
        self._interval = max(least_length / _MOST_READINGS, 1.0)
        self._readings: list[float] = []

    def pass_time(self, until: float) -> None:
        """Note that the cluster stays as it is until then."""
        if until <= self._start + len(self._readings) * self._interval:
            return
        while (due := math.ceil((until - self._start) / self._interval)) > _MOST_READINGS:
            self._interval *= 2
            del self._readings[1::2]
        if due > len(self._readings):
            self._readings += [float(self._view.gpus().stranded.sum())] * (
                due - len(self._readings)
            )

    def result(self) -> Stranded | None:
        figures = self._view.gpus()
        if not (gpus := int(figures.capacity.sum())):
            return None
        final = float(figures.stranded.sum())
        return Stranded(
            gpus=gpus, mean=round(fmean(self._readings or [final]), 3), final=round(final, 3)
        )
