"""Pods that ask for devices, beside the real claim controller. Every test's claims are audited."""

import json
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from corral.kube import lease
from corral.sandbox.control_plane import DEVICE_GATES
from corral.sandbox.processes import open_process_group
from tests.chaos.devices import CLAIMS, Claim, overcommitted_devices
from tests.chaos.history import open_recorder
from tests.e2e.test_failover import PATIENT
from tests.e2e.test_faults import documented_account
from tests.support.cluster import open_cluster
from tests.support.device_manifests import (
    BY_CLASS,
    DRIVER,
    LOCK,
    alternative,
    claim_template,
    device,
    device_claim,
    device_class,
    device_slice,
    hami_node,
    request,
    results,
    share,
    taint_rule,
    uses,
)
from tests.support.manifests import YUNIKORN, config_map, namespace, node, pod
from tests.support.proxy import Hang, HangAfter, ResetAfter, open_proxy
from tests.support.replicas import until_leading
from tests.support.running import running
from tests.support.scheduler import metrics, open_command, scheduler_for
from tests.support.waiting import eventually

OWN = f"device.attributes['{DRIVER}']"
LANES = 8
EXTENDED = "example.com/gpu"


@asynccontextmanager
async def open_audited(control_plane, *objects, race=False):
    """Only in a `race` with another scheduler may two claims have one device, for a moment."""
    async with (
        open_cluster(control_plane) as cluster,
        open_recorder(control_plane, CLAIMS, Claim) as recorder,
        running(recorder),
    ):
        await cluster.create_all(objects)
        yield cluster
        await eventually(recorder.is_up_to_date)
        changes = recorder.pods.values() if race else recorder.changes
        assert list(overcommitted_devices(changes, LANES)) == []
        assert cluster.rejections == []


async def claims_of(cluster, name):
    """Wait until a pod is bound, and return the claims that it has reserved."""
    await cluster.node_of(name)
    return [
        claim
        for claim in await cluster.list("ResourceClaim")
        if any(each["name"] == name for each in claim["status"].get("reservedFor", ()))
    ]


async def devices_of(cluster, name):
    found = (each for claim in await claims_of(cluster, name) for each in results(claim))
    return sorted(f"{each['pool']}/{each['device']}" for each in found)


async def submit(cluster, name, *requests, **devices):
    """Create a pod with a claim of the same name."""
    await cluster.create(device_claim(name, *requests, **devices))
    await cluster.create(pod(name, cpu=0, **uses(name)))


async def told(cluster, name, message):
    await cluster.condition(name, "PodScheduled", "False", message=message)


async def until_bound(cluster, count):
    async def bound():
        pods = await cluster.list("Pod", fields="spec.nodeName!=,status.phase=Running")
        return len(pods) >= count and pods

    return await eventually(bound, 60)


def queues(*children):
    root = {"name": "root", "submitacl": "*", "queues": children}
    return config_map(
        {"queues.yaml": json.dumps({"partitions": [{"name": "default", "queues": [root]}]})}
    )


