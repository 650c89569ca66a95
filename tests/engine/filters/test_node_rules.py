"""The filters that judge each node on its own."""

import pytest
from msgspec.structs import replace

from corral.model.constraints import UNCONSTRAINED, Constraints
from corral.model.nodes import Taint, Toleration
from corral.model.selectors import NODE_NAME, NOTHING
from tests.engine.filters.rules import judge, listening, on_nodes, resident, where, zoned
from tests.engine.harness import Harness, selecting
from tests.support import manifests
from tests.support.decoding import decode_pod

ML = "1 have untolerated taint dedicated=ml:NoSchedule"


@pytest.mark.parametrize(
    ("asked", "allowed", "reasons"),
    [
        ({"cpu": 4}, "plain", "2 have insufficient cpu; 1 have insufficient pods"),
        ({"cpu": "4001m"}, "", "3 have insufficient cpu; 1 have insufficient pods"),
        ({"cpu": 0}, "gpu overcommitted plain", "1 have insufficient pods"),
        (
            {"cpu": 0, "gpu": 1},
            "gpu",
            "3 have insufficient nvidia.com/gpu; 1 have insufficient pods",
        ),
    ],
)
def test_resources(asked, allowed, reasons):
    harness = Harness()
    harness.node("plain")
    harness.node("gpu", cpu=2, gpu=1)
    harness.node("overcommitted", cpu=1)
    harness.node("slotless", cpu=8, pods=1)
    resident(harness, "overcommitted", cpu=2)
    resident(harness, "slotless")
    assert judge(harness, UNCONSTRAINED, **asked) == (allowed, reasons)


@pytest.mark.parametrize(
    ("effect", "toleration", "reasons"),
    [
        ("NoSchedule", None, ML),
        ("NoExecute", None, "1 have untolerated taint dedicated=ml:NoExecute"),
        ("PreferNoSchedule", None, ""),
        ("NoSchedule", Toleration("dedicated", "Equal", "ml"), ""),
        ("NoSchedule", Toleration("dedicated", "Equal", "etl"), ML),
        ("NoSchedule", Toleration("dedicated"), ML),
        ("NoSchedule", Toleration("dedicated", "Exists"), ""),
        ("NoSchedule", Toleration("dedicated", "Exists", "", "NoExecute"), ML),
        ("NoSchedule", Toleration("other", "Exists"), ML),
        ("NoExecute", Toleration("", "Exists"), ""),
    ],
)
def test_taints(effect, toleration, reasons):
    harness = Harness()
    harness.node("n", taints=(Taint("dedicated", "ml", effect),))
    rules = on_nodes(tolerations=(toleration,) if toleration else ())
    assert judge(harness, rules) == ("" if reasons else "n", reasons)


@pytest.mark.parametrize(
    ("toleration", "verdict"),
    [
        (Toleration("other", "Exists"), ("", "1 are cordoned")),
        (Toleration("", "Exists", "", "NoExecute"), ("", "1 are cordoned")),
        (Toleration("node.kubernetes.io/unschedulable", "Exists"), ("n", "")),
    ],
)
def test_a_cordon_acts_as_a_taint_that_the_node_need_not_carry(toleration, verdict):
    harness = Harness()
    harness.node("n", cordoned=True)
    assert judge(harness, on_nodes(tolerations=(toleration,))) == verdict


