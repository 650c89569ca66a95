"""The filters that read only a node's own labels, taints and features."""

from corral.engine.rules.base import Filter, NodeFilter
from corral.engine.rules.node_affinity import NodeAffinity
from corral.engine.rules.node_features import NodeFeatures
from corral.engine.rules.taints import Cordon, Taints
from corral.engine.state.nodes.table import Mask, NodeTable
from corral.model.constraints import NodeRules

NODE_FILTERS: tuple[type[NodeFilter], ...] = (Cordon, Taints, NodeAffinity, NodeFeatures)


def static_filters(nodes: NodeTable, rules: NodeRules) -> list[Filter]:
    return [each(nodes, rules) for each in NODE_FILTERS]


def static_mask(nodes: NodeTable, rules: NodeRules) -> Mask:
    """Never modify the result."""

    def build() -> Mask:
        mask = nodes.present.copy()
        for each in static_filters(nodes, rules):
            each.narrow(mask)
        return mask

    return nodes.cached(rules, build)
