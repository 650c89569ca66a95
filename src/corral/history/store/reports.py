"""Who used what in a period.

The period is cut into whole days, whole hours and two ragged ends. Days and hours come from the
totals. The ends, and every pod that still runs, come from the pods' own rows.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Connection, Table

from corral.history.gpus import by_model, in_whole_devices
from corral.history.periods import DAY, HOUR
from corral.history.records import Kind, Outcome, Owner, Query, Report, Seconds, Usage
from corral.history.store import schema
from corral.history.store.database import clean, overlapping, read_marks
from corral.history.store.figures import (
    Figures,
    Grain,
    amounts_of,
    ceiling,
    decode_figures,
    floor,
)
from corral.history.store.schema import BEGAN, HORIZON, OPEN
from corral.model.quantity import WHOLE_DEVICE, is_device

CHARTED_ROWS = 7
_OWNERS_AT_ONCE = 1000
_STEPS = ((2 * HOUR, 120), (4 * DAY, HOUR), (200 * DAY, DAY), (math.inf, 7 * DAY))
"""A chart's step, for periods up to each length."""


class _Piece(NamedTuple):
    """Some whole hours or days of the period."""

    grain: Grain
    start: int
    end: int


class _Tally:
    __slots__ = ("figures", "series")

    def __init__(self) -> None:
        self.figures = Figures()
        self.series: dict[int, float] = defaultdict(float)

    def add(self, other: "_Tally") -> None:
        self.figures.add(other.figures)
        for step, amount in other.series.items():
            self.series[step] += amount


def report(connection: Connection, query: Query) -> Report:
    return _Reporter(connection, query).run()