async def test_each_way_of_asking_with_the_documented_rights(device_plane):
    def gpu(number, model, numa):
        return device(f"gpu-{number}", attributes={"model": model, "numa": numa})

    def setting(value, **fields):
        return {"opaque": {"driver": DRIVER, "parameters": {"mode": value}}, **fields}

    async with open_audited(
        device_plane,
        *map(node, ("n1", "n2")),
        device_class("gpu", f"device.driver == '{DRIVER}'", config=[setting("class")]),
        device_slice("n1", [gpu(0, "H100", 0), gpu(1, "H100", 1), gpu(2, "H100", 1)]),
        device_slice("n2", [gpu(0, "L4", 0), gpu(1, "L4", 1)]),
    ) as cluster:
        admin = {"resource.kubernetes.io/admin-access": "true"}
        await cluster.patch(namespace(cluster.namespace), {"metadata": {"labels": admin}})
        async with scheduler_for(cluster, kubeconfig=await documented_account(cluster)):
            together = [{"matchAttribute": f"{DRIVER}/numa"}]
            await submit(cluster, "pair", request(count=2), constraints=together)
            assert await devices_of(cluster, "pair") == ["n1/gpu-1", "n1/gpu-2"]
            await submit(cluster, "all", request(f"{OWN}.model == 'L4'", allocationMode="All"))
            assert await devices_of(cluster, "all") == ["n2/gpu-0", "n2/gpu-1"]

            options = [alternative(name="two", count=2), alternative(name="one")]
            config = [setting(name, requests=[f"gpu/{name}"]) for name in ("one", "two")]
            await submit(cluster, "any", {"name": "gpu", "firstAvailable": options}, config=config)
            (claim,) = await claims_of(cluster, "any")
            allocation = claim["status"]["allocation"]
            assert [(it["request"], it["device"]) for it in results(claim)] == [
                ("gpu/one", "gpu-0")
            ]
            assert allocation["devices"]["config"] == [
                setting("class", source="FromClass", requests=["gpu/one"]),
                setting("one", source="FromClaim", requests=["gpu/one"]),
            ]
            here = {"key": "metadata.name", "operator": "In", "values": ["n1"]}
            assert allocation["nodeSelector"] == {"nodeSelectorTerms": [{"matchFields": [here]}]}

            await cluster.create(pod("sharer", **uses("any")))
            assert await devices_of(cluster, "sharer") == ["n1/gpu-0"]
            await submit(cluster, "monitor", request(count=3, adminAccess=True))
            assert len(await devices_of(cluster, "monitor")) == 3

            await cluster.create(claim_template("one"))
            await cluster.create(pod("next", **uses(template="one")))
            await told(cluster, "next", "2 have")
            await cluster.finish("any")
            await cluster.finish("sharer")
            assert await devices_of(cluster, "next") == ["n1/gpu-0"]


async def test_bad_input_stops_only_its_own_pods(device_plane):
    async with (
        open_audited(
            device_plane,
            *map(node, ("n1", "n2")),
            hami_node("h1", register="[{"),
            device_class(),
            device_slice("n1", 2),
            device_slice("n2", [device("half", attributes={"index": 7})], slices=2),
        ) as cluster,
        scheduler_for(cluster),
    ):
        await submit(cluster, "typo", request(f"{OWN}.colour == 'red'"))
        await submit(cluster, "picky", request(f"{OWN}.index > 9"))
        await submit(cluster, "slow", request(r"device.driver.matches('\\pL{900}')"))
        await submit(cluster, "whole", request(f"{OWN}.index == 7", allocationMode="All"))
        await cluster.create(pod("orphan", **uses("absent")))
        await cluster.create(pod("fraction", resources=share(gpumem=1)))
        await submit(cluster, "sound", request(f"{OWN}.index == 1"))
        assert await devices_of(cluster, "sound") == ["n1/gpu-1"]
        await told(cluster, "typo", 'no attribute or capacity "colour"')
        await told(cluster, "picky", ".index > 9` refuses 3")
        await told(cluster, "slow", "too large")
        await told(cluster, "whole", f"pool {DRIVER}/n2 is incomplete")
        await told(cluster, "orphan", "claim absent does not exist")
        await told(cluster, "fraction", "hami.io/node-nvidia-register")


