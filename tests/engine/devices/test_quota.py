"""Devices count in every limit, by class and by GPU model."""

import pytest

from corral.engine.views import Cause
from corral.model.devices import DeviceClass
from corral.model.quantity import DEVICE_CLASS
from tests.engine.devices.rig import (
    GPUS,
    MODEL_LABEL,
    Lab,
    described,
    device_class,
    networked,
    request,
    spec,
)
from tests.engine.hardware import asking
from tests.engine.harness import gang, queue, selecting, task_group, tree

H100, L4 = "gpu.corral.io/H100", "gpu.corral.io/L4"
TEAM = {"queue": "root.team"}


def capped(most, **options):
    return Lab(tree(queue("team", max=most), queue("other")), **options)


def with_models(sim, **counts):
    for model, count in counts.items():
        for number in range(count):
            sim.node(f"{model}-{number}", cpu=64, gpu=4, labels={MODEL_LABEL: model})
    return sim


def models(sim, prefix="a"):
    return sorted(node.split("-")[0] for it, node in sim.placed().items() if it.startswith(prefix))


@pytest.mark.parametrize(
    ("claim", "fit"),
    [
        (asking(), 6),
        (asking(2), 3),
        (asking(None), 1),
        (spec([request("a/b", 4), request("a/c")]), 3),
    ],
)
def test_a_maximum_counts_the_devices_that_a_claim_gets(claim, fit):
    sim = capped({GPUS: 6}).machines(4)
    sim.pods("a", 8, claims=[claim], **TEAM)
    assert len(sim.wait(5).placed()) == fit
    assert sim.why("a-7").startswith("SchedulingSkipped") or sim.used("root.team") < 6
    sim.restart()
    sim.finish("a-0")
    assert 0 < sim.wait(5).used("root.team") <= 6
    assert "a-7" not in sim.placed()


def test_shares_and_devices_of_the_network_count_too():
    shares = capped({GPUS: 1}).machines(2, memory=80)
    shares.pods("a", 6, claims=[asking(memory=20)], **TEAM)
    assert shares.settle().running() == {"a": 4}
    remote = capped({GPUS: 2}).put(networked(4))
    remote.nodes(2)
    remote.pods("a", 3, claims=[asking()], **TEAM)
    assert remote.wait(5).running() == {"a": 2}
    assert remote.explain("a-2").cause is Cause.QUOTA
    remote.finish("a-0")
    assert "a-2" in remote.settle().placed()


def test_a_shared_claim_needs_quota_once():
    sim = capped({GPUS: 2}).machines(2).claim("one", asking(2)).claim("two", asking(2))
    sim.pods("a", 3, claims=["one"], **TEAM)
    sim.settle().pods("b", 2, claims=["two"], **TEAM)
    assert sim.settle().running() == {"a": 3}
    sim.finish("a-0", "a-1")
    assert sim.settle().running() == {"a": 1}
    sim.finish("a-2")
    assert sim.settle().running() == {"b": 2}


def test_a_users_limit_counts_devices():
    limits = [{"limit": "each", "users": ["*"], "maxresources": {GPUS: 2}}]
    sim = Lab(tree(queue("team", limits=limits))).machines(2)
    sim.pods("ada", 3, claims=[asking()], **TEAM)
    sim.pods("bob", 3, claims=[asking()], user="bob", **TEAM)
    assert sim.settle().running() == {"ada": 2, "bob": 2}


def test_fair_share_counts_devices():
    sim = capped({}).machines(2)
    sim.pods("wide", 8, claims=[asking(2)], **TEAM)
    sim.pods("narrow", 8, claims=[asking()], queue="root.other")
    assert sim.settle().running() == {"wide": 2, "narrow": 4}


def test_an_alternative_without_quota_is_passed_over():
    big = "deviceclass.resource.kubernetes.io/big"
    sim = capped({big: 1}).put(device_class("big", "big"), device_class("small", "small"))
    sim.nodes(1)
    sim.put(described("n1", kind=["big", "big", "small"]))
    either = spec([request(f"gpu/{it}", device_class=it) for it in ("big", "small")])
    sim.pods("a", 3, claims=[either], **TEAM)
    assert (sim.settle().devices("a-0"), sim.devices("a-1")) == (["gpu-0"], ["gpu-2"])
    sim.finish("a-0")
    assert sim.settle().devices("a-2") == ["gpu-0"]


def test_a_claim_is_no_way_round_the_quota_of_the_resource_that_its_class_backs():
    sim = capped({"nvidia.com/gpu": 2})
    sim.put(device_class("nvidia", "gpu", extended_resource="nvidia.com/gpu")).nodes(1)
    sim.put(described("n1", kind=["gpu"] * 4)).pod("plain", gpu=1, **TEAM)
    sim.settle().pods("a", 2, claims=[asking(device_class="nvidia")], **TEAM)
    assert sim.settle().running() == {"plain": 1, "a": 1}


def test_a_pod_goes_to_the_model_for_which_its_queue_has_quota():
    sim = with_models(capped({H100: 2, L4: 3}), H100=2, L4=2)
    sim.pods("a", 7, gpu=1, **TEAM)
    assert models(sim.wait(5)) == ["H100"] * 2 + ["L4"] * 3
    assert sim.why("a-6").startswith("SchedulingSkipped: queue root.team has no gpu.corral.io/")
    sim.restart()
    sim.finish(next(name for name, node in sim.placed().items() if node.startswith("L4")))
    assert models(sim.wait(5)) == ["H100"] * 2 + ["L4"] * 3
    assert (sim.used("root.team", H100), sim.used("root.team", L4)) == (2, 3)


