"""What every filter can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from enum import Enum, auto

import numpy as np

from corral.engine.nodes.table import Host, Mask, NodeTable
from corral.engine.signals import Topic


class Relief(Enum):
    """Whether the departure of pods could change a filter's verdict."""

    NONE = auto()
    SAME_NODE = auto()
    """Only pods on the rejected node matter. Their departure wakes a pod without any topic."""
    ANY_NODE = auto()


class Filter(ABC):
    """One rule, applied to one pod. It reads the cluster anew at every call.

    The verdict and the explanation both come from `rejections`, so they cannot disagree.
    """

    __slots__ = ("nodes",)
    relief = Relief.NONE

    def __init__(self, nodes: NodeTable) -> None:
        self.nodes = nodes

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
