"""Choosing the zone, rack or host of a gang whose members have affinity to each other.

The first member to be placed decides for all the rest, and the filters let it go anywhere.
"""

from typing import NamedTuple

import numpy as np

from corral.engine.filters.fit import Fit, static_mask
from corral.engine.gangs.gang import Batches
from corral.engine.nodes.cluster import Cluster
from corral.engine.nodes.table import Column, Host, Mask, NodeTable
from corral.model.constraints import AffinityTerm
from corral.model.pods import Pod
from corral.model.quantity import MAX_AMOUNT

MAX_TRIED = 8


class Domain(NamedTuple):
    term: AffinityTerm
    nodes: Mask

    def concerns(self, cluster: Cluster, pod: Pod) -> bool:
        return _concerns(cluster, self.term, pod)

    def host_for(self, cluster: Cluster, pod: Pod) -> Host | None:
        return cluster.order.first_of(Fit(cluster, pod).feasible() & self.nodes, tightest=True)


def copies_by_node(nodes: NodeTable, pod: Pod, *, when_empty: bool = False) -> Column:
    """Return how many such pods each node has room for. No other filter can make it more."""
    amounts = nodes.allocatable if when_empty else nodes.free
    copies: Column = np.where(static_mask(nodes, pod.constraints.node_rules), 2**31, 0)
    for resource, amount in pod.request.items():
        np.minimum(copies, 0 if amount > MAX_AMOUNT else amounts(resource) // amount, out=copies)
    return np.maximum(copies, 0)


def roomiest_domains(
    cluster: Cluster, batches: Batches, *, when_empty: bool = False
) -> list[Domain]:
    """Return domains that may hold all who must share one, those with most room now first."""
    specs, nodes = [batch[0].spec for batch in batches], cluster.nodes
    terms = [
        term
        for spec in specs
        for term in spec.constraints.affinity
        if any(cluster.peers.matches(term.pods, each) for each in specs)
    ]
    if not terms or not nodes.count:
        return []
    # Of a rack and a zone, the rack is the one to choose.
    term = max(terms, key=lambda each: int(nodes.label(each.topology_key).codes.max()))
    codes = nodes.label(term.topology_key).codes
    is_viable = np.arange(codes.max() + 1) > 0
    room = np.zeros(len(is_viable))
    for batch in batches:
        if _concerns(cluster, term, spec := batch[0].spec):
            copies = copies_by_node(nodes, spec, when_empty=when_empty)
            is_viable &= np.bincount(codes, copies) >= len(batch)
            room += np.bincount(codes, copies_by_node(nodes, spec))
    viable = is_viable.nonzero()[0]
    best = viable[(-room[viable]).argsort(kind="stable")][:MAX_TRIED]
    return [Domain(term, codes == code) for code in best]


def _concerns(cluster: Cluster, term: AffinityTerm, pod: Pod) -> bool:
    return term in pod.constraints.affinity or cluster.peers.matches(term.pods, pod)