class _Reporter:
    def __init__(self, connection: Connection, query: Query) -> None:
        self._connection, self._query = connection, query
        marks = read_marks(connection)
        horizon = marks.get(HORIZON, 0.0)
        self._recorded_since = max(marks.get(BEGAN, query.now), horizon)
        self._end = query.now if query.until is None else query.until
        self._since = since = min(max(query.since, horizon), self._end)
        self._step = step = next(step for most, step in _STEPS if self._end - since <= most)
        # Nothing has finished after the present, so today's total can be taken whole.
        until = ceiling(query.now + HOUR, DAY) if query.until is None else self._end
        first, last = ceiling(since, HOUR), floor(until, HOUR)
        self._pieces: list[_Piece] = []
        if first >= last or (query.chart and step < HOUR):
            self._ragged = [(since, float(until))]
            return
        self._ragged = [(a, b) for a, b in ((since, first), (last, until)) if a < b]
        first_day, last_day = ceiling(first, DAY), floor(last, DAY)
        if first_day >= last_day or (query.chart and step < DAY):
            self._pieces.append(_Piece(Grain.HOURLY, first, last))
        else:
            self._pieces += [
                _Piece(Grain.HOURLY, first, first_day),
                _Piece(Grain.DAILY, first_day, last_day),
                _Piece(Grain.HOURLY, last_day, last),
            ]
        self._pieces.append(_Piece(Grain.ALL_DAY, floor(first, DAY), last))
        self._whole_hours = (first, last)

    def run(self) -> Report:
        query = self._query
        from_pods = self._tally_pods()
        groups: dict[str, _Tally] = defaultdict(_Tally)
        column = "queue" if query.by == "application" else query.by
        for owner, tally in from_pods.values():
            groups[getattr(owner, column)].add(tally)
        accounts = schema.accounts
        names = sql.select(accounts.c.id, accounts.c["user_name" if column == "user" else column])
        group_of = dict(self._rows(names.where(*self._filters(accounts))))
        self._tally_totals(
            schema.account_totals, lambda key: groups[group_of[key]] if key in group_of else None
        )
        total = _Tally()
        for tally in groups.values():
            total.add(tally)
        if query.by == "application":
            found = [(owner._asdict(), tally) for owner, tally in self._largest_owners(from_pods)]
        else:
            found = [({column: name}, tally) for name, tally in groups.items()]
        found = [each for each in found if each[1].figures != Figures()]
        found.sort(key=lambda each: list(each[0].values()))
        found.sort(key=lambda each: each[1].figures.weight, reverse=True)
        is_cut = len(found) > query.limit
        if query.by == "application":
            del found[query.limit :]  # Only this far is it known that none is missing.
        found.sort(key=lambda each: each[1].figures.used.get(query.chart, 0), reverse=True)
        return Report(
            by=query.by,
            since=self._since,
            until=self._end,
            recorded_since=self._recorded_since,
            rows=[
                self._usage(tally, names, is_charted=place < CHARTED_ROWS)
                for place, (names, tally) in enumerate(found[: query.limit])
            ],
            total=self._usage(total, {}, is_charted=True),
            is_cut=is_cut,
            series_start=floor(self._since, self._step) if query.chart else 0,
            series_step=self._step if query.chart else 0,
        )

    def _rows(self, query: sql.Select[*tuple[Any, ...]]) -> Sequence[Any]:
        return self._connection.execute(query).all()

    def _filters(self, table: Table) -> Iterator[sql.ColumnElement[bool]]:
        query, columns = self._query, table.c
        if queue := clean(query.queue.lower()):
            below = columns.queue.startswith(f"{queue}.", autoescape=True)
            yield (columns.queue == queue) | below
        if query.user:
            yield columns.user_name == clean(query.user)
        if query.namespace:
            yield columns.namespace == clean(query.namespace)

    def _tally_pods(self) -> dict[int, tuple[Owner, _Tally]]:
        pods, tallies = schema.pods.c, defaultdict[int, _Tally](_Tally)
        rows = sql.select(
            *(pods.owner, pods.kind, pods.outcome, pods.charge),
            *(pods.created, pods.bound, pods.started, pods.finished),
        ).where(pods.kind != Kind.FOREIGN.value, pods.started.is_not(None))
        self._count(self._rows(rows.where(pods.reach == OPEN)), self._since, self._end, tallies)
        for since, until in self._ragged:
            begun = (pods.started < until) | (pods.bound < until)
            for part in overlapping(since, until):
                self._count(self._rows(rows.where(part, begun)), since, until, tallies)
        return {key: (owner, tallies[key]) for key, owner in self._named(list(tallies))}

    def _count(
        self, pods: Iterable[Any], since: float, until: float, tallies: dict[int, _Tally]
    ) -> None:
        chart = self._query.chart
        seconds: dict[tuple[int, str, str | None, str], float] = defaultdict(float)
        for owner, kind, outcome, charge, created, bound, started, finished in pods:
            start, end = max(started, since), until if finished is None else min(finished, until)
            if end > start:
                seconds[owner, kind, outcome, charge] += end - start
            if kind != Kind.POD:
                continue
            if since <= bound < until or (finished is None and bound == until == self._query.now):
                tallies[owner].figures.add_wait(bound - created)
            if outcome == Outcome.PREEMPTED and finished < until:
                tallies[owner].figures.preempted += 1
            if chart and (amount := amounts_of(charge).get(chart)):
                self._plot(tallies[owner], amount, start, end)
        for (owner, kind, outcome, charge), time in seconds.items():
            tallies[owner].figures.add_time(kind, outcome, charge, time)

    def _plot(self, tally: _Tally, amount: float, start: float, end: float) -> None:
        while start < end:
            step = floor(start, self._step)
            tally.series[step] += amount * (min(end, step + self._step) - start)
            start = step + self._step

    def _tally_totals(
        self, table: Table, tally_of: Callable[[int], _Tally | None], *conditions: Any
    ) -> None:
        chart, columns = self._query.chart, table.c
        rows = sql.select(columns.subject, columns.start, columns.figures).where(*conditions)
        for grain, first, last in self._pieces:
            when = (columns.grain == int(grain), columns.start >= first, columns.start < last)
            for subject, start, text in self._rows(rows.where(*when)):
                if (tally := tally_of(subject)) is None:
                    continue
                figures = decode_figures(text)
                if grain is Grain.ALL_DAY:
                    end = min(start + DAY, self._whole_hours[1])
                    start = max(start, self._whole_hours[0])
                    tally.figures.add(figures, (end - start) / DAY)
                    if chart in figures.used:
                        self._plot(tally, figures.used[chart] / DAY, start, end)
                else:
                    tally.figures.add(figures)
                    if chart in figures.used:
                        tally.series[floor(start, self._step)] += figures.used[chart]

    def _named(self, keys: list[int]) -> Iterator[tuple[int, Owner]]:
        """Yield those of some owners that pass the filters."""
        owners = schema.owners.c
        rows = sql.select(
            owners.id, owners.namespace, owners.application, owners.queue, owners.user_name
        ).where(*self._filters(schema.owners))
        for start in range(0, len(keys), _OWNERS_AT_ONCE):
            chosen = owners.id.in_(keys[start : start + _OWNERS_AT_ONCE])
            for key, *names in self._rows(rows.where(chosen)):
                yield key, Owner(*names)

    def _largest_owners(
        self, from_pods: dict[int, tuple[Owner, _Tally]]
    ) -> Iterable[tuple[Owner, _Tally]]:
        """Return enough owners that the largest are among them, and one more if there is one.

        There can be millions. None used more in the period than in its whole life, so they are
        taken in order of that, until the next could not make the list.
        """
        owners, wanted = schema.owners.c, self._query.limit + 1
        found: dict[int, tuple[Owner, _Tally]] = {}
        leaders: list[tuple[float, float]] = []

        def examine(named: dict[int, tuple[Owner, _Tally]]) -> None:
            among = schema.owner_totals.c.subject.in_(named)
            self._tally_totals(schema.owner_totals, lambda key: named[key][1], among)
            found.update(named)
            counted = (it.figures for _, it in named.values() if it.figures != Figures())
            leaders[:] = heapq.nlargest(wanted, [*leaders, *(it.weight for it in counted)])

        known = iter(from_pods.items())
        while named := dict(islice(known, _OWNERS_AT_ONCE)):
            examine(named)
        if not self._pieces:
            return found.values()
        by_use = (
            sql.select(owners.id, owners.gpu, owners.cpu)
            .where(*self._filters(schema.owners))
            # The sum keeps a planner from the index on `earliest`, which would need a sort.
            .where(owners.latest >= self._since, owners.earliest + 0 <= self._end)
            .order_by(owners.gpu.desc(), owners.cpu.desc())
        )
        with self._connection.execute(by_use, execution_options={"stream_results": True}) as result:
            for page in result.partitions(_OWNERS_AT_ONCE):
                if len(leaders) == wanted and tuple(page[0][1:]) <= leaders[-1]:
                    break
                keys = [key for key, _, _ in page if key not in found]
                examine({key: (owner, _Tally()) for key, owner in self._named(keys)})
        return found.values()

    def _usage(self, tally: _Tally, names: dict[str, Any], *, is_charted: bool) -> Usage:
        figures, unit = tally.figures, WHOLE_DEVICE if is_device(self._query.chart) else 1
        steps = range(floor(self._since, self._step), ceiling(self._end, self._step), self._step)
        return Usage(
            **names,
            seconds=_rounded(figures.used),
            gpu_seconds=_rounded(by_model(figures.used)),
            preempted_seconds=_rounded(figures.lost),
            placeholder_seconds=_rounded(figures.placeholder),
            held_seconds=_rounded(figures.held),
            pods=figures.bound,
            mean_wait=round(figures.waited / max(figures.bound, 1), 3),
            longest_wait=round(figures.longest_wait, 3),
            preemptions=figures.preempted,
            series=[round(tally.series.get(step, 0.0) / unit, 3) for step in steps]
            if is_charted and self._query.chart
            else [],
        )


def _rounded(seconds: Seconds) -> Seconds:
    shown = in_whole_devices(seconds)
    return {name: round(shown[name], 3) for name in sorted(shown) if shown[name] > 0}
