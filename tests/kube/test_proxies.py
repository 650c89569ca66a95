"""Which proxy is chosen, and the real API server through each kind."""

import asyncio
import json
import os
import socket
from contextlib import suppress

import pytest
from yarl import URL

from corral.kube import network
from corral.kube.client import open_client
from corral.kube.errors import CredentialsError, Unreachable
from corral.kube.kubeconfig import Cluster
from corral.kube.proxies import find_proxy
from tests.support.tls_server import kubeconfig_with, serve
from tests.support.waiting import eventually

PROXY = "http://127.0.0.1:1"
WATCH = {"watch": "true", "resourceVersion": 0}


@pytest.fixture(autouse=True)
def no_proxy_of_the_users(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("server", "environment", "chosen"),
    [
        ("https://api.test", {"HTTPS_PROXY": PROXY, "https_proxy": "other.test"}, PROXY),
        ("https://api.test", {"HTTPS_PROXY": "", "https_proxy": PROXY}, PROXY),
        ("https://api.test", {"HTTPS_PROXY": "127.0.0.1:1"}, PROXY),
        ("https://api.test", {"HTTPS_PROXY": "socks5://proxy.test"}, "socks5://proxy.test"),
        ("https://api.test", {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None),
        ("https://api.test", {"HTTPS_PROXY": PROXY, "no_proxy": "*"}, None),
        ("http://api.test", {"HTTP_PROXY": PROXY}, PROXY),
        ("http://api.test", {"HTTPS_PROXY": PROXY}, None),
        ("https://localhost", {"HTTPS_PROXY": PROXY}, None),
        ("https://127.0.0.2", {"HTTPS_PROXY": PROXY}, None),
        ("https://[::1]", {"HTTPS_PROXY": PROXY}, None),
    ],
)
def test_the_environment_chooses(monkeypatch, server, environment, chosen):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert find_proxy(Cluster(server)) == (chosen and URL(chosen))


@pytest.mark.parametrize(
    ("host", "exempt", "not_exempt"),
    [
        (
            "API.example.test",
            ["api.example.test", "Example.TEST", ".example.test", "*.test", "a, test:443 ,", "*"],
            ["", ",", "ample.test", ".api.example.test", "example.test:6443", "*example.test"],
        ),
        (
            "192.0.2.1:6443",
            ["192.0.2.1", "192.0.2.1:6443", "192.0.2.0/24", "junk/8,192.0.2.9/24"],
            ["192.0.2.10", "192.0.2.1:443", "192.0.2.128/25", "2.1", ".1", "::/0"],
        ),
        (
            "[2001:db8::1]",
            ["2001:db8::1", "2001:DB8:0::1", "[2001:db8::1]:443", "2001:db8::/32"],
            ["2001:db8::2", "[2001:db8::1]:1", "0.0.0.0/0"],
        ),
    ],
    ids=["a name", "IPv4", "IPv6"],
)
def test_no_proxy(monkeypatch, host, exempt, not_exempt):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    for entry in exempt + not_exempt:
        monkeypatch.setenv("NO_PROXY", entry)
        assert (find_proxy(Cluster(f"https://{host}")) is None) == (entry in exempt), entry


def test_the_kubeconfigs_proxy_is_used_whatever_the_environment_says(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "other.test")
    monkeypatch.setenv("NO_PROXY", "*")
    assert find_proxy(Cluster("https://127.0.0.1", proxy_url=PROXY)) == URL(PROXY)


def test_a_bad_variable_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://me:secret@proxy.test:port")
    with pytest.raises(CredentialsError, match=r"^\$https_proxy must be .*not 'proxy.test:port'$"):
        find_proxy(Cluster("https://api.test"))


class Tunnel:
    """A proxy that notes where it is asked to connect, and always connects to the API server."""

    def __init__(self, control_plane):
        self.port = URL(control_plane.server).port
        self.targets, self.logins = [], []

    async def http(self, reader, writer):
        verb, target, rest = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
        assert (verb, "Bearer" in rest) == ("CONNECT", False)
        self.targets.append(target)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await self._relay(reader, writer)

    async def socks5(self, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1)
        wants_login = 2 in await counted()
        writer.write(b"\5\2" if wants_login else b"\5\0")
        if wants_login:
            await reader.readexactly(1)
            self.logins.append((await counted(), await counted()))
            writer.write(b"\1\0")
        assert await reader.readexactly(4) == b"\5\1\0\3"  # Connect, to a name.
        host, port = (await counted()).decode(), int.from_bytes(await reader.readexactly(2))
        self.targets.append(f"{host}:{port}")
        writer.write(b"\5\0\0\1" + bytes(6))
        await self._relay(reader, writer)

    async def _relay(self, reader, writer):
        async def pump(source, sink):
            with suppress(OSError, RuntimeError):
                while chunk := await source.read(65536):
                    sink.write(chunk)

        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
        finally:
            far_writer.transport.abort()


@pytest.fixture
def behind_a_proxy(control_plane, tmp_path, monkeypatch):
    """Give kubeconfigs for a server whose name only the proxy knows."""
    # No lookup leaves this machine, even if the proxy is passed over.
    lookup = "import sys; assert sys.argv[1] == 'localhost'; print(2, '127.0.0.1')"
    monkeypatch.setattr(network, "_LOOKUP_PROGRAM", lookup)
    cluster = {
        "server": "https://api.test:6443",
        "tls-server-name": "localhost",
        "certificate-authority": str(control_plane.ca_file),
    }
    user = {"token": control_plane.token}
    return lambda more: kubeconfig_with(tmp_path, cluster | more, user)


@pytest.mark.parametrize("place", ["proxy-url", "HTTPS_PROXY"])
@pytest.mark.parametrize("start", ["http://127.0.0.1", "socks5://127.0.0.1", "socks5h://localhost"])
async def test_requests_and_watches_go_through(
    control_plane, behind_a_proxy, monkeypatch, start, place
):
    tunnel = Tunnel(control_plane)
    async with serve(tunnel.socks5 if "socks" in start else tunnel.http) as port:
        named = {place: f"{start}:{port}"}
        monkeypatch.setenv("HTTPS_PROXY", named.pop("HTTPS_PROXY", ""))
        async with open_client(behind_a_proxy(named)) as client:
            for _ in range(2):
                assert await client.request("GET", "/readyz") == b"ok"
            async with client.stream("/api/v1/namespaces", params=WATCH, timeout=30) as batches:
                assert json.loads((await anext(batches))[0])["type"] == "ADDED"
    assert tunnel.targets == ["api.test:6443"] * 2


async def test_socks_logs_in_and_the_server_is_still_checked(control_plane, behind_a_proxy):
    tunnel = Tunnel(control_plane)
    async with serve(tunnel.socks5) as port:
        fields = {"proxy-url": f"socks5://me:p%40ss@127.0.0.1:{port}", "tls-server-name": "a.test"}
        async with open_client(behind_a_proxy(fields)) as client:
            with pytest.raises(Unreachable, match="its certificate is not trusted: Hostname"):
                await client.request("GET", "/readyz")
    assert tunnel.logins == [(b"me", b"p@ss")]


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_proxy_that_is_down_gets_the_blame(behind_a_proxy, scheme):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        async with open_client(behind_a_proxy({"proxy-url": f"{scheme}://{address}"})) as client:
            with pytest.raises(Unreachable, match=f"proxy {address} failed: Connection refused$"):
                await client.request("GET", "/readyz")


@pytest.mark.parametrize("reply", [b"", b"\5\xff", b"HTTP/1.1 400 -\r\n\r\n", b"\5\0\5\5\0\1"])
async def test_a_socks_proxy_that_refuses_gets_the_blame(behind_a_proxy, reply):
    async def refuse(reader, writer):
        await reader.read(100)
        writer.write(reply)

    async with (
        serve(refuse) as port,
        open_client(behind_a_proxy({"proxy-url": f"socks5://127.0.0.1:{port}"})) as client,
    ):
        with pytest.raises(Unreachable, match=rf"the proxy 127.0.0.1:{port} failed: \w"):
            await client.request("GET", "/readyz")


async def test_a_silent_socks_proxy_does_not_hold_up_the_exit(behind_a_proxy):
    async def listen(reader, _):
        await reader.read()
        hung_up.append(True)

    hung_up = []
    async with serve(listen) as port:
        async with open_client(behind_a_proxy({"proxy-url": f"socks5://127.0.0.1:{port}"})) as it:
            with pytest.raises(Unreachable, match="no answer within"):
                await it.request("GET", "/readyz", timeout=0.5)
        await eventually(lambda: hung_up)
