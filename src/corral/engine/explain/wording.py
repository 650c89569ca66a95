"""Figures and lists as people say them."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from corral.model.quantity import format_amount
from corral.model.resources import Amounts

TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))

_SINGULAR = {"go": "goes", "have": "has", "are": "is", "were": "was", "do": "does"}
_LAST_MOMENT = 253402300799  # The end of the year 9999.
_INVARIABLE = ("would", "cannot")
_BYTES = (("Pi", 2**50), ("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20))
_IN_BYTES = ("memory", "ephemeral-storage", "hugepages")
_COUNTED = ("pods", "applications")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def singular(predicate: str) -> str:
    """Turn what filters say of several nodes, "have ...", into what one node "has ..."."""
    verb, _, rest = predicate.partition(" ")
    return predicate if verb in _INVARIABLE else f"{_SINGULAR.get(verb, f'{verb}s')} {rest}"


def nodes_that(number: int, predicate: str) -> str:
    return f"{counted(number, 'node')} {singular(predicate) if number == 1 else predicate}"


def amount(resource: str, value: int) -> str:
    """Like a manifest's quantity, but a sum that is no round figure is rounded."""
    text = format_amount(resource, value)
    if resource == "cpu":
        return f"{value / 1000:.3f}".rstrip("0") if value > 1000 and value % 1000 else text
    if len(text) > 6 and resource.startswith(_IN_BYTES):
        for suffix, size in _BYTES:
            if value >= size:
                return f"{value / size:.1f}{suffix}"
    return text


def amounts(figures: Amounts) -> str:
    """For a table, as in `cpu 4, memory 8Gi`."""
    return (
        ", ".join(f"{name} {amount(name, figures[name])}" for name in _named(figures)) or "nothing"
    )


def quantity(resource: str, value: int) -> str:
    """For a sentence, as in `4 CPUs`, `8Gi of memory` or `2 nvidia.com/gpu`."""
    text = amount(resource, value)
    if resource == "cpu":
        return f"{text} CPU" if 0 < value <= 1000 else f"{text} CPUs"
    if resource in _COUNTED:
        return counted(value, resource.removesuffix("s"))
    return f"{text} of {resource}" if resource.startswith(_IN_BYTES) else f"{text} {resource}"


def quantities(figures: Amounts) -> str:
    return listing([quantity(name, figures[name]) for name in _named(figures)]) or "nothing"


def averages(means: Mapping[str, float]) -> str:
    """Like `quantities`, but what comes only whole can be a fraction, as in `0.25 amd.com/gpu`."""
    parts = []
    for name in _named(means):
        is_whole = format_amount(name, 1) == "1" and not name.startswith(_IN_BYTES)
        if is_whole and means[name] < 10:
            parts += [f"{mean:g} {name}"] if (mean := round(means[name], 2)) else []
        elif rounded := round(means[name]):
            parts.append(quantity(name, rounded))
    return listing(parts) or ("almost nothing" if any(means.values()) else "nothing")


def _named(figures: Mapping[str, float]) -> list[str]:
    """Leave out `pods`, of which every pod asks one, unless there is nothing else."""
    return sorted(figures.keys() - {"pods"} or figures)


def listing(items: Sequence[str], of: int = 0, word: str = "and") -> str:
    """Join items, which may be only the first few `of` more."""
    parts = [*items, f"{of - len(items):,} more"] if of > len(items) else items
    return f" {word} ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def duration(seconds: float) -> str:
    """The two largest units, as in `3m20s`."""
    left = max(0, round(seconds))
    parts: list[str] = []
    for unit, size in TIME_UNITS:
        number, left = divmod(left, size)
        if number or parts:
            parts.append(f"{number}{unit}" if number else "")
    return "".join(parts[:2]) or "0s"


def moment(time: float) -> str:
    return datetime.fromtimestamp(min(time, _LAST_MOMENT), UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."