@pytest.mark.parametrize(
    ("terms", "allowed", "reasons"),
    [
        ([where("cores", "In", "8", "16")], "big small", "2 # cores In (8, 16)"),
        ([where("cores", "NotIn", "8")], "bare big odd", "1 # cores NotIn (8)"),
        ([where("cores", "Exists")], "big odd small", "1 # cores Exists"),
        ([where("cores", "DoesNotExist")], "bare", "3 # cores DoesNotExist"),
        ([where("cores", "Gt", "8")], "big", "3 # cores Gt (8)"),
        ([where("cores", "Lt", "16")], "small", "3 # cores Lt (16)"),
        ([where(NODE_NAME, "In", "odd")], "odd", "3 # metadata.name=odd"),
        ([NOTHING], "", "4 # nothing"),
        ([NOTHING, where("cores", "In", "8")], "small", "3 # nothing or cores=8"),
    ],
)
def test_node_affinity(terms, allowed, reasons):
    harness = Harness()
    harness.node("bare")
    for name, cores in {"small": "8", "big": "16", "odd": "1_0"}.items():
        harness.node(name, labels={"cores": cores})
    verdict = allowed, reasons.replace("#", "do not match node affinity")
    assert judge(harness, on_nodes(affinity=tuple(terms))) == verdict


def test_the_node_selector_and_node_affinity_must_both_hold():
    rules = on_nodes(selector=where("zone", "In", "a"), affinity=(where("host", "NotIn", "a1"),))
    assert judge(zoned(), rules) == (
        "a2",
        "2 do not match node selector zone=a; 1 do not match node affinity host NotIn (a1)",
    )


def test_an_empty_value_does_not_select_a_node_without_the_label():
    harness = zoned()
    harness.node("blank", labels={"zone": ""})
    assert judge(harness, selecting(zone="")) == ("blank", "4 do not match node selector zone=")


@pytest.mark.parametrize(
    ("held", "wanted", "clash"),
    [
        ((80,), (80,), True),
        ((80,), (81,), False),
        ((80, "UDP"), (80,), False),
        ((80, "TCP", "127.0.0.1"), (80,), True),
        ((80,), (80, "TCP", "127.0.0.1"), True),
        ((80, "TCP", "127.0.0.1"), (80, "TCP", "127.0.0.1"), True),
        ((80, "TCP", "127.0.0.1"), (80, "TCP", "127.0.0.2"), False),
        ((80, "TCP", "::"), (80, "TCP", "127.0.0.1"), False),
    ],
)
def test_host_ports(held, wanted, clash):
    harness = zoned()
    resident(harness, "a1", constraints=listening(*held))
    expected = ("a2 b1 x", "1 have host port TCP:80 in use") if clash else ("a1 a2 b1 x", "")
    assert judge(harness, listening(*wanted)) == expected


def test_the_condition_counts_each_node_under_the_first_filter_to_reject_it():
    harness = zoned()
    harness.node("a1", labels={"zone": "a"}, cordoned=True, cpu=1)
    harness.node("x", taints=(Taint("dedicated", "ml"),))
    harness.pod("train", cpu=5, constraints=selecting(zone="a"))
    assert (
        harness.settle()
        .why("train")
        .startswith(
            f"Unschedulable: 0 of 4 nodes are available: 1 are cordoned; {ML}; "
            "1 do not match node selector zone=a; 1 have insufficient cpu"
        )
    )


def test_a_pod_that_cannot_be_read_waits_and_holds_up_no_other():
    constraints = decode_pod(manifests.pod("train", resourceClaims="gpu")).constraints
    harness = zoned()
    harness.pod("train", app="job", constraints=constraints)
    harness.pod("report", app="job", constraints=Constraints())
    assert list(harness.wait(3600).placed()) == ["report"]
    assert harness.why("train") == (
        "SchedulingSkipped: the pod cannot be read: spec.resourceClaims: expected array, got str"
    )


def test_a_pod_waits_for_a_node_that_declares_its_features():
    def declare(name, *features):
        harness.cluster.put_node(replace(harness.cluster.nodes[name], features=frozenset(features)))

    harness, needs = Harness(), on_nodes(features=("A", "B"))
    harness.nodes(3)
    declare("n1", "A")
    harness.pod("p", constraints=needs)
    assert "do not declare feature B" in harness.wait(5).why("p")
    declare("n2", "A", "B", "C")
    assert harness.settle().placed() == {"p": "n2"}
    assert judge(harness, needs)[0] == "n2"
