"""The history behind the API and the command, with its real child process, and when it fails."""

import csv
import io
import json
import sqlite3
from contextlib import closing

import msgspec
import pytest
import structlog
from structlog.testing import capture_logs

from corral import Settings
from corral.cli import app
from corral.engine.views import Explanation, render
from corral.history.location import locate
from corral.history.periods import parse_window
from corral.history.records import HistoryError, Kind, Outcome, Owner, PodRecord, Query, Write
from corral.history.store.worker import Store
from corral.web.recording import chargeback
from tests.engine.harness import gang, task_group
from tests.history.rig import GPU
from tests.support.scheduler import metrics
from tests.support.waiting import eventually, in_thread
from tests.support.web import WebHarness, open_site


async def test_the_command_prints_a_table_json_and_csv(capsys, monkeypatch):
    h = WebHarness()
    h.pod("keeps-the-queue", cpu=100)
    h.nodes(1, gpu=8, labels={"nvidia.com/gpu.product": "H100"})
    h.pod("a", app='=cmd|"x",\n1', gpu=6, cpu=2, memory="1Gi", duration=3600)
    h.pod("b", app="b", user="bob", gpu=4, duration=1800)
    monkeypatch.setattr(chargeback, "log", structlog.ReturnLogger())  # It would print too.
    async with open_site(h.wait(7200)) as site:

        async def usage(*options):
            def run():
                return app(["usage", "--server", site.url, *options], result_action="return_value")

            return await in_thread(run), *capsys.readouterr()

        _, table, _ = await usage("--by", "user")
        assert [line.split() for line in table.splitlines()[3:6]] == [
            ["ada", "2.00", "1.00", "6.00", "6.00", "1", "0s", "0s", "0"],
            ["bob", "0.50", "-", "2.00", "2.00", "1", "1h", "1h", "0"],
            ["total", "2.50", "1.00", "8.00", "8.00", "2", "30m", "1h", "0"],
        ]
        assert "in memory, and complete only since 1970-01-12 13:46:40 UTC" in table
        _, text, _ = await usage("--by", "user", "--since", "90m", "--json")
        seconds = {row["user"]: row["seconds"][GPU] for row in json.loads(text)["rows"]}
        assert seconds == {"ada": 6 * 1800, "bob": 4 * 1800}
        _, text, _ = await usage("--by", "application", "--csv")
        first, _ = csv.DictReader(io.StringIO(text))
        assert (first["application"], first["GPU H100 hours"]) == ('\'=cmd|"x",\\n1', "6.000000")
        _, text, _ = await usage("--queue", "Team", "-n", "team", "--json")
        assert [row["queue"] for row in json.loads(text)["rows"]] == ["root.team"]
        _, text, _ = await usage("--since", "1970-01-02", "--until", "1970-01-03")
        assert text.startswith("Nothing is recorded before 1970-01-03 00:00:00 UTC.")
        status, _, error = await usage("--since", "last week")
        assert (status, "since must be a time ago such as 30d" in error) == (1, True)
        series = 'corral_queue_resource_seconds_total{queue="root.team",resource="nvidia.com/gpu"'
        assert (await metrics(site.address))[series + ',kind="used"}'] == 8 * 3600


async def test_a_report_can_be_longer_than_other_childrens_output():
    h = WebHarness()
    h.nodes(1)
    name = "\N{SHEEP}" * 1000
    async with open_site(h.wait(10)) as site:
        times = {"created": h.now - 5, "bound": h.now - 5, "started": h.now - 5}
        pods = [
            PodRecord(
                uid=str(n), kind=Kind.POD, owner=Owner(name, f"{n}{name}", name, name), **times
            )
            for n in range(1100)
        ]
        await site.get("/api/v1/usage")
        h.context.archive._unsent = Write(h.now, pods)
        report = await h.context.archive.report(Query(h.now, "application", 0, limit=2000))
    assert len(report.rows) == 1100
    assert len(msgspec.json.encode(report)) > 2**24


async def test_room_that_a_gang_only_holds_is_not_allocated():
    h = WebHarness()
    h.nodes(1)
    h.pod("running", app="running")
    h.intercept = lambda write: "hold" if type(write).__name__ == "CreatePlaceholder" else None
    h.pod("driver", app="job", gang=gang(task_group("all", 3)), task_group="all")
    async with open_site(h.wait(5)) as site:
        found = await metrics(site.address)
    for queue in ("root", "root.team"):
        series = f'yunikorn_queue_resource{{queue="{queue}",resource="vcore",state='
        assert (found[series + '"allocated"}'], found[series + '"held"}']) == (1000, 3000)


async def test_an_outage_is_shown_and_loses_nothing(postgresql):
    h = WebHarness(history=postgresql.new_database())
    h.nodes(1, gpu=8)
    h.pod("before", gpu=1, duration=20)
    with capture_logs() as logs:
        async with open_site(h.wait(10)) as site:
            assert (await site.get("/api/v1/usage"))["total"]["seconds"][GPU] == 10
            postgresql.stop()
            try:
                h.pod("during", gpu=1, duration=5)
                h.wait(60)
                shown = [await site.get("/api/v1/usage", 503), await site.get("/api/v1/status")]
                assert "cannot use the history in postgresql://127.0.0.1" in shown[0]["message"]
                assert [each["kind"] for each in shown[1]["notices"]] == ["history"]
                assert (await metrics(site.address))["corral_history_up"] == 0
            finally:
                await in_thread(postgresql.start)
            assert (await site.get("/api/v1/usage"))["total"]["seconds"][GPU] == 25
            assert (await site.get("/api/v1/status"))["notices"] == []
    assert "sesame" not in repr([logs, shown])


