from corral.web.recording import memory
from tests.engine.harness import queue, tree
from tests.support.web import WebHarness


def test_usage_is_kept_by_the_second_and_then_by_the_minute():
    h = WebHarness()
    h.nodes(1)
    kept = h.recorder.memory
    for second in range(1000):
        h.pod(f"p{second}", app="job", cpu=1 + second % 2, duration=1)
        h.recorder.sample(h.settle().now)
        h.wait(1)
    assert len(kept.fine) == 900
    assert [each.used["cpu"] for each in kept.fine][-2:] == [1000, 2000]
    assert [each.time % 60 for each in kept.coarse][:-1] == [59] * 17


def test_only_the_busiest_queues_are_sampled(monkeypatch):
    monkeypatch.setattr(memory, "MAX_SAMPLED_QUEUES", 2)
    h = WebHarness(tree(queue("a"), queue("b"), queue("c")))
    h.node("n", cpu=8, gpu=1)
    for name, asked in (("a", {"gpu": 1}), ("b", {"cpu": 2}), ("c", {"cpu": 3})):
        h.pod(name, app=name, queue=f"root.{name}", **asked)
    h.recorder.sample(h.settle().now)
    assert list(h.recorder.memory.fine[-1].queues) == ["root.a", "root.c"]


def test_departures_and_preemptions_are_bounded(monkeypatch):
    monkeypatch.setattr(memory, "MAX_DEPARTED", 2)
    h = WebHarness(tree(queue("hog"), queue("owed", guaranteed={"vcore": 4})))
    h.nodes(1)
    h.pods("hog", 4, queue="root.hog")
    h.settle().pod("asker", app="asker", queue="root.owed", cpu=4)
    kept = h.wait(40).recorder.memory
    assert (len(h.evicted), len(kept.departed), len(kept.preemptions)) == (4, 2, 2)
