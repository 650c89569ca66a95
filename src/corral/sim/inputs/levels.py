"""The cell that puts a pool's nodes in blocks and racks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from corral.config.problems import quote
from corral.kube.decode.names import is_label_key, is_label_value
from corral.sim.inputs.numbers import CellError

_WORD = re.compile(r"([^=:]+)(?:=(.+)|:([1-9][0-9]{0,8}))")


class Level(NamedTuple):
    """The whole pool is in the domain `name`, or else is cut into domains of `size` nodes."""

    key: str
    name: str
    size: int

    def domain_of(self, pool: str, number: int) -> str:
        return self.name or f"{pool}-{number // self.size}"


def read_levels(words: Sequence[str]) -> tuple[Level, ...]:
    levels: list[Level] = []
    for word in words:
        found = _WORD.fullmatch(word)
        if not (found and is_label_key(found[1]) and is_label_value(found[2] or "")):
            raise CellError(
                f"{quote(word)} is neither a domain, such as block=a, "
                "nor a number of nodes in each, such as rack:16"
            )
        level = Level(found[1], found[2] or "", int(found[3] or 0))
        for above in levels:
            if above.key == level.key:
                raise CellError(f"the level {quote(level.key)} is given twice")
            if above.size and level.size and above.size % level.size:
                raise CellError(
                    f"{word} does not divide {above.key}:{above.size}; levels go top first"
                )
        levels.append(level)
    return tuple(levels)


def merged(known: Sequence[str], keys: Sequence[str]) -> tuple[str, ...]:
    """Return the levels of several pools. A pool may lack the lowest ones."""
    if any(ours != theirs for ours, theirs in zip(known, keys, strict=False)):
        raise CellError(
            f"the levels here are {', '.join(keys)}, but an earlier pool's are {', '.join(known)}"
        )
    return (*known, *keys[len(known) :])
