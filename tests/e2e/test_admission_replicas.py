"""Certificates, registration and repair, with several replicas and the real API server."""

import asyncio
import base64
import json
from datetime import timedelta

import pytest
from structlog.testing import capture_logs

from corral.admission.certificates import Authority, split_bundle
from corral.admission.settings import Timing, parse_selector
from corral.kube.errors import KubeError
from tests.admission.installation import (
    AUTHORITIES,
    MUTATING,
    RBAC,
    ROLE,
    VALIDATING,
    open_installation,
    plain_pod,
)
from tests.support.manifests import config_map, manifest
from tests.support.proxy import open_proxy
from tests.support.waiting import eventually

OWNER = manifest(RBAC, "ClusterRole", ROLE)


def stored_form(number, authority):
    pems = {f"cacert{number}.pem": authority.pem, f"cakey{number}.pem": authority.key_pem}
    return {key: base64.b64encode(pem).decode() for key, pem in pems.items()}


async def settled(site, *controllers):
    """Whether only the Secret's authorities are trusted, and every replica serves with one."""
    data = await site.authorities()
    wanted = {data.get("cacert1.pem"), data.get("cacert2.pem")}
    for configuration in (MUTATING, VALIDATING):
        if set(split_bundle(await site.bundle(configuration) or b"")) != wanted:
            return False
    return all([await site.certificate_of(it.address, b"".join(wanted)) for it in controllers])


def timeout_is(seconds):
    return lambda stored: stored["webhooks"][0]["timeoutSeconds"] == seconds


async def test_a_rotation_under_load_fails_no_request(control_plane):
    async with (
        open_installation(control_plane) as site,
        site.replica(failure_policy="Fail") as first,
        site.replica(failure_policy="Fail") as second,
    ):
        await eventually(lambda: site.is_routed("default"))
        before = await site.authorities()
        done, reviews = False, 0

        async def load():
            nonlocal reviews
            while not done:
                admitted = await site.dry_run(plain_pod("load", namespace="default"))
                assert admitted["spec"]["schedulerName"] == "yunikorn"
                reviews += 1

        async def rotated():
            # A connection that is kept open would hide a certificate that is not trusted.
            for controller in (first, second):
                assert await site.certificate_of(controller.address, await site.bundle())
            return await settled(site, first, second)

        async with asyncio.TaskGroup() as group:
            for _ in range(3):
                group.create_task(load())
            await site.cluster.patch(AUTHORITIES, {"data": None})
            await eventually(rotated)
            target = reviews + 30
            await eventually(lambda: reviews > target)
            done = True

        assert set((await site.authorities()).values()).isdisjoint(before.values())
        assert site.served == {first.address, second.address}


async def test_an_authority_that_is_due_is_replaced_and_the_other_kept(control_plane):
    due, sound = Authority.create(timedelta(days=89)), Authority.create(timedelta(days=200))
    async with open_installation(control_plane) as site:
        data = stored_form(1, due) | stored_form(2, sound) | {"note": "bWluZQ=="}
        await site.cluster.patch(AUTHORITIES, {"data": data})
        async with site.replica() as controller:
            data = await site.authorities()
            assert (data["cacert2.pem"], data["note"]) == (sound.pem, b"mine")
            assert data["cacert1.pem"] != due.pem
            await eventually(lambda: site.certificate_of(controller.address, data["cacert1.pem"]))


async def test_replicas_that_start_together_agree_and_repair_without_fighting(control_plane):
    async with open_installation(control_plane) as site, open_proxy(control_plane) as proxy:
        cluster = site.cluster
        timing = Timing(trust=0, retire=0)
        replicas = [site.controller(kubeconfig=proxy.kubeconfig, timing=timing) for _ in range(3)]
        try:
            await asyncio.gather(*(replica.start() for replica in replicas))
            await eventually(lambda: settled(site, *replicas))
            original = (await cluster.get(MUTATING))["webhooks"]

            await cluster.delete(VALIDATING)
            edited = original[0] | {"failurePolicy": "Fail", "rules": []}
            await cluster.patch(
                MUTATING, {"webhooks": [edited], "metadata": {"labels": {"a": "b"}}}
            )
            repaired = await cluster.wait_for(MUTATING, lambda it: it["webhooks"] == original)
            assert repaired["metadata"]["labels"] == {"app": "yunikorn", "a": "b"}

            stranger = {"caBundle": base64.b64encode(Authority.create().pem).decode()}
            edited = original[0] | {"clientConfig": original[0]["clientConfig"] | stranger}
            await cluster.patch(MUTATING, {"webhooks": [edited]})
            await eventually(lambda: settled(site, *replicas))

            # A further pass of each replica finds nothing to write.
            version = (await cluster.get(MUTATING))["metadata"]["resourceVersion"]
            for _ in range(2):
                passes = len(proxy.seen("GET", "/secrets/")) + len(replicas)
                for replica in replicas:
                    replica.renew_certificate()
                await eventually(lambda n=passes: len(proxy.seen("GET", "/secrets/")) >= n)
            assert (await cluster.get(MUTATING))["metadata"]["resourceVersion"] == version
            assert len(proxy.seen("PUT", "webhookconfigurations")) <= 4 * len(replicas)
        finally:
            await asyncio.gather(*(replica.stop() for replica in replicas))


