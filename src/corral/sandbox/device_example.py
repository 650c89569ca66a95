"""What `--devices` adds to a sandbox: GPUs of a made-up driver, a node of HAMi's, and two Jobs."""

import json
from typing import Any

from corral.config.lifetimes import DURATION
from corral.kube.client import Client
from corral.sandbox.example import NAMESPACE
from corral.sandbox.hami_plugin import REGISTER
from corral.sandbox.nodes import simulated_node

DRIVER = "gpu.example.com"
_CLASS = "gpu.nvidia.com"
"""By default, only this class counts in the quota of a GPU model."""
_MODEL_LABEL = "nvidia.com/gpu.product"
_MERGE = "application/merge-patch+json"
_API = "/apis/resource.k8s.io/v1"
_GPUS_PER_NODE = 4
_MODELS = (("NVIDIA-H100-80GB-HBM3", "80Gi"), ("NVIDIA-L4", "24Gi"))


async def add_devices(client: Client, nodes: int) -> None:
    """Give each of the example's nodes its GPUs, of the two models in turn."""
    selectors = [{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]
    await _create(client, f"{_API}/deviceclasses", _CLASS, {"selectors": selectors})
    for index in range(nodes):
        node, (model, memory) = f"node-{index + 1}", _MODELS[index % len(_MODELS)]
        gpu = {
            "attributes": {"model": {"string": model}},
            "capacity": {"memory": {"value": memory}},
        }
        spec = {
            "driver": DRIVER,
            "nodeName": node,
            "pool": {"name": node, "resourceSliceCount": 1},
            "devices": [{"name": f"gpu-{number}", **gpu} for number in range(_GPUS_PER_NODE)],
        }
        await _create(client, f"{_API}/resourceslices", f"{node}-gpus", spec)
        label = {"metadata": {"labels": {_MODEL_LABEL: model}}}
        await client.request("PATCH", f"/api/v1/nodes/{node}", body=label, content_type=_MERGE)

    card = {"count": 10, "devmem": 24576, "devcore": 100, "type": "NVIDIA-L4", "health": True}
    allocatable = {"cpu": "8", "memory": "32Gi", "pods": "110", "nvidia.com/gpu": "20"}
    shared = simulated_node("node-hami", allocatable, {_MODEL_LABEL: "NVIDIA-L4"})
    cards = [{"id": f"GPU-{number}", "index": number, **card} for number in range(2)]
    shared["metadata"]["annotations"] = {REGISTER: json.dumps(cards)}
    await client.request("POST", "/api/v1/nodes", body=shared)


async def submit_jobs(client: Client) -> None:
    large = f"device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('40Gi'))"
    wanted = {"deviceClassName": _CLASS, "selectors": [{"cel": {"expression": large}}]}
    template = {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": wanted}]}}}
    templates = f"{_API}/namespaces/{NAMESPACE}/resourceclaimtemplates"
    await _create(client, templates, "large-gpu", template)
    claims = [{"name": "gpu", "resourceClaimTemplateName": "large-gpu"}]
    await _submit(client, "train", 10, {"claims": [{"name": "gpu"}]}, resourceClaims=claims)
    third = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "8192", "nvidia.com/gpucores": "30"}
    await _submit(client, "serve", 4, {"limits": third})


async def _submit(client: Client, name: str, pods: int, resources: Any, **spec: Any) -> None:
    container = {"name": "work", "image": "busybox", "resources": resources}
    template = {
        "metadata": {
            "labels": {"yunikorn.apache.org/app-id": name},
            "annotations": {DURATION: "5m"},
        },
        "spec": {
            "schedulerName": "yunikorn",
            "restartPolicy": "Never",
            "containers": [container],
            **spec,
        },
    }
    job = {"parallelism": pods, "completions": pods, "template": template}
    await _create(client, f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs", name, job)


async def _create(client: Client, collection: str, name: str, spec: dict[str, Any]) -> None:
    await client.request("POST", collection, body={"metadata": {"name": name}, "spec": spec})
