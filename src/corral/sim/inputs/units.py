"""Amounts of resources and lengths of time, with the unit in the cell or in the header."""

import re
from collections.abc import Mapping
from decimal import Decimal

from corral.config.problems import quote
from corral.model.quantity import MAX_AMOUNT, WHOLE_DEVICE, is_device
from corral.sim.inputs.numbers import NUMBER, CellError, Numerals
from corral.sim.inputs.problems import MAX_SECONDS

Units = Mapping[str, Decimal]


def _units(*entries: tuple[str, int | str]) -> Units:
    return {name: Decimal(size) for names, size in entries for name in names.split()}


SECONDS = _units(
    ("ms msec milliseconds", "0.001"),
    ("s sec secs second seconds", 1),
    ("m min mins minute minutes", 60),
    ("h hr hrs hour hours", 3600),
    ("d day days", 86400),
)
MILLICORES = _units(("m milli millis millicores", 1), ("core cores vcore vcores vcpu vcpus", 1000))
BYTES = _units(
    ("b bytes", 1),
    *((f"{p}i {p}ib", 1024**power) for power, p in enumerate("kmgtp", start=1)),
    *((f"{p} {p}b", 1000**power) for power, p in enumerate("kmgtp", start=1)),
)
COUNT = _units(("count units", 1))

_TERM = re.compile(rf"({NUMBER})\s*([A-Za-z]*)[\s,]*")
_CLOCK = re.compile(
    r"(?:([0-9]+)(?:-| days?,? ))?([0-9]+):([0-5][0-9])(?::([0-5][0-9](?:[.,][0-9]+)?))?"
)
_ISO_PERIOD = re.compile(r"P(?:([0-9]+)D)?(?:T(?=.)((?:[0-9.]+[HMS])+))?")
_SMALLEST_BARE_BYTES = 2**20
_LONGEST = 60


def units_of(resource: str) -> Units:
    if resource == "cpu":
        return MILLICORES
    is_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    return BYTES if is_bytes else COUNT


def read_amount(text: str, resource: str, unit: str, numerals: Numerals) -> Decimal:
    """Return an amount in the engine's unit, not yet rounded. `unit` is the header's, if any."""
    units = units_of(resource)
    found = _TERM.fullmatch(text) if len(text) < _LONGEST else None
    if found is None or (found[2] and found[2].lower() not in units):
        example = {"cpu": "2 or 500m"}.get(resource, "16Gi" if units is BYTES else "2")
        raise CellError(f"{quote(text)} is not an amount such as {example}")
    if units is BYTES and found[2] == "m":
        raise CellError(f"{quote(text)} is in thousandths of a byte: write Mi or M")
    number, unit = numerals.read(found[1]), found[2].lower() or unit
    if units is BYTES and not unit and 0 < number < _SMALLEST_BARE_BYTES:
        advice = f"write {found[1]}Gi or {found[1]}Mi, or put (GiB) or (MiB) in the header"
        raise CellError(f"{quote(text)} has no unit: {advice}")
    amount = number * (units[unit] if unit else 1000 if resource == "cpu" else 1)
    amount *= WHOLE_DEVICE if is_device(resource) else 1
    if not 0 <= amount <= MAX_AMOUNT:
        raise CellError(f"{quote(text)} is {'negative' if amount < 0 else 'too large'}")
    return amount


def read_percentage(text: str, numerals: Numerals) -> Decimal:
    """Return the share of one GPU that `25%` stands for."""
    number = text.removesuffix("%").strip()
    if not (number and 0 <= (share := numerals.read(number) / 100) <= 1):
        raise CellError(f"{quote(text)} is not a share of one GPU, from 0% to 100%")
    return share


def read_seconds(text: str, unit: str, numerals: Numerals, *, most: float = MAX_SECONDS) -> float:
    """Read `90`, `1.5 h`, `1h30m`, `1:30:00`, `2-12:00:00` or `PT90S`."""
    seconds = _seconds(text, unit, numerals) if len(text) < _LONGEST else None
    if seconds is None:
        raise CellError(f"{quote(text)} is not a length of time such as 90, 15m, 1h30m or 1:30:00")
    if not 0 <= seconds <= most:
        raise CellError(f"{quote(text)} is {'over 100 years' if seconds > 0 else 'negative'}")
    return seconds


def _seconds(text: str, unit: str, numerals: Numerals) -> float | None:
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = clock.groups()
        if seconds is None:
            raise CellError(f"{quote(text)} could be hours or minutes: write it as h:mm:ss")
        whole = (int(days or 0) * 24 + int(hours)) * 60 + int(minutes)
        return whole * 60 + float(seconds.replace(",", "."))
    if period := _ISO_PERIOD.fullmatch(text):
        text = f"{period[1] or 0}d{period[2] or ''}"
    terms = list(_TERM.finditer(text))
    if not terms or "".join(term[0] for term in terms) != text:
        return None
    total = Decimal(0)
    for term in terms:
        name = term[2].lower() or ((unit or "s") if len(terms) == 1 else "")
        if name not in SECONDS:
            return None
        total += numerals.read(term[1]) * SECONDS[name]
    return float(total)
