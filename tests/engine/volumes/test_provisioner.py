"""From a chosen node, through the writes and the wait, to the binding or a fresh attempt."""

import pytest

from corral.engine.actions import BindPod, ClaimVolume
from corral.engine.events import Outcome
from corral.engine.execute.outbox import DOUBT_LASTS
from corral.model.volumes import ClaimRef, CsiDriver, CsiNode, Volume, VolumeClaim
from tests.engine.harness import gang, task_group
from tests.engine.volumes.rig import DRIVER, Rig, on


@pytest.fixture
def rig():
    rig = Rig(volume_bind_timeout=60)
    rig.storage.delay = None
    return rig


def test_a_slow_volume_delays_only_its_own_pod_and_costs_nothing(rig):
    rig.storage.delay = 50
    rig.claim("data", "dynamic")
    rig.user("slow", "data")
    rig.pod("quick")
    assert list(rig.wait(5).placed()) == ["quick"]
    node = rig.read(VolumeClaim, "data").selected_node
    assert rig.why("slow") == (
        f"SchedulingSkipped: the pod has room on node {node}, "
        "and waits for claim data to be provisioned"
    )
    assert rig.engine.deadline == rig.now + 55
    assert rig.wait(45).placed()["slow"] == node
    assert len(rig.writes()) == 1


def test_a_bound_claim_needs_no_write(rig):
    rig.bound("data", node="n2")
    rig.user("p", "data")
    assert rig.settle().placed() == {"p": "n2"}
    assert not rig.writes()


def test_pods_placed_in_one_step_get_different_volumes(rig):
    rig.storage.delay = 1
    for number in range(3):
        rig.claim(f"c{number}")
        rig.user(f"p{number}", f"c{number}")
    rig.volume("a", "n1")
    rig.volume("b", "n1")
    assert rig.wait(5).placed() == {"p0": "n1", "p1": "n1"}
    assert [write.volume.name for write in rig.writes()] == ["a", "b"]
    assert "no free volume" in rig.why("p2")


@pytest.mark.parametrize("storage_class", ["local", "dynamic"])
@pytest.mark.parametrize("has_volumes", [True, False])
def test_pods_that_share_a_claim_agree(rig, storage_class, has_volumes):
    rig.storage.delay = 1
    for node in ("n1", "n2", "n3") if has_volumes or storage_class == "local" else ():
        rig.volume(f"on-{node}", node, storage_class)
    rig.claim("data", storage_class)
    rig.user("p", "data")
    rig.user("q", "data")
    placed = rig.wait(1).placed()
    assert placed["p"] == placed["q"]
    assert len(rig.writes()) == 1


def test_a_timeout_frees_the_room_and_the_pod_tries_again(rig):
    rig.claim("data")
    rig.volume("disk", "n1")
    rig.user("slow", "data", cpu=4)
    rig.settle()
    rig.bound("other", node="n1")
    rig.user("next", "other", cpu=4)
    assert rig.wait(59).placed() == {}
    assert rig.wait(1).placed() == {"next": "n1"}
    assert rig.failures("slow") == [
        "preparing volumes on node n1: "
        "gave up after 60 s of waiting for claim data to be bound to volume disk"
    ]
    rig.finish("next")
    rig.storage.bind("disk")
    assert rig.wait(2).placed() == {"slow": "n1"}


def test_a_provisioner_that_asks_for_another_node_gets_one(rig):
    rig.storage.delay = 20
    rig.storage.refused_nodes = {"n1", "n2"}
    rig.claim("data", "dynamic")
    rig.user("p", "data")
    assert rig.wait(70).placed() == {"p": "n3"}
    assert [write.node for write in rig.writes()] == ["n1", "n2", "n3"]
    assert "the provisioner of claim data asks for another node" in rig.failures("p")[0]


def test_refused_nodes_are_tried_again_when_no_other_is_left(rig):
    rig.storage.delay = 0
    rig.storage.refused_nodes = {"n1", "n2", "n3"}
    rig.claim("data", "dynamic")
    rig.user("p", "data")
    assert "3 were turned down by the provisioner of claim data" in rig.wait(10).why("p")
    rig.storage.refused_nodes = set()
    assert "p" in rig.wait(10).placed()
    assert not rig.core.storage.supply.refused


