"""No device is given out twice, and none stays pinned, whatever happens to the writes."""

import pytest
from msgspec.structs import replace

from corral.engine.actions import AllocateClaim, BindPod
from corral.engine.events import Outcome
from corral.model import hami
from corral.model.constraints import Constraints
from corral.model.devices import MAX_CONSUMERS
from tests.engine.devices.rig import GPUS, Lab, allocation, networked
from tests.engine.hardware import asking, cards, gpus
from tests.engine.harness import gang, task_group


def on(kind, verdict, name=""):
    return lambda it: verdict if isinstance(it, kind) and it.pod.name.startswith(name) else None


def test_a_write_in_doubt_keeps_its_device_after_the_pod_has_gone():
    sim = Lab().machines(1, 1).claim("first", asking())
    sim.intercept = on(AllocateClaim, "hold", "a")
    sim.pod("a", claims=["first"])
    sim.settle().delete("a")
    sim.pod("b", claims=[asking()])
    assert sim.wait(100).running() == {}
    sim.release()
    assert sim.settle().running() == {"b": 1}


def test_a_write_that_never_lands_is_given_up_in_time():
    sim = Lab().machines(1, 1).claim("first", asking())
    sim.intercept = on(AllocateClaim, Outcome.UNKNOWN, "a")
    sim.pod("a", claims=["first"])
    sim.wait(1).delete("a")
    sim.pod("b", claims=[asking()])
    assert sim.wait(290).running() == {}
    assert sim.wait(20).running() == {"b": 1}


def test_whoever_wrote_a_device_first_keeps_it():
    sim = Lab().machines(1, 2)
    sim.allow_overcommitted_devices = True
    sim.intercept = on(AllocateClaim, "hold")
    sim.pod("a", claims=[asking()])
    sim.settle().claim("theirs", asking(), allocation=allocation("n1", "gpu-0"))
    sim.release()
    assert sim.wait(10).devices("a") == ["gpu-1"]
    assert len(sim.sent(BindPod)) == 1


@pytest.mark.parametrize("kind", [AllocateClaim, BindPod])
def test_a_refusal_frees_the_device(kind):
    sim = Lab().machines(1, 1)
    sim.intercept = on(kind, Outcome.REFUSED, "a")
    sim.pod("a", claims=[asking()])
    sim.pod("b", claims=[asking()])
    assert sim.wait(10).running() == {"b": 1}


def test_a_restart_finishes_what_was_begun():
    sim = Lab().machines(2, 1)
    sim.intercept = on(BindPod, "hold")
    sim.pods("a", 2, claims=[asking()])
    before = sim.settle().devices("a-0"), sim.devices("a-1"), len(sim.sent(AllocateClaim))
    sim.restart()
    sim.release()
    assert sim.wait(10).running() == {"a": 2}
    assert (sim.devices("a-0"), sim.devices("a-1"), len(sim.sent(AllocateClaim))) == before


def test_a_pod_that_is_tied_to_a_full_node_is_set_free():
    sim = Lab().machines(2, 1)
    sim.intercept = on(BindPod, "hold")
    sim.pod("a", claims=[asking()])
    sim.settle().pod("hog", cpu=64, node="n1", foreign=True)
    sim.restart()
    sim.release()
    assert sim.wait(10).placed()["a"] == "n2"


def test_a_gang_that_does_not_fit_writes_nothing():
    sim = Lab().machines(2).job("big", 3, claims=[asking(3)])
    sim.pod("small", claims=[asking()])
    assert sim.wait(10).running() == {"small": 1}
    assert sim.allocated() == 1


def test_no_member_is_bound_before_all_have_their_devices():
    sim = Lab().machines(2).job("a", 2, claims=[asking(4)])
    sim.intercept = on(AllocateClaim, "hold", "a-1")
    assert not sim.wait(10).sent(BindPod)
    sim.release()
    assert sim.settle().running() == {"a": 2}


def test_a_gang_whose_start_falls_through_pins_nothing():
    sim = Lab().machines(2).job("a", 2, claims=[asking(4)])
    sim.intercept = on(AllocateClaim, Outcome.REFUSED, "a-1")
    assert (sim.wait(100).running(), sim.allocated()) == ({}, 0)
    sim.release()
    assert sim.wait(200).running() == {"a": 2}


def test_a_gang_that_was_half_written_at_a_restart_pins_nothing_while_it_waits():
    sim = Lab().machines(2).job("a", 2, claims=[asking(4)])
    sim.intercept = on(AllocateClaim, "hold", "a-1")
    sim.wait(5).node("n2", cordoned=True)
    sim.restart()
    sim.release()
    assert (sim.wait(10).running(), sim.allocated()) == ({}, 0)


def test_a_gang_that_shares_a_claim_finds_the_node_with_room_for_all():
    sim = Lab().claim("shared", asking()).put(gpus("n1", 1), gpus("n2", 1))
    sim.node("n1", cpu=2)
    sim.node("n2", cpu=3)
    assert set(sim.job("a", 3, claims=["shared"]).wait(5).placed().values()) == {"n2"}


def test_placeholders_keep_devices_for_late_members():
    sim = Lab().machines(1)
    groups = gang(task_group("all", 2, cpu=1, **{"deviceclass.resource.kubernetes.io/gpu": 2}))
    member = {"app": "job", "gang": groups, "task_group": "all", "claims": [asking(2)]}
    sim.pod("job-0", **member)
    sim.wait(5).pod("other", claims=[asking()])
    assert sim.wait(5).running() == {"job": 1}
    sim.pod("job-1", **member)
    assert sim.wait(5).running() == {"job": 2}


