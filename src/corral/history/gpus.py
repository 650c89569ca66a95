"""GPUs by model, however they were asked for."""

from collections.abc import Mapping

from corral.model.quantity import GPU_MODEL, WHOLE_DEVICE, is_device
from corral.model.resources import Resources
from corral.model.values import FrozenMap

UNKNOWN_MODEL = "unknown"

_MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
)


def with_model(charge: Resources, node_labels: Mapping[str, str]) -> Resources:
    """Add the model of a device plugin's GPUs, which only their node's labels give."""
    gpus = sum(amount for name, amount in charge.items() if name.endswith("/gpu"))
    if not gpus or any(name.startswith(GPU_MODEL) for name in charge):
        return charge
    model = next(filter(None, map(node_labels.get, _MODEL_LABELS)), UNKNOWN_MODEL)
    return FrozenMap({**charge, GPU_MODEL + model: WHOLE_DEVICE * gpus})


def in_whole_devices(amounts: Mapping[str, float]) -> dict[str, float]:
    return {
        name: amount / WHOLE_DEVICE if is_device(name) else amount
        for name, amount in amounts.items()
    }


def by_model(amounts: Mapping[str, float]) -> dict[str, float]:
    """Return whole GPUs."""
    return {
        name.removeprefix(GPU_MODEL): amount / WHOLE_DEVICE
        for name, amount in amounts.items()
        if name.startswith(GPU_MODEL)
    }
