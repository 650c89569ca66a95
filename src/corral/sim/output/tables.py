"""The tables that both the terminal and the report show, as plain text."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from corral.engine.views import counted
from corral.sim.output.figures import NOTHING, amount, percent, span
from corral.sim.results import ApplicationResult, PodResult, QueueResult, Result, Status, Waits
from corral.sim.sharing import GPUS
from corral.sim.what_if import Change, ChangedPod, Changes, QueueSide

T = TypeVar("T")

_VERDICTS = {
    Change.STARTS: "now start",
    Change.NO_LONGER_STARTS: "no longer start",
    Change.PREEMPTED: "are preempted more",
    Change.SPARED: "are preempted less",
}
_UNHAPPY = (Status.WAITING, Status.REJECTED, Status.FAILED, Status.PREEMPTED)
SPANS = "Domains spanned"
_NAMED = 3
_FORECAST_HEADER = ("Jobs", "Median error", "95th", "Late", "Latest by")
_JOB_HEADER = ("Size", "Jobs", "Mean wait", "Worst", "Bounded slowdown")


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    words: int = 1
    """How many columns, from the left, hold words. The rest hold figures."""

    def without_empty_columns(self) -> "Table":
        columns = zip(self.header, *self.rows, strict=True)
        header, *rows = zip(*(it for it in columns if set(it[1:]) != {NOTHING}), strict=True)
        return Table(self.title, header, rows, self.words)


@dataclass(frozen=True, slots=True)
class Leftover:
    """Pods of one queue that did not get to run, for one reason."""

    status: Status
    queue: str | None
    count: int
    names: str
    reason: str


def headline(result: Result) -> str:
    statuses = ", ".join(
        f"{count:,} {status.replace('-', ' ')}" for status, count in result.statuses.items()
    )
    text = f"{counted(len(result.pods), 'pod')} on {counted(result.nodes, 'node')}"
    text += f" over {span(result.duration)}" if result.duration else ""
    return f"{text}: {statuses}." if statuses else f"{text}."


def shown_queues(result: Result) -> list[QueueResult]:
    """Leave out the empty queues, and the parents that would only repeat a child."""
    busy = [queue for queue in result.queues if queue.pods]
    repeats = {(queue.name.rpartition(".")[0], queue.pods) for queue in busy}
    return [
        queue for queue in busy if (queue.name, queue.pods) not in repeats or _is_bounded(queue)
    ]


def _is_bounded(queue: QueueResult) -> bool:
    return any(usage.guaranteed or usage.max for usage in queue.usage.values())


def _waits(waits: Waits | None) -> tuple[str, str, str]:
    if waits is None:
        return NOTHING, NOTHING, NOTHING
    return span(waits.median), span(waits.p95), span(waits.worst)


def queue_table(result: Result) -> Table:
    counts = ("Pods", "Running", "Waiting", "Preemptions")
    rows = [
        (
            queue.name,
            *(f"{n:,}" for n in (queue.pods, queue.running, queue.waiting, queue.preemptions)),
            *_waits(queue.wait),
            span(queue.makespan),
        )
        for queue in shown_queues(result)
    ]
    return Table("Queues", ("Queue", *counts, "Median wait", "95th", "Worst", "Makespan"), [*rows])


def usage_table(result: Result) -> Table:
    rows: list[tuple[str, ...]] = []
    for queue in shown_queues(result):
        name = queue.name
        for resource, usage in queue.usage.items():
            if usage.peak or usage.guaranteed:
                figures = (usage.mean, usage.peak, usage.final, usage.guaranteed, usage.max)
                ratio = percent(usage.mean / usage.guaranteed if usage.guaranteed else None)
                rows.append((name, resource, *(amount(resource, n) for n in figures), ratio))
                name = ""
    header = ("Queue", "Resource", "Mean", "Peak", "At end", "Guaranteed", "Max", "Mean/guaranteed")
    return Table("Usage", header, rows, words=2).without_empty_columns()


def cluster_table(result: Result) -> Table:
    rows = [
        (name, amount(name, used.capacity), *map(percent, (used.mean, used.peak, used.final)))
        for name, used in result.utilisation.items()
    ]
    return Table("Utilisation", ("Resource", "Capacity", "Mean", "Peak", "At end"), [*rows])


def stranded_table(result: Result) -> Table:
    rows: list[tuple[str, ...]] = []
    if (lost := result.stranded_gpu) and lost.mean + lost.final:
        rows.append((f"{lost.gpus:,}", *(stranded(result, it) for it in (lost.mean, lost.final))))
    return Table("Stranded GPU", ("GPUs", "Mean", "At end"), rows, words=0)


def stranded(result: Result, gpus: float | None = None) -> str:
    """Write an amount of stranded GPU, by default the mean, with its share of the cluster."""
    if (lost := result.stranded_gpu) is None:
        return NOTHING
    gpus = lost.mean if gpus is None else gpus
    return f"{amount(GPUS, gpus)} ({percent(gpus / lost.gpus)})"


def job_table(result: Result) -> Table:
    """It has no rows if no job had to wait."""
    rows: list[tuple[str, ...]] = [(size, *cells) for size, cells in _job_rows(result).items()]
    return Table("Waits by job size", _JOB_HEADER, rows if _has_waits(result) else [])


def forecast_table(result: Result) -> Table:
    cells = _forecast_cells(result)
    return Table("First forecasts", _FORECAST_HEADER, [cells] if cells else [], words=0)


def _forecast_cells(result: Result) -> tuple[str, ...]:
    if result.jobs is None or (error := result.jobs.forecast_error) is None:
        return ()
    late = (f"{error.late:,}", span(error.latest))
    return f"{error.count:,}", span(error.median), span(error.p95), *late


def _has_waits(result: Result) -> bool:
    return result.jobs is not None and result.jobs.worst_wait > 0


def _job_rows(result: Result, resource: str = "") -> dict[str, tuple[str, ...]]:
    """Leave the sizes out if they are in another resource than the one asked for."""
    if (jobs := result.jobs) is None:
        return {}
    name, sizes = jobs.resource, jobs.by_size if resource in ("", jobs.resource) else []
    classes = {f"{name} up to {amount(name, each.up_to)}": each for each in sizes}
    return {
        size: (
            f"{each.count:,}",
            span(each.mean_wait),
            span(each.worst_wait),
            NOTHING if each.bounded_slowdown is None else f"{each.bounded_slowdown:,.1f}",
        )
        for size, each in [("all", jobs), *classes.items()]
    }


def _spread(result: Result) -> list[ApplicationResult]:
    """Return the applications that could span several domains, the widest first."""
    apps = (app for app in result.applications if app.span and app.pods > 1)
    return sorted(apps, key=lambda app: [-count for count in app.span.values()])


def span_table(result: Result) -> Table:
    apps = _spread(result)
    rows = [
        (f"{app.namespace}/{app.id}", *(f"{count:,}" for count in (app.pods, *app.span.values())))
        for app in apps
    ]
    return Table(SPANS, ("Application", "Pods", *(apps[0].span if apps else ())), rows)


def _mean_spans(result: Result) -> dict[str, str]:
    apps = _spread(result)
    return {
        f"Mean {level} span": f"{fmean(app.span[level] for app in apps):,.2f}"
        for level in (apps[0].span if apps else ())
    }


FIGURES = (
    queue_table,
    job_table,
    forecast_table,
    usage_table,
    cluster_table,
    stranded_table,
    span_table,
)


def leftovers(result: Result) -> list[Leftover]:
    """Group the pods that were left waiting or turned away, the largest group of each first."""
    unhappy = (pod for pod in result.pods if pod.status in _UNHAPPY)
    groups = [
        Leftover(pods[0].status, pods[0].queue, len(pods), _names(pods), pods[0].reason or "")
        for pods in _grouped(unhappy, lambda pod: (pod.status, pod.queue, pod.reason))
    ]
    return sorted(groups, key=lambda group: (_UNHAPPY.index(group.status), -group.count))


def _names(pods: list[PodResult]) -> str:
    names = ", ".join(f"{pod.namespace}/{pod.name}" for pod in pods[:_NAMED])
    return names + (f" and {len(pods) - _NAMED:,} more" if len(pods) > _NAMED else "")


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def change_tables(before: Result, after: Result, changes: Changes, arrow: str) -> list[Table]:
    def move(old: str, new: str) -> str:
        return old if old == new else f"{old} {arrow} {new}"

    def cluster(result: Result) -> dict[str, str]:
        return {
            "Nodes": f"{result.nodes:,}",
            "Makespan": span(result.makespan),
            **{f"Mean {name} used": percent(u.mean) for name, u in result.utilisation.items()},
            **({"Mean stranded GPU": stranded(result)} if result.stranded_gpu else {}),
            **_mean_spans(result),
        }

    shown = {queue.name for result in (before, after) for queue in shown_queues(result)}
    queues = [
        (queue.name, *map(move, _side(queue.before), _side(queue.after)))
        for queue in changes.queues
        if queue.name in shown
    ]
    moved = [
        (
            f"{app.namespace}/{app.id}",
            app.before or "rejected",
            app.after or "rejected",
            f"{app.pods:,}",
        )
        for app in changes.applications
    ]
    pods = [
        (
            f"{group[0].namespace}/{group[0].application or group[0].name}",
            verdict(group[0]),
            f"{len(group):,}",
        )
        for group in _grouped(
            changes.pods, lambda pod: (pod.namespace, pod.application, verdict(pod))
        )
    ]
    old, new = cluster(before), cluster(after)
    totals = [(name, old.get(name, NOTHING), new.get(name, NOTHING)) for name in old | new]
    header = ("Queue", "Median wait", "95th", "Worst", "Share", "Waiting", "Preemptions")
    resource = before.jobs.resource if before.jobs else ""
    old_jobs, new_jobs, blank = _job_rows(before), _job_rows(after, resource), (NOTHING,) * 4
    jobs = [
        (size, *map(move, old_jobs.get(size, blank), new_jobs.get(size, blank)))
        for size in (old_jobs | new_jobs if _has_waits(before) or _has_waits(after) else ())
    ]
    return [
        Table("Waits and shares", header, [*queues]),
        Table("Waits by job size", _JOB_HEADER, [*jobs]),
        Table("Cluster", ("", "Before", "After"), [*totals]),
        Table(
            "Applications that change queue",
            ("Application", "Before", "After", "Pods"),
            [*moved],
            3,
        ),
        Table("Pods that fare differently", ("Application", "Its pods", "Pods"), [*pods], 2),
    ]


def verdict(pod: ChangedPod) -> str:
    return _VERDICTS.get(pod.change) or f"end up {pod.after}, not {pod.before}"


def _side(side: QueueSide | None) -> tuple[str, ...]:
    if side is None:
        return (NOTHING,) * 6
    return (*_waits(side.wait), percent(side.share), f"{side.waiting:,}", f"{side.preemptions:,}")
