"""A node must match the pod's node selector and its required node affinity."""

from collections.abc import Iterator

from corral.engine.filters.base import Filter
from corral.engine.nodes.table import Mask, NodeTable
from corral.engine.signals import Topic, node_label
from corral.model.constraints import NodeRules
from corral.model.selectors import Requirement


class NodeAffinity(Filter):
    __slots__ = ("rules",)

    def __init__(self, nodes: NodeTable, rules: NodeRules) -> None:
        self.nodes = nodes
        self.rules = rules

    def rejections(self) -> Iterator[tuple[Requirement | None, Mask]]:
        for requirement in self.rules.selector.requirements:
            yield requirement, ~self.nodes.satisfying(requirement)
        if self.rules.affinity is not None:
            yield None, ~self.nodes.matching_any(self.rules.affinity)

    def describe(self, cause: object) -> str:
        if cause is not None:
            return f"do not match node selector {cause}"
        terms = " or ".join(map(str, self.rules.affinity or ())) or "with no terms"
        return f"do not match node affinity {terms}"

    def topics(self) -> Iterator[Topic]:
        for selector in (self.rules.selector, *(self.rules.affinity or ())):
            for requirement in selector.requirements:
                yield node_label(requirement.key)
