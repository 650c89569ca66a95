"""The report's plots, as inline SVG. Colours come from the page's style sheet, by class."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from corral.engine.views import counted
from corral.sim.output.figures import amount, scale_of, span
from corral.sim.output.markup import Content, Markup, tag
from corral.sim.results import ApplicationResult, Waits

FULL, HALF, THIRD = 1080, 520, 340
"""The widths of plots."""

_TIME_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *(86400 * days for days in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 5000, 20000)),
)
_MARGIN = 16
_AXIS = 24
_CHARACTER = 6.4


@dataclass(frozen=True, slots=True)
class Layer:
    name: str
    colour: str
    levels: Sequence[float]
    """Over equal parts of the period."""


@dataclass(frozen=True, slots=True)
class _Frame:
    """A plot's area, with time along the bottom."""

    width: int
    bottom: float
    left: float
    start: float
    end: float

    def x(self, time: float) -> float:
        fraction = (time - self.start) / (self.end - self.start)
        return self.left + min(max(fraction, 0), 1) * (self.width - _MARGIN - self.left)

    def draw(self, label: str, *content: Content) -> Markup:
        box = f"0 0 {self.width} {self.bottom + _AXIS:g}"
        return tag("svg", "", self._axis(), content, viewBox=box, role="img", aria_label=label)

    def _axis(self) -> Iterator[Markup]:
        least = (self.end - self.start) / ((self.width - self.left) / 75)
        step = next((each for each in _TIME_STEPS if each >= least), math.ceil(least))
        for index in range(math.ceil(self.start / step), int(self.end / step) + 1):
            x = self.x(index * step)
            yield tag("line", "grid", x1=x, x2=x, y1=4, y2=self.bottom + 4)
            yield tag("text", "middle", span(index * step), x=x, y=self.bottom + 18)


def usage(
    resource: str,
    layers: Sequence[Layer],
    marks: Mapping[str, float | None],
    period: tuple[float, float],
    *,
    width: int,
    height: int,
    top: float,
) -> Markup:
    """Stack the layers, under a line for each mark. The plot is tall enough for `top`."""
    frame = _Frame(width, height, 52, *period)
    ceiling = (top or 1) * 1.12

    def y(level: float) -> float:
        return height - level / ceiling * (height - 4)

    parts: list[Content] = []
    _, unit = scale_of(resource, top)
    step = _round_step(ceiling / unit / (height / 32), binary=unit % 1024 == 0) * unit
    for level in (index * max(step, 1) for index in range(int(ceiling / max(step, 1)) + 1)):
        parts.append(
            tag("line", "grid", x1=frame.left, x2=width - _MARGIN, y1=y(level), y2=y(level))
        )
        parts.append(tag("text", "end", amount(resource, level), x=frame.left - 8, y=y(level) + 4))
    floor = [0.0] * len(layers[0].levels) if layers else []
    for layer in layers:
        roof = [below + level for below, level in zip(floor, layer.levels, strict=True)]
        if any(layer.levels):
            points = [*_steps(frame, roof, y), *reversed(list(_steps(frame, floor, y)))]
            title = tag("title", "", layer.name)
            parts.append(tag("polygon", f"area {layer.colour}", title, points=" ".join(points)))
        floor = roof
    taken: list[float] = []
    for name, mark in marks.items():
        if mark and mark <= ceiling:
            right = width - _MARGIN
            parts.append(
                tag("line", f"mark {name}", x1=frame.left, x2=right, y1=y(mark), y2=y(mark))
            )
            is_crowded = any(abs(y(mark) - other) < 14 for other in taken)
            side, x = ("", frame.left + 4) if is_crowded else ("end", right - 4)
            label = f"{name} {amount(resource, mark)}"
            parts.append(tag("text", f"halo {side}", label, x=x, y=y(mark) - 4))
            taken.append(y(mark))
    return frame.draw(f"{resource} by queue over time", parts)


def _round_step(least: float, *, binary: bool) -> float:
    if binary:
        return float(2 ** math.ceil(math.log2(least)))
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def _steps(frame: _Frame, levels: Sequence[float], y: Callable[[float], float]) -> Iterator[str]:
    part, index = (frame.end - frame.start) / len(levels), 0
    for height, run in groupby(round(y(level), 1) for level in levels):
        yield f"{frame.x(frame.start + index * part):.1f},{height:g}"
        index += len(list(run))
        yield f"{frame.x(frame.start + index * part):.1f},{height:g}"


