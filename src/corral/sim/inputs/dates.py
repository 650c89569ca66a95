"""Dates as people and spreadsheets write them. One with no zone is in UTC.

dateutil works out the moment, from parts that are picked out here. Given a whole cell, it would
take `1.5 h` for a date, guess whether 03/04/2026 is in March, put GMT+02:00 west of Greenwich, and
refuse spellings that tests/sim/test_released_files.py pins.
"""

import re
from collections.abc import Iterable

from dateutil import parser

from corral.config.problems import quote
from corral.sim.inputs.numbers import CellError

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_NAME = r"(?P<name>[a-z]{3,9})\.?"
_TIME = (
    r"(?:(?:t|,?\s+(?:at\s+)?)(?P<hour>\d\d?)(?:[:.]|(?<=t\d\d))(?P<minute>\d\d)"
    r"(?:(?:[:.]|(?<=t\d{4}))(?P<second>\d\d(?:[.,]\d+)?))?\s*(?P<half>[ap])?(?(half)\.?m\.?))?"
    r"\s*(?:z|utc|gmt)?(?:(?P<zone>[-+]\d\d(?::?\d\d)?):?(?: utc)?)?"
)
_SPELLINGS = [
    re.compile(_WEEKDAY + date + _TIME, re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?=t)",
        rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}",
        rf"(?P<first>\d\d?)[-/](?P<other>\d\d?)[-/]{_YEAR}",
        rf"{_DAY}[-/\s]+{_NAME},?[-/\s]+{_YEAR}",
        rf"{_NAME}\s+{_DAY},?\s+{_YEAR}",
    )
]
_LONGEST = 60
_ENGLISH = parser.parserinfo()


def _fields(text: str) -> dict[str, str] | None:
    if text.isdigit() or len(text) > _LONGEST:
        return None
    found = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    return found.groupdict("") if found else None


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
        year = int(fields["year"])
        clock = ":".join(fields[part] or "00" for part in ("hour", "minute", "second"))
        half = fields["half"] and f"{fields['half']}m"
        date = f"{year + 2000 * (year < 100):04}-{month:02}-{day:02}"
        try:
            return parser.parse(f"{date} {clock}{half} {fields['zone'] or 'Z'}").timestamp()
        except ValueError as error:
            cause = error.__cause__ or "its time or zone is out of range"
            raise CellError(f"{quote(text)} is not a date: {cause}") from None

    def _month_and_day(self, text: str, fields: dict[str, str]) -> tuple[int, int]:
        if "name" in fields:
            name = fields["name"]
            if (month := _ENGLISH.month(name[:3] if len(name) == 4 else name)) is None:
                raise CellError(f"{quote(text)} has no English month: write it as 2026-03-31 14:00")
            return month, int(fields["day"])
        if "month" in fields:
            return int(fields["month"]), int(fields["day"])
        first, other = int(fields["first"]), int(fields["other"])
        if first != other and len(self._day_first) != 1:
            advice = "write the column's dates as 2026-03-31 14:00"
            raise CellError(f"{quote(text)} could have the day or the month first: {advice}")
        return (other, first) if True in self._day_first else (first, other)
