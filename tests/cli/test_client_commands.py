"""`corral explain`, `queues` and `apps`, against servers that each test starts."""

import json
import socket
import ssl
from contextlib import asynccontextmanager

import pytest

from corral.cli import app
from corral.cli.client import Client
from corral.web.api.replies.work import AppPage
from corral.web.replies import error_body
from tests.engine.harness import gang, queue, task_group, tree
from tests.support.backfill import lending_cluster
from tests.support.tls_server import self_signed, serve
from tests.support.waiting import in_thread
from tests.support.web import WebHarness, open_site

NO_APPS = b'{"time": 0, "total": 0, "next": null, "items": []}'


@pytest.fixture
def corral(capsys, monkeypatch):
    """Run a command beside the loop that serves it. Give its status, output and errors."""
    for name in ("CORRAL_SERVER", "CORRAL_TOKEN", "CORRAL_CA_FILE"):
        monkeypatch.delenv(name, raising=False)

    async def run(server, *arguments):
        tokens = [*map(str, arguments), "--server", server]
        status = await in_thread(lambda: app(tokens, result_action="return_value"))
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def sim():
    ml = queue("ml", guaranteed={"vcore": 1}, max={"vcore": 2, "memory": "8Gi"}, maxapplications=3)
    sim = WebHarness(tree(queue("org", ml), queue("web")))
    sim.nodes(1)
    sim.pods("train", 3, queue="root.org.ml", memory="1Gi")
    spec = gang(task_group("worker", 3))
    sim.wait(60).pod("mpi", app="[b]\x1b[2J漢", queue="root.web", gang=spec, task_group="worker")
    return sim.wait(5)


@asynccontextmanager
async def answering(status, body=b"", tls=None):
    """Give a server's URL, and the list of the requests that it gets."""
    requests = []

    async def handle(reader, writer):
        requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        head = f"HTTP/1.1 {status} -\r\nLocation: /moved\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        await reader.read()

    async with serve(handle, tls) as port:
        yield (f"https://localhost:{port}" if tls else f"http://127.0.0.1:{port}"), requests


async def test_queues(sim, corral):
    async with open_site(sim) as site:
        status, output, _ = await corral(site.url, "queues", "org")
    assert status == 0
    assert output.splitlines() == [
        "QUEUE     APPS             PODS  WAITING  RESOURCE  USED  GUARANTEED  MAX  PENDING",
        "root.org  1                2     1        cpu       2     -           -    1",
        "                                          memory    2Gi   -           -    1Gi",
        "  ml      1 (1/3 running)  2     1        cpu       2     1           2    1",
        "                                          memory    2Gi   -           8Gi  1Gi",
        "",
        "The cluster has cpu 4, memory 16Gi.",
    ]


async def test_apps_keep_users_text_as_text(sim, corral):
    async with open_site(sim) as site:
        _, output, _ = await corral(site.url, "apps")
        _, none, _ = await corral(site.url, "apps", "-n", "elsewhere")
    header, mpi, train = output.splitlines()
    assert mpi.split()[:8] == [
        *("team", "[b]\\x1b[2J漢", "root.web", "ada", "Accepted", "0/1", "2/3", "waiting")
    ]
    assert train.split()[:7] == ["team", "train", "root.org.ml", "ada", "Running", "2/3", "1m5s"]
    assert header.index("QUEUE") == train.index("root.org") == mpi.index("root.web") + 1
    assert none.startswith("No applications match.")


async def test_apps_and_explain_say_when_a_job_starts(corral):
    async with open_site(lending_cluster()) as site:
        _, table, _ = await corral(site.url, "apps", "--state", "waiting")
        _, text, _ = await corral(site.url, "explain", "team/pretrain-0", "--json")
    header, *rows = table.splitlines()
    assert [row[header.index("STARTS") :] for row in rows] == ["in about 5h10m", "within 1h10m"]
    assert json.loads(text)["expected_start"] - json.loads(text)["time"] == 4200


async def test_explain_as_prose_and_as_json(sim, corral):
    async with open_site(sim) as site:
        status, prose, _ = await corral(str(site.address), "explain", "team/train-2")
        _, text, _ = await corral(site.url + "/", "explain", "team/train-2", "--json")
        assert json.loads(text) == await site.get("/api/v1/pods/team/train-2/explanation")
    assert status == 0
    assert "by application: team/train (2)" in prose


