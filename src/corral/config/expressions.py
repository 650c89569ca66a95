"""Users' regular expressions: RE2, which has Go's syntax and runs in linear time."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import re2

from corral.config.problems import quote

_ITEM = re.compile(r"(?:\\.|\{[0-9]+,[0-9]*\}|[^,])+")  # The comma in x{1,3} separates nothing.


def compile_expression(expression: str) -> Callable[[str], object]:
    """Return an unanchored search. Raises `ValueError`."""
    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[str], object] = re2.compile(expression, options).search
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").partition(":")[0]
        raise ValueError(f"{quote(expression)} is not a regular expression: {cause}") from None
    return search


@dataclass(frozen=True, slots=True)
class Patterns:
    """Unanchored expressions. A name is `in` them if any matches."""

    expressions: tuple[str, ...] = ()
    searches: tuple[Callable[[str], object], ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a list that is separated by commas. Raises `ValueError`."""
        expressions = tuple(filter(None, map(str.strip, _ITEM.findall(text))))
        return cls(expressions, tuple(map(compile_expression, expressions)))

    def __bool__(self) -> bool:
        return bool(self.expressions)

    def __contains__(self, name: str) -> bool:
        return any(search(name) for search in self.searches)
