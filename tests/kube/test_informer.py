"""Informers against the real API server, with a proxy in between for faults."""

import asyncio
import itertools
import json
import uuid
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

import msgspec
import pytest

from corral.kube.client import Client, open_client
from corral.kube.errors import ApiError, KubeError
from corral.kube.informer import Deleted, Informer, Metadata, Tuning, Undecodable, key_of
from tests.support.proxy import (
    Answer,
    Hang,
    Proxy,
    ResetBefore,
    Truncate,
    error_event,
    open_proxy,
    status,
)
from tests.support.waiting import eventually

QUICK = Tuning(page_size=2, first_backoff=0.01, longest_backoff=0.05, absent_poll=0.05)
RBAC = "/apis/rbac.authorization.k8s.io/v1"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Item(msgspec.Struct):
    metadata: Metadata
    data: dict[str, str] = {}

    def __post_init__(self):
        if "poison" in self.data:
            raise ValueError("poisoned")


@dataclass
class Scene:
    """A namespace of ConfigMaps, written directly and followed through the proxy."""

    admin: Client
    client: Client
    proxy: Proxy
    namespace: str
    batches: list = field(default_factory=list)

    @property
    def path(self):
        return f"/api/v1/namespaces/{self.namespace}/configmaps"

    @property
    def changes(self):
        return list(itertools.chain(*self.batches))

    @property
    def story(self):
        """The changes in short: `+name`, `-name`, or `?name` for one that is undecodable."""
        return [
            "-" + change.key.rpartition("/")[2]
            if isinstance(change, Deleted)
            else "+?"[isinstance(change, Undecodable)] + change.metadata.name
            for change in self.changes
        ]

    async def told(self, *story):
        await eventually(lambda: len(self.story) >= len(story))
        assert self.story == list(story)
        self.batches.clear()

    async def create(self, *names, **data):
        for name in names:
            body = {"metadata": {"name": name}, "data": data}
            created = await self.admin.json("POST", self.path, body=body)
        return created["metadata"]

    async def update(self, name, **data):
        body = {"metadata": {"name": name}, "data": data}
        await self.admin.request("PUT", f"{self.path}/{name}", body=body)

    async def delete(self, name):
        await self.admin.request("DELETE", f"{self.path}/{name}")

    async def allow(self, *verbs):
        """Give the ServiceAccount that is named after the namespace just these verbs."""
        metadata = {"name": "reader"}
        role = {"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}]}
        binding = {
            "roleRef": {"kind": "Role", "name": "reader"},
            "subjects": [
                {"kind": "ServiceAccount", "name": self.namespace, "namespace": "default"}
            ],
        }
        for resource, body in (("roles", role), ("rolebindings", binding)):
            path = f"{RBAC}/namespaces/{self.namespace}/{resource}"
            await self.admin.request("POST", path, body={"metadata": metadata, **body})

    async def handle(self, changes):
        assert changes
        self.batches.append(changes)

    def informer(self, *, path=None, handler=None, client=None, tuning=QUICK, **options):
        return Informer(
            client or self.client,
            path or self.path,
            Item,
            handler or self.handle,
            tuning=tuning,
            **options,
        )

    @asynccontextmanager
    async def following(self, *, synced=True, **options):
        informer = self.informer(**options)
        async with asyncio.TaskGroup() as group:
            task = group.create_task(informer.run())
            if synced:
                await eventually(informer.synced.is_set)
            yield informer
            task.cancel()

    @asynccontextmanager
    async def blind(self):
        """Keep the informer from seeing what happens in the block."""
        self.proxy.silence_watches()
        yield
        self.proxy.drop_watches()


@asynccontextmanager
async def open_scene(control_plane):
    async with (
        open_client(control_plane.kubeconfig) as admin,
        open_proxy(control_plane) as proxy,
        open_client(proxy.kubeconfig) as client,
    ):
        name = f"informer-{uuid.uuid4().hex[:8]}"
        await admin.request("POST", "/api/v1/namespaces", body={"metadata": {"name": name}})
        yield Scene(admin, client, proxy, name)


async def can_list(client, path):
    try:
        return await client.request("GET", path)
    except ApiError:
        return False


def test_keys_leave_out_an_absent_namespace():
    assert key_of(Metadata(name="a", namespace="team")) == "team/a"
    assert key_of(Metadata(name="node-1")) == "node-1"


async def test_lists_in_pages_and_then_watches(control_plane):
    async with open_scene(control_plane) as scene:
        await scene.create("a", "b", "c")
        async with scene.following() as informer:
            assert [len(batch) for batch in scene.batches] == [2, 1]
            await scene.told("+a", "+b", "+c")

            d = await scene.create("d")
            await scene.update("a", colour="red")
            await scene.delete("b")
            await eventually(lambda: len(scene.changes) == 3)
            assert scene.changes[1].data == {"colour": "red"}
            await scene.told("+d", "+a", "-b")
            assert informer.known[f"{scene.namespace}/d"] == (d["uid"], d["resourceVersion"])
            assert len(informer.known) == 3
            assert informer.trouble is None


async def test_a_field_selector_narrows_both_list_and_watch(control_plane):
    async with open_scene(control_plane) as scene:
        await scene.create("a", "b")
        async with scene.following(field_selector="metadata.name=b"):
            await scene.update("a", colour="red")
            await scene.delete("b")
            await scene.told("+b", "-b")


async def test_a_line_may_be_very_long(control_plane):
    async with open_scene(control_plane) as scene, scene.following():
        text = "é\n" * 300_000
        await scene.create("big", text=text)
        [item] = await eventually(lambda: scene.changes)
        assert item.data == {"text": text}


async def test_an_undecodable_object_affects_only_itself(control_plane):
    async with open_scene(control_plane) as scene:
        bad = await scene.create("a", poison="yes")
        await scene.create("b")
        async with scene.following():
            assert scene.changes[0].metadata.uid == bad["uid"]
            assert "poisoned" in scene.changes[0].cause
            await scene.told("?a", "+b")

            await scene.update("b", poison="yes")
            await scene.update("a")
            await scene.delete("b")
            await scene.told("?b", "+a", "-b")
        assert len(scene.proxy.seen("GET")) == 1


@pytest.mark.parametrize(
    "fault",
    [
        Answer(410),
        error_event(410, "Expired"),
        Answer(504, status(504, "Timeout", ["ResourceVersionTooLarge"])),
        error_event(504, "Timeout", ["ResourceVersionTooLarge"]),
        error_event(500, "InternalError"),
        Answer(200, "<html>\n"),
    ],
    ids=["410", "410 event", "too large", "too large event", "500 event", "garbage"],
)
async def test_a_relist_delivers_only_what_was_missed(control_plane, fault):
    async with open_scene(control_plane) as scene:
        old = await scene.create("changed", "gone", "same", "reborn")
        async with scene.following():
            scene.batches.clear()
            async with scene.blind():
                await scene.update("changed", colour="red")
                await scene.delete("gone")
                await scene.delete("reborn")
                await scene.create("new", "reborn")
                scene.proxy.inject(fault, "WATCH")
            await eventually(lambda: "-gone" in scene.story)
            assert Deleted(f"{scene.namespace}/reborn", old["uid"]) in scene.changes
            await scene.told("+changed", "+new", "-reborn", "+reborn", "-gone")
            assert not scene.proxy.seen("GET", "resourceVersion")


async def test_a_restarted_server_has_lost_its_history_and_is_listed_again(control_plane):
    async with open_scene(control_plane) as scene:
        await scene.create("a")
        async with scene.following() as informer:
            await scene.told("+a")
            scene.proxy.silence_watches()
            await scene.create("b")
            await scene.delete("a")
            with control_plane.api_server_down():
                await eventually(lambda: informer.trouble)
            await scene.told("+b", "-a")
            await eventually(lambda: informer.trouble is None)
        assert len(scene.proxy.seen("GET")) == 2


async def test_a_list_that_expires_between_pages_is_corrected_by_the_next(control_plane):
    async with open_scene(control_plane) as scene:
        await scene.create("a", "b", "c")
        scene.proxy.inject(Answer(410), "GET", "continue=")

        async def delete_a_after_the_first_page(changes):
            assert not informer.synced.is_set()
            if not scene.batches:
                await scene.delete("a")
            await scene.handle(changes)

        async with scene.following(synced=False, handler=delete_a_after_the_first_page) as informer:
            await eventually(informer.synced.is_set)
            assert scene.story == ["+a", "+b", "+c", "-a"]


async def test_an_unfinished_relist_deletes_nothing(control_plane):
    async with open_scene(control_plane) as scene:
        await scene.create("a", "b", "c")
        async with scene.following() as informer:
            scene.batches.clear()
            broken = scene.proxy.inject(Truncate(), "GET", "continue=", times=None)
            scene.proxy.inject(Answer(410), "WATCH")
            scene.proxy.drop_watches()
            await eventually(lambda: broken.hits >= 3)
            assert informer.trouble.startswith("cannot list configmaps: ")
            broken.release()
            await eventually(lambda: informer.trouble is None)
            assert scene.story == []


@pytest.mark.parametrize(
    "fault",
    [Truncate(), ResetBefore(), Answer(503), Answer(403), error_event(429), Answer(200, "")],
    ids=["half a line", "reset", "503", "403", "429 event", "empty"],
)
async def test_a_broken_watch_resumes_where_it_was(control_plane, fault):
    async with open_scene(control_plane) as scene, scene.following():
        await scene.create("a")
        await scene.told("+a")
        async with scene.blind():
            await scene.create("b")
            await scene.delete("a")
            rule = scene.proxy.inject(fault, "WATCH", times=2)
        await scene.told("+b", "-a")
        assert rule.hits == 2
        assert len(scene.proxy.seen("GET")) == 1


async def test_events_ahead_of_an_error_are_delivered_and_a_bookmark_is_kept(control_plane):
    async with open_scene(control_plane) as scene:
        events = [
            {"type": "ADDED", "object": {"metadata": {"name": "a", "resourceVersion": "7"}}},
            {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}},
            {"type": "ERROR", "object": status(429)},
        ]
        scene.proxy.inject(Answer(200, "".join(json.dumps(e) + "\n" for e in events)), "WATCH")
        held = scene.proxy.inject(Hang(), "WATCH")
        async with scene.following():
            await eventually(lambda: held.hits)
            assert scene.story == ["+a"]
            assert scene.proxy.seen("WATCH")[1].query["resourceVersion"] == "9"


