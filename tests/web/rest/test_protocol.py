"""What all routes share: errors, headers, gzip, and replies that are made in slices."""

import asyncio
import json

import pytest
from yarl import URL

from corral.web import pacing
from tests.engine.harness import queue, tree
from tests.support.web import WebHarness, open_site
from tests.web.rest.scenario import P, sampled_cluster

ERRORS = [
    *(
        (f"/ws/v1/partition/other/{rest}", 404, "Partition not found")
        for rest in (
            *("queues", "queue/root", "placementrules", "nodes", "node/node-a"),
            *("applications/active", "application/shop-web", "queue/root/applications"),
            *("usage/users", "usage/groups", "usage/user/ines", "usage/group/data"),
        )
    ),
    (f"{P}/queue/root.absent", 404, "Queue not found"),
    (f"{P}/queue/root.absent/applications", 404, "Queue not found"),
    (f"{P}/queue/root..analytics", 400, 'invalid queue name ""'),
    (f"{P}/queue/root.%3Cb%3E%7B%FF%0A", 400, "invalid queue name"),
    (f"{P}/queue/root.{'x' * 65}", 400, "invalid queue name"),
    (f"{P}/queue/root/applications/completed", 400, "the state must be active"),
    (f"{P}/queue/root/applications/active?status=done", 400, "the status must be one of new, "),
    (f"{P}/applications/running", 400, "the state must be active, rejected or completed"),
    (f"{P}/applications/active?status=completed", 400, "the status must be one of new, "),
    (f"{P}/application/absent", 404, "Application not found"),
    (f"{P}/queue/root.analytics.reports/application/shop-web", 404, "Application not found"),
    (f"{P}/queue/root/application/turned-away", 404, "Application not found"),
    (f"{P}/node/absent", 404, "Node not found"),
    (f"{P}/usage/user/absent", 404, "User not found"),
    (f"{P}/usage/user/1st", 400, "Invalid user name"),
    (f"{P}/usage/group/absent", 404, "Group not found"),
    (f"{P}/usage/group/a@b", 400, "Invalid group name"),
    ("/ws/v1/events/batch?count=0", 400, "count must be at least 1"),
    ("/ws/v1/events/batch?count=-1", 400, "count must be a whole number"),
    ("/ws/v1/events/batch?start=1.5", 400, "start must be a whole number"),
    ("/ws/v1/events/batch?start=%D9%A3", 400, "start must be a whole number"),
    (f"/ws/v1/events/batch?start={2**64}", 400, "start must be a whole number"),
    ("/ws/v1/events/stream?count=%FF", 400, "count must be a whole number"),
]


async def test_each_error_has_its_status_and_yunikorns_body():
    async with open_site(sampled_cluster()) as site:
        for path, status, text in ERRORS:
            body = await site.get(URL(path, encoded=True), status)
            assert body["message"].startswith(text), path
            assert body == {
                **dict.fromkeys(("status_code", "StatusCode"), status),
                **dict.fromkeys(
                    ("message", "description", "Message", "Description"), body["message"]
                ),
            }


async def test_paths_and_methods_that_match_no_route():
    async with open_site(WebHarness()) as site:

        async def ask(method, path, header):
            async with site.http.request(method, path, allow_redirects=False) as reply:
                return reply.status, reply.headers.get(header)

        plain = "text/plain; charset=utf-8"
        assert await ask("GET", "/ws/v1/absent", "Content-Type") == (404, plain)
        assert await ask("GET", "/ws/v1/absent/", "Content-Type") == (404, plain)
        assert await ask("GET", "/debug/pprof/heap", "Content-Type") == (404, plain)
        assert await ask("POST", "/ws/v1/clusters", "Allow") == (405, "GET, OPTIONS")
        assert await ask("GET", "/ws/v1/validate-conf", "Allow") == (405, "OPTIONS, POST")
        assert await ask("OPTIONS", f"{P}/nodes", "Allow") == (200, "GET, OPTIONS")
        assert await ask("OPTIONS", f"{P}/nodes", "Access-Control-Allow-Origin") == (200, None)
        assert await ask("GET", f"{P}/queues/?a=b", "Location") == (301, f"{P}/queues?a=b")
        assert await ask("GET", "/ws/v1/stack", "Location") == (301, "/debug/stack")
        assert await ask("GET", "/ws/v1/fullstatedump", "Location") == (301, "/debug/fullstatedump")


