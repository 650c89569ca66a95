"""Pods that are tied to each other share a domain. The first that is placed decides which."""

from collections.abc import Iterator

import numpy as np

from corral.engine.reasons import Reason, Unsupported
from corral.engine.rules.base import PodFilter
from corral.engine.rules.spans import Spans
from corral.engine.state.cluster import Cluster
from corral.engine.state.nodes.table import Categories, Column, Host, Mask
from corral.engine.state.nodes.tree import Level, tree_of
from corral.engine.state.signals import Change, Topic
from corral.engine.state.ties import Scope
from corral.model.constraints import Constraints
from corral.model.pods import Pod
from corral.model.topology import HOSTNAME, depth_of


class Domains(PodFilter):
    """It enforces what is required. Which domain is best is a matter for `plan/layouts.py`."""

    __slots__ = ("bounds", "labels", "required", "tie")
    is_quick_on_one_node = True
    remedy = "Prefer the level instead of requiring it, or require a higher one"

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        super().__init__(cluster, pod)
        self.tie = tie = cluster.ties[pod.uid]
        self.labels = tie.levels or cluster.levels
        locality = tie.locality
        self.required = self.depth(locality.required)
        """The depth of the level of which its scope must share one domain. -1 is the cluster."""
        if cluster.timers.now < tie.strict_until:
            self.required = max(
                self.required, min(self.depth(locality.preferred), tie.scope.lowest)
            )
        self.bounds: list[tuple[int, Scope]] = [(self.required, tie.scope)] * (self.required >= 0)
        for each, scope in zip(locality.slices, tie.slices, strict=False):
            self.bounds += [(depth, scope)] if (depth := self.depth(each.level)) >= 0 else []

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return True

    @classmethod
    def applies(cls, cluster: Cluster, pod: Pod) -> bool:
        return pod.uid in cluster.ties

    @property
    def tree(self) -> list[Level]:
        return tree_of(self.nodes, self.labels)

    def depth(self, name: str) -> int:
        depth = depth_of(name, self.labels) if name else None
        return -1 if depth is None else depth

    def label(self, depth: int) -> str:
        return (*self.labels, HOSTNAME)[depth]

    def obstacle(self) -> tuple[Reason, tuple[Topic, ...]] | None:
        locality, size = self.tie.locality, self.tie.series.size
        levels = ", ".join(dict.fromkeys((*self.labels, HOSTNAME)))
        exist = f"The levels are {levels}" + ("" if self.labels else ": set corral.topology.levels")
        depths = [self.depth(it) for it in (locality.required, locality.preferred)]
        slices = [self.depth(each.level) for each in locality.slices]
        if locality.flaw:
            detail = f"{locality.flaw}. {exist}"
        elif unknown := [name for name in locality.levels if self.depth(name) < 0]:
            detail = f"{locality.source} names level {unknown[0]!r}, which is unknown. {exist}"
        elif slices != sorted(slices) or (slices and slices[0] < depths[0]):
            detail = f"{locality.source} puts a slice at a level above what holds it. {exist}"
        elif uneven := [each.size for each in locality.slices if size % each.size]:
            slicing = f"asks for slices of {uneven[0]}, which does not divide its {size} pods"
            detail = f"{locality.source} {slicing}. {exist}"
        else:
            return None
        return Unsupported(detail), ()

    def rejections(self) -> Iterator[tuple[tuple[int, bool], Mask]]:
        for depth, scope in self.bounds:
            level = self.tree[depth]
            is_named = level.is_named[level.codes]
            yield (depth, False), ~is_named
            if (domain := _domain_of(scope, level)) is not None:
                yield (depth, True), is_named & (level.codes != domain)

    def allows(self, host: Host) -> bool:
        for depth, scope in self.bounds:
            level = self.tree[depth]
            code = level.codes.item(host.row)
            if not level.is_named[code] or _domain_of(scope, level) not in (None, code):
                return False
        return True

    def describe(self, cause: object) -> str:
        assert isinstance(cause, tuple)
        depth, is_elsewhere = cause
        if is_elsewhere:
            return f"are outside the {self.label(depth)} of the pods that it must be near"
        return f"lack topology label {self.label(depth)}, or one above it"

    def all_in_one(self) -> Iterator[Categories]:
        if (depth := self.required) >= 0:
            yield self.nodes.cached((self.labels, depth), self.tree[depth].categories)

    def topics(self) -> tuple[Topic, ...]:
        return Change.NODE_LABELS, *(scope for _, scope in self.bounds)

    def spans(self, copies: Column, slices: dict[int, int]) -> Spans:
        return Spans(self.tree, copies, self._used(), slices)

    def _used(self) -> Mask:
        """Return the nodes that lack some of what the pod asks for, and may get it back."""
        is_used = np.zeros(self.nodes.size, dtype=np.bool_)
        for name in self.pod.request:
            lasting = self.cluster.lasting.column(name, self.nodes.size)
            is_used |= self.nodes.free(name) + lasting < self.nodes.allocatable(name)
        return is_used

    def best_of(self, feasible: Mask) -> Mask:
        """Return the feasible nodes nearest to the rest of its scope, or in a broken domain."""
        tree = self.tree
        if self.tie.locality.levels and (rows := list(self.tie.scope.rows.counts)):
            for level in reversed(tree[:-1]):
                is_near = np.zeros(len(level.parents), dtype=np.bool_)
                is_near[level.codes[rows]] = True
                if (near := feasible & is_near[level.codes]).any():
                    return near
            return feasible
        if (begun := feasible & self._used()).any():  # A whole node is the smallest whole domain.
            feasible = begun
        copies = np.where(feasible, 2.0**20, 0)
        for name, amount in self.pod.request.items():
            np.minimum(copies, np.maximum(self.nodes.free(name) / float(amount), 1), out=copies)
        depth, spans = max(len(tree) - 2, 0), self.spans(copies.astype(np.int64), {})
        best: Mask = feasible & (
            tree[depth].codes == spans.tightest(depth, spans.room[depth] > 0)[0]
        )
        return best


def _domain_of(scope: Scope, level: Level) -> int | None:
    """Labels can change under running pods. Then the longest placed that has a domain decides."""
    for row in scope.rows.counts:
        if level.is_named[code := level.codes.item(row)]:
            return int(code)
    return None
