"""What a new leader and a replay read back."""

from collections import defaultdict
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sql
from sqlalchemy import Connection

from corral.history.periods import DAY
from corral.history.records import (
    UNKNOWN_TYPE,
    Bill,
    Kind,
    ListRuns,
    ListUnsummarised,
    Open,
    Outcome,
    Owner,
    PodRecord,
    Run,
)
from corral.history.store import schema
from corral.history.store.database import fetch, overlapping, read_marks
from corral.history.store.schema import BEGAN, HORIZON, OPEN, REACHES, VERSION
from corral.model.resources import add

_PODS_OF_A_RUN = 8
_LONGEST_SPEC = 4000
_UIDS_AT_ONCE = 10_000
_MOST_BILLS = 20_000
_UNSUMMARISED_WITHIN = 7 * DAY

_pods, _owners = schema.pods.c, schema.owners.c
_NAMES = (_owners.namespace, _owners.application, _owners.queue, _owners.user_name)
_FIELDS = [name for name in PodRecord.__struct_fields__ if name != "owner"]
_RECORDS = sql.select(*_NAMES, *(_pods[name] for name in _FIELDS)).join_from(
    schema.pods, schema.owners, _pods.owner == _owners.id
)


class Past(NamedTuple):
    began: float
    """Since when the record is whole."""
    pods: list[PodRecord]
    """Their `spec` and `labels` are keys of `documents`."""
    documents: dict[int, str]
    objects: list[Any]
    """Rows of their table, the oldest first."""


def list_open(connection: Connection, after: str) -> Open:
    uids = sql.select(_owners.namespace, _pods.name, _pods.uid).where(
        _pods.reach == OPEN, _pods.finished.is_(None), _pods.owner == _owners.id
    )
    # The concatenation keeps a planner from walking the index of all uids.
    page = uids.where(_pods.uid + "" > after).order_by(_pods.uid + "").limit(_UIDS_AT_ONCE)
    objects = schema.objects.c
    current = sql.select(objects.kind, objects.name).where(objects.until.is_(None))
    return Open(
        [(namespace, name, uid) for namespace, name, uid in connection.execute(page)],
        [] if after else [(kind, name) for kind, name in connection.execute(current)],
        int(read_marks(connection).get(VERSION, 0)) or None,
    )


def list_runs(connection: Connection, request: ListRuns) -> list[Run]:
    runs = schema.runs.c
    query = (
        sql.select(*_NAMES, runs.id, runs.submitted, runs.started, runs.latest, runs.outcomes)
        .join_from(schema.runs, schema.owners, runs.owner == _owners.id)
        .where(runs.open_pods == 0, runs.latest <= request.now)
        .order_by(runs.latest.desc())
        .limit(request.limit)
    )
    last_pods = _RECORDS.where(_pods.run == sql.bindparam("key"), _pods.finished.is_not(None))
    last_pods = last_pods.order_by(_pods.finished.desc()).limit(_PODS_OF_A_RUN)
    body = sql.select(schema.documents.c.body).where(schema.documents.c.id == sql.bindparam("key"))
    found = []
    for *names, key, submitted, started, finished, outcomes in connection.execute(query).all():
        if pods := [_record(row) for row in connection.execute(last_pods, {"key": key})][::-1]:
            spec = connection.scalar(body, {"key": pods[-1].spec or 0}) or ""
            times = (submitted, started, finished)
            kept = spec if len(spec) <= _LONGEST_SPEC else ""
            found.append(Run(Owner(*names), *times, _outcomes(outcomes), pods, kept))
    return found


def list_unsummarised(
    connection: Connection, request: ListUnsummarised
) -> list[tuple[Owner, Bill]]:
    """Pods from before the history began were billed by a scheduler that kept none."""
    marks, now, billed = read_marks(connection), request.now, set(request.billed)
    since = max(marks.get(BEGAN, now), now - _UNSUMMARISED_WITHIN)
    owners = schema.owners
    runs = sql.select(schema.runs.c.owner).where(schema.runs.c.latest >= since)
    behind = sql.select(sql.func.min(_owners.summarised), sql.func.min(_owners.earliest)).where(
        owners.c.id.in_(runs), _owners.latest > _owners.summarised
    )
    summarised, earliest = connection.execute(behind).one()
    if summarised is None:
        return []
    query = _RECORDS.where(
        _pods.reach.in_(REACHES),
        _pods.finished >= max(since, summarised, earliest),
        _pods.finished <= now,
        _pods.finished > _owners.summarised,
        _pods.started.is_not(None),
        _pods.kind.in_([Kind.POD.value, Kind.PLACEHOLDER.value]),
    )
    bills: dict[Owner, Bill] = defaultdict(Bill)
    for row in connection.execute(query.execution_options(yield_per=2000)):
        pod = _record(row)
        if pod.uid in billed or pod.started is None or pod.finished is None:
            continue
        bill, is_placeholder = bills[pod.owner], pod.kind is Kind.PLACEHOLDER
        bill.cover(pod.created, None if is_placeholder else pod.started, pod.finished)
        part = bill.placeholders if is_placeholder else bill.used
        part = bill.preempted if pod.outcome is Outcome.PREEMPTED else part
        charge = msgspec.json.decode(pod.charge)
        seconds = int(pod.finished - pod.started)
        add(part.setdefault(pod.instance_type or UNKNOWN_TYPE, {}), charge, seconds)
    return list(bills.items())[:_MOST_BILLS]


def count_pods(connection: Connection, since: float, until: float) -> int:
    counted = sql.select(sql.func.count()).where(_pods.created < until)
    return sum(connection.scalar(counted.where(it)) or 0 for it in overlapping(since, until))


def read_past(connection: Connection, since: float, until: float) -> Past:
    """Return every pod that existed in a period, and what surrounded them."""
    marks = read_marks(connection)
    played = _RECORDS.where(
        _pods.created < until, _pods.kind.in_([Kind.POD.value, Kind.FOREIGN.value])
    )
    pods = [
        _record(row)
        for part in (_pods.reach == OPEN, *overlapping(since, until))
        for row in connection.execute(played.where(part))
    ]
    keys = {key for pod in pods for key in (pod.spec, pod.labels)} - {None}
    documents = {row["id"]: row["body"] for row in fetch(connection, schema.documents.c.id, keys)}
    objects = schema.objects.c
    versions = sql.select(schema.objects).where(
        objects.since < until, objects.until.is_(None) | (objects.until > since)
    )
    return Past(
        max(marks.get(BEGAN, until), marks.get(HORIZON, 0.0)),
        pods,
        documents,
        list(connection.execute(versions.order_by(objects.since, objects.kind, objects.name))),
    )


def _record(row: Any) -> PodRecord:
    record = PodRecord(owner=Owner(*row[:4]), **dict(zip(_FIELDS, row[4:], strict=True)))
    record.kind, record.outcome = Kind(record.kind), record.outcome and Outcome(record.outcome)
    return record


def _outcomes(text: str) -> dict[Outcome, int]:
    return msgspec.json.decode(text, type=dict[Outcome, int])
