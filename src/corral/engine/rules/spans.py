"""Choosing nodes for equal members by counting: the fewest domains at each level, from the top.

Among equals, the choice breaks the smallest whole domains, and then leaves the least room over.
It is exact where the domains of a level can be chosen in at most `_ALL_WAYS` ways.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from corral.engine.state.nodes.table import Column, Mask
from corral.engine.state.nodes.tree import Level

_ALL_WAYS = 40
_TIGHTEST = 6
_MAX_TRIES = 300


class Span(NamedTuple):
    """Smaller is better, field by field."""

    counts: tuple[int, ...]
    """The domains that it uses, by level."""
    broken: tuple[int, ...]
    """The room of those among them that were whole."""
    left_over: int
    depth: int
    domains: tuple[int, ...]
    """Those of the lowest level that it has chosen for, the largest first."""


class Spans:
    def __init__(
        self, tree: list[Level], copies: Column, is_used: Mask, slices: dict[int, int]
    ) -> None:
        """`copies` is how many members each row has room for. `slices` has sizes by depth."""
        self._tree = tree
        self._tries = 0
        self._stops = sorted({*slices, max(len(tree) - 2, 0), len(tree) - 1})
        """Domains are pooled down to each of these depths, and then divided one by one."""
        self.room: list[Column] = []
        below = tree[-1].sums(copies)
        for depth in reversed(range(len(tree))):
            if size := slices.get(depth):
                below = below // size * size * tree[depth].is_named
            self.room.insert(0, below)
            size = len(tree[depth - 1].parents) if depth else 1
            below = np.bincount(tree[depth].parents, below, size).astype(np.int64)
        self._whole = [
            room * (it.sums(is_used.astype(np.int64)) == 0)
            for it, room in zip(tree, self.room, strict=True)
        ]

    def tightest(self, depth: int, among: Mask) -> Column:
        """Return domains of a level, those first that a small job spoils least."""
        domains = ancestors = among.nonzero()[0]
        broken: list[Column] = []
        room: list[Column] = []
        for above in range(depth, -1, -1):
            broken.append(self._whole[above][ancestors])
            room.insert(0, self.room[above][ancestors])
            ancestors = self._tree[above].parents[ancestors]
        order: Column = domains[np.lexsort((*room, *broken))]
        return order

    def within(self, depth: int, among: Mask, size: int) -> list[Span]:
        """Return a choice inside each of a few domains of a level that have room, best first."""
        domains = self.tightest(depth, among & (self.room[depth] >= size))
        # A roomier one may do with fewer domains below it.
        roomiest = domains[(-self.room[depth][domains]).argsort(kind="stable")]
        most = _ALL_WAYS if len(domains) <= _ALL_WAYS and depth < len(self._tree) - 2 else _TIGHTEST
        spans = []
        for domain in dict.fromkeys((*domains[:most].tolist(), *roomiest[:2].tolist())):
            span, above = self._choose(depth, np.array([domain]), size), depth
            while span and above > 0:
                domain, above = self._tree[above].parents[domain], above - 1
                span = span._replace(broken=(int(self._whole[above][domain]), *span.broken))
            spans += [span] if span else []
        return sorted(spans, key=lambda each: each[:3])

    def anywhere(self, size: int) -> list[Span]:
        span = self._choose(0, np.arange(len(self.room[0])), size)
        return [span] if span else []

    def rows(self, span: Span, size: int) -> list[int]:
        """Return a row for each member, in the order of the nodes' paths."""
        nodes = sorted(self._divide(span, size))
        rows: list[int] = np.argsort(self._tree[-1].codes)[nodes].tolist()
        return rows

    def _divide(self, span: Span, size: int) -> Iterator[int]:
        for domain in span.domains:
            share = min(size, int(self.room[span.depth][domain]))
            size -= share
            if span.depth == len(self._tree) - 1:
                yield from [domain] * share
            elif below := self._choose(span.depth + 1, self._children(span.depth, [domain]), share):
                yield from self._divide(below, share)

    def _choose(self, depth: int, pool: Column, size: int) -> Span | None:
        room, is_last = self.room[depth], depth in self._stops
        pool = pool[(-room[pool]).argsort(kind="stable")][: np.count_nonzero(room[pool])]
        fewest = int(room[pool].cumsum().searchsorted(size)) + 1
        if fewest > len(pool):
            return None
        best = None
        for chosen in self._ways(depth, pool, fewest, size):
            self._tries += 1
            broken, held = int(self._whole[depth][chosen].sum()), int(room[chosen].sum())
            span = Span((fewest,), (broken,), held - size, depth, tuple(chosen))
            below = (
                None if is_last else self._choose(depth + 1, self._children(depth, chosen), size)
            )
            if below:
                span = below._replace(
                    counts=(fewest, *below.counts), broken=(broken, *below.broken)
                )
            best = min(best or span, span, key=lambda each: each[:3])
            if self._tries > _MAX_TRIES or is_last:
                break
        return best

    def _ways(self, depth: int, pool: Column, fewest: int, size: int) -> Iterator[list[int]]:
        """Yield sets of the fewest domains that have room. `pool` has the largest first."""
        room, largest, rest = self.room[depth], pool[: fewest - 1], pool[fewest - 1 :]
        rest = rest[room[rest] >= size - room[largest].sum()]
        rest = rest[np.lexsort((room[rest], self._whole[depth][rest]))]
        yield [*largest.tolist(), int(rest[0])]
        if math.comb(len(pool), fewest) <= _ALL_WAYS:
            ways = map(list, combinations(pool.tolist(), fewest))
            yield from (each for each in ways if room[each].sum() >= size)
        else:
            yield pool[:fewest].tolist()
            yield from ([*largest.tolist(), each] for each in islice(rest.tolist(), 1, _TIGHTEST))

    def _children(self, depth: int, domains: Sequence[int]) -> Column:
        parents = self._tree[depth + 1].parents
        firsts, ends = parents.searchsorted(domains), parents.searchsorted(domains, "right")
        return np.concatenate([np.arange(*each) for each in zip(firsts, ends, strict=True)])
