"""`corral usage`."""

import csv as csv_format
import io
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, NamedTuple

from cyclopts import Parameter

from corral.cli.client import Client, ClientError, fail
from corral.cli.options import Flag
from corral.cli.output import show, show_json, tolerate_closed_pipe
from corral.config.problems import printable
from corral.engine.views import counted, duration
from corral.history.periods import HOUR, format_moment
from corral.history.records import Dimension, Report, Usage
from corral.model.quantity import GPU_MODEL

_NAMES = ("namespace", "application", "queue", "user")
_GIB = 2**30


class _Unit(NamedTuple):
    resource: str
    title: str
    size: float

    def hours(self, seconds: Mapping[str, float]) -> float:
        return seconds.get(self.resource, 0.0) / self.size / HOUR


def usage(
    *,
    since: str = "30d",
    until: str = "now",
    by: Dimension = "queue",
    queue: str = "",
    user: str = "",
    namespace: Annotated[str, Parameter(alias="-n")] = "",
    limit: int = 10_000,
    json: Flag = False,
    csv: Flag = False,
    client: Client | None = None,
) -> int:
    """Report who used how much, how long they waited, and what they lost to preemption.

    Parameters
    ----------
    since
        A time ago such as 12h or 30d, or a date in UTC such as 2026-11-01.
    until
        The end of the period, in the same forms.
    by
        What each row stands for.
    queue
        Count only this queue and those below it.
    user
        Count only this user.
    namespace
        Count only this namespace.
    limit
        The most rows to list, the largest first. The total includes the others.
    json
        Print JSON, in resource-seconds, with cpu in millicores.
    csv
        Print CSV, in resource-hours.
    """
    try:
        if json and csv:
            raise ClientError("give either --json or --csv")
        narrowed = {"queue": queue, "user": user, "namespace": namespace}
        report = (client or Client()).get(
            Report, "usage", since=since, until=until, by=by, limit=str(limit), **narrowed
        )
    except ClientError as error:
        return fail(error)
    if json:
        show_json(report)
    elif csv:
        with tolerate_closed_pipe():
            sys.stdout.buffer.write(_csv(report).encode())
            sys.stdout.buffer.flush()
        for caveat in _caveats(report):
            print(f"note: {caveat}", file=sys.stderr)
    else:
        show("\n".join(_tables(report)))
    return 0


def _caveats(report: Report) -> Iterator[str]:
    since = format_moment(report.recorded_since)
    if not report.durable:
        yield f"The history is in memory, and complete only since {since}. See run --history."
    elif report.recorded_since >= report.since:
        yield f"The history is complete only since {since}."
    if report.dropped:
        yield f"{counted(report.dropped, 'record')} went missing while the database was away."
    if report.is_cut:
        yield f"Only the largest {len(report.rows):,} are listed. Narrow it with --queue or --user."


def _units(report: Report) -> list[_Unit]:
    total = report.total
    names = {*total.seconds, *total.placeholder_seconds, *total.held_seconds} - {"pods"}
    units = []
    for name in sorted(names, key=lambda it: (it != "cpu", it != "memory", GPU_MODEL in it, it)):
        if name in ("memory", "ephemeral-storage") or name.startswith("hugepages"):
            units.append(_Unit(name, f"{name} GiB", _GIB))
        elif name.startswith(GPU_MODEL):
            units.append(_Unit(name, f"GPU {name.removeprefix(GPU_MODEL)}", 1))
        else:
            units.append(_Unit(name, name, 1000 if name == "cpu" else 1))
    return units


def _keys(report: Report) -> tuple[str, ...]:
    return _NAMES if report.by == "application" else (report.by,)


def _tables(report: Report) -> Iterator[str]:
    from corral.terminal import table_lines  # Slow to import.

    keys, units = _keys(report), _units(report)

    def table(rows: list[Usage], figure: str, more: tuple[str, ...] = ()) -> list[str]:
        shown = [unit for unit in units if unit.hours(getattr(report.total, figure))]
        lines = [[*map(str.upper, keys), *(printable(unit.title) for unit in shown), *more]]
        for row in (*rows, report.total):
            names = [printable(getattr(row, key) or "-") for key in keys]
            if row is report.total:
                names = ["total", *[""] * (len(keys) - 1)]
            hours = [_number(unit.hours(getattr(row, figure))) for unit in shown]
            waits = [duration(row.mean_wait), duration(row.longest_wait)] if row.pods else ["-"] * 2
            counts = [f"{row.pods:,}", *waits, f"{row.preemptions:,}"]
            lines.append([*names, *hours, *counts[: len(more)]])
        return table_lines(lines, len(keys))

    period = f"from {format_moment(report.since)} to {format_moment(report.until)}"
    if report.rows:
        yield f"Resource-hours {period}\n"
        yield from table(report.rows, "seconds", ("PODS", "MEAN WAIT", "LONGEST", "PREEMPTED"))
    elif report.until <= report.recorded_since:
        yield f"Nothing is recorded before {format_moment(report.until)}."
    else:
        yield f"Nothing ran {period}."
    for figure, title in (
        ("preempted_seconds", "Of those, lost to preemption"),
        ("placeholder_seconds", "Beside those, taken by placeholders"),
        ("held_seconds", "Beside those, held and idle"),
    ):
        if rows := [row for row in report.rows if getattr(row, figure)]:
            yield f"\n{title}\n"
            yield from table(rows, figure)
    if caveats := list(_caveats(report)):
        yield ""
        yield from caveats


def _number(hours: float) -> str:
    if not hours:
        return "-"
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.2f}" if hours >= 0.1 else f"{hours:.4f}"


def _csv(report: Report) -> str:
    keys, units, output = _keys(report), _units(report), io.StringIO()
    figures = {
        "seconds": "",
        "preempted_seconds": "preempted ",
        "placeholder_seconds": "placeholder ",
        "held_seconds": "held ",
    }
    columns = [(figure, unit) for figure in figures for unit in units]
    counts = ("pods", "mean_wait", "longest_wait", "preemptions")
    writer = csv_format.writer(output)
    writer.writerow(
        [
            *keys,
            *("pods", "mean wait seconds", "longest wait seconds", "preemptions"),
            *(_cell(f"{figures[figure]}{unit.title} hours") for figure, unit in columns),
        ]
    )
    writer.writerows(
        [
            *(_cell(getattr(row, key) or "") for key in keys),
            *(getattr(row, count) for count in counts),
            *(f"{unit.hours(getattr(row, figure)):.6f}" for figure, unit in columns),
        ]
        for row in report.rows
    )
    return output.getvalue()


def _cell(text: str) -> str:
    """A spreadsheet would run a name such as `=1+1` as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
