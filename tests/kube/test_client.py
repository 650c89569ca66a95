"""The client against the real API server."""

import asyncio
import socket
import time
import uuid
from contextlib import ExitStack

import psutil
import pytest

from corral.kube import network
from corral.kube.client import open_client
from corral.kube.errors import ApiError, KubeError, Unreachable
from tests.support.leaks import no_leaks
from tests.support.proxy import (
    Answer,
    Delay,
    Hang,
    HangAfter,
    ResetAfter,
    Truncate,
    open_proxy,
    status,
)
from tests.support.tls_server import kubeconfig_with, serve
from tests.support.waiting import eventually

MAPS = "/api/v1/namespaces/default/configmaps"
WATCH = {"watch": "true", "resourceVersion": 0}
WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def new_map():
    return {"metadata": {"name": f"client-{uuid.uuid4().hex[:8]}"}}


def variant(control_plane, folder, user=None, **cluster):
    """A kubeconfig for the real server, with some fields changed."""
    fields = {"server": control_plane.server, "certificate-authority": str(control_plane.ca_file)}
    fields |= {name.replace("_", "-"): value for name, value in cluster.items()}
    return kubeconfig_with(folder, fields, {"token": control_plane.token, **(user or {})})


async def user_info(kubeconfig):
    async with open_client(kubeconfig) as client:
        return (await client.json("POST", WHO_AM_I, body={}))["status"]["userInfo"]


async def test_writes_and_reads(control_plane):
    async with open_client(str(control_plane.kubeconfig)) as client:
        assert client.server == control_plane.server
        name = (await client.json("POST", MAPS, body=new_map()))["metadata"]["name"]
        await client.request(
            "PATCH",
            f"{MAPS}/{name}",
            body=b'{"data": {"a": "b"}}',
            content_type="application/merge-patch+json",
        )
        found = await client.json("GET", MAPS, params={"fieldSelector": f"metadata.name={name}"})
        assert [item["data"] for item in found["items"]] == [{"a": "b"}]
        await client.request("DELETE", f"{MAPS}/{name}")
        assert await client.request("GET", "/readyz") == b"ok"
        with pytest.raises(KubeError, match="did not answer GET /readyz with JSON"):
            await client.json("GET", "/readyz")


async def test_a_refusal_carries_the_servers_status(control_plane):
    async with open_client(control_plane.kubeconfig) as client:
        with pytest.raises(ApiError) as missing:
            await client.request("GET", f"{MAPS}/absent")
        with pytest.raises(ApiError) as invalid:
            await client.request("POST", MAPS, body={"metadata": {"name": "Not A Name"}})
    assert str(missing.value) == (
        f"the API server answered GET {MAPS}/absent with 404 NotFound: "
        'configmaps "absent" not found'
    )
    error = invalid.value
    assert (error.status, error.reason, error.causes) == (422, "Invalid", ("FieldValueInvalid",))


@pytest.mark.parametrize(
    ("answer", "message", "retry_after"),
    [
        (Answer(429, "Too many\nrequests.\n", {"Retry-After": "2"}), "Too many requests.", 2),
        (Answer(429, {**status(429), "details": {"retryAfterSeconds": 3}}), "injected", 3),
        (Answer(503, "", {"Retry-After": "Fri, 1 Jan 2100 00:00:00 GMT"}), "", None),
        (Answer(502, "<html>" + "x" * 9000, {"Retry-After": "nan"}), "<html>xxx", None),
        (Answer(500, "[1, 2]"), "[1, 2]", None),
        (Answer(307, "", {"Location": "/version"}), "", None),
    ],
)
async def test_any_failure_becomes_one_short_line(control_plane, answer, message, retry_after):
    async with open_proxy(control_plane) as proxy, open_client(proxy.kubeconfig) as client:
        proxy.inject(answer)
        with pytest.raises(ApiError) as caught:
            await client.request("GET", "/version")
    error = caught.value
    assert (error.status, error.retry_after) == (answer.status, retry_after)
    assert error.message.startswith(message)
    assert "\n" not in str(error)
    assert len(str(error)) < 600
    assert len(proxy.requests) == 1


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
async def test_a_write_whose_answer_is_lost_is_not_repeated(control_plane, method):
    async with open_proxy(control_plane) as proxy, open_client(proxy.kubeconfig) as client:
        await client.request("GET", "/version")  # Only a reused connection tempts a retry.
        proxy.inject(ResetAfter(), method)
        with pytest.raises(Unreachable):
            await client.request(method, f"{MAPS}/absent", body={})
        assert len(proxy.seen(method)) == 1


