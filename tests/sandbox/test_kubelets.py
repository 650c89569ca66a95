import time

import pytest

from corral.config.lifetimes import TERMINATION_DELAY
from corral.sandbox.kubelets import Rejection, open_kubelets
from tests.support.cluster import open_cluster
from tests.support.manifests import job, node, pod
from tests.support.waiting import eventually


async def test_a_pod_runs_for_its_duration_and_gives_its_room_back(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=4))
        started = time.monotonic()
        await cluster.create(pod("brief", cpu=4, nodeName="n1", duration="300ms"))
        await cluster.phase("brief", "Succeeded")
        assert time.monotonic() - started >= 0.3

        await cluster.create(pod("lasting", cpu=4, nodeName="n1"))
        await cluster.condition("lasting", "Ready", "True")
        assert "1/1     Running" in await cluster.kubectl("get", "pod", "lasting")
        await cluster.finish("lasting")
        assert cluster.rejections == []


async def test_a_real_job_completes(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1"))
        work = await cluster.create(job("work", count=3, nodeName="n1", duration=0.1))
        await cluster.condition(work, "Complete", "True")
        assert (await cluster.get(work))["status"]["succeeded"] == 3


async def test_a_pod_that_does_not_fit_fails_and_takes_no_room(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=4))
        for name, cpu in [("first", 3), ("large", 2), ("small", 1)]:
            await cluster.create(pod(name, cpu=cpu, nodeName="n1"))
        await cluster.phase("first", "Running")
        await cluster.phase("small", "Running")
        assert (await cluster.phase("large", "Failed"))["status"]["reason"] == "OutOfcpu"
        message = "the pod needs 2000m cpu, and 3000m of the node's 4000m is in use"
        assert cluster.rejections == [
            Rejection(f"{cluster.namespace}/large", "n1", "OutOfcpu", message)
        ]


async def test_a_terminating_pod_holds_its_room_until_released(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=4))
        await cluster.create(pod("stuck", cpu=4, nodeName="n1", termination_delay="never"))
        await cluster.phase("stuck", "Running")
        await cluster.delete("stuck")
        await cluster.create(pod("early", nodeName="n1"))
        await cluster.phase("early", "Failed")

        await cluster.patch("stuck", {"metadata": {"annotations": {TERMINATION_DELAY: None}}})
        await cluster.gone("stuck")
        await cluster.create(pod("patient", nodeName="n1"))
        await cluster.phase("patient", "Running")
        assert [it.pod for it in cluster.rejections] == [f"{cluster.namespace}/early"]


async def test_termination_can_be_delayed(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1"))
        await cluster.create(pod("slow", nodeName="n1", termination_delay=0.3))
        await cluster.phase("slow", "Running")
        started = time.monotonic()
        await cluster.delete("slow")
        await cluster.gone("slow")
        assert time.monotonic() - started >= 0.3


async def test_an_overcommitment_is_caught_even_if_it_is_over(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=4))
        await cluster.create(pod("leaving", cpu=4, nodeName="n1"))
        await cluster.phase("leaving", "Running")
        async with cluster.kubelets._admission["n1"]:  # A kubelet that has fallen behind.
            await cluster.create(pod("hasty", nodeName="n1"))
            await cluster.delete("leaving", grace=0)
            await cluster.delete("hasty", grace=0)
        [rejection] = await eventually(lambda: cluster.rejections)
        assert rejection.pod == f"{cluster.namespace}/hasty"


async def test_a_pod_waits_for_its_node(control_plane):
    async with open_cluster(control_plane, kubelet=False) as cluster:
        await cluster.create(pod("early", nodeName="late"))
        async with open_kubelets(cluster.client) as kubelets:
            await cluster.create(node("n1"))
            await cluster.phase(await cluster.create(pod("other", nodeName="n1")), "Running")
            assert (await cluster.get("early"))["status"]["phase"] == "Pending"
            await cluster.create(node("late"))
            await cluster.phase("early", "Running")
        assert kubelets.rejections == []


async def test_a_bad_duration_fails_only_its_pod(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=8))
        for index, text in enumerate(["5 minutes", "-1s", "nan", "1.2.3", ""]):
            bad = await cluster.create(pod(f"bad-{index}", nodeName="n1", duration=text))
            status = (await cluster.phase(bad, "Failed"))["status"]
            assert f"corral.io/duration is {text!r}: give seconds" in status["message"]
        await cluster.phase(await cluster.create(pod("good", nodeName="n1")), "Running")


async def test_the_blocks_error_comes_out_bare(control_plane):
    with pytest.raises(KeyError):
        async with open_cluster(control_plane):
            raise KeyError
