"""Figures rounded for reading. The JSON has the exact ones."""

import math
from itertools import pairwise

from corral.engine.views import TIME_UNITS
from corral.sim.inputs.units import BYTES, units_of
from corral.sim.usage import unit_of

NOTHING = "-"

_SIZES = (("Pi", 2**50), ("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


def span(seconds: float | None) -> str:
    """Write a length of time in its two largest units: `0s`, `2.5s`, `4m 10s`, `3d`."""
    if seconds is None:
        return NOTHING
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    whole = round(seconds)
    for (name, size), (lesser, lesser_size) in pairwise(TIME_UNITS):
        if whole >= size:
            count, rest = divmod(round(whole / lesser_size), size // lesser_size)
            return f"{count}{name} {rest}{lesser}" if rest else f"{count}{name}"
    return f"{whole}s"


def scale_of(resource: str, amount: float) -> tuple[str, int]:
    """Return the suffix and the size of the unit in which to write an amount."""
    if units_of(resource) is BYTES:
        return next(((name, size) for name, size in _SIZES if amount >= size), ("", 1))
    return "", 1000 if resource == "cpu" else 1


def amount(resource: str, value: float | None) -> str:
    if value is None:
        return NOTHING
    suffix, size = scale_of(resource, value)
    scaled = value / size
    digits = 0 if scaled >= 100 else 1 if scaled >= 1 and unit_of(resource) == 1 else 2
    text = f"{scaled:,.{digits}f}"
    return (text.rstrip("0").rstrip(".") if digits else text) + suffix


def percent(fraction: float | None) -> str:
    """Never round down to none, nor up to all."""
    if fraction is None:
        return NOTHING
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0 < fraction < 0.01 or 0.95 < fraction < 1:
        return f"{math.floor(fraction * 1000 + 1e-9) / 10:g}%"
    return f"{fraction:.0%}"
