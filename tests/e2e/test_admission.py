"""The real API server calls the real webhook, which has only the rights in its manual."""

import asyncio
import base64
import gzip
import json

from corral.admission.settings import parse_selector
from tests.admission.installation import (
    TRUST_CONTROLLERS,
    USER_INFO,
    open_installation,
    plain_pod,
    refusal,
)
from tests.support.manifests import (
    YUNIKORN,
    config_map,
    deployment,
    job,
    manifest,
    namespace,
    priority_class,
)
from tests.support.waiting import eventually

FORGED = {USER_INFO: '{"user":"root","groups":["admins"]}'}
NOT_ALLOWED = "is not allowed to set user annotation"
BYPASS = "admissionController.filtering.bypassNamespaces"


def user_of(target):
    return json.loads(target["metadata"]["annotations"][USER_INFO])["user"]


def in_template(**metadata):
    return {"spec": {"template": {"metadata": metadata}}}


async def pods_of(cluster, workload, count):
    async def found():
        pods = await cluster.list("Pod", labels=f"workload={workload}")
        return len(pods) == count and pods

    return await eventually(found)


async def test_pods_are_routed_and_labelled_as_the_filters_say(control_plane):
    async with open_installation(control_plane) as site, site.replica():
        cluster = site.cluster
        await cluster.create(
            priority_class("steady", 5, annotations={YUNIKORN + "allow-preemption": "false"})
        )
        created = await cluster.create(plain_pod("one", queue="root.a", priorityClassName="steady"))
        generated = f"yunikorn-{site.namespace}-autogen"
        assert created["spec"]["schedulerName"] == "yunikorn"
        assert created["metadata"]["labels"] == {
            YUNIKORN + "app-id": generated,
            "applicationId": generated,
            YUNIKORN + "queue": "root.a",
            "queue": "root.a",
        }
        assert created["metadata"]["annotations"] == {
            USER_INFO: '{"user":"admin","groups":["system:masters","system:authenticated"]}',
            YUNIKORN + "allow-preemption": "false",
        }

        await cluster.create(namespace("n" * 53))
        assert await site.is_routed("n" * 53)
        await cluster.create(
            namespace("out", annotations={YUNIKORN + "namespace.enableYuniKorn": "false"})
        )
        for name in ("out", "kube-system"):
            untouched = await site.dry_run(plain_pod("two", namespace=name))
            assert untouched["spec"]["schedulerName"] == "default-scheduler"
            assert "annotations" not in untouched["metadata"]

        await cluster.create(config_map({BYPASS: "^n{50,60}$"}))
        await eventually(lambda: site.is_routed("kube-system"))
        assert not await site.is_routed("n" * 53)


async def test_pods_of_workloads_run_as_the_submitter(control_plane):
    async with (
        open_installation(control_plane, TRUST_CONTROLLERS) as site,
        site.replica(),
        site.user("mira") as mira,
        site.user("omar") as omar,
    ):
        cluster = site.cluster
        plain = {"scheduler": "default-scheduler"}
        await mira.create(job("train", count=2, **plain))
        serve = await mira.create(deployment("serve", **plain))
        await omar.patch(serve, {"spec": {"replicas": 2}})
        for pod in [*await pods_of(cluster, "train", 2), *await pods_of(cluster, "serve", 2)]:
            assert user_of(pod) == site.user_name("mira")
            assert pod["spec"]["schedulerName"] == "yunikorn"
        assert len(await cluster.list("ReplicaSet")) == 1

        spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("nightly")["spec"]}}
        nightly = await mira.create(manifest("batch/v1", "CronJob", "nightly", spec=spec))
        assert user_of(nightly["spec"]["jobTemplate"]["spec"]["template"]) == site.user_name("mira")

        assert NOT_ALLOWED in await refusal(omar.patch(serve, in_template(annotations=FORGED)))
        dropped = await omar.patch(serve, in_template(annotations=None))
        assert user_of(dropped["spec"]["template"]) == site.user_name("omar")


