"""The watches of the objects that declare gangs, and the statuses that PodGroups are given."""

import json
import time
from contextlib import asynccontextmanager

import pytest

from corral.engine import events
from corral.kube.client import open_client
from corral.kube.decode import parse
from corral.kube.decode.dialects import READERS, WireGroup
from corral.kube.group_status import GroupStatuses, Pace
from corral.kube.group_watch import served_versions
from corral.kube.informer import Tuning
from corral.kube.watches import ClusterWatch
from corral.model.dialects import Dialect
from tests.support import dialects as d
from tests.support.cluster import open_cluster
from tests.support.decoding import OURS, decode_pod
from tests.support.proxy import Answer, open_proxy
from tests.support.running import running
from tests.support.waiting import eventually

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "message": "no room"}


class Seen(list):
    def groups(self):
        changed = (each.group for each in self if isinstance(each, events.PodGroupChanged))
        return {group.name: group for group in changed}


@asynccontextmanager
async def watching(client):
    seen = Seen()

    async def deliver(batch):
        seen.extend(batch)

    tuning = Tuning(absent_poll=0.05, longest_backoff=0.1)
    pace = Pace(pause=0.02, volcano_turn=0.3)
    watch = ClusterWatch(client, scheduler_names=OURS, deliver=deliver, tuning=tuning, pace=pace)
    async with running(watch), running(watch.group_statuses):
        await watch.synced()
        yield seen


async def status_of(cluster, group, check):
    return (await cluster.wait_for(group, lambda it: check(it.get("status", {}))))["status"]


async def set_status(cluster, pod, **status):
    await cluster.patch(pod, {"status": status}, subresource="status")


@pytest.mark.parametrize(
    ("dialect", "make"),
    [
        (Dialect.COSCHEDULING, d.pod_group),
        (Dialect.VOLCANO, d.volcano_group),
        (Dialect.JOB_SET, lambda name, size: d.job_set(name, d.replicated_job("a", size))),
        (Dialect.PYTORCH_JOB, d.pytorch_job),
    ],
)
async def test_a_definition_may_come_later_and_a_bad_object_affects_only_itself(
    control_plane, dialect, make
):
    async with (
        open_cluster(control_plane, kubelet=False) as cluster,
        watching(cluster.client) as seen,
    ):
        assert events.DialectFollowed(dialect) not in seen
        await d.install(cluster, make("any", 1))
        await cluster.create(make("mistyped", "two"))
        sound = await cluster.create(make("sound", 2))
        await eventually(lambda: len(seen.groups()) == 2)
        assert seen.groups()["mistyped"].flaw.startswith("spec.")
        assert seen.groups()["sound"] == d.decode_group(sound)
        await eventually(lambda: events.DialectFollowed(dialect) in seen)
        await cluster.delete(sound)
        await eventually(
            lambda: events.PodGroupRemoved(cluster.namespace, "sound", dialect) in seen
        )


async def test_a_cluster_without_the_definitions_is_only_asked_what_it_serves(control_plane):
    async with (
        open_proxy(control_plane) as proxy,
        open_client(proxy.kubeconfig) as client,
        watching(client) as seen,
    ):
        await eventually(lambda: sum(each.path == "/apis" for each in proxy.requests) > 3)
        assert events.DialectFollowed(Dialect.JOB) in seen
        kinds = {each.path.rpartition("/")[2] for each in proxy.requests}
        assert not kinds & {"podgroups", "workloads", "jobsets", "leaderworkersets", "pytorchjobs"}


@pytest.mark.parametrize("status", [403, 500])
async def test_a_kind_that_cannot_be_listed_does_not_hold_up_the_start(control_plane, status):
    async with open_proxy(control_plane) as proxy, open_client(proxy.kubeconfig) as client:
        outage = proxy.inject(Answer(status), "GET", "/jobs", times=None)
        async with watching(client) as seen:
            assert (events.DialectFollowed(Dialect.JOB) in seen) == (status == 500)
            outage.release()
            await eventually(lambda: events.DialectFollowed(Dialect.JOB) in seen)


@pytest.mark.parametrize("subresource", [False, True])
async def test_a_volcano_group_goes_from_admitted_to_completed(control_plane, subresource):
    async with open_cluster(control_plane, kubelet=False) as cluster, watching(cluster.client):
        await d.install(cluster, d.volcano_group("g", 2), status=subresource)
        group = await cluster.create(d.volcano_group("g", 2))
        assert await status_of(cluster, group, bool) == {"phase": "Inqueue"}

        waiting = await cluster.create(d.member("waiting", d.volcano_marks("g")))
        await set_status(cluster, waiting, conditions=[UNSCHEDULABLE])
        status = await status_of(cluster, group, lambda it: it.get("conditions"))
        assert [(it["type"], it["reason"], it["message"]) for it in status["conditions"]] == [
            ("Unschedulable", "NotEnoughTasks", "no room")
        ]
        await cluster.delete(waiting)

        pods = await cluster.create_all(
            [d.member(name, d.volcano_marks("g"), nodeName="n1") for name in "ab"]
        )
        status = await status_of(cluster, group, lambda it: it["phase"] == "Running")
        assert [each["type"] for each in status["conditions"]] == ["Scheduled"]
        for pod in pods:
            await set_status(cluster, pod, phase="Succeeded")
        status = await status_of(cluster, group, lambda it: it["phase"] == "Completed")
        assert status["succeeded"] == 2


