"""GPUs by model, however they were asked for."""

from collections.abc import Mapping

from corral.config.values import Options
from corral.model.quantity import GPU_MODEL, WHOLE_DEVICE, is_device
from corral.model.resources import Resources
from corral.model.values import FrozenMap

UNKNOWN_MODEL = "unknown"

_MODEL_LABELS = (
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
)


def with_model(charge: Resources, node_labels: Mapping[str, str], options: Options) -> Resources:
    """Give GPUs a model if the engine has not, so that a report's models add up to all GPUs."""
    # One GPU can be there under two names: its class, and the extended resource for that.
    counts = (
        amount if is_device(name) else amount * WHOLE_DEVICE
        for name, amount in charge.items()
        if name in options.gpu_resources or name.endswith("/gpu")
    )
    if not (gpus := max(counts, default=0)) or any(it.startswith(GPU_MODEL) for it in charge):
        return charge
    labels = (options.gpu_model_label, *_MODEL_LABELS)
    model = next(filter(None, map(node_labels.get, labels)), UNKNOWN_MODEL)
    return FrozenMap({**charge, GPU_MODEL + model: gpus})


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
