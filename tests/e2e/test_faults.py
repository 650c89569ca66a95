"""The scheduler against a real API server that fails, hangs or refuses."""

import asyncio
import random
import socket
from collections import Counter

import psutil
import pytest
import uvloop
import yaml
from structlog.testing import capture_logs

from corral import Scheduler, Settings
from corral.engine.engine import Engine
from corral.kube.errors import KubeError
from corral.web.address import Address
from tests.support.checkout import CHECKOUT
from tests.support.cluster import open_cluster
from tests.support.leaks import no_leaks
from tests.support.manifests import manifest, node, pod
from tests.support.proxy import Answer, Hang, HangAfter, ResetAfter, ResetBefore, open_proxy
from tests.support.scheduler import ANY_PORT, fetch, readiness, scheduler_for
from tests.support.waiting import eventually

BINDING = "/binding"
RIGHTS = CHECKOUT / "deploy/rbac/scheduler.yaml"
RBAC = "rbac.authorization.k8s.io/v1"


def writes(proxy):
    return [request for request in proxy.requests if request.verb not in ("GET", "WATCH")]


def refuses_connections(address):
    host, _, port = address.rpartition(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) != 0


# Starting and stopping. The leak check, which has no exemptions, is part of each of these.


async def test_a_stopped_scheduler_has_closed_its_port_and_writes_nothing(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create(node("n1"))
        async with scheduler_for(cluster, proxy) as stopped:
            address = stopped.address
            await cluster.event(await cluster.create(pod("before")), "Scheduled")
        assert (stopped.running, stopped.address) == (False, None)
        assert refuses_connections(address)

        requests = len(proxy.requests)
        await cluster.create(pod("after"))
        async with scheduler_for(cluster):
            await cluster.event("after", "Scheduled")
        assert len(proxy.requests) == requests


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_every_socket_is_closed_by_the_time_stop_returns(control_plane, run):
    def sockets():
        return set(psutil.Process().net_connections("tcp"))

    async def cycle(scheduler, turns):
        before = sockets()
        await scheduler.start()
        with socket.create_connection(Address.parse(scheduler.address)) as visitor:
            visitor.sendall(b"GET /readyz HTTP/1.1\r\nHost: corral\r\n\r\n")
            for _ in range(turns):  # Stop at each stage of accepting and serving it.
                await asyncio.sleep(0)
            await scheduler.stop()
        assert (sockets() - before, asyncio.all_tasks()) == (set(), {asyncio.current_task()})

    async def cycles():
        async with no_leaks():
            scheduler = Scheduler(Settings(kubeconfig=control_plane.kubeconfig, listen=ANY_PORT))
            for turns in range(8):
                await cycle(scheduler, turns)

    run(cycles())


async def test_concurrent_starts_run_one_scheduler(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create_all([node("n1"), pod("train")])
        scheduler = scheduler_for(cluster, proxy)
        await asyncio.gather(*(scheduler.start() for _ in range(20)))
        try:
            assert await fetch(scheduler.address, "/readyz") == (200, "ok\n")
            await cluster.event("train", "Scheduled")
        finally:
            await asyncio.gather(*(scheduler.stop() for _ in range(20)))
        assert len(proxy.seen("WATCH", "/nodes")) == len(proxy.seen("POST", BINDING)) == 1


async def test_stop_does_not_wait_for_a_call_that_hangs(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create_all([node("n1"), pod("train")])
        rule = proxy.inject(HangAfter(), "POST", BINDING)
        async with scheduler_for(cluster, proxy) as scheduler:
            await eventually(lambda: rule.hits)
            async with asyncio.timeout(5):
                await scheduler.stop()
        assert not scheduler.running


async def test_stop_calls_off_a_start_that_waits_for_the_server(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        rule = proxy.inject(Hang(), times=None)
        scheduler = scheduler_for(cluster, proxy)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(scheduler.start())
            await eventually(lambda: rule.hits)
            address = scheduler.address
            assert await fetch(address, "/healthz") == (200, "ok\n")
            await readiness(address, 503, "not ready")
            async with asyncio.timeout(5):
                await scheduler.stop()
        assert not scheduler.running
        assert refuses_connections(address)


@pytest.mark.parametrize("seed", range(2))
async def test_random_starts_stops_and_cancellations_lose_nothing(control_plane, seed):
    chance = random.Random(seed)
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=30))
        scheduler, calls = scheduler_for(cluster), []
        for number in range(30):
            await cluster.create(pod(f"p{number}"))
            for _ in range(chance.randrange(4)):
                call = chance.choice([scheduler.start, scheduler.start, scheduler.stop])
                calls.append(asyncio.create_task(call()))
            await asyncio.sleep(chance.choice([0, 0.001, 0.005, 0.02, 0.1]))
            if calls and chance.random() < 0.5:
                chance.choice(calls[-3:]).cancel()
        results = await asyncio.gather(*calls, return_exceptions=True)
        async with scheduler:
            for number in range(30):
                await cluster.node_of(f"p{number}")
        assert {type(result) for result in results} <= {type(None), asyncio.CancelledError}
        assert not cluster.rejections


async def test_a_crash_of_the_engine_ends_the_scheduler(control_plane, monkeypatch):
    def crash(*_):
        raise AssertionError("a broken invariant")

    async with open_cluster(control_plane) as cluster:
        scheduler = scheduler_for(cluster)
        await scheduler.start()
        address = scheduler.address
        with monkeypatch.context() as patch, capture_logs() as logs:
            patch.setattr(Engine, "apply", crash)
            await cluster.create_all([node("n1"), pod("train")])
            with pytest.raises(AssertionError, match="a broken invariant"):
                await scheduler.wait()
        assert not scheduler.running
        assert refuses_connections(address)
        assert "the scheduler failed" in [entry["event"] for entry in logs]

        async with scheduler:
            assert await cluster.node_of("train") == "n1"


# One owner of the state.


async def test_a_pod_that_changes_during_its_binding_is_bound_once(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create_all([node("n1"), node("n2"), pod("train")])
        rule = proxy.inject(Hang(), "POST", "/train/binding")
        async with scheduler_for(cluster, proxy):
            await eventually(lambda: rule.hits)
            for number in range(10):
                await cluster.patch("train", {"metadata": {"labels": {"edit": str(number)}}})
            await cluster.node_of(await cluster.create(pod("younger")))
            rule.release()
            await cluster.event("train", "Scheduled")
        assert len(proxy.seen("POST", "/train/binding")) == 1


async def test_every_step_sees_whole_state_while_nodes_change(control_plane, monkeypatch):
    decide, steps = Engine.decide, []

    def decide_and_check(engine, now):
        engine.check_invariants()
        steps.append(now)
        return decide(engine, now)

    async def churn(name):
        for turn in range(20):
            change = {"metadata": {"labels": {"turn": str(turn)}}}
            await cluster.patch(node(name), change | {"spec": {"unschedulable": turn % 2 == 0}})

    monkeypatch.setattr(Engine, "decide", decide_and_check)
    names = ["n1", "n2", "n3", "n4"]
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster):
        await cluster.create_all(node(name, cpu=15) for name in names)
        pods, *_ = await asyncio.gather(
            cluster.create_all(pod(f"p{number}") for number in range(60)), *map(churn, names)
        )
        assert Counter([await cluster.node_of(it) for it in pods]) == dict.fromkeys(names, 15)
    assert steps == sorted(steps)
    assert len(steps) > 1


# Writes that fail.


@pytest.mark.parametrize(
    "fault",
    [
        ResetBefore(),
        ResetAfter(),
        Answer(500),
        Answer(500, forward=True),
        Answer(429, "Too many requests", {"Retry-After": "0"}),
        Answer(403),
    ],
    ids=["reset", "reply lost", "500", "500 after the write", "429", "403"],
)
async def test_failed_bindings_end_bound_with_no_node_overcommitted(control_plane, fault):
    async def placements():
        per_node = Counter(it["spec"].get("nodeName") for it in await cluster.list("Pod"))
        return per_node[None] <= 2 and per_node

    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create_all([node("n1", cpu=3), node("n2", cpu=3)])
        await cluster.create_all(pod(f"p{number}") for number in range(8))
        rule = proxy.inject(fault, "POST", BINDING, times=6)
        async with scheduler_for(cluster, proxy):
            await eventually(placements)
            await cluster.event(await cluster.create(pod("last", cpu=None)), "Scheduled")
            await cluster.delete("last", grace=0)
        assert await placements() == {"n1": 3, "n2": 3, None: 2}
        assert rule.hits == 6
        assert not cluster.rejections


async def test_a_binding_in_doubt_keeps_its_room_even_if_the_watch_is_silent(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create(node("n1", cpu=1))
        rule = proxy.inject(ResetBefore(), "POST", "/first/binding", times=None)
        async with scheduler_for(cluster, proxy):
            await cluster.create(pod("first"))
            await eventually(lambda: rule.hits)
            await cluster.create(pod("second"))
            await cluster.condition("second", "PodScheduled", "False", reason="Unschedulable")

            proxy.silence_watches("/pods")
            proxy.inject(ResetAfter(), "POST", "/first/binding")
            rule.release()
            await cluster.event("first", "Scheduled")
        assert not proxy.seen("POST", "/second/binding")


async def test_a_throttled_binding_waits_as_long_as_it_is_told(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create_all([node("n1"), pod("train")])
        proxy.inject(Answer(429, "Too many requests", {"Retry-After": "1"}), "POST", BINDING)
        async with scheduler_for(cluster, proxy):
            await cluster.node_of("train")
        first, second = proxy.seen("POST", BINDING)
        assert second.at - first.at >= 0.99


async def test_a_recreated_pod_does_not_get_its_predecessors_node(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create_all([node("n1"), pod("train")])
        rule = proxy.inject(Hang(), "POST", BINDING)
        async with scheduler_for(cluster, proxy):
            await eventually(lambda: rule.hits)
            await cluster.delete("train", grace=0)
            await cluster.create(pod("train", cpu=64))
            rule.release()
            await cluster.condition("train", "PodScheduled", "False", reason="Unschedulable")
            assert await cluster.node_of(await cluster.create(pod("whole", cpu=4))) == "n1"
        assert "nodeName" not in (await cluster.get("train"))["spec"]


# Reads that fail.


async def test_nothing_is_placed_until_every_list_is_in(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create_all([node("n1"), pod("train")])
        rule = proxy.inject(Answer(500), "GET", "/configmaps", times=None)
        scheduler = scheduler_for(cluster, proxy)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(scheduler.start())
            await eventually(lambda: proxy.seen("WATCH", "/pods") and rule.hits > 2)
            await readiness(scheduler.address, 503, "configmaps")
            assert (scheduler.running, writes(proxy)) == (False, [])
            rule.release()
        async with scheduler:
            assert await cluster.node_of("train") == "n1"


async def test_an_outage_shows_in_readyz_and_scheduling_resumes_after_it(control_plane):
    async with (
        open_cluster(control_plane) as cluster,
        open_proxy(control_plane) as proxy,
        scheduler_for(cluster, proxy) as scheduler,
    ):
        with capture_logs() as logs:
            proxy.inject(ResetBefore(), times=None)
            proxy.drop_watches()
            await readiness(
                scheduler.address, 503, f"cannot reach the API server at {proxy.server}"
            )
        assert any("cannot reach the API server" in entry["event"] for entry in logs)
        assert await fetch(scheduler.address, "/healthz") == (200, "ok\n")
        await cluster.create_all([node("n1"), pod("train")])

        proxy.heal()
        assert await cluster.node_of("train") == "n1"
        await readiness(scheduler.address, 200)


# Starts that fail.


async def test_refused_credentials_fail_the_start(control_plane):
    async with (
        open_cluster(control_plane) as cluster,
        open_proxy(control_plane, token="not-a-token") as proxy,
    ):
        scheduler = scheduler_for(cluster, proxy)
        with pytest.raises(KubeError, match="401 Unauthorized"):
            await scheduler.start()
        assert (scheduler.running, scheduler.address) == (False, None)


async def test_a_missing_permission_is_named(control_plane):
    async with open_cluster(control_plane) as cluster:
        kubeconfig = await documented_account(cluster, without="nodes")
        with pytest.raises(KubeError, match=r"cannot list nodes: .*403 Forbidden"):
            await scheduler_for(cluster, kubeconfig=kubeconfig).start()


async def test_the_documented_permissions_are_enough(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1"), pod("fits"), pod("too-large", cpu=64)])
        async with scheduler_for(cluster, kubeconfig=await documented_account(cluster)):
            await cluster.event("fits", "Scheduled")
            await cluster.condition("too-large", "PodScheduled", "False", reason="Unschedulable")


async def test_a_missing_permission_to_bind_is_logged(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create_all([node("n1"), pod("train")])
        kubeconfig = await documented_account(cluster, without="pods/binding")
        with capture_logs() as logs:
            async with scheduler_for(cluster, kubeconfig=kubeconfig):
                await cluster.event("train", "PodBindFailure")
    (entry,) = [entry for entry in logs if entry["event"] == "write failed"]
    assert 'cannot create resource "pods/binding"' in entry["cause"]


async def documented_account(cluster, without=None):
    """Return the kubeconfig of a ServiceAccount with the roles in the manual, less a resource."""

    async def may_list(resource, **only):
        access = {"verb": "list", "resource": resource, "namespace": cluster.namespace, **only}
        user = f"system:serviceaccount:{cluster.namespace}:corral"
        spec = {"user": user, "resourceAttributes": access}
        review = manifest("authorization.k8s.io/v1", "SubjectAccessReview", None, spec=spec)
        return (await cluster.create(review))["status"]["allowed"]

    subjects = [{"kind": "ServiceAccount", "name": "corral", "namespace": cluster.namespace}]
    for role in yaml.safe_load_all(RIGHTS.read_text()):
        for rule in role["rules"]:
            rule["resources"] = [name for name in rule["resources"] if name != without]
        role["rules"] = [rule for rule in role["rules"] if rule["resources"]]
        await cluster.create(role)
        binding = {"subjects": subjects, "roleRef": {"kind": role["kind"], "name": "corral"}}
        await cluster.create(manifest(RBAC, f"{role['kind']}Binding", "corral", **binding))
    await eventually(lambda: may_list("pods"))
    await eventually(lambda: may_list("configmaps", name="yunikorn-configs"))
    return cluster.control_plane.kubeconfig_for("corral", cluster.namespace)


async def test_a_busy_port_fails_the_start_and_leaves_its_holder_alone(control_plane):
    async with open_cluster(control_plane) as cluster, scheduler_for(cluster) as first:
        second = scheduler_for(cluster, listen=first.address)
        with pytest.raises(OSError, match=f"{first.address}: address already in use"):
            await second.start()
        assert await fetch(first.address, "/readyz") == (200, "ok\n")

        await first.stop()
        async with second:
            assert second.address == second.settings.listen