@pytest.mark.parametrize("fault", [Hang(), HangAfter(), Delay(0.3)], ids=repr)
async def test_a_write_that_timed_out_can_still_land(control_plane, fault):
    async with open_proxy(control_plane) as proxy, open_client(proxy.kubeconfig) as client:
        rule = proxy.inject(fault, "POST")
        with pytest.raises(Unreachable, match=r"no answer within 0\.2 s"):
            await client.request("POST", MAPS, body=new_map(), timeout=0.2)
        rule.release()
        await eventually(lambda: [request.status for request in proxy.requests] == [201])


async def test_half_a_line_is_never_delivered(control_plane):
    async with open_proxy(control_plane) as proxy, open_client(proxy.kubeconfig) as client:
        proxy.inject(Truncate(), "WATCH")
        async with client.stream("/api/v1/namespaces", params=WATCH, timeout=30) as batches:
            assert [lines async for lines in batches] == []


async def test_connections_are_capped_and_watches_are_outside_both_limits(control_plane):
    async with (
        open_proxy(control_plane) as proxy,
        open_client(proxy.kubeconfig, qps=0.001, burst=3, connections=2) as client,
        asyncio.TaskGroup() as group,
    ):
        held = proxy.inject(Hang(), "GET", times=None)
        calls = [group.create_task(client.request("GET", "/version")) for _ in range(4)]
        await eventually(lambda: held.hits == 2)
        async with client.stream(MAPS, params=WATCH, timeout=30):
            assert held.hits == 2
        held.release()
        await asyncio.gather(*calls[:3])
        assert len(proxy.seen("GET")) == 3
        client.set_rate(0, 0)
        await calls[3]


async def test_nothing_is_left_after_a_healthy_watch(control_plane):
    async with (
        no_leaks(),
        open_client(control_plane.kubeconfig) as client,
        client.stream("/api/v1/namespaces", params=WATCH, timeout=30) as batches,
    ):
        assert b'"ADDED"' in (await anext(batches))[0]


async def test_nothing_is_left_while_the_server_is_frozen(control_plane):
    async def watch(client):
        async with client.stream(MAPS, params=WATCH, timeout=60) as batches:
            watching.set()
            async for _ in batches:
                pass

    watching = asyncio.Event()
    with ExitStack() as stack:
        async with (
            no_leaks(),
            open_client(control_plane.kubeconfig) as client,
            asyncio.TaskGroup() as group,
        ):
            tasks = [group.create_task(watch(client))]
            await asyncio.gather(*(client.request("GET", "/version") for _ in range(3)))
            await watching.wait()
            stack.enter_context(control_plane.api_server_frozen())
            # Three wait for an answer, and the others for a TLS handshake.
            tasks += [group.create_task(client.request("GET", "/version")) for _ in range(5)]
            with pytest.raises(Unreachable, match="no answer within"):
                await client.request("GET", "/version", timeout=0.3)
            for task in tasks:
                task.cancel()


