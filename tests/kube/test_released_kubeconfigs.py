"""Kubeconfigs that version 0.1.0 reads, and who each makes Corral to the server.

They must always read the same. They are also why `kube/kubeconfig.py` reads the files itself.
"""

import base64
import json
import os
from contextlib import suppress

import psutil
import pytest
import yaml
from kubernetes import client as official_client
from kubernetes import config as official_config

from corral.kube.client import open_client
from tests.support.tls_server import open_who_am_i, self_signed

VERSION = "client.authentication.k8s.io/v1"
ADA = self_signed("ada")


def config(cluster, user):
    return {
        "current-context": "main",
        "contexts": [{"name": "main", "context": {"cluster": "one", "user": "me"}}],
        "clusters": [{"name": "one", "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
    }


def text(cluster, user=None):
    return yaml.safe_dump(config(cluster, {"token": "ada"} if user is None else user))


def as_user(user, **other_files):
    return lambda cluster: {"config": text(cluster, user), **other_files}


def plugin(status, before="", kind="ExecCredential", **fields):
    reply = json.dumps({"apiVersion": VERSION, "status": status} | ({"kind": kind} if kind else {}))
    args = ["-c", f'{before}\nprintf %s "$0"', reply]
    return {"exec": {"apiVersion": VERSION, "command": "sh", "args": args, **fields}}


def inline(pem):
    return base64.encodebytes(pem.encode()).decode()  # In lines, as `base64` prints it.


# Each case gives files by name. Those whose name ends in "config" are listed in $KUBECONFIG.
ORDINARY = {
    "YAML": lambda it: {"config": text(it)},
    "JSON": lambda it: {"config": json.dumps(config(it, {"token": "ada"}))},
    "saved on Windows": lambda it: {"config": text(it).replace("\n", "\r\n").encode("utf-8-sig")},
    "a token file": as_user({"tokenFile": "token"}, token="ada"),
    "a token file that is missing": as_user({"tokenFile": "absent", "token": "ada"}),
    "a plugin": as_user(plugin({"token": "ada"})),
    "a token before a plugin": as_user({"token": "ada", **plugin({"token": "bob"})}),
}
MISREAD_BY_THE_OFFICIAL_LOADER = {
    "UTF-16": lambda it: {"config": text(it).encode("utf-16")},
    "JSON with tabs": lambda it: {"config": json.dumps(config(it, {"token": "ada"}), indent="\t")},
    "a second document": lambda it: {"config": text(it) + "---\n"},
    "an empty file in the list": lambda it: {"a-config": "", "b-config": text(it)},
    "the first current-context wins": lambda it: {
        "a-config": text(it),
        "b-config": "current-context: other",
    },
    "a server without a scheme": lambda it: {
        "config": text(it | {"server": it["server"].removeprefix("https://")})
    },
    "false in quotes": lambda it: {"config": text(it | {"insecure-skip-tls-verify": "false"})},
    "a token file before a token": as_user({"tokenFile": "token", "token": "bob"}, token="ada"),
    "a token file that ends its line": as_user({"tokenFile": "token"}, token="\ufeffada\r\n"),
    "an empty token": as_user({"tokenFile": "token", "token": ""}, token="ada"),
    "a token before an auth-provider": as_user({"token": "ada", "auth-provider": {"name": "gcp"}}),
}
KEY_PAIR = {"clientCertificateData": ADA[0], "clientKeyData": ADA[1]}
CERTIFICATES = {
    "inline": as_user(
        {"client-certificate-data": inline(ADA[0]), "client-key-data": inline(ADA[1])}
    ),
    "beside the user's file": lambda it: {
        "a/config": yaml.safe_dump(
            {"users": config(it, {"client-certificate": "me", "client-key": "me"})["users"]}
        ),
        "a/me": "".join(ADA),
        "b/config": text(it, {"token": "bob"}),
    },
    "a certificate before a plugin": as_user(
        {"client-certificate": "me", "client-key": "me", **plugin({"token": "bob"}, "exit 1")},
        me="".join(ADA),
    ),
}
PLUGINS = {
    "a certificate and a token": as_user(plugin(KEY_PAIR | {"token": "bob"})),
    "a certificate and an empty token": as_user(plugin(KEY_PAIR | {"token": ""})),
    "no kind": as_user(plugin({"token": "ada"}, kind=None)),
    "nulls": as_user(plugin({"token": "ada", "expirationTimestamp": None}, env=None)),
    "an offset": as_user(
        plugin({"token": "ada", "expirationTimestamp": "2100-01-01T00:00:00.123456789+01:00"})
    ),
    "a variable without a value": as_user(
        plugin({"token": "ada"}, 'test "${EMPTY-unset}" = "" || exit 1', env=[{"name": "EMPTY"}])
    ),
    "a variable that a shell would drop": as_user(
        {
            "exec": {
                "apiVersion": VERSION,
                "command": "printenv",
                "args": ["a.b"],
                "env": [{"name": "a.b", "value": plugin({"token": "ada"})["exec"]["args"][-1]}],
            }
        }
    ),
    "the caller's directory": as_user(plugin({"token": "ada"}, "test -d files || exit 1")),
    "modules in that directory": as_user(
        plugin({"token": "ada"}), **{"../json.py": "exit(1)", "../signal.py": "exit(1)"}
    ),
    "no input": as_user(plugin({"token": "ada"}, "read line && exit 1")),
    "chatter that is not text": as_user(plugin({"token": "ada"}, r"printf '\377' >&2")),
    "an agent that stays": as_user(plugin({"token": "ada"}, "sleep 600 >&- & echo $! >agent")),
}
CASES = ORDINARY | MISREAD_BY_THE_OFFICIAL_LOADER | CERTIFICATES | PLUGINS


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(files):
        for name, content in files.items():
            path = tmp_path / "files" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        listed = [str(tmp_path / "files" / name) for name in files if name.endswith("config")]
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(listed))

    monkeypatch.chdir(tmp_path)
    yield install
    with suppress(FileNotFoundError):
        psutil.Process(int((tmp_path / "agent").read_text())).kill()


@pytest.mark.parametrize("name", CASES)
async def test_it_reads_as_it_did(tmp_path, install, name):
    async with open_who_am_i(tmp_path, [ADA[0]]) as server:
        install(CASES[name](server.cluster))
        async with open_client(None) as client:
            assert (await client.json("GET", "/"))["caller"] == "ada"


async def test_a_kubeconfig_can_be_a_pipe(tmp_path):
    """A shell's `<(command)` gives one. It can be read once, and only by this process."""
    async with open_who_am_i(tmp_path) as server:
        reader, writer = os.pipe()
        os.write(writer, text(server.cluster, plugin({"token": "ada"})).encode())
        os.close(writer)
        async with open_client(f"/dev/fd/{reader}") as client:
            assert (await client.json("GET", "/"))["caller"] == "ada"
        os.close(reader)


@pytest.mark.parametrize("name", ORDINARY | MISREAD_BY_THE_OFFICIAL_LOADER)
def test_what_the_official_loader_makes_of_it(install, name):
    """Once it reads all of these, it can take the place of our reader."""
    server = "https://127.0.0.1:1"
    install(CASES[name]({"server": server}))
    found = official_client.Configuration()
    with suppress(Exception):  # It raises whatever its parser or its own code does.
        official_config.load_kube_config(os.environ["KUBECONFIG"], None, found, False)
    reading = found.host, found.verify_ssl, found.api_key.get("BearerToken")
    assert (reading == (server, True, "Bearer ada")) == (name in ORDINARY)
