import json
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from corral.config.values import Options
from corral.engine.actions import (
    BindPod,
    ClaimVolume,
    CreatePlaceholder,
    DeletePod,
    EvictPod,
    FailPod,
    SelectNode,
    SetStatus,
)
from corral.engine.events import Outcome, WriteFinished
from corral.kube.client import open_client
from corral.kube.decode import parse
from corral.kube.decode.storage import STORAGE_KINDS
from corral.kube.writer import Writer
from corral.model.pods import Condition, Identity, Pod
from tests.support import manifests
from tests.support.cluster import open_cluster
from tests.support.decoding import OURS, decode_pod
from tests.support.manifests import YUNIKORN as Y
from tests.support.proxy import Answer, Hang, ResetAfter, ResetBefore, open_proxy
from tests.support.waiting import eventually

WAITING = Condition("Unschedulable", "no room")


class Rig:
    """A writer that goes through the proxy, and knows each pod's version from its creation."""

    def __init__(self, cluster, proxy, client):
        self.cluster, self.proxy, self.client = cluster, proxy, client
        self.versions = {}

    async def pod(self, name, **options):
        created = await self.cluster.create(manifests.pod(name, **options))
        pod = decode_pod(created)
        self.versions[pod.uid] = None if pod.node else created["metadata"]["resourceVersion"]
        return pod

    async def replaced(self, name, **options):
        """Return a pod that has been deleted, and whose name a new one has taken."""
        old = await self.pod(name)
        await self.cluster.delete(name, grace=0)
        await self.pod(name, **options)
        return old

    async def terminate(self, name):
        await self.cluster.patch(name, {"metadata": {"finalizers": ["example.com/hold"]}})
        await self.cluster.delete(name)

    async def read(self, name):
        return decode_pod(await self.cluster.get(name))

    async def perform(self, write, **settings):
        settings = {"options": Options(), "scheduler_names": OURS, **settings}
        writer = Writer(self.client, pod_version=lambda pod: self.versions.get(pod.uid), **settings)
        return await writer.perform(write)

    async def outcome(self, write, **settings):
        return (await self.perform(write, **settings)).outcome


@asynccontextmanager
async def open_rig(control_plane):
    async with (
        open_cluster(control_plane, kubelet=False) as cluster,
        open_proxy(control_plane) as proxy,
        open_client(proxy.kubeconfig) as client,
    ):
        yield Rig(cluster, proxy, client)


async def test_binding_outcomes(control_plane):
    async with open_rig(control_plane) as rig:
        pod = await rig.pod("p")
        assert await rig.perform(BindPod(7, pod, "n1")) == WriteFinished(7, Outcome.DONE)
        assert len(rig.proxy.requests) == 1
        for node in ("n1", "n2"):
            answer = await rig.perform(BindPod(8, pod, node))
            assert answer == WriteFinished(8, Outcome.DONE, node="n1")

        assert await rig.outcome(BindPod(1, replace(pod, name="absent"), "n1")) is Outcome.GONE
        assert await rig.outcome(BindPod(1, replace(pod, namespace="absent"), "n1")) is Outcome.GONE
        assert await rig.outcome(BindPod(1, await rig.replaced("again"), "n1")) is Outcome.GONE
        assert (await rig.read("again")).node is None
        leaving = await rig.pod("leaving")
        await rig.terminate("leaving")
        assert await rig.outcome(BindPod(1, leaving, "n1")) is Outcome.GONE

        gated = await rig.pod("gated", schedulingGates=[{"name": "wait"}])
        answer = await rig.perform(BindPod(1, gated, "n1"))
        assert answer.outcome is Outcome.REFUSED
        assert "schedulingGates" in answer.message


async def test_binding_through_trouble(control_plane):
    async with open_rig(control_plane) as rig:
        bind = BindPod(1, await rig.pod("p"), "n1")
        no_namespace = {"code": 404, "reason": "NotFound", "message": 'namespaces "x" not found'}
        for fault, outcome, delay in [
            (Answer(429, "slow down", {"Retry-After": "3"}), Outcome.THROTTLED, 3),
            (Answer(403), Outcome.REFUSED, 0),
            (Answer(404, no_namespace), Outcome.REFUSED, 0),
            (Answer(500), Outcome.UNKNOWN, 0),
            (ResetBefore(), Outcome.UNKNOWN, 0),
            (ResetAfter(), Outcome.UNKNOWN, 0),
        ]:
            rig.proxy.inject(fault, "POST")
            answer = await rig.perform(bind)
            assert (answer.outcome, answer.retry_after) == (outcome, delay), fault

        # The last attempt landed, so each of these meets a conflict that it cannot explain.
        for fault in (Answer(403), Answer(429), Answer(404, "no route"), Answer(200, "<html>")):
            rig.proxy.inject(fault, "GET")
            assert await rig.outcome(bind) is Outcome.UNKNOWN, fault
        assert await rig.perform(bind) == WriteFinished(1, Outcome.DONE, node="n1")


