"""Durations in Go's syntax, such as `1m30s` or `0.5h`, as seconds."""

import re
from fractions import Fraction

_SECOND = 10**9
_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": _SECOND,
    "m": 60 * _SECOND,
    "h": 3600 * _SECOND,
}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})")
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_TERM.pattern})+)")
_MAX_LENGTH = 100


def parse_duration(text: str) -> float:
    """Return the seconds in `text`, which may be negative. Raises `ValueError`."""
    if len(text) > _MAX_LENGTH or not _DURATION.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a duration such as 30s, 1m30s or 2h")
    nanos = sum(int(Fraction(number) * _NANOSECONDS[unit]) for number, unit in _TERM.findall(text))
    if nanos >= 2**63:
        raise ValueError(f"{text!r} is longer than the longest duration, 292 years")
    return (-nanos if text.startswith("-") else nanos) / _SECOND


def parse_days(text: str) -> float:
    """Like `parse_duration`, but it may begin with days, as in `7d` or `1d12h`."""
    if found := re.fullmatch(r"([0-9]{1,5}(?:\.[0-9]{1,9})?)d([0-9].*)?", text):
        return float(found[1]) * 86400 + parse_duration(found[2] or "0")
    return parse_duration(text)


def format_duration(seconds: float) -> str:
    """Write a duration as Go prints it: `0s`, `250ms`, `1m30s`, `1h0m0s`."""
    nanos = round(abs(seconds) * _SECOND)
    if nanos == 0:
        return "0s"
    sign = "-" if seconds < 0 else ""
    if nanos < _SECOND:
        unit = next(u for u in ("ms", "\N{MICRO SIGN}s", "ns") if nanos >= _NANOSECONDS[u])
        return sign + _in_unit(nanos, unit)
    minutes, nanos = divmod(nanos, _NANOSECONDS["m"])
    hours, minutes = divmod(minutes, 60)
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return sign + larger + _in_unit(nanos, "s")


def _in_unit(nanos: int, unit: str) -> str:
    whole, rest = divmod(nanos, _NANOSECONDS[unit])
    digits = len(str(_NANOSECONDS[unit])) - 1
    return f"{whole}.{rest:0{digits}}".rstrip("0").rstrip(".") + unit
