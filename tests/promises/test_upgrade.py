"""Today's Corral takes over from each release, from the objects that it left in mid-job."""

import base64
import json
from pathlib import Path

import pytest

from corral.admission import webhooks
from tests.admission.installation import AUTHORITIES, MUTATING, VALIDATING, open_installation
from tests.promises import scene
from tests.support.cluster import open_cluster
from tests.support.gangs import await_placeholders, creations, node_name, placeholders
from tests.support.manifests import node
from tests.support.proxy import open_proxy
from tests.support.scheduler import fetch, scheduler_for


@pytest.fixture(
    params=sorted(Path(__file__).with_name("records").glob("*.json")), ids=lambda path: path.stem
)
def recorded(request):
    """The objects by kind."""
    kinds = {}
    for each in json.loads(request.param.read_text()):
        kinds.setdefault(each["kind"], []).append(each)
    return kinds


async def restore(cluster, objects):
    """Create objects again, owners first. The API server gives each a new uid."""
    uids = {}
    for each in sorted(objects, key=lambda it: "ownerReferences" in it["metadata"]):
        metadata = each["metadata"]
        for owner in metadata.get("ownerReferences", ()):
            owner["uid"] = uids[owner["uid"]]
        uid = metadata.pop("uid")
        uids[uid] = (await cluster.create(each))["metadata"]["uid"]
        if each["kind"] == "Pod" and not node_name(each):  # A kubelet reports on the others.
            await cluster.patch(each, {"status": each["status"]}, subresource="status")


async def test_gangs_carry_on_with_the_placeholders_that_they_have(control_plane, recorded):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await scene.prepare(cluster)
        await restore(cluster, recorded["Pod"] + recorded["Lease"])
        held = await placeholders(cluster)
        seats = sorted(filter(None, map(node_name, held)))
        assert (len(held), len(seats)) == (3, 2)

        async with scheduler_for(cluster, proxy, leader_elect=True) as scheduler:
            await cluster.node_of(await cluster.create(scene.work("probe", "probe", 1)))
            _, text = await fetch(scheduler.address, "/ws/v1/partition/default/usage/user/mira")
            assert json.loads(text)["queues"]["resourceUsage"]["vcore"] == 8000
            uids = [
                [it["metadata"]["uid"] for it in each]
                for each in (held, await placeholders(cluster))
            ]
            assert uids[0] == uids[1]

            executors = await cluster.create_all([scene.executor(2), scene.executor(3)])
            assert sorted([await cluster.node_of(each) for each in executors]) == seats
            await await_placeholders(cluster, 1)

            await cluster.create(node("n3", cpu=2, labels=scene.GPU_POOL, taints=[scene.GPU_TAINT]))
            assert await cluster.node_of("trainer-1") == "n3"
            assert await cluster.node_of(await cluster.create(scene.trainer(2))) == "n3"
            await await_placeholders(cluster, 0)

            assert not node_name(await cluster.get("rival"))
            await cluster.finish("executor-1")
            await cluster.node_of("rival")
        assert creations(proxy) == []
        assert not cluster.rejections


async def test_the_webhook_keeps_the_authorities_that_the_api_server_trusts(
    control_plane, recorded
):
    [secret] = recorded["Secret"]
    configurations = [recorded[it["kind"]][0] for it in (MUTATING, VALIDATING)]
    # Otherwise old and new replicas would take each other's writes for edits.
    assert all(map(webhooks.is_intact, configurations))
    trusted = base64.b64decode(configurations[0]["webhooks"][0]["clientConfig"]["caBundle"])

    async with open_installation(control_plane) as site:
        await site.cluster.patch(AUTHORITIES, {"data": secret["data"]})
        await restore(site.cluster, configurations)
        async with site.replica() as replica:
            assert await site.certificate_of(replica.address, trusted)
            assert (await site.cluster.get(AUTHORITIES))["data"] == secret["data"]
            assert await site.bundle() == trusted