@pytest.mark.parametrize("path", [f"{P}/nodes", f"{P}/node/absent"])
async def test_the_headers_of_json(path):
    async with open_site(WebHarness()) as site, site.http.get(path) as reply:
        assert reply.headers["Content-Type"] == "application/json; charset=UTF-8"
        assert reply.headers["Access-Control-Allow-Origin"] == "*"
        assert reply.headers["Access-Control-Allow-Methods"] == "GET, OPTIONS"
        assert "X-Requested-With" in reply.headers["Access-Control-Allow-Headers"]


@pytest.mark.parametrize(
    ("nodes", "accepted", "encoding"),
    [
        (1, "gzip", None),
        (10, "deflate, GZIP;q=0.5", "gzip"),
        (10, "gzip;q=0, br", None),
        (400, "gzip", "gzip"),
        (400, "identity", None),
    ],
)
async def test_a_large_reply_is_gzipped_for_those_who_accept_it(nodes, accepted, encoding):
    h = WebHarness()
    h.nodes(nodes)
    async with open_site(h) as site:
        reply = await site.http.get(f"{P}/nodes", headers={"Accept-Encoding": accepted})
        assert reply.headers.get("Content-Encoding") == encoding
        assert len(await reply.json()) == nodes


async def test_a_slash_in_a_name_may_be_encoded_once_or_twice():
    h = WebHarness(tree(queue("a/b")))
    h.pod("one", queue="root.a/b", user="corp/ada", groups=["staff"], app="x/{y}")
    async with open_site(h) as site:
        for slash in ("%2F", "%252F"):
            found = await site.get(URL(f"{P}/queue/ROOT.a{slash}b", encoded=True))
            assert found["queuename"] == "root.a/b"
            found = await site.get(URL(f"{P}/usage/user/corp{slash}ada", encoded=True))
            assert found["userName"] == "corp/ada"
        found = await site.get(URL(f"{P}/application/x%2F%7By%7D", encoded=True))
        assert found["applicationID"] == "x/{y}"


async def test_an_empty_cluster_gives_empty_lists():
    async with open_site(WebHarness()) as site:
        for rest in ("nodes", "applications/active", "applications/completed", "usage/users"):
            assert await site.get(f"{P}/{rest}") == []
        assert (await site.get("/ws/v1/partitions"))[0]["applications"] == {"total": 0}


async def test_the_state_dump_is_indented_and_the_stacks_name_each_task():
    async with open_site(sampled_cluster()) as site:
        text = await (await site.http.get("/debug/fullstatedump")).text()
        assert text == json.dumps(json.loads(text), indent=2)
        stacks = await (await site.http.get("/debug/stack")).text()
        assert "task check health:\n    Health.run (" in stacks
        assert "    Event.wait (" in stacks


@pytest.mark.parametrize(
    "path",
    [
        *(f"{P}/{rest}" for rest in ("nodes", "queues", "applications/active", "usage/users")),
        *("/debug/fullstatedump", "/ws/v1/metrics", "/ws/v1/scheduler/node-utilizations"),
        "/ws/v1/scheduler/healthcheck",
    ],
)
async def test_the_cluster_may_change_at_every_pause_of_a_reply(path, monkeypatch):
    h = WebHarness()
    h.nodes(12, cpu=20)
    for number in range(12):
        h.pods(f"app{number}", 2, namespace=f"team{number}", user=f"user{number}")
    h.pods("large", 230)
    h.settle()
    monkeypatch.setattr(h.engine, "check_invariants", lambda: None)
    pauses = 0

    async def change(_):
        nonlocal pauses
        pauses += 1
        if pauses <= 40:
            doomed = h.live()
            h.delete(*{pod.name for pod in doomed[:2] + doomed[-4:]})
            h.pod(f"late-{pauses}", namespace=f"late{pauses}", cpu=0.1)
            h.cluster.remove_node(list(h.cluster.nodes)[-2])
            h.node(f"new{pauses}", gpu=1)
            h.wait(31)
        await asyncio.sleep(0)

    monkeypatch.setattr(pacing.Pacer, "breathe", change)
    async with open_site(h) as site, site.http.get(path) as reply:
        assert reply.status == 200
        assert await (reply.text() if path.endswith("metrics") else reply.json())
    assert pauses > 10
