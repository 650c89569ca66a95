"""Guarantees reclaim devices, and large requests hold them."""

import pytest

from corral.engine.views import Certainty
from tests.engine.devices.rig import GPUS, Lab, described, has, networked, request, spec
from tests.engine.devices.test_quota import H100, L4, models, with_models
from tests.engine.hardware import asking
from tests.engine.harness import gang, queue, task_group, tree

OWNER, GUEST = {"queue": "root.owner"}, {"queue": "root.guest"}
H100_ONLY = spec(request("gpu", 1, has("model", "h100")))


def lab(guaranteed, guests=None):
    return Lab(tree(queue("owner", guaranteed=guaranteed), queue("guest", guaranteed=guests)))


@pytest.mark.parametrize("restarts", [False, True])
def test_a_guarantee_waits_for_its_victims_claim_and_takes_no_second_victim(restarts):
    sim = lab({GPUS: 2}).machines(2, 2)
    sim.pods("guest", 4, claims=[asking()], grace=5, **GUEST)
    sim.settle().pod("owner", claims=[asking()], **OWNER)
    sim.pod("rival", claims=[asking()], **GUEST)
    sim.settle().api.delay = 20
    assert sim.wait(45).running() == {"guest": 3}
    if restarts:
        sim.restart()
    assert sim.wait(30).running() == {"guest": 3, "owner": 1}
    assert len(sim.evicted) == 1


def test_the_victim_is_the_pod_that_has_the_device():
    sim = lab({GPUS: 2})
    sim.nodes(1)
    sim.put(described("n1", model=["l4", "h100", "l4"]))
    sim.pod("dear", claims=[H100_ONLY], priority=-1, **GUEST)
    sim.settle().pod("cheap", claims=[asking()], priority=-9, **GUEST)
    sim.settle().pod("owner", claims=[H100_ONLY], **OWNER)
    assert (sim.wait(60).evicted, sim.devices("owner")) == (["dear"], ["gpu-1"])


def test_a_shared_claim_is_freed_by_evicting_all_its_pods_or_none():
    for priority, evicted in ((0, ["guest-0", "guest-1", "last"]), (9, [])):
        sim = lab({GPUS: 1}).machines(1, 1).claim("shared", asking())
        sim.pods("guest", 2, claims=["shared"], **GUEST)
        sim.pod("last", claims=["shared"], priority=priority, **GUEST)
        sim.settle().pod("owner", claims=[asking()], **OWNER)
        assert sorted(sim.wait(60).evicted) == evicted
        assert ("owner" in sim.placed()) == bool(evicted)


def test_no_eviction_takes_a_queue_below_its_guarantee_of_devices():
    sim = lab({GPUS: 4}, {GPUS: 3}).machines(1)
    sim.pods("guest", 4, claims=[asking()], **GUEST)
    sim.settle().pods("owner", 3, claims=[asking()], **OWNER)
    assert sim.wait(200).running() == {"guest": 3, "owner": 1}


def test_victims_are_found_in_the_queue_that_can_spare_them():
    queues = queue("owner", guaranteed={GPUS: 2}), queue("guest", guaranteed={GPUS: 1}), queue("x")
    sim = Lab(tree(*queues)).machines(1)
    sim.pods("guest", 2, claims=[asking()], priority=-9, **GUEST)
    sim.pods("x", 2, claims=[asking()], queue="root.x")
    sim.settle().pod("owner", claims=[asking(2)], **OWNER)
    assert sim.wait(60).running() == {"guest": 1, "x": 1, "owner": 1}


def test_a_device_of_the_network_is_reclaimed_from_another_node():
    sim = lab({GPUS: 1}).put(networked(1))
    sim.node("n1", cpu=1)
    sim.settle().pod("guest", claims=[asking()], grace=5, **GUEST)
    sim.settle().node("n2")
    sim.pod("owner", cpu=4, claims=[asking()], **OWNER)
    assert sim.wait(60).placed() == {"owner": "n2"}


def test_shares_are_evicted_from_one_device():
    sim = lab({GPUS: 1}).machines(1, 2, memory=80)
    sim.pods("guest", 8, claims=[asking(memory=20)], **GUEST)
    sim.settle().pod("owner", claims=[asking(memory=40)], **OWNER)
    assert sim.wait(60).running() == {"guest": 6, "owner": 1}


def test_a_gang_reclaims_all_its_devices():
    sim = lab({GPUS: 6}).machines(2)
    sim.pods("guest", 8, claims=[asking()], grace=5, **GUEST)
    assert sim.settle().job("a", 2, claims=[asking(3)], **OWNER).wait(60).running() == {
        "guest": 2,
        "a": 2,
    }


