"""An operator's commands against a real API server, with the rights that the manual gives."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import yaml

from corral.cli import app
from corral.kube import controls
from corral.service import checkpoint
from tests.e2e.test_faults import RBAC, documented_account
from tests.support.checkout import CHECKOUT
from tests.support.cluster import open_cluster
from tests.support.manifests import config_map, manifest, node, pod
from tests.support.proxy import Answer, open_proxy
from tests.support.replicas import until_leading
from tests.support.scheduler import fetch, scheduler_for
from tests.support.waiting import eventually

STORED = config_map({}, name=controls.NAME)
QUEUES = """
partitions:
  - name: default
    placementrules: [{name: provided}]
    queues:
      - name: root
        submitacl: "*"
        properties: {corral.fairshare.halflife: 7d}
        queues: [{name: a}, {name: b}, {name: tiny, resources: {max: {vcore: 100m}}}]
"""


@pytest.fixture
def corral(capsys):
    async def run(cluster, kubeconfig, *arguments):
        """Return the exit status, and what was printed."""
        where = [f"--kubeconfig={kubeconfig}", f"--scheduler-namespace={cluster.namespace}"]
        capsys.readouterr()
        command = partial(app, [*arguments, *where], result_action="return_value")
        with ThreadPoolExecutor(1) as pool:
            status = await asyncio.get_running_loop().run_in_executor(pool, command)
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


async def account(cluster, name, role, namespace):
    """Return the kubeconfig of a ServiceAccount that has one Role."""
    role["metadata"]["namespace"] = namespace
    await cluster.create(role)
    binding = {
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": cluster.namespace}],
        "roleRef": {"kind": "Role", "name": role["metadata"]["name"]},
    }
    await cluster.create(manifest(RBAC, "RoleBinding", name, namespace=namespace, **binding))
    return cluster.control_plane.kubeconfig_for(name, cluster.namespace)


async def operator(cluster):
    role = yaml.safe_load((CHECKOUT / "deploy/rbac/operator.yaml").read_text())
    return await account(cluster, "olga", role, cluster.namespace)


async def stored(cluster):
    return json.loads((await cluster.get(STORED))["data"][controls.KEY])["controls"]


async def api(scheduler, path):
    return json.loads((await fetch(scheduler.address, f"/api/v1/{path}"))[1])


async def complaint(scheduler):
    async def find():
        notices = (await api(scheduler, "status"))["notices"]
        return next((each["text"] for each in notices if each["kind"] == "controls"), None)

    return await eventually(find)


async def test_orders_are_guarded_leave_events_and_outlast_a_failover(control_plane, corral):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(config_map({"queues.yaml": QUEUES}))
        tenants = f"{cluster.namespace}-tenants"
        await cluster.create(manifest("v1", "Namespace", tenants))
        everything = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
        role = manifest(RBAC, "Role", "all", rules=everything)
        tenant, olga = await account(cluster, "tess", role, tenants), await operator(cluster)
        pods = {
            name: await cluster.create(pod(name, app=name, queue="root.a", namespace=tenants))
            for name in ("held", "oldest", "boosted", "moved")
        }
        settings = {"kubeconfig": await documented_account(cluster), "leader_elect": True}
        first, second = (scheduler_for(cluster, **settings) for _ in range(2))
        async with first, second:
            status, said = await corral(cluster, olga, "hold", f"{tenants}/held", "--reason=<b>$x")
            signature = f"held by system:serviceaccount:{cluster.namespace}:olga: <b>$x"
            assert (status, signature in said) == (0, True)
            await cluster.event(pods["held"], "Held", message=signature)
            await cluster.event(STORED, "Held", message=signature)
            for verb in ("release", "boost"):
                status, said = await corral(cluster, tenant, verb, f"{tenants}/held")
                assert (status, "403" in said, "Role corral-operator" in said) == (1, True, True)

            status, said = await corral(cluster, olga, "move", f"{tenants}/moved", "tiny")
            assert (status, "the maximum of queue root.tiny is 100m CPU" in said) == (1, True)
            await cluster.event(STORED, "Refused", message="root.tiny")
            orders = [("boost", f"{tenants}/boosted"), ("move", f"{tenants}/moved", "b")]
            at_once = (corral(cluster, olga, *each) for each in (*orders, ("pause", "b")))
            assert [status for status, _ in await asyncio.gather(*at_once)] == [0, 0, 0]

            labels = pods["held"]["metadata"]["labels"]
            relabelled = {key: "free" for key in labels if labels[key] == "held"}
            await cluster.patch(pods["held"], {"metadata": {"labels": relabelled}})
            await first.stop()
            await until_leading(second)
            await cluster.create(node("n1", cpu=1))
            await cluster.node_of(pods["boosted"])
            await cluster.create(node("n2", cpu=8))
            await cluster.node_of(pods["oldest"])
            found = await api(second, f"pods/{tenants}/held/explanation")
            assert (found["cause"], signature in found["summary"]) == ("onHold", True)
            await cluster.condition(pods["moved"], "PodScheduled", message="root.b is paused")
            listed = {
                it["id"]: it["controls"] for it in (await api(second, "applications"))["items"]
            }
            assert [it["verb"] for it in (*listed["held"], *listed["moved"])] == [
                "hold",
                "move",
                "pause",
            ]
            tree = (await api(second, "queues"))["items"]
            assert [it["path"] for it in tree if it["paused"]] == ["root.b"]
            assert [it["kind"] for it in (await api(second, "status"))["notices"]] == ["paused"]

            for name, order in ("held", ("release", f"{tenants}/held")), ("moved", ("resume", "b")):
                assert (await corral(cluster, olga, *order))[0] == 0
                await cluster.node_of(pods[name])
            await cluster.event(STORED, "Resumed", message="root.b")


async def test_an_order_waits_for_a_scheduler_and_a_damaged_list_is_left_alone(
    control_plane, corral
):
    async with open_cluster(control_plane) as cluster:
        admin, target = cluster.kubeconfig, f"{cluster.namespace}/job"
        await cluster.create_all([node("n1"), pod("job", app="job")])
        status, said = await corral(cluster, admin, "hold", target, "--wait=0.2")
        assert (status, "no scheduler has answered" in said) == (3, True)
        async with scheduler_for(cluster) as scheduler:
            await cluster.condition("job", "PodScheduled", message="is held by")
            await cluster.event(STORED, "Held")
            assert [each["verb"] for each in await stored(cluster)] == ["hold"]

            later = {controls.KEY: '{"format": 2}'}
            await cluster.patch(STORED, {"data": later})
            assert "it has format 2" in await complaint(scheduler)
            status, said = await corral(cluster, admin, "release", target)
            assert (status, "it has format 2" in said) == (1, True)
            assert (await cluster.get(STORED))["data"] == later
            found = await api(scheduler, f"pods/{cluster.namespace}/job/explanation")
            assert found["cause"] == "onHold"

            await cluster.delete(STORED)
            await cluster.node_of("job")


async def test_a_scheduler_that_loses_its_right_to_read_orders_keeps_them(control_plane, corral):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create(pod("job", app="job"))
        async with scheduler_for(cluster, proxy) as scheduler:
            await corral(cluster, cluster.kubeconfig, "hold", f"{cluster.namespace}/job")
            proxy.inject(Answer(403), None, "configmaps.*corral-controls", times=None)
            proxy.drop_watches("corral-controls")

            assert "may no longer list" in await complaint(scheduler)
            found = await api(scheduler, f"pods/{cluster.namespace}/job/explanation")
            assert found["cause"] == "onHold"


async def test_remembered_use_outlasts_a_failover(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([config_map({"queues.yaml": QUEUES}), node("n1", cpu=1)])
        settings = {"kubeconfig": await documented_account(cluster), "leader_elect": True}
        first, second = (scheduler_for(cluster, **settings) for _ in range(2))
        async with first, second:
            await cluster.node_of(await cluster.create(pod("past", queue="root.a", duration="1s")))
            filler = await cluster.create(pod("filler", app="filler", queue="root.a"))
            await cluster.node_of(filler)
            await cluster.delete(node("n1"))
            await cluster.delete(filler, grace=0)
            await first.stop()
            data = (await cluster.get(config_map({}, name=checkpoint.NAME)))["data"]
            assert data.keys() == {checkpoint.KEY, checkpoint.USE_KEY}
            await until_leading(second)
            for name in "ab":  # Without a memory, the name would put `a` first.
                await cluster.create(pod(name, app=name, queue=f"root.{name}"))
                await cluster.condition(name, "PodScheduled")
            await cluster.create(node("n2", cpu=1))
            await cluster.node_of("b")
            found = await api(second, f"pods/{cluster.namespace}/a/explanation")
            assert 500 < found["place"]["pastUse"][0]["seconds"]["cpu"] < 60_000


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["hold", "team/"], "the name must be"),
        (["hold", "/job"], "the namespace must be"),
        (["move", "team/job", ""], "the queue must be"),
        (["pause", "root.\x1b[2J"], "printable characters"),
        (["boost", "team/job", "--by=99999999999"], "--by must be between"),
        (["hold", "job", "--reason", "x" * 201], "--reason must be one line"),
        (["hold", "job", "--reason", "a\nb"], "--reason must be one line"),
        (["hold", "job", "--wait=nan"], "--wait"),
        (["hold", "job", "--scheduler-namespace=a/b"], "not a valid name"),
        (["hold", "job"], "absent.yaml"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(arguments, error, capsys, tmp_path):
    status = app([*arguments, f"--kubeconfig={tmp_path}/absent.yaml"], result_action="return_value")
    assert (status, error in capsys.readouterr().err) == (1, True)
