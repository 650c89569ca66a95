"""GPUs that HAMi shares, in the terms of `devices.py`.

Each node has a pool of its own name. A card is a shareable device with three capacities, which
are in MiB, percent and pods, and not in billionths.
"""

from fractions import Fraction

from corral.model.devices import DeviceRequest
from corral.model.values import FrozenMap

DRIVER = "hami.io"
CLASS = " hami"
"""Stands for all cards. No DeviceClass can have this name."""
GPU = "nvidia.com/gpu"
MEMORY, CORES, SHARERS = "memory", "cores", "sharers"
TYPE, UUID = f"{DRIVER}/type", f"{DRIVER}/uuid"
"""A card's attributes."""


def share(
    name: str, count: int, *, memory: int = 0, percent: int | Fraction = 0, cores: int = 0
) -> DeviceRequest:
    """Return what one container asks of each of `count` cards."""
    amounts, percents = {CORES: cores}, {}
    if memory:
        amounts[MEMORY] = memory
    else:
        percents[MEMORY] = percent or 100
    if cores >= 100:
        percents[SHARERS] = 100
    else:
        amounts[SHARERS] = 1
    return DeviceRequest(
        name=name,
        device_class=CLASS,
        count=count,
        capacity=FrozenMap(amounts),
        percent=FrozenMap(percents),
    )
