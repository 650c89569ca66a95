"""What the queues used, held and waited for over the last day."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from corral.engine.views import View
from corral.model.values import EMPTY
from corral.web.recording.set_aside import SetAside

MAX_FINE = 900
MAX_SAMPLED_QUEUES = 200
MAX_RESOURCES = 32
"""Any pod can ask for a resource of a new name."""

USED, HELD, PENDING = range(3)
CLUSTER = ""
"""The path of the first row, whose USED is the capacity. The second is the root's."""


class Snapshot(NamedTuple):
    """It holds until the next one. A queue with nothing has no row."""

    time: float
    paths: tuple[str, ...]
    resources: tuple[str, ...]
    values: NDArray[np.float64]
    """By path, then USED, HELD or PENDING, then resource."""
    is_whole: bool = True
    """False if there were too many queues, and only the busiest have rows."""

    def pick(self, paths: Sequence[str], resources: Sequence[str]) -> NDArray[np.float64]:
        """Return the values in another layout, with zeros for what it lacks."""
        padded = np.zeros((len(self.paths) + 1, 3, len(self.resources) + 1))
        padded[:-1, :, :-1] = self.values
        return padded[_indexes(self.paths, paths)][:, :, _indexes(self.resources, resources)]


class Trends:
    def __init__(self) -> None:
        self.fine: deque[Snapshot] = deque()
        """One for each second in which something changed."""
        self.coarse: deque[Snapshot] = deque(maxlen=1500)
        """Before those, the mean of each minute, so that totals stay exact."""
        self._sampled: object = None

    def sample(self, view: View, set_aside: SetAside, now: float) -> None:
        """Call it every second. While nothing changes, that is one comparison."""
        root, nodes, fine = view.root, view.nodes, self.fine
        state = (view.version, nodes.version, len(set_aside.charged), *root.pending.items())
        if state == self._sampled:
            return
        self._sampled, tally = state, set_aside.tally(view)
        rows = {CLUSTER: (nodes.capacity, EMPTY, EMPTY)} | {
            path: (tally.in_use(queue), tally.held(queue), queue.pending)
            for path, queue in view.queues.items()
            if queue.used or queue.pending or queue is root
        }
        offered = [name for name in root.pending if name in nodes.capacity]
        resources = _first_resources([*root.used, *offered, *nodes.capacity, *root.pending])
        values = [[[it.get(name, 0) for name in resources] for it in row] for row in rows.values()]
        snapshot = _busiest(Snapshot(now, tuple(rows), resources, np.array(values, dtype=float)))
        if fine and fine[-1].paths == snapshot.paths:
            snapshot = snapshot._replace(paths=fine[-1].paths)
        if fine and fine[-1].time // 1 == now // 1:
            fine.pop()
        fine.append(snapshot)
        if len(fine) > MAX_FINE:
            self._fold_a_minute()

    def _fold_a_minute(self) -> None:
        fine, minute = self.fine, [self.fine.popleft()]
        while fine[0].time // 60 == minute[0].time // 60:
            minute.append(fine.popleft())
        times = [*(each.time for each in minute), fine[0].time]
        # A quiet hour would drown the minute before it.
        quiet = [minute.pop()] if times[-1] - times[-2] > 60 else []
        if minute:
            times = times[: len(minute) + 1]
            shares = [(end - start) / (times[-1] - times[0]) for start, end in pairwise(times)]
            self.coarse.append(_busiest(weighted_sum(minute, shares)))
        self.coarse += quiet


def weighted_sum(snapshots: Sequence[Snapshot], weights: Sequence[float]) -> Snapshot:
    paths = tuple(dict.fromkeys(path for each in snapshots for path in each.paths))
    resources = _first_resources([name for each in snapshots[::-1] for name in each.resources])
    values = np.zeros((len(paths), 3, len(resources)))
    for each, weight in zip(snapshots, weights, strict=True):
        is_alike = each.paths == paths and each.resources == resources
        values += weight * (each.values if is_alike else each.pick(paths, resources))
    is_whole = all(each.is_whole for each in snapshots)
    return Snapshot(snapshots[0].time, paths, resources, values, is_whole)


def _first_resources(names: list[str]) -> tuple[str, ...]:
    return tuple(sorted(list(dict.fromkeys(names))[:MAX_RESOURCES]))


def _busiest(snapshot: Snapshot) -> Snapshot:
    """Keep the queues with the largest part of any of the root's figures."""
    time, paths, resources, values, _ = snapshot
    if len(paths) - 2 <= MAX_SAMPLED_QUEUES:
        return snapshot
    parts = (values[2:] / np.maximum(values[1], 1)).max(axis=(1, 2))
    rows = [0, 1, *np.sort(np.argsort(-parts, kind="stable")[:MAX_SAMPLED_QUEUES] + 2).tolist()]
    return Snapshot(time, tuple(paths[row] for row in rows), resources, values[rows], False)


def _indexes(have: Sequence[str], wanted: Sequence[str]) -> list[int]:
    index_of = dict(zip(have, range(len(have)), strict=True))
    return [index_of.get(name, -1) for name in wanted]
