import pytest

from corral.sandbox.fit import demand_of, find_misfit

NODE = {"cpu": "4", "memory": "1Gi", "pods": "2"}


def container(cpu=None, *, sidecar=False, ports=(), **requests):
    requests |= {"cpu": cpu} if cpu else {}
    policy = {"restartPolicy": "Always"} if sidecar else {}
    return {"resources": {"requests": requests}, "ports": list(ports), **policy}


def demand(*containers, **spec):
    return demand_of({"containers": containers, **spec})


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({}, 1000),
        ({"initContainers": [container("3")]}, 3000),
        ({"initContainers": [container("2", sidecar=True)]}, 3000),
        ({"initContainers": [container("5"), container("2", sidecar=True), container("4")]}, 6000),
        ({"overhead": {"cpu": "250m"}}, 1250),
        ({"resources": {"requests": {"cpu": "8"}}, "overhead": {"cpu": "1"}}, 9000),
    ],
)
def test_a_pod_needs_its_peak(spec, millicores):
    assert demand(container("1"), **spec).amounts == {"cpu": millicores, "pods": 1}


def test_a_pod_is_summed_before_it_is_rounded():
    assert demand(container(memory="400m"), container(memory="400m")).amounts["memory"] == 1


@pytest.mark.parametrize(
    ("newcomer", "neighbours", "reason"),
    [
        (container("1"), [container("3")], None),
        (container("1001m"), [container("3")], "OutOfcpu"),
        (container(memory="1Gi"), [container(memory="1")], "OutOfmemory"),
        (container(), [container(), container()], "OutOfpods"),
        (container(**{"example.com/gpu": "1"}), [], "OutOfexample.com/gpu"),
        (container("0", memory="1Mi"), [container("9")], None),
    ],
)
def test_only_what_is_requested_must_fit(newcomer, neighbours, reason):
    misfit = find_misfit(demand(newcomer), map(demand, neighbours), NODE)
    assert (misfit and misfit.reason) == reason


@pytest.mark.parametrize(
    ("port", "clashes"),
    [
        ({"hostPort": 80}, True),
        ({"hostPort": 80, "hostIP": "127.0.0.1"}, True),
        ({"hostPort": 80, "hostIP": "127.0.0.2"}, False),
        ({"hostPort": 80, "protocol": "UDP"}, False),
        ({"hostPort": 81}, False),
        ({"containerPort": 80}, False),
    ],
)
def test_host_ports_clash(port, clashes):
    neighbour = demand(container(ports=[{"hostPort": 80, "hostIP": "127.0.0.1"}]))
    misfit = find_misfit(demand(container(ports=[port])), [neighbour], NODE)
    assert (misfit and misfit.reason) == ("NodePorts" if clashes else None)