async def test_pages_are_followed(sim):
    async with open_site(sim) as site:
        client = Client(server=site.url)
        found = await in_thread(lambda: client.get_all(AppPage, "applications", limit=1))
    assert (len(found.items), found.total, found.next) == (2, 2, None)


async def test_mistakes_are_named(sim, corral):
    mistakes = {
        ("explain", "train-2"): 'there is no pod "default/train-2"; did you mean "team/train-2"?',
        ("explain", "a/b/c"): "name the pod as NAMESPACE/NAME, not 'a/b/c'",
        ("queues", "wbe"): 'there is no queue "wbe"',
        ("apps", "--state", "asleep"): "state must be one of",
        ("apps", "--token", "two words"): "the token has a space",
        ("apps", "--ca-file", "ca.pem"): "--ca-file needs a --server that starts with https://",
    }
    async with open_site(sim) as site:
        for arguments, message in mistakes.items():
            status, output, errors = await corral(site.url, *arguments)
            assert (status, output) == (1, "")
            assert errors.startswith(f"error: {message}")
        for server, message in (
            (f"ftp://{site.address}", "must be a URL"),
            (f"{site.url}x", "must be a URL"),
            (f"http://me:secret@{site.address}", "use --token\n"),
            (f"me:secret@{site.address}", "use --token\n"),
            (f"https://{site.address}", "if it serves plain HTTP, use http://"),
        ):
            assert message in (await corral(server, "queues"))[2]


async def test_an_unreachable_server(corral):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        status, _, errors = await corral(url, "queues")
    assert status == 1
    assert errors.startswith(f"error: cannot reach the scheduler at {url}: nothing is listening")


@pytest.mark.parametrize(
    ("status", "body", "token", "message"),
    [
        (401, b"", "", "needs a token: give --token, or set CORRAL_TOKEN"),
        (401, b"", "old", "does not accept this token; it may have expired"),
        (403, error_body(403, "no\x1b"), "weak", "does not let this token read this (no\\x1b)"),
        (503, error_body(503, "starting"), "", "cannot answer now: starting"),
        (302, b"", "secret", "does not answer as Corral does: HTTP 302"),
        (200, b"<html>", "", "does not answer as Corral does"),
    ],
)
async def test_refusals(corral, status, body, token, message):
    async with answering(status, body) as (url, requests):
        code, _, errors = await corral(url, "apps", *(["--token", token] if token else []))
    assert (code, len(requests)) == (1, 1)
    assert message in errors


async def test_tls_with_a_private_authority_and_a_token(corral, tmp_path, monkeypatch):
    pem = tmp_path / "server.pem"
    pem.write_text("".join(self_signed("localhost")))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    monkeypatch.setenv("CORRAL_TOKEN", "secret\n")
    async with answering(200, NO_APPS, tls) as (url, requests):
        assert "certificate is not trusted" in (await corral(url, "apps"))[2]
        assert "No such file" in (await corral(url, "apps", "--ca-file", tmp_path / "none"))[2]
        assert "no PEM certificate" in (await corral(url, "apps", "--ca-file", __file__))[2]
        assert not requests
        assert (await corral(f"{url}/behind/proxy", "apps", "--ca-file", pem))[0] == 0
    assert requests[0].startswith("GET /behind/proxy/api/v1/applications?")
    assert "Authorization: Bearer secret\r\n" in requests[0]


async def test_outcomes_starved_queues_and_an_oversized_token(corral):
    sim = WebHarness(tree(queue("org", queue("owed", guaranteed={"vcore": 2}), max={"vcore": 3})))
    sim.nodes(1, cpu=1)
    sim.pod("done", app="done", queue="root.org.owed", duration=20)
    sim.wait(60).pod("big", app="big", queue="root.org.owed", cpu=2)
    async with open_site(sim) as site:
        _, apps, _ = await corral(site.url, "apps", "--state", "succeeded")
        _, queues, _ = await corral(site.url, "queues", "--starved")
        status, _, error = await corral(site.url, "queues", "--token", "x" * 9000)
    assert " ".join(apps.split()).endswith("Completed Succeeded 1 Succeeded 1m 20s - - -")
    row = " ".join(queues.splitlines()[1].split())
    assert row == "root.org.owed (starved) 1 0 1 cpu - 2 3 (root.org) 2 2"
    assert (status, error) == (1, "error: the token is longer than 8,000 characters\n")