def test_binding_conditions_are_awaited_and_such_devices_are_tried_last():
    sim = Lab().machines(1, 1, conditions=("attached",), failure_conditions=("broken",))
    sim.put(replace(gpus("n1", 1), name="plain", pool="z", devices=tuple(
        replace(it, id=it.id._replace(pool="z", name="plain")) for it in gpus("n1", 1).devices
    )))  # fmt: skip
    sim.api.attach_delay = 50
    sim.pods("a", 2, claims=[asking()])
    assert (sim.wait(10).devices("a-0"), sim.running()) == (["plain"], {"a": 1})
    assert "waits for condition attached" in sim.why("a-1")
    assert sim.wait(50).running() == {"a": 2}


@pytest.mark.parametrize(("delay", "words"), [(1, "reports broken"), (None, "gave up after 600 s")])
def test_a_device_that_is_not_attached_is_given_back(delay, words):
    sim = Lab().machines(1, 1, conditions=("attached",), failure_conditions=("broken",))
    sim.api.attach_delay, sim.api.broken = delay, {"gpu.example.com/n1/gpu-0"}
    sim.pod("a", claims=[asking()])
    sim.wait((delay or 600) + 0.5)
    assert any(words in each.message for each in sim.events("a"))
    assert (sim.running(), sim.allocated()) == ({}, 0)


def sharing(count=1, **amounts):
    return {
        "gpu": count,
        "constraints": Constraints(gpu_shares=(hami.share("main", count, **amounts),)),
    }


def hami_lab(count=2):
    sim = Lab().put(cards("n1", count))
    sim.node("n1", cpu=64, gpu=10 * count, labels={"nvidia.com/gpu.product": "T4"})
    sim.api.lock_time = 1
    return sim


@pytest.mark.parametrize(
    ("asked", "fit"),
    [
        (sharing(memory=6000), 4),
        (sharing(percent=25), 8),
        (sharing(memory=100, cores=40), 4),
        (sharing(memory=100, cores=100), 2),
        (sharing(2, memory=6000), 2),
        (sharing(memory=16001), 0),
        ({"gpu": 1}, 2),
    ],
)
def test_no_card_is_overcommitted_before_or_after_a_restart(asked, fit):
    sim = hami_lab()
    sim.pods("a", 9, **asked)
    assert len(sim.wait(100).placed()) == fit
    sim.restart()
    assert len(sim.wait(100).placed()) == fit


def test_a_share_counts_as_a_part_of_its_model_whatever_its_owner_writes_later():
    sim = hami_lab(1)
    sim.pod("a", **sharing(percent=75))
    assert sim.settle().used("root", "gpu.corral.io/T4") == 0.75
    sim.change("a", cards=())
    sim.pod("b", **sharing(percent=50))
    assert sim.wait(10).running() == {"a": 1}


def test_a_gang_on_one_node_takes_the_lock_in_turn():
    assert hami_lab().job("a", 4, **sharing(percent=50)).wait(30).running() == {"a": 4}


def test_pods_that_queue_for_one_lock_do_not_back_off_for_long():
    sim = hami_lab()
    sim.pods("a", 20, **sharing(percent=10))
    assert sim.wait(25).running() == {"a": 20}


def test_a_malformed_annotation_closes_only_its_nodes_gpus():
    sim = hami_lab(1).put(replace(cards("n2", 0), flaw="it is not JSON"))
    sim.node("n2", cpu=64, gpu=10)
    sim.pods("a", 2, gpu=1)
    sim.pods("cpu", 2, cpu=60)
    assert sim.wait(10).running() == {"a": 1, "cpu": 2}
    assert "pool hami.io/n2, which cannot be read: it is not JSON" in sim.why("a-1")


@pytest.mark.parametrize(("attach_delay", "starts"), [(90, True), (None, False)])
def test_a_gang_that_has_its_room_waits_past_its_timeout_for_devices_to_attach(
    attach_delay, starts
):
    sim = Lab().machines(1, conditions=("Attached",))
    sim.api.attach_delay = attach_delay
    spec = gang(task_group("worker", 2), timeout=20, hard=True)
    sim.pods("ring", 2, gang=spec, task_group="worker", claims=[asking()])
    sim.wait(700)
    assert sim.running() == ({"ring": 2} if starts else {})
    assert bool(sim.failure("ring-0")) != starts
    assert sim.allocated() == 2 * starts


def test_a_gang_with_more_members_than_a_claim_can_have_writes_nothing():
    sim = Lab().put(networked(1)).claim("one", asking())
    sim.nodes(3, cpu=100)
    sim.job("a", MAX_CONSUMERS + 1, claims=["one"])
    assert not sim.wait(5).sent(AllocateClaim)
    assert "257 members" in sim.why("a-0")


def test_nodes_without_gpus_do_not_hide_why_no_card_suits():
    sim = hami_lab(2)
    sim.node("plain")
    sim.pod("a", gpu=1, constraints=Constraints(gpu_shares=(hami.share("c", 1, memory=99_000),)))
    assert sim.wait(5).why("a").endswith("of which the capacity asked for rules out 2")
    sim.node("plain", gpu=1)
    assert sim.settle().placed() == {"a": "plain"}


@pytest.mark.parametrize("length", range(226, 232))
def test_the_claim_for_a_pod_with_a_long_name_has_a_valid_one(length):
    sim = Lab().machines(1)
    sim.pod(f"{'a' * length}.{'b' * 20}", resources={GPUS: 1})
    (write,) = sim.settle().sent(AllocateClaim)
    assert len(write.claim.name) <= 253
    assert ".-" not in write.claim.name
