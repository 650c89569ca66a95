"""What is recorded and billed, through restarts and takeovers."""

import re

import pytest
from structlog.testing import capture_logs

from corral.engine.events import Synced
from corral.history import journal
from corral.history.records import Outcome
from tests.engine.harness import START, gang, queue, task_group, tree
from tests.history.rig import GPU, recorded


@pytest.fixture
def h(database):
    with recorded(database) as harness:
        harness.nodes(2, gpu=8, labels={"nvidia.com/gpu.product": "H100"})
        harness.select("SELECT 1")  # Connects before the check for leaks begins.
        yield harness


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/history.db"


def summaries(h):
    """Stop as a scheduler does, and return the user and GPU-seconds of each line."""
    with capture_logs() as logs:
        h.recorder.chargeback.settle()
    pattern = r"User: (\w+),.* ResourceUsage: \S*?nvidia.com/gpu=(\d+)"
    found = (re.search(pattern, entry["event"]) for entry in logs)
    return sorted((each[1], int(each[2])) for each in found)


async def test_a_job_that_spans_a_restart_is_billed_once_and_in_full(h):
    h.pod("train", app="train", gpu=8, duration=40)
    await h.wait(33).write()
    assert await h.gpu_seconds() == {"ada": 8 * 33}
    h.unseen(0).wait(60)
    assert summaries(h) == [("ada", 320)]
    [row] = (await h.report()).rows
    assert (row.seconds[GPU], row.gpu_seconds, row.pods) == (320, {"H100": 320}, 1)
    assert await h.unseen(100).gpu_seconds() == {"ada": 320}
    assert summaries(h) == []
    [run] = h.context.archive.earlier_runs
    assert (run.owner.application, run.started, run.finished) == ("train", START, START + 40)


async def test_every_way_to_miss_an_end(h):
    for user in ("unlogged", "unseen", "deleted"):
        h.pod(user, app=user, user=user, gpu=1, duration={"unlogged": 10, "unseen": 25}.get(user))
    await h.wait(20).write()
    h.pod("unwritten", app="unwritten", user="unwritten", gpu=1, duration=7)
    h.wait(1).delete("deleted")
    expected = {"unlogged": 10, "unseen": 25, "unwritten": 7, "deleted": 20}
    assert await h.unseen(500).gpu_seconds() == expected
    assert summaries(h) == sorted(expected.items())
    assert h.select("SELECT name FROM corral_pods WHERE outcome = 'vanished'") == [("deleted",)]
    assert set(await h.rows("queue")) == {"root.team"}


async def test_a_standby_remembers_the_ends_before_its_takeover(h):
    h.pod("train", gpu=2, duration=30)
    await h.wait(10).write()
    h.restart()
    h.cluster.watch.remove(Synced())
    h.wait(30).delete("train")
    h.wait(30).cluster.watch.append(Synced())
    assert await h.gpu_seconds() == {"ada": 60}


async def test_users_who_share_an_application_each_pay_for_their_own(sqlite):
    with recorded(sqlite) as h:
        h.nodes(1, gpu=8)
        h.pod("a", user="ada", gpu=1, duration=10)
        h.pod("b", user="bob", gpu=2, duration=20)
        h.pod("endless", user="bob", gpu=0)
        assert await h.wait(60).gpu_seconds() == {"ada": 10, "bob": 40}
        assert summaries(h) == [("ada", 10), ("bob", 40)]
        assert (await h.report()).total.gpu_seconds == {"unknown": 50}


@pytest.mark.parametrize("grace", [0, 5])
async def test_a_preemption_is_recorded_with_its_preemptor(sqlite, grace):
    with recorded(sqlite, tree(queue("a"), queue("b", guaranteed={"vcore": 4}))) as h:
        h.nodes(1)
        h.pod("victim", app="low", queue="root.a", cpu=4, grace=grace)
        h.settle().pod("claimant", app="high", queue="root.b", cpu=4)
        await h.wait(31).write()
        rows = await h.unseen(0).wait(20).rows("queue")
        lost = 4000 * (30 + grace)
        assert (rows["root.a"].preempted_seconds["cpu"], rows["root.a"].preemptions) == (lost, 1)
        assert (rows["root.a"].seconds["cpu"], rows["root.b"].longest_wait) == (lost, 30 + grace)
        ends = h.select("SELECT outcome, preempted_by FROM corral_pods WHERE name = 'victim'")
        assert ends == [("preempted", "team/claimant")]


async def test_placeholders_and_held_room_are_not_use(sqlite):
    with recorded(sqlite) as h:
        h.nodes(1)
        h.pod("blocker", app="blocker", user="bob", cpu=2, duration=100)
        spec = gang(task_group("all", 4), timeout=200)
        h.settle().pod("driver", app="job", gang=spec, task_group="all", duration=1000)
        for _ in range(150):
            h.wait(1).recorder.sample(h.now)
        h.recorder.journal.gather(h.now, patience=0)
        row = (await h.rows())["ada"]
        assert row.seconds["cpu"] == 50_000
        assert row.placeholder_seconds["cpu"] == 150_000
        assert row.held_seconds["cpu"] == pytest.approx(200_000, rel=0.02)
        counters = {it[1:3]: it[3] for it in h.recorder.journal.counters.read(h.now)}
        assert (counters["used", "cpu"], counters["placeholder", "cpu"]) == (250_000, 150_000)
        assert counters["held", "cpu"] == pytest.approx(row.held_seconds["cpu"])


async def test_each_run_of_an_application_is_recorded_with_how_its_pods_ended(sqlite):
    with recorded(sqlite, tree(queue("a"))) as h:
        h.nodes(1)
        h.pod("first", app="job", queue="root.a", duration=10)
        h.pod("lost", app="lost", queue="root.nowhere")
        await h.wait(5).write()
        h.unseen(1).pod("too-large", app="job", queue="root.a", cpu=100)
        h.wait(20).delete("too-large")
        h.wait(100).pod("second", app="job", queue="root.a", duration=10, limit=5)
        await h.wait(100).write()
        await h.unseen(1).write()
        assert [(it.owner[1:3], it.outcomes) for it in h.context.archive.earlier_runs] == [
            (("job", "root.a"), {Outcome.FAILED: 1}),
            (("job", "root.a"), {Outcome.SUCCEEDED: 1, Outcome.DELETED: 1}),
            (("lost", ""), {Outcome.REJECTED: 1}),
        ]


async def test_a_long_outage_loses_the_oldest_ends_and_says_so(sqlite, monkeypatch):
    monkeypatch.setattr(journal, "MAX_ENDED", 3)
    with recorded(sqlite) as h:
        h.nodes(2, gpu=8)
        for number in range(5):
            h.pod(f"p{number}", gpu=1, duration=10 + number)
        await h.wait(4).write()
        assert await h.wait(60).gpu_seconds() == {"ada": 4 + 4 + 12 + 13 + 14}
        assert h.recorder.journal.dropped == 2


async def test_without_a_database_what_still_exists_is_billed_from_its_true_start():
    with recorded(None) as h:
        h.nodes(1, gpu=8)
        h.pod("train", gpu=8, duration=40)
        report = await h.wait(33).unseen(0).wait(60).report()
        assert (report.total.seconds[GPU], report.recorded_since) == (320, START + 33)
        h.store.close()
