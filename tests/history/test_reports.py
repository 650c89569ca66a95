"""Reports from totals, against sums over the pods themselves."""

import random
from collections import Counter
from contextlib import closing

import msgspec
import pytest

from corral.history.location import locate
from corral.history.records import Expire, Kind, Outcome, Owner, PodRecord, Query, Write
from corral.history.store import reports, schema
from corral.history.store.worker import Store

DAY = 86400
NOW = 20_000 * DAY + 40_000
NAMES = ("ada", "x'); DROP TABLE corral_pods; --", "100%_", "=1+1")


@pytest.fixture
def store(database):
    with closing(Store(locate(database), NOW - 40 * DAY)) as opened:
        yield opened


def some_pods(chance, count):
    for number in range(count):
        started = NOW - chance.randrange(40 * DAY) // chance.choice([1, 1, 60, 3600])
        started -= started % chance.choice([1, 1, 3600, DAY])
        finished = started + chance.randrange(chance.choice([2, 100, 2 * DAY, 20 * DAY]))
        is_over = finished <= NOW
        charge = {"cpu": chance.choice([500, 4000]), "gpu.corral.io/A": chance.choice([0, 0, 500])}
        yield PodRecord(
            uid=f"u{number}",
            kind=chance.choice([Kind.POD] * 6 + [Kind.PLACEHOLDER, Kind.FOREIGN]),
            owner=Owner(
                f"n{number % 2}",
                f"app{number % 40}",
                ("root.a", "root.a.b", "root.ab")[number % 40 % 3],
                NAMES[number % 4],
            ),
            node="n1",
            charge=msgspec.json.encode(charge).decode(),
            created=started - chance.randrange(5000),
            bound=started,
            started=started,
            finished=finished if is_over else None,
            outcome=chance.choice([Outcome.SUCCEEDED, Outcome.PREEMPTED]) if is_over else None,
        )


def expected(pods, by, since, until):
    """By name: GPU time, CPU time, lost CPU time, placeholders' CPU time, pods, their waits."""
    rows = {}
    for pod in (each for each in pods if each.kind is not Kind.FOREIGN):
        charge, row = msgspec.json.decode(pod.charge), Counter()
        seconds = max(min(pod.finished or NOW, until or NOW) - max(pod.started, since), 0)
        if pod.kind is Kind.PLACEHOLDER:
            row["placeholder"] = charge["cpu"] * seconds
        else:
            row["cpu"] = charge["cpu"] * seconds
            row["gpu"] = charge["gpu.corral.io/A"] * seconds / 1000
            if pod.outcome is Outcome.PREEMPTED:
                row["lost"] = row["cpu"]
                row["preemptions"] = int(since <= pod.finished < (until or NOW + 1))
            if since <= pod.bound < (until or NOW + 1):
                row.update(pods=1, waited=pod.bound - pod.created)
        if +row:
            rows.setdefault(getattr(pod.owner, by), Counter()).update(+row)
    return rows


def figures(row):
    return +Counter(
        cpu=row.seconds.get("cpu", 0),
        gpu=row.gpu_seconds.get("A", 0),
        lost=row.preempted_seconds.get("cpu", 0),
        placeholder=row.placeholder_seconds.get("cpu", 0),
        pods=row.pods,
        waited=round(row.mean_wait * row.pods),
        preemptions=row.preemptions,
    )


def fill(store, chance, pods):
    """Each is written as running, then as ended, and some of that twice or too late.

    The ends of some are guessed before they are known, and again after.
    """
    running = [msgspec.structs.replace(pod, finished=None, outcome=None) for pod in pods]
    guessed = [
        msgspec.structs.replace(
            pod, finished=chance.randint(pod.started, NOW), outcome=Outcome.VANISHED
        )
        for pod in pods[::3]
        if pod.finished
    ]
    late = (running, chance.sample(pods, 50), guessed)
    for batch in (running[::2], guessed, pods[:150], pods[100:], *late):
        store.answer(Write(NOW, batch, is_all=True))


