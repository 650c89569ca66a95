"""Prometheus' text format, a few lines at a time.

The client library encodes a registry in one go, which takes seconds with thousands of queues.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

from corral.web.recording.figures import Histogram

Series = Iterable[tuple[str, float]]
"""Labels as `label` gives them, and a value."""

_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_:]")


def name_part(text: str) -> str:
    return _NOT_IN_A_NAME.sub("_", text)


def label(name: str, value: str) -> str:
    escaped = value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
    return f'{name}="{escaped}"'


def header(name: str, kind: str, meaning: str) -> str:
    return f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n"


def family(name: str, kind: str, meaning: str, series: Series) -> Iterator[str]:
    yield header(name, kind, meaning)
    for labels, value in series:
        yield f"{name}{{{labels}}} {value}\n" if labels else f"{name} {value}\n"


def by(name: str, values: dict[str, int]) -> Series:
    """Series that differ in one label."""
    return [(label(name, key), value) for key, value in values.items()]


def histogram(name: str, figures: Histogram, labels: str = "", only: Iterable[float] = ()) -> str:
    """Return the samples of one histogram, with `only` some of its bounds if those are given."""
    below = dict(zip(figures.bounds, accumulate(figures.counts), strict=False))
    count, prefix, own = sum(figures.counts), labels and labels + ",", labels and f"{{{labels}}}"
    buckets = [(f"{bound:g}", below[bound]) for bound in only or below] + [("+Inf", count)]
    lines = [f'{name}_bucket{{{prefix}le="{bound}"}} {n}\n' for bound, n in buckets]
    return "".join(lines) + f"{name}_sum{own} {figures.sum}\n{name}_count{own} {count}\n"
