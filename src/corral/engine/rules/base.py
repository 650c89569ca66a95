"""What every filter can do, and the traits by which the planner knows how to treat it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from enum import Enum, auto

import numpy as np

from corral.engine.reasons import Reason
from corral.engine.state.cluster import Cluster
from corral.engine.state.nodes.table import Categories, Host, Mask, NodeTable
from corral.engine.state.nodes.tally import Tally
from corral.engine.state.pods import TrackedPod
from corral.engine.state.signals import Topic
from corral.model.constraints import AffinityTerm, Constraints, NodeRules
from corral.model.pods import Pod


class EvictionHelps(Enum):
    """Whether the departure of pods could change a filter's verdict."""

    NEVER = auto()
    ON_NODE = auto()
    """Only pods on the rejected node matter. Their departure wakes a pod without any topic."""
    ANYWHERE = auto()


class Filter(ABC):
    """One rule, applied to one pod. It reads the cluster anew at every call.

    The verdict and the explanation both come from `rejections`, so they cannot disagree.
    """

    __slots__ = ("nodes",)
    nodes: NodeTable
    eviction_helps = EvictionHelps.NEVER
    remedy = ""
    """What a user can do about it, if there is better advice than to relax the rule."""

    @abstractmethod
    def rejections(self) -> Iterable[tuple[object, Mask]]:
        """Yield each cause with the nodes that it rejects."""

    @abstractmethod
    def describe(self, cause: object) -> str:
        """Finish the sentence "3 nodes ...", as in "have too little cpu"."""

    def topics(self) -> Iterable[Topic]:
        """Name the changes after which the pod is worth another try.

        A new node, and a change to a node's taints or size, need no topic for that same node.
        """
        return ()

    def narrow(self, mask: Mask) -> None:
        """Clear the rejected nodes from `mask`."""
        for _, rejected in self.rejections():
            mask &= ~rejected

    def allows(self, host: Host) -> bool:
        return not any(rejected[host.row] for _, rejected in self.rejections())

    def explain(self, among: Mask) -> dict[str, int]:
        """Count the rejected nodes by reason. One node can count under several."""
        reasons: dict[str, int] = {}
        for cause, rejected in self.rejections():
            if count := int(np.count_nonzero(rejected & among)):
                reason = self.describe(cause)
                reasons[reason] = max(count, reasons.get(reason, 0))
        return reasons


class NodeFilter(Filter):
    """Reads only the node itself, so its verdicts are kept until some node changes."""

    __slots__ = ("rules",)

    def __init__(self, nodes: NodeTable, rules: NodeRules) -> None:
        self.nodes = nodes
        self.rules = rules


class PodFilter(Filter):
    """Reads what is on the nodes, or other objects of the cluster."""

    __slots__ = ("cluster", "pod")
    is_quick_on_one_node = False
    """Whether `allows` costs much less than judging every node."""
    depends_on_order = False
    """Whether pods that fit together might not, if they are placed in another order."""
    is_about_devices = False
    """It reads claims and pools, which can change while the nodes do not."""
    follows_room = False
    """Where a node lacks room, that is why it objects, and the same ends will cure both."""
    limits_quota = False
    has_favourites = False

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        self.nodes = cluster.nodes
        self.cluster = cluster
        self.pod = pod

    @staticmethod
    @abstractmethod
    def may_apply(rules: Constraints) -> bool:
        """Whether it could ever reject a node for a pod with these constraints."""

    @classmethod
    def applies(cls, cluster: Cluster, pod: Pod) -> bool:
        """Whether it could as the cluster stands."""
        return True

    def obstacle(self) -> tuple[Reason, Iterable[Topic]] | None:
        """Return what keeps the pod off every node, and the topics that could end that."""
        return None

    def favourites(self, feasible: Mask) -> Mask:
        """Return the best of the feasible nodes, if it `has_favourites`."""
        return feasible

    def neighbours(self, host: Host) -> Iterable[TrackedPod]:
        """Yield pods on other nodes whose departure might let the pod onto a host."""
        return ()

    def one_per(self) -> Iterable[str]:
        """Name the node labels in each of whose values only one such pod can run."""
        return ()

    def all_in_one(self) -> Iterable[Categories]:
        """Yield the sets of domains of which all such pods that come next must share one."""
        return ()

    def together(self) -> Iterable[AffinityTerm]:
        """Yield the terms that tie the pod to the zone, rack or node of other pods."""
        return ()

    def _nearby(self, host: Host, tally: Tally, topology_key: str) -> Iterator[TrackedPod]:
        """Yield the pods of the other nodes in a host's domain on which `tally` counts any."""
        nodes = self.nodes
        codes = nodes.label(topology_key).codes
        if domain := codes[host.row]:
            rows = ((codes == domain) & (tally.by_node(nodes.size) > 0)).nonzero()[0].tolist()
            yield from (pod for row in rows if row != host.row for pod in nodes.rows[row].pods)