async def test_a_silent_connection_is_replaced(control_plane):
    tuning = replace(QUICK, watch_seconds=1, watch_grace=0.5)
    async with open_scene(control_plane) as scene, scene.following(tuning=tuning):
        await eventually(scene.proxy.silence_watches)
        await scene.create("a")
        await scene.told("+a")


async def test_throttling_is_obeyed(control_plane):
    async with open_scene(control_plane) as scene:
        scene.proxy.inject(Answer(429, "Too many requests.", {"Retry-After": "1"}), "GET")
        async with scene.following():
            first, second = scene.proxy.seen("GET")
        assert second.at - first.at > 0.99


async def test_watches_that_end_at_once_are_retried_ever_more_slowly(control_plane):
    async with open_scene(control_plane) as scene:
        rule = scene.proxy.inject(Answer(200, ""), "WATCH", times=None)
        async with scene.following(tuning=replace(QUICK, longest_backoff=10)):
            await eventually(lambda: rule.hits >= 7)
        watches = scene.proxy.seen("WATCH")
        assert watches[6].at - watches[5].at >= 0.07


async def test_an_unreachable_server_is_shown_and_retried(control_plane):
    async with open_scene(control_plane) as scene:
        await scene.create("a")
        rule = scene.proxy.inject(ResetBefore(), times=None)
        async with scene.following(synced=False) as informer:
            await eventually(lambda: rule.hits >= 3)
            assert "cannot list configmaps: cannot reach the API server" in informer.trouble
            assert not informer.synced.is_set()
            rule.release()
            await eventually(informer.synced.is_set)
            assert (informer.trouble, scene.story) == (None, ["+a"])


