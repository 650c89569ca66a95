"""Builds a workload's cluster once, as etcd data that each contender then gets a copy of."""

import asyncio
import hashlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
import uvloop

from benchmarks.cluster.shapes import NAMESPACE, Manifest, Workload
from corral.kube.client import Client, open_client
from corral.sandbox.control_plane import open_control_plane

NODES = "/api/v1/nodes"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
_DEVICES = "/apis/resource.k8s.io/v1"
CLAIMS = f"{_DEVICES}/namespaces/{NAMESPACE}/resourceclaims"
_WRITERS = 32


def saved_state(workload: Workload, directory: Path) -> Path:
    """Return the workload's saved cluster in `directory`, building it unless it is there."""
    contents = msgspec.json.encode(_collections(workload))
    state = directory / hashlib.sha256(contents).hexdigest()[:16]
    if not state.exists():
        with open_control_plane(controller_manager=False) as control_plane:
            uvloop.run(populate(control_plane.kubeconfig, workload))
            unfinished = state.with_name(control_plane.directory.name)
            control_plane.stop_and_save(unfinished)
            unfinished.rename(state)
    return state


async def populate(kubeconfig: Path, workload: Workload) -> None:
    async with open_client(kubeconfig, qps=0) as client:
        for path, manifests in _collections(workload).items():
            remaining = iter(manifests)
            async with asyncio.TaskGroup() as group:
                for _ in range(_WRITERS):
                    group.create_task(_create(client, path, remaining))


def _collections(workload: Workload) -> dict[str, list[Manifest]]:
    devices = {
        f"{_DEVICES}/deviceclasses": workload.device_classes,
        f"{_DEVICES}/resourceslices": workload.slices,
        CLAIMS: workload.claims,
    }
    return {
        **(devices if workload.claims else {}),
        "/apis/scheduling.k8s.io/v1/priorityclasses": workload.priority_classes,
        f"/api/v1/namespaces/{NAMESPACE}/configmaps": [workload.config_map()],
        NODES: workload.nodes,
        PODS: workload.running + workload.pending,
    }


async def _create(client: Client, path: str, manifests: Iterator[Manifest]) -> None:
    for manifest in manifests:
        await client.request("POST", path, body=manifest, params={"fieldValidation": "Ignore"})
