"""What the recorder keeps of the past is bounded."""

from itertools import pairwise

import pytest

from corral.web.recording import earlier, runs, trends
from tests.engine.harness import queue, tree
from tests.support.web import WebHarness, open_site


async def test_usage_is_kept_by_the_second_and_then_by_the_minute_with_exact_totals(monkeypatch):
    monkeypatch.setattr(trends, "MAX_FINE", 70)
    h = WebHarness()
    h.nodes(1)
    kept = h.recorder.trends
    for second in range(300):
        h.pod(f"p{second}", namespace=f"t{second % 3}", cpu=1 + second % 2, duration=1)
        h.recorder.sample(h.settle().now)
        h.wait(1)
        if second == 99:  # A quiet hour.
            h.recorder.sample(h.now)
            h.wait(3600)
    assert len(kept.fine) <= 70
    assert len(kept.coarse) <= 7
    assert all(one.time < other.time for one, other in pairwise([*kept.coarse, *kept.fine]))
    async with open_site(h) as site:
        totals = (await site.get("/api/v1/overview?seconds=86400"))["usage"]["totals"]
    assert totals["used"]["cpu"] == pytest.approx(450_000)
    assert totals["queues"]["root.t1"]["cpu"] == pytest.approx(150_000)
    assert totals["capacity"]["cpu"] == pytest.approx(4000 * 3900)


async def test_only_the_busiest_queues_are_sampled_and_the_others_say_so(monkeypatch):
    monkeypatch.setattr(trends, "MAX_SAMPLED_QUEUES", 2)
    h = WebHarness(tree(queue("a"), queue("b"), queue("c")))
    h.node("n", cpu=8, gpu=1)
    for name, asked in (("a", {"gpu": 1}), ("b", {"cpu": 2}), ("c", {"cpu": 3})):
        h.pod(name, app=name, queue=f"root.{name}", **asked)
    async with open_site(h) as site:
        assert list((await site.get("/api/v1/overview"))["usage"]["queues"]) == ["root.a", "root.c"]
        for name, is_complete in (("a", True), ("b", False)):
            assert (await site.get(f"/api/v1/queues/{name}/usage"))["complete"] is is_complete


def test_departures_preemptions_and_runs_are_bounded(monkeypatch):
    monkeypatch.setattr(runs, "MAX_DEPARTED", 2)
    monkeypatch.setattr(runs, "MAX_FINISHED", 3)
    h = WebHarness(tree(queue("hog"), queue("owed", guaranteed={"vcore": 4})))
    h.nodes(1)
    h.pods("hog", 4, queue="root.hog")
    h.settle().pod("asker", app="asker", queue="root.owed", cpu=4)
    for number in range(5):
        h.pod(f"lost{number}", app=f"lost{number}", queue="root.nowhere")
    kept = h.wait(80).recorder.runs
    assert (len(h.evicted), len(kept.departed), len(kept.preemptions)) == (4, 2, 2)
    assert (len(kept.finished), len(kept.live), h.recorder.set_aside.charged) == (3, 1, set())


async def test_of_the_pods_that_ended_before_a_start_the_last_are_kept(monkeypatch):
    monkeypatch.setattr(earlier, "MAX_DEPARTED", 2)
    h = WebHarness()
    h.node("n", cpu=8)
    for seconds in (3, 6, 1, 5, 2, 4):
        h.pod(f"p{seconds}", app=f"p{seconds}", duration=seconds)
    h.wait(10).restart()
    async with open_site(h) as site:
        assert {it["name"] for it in (await site.get("/api/v1/pods"))["items"]} == {"p5", "p6"}


def test_made_up_resources_do_not_crowd_out_those_of_the_nodes(monkeypatch):
    monkeypatch.setattr(trends, "MAX_RESOURCES", 4)
    h = WebHarness()
    h.nodes(1)
    h.pod("odd", resources={f"a.io/{number}": 1 for number in range(20)})
    h.recorder.sample(h.settle().now)
    assert h.recorder.trends.fine[-1].resources[1:] == ("cpu", "memory", "pods")
