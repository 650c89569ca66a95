"""Two replicas and one Lease, against the real API server."""

import asyncio
import json
import signal
import time
from collections import Counter
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace

import aiohttp
import pytest

from corral.engine.engine import Engine
from corral.kube import informer, lease
from corral.kube.lease import LeaseLostError, Timing
from corral.service import leadership
from tests.support.cluster import open_cluster
from tests.support.manifests import config_map, node, pod
from tests.support.proxy import Hang, ResetBefore, open_proxy
from tests.support.replicas import LEASE, leads, open_replica, until_leading
from tests.support.scheduler import fetch, metrics, readiness, scheduler_for
from tests.support.waiting import eventually

PATIENT = Timing(duration=600, authority=590, renew_every=0.2, look_every=0.05, release_timeout=3)
"""Under this, only a release can explain a takeover."""
BRIEF = Timing(duration=4, authority=3, renew_every=0.2, look_every=0.1)

NODES, CORES = 10, 6
SLOWLY = {"kubernetes.qps": "20", "kubernetes.burst": "1"}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(lease, "TIMING", PATIENT)
    monkeypatch.setattr(leadership, "WIND_DOWN_SECONDS", 20)


def replica(cluster, via=None):
    return scheduler_for(cluster, via, leader_elect=True)


def writes(proxy):
    return [it.target for it in proxy.requests if it.verb not in ("GET", "WATCH")]


def pod_writes(proxy):
    return [target for target in writes(proxy) if "/leases" not in target]


async def placed(cluster):
    pods = await cluster.list("Pod")
    return Counter(filter(None, (it["spec"].get("nodeName") for it in pods)))


async def add_backlog(cluster):
    """More pods than fit, so that a decision from an old picture would overcommit a node."""
    await cluster.create_all(pod(f"p{i}", app=f"a{i % 7}") for i in range(NODES * CORES + 20))
    await cluster.create_all(node(f"n{i}", cpu=CORES) for i in range(NODES))


async def fills_every_node_exactly(cluster):
    async def full():
        return (await placed(cluster)).total() >= NODES * CORES

    await cluster.delete(config_map(SLOWLY))
    await eventually(full)
    await cluster.create(pod("last", cpu=0))  # Whatever was decided before it has been sent.
    await cluster.node_of("last")
    await cluster.delete("last", grace=0)
    assert await placed(cluster) == {f"n{i}": CORES for i in range(NODES)}
    assert cluster.rejections == []


@asynccontextmanager
async def leader_in_a_backlog(control_plane, monkeypatch, timing):
    """Give a process that has bound some of a backlog, its proxy, and a standby."""
    monkeypatch.setattr(lease, "TIMING", timing)
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create(config_map(SLOWLY))
        async with open_replica(cluster, timing, via=proxy) as leader:
            await leader.logged("leading")
            async with replica(cluster) as standby:
                await add_backlog(cluster)
                await eventually(lambda: len(proxy.seen("POST", "/binding")) >= 10)
                yield cluster, leader, proxy, standby


async def test_a_standby_is_ready_writes_nothing_and_gives_the_leaders_answers(control_plane):
    async with (
        open_cluster(control_plane) as cluster,
        open_proxy(control_plane) as proxy,
        replica(cluster) as leader,
        replica(cluster, proxy) as standby,
    ):
        await cluster.create_all([node("n1"), pod("small"), pod("huge", cpu=99)])
        await cluster.node_of("small")
        await cluster.condition("huge", "PodScheduled", "False")
        broken = await cluster.create(config_map({"queues.yaml": "partitions: ["}))
        await cluster.event(broken, "ConfigurationRefused")

        assert await fetch(standby.address, "/readyz") == (200, "ok\n")
        for path in ("/ws/v1/partition/default/nodes", "/api/v1/nodes/none"):
            assert await fetch(standby.address, path) == await fetch(leader.address, path)
        assert (await metrics(standby.address))["corral_leader"] == 1

        async def has_refused():
            own = await metrics(standby.address, "/metrics")
            return own["corral_config_valid"] == 0 and own

        own = await eventually(has_refused)
        assert own["corral_leader"] == 0
        assert not [name for name in own if name.startswith(("yunikorn", "corral_queue"))]
        assert (await metrics(leader.address, "/metrics"))["corral_ready"] == 1
        assert writes(proxy) == []


async def test_a_clean_stop_hands_over_in_a_backlog(control_plane, monkeypatch):
    scene = leader_in_a_backlog(control_plane, monkeypatch, PATIENT)
    async with scene as (cluster, leader, proxy, standby):
        leader.process.terminate()
        assert await leader.exit_status(timeout=5) == 0
        assert "/leases" in writes(proxy)[-1]
        assert len(proxy.seen("POST", "/binding")) < NODES * CORES
        await until_leading(standby)
        await fills_every_node_exactly(cluster)
        assert (await cluster.get(LEASE))["spec"]["leaseTransitions"] == 1


