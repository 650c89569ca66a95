"""Placeholders under a scheduler that is killed, and an API server that hangs or refuses."""

import asyncio
import base64
import json
import ssl
from contextlib import asynccontextmanager

from aiohttp import web

from corral.kube.errors import ApiError
from tests.support.cluster import open_cluster
from tests.support.gangs import (
    CREATION,
    DELETION,
    await_placeholders,
    creations,
    example,
    executors_of,
    is_unschedulable,
    node_name,
    nodes,
    placeholders,
)
from tests.support.manifests import YUNIKORN, manifest, pod
from tests.support.proxy import Answer, Hang, ResetAfter, ResetBefore, open_proxy
from tests.support.scheduler import fetch, open_command, scheduler_for
from tests.support.tls_server import self_signed
from tests.support.waiting import eventually

USER_INFO = f"{YUNIKORN}user.info"


async def fail(cluster, target):
    await cluster.patch(target, {"status": {"phase": "Failed"}}, subresource="status")


async def test_sigkill_at_each_phase_leaves_no_duplicate_and_no_orphan(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        arguments = ("--kubeconfig", proxy.kubeconfig, "--namespace", cluster.namespace)
        stuck = []

        async def kill_after(milestone):
            """What the previous scheduler left on its way lands while this one is at work."""
            async with open_command(*arguments) as command:
                await milestone()
                while stuck:
                    stuck.pop().release()
                command.process.kill()
                assert await command.exit_status() == -9
            names = creations(proxy)
            assert len(set(names)) == len(names) <= 3

        async def kill_during(verb, pattern):
            rule = proxy.inject(Hang(), verb, pattern)
            await kill_after(lambda: eventually(lambda: rule.hits))
            stuck.append(rule)

        driver = await cluster.create(*example("spark-driver"))
        await kill_during(*CREATION)
        await kill_after(lambda: await_placeholders(cluster, 3, is_unschedulable))

        await cluster.create_all(nodes("n1", "n2"))
        await kill_during("POST", "/tg-.*/binding")
        assert not node_name(await cluster.get(driver))
        await kill_during("POST", "-driver/binding")
        await kill_after(lambda: cluster.node_of(driver))
        assert [bool(node_name(each)) for each in await placeholders(cluster)] == [True] * 3

        executor = await cluster.create(executors_of(driver)[0])
        await kill_during(*DELETION)
        await kill_during("POST", "-exec-1/binding")
        await kill_after(lambda: cluster.node_of(executor))

        await cluster.finish(executor)
        await fail(cluster, driver)
        await kill_during(*DELETION)
        assert await placeholders(cluster)
        await kill_after(lambda: await_placeholders(cluster, 0))
        assert (len(creations(proxy)), cluster.rejections) == (3, [])


async def test_each_placeholder_is_created_once_whatever_becomes_of_the_answers(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        faults = [ResetAfter(), Answer(504, forward=True), ResetBefore(), Answer(429)]
        rules = [proxy.inject(fault, *CREATION) for fault in faults]
        await cluster.create_all(nodes("n1", "n2"))
        async with scheduler_for(cluster, proxy):
            await cluster.node_of(await cluster.create(*example("spark-driver")))
        assert all(rule.hits for rule in rules)
        assert len(creations(proxy)) == len(await placeholders(cluster)) == 3


async def test_lost_placeholders_are_replaced_and_orphans_swept_despite_refusals(control_plane):
    async with (
        open_cluster(control_plane) as cluster,
        open_proxy(control_plane) as proxy,
        scheduler_for(cluster, proxy),
    ):
        driver = await cluster.create(*example("spark-driver"))
        deleted, failed, _ = await await_placeholders(cluster, 3, is_unschedulable)
        await cluster.delete(deleted)
        await fail(cluster, failed)
        lost = {each["metadata"]["uid"] for each in (deleted, failed)}
        await await_placeholders(cluster, 3, lambda it: it["metadata"]["uid"] not in lost)

        rules = [proxy.inject(Answer(status), *DELETION) for status in (403, 500)]
        await fail(cluster, driver)
        await await_placeholders(cluster, 0)
        assert all(rule.hits for rule in rules)


async def test_a_stuck_creation_or_sweep_does_not_delay_stop(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:

        async def stop_during(request):
            rule = proxy.inject(Hang(), *request)
            async with scheduler_for(cluster, proxy) as scheduler:
                await eventually(lambda: rule.hits)
                async with asyncio.timeout(5):  # A call's own deadline is 15 s.
                    await scheduler.stop()
                assert not scheduler.running
            rule.release()

        driver = await cluster.create(*example("spark-driver"))
        await stop_during(CREATION)
        await eventually(lambda: placeholders(cluster))
        await fail(cluster, driver)
        await stop_during(DELETION)


async def test_a_gang_keeps_its_room_where_a_resource_quota_refuses_placeholders(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        limit = manifest("v1", "ResourceQuota", "one", spec={"hard": {"pods": "1"}})
        await cluster.create_all([*nodes("n1", "n2"), limit])
        await cluster.wait_for(limit, lambda it: it["status"].get("used"))
        driver = await eventually(lambda: admitted(cluster, *example("spark-driver")))
        await cluster.node_of(driver)
        await cluster.event(driver, "GangScheduling", message="exceeded quota")

        await cluster.delete(limit)
        await eventually(lambda: admitted(cluster, pod("rival", cpu=2)))
        await cluster.condition("rival", "PodScheduled", "False")
        for executor in await cluster.create_all(executors_of(driver)):
            await cluster.node_of(executor)


async def admitted(cluster, target, **params):
    """Create a pod, or return None if admission, which reads from caches, refuses it."""
    path = f"/api/v1/namespaces/{cluster.namespace}/pods"
    try:
        return await cluster.client.json("POST", path, body=target, params=params)
    except ApiError as error:
        if error.status not in (400, 403):
            raise
    return None


@asynccontextmanager
async def webhook_against_user_info(cluster, folder):
    async def review(request):
        asked = (await request.json())["request"]
        allowed = USER_INFO not in asked["object"]["metadata"].get("annotations", {})
        answer = {"uid": asked["uid"], "allowed": allowed, "status": {"message": "not for you"}}
        kind = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(kind | {"response": answer})

    certificate, key = self_signed("localhost")
    (folder / "webhook.pem").write_text(certificate + key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "webhook.pem")
    application = web.Application()
    application.router.add_post("/", review)
    runner = web.AppRunner(application)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        rule = {"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"]}
        webhook = {
            "name": "guard.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "rules": [rule | {"resources": ["pods"]}],
            "namespaceSelector": {
                "matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}
            },
            "clientConfig": {
                "url": f"https://localhost:{runner.addresses[0][1]}/",
                "caBundle": base64.b64encode(certificate.encode()).decode(),
            },
        }
        kind = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
        await cluster.create(manifest(*kind, "guard", webhooks=[webhook]))

        async def is_in_force():
            probe = pod("probe", annotations={USER_INFO: "{}"})
            return not await admitted(cluster, probe, dryRun="All")

        await eventually(is_in_force)
        yield
    finally:
        await runner.cleanup()


async def test_a_gang_works_where_a_webhook_refuses_user_info(control_plane, tmp_path):
    async def cores_by_user(scheduler):
        _, text = await fetch(scheduler.address, "/ws/v1/partition/default/usage/users")
        users = json.loads(text)
        return {it["userName"]: it["queues"]["resourceUsage"]["vcore"] // 1000 for it in users}

    async with open_cluster(control_plane) as cluster:
        (driver,) = example("spark-driver")
        driver["metadata"]["annotations"][USER_INFO] = '{"user": "ada", "groups": ["data"]}'
        *_, driver = await cluster.create_all([*nodes("n1", "n2"), driver])
        async with (
            webhook_against_user_info(cluster, tmp_path),
            scheduler_for(cluster) as scheduler,
        ):
            await cluster.node_of(driver)
            held = await await_placeholders(cluster, 3, node_name)
            assert not any(USER_INFO in each["metadata"]["annotations"] for each in held)
            assert await cores_by_user(scheduler) == {"ada": 7}
            await scheduler.stop()
            await scheduler.start()
            executor = await cluster.create(executors_of(driver)[0])
            await cluster.node_of(executor)
            assert await cores_by_user(scheduler) == {"ada": 7}
