"""A parked pod is tried again after each change that lets it run, and after no unrelated one."""

import pytest

from corral.model.constraints import UNCONSTRAINED, Constraints, NodeRules
from corral.model.nodes import Taint, Toleration
from corral.model.values import FrozenMap
from tests.engine.filters.rules import (
    DB,
    WEB,
    across,
    apart,
    label_namespace,
    listening,
    near,
    resident,
    spread,
    spreading,
    where,
)
from tests.engine.harness import START, Harness, amounts, selecting, term

A, B = {"zone": "a"}, {"zone": "b"}
SPOT = (Taint("spot"),)
PROD = across(where("stage", "In", "prod"), DB)
NEAR_DB, AWAY_FROM_DB = near(term("zone", app="db")), apart(term("zone", app="db"))
AWAY_FROM_WEB = apart(term("zone", app="web"))


def node(name, labels=A, **settings):
    return lambda harness: harness.node(name, labels=labels, **settings)


def full(name, labels):
    return node(name, labels, cpu=0)


def peer(on="n", labels=DB, name="peer", **settings):
    return lambda harness: resident(harness, on, labels, name, **settings)


def edit(name="peer", **fields):
    return lambda harness: harness.change(name, **fields)


def relabel(labels):
    return edit(labels=FrozenMap(labels))


def stage(namespace, value):
    return lambda harness: label_namespace(harness, namespace, stage=value)


def remove_node(name):
    return lambda harness: harness.cluster.remove_node(name)


def delete(harness):
    harness.delete("peer")


def finish(harness):
    harness.finish("peer")


tolerate = edit(
    "web", constraints=Constraints(node_rules=NodeRules(tolerations=(Toleration("spot"),)))
)
FULL = [peer(cpu=4)]
BESIDE = [full("m", A), peer("m")]
REPELLER = [full("m", A), peer("m", constraints=AWAY_FROM_WEB)]
SKEWED = [full("m", B), peer(labels=WEB)]

# The pod's rules, what keeps it off node n in zone a, and the change that lets it run.
CASES = {
    "room: node added": (UNCONSTRAINED, FULL, node("m")),
    "room: node grew": (UNCONSTRAINED, FULL, node("n", cpu=8)),
    "room: peer finished": (UNCONSTRAINED, FULL, finish),
    "room: peer shrank": (UNCONSTRAINED, FULL, edit(request=amounts(cpu=1, pods=1))),
    "cordon: lifted": (UNCONSTRAINED, [node("n", cordoned=True)], node("n")),
    "taint: removed": (UNCONSTRAINED, [node("n", taints=SPOT)], node("n")),
    "taint: tolerated": (UNCONSTRAINED, [node("n", taints=SPOT)], tolerate),
    "selector: node added": (selecting(zone="b"), [], node("m", B)),
    "selector: node relabelled": (selecting(zone="b"), [], node("n", B)),
    "port: freed": (listening(80), [peer(constraints=listening(80))], delete),
    "affinity: peer placed": (NEAR_DB, [full("m", A)], peer("m")),
    "affinity: peer relabelled": (NEAR_DB, [peer(labels={})], relabel(DB)),
    "affinity: peer's node relabelled": (NEAR_DB, [full("m", B), peer("m")], full("m", A)),
    "affinity: peer's node appeared": (NEAR_DB, [peer("m")], full("m", A)),
    "affinity: namespace relabelled": (near(PROD), [peer()], stage("team", "prod")),
    "affinity: last of its kind left": (
        near(term("zone", app="web")),
        [full("m", B), peer("m", WEB)],
        delete,
    ),
    "anti-affinity: peer removed": (AWAY_FROM_DB, BESIDE, delete),
    "anti-affinity: peer relabelled": (AWAY_FROM_DB, BESIDE, relabel({})),
    "anti-affinity: peer's node removed": (AWAY_FROM_DB, BESIDE, remove_node("m")),
    "anti-affinity: peer's node relabelled": (AWAY_FROM_DB, BESIDE, full("m", B)),
    "anti-affinity: namespace relabelled": (
        apart(PROD),
        [*BESIDE, stage("team", "prod")],
        stage("team", "test"),
    ),
    "symmetry: peer removed": (UNCONSTRAINED, REPELLER, delete),
    "symmetry: peer's node relabelled": (UNCONSTRAINED, REPELLER, full("m", B)),
    "symmetry: pod relabelled": (UNCONSTRAINED, REPELLER, edit("web", labels=FrozenMap())),
    "spread: peer placed": (spreading(), SKEWED, peer("m", WEB, "second")),
    "spread: peer removed": (spreading(), SKEWED, delete),
    "spread: peer relabelled": (spreading(), SKEWED, relabel(DB)),
    "spread: peer terminating": (spreading(), SKEWED, edit(deleted_at=START + 9000)),
    "spread: emptiest node removed": (spreading(), SKEWED, remove_node("m")),
    "spread: emptiest node relabelled": (spreading(), SKEWED, full("m", {})),
    "spread: emptiest node tainted": (
        spreading(spread(honour_taints=True)),
        SKEWED,
        node("m", B, cpu=0, taints=SPOT),
    ),
}


def parked(rules, causes):
    harness = Harness()
    for change in (node("n"), node("elsewhere", {}, cpu=0), *causes):
        change(harness)
    harness.pod("web", labels=WEB, constraints=rules)
    assert harness.settle().why("web").startswith("Unschedulable: 0 of")
    return harness


@pytest.mark.parametrize(("rules", "causes", "remedy"), CASES.values(), ids=CASES)
def test_a_parked_pod_sleeps_through_churn_and_wakes_at_its_remedy(rules, causes, remedy, attempts):
    harness = parked(rules, causes)
    attempts.clear()
    for churn in (
        peer("elsewhere", {"app": "cache"}, "passer"),
        edit("passer", labels=FrozenMap({"app": "queue"})),
        lambda harness: harness.delete("passer"),
        lambda harness: harness.pod("small", cpu=0, constraints=selecting(host="elsewhere")),
        lambda harness: harness.finish("small"),
        node("elsewhere", {"colour": "red"}, cpu=0),
    ):
        churn(harness)
        harness.wait(60)
    assert attempts == ["small"]

    remedy(harness)
    assert "web" in harness.settle().placed()


@pytest.mark.parametrize(
    "name", [name for name in CASES if name.startswith(("affinity", "spread"))]
)
def test_an_unrelated_pod_leaving_a_node_with_room_wakes_nobody(name, attempts):
    rules, causes, _ = CASES[name]
    harness = parked(rules, [*causes, peer("n", {"app": "cache"}, "passer", cpu=1)])
    attempts.clear()
    harness.delete("passer")
    harness.wait(60)
    assert attempts == []