async def test_partitions_taints_and_capacity(device_plane):
    def part(name, size):
        counters = [{"counterSet": "card", "counters": {"slices": {"value": str(size)}}}]
        return device(name, attributes={"kind": name}, consumesCounters=counters)

    def kind(name, **fields):
        return request(f"{OWN}.kind.startsWith('{name}')", **fields)

    card = [{"name": "card", "counters": {"slices": {"value": "2"}}}]
    lanes = {"value": str(LANES), "requestPolicy": {"default": "2", "validValues": ["2", "4"]}}
    nic = device("nic", attributes={"kind": "nic"}, capacity={"lanes": lanes})
    async with (
        open_audited(
            device_plane,
            node("n1"),
            device_class(),
            device_slice("n1", [part("whole", 2), part("half-a", 1)], sharedCounters=card),
            device_slice(
                None, [nic | {"allowMultipleAllocations": True}], pool="net", allNodes=True
            ),
            device_slice("n1", [device("old", attributes={"kind": "old"})], pool="attic"),
            taint_rule("worn", "worn", pool="attic"),
        ) as cluster,
        scheduler_for(cluster),
    ):
        await submit(cluster, "half", kind("half"))
        assert await devices_of(cluster, "half") == ["n1/half-a"]
        await submit(cluster, "whole", kind("whole"))
        await told(cluster, "whole", "too few free devices for request gpu")
        await cluster.finish("half")
        assert await devices_of(cluster, "whole") == ["n1/whole"]

        await submit(cluster, "wary", kind("old"))
        await told(cluster, "wary", "taints rule out 1")
        tolerations = [{"key": "worn", "operator": "Exists", "tolerationSeconds": 60}]
        await submit(cluster, "bold", kind("old", tolerations=tolerations))
        assert results(*await claims_of(cluster, "bold"))[0]["tolerations"] == tolerations

        for name in "ab":
            await submit(cluster, name, kind("nic", capacity={"requests": {"lanes": "3"}}))
        shares = [results(*await claims_of(cluster, name))[0] for name in "ab"]
        assert [each["consumedCapacity"] for each in shares] == [{"lanes": "4"}] * 2
        assert shares[0]["shareID"] != shares[1]["shareID"]
        await submit(cluster, "c", kind("nic"))
        await told(cluster, "c", "too few free devices")


async def test_a_pod_waits_for_its_binding_conditions(device_plane):
    conditions = {"bindingConditions": ["attached"], "bindingFailureConditions": ["broken"]}
    far = device_slice(
        None, [device("far", bindsToNode=True, **conditions)], pool="net", allNodes=True
    )

    async def report(condition):
        true = {"type": condition, "status": "True", "reason": "Done", "message": ""}
        true["lastTransitionTime"] = "2030-01-01T00:00:00Z"
        reports = [{"driver": DRIVER, "pool": "net", "device": "far", "conditions": [true]}]
        await cluster.patch(
            device_claim("p"), {"status": {"devices": reports}}, subresource="status"
        )

    async with (
        open_audited(device_plane, node("n1"), device_class(), far) as cluster,
        scheduler_for(cluster),
    ):
        await submit(cluster, "p")
        await told(cluster, "p", "waits for condition attached")
        allocation = (await cluster.get(device_claim("p")))["status"]["allocation"]
        assert {"allocationTimestamp", "nodeSelector"} <= allocation.keys()
        await report("broken")
        await cluster.wait_for(device_claim("p"), lambda it: "devices" not in it["status"])
        await cluster.wait_for(device_claim("p"), results)
        assert "nodeName" not in (await cluster.get("p"))["spec"]
        await report("attached")
        assert await devices_of(cluster, "p") == ["net/far"]


async def test_an_extended_resource_comes_from_a_plugin_or_from_a_claim(device_plane):
    async with (
        open_audited(
            device_plane,
            node("plugin", resources={EXTENDED: 1}),
            node("n1"),
            device_class(extendedResourceName=EXTENDED),
            device_slice("n1", 3),
        ) as cluster,
        scheduler_for(cluster, kubeconfig=await documented_account(cluster)),
    ):
        await cluster.create(pod("two", resources={EXTENDED: 2}))
        await cluster.create(pod("by-class", resources={f"{BY_CLASS}gpu": 1}))
        both = await devices_of(cluster, "two") + await devices_of(cluster, "by-class")
        assert sorted(both) == ["n1/gpu-0", "n1/gpu-1", "n1/gpu-2"]
        await cluster.create(pod("plain", resources={EXTENDED: 1}))
        assert (await cluster.node_of("plain"), await claims_of(cluster, "plain")) == ("plugin", [])

        await cluster.create(pod("later", resources={EXTENDED: 2}))
        await told(cluster, "later", f"insufficient {EXTENDED}")
        await cluster.finish("two")  # Kubernetes 1.34 would leave it its claim.
        assert len(await devices_of(cluster, "later")) == 2


