"""The gangs of examples/gangs/ on a real API server."""

import json

from tests.support.cluster import open_cluster
from tests.support.gangs import (
    EXAMPLES,
    await_placeholders,
    creations,
    example,
    executors_of,
    is_unschedulable,
    node_name,
    nodes,
    placeholders,
)
from tests.support.manifests import YUNIKORN, config_map, gang_annotations, pod
from tests.support.proxy import open_proxy
from tests.support.scheduler import scheduler_for
from tests.support.waiting import eventually


async def pods_of(cluster, job, count, check):
    """Wait until so many of a Job's pods pass `check`."""

    async def find():
        found = [it for it in await cluster.list("Pod", labels=f"job-name={job}") if check(it)]
        return found if len(found) == count else None

    return await eventually(find)


async def test_spark_executors_take_the_room_that_their_placeholders_held(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        await cluster.create_all(nodes("n1", "n2"))
        driver = await cluster.create(*example("spark-driver"))
        await cluster.node_of(driver)
        held = await placeholders(cluster)
        assert [bool(node_name(each)) for each in held] == [True] * 3
        assert held[0]["metadata"]["ownerReferences"][0]["uid"] == driver["metadata"]["uid"]
        requests = held[0]["spec"]["containers"][0]["resources"]["requests"]
        assert requests == {"cpu": "2", "memory": "4505Mi"}

        await cluster.create(pod("rival", cpu=2))
        await cluster.condition("rival", "PodScheduled", "False")
        executors = await cluster.create_all(executors_of(driver))
        homes = [await cluster.node_of(each) for each in executors]
        assert sorted(homes) == sorted(map(node_name, held))
        assert not await placeholders(cluster)
        assert not node_name(await cluster.get("rival"))
        assert not cluster.rejections

        async def has_yunikorns_events():
            actions = [each["action"] for each in await cluster.events(driver)]
            ends = {"CreatingPlaceholders", "GangReservationComplete"}
            return ends <= set(actions) and actions.count("PlaceholderAllocated") == 3

        await eventually(has_yunikorns_events)


async def test_deleting_a_driver_takes_its_placeholders_along(control_plane):
    async with open_cluster(control_plane) as cluster:
        async with scheduler_for(cluster):
            driver = await cluster.create(*example("spark-driver"))
            await await_placeholders(cluster, 3)
        await cluster.delete(driver)
        await await_placeholders(cluster, 0)


async def test_a_ray_job_grows_a_pool_from_zero_and_starts_whole(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.kubectl("apply", "-f", EXAMPLES / "ray-job.yaml")
        members = example("ray-job")
        async with scheduler_for(cluster, proxy):
            await await_placeholders(cluster, 1, is_unschedulable)
            for member in members:
                await cluster.wait_for(member, is_unschedulable)
            await cluster.create(*nodes("n1"))
            await cluster.condition("tune-head", "PodScheduled", message="the nodes were empty")
            await cluster.create(pod("small"))
            await cluster.node_of("small")
            await cluster.finish("small")
            assert len(proxy.seen("POST", "/binding")) == 1

            await cluster.create(*nodes("n2"))
            assert {await cluster.node_of(member) for member in members} == {"n1", "n2"}
            (seat,) = await placeholders(cluster)
            annotations = members[0]["metadata"]["annotations"]
            submitter = pod(
                "submitter", cpu="500m", memory="200Mi", labels={"applicationId": "tune"}
            )
            submitter["metadata"]["annotations"] = annotations | {
                f"{YUNIKORN}task-group-name": "submittergroup"
            }
            assert await cluster.node_of(await cluster.create(submitter)) == node_name(seat)
        assert creations(proxy) == [seat["metadata"]["name"]]
        assert not cluster.rejections


async def test_an_indexed_job_waits_whole_and_needs_no_placeholders(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create_all([*nodes("n1", "n2", "n3", "n4"), pod("busy", nodeName="n4")])
        (job,) = example("indexed-job")
        job["spec"]["template"]["metadata"]["annotations"]["corral.io/duration"] = "0"
        await cluster.create(job)
        await pods_of(cluster, "train", 4, bool)
        async with scheduler_for(cluster, proxy):
            await pods_of(cluster, "train", 4, is_unschedulable)
            assert not proxy.seen("POST", "/binding")
            await cluster.finish("busy")
            await cluster.condition(job, "Complete", "True")
        assert (creations(proxy), cluster.rejections) == ([], [])


async def test_a_hard_gang_times_out_and_its_id_is_used_again_at_once(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        await cluster.create(*nodes("n1"))
        (driver,) = example("spark-driver")
        policy = "placeholderTimeoutInSeconds=1 gangSchedulingStyle=Hard"
        annotations = driver["metadata"]["annotations"]
        annotations[f"{YUNIKORN}schedulingPolicyParameters"] = policy
        failed = await cluster.phase(await cluster.create(driver), "Failed")
        assert failed["status"]["reason"] == "ResourceReservationTimeout"
        assert [it["reason"] for it in failed["status"]["conditions"]] == [
            failed["status"]["reason"]
        ]

        await cluster.create(*nodes("n2"))
        del annotations[f"{YUNIKORN}schedulingPolicyParameters"]
        driver["metadata"]["name"] = "again"
        await cluster.node_of(await cluster.create(driver))
        await await_placeholders(
            cluster, 3, lambda it: it["metadata"]["ownerReferences"][0]["name"] == "again"
        )


async def test_always_makes_a_placeholder_for_every_member_whatever_the_id(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        annotations = gang_annotations(2, group="My Workers") | {f"{YUNIKORN}app-id": "ETL run/7_"}
        members = [pod(name, annotations=annotations) for name in ("one", "two")]
        settings = config_map({"corral.gang.placeholders": "always"})
        await cluster.create_all([*nodes("n1"), *members, settings])
        async with scheduler_for(cluster, proxy):
            assert [await cluster.node_of(each) for each in members] == ["n1", "n1"]
        assert (len(creations(proxy)), await placeholders(cluster)) == (2, [])


async def test_pod_groups_work_once_their_definition_is_installed(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        group, job = example("pod-group")
        await cluster.create_all([*nodes("n1"), job])
        first, *_ = await pods_of(cluster, "solver", 3, bool)
        await cluster.condition(first, "PodScheduled", message="PodGroup solver does not exist")

        definition = await cluster.create(*example("pod-group-crd"))
        await cluster.condition(definition, "Established", "True")
        path = f"/apis/{group['apiVersion']}/namespaces/{cluster.namespace}/podgroups"
        await cluster.client.request("POST", path, body=group)
        waiting = await pods_of(cluster, "solver", 3, is_unschedulable)
        assert not any(map(node_name, waiting))
        await cluster.create(*nodes("n2"))
        await pods_of(cluster, "solver", 3, node_name)


async def test_flaws_in_a_declaration_are_named(control_plane):
    groups = json.dumps([{"name": "workers", "minMember": "two", "minResource": {}}])
    flawed = {
        "malformed": {f"{YUNIKORN}task-groups": groups},
        "misspelt": gang_annotations(1, parameters="placeholderTimeoutSeconds=30"),
        "vast": gang_annotations(50_001),
    }
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        pods = [pod(name, app=name, annotations=flaw) for name, flaw in flawed.items()]
        await cluster.create_all([*nodes("n1"), *pods])
        for name, text in [
            ("malformed", "task-groups[0].minMember"),
            ("misspelt", "did you mean placeholderTimeoutInSeconds?"),
        ]:
            assert (await cluster.event(name, "GangScheduling", message=text))["type"] == "Warning"
            assert await cluster.node_of(name) == "n1"
        vast = await cluster.phase("vast", "Failed")
        assert vast["status"]["message"].endswith("has 50001 members, and the limit is 50000")
        assert not await placeholders(cluster)