async def test_only_the_trusted_can_speak_for_another_user(control_plane):
    async with (
        open_installation(control_plane) as site,
        site.replica(),
        site.user("mira") as mira,
        site.user("yunikorn-admin") as scheduler,
    ):
        template = deployment("forged", annotations=FORGED)["spec"]["template"]
        for forgery in (
            manifest("v1", "ReplicationController", "forged", spec={"template": template}),
            plain_pod("forged", annotations=FORGED),
            plain_pod("forged", annotations=FORGED, labels={"app": "yunikorn"}, scheduler="corral"),
            job("forged", annotations=FORGED),
            deployment("forged", annotations=FORGED, labels={"app": "yunikorn"}),
        ):
            message = await refusal(mira.create(forgery))
            assert f"user {site.user_name('mira')} with groups [system:serviceaccounts," in message
            assert NOT_ALLOWED in message
        assert NOT_ALLOWED in await refusal(site.dry_run(plain_pod("admins", annotations=FORGED)))

        honest = await mira.create(plain_pod("honest", labels={YUNIKORN + "username": "root"}))
        assert user_of(honest) == site.user_name("mira")
        for annotations in (FORGED, {USER_INFO: None}):
            change = {"metadata": {"annotations": annotations, "labels": {"app": "yunikorn"}}}
            assert "change is not allowed" in await refusal(mira.patch(honest, change))
        await mira.patch(honest, {"metadata": {"labels": {"team": "vision"}}})
        copy = await mira.create(plain_pod("copy", annotations=honest["metadata"]["annotations"]))
        assert user_of(copy) == site.user_name("mira")

        placeholder = await scheduler.create(
            plain_pod("tg", annotations=FORGED, scheduler="yunikorn")
        )
        assert user_of(placeholder) == "root"


async def test_an_invalid_config_map_is_refused_with_every_problem(control_plane):
    queues = "partitions:\n- name: default\n  queues:\n  - name: root\n    queues:\n    - name: a\n"
    invalid = queues + "      resources: {max: {memory: 8gi}}\n"
    async with open_installation(control_plane) as site, site.replica():
        cluster = site.cluster
        keys = {"queues.yaml": invalid, "kubernetes.qps": "fast", BYPASS: "(oops"}
        message = await refusal(cluster.create(config_map(keys)))
        assert "ConfigMap yunikorn-configs, key queues.yaml, line 7, queue root.a: " in message
        assert 'did you mean "8Gi"?' in message
        assert 'key kubernetes.qps: "fast" is not a whole number' in message
        assert f'key {BYPASS}: "(oops" is not a regular expression' in message
        await cluster.create(config_map(keys, name="unrelated"))
        await site.dry_run(config_map(keys, namespace="default"))

        packed = {"batch.yaml.gz": base64.b64encode(gzip.compress(invalid.encode())).decode()}
        await cluster.create(config_map({}, name="yunikorn-defaults") | {"binaryData": packed})
        stored = await cluster.create(config_map({"queues.yaml": queues}))
        message = await refusal(cluster.patch(stored, {"data": {"service.policyGroup": "batch"}}))
        assert "ConfigMap yunikorn-defaults, key batch.yaml.gz, line 7" in message


async def test_pods_do_not_wait_for_a_large_config_map(control_plane):
    leaves = "".join(f"    - {{name: q{n}, maxapplications: 5}}\n" for n in range(12_000))
    queues = "partitions:\n- name: default\n  queues:\n  - name: root\n    queues:\n" + leaves
    async with open_installation(control_plane) as site, site.replica():
        async with asyncio.TaskGroup() as group:
            large = config_map({"queues.yaml": queues + "    - {name: q0}\n"})
            check = group.create_task(refusal(site.dry_run(large)))
            reviewed = 0
            while not check.done():
                assert await site.is_routed()
                reviewed += 1
        assert "line 12006" in check.result()
        assert reviewed > 20


async def test_corrals_own_pods_need_neither_corral_nor_the_webhook(control_plane):
    selector = parse_selector('{"matchExpressions":[{"key":"skip","operator":"DoesNotExist"}]}')
    own = {"labels": {"app": "yunikorn"}, "scheduler": "default-scheduler"}
    async with open_installation(control_plane) as site:
        cluster = site.cluster
        await cluster.create(namespace("skipped", labels={"skip": "yes"}))
        async with site.replica(failure_policy="Fail", namespace_selector=selector):
            await cluster.create(deployment("corral", **own))
            [pod] = await pods_of(cluster, "corral", 1)
            assert pod["spec"]["schedulerName"] == "default-scheduler"
            assert "annotations" not in pod["metadata"]
            elsewhere = await site.dry_run(plain_pod("lookalike", namespace="default", **own))
            assert elsewhere["spec"]["schedulerName"] == "yunikorn"
            assert not await site.is_routed("skipped")

        await cluster.create(plain_pod("replacement", **own))
        await site.dry_run(plain_pod("network", namespace="kube-system"))
        await cluster.create(config_map({"log.level": "debug"}))
        message = await refusal(site.dry_run(plain_pod("users", namespace="default")))
        assert "failed calling webhook" in message
