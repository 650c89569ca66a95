"""The report: one HTML page that needs no script, no font and no network."""

from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files

from corral.engine.views import counted
from corral.sim.output import charts, tables
from corral.sim.output.charts import Layer
from corral.sim.output.figures import percent, span
from corral.sim.output.markup import Content, Markup, join, tag
from corral.sim.output.tables import Table
from corral.sim.results import QueueResult, Result, Status
from corral.sim.summary import BACKLOG, Summary
from corral.sim.what_if import Changes

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
    """style-src 'unsafe-inline'">"""
)
_ARROW = "\N{RIGHTWARDS ARROW}"
_COLOURS = 9
_OTHER = "other"
_PARTS = 360
_MOST_RESOURCES = 4
_MOST_ROWS = 300
_MOST_BARS = 40
_MOST_APPLICATIONS = 240
_MOST_LEFTOVERS = 50
_MOST_NOTES = 30

Runs = Mapping[str, Summary]
"""By name: Before and After, or a single one with no name."""


def render(
    inputs: Sequence[str], before: Summary, what_if: tuple[Summary, Changes, str] | None = None
) -> str:
    """Return the page. `what_if` has the second run, how it differs, and what was changed."""
    runs = {"Before": before, "After": what_if[0]} if what_if else {"": before}
    page = _Page(runs)
    title = "What if" if what_if else "Simulation"
    body: list[Content] = [
        tag(
            "header",
            "",
            tag("p", "brand", "Corral"),
            tag("h1", "", f"{title}: {what_if[2]}" if what_if else title),
            tag("p", "inputs", (tag("code", "", name) for name in inputs)),
        ),
        page.tiles(),
    ]
    body.append(_section("Notes", page.notes()))
    if what_if:
        changes = tables.change_tables(before.result, what_if[0].result, what_if[1], _ARROW)
        body.append(_section("What changes", [_titled(table) for table in changes]))
    body += [
        _section("Usage by queue", page.legend(), page.usage()),
        _section("Usage against guarantee", page.guarantees()),
        _section("Waiting times", page.waits(), page.backlog()),
        _section("Applications", page.timelines()),
        _section("Left without a node", page.leftovers()),
        _section("Figures", page.figures()),
        tag("footer", "", "Made by corral simulate. Times count from time zero."),
    ]
    style = Markup(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))
    head = tag("head", "", _HEAD, tag("title", "", f"Corral: {title}"), tag("style", "", style))
    html = tag("html", "", head, tag("body", "", tag("main", "", body)), lang="en")
    return f"<!DOCTYPE html>\n{html}\n"


def _section(title: str, *content: Content) -> Content:
    written = join(content)
    return tag("section", "", tag("h2", "", title), written) if written else ""


def _titled(table: Table) -> Content:
    heading = tag("h3", "", table.title)
    if not table.rows:
        return heading, tag("p", "hint", "None.")

    def row(cell: str, cells: Sequence[str]) -> Markup:
        kinds = ("" if index < table.words else "figure" for index in range(len(cells)))
        contents = (*cells[: table.words], *map(_stressed, cells[table.words :]))
        return tag("tr", "", map(tag, [cell] * len(cells), kinds, contents))

    rows = (row("td", cells) for cells in table.rows[:_MOST_ROWS])
    grid = tag("table", "", tag("thead", "", row("th", table.header)), tag("tbody", "", rows))
    return heading, tag("div", "scroll", grid), _more(len(table.rows) - _MOST_ROWS, "more row")


def _stressed(figure: str) -> Content:
    old, arrow, new = figure.partition(_ARROW)
    return (tag("span", "old", old, arrow), tag("b", "", new)) if arrow else figure


def _more(count: int, noun: str) -> Content:
    return tag("p", "hint", f"And {counted(count, noun)}: see --json.") if count > 0 else ""


def _figure(caption: str, plot: Markup) -> Markup:
    return tag("figure", "", tag("figcaption", "", caption) if caption else "", plot)


def _key(*entries: tuple[str, str]) -> Markup:
    return tag("ul", "key", (tag("li", "", tag("i", kind), name) for kind, name in entries))


def _share(queue: QueueResult) -> float:
    return max((usage.share or 0.0 for usage in queue.usage.values()), default=0.0)


