"""Usage reports over a month of pods, beside one SQL query over the pods' own rows.

The database is filled through the scheduler's own writes, an hour at a time. That is slow, so a
database that is named with --history is filled only once, and an interrupted filling goes on.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing

import sqlalchemy as sql

from corral.history.location import locate
from corral.history.periods import DAY, HOUR
from corral.history.records import Kind, Outcome, Owner, PodRecord, Query, Write
from corral.history.store.database import Database, read_marks
from corral.history.store.schema import ALIVE, owners, pods
from corral.history.store.worker import Store

START = 1_800_000_000 // DAY * DAY + 5 * HOUR
HOURS = 30 * 24 + 2
NOW = START + HOURS * HOUR
USERS, QUEUES = 500, 50
CHARGES = (
    '{"cpu":500,"memory":1073741824,"pods":1}',
    '{"cpu":4000,"memory":17179869184,"pods":1}',
    '{"cpu":8000,"gpu.corral.io/A100":1000,"memory":68719476736,"nvidia.com/gpu":1,"pods":1}',
    '{"cpu":64000,"gpu.corral.io/H100":8000,"memory":549755813888,"nvidia.com/gpu":8,"pods":1}',
)


def an_hour(hour: int, count: int) -> Iterator[PodRecord]:
    """Jobs have 1 to 19 pods. Half run for under ten minutes, and one in 200 for over a day."""
    chance, number = random.Random(hour), 0
    while number < count:
        user, charge = chance.randrange(USERS), chance.choices(CHARGES, (5, 3, 1.5, 0.5))[0]
        team = f"team-{user % QUEUES}"
        owner = Owner(team, f"job-{hour}-{number}", f"root.{team}", f"user-{user}")
        created = START + hour * HOUR + HOUR * number // count
        seconds = int(600 * chance.lognormvariate(0, 1.9))
        for _ in range(min(chance.randint(1, 19), count - number)):
            number += 1
            bound = min(created + chance.randrange(60), NOW)
            has_ended = bound + seconds <= NOW
            outcome = Outcome.PREEMPTED if chance.random() < 0.02 else Outcome.SUCCEEDED
            yield PodRecord(
                uid=f"{hour:08}-0000-0000-0000-{number:012}",
                kind=Kind.POD,
                owner=owner,
                name=f"{owner.application}-{number}",
                request=charge,
                charge=charge,
                node="node-1234",
                created=created,
                bound=bound,
                started=bound,
                finished=bound + seconds if has_ended else None,
                outcome=outcome if has_ended else None,
            )


def fill(store: Store, database: Database, total: int) -> None:
    store.answer(Write(START))
    with database.reading() as connection:
        done = int(read_marks(connection).get(ALIVE, START) - START) // HOUR
    began, written = time.process_time(), 0
    for hour in range(done, HOURS):
        batch = list(an_hour(hour, total * (hour + 1) // HOURS - total * hour // HOURS))
        store.answer(Write(START + (hour + 1) * HOUR, batch, is_all=True))
        written += len(batch)
        if hour % 72 == 71 or hour == HOURS - 1:
            cost = 1e6 * (time.process_time() - began) / max(written, 1)
            print(f"Filled {(hour + 1) // 24} days, at {cost:.0f} µs of CPU a pod", flush=True)


def one_query(database: Database) -> None:
    ran = sql.func.coalesce(pods.c.finished, NOW) - pods.c.started
    query = sql.select(owners.c.user_name, pods.c.charge, sql.func.sum(ran))
    query = query.join_from(pods, owners, pods.c.owner == owners.c.id)
    with database.reading() as connection:
        connection.execute(query.group_by(owners.c.user_name, pods.c.charge)).all()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=10_000_000, help="default: %(default)s")
    parser.add_argument("--history", metavar="URL", help="default: a temporary SQLite file")
    parser.add_argument("--no-peer", action="store_true", help="skip the plain query")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        location = locate(options.history or f"sqlite:///{scratch}/history.db")
        with closing(Store(location, START)) as store, closing(Database(location)) as database:
            fill(store, database, options.pods)
            since = NOW - 30 * DAY - 1234  # So that it begins within an hour.
            cases = {
                f"30 days by {by}": Query(NOW, by, since, limit=10_000)
                for by in ("queue", "user", "namespace", "application")
            }
            cases["The same, the largest 100"] = Query(NOW, "application", since, limit=100)
            cases["By user, with a chart"] = Query(NOW, "user", since, chart="cpu")
            cases["By user, until a time"] = Query(NOW, "user", since, NOW - 7 * HOUR - 1234)
            for title, query in cases.items():
                _time(title, lambda query=query: store.answer(query))
            if not options.no_peer:
                _time("By user, in one query over the pods", lambda: one_query(database))


def _time(title, run) -> None:
    began, cpu = time.perf_counter(), time.process_time()
    run()
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    print(f"{title:40}{seconds:6.2f} s, {cpu:.2f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