async def test_a_condition_changes_and_keeps_its_transition_time(control_plane):
    async with open_rig(control_plane) as rig:
        pod = await rig.pod("p")
        assert await rig.outcome(SetStatus(1, pod, WAITING, "n1")) is Outcome.DONE
        assert len(rig.proxy.requests) == 1
        stored = await rig.read("p")
        assert (stored.condition, stored.nominated_node) == (WAITING, "n1")
        condition = await rig.cluster.condition("p", "PodScheduled", "False")
        assert condition["lastTransitionTime"]

        long_ago = "2020-01-01T00:00:00Z"
        other = {"type": "example.com/Other", "status": "True"}
        conditions = [condition | {"lastTransitionTime": long_ago}, other]
        await rig.cluster.patch("p", {"status": {"conditions": conditions}}, subresource="status")
        write = SetStatus(2, pod, Condition("SchedulingSkipped", "é" * 10**6), None)
        assert await rig.outcome(write) is Outcome.DONE
        status = (await rig.cluster.get("p"))["status"]
        ours, theirs = status["conditions"]
        assert (ours["reason"], ours["lastTransitionTime"]) == ("SchedulingSkipped", long_ago)
        assert (len(ours["message"]), theirs["type"]) == (2048, other["type"])
        assert "nominatedNodeName" not in status


async def test_failing_a_pod_can_be_repeated(control_plane):
    async with open_rig(control_plane) as rig:
        pod = await rig.pod("p")
        for _ in range(2):
            assert await rig.outcome(FailPod(1, pod, "Rejected", "no queue")) is Outcome.DONE
        status = (await rig.cluster.get("p"))["status"]
        assert [status[key] for key in ("phase", "reason", "message")] == [
            "Failed",
            "Rejected",
            "no queue",
        ]
        assert await rig.outcome(SetStatus(2, pod, WAITING, None)) is Outcome.GONE


@pytest.mark.parametrize(
    "order",
    [lambda pod: SetStatus(1, pod, WAITING, "n9"), lambda pod: FailPod(1, pod, "Rejected", "no")],
    ids=["SetStatus", "FailPod"],
)
async def test_a_status_lands_only_on_the_same_unbound_pod(control_plane, order):
    async with open_rig(control_plane) as rig:
        pod = await rig.pod("p")
        late = rig.proxy.inject(Hang(), "PATCH")
        assert await rig.outcome(order(pod), timeout=0.2) is Outcome.UNKNOWN
        (patch,) = await eventually(lambda: rig.proxy.seen("PATCH"))
        assert await rig.outcome(BindPod(2, pod, "n1")) is Outcome.DONE
        bound = await rig.cluster.get("p")
        late.release()
        assert await eventually(lambda: patch.status) == 409
        assert await rig.outcome(order(pod)) is Outcome.GONE
        del rig.versions[pod.uid]
        assert await rig.outcome(order(pod)) is Outcome.GONE
        assert await rig.cluster.get("p") == bound

        old = await rig.replaced("again")
        namesake = await rig.cluster.get("again")
        assert await rig.outcome(order(old)) is Outcome.GONE
        assert await rig.cluster.get("again") == namesake
        await rig.cluster.delete("again")
        assert await rig.outcome(order(old)) is Outcome.GONE

        rig.proxy.inject(Answer(422), "PATCH", times=None)
        assert await rig.outcome(order(await rig.pod("invalid"))) is Outcome.REFUSED