@pytest.mark.parametrize(
    ("upset", "cause"),
    [
        (lambda r: r.edit(Volume, "disk", claim=None), "volume disk was taken from claim data"),
        (lambda r: r.edit(Volume, "disk", claim=ClaimRef("team/data")), "was taken from"),
        (lambda r: r.edit(Volume, "disk", claim=ClaimRef("team/x")), "can no longer serve"),
        (lambda r: r.storage.remove(Volume, "disk"), "can no longer serve"),
        (lambda r: r.volume("disk", "n1"), "can no longer serve"),
        (lambda r: r.edit(VolumeClaim, "data", selected_node="n2"), "was given to node n2"),
        (lambda r: r.edit(VolumeClaim, "data", deleting=True), "is being deleted"),
        (lambda r: r.claim("data"), "was replaced"),
        (
            lambda r: (r.volume("far", "n3"), r.edit(VolumeClaim, "data", volume="far")),
            "its labels do not match the node affinity of volume far",
        ),
    ],
)
def test_the_wait_fails_when_the_plan_is_upset(rig, upset, cause):
    rig.claim("data")
    rig.volume("disk", "n1")
    rig.user("p", "data")
    rig.settle()
    upset(rig)
    (failure,) = rig.settle().failures("p")
    assert cause in failure
    assert not rig.core.cluster.nodes.hosts["n1"].used
    assert not rig.core.storage.supply.held


def test_a_claim_that_is_bound_before_its_volume_is_seen_keeps_waiting(rig):
    rig.claim("data", "dynamic")
    rig.user("p", "data")
    rig.settle().edit(VolumeClaim, "data", volume="new", bound=True)
    assert not rig.wait(5).placed()
    rig.volume("new", affinity=on(zone="a"), claim=ClaimRef("team/data"))
    assert rig.settle().placed() == {"p": "n1"}
    assert not rig.failures("p")


def test_a_write_that_loses_to_a_harmless_change_is_made_again(rig):
    rig.storage.delay = 0
    rig.answer_writes("hold")
    rig.claim("data", "dynamic")
    rig.user("p", "data")
    rig.settle().edit(VolumeClaim, "data")
    rig.release()
    assert "p" in rig.settle().placed()
    assert len({write.claim.version for write in rig.writes()}) == 2
    assert not rig.failures("p")


def test_a_refused_write_is_reported_and_frees_the_volume(rig):
    rig.answer_writes(Outcome.REFUSED)
    rig.claim("data")
    rig.claim("other")
    rig.volume("disk", "n1")
    rig.user("p", "data")
    assert rig.allowed("other") == "n1"
    assert "cannot update volume disk: the test says so" in rig.failures("p")[0]


@pytest.mark.parametrize("lands", [True, False])
def test_a_write_in_doubt_keeps_its_volume_after_the_pod_is_gone(rig, lands):
    rig.answer_writes("hold")
    rig.claim("data")
    rig.claim("other")
    rig.volume("disk", "n1")
    rig.user("p", "data")
    rig.settle().delete("p")
    assert rig.allowed("other") == ""
    if lands:
        rig.release()
        assert rig.allowed("other") == ""
    else:
        assert rig.wait(DOUBT_LASTS).allowed("other") == "n1"
    assert not rig.core.storage.supply.held


def test_a_restart_resumes_without_writing_again(rig):
    rig.storage.delay = 10
    rig.claim("static", "dynamic")
    rig.claim("fresh", "dynamic", size=5)
    rig.volume("disk", "n1", "dynamic")
    rig.user("p", "static", "fresh")
    rig.wait(5).pod("filler", node="n1", cpu=2)
    rig.restart()
    assert rig.wait(5).placed()["p"] == "n1"
    assert len(rig.writes()) == 2


