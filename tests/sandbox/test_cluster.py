"""The cluster helper that end-to-end tests stand on."""

import pytest

from tests.support import manifests
from tests.support.cluster import WIPED, open_cluster


async def everything(cluster):
    return {
        (kind, item["metadata"].get("namespace"), item["metadata"]["name"])
        for kind in WIPED
        for item in await cluster.list(kind, namespace="")
        if kind not in ("Lease", "Event") and item["metadata"]["name"] != cluster.namespace
    }


async def test_controllers_work_and_the_next_test_starts_afresh(control_plane):
    async with open_cluster(control_plane) as cluster:
        before = await everything(cluster)
        assert ("ClusterRole", None, "system:kube-scheduler") in before
        assert ("PriorityClass", None, "system-node-critical") in before

        await cluster.create(manifests.node("n1", resources={"example.com/gpu": 1}))
        await cluster.create(manifests.namespace("team"))
        await cluster.create(manifests.priority_class("high", 10))
        *_, data, web, budget, agent = await cluster.create_all(
            [
                manifests.config_map({"a": "b"}, namespace="default"),
                manifests.job("batch", count=3, namespace="default", priorityClassName="high"),
                manifests.pod("gpu", namespace="team", resources={"example.com/gpu": 1}),
                manifests.pod("stuck", nodeName="n1", termination_delay="never"),
                manifests.storage_class("local", volumeBindingMode="Immediate"),
                manifests.local_volume("disk", node="n1", storage_class="local"),
                manifests.claim("data", storage_class="local"),
                manifests.deployment("web", replicas=2, nodeName="n1"),
                manifests.disruption_budget("web", {"workload": "web"}, minAvailable=1),
                manifests.daemon_set("agent"),
            ]
        )
        await cluster.phase(data, "Bound")
        await cluster.wait_for(budget, lambda it: it["status"]["disruptionsAllowed"] == 1)
        await cluster.event(agent, "SuccessfulCreate", message="agent-")
        assert await cluster.node_of("stuck") == "n1"

        collected, _ = await cluster.list("Pod", labels="workload=web")
        await cluster.delete(web)
        await cluster.gone(collected)

    async with open_cluster(control_plane, kubelet=False) as cluster:
        assert await everything(cluster) == before
        await cluster.create(manifests.namespace("team"))
        await cluster.create(manifests.priority_class("high", 20))
        reborn = manifests.pod("gpu", namespace="team", priorityClassName="high")
        assert (await cluster.create(reborn))["spec"]["priority"] == 20


async def test_a_wait_that_fails_shows_the_object(control_plane):
    async with open_cluster(control_plane, kubelet=False) as cluster:
        await cluster.create(manifests.pod("waiting"))
        with pytest.raises(AssertionError, match="'phase': 'Pending'"):
            await cluster.node_of("waiting", timeout=0.5)
