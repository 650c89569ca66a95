"""Numbers as spreadsheets write them, in any locale.

`1.234` is a fraction in one locale and a thousand in another. A table's other numbers usually
show which mark it uses for decimals. Where they do not, such a number is refused.
"""

import re
from collections.abc import Iterable
from decimal import Decimal

from corral.config.problems import quote

NUMBER = (
    r"[-+\u2212]?(?:[0-9]|[.,](?=[0-9]))(?:[0-9]|[.,'\u2019\s](?=[0-9]))*(?:[eE][-+]?[0-9]{1,2})?"
)
"""A number in any spelling, to be checked by `Numerals.read`."""

_LEADING_NUMBER = re.compile(rf"({NUMBER})\s*(?:%|[A-Za-z]*)")
_SPACER = re.compile(r"['\u2019\s]")
_GROUPED = r"[0-9]+|[1-9][0-9]{{0,2}}(?:(?:[{0} ][0-9]{{3}})+|(?:[{0}][0-9]{{2}})+[{0}][0-9]{{3}})"
_SPELLINGS = {
    mark: re.compile(rf"({_GROUPED.format(other)})?(?:[{mark}]([0-9]+))?([eE][-+]?[0-9]+)?")
    for mark, other in (".,", ",.")
}
_LONGEST = 40


class CellError(ValueError):
    """A cell cannot be read. The message says why, and the caller adds where."""


def _readings(text: str) -> dict[str, Decimal]:
    """Return the value of a number under each decimal mark that makes sense of it."""
    sign = "-" if text[0] in "-\u2212" else ""
    digits = _SPACER.sub(" ", text.lstrip("+-\u2212"))
    return {
        mark: Decimal(
            f"{sign}{re.sub('[., ]', '', found[1] or '0')}.{found[2] or 0}{found[3] or ''}"
        )
        for mark, spelling in _SPELLINGS.items()
        if (found := spelling.fullmatch(digits))
    }


class Numerals:
    def __init__(self, cells: Iterable[str], delimiter: str) -> None:
        marks: set[str] = set()
        for cell in {cell for cell in cells if "." in cell or "," in cell}:
            found = _LEADING_NUMBER.fullmatch(cell) if len(cell) < _LONGEST else None
            if found and len(readings := _readings(found[1])) == 1:
                marks |= readings.keys()
        self._mark = marks.pop() if len(marks) == 1 else None
        self._is_plain = delimiter == "," and not marks

    def read(self, text: str, *, whole: bool = False) -> Decimal:
        if text.isascii() and text.isdigit() and len(text) < _LONGEST:
            return Decimal(text)
        is_number = len(text) < _LONGEST and re.fullmatch(NUMBER, text)
        if not (readings := _readings(text) if is_number else {}):
            raise CellError(f"{quote(text)} is not a number")
        if len(set(readings.values())) == 1:
            return readings.popitem()[1]
        if self._mark:
            return readings[self._mark]
        if self._is_plain and "." in text and not whole:
            return readings["."]
        small, large = sorted(readings.values(), key=abs)
        raise CellError(
            f"{quote(text)} could be {small.normalize():f} or {large.normalize():f}: "
            "write it with no thousands separator, or with four decimals"
        )

    def integer(self, text: str, least: int, most: int) -> int:
        value = self.read(text, whole=True)
        if not least <= value <= most or value != int(value):
            raise CellError(f"{quote(text)} is not a whole number from {least:,} to {most:,}")
        return int(value)
