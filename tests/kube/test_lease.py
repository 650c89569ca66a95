"""The election, its fence and the catching up that follows, against the real API server."""

import asyncio
import math
from contextlib import asynccontextmanager

import pytest

from corral.kube import lease
from corral.kube.client import open_client
from corral.kube.errors import KubeError, WithheldError
from corral.kube.informer import Informer
from corral.kube.lease import Election, LeaseLostError, Timing
from corral.kube.listing import Stub
from tests.support.cluster import open_cluster
from tests.support.manifests import config_map
from tests.support.proxy import Answer, Hang, HangAfter, ResetAfter, open_proxy
from tests.support.replicas import LEASE
from tests.support.running import running
from tests.support.waiting import eventually


class Scene:
    """The test moves the elections' clock, and makes their attempts one at a time."""

    def __init__(self, cluster, proxy, client):
        self.cluster, self.proxy, self.client = cluster, proxy, client
        self.maps = f"/api/v1/namespaces/{cluster.namespace}/configmaps"
        self.now = 0

    async def candidate(self, **card):
        election = Election(self.client, self.cluster.namespace, lambda: card)
        await election.enter()
        return election

    async def attempt(self, election, at):
        self.now = at
        await election._attempt()
        return election.leading


@pytest.fixture
def open_scene(control_plane, monkeypatch):
    @asynccontextmanager
    async def open_scene(connections=8):
        async with (
            open_cluster(control_plane, kubelet=False) as cluster,
            open_proxy(control_plane) as proxy,
            open_client(proxy.kubeconfig, connections=connections) as client,
        ):
            scene = Scene(cluster, proxy, client)
            monkeypatch.setattr(lease, "_now", lambda: scene.now)
            monkeypatch.setattr(lease, "TIMING", Timing(release_timeout=30, request_timeout=30))
            yield scene

    return open_scene


async def test_one_of_many_wins_and_a_lease_expires_by_the_watchers_own_clock(open_scene):
    async with open_scene() as scene:
        everybody = await asyncio.gather(*(scene.candidate(address="a:1") for _ in range(5)))
        [leader] = [it for it in everybody if it.leading]
        standby = next(it for it in everybody if it is not leader)
        long_ago = {"renewTime": "2001-01-01T00:00:00.000000Z"}
        await scene.cluster.patch(LEASE, {"spec": long_ago, "metadata": {"labels": {"a": "b"}}})

        assert not await scene.attempt(standby, at=1)
        assert standby.rival == lease.Holder(leader.identity, {"address": "a:1"})
        assert not await scene.attempt(standby, at=15.9)
        assert not leader.leading
        assert await scene.attempt(standby, at=16)
        taken = await scene.cluster.get(LEASE)
        assert (taken["spec"]["leaseTransitions"], taken["metadata"]["labels"]) == (1, {"a": "b"})
        with pytest.raises(LeaseLostError, match=f"{standby.identity} holds it"):
            await scene.attempt(leader, at=17)
        await leader.release(calm=60)
        assert await scene.cluster.get(LEASE) == taken


async def test_authority_counts_from_when_a_renewal_was_sent(open_scene):
    async with open_scene() as scene, asyncio.TaskGroup() as group:
        leader = await scene.candidate()
        slow = scene.proxy.inject(HangAfter(), "PUT")
        renewal = group.create_task(scene.attempt(leader, at=2))
        await eventually(lambda: slow.hits)
        scene.now = 11.9
        slow.release()
        assert await renewal
        scene.now = 12
        with pytest.raises(WithheldError):
            leader.check()


async def test_a_win_whose_answer_was_lost_is_found(open_scene):
    async with open_scene() as scene:
        scene.proxy.inject(ResetAfter(), "POST")
        election = await scene.candidate()
        assert not election.leading
        assert "cannot use the Lease" in election.trouble
        assert await scene.attempt(election, at=1)


