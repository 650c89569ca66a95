"""Kubernetes quantities, as exact integers.

A quantity is parsed to billionths, so that a pod's containers can be summed exactly, and is
then rounded up once: to thousandths for `cpu` and for devices, which can be shared, and to whole
units for everything else.
"""

import re
from decimal import Decimal
from functools import lru_cache

NANO = 10**9
MAX_AMOUNT = 2**63 - 1
DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"
GPU_MODEL = "gpu.corral.io/"
"""The prefixes of the resources that count devices by class, and GPUs by model."""
WHOLE_DEVICE = 1000

_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50, "Ei": 2**60}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_SIZES = (*_BINARY.items(), *((name, 10**power) for name, power in _DECIMAL.items() if power >= 0))
_QUANTITY = re.compile(
    r"([+-]?)(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?[0-9]+))?"
)
_MAX_LENGTH = 1000


class QuantityError(ValueError):
    """The text is not a Kubernetes quantity."""


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> int:
    """Return a quantity in billionths, rounded away from zero and capped at 2^63-1 units."""
    match = _QUANTITY.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if match is None:
        raise QuantityError(f"{text[:40]!r} is not a quantity")
    sign, whole, fraction, suffix, exponent = match.groups("")
    digits = int(whole + fraction) * _BINARY.get(suffix, 1)
    power = 9 - len(fraction) + (int(exponent) if exponent else _DECIMAL.get(suffix, 0))
    # Past these bounds the answer no longer changes, and 10**power could take for ever.
    power = max(-2 * _MAX_LENGTH, min(power, 30))
    nanos: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    nanos = min(nanos, MAX_AMOUNT * NANO)
    return -nanos if sign == "-" else nanos


@lru_cache(maxsize=1024)
def is_device(resource: str) -> bool:
    return resource.startswith((DEVICE_CLASS, GPU_MODEL))


def to_amount(resource: str, nanos: int) -> int:
    """Round billionths up to the unit in which `resource` is counted."""
    return -(-nanos // (10**6 if resource == "cpu" or is_device(resource) else NANO))


def format_amount(resource: str, amount: int) -> str:
    """Write an amount as a person would in a manifest. Parsing it gives the amount back."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if is_device(resource):
        return f"{Decimal(amount) / WHOLE_DEVICE:f}"
    if amount and (resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages")):
        spellings = (
            f"{amount // factor}{suffix}" for suffix, factor in _SIZES if amount % factor == 0
        )
        return min(spellings, key=len)
    return str(amount)
