"""A pod must tolerate a node's cordon and its hard taints."""

from collections.abc import Iterable, Iterator

import numpy as np

from corral.engine.rules.base import NodeFilter
from corral.engine.state.nodes.table import Categories, Mask, NodeTable
from corral.model.nodes import Effect, Taint, Toleration

CORDON = Taint("node.kubernetes.io/unschedulable")
HARD = (Effect.NO_SCHEDULE, Effect.NO_EXECUTE)


def untolerated(
    taints: Iterable[Taint], tolerations: tuple[Toleration, ...], effects: tuple[Effect, ...] = HARD
) -> list[Taint]:
    return [
        taint
        for taint in taints
        if taint.effect in effects and not any(each.tolerates(taint) for each in tolerations)
    ]


def taint_sets(nodes: NodeTable) -> Categories:
    return nodes.categories(Taint, lambda node: node.taints or None)


class Cordon(NodeFilter):
    __slots__ = ()
    remedy = "Uncordon a node"

    def rejections(self) -> Iterator[tuple[None, Mask]]:
        cordons = self.nodes.categories(CORDON, lambda node: node.cordoned or None)
        if cordons.code_of and untolerated([CORDON], self.rules.tolerations):
            yield None, cordons.codes > 0

    def describe(self, cause: object) -> str:
        return "are cordoned"


class Taints(NodeFilter):
    __slots__ = ()
    remedy = "Add a toleration"

    def rejections(self) -> Iterator[tuple[Taint, Mask]]:
        sets = taint_sets(self.nodes)
        codes_by_taint: dict[Taint, list[int]] = {}
        for taints, code in sets.code_of.items():
            if offending := untolerated(taints, self.rules.tolerations):
                codes_by_taint.setdefault(offending[0], []).append(code)
        for taint, codes in codes_by_taint.items():
            rejected = np.zeros(sets.span, dtype=np.bool_)
            rejected[codes] = True
            yield taint, rejected[sets.codes]

    def describe(self, cause: object) -> str:
        return f"have untolerated taint {cause}"
