"""Pods that replace a whole gang are a gang again, even while the old ones shut down."""

import pytest

from corral.model.pods import Phase
from tests.engine.gangs.jobs import Gangs
from tests.engine.harness import gang, task_group

DECLARATIONS = {
    "task groups": {"app": "train", "gang": gang(task_group("all", 4)), "task_group": "all"},
    "PodGroup": {"app": "train", "pod_group": "train"},
}


@pytest.fixture(params=DECLARATIONS.values(), ids=DECLARATIONS)
def declared(request):
    return request.param


@pytest.fixture
def sim(declared):
    sim = Gangs()
    sim.nodes(1)
    sim.pod_group("train", 4)
    sim.pods("old", 4, grace=20, **declared)
    sim.settle().node("small", cpu=2)
    return sim.settle()


@pytest.mark.parametrize("between", [Gangs.settle, Gangs.restart, Gangs.live])
def test_a_job_that_restarts_starts_whole(sim, declared, between):
    sim.delete("old-0", "old-1", "old-2", "old-3")
    between(sim)
    sim.pods("new", 4, **declared)
    assert sim.wait(19).running() == {"old": 4}
    assert sim.wait(1).running() == {"new": 4}


def test_a_pod_that_exits_cleanly_when_deleted_has_not_done_its_part(sim, declared):
    sim.delete("old-0", "old-1", "old-2", "old-3")
    sim.settle().pods("new", 4, **declared)
    for name in ("old-0", "old-1"):
        sim.change(name, phase=Phase.SUCCEEDED)
    sim.node("small", cpu=1)
    assert "new" not in sim.wait(5).running()


def test_a_replacement_for_one_member_does_not_wait(sim, declared):
    sim.delete("old-0")
    sim.pod("new", **declared)
    assert sim.settle().placed()["new"] == "small"
