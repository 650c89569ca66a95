"""What the filters on volumes share."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from corral.engine.filters.base import Filter
from corral.engine.signals import Topic
from corral.model.pods import Pod

if TYPE_CHECKING:
    from corral.engine.volumes.storage import Storage


class VolumeFilter(Filter):
    """Its causes are their own descriptions."""

    __slots__ = ("catalog", "pod", "storage")

    def __init__(self, storage: "Storage", pod: Pod) -> None:
        self.nodes = storage.nodes
        self.storage = storage
        self.catalog = storage.catalog
        self.pod = pod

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
