"""Which pods must or want to share a domain, and where those of them that have room are."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from corral.engine.state.nodes.tally import Tally
from corral.model.topology import Locality


class Scope:
    """Pods that are placed together: the members of a gang, of one template, or of one slice."""

    __slots__ = ("__weakref__", "filled", "indexes", "lowest", "rows", "size", "width")

    def __init__(self) -> None:
        self.rows = Tally()
        self.indexes: Counter[tuple[int, bool]] = Counter()
        """Its pods' places in the order of ranks, and whether each is only a stand-in."""
        self.filled = 0
        """No place before this one is vacant."""
        self.size = 0
        """How many pods it had when its gang last stood in line to start."""
        self.lowest = -1
        """The depth of the lowest level that has a domain large enough for them."""
        self.width = 1
        """Ranks of two numbers count so many to each value of the first."""


class Tie(NamedTuple):
    locality: Locality
    levels: tuple[str, ...] | None
    """A tree of its own, for an affinity whose label is not one of the levels."""
    scope: Scope
    series: Scope
    """The pods among which it is numbered, to be cut into slices."""
    slices: tuple[Scope, ...]
    place: tuple[int, bool] | None
    strict_until: float
    """Until then its preferred level counts as required."""

    @property
    def likeness(self) -> Hashable:
        """Pods that agree in this get the same verdict. A slice counts once it has a domain."""
        return self.locality, self.scope, *(each for each in self.slices if each.rows.counts)
