import pytest

from corral.model.quantity import MAX_AMOUNT
from tests.support.decoding import decode_pod
from tests.support.memory import memory_capped


def container(name="main", **requests):
    return {"name": name, "resources": {"requests": requests}}


def sidecar(name="side", **requests):
    return container(name, **requests) | {"restartPolicy": "Always"}


def request(status=None, apply_defaults=False, **spec):
    manifest = {"metadata": {"name": "p"}, "spec": spec, "status": status}
    pod = decode_pod(manifest, apply_defaults=apply_defaults)
    assert pod.constraints.unsupported is None
    assert pod.request["pods"] == 1
    return {name: amount for name, amount in pod.request.items() if name != "pods"}


def test_zeros_are_dropped():
    assert request(containers=[{"name": "a"}, container(cpu="0")]) == {}


def test_a_pod_is_summed_exactly_and_rounded_once():
    halves = [container(name, cpu=0.1, memory="500m") for name in "abc"]
    assert request(containers=halves) == {"cpu": 300, "memory": 2}


@pytest.mark.parametrize(
    ("init", "cpu"),
    [
        ([container(cpu=5), sidecar(cpu=2), container(cpu=4)], 6000),
        ([container(cpu=5), sidecar(cpu=2)], 5000),
        ([sidecar(cpu=2), container(cpu="500m")], 3000),
        ([container(cpu=2), container(cpu=3)], 3000),
    ],
)
def test_init_containers_and_sidecars(init, cpu):
    assert request(initContainers=init, containers=[container(cpu=1)]) == {"cpu": cpu}


def test_each_resource_is_worked_out_alone():
    assert request(
        initContainers=[container(cpu=4, memory=1)],
        containers=[container(cpu=1, memory=8, **{"a.io/gpu": "2"})],
        ephemeralContainers=[container(cpu=64)],
    ) == {"cpu": 4000, "memory": 8, "a.io/gpu": 2}


def test_pod_level_requests_replace_and_overhead_adds():
    assert request(
        containers=[container(cpu=1, memory=10, **{"ephemeral-storage": 5})],
        resources={"requests": {"cpu": 3, "hugepages-2Mi": "2Mi", "ephemeral-storage": 99}},
        overhead={"cpu": "250m", "memory": 1},
    ) == {"cpu": 3250, "memory": 11, "hugepages-2Mi": 2**21, "ephemeral-storage": 5}


def test_limits_count_only_as_a_manifests_defaults():
    resources = {"requests": {"cpu": 0}, "limits": {"cpu": 2, "memory": 7}}
    containers = [{"name": "main", "resources": resources}]
    assert request(containers=containers) == {}
    assert request(containers=containers, apply_defaults=True) == {"memory": 7}


@pytest.mark.parametrize(
    ("wanted", "applied", "allocated", "pending", "cpu"),
    [
        (4, 2, 2, "Deferred", 4000),
        (4, 2, 2, "Infeasible", 2000),
        (1, 2, 1, None, 2000),
        (1, 2, 3, None, 3000),
        (1, 2, 3, "Infeasible", 3000),
    ],
)
@pytest.mark.parametrize("level", ["container", "sidecar", "pod"])
def test_resize(level, wanted, applied, allocated, pending, cpu):
    held = {"resources": {"requests": {"cpu": applied}}, "allocatedResources": {"cpu": allocated}}
    statuses = [{"name": "other"}, {"name": "it", **held}]
    spec, status = {
        "container": (
            {"containers": [container("it", cpu=wanted)]},
            {"containerStatuses": statuses},
        ),
        "sidecar": (
            {"initContainers": [sidecar("it", cpu=wanted)]},
            {"initContainerStatuses": statuses},
        ),
        "pod": ({"resources": {"requests": {"cpu": wanted}}}, held),
    }[level]
    if pending:
        status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": pending}]
    assert request(status, nodeName="n1", **spec) == {"cpu": cpu}
    assert request(status, **spec) == {"cpu": wanted * 1000}


def test_resize_as_kubernetes_1_32_reports_it():
    status = {"resize": "Infeasible", "containerStatuses": [container(cpu=1)]}
    assert request(status, nodeName="n1", containers=[container(cpu=9)]) == {"cpu": 1000}


def test_a_status_without_resources_changes_nothing():
    status = {"resize": "Infeasible", "containerStatuses": [{"name": "main"}]}
    assert request(status, nodeName="n1", containers=[container(cpu=9)]) == {"cpu": 9000}


@memory_capped
def test_an_absurd_request_fits_in_64_bits():
    huge = [container(name, cpu="1E", memory="7Ei") for name in "ab"]
    assert request(containers=huge) == {"cpu": MAX_AMOUNT, "memory": MAX_AMOUNT}


@pytest.mark.parametrize(
    ("memory", "cause"), [("8GB", "'8GB' is not a quantity"), (-1, "must not be negative")]
)
def test_a_bad_quantity_leaves_the_rest_charged(memory, cause):
    containers = [container("a", cpu=1), container("b", cpu=2, memory=memory)]
    pod = decode_pod({"metadata": {"name": "p"}, "spec": {"containers": containers}})
    assert pod.request == {"cpu": 3000, "pods": 1}
    assert pod.constraints.unsupported == (
        f"the pod cannot be read: spec.containers[1].resources.requests.memory: {cause}"
    )
