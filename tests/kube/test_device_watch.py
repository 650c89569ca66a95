import asyncio

import pytest

from corral.engine.events import DevicesChanged, DevicesRemoved, NodeChanged, NodeRemoved
from corral.kube.client import open_client
from corral.model.devices import DeviceClaim, DeviceClass, DeviceSlice, TaintRule
from tests.kube.test_watches import Recorder
from tests.support import manifests
from tests.support.cluster import open_cluster
from tests.support.device_manifests import (
    BY_CLASS,
    REGISTER,
    device_claim,
    device_class,
    device_slice,
    hami_node,
    taint_rule,
    uses,
)
from tests.support.proxy import Answer, Delay, open_proxy
from tests.support.running import running
from tests.support.waiting import eventually


def kinds(seen):
    return [type(item) for item in seen.values(DevicesChanged)]


@pytest.mark.parametrize(
    "need",
    [
        device_claim("c"),
        device_class("backing", extendedResourceName="example.com/gpu"),
        manifests.pod("p", **uses(template="t")),
        manifests.pod("p", resources={f"{BY_CLASS}gpu": 1}),
    ],
)
async def test_slices_are_listed_only_once_something_asks_for_a_device(device_plane, need):
    async with (
        open_cluster(device_plane, kubelet=False) as cluster,
        open_proxy(device_plane) as proxy,
        open_client(proxy.kubeconfig) as client,
    ):
        await cluster.create_all([device_class(), device_slice("n1", 2), manifests.pod("plain")])
        async with running((seen := Recorder()).watch(client)) as watch:
            await watch.synced()
            await watch.catch_up()
            assert not proxy.seen(None, "resourceslices|devicetaintrules")
            await cluster.create(need)
            await eventually(lambda: DeviceSlice in kinds(seen))


async def test_claims_and_taints_come_before_slices_and_all_before_the_start(device_plane):
    async with (
        open_cluster(device_plane, kubelet=False) as cluster,
        open_proxy(device_plane) as proxy,
        open_client(proxy.kubeconfig) as client,
    ):
        objects = [device_class(), device_slice("n1", 2), device_claim("c"), taint_rule("r", "hot")]
        await cluster.create_all(objects)
        for plural in ("resourceclaims", "v1alpha3/devicetaintrules", "resourceslices"):
            proxy.inject(Delay(0.1), "GET", plural)
        async with running((seen := Recorder()).watch(client)) as watch:
            await watch.synced()
            assert kinds(seen) == [DeviceClaim, DeviceClass, TaintRule, DeviceSlice]

            # A new leader must know of every allocation, even if its watch is behind.
            proxy.silence_watches("resourceclaims")
            await cluster.create(device_claim("late"))
            await watch.catch_up()
            assert seen.values(DevicesChanged)[-1].name == "late"

            await cluster.delete(objects[1])
            await eventually(lambda: DevicesRemoved(DeviceSlice, "n1") in seen)


@pytest.mark.parametrize(
    ("verb", "pattern", "status", "why"),
    [
        (None, "resource.k8s.io", 404, "does not serve resource.k8s.io/v1"),
        (None, "resource.k8s.io", 403, "lacks the right to list and watch resourceclaims"),
        ("WATCH", "resourceslices", 403, "lacks the right to list and watch resourceslices"),
    ],
)
async def test_without_the_api_only_pods_with_claims_wait(device_plane, verb, pattern, status, why):
    async with (
        open_cluster(device_plane, kubelet=False) as cluster,
        open_proxy(device_plane) as proxy,
        open_client(proxy.kubeconfig) as client,
    ):
        await cluster.create_all([manifests.pod("plain"), manifests.pod("gpu", **uses("c"))])
        proxy.inject(Answer(status), verb, pattern, times=None)
        async with running((seen := Recorder()).watch(client)) as watch:
            async with asyncio.timeout(30):
                await watch.synced()
            blocked = await seen.pod(lambda pod: pod.constraints.unsupported)
            assert (blocked.name, watch.trouble()) == ("gpu", None)
            assert why in blocked.constraints.unsupported

            seen.clear()
            proxy.heal()
            await seen.pod(lambda pod: pod.name == "gpu" and not pod.constraints.unsupported)


async def test_cards_come_before_their_node_and_go_after_it(control_plane):
    async with (
        open_cluster(control_plane, kubelet=False) as cluster,
        running((seen := Recorder()).watch(cluster.client)) as watch,
    ):
        await watch.synced()
        seen.clear()
        node = await cluster.create(hami_node("n1"))
        await cluster.patch(node, {"metadata": {"labels": {"touched": "yes"}}})
        await eventually(lambda: len(seen.values(NodeChanged)) == 2)
        await cluster.patch(node, {"metadata": {"annotations": {REGISTER: "["}}})
        await eventually(lambda: len(seen.values(NodeChanged)) == 3)
        await cluster.delete(node)
        await eventually(lambda: isinstance(seen[-1], DevicesRemoved))
    assert [type(event) for event in seen if "Namespace" not in type(event).__name__] == [
        *(DevicesChanged, NodeChanged, NodeChanged),
        *(DevicesChanged, NodeChanged),
        *(NodeRemoved, DevicesRemoved),
    ]
    assert [bool(cards.flaw) for cards in seen.values(DevicesChanged)] == [False, True]
