"""The simulator beside a real API server: it reads one, and foretells what happens on it."""

import json

import pytest

from corral.cli import live_cluster
from corral.kube.decode.names import PLACEHOLDER
from corral.sim.inputs.load import load
from corral.sim.inputs.problems import InputError
from tests.sim.runs import at_most, by_name, command, guaranteed, member, play, queues, write
from tests.support.cluster import open_cluster
from tests.support.device_manifests import (
    DRIVER,
    claim_template,
    device_class,
    device_slice,
    request,
    uses,
)
from tests.support.manifests import (
    YUNIKORN,
    config_map,
    deployment,
    disruption_budget,
    gang_annotations,
    job,
    node,
    pod,
    priority_class,
)
from tests.support.proxy import Answer, open_proxy
from tests.support.scheduler import scheduler_for
from tests.support.waiting import eventually, in_thread

KINDS = "nodes,pods,namespaces,priorityclasses,pdb,configmaps"
INDEX = f"device.attributes['{DRIVER}'].index"
HALVES = queues(a=guaranteed(4), b=guaranteed(4))


def workers(name, queue, count, make=job, **options):
    size = {"count" if make is job else "replicas": count}
    return make(name, app=name, queue=f"root.{queue}", **size, **options)


def gang(name, queue, count, cpu):
    return workers(name, queue, count, cpu=cpu, annotations=gang_annotations(count, cpu=cpu))