def test_any_period_is_exact(store, monkeypatch):
    monkeypatch.setattr(reports, "_OWNERS_AT_ONCE", 7)
    chance = random.Random(1)
    pods = list(some_pods(chance, 300))
    fill(store, chance, pods)
    for _ in range(16):
        since = NOW - chance.randrange(1, chance.choice([3000, 3 * DAY, 45 * DAY]))
        since -= since % chance.choice([1, 1, 3600, DAY])
        until = chance.choice([None, chance.randrange(since + 1, NOW + 1)])
        by = chance.choice(["queue", "user", "namespace", "application", "application"])
        limit, chart = chance.choice([3, 1000]), chance.choice(["", "cpu"])
        report = store.answer(Query(NOW, by, since, until, limit=limit, chart=chart))
        rows = expected(pods, by, since, until)
        largest = sorted(((it["gpu"], it["cpu"]) for it in rows.values()), reverse=True)
        if chart:  # Applications are still chosen by their GPUs first.
            chosen = largest[:limit] if by == "application" else largest
            largest = sorted(chosen, key=lambda each: each[1], reverse=True)
        assert [(it["gpu"], it["cpu"]) for it in map(figures, report.rows)] == largest[:limit]
        assert all(figures(row) == rows[getattr(row, by)] for row in report.rows)
        assert figures(report.total) == sum(rows.values(), Counter())
        assert report.is_cut == (len(rows) > limit)
        for place, amount in enumerate(report.total.series):
            start = report.series_start + place * report.series_step
            end = min(start + report.series_step, until or NOW)
            inside = expected(pods, "queue", max(start, since), end).values()
            assert amount == pytest.approx(sum(row["cpu"] for row in inside))


def test_filters_take_names_as_text(store):
    pods = list(some_pods(random.Random(2), 80))
    store.answer(Write(NOW, pods))

    def names(by, **filters):
        return {getattr(row, by) for row in store.answer(Query(NOW, by, 0, **filters)).rows}

    assert names("queue", queue="ROOT.A") == {"root.a", "root.a.b"}
    assert names("queue", queue="root._") == names("queue", queue="%") == set()
    assert names("user", user=NAMES[1]) == {NAMES[1]}
    assert names("user", user="nul\0 \ud800") == set()
    assert names("application", user="ada", queue="root.ab") == {"app8", "app20", "app32"}


def test_any_text_can_be_a_name(store):
    owner = Owner("n", "\0" + "\N{SHEEP}" * 100_000, "root.a", "a\0b")
    times = {"created": NOW - 9, "bound": NOW - 9, "started": NOW - 9}
    store.answer(Write(NOW, [PodRecord(uid="u", kind=Kind.POD, owner=owner, reason="\0", **times)]))
    [row] = store.answer(Query(NOW, "application", 0)).rows
    assert (row.user, len(row.application)) == ("a\N{REPLACEMENT CHARACTER}b", 1000)


def test_retention_deletes_the_old_and_keeps_the_rest_exact(store):
    chance = random.Random(3)
    pods = list(some_pods(chance, 300))
    fill(store, chance, pods)
    assert store.answer(Expire(NOW, 10.3 * DAY)) is False
    store.answer(Write(NOW, pods))  # Kubernetes may still have them.
    for by in ("user", "application"):
        report = store.answer(Query(NOW, by, 0))
        assert report.since == report.recorded_since == NOW - 10.3 * DAY
        found = {getattr(row, by): figures(row) for row in report.rows}
        assert found == expected(pods, by, report.since, None)

    store.answer(Write(NOW, vanished=[pod.uid for pod in pods]))
    store.answer(Expire(NOW + 30 * DAY, DAY))
    with store._database.reading() as connection:
        tables = schema.metadata.tables.values()
        left = [it.name for it in tables if connection.execute(it.select()).first()]
    assert left == [schema.marks.name]


def test_a_history_in_memory_keeps_its_newest_pods():
    pods = [it for it in some_pods(random.Random(4), 200) if it.finished]
    with closing(Store(locate(None), 0)) as store:
        store.answer(Write(NOW, pods))
        store.answer(Expire(NOW, 400 * DAY, most_pods=50))
        since = store.answer(Query(NOW, "user", 0)).recorded_since
    assert 45 <= sum(pod.finished >= since for pod in pods) <= 50
