import asyncio
import socket

import aiohttp
import pytest
from aiohttp import web

from corral.web.address import Address
from corral.web.probes import probe_routes
from corral.web.server import ListenError, open_server
from tests.support.waiting import eventually

ANY_PORT = Address("127.0.0.1", 0)


async def test_readyz_gives_each_obstacle_as_plain_text():
    obstacles = ["no <b>pods</b>", "no nodes"]
    async with (
        open_server(ANY_PORT, probe_routes(lambda: obstacles)) as address,
        aiohttp.ClientSession(f"http://{address}") as http,
    ):
        assert (await http.get("/healthz")).status == 200
        reply = await http.get("/readyz")
        assert (reply.status, reply.content_type) == (503, "text/plain")
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert await reply.text() == "not ready: no <b>pods</b>\nnot ready: no nodes\n"

        obstacles.clear()
        assert (await http.get("/readyz")).status == 200


async def test_a_busy_port_is_named():
    with socket.create_server(ANY_PORT) as taken:
        address = Address(*taken.getsockname())
        with pytest.raises(ListenError, match=f"^cannot listen on {address}: address already in"):
            async with open_server(address, []):
                pass


async def test_a_host_name_needs_no_thread_and_the_port_is_free_again_at_once():
    async with open_server(Address("localhost", 0), []) as address:
        assert address.host == "127.0.0.1"
    async with open_server(address, []) as again:
        assert again == address


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET /hea",
        b"GET /hang HTTP/1.1\r\nHost: x\r\n\r\n",
        b"GET /big HTTP/1.1\r\nHost: x\r\n\r\n",
    ],
    ids=["silent", "half a request", "hung handler", "never reads"],
)
async def test_no_client_holds_up_the_stop_or_keeps_its_connection(sent):
    handled = []

    async def hang(request):
        handled.append(request)
        await asyncio.Event().wait()

    async def big(request):
        handled.append(request)
        return web.Response(body=bytes(30_000_000))

    with socket.socket() as client:
        async with (
            asyncio.timeout(20),
            open_server(ANY_PORT, [web.get("/hang", hang), web.get("/big", big)]) as address,
        ):
            client.connect(address)
            client.sendall(sent)
            await eventually(lambda: handled or not sent.endswith(b"\r\n\r\n"))
            await asyncio.sleep(0.01)
        # Blocking, so that only what the stop has already done can end the connection.
        client.settimeout(5)
        with pytest.raises((ConnectionResetError, EOFError)):
            read_to_the_end(client)


def read_to_the_end(client):
    while client.recv(1 << 20):
        pass
    raise EOFError
