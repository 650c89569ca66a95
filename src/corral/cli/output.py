"""Printing for the commands. Nothing is ever taken for markup."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from corral.config.problems import printable


@contextmanager
def tolerate_closed_pipe() -> Iterator[None]:
    """Carry on if a reader such as `head` has had enough."""
    try:
        yield
    except BrokenPipeError:
        # Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show(text: str) -> None:
    encoding = sys.stdout.encoding or "ascii"
    with tolerate_closed_pipe():
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def show_json(value: object) -> None:
    show(json.dumps(msgspec.to_builtins(value), indent=2))


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A column that is empty throughout is left out."""
    from corral.terminal import table_lines  # Slow to import, and most commands print no table.

    body = [[printable(cell) for cell in row] for row in rows]
    kept = [index for index in range(len(header)) if any(row[index] for row in body)]
    show("\n".join(table_lines([row[index] for index in kept] for row in (header, *body))))
