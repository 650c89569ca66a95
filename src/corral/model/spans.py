"""Where nodes lie in the tree of domains, and how many domains a job is spread over."""

from collections.abc import Collection, Sequence
from itertools import takewhile

from corral.model.nodes import Node


def path_of(node: Node, levels: Sequence[str]) -> tuple[str, ...]:
    """Return a node's domains, top first, as far down as it has their labels."""
    return tuple(node.labels[level] for level in takewhile(node.labels.__contains__, levels))


def span_of(nodes: Collection[Node], levels: Sequence[str]) -> dict[str, int]:
    """Count the domains at each level. A node that is in none counts as one by itself."""
    paths = {node.name: path_of(node, levels) for node in nodes}
    return {
        level: len({path[:depth] if len(path) >= depth else name for name, path in paths.items()})
        for depth, level in enumerate(levels if nodes else (), start=1)
    }
