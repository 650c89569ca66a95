import gc
from collections import Counter

import pytest

from corral.demo.narrator import Narrator
from corral.demo.service import PAST_SECONDS
from corral.demo.stage import Stage
from corral.demo.teams import STUCK_POD
from corral.engine.state import lifecycle
from corral.engine.state.pods import WAITING
from corral.model.devices import DeviceClaim
from corral.web.recording import chargeback, runs

START = 1_500_000_000.375


def play(stage, seconds):
    for _ in range(seconds):
        stage.play(stage.cluster.now + 1)
        yield


@pytest.fixture(scope="module")
def forgetful():
    """Limits that the demo reaches in minutes, where the real ones take hours."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lifecycle, "MAX_FINISHED", 10)
        patch.setattr(chargeback, "MAX_FINISHED", 10)
        patch.setattr(runs, "MAX_FINISHED", 10)
        patch.setattr(runs, "MAX_DEPARTED", 50)
        yield


@pytest.fixture(scope="module")
def visit(forgetful):
    """The stage after a visitor's first minute, and what was told in that minute."""
    stage = Stage(START)
    stage.play(START + PAST_SECONDS)
    narrator, moments = Narrator(stage.context), []
    for _ in play(stage, 60):
        stage.engine.check_invariants()
        moments += narrator.look()
    return stage, moments


def test_the_first_minute_shows_every_kind_of_moment(visit):
    _, moments = visit
    kinds = {"Backfill", "Fair sharing", "Gang", "Preemption", "Topology", "Waiting"}
    assert {moment.kind for moment in moments} == kinds
    assert any(moment.kind == "Gang" and "torch-train" in moment.text for moment in moments)
    assert any(moment.kind == "Topology" and "room for 2 of 3" in moment.text for moment in moments)


def test_no_pod_fails_and_only_the_notebook_is_stuck(visit):
    stage, _ = visit
    assert not stage.cluster.failures
    overdue = [
        str(pod.spec)
        for pod in stage.context.view.pods.values()
        if pod.state is WAITING and stage.cluster.now - pod.spec.created > 180
    ]
    assert overdue == [STUCK_POD]


def test_what_has_ended_is_let_go(visit):
    stage, _ = visit
    recorder = stage.context.recorder
    gc.collect()
    kinds = Counter(type(each).__name__ for each in gc.get_objects() if _is_of(stage, each))
    live = len(stage.cluster.pods)
    assert recorder.counts.released > 1500
    assert live < 300
    assert live / 2 < kinds["TrackedPod"] < live + 100
    assert 0 < kinds["Application"] < 80


def _is_of(stage, thing):
    """Other tests in this process may have left engines behind, but none at the demo's time."""
    match type(thing).__name__:
        case "TrackedPod":
            return START <= thing.spec.created <= stage.cluster.now
        case "Application" if hasattr(thing, "submitted"):
            return START <= thing.submitted <= stage.cluster.now
    return False


def test_pods_share_gpus_and_their_claims_go_with_them(visit):
    stage, _ = visit
    view = stage.context.view
    devices = view.devices_on(view.nodes.hosts["infer-01"])
    assert max(len(device.users) for device in devices) > 1
    assert len(stage.cluster.devices.all(DeviceClaim)) <= 18
