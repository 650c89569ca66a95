import asyncio
import time
from contextlib import asynccontextmanager

from corral.engine.actions import PostEvent
from corral.kube.client import open_client
from corral.kube.event_poster import EventPoster
from tests.support import manifests
from tests.support.cluster import open_cluster
from tests.support.decoding import decode_pod
from tests.support.proxy import Answer, HangAfter, ResetAfter, open_proxy
from tests.support.running import running
from tests.support.waiting import eventually


@asynccontextmanager
async def open_poster(control_plane, pod_name="p", **settings):
    async with (
        open_cluster(control_plane, kubelet=False) as cluster,
        open_proxy(control_plane) as proxy,
        open_client(proxy.kubeconfig) as client,
        running(EventPoster(client, **settings)) as poster,
    ):
        yield poster, cluster, proxy, decode_pod(await cluster.create(manifests.pod(pod_name)))


async def drained(poster):
    await eventually(lambda: poster.pending == 0)


async def test_events_about_each_kind_of_object(control_plane):
    name = "a" * 199 + "." + "b" * 53
    async with open_poster(control_plane, name) as (poster, cluster, _, pod):
        poster.post(PostEvent(pod, "GangScheduling", "x" + "é" * 600, True, "TaskGroupsError"))
        poster.post(PostEvent("n1.example.com", "NodeAccepted", "welcome"))
        poster.post_on("ConfigMap", cluster.namespace, "yunikorn-configs", "u1", "Bad", "no", True)
        await drained(poster)

        (event,) = await cluster.events(name)
        assert (event["type"], event["action"]) == ("Warning", "TaskGroupsError")
        assert (event["message"], event["reportingComponent"]) == ("x" + "é" * 511, "yunikorn")
        assert event["involvedObject"]["uid"] == pod.uid
        (event,) = await cluster.events(manifests.node("n1.example.com"))
        assert (event["type"], event["action"]) == ("Normal", "NodeAccepted")
        (event,) = await cluster.events(manifests.config_map({}))
        assert (event["reason"], event["involvedObject"]["uid"]) == ("Bad", "u1")


async def test_repeats_become_a_series(control_plane):
    async with open_poster(control_plane, series_interval=0.2) as (poster, cluster, proxy, pod):
        full = PostEvent(pod, "FailedScheduling", "full")
        slow = proxy.inject(HangAfter(), "POST")
        poster.post(full)
        await eventually(lambda: slow.hits)
        poster.post(full)
        slow.release()
        await drained(poster)
        (event,) = await cluster.events("p")
        assert event["series"]["count"] == 2

        await cluster.delete(event)  # As if it had expired.
        started = time.monotonic()
        for _ in range(50):
            poster.post(full)
        poster.post(PostEvent(pod, "FailedScheduling", "tainted"))
        await drained(poster)
        counts = {
            it["message"]: it.get("series", {}).get("count") for it in await cluster.events("p")
        }
        assert counts == {"full": 52, "tainted": None}
        _, counted = proxy.seen("PATCH")
        assert counted.at >= started + 0.2


async def test_a_pause_holds_events_back_until_it_ends(control_plane):
    async with open_poster(control_plane, capacity=20) as (poster, cluster, proxy, pod):
        poster.pause()
        for index in range(25):
            poster.post(PostEvent(pod, "Scheduled", str(index)))
        assert await cluster.events("p") == []
        assert (proxy.requests, poster.pending, poster.dropped) == ([], 20, 5)
        poster.resume()
        await drained(poster)
        assert [it["message"] for it in await cluster.events("p")] == list(map(str, range(20)))


async def test_a_long_pause_lets_a_trickle_through_with_warnings_first(control_plane):
    async with open_poster(control_plane, longest_hold=0.2) as (poster, _, proxy, pod):
        poster.pause()
        await asyncio.sleep(0)
        started = time.monotonic()
        for index in range(4):
            poster.post(PostEvent(pod, "Scheduled", str(index), warning=index == 3))
        await drained(poster)
        assert proxy.requests[0].json()["note"] == "3"
        assert proxy.requests[0].at >= started + 0.2
        assert proxy.requests[-1].at >= started + 0.2 + 3 * 0.05


async def test_trouble_neither_duplicates_events_nor_stops_the_poster(control_plane):
    async with open_poster(control_plane) as (poster, cluster, proxy, pod):
        for fault in (ResetAfter(), Answer(429), Answer(403)):
            proxy.inject(fault, "POST")
            poster.post(PostEvent(pod, "Tried", str(getattr(fault, "status", "reset"))))
            await drained(poster)
        poster.post_on("Pod", "absent", "p", None, "Tried", "nowhere")
        poster.post(PostEvent(pod, "Tried", "fine"))
        await drained(poster)
        assert [it["message"] for it in await cluster.events("p")] == ["reset", "429", "fine"]
        assert poster.dropped == 2
