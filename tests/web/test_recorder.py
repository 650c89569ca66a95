import pytest

from corral.engine.actions import EvictPod
from corral.engine.state.applications import Application
from corral.engine.state.pods import TrackedPod
from corral.web.recording import kinds
from corral.web.recording.history import STREAM_BACKLOG, History, Record
from tests.engine.harness import gang, queue, task_group, tree
from tests.support.web import WebHarness


def recorded(h, *wanted):
    history = h.recorder.history
    return [each for each in history.read(history.start, history.end) if each.kind in wanted]


def kinds_of(h, *wanted):
    return [each.kind for each in recorded(h, *wanted)]


def test_every_range_of_a_full_history():
    history = History()
    history.resize(1)
    history.add(*(Record(kinds.POD_NOTE, number, "") for number in range(STREAM_BACKLOG + 7)))
    assert history.read(6, 1) is None
    for start in (7, 8, STREAM_BACKLOG // 2 + 7, STREAM_BACKLOG + 5, STREAM_BACKLOG + 7):
        times = [each.time for each in history.read(start, 4)]
        assert times == list(range(start, min(start + 4, history.end)))


@pytest.mark.parametrize("answer", ["in time", "after the pod is gone"])
def test_a_preemption_is_recorded_whenever_its_answer_comes(answer):
    h = WebHarness(tree(queue("a"), queue("b", guaranteed={"vcore": 4})))
    h.nodes(1)
    h.pod("victim", app="low", queue="root.a", cpu=4, grace=5 if answer == "in time" else 0)
    h.settle().pod("claimant", app="high", queue="root.b", cpu=4)
    app = h.application("victim")
    h.wait(50)
    assert h.sent(EvictPod)
    assert kinds_of(h, kinds.PREEMPTED, kinds.ENDED) == [kinds.PREEMPTED]
    consumption = h.recorder.chargeback.of(app)
    assert consumption.preempted["UNKNOWN"]["pods"] == (35 if answer == "in time" else 30)
    assert not any(consumption.used.values())
    assert (h.recorder.queues[app.queue].preempted, h.recorder.victims) == (1, set())


def test_a_queue_that_is_trimmed_to_a_lower_maximum():
    def queues(cores):
        limited = queue("a", max={"vcore": cores}, properties={"quota.preemption.delay": "5s"})
        return tree(limited, preemption={"quotapreemptionenabled": True})

    h = WebHarness(queues(2))
    h.nodes(1)
    h.pods("job", 2, queue="root.a")
    h.settle().configure(queues(1))
    [record] = recorded(h.wait(10), kinds.QUEUE_TRIMMED)
    assert (record.object_id, record.resource) == ("root.a", {"cpu": 1000})


def test_placeholders_are_billed_in_full_whether_replaced_or_timed_out():
    h = WebHarness()
    h.nodes(1)
    member = {"app": "job", "gang": gang(task_group("all", 3), timeout=60), "task_group": "all"}
    h.pod("driver", **member)
    h.wait(10).pod("worker", **member)
    h.wait(100)
    ends = (kinds.REPLACED, kinds.TIMED_OUT)
    assert kinds_of(h, *ends, kinds.ENDED) == list(ends)
    consumption = h.recorder.chargeback.of(h.application("driver"))
    # Both were bound after the second in which the gang gathered, and lasted 9 s and 60 s.
    assert consumption.placeholders == {"UNKNOWN": {"cpu": 69_000, "pods": 69}}


def test_a_hard_gang_that_times_out():
    h = WebHarness()
    h.nodes(1)
    h.pod("blocker", cpu=3)
    spec = gang(task_group("all", 2), timeout=60, hard=True)
    h.settle().pods("job", 2, gang=spec, task_group="all")
    h.wait(100)
    assert (
        kinds_of(h, kinds.REQUEST_TIMED_OUT, kinds.REQUEST_CANCELLED)
        == [kinds.REQUEST_TIMED_OUT] * 2
    )
    assert (h.recorder.counts.apps["Failed"], h.recorder.counts.waiting) == (1, 0)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({"maxapplications": 1}, [kinds.APP_HELD_BY_QUEUE, kinds.APP_FREED_BY_QUEUE]),
        (
            {"limits": [{"limit": "one", "users": ["ada"], "maxapplications": 1}]},
            [kinds.APP_HELD_BY_QUOTA, kinds.APP_FREED_BY_QUOTA],
        ),
    ],
)
def test_an_application_that_meets_a_limit_on_applications(limit, expected):
    h = WebHarness(tree(queue("a", **limit)))
    h.nodes(1)
    h.pod("first", app="first", queue="root.a", duration=10)
    h.pods("second", 2, queue="root.a")
    assert kinds_of(h.wait(20), *expected) == expected


def test_a_reload_records_only_what_it_changes():
    limit = {"limit": "x", "users": ["ada"], "maxapplications": 1}
    h = WebHarness(tree(queue("same", max={"vcore": 1}), queue("a", limits=[limit]), queue("gone")))
    start = h.settle().recorder.history.end
    grown = queue("a", queue("b"), guaranteed={"vcore": 1})
    h.configure(tree(queue("same", max={"vcore": 1}), grown))
    assert [(each.kind, each.object_id) for each in h.settle().recorder.history.read(start, 9)] == [
        (kinds.QUEUE_REMOVED, "root.gone"),
        (kinds.QUEUE_TYPE, "root.a"),
        (kinds.QUEUE_GUARANTEED, "root.a"),
        (kinds.USER_LIMIT_REMOVED, "ada"),
        (kinds.QUEUE_ADDED, "root.a.b"),
    ]


def test_a_pod_that_outlives_its_node():
    h = WebHarness()
    h.nodes(1)
    h.pod("one")
    h.settle().cluster.remove_node("n1")
    h.delete("one")
    expected = [kinds.NODE_REMOVED, kinds.LOST_WITH_NODE]
    assert kinds_of(h.settle(), *expected) == expected


def test_a_sample_a_minute_is_kept_for_a_day():
    h = WebHarness()
    h.nodes(1)
    h.pods("job", 5)
    h.settle()
    for second in range(0, 25 * 3600, 20):
        h.recorder.sample(1_200_000 + second)
    samples = h.recorder.samples
    assert (len(samples), samples[-1].time - samples[-2].time) == (1440, 60)
    assert (samples[-1].running_applications, samples[-1].allocations) == (1, 4)


def test_nothing_is_kept_for_pods_and_queues_that_have_gone():
    limits = [{"limit": "x", "groups": ["ada"], "maxapplications": 2}]
    rules = [{"name": "tag", "value": "namespace", "create": True}]
    h = WebHarness(tree(rules=rules, root={"limits": limits}))
    h.nodes(1)
    for number in range(4):
        h.pods(f"plain{number}", 3, duration=10, namespace=f"team{number}")
    h.pod("driver", app="job", gang=gang(task_group("all", 2)), task_group="all", duration=10)
    h.pod("hopeless", cpu=99)
    h.wait(500).delete("hopeless")
    recorder = h.wait(100).recorder
    assert recorder.counts.allocated == recorder.counts.released == 14
    assert (recorder.counts.waiting, len(recorder.queues)) == (0, 1)
    tables = [each for each in vars(recorder).values() if isinstance(each, dict | set)]
    assert not [
        key for table in tables for key in table if isinstance(key, TrackedPod | Application)
    ]
