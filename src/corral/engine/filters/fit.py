"""All the filters that apply to one pod. A new filter is added in `Fit.__init__`."""

from collections.abc import Iterator

from corral.engine.filters.base import Filter, Relief
from corral.engine.filters.node_affinity import NodeAffinity
from corral.engine.filters.pod_affinity import PodAffinity, PodAntiAffinity
from corral.engine.filters.ports import HostPorts
from corral.engine.filters.preferences import has_soft_taints, most_preferred
from corral.engine.filters.resources import ResourceFit
from corral.engine.filters.spread import SpreadKeys, SpreadSkew
from corral.engine.filters.taints import Cordon, Taints
from corral.engine.nodes.cluster import Cluster
from corral.engine.nodes.table import Host, Mask, NodeTable
from corral.engine.signals import Topic
from corral.model.constraints import NodeRules
from corral.model.pods import Pod

MAX_REASONS = 8


def static_filters(nodes: NodeTable, rules: NodeRules) -> list[Filter]:
    """Return the filters that read only a node's own labels and taints."""
    return [
        Cordon(nodes, rules.tolerations),
        Taints(nodes, rules.tolerations),
        NodeAffinity(nodes, rules),
    ]


def static_mask(nodes: NodeTable, rules: NodeRules) -> Mask:
    """Never modify the result."""

    def build() -> Mask:
        mask = nodes.present.copy()
        for each in static_filters(nodes, rules):
            each.narrow(mask)
        return mask

    return nodes.cached(rules, build)


class Fit:
    """Judges nodes for a pod. Pods may come and go between calls, but nodes may not."""

    __slots__ = ("_has_wishes", "cluster", "nodes_version", "others", "pod", "room", "static")

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        nodes, rules = cluster.nodes, pod.constraints
        self.cluster = cluster
        self.pod = pod
        self.nodes_version = nodes.version
        self.static = static_mask(nodes, rules.node_rules)
        self.room = ResourceFit(nodes, pod.request)
        self.others: list[Filter] = []
        stances = cluster.peers.stances_on(pod)
        if rules.ports:
            self.others.append(HostPorts(cluster, rules.ports))
        if rules.claims or rules.disks:
            self.others += cluster.storage.filters(pod)
        if rules.affinity:
            self.others.append(PodAffinity(cluster, pod))
        if rules.anti_affinity or (stances and not all(each.weight for each in stances)):
            self.others.append(PodAntiAffinity(cluster, pod))
        if rules.spread:
            self.others += (SpreadKeys(cluster, pod), SpreadSkew(cluster, pod))
        self._has_wishes = cluster.preferences and bool(
            rules.preferences
            or has_soft_taints(nodes)
            or (stances and any(each.weight for each in stances))
        )

    def best(self, *, tightest: bool = False) -> Host | None:
        """Choose among all the feasible nodes."""
        order = self.cluster.order
        if not (self.others or self._has_wishes or tightest) and self.cluster.nodes.count:
            # The favourite usually has room, and then no other node needs a look.
            favourite = order.first()
            if self.static[favourite.row] and self.room.allows(favourite):
                return favourite
        feasible = self.feasible()
        if self._has_wishes:
            feasible = most_preferred(self.cluster, self.pod, feasible)
        return order.first_of(feasible, tightest=tightest)

    def feasible(self) -> Mask:
        mask = self.static.copy()
        self.room.narrow(mask)
        for each in self.others:
            if not mask.any():
                break
            each.narrow(mask)
        return mask

    def allows(self, host: Host) -> bool:
        return self.room.allows(host) and self.allows_but_for_room(host)

    def allows_but_for_room(self, host: Host) -> bool:
        return bool(self.static[host.row]) and all(each.allows(host) for each in self.others)

    def passing(self, *reliefs: Relief) -> Mask:
        """Return the nodes that are large enough and pass the filters with these reliefs."""
        mask = self.static & self.room.large_enough()
        for each in self.others:
            if each.relief in reliefs:
                each.narrow(mask)
        return mask

    def prospects(self) -> tuple[Mask, list[Topic]]:
        """For a pod that fits nowhere: where freed room would help, and what else could."""
        topics = list(NodeAffinity(self.cluster.nodes, self.pod.constraints.node_rules).topics())
        with_room = self.static.copy()
        self.room.narrow(with_room)
        if not with_room.any():
            # Until some node has room, what the other filters think cannot matter.
            return self.passing(), topics
        for each in self.others:
            topics += each.topics()
        return self.passing(Relief.NONE, Relief.ANY_NODE), topics

    def verdicts(self) -> Iterator[tuple[Filter, dict[str, int]]]:
        """Count each rejected node under the first filter that rejects it."""
        nodes = self.cluster.nodes
        left = nodes.present.copy()
        for each in (
            *static_filters(nodes, self.pod.constraints.node_rules),
            *(each for each in self.others if each.relief is Relief.NONE),
            self.room,
            *(each for each in self.others if each.relief is not Relief.NONE),
        ):
            if reasons := each.explain(left):
                yield each, reasons
                each.narrow(left)

    def summary(self) -> str:
        """Say why the pod fits nowhere. The order does not depend on the figures."""
        count = self.cluster.nodes.count
        if not count:
            return "the cluster has no nodes"
        parts = []
        for _, reasons in self.verdicts():
            parts += [f"{reasons[reason]} {reason}" for reason in sorted(reasons)[:MAX_REASONS]]
            if len(reasons) > MAX_REASONS:
                parts.append(f"{len(reasons) - MAX_REASONS} more such reasons")
        if not parts:
            return "a node has just become available"
        return f"0 of {count} nodes are available: {'; '.join(parts)}"
