"""Draws the README's chart: `python -m benchmarks.cluster.plot RESULTS.json CHART.svg`.

The results are the output of `python -m benchmarks.cluster --format json`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

SHAPES = {
    "plain": "Plain",
    "spread": "Zone spread",
    "anti": "Anti-affinity",
    "unique": "All unique",
}
CONTENDERS = {
    "corral": ("Corral", "#0f8f80"),
    "kube-scheduler": ("kube-scheduler", "#5b6b8c"),
    "limit": ("The limit: a client that only posts bindings", "#cfd5df"),
}
PANELS = [
    ("pods_per_second", "Pods bound a second, from launch (more is better)", "{:,.0f}"),
    ("cpu_ms_per_pod", "Milliseconds of CPU a pod (less is better)", "{:.2f}"),
]
_BAR = 0.27


def draw(axes: Axes, rows: dict[tuple[str, str], Any], key: str, title: str, form: str) -> None:
    for offset, (contender, (label, colour)) in enumerate(CONTENDERS.items(), -1):
        places = [number + offset * _BAR for number in range(len(SHAPES))]
        values = [rows[shape, contender][key] for shape in SHAPES]
        bars = axes.barh(places, values, 0.9 * _BAR, color=colour, label=label)
        axes.bar_label(bars, fmt=form, padding=3, fontsize=8.5)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set_yticks(range(len(SHAPES)), list(SHAPES.values()))
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.margins(x=0.12)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main(results: str, chart: str) -> None:
    report = json.loads(Path(results).read_text())
    rows = {(row["shape"], row["contender"]): row for row in report["results"]}
    figure = Figure(figsize=(9.5, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, panel in zip((left, right), PANELS, strict=True):
        draw(axes, rows, *panel)
    left.invert_yaxis()
    figure.legend(
        *left.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    with mpl.rc_context({"svg.hashsalt": "corral"}):  # The same results give the same file.
        figure.savefig(chart, metadata={"Date": None} if chart.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
