"""Results as plain text. Nothing from the input is markup or a terminal escape."""

import textwrap
from collections.abc import Iterable, Iterator

from corral.config.problems import printable
from corral.engine.views import counted
from corral.sim.output import tables
from corral.sim.output.tables import Table
from corral.sim.results import Result
from corral.sim.what_if import Changes
from corral.terminal import table_lines

_MOST_ROWS = 200
_MOST_CHANGES = 25
_MOST_LEFTOVERS = 15
_MOST_NOTES = 30
_WIDTH = 100


def describe(result: Result) -> Iterator[str]:
    yield tables.headline(result)
    for table in tables.FIGURES:
        yield from _table(table(result), _MOST_ROWS)
    yield from _leftovers(result, "Left without a node")
    yield from _notes(result.notes)


def describe_changes(before: Result, after: Result, changes: Changes) -> Iterator[str]:
    yield f"Before: {tables.headline(before)}"
    yield f"After:  {tables.headline(after)}"
    queues, jobs, cluster, *lists = tables.change_tables(before, after, changes, "->")
    for table in (queues, jobs, cluster):
        yield from _table(table, _MOST_ROWS)
    for table in lists:
        yield from _table(table, _MOST_CHANGES) if table.rows else ("", f"{table.title}: none")
    yield from _leftovers(after, "Left without a node after the change")
    yield from _notes([*before.notes, *(f"after the change: {note}" for note in after.notes)])


def _table(table: Table, most: int) -> Iterator[str]:
    if not table.rows:
        return
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows[:most])]
    yield from ("", table.title)
    yield from (f"  {line}" for line in table_lines(rows, table.words))
    yield from _rest(len(table.rows) - most, "more row")


def _leftovers(result: Result, title: str) -> Iterator[str]:
    groups = tables.leftovers(result)
    yield from ("", title) if groups else ()
    for group in groups[:_MOST_LEFTOVERS]:
        where = f" in {group.queue}" if group.queue else ""
        yield printable(f"  {group.count:,} {group.status}{where}: {group.names}")
        yield from _wrapped(group.reason, "    ", "    ")
    yield from _rest(sum(group.count for group in groups[_MOST_LEFTOVERS:]), "more pod")


def _notes(notes: list[str]) -> Iterator[str]:
    yield from ("", "Notes") if notes else ()
    for note in notes[:_MOST_NOTES]:
        yield from _wrapped(note, "  - ", "    ")
    yield from _rest(len(notes) - _MOST_NOTES, "more note")


def _wrapped(text: str, first: str, rest: str) -> Iterable[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _rest(count: int, noun: str) -> Iterator[str]:
    if count > 0:
        yield f"  ... and {counted(count, noun)}; --json lists them all"