async def test_a_busy_handler_holds_back_all_but_the_next_page(control_plane):
    async with open_scene(control_plane) as scene:
        await scene.create(*"abcdefg")

        def pages():
            return len(scene.proxy.seen("GET", "configmaps"))

        async def count_requests(changes):
            await eventually(lambda: pages() >= min(len(scene.batches) + 2, 4))
            await scene.client.request("GET", "/version")
            scene.batches.append(pages())

        async with scene.following(handler=count_requests):
            assert scene.batches == [2, 3, 4, 4]


async def test_a_page_that_fails_does_not_lose_the_one_being_handled(control_plane):
    async with open_scene(control_plane) as scene:
        await scene.create("a", "b", "c")
        failure = scene.proxy.inject(Answer(500), "GET", "continue=")

        async def outlast_the_failure(changes):
            await eventually(lambda: failure.hits)
            await scene.client.request("GET", "/version")
            scene.batches.append(changes)

        async with scene.following(handler=outlast_the_failure):
            assert scene.story == ["+a", "+b", "+c"]


async def test_the_handlers_error_is_not_mistaken_for_the_servers(control_plane):
    async def fail(changes):
        raise ApiError(500, message="from the handler")

    async with open_scene(control_plane) as scene:
        await scene.create("a")
        with pytest.raises(ApiError, match="from the handler"):
            await scene.informer(handler=fail).run()


