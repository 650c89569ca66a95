"""Turns runs into a table, Markdown or JSON."""

import json
import os
import platform
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from benchmarks.cluster.race import Result
from benchmarks.cluster.shapes import Size
from benchmarks.cluster.steady import PACE, Refills

Runs = dict[tuple[str, str], list[Result]]
"""Results by shape and contender."""
Row = dict[str, Any]

# A row's key, its heading and its format.
_COLUMNS = [
    ("shape", "Shape", "{}"),
    ("contender", "Contender", "{}"),
    ("seconds", "Last binding", "{:.2f} s"),
    ("range", "Range", "{0[0]:.2f}-{0[1]:.2f}"),
    ("pods_per_second", "Pods/s", "{:,.0f}"),
    ("rate_over_kube_scheduler", "vs kube-scheduler", "{:.2f}x"),
    ("rate_over_yunikorn", "vs YuniKorn", "{:.2f}x"),
    ("rate_over_limit", "Of limit", "{:.0%}"),
    ("time_over_plain", "Time vs plain", "{:.2f}x"),
    ("cpu_ms_per_pod", "CPU a pod", "{:.2f} ms"),
    ("peak_rss_mib", "Peak RSS", "{:.0f} MiB"),
    ("events", "Events", "{:,}"),
    ("last_event_seconds", "Last event", "{:.1f} s"),
    ("cpu_ms_per_pod_at_last_event", "CPU a pod by then", "{:.2f} ms"),
    ("victims", "Victims", "{:,}"),
]
_STEADY_COLUMNS = [
    ("contender", "Steady", "{}"),
    ("per_second", "Refills/s", "{:,.1f}"),
    ("rate_over_kube_scheduler", "vs kube-scheduler", "{:.2f}x"),
    ("rate_over_yunikorn", "vs YuniKorn", "{:.2f}x"),
    ("cpu_ms_per_refill", "CPU a refill", "{:.2f} ms"),
    ("median_ms", f"At {PACE}/s: median", "{:,.0f} ms"),
    ("p99_ms", "99th percentile", "{:,.0f} ms"),
    ("paced_load", "Of a core", "{:.0%}"),
    ("settled_after", "At rest after", "{:.0f} s"),
    ("peak_rss_mib", "Peak RSS", "{:.0f} MiB"),
]


def summarise(runs: Runs) -> list[Row]:
    """Give a row for each shape and contender, from the run with the median time."""
    medians = {
        key: sorted(results, key=_seconds)[len(results) // 2] for key, results in runs.items()
    }

    def time_ratio(first: tuple[str, str], second: tuple[str, str]) -> float | None:
        if first in medians and second in medians:
            return _seconds(medians[first]) / _seconds(medians[second])
        return None

    rows = []
    for key, result in medians.items():
        shape, contender = key
        times = [_seconds(run) for run in runs[key]]
        event = result.last_event
        rows.append(
            {
                "shape": shape,
                "contender": contender,
                "seconds": _seconds(result),
                "range": (min(times), max(times)) if len(times) > 1 else None,
                "pods_per_second": result.pods / _seconds(result),
                "rate_over_kube_scheduler": time_ratio((shape, "kube-scheduler"), key),
                "rate_over_yunikorn": time_ratio((shape, "yunikorn"), key),
                "rate_over_limit": time_ratio((shape, "limit"), key),
                "time_over_plain": time_ratio(key, ("plain", contender))
                if shape == "gang"
                else None,
                "cpu_ms_per_pod": 1000 * result.last_binding.cpu_seconds / result.pods,
                "peak_rss_mib": result.peak_rss_bytes / 2**20,
                "events": result.events or None,
                "last_event_seconds": event and event.seconds,
                "cpu_ms_per_pod_at_last_event": event and 1000 * event.cpu_seconds / result.pods,
                "victims": result.victims or None,
                "runs": [asdict(run) for run in runs[key]],
            }
        )
    return rows


def summarise_steady(refills: Mapping[str, list[Refills]]) -> list[Row]:
    """Give a row for each contender, from the run with the median rate."""
    medians = {
        name: sorted(runs, key=lambda run: run.per_second)[len(runs) // 2]
        for name, runs in refills.items()
    }

    def rate_over(peer: str, median: Refills) -> float | None:
        return median.per_second / medians[peer].per_second if peer in medians else None

    return [
        {
            "contender": name,
            **asdict(median),
            "rate_over_kube_scheduler": rate_over("kube-scheduler", median),
            "rate_over_yunikorn": rate_over("yunikorn", median),
            "runs": [asdict(run) for run in refills[name]],
        }
        for name, median in medians.items()
    ]


def render(
    runs: Runs, size: Size, style: str, refills: Mapping[str, list[Refills]] | None = None
) -> str:
    rows, steady = summarise(runs), summarise_steady(refills or {})
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    if style == "json":
        report = {**asdict(size), "machine": machine, "results": rows, "steady": steady}
        return json.dumps(report, indent=2)
    tables = _table(rows, _COLUMNS, style), _table(steady, _STEADY_COLUMNS, style)
    heading = f"{size.nodes:,} nodes and {size.pods:,} pods, on {machine}."
    return "\n\n".join([heading, *filter(None, tables)])


def _table(rows: list[Row], layout: list[tuple[str, str, str]], style: str) -> str:
    columns = []
    for key, heading, form in layout:
        cells = ["" if row[key] is None else form.format(row[key]) for row in rows]
        if any(cells):
            width = max(map(len, [heading, *cells]))
            align = str.ljust if form == "{}" else str.rjust
            columns.append([align(cell, width) for cell in [heading, "-" * width, *cells]])
    lines = [
        f"| {' | '.join(cells)} |" if style == "markdown" else "  ".join(cells).rstrip()
        for cells in zip(*columns, strict=True)
    ]
    return "\n".join(lines)


def _seconds(result: Result) -> float:
    return result.last_binding.seconds