AKS = [
    {"key": "control-plane", "operator": "NotIn", "values": ["true"]},
    {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]},
]


def requirements(webhook):
    return webhook["namespaceSelector"].get("matchExpressions", [])


async def exclude(cluster, configuration, exclusions):
    """Do as AKS's admissions enforcer does, and return the stored result."""
    webhooks = (await cluster.get(configuration))["webhooks"]
    for webhook in webhooks:
        own = requirements(webhook)
        added = [it for it in exclusions if it not in own]
        webhook["namespaceSelector"]["matchExpressions"] = own + added
    return await cluster.patch(configuration, {"webhooks": webhooks})


@pytest.mark.parametrize(
    ("policy", "own"), [("Ignore", []), ("Fail", []), ("Ignore", AKS[:1])], ids=str
)
async def test_the_exclusions_that_aks_adds_stay(control_plane, policy, own):
    async with open_installation(control_plane) as site, open_proxy(control_plane) as proxy:
        cluster = site.cluster
        options = {
            "kubeconfig": proxy.kubeconfig,
            "timing": Timing(trust=0, retire=0),
            "failure_policy": policy,
            "namespace_selector": parse_selector(json.dumps({"matchExpressions": own})),
        }
        async with site.replica(**options) as replica:
            enforced = [await exclude(cluster, it, AKS) for it in (MUTATING, VALIDATING)]
            for _ in range(3):
                passes = len(proxy.seen("GET", "/secrets/"))
                replica.renew_certificate()
                await eventually(lambda n=passes: len(proxy.seen("GET", "/secrets/")) > n)
            assert [await cluster.get(it) for it in (MUTATING, VALIDATING)] == enforced

            # Any other exclusion is an edit, and its repair keeps those of AKS.
            await exclude(cluster, MUTATING, [{"key": "team", "operator": "DoesNotExist"}])
            await cluster.wait_for(MUTATING, lambda it: it["webhooks"] == enforced[0]["webhooks"])

            await cluster.patch(AUTHORITIES, {"data": None})
            await eventually(lambda: settled(site, replica))
            for configuration in (MUTATING, VALIDATING):
                for webhook in (await cluster.get(configuration))["webhooks"]:
                    assert requirements(webhook)[-2:] == AKS


async def test_an_exclusion_of_our_own_comes_and_goes_with_the_option(control_plane):
    selector = parse_selector(json.dumps({"matchExpressions": AKS[:1]}))
    async with open_installation(control_plane) as site:
        for options, wanted in (({}, []), ({"namespace_selector": selector}, AKS[:1]), ({}, [])):
            async with site.controller(**options):
                [webhook] = (await site.cluster.get(MUTATING))["webhooks"]
                assert requirements(webhook) == wanted


async def test_the_last_replica_to_start_sets_the_options_until_it_has_gone(control_plane):
    async with (
        open_installation(control_plane) as site,
        site.replica(timeout_seconds=7, timing=Timing(defer=2)),
    ):
        with capture_logs() as logs:
            async with site.controller(timeout_seconds=9):
                await eventually(lambda: any("different options" in it["event"] for it in logs))
                assert timeout_is(9)(await site.cluster.get(MUTATING))
        await site.cluster.wait_for(MUTATING, timeout_is(7))


async def test_a_new_service_name_applies_without_a_restart(control_plane):
    async with open_installation(control_plane) as site, site.replica():
        await site.add_service("renamed")
        key = "admissionController.webHook.amServiceName"
        await site.cluster.create(config_map({key: "renamed"}))
        await site.cluster.wait_for(
            VALIDATING, lambda it: it["webhooks"][0]["clientConfig"]["service"]["name"] == "renamed"
        )
        await site.cluster.delete(
            manifest("v1", "Service", "yunikorn-admission-controller-service")
        )
        await site.in_force()


async def test_deleting_the_owner_removes_the_webhooks_while_a_replica_runs(control_plane):
    async with open_installation(control_plane) as site:
        # With an administrator's rights, so that nothing but its own restraint stops the replica.
        options = {"owner_cluster_role": ROLE, "kubeconfig": control_plane.kubeconfig}
        async with site.replica(**options) as controller:
            with capture_logs() as logs:
                await site.cluster.delete(OWNER)
                await site.cluster.gone(MUTATING)
                await site.cluster.gone(VALIDATING)
                logs.clear()
                await eventually(lambda: any("does not exist" in it["event"] for it in logs))
            assert controller.running
            assert await site.cluster.get(MUTATING) is None
        with pytest.raises(KubeError, match=f"the ClusterRole {ROLE}, does not exist"):
            await site.controller(**options).start()


async def test_a_missing_secret_is_created_if_that_is_allowed(control_plane):
    async with open_installation(control_plane) as site:
        async with site.replica():
            await site.cluster.delete(AUTHORITIES)
            await site.cluster.delete(MUTATING)
            await site.cluster.wait_for(MUTATING, bool)
            await site.in_force()
        with pytest.raises(KubeError, match="admission-controller-secrets is missing"):
            await site.controller().start()
        async with site.controller(kubeconfig=control_plane.kubeconfig):
            assert len(await site.authorities()) == 4
