"""Finding and reading kubeconfigs."""

import os

import pytest

from corral.kube import kubeconfig
from corral.kube.client import open_client
from corral.kube.errors import CredentialsError
from corral.kube.kubeconfig import find_access
from tests.support.tls_server import kubeconfig_with

SAMPLE = """\
apiVersion: v1
kind: Config
preferences: {}
current-context: main
contexts:
- name: main
  context: {cluster: one, user: me}
clusters:
- name: one
  cluster:
    server: https://127.0.0.1:1
    extensions: null
users:
- name: me
  user:
    token: secret
"""
SERVER = {"server": "https://127.0.0.1:1"}


@pytest.fixture(autouse=True)
def no_cluster_of_the_users(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path / "account")


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def test_each_source_overrides_the_one_before(tmp_path, monkeypatch):
    with pytest.raises(CredentialsError, match=r"found no cluster: .* not a pod"):
        find_access(None)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "2")
    with pytest.raises(CredentialsError, match=r"found no cluster: .* pod has no token"):
        find_access(None)

    write(tmp_path / ".kube/config", SAMPLE)
    assert find_access(None).cluster.server == "https://127.0.0.1:1"

    token = write(tmp_path / "account/token", "secret")
    assert find_access(None).cluster.server == "https://[::1]:2"
    assert find_access(None).user.token_file == str(token)

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "listed"))
    with pytest.raises(CredentialsError, match=r"listed, which \$KUBECONFIG names"):
        find_access(None)
    write(tmp_path / "listed", SAMPLE.replace(":1", ":3"))
    assert find_access(None).cluster.server == "https://127.0.0.1:3"

    explicit = write(tmp_path / "explicit", SAMPLE.replace(":1", ":4"))
    assert find_access(explicit).cluster.server == "https://127.0.0.1:4"


def test_the_first_file_to_define_a_name_supplies_the_whole_entry(tmp_path, monkeypatch):
    user = "{tokenFile: token, client-key: /keys/me, exec: {command: bin/login, apiVersion: v1}}"
    paths = [
        tmp_path / "missing",
        write(tmp_path / "empty", ""),
        write(tmp_path / "a/config", f"users: [{{name: me, user: {user}}}]"),
        write(
            tmp_path / "b/config", SAMPLE.replace("extensions: null", "certificate-authority: c")
        ),
        write(tmp_path / "c/config", "current-context: other"),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)) + os.pathsep)
    access = find_access(None)
    assert access.cluster.certificate_authority == str(tmp_path / "b/c")
    assert (access.user.token, access.user.token_file) == ("", str(tmp_path / "a/token"))
    assert access.user.client_key == "/keys/me"
    assert access.user.exec.command == str(tmp_path / "a/bin/login")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    (tmp_path / "config").write_bytes(SAMPLE.replace("\n", "\r\n").encode(encoding))
    assert find_access(tmp_path / "config").user.token == "secret"


async def refusal(path):
    with pytest.raises(CredentialsError) as caught:
        async with open_client(path):
            pass
    message = str(caught.value)
    assert f"kubeconfig {path}" in message
    assert "\n" not in message
    assert "secret" not in message
    return message


async def test_a_file_that_cannot_be_read(tmp_path):
    assert "No such file" in await refusal(tmp_path / "missing")
    assert "Is a directory" in await refusal(tmp_path)
    (tmp_path / "binary").write_bytes(b"\x7fELF\x00\x80")
    assert "is not UTF-8 text" in await refusal(tmp_path / "binary")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "current-context is not set"),
        ("just words", "Expected `object`, got `str`"),
        ("&loop [*loop]", "is malformed"),
        (SAMPLE.replace("token: secret", "token: secret: x"), "line 16: invalid YAML"),
        (SAMPLE.replace("context: main", "context: other"), "context 'other' is not defined"),
        (SAMPLE.replace("cluster: one", "cluster: two"), "cluster 'two' is not defined"),
        (SAMPLE.replace("user: me", "user: you"), "user 'you' is not defined"),
        (SAMPLE.replace("token: secret", "token: [secret]"), "got `array` - at `$.token`"),
    ],
    ids=range(8),
)
async def test_a_malformed_file(tmp_path, text, cause):
    assert cause in await refusal(write(tmp_path / "config", text))


@pytest.mark.parametrize(
    ("cluster", "user", "cause"),
    [
        ({"server": None}, {}, "cluster 'one': server is not set"),
        ({"server": "https://localhost:port"}, {}, "server must be an http"),
        ({"proxy-url": "socks4://me:secret@localhost:1"}, {}, "proxy-url must be an http"),
        ({"certificate-authority": "absent"}, {}, "absent: No such file"),
        ({"certificate-authority-data": "-----BEGIN"}, {}, "authority-data is not base64"),
        ({"certificate-authority-data": "AAAA"}, {}, "holds no PEM certificate"),
        ({}, {"tokenFile": "absent"}, "user 'me': cannot read a token from"),
        ({}, {"tokenFile": "nul\0"}, "NUL character"),
        ({}, {"token": "secret\r\nX-Other: 1"}, "holds a control character"),
        ({}, {"client-certificate-data": "AAAA"}, "not a matching pair"),
        ({}, {"client-key-data": "A" * 400_000}, "not a matching pair"),
        ({}, {"auth-provider": {"name": "oidc"}}, "auth-provider and passwords are not supported"),
    ],
)
async def test_an_unusable_entry(tmp_path, cluster, user, cause):
    assert cause in await refusal(kubeconfig_with(tmp_path, SERVER | cluster, user))
