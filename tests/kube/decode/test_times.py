"""What pods and nodes say about when they end."""

import json

import pytest
from structlog.testing import capture_logs

from corral.config.lifetimes import DURATION, TERMINATION_DELAY
from corral.engine.state.ledger import takes_the_same_place
from corral.kube import decode
from tests.support import manifests
from tests.support.decoding import OURS, decode_pod

HINT = "corral.io/expected-runtime"
NEW_YEAR = 1_893_456_000  # 2030, in UTC.


def test_a_pod_that_says_nothing():
    pod = decode_pod(manifests.pod("p"))
    assert (pod.started, pod.limit, pod.submission.expected_runtime) == (None, None, None)


@pytest.mark.parametrize(
    ("written", "limit", "grace"), [(None, None, 30), (0, None, 0), (-5, None, 1), (600, 600, 600)]
)
def test_limit_and_grace(written, limit, grace):
    spec = {"activeDeadlineSeconds": written, "terminationGracePeriodSeconds": written}
    pod = decode_pod(manifests.pod("p", scheduler="default-scheduler", **spec))
    assert (pod.limit, pod.grace) == (limit, grace)


def test_a_start_is_no_change_of_place():
    manifest = manifests.pod("p", nodeName="n1")
    before = decode_pod(manifest)
    after = decode_pod(manifest | {"status": {"startTime": "2030-01-01T00:00:00Z"}})
    assert after.started == NEW_YEAR
    assert takes_the_same_place(before, after)
    assert before.submission == after.submission


def test_pods_that_differ_only_in_their_image_keep_their_own():
    decoder, manifest, images = decode.PodDecoder(OURS), manifests.pod("p"), []
    for image in ("train:1", "serve:1"):
        manifest["spec"]["containers"][0]["image"] = image
        images.append(decoder.decode(json.dumps(manifest).encode()).submission.image)
    assert images == ["train:1", "serve:1"]


def test_a_hint():
    asked = decode_pod(manifests.pod("p", annotations={HINT: "1h30m"})).submission
    assert (asked.expected_runtime, asked.remarks) == (5400, ())


@pytest.mark.parametrize("text", ["90", "soon", "0s", "-1h", "9" * 500 + "h"])
def test_an_unreadable_hint_earns_a_warning_and_counts_as_unknown(text):
    pod = decode_pod(manifests.pod("p", annotations={HINT: text}))
    [remark] = pod.submission.remarks
    assert remark.message.startswith(f"Ignoring annotation {HINT}: '{text[:4]}")
    assert (pod.submission.expected_runtime, pod.constraints.unsupported) == (None, None)


@pytest.mark.parametrize("annotation", [DURATION, TERMINATION_DELAY])
def test_the_engine_cannot_see_how_long_a_pretend_pod_will_run(annotation):
    """A decoded pod is all that the engine is ever told of one."""
    told = decode_pod(manifests.pod("p", annotations={annotation: "90s"}))
    assert told == decode_pod(manifests.pod("p"))


def node_in_maintenance(text):
    metadata = {"name": "n1", "annotations": {"corral.io/maintenance-at": text}}
    wire = decode.parse(decode.WireNode, json.dumps({"metadata": metadata}).encode())
    return decode.decode_node(wire)


@pytest.mark.parametrize("text", ["2030-01-01T00:00:00Z", "2030-01-01T01:00:00+01:00"])
def test_maintenance(text):
    assert node_in_maintenance(text).goes_away == NEW_YEAR


@pytest.mark.parametrize("text", ["tomorrow", "2030-01-01", "2030-01-01T00:00:00"])
def test_unreadable_maintenance_is_warned_of_once(text):
    with capture_logs() as logs:
        assert [node_in_maintenance(text).goes_away for _ in range(2)] == [None, None]
    [entry] = logs
    assert (entry["node"], entry["log_level"]) == ("n1", "warning")
    assert text in entry["cause"]


def _terminated(at, code=0, reason="Completed"):
    return {"state": {"terminated": {"finishedAt": at, "exitCode": code, "reason": reason}}}


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ({"phase": "Running", "containerStatuses": [_terminated("2030-01-01T00:00:09Z")]}, None),
        ({"phase": "Failed", "reason": "OutOfcpu"}, (None, "OutOfcpu")),
        (
            {
                "phase": "Failed",
                "containerStatuses": [_terminated("1970-01-01T00:00:00Z", 128, "X")],
            },
            (None, "X"),
        ),
        (
            {
                "phase": "Failed",
                "initContainerStatuses": [_terminated("2030-01-01T00:00:41Z")],
                "containerStatuses": [_terminated("2030-01-01T00:00:40Z", 137, "OOMKilled")],
            },
            (NEW_YEAR + 41, "OOMKilled"),
        ),
    ],
)
def test_a_pod_ends_with_its_last_container(status, expected):
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": "2030-01-01T00:00:00Z"}
    pod = decode_pod(
        manifests.pod("p", nodeName="n1") | {"status": status | {"conditions": [bound]}}
    )
    assert pod.scheduled == NEW_YEAR
    assert (pod.finished, pod.end_reason) == (expected or (None, ""))
