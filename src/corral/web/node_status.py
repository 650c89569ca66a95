"""Whether a node is alive, and whether its unused room is of use."""

from corral.model.nodes import Node

NOT_READY, UNKNOWN = "notReady", "unknown"

_TAINTS = {"node.kubernetes.io/not-ready": NOT_READY, "node.kubernetes.io/unreachable": UNKNOWN}


def fault_of(node: Node) -> str | None:
    """A node's condition changes first, and its taints follow."""
    if not node.ready:
        return UNKNOWN if node.ready is None else NOT_READY
    return next((_TAINTS[taint.key] for taint in node.taints if taint.key in _TAINTS), None)


def is_out_of_service(node: Node) -> bool:
    return node.cordoned or fault_of(node) is not None