async def test_refused_credentials_end_the_first_sync(control_plane):
    async with (
        open_proxy(control_plane, token="wrong") as proxy,
        open_client(proxy.kubeconfig) as client,
    ):
        with pytest.raises(KubeError, match=r"^cannot list nodes: .* 401 Unauthorized$"):
            await Informer(client, "/api/v1/nodes", Item, None).run()


async def test_a_missing_permission_ends_the_first_sync(control_plane):
    async with (
        open_scene(control_plane) as scene,
        open_client(control_plane.kubeconfig_for(scene.namespace)) as client,
    ):
        with pytest.raises(KubeError, match=r"^cannot list configmaps: .* 403 Forbidden"):
            await scene.informer(client=client).run()

        await scene.allow("list")
        await eventually(lambda: can_list(client, scene.path))
        informer = scene.informer(client=client)
        with pytest.raises(KubeError, match=r"^cannot watch configmaps: .* 403 Forbidden"):
            await informer.run()
        assert not informer.synced.is_set()


async def test_an_optional_collection_is_empty_until_it_may_be_read(control_plane):
    async with (
        open_scene(control_plane) as scene,
        open_client(control_plane.kubeconfig_for(scene.namespace)) as client,
    ):
        await scene.create("a")
        async with scene.following(client=client, optional=True) as informer:
            assert (informer.trouble, scene.story) == (None, [])
            await scene.allow("list")  # Without "watch", so it is polled.
            await scene.told("+a")
            await scene.create("b")
            await scene.told("+b")


async def test_an_optional_collection_comes_and_goes_with_its_definition(control_plane):
    async with open_scene(control_plane) as scene:
        group = f"{scene.namespace}.example.com"
        path = f"/apis/{group}/v1/widgets"
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        definition = {
            "metadata": {"name": f"widgets.{group}"},
            "spec": {
                "group": group,
                "scope": "Cluster",
                "names": {"plural": "widgets", "kind": "Widget"},
                "versions": [{**version, "schema": {"openAPIV3Schema": anything}}],
            },
        }
        async with scene.following(path=path, optional=True) as informer:
            await scene.admin.request("POST", CRDS, body=definition)
            await eventually(lambda: can_list(scene.admin, path))
            # Nested more deeply than Python's stack allows, which the server accepts.
            widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "w"}}
            body = json.dumps(widget)[:-1] + ', "deep": ' + "[" * 1500 + "]" * 1500 + "}"
            await scene.admin.request("POST", path, body=body.encode())
            await scene.told("+w")

            async with scene.blind():
                await scene.admin.request("DELETE", f"{CRDS}/widgets.{group}")

                async def removed():
                    return not await can_list(scene.admin, path)

                await eventually(removed)
            await scene.told("-w")
            await eventually(lambda: informer.trouble is None)
