"""Usage over time, as step functions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from corral.model.quantity import WHOLE_DEVICE, is_device
from corral.model.resources import Amounts
from corral.sim.recorder import Stay
from corral.sim.sharing import GPUS

Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Curve:
    """`levels[i]` holds from `times[i]` on. The first time is zero."""

    times: Floats
    levels: Floats
    is_whole: bool = True

    @property
    def peak(self) -> float:
        return int(self.levels.max()) if self.is_whole else float(self.levels.max())

    @property
    def final(self) -> float:
        return int(self.levels[-1]) if self.is_whole else float(self.levels[-1])

    def mean(self, start: float, end: float) -> float:
        return self.means(start, end, 1)[0] if end > start else float(self.final)

    def means(self, start: float, end: float, parts: int) -> list[float]:
        """Average over each of several equal parts of a period."""
        edges = np.linspace(start, end, parts + 1)
        areas = np.concatenate(([0.0], np.cumsum(np.diff(self.times) * self.levels[:-1])))
        steps = np.searchsorted(self.times, edges, side="right") - 1
        at_edges = areas[steps] + (edges - self.times[steps]) * self.levels[steps]
        means: list[float] = np.maximum(np.diff(at_edges) / np.diff(edges), 0).tolist()
        return means


def curves(stays: Sequence[Stay], resources: Iterable[str], origin: float) -> dict[str, Curve]:
    starts = np.array([stay.start for stay in stays], dtype=np.float64)
    ends = np.array([stay.end for stay in stays], dtype=np.float64)
    has_ended = np.isfinite(ends)
    moments = np.concatenate(([origin], starts, ends[has_ended])) - origin
    # All that happens in one instant is one step, so a handover makes no false peak.
    times, steps = np.unique(moments, return_inverse=True)
    found = {}
    for resource in resources:
        amounts = np.array([stay.request.get(resource, 0) for stay in stays], dtype=np.float64)
        changes = np.bincount(steps, np.concatenate(([0.0], amounts, -amounts[has_ended])))
        unit = unit_of(resource)
        found[resource] = Curve(times, np.cumsum(changes, dtype=np.float64) / unit, unit == 1)
    return found


def unit_of(resource: str) -> int:
    """The engine counts devices in thousandths, and the results count them whole."""
    return WHOLE_DEVICE if is_device(resource) or resource == GPUS else 1


def in_units(amounts: Amounts) -> dict[str, float]:
    return {name: n if unit_of(name) == 1 else n / unit_of(name) for name, n in amounts.items()}
