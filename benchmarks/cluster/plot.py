"""Draws the README's chart: `python -m benchmarks.cluster.plot RESULTS.json... CHART.svg`.

The results are what `python -m benchmarks.cluster --save` wrote. Of several files, the last that
has a shape and contender counts. That command's `--chart` races and draws in one go.
"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

Rows = dict[tuple[str, str], dict[str, Any]]
"""By shape and contender."""

SHAPES = {
    "plain": "Plain",
    "spread": "Zone spread",
    "anti": "Anti-affinity",
    "unique": "All unique",
    "gang": "Gangs",
    "evict": "One victim a pod",
    "preempt": "Four victims a pod",
    "claims": "Device claims",
    "steady": "A full cluster",
}
CONTENDERS = {
    "corral": ("Corral", "#0f8f80"),
    "yunikorn": ("YuniKorn 1.9", "#d98e32"),
    "kube-scheduler": ("kube-scheduler", "#5b6b8c"),
    "limit": ("The limit: a client that only posts bindings", "#cfd5df"),
}
PANELS = [
    ("pods_per_second", "Pods bound a second (more is better)", "{:,.0f}"),
    ("cpu_ms_per_pod", "Milliseconds of CPU a pod", "{:,.2f}"),
    ("peak_rss_mib", "Peak memory in MiB", "{:,.0f}"),
]
_GROUP = 0.84  # The share of a shape's row that its bars fill.


def draw_chart(report: dict[str, Any], chart: Path) -> None:
    """Draw the shapes and contenders that the report has."""
    rows = _rows(report)
    shapes = [shape for shape in SHAPES if any((shape, name) in rows for name in CONTENDERS)]
    names = [name for name in CONTENDERS if any((shape, name) in rows for shape in SHAPES)]
    figure = Figure(figsize=(9.5, 1.4 + 0.2 * len(shapes) * len(names)), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True, width_ratios=(4, 3, 2.5))
    for axes, panel in zip(panels, PANELS, strict=True):
        _draw_panel(axes, rows, shapes, names, *panel)
    panels[0].set_ylim(len(shapes) - 0.5, -0.5)
    key = [Patch(label=CONTENDERS[name][0], color=CONTENDERS[name][1]) for name in names]
    figure.legend(
        handles=key,
        title="Bars are to scale within each group",
        loc="outside lower center",
        ncols=len(CONTENDERS),
        frameon=False,
    )
    with mpl.rc_context({"svg.hashsalt": "corral"}):  # The same results give the same file.
        figure.savefig(chart, metadata={"Date": None} if chart.suffix == ".svg" else None)


def _rows(report: dict[str, Any]) -> Rows:
    rows = {(row["shape"], row["contender"]): row for row in report["results"]}
    for row in report["steady"]:
        as_a_drain = {
            "pods_per_second": row["per_second"],
            "cpu_ms_per_pod": row["cpu_ms_per_refill"],
        }
        rows["steady", row["contender"]] = row | as_a_drain
    return rows


def _draw_panel(
    axes: Axes, rows: Rows, shapes: list[str], names: list[str], key: str, title: str, form: str
) -> None:
    for number, shape in enumerate(shapes):
        ran, height = [name for name in names if (shape, name) in rows], _GROUP / len(names)
        places = [number + (index - (len(ran) - 1) / 2) * height for index in range(len(ran))]
        values = [rows[shape, name][key] for name in ran]
        # Each shape has its own scale, or preemption's CPU would flatten the rest.
        widths = [value / (max(values) or 1) for value in values]
        bars = axes.barh(places, widths, 0.9 * height, color=[CONTENDERS[name][1] for name in ran])
        axes.bar_label(bars, list(map(form.format, values)), padding=3, fontsize=8.5)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set_yticks(range(len(shapes)), [SHAPES[shape] for shape in shapes])
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.margins(x=0.2)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main(*arguments: str) -> None:
    if len(arguments) < 2:
        sys.exit("usage: python -m benchmarks.cluster.plot RESULTS.json... CHART.svg")
    reports = [json.loads(Path(results).read_text()) for results in arguments[:-1]]
    merged = {key: [row for it in reports for row in it[key]] for key in ("results", "steady")}
    draw_chart(merged, Path(arguments[-1]))


if __name__ == "__main__":
    main(*sys.argv[1:])
