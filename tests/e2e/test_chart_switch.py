"""Runs the commands of docs/switching.md, there and back, while jobs run.

Corral's own programs stand in for YuniKorn's, but for a scheduler that `--yunikorn` gives.
As there, the webhook does not trust the scheduler.
"""

import pytest

from tests.admission.installation import AUTHORITIES, MUTATING, SERVICE, plain_pod
from tests.deploy.release import ADMISSION, BATCH, QUEUES, SCHEDULER, open_release
from tests.support.checkout import CHECKOUT
from tests.support.manifests import gang_annotations, manifest, node
from tests.support.waiting import eventually
from tests.support.yunikorn import steps

STAND_IN = CHECKOUT / "tests" / "deploy" / "yunikorn"


def work(name, queue="root.small", **options):
    return plain_pod(name, app=name, queue=queue, nodeSelector=BATCH, **options)


async def deployments(release):
    return {it["metadata"]["name"] for it in await release.home.list("Deployment")}


async def identities(release):
    """The uids of what must be the same objects afterwards."""
    kept = [
        AUTHORITIES,
        MUTATING,
        manifest("v1", "Service", SERVICE),
        manifest("v1", "Service", "yunikorn-service"),
        manifest("v1", "ServiceAccount", "yunikorn-admin"),
        manifest("v1", "ConfigMap", "yunikorn-defaults"),
    ]
    return [(await release.home.get(it))["metadata"]["uid"] for it in kept]


async def backing(release):
    """The Deployments whose pods the webhook's Service selects."""
    selector = (await release.home.get(manifest("v1", "Service", SERVICE)))["spec"]["selector"]
    pods = await release.home.list("Pod", labels=",".join(map("=".join, selector.items())))
    return {it["metadata"]["name"].rsplit("-", 2)[0] for it in pods}


async def test_there_and_back_with_running_jobs(control_plane, tmp_path, yunikorn):
    async with open_release(control_plane, tmp_path) as release:
        cluster, shell = release.cluster, release.shell
        (tmp_path / "deploy").symlink_to(CHECKOUT / "deploy")
        (tmp_path / "corral-values.yaml").write_text("image: {repository: example.invalid/corral}")
        await cluster.create(node("n1", cpu=8, labels=BATCH))
        values = {"yunikornDefaults": {"queues.yaml": QUEUES}}
        # As Helm 3 installed it.
        await release.install(values, chart=STAND_IN, flags="--server-side=false")
        release.kubeconfig = control_plane.kubeconfig_for(ADMISSION, release.namespace)
        old_webhook = {"scheduler_account": "nobody"}

        async with release.replica(**old_webhook):
            async with yunikorn(cluster, release.namespace):
                running = await cluster.create(work("running", cpu=2))
                await cluster.phase(running, "Running")
                before = await identities(release)
                await shell(*steps("1."))
                with pytest.raises(AssertionError, match="YuniKorn's scheduler is running"):
                    await shell(*steps("4."))
                await shell(*steps("2."))
            await shell(*steps("3."))
            waiting = await cluster.create(work("waiting"))
            await shell(*steps("4."))
            assert await backing(release) == {ADMISSION, "corral-admission"}

            scheduler = await release.run((await release.pods(SCHEDULER, 2))[0])
            await cluster.condition(waiting, "PodScheduled", "False", message="root.small")
            driver = work("driver", "root.guest", annotations=gang_annotations(2))
            await cluster.node_of(await cluster.create(driver))
            await scheduler.logged("created a placeholder without its user")
            webhook = await release.run((await release.pods(ADMISSION, 2))[0])
            await shell(*steps("5."))
        await eventually(release.is_routed)
        assert await deployments(release) == {"corral-scheduler", "corral-admission"}
        assert await identities(release) == before
        assert "ClusterRole/cluster-admin" in await shell(*steps("Afterwards"))

        stop_corral, hand_back, restore = steps("The way back")
        await shell(stop_corral)
        await release.stop(scheduler)
        assert "driver: 1 placeholder left" in await shell(hand_back)
        await shell(restore)
        assert await release.is_routed()
        assert "ownerReferences" not in (await cluster.get(MUTATING))["metadata"]
        async with release.replica(**old_webhook), yunikorn(cluster, release.namespace):
            await release.stop(webhook)
            assert await deployments(release) == {SCHEDULER, ADMISSION}
            assert await identities(release) == before
            await cluster.finish(running)
            assert await cluster.node_of(waiting) == "n1"
        assert not cluster.rejections


async def test_yunikorns_names_can_be_taken_once_it_has_gone(control_plane, tmp_path):
    names = {"deploymentName": SCHEDULER, "containerName": "yunikorn-scheduler-k8s"}
    async with open_release(control_plane, tmp_path) as release:
        await release.install({}, chart=STAND_IN)
        await release.shell(*steps("3."))
        with pytest.raises(AssertionError, match="set deploymentName in a later upgrade"):
            await release.install(names)
        await release.install({})
        await release.install(names)
        await release.install(names | {"replicaCount": 1})  # It does not take itself for YuniKorn.
        [pod] = await release.pods(SCHEDULER, 1)
        assert await deployments(release) == {SCHEDULER, "corral-admission"}
    assert pod["spec"]["containers"][0]["name"] == "yunikorn-scheduler-k8s"
