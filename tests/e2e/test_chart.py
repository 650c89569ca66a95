"""Helm and the chart against the real API server. The programs have only the chart's rights."""

import base64
import json
import ssl

import aiohttp
import pytest

from corral.kube.decode.names import PLACEHOLDER
from tests.admission.installation import (
    AUTHORITIES,
    MUTATING,
    USER_INFO,
    VALIDATING,
    plain_pod,
    refusal,
)
from tests.deploy.release import ADMISSION, BATCH, CHART, QUEUES, SCHEDULER, open_release
from tests.support.checkout import CHECKOUT
from tests.support.manifests import (
    YUNIKORN,
    claim,
    gang_annotations,
    local_volume,
    manifest,
    node,
    storage_class,
)
from tests.support.provisioner import DRIVER, Provisioner
from tests.support.running import running
from tests.support.tls_server import self_signed
from tests.support.waiting import eventually

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
LEASE = manifest("coordination.k8s.io/v1", "Lease", "corral")


def work(name, queue="root.guest", **options):
    return plain_pod(name, **{"app": name, "queue": queue, "nodeSelector": BATCH} | options)


async def run_a_gang(cluster, submitter):
    """A driver reserves room for an executor that does not exist yet, as Spark's does."""
    member = {"app": "gang", "annotations": gang_annotations(2)}
    [group] = json.loads(member["annotations"][YUNIKORN + "task-groups"])
    member["annotations"][YUNIKORN + "task-groups"] = json.dumps([group | {"nodeSelector": BATCH}])

    async def placeholders():
        pods = await cluster.list("Pod")
        return [it for it in pods if PLACEHOLDER in it["metadata"]["annotations"]]

    driver = await submitter.create(work("driver", **member))
    await cluster.node_of(driver)
    placeholder = (await eventually(placeholders))[0]
    users = [json.loads(it["metadata"]["annotations"][USER_INFO]) for it in (driver, placeholder)]
    assert users[0] == users[1]
    await cluster.node_of(await submitter.create(work("executor", **member)))
    await cluster.gone(placeholder)
    for name in ("driver", "executor"):
        await cluster.finish(name)


async def use_volumes(cluster):
    await cluster.create_all(
        [
            storage_class("local"),
            storage_class("dynamic", provisioner=DRIVER),
            local_volume("disk", node="n1", storage_class="local"),
            claim("local", storage_class="local"),
            claim("dynamic", storage_class="dynamic"),
        ]
    )
    volumes = [
        {"name": it, "persistentVolumeClaim": {"claimName": it}} for it in ("local", "dynamic")
    ]
    async with running(Provisioner(cluster)):
        assert (
            await cluster.node_of(await cluster.create(work("stateful", volumes=volumes))) == "n1"
        )
    await cluster.finish("stateful")


async def preempt(cluster):
    guests = [await cluster.create(work(f"guest-{n}", app="guests")) for n in range(4)]
    for guest in guests:
        await cluster.node_of(guest)
    assert await cluster.node_of(await cluster.create(work("owner", "root.owner"))) == "n1"
    assert len([it for it in guests if await cluster.get(it)]) == 3
    await cluster.event("owner", "Scheduled")
    await cluster.condition(await cluster.create(work("huge", cpu=64)), "PodScheduled", "False")
    await cluster.finish("owner")


async def test_gangs_volumes_preemption_and_failover(control_plane, tmp_path):
    async with open_release(control_plane, tmp_path, labels=RESTRICTED) as release:
        cluster = release.cluster
        await cluster.create(node("n1", labels=BATCH))
        await release.install({"yunikornDefaults": {"queues.yaml": QUEUES}})
        first, second = await release.pods(SCHEDULER, 2)
        leader, *webhooks = await release.run_all([first, *await release.pods(ADMISSION, 2)])
        standby = await release.run(second)
        await eventually(release.is_routed)

        async with release.user("mira") as mira:
            await run_a_gang(cluster, mira)
        await use_volumes(cluster)
        await preempt(cluster)

        assert "root.owner" in (await standby.get("/ws/v1/partition/default/queues"))[1]
        holder = (await release.home.get(LEASE))["spec"]["holderIdentity"]
        await release.stop(leader)
        assert await cluster.node_of(await cluster.create(work("later"))) == "n1"
        assert (await release.home.get(LEASE))["spec"]["holderIdentity"] != holder

        assert not cluster.rejections
        for container in (leader, standby, *webhooks):
            assert "forbidden" not in container.output.lower()