def test_a_wrong_password_is_not_repeated(postgresql):
    url = postgresql.url("postgres").replace("sesame", "barley")
    with closing(Store(locate(url), 0)) as store, pytest.raises(HistoryError) as error:
        store.answer(Write(1))
    assert "password authentication failed" in str(error.value)
    assert "barley" not in str(error.value) + repr(Settings(history=url)) + repr(locate(url))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("history.db", "must be sqlite:///FILE or"),
        ("ada:secret@127.0.0.1/db", "must be sqlite:///FILE or"),
        ("mysql://ada:secret@127.0.0.1/db", "cannot be kept in mysql"),
        ("sqlite://history.db", "must name a file"),
        ("sqlite:///no/such/history.db", "an absolute path needs sqlite:////"),
        ("sqlite:///.", "it is a directory"),
        ("postgresql://ada:x@secret@127.0.0.1/db", "percent-encoded"),
        ("postgresql://ada:12/secret@127.0.0.1/db", "percent-encoded"),
        ("postgresql://ada:secret", "port must be a number"),
    ],
)
def test_a_bad_url(url, cause):
    with pytest.raises(ValueError, match=cause) as error:
        Settings(history=url)
    assert "secret" not in str(error.value)


def test_a_newer_format_is_left_alone(tmp_path):
    file = tmp_path / "history.db"
    with closing(Store(locate(f"sqlite:///{file}"), 0)) as store:
        store.answer(Write(1))
        with closing(sqlite3.connect(file)) as other, other:
            other.execute("UPDATE corral_format SET version_num = '99'")
            before = list(other.iterdump())
        for _ in ("running", "starting"):
            with pytest.raises(HistoryError, match="format 99, from a newer release"):
                store.answer(Write(2, is_all=True))
            store._database._is_prepared = False
    with closing(sqlite3.connect(file)) as other:
        assert list(other.iterdump()) == before


@pytest.mark.parametrize("is_replaced", [False, True])
def test_nothing_is_written_to_a_file_that_has_been_deleted(tmp_path, is_replaced):
    file = tmp_path / "history.db"
    with closing(Store(locate(f"sqlite:///{file}"), 0)) as store:
        store.answer(Write(1))
        file.unlink()
        if is_replaced:
            file.touch()
        with pytest.raises(HistoryError, match="the file has been removed or replaced"):
            store.answer(Write(2))


def test_a_full_disk_damages_nothing(tmp_path):
    def pods(numbers):
        times = {"created": 1, "bound": 1, "started": 1, "finished": 2, "outcome": Outcome.FAILED}
        fields = {"kind": Kind.POD, "owner": Owner("n"), "charge": '{"cpu":1}', **times}
        return Write(9, [PodRecord(uid=f"u{number}", **fields) for number in numbers])

    def allow(pages):
        with store._database.reading() as connection:
            connection.exec_driver_sql(f"PRAGMA max_page_count = {pages}")

    with closing(Store(locate(f"sqlite:///{tmp_path}/history.db"), 0)) as store:
        store.answer(pods(range(3)))
        allow(1)
        with pytest.raises(HistoryError, match=r"history\.db: database or disk is full"):
            store.answer(pods(range(500)))
        assert store.answer(Query(9, "user", 0)).total.seconds == {"cpu": 3}
        allow(10_000)
        store.answer(pods(range(500)))
        assert store.answer(Query(9, "user", 0)).total.seconds == {"cpu": 500}


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        ("30d", "", (1_797_408_000, None)),
        (" 1H 30m", "now", (1_799_994_600, None)),
        ("2026-11", "2026-12-01", (1_793_491_200, 1_796_083_200)),
        ("2026-11-01T02:00+02:00", "2999-01-01", (1_793_491_200, None)),
        ("1793491200", "1w", (1_793_491_200, 1_799_395_200)),
        *((since, "", "since must be a time ago") for since in ("30", "1M", "-1d", "nan", "1e9")),
        ("1d", "2d", "earlier than until"),
        ("2999-01-01", "", "earlier than now"),
    ],
)
def test_periods(since, until, expected):
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            parse_window(since, until, 1_800_000_000)
    else:
        assert parse_window(since, until, 1_800_000_000) == expected


async def test_finished_jobs_outlive_a_restart_and_their_pods(tmp_path):
    h = WebHarness(history=f"sqlite:///{tmp_path}/history.db")
    h.nodes(4)
    h.pods("train", 12, duration=40, controller="job-uid", owners=("Job/train",))
    h.pod("broken", app="broken", duration=40, limit=5)
    h.pod("kept", app="kept", duration=7)
    async with open_site(h.wait(41)) as site:  # It stops before their applications complete.
        await site.get("/api/v1/usage")
    h.delete("broken", *(f"train-{number}" for number in range(1, 12)))
    h.restart()
    async with open_site(h.wait(100)) as site:

        async def listed():
            page = await site.get("/api/v1/applications?state=finished")
            return page["total"] == 3 and page["items"]

        found = {it["id"]: it for it in await eventually(listed)}
        detail = await site.get("/api/v1/applications/team/broken")
        told = await site.get("/api/v1/pods/team/broken/explanation")
    assert {name: (it["outcomes"], it["ended"] - it["started"]) for name, it in found.items()} == {
        "train": ({"Succeeded": 12}, 40),
        "broken": ({"Failed": 1}, 5),
        "kept": ({"Succeeded": 1}, 7),
    }
    assert [pod["name"] for pod in detail["pods"]["items"]] == ["broken"]
    assert "Queue       root.team\n" in render(msgspec.convert(told, Explanation))