# On two nodes of four cores. Each wave of objects ends with this many pods running by queue.
SCENARIOS = {
    "quotas and a rejection": (
        queues(a=at_most(2), b=at_most(5)),
        ([workers("x", "a", 4), workers("y", "b", 3, cpu=2), member("z", "c")], {"a": 2, "b": 2}),
    ),
    "fair shares": (
        queues(a=guaranteed(6), b=guaranteed(2)),
        ([workers("x", "a", 8), workers("y", "b", 8, deployment)], {"a": 6, "b": 2}),
    ),
    "gangs": (
        queues(a={}, b={}),
        ([gang("first", "a", 3, cpu=2)], {"a": 3}),
        ([gang("second", "b", 2, cpu=2)], {"a": 3}),
    ),
    "preemption": (
        HALVES,
        ([workers("hog", "a", 8)], {"a": 8}),
        ([workers("owner", "b", 5)], {"a": 4, "b": 4}),
    ),
    "preemption for a gang": (
        HALVES,
        ([workers("hog", "a", 4, cpu=2)], {"a": 4}),
        ([gang("owner", "b", 2, cpu=2)], {"a": 2, "b": 2}),
    ),
    "preemption within a budget": (
        HALVES,
        ([workers("web", "a", 4, deployment, cpu=2)], {"a": 4}),
        (
            [
                disruption_budget("web", {"workload": "web"}, minAvailable=3),
                workers("owner", "b", 2, cpu=2),
            ],
            {"a": 3, "b": 1},
        ),
    ),
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def foretell(file, **options):
    """Stop before a soft gang gives up waiting, which the real cluster is not left to reach."""
    result = play(load([file], **options), until=300).result
    return {(pod.queue, pod.name) for pod in result.pods if pod.status == "running"}


def counts(running):
    names = [queue.removeprefix("root.") for queue, _ in running]
    return {name: names.count(name) for name in names}


async def submit(cluster, objects):
    """Create objects, and wait until their controllers have acted."""
    for each in objects:
        made = await cluster.create(each)
        spec = made.get("spec", {})
        if made["kind"] == "PodDisruptionBudget":
            await cluster.wait_for(made, lambda it: it["status"].get("disruptionsAllowed"))
        elif size := spec.get("parallelism") or spec.get("replicas"):
            await cluster.wait_for(
                made, lambda it, n=size: n in map(it["status"].get, ("active", "replicas"))
            )


async def comes_to_rest_with(cluster, expected):
    """Wait until these pods run, and every other has been told why it does not."""
    running = None

    async def agrees():
        nonlocal running
        running, is_settled = set(), True
        for each in await cluster.list("Pod"):
            metadata, status = each["metadata"], each["status"]
            if PLACEHOLDER in metadata.get("annotations", ()):
                continue
            if status["phase"] == "Running":
                running.add((metadata["labels"][f"{YUNIKORN}queue"], metadata["name"]))
            elif status["phase"] == "Pending":
                is_settled &= bool(status.get("conditions")) and not each["spec"].get("nodeName")
        return is_settled and running == expected

    try:
        await eventually(agrees, timeout=60)
    except AssertionError as error:
        error.add_note(f"running: {sorted(running)}\nforetold: {sorted(expected)}")
        raise


@pytest.mark.parametrize("name", SCENARIOS)
async def test_the_same_pods_run_in_the_simulator_and_on_the_cluster(control_plane, name):
    configuration, *waves = SCENARIOS[name]
    furniture = [node("n1"), node("n2"), config_map({"queues.yaml": configuration})]
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all(furniture)
        for objects, expected in waves:
            await submit(cluster, objects)
            dump = write("dump.yaml", await cluster.kubectl("get", KINDS, "-A", "-o", "yaml"))
            foretold = foretell(dump, at_once=True)
            assert counts(foretold) == expected
            async with scheduler_for(cluster):
                await comes_to_rest_with(cluster, foretold)
        assert cluster.rejections == []

    # The manifests alone, a minute a wave, foretell as much.
    timed = [
        each | {"metadata": each["metadata"] | {"creationTimestamp": f"2026-03-14T08:0{n}:00Z"}}
        for n, (objects, _) in enumerate(waves)
        for each in objects
    ]
    assert counts(foretell(write("manifests.yaml", furniture + timed))) == expected


async def test_a_live_cluster_is_only_read_and_gives_what_its_dumps_give(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        objects = [
            node("n1"),
            config_map({"queues.yaml": HALVES}),
            priority_class("high", 10),
            pod("foreign", scheduler="default-scheduler", nodeName="n1"),
            member("plain", "a", cpu=3),
            member("urgent", "a", cpu=3, priorityClassName="high"),
        ]
        await submit(cluster, objects)
        await cluster.phase("foreign", "Running")
        run = await in_thread(command, "--kubeconfig", proxy.kubeconfig, "--at-once", "--json")
        assert (run.returncode, run.stderr) == (0, "")
        assert {request.verb for request in proxy.seen()} == {"GET"}
        live = {pod["name"]: (pod["queue"], pod["node"]) for pod in json.loads(run.stdout)["pods"]}
        assert live == {
            "foreign": (None, "n1"),
            "plain": ("root.a", None),
            "urgent": ("root.a", "n1"),
        }
        for form in ("yaml", "json"):
            dump = await cluster.kubectl("get", KINDS, "-A", "-o", form, "--show-managed-fields")
            result = play(load([write(f"dump.{form}", dump)], at_once=True)).result
            assert {pod.name: (pod.queue, pod.node) for pod in result.pods} == live


async def test_a_live_cluster_is_read_in_pages_and_a_refusal_is_passed_on(
    control_plane, monkeypatch
):
    monkeypatch.setattr(live_cluster, "_PAGE", 2)
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create_all(pod(f"p{n}") for n in range(5))
        documents = await in_thread(live_cluster.read_cluster, str(proxy.kubeconfig), None)
        assert len(load([], live=documents).arrivals) == 5
        assert len(proxy.seen("GET", "/pods")) == 3

        proxy.inject(Answer(403), "GET", "/poddisruptionbudgets")
        with pytest.raises(InputError, match=r"cannot read the cluster: .*poddisruptionbudgets"):
            await in_thread(live_cluster.read_cluster, str(proxy.kubeconfig), None)


async def test_a_live_clusters_devices_stay_with_the_pods_that_have_them(device_plane):
    async with open_cluster(device_plane) as cluster, open_proxy(device_plane) as proxy:
        await cluster.create_all([node("n1"), device_class(), device_slice("n1", 2)])
        await cluster.create(claim_template("second", request(f"{INDEX} == 1")))
        await cluster.create(claim_template("any"))
        async with scheduler_for(cluster):
            await cluster.node_of(await cluster.create(pod("first", **uses(template="second"))))
        await cluster.create_all(pod(name, **uses(template="any")) for name in ("x", "y"))
        documents = await in_thread(live_cluster.read_cluster, str(proxy.kubeconfig), None)
        given = by_name(play(load([], live=documents, at_once=True)).result, "devices")
        assert given.pop("first") == (f"{DRIVER}/n1/gpu-1",)
        assert sorted(given.values()) == [(), (f"{DRIVER}/n1/gpu-0",)]
