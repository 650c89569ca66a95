"""Tokens, certificates and exec plugins, and their renewal."""

import asyncio
import base64
import json
import time
from datetime import UTC, datetime, timedelta

import psutil
import pytest
from structlog.testing import capture_logs

from corral.kube import credentials, exec_plugin, kubeconfig
from corral.kube.client import open_client
from corral.kube.errors import ApiError, CredentialsError, Unreachable
from corral.kube.lease import Election
from tests.support.cluster import open_cluster
from tests.support.replicas import LEASE
from tests.support.running import running
from tests.support.tls_server import kubeconfig_with, open_who_am_i, self_signed
from tests.support.waiting import eventually

VERSION = "client.authentication.k8s.io/v1"
NOWHERE = {"server": "https://127.0.0.1:1"}
PAST = "2001-01-01T00:00:00Z"
SCRIPT = 'echo "$KUBERNETES_EXEC_INFO" >>runs; while test -e stall; do sleep 0.01; done; cat grant'


class Plugin:
    """An exec plugin that prints whatever was last granted, and counts its runs."""

    def __init__(self, folder, script=SCRIPT, **fields):
        self.folder = folder
        self.stall = folder / "stall"  # A run does not end while this file exists.
        self.user = {
            "exec": {
                "apiVersion": VERSION,
                "command": "sh",
                "args": ["-c", f'cd "$FOLDER"; {script}'],
                "env": [{"name": "FOLDER", "value": str(folder)}],
                **fields,
            }
        }

    def grant(self, **status):
        reply = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
        (self.folder / "grant").write_text(json.dumps(reply))

    @property
    def runs(self):
        return [json.loads(line) for line in (self.folder / "runs").read_text().splitlines()]


async def caller(client):
    return (await client.json("GET", "/"))["caller"]


def encode(text):
    return base64.b64encode(text.encode()).decode()