@pytest.mark.parametrize("sign", ["pods", "condition"])
async def test_volcanos_groups_are_left_to_it(control_plane, sign):
    async with open_cluster(control_plane, kubelet=False) as cluster:
        await d.install(cluster, d.volcano_group("any", 1))
        theirs = await cluster.create(d.volcano_group("theirs", 1))
        if sign == "pods":
            await cluster.create(d.member("p", d.volcano_marks("theirs"), scheduler="volcano"))
        else:
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            condition = {"type": "Unschedulable", "transitionID": "1", "lastTransitionTime": now}
            await cluster.create(
                d.volcano_group("tended", 1) | {"status": {"conditions": [condition]}}
            )
        async with watching(cluster.client):
            # A group of ours is written many times over, and so outlasts the other's pause.
            ours, began = await cluster.create(d.volcano_group("ours", 1)), time.monotonic()
            count = 0
            while time.monotonic() - began < 1:
                count += 1
                pod = d.member(f"p{count}", d.volcano_marks("ours"), nodeName="n1")
                await set_status(cluster, await cluster.create(pod), phase="Running")
                await status_of(cluster, ours, lambda it, n=count: it.get("running") == n)
        assert "status" not in await cluster.get(theirs)


async def test_a_scheduler_plugins_group_follows_its_pods(control_plane):
    async with open_cluster(control_plane, kubelet=False) as cluster, watching(cluster.client):
        await d.install(cluster, d.pod_group("g", 2), status=True)
        group, pods = await cluster.create(d.pod_group("g", 2)), []
        for name, phase in [("a", "Pending"), ("b", "Scheduling")]:
            pods.append(await cluster.create(d.member(name, d.pod_group_marks("g"), nodeName="n")))
            await status_of(cluster, group, lambda it, phase=phase: it.get("phase") == phase)
        for own, phase in [("Running", "Running"), ("Succeeded", "Finished")]:
            for pod in pods:
                await set_status(cluster, pod, phase=own)
            await status_of(cluster, group, lambda it, phase=phase: it["phase"] == phase)


@pytest.mark.parametrize(
    ("version", "kind"),
    [("v1alpha2", "PodGroupScheduled"), ("v1beta1", "PodGroupInitiallyScheduled")],
)
async def test_a_kubernetes_group_gets_its_releases_condition(control_plane, version, kind):
    """This API server is older, so another group's definition stands in for the kind."""
    declaration = d.kubernetes_group("g", 1) | {"apiVersion": f"example.com/{version}"}
    other = {"type": "DisruptionTarget", "status": "False"}
    async with open_cluster(control_plane, kubelet=False) as cluster:
        await d.install(cluster, declaration, status=True)
        group = await cluster.create(declaration)
        await cluster.patch(group, {"status": {"conditions": [other]}}, subresource="status")
        statuses = GroupStatuses(cluster.client, Pace(pause=0.02))

        async def condition_after(expected, status, **spec):
            wire = parse(WireGroup, json.dumps(await cluster.get(group)).encode())
            collection = f"/apis/example.com/{version}/podgroups"
            statuses.note_group(READERS[Dialect.KUBERNETES].decode(wire), wire, collection)
            pod = d.member("p", d.kubernetes_marks("g"), namespace=cluster.namespace, **spec)
            statuses.note_pod(decode_pod(pod | {"status": status}), "")
            return await cluster.condition(group, kind, expected)

        async with running(statuses):
            waiting = await condition_after("False", {"conditions": [UNSCHEDULABLE]})
            assert (waiting["reason"], waiting["message"]) == ("Unschedulable", "no room")
            await condition_after("True", {}, nodeName="n1")
        assert other in (await cluster.get(group))["status"]["conditions"]


@pytest.mark.parametrize(
    ("served", "expected"),
    [
        (["v1"], {}),
        (["v1", "v1alpha1"], {Dialect.WORKLOAD: "v1alpha1"}),
        (["v1", "v1alpha2"], {Dialect.KUBERNETES: "v1alpha2"}),
        (["v1", "v1beta1", "v1alpha3"], {Dialect.KUBERNETES: "v1beta1"}),
    ],
)
async def test_each_release_of_kubernetes_is_read_in_its_own_version(
    control_plane, served, expected
):
    versions = [{"groupVersion": f"scheduling.k8s.io/{each}"} for each in served]
    async with open_proxy(control_plane) as proxy, open_client(proxy.kubeconfig) as client:
        proxy.inject(Answer(200, {"groups": [{"versions": versions}]}), "GET", "/apis")
        assert await served_versions(client) == expected
