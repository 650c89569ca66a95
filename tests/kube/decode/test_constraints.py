import pytest

from corral.model.constraints import (
    UNCONSTRAINED,
    AffinityTerm,
    Claim,
    HostPort,
    PodQuery,
    Preferences,
    Spread,
)
from corral.model.selectors import EVERYTHING, NODE_NAME, NOTHING, Operator, Requirement, Selector
from tests.support import manifests
from tests.support.cluster import open_cluster
from tests.support.decoding import decode_pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
WEB = Selector.of({"app": "web"})


def constraints(apply_defaults=False, **options):
    manifest = manifests.pod("p", namespace="team", **options)
    manifest["metadata"]["uid"] = "u1"
    return decode_pod(manifest, apply_defaults=apply_defaults).constraints


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": values}


def on_nodes(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


def pod_term(**fields):
    return {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}, **fields}


def spread(**fields):
    return {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **pod_term(**fields)}


def test_absent_null_and_empty_fields_constrain_nothing():
    empty = {"nodeAffinity": {REQUIRED: None}, "podAffinity": {PREFERRED: []}}
    assert constraints() == UNCONSTRAINED
    assert constraints(affinity=None, tolerations=None, volumes=None) == UNCONSTRAINED
    assert constraints(affinity=empty, tolerations=[], nodeSelector={}) == UNCONSTRAINED


def test_order_and_repetition_make_no_difference():
    def build(arrange):
        expressions = [expression("a", "In", *arrange(["1", "2"])), expression("b", "Exists")]
        terms = [{"matchExpressions": arrange(expressions)}, {"matchExpressions": expressions[1:]}]
        return constraints(
            nodeSelector=dict(arrange([("x", "1"), ("y", "2")])),
            tolerations=arrange([{"key": "a"}, {"key": "b", "operator": "Exists"}]),
            affinity=on_nodes(*arrange(terms))
            | {"podAffinity": {REQUIRED: arrange([pod_term(), pod_term(topologyKey="rack")])}},
        )

    assert build(list) == build(lambda items: items[::-1] * 2) != UNCONSTRAINED


@pytest.mark.parametrize(
    "term",
    [
        {},
        {"matchExpressions": [expression("a", "Like", "1")]},
        {"matchExpressions": [expression("a", "NotIn")]},
        {"matchExpressions": [expression("a", "DoesNotExist", "1")]},
        {"matchExpressions": [expression("a", "Gt", "1_0")]},
        {"matchExpressions": [expression("a", "Gt", "-5")]},
        {"matchExpressions": [expression("a", "NotIn", "not a label")]},
        {"matchExpressions": [expression(NODE_NAME, "Exists")]},
        {"matchFields": [expression("metadata.name", "NotIn", "n1", "n2")]},
        {"matchFields": [expression("spec.podCIDR", "NotIn", "x")]},
    ],
)
def test_an_empty_or_unparsable_node_term_matches_nothing(term):
    alone = constraints(affinity=on_nodes(term))
    assert (alone.node_rules.affinity, alone.unsupported) == ((NOTHING,), None)
    sound = {"matchExpressions": [expression("app", "In", "web")]}
    assert constraints(affinity=on_nodes(term, sound)).node_rules.affinity == (WEB,)


def test_required_affinity_without_terms_matches_nothing():
    assert constraints(affinity=on_nodes()).node_rules.affinity == (NOTHING,)


def test_match_fields_test_the_nodes_name():
    term = {"matchFields": [expression("metadata.name", "NotIn", "n1")]}
    assert constraints(affinity=on_nodes(term)).node_rules.affinity == (
        Selector((Requirement(NODE_NAME, Operator.NOT_IN, ("n1",)),)),
    )


@pytest.mark.parametrize(
    ("fields", "query"),
    [
        ({}, PodQuery(WEB, ("team",))),
        ({"labelSelector": None}, PodQuery(NOTHING, ("team",))),
        ({"labelSelector": {}}, PodQuery(EVERYTHING, ("team",))),
        ({"namespaces": ["b", "a"]}, PodQuery(WEB, ("a", "b"))),
        ({"namespaceSelector": {}}, PodQuery(WEB, (), EVERYTHING)),
        ({"matchLabelKeys": ["run"]}, PodQuery(WEB, ("team",))),
    ],
)
def test_pod_terms(fields, query):
    terms = {REQUIRED: [pod_term(**fields)]}
    found = constraints(
        labels={"run": "7"}, affinity={"podAffinity": terms, "podAntiAffinity": terms}
    )
    assert found.affinity == found.anti_affinity == (AffinityTerm(query, "zone"),)


