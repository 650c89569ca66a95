"""The storage objects of the cluster, and which pods use them."""

from corral.engine.events import Event
from corral.engine.filters.base import Filter
from corral.engine.nodes.table import Host, NodeTable
from corral.engine.signals import Signals
from corral.model.pods import Pod


class Storage:
    def __init__(self, nodes: NodeTable, signals: Signals) -> None:
        self._nodes = nodes
        self._signals = signals

    def apply(self, event: Event) -> None:
        """Take in an event about a storage object."""
        raise TypeError(f"unknown event {event!r}")

    def obstacle(self, pod: Pod) -> tuple[str, list[object]] | None:
        """Return what keeps a pod off every node, and the topics that could end that."""
        return "volumes are not supported", []

    def filters(self, pod: Pod) -> list[Filter]:
        return []

    def occupy(self, pod: Pod, host: Host, assumed: object) -> object:
        """Record a pod's use of volumes, and return those it is assumed to get.

        `assumed` is what an earlier call returned, when a release is being undone.
        """
        return None

    def vacate(self, pod: Pod, host: Host) -> None:
        pass

    def check_invariants(self, placed: list[tuple[Pod, int]]) -> None:
        pass