@pytest.mark.parametrize(("most_turns", "busy"), [(100, 0), (10, 0.04)], ids=["idle", "busy"])
async def test_nothing_is_left_or_logged_wherever_a_cancellation_lands(
    control_plane, caplog, most_turns, busy
):
    async def use():
        async with open_client(control_plane.kubeconfig) as client, asyncio.TaskGroup() as group:
            for _ in range(4):
                group.create_task(client.request("GET", "/version"))

    for turns in range(most_turns):
        async with no_leaks(), asyncio.TaskGroup() as group:
            task = group.create_task(use())
            for _ in range(turns):
                await asyncio.sleep(0.001 if turns > 80 else 0)
                time.sleep(busy)  # noqa: ASYNC251 - lets a whole handshake fit into one turn
            task.cancel()
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []


async def test_a_closed_client_sends_nothing(control_plane):
    async with open_client(control_plane.kubeconfig) as client:
        pass
    with pytest.raises(Unreachable, match="is closed"):
        await client.request("GET", "/version")


async def test_a_refused_connection_names_the_server(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{unused.getsockname()[1]}"
        async with open_client(kubeconfig_with(tmp_path, {"server": server})) as client:
            with pytest.raises(Unreachable) as caught:
                await client.request("GET", "/version")
    assert str(caught.value) == f"cannot reach the API server at {server}: Connection refused"


@pytest.mark.parametrize(
    "reply", [b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"]
)
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_garbled_answer_is_no_answer(tmp_path, scheme, reply):
    async def garble(reader, writer):
        await reader.read(1)
        writer.write(reply)

    async with (
        serve(garble) as port,
        open_client(
            kubeconfig_with(tmp_path, {"server": f"{scheme}://127.0.0.1:{port}"})
        ) as client,
    ):
        with pytest.raises(Unreachable, match=r"^cannot reach the API server at [^\n]+: \w"):
            await client.request("GET", "/version")


async def test_the_servers_certificate_is_checked_unless_told_otherwise(control_plane, tmp_path):
    for untrusted in ({"certificate_authority": None}, {"tls_server_name": "other.test"}):
        with pytest.raises(Unreachable, match="its certificate is not trusted"):
            await user_info(variant(control_plane, tmp_path, **untrusted))
        unchecked = variant(control_plane, tmp_path, insecure_skip_tls_verify=True, **untrusted)
        assert (await user_info(unchecked))["username"] == "admin"


async def test_impersonation(control_plane, tmp_path):
    user = {"as": "ada", "as-groups": ["a", "b"], "as-user-extra": {"example.com/x": ["y"]}}
    assert await user_info(variant(control_plane, tmp_path, user)) == {
        "username": "ada",
        "groups": ["a", "b", "system:authenticated"],
        "extra": {"example.com/x": ["y"]},
    }


async def test_a_host_name_is_looked_up(control_plane, tmp_path, monkeypatch):
    by_name = control_plane.server.replace("https://127.0.0.1", "localhost")
    kubeconfig = variant(control_plane, tmp_path, server=by_name)
    assert (await user_info(kubeconfig))["username"] == "admin"

    monkeypatch.setattr(network, "_LOOKUP_PROGRAM", "raise SystemExit('Name not known')")
    with pytest.raises(Unreachable, match=r"looking up localhost failed: Name not known$"):
        await user_info(kubeconfig)


async def test_a_hung_lookup_does_not_hold_up_the_exit(tmp_path, monkeypatch):
    monkeypatch.setattr(network, "_LOOKUP_PROGRAM", "import time; time.sleep(600)")
    monkeypatch.setattr(network, "_LOOKUP_SECONDS", 600)
    children = set(psutil.Process().children())
    async with open_client(kubeconfig_with(tmp_path, {"server": "localhost:1"})) as client:
        with pytest.raises(Unreachable, match="no answer within"):
            await client.request("GET", "/version", timeout=0.1)
    assert set(psutil.Process().children()) <= children


def test_sockets_notice_a_dead_peer():
    with network.keepalive_socket((socket.AF_INET, socket.SOCK_STREAM, 0, "", ("", 0))) as sock:
        assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL) == 5
