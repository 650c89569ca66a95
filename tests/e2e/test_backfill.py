"""Real Jobs borrow the room that is held for a gang, against the real API server."""

import json
from datetime import datetime

from tests.support.cluster import open_cluster
from tests.support.manifests import gang_annotations, job, node
from tests.support.scheduler import fetch, metrics, scheduler_for
from tests.support.waiting import eventually

HOUR, GRACE = 3600, 30
HINT = "corral.io/expected-runtime"


async def pods_of(cluster, name, count=1):
    async def created():
        found = await cluster.list("Pod", labels=f"job-name={name}")
        return len(found) == count and found

    return await eventually(created)


async def submit(cluster, name, *, count=1, **options):
    await cluster.create(job(name, count=count, app=name, cpu=4, **options))
    return await pods_of(cluster, name, count)


async def test_a_short_job_runs_ahead_of_a_gang_without_delaying_it(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster) as scheduler:

        async def explanation(pod):
            path = f"/api/v1/pods/{cluster.namespace}/{pod['metadata']['name']}/explanation"
            await cluster.condition(pod, "PodScheduled", "False")
            return json.loads((await fetch(scheduler.address, path))[1])

        await cluster.create_all([node("n1"), node("n2")])
        [running] = await submit(cluster, "running", activeDeadlineSeconds=HOUR)
        began = (await cluster.phase(running, "Running"))["status"]["startTime"]
        wide = await submit(cluster, "wide", count=2, annotations=gang_annotations(2, cpu=4))
        promised = datetime.fromisoformat(began).timestamp() + HOUR + GRACE

        async def is_promised():
            return (await explanation(wide[0]))["expected_start"] == promised

        await eventually(is_promised)

        [long] = await submit(cluster, "long", activeDeadlineSeconds=2 * HOUR)
        [vague] = await submit(cluster, "vague", annotations={HINT: "soon"})
        warning = await cluster.event(vague, "Scheduling", message=HINT)
        assert warning["type"] == "Warning"
        assert HOUR - 120 < (await explanation(long))["forecast"]["limitToStartNow"] <= HOUR

        [short] = await submit(cluster, "short", activeDeadlineSeconds=600)
        await cluster.node_of(short)
        found = await metrics(scheduler.address)
        assert found['corral_held_lent_resource{resource="vcore"}'] == 4000
        assert await is_promised()

        await cluster.finish(short)
        await cluster.finish(running)
        assert {await cluster.node_of(each) for each in wide} == {"n1", "n2"}
        assert ["nodeName" in (await cluster.get(it))["spec"] for it in (long, vague)] == [
            False
        ] * 2
        found = await metrics(scheduler.address)
        assert found['corral_holder_starts_total{result="on_time"}'] == 1
        assert not cluster.rejections
