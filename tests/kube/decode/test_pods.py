import copy
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corral.kube.decode import DecodeError, PodDecoder
from corral.kube.decode.wire import Memo
from corral.model.pods import Condition, Phase
from tests.support import manifests
from tests.support.decoding import OURS, decode_pod

TERM = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"run": "1"}}}
RICH = manifests.pod(
    "p",
    namespace="team",
    app="etl",
    labels={"run": "1"},
    annotations=manifests.gang_annotations(2),
    nodeName="n1",
    nodeSelector={"zone": "a"},
    tolerations=[{"key": "spot", "operator": "Exists"}],
    affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}},
    topologySpreadConstraints=[
        TERM | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "matchLabelKeys": ["shard"]}
    ],
    initContainers=[{"name": "s", "restartPolicy": "Always", "ports": [{"hostPort": 80}]}],
    volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}],
    overhead={"cpu": "1"},
) | {"status": {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}}
RICH["spec"]["resources"] = {"requests": {"memory": "1Gi"}}


def paths(value, prefix=()):
    children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        yield (*prefix, key)
        if isinstance(child, dict | list):
            yield from paths(child, (*prefix, key))


def edited(path, value):
    manifest = target = json.loads(json.dumps(RICH))
    for key in path[:-1]:
        target = target[key]
    target[path[-1]] = value
    return json.dumps(manifest).encode()


@pytest.mark.parametrize(
    ("phase", "ready", "live", "in_a_manifest"),
    [
        ("Pending", None, False, False),
        ("Pending", "False", True, True),
        ("Running", None, True, False),
        ("Running", "Unknown", True, True),
        ("Running", "True", False, False),
    ],
)
def test_whether_a_pod_is_unready(phase, ready, live, in_a_manifest):
    conditions = [{"type": "Ready", "status": ready}] if ready else []
    manifest = manifests.pod("p") | {"status": {"phase": phase, "conditions": conditions}}
    assert decode_pod(manifest).unready == live
    assert decode_pod(manifest, apply_defaults=True).unready == in_a_manifest


def test_a_pods_own_fields():
    manifest = manifests.pod("p", priority=7, schedulingGates=[{"name": "g"}])
    manifest["metadata"] |= {
        "uid": "u1",
        "creationTimestamp": "1970-01-01T00:01:00Z",
        "deletionTimestamp": "1970-01-01T00:02:00Z",
        "ownerReferences": [{"kind": "Node"}],
    }
    waiting = {"type": "PodScheduled", "status": "False", "reason": "Why", "message": "because"}
    manifest["status"] = {"phase": "Failed", "nominatedNodeName": "n1", "conditions": [waiting]}
    pod = decode_pod(manifest)
    assert (str(pod), pod.uid, pod.created, pod.deleted_at) == ("default/p", "u1", 60, 120)
    assert (pod.priority, pod.gated, pod.static, pod.phase) == (7, True, True, Phase.FAILED)
    assert (pod.node, pod.nominated_node) == (None, "n1")
    assert pod.condition == Condition("Why", "because")


def test_siblings_share_their_parts():
    decoder = PodDecoder(OURS)
    sibling = copy.deepcopy(RICH)
    sibling["metadata"]["name"] = "q"
    sibling["spec"]["containers"][0]["env"] = [{"name": "INDEX", "value": "2"}]
    sibling["spec"]["volumes"].append({"name": "kube-api-access-x7", "projected": {}})
    first, second = (decoder.decode(json.dumps(each).encode()) for each in (RICH, sibling))
    for part in ("labels", "request", "constraints", "submission", "namespace", "node"):
        assert getattr(first, part) is getattr(second, part), part

    indexed = decoder.decode(edited(("metadata", "labels", "index"), "3"))
    assert indexed.constraints is first.constraints
    assert indexed.submission is first.submission


def test_a_memo_never_answers_for_a_different_pod():
    decoder = PodDecoder(OURS, apply_defaults=True)
    labels = [("metadata", "labels", key) for key in ("shard", "queue")]
    for path in [*paths(RICH), *labels]:
        for value in ("3", "4", 5, None):
            data = edited(path, value)
            assert decoder.decode(data) == PodDecoder(OURS, apply_defaults=True).decode(data), path


def test_a_memo_is_bounded():
    memo = Memo()
    for index in range(1000):
        assert memo.keep(b"%100000d" % index, index) == index
    assert 0 < sum(map(len, memo)) <= 4 * 2**20


TEXT = st.text("1eE.- é/a")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: TEXT | st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=3,
)


@settings(max_examples=200)
@given(st.sampled_from(list(paths(RICH))), JSON)
def test_no_value_anywhere_stops_a_pod_from_being_decoded(path, value):
    pod = PodDecoder(OURS, apply_defaults=True).decode(edited(path, value))
    assert pod.request["pods"] == 1
    assert all(amount > 0 for amount in pod.request.values())


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (("spec", "priority"), "spec.priority: expected int, got array"),
        (("spec", "affinity"), "spec.affinity: expected object"),
        (("metadata", "labels", "run"), "metadata.labels: expected str, got array"),
        (("metadata", "creationTimestamp"), "metadata.creationTimestamp: expected datetime"),
        (("status", "phase"), "status.phase: expected str, got array"),
    ],
)
def test_a_malformed_pod_says_why_and_is_still_charged(path, cause):
    pod = PodDecoder(OURS).decode(edited(path, []))
    assert pod.constraints.unsupported.startswith(f"the pod cannot be read: {cause}")
    assert (str(pod), pod.node, pod.request["cpu"]) == ("team/p", "n1", 3000)


@pytest.mark.parametrize("data", [b"", b"[]", b"{}", b'{"metadata":'])
def test_what_is_no_object_at_all_is_an_error(data):
    with pytest.raises(DecodeError):
        PodDecoder(OURS).decode(data)


def test_decoding_needs_no_http_library():
    program = "import sys, corral.kube.decode; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
