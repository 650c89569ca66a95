"""What a new sandbox holds: a few nodes and one small Job."""

from corral.config.lifetimes import DURATION
from corral.kube.client import Client
from corral.sandbox.nodes import simulated_node

NAMESPACE = "default"

_NODE = {"cpu": "8", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "110"}
_ZONES = "abc"
_CONTAINER = {
    "name": "work",
    "image": "busybox",
    "resources": {"requests": {"cpu": "2", "memory": "4Gi"}},
}
_JOB = {
    "metadata": {"name": "example"},
    "spec": {
        "parallelism": 6,
        "completions": 6,
        "template": {
            "metadata": {
                "labels": {"yunikorn.apache.org/app-id": "example"},
                "annotations": {DURATION: "3s"},
            },
            "spec": {
                "schedulerName": "yunikorn",
                "restartPolicy": "Never",
                "containers": [_CONTAINER],
            },
        },
    },
}


async def add_nodes(client: Client, count: int) -> None:
    for index in range(count):
        labels = {"topology.kubernetes.io/zone": f"zone-{_ZONES[index % len(_ZONES)]}"}
        node = simulated_node(f"node-{index + 1}", _NODE, labels)
        await client.request("POST", "/api/v1/nodes", body=node)


async def submit_job(client: Client) -> None:
    await client.request("POST", f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs", body=_JOB)
