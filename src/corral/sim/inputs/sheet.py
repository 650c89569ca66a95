"""A table as a person or a spreadsheet saved it, reduced to named cells with their lines."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from corral.config.problems import quote
from corral.sim.inputs.columns import Column, probably_meant, recognise
from corral.sim.inputs.numbers import CellError
from corral.sim.inputs.problems import MAX_PODS, InputError, Notes

T = TypeVar("T")
D = TypeVar("D")

_DELIMITERS = (",", ";", "\t", "|")
_HEADER_WITHIN = 30
_HEADER_BYTES = 2**16
_BLANKS = frozenset(("-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "#n/a", "na", "null", "none", "nan"))
_TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|sum):?", re.IGNORECASE)
_INVISIBLE = re.compile("[\u200b\u200e\u200f\ufeff\x1a]")
_FULL_WIDTH = re.compile("[\uff0d-\uff19\uff21-\uff3a\uff41-\uff5a]+")
_FILLED_LINE = re.compile(r"\w[^\r\n]*")
_SLACK = 1000
"""Lines, beyond the most rows that a table can have, for titles and remarks."""


def _plain(text: str) -> io.StringIO:
    """Give one spelling to what looks the same, and one form to line ends."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    text = _FULL_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return io.StringIO(text, newline=None)


@dataclass(frozen=True, slots=True)
class Header:
    line: int
    delimiter: str
    keys: frozenset[str]
    recognise: Callable[[str], Column | None]


def find_header(text: str, recognise: Callable[[str], Column | None] = recognise) -> Header | None:
    """Return the first row that names two or more known columns."""
    lines = _plain(text[:_HEADER_BYTES])
    for number, line in enumerate(islice(lines, _HEADER_WITHIN), start=1):
        if line.lstrip().startswith("# "):
            continue
        known = {
            each: [it.key for cell in line.split(each) if (it := recognise(cell.strip(" \t\n\"'")))]
            for each in _DELIMITERS
        }
        if len(known[best := max(known, key=lambda each: len(known[each]))]) >= 2:
            return Header(number, best, frozenset(known[best]), recognise)
    return None


@dataclass(frozen=True, slots=True)
class Row:
    sheet: "Sheet"
    line: int
    cells: list[str]

    @property
    def place(self) -> str:
        return f"{self.sheet.file}:{self.line}"

    def text(self, key: str) -> str:
        """Return a cell, which is empty if the table has no such column."""
        index = self.sheet.indexes.get(key)
        return "" if index is None else self.cells[index]

    def read(self, key: str, parse: Callable[[str], T], default: D) -> T | D:
        """Parse a cell that holds a value. Words such as n/a count as empty."""
        if self.is_empty(key):
            return default
        try:
            return parse(self.text(key))
        except CellError as error:
            raise self.error(key, str(error)) from None

    def is_empty(self, key: str) -> bool:
        text = self.text(key)
        return not text or text.lower() in _BLANKS

    def error(self, key: str, cause: str) -> InputError:
        title = self.sheet.titles[self.sheet.indexes[key]] if key in self.sheet.indexes else key
        return InputError(self.place, f"column {quote(title)}: {cause}")


class Sheet:
    def __init__(
        self, file: str, text: str, header: Header, notes: Notes, *, is_strict: bool = False
    ) -> None:
        """`is_strict` is for what a program wrote: no misspelt titles, and no short rows."""
        self._is_strict = is_strict
        self.file, self.delimiter, self.notes = file, header.delimiter, notes
        self.place = f"{file}:{header.line}"
        self.columns: dict[str, Column] = {}
        self.indexes: dict[str, int] = {}
        if any(islice(_FILLED_LINE.finditer(text), MAX_PODS + _SLACK, None)):
            raise InputError(file, f"the table is past the limit of {MAX_PODS:,} rows")
        stream = _plain(text)
        for line in islice(stream, header.line - 1):
            if line.strip(f' \n"{header.delimiter}') and not line.lower().startswith("sep="):
                notes.count(f"{file}: skipped what stands above the header", "line")
        records = self._records(stream, header.line - 1)
        _, self.titles = next(records)
        self._read_header(header)
        self.rows = [Row(self, *each) for each in records if self._is_data(*each)]

    def column(self, key: str) -> Iterator[str]:
        return (row.text(key) for row in self.rows) if key in self.indexes else iter(())

    def note_gaps(self, assumptions: Mapping[str, str]) -> None:
        """Say, for each column that has empty cells, what stands in for them."""
        for key, index in self.indexes.items():
            if key in assumptions and (gaps := [row for row in self.rows if row.is_empty(key)]):
                text = f"{quote(self.titles[index])} has no value, so {assumptions[key]}"
                self.notes.count(f"{gaps[0].place}: {text}", "row", len(gaps))

    def _records(self, stream: io.StringIO, skipped: int) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(stream, delimiter=self.delimiter, skipinitialspace=True)
        line = skipped + 1
        try:
            for cells in reader:
                if skipped + reader.line_num > line:
                    self._check_line_breaks(line, cells)
                yield line, [_unwrapped(cell.strip()) for cell in cells]
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.file}:{line}", f"invalid CSV: {error}") from None

    def _check_line_breaks(self, line: int, cells: list[str]) -> None:
        for cell in cells:
            rest = cell.partition("\n")[2]
            if rest.count(self.delimiter) >= max(len(self.indexes) - 1, 1):
                raise InputError(f"{self.file}:{line}", "a quotation mark is not closed")

    def _read_header(self, header: Header) -> None:
        found = [header.recognise(title.strip("'")) for title in self.titles]
        present = {column.key for column in found if column}
        for index, (title, column) in enumerate(zip(self.titles, found, strict=True)):
            if column is None:
                meant = "" if self._is_strict else probably_meant(title)
                if meant and meant not in present:
                    cause = f"unknown column {quote(title)}; did you mean {quote(meant)}?"
                    raise InputError(self.place, cause)
                if title:
                    self.notes.add(f"{self.file}: ignored the column {quote(title)}")
            elif column.key in self.columns:
                other = self.titles[self.indexes[column.key]]
                cause = f"the columns {quote(other)} and {quote(title)} mean the same"
                raise InputError(self.place, cause)
            else:
                self.columns[column.key], self.indexes[column.key] = column, index

    def _is_data(self, line: int, cells: list[str]) -> bool:
        first = next(filter(None, cells), "")
        if not first or cells == self.titles:
            return False
        width = len(self.titles)
        is_rule = not "".join(cells).strip("-=:`")
        is_comment = first.startswith("#") and not any(cells[width - 1 :])
        if is_rule or is_comment or (_TOTAL.fullmatch(first) and not all(cells)):
            self.notes.add(f"{self.file}:{line}: skipped the row that begins with {quote(first)}")
            return False
        cause = f"the row has {len(cells)} cells, and the header {width}"
        if self._is_strict and any(self.titles[len(cells) :]):
            raise InputError(f"{self.file}:{line}", cause)
        if any(cells[width:]):
            advice = f"; quote any value with a {self.delimiter!r} in it"
            raise InputError(f"{self.file}:{line}", cause + advice)
        if len(cells) < width:
            if any(self.titles[len(cells) :]):
                self.notes.count(f"{self.file}: took the missing last cells as empty", "row")
            cells += [""] * (width - len(cells))
        if "" in self.titles and any(c and not t for c, t in zip(cells, self.titles, strict=False)):
            self.notes.count(f"{self.file}: ignored cells that have no header", "row")
        return True


def _unwrapped(cell: str) -> str:
    """Spreadsheets write ="007" to keep a number as text."""
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell
