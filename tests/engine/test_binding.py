"""Every outcome of a binding, the ambiguous ones included."""

import pytest
from msgspec.structs import replace

from corral.engine import events
from corral.engine.actions import BindPod
from corral.engine.engine import Engine
from corral.engine.events import Outcome, WriteFinished
from corral.engine.execute.outbox import DOUBT_LASTS, MAX_IN_FLIGHT
from tests.engine.harness import Harness


def answering(*outcomes, then=None):
    left = list(outcomes)
    return lambda write: (left.pop(0) if left else then) if isinstance(write, BindPod) else None


@pytest.fixture
def sim():
    sim = Harness()
    sim.node("n1", cpu=4)
    return sim


def test_a_pod_that_fits_is_bound_at_once_with_one_event(sim):
    sim.pod("train")
    sim.settle()

    assert sim.placed() == {"train": "n1"}
    [event] = sim.events("train")
    assert (event.reason, event.message) == (
        "Scheduled",
        "Successfully assigned team/train to node n1",
    )
    assert sim.engine.deadline is None


def test_nothing_is_decided_before_every_list_is_in(sim):
    sim.pod("old", cpu=4, node="n1")
    sim.pod("new")
    *listed, synced = sim.cluster.listing()
    engine = Engine()

    for event in listed:
        engine.apply([event], sim.now)
        assert engine.decide(sim.now) == []
        assert not engine.ready
    engine.apply([synced], sim.now)

    assert not [each for each in engine.decide(sim.now) if isinstance(each, BindPod)]
    assert engine.ready


def test_a_binding_in_doubt_keeps_its_room_and_is_repeated(sim):
    sim.intercept = answering(Outcome.UNKNOWN, Outcome.UNKNOWN)
    sim.pod("train", cpu=3)
    sim.settle()
    sim.node("n2", cpu=3, memory="1Ti")
    sim.pod("report", cpu=4)
    sim.wait(5)

    assert sim.placed() == {"train": "n1"}
    assert len({(write.id, write.node) for write in sim.sent(BindPod)}) == 1
    assert len(sim.sent(BindPod)) == 3


def test_a_refusal_proves_nothing_while_an_earlier_attempt_is_in_doubt(sim):
    sim.intercept = answering(Outcome.UNKNOWN, then=Outcome.REFUSED)
    sim.pod("train", cpu=3)
    sim.wait(DOUBT_LASTS - 20)
    assert sim.core.cluster.nodes.hosts["n1"].used["cpu"] == 3000
    assert sim.events("train") == []

    sim.wait(40)
    assert sim.events("train")[0].reason == "PodBindFailure"


def test_a_refused_pod_frees_its_room_and_is_retried_with_back_off(sim):
    sim.intercept = lambda write: (
        Outcome.REFUSED if isinstance(write, BindPod) and write.pod.name == "vetoed" else None
    )
    sim.pod("vetoed", cpu=4)
    sim.pod("next", cpu=4, duration=1)
    sim.settle()
    assert sim.placed() == {"next": "n1"}
    assert sim.why("vetoed") == "SchedulerError: binding to node n1: the test says so"

    sim.wait(60)
    assert 3 <= sum(write.pod.name == "vetoed" for write in sim.sent(BindPod)) <= 7
    sim.release()
    sim.wait(120)
    assert sim.placed() == {"vetoed": "n1"}


def test_a_throttled_binding_waits_as_long_as_it_was_told(sim):
    sim.intercept = answering("hold")
    sim.pod("train")
    sim.settle()
    sim.cluster.watch.append(WriteFinished(sim.held[0].id, Outcome.THROTTLED, retry_after=7))

    assert sim.wait(6.9).placed() == {}
    assert sim.wait(0.2).placed() == {"train": "n1"}


def test_a_pod_that_somebody_else_bound_is_charged_where_it_is(sim):
    sim.node("n2", cpu=4)
    sim.intercept = answering("hold")
    sim.pod("train", cpu=4)
    sim.settle()
    sim.cluster.watch.append(WriteFinished(sim.held[0].id, Outcome.DONE, node="n2"))
    sim.pod("report", cpu=4)
    sim.settle()

    assert sim.placed() == {"report": "n1"}
    assert sim.events("train") == []


def test_a_watch_event_older_than_the_binding_does_not_undo_it(sim):
    unbound = sim.pod("train", cpu=4)
    sim.intercept = answering(Outcome.DONE)
    sim.settle()
    sim.cluster.watch.append(events.PodChanged(replace(unbound, priority=1)))
    sim.pod("report", cpu=4)
    sim.settle()

    assert [write.pod.name for write in sim.sent(BindPod)] == ["train"]


def test_a_pod_deleted_in_flight_frees_its_room_and_its_namesake_is_new(sim):
    sim.intercept = answering("hold")
    first = sim.pod("train", cpu=4)
    sim.settle()
    sim.delete("train")
    second = sim.pod("train", cpu=4)
    sim.settle()
    sim.release()
    sim.settle()

    assert [write.pod.uid for write in sim.sent(BindPod)] == [first.uid, second.uid]
    assert sim.placed() == {"train": "n1"}


def test_a_pod_that_seems_gone_but_is_not_is_not_lost(sim):
    sim.intercept = answering(Outcome.GONE)
    sim.pod("train")

    assert sim.wait(2).placed() == {"train": "n1"}


def test_a_binding_not_yet_sent_is_called_off_when_its_node_goes(sim):
    sim.intercept = answering(Outcome.THROTTLED)
    sim.pod("train")
    sim.settle()
    sim.cluster.remove_node("n1")
    sim.node("n2")

    assert sim.wait(1).placed() == {"train": "n2"}


def test_writes_in_flight_are_capped_and_the_engine_sleeps_meanwhile():
    sim = Harness()
    sim.nodes(4, cpu=100)
    sim.intercept = answering(then="hold")
    sim.pods("job", 400)
    sim.settle()
    assert len(sim.held) == MAX_IN_FLIGHT
    assert sim.engine.deadline is None

    sim.release()
    assert sim.settle().running() == {"job": 400}
