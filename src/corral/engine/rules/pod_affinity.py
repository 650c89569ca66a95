"""Required affinity and anti-affinity between pods. Terminating pods count."""

from collections.abc import Iterator

from corral.engine.rules.base import EvictionHelps, PodFilter
from corral.engine.state.cluster import Cluster
from corral.engine.state.nodes.table import Categories, Host, Mask
from corral.engine.state.nodes.tally import Tally
from corral.engine.state.pods import TrackedPod
from corral.engine.state.signals import Change, Topic, node_label
from corral.model.constraints import AffinityTerm, Constraints
from corral.model.pods import Pod


def _topology_topics(terms: list[AffinityTerm]) -> Iterator[Topic]:
    yield Change.NODES
    yield Change.NAMESPACE_LABELS
    for term in terms:
        yield node_label(term.topology_key)


class PodAffinity(PodFilter):
    """A pod counts only if it matches all the terms at once."""

    __slots__ = ()
    depends_on_order = True

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return bool(rules.affinity)

    def rejections(self) -> Iterator[tuple[AffinityTerm | str, Mask]]:
        terms = self.pod.constraints.affinity
        matches = self.cluster.peers.count(tuple(term.pods for term in terms))
        topologies = [self.nodes.label(term.topology_key) for term in terms]
        counts = [matches.by_domain(topology) for topology in topologies]
        # The first of a set of pods that want each other has to go somewhere.
        is_first = not any(each.any() for each in counts) and all(
            self.cluster.peers.matches(term.pods, self.pod) for term in terms
        )
        for term, topology, by_domain in zip(terms, topologies, counts, strict=True):
            yield term.topology_key, topology.codes == 0
            if not is_first:
                lonely = by_domain == 0
                lonely[0] = False
                yield term, lonely[topology.codes]

    def all_in_one(self) -> Iterator[Categories]:
        terms, peers = self.pod.constraints.affinity, self.cluster.peers
        is_first = not peers.count(tuple(term.pods for term in terms)).counts
        if is_first and all(peers.matches(term.pods, self.pod) for term in terms):
            yield from (self.nodes.label(term.topology_key) for term in terms)

    def together(self) -> tuple[AffinityTerm, ...]:
        return self.pod.constraints.affinity

    def describe(self, cause: object) -> str:
        if isinstance(cause, AffinityTerm):
            where = cause.topology_key
            return f"fail pod affinity: no pod with {cause.pods.selector} in their {where}"
        return f"lack topology label {cause}"

    def topics(self) -> Iterator[Topic]:
        terms = self.pod.constraints.affinity
        matches = self.cluster.peers.count(tuple(term.pods for term in terms))
        yield from (matches.rose, matches.fell, *_topology_topics(list(terms)))


class PodAntiAffinity(PodFilter):
    """The pod's own terms, and those of placed pods that match it."""

    __slots__ = ()
    eviction_helps = EvictionHelps.ANYWHERE
    is_quick_on_one_node = True

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return True

    @classmethod
    def applies(cls, cluster: Cluster, pod: Pod) -> bool:
        return bool(pod.constraints.anti_affinity) or any(
            not each.weight for each in cluster.peers.terms_against(pod)
        )

    def one_per(self) -> Iterator[str]:
        for term in self.pod.constraints.anti_affinity:
            if self.cluster.peers.matches(term.pods, self.pod):
                yield term.topology_key

    def neighbours(self, host: Host) -> Iterator[TrackedPod]:
        peers = self.cluster.peers
        for owners in peers.terms_against(self.pod):
            for pod in (
                () if owners.weight else self._nearby(host, owners, owners.term.topology_key)
            ):
                if owners.term in pod.spec.constraints.anti_affinity:
                    yield pod
        for term in self.pod.constraints.anti_affinity:
            for pod in self._nearby(host, peers.count((term.pods,)), term.topology_key):
                if peers.matches(term.pods, pod.spec):
                    yield pod

    def rejections(self) -> Iterator[tuple[tuple[AffinityTerm, bool], Mask]]:
        for term, is_own, pods in self._repelling():
            topology = self.nodes.label(term.topology_key)
            yield (term, is_own), (pods.by_domain(topology) > 0).take(topology.codes)

    def allows(self, host: Host) -> bool:
        for term, _, pods in self._repelling():
            topology = self.nodes.label(term.topology_key)
            if code := topology.codes[host.row]:
                is_alone = len(topology.code_of) == self.nodes.count  # As with host names.
                if host.row in pods.counts if is_alone else pods.by_domain(topology)[code]:
                    return False
        return True

    def _repelling(self) -> Iterator[tuple[AffinityTerm, bool, Tally]]:
        """Yield each term that is in force, whether it is the pod's own, and whom it is about."""
        for term in self.pod.constraints.anti_affinity:
            if (matches := self.cluster.peers.count((term.pods,))).counts:
                yield term, True, matches
        for owners in self.cluster.peers.terms_against(self.pod):
            if not owners.weight:
                yield owners.term, False, owners

    def describe(self, cause: object) -> str:
        assert isinstance(cause, tuple)
        term, is_own = cause
        selector, where = term.pods.selector, term.topology_key
        if is_own:
            return f"fail pod anti-affinity: a pod with {selector} is in their {where}"
        return f"fail another pod's anti-affinity to {selector} in their {where}"

    def topics(self) -> Iterator[Topic]:
        own = list(self.pod.constraints.anti_affinity)
        others = [
            each.term for each in self.cluster.peers.terms_against(self.pod) if not each.weight
        ]
        yield from (self.cluster.peers.count((term.pods,)).fell for term in own)
        yield from others
        yield from _topology_topics(own + others)
