"""All the filters that apply to one pod."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from corral.engine.rules.base import EvictionHelps, Filter, PodFilter
from corral.engine.rules.domains import Domains
from corral.engine.rules.preferences import has_soft_taints, most_preferred
from corral.engine.rules.registry import POD_FILTERS
from corral.engine.rules.resources import ResourceFit
from corral.engine.rules.static import static_filters, static_mask
from corral.engine.state.cluster import Cluster
from corral.engine.state.nodes.table import Host, Mask
from corral.engine.state.pods import TrackedPod
from corral.engine.state.signals import Topic
from corral.model.constraints import Constraints
from corral.model.pods import Pod

MAX_NEIGHBOURS = 64


@lru_cache(maxsize=1024)
def _possible_filters(rules: Constraints, has_devices: bool) -> list[type[PodFilter]]:
    possible = (each for each in POD_FILTERS if has_devices or not each.is_about_devices)
    return [each for each in possible if each.may_apply(rules)]


class Fit:
    """Judges nodes for a pod. Pods may come and go between calls, but nodes may not."""

    __slots__ = (
        "_has_wishes",
        "cluster",
        "domains",
        "nodes_version",
        "others",
        "pod",
        "room",
        "static",
    )

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        nodes, rules = cluster.nodes, pod.constraints
        self.cluster = cluster
        self.pod = pod
        self.nodes_version = nodes.version
        self.static = static_mask(nodes, rules.node_rules)
        self.room = ResourceFit(nodes, pod.request)
        self.others = [
            each(cluster, pod)
            for each in _possible_filters(rules, cluster.has_devices)
            if each.applies(cluster, pod)
        ]
        self.domains: Domains | None = None
        if pod.uid in cluster.ties:
            self.domains = next(each for each in self.others if isinstance(each, Domains))
        self._has_wishes = cluster.preferences and bool(
            rules.preferences
            or has_soft_taints(nodes)
            or any(each.weight for each in cluster.peers.terms_against(pod))
        )

    @property
    def weight(self) -> int:
        """The effort of one try, in units of a plain placement."""
        return 6 if self.others and self.others[-1].is_about_devices else 1

    @property
    def looks_beyond_its_node(self) -> bool:
        return any(each.eviction_helps is EvictionHelps.ANYWHERE for each in self.others)

    def neighbours(self, host: Host) -> list[TrackedPod]:
        """Return pods on other nodes that may be why a host is rejected. A trial must show it."""
        objecting = (
            each
            for each in self.others
            if each.eviction_helps is EvictionHelps.ANYWHERE and not each.allows(host)
        )
        pods = (pod for each in objecting for pod in each.neighbours(host))
        return list(dict.fromkeys(islice(pods, MAX_NEIGHBOURS)))

    def best(self, *, tightest: bool = False, among: Mask | None = None) -> Host | None:
        """Choose among all the feasible nodes."""
        order = self.cluster.order
        pack = None if tightest else self.cluster.pack
        has_wishes = self._has_wishes or tightest or self.domains or pack
        picky = self.others and [each for each in self.others if each.has_favourites]
        if among is None and not (has_wishes or picky) and self.cluster.nodes.count:
            # The favourite usually has room, and then no other node needs a look.
            favourite = order.first()
            if self.room.allows(favourite):
                for each in self.others:
                    if not (each.is_quick_on_one_node and each.allows(favourite)):
                        return self._best_of_roomy_nodes()
                if self.static[favourite.row]:
                    return favourite
        feasible = self.feasible() if among is None else self.feasible() & among
        for each in picky:
            feasible = each.favourites(feasible)
        if self._has_wishes:
            feasible = most_preferred(self.cluster, self.pod, feasible)
        if self.domains is not None and feasible.any():
            feasible, tightest = self.domains.best_of(feasible), True
        if pack is not None:
            feasible, fills_nodes = pack(self.pod, feasible)
            tightest |= fills_nodes
        return order.first_of(feasible, tightest=tightest)

    def _best_of_roomy_nodes(self) -> Host | None:
        """Look at the columns of resources only if the node that is best otherwise is full."""
        order, mask = self.cluster.order, self.static.copy()
        for each in self.others:
            each.narrow(mask)
        if (host := order.first_of(mask)) is None or self.room.allows(host):
            return host
        self.room.narrow(mask)
        return order.first_of(mask)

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

    def passing(self, *kinds: EvictionHelps) -> Mask:
        """Return the nodes that are large enough and pass the filters of these kinds."""
        mask = self.static & self.room.large_enough()
        for each in self.others:
            if each.eviction_helps in kinds:
                each.narrow(mask)
        return mask

    def prospects(self) -> tuple[Mask, list[Topic]]:
        """For a pod that fits nowhere: where freed room would help, and what else could."""
        static = static_filters(self.cluster.nodes, self.pod.constraints.node_rules)
        topics = [topic for each in static for topic in each.topics()]
        with_room = self.static.copy()
        self.room.narrow(with_room)
        if not with_room.any():
            # Until some node has room, what the other filters think cannot matter.
            return self.passing(), topics
        for each in self.others:
            topics += each.topics()
        return self.passing(EvictionHelps.NEVER, EvictionHelps.ANYWHERE), topics

    def verdicts(self) -> Iterator[tuple[Filter, dict[str, int]]]:
        """Count each rejected node under the first filter that rejects it."""
        nodes = self.cluster.nodes
        left = nodes.present.copy()
        for each in (
            *static_filters(nodes, self.pod.constraints.node_rules),
            *(each for each in self.others if each.eviction_helps is EvictionHelps.NEVER),
            self.room,
            *(each for each in self.others if each.eviction_helps is not EvictionHelps.NEVER),
        ):
            if reasons := each.explain(left):
                yield each, reasons
                each.narrow(left)
