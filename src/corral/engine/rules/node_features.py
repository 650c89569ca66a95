"""A node must declare the features that the pod's spec relies on."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from corral.engine.rules.base import NodeFilter
from corral.engine.state.nodes.table import Mask


class NodeFeatures(NodeFilter):
    __slots__ = ()
    remedy = "Upgrade a node's kubelet, or turn the feature on there"

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        for feature in self.rules.features:
            column = self.nodes.categories(NodeFeatures, attrgetter("features"))
            lacking = np.array([True, *(feature not in declared for declared in column.code_of)])
            yield feature, lacking[column.codes]

    def describe(self, cause: object) -> str:
        return f"do not declare feature {cause}"
