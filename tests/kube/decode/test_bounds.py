"""What is written in an annotation meets the bounds that the API server sets for a spec."""

import json

import pytest

from corral.kube.decode import WireObject, decode_namespace, parse
from corral.kube.errors import ApiError
from tests.engine.harness import Harness
from tests.support import dialects as d
from tests.support import manifests
from tests.support.cluster import open_cluster
from tests.support.decoding import decode_pod
from tests.support.manifests import YUNIKORN as Y
from tests.support.memory import memory_capped

HARD = "requiredDuringSchedulingIgnoredDuringExecution"
SOFT = "preferredDuringSchedulingIgnoredDuringExecution"
TERM = {"topologyKey": "zone", "labelSelector": {}}
ANY_RACK = {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}


def requesting(**more):
    return {"minResource": {"cpu": "1", **more}}


def tolerating(**fields):
    return {"tolerations": [fields]}


def nodes(**fields):
    return {"affinity": {"nodeAffinity": {HARD: {"nodeSelectorTerms": [fields]}}}}


def node_label(operator, *values, key="rack"):
    return nodes(matchExpressions=[{"key": key, "operator": operator, "values": values}])


def node_field(operator, *values, key="metadata.name"):
    return nodes(matchFields=[{"key": key, "operator": operator, "values": values}])


def liking_nodes(weight, preference=ANY_RACK):
    return {"affinity": {"nodeAffinity": {SOFT: [{"weight": weight, "preference": preference}]}}}


def liking_pods(weight, kind="podAffinity", **term):
    return {"affinity": {kind: {SOFT: [{"weight": weight, "podAffinityTerm": TERM | term}]}}}


def apart(**term):
    return {"affinity": {"podAntiAffinity": {HARD: [TERM | term]}}}


def spreading(times=1, **fields):
    rule = TERM | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | fields
    return {"topologySpreadConstraints": [rule] * times}


# Each has the end of the path that the error must name, or None if it is valid.
CASES = [
    (liking_nodes(1), None),
    (liking_nodes(100), None),
    *((liking_nodes(weight), "weight") for weight in (-1, 0, 101, 2**63, 10**400)),
    (liking_nodes(1, {"matchExpressions": [{"key": "a", "operator": "Like"}]}), "operator"),
    (liking_pods(100), None),
    (liking_pods(2**63), "weight"),
    (liking_pods(-(2**63), "podAntiAffinity"), "weight"),
    (liking_pods(1, topologyKey=""), "podAffinityTerm.topologyKey"),
    (nodes(), None),
    ({"affinity": {"nodeAffinity": {HARD: {}}}}, "nodeSelectorTerms"),
    (node_label("Gt", "5"), None),
    (node_label("Gt", "5", "6"), "values"),
    (node_label("In"), "values"),
    (node_label("In", "a b"), "values"),
    (node_label("Exists", "a"), "values"),
    (node_label("Exists", key="a b"), "key"),
    (node_field("NotIn", "n1.example"), None),
    (node_field("In", "n1", "n2"), "values"),
    (node_field("In", "N_1"), "values"),
    (node_field("Exists"), "operator"),
    (node_field("In", "n1", key="spec.podCIDR"), "key"),
    (apart(namespaces=["a"], namespaceSelector={}, matchLabelKeys=["job"]), None),
    (apart(topologyKey="a b"), "topologyKey"),
    (apart(namespaces=["a.b"]), "namespaces"),
    (apart(labelSelector={"matchLabels": {"a": "b c"}}), "labelSelector.matchLabels"),
    (apart(namespaceSelector={"matchLabels": {"": "b"}}), "namespaceSelector.matchLabels"),
    (apart(labelSelector={"matchExpressions": [{"key": "a", "operator": "Gt"}]}), "operator"),
    (apart(mismatchLabelKeys=["a b"]), "mismatchLabelKeys"),
    (apart(matchLabelKeys=["a"], labelSelector=None), "matchLabelKeys"),
    (apart(matchLabelKeys=["a"], mismatchLabelKeys=["a"]), "matchLabelKeys"),
    (tolerating(operator="Exists"), None),
    (tolerating(key="a", effect="NoExecute", tolerationSeconds=-1), None),
    (tolerating(key="a", effect="NoExecute", tolerationSeconds=2**63), "tolerationSeconds"),
    (tolerating(key="a", tolerationSeconds=5), "effect"),
    (tolerating(key="a", effect="Never"), "effect"),
    (tolerating(key="a b"), "key"),
    (tolerating(value="a"), "operator"),
    (tolerating(key="a", operator="exists"), "operator"),
    (tolerating(key="a", operator="Exists", value="b"), "value"),
    (tolerating(key="a", value="b c"), "value"),
    (spreading(maxSkew=2**31 - 1, minDomains=3, nodeTaintsPolicy="Honor"), None),
    (spreading(maxSkew=2**31), "maxSkew"),
    (spreading(minDomains=0), "minDomains"),
    (spreading(minDomains=2, whenUnsatisfiable="ScheduleAnyway"), "minDomains"),
    (spreading(whenUnsatisfiable="Maybe"), "whenUnsatisfiable"),
    (spreading(topologyKey=""), "topologyKey"),
    (spreading(nodeAffinityPolicy="Honour"), "nodeAffinityPolicy"),
    (spreading(matchLabelKeys=["a b"]), "matchLabelKeys"),
    (spreading(times=2), "topologySpreadConstraints[1]"),
    (requesting(**{"a.io/gpu": "2", "hugepages-2Mi": "4Mi"}), None),
    (requesting(**{"a.io/gpu": "500m"}), "minResource.a.io/gpu"),
    (requesting(**{"requests.a.io/gpu": "1"}), "minResource"),
    (requesting(**{"hugepages-2Mi": "3Mi"}), "minResource.hugepages-2Mi"),
    (requesting(**{"hugepages-0": "1"}), "minResource.hugepages-0"),
    ({"minResource": {"hugepages-2Mi": "2Mi"}}, "minResource.hugepages-2Mi"),
]


