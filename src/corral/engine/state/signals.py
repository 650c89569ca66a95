"""Changes that could help a parked pod.

A topic is any hashable. A `Host` means that room was freed there, and a `Quota` that usage
fell. Filters name further topics, and whoever makes such a change fires them.
"""

from collections.abc import Hashable
from enum import Enum, auto

Topic = Hashable


class Change(Enum):
    NODES = auto()
    """A node came or went, or its taints or its allocatable resources changed."""
    NODE_LABELS = auto()
    """Any label of any node. Prefer `node_label` where the key is known."""
    NAMESPACE_LABELS = auto()
    DEPARTURES = auto()
    """A pod that was expected to leave will not, or not soon."""
    EXPECTED_ENDS = auto()
    """A pod with a limit or a hint has ended early, or now will."""
    MAINTENANCE = auto()
    TURN = auto()
    """A gang's hold has ended."""
    LASTING = auto()
    """A pod whose room is never awaited, such as another scheduler's, has left after all."""


def node_label(key: str) -> Topic:
    return (Change.NODE_LABELS, key)


class Signals:
    def __init__(self) -> None:
        self.fired: list[Topic] = []
        """A trial that is rolled back cuts this back to its old length, and so wakes nobody."""
        self.listeners: dict[Topic, dict[Hashable, None]] = {}

    def fire(self, topic: Topic) -> None:
        if topic in self.listeners:
            self.fired.append(topic)

    def listen(self, topic: Topic, listener: Hashable) -> None:
        self.listeners.setdefault(topic, {})[listener] = None

    def ignore(self, topic: Topic, listener: Hashable) -> None:
        listeners = self.listeners[topic]
        del listeners[listener]
        if not listeners:
            del self.listeners[topic]