def test_a_trial_that_is_rolled_back_leaves_no_trace(rig):
    rig.claim("data")
    rig.claim("other")
    rig.volume("disk", "n1")
    rig.user("p", "data")
    rig.answer_writes(Outcome.REFUSED)
    core = rig.settle().core
    with core.ledger.trial():
        core.ledger.charge(core.lifecycle.pods[rig.get("p").uid], core.cluster.nodes.hosts["n1"])
        assert core.storage.supply.held
    assert rig.allowed("other") == "n1"


def test_a_gang_member_that_waited_for_its_seat_chooses_again(rig):
    rig.storage.delay = 0
    rig.claim("data")
    rig.volume("first")
    rig.volume("second")
    rig.intercept = lambda write: "hold" if type(write).__name__ == "DeletePod" else None
    spec = gang(task_group("workers", 2))
    rig.pod("driver", app="job", gang=spec, task_group="workers")
    rig.wait(5).user("worker", "data", app="job", gang=spec, task_group="workers")
    rig.settle()
    assert not rig.writes()
    rig.storage.remove(Volume, "first")
    rig.settle().release()
    assert "worker" in rig.settle().placed()
    assert [write.volume.name for write in rig.sent(ClaimVolume)] == ["second"]
    assert not rig.failures("worker")
    assert [write.pod.name for write in rig.sent(BindPod)].count("worker") == 1


@pytest.mark.parametrize("restarts", [False, True])
def test_a_claim_moves_when_its_selected_node_is_deleted(rig, restarts):
    rig.claim("data", "dynamic")
    rig.user("p", "data")
    first = rig.settle().read(VolumeClaim, "data").selected_node
    rig.storage.delay = 1
    rig.cluster.remove_node(first)
    if restarts:
        rig.restart()
    assert rig.wait(10).placed()["p"] == rig.read(VolumeClaim, "data").selected_node != first


def test_a_claim_that_is_tied_to_a_full_node_moves_when_that_is_deleted(rig):
    rig.storage.delay = 1
    rig.pod("filler", cpu=4, node="n1")
    rig.claim("data", "dynamic", selected_node="n1")
    rig.user("p", "data")
    assert "p" not in rig.wait(10).placed()
    rig.cluster.remove_node("n1")
    assert rig.wait(10).placed()["p"] in ("n2", "n3")


def share_a_claim(rig, mode, **claim):
    rig.storage.topology_label = "zone"
    rig.cluster.remove_node("n3")
    rig.claim("data", "dynamic", access_modes=frozenset({mode}), **claim)
    for name in ("a", "b"):
        rig.user(name, "data", cpu=4, gang=gang(task_group("all", 2, cpu=4)), task_group="all")


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("mode", ["ReadWriteMany", "ReadOnlyMany"])
def test_whole_node_members_share_a_claim_that_waits_for_its_first_consumer(rig, mode, restarts):
    rig.storage.delay = 20
    share_a_claim(rig, mode)
    assert not rig.wait(10).placed()
    if restarts:
        rig.restart()
    assert sorted(rig.wait(15).placed().values()) == ["n1", "n2"]
    assert len(rig.writes()) == 1


def test_members_cannot_share_a_claim_of_one_node(rig):
    share_a_claim(rig, "ReadWriteOnce")
    assert not rig.wait(30).placed()
    assert not rig.writes()


def test_no_member_is_bound_if_one_cannot_reach_the_shared_volume(rig):
    rig.storage.delay = 1
    share_a_claim(rig, "ReadWriteMany")
    rig.storage.topology_label = "host"
    assert not rig.wait(30).placed()


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize("remedy", [CsiNode(name="n2", drivers=(DRIVER,)), CsiDriver(name=DRIVER)])
def test_a_pod_waits_for_a_driver_that_must_be_on_its_node(rig, is_bound, remedy):
    rig.storage.delay = 0
    rig.put(CsiDriver(name=DRIVER, required_on_node=True))
    rig.put(CsiNode(name="n1", drivers=("another",)))
    if is_bound:
        rig.bound("data")
    else:
        rig.claim("data", "dynamic")
    rig.user("p", "data")
    assert f"3 lack CSI driver {DRIVER}" in rig.wait(5).why("p")
    rig.put(remedy)
    assert rig.wait(5).placed() == {"p": "n2" if isinstance(remedy, CsiNode) else "n1"}