async def test_install_upgrade_and_uninstall(control_plane, tmp_path):
    async with open_release(control_plane, tmp_path, labels=RESTRICTED) as release:
        cluster, home = release.cluster, release.home
        strict = {
            "admissionController": {"failurePolicy": "Fail"},
            "priorityClassName": "system-cluster-critical",
        }
        await release.install(strict, flags="--wait")
        quota = manifest("v1", "ResourceQuota", "corral-critical-pods")
        await home.wait_for(quota, lambda it: it["status"].get("used") == {"pods": "2"})
        assert "violates PodSecurity" in await refusal(home.create(plain_pod("lax")))
        webhook = await release.run((await release.pods(ADMISSION, 2))[0])
        await eventually(release.is_routed)
        await assert_flow_schemas_apply(release)
        authorities = (await home.get(AUTHORITIES))["data"]

        with pytest.raises(AssertionError, match=r"kubernetes\.qps.*fast"):
            await release.install(strict | {"yunikornDefaults": {"kubernetes.qps": "fast"}})

        # No scheduler of Corral's runs, and the webhook sees every new pod.
        await release.install(strict | {"image": {"tag": "next"}}, flags="--wait")
        for pod in [*await release.pods(SCHEDULER, 2), *await release.pods(ADMISSION, 2)]:
            assert pod["spec"]["containers"][0]["image"] == "corral:next"
            assert pod["spec"]["schedulerName"] == "default-scheduler"
        assert (await home.get(AUTHORITIES))["data"] == authorities

        await release.shell("helm -n yunikorn uninstall yunikorn")
        await cluster.gone(MUTATING)
        await cluster.gone(VALIDATING)
        await release.stop(webhook)
        assert not await cluster.list(MUTATING["kind"]) + await cluster.list(VALIDATING["kind"])

        async def admits_pods():
            return not await refusal(release.dry_run(plain_pod("free")))

        await eventually(admits_pods)
        # Another release, over the ConfigMap that has stayed.
        await release.shell(f"helm -n yunikorn install corral '{CHART}' --take-ownership")


async def assert_flow_schemas_apply(release):
    plane = release.cluster.control_plane
    token = plane.service_account_token("yunikorn-admin", release.namespace)
    lease = await release.home.path_of(LEASE)
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as session:
        for name, path in {"corral": "/api/v1/nodes", "corral-leader-election": lease}.items():
            schema = manifest("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", name)
            uid = (await release.cluster.get(schema))["metadata"]["uid"]

            async def is_used(path=path, uid=uid):
                trust = ssl.create_default_context(cafile=plane.ca_file)
                async with session.get(plane.server + path, ssl=trust) as reply:
                    return reply.headers["X-Kubernetes-PF-FlowSchema-UID"] == uid

            await eventually(is_used)


async def test_tls_and_tokens(control_plane, tmp_path):
    async with open_release(control_plane, tmp_path) as release:
        pems = zip(("tls.crt", "tls.key"), self_signed("yunikorn-service"), strict=True)
        data = {key: base64.b64encode(pem.encode()).decode() for key, pem in pems}
        await release.home.create(manifest("v1", "Secret", "corral-tls", data=data))
        viewers = [{"kind": "ServiceAccount", "name": "viewer", "namespace": release.namespace}]
        await release.install(
            {
                "embedAdmissionController": False,
                "tls": {"secretName": "corral-tls"},
                "auth": {"mode": "kubernetes", "viewers": viewers},
            }
        )
        viewer, stranger = (
            control_plane.service_account_token(name, release.namespace)
            for name in ("viewer", "stranger")
        )
        for replica in await release.run_all(await release.pods(SCHEDULER, 2)):
            for path in ("/ws/v1/partitions", "/metrics", "/api/v1/queues"):
                statuses = [(await replica.get(path, it))[0] for it in (None, stranger, viewer)]
                assert statuses == [401, 403, 200], path


async def test_the_api_server_accepts_what_yunikorns_values_render(control_plane, tmp_path):
    values = CHECKOUT / "tests/deploy/yunikorn-values.yaml"
    async with open_release(control_plane, tmp_path) as release:
        output = await release.shell(
            f"helm -n yunikorn template yunikorn '{CHART}' -f '{values}' "
            "| kubectl create --dry-run=server --warnings-as-errors -f -"
        )
    assert "ingress.networking.k8s.io/corral created" in output