async def test_a_gang_gets_all_its_devices_or_pins_none(device_plane):
    needs = {"cpu": "1", f"{BY_CLASS}gpu": "1"}
    groups = json.dumps([{"name": "all", "minMember": 3, "minResource": needs}])
    notes = {f"{YUNIKORN}task-group-name": "all", f"{YUNIKORN}task-groups": groups}
    members = [
        pod(f"m{n}", app="gang", annotations=notes, **uses(template="one")) for n in range(3)
    ]
    objects = (node("n1"), node("n2"), device_class(), device_slice("n1", 2), claim_template("one"))
    async with open_audited(device_plane, *objects) as cluster, scheduler_for(cluster):
        await cluster.create(members[0])
        await told(cluster, "m0", "gang")
        assert not any(map(results, await cluster.list("ResourceClaim")))

        await cluster.create(device_slice("n2", 1))
        await cluster.node_of("m0")
        await cluster.create(pod("rival", **uses(template="one")))  # Placeholders hold the rest.
        await told(cluster, "rival", "gpu")
        await cluster.create_all(members[1:])
        given = [each for n in range(3) for each in await devices_of(cluster, f"m{n}")]
        assert sorted(given) == ["n1/gpu-0", "n1/gpu-1", "n2/gpu-0"]


async def test_a_maximum_counts_devices_and_a_guarantee_reclaims_one(device_plane):
    def worker(name, queue):
        return pod(name, cpu=0, app=name, queue=f"root.{queue}", **uses(template="one"))

    config = queues(
        {"name": "borrower", "resources": {"max": {f"{BY_CLASS}gpu": 2}}},
        {
            "name": "owner",
            "resources": {"guaranteed": {f"{BY_CLASS}gpu": 2}},
            "properties": {"preemption.delay": "1ms"},
        },
    )
    objects = (node("n1"), device_class(), device_slice("n1", 3), claim_template("one"), config)
    async with open_audited(device_plane, *objects) as cluster, scheduler_for(cluster):
        await cluster.create_all(worker(f"b{n}", "borrower") for n in range(2))
        await until_bound(cluster, 2)
        await cluster.create(worker("b2", "borrower"))
        await told(cluster, "b2", "root.borrower")
        await cluster.delete("b2")
        await cluster.create_all(worker(f"o{n}", "owner") for n in range(2))
        assert await devices_of(cluster, "o0") != await devices_of(cluster, "o1")
        assert Counter(it["metadata"]["name"][0] for it in await cluster.list("Pod")) == {
            "o": 2,
            "b": 1,
        }


async def test_hami_starts_one_pod_at_a_time_and_no_card_is_overcommitted(control_plane):
    async with open_cluster(control_plane) as cluster:
        shared = await cluster.create(hami_node("n1", cards=2, memory=10000))
        await cluster.create_all(
            pod(f"p{n}", cpu=0, resources=share(gpumem=4000)) for n in range(4)
        )
        async with scheduler_for(cluster, kubeconfig=await documented_account(cluster)) as first:
            pods = await until_bound(cluster, 4)
            counted = await metrics(first.address, "/metrics")
        assert counted['corral_api_errors_total{action="BindPod",outcome="throttled"}'] == 0
        cards = Counter(
            it["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"] for it in pods
        )
        assert cards == {"GPU-0,NVIDIA,4000,0:;": 2, "GPU-1,NVIDIA,4000,0:;": 2}
        assert LOCK not in (await cluster.get(shared))["metadata"]["annotations"]

        async with scheduler_for(cluster):  # It has only the annotations to go by.
            await cluster.create(pod("fifth", cpu=0, resources=share(gpumem=4000)))
            await told(cluster, "fifth", "too few free devices")
            await cluster.finish("p0")
            await cluster.phase("fifth", "Running")
        assert cluster.rejections == []


