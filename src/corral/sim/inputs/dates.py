"""Dates as people and spreadsheets write them. One with no zone is in UTC.

Whether 03/04/2026 is in March is decided by the column's other dates, and never guessed.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from corral.config.problems import quote
from corral.sim.inputs.numbers import CellError

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number
    for number, name in enumerate(_MONTHS.split(), start=1)
    for length in (3, 4, len(name))
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_NAME = r"(?P<name>[a-z]{3,9})\.?"
_TIME = (
    r"(?:(?:t|,?\s+(?:at\s+)?)(?P<hour>\d\d?)[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?\s*(?P<half>[ap])?(?(half)\.?m\.?))?"
    r"\s*(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?(?: utc)?)?"
)
_SPELLINGS = [
    re.compile(_WEEKDAY + date + _TIME, re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}",
        rf"(?P<first>\d\d?)[-/](?P<other>\d\d?)[-/]{_YEAR}",
        rf"{_DAY}[-/\s]+{_NAME},?[-/\s]+{_YEAR}",
        rf"{_NAME}\s+{_DAY},?\s+{_YEAR}",
    )
]
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)")
_LONGEST = 60


def _fields(text: str) -> dict[str, str] | None:
    if text.isdigit() or len(text) > _LONGEST:
        return None
    if compact := _COMPACT.match(text):
        rest = text[compact.end() :]
        text = compact.expand(r"\1-\2-\3T\4:\5") + (":" if rest[:1].isdigit() else "") + rest
    for spelling in _SPELLINGS:
        if found := spelling.fullmatch(text):
            return found.groupdict("")
    return None


class Calendar:
    """Reads the dates of one column."""

    def __init__(self, cells: Iterable[str]) -> None:
        self._day_first: set[bool] = set()
        for cell in set(cells):
            if (fields := _fields(cell)) and "first" in fields:
                first, other = int(fields["first"]), int(fields["other"])
                if max(first, other) > 12:
                    self._day_first.add(first > other)

    def read(self, text: str) -> float | None:
        """Return Unix time, or None if the text does not look like a date."""
        if (fields := _fields(text)) is None:
            return None
        month, day = self._month_and_day(text, fields)
        year, hour = int(fields["year"]), int(fields["hour"] or 0)
        if half := fields["half"].lower():
            hour = hour % 12 + 12 * (half == "p") if hour <= 12 else 24
        second = float(fields["second"].replace(",", ".") or 0)
        zone = timedelta(
            hours=int(fields["zone_hours"] or 0), minutes=int(fields["zone_minutes"] or 0)
        )
        try:
            year += 2000 * (year < 100)
            minute = int(fields["minute"] or 0)
            moment = datetime(year, month, day, hour, minute, int(second), tzinfo=UTC)
        except ValueError as error:
            raise CellError(f"{quote(text)} is not a date: {error}") from None
        east = zone.total_seconds() * (-1 if fields["sign"] == "-" else 1)
        return moment.timestamp() + second % 1 - east

    def _month_and_day(self, text: str, fields: dict[str, str]) -> tuple[int, int]:
        if "name" in fields:
            if (month := _MONTH_NUMBERS.get(fields["name"].lower())) is None:
                raise CellError(f"{quote(text)} has no English month: write it as 2026-03-31 14:00")
            return month, int(fields["day"])
        if "month" in fields:
            return int(fields["month"]), int(fields["day"])
        first, other = int(fields["first"]), int(fields["other"])
        if first != other and len(self._day_first) != 1:
            advice = "write the column's dates as 2026-03-31 14:00"
            raise CellError(f"{quote(text)} could have the day or the month first: {advice}")
        return (other, first) if True in self._day_first else (first, other)