def test_spread():
    policies = {"nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor"}
    found = constraints(
        labels={"run": "7"},
        topologySpreadConstraints=[
            spread(matchLabelKeys=["run", "absent"]),
            spread(labelSelector=None, matchLabelKeys=["run"], maxSkew=2, minDomains=3, **policies),
        ],
    )
    assert set(found.spread) == {
        Spread(Selector.of({"app": "web", "run": "7"}), "zone"),
        Spread(NOTHING, "zone", 2, 3, honour_affinity=False, honour_taints=True),
    }
    assert found.preferences is None


def test_preferences():
    web_nodes = {"matchExpressions": [expression("app", "In", "web")]}
    nodes = [{"weight": 5, "preference": web_nodes}] * 2 + [{"weight": 9, "preference": {}}]
    found = constraints(
        affinity={
            "nodeAffinity": {PREFERRED: nodes},
            "podAffinity": {PREFERRED: [{"weight": 3, "podAffinityTerm": pod_term()}]},
            "podAntiAffinity": {PREFERRED: [{"weight": 8, "podAffinityTerm": pod_term()}]},
        },
        topologySpreadConstraints=[spread(whenUnsatisfiable="ScheduleAnyway")],
    )
    term = AffinityTerm(PodQuery(WEB, ("team",)), "zone")
    assert found.preferences == Preferences(
        nodes=((5, WEB), (5, WEB)), pods=((-8, term), (3, term)), spread=(Spread(WEB, "zone"),)
    )
    assert (found.affinity, found.spread, found.node_rules.affinity) == ((), (), None)


def test_host_ports_of_containers_and_sidecars():
    ports = [{"containerPort": 1}, {"hostPort": 53, "protocol": "UDP", "hostIP": "::"}]
    found = constraints(
        containers=[{"ports": ports}],
        initContainers=[
            {"ports": [{"hostPort": 81}]},
            {"ports": [{"hostPort": 82}], "restartPolicy": "Always"},
        ],
    )
    assert found.ports == (HostPort(53, "UDP", "::"), HostPort(82))


def test_claims_keep_their_order():
    volumes = [
        {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}},
        {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "b", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "c", "emptyDir": {}},
    ]
    assert constraints(volumes=volumes).claims == (Claim("p-scratch", "u1"), Claim("data"))


def test_a_bad_term_is_named_and_the_others_are_kept():
    bad = pod_term(labelSelector={"matchExpressions": [expression("a", "Gt", "1")]})
    found = constraints(affinity={"podAntiAffinity": {REQUIRED: [bad, pod_term()]}})
    assert found.unsupported.endswith("podAntiAffinity: 'Gt' is not a selector operator")
    assert len(found.anti_affinity) == 1


async def test_defaults_agree_with_the_api_server(control_plane):
    def limited(name, **limits):
        return {"name": name, "image": "x", "resources": {"limits": limits}}

    keys = {"matchLabelKeys": ["run", "absent"]}
    terms = {REQUIRED: [pod_term(**keys, mismatchLabelKeys=["tenant"])]}
    specs = [
        {"containers": [limited("a", cpu="100u", memory="1Gi"), limited("b", cpu="100u")]},
        {"initContainers": [limited("init", cpu=3)]},
        {"hostNetwork": True, "containers": [limited("a") | {"ports": [{"containerPort": 80}]}]},
        {"affinity": {"podAffinity": terms}, "topologySpreadConstraints": [spread(**keys)]},
        {"tolerations": [{"operator": "Exists"}]},
        {"tolerations": [{"key": "node.kubernetes.io/not-ready", "value": "x"}]},
        {"tolerations": [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]},
        {"resources": {"limits": {"cpu": 4, "memory": "1Gi"}}},
    ]
    async with open_cluster(control_plane, kubelet=False) as cluster:
        for index, spec in enumerate(specs):
            labels = {"run": "7", "tenant": "t"}
            manifest = manifests.pod(f"p{index}", namespace=cluster.namespace, labels=labels)
            manifest["spec"] |= spec
            ours = decode_pod(manifest, apply_defaults=True)
            stored = decode_pod(await cluster.create(manifest))
            assert (ours.request, ours.constraints) == (stored.request, stored.constraints), spec
