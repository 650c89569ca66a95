"""Tables for a terminal, as plain lines. No cell is wrapped, cut or taken for markup."""

import io
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text


def table_lines(rows: Iterable[Sequence[str]], words: int = sys.maxsize) -> list[str]:
    """Lay out rows of printable cells. The columns after the first `words` align to the right."""
    table = Table.grid(padding=(0, 2))
    columns = list(zip(*rows, strict=True))
    for index in range(len(columns)):
        table.add_column(justify="left" if index < words else "right", no_wrap=True)
    # Each column is one cell of many lines, which rich lays out several times faster.
    table.add_row(*(Text("\n".join(cells)) for cells in columns))
    output = io.StringIO()
    Console(file=output, width=sys.maxsize, height=1, color_system=None).print(table)
    return [line.rstrip() for line in output.getvalue().splitlines()]
