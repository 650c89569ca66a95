"""Installs the chart for one test, and runs its pods' commands as local processes.

The real kube-scheduler places the pods, and the simulated kubelets report them ready. `Release.run`
does what a container runtime would, with the pod's own arguments, variables and ServiceAccount.
"""

import asyncio
import base64
import json
import os
import random
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import aiohttp

from corral.sandbox.processes import open_process_group
from corral.web.address import Address
from tests.admission.installation import SERVICE, TRUST_CONTROLLERS, Installation
from tests.support.checkout import CHECKOUT
from tests.support.cluster import open_cluster
from tests.support.manifests import manifest, namespace, node
from tests.support.scheduler import Command
from tests.support.waiting import eventually

CHART = CHECKOUT / "deploy" / "chart"
SCHEDULER, ADMISSION = "yunikorn-scheduler", "yunikorn-admission-controller"
SYSTEM = {"pool": "system"}
BATCH = {"pool": "batch"}
QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - {name: owner, resources: {guaranteed: {vcore: 4}}, properties: {preemption.delay: 1s}}
          - {name: small, resources: {max: {vcore: 2}}}
          - {name: guest}
"""


@asynccontextmanager
async def open_release(control_plane, folder, *, labels=None):
    """Give a `Release` with nothing installed, the namespace `yunikorn`, and a node for it."""
    async with AsyncExitStack() as stack:
        cluster = await stack.enter_async_context(open_cluster(control_plane))
        release = Release(cluster, folder, stack)
        stack.push_async_callback(release.close)
        await cluster.create(namespace(release.namespace, labels=labels))
        await cluster.create(node("system", labels=SYSTEM))
        flags = (f"--kubeconfig={cluster.kubeconfig}", "--secure-port=0", "--leader-elect=false")
        group = stack.enter_context(open_process_group())
        group.start("kube-scheduler", [control_plane.kube_scheduler, *flags], {})
        yield release


async def run_script(plane, folder, script):
    """Run commands as the administrator, and return their output. All must succeed."""
    programs = (plane.helm, plane.kubectl, Path(sys.executable))
    path = os.pathsep.join([*(str(it.parent) for it in programs), os.environ["PATH"]])
    process = await asyncio.create_subprocess_exec(
        *("bash", "-e", "-o", "pipefail", "-c", script),
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=STDOUT,
        cwd=folder,
        env={
            "PATH": path,
            "HOME": str(folder),
            "KUBECONFIG": str(plane.kubeconfig),
            "PYTHONPATH": str(CHECKOUT / "src"),
        },
    )
    try:
        output = (await asyncio.wait_for(process.communicate(), 120))[0].decode()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    assert process.returncode == 0, f"{script}\n{output}"
    return output


class Release(Installation):
    """`cluster` works in the users' namespace, and `home` in Corral's."""

    def __init__(self, cluster, folder, stack):
        super().__init__(cluster)
        self.namespace = "yunikorn"
        self.home = type(cluster)(cluster.control_plane, cluster.client, self.namespace)
        self.folder = folder
        self._stack = stack

    def write_values(self, name, values):
        """Write a values file, with what the sandbox needs besides."""
        webhook = {"service": {"port": self.port}, "nodeSelector": SYSTEM}
        values = values | {
            "nodeSelector": SYSTEM,
            "admissionController": webhook | values.get("admissionController", {}),
            "yunikornDefaults": TRUST_CONTROLLERS | values.get("yunikornDefaults", {}),
        }
        (self.folder / name).write_text(json.dumps(values))

    async def install(self, values, chart=CHART, flags=""):
        """Install or upgrade."""
        self.write_values("values.json", values)
        await self.shell(f"helm -n yunikorn upgrade -i yunikorn '{chart}' -f values.json {flags}")
        if not self._servers and (
            service := await self.home.get(manifest("v1", "Service", SERVICE))
        ):
            await self.relay_for(service)

    async def shell(self, script):
        return await run_script(self.cluster.control_plane, self.folder, script)

    async def pods(self, component, count):
        """Wait until exactly so many of Corral's pods of a component exist, and run."""

        async def found():
            labels = f"component={component},app.kubernetes.io/name=corral"
            pods = await self.home.list("Pod", labels=labels)
            return [it["status"]["phase"] for it in pods] == ["Running"] * count and pods

        return await eventually(found, 60)

    async def run(self, pod):
        """Start a pod's container on a loopback address of its own, and return once it is ready."""
        [container] = pod["spec"]["containers"]
        assert "command" not in container
        host = "127.88.{}.{}".format(*random.SystemRandom().choices(range(1, 255), k=2))
        fields = {"metadata.namespace": self.namespace, "status.podIP": host}
        env = {
            it["name"]: it.get("value") or fields[it["valueFrom"]["fieldRef"]["fieldPath"]]
            for it in container["env"]
        }
        account = pod["spec"]["serviceAccountName"]
        assert await self.home.get(manifest("v1", "ServiceAccount", account))
        env["PYTHONPATH"] = str(CHECKOUT / "src")
        env["KUBECONFIG"] = str(self.cluster.control_plane.kubeconfig_for(account, self.namespace))
        arguments = [it.replace("=0.0.0.0:", f"={host}:") for it in container["args"]]
        assert f"--listen={host}:{container['ports'][0]['containerPort']}" in arguments
        for mount in container.get("volumeMounts", ()):
            copy = await self._mount(pod, mount["name"])
            arguments = [it.replace(f"={mount['mountPath']}/", f"={copy}/") for it in arguments]

        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "corral", *arguments),
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
            env=env,
        )
        running = Container(process, container, host)
        self._stack.push_async_callback(running.remove, asyncio.create_task(running.read()))
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            await eventually(lambda probe=probe: running.passes(probe), 60)
        if arguments[0] == "admission":
            self.backends.append(running.address)
        return running

    async def run_all(self, pods):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self.run(pod)) for pod in pods]
        return [task.result() for task in tasks]

    async def stop(self, container):
        """End a container as a kubelet would: first it leaves the Service."""
        with suppress(ValueError):
            self.backends.remove(container.address)
        container.process.terminate()
        assert await container.exit_status() == 0

    async def _mount(self, pod, name):
        [volume] = [it for it in pod["spec"]["volumes"] if it["name"] == name]
        secret = await self.home.get(manifest("v1", "Secret", volume["secret"]["secretName"]))
        copy = self.folder / pod["metadata"]["name"] / name
        copy.mkdir(parents=True)
        for key, content in secret["data"].items():
            (copy / key).write_bytes(base64.b64decode(content))
        return copy


class Container(Command):
    def __init__(self, process, spec, host):
        super().__init__(process)
        self._spec = spec
        [self._port] = spec["ports"]
        self.address = Address(host, self._port["containerPort"])

    async def get(self, path, token=None):
        """Return the status and the text. Like a kubelet, it checks no certificate."""
        scheme = self._spec["readinessProbe"]["httpGet"]["scheme"].lower()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with (
            aiohttp.ClientSession(headers=headers) as session,
            session.get(f"{scheme}://{self.address}{path}", ssl=False) as reply,
        ):
            return reply.status, await reply.text()

    async def passes(self, probe):
        assert self.process.returncode is None, self.output
        request = self._spec[probe]["httpGet"]
        assert request["port"] == self._port["name"]
        with suppress(aiohttp.ClientConnectionError):
            return (await self.get(request["path"]))[0] == 200
        return False

    async def remove(self, reading):
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()
        await reading
        print(self.output)  # Shown if the test fails.
