"""The pods that can keep a pod off a node from elsewhere in its zone, rack or other domain.

This only suggests. Whether one of them is in the way is for a trial to show.
"""

from collections.abc import Iterator
from itertools import islice

from corral.engine.filters.base import Relief
from corral.engine.filters.fit import Fit
from corral.engine.filters.spread import spread_census
from corral.engine.nodes.table import Host
from corral.engine.nodes.tally import Tally
from corral.engine.pods import TrackedPod

MAX_NEIGHBOURS = 64


def looks_beyond_its_node(fit: Fit) -> bool:
    return any(each.relief is Relief.ANY_NODE for each in fit.others)


def neighbours(fit: Fit, host: Host) -> list[TrackedPod]:
    """Return those on other nodes that count against a pod, if a rule about them rejects it."""
    if all(each.allows(host) for each in fit.others if each.relief is Relief.ANY_NODE):
        return []
    return list(dict.fromkeys(islice(_counted(fit, host), MAX_NEIGHBOURS)))


def _counted(fit: Fit, host: Host) -> Iterator[TrackedPod]:
    nodes, peers, rules = fit.cluster.nodes, fit.cluster.peers, fit.pod.constraints

    def nearby(tally: Tally, topology_key: str) -> Iterator[TrackedPod]:
        codes = nodes.label(topology_key).codes
        if domain := codes[host.row]:
            rows = ((codes == domain) & (tally.by_node(nodes.size) > 0)).nonzero()[0].tolist()
            yield from (pod for row in rows if row != host.row for pod in nodes.rows[row].pods)

    for stance in peers.stances_on(fit.pod):
        for pod in () if stance.weight else nearby(stance, stance.term.topology_key):
            if stance.term in pod.spec.constraints.anti_affinity:
                yield pod
    censuses = [(peers.census((each.pods,)), each.topology_key) for each in rules.anti_affinity]
    censuses += [(spread_census(peers, fit.pod, each), each.topology_key) for each in rules.spread]
    for census, topology_key in censuses:
        for pod in nearby(census, topology_key):
            if all(peers.matches(query, pod.spec) for query in census.queries):
                yield pod
