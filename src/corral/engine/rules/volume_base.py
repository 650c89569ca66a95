"""What the filters on volumes share."""

from collections.abc import Iterable, Iterator

from corral.engine.allocators.volumes.storage import Storage
from corral.engine.rules.base import PodFilter
from corral.engine.state.cluster import Cluster
from corral.engine.state.signals import Topic
from corral.model.constraints import Constraints
from corral.model.pods import Pod


class VolumeFilter(PodFilter):
    """Its causes are their own descriptions."""

    __slots__ = ("catalog", "storage")

    def __init__(self, cluster: Cluster, pod: Pod) -> None:
        super().__init__(cluster, pod)
        self.storage = cluster.allocator(Storage)
        self.catalog = self.storage.catalog

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return bool(rules.claims)

    def describe(self, cause: object) -> str:
        return str(cause)

    def topics(self) -> Iterator[Topic]:
        """A filter that rejects no node is not what the pod waits for, however storage changes."""
        if any((rejected & self.nodes.present).any() for _, rejected in self.rejections()):
            yield from self.catalog.topics(self.pod)
            yield from self.remedies()

    def remedies(self) -> Iterable[Topic]:
        """Name what could help, beside a change to the pod's claims, volumes and classes."""
        return ()
