"""Which devices a claim gets, and what its pod is told if there are none."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from corral.engine.actions import BindPod, ReleaseClaim, SetStatus
from corral.model.cel import compile_selector
from corral.model.devices import (
    Capacity,
    DeviceClaim,
    DeviceClass,
    DeviceConstraint,
    DeviceSlice,
    TaintRule,
)
from corral.model.nodes import Taint, Toleration
from corral.model.selectors import Selector
from corral.model.values import FrozenMap
from tests.engine.devices.rig import (
    GPUS,
    Lab,
    allocation,
    described,
    device_class,
    has,
    networked,
    request,
    spec,
)
from tests.engine.hardware import DRIVER, asking, gpus


def test_each_device_goes_to_one_pod_and_then_to_the_next():
    sim = Lab().machines(2)
    sim.pods("a", 5, claims=[asking(2)])
    assert sim.settle().running() == {"a": 4}
    freed = sim.placed()["a-0"], sim.devices("a-0")
    sim.finish("a-0")
    assert (sim.settle().placed()["a-4"], sim.devices("a-4")) == freed


def test_a_selector_picks_devices_and_a_wait_names_it_with_the_count():
    sim = Lab()
    sim.nodes(1)
    sim.put(described("n1", model=["l4", "h100", "l4"]))
    sim.pod("found", claims=[spec(request("gpu", 1, has("model", "h100")))])
    sim.pod("absent", claims=[spec(request("big", 1, has("model", "b200")))])
    sim.pod("late", claims=[spec(request("gpu", 1, has("model", "h100")))])
    sim.wait(5)
    assert sim.devices("found") == ["gpu-1"]
    assert sim.why("absent") == (
        "Unschedulable: no node has the devices: request big needs 1, and class gpu has 3 devices, "
        f"of which selector `{has('model', 'b200')}` refuses 3"
    )
    assert "1 have too few free devices for request gpu" in sim.why("late")


@pytest.mark.parametrize("selector", [has("nonsense", 1), "1 + 1", "device.("])
def test_a_selector_that_fails_stops_only_its_own_pod(selector):
    sim = Lab().machines(1)
    sim.pod("bad", claims=[spec(request("odd", 1, selector))])
    sim.pod("good", claims=[asking()])
    assert sim.wait(5).running() == {"good": 1}
    assert f"in request odd, on 4 devices, selector `{selector}` fails" in sim.why("bad")


def test_a_slow_selector_is_spread_over_steps_while_others_start():
    sim = Lab()
    sim.nodes(20)
    sim.put(*(described(f"n{n + 1}", serial=range(8 * n, 8 * n + 8)) for n in range(20)))
    numbers = list(range(40))
    slow = f"{numbers}.all(a, {numbers}.all(b, a + b >= 0)) && {has('serial', 159)}"
    sim.settle().pod("slow", claims=[spec(request("gpu", 1, slow))])
    sim.pod("quick", claims=[asking()])
    while "quick" not in sim.placed():
        sim.step()
    assert "slow" not in sim.placed()
    assert (sim.settle().placed()["slow"], sim.devices("slow")) == ("n20", ["gpu-7"])


def test_what_is_missing_is_named_and_awaited():
    sim = Lab().machines(1)
    sim.pod("a", claims=["later"])
    assert sim.wait(5).why("a") == "Unschedulable: claim later does not exist"
    sim.claim("later", asking(device_class="tpu"))
    assert sim.wait(5).why("a") == "Unschedulable: device class tpu does not exist"
    assert sim.put(DeviceClass(name="tpu")).settle().running() == {"a": 1}


def test_the_moment_before_a_template_is_followed_is_not_reported():
    sim = Lab().machines(1)
    sim.api.delay = 0.5
    sim.pod("a", claims=[asking()])
    assert sim.wait(10).running() == {"a": 1}
    assert not sim.sent(SetStatus)
    sim.api.delay = None
    sim.pod("b", claims=[asking()])
    assert "has not been made from its template" in sim.wait(10).why("b")


def test_requests_that_compete_are_served_together():
    sim = Lab()
    sim.nodes(1)
    sim.put(described("n1", model=["h100", "l4"]))
    sim.pod("a", claims=[asking(), spec(request("gpu", 1, has("model", "h100")))])
    assert sorted(sim.settle().devices("a")) == ["gpu-0", "gpu-1"]


@pytest.mark.parametrize(("is_distinct", "expected"), [(False, [1, 2]), (True, [0, 1])])
def test_constraints(is_distinct, expected):
    sim = Lab()
    sim.nodes(1)
    sim.put(described("n1", numa=[True, 1, 1]))
    rule = DeviceConstraint(f"{DRIVER}/numa", is_distinct=is_distinct)
    sim.pod("a", claims=[spec(request("gpu", 2), constraints=(rule,))])
    assert sim.settle().devices("a") == [f"gpu-{number}" for number in expected]


def test_a_constraint_that_no_node_meets_is_named():
    sim = Lab()
    sim.nodes(1)
    sim.put(described("n1", numa=[0, 1]))
    sim.pod(
        "a", claims=[spec(request("gpu", 2), constraints=(DeviceConstraint(f"{DRIVER}/numa"),))]
    )
    assert f"meet the constraint on {DRIVER}/numa" in sim.wait(5).why("a")


def test_a_hopeless_puzzle_ends_and_delays_nobody():
    sim = Lab()
    sim.nodes(30, cpu=64)
    sim.put(*(described(f"n{n + 1}", lane=[*range(15)] * 3) for n in range(30)))
    rule = DeviceConstraint(f"{DRIVER}/lane", is_distinct=True)
    sim.pod("puzzle", claims=[spec(request("gpu", 16), constraints=(rule,))])
    sim.pod("plain", claims=[asking(16)])
    assert sim.wait(5).running() == {"plain": 1}


def test_all_takes_a_node_whose_devices_are_all_free():
    sim = Lab().machines(2)
    sim.pod("one", claims=[asking()])
    sim.settle().pods("all", 2, claims=[asking(None)])
    assert sim.settle().running() == {"one": 1, "all": 1}
    assert len(sim.devices("all-0")) == 4
    assert sim.used("root") == 5


def test_the_first_alternative_anywhere_goes_before_the_second():
    sim = Lab()
    sim.nodes(3, cpu=64)
    sim.put(described("n1", model=["l4"] * 4), described("n3", model=["h100"]))
    either = spec([request("gpu/big", 1, has("model", "h100")), request("gpu/small", 2)])
    sim.pods("a", 2, claims=[either])
    assert sim.settle().placed() == {"a-0": "n3", "a-1": "n1"}
    assert sim.used("root") == 3


def test_the_pods_of_a_shared_claim_share_its_node_and_pay_once():
    sim = Lab().machines(3).claim("shared", asking(2))
    sim.pods("a", 3, claims=["shared"])
    assert len(set(sim.settle().placed().values())) == 1
    assert (len(sim.stored("shared").consumers), sim.used("root")) == (3, 2)
    for name, used in (("a-0", 2), ("a-1", 2), ("a-2", 0)):
        sim.finish(name)
        assert sim.settle().used("root") == used
        sim.restart()
        assert sim.settle().used("root") == used


def test_admin_access_takes_nothing():
    sim = Lab().machines(1, 1)
    sim.pod("admin", claims=[asking(admin_access=True)])
    sim.settle().pod("user", claims=[asking()])
    sim.settle().pod("second", claims=[asking(None, admin_access=True)])
    assert len(sim.settle().placed()) == 3
    assert sim.used("root") == 1


def test_partitions_draw_on_their_pools_counters():
    sim = Lab()
    sim.nodes(1)
    plain = described("n1", size=["whole", "half", "half"])
    devices = tuple(
        replace(device, counters=FrozenMap({("card", "memory"): amount}))
        for device, amount in zip(plain.devices, (80, 40, 40), strict=True)
    )
    sim.put(replace(plain, devices=devices, counters=FrozenMap({("card", "memory"): 80})))
    sim.pod("half-0", claims=[spec(request("gpu", 1, has("size", "half")))])
    sim.settle().pod("whole", claims=[spec(request("gpu", 1, has("size", "whole")))])
    assert sim.settle().running() == {"half": 1}
    sim.finish("half-0")
    assert sim.settle().running() == {"whole": 1}


def test_taints_and_rules_keep_devices_from_those_who_do_not_tolerate_them():
    sim = Lab().machines(1, 2).put(TaintRule(name="r", taint=Taint("hot"), device="gpu-0"))
    sim.pods("a", 2, claims=[asking()])
    assert sim.settle().running() == {"a": 1}
    sim.pod("brave", claims=[asking(tolerations=(Toleration("hot", "Exists"),))])
    assert sim.settle().devices("brave") == ["gpu-0"]
    sim.finish("brave")
    sim.settle().api.remove(TaintRule, "r")
    assert sim.settle().running() == {"a": 2}


def test_shares_fill_one_device_before_the_next_and_count_as_parts():
    sim = Lab().machines(1, 2, memory=80)
    sim.pods("a", 3, claims=[asking(memory=20)])
    sim.settle().pod("whole", claims=[asking()])
    sim.settle().pods("b", 2, claims=[asking(memory=20)])
    assert sim.settle().running() == {"a": 3, "whole": 1, "b": 1}
    assert sim.used("root") == 2


@pytest.mark.parametrize(("devices", "given"), [(1, 1), (2, 2)])
def test_shares_of_one_device_make_up_a_count_if_there_are_no_others(devices, given):
    sim = Lab().machines(1, devices, memory=80)
    sim.pod("a", claims=[asking(2, memory=30)])
    grants = sim.settle().api.grants(sim.get("a"))
    assert (len(grants), len({grant.device for grant in grants})) == (2, given)
    sim.pod("b", claims=[asking(2, memory=30)])
    assert len(sim.settle().placed()) == devices


def test_all_leaves_out_a_device_that_is_shared_out():
    sim = Lab().machines(1, 3, memory=80)
    sim.pod("a", claims=[asking(memory=70)])
    sim.settle().pod("rest", claims=[asking(None, memory=20)])
    assert len(sim.settle().devices("rest")) == 2


@pytest.mark.parametrize(
    ("policy", "asked", "fit"),
    [
        ({"valid_values": (10, 40)}, 11, 2),
        ({"valid_values": (10, 40)}, 41, 0),
        ({"least": 10, "step": 15}, 11, 3),
        ({"least": 10, "most": 20}, 21, 0),
        ({"default": 16}, None, 5),
    ],
)
def test_a_share_is_rounded_up_by_the_devices_policy(policy, asked, fit):
    sim = Lab().machines(1, 1, is_shareable=True, capacity=FrozenMap(memory=Capacity(80, **policy)))
    sim.pods("a", 9, claims=[asking(memory=asked)])
    assert len(sim.settle().placed()) == fit


def test_devices_of_the_network_serve_the_nodes_that_reach_them():
    sim = Lab()
    sim.node("n1")
    sim.node("n2", labels={"rack": "b"})
    sim.put(networked(2, reach=(Selector.of({"rack": "b"}),)))
    sim.pods("a", 3, claims=[asking()])
    assert sim.settle().placed() == {"a-0": "n2", "a-1": "n2"}
    assert sim.view.nodes.capacity[GPUS] == 2000
    sim.finish("a-0")
    assert sim.settle().placed() == {"a-1": "n2", "a-2": "n2"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"slice_count": 2, "needs_whole_pool": True}, "is incomplete, with 1 of 2 slices"),
        ({"flaw": "spec.devices[0] is odd"}, "cannot be read: spec.devices[0] is odd"),
        ({"devices": gpus("n1", 1).devices * 2}, "lists device gpu-0 twice"),
    ],
)
def test_a_bad_pool_affects_only_its_node(change, words):
    sim = Lab().machines(2, 1).put(replace(gpus("n1", 1), **change))
    sim.pods("a", 2, claims=[asking()])
    assert sim.wait(5).placed() == {"a-0": "n2"}
    assert f"pool {DRIVER}/n1, which {words}" in sim.why("a-1")
    assert sim.put(gpus("n1", 1)).settle().running() == {"a": 2}


def test_before_1_35_an_incomplete_pool_refuses_only_all():
    sim = Lab().machines(1).put(replace(gpus("n1", 4), slice_count=2))
    sim.pod("all", claims=[asking(None)])
    sim.wait(5).pod("one", claims=[asking()])
    assert f"while pool {DRIVER}/n1 is incomplete" in sim.why("all")
    assert sim.settle().running() == {"one": 1}


def test_only_a_pools_newest_generation_counts_and_use_outlives_a_slice():
    sim = Lab().machines(1, 2)
    sim.pod("a", claims=[asking()])
    sim.settle().api.remove(DeviceSlice, "n1-gpus")
    sim.settle().put(gpus("n1", 4), replace(gpus("n1", 2), name="new", generation=1))
    sim.pods("b", 2, claims=[asking()])
    assert sim.settle().running() == {"a": 1, "b": 1}


def test_pools_can_be_republished_for_ever():
    sim = Lab().machines(1)
    sim.pod("a", claims=[asking(3)])
    for round_ in range(150):
        sim.put(described("n1", round=[round_] * 4)).settle()
    sim.pods("b", 2, claims=[asking()])
    assert sim.settle().running() == {"a": 1, "b": 1}
    assert len(sim.core.devices.table.slots) < 300


def test_another_schedulers_allocation_counts_with_or_without_a_pod():
    sim = Lab().machines(1, 2).claim("theirs", asking(), allocation=allocation("n1", "gpu-0"))
    sim.pods("a", 2, claims=[asking()])
    assert sim.wait(100).running() == {"a": 1}
    sim.api.delete_claim("team/theirs")
    assert sim.settle().running() == {"a": 2}


def test_an_extended_resource_gets_a_claim_only_where_no_plugin_offers_it():
    sim = Lab().put(device_class("nvidia", "gpu", extended_resource="nvidia.com/gpu"))
    sim.node("plugin", gpu=1)
    sim.node("driver")
    sim.put(described("driver", kind=["gpu", "gpu", "mig"]))
    sim.pods("a", 4, gpu=1)
    assert sorted(sim.settle().placed().values()) == ["driver", "driver", "plugin"]
    assert sim.allocated() == 2
    sim.restart()
    sim.finish(*(name for name, node in sim.placed().items() if node == "driver"))
    assert sim.settle().placed()["a-3"] == "driver"
    assert sim.view.root.used["nvidia.com/gpu"] == 2


@pytest.mark.parametrize("has_lost_its_finalizer", [False, True])
def test_no_pod_is_bound_with_an_extended_claim_that_is_being_given_back(has_lost_its_finalizer):
    sim = Lab().put(device_class("nvidia", "gpu", extended_resource="nvidia.com/gpu"))
    sim.node("driver", cpu=1)
    sim.put(described("driver", kind=["gpu"]))
    sim.intercept = lambda write: "hold" if isinstance(write, BindPod | ReleaseClaim) else None
    sim.pod("a", gpu=1)
    sim.wait(1).pod("other", foreign=True, node="driver")
    sim.restart()
    sim.wait(5)
    [release] = sim.held
    if has_lost_its_finalizer:
        [claim] = sim.cluster.devices.all(DeviceClaim)
        sim.put(replace(claim, is_protected=False))
    sim.intercept = lambda write: None
    sim.settle().finish("other")
    assert not sim.wait(1).placed()

    sim.cluster.devices.remove(DeviceClaim, release.claim.key)
    assert (sim.wait(60).placed(), len(sim.devices("a"))) == ({"a": "driver"}, 1)


def test_a_class_can_be_asked_for_by_its_own_resource_name():
    sim = Lab().machines(1)
    sim.pod("a", resources={GPUS: 2}, claims=[asking()])
    sim.pod("b", resources={GPUS: 2})
    assert sim.settle().running() == {"a": 1}
    assert (len(sim.devices("a")), sim.used("root")) == (3, 3)


def test_the_view_shows_each_device_with_its_users():
    sim = Lab().machines(1, 2, memory=80).claim("shared", asking(memory=20))
    sim.pods("a", 2, claims=["shared"])
    sim.pod("b", claims=[asking(memory=40)])
    first, second = sim.settle().view.devices_on(sim.view.nodes.hosts["n1"])
    assert (first.id, first.used, second.used) == (f"{DRIVER}/n1/gpu-0", 750, 0)
    assert sorted((it.share, it.pods) for it in first.users) == [
        (250, ["team/a-0", "team/a-1"]),
        (500, ["team/b"]),
    ]


@pytest.mark.parametrize("by", [{"device_class": "old"}, {"selectors": (has("kind", "old"),)}])
def test_a_rule_can_pick_its_devices_by_class_or_by_selector(by):
    sim = Lab().put(
        described("n1", kind=["old", "new"]), TaintRule(name="r", taint=Taint("x"), **by)
    )
    sim.nodes(1)
    sim.settle().put(device_class("old", "old")).pods("a", 2, claims=[asking()])
    assert (sim.settle().running(), sim.devices("a-0")) == ({"a": 1}, ["gpu-1"])


def test_a_request_with_many_long_selectors_is_compiled_over_many_steps():
    sim = Lab().machines(1)
    texts = [f"device.driver != '{f'spread {number} ' * 600}'" for number in range(8)]
    sim.settle().pod("a", claims=[spec(request("gpu", 1, *texts))])
    compile_selector.cache_clear()
    compiled = [0]
    while not sim.placed():
        sim.step()
        compiled.append(compile_selector.cache_info().misses)
    assert max(after - before for before, after in pairwise(compiled)) == 1


def test_a_node_that_comes_after_its_slice_wakes_the_pods():
    sim = Lab().put(gpus("n2", 3))
    sim.nodes(1)
    sim.job("gang", 2, claims=[asking()]).pod("a", claims=[asking()])
    assert not sim.wait(600).placed()
    sim.node("n2")
    assert sim.settle().running() == {"gang": 2, "a": 1}


@pytest.mark.parametrize(("labels", "started"), [({}, 0), ({"zone": "a"}, 1)])
def test_a_label_that_brings_a_device_within_reach_wakes_the_pods(labels, started):
    sim = Lab().put(networked(1, reach=(Selector.of({"zone": "a"}),))).claim("one", asking())
    sim.node("small", cpu=1, labels=labels)
    sim.node("large")
    sim.pods("a", 2, claims=["one"])
    assert len(sim.wait(600).placed()) == started
    sim.node("large", labels={"zone": "a"})
    assert sim.settle().running() == {"a": 2}


def test_cordoning_the_node_on_which_a_selector_fails_wakes_its_pod():
    sim = Lab().put(described("n1", model=["L4"]), gpus("n2", 1))
    sim.nodes(2)
    sim.pod("a", claims=[spec(request("gpu", 1, has("model", "L4")))])
    assert not sim.wait(600).placed()
    sim.node("n2", cordoned=True)
    assert sim.settle().placed() == {"a": "n1"}


def test_a_wait_names_the_selector_that_keeps_a_pod_from_free_devices():
    sim = Lab().put(described("n1", model=["H100"]), described("n2", model=["L4"] * 3))
    sim.nodes(2)
    sim.pods("a", 2, claims=[spec(request("gpu", 1, has("model", "H100")))])
    refusal = f"match request gpu (selector `{has('model', 'H100')}` refuses 3 devices)"
    assert refusal in sim.wait(5).why("a-1")
