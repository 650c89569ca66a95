"""Node objects with no machine behind them."""

from collections.abc import Mapping
from typing import Any


def simulated_node(
    name: str, allocatable: Mapping[str, str], labels: Mapping[str, str]
) -> dict[str, Any]:
    """Return the manifest of a ready node. The API server keeps a new node's status."""
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **labels},
        },
        "status": {
            "capacity": dict(allocatable),
            "allocatable": dict(allocatable),
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }
