import http.client
import json
import os
import ssl
import subprocess
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from corral.kube.client import open_client
from corral.sandbox.control_plane import open_control_plane
from corral.sandbox.errors import SandboxError
from corral.sandbox.programs import Programs


def kubectl(control_plane, *arguments, kubeconfig=None):
    command = [
        control_plane.kubectl,
        f"--kubeconfig={kubeconfig or control_plane.kubeconfig}",
        f"--cache-dir={control_plane.directory / 'kubectl'}",
        *arguments,
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def status_of(control_plane, path, timeout=30):
    tls = ssl.create_default_context(cafile=control_plane.ca_file)
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    address = control_plane.server.removeprefix("https://")
    with closing(http.client.HTTPSConnection(address, context=tls, timeout=timeout)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {control_plane.token}"})
        return connection.getresponse().status


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_everything_listens_on_loopback(control_plane):
    listening = [
        connection.laddr.ip
        for child in psutil.Process().children()
        if child.name().startswith(("etcd", "kube-"))
        for connection in child.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert listening == ["127.0.0.1"] * 3


def test_the_other_programs_are_at_hand(control_plane):
    assert os.access(control_plane.helm, os.X_OK)
    scheduler = subprocess.check_output([control_plane.kube_scheduler, "--version"], text=True)
    assert f"v{Programs().release}" in scheduler


@pytest.mark.parametrize("start", [{}, {"resourceVersion": "0"}], ids=["from now", "from any"])
async def test_a_watch_with_bookmarks_needs_no_list_first(control_plane, start):
    """Spark's and Flink's client watches in this way."""
    query = {"watch": "true", "allowWatchBookmarks": "true", **start}
    async with (
        open_client(control_plane.kubeconfig) as client,
        client.stream("/api/v1/namespaces", params=query, timeout=30) as batches,
    ):
        first = json.loads((await anext(batches))[0])
    assert (first["type"], first["object"]["kind"]) == ("ADDED", "Namespace")


def test_a_service_account_has_no_rights_of_its_own(control_plane):
    control_plane.kubeconfig_for("visitor")
    result = kubectl(
        control_plane, "get", "nodes", kubeconfig=control_plane.kubeconfig_for("visitor")
    )
    assert 'User "system:serviceaccount:default:visitor" cannot list' in result.stderr


def test_a_service_account_needs_its_namespace(control_plane):
    with pytest.raises(SandboxError, match=r"404.*nowhere"):
        control_plane.kubeconfig_for("visitor", "nowhere")


def test_the_api_server_comes_back_with_its_state(control_plane):
    control_plane.service_account_token("survivor")
    with control_plane.api_server_down(), pytest.raises(ConnectionRefusedError):
        status_of(control_plane, "/readyz")
    assert status_of(control_plane, "/api/v1/namespaces/default/serviceaccounts/survivor") == 200


def test_compaction_forgets_earlier_versions_and_can_be_repeated(control_plane):
    def create(name):
        created = kubectl(control_plane, "create", "configmap", name, "--output=json")
        return int(json.loads(created.stdout)["metadata"]["resourceVersion"])

    def status_at(version):
        exactly = f"resourceVersion={version}&resourceVersionMatch=Exact"
        return status_of(control_plane, f"/api/v1/configmaps?{exactly}")

    older, newer = create("older"), create("newer")
    control_plane.restart_api_server()  # Its cache would answer in etcd's place.
    assert status_at(older) == 200
    control_plane.compact(newer)
    control_plane.compact(newer)
    assert (status_at(older), status_at(newer)) == (410, 200)
    with pytest.raises(SandboxError, match="future revision"):
        control_plane.compact(newer + 10**6)


def test_a_frozen_api_server_answers_nothing(control_plane):
    with control_plane.api_server_frozen(), pytest.raises(TimeoutError):
        status_of(control_plane, "/version", timeout=0.3)
    assert status_of(control_plane, "/version") == 200


@pytest.mark.parametrize(
    ("program", "behaviour", "timeout", "outcome"),
    [
        ("kube-apiserver", "exit 2", 120, "exited with status 2"),
        ("etcd", "exec sleep 600", 1, "was not ready after 1 s"),
    ],
)
def test_a_failed_start_explains_and_leaves_nothing(tmp_path, program, behaviour, timeout, outcome):
    broken = script(tmp_path / "broken", f"pwd; {behaviour}")
    before = psutil.Process().children()
    with (
        pytest.raises(SandboxError, match=f"{program} {outcome}. Its log ends:") as caught,
        open_control_plane(Programs(named={program: broken}), ready_timeout=timeout),
    ):
        pass
    directory = Path(str(caught.value).split()[-1])
    assert directory.name.startswith("corral-sandbox-")
    assert not directory.exists()
    assert psutil.Process().children() == before
