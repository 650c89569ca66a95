"""When the pods on each node are expected to end, as columns that a plan can read at once."""

import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from corral.engine.state.ledger import Ledger
from corral.engine.state.nodes.table import Host, NodeTable
from corral.engine.state.nodes.tally import Counts
from corral.engine.state.pods import BOUND, TrackedPod
from corral.engine.state.queues.queue import Queue
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.runtimes import Runtimes, Source
from corral.engine.state.timers import Timers


class End(NamedTuple):
    when: float
    serial: int
    pod: TrackedPod
    source: Source
    is_outlived: bool
    """The pod has run past its estimate, which has been extended."""


class Timeline:
    """Row r, column k is node r once its first k known ends have come. Column 0 is now.

    A node is read again only when somebody asks, so call `catch_up` first.
    """

    def __init__(
        self, nodes: NodeTable, ledger: Ledger, runtimes: Runtimes, timers: Timers
    ) -> None:
        self._nodes = nodes
        self._ledger = ledger
        self._timers = timers
        self.runtimes = runtimes
        self.ends: dict[int, list[End]] = {}
        """The known ones of each row, soonest first."""
        self.times: Counts = np.zeros((0, 1))
        self.first_estimate: Counts = np.zeros(0)
        """For each node. Every end before it is enforced."""
        self._freed: dict[str, Counts] = {}
        self._stale_at: Counts = np.zeros(0)
        self._checked_at = -math.inf
        self._by_quota: dict[Quota, list[End]] = {}

    @property
    def has_ends(self) -> bool:
        return bool(self._freed)

    def catch_up(self, most: float = math.inf) -> bool:
        """Read at most so many of the nodes that have changed. Return whether any is left."""
        changed, now = self._ledger.changed, self._timers.now
        if len(self.times) < self._nodes.size:
            self._grow(self.times.shape[1])
        if now != self._checked_at:
            self._checked_at = now
            changed.update(dict.fromkeys((self._stale_at <= now).nonzero()[0].tolist()))
        while changed and most > 0:
            self._read(self._nodes.rows[changed.popitem()[0]], now)
            most -= 1
        return bool(changed)

    def freed(self, resource: str) -> Counts:
        """Never modify the result."""
        return self._freed[resource] if resource in self._freed else np.zeros(self.times.shape)

    def ends_under(self, quota: Quota, leaf: Queue) -> list[End]:
        """Return the known ends of the pods that use a quota which applies in a leaf."""
        if quota not in self._by_quota:
            top = next(q for q in leaf.lineage if q is quota or quota in q.member_quotas.values())
            pods = (pod for queue in top.walk() for app in queue.applications for pod in app.pods)
            self._by_quota[quota] = sorted(
                end
                for host in dict.fromkeys(pod.host for pod in pods if pod.host)
                for end in self.ends.get(host.row, ())
                if end.pod.tenant and quota in end.pod.tenant.account.limited
            )
        return self._by_quota[quota]

    def _read(self, host: Host, now: float) -> None:
        ends, row, stale_at, first_estimate = [], host.row, math.inf, math.inf
        for pod in host.pods:
            if pod.room_only or pod.is_lasting:
                continue
            step = self.runtimes.overrun_step(pod, now)
            when, source = self.runtimes.end_of(pod, step[0] if step else now)
            if when == math.inf:
                continue
            ends.append(End(when, pod.serial, pod, source, step is not None))
            if source is not Source.LIMIT:
                first_estimate = min(first_estimate, when)
                stale_at = min(stale_at, step[1] if step else when)
            if pod.state is not BOUND or (pod.leaving and pod.spec.deleted_at is None):
                stale_at = now
        self._stale_at[row], self.first_estimate[row] = stale_at, first_estimate
        if ends or (self.times.shape[1] > 1 and self.times[row, 1] < math.inf):
            ends.sort()
            self._write(row, ends)
        self.ends[row] = ends

    def _write(self, row: int, ends: list[End]) -> None:
        self._by_quota.clear()
        if len(ends) >= self.times.shape[1]:
            self._grow(len(ends) + 1 + len(ends) // 4)
        unused = self.times.shape[1] - 1 - len(ends)
        requests = [end.pod.spec.request for end in ends]
        self.times[row, 1:] = [end.when for end in ends] + [math.inf] * unused
        for resource in (name for request in dict.fromkeys(requests) for name in request):
            if resource not in self._freed and resource in self._nodes.capacity:
                self._freed[resource] = np.zeros(self.times.shape)
        for resource, freed in self._freed.items():
            amounts = [request.get(resource, 0) for request in requests] + [0] * unused
            freed[row, 1:] = list(accumulate(amounts))

    def _grow(self, width: int) -> None:
        rows, columns = self._nodes.size - len(self.times), width - self.times.shape[1]
        self.times = np.pad(self.times, ((0, rows), (0, columns)), constant_values=math.inf)
        self.times[:, 0] = -math.inf
        for resource, freed in self._freed.items():
            wider = np.pad(freed, ((0, 0), (0, columns)), mode="edge")
            self._freed[resource] = np.pad(wider, ((0, rows), (0, 0)))
        self._stale_at = np.pad(self._stale_at, (0, rows), constant_values=math.inf)
        self.first_estimate = np.pad(self.first_estimate, (0, rows), constant_values=math.inf)
