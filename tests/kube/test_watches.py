import base64
from contextlib import suppress

import pytest

from corral.config.configmaps import CONFIGS, DEFAULTS, ConfigMapData
from corral.engine import events
from corral.kube.client import open_client
from corral.kube.errors import ApiError, KubeError
from corral.kube.informer import Tuning
from corral.kube.watches import ClusterWatch, ConfigMapWatch
from corral.model.policies import guarding
from tests.support import manifests
from tests.support.cluster import open_cluster
from tests.support.decoding import OURS
from tests.support.proxy import Answer, open_proxy
from tests.support.running import running
from tests.support.waiting import eventually


class Recorder(list):
    def watch(self, client):
        async def deliver(batch):
            self.extend(batch)

        tuning = Tuning(absent_poll=0.05, longest_backoff=0.1)
        return ClusterWatch(client, scheduler_names=OURS, deliver=deliver, tuning=tuning)

    def values(self, kind):
        (field,) = kind.__struct_fields__
        return [getattr(event, field) for event in self if isinstance(event, kind)]

    async def pod(self, check):
        return await eventually(lambda: next(filter(check, self.values(events.PodChanged)), None))


async def test_every_kind_is_listed_and_its_removal_is_seen(control_plane):
    async with open_cluster(control_plane, kubelet=False) as cluster:
        objects = await cluster.create_all(
            [
                manifests.pod("it"),
                manifests.node("it"),
                manifests.namespace("it"),
                manifests.priority_class("it", 1),
                manifests.disruption_budget("it", {"a": "1"}, minAvailable=1),
            ]
        )
        seen = Recorder()
        async with running(seen.watch(cluster.client)) as watch:
            await watch.synced()
            for kind in (
                events.PodChanged,
                events.NodeChanged,
                events.NamespaceChanged,
                events.PriorityClassChanged,
                events.BudgetChanged,
            ):
                assert "it" in [value.name for value in seen.values(kind)], kind
            await cluster.wipe()
            removals = {
                events.PodRemoved(objects[0]["metadata"]["uid"]),
                events.NodeRemoved("it"),
                events.NamespaceRemoved("it"),
                events.PriorityClassRemoved("it"),
                events.BudgetRemoved(cluster.namespace, "it"),
            }
            await eventually(lambda: all(event in seen for event in removals))


async def test_a_pod_has_a_version_only_while_it_waits(control_plane):
    seen = Recorder()
    async with (
        open_cluster(control_plane, kubelet=False) as cluster,
        running(seen.watch(cluster.client)) as watch,
    ):
        created = await cluster.create(manifests.pod("p"))
        fresh = await seen.pod(lambda pod: pod.name == "p")
        assert watch.pod_version(fresh) == created["metadata"]["resourceVersion"]

        status = {"conditions": [{"type": "PodScheduled", "status": "False"}]}
        patched = await cluster.patch("p", {"status": status}, subresource="status")
        waiting = await seen.pod(lambda pod: pod.condition)
        assert watch.pod_version(waiting) == patched["metadata"]["resourceVersion"]
        assert watch.pod_version(fresh) is None

        binding = {"metadata": {"name": "p"}, "target": {"name": "n1"}}
        await cluster.client.request("POST", f"{await cluster.path_of('p')}/binding", body=binding)
        bound = await seen.pod(lambda pod: pod.node)
        assert [watch.pod_version(pod) for pod in (fresh, waiting, bound)] == [None] * 3

        await cluster.create(manifests.pod("brief"))
        await cluster.delete("brief")
        brief = await seen.pod(lambda pod: pod.name == "brief")
        await eventually(lambda: events.PodRemoved(brief.uid) in seen)
        assert watch.pod_version(brief) is None


