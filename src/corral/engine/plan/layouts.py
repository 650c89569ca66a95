"""Step one of a search, for members that ask for topology: the sets of nodes to try, best first.

On free room a set is the fewest domains that will do, with a node proposed for each rank. Where
pods must make way, the domain is chosen first: by the damage, or by when it will be free.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from corral.engine.plan.counting import Kind, copies_by_node
from corral.engine.plan.free_room import FreeRoom
from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.domains import Domains
from corral.engine.rules.fit import Fit
from corral.engine.state.nodes.table import Column, Mask
from corral.engine.state.pods import TrackedPod
from corral.engine.state.ties import Scope

MAX_LAYOUTS = 8
_PER_LEVEL = 4


class Layout(NamedTuple):
    depth: int
    """Of the lowest level at which it lies in one domain."""
    nodes: Mask
    rows: dict[TrackedPod, int]
    slices: Column | None = None
    """The domain of each row at the lowest level of slices."""


class Layouts:
    """Each scope is laid out when its first member's turn comes, beside those placed before."""

    def __init__(self, room: FreeRoom, kinds: list[Kind]) -> None:
        self._room, self._kinds = room, kinds
        self._scopes: dict[int, Scope] = {}
        self._batches: dict[Scope, list[int]] = {}
        """Those of each scope. The one that needs most comes first, and is laid out."""
        self._anchors: dict[int, int] = {}
        """How many of each batch's slices have a domain already. Those must not lose its room."""
        for index, kind in sorted(enumerate(kinds), key=lambda it: -_share(it[1])):
            if (rule := kind.fit.domains) is None:
                continue
            anchored = [each for each in rule.tie.slices if each.rows.counts]
            self._anchors[index] = len(anchored)
            if not _follows_others(rule):
                scope = self._scopes[index] = anchored[-1] if anchored else rule.tie.scope
                self._batches.setdefault(scope, []).append(index)
        self._first: list[Layout] | None = None
        self._choice = 0
        self.chosen: dict[Scope, Layout | None] = {}

    def __bool__(self) -> bool:
        return bool(self._batches)

    def in_order(self, order: list[int]) -> list[int]:
        leading = [batches[0] for batches in self._batches.values()]
        return sorted(order, key=lambda it: (-self._anchors.get(it, 0), it not in leading))

    def begin(self, choice: int) -> None:
        self._choice, self.chosen = choice, {}

    def among(self, index: int, pod: TrackedPod) -> Mask | None:
        """Return the nodes for a member. None leaves it free, and none at all ends the attempt."""
        if (scope := self._scopes.get(index)) is None:
            return None
        if scope not in self.chosen:
            self.chosen[scope] = self._choose(scope)
        if (layout := self.chosen[scope]) is None:
            return np.zeros(self._room.cluster.nodes.size, dtype=np.bool_)
        if (row := layout.rows.get(pod)) is None:
            return layout.nodes
        if self._room.is_free:
            self._room.held[pod] = self._room.cluster.nodes.rows[row]
        return layout.nodes if layout.slices is None else layout.slices == layout.slices[row]

    def _choose(self, scope: Scope) -> Layout | None:
        if self.chosen:
            layouts = list(islice(self._layouts(scope), self._choice + 1))
            return layouts[-1] if layouts else None
        if self._choice == 0:
            return next(self._layouts(scope), None)
        if self._first is None:
            self._first = list(islice(self._layouts(scope), MAX_LAYOUTS))
        return self._first[self._choice] if self._choice < len(self._first) else None

    def _layouts(self, scope: Scope) -> Iterator[Layout]:
        room = self._room
        batches = [room.request.batches[index] for index in self._batches[scope]]
        fits = [Fit(room.cluster, batch[0].spec) for batch in batches]
        copies = [self._copies(fit, batch[0]) for fit, batch in zip(fits, batches, strict=True)]
        rule, size = fits[0].domains, len(batches[0])
        assert rule is not None
        locality, tree = rule.tie.locality, rule.tree
        cuts = zip(locality.slices, rule.tie.slices, strict=False)
        slices = {rule.depth(it.level): it.size for it, run in cuts if not run.rows.counts}
        slices = {depth: each for depth, each in slices.items() if size % each == 0}
        spans = rule.spans(copies[0], slices)
        asked = max(rule.required, rule.depth(locality.preferred))
        lowest = max(asked, len(tree) - 2) if room.is_free else asked
        codes = tree[max(slices)].codes if slices else None
        room.ledger.effort += 10
        for depth in range(
            lowest if room.minds_preferences else rule.required, rule.required - 1, -1
        ):
            if depth >= 0:
                is_viable = tree[depth].is_named & (spans.room[depth] >= size)
                for batch, each in zip(batches[1:], copies[1:], strict=True):
                    is_viable &= tree[depth].sums(each) >= len(batch)
                if not is_viable.any():
                    continue
            if not room.is_free:
                masks = [fits[0].static]
                if depth >= 0:
                    order = room.rank_domains(batches[0], fits[0], tree[depth], is_viable)
                    masks = [tree[depth].codes == each for each in order[:_PER_LEVEL]]
                for mask in masks:
                    rows = self._cheapest(fits[0], copies[0] * mask, slices, size) if slices else []
                    if rows or not slices:
                        yield Layout(depth, mask, dict(zip(batches[0], rows, strict=False)), codes)
                continue
            found = spans.anywhere(size) if depth < 0 else spans.within(depth, is_viable, size)
            for span in found[:_PER_LEVEL]:
                rows = spans.rows(span, size)
                level = tree[span.depth if len(batches) == 1 else max(depth, 0)]
                is_open = depth < 0 and len(batches) > 1
                mask = fits[0].static if is_open else np.isin(level.codes, level.codes[rows])
                yield Layout(depth, mask, dict(zip(batches[0], rows, strict=False)), codes)

    def _copies(self, fit: Fit, pod: TrackedPod) -> Column:
        copies = copies_by_node(fit, self._room.available(pod))
        if self._room.is_free and not self._room.lesser:
            copies *= fit.passing(*EvictionHelps) if len(fit.others) > 1 else True
        is_solitary = pod.spec.constraints.ports or any(any(it.one_per()) for it in fit.others)
        return np.minimum(copies, 1 if is_solitary else 2**20)

    def _cheapest(self, fit: Fit, copies: Column, slices: dict[int, int], size: int) -> list[int]:
        """Lay slices out on as few of the most attractive nodes as will hold them."""
        order = (-self._room.attraction(fit) * (copies > 0) - (copies > 0)).argsort(kind="stable")
        taken = int(copies[order].cumsum().searchsorted(size)) + 1
        while True:
            some = np.zeros_like(copies)
            some[order[:taken]] = copies[order[:taken]]
            assert fit.domains is not None
            spans = fit.domains.spans(some, slices)
            if found := spans.anywhere(size):
                return spans.rows(found[0], size)
            if taken >= np.count_nonzero(copies):
                return []
            taken += taken // 2 + 1


def _share(kind: Kind) -> float:
    capacity, request = kind.fit.cluster.nodes.capacity, kind.fit.pod.request
    return kind.size * max(amount / capacity.get(name, 1) for name, amount in request.items())


def _follows_others(rule: Domains) -> bool:
    """Those that join members which have their room need no layout: they go as near as they can."""
    tie = rule.tie
    return not tie.locality.levels or bool((tie.scope, *tie.slices)[-1].rows.counts)
