"""The resource maps of `queues.yaml`: quantities, the `cpu` alias, and comparisons.

To YuniKorn `cpu` and `vcore` are unrelated types, so it accepts a `cpu` maximum above a parent's
`vcore` maximum. Such a file must keep working. A `Written` map therefore keeps both names apart,
and adds the amount that Corral uses under `_CORES`. Sums and minima treat all three alike; an
excess is an error under a written name, and a warning under `_CORES` alone.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import TypeVar

from corral.config.document import TextMap, Weights
from corral.config.problems import Report, closest, quote, shorten
from corral.model.quantity import (
    MAX_AMOUNT,
    NANO,
    QuantityError,
    format_amount,
    is_device,
    parse_quantity,
    to_amount,
)
from corral.model.resources import Resources
from corral.model.values import EMPTY, FrozenMap

Written = Mapping[str, int]
N = TypeVar("N", int, float)

_CORES = "\0cores"
_CPU_NAMES = ("vcore", "cpu", _CORES)
_USUAL_TYPES = ("vcore", "cpu", "memory", "pods", "ephemeral-storage", "nvidia.com/gpu")
_OTHER_WORDS = {"gpu": "nvidia.com/gpu", "gpus": "nvidia.com/gpu", "mem": "memory", "ram": "memory"}
_SPACE_BEFORE_SUFFIX = re.compile(r"(?<=[0-9])\s+(?=[A-Za-z]+$)")
_YUNIKORN_QUANTITY = re.compile(r"[0-9]+\s*(?:[kMGTPE]|[KMGTPE]i|(m))?")
_NEAR_MISS = re.compile(r"([0-9][0-9_,.'\s]*?)\s*(?:([kmgtpe])(i?)b?|b|bytes|v?cores?|v?cpus?)?")


def read_amounts(quantities: TextMap, report: Report) -> Written:
    """Parse a resource map. An entry that does not parse is reported and left out."""
    if not quantities:
        return EMPTY
    amounts = {}
    for name, text in quantities.items():
        line = quantities.lines[name]
        if (amount := _read_amount(name, text.strip(), line, report)) is not None:
            amounts[name] = amount
        _check_type(name, quantities, report)
    if (cores := amounts.get("vcore", amounts.get("cpu"))) is not None:
        amounts[_CORES] = cores
    return amounts


def read_weights(weights: Weights, report: Report) -> FrozenMap[str, float]:
    for name in weights:
        _check_type(name, weights, report)
    return _under_kubernetes_names(weights)


def to_resources(amounts: Written) -> Resources:
    return _under_kubernetes_names(amounts) if amounts else EMPTY


def _under_kubernetes_names(written: Mapping[str, N]) -> FrozenMap[str, N]:
    renamed = {name: value for name, value in written.items() if name not in ("vcore", _CORES)}
    if "vcore" in written:
        renamed["cpu"] = written["vcore"]
    return FrozenMap(renamed)


def tightest(first: Written, second: Written) -> Written:
    if not first or not second:
        return first or second
    return {**first, **{name: min(cap, first.get(name, cap)) for name, cap in second.items()}}


def check_within(
    amounts: Written,
    bound: Written,
    report: Report,
    *,
    what: str,
    bound_is: str,
    line: int | TextMap,
    fatal: bool = True,
) -> None:
    """Report each type that both have and of which `amounts` has more.

    `line` may be the map from which `amounts` was read, to point at the very entry.
    """
    over = [name for name, amount in amounts.items() if amount > bound.get(name, amount)]
    for name in over:
        if name == _CORES and ("cpu" in over or "vcore" in over):
            continue
        shown = ("vcore" if "vcore" in amounts else "cpu") if name == _CORES else name
        unit = _unit(name)
        report.fault(
            fatal and name != _CORES,
            line if isinstance(line, int) else line.lines[shown],
            f"{what} {shorten(shown)} {format_amount(unit, amounts[name])} "
            f"is above {bound_is}, {format_amount(unit, bound[name])}",
        )


def _unit(name: str) -> str:
    return "cpu" if name in _CPU_NAMES else name


def _read_amount(name: str, text: str, line: int, report: Report) -> int | None:
    unit = _unit(name)
    compact = _SPACE_BEFORE_SUFFIX.sub("", text) if len(text) < 100 else text
    try:
        nanos = parse_quantity(compact)
    except QuantityError:
        fault = f"{quote(text)} is not a quantity" if text else "the quantity is missing"
        report.error(line, f"{shorten(name)}: {fault}", _likely_quantity(text, unit))
        return None
    amount = to_amount(unit, nanos)
    capped = nanos == MAX_AMOUNT * NANO and compact != str(MAX_AMOUNT)
    if nanos < 0 or capped or amount > MAX_AMOUNT:
        fault = "negative" if nanos < 0 else "too large for 64 bits"
        report.error(line, f"{shorten(name)}: {quote(text)} is {fault}")
        return None
    classic = _YUNIKORN_QUANTITY.fullmatch(text)
    if unit != "cpu" and not is_device(unit) and text.endswith("m"):
        message = f"{shorten(name)}: m means thousandths, so {quote(text)} counts as {amount}"
        report.warn(line, message, compact[:-1] + "Mi" if unit == "memory" else "")
    elif unit != "cpu" and not is_device(unit) and nanos % NANO and amount < 1000:
        report.warn(line, f"{shorten(name)}: {quote(text)} is rounded up to {amount}")
    elif not classic or (classic[1] and name != "vcore"):
        message = f"YuniKorn would refuse {quote(f'{name}: {text}')} and quantities like it"
        report.warn_once("quantities", line, message)
    return amount


def _likely_quantity(text: str, unit: str) -> str:
    match = _NEAR_MISS.fullmatch(text.lower()) if len(text) < 100 else None
    if match is None:
        return ""
    digits, prefix, binary = match.groups("")
    digits = re.sub(r"[_'\s]|,(?=[0-9]{3}(?![0-9]))", "", digits).replace(",", ".")
    stays_lower = not binary and (prefix == "k" or (prefix == "m" and unit == "cpu"))
    likely = digits + (prefix if stays_lower else prefix.upper()) + binary
    return likely if digits.count(".") <= 1 else ""


def _check_type(name: str, entries: TextMap | Weights, report: Report) -> None:
    line = entries.lines[name]
    if name == "cpu" and "vcore" in entries:
        report.warn(line, "cpu has no effect beside vcore, which names the same resource")
    elif name == "cpu":
        report.warn(line, "cpu counts as vcore; YuniKorn takes it for a type that no pod requests")
    elif name not in _USUAL_TYPES and report.takes_warnings and (meant := _likely_type(name)):
        report.warn(line, f"pods are unlikely to request the resource {quote(name)}", meant)


@lru_cache(maxsize=256)
def _likely_type(name: str) -> str:
    # Other vendors' devices and MIG profiles are spelt much like NVIDIA's plain one.
    cutoff = 0.92 if "/" in name else 0.8
    return _OTHER_WORDS.get(name.lower()) or closest(name, _USUAL_TYPES, cutoff)
