import json

import pytest
from structlog.testing import capture_logs

from corral.kube import decode
from corral.model.gangs import PodGroup
from corral.model.nodes import Node, Taint
from corral.model.selectors import EVERYTHING, NOTHING, Selector
from tests.support import dialects as d
from tests.support.manifests import YUNIKORN as Y


def wire(shape, metadata=None, **fields):
    manifest = {"metadata": {"name": "x", **(metadata or {})}, **fields}
    return decode.parse(shape, json.dumps(manifest).encode())


def namespace(annotations):
    metadata = {"annotations": {Y + key: value for key, value in annotations.items()}}
    return decode.decode_namespace(wire(decode.WireObject, metadata))


def test_node():
    taint = {"key": "spot", "effect": "NoExecute", "timeAdded": None}
    status = {"capacity": {"cpu": "8"}, "allocatable": {"cpu": "7500m", "hugepages-1Gi": "0"}}
    spec = {"unschedulable": True, "taints": [taint]}
    found = wire(decode.WireNode, {"labels": {"zone": "a"}}, spec=spec, status=status)
    assert decode.decode_node(found) == Node(
        name="x",
        allocatable={"cpu": 7500},
        labels={"zone": "a"},
        taints=(Taint("spot", "", "NoExecute"),),
        cordoned=True,
    )


@pytest.mark.parametrize("declared", [None, ["A", "B"]])
def test_a_nodes_declared_features(declared):
    found = decode.decode_node(wire(decode.WireNode, status={"declaredFeatures": declared}))
    assert found.features == set(declared or ())


def test_a_node_manifest_may_give_only_capacity_or_nothing():
    found = decode.decode_node(wire(decode.WireNode, status={"capacity": {"cpu": 8}}))
    assert found.allocatable == {"cpu": 8000}
    assert decode.decode_node(wire(decode.WireNode, status=None)).allocatable == {}


@pytest.mark.parametrize(
    ("text", "limits"),
    [
        ('{"cpu":"12","memory":"1Ki"}', {"cpu": 12_000, "memory": 1024}),
        ('{"cpu":1.5}', {"cpu": 1500}),
        ('{"vcore":"2000"}', {"cpu": 2000}),
        ('{"cpu":"1","a.io/gpu":"0"}', {"cpu": 1000, "a.io/gpu": 0}),
        ('{"cpu":"0"}', None),
        ('{"cpu":"1","memory":"-1"}', None),
        ('{"cpu":"1","memory":"8GB"}', None),
        ("{}", None),
        ("cpu: 1", None),
    ],
)
def test_namespace_limits(text, limits):
    with capture_logs() as logs:
        found = namespace(
            {"namespace.quota": text, "namespace.guaranteed": text, "namespace.max.cpu": "99"}
        )
    assert found.quota == found.guaranteed == limits
    assert [entry["namespace"] for entry in logs] == ([] if limits else ["x", "x"])
    assert list(found.flaws) == ([] if limits else ["quota", "guaranteed"])


def test_a_mistyped_resource_is_a_flaw_and_the_other_limits_hold():
    found = namespace({"namespace.quota": '{"cpus": 2, "memory": "1Ki"}'})
    assert found.quota["memory"] == 1024
    assert found.flaws == {"quota": f"{Y}namespace.quota: no pod can request 'cpus'"}


def test_the_other_namespace_annotations():
    found = namespace({"namespace.max.cpu": "2", "namespace.maxApps": "3", "parentqueue": "root.a"})
    assert (found.quota, found.max_applications, found.parent_queue) == ({"cpu": 2000}, 3, "root.a")
    found = namespace({"namespace.max.memory": "lots", "namespace.maxApps": "0"})
    assert (found.quota, found.guaranteed, found.max_applications) == (None, None, None)


@pytest.mark.parametrize(("text", "allowed"), [("false", False), ("False", True), ("", True)])
def test_priority_class(text, allowed):
    found = wire(decode.WireObject, {"annotations": {Y + "allow-preemption": text}})
    assert decode.decode_priority_class(found).allow_preemption is allowed


@pytest.mark.parametrize(
    ("written", "selector"),
    [
        (None, NOTHING),
        ({}, EVERYTHING),
        ({"matchLabels": {"a": "1"}}, Selector.of({"a": "1"})),
        ({"matchExpressions": [{"key": "a", "operator": "Like"}]}, NOTHING),
    ],
)
def test_a_budgets_selector(written, selector):
    found = wire(decode.WireBudget, spec={"selector": written})
    assert decode.decode_budget(found).selector == selector


@pytest.mark.parametrize(("observed", "allowed"), [(2, 3), (1, 0)])
def test_a_stale_budget_allows_nothing(observed, allowed):
    status = {"observedGeneration": observed, "disruptionsAllowed": 3, "disruptedPods": {"p": "t"}}
    budget = decode.decode_budget(wire(decode.WireBudget, {"generation": 2}, status=status))
    assert (budget.allowed, budget.disrupted) == (allowed, {"p"})


def test_pod_group():
    spec = {"minMember": 4, "minResources": {"cpu": 2}, "scheduleTimeoutSeconds": 10}
    assert d.decode_group(d.pod_group("x", 4, **spec)) == PodGroup(
        namespace="default", name="x", min_member=4, min_resources={"cpu": 2000}, timeout=10
    )
    assert d.decode_group(d.pod_group("x", 4)).timeout is None
