"""Soft preferences. They choose among the feasible nodes and never reject one.

Each kind is scaled to 0..1 over those nodes and weighted as kube-scheduler weighs it.
"""

from collections.abc import Iterator

import numpy as np

from corral.engine.rules.spread import count_domains
from corral.engine.rules.taints import taint_sets, untolerated
from corral.engine.state.cluster import Cluster
from corral.engine.state.nodes.table import Mask, NodeTable
from corral.engine.state.nodes.tally import Counts, Tally
from corral.model.constraints import Preferences
from corral.model.nodes import Effect
from corral.model.pods import Pod

_TAINT_WEIGHT = 3
_OTHER_WEIGHT = 2
_SOFT = (Effect.PREFER_NO_SCHEDULE,)
_NO_WISHES = Preferences()


def has_soft_taints(nodes: NodeTable) -> bool:
    return nodes.cached(
        _SOFT, lambda: any(untolerated(taints, (), _SOFT) for taints in taint_sets(nodes).code_of)
    )


def most_preferred(cluster: Cluster, pod: Pod, feasible: Mask) -> Mask:
    """Return those of the feasible nodes that share the best score."""
    rows = feasible.nonzero()[0]
    if len(rows) < 2:
        return feasible
    total = np.zeros(len(rows))
    for weight, scores in _scores(cluster, pod):
        among = scores[rows]
        low, high = among.min(), among.max()
        if high > low:
            total += weight * (among - low) / (high - low)
    best = np.zeros_like(feasible)
    best[rows[total >= total.max() - 1e-9]] = True
    return best


def _scores(cluster: Cluster, pod: Pod) -> Iterator[tuple[int, Counts]]:
    nodes, peers = cluster.nodes, cluster.peers
    wishes = pod.constraints.preferences or _NO_WISHES

    if has_soft_taints(nodes):
        sets, tolerations = taint_sets(nodes), pod.constraints.node_rules.tolerations
        faults = [len(untolerated(taints, tolerations, _SOFT)) for taints in ((), *sets.code_of)]
        yield _TAINT_WEIGHT, -np.array(faults, dtype=float)[sets.codes]

    if wishes.nodes:
        scores = np.zeros(nodes.size)
        for weight, selector in wishes.nodes:
            scores += weight * nodes.matching(selector)
        yield _OTHER_WEIGHT, scores

    attractions: list[tuple[int, str, Tally]] = [
        (weight, term.topology_key, peers.count((term.pods,))) for weight, term in wishes.pods
    ]
    attractions += [
        (each.weight, each.term.topology_key, each)
        for each in peers.terms_against(pod)
        if each.weight
    ]
    if attractions:
        scores = np.zeros(nodes.size)
        for weight, key, tally in attractions:
            topology = nodes.label(key)
            scores += weight * tally.by_domain(topology)[topology.codes]
        yield _OTHER_WEIGHT, scores

    if wishes.spread:
        scores = np.zeros(nodes.size)
        for spread in wishes.spread:
            counts, domains = count_domains(nodes, peers, pod, spread, wishes.spread)
            counts[0] = counts.max() + 1  # A node without the label is the worst choice.
            crowding = counts * np.log(np.count_nonzero(domains) + 2)
            scores -= crowding[nodes.label(spread.topology_key).codes]
        yield _OTHER_WEIGHT, scores
