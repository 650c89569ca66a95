"""Pods reach nodes on a real API server, and those that cannot are told why."""

from collections import Counter

import pytest

from tests.differential.comparison import minor_version
from tests.support.cluster import open_cluster
from tests.support.manifests import job, node, pod
from tests.support.scheduler import scheduler_for
from tests.support.waiting import eventually

STRATEGIC = "application/strategic-merge-patch+json"


async def unschedulable(cluster, target, message=""):
    return await cluster.condition(
        target, "PodScheduled", "False", reason="Unschedulable", message=message
    )


async def is_untouched(cluster, name):
    """Whether a pod is still unbound once a younger one has been bound."""
    await cluster.node_of(await cluster.create(pod(f"after-{name}", cpu=None)))
    return "nodeName" not in (await cluster.get(name))["spec"]


async def test_a_pod_is_bound_and_gets_only_a_scheduled_event(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1"))
        async with scheduler_for(cluster):
            await cluster.create_all([pod("old-name"), pod("new-name", scheduler="corral")])
            for name in ("old-name", "new-name"):
                assert await cluster.node_of(name) == "n1"
                event = await cluster.event(name, "Scheduled")
                assert event["message"] == (
                    f"Successfully assigned {cluster.namespace}/{name} to node n1"
                )
                assert [it["reason"] for it in await cluster.events(name)] == ["Scheduled"]


async def test_only_the_given_scheduler_names_are_served(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1"), pod("theirs")])
        async with scheduler_for(cluster, scheduler_names=["batch"]):
            await cluster.node_of(await cluster.create(pod("ours", scheduler="batch")))
        theirs = await cluster.get("theirs")
        assert "nodeName" not in theirs["spec"]
        assert "conditions" not in theirs["status"]


async def test_a_job_larger_than_the_cluster_runs_to_completion(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        await cluster.create_all([node("n1", cpu=2), node("n2", cpu=2)])
        work = await cluster.create(job("work", count=12, duration=0))
        await cluster.wait_for(work, lambda it: it["status"].get("succeeded") == 12)
        assert not cluster.rejections


async def test_pods_of_other_schedulers_use_room_until_they_end(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        await cluster.create(node("n1", cpu=4))
        await cluster.create(pod("foreign", cpu=3, scheduler="default-scheduler", nodeName="n1"))
        await cluster.create(pod("train", cpu=2))
        await unschedulable(cluster, "train", "cpu")

        await cluster.finish("foreign")
        assert await cluster.node_of("train") == "n1"
        assert not cluster.rejections


async def test_a_restart_charges_bound_pods_before_it_places_any(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=4))
        # Older and listed earlier than the pods that fill the node.
        await cluster.create(pod("a-waiting", schedulingGates=[{"name": "example.com/hold"}]))
        scheduler = scheduler_for(cluster)
        async with scheduler:
            for running in await cluster.create_all(pod(f"z-{number}") for number in range(4)):
                await cluster.node_of(running)
        await cluster.patch("a-waiting", {"spec": {"schedulingGates": None}})

        async with scheduler:
            await unschedulable(cluster, "a-waiting", "cpu")
            await cluster.delete("z-0")
            assert await cluster.node_of("a-waiting") == "n1"
        assert not cluster.rejections


async def test_a_gated_pod_is_left_alone_until_its_gates_go(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        await cluster.create(node("n1"))
        gated = await cluster.create(pod("gated", schedulingGates=[{"name": "example.com/hold"}]))
        assert await is_untouched(cluster, "gated")
        assert await cluster.get("gated") == gated

        await cluster.patch("gated", {"spec": {"schedulingGates": None}})
        assert await cluster.node_of("gated") == "n1"


async def test_taints_cordons_selectors_and_affinity_choose_the_node(control_plane):
    taint = {"key": "dedicated", "value": "ml", "effect": "NoSchedule"}
    in_zone_b = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [in_zone_b]}
    }
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all(
            [
                node("tainted", cpu=64, labels={"zone": "a"}, taints=[taint]),
                node("cordoned", cpu=64, labels={"zone": "b"}, unschedulable=True),
                node("open", labels={"zone": "b"}),
                pod("plain"),
                pod("affine", affinity={"nodeAffinity": required}),
                pod("tolerant", nodeSelector={"zone": "a"}, tolerations=[taint]),
                pod("intolerant", nodeSelector={"zone": "a"}),
            ]
        )
        async with scheduler_for(cluster):
            assert await cluster.node_of("plain") == "open"
            assert await cluster.node_of("affine") == "open"
            assert await cluster.node_of("tolerant") == "tainted"
            await unschedulable(cluster, "intolerant", "taint")

            await cluster.patch(node("tainted"), {"spec": {"taints": None}})
            assert await cluster.node_of("intolerant") == "tainted"


async def test_a_host_port_is_given_once_on_each_node(control_plane):
    def server(name):
        manifest = pod(name)
        manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8080}]
        return manifest

    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1", cpu=64), node("n2"), server("a"), server("b")])
        async with scheduler_for(cluster):
            first = await cluster.node_of("a")
            assert {first, await cluster.node_of("b")} == {"n1", "n2"}
            await unschedulable(cluster, await cluster.create(server("c")), "port")

            await cluster.delete("a")
            assert await cluster.node_of("c") == first