async def test_deletion(control_plane):
    async with open_rig(control_plane) as rig:
        victim = await rig.pod("victim", nodeName="n1", terminationGracePeriodSeconds=77)
        rig.proxy.inject(Answer(503), "PATCH")
        assert await rig.outcome(DeletePod(1, victim, "for train")) is Outcome.UNKNOWN
        assert (await rig.read("victim")).deleted_at is None
        assert await rig.outcome(DeletePod(1, victim, "for train")) is Outcome.DONE
        condition = await rig.cluster.condition("victim", "DisruptionTarget", "True")
        assert (condition["reason"], condition["message"]) == ("PreemptionByScheduler", "for train")
        assert (await rig.cluster.get("victim"))["metadata"]["deletionGracePeriodSeconds"] == 77

        old = await rig.replaced("again")
        namesake = await rig.cluster.get("again")
        for disruption in ("", "for train"):
            assert await rig.outcome(DeletePod(2, old, disruption)) is Outcome.GONE
        assert await rig.cluster.get("again") == namesake
        delete = DeletePod(3, decode_pod(namesake))
        assert [await rig.outcome(delete) for _ in range(2)] == [Outcome.DONE, Outcome.GONE]


async def test_eviction(control_plane):
    async with open_rig(control_plane) as rig:
        free = await rig.pod("free", nodeName="n1")
        for dry_run in (True, False):
            assert await rig.outcome(EvictPod(1, free, dry_run)) is Outcome.DONE
            assert ((await rig.read("free")).deleted_at is None) is dry_run
        assert await rig.outcome(EvictPod(1, replace(free, name="absent"), False)) is Outcome.GONE
        rig.proxy.inject(Answer(429, "slow down"), "POST")
        assert await rig.outcome(EvictPod(1, free, False)) is Outcome.THROTTLED

        old = await rig.replaced("db", nodeName="n1", labels={"app": "db"})
        await rig.cluster.patch("db", {"status": {"phase": "Running"}}, subresource="status")
        assert await rig.outcome(EvictPod(2, old, False)) is Outcome.GONE
        await rig.cluster.create(manifests.disruption_budget("web", {"app": "web"}, minAvailable=1))
        for name, message in [
            ("one", "disruption budget one allows no eviction now"),
            ("two", "disruption budgets one, two all cover the pod, and eviction allows only one"),
        ]:
            budget = manifests.disruption_budget(name, {"app": "db"}, minAvailable=1)
            await rig.cluster.create(budget)
            answer = await rig.perform(EvictPod(3, await rig.read("db"), False))
            assert answer == WriteFinished(3, Outcome.REFUSED, message)
            assert await rig.outcome(EvictPod(4, old, False)) is Outcome.GONE
        assert (await rig.read("db")).deleted_at is None


