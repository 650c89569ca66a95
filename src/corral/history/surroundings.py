"""Follows what a replay needs beside the pods, such as nodes, configurations and orders."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from corral.engine import events
from corral.engine.events import Event
from corral.history import documents
from corral.history.records import ObjectRecord

NODE, NAMESPACE, PRIORITY_CLASS, GROUP = "node", "namespace", "priority class", "group"
CONFIGURATION, ORDERS = "configuration", "orders"
MAX_CHANGES = 50_000

Key = tuple[str, str]

_READERS: dict[type[Event], Callable[[Any], tuple[str, str, object]]] = {
    events.Configured: lambda it: (CONFIGURATION, "", it.configuration.keys),
    events.ControlsChanged: lambda it: (
        ORDERS,
        "",
        tuple(order.as_asked() for order in it.controls) or None,
    ),
    events.NamespaceChanged: lambda it: (NAMESPACE, it.namespace.name, it.namespace),
    events.NamespaceRemoved: lambda it: (NAMESPACE, it.name, None),
    events.PriorityClassChanged: lambda it: (
        PRIORITY_CLASS,
        it.priority_class.name,
        it.priority_class,
    ),
    events.PriorityClassRemoved: lambda it: (PRIORITY_CLASS, it.name, None),
    events.PodGroupChanged: lambda it: (
        GROUP,
        f"{it.group.dialect}/{it.group.namespace}/{it.group.name}",
        replace(it.group, finished=0),  # A replay makes its own progress.
    ),
    events.PodGroupRemoved: lambda it: (GROUP, f"{it.dialect}/{it.namespace}/{it.name}", None),
}


class Surroundings:
    def __init__(self) -> None:
        self._current: dict[Key, object] = {}
        self.changes: deque[tuple[Key, float, object]] = deque()
        self._is_recording = False

    def see(self, event: Event, now: float) -> None:
        if type(event) is events.Synced:  # This replica leads from now on.
            self._is_recording = True
            self.changes.extend((key, now, value) for key, value in self._current.items())
        elif read := _READERS.get(type(event)):
            self.note(*read(event), now)

    def note(self, kind: str, name: str, value: object, now: float) -> None:
        """A value of None is a removal."""
        key = (kind, name)
        if self._current.get(key) == value:
            return
        if value is None:
            del self._current[key]
        else:
            self._current[key] = value
        if self._is_recording and len(self.changes) < MAX_CHANGES + len(self._current):
            self.changes.append((key, now, value))

    def reconcile(self, stored: Iterable[Key], now: float) -> None:
        """Record the removal of what went while nobody was recording."""
        self.changes.extend((key, now, None) for key in stored if key not in self._current)

    def take(self, most: int) -> list[ObjectRecord]:
        taken = (self.changes.popleft() for _ in range(min(most, len(self.changes))))
        return [
            ObjectRecord(*key, time, None if value is None else documents.encode(value))
            for key, time, value in taken
        ]