def member(fields, parameters="", name="p"):
    group = {"name": "w", "minMember": 2, **requesting(), **fields}
    annotations = {
        Y + "task-groups": json.dumps([group]),
        Y + "task-group-name": "w",
        Y + "schedulingPolicyParameters": parameters,
    }
    return decode_pod(manifests.pod(name, app=name, annotations=annotations))


@pytest.mark.parametrize(("fields", "path"), CASES)
def test_a_value_out_of_bounds_voids_the_gang_and_is_named(fields, path):
    submission = member(fields).submission
    assert (submission.gang is None) == bool(path)
    assert [f"{path}: " in each.message for each in submission.remarks] == [True] * bool(path)


async def test_the_api_server_draws_the_same_lines(control_plane):
    async with open_cluster(control_plane, kubelet=False) as cluster:
        for number, (fields, path) in enumerate(CASES):
            spec = requesting() | fields
            pod = manifests.pod(f"p{number}", cpu=None, resources=spec.pop("minResource"), **spec)
            try:
                await cluster.create(pod)
                status = 201
            except ApiError as error:
                status = error.status
            assert status in ((400, 422) if path else (201,)), fields


@pytest.mark.parametrize("fields", [liking_nodes(2**63), liking_pods(10**400, "podAntiAffinity")])
@memory_capped
def test_a_huge_weight_affects_only_its_own_pod(fields):
    sim = Harness()
    sim.nodes(2, labels={"rack": "r1", "zone": "a"})
    sim.cluster.create(member(fields, name="annotated"))
    sim.cluster.create(decode_pod(manifests.pod("written", **fields)))
    sim.pod("bystander")
    assert sim.wait(5).running() == {"annotated": 1, "bystander": 1}
    assert "weight must be between 1 and 100" in sim.why("written")


def test_timeouts_are_capped_at_32_bits():
    submission = member({}, f"placeholderTimeoutInSeconds={2**63 - 1}").submission
    assert submission.gang.timeout == 2**31 - 1
    assert "placeholderTimeoutInSeconds must be at most" in submission.remarks[0].message
    assert d.decode_group(d.pod_group("g", 1, scheduleTimeoutSeconds=10**400)).timeout == 2**31 - 1


@pytest.mark.parametrize("key", ["task-groups", "user.info"])
@memory_capped
def test_an_annotation_is_no_longer_than_the_server_allows(key):
    pod = decode_pod(manifests.pod("p", annotations={Y + key: " " * 2**18 + "null"}))
    assert f"{key}: must not be longer than 256 KiB" in pod.submission.remarks[0].message


def test_a_namespaces_quota_names_real_resources():
    annotations = {Y + "namespace.quota": '{"cpu": 1, "a gpu": 1}'}
    data = json.dumps(manifests.namespace("team", annotations=annotations)).encode()
    assert decode_namespace(parse(WireObject, data)).quota == {"cpu": 1000}