def _gutter(labels: Sequence[str]) -> float:
    return min(max(map(len, labels), default=0), 34) * _CHARACTER + 20


def _label(text: str, frame: _Frame, y: float) -> Markup:
    short = text if len(text) <= 34 else f"\N{HORIZONTAL ELLIPSIS}{text[-33:]}"
    return tag("text", "end name", short, x=frame.left - 10, y=y + 4)


def waits(rows: Sequence[tuple[str, str, Waits]]) -> Markup:
    """Draw a bar to the median, a paler one to the 95th percentile, and a line to the worst."""
    longest = max(each.worst for _, _, each in rows)
    gutter = _gutter([name for name, _, _ in rows])
    frame = _Frame(FULL, len(rows) * 26 + 8, gutter, 0, max(longest * 1.08, 10))
    parts = []
    for index, (name, colour, wait) in enumerate(rows):
        y, zero, worst = index * 26 + 17, frame.left, frame.x(wait.worst)
        figures = f"median {span(wait.median)}, 95th {span(wait.p95)}, worst {span(wait.worst)}"
        parts.append(
            tag(
                "g",
                colour,
                tag("title", "", f"{name}: {figures}"),
                _label(name, frame, y),
                tag("path", "whisker", d=f"M{zero:.1f} {y}H{worst:.1f}m0 -5v10"),
                tag("rect", "pale", x=zero, y=y - 7, width=frame.x(wait.p95) - zero, height=14),
                tag("rect", "solid", x=zero, y=y - 7, width=frame.x(wait.median) - zero, height=14),
                tag("text", "", span(wait.worst), x=worst + 7, y=y + 4),
            )
        )
    return frame.draw("Waiting times by queue", parts)


def timeline(
    rows: Sequence[tuple[ApplicationResult, str]],
    preemptions: Mapping[tuple[str, str | None], Sequence[float]],
    period: tuple[float, float],
) -> Markup:
    """Draw a line while each application waits, and a bar from its first start to its last end."""
    is_named = len(rows) <= 60
    pitch = 16 if is_named else max(720 // len(rows), 3)
    gutter = _gutter([app.id for app, _ in rows]) if is_named else 52
    frame = _Frame(FULL, len(rows) * pitch + 10, gutter, *period)
    parts = []
    for index, (app, colour) in enumerate(rows):
        y, thickness = (index + 0.5) * pitch + 6, pitch * 0.68
        arrived = frame.x(app.arrived)
        ended = frame.x(frame.end if app.ended is None else app.ended)
        started = ended if app.started is None else frame.x(app.started)
        shapes = [tag("title", "", _story(app)), _label(app.id, frame, y) if is_named else ""]
        shapes.append(tag("path", "waiting", d=f"M{arrived:.1f} {y:g}H{started:.1f}"))
        if app.started is not None:
            width = max(ended - started, 1.5)
            shapes.append(
                tag("rect", "solid", x=started, y=y - thickness / 2, width=width, height=thickness)
            )
        elif app.ended is not None:
            shapes.append(tag("path", "cross", d=f"M{ended - 3:.1f} {y - 3:g}l6 6m0 -6l-6 6"))
        hits = {round(frame.x(time)) for time in preemptions.get((app.namespace, app.id), ())}
        shapes += (tag("circle", "hit", cx=x, cy=y, r=max(pitch / 4.5, 2)) for x in sorted(hits))
        parts.append(tag("g", colour, shapes))
    return frame.draw("Timeline of applications", parts)


def _story(app: ApplicationResult) -> str:
    facts = [app.queue or "no queue", counted(app.pods, "pod"), f"arrived at {span(app.arrived)}"]
    if app.started is not None:
        facts.append(f"waited {span(app.started - app.arrived)}")
    if app.preemptions:
        facts.append(counted(app.preemptions, "preemption"))
    return f"{app.namespace}/{app.id}: {', '.join(facts)}, {app.status}"
