"""The filters that depend on where other pods are."""

from collections import Counter

import pytest

from corral.engine.actions import BindPod
from corral.model.constraints import UNCONSTRAINED, Spread
from corral.model.nodes import Taint
from corral.model.selectors import EVERYTHING, NOTHING
from tests.engine.filters.rules import (
    DB,
    WEB,
    ZONES,
    across,
    apart,
    judge,
    label_namespace,
    listening,
    near,
    resident,
    spread,
    spreading,
    where,
    zoned,
)
from tests.engine.harness import START, term

ALL = "a1 a2 b1 x"
NO_ZONE = "1 lack topology label zone"
LONELY = "fail pod affinity: no pod with app=web in their zone"
CROWDED = "fail pod anti-affinity: a pod with app=web is in their zone"
SKEWED = "would break topology spread over zone (maxSkew=1)"
WEB_ZONE = term("zone", app="web")
LEAVING = {"deleted_at": START + 30}
AWAY = {"namespace": "other"}


def having(residents):
    """Each resident is a node's name, or the keywords of `resident`."""
    harness = zoned()
    label_namespace(harness, "team", stage="test")
    label_namespace(harness, "other", stage="prod")
    for each in residents:
        resident(harness, **({"node": each} if isinstance(each, str) else each))
    return harness


@pytest.mark.parametrize(
    ("residents", "labels", "allowed", "reasons"),
    [
        pytest.param(["a1"], DB, "a1 a2", f"1 {LONELY}", id="its domain"),
        pytest.param([{"node": "b1", **LEAVING}], DB, "b1", f"2 {LONELY}", id="terminating"),
        pytest.param([{"node": "a1", **AWAY}], DB, "", f"3 {LONELY}", id="another namespace"),
        pytest.param(["departed"], DB, "", f"3 {LONELY}", id="on a node that is gone"),
        pytest.param([], WEB, "a1 a2 b1", None, id="the first matches itself"),
        pytest.param(["x"], WEB, "a1 a2 b1", None, id="a peer outside every domain"),
        pytest.param(["b1"], WEB, "b1", f"2 {LONELY}", id="the second follows"),
    ],
)
def test_affinity(residents, labels, allowed, reasons):
    verdict = allowed, f"{NO_ZONE}; {reasons}" if reasons else NO_ZONE
    assert judge(having(residents), near(WEB_ZONE), labels=labels) == verdict


def test_one_pod_must_match_all_the_affinity_terms():
    front = {"tier": "front"}
    harness = having(["a1", {"node": "a1", "labels": front}, {"node": "b1", "labels": WEB | front}])
    assert judge(harness, near(WEB_ZONE, term("zone", **front)))[0] == "b1"


def test_a_pod_does_not_match_its_own_term_for_another_namespace():
    assert judge(zoned(), near(term("zone", "other", app="web")), labels=WEB)[0] == ""


@pytest.mark.parametrize(
    ("residents", "rule", "allowed", "reasons"),
    [
        pytest.param(["a1"], WEB_ZONE, "b1 x", f"2 {CROWDED}", id="its domain"),
        pytest.param(["x"], WEB_ZONE, ALL, "", id="no label is no domain"),
        pytest.param(
            [{"node": "b1", **LEAVING}], WEB_ZONE, "a1 a2 x", f"1 {CROWDED}", id="leaving"
        ),
        pytest.param([{"node": "a1", **AWAY}], WEB_ZONE, ALL, "", id="another namespace"),
    ],
)
def test_anti_affinity(residents, rule, allowed, reasons):
    assert judge(having(residents), apart(rule)) == (allowed, reasons)


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        (across(EVERYTHING), "x"),
        (across(where("stage", "In", "prod")), "a1 a2 x"),
        (across(where("stage", "NotIn", "prod")), "b1 x"),
        (across(where("stage", "DoesNotExist")), ALL),
        (across(where("stage", "In", "prod"), namespaces=("team",)), "x"),
    ],
)
def test_namespace_selectors(rule, allowed):
    assert judge(having(["a1", {"node": "b1", **AWAY}]), apart(rule))[0] == allowed


@pytest.mark.parametrize(
    ("theirs", "pod", "repelled"),
    [
        (apart(WEB_ZONE), {"labels": WEB}, True),
        (apart(WEB_ZONE), {"labels": DB}, False),
        (apart(WEB_ZONE), {"labels": WEB, **AWAY}, False),
        (apart(across(where("stage", "In", "prod"))), {"labels": WEB, **AWAY}, True),
        (near(WEB_ZONE), {"labels": WEB}, False),
    ],
)
def test_a_placed_pods_anti_affinity_binds_a_pod_that_has_no_rules(theirs, pod, repelled):
    harness = having([{"node": "a1", "labels": {}, "constraints": theirs}])
    reason = "2 fail another pod's anti-affinity to app=web in their zone"
    assert judge(harness, UNCONSTRAINED, **pod) == (("b1 x", reason) if repelled else (ALL, ""))