async def test_extended_resources_and_the_pod_count_are_limits(control_plane):
    gpu = {"nvidia.com/gpu": 1}
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", pods=2, resources=gpu))
        async with scheduler_for(cluster):
            await cluster.node_of(await cluster.create(pod("gpu-1", resources=gpu)))
            await cluster.create(pod("gpu-2", resources=gpu))
            await unschedulable(cluster, "gpu-2", "nvidia.com/gpu")
            await cluster.node_of(await cluster.create(pod("second", cpu=None)))
            await unschedulable(cluster, await cluster.create(pod("third", cpu=None)), "pods")
        assert not cluster.rejections


async def test_a_resized_pod_is_charged_its_new_size(control_plane):
    if minor_version(control_plane) < 33:
        pytest.skip("Kubernetes resizes pods from 1.33")

    async def resize(cpu):
        container = {"name": "main", "resources": {"requests": {"cpu": cpu}}}
        patch = {"spec": {"containers": [container]}}
        await cluster.patch("elastic", patch, subresource="resize", content_type=STRATEGIC)

    async with open_cluster(control_plane, kubelet=False) as cluster, scheduler_for(cluster):
        await cluster.create(node("n1", cpu=4))
        await cluster.node_of(await cluster.create(pod("elastic", cpu=1)))
        await resize("3")
        await unschedulable(cluster, await cluster.create(pod("train", cpu=2)), "cpu")

        await resize("2")
        assert await cluster.node_of("train") == "n1"


async def test_a_waiting_pod_has_a_current_reason_and_is_bound_when_room_appears(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("small", cpu=1))
        async with scheduler_for(cluster):
            await cluster.create(pod("train", cpu=2))
            first = await unschedulable(cluster, "train", "cpu")
            await cluster.event("train", "PodUnschedulable")

            taint = {"key": "repair", "effect": "NoSchedule"}
            await cluster.patch(node("small"), {"spec": {"taints": [taint]}})
            second = await unschedulable(cluster, "train", "taint")
            assert second["lastTransitionTime"] == first["lastTransitionTime"]

            await cluster.create(node("large", cpu=2))
            assert await cluster.node_of("train") == "large"
            await cluster.event("train", "Scheduled")
            await cluster.condition("train", "PodScheduled", "True")


async def test_an_absurd_request_affects_only_its_own_pod(control_plane):
    absurd = [
        pod("cpu", cpu="9e18"),
        pod("memory", memory="1e40"),
        pod("both", cpu="8Ei", memory="8Ei"),
    ]
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1"), *absurd])
        async with scheduler_for(cluster) as scheduler:
            for manifest in absurd:
                condition = await cluster.condition(manifest, "PodScheduled", "False")
                assert condition["message"]
            assert await cluster.node_of(await cluster.create(pod("modest", cpu=4))) == "n1"
            assert scheduler.running


async def test_a_backlog_fills_every_node_exactly_and_all_the_rest_are_marked(control_plane):
    async def settled():
        pods = await cluster.list("Pod")
        return all(it["status"].get("conditions") for it in pods) and pods

    async with open_cluster(control_plane) as cluster:
        await cluster.create_all(node(f"n{number}", cpu=10) for number in range(14))
        await cluster.create_all(pod(f"p{number}", app=f"a{number % 7}") for number in range(150))
        async with scheduler_for(cluster):
            pods = await eventually(settled)
        per_node = Counter(it["spec"].get("nodeName") for it in pods)
        assert per_node == {None: 10} | {f"n{number}": 10 for number in range(14)}
        waiting = [it for it in pods if "nodeName" not in it["spec"]]
        assert {it["status"]["conditions"][0]["reason"] for it in waiting} == {"Unschedulable"}
        assert not cluster.rejections
