"""YuniKorn's names and units, for values on their way out."""

from corral.model.quantity import WHOLE_DEVICE, is_device
from corral.model.resources import Amounts

PARTITION = "default"


def resource_name(name: str) -> str:
    return "vcore" if name == "cpu" else name


def resources(amounts: Amounts) -> dict[str, int]:
    """Return a copy in which `cpu` is `vcore`, and a part of a device counts as a whole one."""
    named = {
        name: -(-amount // WHOLE_DEVICE) if is_device(name) else amount
        for name, amount in amounts.items()
    }
    if "cpu" in named:
        named["vcore"] = named.pop("cpu")
    return named


def percentages(part: Amounts, whole: Amounts) -> dict[str, int]:
    """For the resources in both, rounded down."""
    return {
        resource_name(name): 100 * amount // whole[name] if whole[name] else 100
        for name, amount in part.items()
        if name in whole
    }


def nanoseconds(seconds: float) -> int:
    """A float holds Unix time only to about a microsecond."""
    return round(seconds * 1e6) * 1000


def milliseconds(seconds: float) -> int:
    return round(seconds * 1e6) // 1000