@pytest.mark.parametrize(
    ("residents", "rule", "labels", "allowed"),
    [
        pytest.param([], spread(), WEB, "a1 a2 b1", id="empty"),
        pytest.param(["a1"], spread(), WEB, "b1", id="skewed"),
        pytest.param(["a1", "b1"], spread(), WEB, "a1 a2 b1", id="level"),
        pytest.param(["a1"], spread(max_skew=2), WEB, "a1 a2 b1", id="maxSkew"),
        pytest.param(["a1"], spread(), DB, "a1 a2 b1", id="it does not count itself"),
        pytest.param(["a1", "a2"], spread(), DB, "b1", id="but is held to the skew"),
        pytest.param([{"node": "a1", **LEAVING}], spread(), WEB, "a1 a2 b1", id="terminating"),
        pytest.param([{"node": "a1", **AWAY}], spread(), WEB, "a1 a2 b1", id="another namespace"),
        pytest.param(["a1", "b1"], spread(min_domains=2), WEB, "a1 a2 b1", id="enough domains"),
        pytest.param(["a1", "b1"], spread(min_domains=3), WEB, "", id="too few domains"),
        pytest.param(
            ["a1", "a2"], Spread(EVERYTHING, "zone"), WEB, "a1 a2 b1", id="empty selector"
        ),
        pytest.param(["a1", "a2"], Spread(NOTHING, "zone"), WEB, "a1 a2 b1", id="null selector"),
    ],
)
def test_spread(residents, rule, labels, allowed):
    skewed = 3 - len(allowed.split())
    reasons = f"{NO_ZONE}; {skewed} {SKEWED}" if skewed else NO_ZONE
    assert judge(having(residents), spreading(rule), labels=labels) == (allowed, reasons)


@pytest.mark.parametrize(("honour", "allowed"), [(True, "a1 a2"), (False, "")])
def test_spread_may_leave_out_the_nodes_that_the_pod_does_not_select(honour, allowed):
    rules = spreading(spread(honour_affinity=honour), selector=where("zone", "In", "a"))
    assert judge(having(["a1"]), rules, labels=WEB)[0] == allowed


@pytest.mark.parametrize(
    ("node", "honour", "allowed"),
    [
        ({"taints": (Taint("spot"),)}, True, "a1 a2"),
        ({"taints": (Taint("spot"),)}, False, ""),
        ({"cordoned": True}, True, ""),
        ({"cpu": 0}, True, ""),
    ],
)
def test_spread_may_leave_out_tainted_nodes_but_not_full_or_cordoned_ones(node, honour, allowed):
    harness = having(["a1"])
    harness.node("b1", labels={"zone": "b"}, **node)
    assert judge(harness, spreading(spread(honour_taints=honour)), labels=WEB)[0] == allowed


def test_spread_counts_only_nodes_that_have_the_keys_of_all_the_constraints():
    harness = having(["a1", "a2", "b1"])
    assert judge(harness, spreading(spread(), spread("host")), labels=WEB)[0] == "b1"


@pytest.mark.parametrize("rules", [spreading(spread("rack")), near(term("rack", app="web"))])
def test_a_pod_waits_for_a_missing_topology_key_and_names_it(rules):
    harness = zoned()
    harness.pod("web", labels=WEB, constraints=rules)
    message = "Unschedulable: 0 of 4 nodes are available: 4 lack topology label rack"
    assert harness.settle().why("web").startswith(message)
    harness.node("x", labels={"rack": "r1"})
    assert harness.settle().placed() == {"web": "x"}


@pytest.mark.parametrize(
    ("rules", "by_zone"),
    [
        (listening(80), {"a": 2, "b": 1, None: 1}),
        (apart(term("host", app="web")), {"a": 2, "b": 1, None: 1}),
        (near(WEB_ZONE), {"a": 6}),
        (spreading(), {"a": 3, "b": 3}),
    ],
)
def test_placements_count_before_they_are_bound(rules, by_zone):
    harness = zoned()
    harness.intercept = lambda write: "hold" if isinstance(write, BindPod) else None
    harness.pods("web", 6, labels=WEB, constraints=rules)
    assert harness.settle().placed() == {}
    assert Counter(ZONES[binding.node] for binding in harness.held) == by_zone


@pytest.mark.parametrize("repeller_is_first", [True, False])
def test_another_pods_anti_affinity_sets_apart_pods_of_one_shape(repeller_is_first):
    harness = zoned()
    for name in ZONES:
        resident(harness, name, {}, name=f"filler-{name}", cpu=4)

    def repel():
        resident(harness, "b1", {}, constraints=apart(WEB_ZONE))

    def submit():
        for name, labels in (("web-0", WEB), ("db-0", DB), ("web-1", WEB), ("db-1", DB)):
            harness.pod(name, app="job", labels=labels)

    for change in (repel, submit) if repeller_is_first else (submit, repel):
        change()
        harness.settle()
    harness.delete("filler-b1")
    assert harness.settle().running() == {"filler": 3, "resident": 1, "db": 2}
    assert "another pod's anti-affinity to app=web" in harness.wait(10).why("web-1")