async def test_a_leader_is_killed_in_a_backlog(control_plane, monkeypatch):
    scene = leader_in_a_backlog(control_plane, monkeypatch, BRIEF)
    async with scene as (cluster, leader, proxy, standby):
        leader.process.kill()
        await until_leading(standby)
        assert len(proxy.seen("POST", "/binding")) < NODES * CORES
        await fills_every_node_exactly(cluster)


async def test_a_leader_is_paused_and_resumed_in_a_backlog(control_plane, monkeypatch):
    scene = leader_in_a_backlog(control_plane, monkeypatch, BRIEF)
    async with (
        scene as (cluster, leader, proxy, standby),
        aiohttp.request("GET", f"http://{standby.address}/ws/v1/events/stream") as stream,
    ):
        assert "InstanceUUID" in json.loads(await stream.content.readline())
        leader.process.send_signal(signal.SIGSTOP)
        await until_leading(standby)
        with pytest.raises(aiohttp.ClientPayloadError):
            await stream.read()
        sent = pod_writes(proxy)
        assert len(proxy.seen("POST", "/binding")) < NODES * CORES

        # Its bindings are queued for the rate limit, and it cannot learn that it was replaced.
        deaf = proxy.inject(Hang(), None, "/leases", times=None)
        leader.process.send_signal(signal.SIGCONT)
        await fills_every_node_exactly(cluster)
        assert deaf.hits
        deaf.release()
        assert await leader.exit_status() == 1
        assert pod_writes(proxy) == sent
        assert leader.lines[-1].startswith("error: this replica has lost the Lease")


async def test_a_new_leader_sees_bindings_that_its_watch_missed(control_plane):
    async with (
        open_cluster(control_plane) as cluster,
        open_proxy(control_plane) as proxy,
        replica(cluster) as leader,
    ):
        await cluster.create_all([node("n1", cpu=2), pod("early", cpu=2, nodeSelector={"a": "b"})])
        async with replica(cluster, proxy) as standby:
            assert proxy.silence_watches("/pods") == 1
            await cluster.create(pod("unseen", cpu=2))
            await cluster.node_of("unseen")
            await leader.stop()
            await cluster.patch(node("n1"), {"metadata": {"labels": {"a": "b"}}})
            await until_leading(standby)
            await cluster.condition("early", "PodScheduled", "False", message="cpu")
            assert proxy.seen("POST", "/binding") == []


async def test_the_lease_is_released_only_when_the_last_binding_has_its_answer(control_plane):
    async with (
        open_cluster(control_plane) as cluster,
        open_proxy(control_plane) as proxy,
        replica(cluster, proxy) as leader,
        asyncio.TaskGroup() as group,
    ):
        held = proxy.inject(Hang(), "POST", "/binding")
        await cluster.create_all([node("n1"), pod("train")])
        await eventually(lambda: held.hits)
        stopping = group.create_task(leader.stop())
        await readiness(leader.address, 503, "stopping")
        assert (await cluster.get(LEASE))["spec"]["holderIdentity"]
        held.release()
        await stopping
        assert (await cluster.get("train"))["spec"]["nodeName"] == "n1"
        assert not (await cluster.get(LEASE))["spec"].get("holderIdentity")


@pytest.mark.parametrize("fault", [Hang(), ResetBefore()], ids=["unanswered", "unknown"])
async def test_a_binding_in_doubt_at_a_stop_is_given_time_to_land(
    control_plane, monkeypatch, fault
):
    monkeypatch.setattr(leadership, "WIND_DOWN_SECONDS", 0.1)
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        rule = proxy.inject(fault, "POST", "/binding", times=None)
        await cluster.create_all([node("n1"), pod("train")])
        began = time.monotonic()
        async with replica(cluster, proxy):
            await eventually(lambda: rule.hits)
        passed = time.monotonic() - began
        spec = (await cluster.get(LEASE))["spec"]
        assert spec["holderIdentity"]
        assert PATIENT.margin - passed <= spec["leaseDurationSeconds"] <= PATIENT.margin


@pytest.mark.parametrize("fault", [Hang(), ResetBefore()], ids=["unanswered", "unknown"])
async def test_a_condition_in_doubt_does_not_delay_the_hand_over(control_plane, fault):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        rule = proxy.inject(fault, "PATCH", "/status", times=None)
        await cluster.create_all([node("n1"), pod("huge", cpu=99)])
        async with replica(cluster, proxy):
            await eventually(lambda: rule.hits)
        assert not (await cluster.get(LEASE))["spec"].get("holderIdentity")


