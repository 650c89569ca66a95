"""Plays the kubelet of every node, without running anything.

One informer follows all bound pods. Each pod has a task that compares the pod's latest version
with what a kubelet would have made of it, and takes the next step. Status writes carry that
version, so they never undo somebody else's.

A new pod is judged against the pods that held room on its node when its binding arrived, not when
its task runs. So a scheduler that overcommits a node for only a moment is still caught.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import structlog

from corral.config.lifetimes import ADVICE, DURATION, TERMINATION_DELAY, parse_lifetime
from corral.kube.client import Client
from corral.kube.errors import ApiError, KubeError
from corral.kube.informer import Deleted, Informer, Metadata, Undecodable
from corral.sandbox import hami_plugin, pod_status
from corral.sandbox.fit import Demand, Misfit, demand_of, find_misfit
from corral.sandbox.hosted.spec import deployment_of
from corral.sandbox.tasks import open_tasks

_RETRY_SECONDS = 0.5
_PLENTY = "1E"
_PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"
_STRATEGIC_MERGE = "application/strategic-merge-patch+json"

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Rejection:
    """A pod that was bound to a node with no room for it."""

    pod: str
    node: str
    reason: str
    message: str


class _Metadata(Metadata):
    annotations: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it
    labels: dict[str, str] = {}  # noqa: RUF012
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None


class _Manifest(msgspec.Struct):
    metadata: _Metadata
    spec: dict[str, Any]
    status: dict[str, Any]

    @property
    def ended(self) -> bool:
        return self.status.get("phase") in ("Succeeded", "Failed")


@dataclass(eq=False, slots=True)
class _Pod:
    latest: _Manifest
    first_version: str
    neighbours: list[tuple["_Pod", Demand]]
    """Who held room on the node when this pod arrived. Emptied once it is judged."""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    demand: Demand = field(init=False)
    judged: bool = False
    misfit: Misfit | None = None
    gone: bool = False
    running_since: float | None = None
    terminating_since: float | None = None

    @property
    def node(self) -> str:
        return str(self.latest.spec["nodeName"])

    @property
    def path(self) -> str:
        metadata = self.latest.metadata
        return f"/api/v1/namespaces/{metadata.namespace}/pods/{metadata.name}"


class Kubelets:
    """The kubelets of a cluster. `open_kubelets` runs them."""

    def __init__(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        self.rejections: list[Rejection] = []
        self._client = client
        self._tasks = tasks
        self._pods: dict[str, _Pod] = {}
        self._holding_room: dict[str, set[_Pod]] = defaultdict(set)
        self._admission: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def _observe(self, changes: list[_Manifest | Undecodable | Deleted]) -> None:
        for change in changes:
            if isinstance(change, _Manifest):
                if not deployment_of(change.spec["nodeName"], change.metadata.labels):
                    self._update(change)
            elif isinstance(change, Deleted) and (pod := self._pods.pop(change.uid, None)):
                self._holding_room[pod.node].discard(pod)
                pod.gone = True
                pod.changed.set()

    def _update(self, manifest: _Manifest) -> None:
        metadata = manifest.metadata
        holders = self._holding_room[manifest.spec["nodeName"]]
        pod = self._pods.get(metadata.uid)
        if pod is None:
            pod = _Pod(manifest, metadata.resource_version, [(it, it.demand) for it in holders])
            self._pods[metadata.uid] = pod
            self._tasks.create_task(self._tend(pod), name=f"kubelet of {metadata.name}")
        pod.latest, pod.demand = manifest, demand_of(manifest.spec)
        pod.changed.set()
        if manifest.ended:
            holders.discard(pod)
        else:
            holders.add(pod)

    async def _tend(self, pod: _Pod) -> None:
        # A pod that has already gone is judged all the same.
        while not (pod.gone and pod.judged):
            pod.changed.clear()
            try:
                await self._judge(pod)
                rest = 0 if pod.gone else await self._step(pod)
            except KubeError as error:
                # Routine: the pod has changed or gone, or its node does not exist yet.
                if not (isinstance(error, ApiError) and error.status in (404, 409)):
                    log.warning("a simulated kubelet will retry", pod=pod.path, cause=str(error))
                if pod.gone:
                    return
                rest = _RETRY_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(None if rest == math.inf else rest):
                    await pod.changed.wait()

    async def _judge(self, pod: _Pod) -> None:
        if pod.judged:
            return
        if pod.latest.status.get("phase") == "Pending":
            # In order of arrival, since a rejected pod takes no room from the next.
            async with self._admission[pod.node]:
                pod.misfit = await self._find_misfit(pod)
        if pod.misfit:
            name = f"{pod.latest.metadata.namespace}/{pod.latest.metadata.name}"
            self.rejections.append(Rejection(name, pod.node, pod.misfit.reason, pod.misfit.message))
        pod.judged, pod.neighbours = True, []

    async def _find_misfit(self, pod: _Pod) -> Misfit | None:
        node = await self._client.json("GET", f"/api/v1/nodes/{pod.node}")
        allocatable = dict.fromkeys(_supplied_otherwise(pod.latest, node), _PLENTY) | {
            name: amount
            for name, amount in node["status"].get("allocatable", {}).items()
            if amount != "0"
        }
        if misfit := await self._find_shortage(pod, allocatable):
            return misfit
        if hami_plugin.manages(node):
            return await hami_plugin.allocate(self._client, node, pod.path, pod.latest.metadata.uid)
        return None

    async def _find_shortage(self, pod: _Pod, allocatable: dict[str, str]) -> Misfit | None:
        demands = {it.latest.metadata.uid: demand for it, demand in pod.neighbours if not it.misfit}
        if find_misfit(pod.demand, demands.values(), allocatable) is None:
            return None
        # After a broken watch, a pod's arrival can be told before a neighbour's departure.
        present = await self._holding_room_at_arrival(pod)
        return find_misfit(
            pod.demand, map(demands.__getitem__, present & set(demands)), allocatable
        )

    async def _holding_room_at_arrival(self, pod: _Pod) -> set[str]:
        holding = f"spec.nodeName={pod.node},status.phase!=Succeeded,status.phase!=Failed"
        now = {"fieldSelector": holding}
        then = {**now, "resourceVersion": pod.first_version, "resourceVersionMatch": "Exact"}
        try:
            reply = await self._client.json("GET", "/api/v1/pods", params=then)
        except ApiError as error:
            if error.status != 410:
                raise
            reply = await self._client.json("GET", "/api/v1/pods", params=now)
        return {item["metadata"]["uid"] for item in reply["items"]}

    async def _step(self, pod: _Pod) -> float:
        """Write at most once. Return how long to rest if the pod does not change."""
        manifest, now = pod.latest, time.monotonic()
        metadata = manifest.metadata
        if manifest.ended:
            if metadata.deletion_grace_period_seconds:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata.uid}}
                await self._client.request("DELETE", pod.path, body=options)
            return math.inf
        if pod.misfit:
            return await self._write(pod, pod_status.refused(pod.misfit.reason, pod.misfit.message))
        try:
            duration = _seconds(metadata, DURATION, "never")
            delay = _seconds(metadata, TERMINATION_DELAY, "0")
        except ValueError as error:
            return await self._write(pod, pod_status.refused("InvalidAnnotation", str(error)))

        if metadata.deletion_timestamp:
            pod.terminating_since = pod.terminating_since or now
            due, exit_code = pod.terminating_since + delay, pod_status.TERMINATED
        elif manifest.status.get("phase") == "Running":
            pod.running_since = pod.running_since or now
            due, exit_code = pod.running_since + duration, 0
        else:
            return await self._write(pod, pod_status.running(manifest.spec))
        if now < due:
            return due - now
        return await self._write(pod, pod_status.exited(manifest.spec, exit_code))

    async def _write(self, pod: _Pod, status: dict[str, Any]) -> float:
        version = {"resourceVersion": pod.latest.metadata.resource_version}
        await self._client.request(
            "PATCH",
            f"{pod.path}/status",
            body={"metadata": version, "status": status},
            content_type=_STRATEGIC_MERGE,
        )
        return math.inf


@asynccontextmanager
async def open_kubelets(client: Client) -> AsyncIterator[Kubelets]:
    """Act as every node's kubelet until the block exits. No task outlives it."""
    async with open_tasks() as tasks:
        kubelets = Kubelets(client, tasks)
        informer = Informer(
            client, "/api/v1/pods", _Manifest, kubelets._observe, field_selector="spec.nodeName!="
        )
        tasks.create_task(informer.run(), name="kubelets")
        await informer.synced.wait()
        yield kubelets


def _supplied_otherwise(pod: _Manifest, node: dict[str, Any]) -> list[str]:
    """Name the resources that a node need not advertise, as a claim or HAMi stands for them.

    A real kubelet overlooks every extended resource that its node lacks. So it does here for a
    placeholder, which holds devices without a claim.
    """
    mappings = pod.status.get("extendedResourceClaimStatus", {}).get("requestMappings", ())
    names = [each["resourceName"] for each in mappings]
    if pod.metadata.annotations.get(_PLACEHOLDER) == "true":
        names += (
            it for it in demand_of(pod.spec).amounts if "/" in it and "kubernetes.io/" not in it
        )
    return [*names, *(hami_plugin.SHARES if hami_plugin.manages(node) else ())]


def _seconds(metadata: _Metadata, annotation: str, default: str) -> float:
    text = metadata.annotations.get(annotation, default).strip()
    if (seconds := parse_lifetime(text)) is None:
        raise ValueError(f"{annotation} is {text[:40]!r}: {ADVICE}")
    return seconds
