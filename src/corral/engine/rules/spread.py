"""Topology spread constraints that must hold."""

from collections.abc import Iterator

import numpy as np

from corral.engine.rules.base import EvictionHelps, PodFilter
from corral.engine.rules.node_affinity import NodeAffinity
from corral.engine.rules.taints import Taints
from corral.engine.state.nodes.peers import MatchCount, Peers
from corral.engine.state.nodes.table import Categories, Host, Mask, NodeTable
from corral.engine.state.nodes.tally import Counts
from corral.engine.state.pods import TrackedPod
from corral.engine.state.signals import Change, Topic, node_label
from corral.model.constraints import Constraints, PodQuery, Spread
from corral.model.pods import Pod
from corral.model.selectors import NOTHING


def spread_count(peers: Peers, pod: Pod, spread: Spread) -> MatchCount:
    # Here, and only here, Kubernetes takes an empty selector to count no pods.
    selector = spread.selector if spread.selector.requirements else NOTHING
    return peers.count((PodQuery(selector, (pod.namespace,)),), live_only=True)


def count_domains(
    nodes: NodeTable, peers: Peers, pod: Pod, spread: Spread, siblings: tuple[Spread, ...]
) -> tuple[Counts, Mask]:
    """Return the matching pods in each domain, and which domains are eligible."""
    rules = pod.constraints.node_rules
    keys = tuple(each.topology_key for each in siblings)
    topology = nodes.label(spread.topology_key)

    def eligibility() -> tuple[Categories, Mask]:
        eligible = nodes.present.copy()
        for key in keys:
            eligible &= nodes.label(key).codes > 0
        if spread.honour_affinity:
            NodeAffinity(nodes, rules).narrow(eligible)
        if spread.honour_taints:
            Taints(nodes, rules).narrow(eligible)
        domains = np.bincount(topology.codes[eligible], minlength=topology.span) > 0
        codes = (topology.codes * eligible).astype(np.min_scalar_type(topology.span))
        return Categories(codes, topology.code_of), domains

    policy = (spread.topology_key, spread.honour_affinity, spread.honour_taints)
    eligible, domains = nodes.cached((rules, keys, policy), eligibility)
    return spread_count(peers, pod, spread).by_domain(eligible), domains


class SpreadKeys(PodFilter):
    """A node must have every topology label. No eviction changes that."""

    __slots__ = ()

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return bool(rules.spread)

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        for spread in self.pod.constraints.spread:
            yield spread.topology_key, self.nodes.label(spread.topology_key).codes == 0

    def describe(self, cause: object) -> str:
        return f"lack topology label {cause}"

    def topics(self) -> Iterator[Topic]:
        return (node_label(spread.topology_key) for spread in self.pod.constraints.spread)


class SpreadSkew(PodFilter):
    __slots__ = ()
    eviction_helps = EvictionHelps.ANYWHERE
    depends_on_order = True

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return bool(rules.spread)

    def rejections(self) -> Iterator[tuple[Spread, Mask]]:
        constraints = self.pod.constraints.spread
        for spread in constraints:
            counts, domains = count_domains(
                self.nodes, self.cluster.peers, self.pod, spread, constraints
            )
            eligible = counts[domains]
            fewest = eligible.min() if len(eligible) >= max(spread.min_domains, 1) else 0
            crowded = counts > spread.max_skew + fewest - spread.selector.matches(self.pod.labels)
            yield spread, crowded.take(self.nodes.label(spread.topology_key).codes)

    def neighbours(self, host: Host) -> Iterator[TrackedPod]:
        peers = self.cluster.peers
        for spread in self.pod.constraints.spread:
            matches = spread_count(peers, self.pod, spread)
            for pod in self._nearby(host, matches, spread.topology_key):
                if peers.matches(matches.queries[0], pod.spec):
                    yield pod

    def describe(self, cause: object) -> str:
        assert isinstance(cause, Spread)
        return f"would break topology spread over {cause.topology_key} (maxSkew={cause.max_skew})"

    def topics(self) -> Iterator[Topic]:
        yield Change.NODES
        for spread in self.pod.constraints.spread:
            matches = spread_count(self.cluster.peers, self.pod, spread)
            yield from (matches.rose, matches.fell)
