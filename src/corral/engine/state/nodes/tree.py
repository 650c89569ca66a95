"""The nodes as a tree of domains, such as blocks and racks. A domain is its whole path."""

from typing import NamedTuple

import numpy as np

from corral.engine.state.nodes.table import Categories, Column, Mask, NodeTable


class Level(NamedTuple):
    """Its domains are numbered in the order of their paths."""

    codes: Column
    """The domain of each row."""
    parents: Column
    is_named: Mask
    """A node that lacks the label of this level, or of one above, is a domain without a name."""

    def sums(self, by_row: Column) -> Column:
        return np.bincount(self.codes, by_row, len(self.parents)).astype(np.int64)

    def categories(self) -> Categories:
        """The same for counting, in which code 0 is every node that is in no named domain."""
        codes = np.where(self.is_named[self.codes], self.codes + 1, 0)
        return Categories(codes, dict.fromkeys(range(len(self.parents)), 0))


def tree_of(nodes: NodeTable, labels: tuple[str, ...]) -> list[Level]:
    """Return a level for each label, top first, and a last one of the nodes themselves."""
    return nodes.cached(("tree", labels), lambda: _build(nodes, labels))


def _build(nodes: NodeTable, labels: tuple[str, ...]) -> list[Level]:
    names = np.zeros(nodes.size, dtype=np.int64)
    names[[nodes.hosts[name].row for name in sorted(nodes.hosts)]] = range(1, len(nodes.hosts) + 1)
    own = np.where(names > 0, names, nodes.size + 1 + np.arange(nodes.size))
    above, is_named, levels = np.zeros(nodes.size, dtype=np.int64), nodes.present, []
    for label in (*labels, None):
        if label is None:
            values, is_named = own, nodes.present
        else:
            column = nodes.label(label)
            order = np.zeros(column.span, dtype=np.int64)
            order[[column.code_of[it] for it in sorted(column.code_of)]] = range(column.span - 1)
            is_named = is_named & (column.codes > 0)
            values = np.where(is_named, order[column.codes], nodes.size + own)
        paths = above * (4 * nodes.size) + values
        _, first, codes = np.unique(paths, return_index=True, return_inverse=True)
        levels.append(Level(codes, above[first], is_named[first]))
        above = codes
    return levels
