"""Gangs of the other dialects on a real API server, with the real Job controller."""

import pytest

from tests.support import dialects as d
from tests.support.cluster import open_cluster
from tests.support.gangs import await_placeholders, example, is_unschedulable, node_name, nodes
from tests.support.manifests import pod
from tests.support.proxy import open_proxy
from tests.support.scheduler import scheduler_for
from tests.support.waiting import eventually


async def pods_of(cluster, job, count, check):
    async def find():
        selector = f"job-name={job['metadata']['name']}"
        found = [it for it in await cluster.list("Pod", labels=selector) if check(it)]
        return found if len(found) == count else None

    return await eventually(find)


def is_running(pod):
    return pod["status"]["phase"] == "Running"


@pytest.mark.parametrize("name", ["job", "kueue", "volcano"])
async def test_an_example_waits_whole_and_then_completes(control_plane, name):
    *groups, job = example(name)
    job["spec"]["template"]["metadata"]["annotations"]["corral.io/duration"] = "0"
    async with (
        open_cluster(control_plane) as cluster,
        open_proxy(control_plane) as proxy,
        scheduler_for(cluster, proxy),
    ):
        await cluster.create_all(nodes("n1", "n2"))
        for group in groups:
            await d.install(cluster, group)
        await cluster.create_all([*groups, job])
        await pods_of(cluster, job, 3, is_unschedulable)
        assert not proxy.seen("POST", "/binding")
        await cluster.create(*nodes("n3"))
        await cluster.condition(job, "Complete", "True")
        for group in groups:
            await cluster.wait_for(group, lambda it: it["status"]["phase"] == "Completed")
        assert not cluster.rejections


async def test_a_job_retries_its_last_member_alone_and_is_a_new_gang_when_run_again(control_plane):
    job = d.job("train", 3, cpu=3)
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([*nodes("n1", "n2", "n3"), job])
        async with scheduler_for(cluster):
            *done, last = await pods_of(cluster, job, 3, is_running)
            for number, each in enumerate(done):
                await cluster.finish(each)
                await cluster.node_of(await cluster.create(pod(f"other-{number}", cpu=3)))
        await cluster.delete(last)
        async with scheduler_for(cluster):
            uid = last["metadata"]["uid"]
            await pods_of(
                cluster, job, 1, lambda it: is_running(it) and it["metadata"]["uid"] != uid
            )

            await cluster.kubectl("delete", "job", "train", "--cascade=foreground")
            await cluster.create(job)
            waiting = await pods_of(cluster, job, 3, is_unschedulable)
            assert not any(map(node_name, waiting))
            for number in range(2):
                await cluster.finish(f"other-{number}")
            await pods_of(cluster, job, 3, is_running)
        assert not cluster.rejections


async def test_placeholders_keep_a_leaders_workers_room_across_a_restart(control_plane):
    (declaration,) = example("leader-worker-set")

    def member(index):
        return d.member(f"serve-0-{index}", d.leader_worker_marks("serve", 3, index), cpu=3)

    async with open_cluster(control_plane) as cluster:
        await d.install(cluster, declaration)
        await cluster.create_all([*nodes("n1", "n2", "n3"), declaration])
        async with scheduler_for(cluster):
            await cluster.node_of(await cluster.create(member(0)))
            held = await await_placeholders(cluster, 2, node_name)
        await cluster.create(pod("rival", cpu=3))
        async with scheduler_for(cluster):
            await cluster.condition("rival", "PodScheduled", "False")
            workers = await cluster.create_all([member(1), member(2)])
            homes = [await cluster.node_of(each) for each in workers]
            assert sorted(homes) == sorted(map(node_name, held))
            await await_placeholders(cluster, 0)
        assert not cluster.rejections


async def test_a_marker_that_cannot_be_honoured_gets_a_warning(control_plane):
    flawed = {
        "absent": (d.volcano_marks("g"), "not installed"),
        "unread": ({"annotations": {"pod-group-name": "g"}}, "KAI"),
        "miscounted": (d.kueue_marks("g", "two"), "pod-group-total-count"),
    }
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        await cluster.create_all([d.member(name, marks) for name, (marks, _) in flawed.items()])
        for name, (_, text) in flawed.items():
            assert (await cluster.event(name, "GangScheduling", message=text))["type"] == "Warning"