def backlog(nodes, pods, **options):
    """Nodes of four devices, and pods that want one each."""
    names = [f"n{number}" for number in range(nodes)]
    return [
        device_class(),
        *map(node, names),
        *(device_slice(name, 4) for name in names),
        *(device_claim(f"p{number}") for number in range(pods)),
        *(pod(f"p{number}", cpu=0, **uses(f"p{number}"), **options) for number in range(pods)),
    ]


async def every_device_is_used_once(cluster, count):
    pods = await until_bound(cluster, count)
    claims = {it["metadata"]["name"]: it for it in await cluster.list("ResourceClaim")}
    given = [(it["spec"]["nodeName"], *results(claims[it["metadata"]["name"]])) for it in pods]
    assert all(host == result["pool"] for host, result in given)
    assert len({(host, result["device"]) for host, result in given}) == len(pods) == count


async def test_lost_replies_and_a_kill(device_plane):
    async with (
        open_audited(device_plane, *backlog(3, 16)) as cluster,
        open_proxy(device_plane) as proxy,
    ):
        proxy.inject(ResetAfter(), "PATCH", "/resourceclaims/[^/]*$", times=3)
        proxy.inject(ResetAfter(), "PATCH", "/resourceclaims/.*/status$", times=3)
        unanswered = proxy.inject(HangAfter(), "PATCH", "/resourceclaims/.*/status$", times=4)
        unsent = proxy.inject(Hang(), "POST", "/binding$", times=2)
        async with open_command("--kubeconfig", proxy.kubeconfig):
            await eventually(lambda: unanswered.hits == 4 and unsent.hits == 2)
        proxy.heal()
        await eventually(lambda: not proxy.writes_in_flight)
        async with scheduler_for(cluster):
            await every_device_is_used_once(cluster, 12)


async def test_a_standby_whose_watch_of_claims_is_behind_takes_over(device_plane, monkeypatch):
    monkeypatch.setattr(lease, "TIMING", PATIENT)
    objects = backlog(1, 6)
    async with (
        open_audited(device_plane, *objects[:-6]) as cluster,
        open_proxy(device_plane) as proxy,
        scheduler_for(cluster, leader_elect=True) as first,
        scheduler_for(cluster, proxy, leader_elect=True) as second,
    ):
        await until_leading(first)
        assert proxy.silence_watches("resourceclaims") == 1
        await cluster.create_all(objects[-6:-3])
        await until_bound(cluster, 3)
        await first.stop()
        await cluster.create_all(objects[-3:])
        await until_leading(second)
        proxy.drop_watches(only_silent=True)
        await every_device_is_used_once(cluster, 4)


@pytest.mark.parametrize("race", [False, True])
async def test_beside_kube_scheduler(device_plane, race):
    """In the race, our write lands after kube-scheduler has given the same device to another."""
    theirs = [
        device_claim("theirs"),
        pod("theirs", scheduler="default-scheduler", **uses("theirs")),
    ]
    async with (
        open_audited(device_plane, *backlog(1, 0), race=race) as cluster,
        open_proxy(device_plane) as proxy,
        scheduler_for(cluster, proxy),
    ):
        if race:
            held = proxy.inject(Hang(), "PATCH", "/resourceclaims/.*/status$", times=4)
            await cluster.create_all(backlog(0, 4)[1:])
            await eventually(lambda: held.hits == 4)
        await cluster.create_all(theirs)
        with open_process_group() as group:
            flags = f"--kubeconfig={cluster.kubeconfig} --secure-port=0 --leader-elect=false"
            command = [
                device_plane.kube_scheduler,
                *flags.split(),
                f"--feature-gates={DEVICE_GATES}",
            ]
            group.start("kube-scheduler", command, {})
            await cluster.node_of("theirs", timeout=60)
        proxy.heal()
        if not race:
            await cluster.create_all(backlog(0, 4)[1:])
        await every_device_is_used_once(cluster, 4)

        async def only_four_are_allocated():
            return (
                not proxy.writes_in_flight
                and sum(map(len, map(results, await cluster.list("ResourceClaim")))) == 4
            )

        await eventually(only_four_are_allocated)
