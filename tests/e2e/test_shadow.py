"""A shadow against the real API server, whose audit log has the last word on what it did."""

import json

import pytest

from benchmarks.shadow import beside_corral
from corral import Settings
from corral.kube.client import open_client
from corral.kube.errors import WithheldError
from corral.sandbox.credentials import write_kubeconfig
from corral.service.shadow import Shadow
from tests.deploy.release import BATCH, CHART, QUEUES, open_release
from tests.support.cluster import open_cluster
from tests.support.control_plane import SHADOWS_USER
from tests.support.manifests import config_map, gang_annotations, manifest, node, pod
from tests.support.scheduler import ANY_PORT, fetch, scheduler_for
from tests.support.waiting import eventually


async def report_when(address, check):
    async def passes():
        report = json.loads((await fetch(address, "/api/v1/shadow"))[1])
        return check(report) and report

    return await eventually(passes)


def says(text):
    return lambda report: any(text in each["text"] for each in report["findings"])


async def bind(cluster, name, node_name):
    binding = manifest("v1", "Binding", name, target={"kind": "Node", "name": node_name})
    await cluster.client.request("POST", f"{await cluster.path_of(name)}/binding", body=binding)


async def test_the_charts_shadow_agrees_with_corral_and_makes_only_reads(control_plane, tmp_path):
    async with open_release(control_plane, tmp_path) as release:
        cluster, home = release.cluster, release.home
        await home.create(config_map({"queues.yaml": QUEUES}))
        await cluster.create_all(node(name, cpu=2, labels=BATCH) for name in ("n1", "n2"))
        await release.shell(
            f"helm -n yunikorn install corral-shadow '{CHART}' --set nodeSelector.pool=system "
            "--set shadow.enabled=true,shadow.yunikorn="
        )
        shadow = await release.run(*await release.pods("corral-shadow", 1))

        def work(name, queue, **options):
            return pod(name, **{"app": name, "queue": queue, "nodeSelector": BATCH} | options)

        async with scheduler_for(cluster, namespace="yunikorn"):
            await cluster.phase(await cluster.create(work("lost", "root.nowhere")), "Failed")
            gang = {"app": "gang", "annotations": gang_annotations(2, cpu="10m"), "cpu": "10m"}
            for name in ("driver", "executor"):
                await cluster.node_of(await cluster.create(work(name, "root.small", **gang)))
            for name in ("driver", "executor"):
                await cluster.finish(name)
            for name in ("guest-1", "guest-2"):
                await cluster.node_of(await cluster.create(work(name, "root.guest", cpu=2)))
            await cluster.node_of(await cluster.create(work("owner", "root.owner")))
            report = await report_when(shadow.address, lambda it: it["judged"]["preemptions"])
        assert (report["verdict"], report["findings"]) == ("agrees", [])
        assert report["judged"]["bindings"] >= 5
        assert report["judged"]["rejections"] == 1

        await cluster.create(work("greedy", "root.small", cpu=3))
        await bind(cluster, "greedy", "n1")
        report = await report_when(shadow.address, lambda it: it["differences"])
        assert [(it["name"], it["kind"]) for it in report["differences"]] == [("greedy", "limit")]
        await release.stop(shadow)

    entries = map(json.loads, (control_plane.directory / "audit.log").read_text().splitlines())
    requests = [each for each in entries if each["user"]["username"] == SHADOWS_USER]
    assert {each["verb"] for each in requests} == {"get", "list", "watch"}
    assert [
        it["requestURI"] for it in requests if it.get("responseStatus", {}).get("code") == 403
    ] == []


async def test_no_difference_beside_corral_on_a_full_cluster(control_plane):
    report, _ = await beside_corral.play(control_plane, pods=200)
    assert (report.verdict, report.differences) == ("agrees", [])
    assert report.judged.bindings >= 200


async def test_missing_rights_and_a_refused_configuration_are_findings(control_plane):
    async with open_cluster(control_plane, kubelet=False) as cluster:
        broken = await cluster.create(config_map({"queues.yaml": "partitions: [{queuez: []}]"}))
        await cluster.create_all([node("n1"), pod("waiting")])
        kubeconfig = control_plane.kubeconfig_for("powerless", cluster.namespace)
        settings = Settings(kubeconfig=kubeconfig, namespace=cluster.namespace, listen=ANY_PORT)
        async with Shadow(settings) as shadow:
            await report_when(shadow.address, says("Cannot list configmaps"))
            report = await report_when(shadow.address, says("Cannot list pods"))
            assert report["verdict"] == "unknown"
            assert (await fetch(shadow.address, "/readyz"))[0] == 503

            account = {
                "kind": "ServiceAccount",
                "name": "powerless",
                "namespace": cluster.namespace,
            }
            grant = {"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}}
            api = "rbac.authorization.k8s.io/v1"
            await cluster.create(
                manifest(api, "ClusterRoleBinding", "all", subjects=[account], **grant)
            )
            await report_when(shadow.address, says("Corral refuses the configuration"))
            await cluster.patch(broken, {"data": {"queues.yaml": ""}})
            await report_when(shadow.address, lambda it: it["verdict"] == "agrees")
            await cluster.patch(broken, {"data": {"queues.yaml": "# nothing"}})
            report = await report_when(shadow.address, says("Corral refuses the configuration"))
            assert report["verdict"] == "unknown"
            assert not says("has no ConfigMap")(report)
            await cluster.delete(broken)
            await report_when(shadow.address, says(f"{cluster.namespace} has no ConfigMap"))


async def test_a_token_that_the_server_does_not_know_is_a_finding(control_plane, tmp_path):
    access = {"server": control_plane.server, "ca_file": control_plane.ca_file, "token": "expired"}
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", **access)
    async with Shadow(Settings(kubeconfig=kubeconfig, listen=ANY_PORT)) as shadow:
        for kind in ("pods", "configmaps", "nodes"):
            report = await report_when(shadow.address, says(f"Cannot list {kind}"))
        assert (report["verdict"], "401 Unauthorized" in report["summary"]) == ("unknown", True)


async def test_a_client_that_only_reads_sends_nothing_else(control_plane):
    async with (
        open_cluster(control_plane, kubelet=False) as cluster,
        open_client(cluster.kubeconfig, read_only=True) as client,
        client.apart(connections=1) as derived,
    ):
        path = await cluster.path_of(await cluster.create(config_map({})))
        for each in (client, derived):
            for method in ("POST", "PUT", "PATCH", "DELETE"):
                with pytest.raises(WithheldError, match="only reads"):
                    await each.request(method, path)
            assert await each.json("GET", path)
