"""Pods with volumes, beside the real PV controller and a simulated provisioner."""

from corral.kube.decode.names import BOUND_BY_CONTROLLER, SELECTED_NODE
from tests.support.cluster import open_cluster
from tests.support.manifests import (
    claim,
    config_map,
    gang_annotations,
    local_volume,
    manifest,
    node,
    pod,
    storage_class,
)
from tests.support.provisioner import DRIVER, Provisioner
from tests.support.running import running
from tests.support.scheduler import scheduler_for

DYNAMIC = storage_class("dynamic", provisioner=DRIVER)


def user(name, claim_name, **options):
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": claim_name}}
    return pod(name, volumes=[volume], **options)


def csi_object(kind, name, **fields):
    return manifest("storage.k8s.io/v1", kind, name, **fields)


def selected(claim):
    return claim["metadata"].get("annotations", {}).get(SELECTED_NODE)


async def told(cluster, name, message, reason="Unschedulable"):
    await cluster.condition(name, "PodScheduled", "False", reason=reason, message=message)


async def test_a_pod_waits_in_turn_for_its_claim_its_class_and_a_volume(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        await cluster.create_all([node("n1"), node("n2")])
        await cluster.create_all([user(name, name) for name in ("a", "b", "c")])
        await told(cluster, "a", "volume claim a does not exist")
        await cluster.create(claim("b", storage_class="local"))
        await told(cluster, "b", "storage class local of claim b does not exist")
        await cluster.create(storage_class("local"))
        await told(cluster, "b", "2 have no free volume for claim b")

        disk = local_volume("disk", node="n2", storage_class="local", mountOptions=["noatime"])
        disk["metadata"]["annotations"] = {"example.com/rack": "7"}
        await cluster.create(disk)
        assert await cluster.node_of("b") == "n2"
        bound = await cluster.get(disk)
        assert bound["spec"]["claimRef"]["name"] == "b"
        assert bound["spec"]["mountOptions"] == ["noatime"]
        assert bound["metadata"]["annotations"] == {
            "example.com/rack": "7",
            BOUND_BY_CONTROLLER: "yes",
        }


async def test_an_ephemeral_volume_goes_where_the_provisioner_can_make_it(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        await cluster.create_all([node("n1"), node("n2"), DYNAMIC])
        template = {"spec": claim(None, storage_class="dynamic")["spec"]}
        volume = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": template}}
        async with running(Provisioner(cluster, refusals=1)) as provisioner:
            chosen = await cluster.node_of(await cluster.create(pod("p", volumes=[volume])))
        assert {chosen, *provisioner.refused} == {"n1", "n2"}
        await cluster.event("p", "PodVolumesBindFailure", message="asks for another node")


async def test_a_timeout_frees_the_room(control_plane):
    async with open_cluster(control_plane) as cluster:
        settings = config_map({"service.volumeBindTimeout": "1s"})
        data = claim("data", storage_class="dynamic")
        await cluster.create_all([node("n1"), DYNAMIC, settings, data, user("slow", "data", cpu=3)])
        async with scheduler_for(cluster):
            await cluster.wait_for(data, lambda it: "annotations" in it["metadata"])
            assert await cluster.node_of(await cluster.create(pod("next", cpu=3))) == "n1"
            await cluster.event("slow", "PodVolumesBindFailure", message="gave up after 1 s")
            await cluster.finish("next")
            async with running(Provisioner(cluster)):
                assert await cluster.node_of("slow") == "n1"
        assert not cluster.rejections


async def test_a_slow_volume_delays_nobody_else_and_survives_a_restart(control_plane):
    async with open_cluster(control_plane) as cluster:
        data = claim("data", storage_class="dynamic")
        await cluster.create_all([node("n1"), node("n2"), DYNAMIC, data, user("slow", "data")])
        async with scheduler_for(cluster):
            await told(cluster, "slow", "claim data to be provisioned", "SchedulingSkipped")
            await cluster.node_of(await cluster.create(pod("quick")))
            chosen = selected(await cluster.get(data))
        await cluster.create(pod("filler", cpu=2, nodeName=chosen))
        async with scheduler_for(cluster), running(Provisioner(cluster)):
            assert await cluster.node_of("slow") == chosen


async def test_capacity_and_attachments_are_followed(control_plane):
    async with open_cluster(control_plane) as cluster:
        limited = {"name": DRIVER, "nodeID": "n2", "allocatable": {"count": 1}}
        source = {"persistentVolumeName": "old"}
        attachment = csi_object(
            "VolumeAttachment", "va", spec={"attacher": DRIVER, "nodeName": "n2", "source": source}
        )
        csi = {"driver": DRIVER, "volumeHandle": "old"}
        await cluster.create_all(
            [
                *(node("n1"), node("n2"), DYNAMIC, attachment),
                local_volume("old", node="n2", storage_class="", csi=csi, local=None),
                csi_object("CSIDriver", DRIVER, spec={"storageCapacity": True}),
                csi_object("CSINode", "n2", spec={"drivers": [limited]}),
                csi_object(
                    "CSIStorageCapacity",
                    "n2",
                    storageClassName="dynamic",
                    capacity="1Gi",
                    nodeTopology={"matchLabels": {"kubernetes.io/hostname": "n2"}},
                ),
                claim("data", storage_class="dynamic"),
                user("p", "data"),
            ]
        )
        async with scheduler_for(cluster), running(Provisioner(cluster)):
            await told(cluster, "p", "1 have too little storage capacity for claim data")
            await told(cluster, "p", f"1 cannot attach enough volumes of driver {DRIVER}")
            await cluster.delete(attachment)
            assert await cluster.node_of("p") == "n2"


async def test_a_claim_moves_when_its_selected_node_is_deleted(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        data = claim("data", storage_class="dynamic")
        await cluster.create_all([node("n1"), DYNAMIC, data, user("p", "data")])
        await cluster.wait_for(data, lambda it: selected(it) == "n1")
        await cluster.create(node("n2"))
        await cluster.delete(node("n1"))
        await cluster.wait_for(data, lambda it: selected(it) == "n2")
        async with running(Provisioner(cluster)):
            assert await cluster.node_of("p") == "n2"


async def test_whole_node_members_share_a_claim_that_waits_for_its_first_consumer(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        data = claim("data", storage_class="dynamic", accessModes=["ReadWriteMany"])
        asked = {"cpu": 4, "app": "job", "annotations": gang_annotations(2, cpu=4)}
        members = [user(name, "data", **asked) for name in ("a", "b")]
        await cluster.create_all([node("n1"), node("n2"), DYNAMIC, data, *members])
        async with running(Provisioner(cluster)):
            assert {await cluster.node_of(each) for each in members} == {"n1", "n2"}
