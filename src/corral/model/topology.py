"""How close together a job's pods want to be, in the tree of blocks and racks."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from corral.model.values import Value

HOSTNAME = "kubernetes.io/hostname"
TIER = "tier "
"""Followed by a number, it names a level by its height. The lowest level is tier 1."""


class Slice(Value, frozen=True):
    """Each run of so many neighbouring ranks must share a domain of a level."""

    level: str
    size: int


class Locality(Value, frozen=True, kw_only=True, cache_hash=True):
    """One that names no level asks to fill gaps, and overrides its queue's default."""

    required: str = ""
    preferred: str = ""
    slices: tuple[Slice, ...] = ()
    """The outermost first. Each size divides the one before."""
    scope: str = ""
    """Those members of a gang that have the same scope are placed together."""
    source: str = ""
    """The annotation, field or property that asks, as a message would name it."""
    flaw: str = ""
    """Why the request cannot be read. Its pods then wait."""

    @property
    def levels(self) -> list[str]:
        names = (self.required, self.preferred, *(each.level for each in self.slices))
        return [name for name in names if name]

    @property
    def needs_gang(self) -> bool:
        """Whether it can be met only if its pods are placed at once. A flawed one might."""
        return bool(self.levels or self.flaw)

    def within(self, outer: "Locality | None") -> "Locality":
        """Add what is asked for the whole gang to what is asked for some of its members."""
        if outer is None or self.flaw or not outer.needs_gang:
            return self
        if outer.flaw:
            return outer
        if (self.required or self.preferred) and not (outer.required or outer.slices):
            return self  # A preference for the whole gang gives way.
        clashes = self.required not in ("", outer.required) or (
            self.slices and outer.slices and self.slices != outer.slices
        )
        if clashes:
            return replace(self, flaw=f"{self.source} cannot be combined with {outer.source}")
        return replace(
            outer,
            preferred=self.preferred or outer.preferred,
            slices=self.slices or outer.slices,
            source=" and ".join(dict.fromkeys((outer.source, self.source))),
        )


def depth_of(name: str, levels: Sequence[str]) -> int | None:
    """Find a level, top first, by its label key, the key's last word or its tier.

    The nodes themselves come after the last level.
    """
    if name in levels:
        return levels.index(name)
    if name == HOSTNAME:
        return len(levels)
    if name.startswith(TIER) and (height := name.removeprefix(TIER)).isdecimal():
        return len(levels) - int(height) if 0 < int(height) <= len(levels) else None
    found = [depth for depth, key in enumerate(levels) if name in _endings(key)]
    return found[0] if len(found) == 1 else None


def _endings(key: str) -> list[str]:
    return [key[separator.end() :] for separator in re.finditer(r"[/.-]", key)]
