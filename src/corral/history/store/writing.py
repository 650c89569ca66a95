"""Merging a batch of records into the database, in one transaction.

Any record may arrive twice, late, or from two replicas. The first word of a pod's end is final,
and only that adds to the totals. The exception is a guess at the end of a pod that went unseen.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

import msgspec
from sqlalchemy import Connection, Table

from corral.history.periods import DAY, HOUR
from corral.history.records import Kind, ObjectRecord, Outcome, Owner, PodRecord, Write
from corral.history.store import schema
from corral.history.store.database import Row, clean, fetch, read_marks, save
from corral.history.store.figures import Figures, Grain, decode_figures, floor, spread
from corral.history.store.schema import ALIVE, BEGAN, HORIZON, OPEN, VERSION, key_of, reach_of

RUN_GAP = 30.0
"""An application that has had no pod for so long has completed. Its next pod begins a new run."""

_Totals = dict[tuple[int, int, int], Figures]
"""By subject, grain and start."""
_NEVER = 1e18
_FIXED_AT_BINDING = ("owner", "charge", "instance_type")


def write(connection: Connection, batch: Write, began: float) -> None:
    marks = read_marks(connection)
    marks.setdefault(BEGAN, began)
    if batch.pods or batch.vanished or batch.summarised:
        _Merge(connection, batch, marks).run()
    _write_objects(connection, batch.objects)
    if batch.is_all:
        marks[ALIVE] = max(marks.get(ALIVE, 0.0), batch.now)
        if batch.version is not None:
            marks[VERSION] = batch.version
    save(connection, schema.marks, [{"name": name, "value": it} for name, it in marks.items()])


class _Merge:
    def __init__(self, connection: Connection, batch: Write, marks: dict[str, float]) -> None:
        self._connection, self._batch = connection, batch
        self._alive, self._horizon = marks.get(ALIVE, 0.0), marks.get(HORIZON, 0.0)
        self._document_keys = [key_of(body) for body in batch.documents]
        self._names: dict[int, Owner] = {}
        self._owners: dict[int, Row] = {}
        self._runs: dict[int, Row] = {}
        self._totals: _Totals = defaultdict(Figures)

    def run(self) -> None:
        connection, batch = self._connection, self._batch
        changes = self._changes()
        summarised = {self._owner_key(owner): time for owner, time in batch.summarised}
        self._load([row for change in changes for row in change if row], summarised)
        # Ends first, since a run with an open pod would take in every newcomer.
        changes.sort(key=lambda change: (change[0] is None, change[1]["created"]))
        for old, new in changes:
            self._apply(old, new)
        for key, time in summarised.items():
            self._owners[key]["summarised"] = max(self._owners[key]["summarised"], time)
        self._save_totals()
        self._save_runs()
        save(connection, schema.pods, [new for _, new in changes])
        save(connection, schema.owners, [it for it in self._owners.values() if it["latest"]])
        self._save_documents([new for _, new in changes])

    def _changes(self) -> list[tuple[Row | None, Row]]:
        """Return each pod's row as it was and as it should be, where those differ."""
        batch = self._batch
        uids = [*(record.uid for record in batch.pods), *batch.vanished]
        stored = {row["uid"]: row for row in fetch(self._connection, schema.pods.c.uid, uids)}
        rows = {uid: stored[uid] | _vanish(stored[uid]) for uid in batch.vanished if uid in stored}
        rows |= {record.uid: self._row(record) for record in batch.pods}
        changes = []
        for uid, new in rows.items():
            old = stored.get(uid)
            if old is not None:
                if old["reach"] != OPEN and not self._corrects(old, new):
                    continue
                if old["node"] and not new["node"] and not new["outcome"]:
                    continue
                _keep_what_is_known(old, new)
            if new["outcome"] and new["finished"] is None:
                # It was last known to be there when the last leader last wrote.
                alive = max(self._alive, new["preempted"] or 0) if old else 0
                new["finished"] = max(new["started"] or new["created"], alive)
            if new["finished"] is not None:
                if old is None and new["finished"] < self._horizon:
                    continue  # It may have been recorded before, and have expired.
                first = min(new["created"], new["started"] or new["created"])
                new["reach"] = reach_of(new["finished"] - first)
            if new != old:
                changes.append((old, new))
        return changes

    def _corrects(self, old: Row, new: Row) -> bool:
        is_guess = old["stayed"] is None and old["outcome"] in (Outcome.VANISHED, Outcome.PREEMPTED)
        is_known = new["finished"] is not None and new["outcome"] != Outcome.VANISHED
        return is_guess and is_known and old["finished"] > self._horizon

    def _row(self, record: PodRecord) -> Row:
        row = msgspec.structs.asdict(record)
        row["owner"], row["run"], row["reach"] = self._owner_key(record.owner), None, OPEN
        row["kind"], row["outcome"] = record.kind.value, record.outcome and record.outcome.value
        if record.reason:
            row["reason"] = clean(record.reason)
        if record.spec is not None and record.labels is not None:
            row["spec"] = self._document_keys[record.spec]
            row["labels"] = self._document_keys[record.labels]
        return row

    def _owner_key(self, owner: Owner) -> int:
        key = _key_of_owner(owner)
        self._names[key] = owner
        return key

    def _load(self, rows: list[Row], more_owners: Iterable[int]) -> None:
        connection, keys = self._connection, {*(row["owner"] for row in rows), *more_owners}
        self._owners = {row["id"]: row for row in fetch(connection, schema.owners.c.id, keys)}
        for key in keys - self._owners.keys():
            namespace, application, queue, user = map(clean, self._names[key])
            self._owners[key] = {
                "id": key,
                "namespace": namespace,
                "application": application,
                "queue": queue,
                "user_name": user,
                "run": None,
                "earliest": _NEVER,
                "open_pods": 0,
                **dict.fromkeys(("gpu", "cpu", "latest", "summarised"), 0.0),
            }
        runs = {row["run"] for row in (*rows, *self._owners.values())} - {None}
        self._runs = {row["id"]: row for row in fetch(connection, schema.runs.c.id, runs)}
        for run in self._runs.values():
            run["outcomes"] = msgspec.json.decode(run["outcomes"])

    def _apply(self, old: Row | None, pod: Row) -> None:
        owner, finished = self._owners[pod["owner"]], pod["finished"]
        if old is not None:
            self._take_back(old)
            if old["run"] in self._runs:
                pod["run"] = old["run"] if old["owner"] == pod["owner"] else None
        owner["open_pods"] += finished is None
        owner["earliest"] = min(owner["earliest"], pod["created"], pod["started"] or _NEVER)
        owner["latest"] = max(owner["latest"], finished or pod["created"], 1.0)
        if pod["kind"] == Kind.POD:
            self._join_run(owner, pod)
        self._count(pod, 1)

    def _take_back(self, pod: Row) -> None:
        is_open = pod["finished"] is None
        self._owners[pod["owner"]]["open_pods"] -= is_open
        if run := self._runs.get(pod["run"]):
            run["open_pods"] -= is_open
            run["outcomes"] = dict(Counter(run["outcomes"]) - Counter([pod["outcome"]]))
        self._count(pod, -1)

    def _join_run(self, owner: Row, pod: Row) -> None:
        """Runs are made from the pods' own times, so a restart does not cut one in two."""
        created, finished = pod["created"], pod["finished"]
        if (run := self._runs.get(pod["run"])) is None:
            run = self._runs.get(owner["run"])
            is_earlier = run is not None and (finished or _NEVER) < run["submitted"] - RUN_GAP
            is_later = run is None or (not run["open_pods"] and created > run["latest"] + RUN_GAP)
            if run is None or is_earlier or is_later:
                key = key_of(pod["uid"], owner["id"])
                run = self._runs[key] = {
                    "id": key,
                    "owner": owner["id"],
                    "submitted": created,
                    "latest": created,
                    "started": None,
                    "open_pods": 0,
                    "outcomes": {},
                }
                owner["run"] = key if is_later else owner["run"]
        pod["run"] = run["id"]
        run["submitted"] = min(run["submitted"], created)
        run["latest"] = max(run["latest"], finished or created)
        if pod["started"] is not None:
            run["started"] = min(run["started"] or _NEVER, pod["started"])
        if finished is None:
            run["open_pods"] += 1
        else:
            run["outcomes"][pod["outcome"]] = run["outcomes"].get(pod["outcome"], 0) + 1

    def _count(self, pod: Row, sign: int) -> None:
        if pod["finished"] is None or pod["started"] is None or pod["kind"] == Kind.FOREIGN:
            return
        totals, owner, kind, outcome = self._totals, pod["owner"], pod["kind"], pod["outcome"]
        for grain, start, seconds in spread(max(pod["started"], self._horizon), pod["finished"]):
            totals[owner, grain, start].add_time(kind, outcome, pod["charge"], sign * seconds)
        if kind == Kind.POD:
            hour = floor(pod["bound"], HOUR)
            totals[owner, Grain.HOURLY, hour].add_wait(pod["bound"] - pod["created"], sign)
            if outcome == Outcome.PREEMPTED:
                totals[owner, Grain.HOURLY, floor(pod["finished"], HOUR)].preempted += sign

    def _save_totals(self) -> None:
        of_owners: _Totals = defaultdict(Figures)
        of_accounts: _Totals = defaultdict(Figures)
        accounts: dict[int, Row] = {}
        for (key, grain, start), figures in self._totals.items():
            owner = self._owners[key]
            gpu, cpu = figures.weight
            owner["gpu"] += gpu
            owner["cpu"] += cpu
            names = {name: owner[name] for name in ("namespace", "queue", "user_name")}
            account = _key_of_owner(tuple(names.values()))
            accounts[account] = {"id": account, **names, "latest": self._batch.now}
            of_owners[key, grain, start] = figures
            of_accounts[account, grain, start].add(figures)
            if grain == Grain.HOURLY:
                of_owners[key, Grain.DAILY, floor(start, DAY)].add(figures)
                of_accounts[account, Grain.DAILY, floor(start, DAY)].add(figures)
        self._add_totals(schema.owner_totals, of_owners)
        self._add_totals(schema.account_totals, of_accounts)
        save(self._connection, schema.accounts, list(accounts.values()))

    def _add_totals(self, table: Table, totals: _Totals) -> None:
        subjects: dict[tuple[int, int], list[int]] = defaultdict(list)
        for subject, grain, start in totals:
            subjects[grain, start].append(subject)
        for (grain, start), keys in subjects.items():
            when = (table.c.grain == int(grain), table.c.start == start)
            for row in fetch(self._connection, table.c.subject, keys, *when):
                figures = totals[row["subject"], grain, start]
                figures.add(decode_figures(row["figures"]))
                figures.prune()
        rows = [
            {"subject": subject, "grain": int(grain), "start": start, "figures": _json(figures)}
            for (subject, grain, start), figures in totals.items()
        ]
        save(self._connection, table, rows)

    def _save_runs(self) -> None:
        table, runs = schema.runs, self._runs.values()
        # A run is left with no pod if they are all moved to another queue.
        if empty := [run["id"] for run in runs if not (run["open_pods"] or run["outcomes"])]:
            self._connection.execute(table.delete().where(table.c.id.in_(empty)))
        kept = [
            run | {"outcomes": _json(run["outcomes"])} for run in runs if run["id"] not in empty
        ]
        save(self._connection, table, kept)

    def _save_documents(self, pods: list[Row]) -> None:
        """A document is kept for as long as the last pod that was written with it."""
        table, now = schema.documents, self._batch.now
        used = {pod[name] for pod in pods for name in ("spec", "labels")} - {None}
        bodies = dict(zip(self._document_keys, self._batch.documents, strict=True))
        rows = [{"id": key, "body": bodies[key], "latest": now} for key in used & bodies.keys()]
        save(self._connection, table, rows)
        if others := used - bodies.keys():
            self._connection.execute(table.update().where(table.c.id.in_(others)), {"latest": now})