def test_a_pod_that_is_short_of_room_in_one_model_and_of_quota_in_the_other_waits_for_either():
    for freed, model in (("b-0", "L4"), ("mine", "H100")):
        sim = with_models(capped({H100: 4}), H100=2, L4=1)
        sim.pod("mine", gpu=4, node="H100-0", **TEAM)
        sim.pods("b", 1, gpu=4, node="L4-0", queue="root.other")
        sim.pod("a", gpu=2, **TEAM)
        why = sim.wait(5).why("a")
        assert f"would take queue root.team past its maximum of 4 {H100}" in why
        sim.finish(freed)
        assert models(sim.settle()) == [model]


@pytest.mark.parametrize(("size", "expected"), [(3, ["H100", "L4", "L4"]), (4, [])])
def test_a_gang_mixes_models_within_each_quota(size, expected):
    sim = with_models(capped({H100: 4, L4: 8}), H100=3, L4=3).job("a", size, gpu=4, **TEAM)
    assert models(sim.wait(5)) == expected


def test_placeholders_count_under_their_model():
    sim = with_models(capped({H100: 4}), H100=3, L4=1)
    sim.pod(
        "a", gpu=4, app="a", gang=gang(task_group("all", 2, gpu=4, cpu=1)), task_group="all", **TEAM
    )
    assert (sim.wait(5).used("root.team", H100), sim.used("root.team", L4)) == (4, 4)


def test_a_gang_collects_the_quota_of_its_model_ahead_of_small_pods():
    sim = with_models(capped({H100: 8}), H100=4)
    for number in range(8):
        sim.pod(f"first-{number}", gpu=1, duration=100 + 10 * number, **TEAM)
    sim.wait(1).job("a", 2, gpu=4, **TEAM).wait(5).pods("small", 40, gpu=1, duration=100, **TEAM)
    assert sim.wait(180).running() == {"a": 2}


def test_a_new_label_or_setting_moves_the_charge():
    sim = with_models(capped({}), H100=1)
    sim.pod("a", gpu=2, **TEAM)
    sim.settle().node("H100-0", cpu=64, gpu=4, labels={MODEL_LABEL: "L4", "chip": "H100"})
    assert (sim.settle().used("root", H100), sim.used("root", L4)) == (0, 2)
    sim.configure(tree(queue("team")), gpu_model_label="chip")
    assert (sim.settle().used("root", H100), sim.used("root", L4)) == (2, 0)


def test_claims_count_under_the_model_of_their_node():
    sim = capped({H100: 3}, gpu_resources=(GPUS,)).machines(1)
    sim.node("n1", labels={MODEL_LABEL: "H100"})
    sim.pods("a", 2, claims=[asking(2)], constraints=selecting(host="n1"), **TEAM)
    assert sim.wait(5).running() == {"a": 1}
    assert f"may use 3 {H100} and uses 2" in sim.explain("a-1").summary


def test_a_gang_of_shares_holds_only_its_part_of_a_models_quota():
    sim = capped({H100: 2}, gpu_resources=(GPUS,)).machines(1, memory=80)
    sim.node("n1", cpu=4, labels={MODEL_LABEL: "H100"})
    sim.pod("first", cpu=2, queue="root.other")
    sim.settle().job("a", 2, cpu=2, claims=[asking(memory=20)], **TEAM).wait(5)
    assert sim.view.queues["root.team"].held[H100] == 500


def test_shares_are_no_way_round_the_quota_of_the_resource_that_their_class_backs():
    sim = capped({"nvidia.com/gpu": 2}).machines(1, memory=80)
    sim.put(DeviceClass(name="gpu", extended_resource="nvidia.com/gpu"))
    sim.pods("a", 4, claims=[asking(memory=79)], **TEAM)
    assert sim.settle().running() == {"a": 2}


def test_running_claims_are_billed_anew_when_their_class_backs_another_resource():
    sim = capped({"nvidia.com/gpu": 2}).machines(1, memory=80)
    sim.pods("a", 2, claims=[asking(memory=79)], **TEAM)
    sim.settle().put(DeviceClass(name="gpu", extended_resource="nvidia.com/gpu"))
    sim.settle().pods("b", 1, claims=[asking(memory=79)], **TEAM)
    assert sim.settle().running() == {"a": 2}
    assert sim.put(DeviceClass(name="gpu")).settle().running() == {"a": 2, "b": 1}


@pytest.mark.parametrize(
    ("asked", "count"),
    [
        ({"claims": [asking(2, device_class="big"), asking(1, device_class="small")]}, 3),
        ({"claims": [asking(1, device_class="small")], "gpu": 2}, 3),
        ({"claims": [asking(2, device_class="big")]}, 2),
        ({"gpu": 2}, 2),
    ],
)
def test_a_model_counts_each_gpu_once_by_whatever_names_it_is_asked_for(asked, count):
    names = ("nvidia.com/gpu", DEVICE_CLASS + "big", DEVICE_CLASS + "small")
    sim = capped({}, gpu_resources=names).put(described("n1", kind=["big", "big", "small"]))
    sim.put(device_class("big", "big", extended_resource=names[0]), device_class("small", "small"))
    sim.node("n1", labels={MODEL_LABEL: "H100"})
    sim.pod("a", **asked, **TEAM)
    assert sim.settle().used("root.team", H100) == count


def test_a_label_that_lets_a_pod_onto_another_model_wakes_it():
    sim = with_models(capped({H100: 0}), L4=1)
    sim.node("H100-0", gpu=4, labels={MODEL_LABEL: "H100", "pool": "x"})
    sim.pod("a", gpu=1, constraints=selecting(pool="x"), **TEAM)
    sim.wait(600).node("L4-0", cpu=64, gpu=4, labels={MODEL_LABEL: "L4", "pool": "x"})
    assert models(sim.settle()) == ["L4"]
