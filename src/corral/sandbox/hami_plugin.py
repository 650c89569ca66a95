"""Plays HAMi's device plugin, which starts the pod that its node's lock names, and unlocks.

As a second opinion on the scheduler, it shares none of its code.
"""

from typing import Any

from corral.kube.client import Client
from corral.kube.errors import ApiError
from corral.sandbox.fit import Misfit

REGISTER = "hami.io/node-nvidia-register"
SHARES = ("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
_GPU = "nvidia.com/gpu"
_LOCK = "hami.io/mutex.lock"
_PHASE = "hami.io/bind-phase"
_TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
_MERGE = "application/merge-patch+json"


def manages(node: dict[str, Any]) -> bool:
    return REGISTER in node["metadata"].get("annotations", {})


async def allocate(client: Client, node: dict[str, Any], path: str, uid: str) -> Misfit | None:
    """Hand its cards to the pod at `path`, or say why that fails. It may be called again."""
    try:
        pod = await client.json("GET", path)
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    metadata, spec = pod["metadata"], pod["spec"]
    notes = metadata.get("annotations", {})
    containers = [*spec.get("initContainers", ()), *spec["containers"]]
    wanted = [int(it.get("resources", {}).get("requests", {}).get(_GPU, 0)) for it in containers]
    if not any(wanted) or metadata["uid"] != uid or metadata.get("deletionTimestamp"):
        return None
    lock = node["metadata"]["annotations"].get(_LOCK, "")
    is_named = lock.split(",")[1:] == [metadata["namespace"], metadata["name"]]
    if notes.get(_PHASE) != "success":
        given = [entry.count(":") for entry in notes.get(_TO_ALLOCATE, "").split(";")[:-1]]
        if not is_named or notes.get(_PHASE) != "allocating":
            return Misfit("UnexpectedAdmissionError", f"HAMi's lock is {lock!r}")
        if given not in (wanted, wanted[-len(spec["containers"]) :]):
            message = f"the containers need {wanted} cards, and are given {given}"
            return Misfit("UnexpectedAdmissionError", message)
        done = {"annotations": {_PHASE: "success", _TO_ALLOCATE: ";" * len(given)}}
        await client.request("PATCH", path, body={"metadata": done}, content_type=_MERGE)
    if is_named:
        version = node["metadata"]["resourceVersion"]
        unlocked = {"metadata": {"resourceVersion": version, "annotations": {_LOCK: None}}}
        node_path = f"/api/v1/nodes/{node['metadata']['name']}"
        await client.request("PATCH", node_path, body=unlocked, content_type=_MERGE)
    return None
