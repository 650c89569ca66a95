"""Databases that releases have written. Never change a dump: add one for each new format."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from corral.history.location import locate
from corral.history.records import ListRuns, Query, Write
from corral.history.store import schema
from corral.history.store.database import Database
from corral.history.store.worker import Store
from corral.sim.inputs import history
from corral.sim.replay import replay
from tests.engine.harness import START
from tests.history.rig import GPU

FORMATS = Path(__file__).with_name("formats")
NOW = START + 200_000


@pytest.mark.parametrize("number", range(1, int(schema.FORMAT) + 1))
def test_a_stored_database_gives_its_report_and_its_replay(number, tmp_path):
    url = f"sqlite:///{tmp_path}/history.db"
    with closing(sqlite3.connect(tmp_path / "history.db")) as file:
        file.executescript((FORMATS / f"{number}.sql").read_text("utf-8"))
    with closing(Store(locate(url), NOW)) as store:
        store.answer(Write(NOW, vanished=["uid-1"]))
        rows = {row.user: row for row in store.answer(Query(NOW, "user", 0)).rows}
        runs = [run.owner.application for run in store.answer(ListRuns(NOW, 10))]
    assert {user: row.seconds.get(GPU) for user, row in rows.items()} == {
        "ada": 8 * 40,
        "bob": 2 * 2 * 150_000,
        "cy": None,
        "web": None,
    }
    assert (rows["ada"].preemptions, rows["ada"].gpu_seconds) == (1, {"H100": 320})
    assert (rows["bob"].longest_wait, rows["web"].seconds["cpu"]) == (30, 1000 * 200_000)
    assert runs == ["service", "train", "pair", "borrower"]

    scenario = history.load(url, "0", "now", None)
    assert not [note for note in scenario.notes if "cannot be read" in note]
    waits = {life.arrival.pod.name: life.wait for life in replay(scenario).lives}
    assert waits == {
        "service": 0,
        "borrower": 0,
        "train-0": 30,
        "train-1": 30,
        "pair-0": 0,
        "pair-1": 0,
    }


def test_the_migrations_make_the_schema(database):
    with closing(Database(locate(database))) as opened, opened.reading() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert compare_metadata(context, schema.metadata) == []
