"""Warns while the queues are guaranteed more than the cluster has."""

from collections.abc import Iterable

import structlog

from corral.config.guarantees import promised, shortfalls
from corral.config.values import DEFAULT_PARTITION
from corral.engine.events import (
    Configured,
    Event,
    NamespaceChanged,
    NamespaceRemoved,
    NodeChanged,
    NodeRemoved,
    Synced,
)
from corral.model.policies import Namespace
from corral.model.resources import Amounts, Totals, add

log = structlog.get_logger()


class GuaranteeCheck:
    """Follows the engine's events. It says nothing before `Synced`, while nodes may be missing."""

    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}
        """By resource."""
        self._partition = DEFAULT_PARTITION
        self._namespaces: dict[str, Namespace] = {}  # Those with a guarantee.
        self._promised: Totals | None = None  # Until it is next needed.
        self._nodes: dict[str, Amounts] = {}
        self._capacity: Totals = {}
        self._is_synced = False

    def see(self, events: Iterable[Event]) -> None:
        """Take a batch of events about one kind of object."""
        for event in events:
            match event:
                case NodeChanged(node=node):
                    add(self._capacity, self._nodes.get(node.name, {}), -1)
                    add(self._capacity, node.allocatable)
                    self._nodes[node.name] = node.allocatable
                case NodeRemoved(name=name):
                    add(self._capacity, self._nodes.pop(name, {}), -1)
                case NamespaceChanged(namespace=namespace) if namespace.guaranteed:
                    self._namespaces[namespace.name], self._promised = namespace, None
                case NamespaceChanged(namespace=Namespace(name=name)) | NamespaceRemoved(name=name):
                    if self._namespaces.pop(name, None):
                        self._promised = None
                case Configured(configuration=configuration):
                    self._partition, self._promised = configuration.partition, None
                case Synced():
                    self._is_synced = True
                case _:
                    return  # Batches of pods are large, and hold nothing else.
        if self._is_synced:
            self._compare()

    def _compare(self) -> None:
        """Log when a shortfall begins or ends, and not at each node that an autoscaler adds."""
        if self._promised is None:
            self._promised = promised(self._partition, self._namespaces.values())
        before, self.warnings = self.warnings, shortfalls(self._promised, self._capacity)
        for name in sorted(self.warnings.keys() - before.keys()):
            log.warning("configuration warning", problem=self.warnings[name])
        for name in sorted(before.keys() - self.warnings.keys()) if self._capacity else ():
            log.info("the queues' guarantees fit the cluster again", resource=name)
