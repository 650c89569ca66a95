"""Replies that an API server never sends, but a proxy or a load balancer in front of it may."""

import asyncio
import base64
from contextlib import asynccontextmanager

import pytest

from corral.kube import pool
from corral.kube.client import open_client
from corral.kube.errors import KubeError, Unreachable
from tests.support.tls_server import kubeconfig_with, serve
from tests.support.waiting import eventually

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"


class Server:
    """Gives its replies in turn, and then `HELLO`. After each it hangs up, if told to."""

    def __init__(self, *replies, hangs_up=False, piece=4096):
        self.replies, self.hangs_up, self.piece = list(replies), hangs_up, piece
        self.requests, self.writers = [], []

    async def handle(self, reader, writer):
        self.writers.append(writer)
        while True:
            self.requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
            reply = self.replies.pop(0) if self.replies else HELLO
            for start in range(0, len(reply), self.piece):
                writer.write(reply[start : start + self.piece])
                await asyncio.sleep(0)
            if self.hangs_up:
                return

    @asynccontextmanager
    async def client(self, folder):
        async with serve(self.handle) as port:
            kubeconfig = kubeconfig_with(folder, {"server": f"http://127.0.0.1:{port}"})
            async with open_client(kubeconfig) as client:
                yield client


@pytest.mark.parametrize("piece", [1, 4096], ids=["byte by byte", "at once"])
@pytest.mark.parametrize(
    ("reply", "hangs_up", "connections"),
    [
        (HELLO, False, 1),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n", False, 1),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + HELLO, False, 1),
        (OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello", False, 2),
        (b"HTTP/1.0 200 OK\r\n\r\nhello", True, 2),
    ],
    ids=["a length", "chunks", "an interim reply", "the last", "ends with its connection"],
)
async def test_every_framing_is_read(tmp_path, reply, hangs_up, connections, piece):
    server = Server(reply, hangs_up=hangs_up, piece=piece)
    async with server.client(tmp_path) as client:
        assert [await client.request("GET", "/") for _ in range(2)] == [b"hello"] * 2
    assert len(server.writers) == connections


async def test_chunks_that_break_off_are_no_answer(tmp_path):
    server = Server(OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n", hangs_up=True)
    async with server.client(tmp_path) as client:
        with pytest.raises(Unreachable, match="closed before the answer was complete"):
            await client.request("GET", "/")


@pytest.mark.parametrize("extra", [OK + b"Content-Length: 0\r\n\r\n", b"HTTP/1.1 40", b"junk"])
@pytest.mark.parametrize("is_late", [False, True])
async def test_what_nobody_asked_for_is_not_the_next_answer(tmp_path, extra, is_late):
    server = Server(HELLO if is_late else HELLO + extra)
    async with server.client(tmp_path) as client:
        assert await client.request("GET", "/") == b"hello"
        if is_late:
            server.writers[0].write(extra)
        await eventually(server.writers[0].is_closing)
        assert await client.request("GET", "/") == b"hello"


async def test_a_request_that_is_given_up_takes_its_connection_with_it(tmp_path):
    server = Server(b"")
    async with server.client(tmp_path) as client:
        with pytest.raises(Unreachable, match="no answer within"):
            await client.request("GET", "/", timeout=0.2)
        await eventually(lambda: all(writer.is_closing() for writer in server.writers))


async def test_a_connection_that_was_idle_for_long_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", -1)
    server = Server()
    async with server.client(tmp_path) as client:
        for _ in range(2):
            await client.request("GET", "/")
        await eventually(lambda: [it.is_closing() for it in server.writers] == [True, False])


@pytest.mark.parametrize("path", ["/a b", "/a\r\nImpersonate-User: ada", "/a\n", "/caf\xe9"])
async def test_a_path_cannot_become_more_than_a_path(tmp_path, path):
    server = Server()
    async with server.client(tmp_path) as client:
        with pytest.raises(KubeError, match="not a valid path"):
            await client.request("GET", path)
        await client.request("GET", "/a", params={"text": path, "limit": 1})
    [request] = server.requests
    assert request.split(" ")[1].endswith("&limit=1")


async def test_without_tls_each_request_names_its_server_to_the_proxy(tmp_path):
    proxy = Server()
    async with serve(proxy.handle) as port:
        cluster = {"server": "http://127.0.0.1:1/k8s", "proxy-url": f"http://a:b@127.0.0.1:{port}"}
        async with open_client(kubeconfig_with(tmp_path, cluster)) as client:
            for _ in range(2):
                await client.request("GET", "/version")
    assert len(proxy.requests) == 2
    for request in proxy.requests:
        assert request.startswith("GET http://127.0.0.1:1/k8s/version HTTP/1.1\r\n")
        assert "\r\nHost: 127.0.0.1:1\r\n" in request
        assert f"\r\nProxy-Authorization: Basic {base64.b64encode(b'a:b').decode()}\r\n" in request
