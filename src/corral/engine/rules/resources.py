"""A node needs room for the pod's request."""

from collections.abc import Iterator

import numpy as np

from corral.engine.rules.base import EvictionHelps, Filter
from corral.engine.state.nodes.table import Host, Mask, NodeTable
from corral.engine.state.nodes.tally import Counts
from corral.model.resources import Amounts


class ResourceFit(Filter):
    """A request holds no zeros, so a node overcommitted in one resource still serves others."""

    __slots__ = ("request",)
    eviction_helps = EvictionHelps.ON_NODE

    def __init__(self, nodes: NodeTable, request: Amounts) -> None:
        self.nodes = nodes
        self.request = request

    def rejections(self) -> Iterator[tuple[str, Mask]]:
        for resource, amount in self.request.items():
            yield resource, self.nodes.free(resource) < amount

    def describe(self, cause: object) -> str:
        return f"have insufficient {cause}"

    def allows(self, host: Host) -> bool:
        allocatable, used = host.allocatable, host.used
        for resource, amount in self.request.items():
            if allocatable.get(resource, 0) - used.get(resource, 0) < amount:
                return False
        return True

    def shortfall(self, host: Host) -> dict[str, int]:
        return {
            resource: gap
            for resource, amount in self.request.items()
            if (gap := amount - host.free(resource)) > 0
        }

    def gaps(self) -> Counts:
        """Return how far each node is from having room: the sum of the shares that it lacks."""
        gaps = np.zeros(self.nodes.size)
        for resource, amount in self.request.items():
            gaps += np.maximum(1 - self.nodes.free(resource) / float(amount), 0)
        return gaps

    def large_enough(self) -> Mask:
        """Return the nodes that would have room if they were empty."""
        mask = self.nodes.present.copy()
        for resource, amount in self.request.items():
            mask &= self.nodes.allocatable(resource) >= amount
        return mask