async def test_a_pods_token_rotates(control_plane, tmp_path, monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", control_plane.server.rpartition(":")[2])
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    (tmp_path / "ca.crt").write_bytes(control_plane.ca_file.read_bytes())
    (tmp_path / "token").write_text("expired\n")
    reviews = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    async with open_client(None) as client:
        with pytest.raises(ApiError, match="401 Unauthorized"):
            await client.request("POST", reviews, body={})
        (tmp_path / "token").write_text(control_plane.service_account_token("rotated") + "\n")
        review = await client.json("POST", reviews, body={})
    assert review["status"]["userInfo"]["username"] == "system:serviceaccount:default:rotated"


async def test_a_token_file_is_read_again_and_a_failed_read_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    token = tmp_path / "token"
    token.write_text("first")
    async with (
        open_who_am_i(tmp_path) as server,
        open_client(kubeconfig_with(tmp_path, server.cluster, {"tokenFile": "token"})) as client,
    ):
        assert await caller(client) == "first"
        token.write_text("second")
        assert await caller(client) == "second"
        token.write_text("")
        assert await caller(client) == "second"
        token.unlink()
        assert await caller(client) == "second"


@pytest.mark.parametrize(
    ("server", "sent"),
    [("https://api.test", True), ("http://127.0.0.1", True), ("http://api.test", False)],
)
async def test_a_token_never_crosses_a_network_in_the_clear(tmp_path, server, sent):
    path = kubeconfig_with(tmp_path, {"server": server}, {"token": "secret"})
    async with credentials.open_credentials(kubeconfig.find_access(path)) as loaded:
        identity = await loaded.current()
    assert ("Authorization" in dict(identity.headers)) == sent


async def test_inline_certificates_and_a_path_prefix(tmp_path):
    certificate, key = self_signed("ada")
    user = {"client-certificate-data": encode(certificate), "client-key-data": encode(key)}
    async with open_who_am_i(tmp_path, [certificate]) as server:
        cluster = server.cluster | {
            "server": server.cluster["server"] + "/k8s/clusters/one/",
            "certificate-authority": "overridden",
            "certificate-authority-data": encode((tmp_path / "server.crt").read_text()),
        }
        async with open_client(kubeconfig_with(tmp_path, cluster, user)) as client:
            reply = await client.json("GET", "/api")
    assert reply == {"caller": "ada", "path": "/k8s/clusters/one/api"}


async def test_certificate_files_rotate(tmp_path):
    old, new = self_signed("old"), self_signed("new")
    user = {"client-certificate": "me.pem", "client-key": "me.pem"}
    (tmp_path / "me.pem").write_text("".join(old))
    async with (
        open_who_am_i(tmp_path, [old[0], new[0]]) as server,
        open_client(kubeconfig_with(tmp_path, server.cluster, user)) as client,
    ):
        assert await caller(client) == "old"
        (tmp_path / "me.pem").write_text("".join(new))
        server.refused.add("old")
        assert await caller(client) == "new"


async def watcher(client):
    async with client.stream("/", timeout=30):
        return "anybody"


@pytest.mark.parametrize("use", [caller, watcher])
@pytest.mark.parametrize("kind", ["token", "plugin"])
async def test_the_authority_is_read_again_once_the_server_is_not_trusted(tmp_path, kind, use):
    plugin, authority = Plugin(tmp_path), tmp_path / "ca.crt"
    plugin.grant(token="anybody")
    authority.write_text(self_signed("api.test")[0])
    user = plugin.user if kind == "plugin" else {"token": "anybody"}
    async with open_who_am_i(tmp_path) as server:
        cluster = server.cluster | {"certificate-authority": "ca.crt"}
        async with open_client(kubeconfig_with(tmp_path, cluster, user)) as client:
            for unfinished in (authority.read_text(), "", "-----BEGIN CERT"):
                authority.write_text(unfinished)
                with pytest.raises(Unreachable, match="its certificate is not trusted"):
                    await use(client)
            authority.write_text((tmp_path / "server.crt").read_text())
            assert await use(client) == "anybody"


async def test_an_authority_that_was_withdrawn_is_no_longer_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    token = tmp_path / "token"
    token.write_text("first")
    async with (
        open_who_am_i(tmp_path) as server,
        open_client(kubeconfig_with(tmp_path, server.cluster, {"tokenFile": "token"})) as client,
    ):
        (tmp_path / "server.crt").unlink()
        token.write_text("second")
        assert await caller(client) == "second"
        (tmp_path / "server.crt").write_text(self_signed("api.test")[0])
        with pytest.raises(Unreachable, match="its certificate is not trusted"):
            await caller(client)


async def test_a_plugin_outlasts_a_caller_that_gives_up(tmp_path):
    plugin = Plugin(tmp_path)
    plugin.grant(token="first")
    async with (
        open_who_am_i(tmp_path) as server,
        open_client(kubeconfig_with(tmp_path, server.cluster, plugin.user)) as client,
    ):
        plugin.stall.touch()
        plugin.grant(token="second")
        server.refused.add("first")
        while len(plugin.runs) < 2:
            with pytest.raises(Unreachable, match="no answer within"):
                await client.request("GET", "/", timeout=0.1)
        plugin.stall.unlink()
        assert await caller(client) == "second"
    assert len(plugin.runs) == 2


async def test_nobody_waits_for_a_renewal_before_the_expiry(tmp_path, monkeypatch):
    async def is_renewed():
        return await caller(client) == "second"

    plugin, expiry = Plugin(tmp_path), datetime.now(UTC) + timedelta(hours=1)
    plugin.grant(token="first", expirationTimestamp=expiry.isoformat())
    async with (
        open_who_am_i(tmp_path) as server,
        open_client(kubeconfig_with(tmp_path, server.cluster, plugin.user)) as client,
    ):
        plugin.grant()
        monkeypatch.setattr(time, "time", lambda: expiry.timestamp() - 20)
        with capture_logs() as logs:
            assert await caller(client) == "first"
            await eventually(lambda: logs)
        assert logs[0]["event"] == "keeping the previous credentials"
        assert await caller(client) == "first"

        plugin.stall.touch()
        plugin.grant(token="second")
        monkeypatch.setattr(time, "time", lambda: expiry.timestamp() - 5)
        assert await caller(client) == "first"
        plugin.stall.unlink()
        await eventually(is_renewed)
    assert len(plugin.runs) == 3


async def test_closing_the_client_ends_a_renewal(tmp_path):
    plugin, before = Plugin(tmp_path), psutil.Process().children()
    plugin.grant(token="first")
    async with (
        open_who_am_i(tmp_path) as server,
        open_client(kubeconfig_with(tmp_path, server.cluster, plugin.user)) as client,
    ):
        plugin.stall.touch()
        server.refused.add("first")
        while len(plugin.runs) < 2:
            with pytest.raises(Unreachable):
                await client.request("GET", "/", timeout=0.1)
    with pytest.raises(CredentialsError, match="is closed"):
        await caller(client)
    assert psutil.Process().children() == before


async def test_the_lease_holds_while_a_plugin_takes_five_seconds(control_plane, tmp_path):
    """With the real timing, in which a request for the Lease is given up after four."""
    plugin = Plugin(tmp_path, "echo {} >>runs; test -e slow && sleep 5; cat grant")
    plugin.grant(token=control_plane.token, expirationTimestamp=PAST)
    server = {"server": control_plane.server, "certificate-authority": str(control_plane.ca_file)}
    async with (
        open_cluster(control_plane, kubelet=False) as cluster,
        open_client(kubeconfig_with(tmp_path, server, plugin.user)) as client,
    ):
        election = Election(client, cluster.namespace, dict)
        await election.enter()
        first = await cluster.get(LEASE)
        (tmp_path / "slow").touch()

        async def is_renewed():
            election.check()
            return await cluster.get(LEASE) != first

        async with running(election):
            await eventually(is_renewed)
    assert len(plugin.runs) >= 2


async def test_a_plugin_runs_once_for_all_who_are_refused(tmp_path):
    plugin = Plugin(tmp_path)
    plugin.grant(token="first")
    async with (
        open_who_am_i(tmp_path) as server,
        open_client(kubeconfig_with(tmp_path, server.cluster, plugin.user)) as client,
    ):
        plugin.grant(token="second")
        assert await caller(client) == "first"
        server.refused.add("first")
        assert await asyncio.gather(*(caller(client) for _ in range(10))) == ["second"] * 10
    info = {"apiVersion": VERSION, "kind": "ExecCredential", "spec": {"interactive": False}}
    assert plugin.runs == [info, info]


@pytest.mark.parametrize(("grant", "error"), [({"token": "bad"}, ApiError), ({}, CredentialsError)])
async def test_a_plugin_that_cannot_help_is_not_run_for_each_request(
    tmp_path, monkeypatch, grant, error
):
    monkeypatch.setattr(exec_plugin, "PAUSE_SECONDS", 600)
    plugin = Plugin(tmp_path)
    plugin.grant(token="bad")
    async with (
        open_who_am_i(tmp_path) as server,
        open_client(kubeconfig_with(tmp_path, server.cluster, plugin.user)) as client,
    ):
        server.refused.add("bad")
        plugin.grant(**grant)
        for _ in range(5):
            with pytest.raises(error):
                await caller(client)
    assert len(plugin.runs) == 2


async def test_an_expired_certificate_is_replaced_on_a_new_connection(tmp_path, monkeypatch):
    monkeypatch.setattr(exec_plugin, "PAUSE_SECONDS", 0)
    plugin, old, new = Plugin(tmp_path), self_signed("old"), self_signed("new")
    plugin.grant(clientCertificateData=old[0], clientKeyData=old[1], expirationTimestamp=PAST)
    async with (
        open_who_am_i(tmp_path, [old[0], new[0]]) as server,
        open_client(kubeconfig_with(tmp_path, server.cluster, plugin.user)) as client,
    ):
        assert await caller(client) == "old"
        plugin.grant(clientCertificateData=new[0], clientKeyData=new[1])
        assert await caller(client) == "new"


async def test_a_plugin_can_ask_about_the_cluster(tmp_path):
    plugin, (authority, _) = Plugin(tmp_path, provideClusterInfo=True), self_signed("ca")
    plugin.grant(token="any")
    cluster = NOWHERE | {"certificate-authority-data": encode(authority)}
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"port": 1}}]
    async with open_client(
        kubeconfig_with(tmp_path, cluster | {"extensions": extensions}, plugin.user)
    ):
        assert plugin.runs[0]["spec"]["cluster"] == cluster | {"config": {"port": 1}}