async def test_a_deleted_lease_is_left_to_its_holder_for_as_long_as_it_would_have_lasted(
    open_scene,
):
    async with open_scene() as scene:
        leader, standby = await scene.candidate(), await scene.candidate()
        await scene.cluster.delete(LEASE)
        assert not await scene.attempt(standby, at=1)
        assert await scene.attempt(leader, at=2)
        assert not await scene.attempt(standby, at=3)

        await scene.cluster.delete(LEASE)
        assert not await scene.attempt(standby, at=4)
        with pytest.raises(LeaseLostError, match="deleted"):
            await scene.attempt(leader, at=12)
        assert not await scene.attempt(standby, at=18.9)
        assert await scene.attempt(standby, at=19)


@pytest.mark.parametrize(("calm", "wait"), [(math.inf, 0), (5, 0), (2.1, 3), (0, 5)])
async def test_a_release_outlasts_a_conflict_and_withdraws_the_address(open_scene, calm, wait):
    async with open_scene() as scene:
        leader, standby = await scene.candidate(address="a:1"), await scene.candidate()
        scene.proxy.inject(Answer(409), "PUT")
        await leader.release(calm=calm, footprint="42")
        left = (await scene.cluster.get(LEASE))["metadata"].get("annotations")
        assert left == (None if wait else {"corral.io/leader-footprint": "42"})
        assert await scene.attempt(standby, at=1) == (not wait)
        assert await scene.attempt(standby, at=0.9 + max(wait, 1)) == (not wait)
        assert await scene.attempt(standby, at=2 + wait)
        assert standby.footprint == (None if wait else "42")
        assert "annotations" not in (await scene.cluster.get(LEASE))["metadata"]


async def test_a_refusal_stops_the_start_and_nonsense_does_not(open_scene):
    async with open_scene() as scene:
        scene.proxy.inject(Answer(403), "GET")
        with pytest.raises(KubeError, match=r"^cannot use the Lease test-\w+/corral: .* 403"):
            await scene.candidate()
        with pytest.raises(KubeError, match='namespaces "absent" not found'):
            await Election(scene.client, "absent", dict).enter()
        scene.proxy.inject(Answer(200, "<html>"), "GET")
        assert "is not a Lease" in (await scene.candidate()).trouble


@pytest.mark.parametrize("waits_for", ["a connection", "the rate limit"])
async def test_a_write_that_was_waiting_when_authority_lapsed_never_leaves(open_scene, waits_for):
    async with open_scene(connections=1) as scene, asyncio.TaskGroup() as group:
        client = scene.client
        client.fence = (await scene.candidate()).check
        if waits_for == "the rate limit":
            client.set_rate(0.001, 1)
        busy = scene.proxy.inject(Hang(), "POST", "/configmaps")
        group.create_task(client.request("POST", scene.maps, body=config_map({}, name="first")))

        async def second():
            with pytest.raises(WithheldError):
                await client.request("POST", scene.maps, body=config_map({}, name="second"))

        withheld = group.create_task(second())
        await eventually(lambda: busy.hits)
        scene.now = 10
        client.set_rate(0, 1)
        busy.release()
        await withheld
        assert len((await client.json("GET", scene.maps))["items"]) == 1
        assert len(scene.proxy.seen("POST", "/configmaps")) == 1


async def test_catching_up_lists_again_only_if_the_watch_is_behind(open_scene):
    async with open_scene() as scene:
        names = []

        async def note(changes):
            names.extend(it.metadata.name for it in changes)

        def lists():
            return len(scene.proxy.seen("GET", "limit=1000"))

        async with running(Informer(scene.client, scene.maps, Stub, note)) as informer:
            await informer.synced.wait()
            present = scene.proxy.inject(HangAfter(), "GET", "limit=1$")
            async with asyncio.TaskGroup() as group:
                group.create_task(informer.catch_up())
                await eventually(lambda: any(it.status for it in scene.proxy.seen("GET", "=1$")))
                await scene.cluster.create(config_map({}, name="busy"))
                await eventually(lambda: names)
                present.release()
            assert lists() == 1

            assert scene.proxy.silence_watches() == 1
            await scene.cluster.create(config_map({}, name="missed"))
            scene.proxy.inject(Answer(500), "GET", "limit=1000")
            await informer.catch_up()
            assert (names, lists()) == (["busy", "missed"], 3)