@pytest.mark.parametrize(
    ("policy", "least", "copies", "evictable"),
    [
        ("AlwaysAllow", 2, 1, {"starting", "failing", "silent"}),
        ("IfHealthyBudget", 2, 1, {"starting"}),
        ("IfHealthyBudget", 1, 1, {"starting", "failing", "silent"}),
        ("AlwaysAllow", 2, 2, {"starting"}),
    ],
)
async def test_spent_budgets_guard_the_pods_that_the_eviction_api_refuses(
    control_plane, policy, least, copies, evictable
):
    statuses = {
        "healthy": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        "failing": {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]},
        "starting": {"phase": "Pending", "conditions": [{"type": "Ready", "status": "False"}]},
        "silent": {"phase": "Running"},
    }
    spec = {"minAvailable": least, "unhealthyPodEvictionPolicy": policy}
    async with open_cluster(control_plane, kubelet=False) as cluster:
        for name, status in statuses.items():
            await cluster.create(manifests.pod(name, labels={"a": "1"}, nodeName="n1"))
            await cluster.patch(name, {"status": status}, subresource="status")
        for copy in range(copies):
            budget = await cluster.create(
                manifests.disruption_budget(f"b{copy}", {"a": "1"}, **spec)
            )
            await cluster.wait_for(budget, lambda it: it["status"]["currentHealthy"] == 1)
        seen = Recorder()
        async with running(seen.watch(cluster.client)) as watch:
            await watch.synced()
        pods, budgets = seen.values(events.PodChanged), seen.values(events.BudgetChanged)
        assert {pod.name for pod in pods if not guarding(pod, budgets)} == evictable

        accepted = set()
        for name in statuses:
            eviction = manifests.manifest("policy/v1", "Eviction", name)
            path = f"{await cluster.path_of(name)}/eviction?dryRun=All"
            with suppress(ApiError):
                await cluster.client.request("POST", path, body=eviction)
                accepted.add(name)
        assert accepted == evictable


async def test_trouble_is_reported_until_it_passes(control_plane):
    async with open_proxy(control_plane) as proxy, open_client(proxy.kubeconfig) as client:
        outage = proxy.inject(Answer(503), "GET", "/nodes", times=None)
        async with running(Recorder().watch(client)) as watch:
            assert "cannot list nodes" in await eventually(watch.trouble)
            outage.release()
            await watch.synced()
            assert watch.trouble() is None


async def test_a_missing_permission_is_one_plain_error(control_plane):
    kubeconfig = control_plane.kubeconfig_for("powerless")
    async with open_client(kubeconfig) as client:
        for watch in (Recorder().watch(client), ConfigMapWatch(client, "default", None)):
            with pytest.raises(KubeError, match=r"cannot list \w+: .*403"):
                await watch.run()


async def test_config_maps(control_plane):
    calls = []

    async def changed(defaults, configs):
        calls.append((defaults, configs))

    async with (
        open_cluster(control_plane, kubelet=False) as cluster,
        open_proxy(control_plane) as proxy,
        open_client(proxy.kubeconfig) as client,
    ):
        defaults = await cluster.create(manifests.config_map({"a": "1"}, name=DEFAULTS))
        async with running(ConfigMapWatch(client, cluster.namespace, changed)) as watch:
            await watch.synced()
            assert calls == [(ConfigMapData({"a": "1"}), None)]
            assert (watch.uid(DEFAULTS), watch.uid(CONFIGS)) == (defaults["metadata"]["uid"], None)

            await cluster.create(manifests.config_map({"a": "2"}, name="unrelated"))
            await cluster.patch(defaults, {"metadata": {"labels": {"no": "news"}}})
            binary = {"binaryData": {"b": base64.b64encode(b"\xff").decode()}}
            await cluster.create(manifests.config_map(None) | binary)
            await eventually(lambda: calls[-1][1])
            await cluster.delete(defaults)
            await eventually(lambda: calls[-1][0] is None)
        configs = ConfigMapData({}, {"b": b"\xff"})
        assert calls[1:] == [(ConfigMapData({"a": "1"}), configs), (None, configs)]
        selectors = {request.query["fieldSelector"] for request in proxy.requests}
        assert selectors == {f"metadata.name={DEFAULTS}", f"metadata.name={CONFIGS}"}
