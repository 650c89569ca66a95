"""Required affinity and anti-affinity between pods. Terminating pods count."""

from collections.abc import Iterator

from corral.engine.filters.base import Filter, Relief
from corral.engine.nodes.cluster import Cluster
from corral.engine.nodes.table import Mask
from corral.engine.signals import Change, Topic, node_label
from corral.model.constraints import AffinityTerm
from corral.model.pods import Pod


class PeerFilter(Filter):
    __slots__ = ("peers", "pod")

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        self.nodes = cluster.nodes
        self.peers = cluster.peers
        self.pod = pod


def _topology_topics(terms: list[AffinityTerm]) -> Iterator[Topic]:
    yield Change.NODES
    yield Change.NAMESPACE_LABELS
    for term in terms:
        yield node_label(term.topology_key)


class PodAffinity(PeerFilter):
    """A pod counts only if it matches all the terms at once."""

    __slots__ = ()

    def rejections(self) -> Iterator[tuple[AffinityTerm | str, Mask]]:
        terms = self.pod.constraints.affinity
        census = self.peers.census(tuple(term.pods for term in terms))
        topologies = [self.nodes.label(term.topology_key) for term in terms]
        counts = [census.by_domain(topology) for topology in topologies]
        # The first of a set of pods that want each other has to go somewhere.
        is_first = not any(each.any() for each in counts) and all(
            self.peers.matches(term.pods, self.pod) for term in terms
        )
        for term, topology, by_domain in zip(terms, topologies, counts, strict=True):
            yield term.topology_key, topology.codes == 0
            if not is_first:
                lonely = by_domain == 0
                lonely[0] = False
                yield term, lonely[topology.codes]

    def describe(self, cause: object) -> str:
        if isinstance(cause, AffinityTerm):
            where = cause.topology_key
            return f"fail pod affinity: no pod with {cause.pods.selector} in their {where}"
        return f"lack topology label {cause}"

    def topics(self) -> Iterator[Topic]:
        terms = self.pod.constraints.affinity
        census = self.peers.census(tuple(term.pods for term in terms))
        yield from (census.rose, census.fell, *_topology_topics(list(terms)))


class PodAntiAffinity(PeerFilter):
    """The pod's own terms, and those of placed pods that match it."""

    __slots__ = ()
    relief = Relief.ANY_NODE

    def rejections(self) -> Iterator[tuple[tuple[AffinityTerm, bool], Mask]]:
        for term in self.pod.constraints.anti_affinity:
            census = self.peers.census((term.pods,))
            if census.counts:
                topology = self.nodes.label(term.topology_key)
                yield (term, True), (census.by_domain(topology) > 0)[topology.codes]
        for stance in self.peers.stances_on(self.pod):
            if not stance.weight:
                topology = self.nodes.label(stance.term.topology_key)
                yield (stance.term, False), (stance.by_domain(topology) > 0)[topology.codes]

    def describe(self, cause: object) -> str:
        assert isinstance(cause, tuple)
        term, is_own = cause
        selector, where = term.pods.selector, term.topology_key
        if is_own:
            return f"fail pod anti-affinity: a pod with {selector} is in their {where}"
        return f"fail another pod's anti-affinity to {selector} in their {where}"

    def topics(self) -> Iterator[Topic]:
        own = list(self.pod.constraints.anti_affinity)
        others = [each.term for each in self.peers.stances_on(self.pod) if not each.weight]
        yield from (self.peers.census((term.pods,)).fell for term in own)
        yield from others
        yield from _topology_topics(own + others)