async def test_a_static_token_takes_precedence(tmp_path):
    user = Plugin(tmp_path, "exit 1").user | {"token": "static"}
    async with (
        open_who_am_i(tmp_path) as server,
        open_client(kubeconfig_with(tmp_path, server.cluster, user)) as client,
    ):
        assert await caller(client) == "static"


@pytest.mark.parametrize(
    ("script", "fields", "cause"),
    [
        ("echo 'Please\nlog in' >&2; exit 3", {}, "returned 3: Please log in"),
        ("echo Welcome", {}, "failed to decode process output"),
        ("cat grant", {"apiVersion": "v0"}, "does not match v0"),
        ("echo 1", {}, "failed: "),
        ("cat grant", {}, "gave neither a token nor a certificate"),
        ("", {"interactiveMode": "Always"}, "needs a terminal"),
        (
            "",
            {"command": "./absent", "installHint": "Get it."},
            "No such file or directory: Get it.",
        ),
    ],
)
async def test_a_broken_plugin(tmp_path, script, fields, cause):
    plugin = Plugin(tmp_path, script, **fields)
    plugin.grant(clientKeyData="half")
    with pytest.raises(CredentialsError, match=f"^kubeconfig .*user 'me': exec plugin .*{cause}"):
        async with open_client(kubeconfig_with(tmp_path, NOWHERE, plugin.user)):
            pass


async def test_a_plugin_has_a_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr(exec_plugin, "PLUGIN_SECONDS", 0.1)
    with pytest.raises(CredentialsError, match=r"did not finish in 0\.1 s"):
        async with open_client(
            kubeconfig_with(tmp_path, NOWHERE, Plugin(tmp_path, "sleep 600").user)
        ):
            pass


async def test_cancelling_kills_a_plugin_and_its_children(tmp_path):
    plugin = Plugin(tmp_path, "trap '' TERM; sleep 600 & echo $$ $! >new; mv new pids; wait")

    async def connect():
        async with open_client(kubeconfig_with(tmp_path, NOWHERE, plugin.user)):
            pass

    def is_dead(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    before = psutil.Process().children()
    async with asyncio.TaskGroup() as group:
        task = group.create_task(connect())
        await eventually((tmp_path / "pids").exists)
        shell, child = (psutil.Process(int(pid)) for pid in (tmp_path / "pids").read_text().split())
        task.cancel()
    assert psutil.Process().children() == before
    await eventually(lambda: is_dead(shell) and is_dead(child))
