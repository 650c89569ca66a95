"""Bounds from sums. They reject most hopeless requests with no trial, and never a possible one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from corral.engine.rules.base import EvictionHelps
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.nodes.table import Column, Mask
from corral.engine.state.nodes.tally import Counts
from corral.engine.state.pods import TrackedPod
from corral.model.constraints import AffinityTerm
from corral.model.quantity import MAX_AMOUNT
from corral.model.resources import Amounts

MAX_DOMAINS = 8

Available = Callable[[str], Column | Counts]
"""For a resource, the most that could be had on each node."""


class Kind(NamedTuple):
    """One batch of a request, counted."""

    fit: Fit
    size: int
    copies: Column
    """How many such pods each node could take, at most."""


class Domain(NamedTuple):
    """The zone, rack or node for members that have affinity to each other."""

    nodes: Mask
    kinds: list[bool]
    """Which batches must stay inside it."""


def count(cluster: Cluster, batch: Sequence[TrackedPod], available: Available) -> Kind:
    fit = Fit(cluster, batch[0].spec)
    return Kind(fit, len(batch), copies_by_node(fit, available))


def copies_by_node(fit: Fit, available: Available) -> Column:
    copies: Column = np.where(fit.static, 2**31, 0)
    for each in fit.others:
        if each.eviction_helps is EvictionHelps.NEVER and not each.depends_on_order:
            allowed = fit.static.copy()
            each.narrow(allowed)
            copies *= allowed
    for resource, amount in fit.pod.request.items():
        room = available(resource)
        # The cast below rounds down, and numpy's own floor division of floats is far slower.
        divide = np.true_divide if room.dtype.kind == "f" else np.floor_divide
        most = divide(room, amount) if amount <= MAX_AMOUNT else 0
        np.minimum(copies, most, out=copies, casting="unsafe")
    return np.maximum(copies, 0, out=copies)


def placeable(kind: Kind) -> int:
    most = int(kind.copies.sum())
    for key in (key for each in kind.fit.others for key in each.one_per()):
        by_domain = np.bincount(kind.fit.cluster.nodes.label(key).codes, kind.copies, 1)
        most = min(most, int(by_domain[0]) + int(np.count_nonzero(by_domain[1:])))
    for domains in (it for each in kind.fit.others for it in each.all_in_one()):
        by_domain = np.bincount(domains.codes, kind.copies, 2)
        most = min(most, int(by_domain[1:].max()))
    return min(most, kind.size)


def hardest_first(fits: list[Fit]) -> list[int]:
    """Order batches: those with the fewest places to go first, those that follow others last."""
    if len(fits) < 2:
        return [0] * len(fits)
    places = [int(copies_by_node(fit, fit.cluster.nodes.allocatable).sum()) for fit in fits]
    return sorted(
        range(len(fits)), key=lambda it: (bool(fits[it].pod.constraints.affinity), places[it])
    )


def domains(kinds: list[Kind], attraction: Callable[[Fit], Counts]) -> list[Domain]:
    """Return domains that may hold all who must share one, the most attractive first.

    The first member to be placed decides for the rest, and the filters let it go anywhere.
    """
    cluster = kinds[0].fit.cluster
    terms = [term for kind in kinds for term in inward_terms(kind, kinds)]
    if not terms or not cluster.nodes.count:
        return []
    # Of a rack and a zone, the rack is the one to choose.
    term = max(terms, key=lambda each: cluster.nodes.label(each.topology_key).span)
    codes, span = (label := cluster.nodes.label(term.topology_key)).codes, label.span
    is_tied = [
        term in _terms(kind) or cluster.peers.matches(term.pods, kind.fit.pod) for kind in kinds
    ]
    is_viable, merit = np.arange(span) > 0, np.zeros(span)
    for kind, tied in zip(kinds, is_tied, strict=True):
        if tied:
            is_viable &= np.bincount(codes, kind.copies, span) >= kind.size
            merit += np.bincount(codes, attraction(kind.fit), span)
    viable = is_viable.nonzero()[0]
    best = viable[(-merit[viable]).argsort(kind="stable")][:MAX_DOMAINS]
    return [Domain(codes == code, is_tied) for code in best]


def roomy(kinds: list[Kind]) -> list[Mask | None]:
    """For each batch that must share a domain, return the nodes of those with room for them all.

    `domains` tries the choices of one such set of members. A gang can have many sets.
    """
    tied: dict[AffinityTerm, dict[Amounts, list[Kind]]] = {}
    for kind in kinds:
        if any(any(each.all_in_one()) for each in kind.fit.others if any(each.together())):
            alike = tied.setdefault(_terms(kind)[0], {})
            alike.setdefault(kind.fit.pod.request, []).append(kind)
    masks: dict[Fit, Mask] = {}
    for term, by_request in tied.items():
        label = kinds[0].fit.cluster.nodes.label(term.topology_key)
        is_viable = np.arange(label.span) > 0
        for same in by_request.values():
            room = np.bincount(label.codes, np.max([it.copies for it in same], axis=0), label.span)
            is_viable &= room >= sum(it.size for it in same)
        masks |= {it.fit: is_viable[label.codes] for same in by_request.values() for it in same}
    return [masks.get(kind.fit) for kind in kinds]


def inward_terms(kind: Kind, kinds: list[Kind]) -> list[AffinityTerm]:
    """Return a batch's affinity to members of the same request."""
    matches = kind.fit.cluster.peers.matches
    return [term for term in _terms(kind) if any(matches(term.pods, it.fit.pod) for it in kinds)]


def depends_on_outsiders(kinds: list[Kind]) -> bool:
    return any(len(inward_terms(kind, kinds)) < len(_terms(kind)) for kind in kinds)


def _terms(kind: Kind) -> list[AffinityTerm]:
    return [term for each in kind.fit.others for term in each.together()]
