import json

import pytest

from corral.kube.decode import PodDecoder
from tests.support import manifests
from tests.support.decoding import OURS, decode_pod

RESTART = "RestartAllContainersOnContainerExits"
USERS = "UserNamespacesHostNetworkSupport"
MOUNTS = "VolumeBindMountOptions"


def container(action="Restart", options=()):
    return {
        "name": "c",
        "restartPolicyRules": [{"action": action, "exitCodes": {"operator": "In", "values": [1]}}],
        "volumeMounts": [{"name": "v", "mountPath": "/v", "bindMountOptions": options}],
    }


CASES = [
    ({}, ()),
    ({"containers": [container()]}, ()),
    ({"containers": [container("RestartAllContainers")]}, (RESTART,)),
    ({"containers": [container(options=["noexec"])]}, (MOUNTS,)),
    ({"initContainers": [container("RestartAllContainers", ["nodev"])]}, (RESTART, MOUNTS)),
    ({"hostUsers": False}, ()),
    ({"hostNetwork": True, "hostUsers": None}, ()),
    ({"hostNetwork": True, "hostUsers": False}, (USERS,)),
]


def pod(spec):
    manifest = manifests.pod("p")
    manifest["spec"] |= spec
    return manifest


@pytest.mark.parametrize(("spec", "features"), CASES)
def test_what_a_pod_needs_its_node_to_declare(spec, features):
    constraints = decode_pod(pod(spec)).constraints
    assert (constraints.node_rules.features, constraints.unsupported) == (features, None)


def test_a_pod_does_not_get_the_needs_of_the_one_before():
    decoder = PodDecoder(OURS)
    for spec, features in CASES:
        found = decoder.decode(json.dumps(pod(spec)).encode())
        assert found.constraints.node_rules.features == features


def test_a_flaw_is_named():
    found = decode_pod(pod({"containers": [container(options="noexec")]}))
    assert "spec.containers[0].volumeMounts[0].bindMountOptions" in found.constraints.unsupported
