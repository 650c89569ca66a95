"""Commands as the pods of Deployments, through the real API server and kubectl."""

import asyncio
import random
import re
import shlex
import sys
from contextlib import asynccontextmanager
from subprocess import PIPE, STDOUT

import psutil
import pytest

from corral.sandbox.errors import SandboxError
from corral.sandbox.hosted.host import open_deployments
from corral.sandbox.hosted.spec import NODE, parse_deployments
from tests.support import manifests
from tests.support.cluster import open_cluster
from tests.support.waiting import eventually

ECHO = """
import os, signal, socket, sys, threading
def echo(peer):
    with peer:
        while data := peer.recv(65536):
            peer.sendall(data)
signal.signal(signal.SIGTERM, lambda *_: sys.exit("asked to end"))
server = socket.create_server((sys.argv[1], 7000))
print("pid", os.getpid(), "of", os.environ["POD_NAME"], "\\nlistening", flush=True)
while True:
    threading.Thread(target=echo, args=[server.accept()[0]], daemon=True).start()
"""
SERVER = shlex.join([sys.executable, "-c", ECHO, "$(POD_IP)"])


class Hosted:
    def __init__(self, cluster):
        self.cluster = cluster

    @asynccontextmanager
    async def running(self, line, **environment):
        plane = self.cluster.control_plane
        process = await asyncio.create_subprocess_exec(
            *(plane.kubectl, "-n", self.cluster.namespace, *line.split()),
            stdout=PIPE,
            stderr=STDOUT,
            env={"KUBECONFIG": str(plane.kubeconfig), "HOME": str(plane.directory), **environment},
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()

    async def kubectl(self, line):
        async with self.running(line) as process:
            return (await process.communicate())[0].decode()

    async def listening(self):
        """Wait for the Deployment's only pod to listen, and give its name and process."""

        async def found():
            text = await self.kubectl("logs deployment/web -c main")
            return re.fullmatch(r"pid (\d+) of (\S+) \nlistening\n", text)

        pid, name = (await eventually(found)).groups()
        return name, psutil.Process(int(pid))


@asynccontextmanager
async def hosting(control_plane, command):
    async with open_cluster(control_plane) as cluster:
        deployments = parse_deployments([f"{cluster.namespace}/web:main={command}"])
        async with open_deployments(cluster.client, control_plane, deployments):
            yield Hosted(cluster)


async def echoed(port, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(data)
    writer.write_eof()
    reply = await reader.read()
    writer.close()
    return reply


async def local_port(forwarder):
    return int(re.search(rb"127.0.0.1:(\d+)", await forwarder.stdout.readline())[1])


async def test_ports_are_forwarded_and_a_deleted_pod_is_replaced(control_plane):
    async with hosting(control_plane, SERVER) as hosted:
        name, process = await hosted.listening()
        line = f"port-forward --address=127.0.0.1 {name} :7000"
        for tunnel in ("true", "false"):
            async with hosted.running(line, KUBECTL_PORT_FORWARD_WEBSOCKETS=tunnel) as forwarder:
                port = await local_port(forwarder)
                sent = [random.Random(size).randbytes(size) for size in (1, 1000, 3_000_000)]
                assert await asyncio.gather(*(echoed(port, data) for data in sent)) == sent

        async with hosted.running(f"logs -f --tail=1 {name}") as follower:
            assert await follower.stdout.readline() == b"listening\n"
            await hosted.kubectl(f"delete pod {name}")
            assert await follower.stdout.read() == b"asked to end\n"
        assert not process.is_running()
        second_name, second = await hosted.listening()
        assert second_name != name
    assert not second.is_running()


async def test_a_command_that_ends_is_run_again_and_leaves_its_log(control_plane, tmp_path):
    script = f"test -e {tmp_path}/ran || {{ touch {tmp_path}/ran; printf broken; exit 3; }}"
    command = shlex.join(["sh", "-c", f"{script}; exec {SERVER}"])
    async with hosting(control_plane, command) as hosted:
        name, _ = await hosted.listening()
        [pod] = await hosted.cluster.list("Pod")
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 1
        assert await hosted.kubectl(f"logs {name} --previous") == "broken\n"
        assert await hosted.kubectl(f"logs {name} --limit-bytes=3") == "pid"
        assert await hosted.kubectl(f"logs {name} --since-time=2999-01-01T00:00:00Z") == ""
        stamped = await hosted.kubectl(f"logs {name} --timestamps --tail=1 --since=1h")
        assert re.fullmatch(r"[-\d]{10}T[:\d]{8}\.\d{9}Z listening\n", stamped)


async def test_only_the_given_command_runs_and_it_is_killed_if_it_lingers(control_plane):
    command = """sh -c 'trap "" TERM; sleep 600 & echo pid $! of $POD_NAME \\\\nlistening; wait'"""
    async with hosting(control_plane, command) as hosted:
        name, child = await hosted.listening()
        labels = {"corral.io/sandbox-deployment": "other"}
        stranger = await hosted.cluster.create(manifests.pod("other", nodeName=NODE, labels=labels))
        assert (await hosted.cluster.phase(stranger, "Failed"))["status"]["reason"] == "NoCommand"
        assert "has not started" in await hosted.kubectl("logs other")

        await hosted.kubectl(f"delete pod {name} --force")
        await hosted.listening()
        assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


def test_two_deployments_cannot_share_a_name():
    with pytest.raises(SandboxError, match="--deployment default/web is given twice"):
        parse_deployments(["web=sleep 1", "default/web:main=sleep 2"])
