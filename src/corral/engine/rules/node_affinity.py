"""A node must match the pod's node selector and its required node affinity."""

from collections.abc import Iterator

from corral.engine.rules.base import NodeFilter
from corral.engine.state.nodes.table import Mask
from corral.engine.state.signals import Topic, node_label
from corral.model.selectors import Requirement


class NodeAffinity(NodeFilter):
    __slots__ = ()
    remedy = "Change its node selector or affinity, or label a node"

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