def test_a_guarantee_of_a_model_reclaims_that_model_only():
    sim = with_models(lab({H100: 2}), H100=1, L4=1)
    sim.pods("cheap", 4, gpu=1, node="L4-0", priority=-9, **GUEST)
    sim.pods("dear", 4, gpu=1, node="H100-0", **GUEST)
    sim.settle().pods("a", 3, gpu=1, **OWNER)
    assert models(sim.wait(200)) == ["H100"] * 2
    assert sim.running() == {"cheap": 4, "dear": 2, "a": 2}


@pytest.mark.parametrize(("free", "expected"), [(1, ["H100", "H100", "L4"]), (0, [])])
def test_a_gang_reclaims_its_model_and_takes_others_only_where_they_are_free(free, expected):
    sim = with_models(lab({H100: 2}), H100=1, L4=1)
    sim.pods("cheap", 4 - free, gpu=1, node="L4-0", priority=-9, **GUEST)
    sim.pods("dear", 4, gpu=1, node="H100-0", **GUEST)
    members = {"gang": gang(task_group("all", 3, gpu=1, cpu=1)), "task_group": "all"}
    sim.settle().pods("a", 3, gpu=1, app="a", **members, **OWNER)
    assert models(sim.wait(200)) == expected
    assert [name.partition("-")[0] for name in sim.evicted] == ["dear"] * 2 * free


def test_the_quota_of_a_model_is_reclaimed_under_a_full_parent():
    parent = queue("p", queue("owner", guaranteed={H100: 4}), queue("guest"), max={H100: 4, L4: 0})
    sim = with_models(Lab(tree(parent)), H100=2, L4=1)
    sim.pod("guest", gpu=4, node="H100-1", grace=5, queue="root.p.guest")
    sim.settle().pod("a", gpu=2, queue="root.p.owner")
    assert (models(sim.wait(60)), sim.evicted) == (["H100"], ["guest"])


def stream(sim, claim, count):
    for number in range(count):
        sim.pod(f"first-{number}", claims=[claim], duration=100 + 10 * number)
    sim.wait(1)


def test_a_large_claim_is_not_starved_by_small_ones():
    sim = Lab().machines(1)
    stream(sim, asking(), 4)
    sim.pod("big", claims=[asking(4)])
    sim.wait(1).pods("small", 30, claims=[asking()], duration=100)
    assert "big" in sim.wait(260).placed()


def test_a_hold_keeps_the_very_devices_that_it_needs():
    sim = Lab()
    sim.nodes(1, cpu=64)
    sim.put(described("n1", model=["h100"] * 2 + ["l4"] * 6))
    stream(sim, H100_ONLY, 2)
    sim.job("big", 2, claims=[H100_ONLY]).wait(5).pods(
        "small", 30, claims=[H100_ONLY], duration=100
    )
    sim.pod("other", claims=[asking()])
    assert sim.wait(110).running() == {"big": 2, "other": 1}


def test_a_gang_is_promised_its_start_and_its_devices_are_lent_until_then():
    sim = Lab().machines(2)
    for name, limit in (("long", 5000), ("short", 1000)):
        sim.pod(name, claims=[asking(3)], limit=limit, duration=limit)
    start = sim.settle().now
    sim.job("a", 1, claims=[asking(4)]).wait(5)
    forecast = sim.explain("a-0").forecast
    assert (forecast.start - start, forecast.certainty) == (
        pytest.approx(1000, abs=31),
        Certainty.PROMISED,
    )
    sim.pods("quick", 2, claims=[asking()], limit=100, duration=100)
    assert sim.wait(5).running()["quick"] == 2
    sim.pods("endless", 2, claims=[asking()])
    assert sim.wait(1000).running() == {"long": 1, "endless": 1, "a": 1}


def test_a_higher_priority_gang_takes_over_held_devices():
    sim = Lab().machines(1)
    sim.pod("first", claims=[asking(2)], duration=100)
    sim.settle().job("low", 2, claims=[asking(2)]).wait(5)
    assert sim.job("high", 2, claims=[asking(2)], priority=9).wait(100).running() == {"high": 2}


@pytest.mark.parametrize(("memory", "wait"), [(None, 130), (80, None)])
def test_a_forecast_counts_devices_only_where_a_count_tells_the_truth(memory, wait):
    sim = Lab().machines(1, 2, memory=memory)
    sim.pods("a", 2, claims=[asking(memory=memory and 50)], limit=100)
    sim.settle().pod("b", claims=[asking(memory=memory and 50)])
    assert sim.wait(5).explain("b").expected_start == (wait and sim.now - 5 + wait)
