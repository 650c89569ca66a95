"""The kubelet of the pods that run commands: it starts, restarts and ends them."""

import asyncio
import ipaddress
import math
import os
import random
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import structlog

from corral.kube.client import Client
from corral.kube.errors import ApiError, KubeError
from corral.kube.informer import Deleted, Metadata, Undecodable
from corral.sandbox import pod_status
from corral.sandbox.hosted.container import Container
from corral.sandbox.hosted.spec import NODE, Deployment, deployment_of

# An address of its own lets a pod listen on the very port that is forwarded to it.
_ADDRESSES = ipaddress.ip_network("127.89.0.0/16")
_VARIABLE = re.compile(r"\$(?:\w+|\{\w+\}|\(\w+\))")  # As a shell or Kubernetes writes one.
_LEAST_GRACE = 2.0
_LONGEST_BACKOFF = 30.0
_RETRY_SECONDS = 0.5

log = structlog.get_logger()


class _Metadata(Metadata):
    labels: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it
    deletion_grace_period_seconds: int | None = None


class Manifest(msgspec.Struct):
    metadata: _Metadata
    spec: dict[str, Any]


@dataclass(eq=False, slots=True)
class HostedPod:
    manifest: Manifest
    deployment: Deployment | None
    address: str
    container: Container | None = None
    previous: Container | None = None
    deadline: float = math.inf
    """When it will be killed, once it has been deleted."""
    is_deleted: asyncio.Event = field(default_factory=asyncio.Event)
    has_ended: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def path(self) -> str:
        metadata = self.manifest.metadata
        return f"/api/v1/namespaces/{metadata.namespace}/pods/{metadata.name}"

    def end_within(self, seconds: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + max(seconds, _LEAST_GRACE))
        self.is_deleted.set()


class HostedPods:
    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        deployments: Sequence[Deployment],
        kubeconfig: Path,
    ) -> None:
        self._client = client
        self._tasks = tasks
        self._deployments = {(each.namespace, each.name): each for each in deployments}
        self._kubeconfig = kubeconfig
        self._pods: dict[str, HostedPod] = {}
        """By uid. One stays until its object is gone and its command has ended."""

    def find(self, namespace: str, name: str) -> HostedPod | None:
        for pod in reversed(self._pods.values()):
            if (pod.manifest.metadata.namespace, pod.manifest.metadata.name) == (namespace, name):
                return pod
        return None

    async def observe(self, changes: list[Manifest | Undecodable | Deleted]) -> None:
        for change in changes:
            if isinstance(change, Manifest):
                self._update(change)
            elif isinstance(change, Deleted) and (pod := self._pods.get(change.uid)):
                pod.end_within(0)
                self._tasks.create_task(self._forget(pod))

    def _update(self, manifest: Manifest) -> None:
        metadata = manifest.metadata
        pod = self._pods.get(metadata.uid)
        if pod is None:
            if (name := deployment_of(NODE, metadata.labels)) is None:
                return
            address = _ADDRESSES[random.SystemRandom().randrange(1, _ADDRESSES.num_addresses - 1)]
            deployment = self._deployments.get((metadata.namespace, name))
            pod = self._pods[metadata.uid] = HostedPod(manifest, deployment, str(address))
            self._tasks.create_task(self._tend(pod), name=f"kubelet of {metadata.name}")
        if metadata.deletion_grace_period_seconds is not None:
            pod.end_within(metadata.deletion_grace_period_seconds)

    async def _forget(self, pod: HostedPod) -> None:
        await pod.has_ended.wait()
        del self._pods[pod.manifest.metadata.uid]

    async def _tend(self, pod: HostedPod) -> None:
        if pod.deployment is None:
            cause = "the sandbox was given no --deployment of that namespace and name"
            await self._report(pod, pod_status.refused("NoCommand", cause))
            await pod.is_deleted.wait()
        else:
            # The command that it replaces may still hold a port or a lock.
            for other in list(self._pods.values()):
                if other is pod:
                    break
                if other.deployment is pod.deployment and other.is_deleted.is_set():
                    await other.has_ended.wait()
            await self._keep_running(pod, pod.deployment)
        pod.has_ended.set()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.manifest.metadata.uid}}
        await self._write("DELETE", pod.path, options)

    async def _keep_running(self, pod: HostedPod, deployment: Deployment) -> None:
        spec, variables = pod.manifest.spec, self._variables(pod)
        command = [_expand(word, variables) for word in deployment.command]
        # Inside a real pod, clients would prefer that cluster to the sandbox.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("KUBERNETES_SERVICE")}
        restarts, backoff = 0, 1.0
        while not pod.is_deleted.is_set():
            pod.previous, pod.container = pod.container, (container := Container())
            await self._report(pod, pod_status.started(spec, pod.address, restarts))
            await container.run(command, inherited | variables, lambda: pod.deadline)
            if pod.is_deleted.is_set():
                return
            assert container.exit_code is not None
            await self._report(pod, pod_status.crashed(spec, container.exit_code, restarts))
            if time.time() - container.started > _LONGEST_BACKOFF:
                backoff = 1.0
            with suppress(TimeoutError):
                await asyncio.wait_for(pod.is_deleted.wait(), backoff)
            restarts, backoff = restarts + 1, min(2 * backoff, _LONGEST_BACKOFF)

    def _variables(self, pod: HostedPod) -> dict[str, str]:
        return {
            "KUBECONFIG": str(self._kubeconfig),
            "NAMESPACE": pod.manifest.metadata.namespace,
            "POD_NAME": pod.manifest.metadata.name,
            "POD_IP": pod.address,
        }

    async def _report(self, pod: HostedPod, status: dict[str, Any]) -> None:
        patch = {"metadata": {"uid": pod.manifest.metadata.uid}, "status": status}
        await self._write("PATCH", f"{pod.path}/status", patch)

    async def _write(self, method: str, path: str, body: dict[str, Any]) -> None:
        """Try until the API server has answered. The pod may be gone, or be another by now."""
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        while True:
            try:
                await self._client.request(method, path, body=body, content_type=kind)
                return
            except KubeError as error:
                if isinstance(error, ApiError) and error.status in (404, 409, 422):
                    return
                log.warning("the sandbox's kubelet will retry", pod=path, cause=str(error))
                await asyncio.sleep(_RETRY_SECONDS)


def _expand(word: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[0].strip("$({})"), found[0]), word)