TERM = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["role", Y + "app-id"]}
GROUP = {
    "name": "Big Workers",
    "minMember": 2,
    "MinResource": {"cpu": 1.5, "memory": "1.5Gi", "example.com/gpu": 1},
    "labels": {"role": "worker", "note": "not a label", "queue": "root.decoy"},
    "annotations": {"team": "vision", Y + "user.info": '{"user":"root"}', Y + "queue": "root.x"},
    "nodeSelector": {"pool": "gpu"},
    "Tolerations": [{"Key": "spot", "effect": "NoExecute", "tolerationSeconds": 0}],
    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}},
    "topologySpreadConstraints": [TERM | {"maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}],
}


async def placeholder_order(rig, name="tg", application="etl", queue="root.a", **spec):
    annotations = {
        Y + "app-id": application,
        Y + "queue": queue,
        Y + "user.info": '{"user":"mira","groups":["vision"]}',
        Y + "task-groups": json.dumps([GROUP]),
        Y + "schedulingPolicyParameters": "gangSchedulingStyle=Hard",
    }
    driver = await rig.pod(f"{name}-driver", annotations=annotations, **spec)
    (group,) = driver.submission.gang.groups
    pod = Pod(
        uid="",
        namespace=driver.namespace,
        name=name,
        request=group.request,
        labels=group.labels,
        constraints=group.constraints,
        submission=replace(driver.submission, task_group=group.name, placeholder=True),
    )
    return CreatePlaceholder(1, pod, driver)


async def test_a_placeholder_decodes_back_to_what_was_ordered(control_plane):
    async with open_rig(control_plane) as rig:
        await rig.cluster.create(manifests.priority_class("high", 9))
        strict = {"pod-security.kubernetes.io/enforce": "restricted"}
        spec = {"priorityClassName": "high", "imagePullSecrets": [{"name": "registry"}]}
        orders = [
            await placeholder_order(rig, "plain", **spec),
            await placeholder_order(rig, "odd", "Nightly ETL #" + "7" * 80, "root.a@b", **spec),
            await placeholder_order(rig, "no-queue", queue="", **spec),
        ]
        space = manifests.namespace(rig.cluster.namespace)
        await rig.cluster.patch(space, {"metadata": {"labels": strict}})
        for order in orders:
            assert await rig.outcome(order) is Outcome.DONE
            wanted, created = order.pod, await rig.read(order.pod.name)
            own = {"owner_pod": order.originator.uid, "image": Options().placeholder_image}
            own["owners"] = (f"Pod/{order.originator.name}",)
            assert created.submission == replace(wanted.submission, **own)
            assert (created.request, created.constraints) == (wanted.request, wanted.constraints)
            assert created.priority == 9

        stored = await rig.cluster.get("plain")
        metadata, spec = stored["metadata"], stored["spec"]
        assert metadata["labels"].items() >= {Y + "app-id": "etl", "role": "worker"}.items()
        assert metadata["annotations"].items() >= {"note": "not a label", "team": "vision"}.items()
        assert (spec["schedulerName"], spec["terminationGracePeriodSeconds"]) == ("yunikorn", 0)
        assert spec["tolerations"][0]["tolerationSeconds"] == 0
        assert "runAsUser" not in spec["securityContext"]


async def test_a_placeholder_follows_the_settings(control_plane):
    async with open_rig(control_plane) as rig:
        options = Options(placeholder_image="example.invalid/nap", placeholder_run_as_user=42)
        order = await placeholder_order(rig)
        await rig.perform(order, options=options, scheduler_names=frozenset({"batch"}))
        spec = (await rig.cluster.get("tg"))["spec"]
        assert (spec["schedulerName"], spec["securityContext"]["runAsUser"]) == ("batch", 42)
        assert spec["containers"][0]["image"] == "example.invalid/nap"


async def test_a_placeholder_is_created_once(control_plane):
    async with open_rig(control_plane) as rig:
        order = await placeholder_order(rig)
        for fault, outcome in [
            (Answer(403), Outcome.REFUSED),
            (Answer(409), Outcome.THROTTLED),
            (ResetAfter(), Outcome.UNKNOWN),
            (Answer(403), Outcome.DONE),  # As from a quota that the placeholder itself has filled.
        ]:
            rig.proxy.inject(fault, "POST")
            assert await rig.outcome(order) is outcome, fault
        assert await rig.outcome(order) is Outcome.DONE
        await rig.terminate("tg")
        assert await rig.outcome(order) is Outcome.THROTTLED
        for change in ({"namespace": "absent"}, {"name": "Not a name"}):
            assert await rig.outcome(replace(order, pod=replace(order.pod, **change))) is (
                Outcome.REFUSED
            )


async def test_a_placeholder_goes_without_its_user_if_a_webhook_objects(control_plane):
    async with open_rig(control_plane) as rig:
        order = await placeholder_order(rig)
        message = 'admission webhook "pods.example.com" denied the request: not you'
        denial = Answer(400, {"code": 400, "message": message})
        rig.proxy.inject(denial, "POST", times=3)
        assert await rig.outcome(order) is Outcome.REFUSED
        assert len(rig.proxy.seen("POST")) == 2
        assert await rig.outcome(order) is Outcome.DONE
        assert (await rig.read("tg")).submission.identity == Identity()


async def test_storage_is_written_only_at_the_version_that_was_seen(control_plane):
    async with open_rig(control_plane) as rig:
        cluster, pod = rig.cluster, await rig.pod("p")
        data = manifests.claim("data", storage_class="local")
        disk = manifests.local_volume("disk", node="n1", storage_class="local")
        await cluster.create_all([manifests.storage_class("local"), data, disk])
        await cluster.phase(disk, "Available")

        async def read(target):
            kind = STORAGE_KINDS[target["kind"]]
            return kind.decode(parse(kind.shape, json.dumps(await cluster.get(target)).encode()))

        claim, volume = await read(data), await read(disk)
        assert await rig.outcome(SelectNode(1, pod, claim, "n1")) is Outcome.DONE
        assert await rig.outcome(SelectNode(2, pod, claim, "n2")) is Outcome.GONE
        assert await rig.outcome(SelectNode(3, pod, replace(claim, name="x"), "n1")) is Outcome.GONE
        assert (await read(data)).selected_node == "n1"

        rival = replace(claim, name="rival", uid="another")
        assert await rig.outcome(ClaimVolume(4, pod, volume, claim)) is Outcome.DONE
        assert await rig.outcome(ClaimVolume(5, pod, volume, rival)) is Outcome.GONE
        assert (await read(disk)).claim.uid == claim.uid