@lru_cache(maxsize=10_000)
def _key_of_owner(names: tuple[str, ...]) -> int:
    return key_of(*names)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _vanish(pod: Row) -> Row:
    return {"outcome": Outcome.VANISHED.value} if pod["reach"] == OPEN else {}


def _keep_what_is_known(old: Row, new: Row) -> None:
    """A later leader may know less than the one that bound the pod, or have other queues."""
    new |= {name: old[name] for name in ("run", "serial", "arrived")}
    if old["node"]:
        new |= {name: old[name] for name in _FIXED_AT_BINDING}
        if not new["node"]:
            new |= {name: old[name] for name in ("node", "bound", "started")}
    if old["preempted"] is not None:
        new |= {name: old[name] for name in ("preempted", "preempted_by", "reason")}
        new["outcome"] = new["outcome"] and Outcome.PREEMPTED.value


def _write_objects(connection: Connection, records: list[ObjectRecord]) -> None:
    table = schema.objects
    kinds = table.c.kind.in_({record.kind for record in records})
    names = {record.name for record in records}
    current = {
        (row["kind"], row["name"]): row
        for row in fetch(connection, table.c.name, names, kinds, table.c.until.is_(None))
    }
    changed: dict[tuple[str, str, float], Row] = {}
    for record in records:
        key = (record.kind, record.name)
        if (old := current.get(key)) is not None:
            if old["body"] == record.body or old["since"] > record.since:
                continue
            changed[*key, old["since"]] = current.pop(key) | {"until": record.since}
        if record.body is not None:
            row = msgspec.structs.asdict(record) | {"until": None}
            current[key] = changed[*key, record.since] = row
    save(connection, table, list(changed.values()))
