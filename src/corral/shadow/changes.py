"""What has changed just now, and so may have crossed with a decision in flight.

A subject is one of the constants below, or a pair:

- ("node", name) or ("added", name): a node or its room has changed, or it is new.
- ("namespace", name): its labels or annotations have changed.
- ("bound", namespace) or ("left", namespace): a pod has come to a node, or gone from it.
- ("slow", namespace): a pod has volumes or devices, so it is bound well after it is placed.
- ("started", queue) or ("ended", queue): the queue's usage has risen or fallen.
"""

import math
from collections.abc import Hashable

QUEUES = "the queues"
UNSCHEDULED = "usage that no scheduler has granted"
_MEMORY = 900.0


class Changes:
    def __init__(self) -> None:
        self._times: dict[Hashable, float] = {}
        self._pruned = -math.inf

    def note(self, subject: Hashable, now: float) -> None:
        self._times[subject] = now

    def latest(self, *subjects: Hashable) -> float:
        return max(self._times.get(each, -math.inf) for each in subjects)

    def prune(self, now: float) -> None:
        if now >= self._pruned + _MEMORY:
            self._times = {key: time for key, time in self._times.items() if time > now - _MEMORY}
            self._pruned = now
