"""Short ways to write constraints, and to ask for the filters' verdict on a pod."""

from corral.engine.rules.fit import Fit
from corral.model.constraints import (
    AffinityTerm,
    Constraints,
    HostPort,
    NodeRules,
    PodQuery,
    Preferences,
    Spread,
)
from corral.model.selectors import Operator, Requirement, Selector
from corral.model.values import FrozenMap
from tests.engine.harness import Harness

WEB, DB = {"app": "web"}, {"app": "db"}
ZONES = {"a1": "a", "a2": "a", "b1": "b", "x": None}


def zoned(**options):
    """Two nodes in zone a, one in zone b and one in none."""
    harness = Harness(**options)
    for name, zone in ZONES.items():
        harness.node(name, labels={"zone": zone} if zone else {})
    return harness


def where(key, operator, *values):
    return Selector((Requirement(key, Operator(operator), values),))


def on_nodes(**rules):
    return Constraints(node_rules=NodeRules(**rules))


def near(*terms):
    return Constraints(affinity=terms)


def apart(*terms):
    return Constraints(anti_affinity=terms)


def listening(port, *details):
    return Constraints(ports=(HostPort(port, *details),))


def spread(key="zone", labels=WEB, **settings):
    return Spread(Selector.of(labels), key, **settings)


def spreading(*spreads, **rules):
    return Constraints(spread=spreads or (spread(),), node_rules=NodeRules(**rules))


def wishing(**wishes):
    return Constraints(preferences=Preferences(**wishes))


def across(namespace_selector, labels=WEB, namespaces=()):
    return AffinityTerm(PodQuery(Selector.of(labels), namespaces, namespace_selector), "zone")


def resident(harness, node, labels=WEB, name=None, **settings):
    """Add a bound pod of another scheduler."""
    name = name or f"resident-{len(harness.cluster.pods)}"
    return harness.pod(name, node=node, labels=labels, foreign=True, **{"cpu": 0, **settings})


def label_namespace(harness, name, **labels):
    harness.namespace(name, labels=FrozenMap(labels))


def judge(harness, constraints, **settings):
    """Return the names of the nodes that a pod may go to, and the reasons against the rest."""
    pod = harness.pod("probe", constraints=constraints, foreign=True, **settings)
    fit = Fit(harness.settle().core.cluster, pod)
    feasible, nodes = fit.feasible(), harness.core.cluster.nodes
    allowed = [host.name for host, _ in nodes if feasible[host.row]]
    assert allowed == [host.name for host, _ in nodes if fit.allows(host)]
    reasons = [f"{count} {why}" for _, found in fit.verdicts() for why, count in found.items()]
    return " ".join(sorted(allowed)), "; ".join(reasons)
