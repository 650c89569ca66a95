"""A standby's server in front of a leader's, with the test in the election's place."""

import asyncio
import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web

from corral.kube.network import open_session
from corral.web import forwarding
from corral.web.address import Address
from corral.web.forwarding import Leader, NoLeaderError, forward_to_leader
from corral.web.server import open_server
from tests.support.waiting import eventually


class Replica:
    """`leader` is None to lead, a reason for having no leader, or another replica's address."""

    def __init__(self, name, leader):
        self.name, self.leader, self.asked = name, leader, 0
        self.more = asyncio.Queue()

    def locate(self):
        self.asked += 1
        if isinstance(self.leader, str):
            raise NoLeaderError(self.leader)
        return self.leader and Leader(str(self.leader), self.leader, None)

    async def echo(self, request):
        seen = {"by": self.name, "target": request.raw_path, "body": await request.text()}
        response = web.json_response(seen | dict(request.headers), status=202)
        response.headers["Location"] = "/elsewhere"
        response.enable_compression()
        return response

    async def stream(self, request):
        response = web.StreamResponse()
        await response.prepare(request)
        try:
            while line := await self.more.get():
                await response.write(line)
            request.transport.abort()
        finally:
            self.more = None
        return response


@asynccontextmanager
async def open_replica(name, leader=None):
    replica = Replica(name, leader)
    async with open_session() as session:
        app = web.Application(middlewares=[forward_to_leader(replica.locate, session)])
        app.router.add_get("/ws/stream", replica.stream)
        app.router.add_route("*", "/{_:.*}", replica.echo)
        async with (
            open_server(Address("127.0.0.1", 0), app) as replica.address,
            aiohttp.ClientSession(f"http://{replica.address}") as replica.http,
        ):
            yield replica


async def answered_by(replica, path="/ws/v1/any"):
    return (await (await replica.http.get(path)).json())["by"]


async def refusal(replica):
    reply = await replica.http.get("/api/v1/any")
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    return (await reply.json())["message"]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(forwarding, "PATIENCE_SECONDS", 0)


async def test_the_api_is_forwarded_unchanged_and_the_rest_is_not():
    async with open_replica("leader") as leader, open_replica("own", leader.address) as standby:
        target, headers = "/ws/v1/a%2Fb%20c?x=%25&x=2", {"Authorization": "Bearer t", "Cookie": "c"}
        reply = await standby.http.post(target, data="text", headers=headers, compress=True)
        assert (reply.status, reply.headers["Location"]) == (202, "/elsewhere")
        assert reply.headers["Content-Encoding"] == "deflate"
        seen = await reply.json()
        assert (seen["by"], seen["target"], seen["body"]) == ("leader", target, "text")
        assert (seen["Authorization"], seen.get("Cookie")) == ("Bearer t", None)
        assert (await standby.http.head("/debug/stack")).status == 202
        assert (await standby.http.post("/ws/v1/any", data=bytes(40 * 2**20))).status == 413
        for path in ("/", "/ui/app.js", "/readyz", "/metrics"):
            assert await answered_by(standby, path) == "own"


@pytest.mark.parametrize("winner", ["itself", "another"])
async def test_a_request_waits_through_a_hand_over(monkeypatch, winner):
    monkeypatch.setattr(forwarding, "PATIENCE_SECONDS", 30)
    async with (
        open_replica("another", "taking over") as other,
        open_replica("itself", other.address) as standby,
        asyncio.TaskGroup() as group,
    ):
        answer = group.create_task(standby.http.post("/ws/v1/any", data="queues"))
        await eventually(lambda: other.asked > 1)
        (standby if winner == "itself" else other).leader = None
        seen = await (await answer).json()
        assert (seen["by"], seen["body"]) == (winner, "queues")


@pytest.mark.usefixtures("impatient")
async def test_with_no_leader_the_refusal_says_why():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with open_replica("standby", "nobody holds it") as standby:
            assert await refusal(standby) == "no leader can answer: nobody holds it"
            standby.leader = Address(*closed.getsockname())
            assert (await refusal(standby)).endswith(f"at {standby.leader} cannot be reached")


@pytest.mark.usefixtures("impatient")
async def test_standbys_that_name_each_other_or_themselves_make_no_loop():
    async with open_replica("one") as one, open_replica("two", one.address) as two:
        one.leader = two.address
        assert "is not ready to lead" in await refusal(one)
        assert (one.asked, two.asked) == (1, 1)
        one.leader = one.address
        assert "is not ready to lead" in await refusal(one)
        assert one.asked == 3


@pytest.mark.parametrize("ended_by", ["the reader", "the leader", "an election"])
async def test_a_stream_flows_at_once_and_ends_on_both_sides(monkeypatch, ended_by):
    monkeypatch.setattr(forwarding, "_CHECK_SECONDS", 0.01)
    async with open_replica("leader") as leader, open_replica("own", leader.address) as standby:
        reply = await standby.http.get("/ws/stream")
        for line in (b"one\n", b"two\n"):
            leader.more.put_nowait(line)
            assert await reply.content.readline() == line
        if ended_by == "the reader":
            reply.close()
        else:
            if ended_by == "the leader":
                leader.more.put_nowait(None)
            else:
                standby.leader = None
            with pytest.raises(aiohttp.ClientPayloadError):
                await reply.read()
        await eventually(lambda: leader.more is None)