@pytest.mark.parametrize(("deaf", "lists"), [(False, 1), (True, 2)])
async def test_a_quiet_hand_over_needs_no_list_if_the_leader_has_seen_its_own_bindings(
    control_plane, monkeypatch, deaf, lists
):
    async with (
        open_cluster(control_plane, kubelet=False) as cluster,
        open_proxy(control_plane) as first,
        open_proxy(control_plane) as second,
        replica(cluster, first) as leader,
        replica(cluster, second) as standby,
    ):
        await cluster.create_all([pod("train"), pod("huge", cpu=99)])
        await cluster.condition("train", "PodScheduled", "False")
        if deaf:
            assert first.silence_watches("/pods") == 1
        await cluster.create(node("n1"))
        await cluster.node_of("train")
        if not deaf:
            monkeypatch.setattr(informer, "_CATCH_UP_LOOKS", 500)
            bound = int((await cluster.get("train"))["metadata"]["resourceVersion"])
            await eventually(lambda: int(leader._kubernetes.footprint() or 0) >= bound)
        await leader.stop()
        await until_leading(standby)
        assert len(second.seen("GET", r"/pods\?limit=1000")) == lists


async def test_a_leader_that_is_cut_off_pauses_and_carries_on_if_nobody_took_over(
    control_plane, monkeypatch
):
    monkeypatch.setattr(lease, "TIMING", Timing(authority=1.5, renew_every=0.1, look_every=0.05))
    async with (
        open_cluster(control_plane) as cluster,
        open_proxy(control_plane) as proxy,
        replica(cluster, proxy) as leader,
    ):
        proxy.inject(ResetBefore(), None, "/leases", times=None)
        await readiness(leader.address, 503, "cannot use the Lease")
        assert not await leads(leader)
        await cluster.create_all([node("n1"), pod("train")])
        attempts = len(proxy.seen(None, "/leases"))
        await eventually(lambda: len(proxy.seen(None, "/leases")) > attempts + 5)
        assert pod_writes(proxy) == []

        proxy.heal()
        assert await cluster.node_of("train") == "n1"
        await readiness(leader.address, 200)


async def test_a_scheduler_that_lost_the_lease_says_so_and_starts_again_as_a_standby(control_plane):
    async with open_cluster(control_plane) as cluster:
        scheduler = replica(cluster)
        await scheduler.start()
        await cluster.patch(LEASE, {"spec": {"holderIdentity": "another"}})
        with pytest.raises(LeaseLostError, match="another holds it"):
            await scheduler.wait()
        async with scheduler:
            assert not await leads(scheduler)
        assert (await cluster.get(LEASE))["spec"]["holderIdentity"] == "another"


async def test_a_leader_exits_on_sigterm_while_the_api_server_hangs(control_plane):
    async with open_cluster(control_plane) as cluster, open_proxy(control_plane) as proxy:
        await cluster.create_all([node("n1"), pod("train")])
        rule = proxy.inject(Hang(), "POST", "/binding", times=None)
        async with open_replica(cluster, Timing(), via=proxy) as leader:
            await eventually(lambda: rule.hits)
            proxy.inject(Hang(), times=None)
            leader.process.terminate()
            assert await leader.exit_status(timeout=5) == 0
            await leader.logged("cannot release the Lease")


@pytest.mark.parametrize("longest_stall", [60, 0.5])
async def test_the_lease_outlasts_a_long_step_but_not_a_hang(
    control_plane, monkeypatch, longest_stall
):
    monkeypatch.setattr(lease, "TIMING", replace(BRIEF, longest_stall=longest_stall))
    decide, stalls = Engine.decide, []

    def decide_slowly(engine, now):
        until = time.monotonic() + (stalls.pop() if stalls else 0)
        while time.monotonic() < until:  # As the engine would, it keeps the interpreter busy.
            pass
        return decide(engine, now)

    monkeypatch.setattr(Engine, "decide", decide_slowly)
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1"))
        with pytest.raises(LeaseLostError) if longest_stall < 1 else nullcontext():
            async with replica(cluster) as leader, open_replica(cluster, BRIEF) as standby:
                await standby.logged("ready")
                stalls.append(BRIEF.duration + 2)
                assert await cluster.node_of(await cluster.create(pod("train"))) == "n1"
                transitions = (await cluster.get(LEASE))["spec"].get("leaseTransitions", 0)
                if transitions:
                    await leader.wait()
                assert await leads(leader)
