"""What one object may ask, and what is left of its odd resources when it has gone."""

import gc
import json
from types import FunctionType, ModuleType

import pytest
from msgspec.structs import replace

from corral.engine.actions import CreatePlaceholder
from tests.engine.harness import Harness, amounts, queue, tree
from tests.support import manifests
from tests.support.decoding import decode_pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def repelling(count, operator="In"):
    values = {"values": ["x"]} if operator == "In" else {}
    selectors = [
        {"matchExpressions": [{"key": f"k{n}", "operator": operator, **values}]}
        for n in range(count)
    ]
    terms = [{"topologyKey": "host", "labelSelector": each} for each in selectors]
    return {"affinity": {"podAntiAffinity": {REQUIRED: terms}}}


def avoiding(count):
    term = {
        "matchExpressions": [{"key": f"k{n}", "operator": "DoesNotExist"} for n in range(count)]
    }
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}


def odd(count):
    return {f"odd.example/r{n}": "1" for n in range(count)}


def declaring(*groups):
    groups = [
        {"name": f"g{n}", "minMember": 1, "minResource": {}, **each}
        for n, each in enumerate(groups)
    ]
    values = {"task-groups": json.dumps(groups), "task-group-name": "g0"}
    return {"annotations": {manifests.YUNIKORN + key: text for key, text in values.items()}}


def submit(sim, name, **fields):
    pod = decode_pod(manifests.pod(name, app=name, **fields))
    sim.cluster.create(replace(pod, created=sim.now))


@pytest.mark.parametrize(
    ("fields", "limit", "things"),
    [
        (repelling, 64, "affinity and spread terms"),
        (
            lambda count: repelling(count, "Exists"),
            8,
            "affinity and spread terms that name no label's value",
        ),
        (avoiding, 1000, "requirements on nodes"),
        (lambda count: {"resources": odd(count - 2)}, 64, "distinct resources"),
    ],
)
def test_a_pod_runs_at_a_limit_and_waits_beyond_it(fields, limit, things):
    sim = Harness()
    sim.node("n1", **odd(70))
    submit(sim, "at", **fields(limit))
    submit(sim, "beyond", **fields(limit + 1))

    assert list(sim.settle().placed()) == ["at"]
    assert sim.why("beyond") == (
        f"SchedulingSkipped: the pod has {limit + 1} {things}, and the limit is {limit}"
    )


@pytest.mark.parametrize(
    ("groups", "excess"),
    [
        ([{}] * 257, "257 task groups, and the limit is 256"),
        (
            [{"minMember": 5001, **repelling(10)}] * 2,
            "100020 affinity and spread terms over all its members, and the limit is 100000",
        ),
        ([{}, repelling(65)], "65 affinity and spread terms, and the limit is 64"),
        (
            [{"minResource": {name: 1}} for name in odd(64)],
            "65 distinct resources, and the limit is 64",
        ),
    ],
)
def test_a_gang_beyond_a_limit_is_rejected_at_once(groups, excess):
    sim = Harness()
    sim.node("n1")
    submit(sim, "gang", **declaring(*groups))
    sim.pod("bystander")

    assert list(sim.settle().placed()) == ["bystander"]
    assert sim.failure("gang").endswith(f"its gang has {excess}")
    assert not sim.sent(CreatePlaceholder)


def odd_keys(root):
    """Find the odd resources that are a key of any dict that `root` can reach."""
    seen, stack, found = set(), [root], set()
    while stack:
        item = stack.pop()
        if id(item) not in seen and not isinstance(item, type | ModuleType | FunctionType):
            seen.add(id(item))
            stack += gc.get_referents(item)
            if type(item) is dict:
                found |= {key for key in item if isinstance(key, str) and key.startswith("odd.")}
    return found


def test_resources_leave_no_column_behind_and_absent_ones_get_none():
    sim = Harness(tree(queue("a", guaranteed={"vcore": 9}, max={"vcore": 9}), queue("b")))
    sim.node("n1")
    sim.node("n2", **odd(1))
    sim.pods("full", 8, queue="root.b", priority=1)
    sim.settle().pod("stays", cpu=3, queue="root.a")
    for number, name in enumerate(odd(6)):
        submit(sim, f"p{number}", cpu=2 if number % 2 else 10, queue="root.a", resources={name: 1})
    sim.wait(60)
    assert not odd_keys(sim.core.parking.room._requests) - set(odd(1))
    assert odd_keys(sim.core) == set(odd(6))

    sim.delete(*(f"p{number}" for number in range(6)))
    sim.cluster.put_node(replace(sim.cluster.nodes["n2"], allocatable=amounts(cpu=4, pods=110)))
    assert odd_keys(sim.wait(3600).core) == set()


def test_a_pod_runs_once_some_node_has_its_resources():
    sim = Harness()
    sim.node("n1")
    submit(sim, "p", resources=odd(2))
    sim.settle().node("n2", **odd(1))
    assert not sim.settle().placed()
    sim.node("n1", **odd(2))
    assert sim.settle().placed() == {"p": "n1"}
