"""Counts per node."""

import numpy as np
from numpy.typing import NDArray

from corral.engine.state.nodes.table import Categories
from corral.model.resources import Amounts

Counts = NDArray[np.float64]
"""Whole numbers, in the type that `bincount` takes without a copy."""

_WORTH_A_COLUMN = 32
_NODES_FOR_ONE_ENTRY = 16
"""So many rows of a column are summed in the time that one entry of a dict is read."""


class Tally:
    """Sparse, since most count a few pods. One that grows large also keeps a column."""

    __slots__ = ("_column", "counts")

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}
        self._column: Counts | None = None

    def add(self, row: int, amount: int) -> None:
        if count := self.counts.get(row, 0) + amount:
            self.counts[row] = count
        else:
            del self.counts[row]
        if self._column is not None:
            if row < len(self._column) and len(self.counts) >= _WORTH_A_COLUMN:
                self._column[row] = count
            else:
                self._column = None

    def by_node(self, size: int) -> Counts:
        """Never modify the result."""
        if self._column is not None and len(self._column) == size:
            return self._column
        column = np.zeros(size)
        column[list(self.counts)] = list(self.counts.values())
        self._column = column if len(self.counts) >= _WORTH_A_COLUMN else None
        return column

    def by_domain(self, topology: Categories) -> Counts:
        """Sum by the code of a topology label. Nodes without the label count for nothing."""
        codes, counts = topology.codes, self.counts
        if len(counts) * _NODES_FOR_ONE_ENTRY > len(codes):
            return sum_by_domain(topology, self.by_node(len(codes)))
        rows = np.fromiter(counts, np.intp, len(counts))
        amounts = np.fromiter(counts.values(), float, len(counts))
        return sum_by_domain(Categories(codes.take(rows), topology.code_of), amounts)


class NodeSums:
    """Amounts of each resource, per node."""

    def __init__(self) -> None:
        self.tallies: dict[str, Tally] = {}

    def shift(self, row: int, amounts: Amounts, sign: int) -> None:
        for resource, amount in amounts.items():
            tally = self.tallies.get(resource) or self.tallies.setdefault(resource, Tally())
            tally.add(row, sign * amount)
            if not tally.counts:
                del self.tallies[resource]

    def column(self, resource: str, size: int) -> Counts:
        return (self.tallies.get(resource) or Tally()).by_node(size)


def sum_by_domain(topology: Categories, by_node: Counts) -> Counts:
    sums: Counts = np.bincount(topology.codes, by_node, topology.span).astype(float, copy=False)
    sums[0] = 0
    return sums
