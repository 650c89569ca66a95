"""The writes for claims and for HAMi, on the real API server."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from corral.config.values import Options
from corral.engine.actions import AllocateClaim, BindPod, ReleaseClaim
from corral.engine.events import Outcome
from corral.kube.client import open_client
from corral.kube.requests import timestamp
from corral.kube.writer import Writer
from corral.model import hami
from corral.model.devices import (
    Allocation,
    ClaimSpec,
    Device,
    DeviceClaim,
    DeviceId,
    DeviceRequest,
    Grant,
)
from corral.model.values import FrozenMap
from tests.kube.decode.test_devices import decode
from tests.support import manifests
from tests.support.cluster import open_cluster
from tests.support.decoding import OURS, decode_pod
from tests.support.device_manifests import DRIVER, LOCK, device_claim, hami_node, results, share
from tests.support.proxy import Answer, ResetAfter, open_proxy

EXTENDED = "example.com/gpu"
DONE, GONE, REFUSED, THROTTLED = Outcome.DONE, Outcome.GONE, Outcome.REFUSED, Outcome.THROTTLED


@asynccontextmanager
async def open_rig(control_plane):
    """Give the cluster, the proxy, and a function that performs a write as a new leader would."""
    async with (
        open_cluster(control_plane, kubelet=False) as cluster,
        open_proxy(control_plane) as proxy,
        open_client(proxy.kubeconfig) as client,
    ):

        async def perform(*writes):
            writer = Writer(
                client, pod_version=lambda _: None, options=Options(), scheduler_names=OURS
            )
            answers = await asyncio.gather(*map(writer.perform, writes))
            (outcome,) = {answer.outcome for answer in answers}
            return outcome

        yield cluster, proxy, perform


async def new_pod(cluster, name="p", **options):
    return decode_pod(await cluster.create(manifests.pod(name, **options)))


def allocate(pod, claim, *names, request="gpu"):
    ids = [DeviceId(DRIVER, "n1", name) for name in names]
    allocation = Allocation(tuple(Grant(request, each) for each in ids))
    return AllocateClaim(1, pod, claim, allocation, tuple(Device(id=each) for each in ids))


def extended(pod, total):
    spec = ClaimSpec(((DeviceRequest(name=EXTENDED, device_class="gpu", count=total),),))
    claim = DeviceClaim(namespace=pod.namespace, name="own", spec=spec, is_extended=True)
    return allocate(pod, claim, *(f"gpu-{n}" for n in range(total)), request=EXTENDED)


def container(name, resources, **fields):
    return manifests.pod("p", resources=resources)["spec"]["containers"][0] | {
        "name": name,
        **fields,
    }


async def test_an_allocation_survives_a_lost_reply_and_is_never_replaced(device_plane):
    async with open_rig(device_plane) as (cluster, proxy, perform):
        pod, other = await new_pod(cluster), await new_pod(cluster, "other")
        claim = decode(await cluster.create(manifest := device_claim("c")))
        write = allocate(pod, claim, "gpu-0")
        for lost in ("/c$", "/c/status$"):
            proxy.inject(ResetAfter(), "PATCH", lost)
            assert await perform(write) is Outcome.UNKNOWN
        assert await perform(write) is DONE
        assert await perform(allocate(other, claim, "gpu-1")) is GONE
        stored = decode(await cluster.get(manifest))
        assert (stored.allocation, stored.consumers) == (write.allocation, (pod.uid,))
        assert stored.is_protected

        assert await perform(ReleaseClaim(2, pod, claim)) is GONE  # That version is old.
        assert await perform(ReleaseClaim(2, pod, stored)) is DONE
        assert await perform(replace(write, claim=stored, devices=())) is GONE
        assert not results(await cluster.get(manifest))

        await cluster.patch(manifest, {"metadata": {"finalizers": None}})
        await cluster.delete(manifest)
        assert await perform(write) is GONE
        await cluster.create(manifest)
        assert await perform(write) is GONE
        assert not results(await cluster.get(manifest))


async def test_the_pods_of_a_shared_claim_need_one_request_each(device_plane):
    async with open_rig(device_plane) as (cluster, proxy, perform):
        pods = [await new_pod(cluster, f"p{number}") for number in range(8)]
        claim = decode(await cluster.create(manifest := device_claim("c")))
        assert await perform(*(allocate(pod, claim, "gpu-0") for pod in pods)) is DONE
        assert [each.verb for each in proxy.requests] == ["PATCH"] * 9  # One is the finalizer.

        assert await perform(ReleaseClaim(2, pods[0], decode(await cluster.get(manifest)))) is DONE
        stored = decode(await cluster.get(manifest))
        assert stored.allocation
        assert set(stored.consumers) == {pod.uid for pod in pods[1:]}


@pytest.mark.parametrize(
    ("init", "main", "total"), [([], [1, 2], 3), ([2], [1, 3], 4), ([2], [0], 2)]
)
async def test_each_container_gets_its_extended_resources(device_plane, init, main, total):
    async with open_rig(device_plane) as (cluster, proxy, perform):
        wanted = {f"i{n}": count for n, count in enumerate(init)}
        wanted |= {f"m{n}": count for n, count in enumerate(main)}
        built = [container(name, {EXTENDED: count}) for name, count in wanted.items()]
        pod = await new_pod(
            cluster, initContainers=built[: len(init)], containers=built[len(init) :]
        )
        write = extended(pod, total)
        proxy.inject(ResetAfter(), "POST", "/resourceclaims$")
        assert [await perform(write) for _ in range(3)] == [Outcome.UNKNOWN, DONE, DONE]

        (stored,) = await cluster.list("ResourceClaim")
        told = (await cluster.get("p"))["status"]["extendedResourceClaimStatus"]
        assert told["resourceClaimName"] == stored["metadata"]["name"]
        given = {name: set() for name in wanted}
        for each in told["requestMappings"]:
            own = (it["device"] for it in results(stored) if it["request"] == each["requestName"])
            given[each["containerName"]].update(own)
        lasting = [given[name] for name in wanted if name[0] == "m"]
        assert [len(each) for each in lasting] == main
        assert len(set().union(*lasting)) == sum(main)
        assert all(len(given[name]) >= count for name, count in wanted.items())
        assert (len(results(stored)), decode(stored).owner) == (total, pod.uid)

        again = AllocateClaim(2, pod, decode(stored), decode(stored).allocation)
        assert await perform(again) is DONE
        unmapped = {"status": {"extendedResourceClaimStatus": None}}
        await cluster.patch("p", unmapped, subresource="status")
        assert await perform(again) is GONE
        assert await perform(ReleaseClaim(2, pod, decode(stored))) is DONE
        assert await cluster.list("ResourceClaim") == []


async def test_an_init_container_cannot_join_two_requests_in_kubernetes_1_34(device_plane):
    async with open_rig(device_plane) as (cluster, _, perform):
        init, main = container("init", {EXTENDED: 2}), container("main", {EXTENDED: 1})
        pod = await new_pod(cluster, initContainers=[init], containers=[main])
        assert await perform(extended(pod, 2)) is REFUSED
        assert await cluster.list("ResourceClaim") == []


def with_cards(pod, *shares):
    def grant(user, card, memory):
        consumed = FrozenMap({hami.MEMORY: memory, hami.CORES: 10, hami.SHARERS: 1})
        return Grant(user, DeviceId(hami.DRIVER, "n1", card), consumed)

    return BindPod(1, pod, "n1", tuple(grant(*each) for each in shares))


async def lock_holder(cluster):
    (node,) = await cluster.list("Node")
    return node["metadata"]["annotations"].get(LOCK, "").rpartition(",")[2]


@pytest.mark.parametrize(
    ("register", "prefix"), [(None, ";"), ("GPU-0,9,1,1,L4,0,true:GPU-1,9,1,1,L4,0,true:", "")]
)
@pytest.mark.parametrize("users", [("a", "b"), ("", "")])
async def test_cards_are_listed_by_container(control_plane, register, prefix, users):
    async with open_rig(control_plane) as (cluster, proxy, perform):
        await cluster.create(hami_node("n1", register=register))
        containers = [container("a", share()), container("none", {}), container("b", share())]
        pod = await new_pod(cluster, initContainers=[container("init", {})], containers=containers)
        write = with_cards(pod, (users[0], "GPU-1", 100), (users[1], "GPU-0", 200))
        proxy.inject(ResetAfter(), "POST", "/binding$")
        assert [await perform(write), await perform(write)] == [Outcome.UNKNOWN, DONE]
        metadata = (await cluster.get("p"))["metadata"]
        notes = {
            key.removeprefix("hami.io/"): text for key, text in metadata["annotations"].items()
        }
        cards = f"{prefix}GPU-1,NVIDIA,100,10:;;GPU-0,NVIDIA,200,10:;"
        assert notes["vgpu-devices-allocated"] == notes["vgpu-devices-to-allocate"] == cards
        assert (notes["bind-phase"], metadata["labels"]["hami.io/vgpu-node"]) == (
            "allocating",
            "n1",
        )
        assert await lock_holder(cluster) == "p"


async def test_a_lock_holds_while_its_pod_is_starting(control_plane):
    async with open_rig(control_plane) as (cluster, proxy, perform):
        node = await cluster.create(hami_node("n1"))

        async def bind(name, lock=None):
            if lock:
                await cluster.patch(node, {"metadata": {"annotations": {LOCK: lock}}})
            pod = await new_pod(cluster, name, resources=share(gpumem=1))
            return await perform(with_cards(pod, ("main", "GPU-0", 1))), await lock_holder(cluster)

        assert await bind("first") == (DONE, "first")
        assert await bind("second") == (THROTTLED, "first")
        assert await bind("old", f"2001-01-01T00:00:00Z,{cluster.namespace},first") == (DONE, "old")
        assert await bind("orphan", f"{timestamp()},{cluster.namespace},gone") == (DONE, "orphan")
        assert await bind("garbled", "what?") == (DONE, "garbled")
        proxy.inject(Answer(403), "POST", "/binding$")
        assert await bind("refused", "what?") == (REFUSED, "")

        register = {"hami.io/node-nvidia-register": json.dumps([{"id": "GPU-9"}])}
        await cluster.patch(node, {"metadata": {"annotations": register}})
        assert await bind("late") == (REFUSED, "")
