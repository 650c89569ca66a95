"""Printing what a server said. Nothing in it is ever markup or a terminal escape."""

import json
import os
import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich.cells import cell_len

from corral.config.problems import printable


def show(text: str) -> None:
    encoding = sys.stdout.encoding or "ascii"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        # A reader such as `head` has had enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show_json(value: object) -> None:
    show(json.dumps(msgspec.to_builtins(value), indent=2))


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A column that is empty throughout is left out."""
    body = [[printable(cell) for cell in row] for row in rows]
    kept = [index for index in range(len(header)) if any(row[index] for row in body)]
    widths = {index: max(cell_len(row[index]) for row in (header, *body)) for index in kept}
    lines = (
        "  ".join(row[index] + " " * (widths[index] - cell_len(row[index])) for index in kept)
        for row in (header, *body)
    )
    show("\n".join(line.rstrip() for line in lines))
