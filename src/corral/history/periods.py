"""Lengths of time and moments, as people write them in `--since` and `--history-retention`."""

import re
from contextlib import suppress
from datetime import UTC, datetime

HOUR, DAY = 3600, 86400
DEFAULT_RETENTION = "400d"

_UNITS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_TERM = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([smhdw]) ?")
_UNIX_TIME = re.compile(r"0|[0-9]{6,11}(\.[0-9]{1,9})?")
_MONTH = re.compile(r"[0-9]{4}-[0-9]{2}")


def parse_span(text: str) -> float | None:
    """Return the seconds in `30d` or `1h30m`. A capital M is refused: it may mean months."""
    text = text.strip()
    if "M" in text or len(text) > 60 or not re.fullmatch(f"(?:{_TERM.pattern})+", text.lower()):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(text.lower()))


def parse_retention(text: str) -> float:
    seconds = parse_span(text)
    if seconds is None or seconds < DAY:
        raise ValueError(f"the history's retention must be 1d or longer, not {text[:40]!r}")
    return seconds


def parse_window(
    since: str, until: str, now: float, end_name: str = "until"
) -> tuple[float, float | None]:
    """Return Unix times. An end of None is the present. Raises `ValueError`."""
    start = _moment("since", since, now)
    end = None if until.strip().lower() in ("", "now") else _moment(end_name, until, now)
    if start >= (now if end is None else min(end, now)):
        raise ValueError(f"since must be earlier than {'now' if start >= now else end_name}")
    return start, None if end is None or end >= now else end


def _moment(name: str, text: str, now: float) -> float:
    text = text.strip()
    if (ago := parse_span(text)) is not None:
        return max(now - ago, 0.0)
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(f"{text}-01" if _MONTH.fullmatch(text) else text)
        if not text.isdecimal() or len(text) == len("20260131"):
            return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0.0)
    if _UNIX_TIME.fullmatch(text):
        return float(text)
    raise ValueError(
        f"{name} must be a time ago such as 30d or 12h, or a date such as 2026-11-01, "
        f"not {text[:40]!r}"
    )


def format_moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"