class _Page:
    """Both runs of a what-if share their colours and their scales."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._results = results = [summary.result for summary in runs.values()]
        leaves = [
            queue for result in results for queue in result.queues if queue.leaf and queue.pods
        ]
        busiest = list(dict.fromkeys(q.name for q in sorted(leaves, key=_share, reverse=True)))
        self._colours = {name: f"c{n}" for n, name in enumerate(sorted(busiest[:_COLOURS]))}
        self._has_others = len(busiest) > _COLOURS
        peaks = {name: used.peak for each in results for name, used in each.utilisation.items()}
        self._resources = sorted(sorted(peaks, key=peaks.__getitem__)[-_MOST_RESOURCES:])
        start = min(summary.start for summary in runs.values())
        length = max(result.duration for result in results) - start
        goes_on = any({Status.RUNNING, Status.WAITING} & each.statuses.keys() for each in results)
        goes_on &= not any(summary.is_cut_short for summary in runs.values())
        self._period = (start, start + (length * (1.1 if goes_on else 1) or 60))

    def tiles(self) -> Markup:
        used = self._results[-1].utilisation
        busiest = sorted(used, key=lambda name: -used[name].mean)[:1]
        has_gpus = any(result.stranded_gpu for result in self._results)

        def figures(result: Result) -> dict[str, str]:
            root = result.queues[0]
            means = {name: each.mean for name, each in result.utilisation.items()}
            return {
                "Pods": f"{len(result.pods):,}",
                "Nodes": f"{result.nodes:,}",
                "Makespan": span(result.makespan),
                "Mean wait of a job": span(result.jobs.mean_wait if result.jobs else None),
                "95th percentile wait": span(root.wait.p95 if root.wait else None),
                "Preemptions": f"{root.preemptions:,}",
                "Left waiting": f"{root.waiting:,}",
                **{
                    f"Mean {name.rpartition('/')[2]} used": percent(means.get(name))
                    for name in busiest
                },
                **({"Mean stranded GPU": tables.stranded(result)} if has_gpus else {}),
            }

        old, new = figures(self._results[0]), figures(self._results[-1])
        tiles = (
            tag(
                "div",
                "",
                tag("dt", "", name),
                tag("dd", "", value),
                tag("dd", "was", f"was {old[name]}") if old[name] != value else "",
            )
            for name, value in new.items()
        )
        return tag("dl", "tiles", tiles)

    def legend(self) -> Content:
        entries = [(colour, name) for name, colour in self._colours.items()]
        entries += [(_OTHER, "other queues")] * self._has_others
        return _key(*entries) if entries and self._resources else ""

    def usage(self) -> Iterator[Markup]:
        for resource in self._resources:
            known = [it.utilisation[resource] for it in self._results if resource in it.utilisation]
            peak, capacity = max(u.peak * u.capacity for u in known), max(u.capacity for u in known)
            top = max(peak, capacity) if peak > capacity / 3 else peak
            yield self._stacks(resource, top)

    def backlog(self) -> Iterator[Content]:
        levels = (self._levels(summary, "root", BACKLOG) for summary in self._runs.values())
        if top := max(map(max, levels)):
            yield tag("div", "apart", self.legend(), self._stacks(BACKLOG, top))

    def _stacks(self, resource: str, top: float) -> Markup:
        width = charts.FULL if len(self._runs) == 1 else charts.HALF
        plots = []
        for name, summary in self._runs.items():
            used = summary.result.utilisation.get(resource)
            marks = {"capacity": used.capacity if used else None}
            layers = self._layers(summary, resource)
            plot = charts.usage(
                resource, layers, marks, self._period, width=width, height=170, top=top
            )
            plots.append(_figure(f"{name}: {resource}" if name else resource, plot))
        return tag("div", "pair" if len(plots) > 1 else "", plots)

    def _levels(self, summary: Summary, queue: str, resource: str) -> list[float]:
        curve = summary.curves.get(queue, {}).get(resource)
        return curve.means(*self._period, _PARTS) if curve else [0.0] * _PARTS

    def _layers(self, summary: Summary, resource: str) -> list[Layer]:
        leaves = {queue.name for queue in summary.result.queues if queue.leaf}
        layers = [
            Layer(name, colour, self._levels(summary, name, resource))
            for name, colour in self._colours.items()
            if name in leaves
        ]
        if self._has_others:
            columns = zip(
                self._levels(summary, "root", resource), *(it.levels for it in layers), strict=True
            )
            rest = [max(whole - sum(parts), 0) for whole, *parts in columns]
            layers.append(Layer("other queues", _OTHER, rest))
        return layers

    def guarantees(self) -> Iterator[Markup]:
        """Plot each queue that has a guarantee, in the resource where it presses on it most."""
        plots = []
        queues = {run: {q.name: q for q in it.result.queues} for run, it in self._runs.items()}
        for name, colour in self._colours.items():
            sides = {run: each[name] for run, each in queues.items() if name in each}
            pressures = [
                (usage.peak / usage.guaranteed, resource)
                for queue in sides.values()
                for resource, usage in queue.usage.items()
                if usage.guaranteed
            ]
            if not pressures:
                continue
            resource = max(pressures, key=lambda each: each[0])[1]
            usages = {run: queue.usage[resource] for run, queue in sides.items()}
            top = max(max(usage.peak, usage.guaranteed or 0) for usage in usages.values())
            for run, summary in self._runs.items():
                usage = usages.get(run)
                marks = {"guaranteed": usage.guaranteed, "max": usage.max} if usage else {}
                layer = Layer(name, colour, self._levels(summary, name, resource))
                width = charts.THIRD if len(self._runs) == 1 else charts.HALF
                plot = charts.usage(
                    resource, [layer], marks, self._period, width=width, height=130, top=top
                )
                plots.append(_figure(f"{run}{': ' if run else ''}{name}, {resource}", plot))
        if plots:
            yield tag("div", "trio" if len(self._runs) == 1 else "pair", plots)

    def waits(self) -> Iterator[Content]:
        rows = [
            (queue.name, index, f"{queue.name}, {run.lower()}" if run else queue.name, queue.wait)
            for index, (run, summary) in enumerate(self._runs.items())
            for queue in summary.result.queues
            if queue.leaf and queue.wait
        ]
        longest = sorted(rows, key=lambda row: -row[3].worst)[:_MOST_BARS]
        if longest:
            longest.sort(key=lambda row: row[:2])
            yield _key(("solid", "median"), ("pale", "95th percentile"), ("whisker", "worst"))
            bars = [
                (label, self._colours.get(name, _OTHER), wait) for name, _, label, wait in longest
            ]
            yield _figure("", charts.waits(bars))
            yield _more(len(rows) - _MOST_BARS, "shorter row")

    def timelines(self) -> Iterator[Content]:
        if any(result.applications for result in self._results):
            yield _key(
                ("waiting", "waiting"),
                ("solid", "running"),
                ("hit", "a preemption"),
                ("cross", "rejected or failed"),
            )
        for run, summary in self._runs.items():
            apps = sorted(summary.result.applications, key=lambda app: app.arrived)
            if every := -(-len(apps) // _MOST_APPLICATIONS):
                rows = [(app, self._colours.get(app.queue or "", _OTHER)) for app in apps[::every]]
                sample = f"One in {every} of {len(apps):,} applications" if every > 1 else ""
                caption = ": ".join(filter(None, (run, sample)))
                yield _figure(caption, charts.timeline(rows, summary.preemptions, self._period))

    def leftovers(self) -> Iterator[Content]:
        for run, summary in self._runs.items():
            groups = tables.leftovers(summary.result)
            yield tag("h3", "", run) if run and groups else ""
            for group in groups[:_MOST_LEFTOVERS]:
                where = f" in {group.queue}" if group.queue else ""
                yield tag(
                    "div",
                    f"leftover is-{group.status}",
                    tag(
                        "p",
                        "",
                        tag("b", "", f"{counted(group.count, 'pod')} {group.status}"),
                        where,
                    ),
                    tag("p", "", group.reason),
                    tag("p", "hint", group.names),
                )
            yield _more(sum(group.count for group in groups[_MOST_LEFTOVERS:]), "more pod")

    def figures(self) -> Iterator[Content]:
        for run, summary in self._runs.items():
            made = (make(summary.result) for make in tables.FIGURES)
            grids = [_titled(table) for table in made if table.rows or table.title != tables.SPANS]
            yield tag("details", "", tag("summary", "", run), grids) if run else grids

    def notes(self) -> Content:
        first, *others = self._results
        notes = [*first.notes, *(f"after the change: {n}" for it in others for n in it.notes)]
        items = [tag("li", "", note) for note in notes[:_MOST_NOTES]]
        return (
            (tag("ul", "notes", items), _more(len(notes) - len(items), "more note"))
            if notes
            else ""
        )
