"""When requests that hold nothing would start, if each went in its turn and all ended on time."""

import math
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import count

import numpy as np

from corral.engine.plan.counting import copies_by_node
from corral.engine.rules.fit import Fit
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import needs_of
from corral.engine.state.holds import Holds
from corral.engine.state.nodes.table import Column
from corral.engine.state.nodes.tally import Counts
from corral.engine.state.pods import Request
from corral.engine.state.queues.quotas import Account, Quota
from corral.engine.state.timeline import Timeline
from corral.model.resources import Amounts

_NODES_PER_STEP = 2500


class Projection:
    """It counts room, and the quotas of one account. Holders keep what they hold."""

    def __init__(
        self, cluster: Cluster, holds: Holds, timeline: Timeline, account: Account
    ) -> None:
        timeline.catch_up()
        self._cluster, self._timeline, self._serials = cluster, timeline, count()
        self.now = holds.now
        self.steps = 0
        """The work done so far."""
        rows, columns = np.isfinite(timeline.times).nonzero()
        order = timeline.times[rows, columns].argsort()
        self._rows, self._columns = rows[order], columns[order]
        self._times = timeline.times[self._rows, self._columns]
        self._ended = 0
        self._free: dict[str, Counts] = {}
        self._planned: list[tuple[float, int, Column, Amounts]] = []
        """The ends of pods that have not started yet."""
        self._headroom = {quota: quota.headroom() for quota in account.limited}
        self._leaf = account.queue
        self._returns: dict[Quota, list[tuple[float, int, Amounts]]] = {
            it: [] for it in account.limited
        }
        self._unread = set(account.limited)
        """Most quotas are never short, and then their running pods need no look."""
        for hold in holds.all:
            if hold.needs:
                start = hold.outlook.start or math.inf
                places = [
                    (np.array([hold.members[pod].row for pod in held]), held[0].spec.request)
                    for batch in hold.owner.batches
                    if (held := [pod for pod in batch if pod in hold.members])
                ]
                self._run(hold.owner, max(start, self.now), places)

    def start(self, request: Request) -> float | None:
        """Place the next request. None means that the known ends do not make room for it."""
        earliest = self._await_quota(request)
        while self._next_end() <= earliest < math.inf:
            self._pass(1 + self._ended // 16)
        self.now = max(self.now, earliest)
        places = []
        for batch in request.batches:
            fit = Fit(self._cluster, batch[0].spec)
            rows = self._await_room(fit, len(batch)) if self.now < math.inf else None
            if rows is None:
                self.now = math.inf
                return None
            self._shift(rows, fit.pod.request, -1)
            places.append((rows, fit.pod.request))
        self._run(request, self.now, places)
        return self.now

    def _run(
        self, request: Request, start: float, places: Sequence[tuple[Column, Amounts]]
    ) -> None:
        end = start + self._timeline.runtimes.duration_of(request)
        for quota, need in needs_of(request).items():
            if quota in self._headroom:
                headroom = self._headroom[quota]
                headroom.update({name: headroom[name] - need.get(name, 0) for name in headroom})
                heappush(self._returns[quota], (end, next(self._serials), need))
        for rows, amounts in places:
            heappush(self._planned, (end, next(self._serials), rows, amounts))

    def _await_quota(self, request: Request) -> float:
        earliest = self.now
        for quota, need in needs_of(request).items():
            if quota not in self._headroom:
                continue
            headroom, returns = self._headroom[quota], self._returns[quota]
            while any(need[name] > left for name, left in headroom.items() if name in need):
                if quota in self._unread:
                    self._unread.remove(quota)
                    ends = self._timeline.ends_under(quota, self._leaf)
                    returns += [(it.when, next(self._serials), it.pod.bill) for it in ends]
                    returns.sort()
                if not returns:
                    return math.inf
                when, _, amounts = heappop(returns)
                earliest = max(earliest, when)
                headroom.update({name: headroom[name] + amounts.get(name, 0) for name in headroom})
        return earliest

    def _await_room(self, fit: Fit, size: int) -> Column | None:
        is_solitary = any(key for each in fit.others for key in each.one_per())
        for tries in count():
            self.steps += 1 + self._cluster.nodes.size // _NODES_PER_STEP
            copies = np.minimum(copies_by_node(fit, self._column), 1 if is_solitary else size)
            if copies.sum() >= size:
                rows = copies.nonzero()[0][:size]
                return np.repeat(rows, copies[rows])[:size]
            if self._next_end() == math.inf:
                break
            # What is far off is worked out less finely.
            self._pass(1 + tries * tries // 16 + self._ended // 64)
        return None

    def _next_end(self) -> float:
        running = self._times[self._ended] if self._ended < len(self._times) else math.inf
        return min(float(running), self._planned[0][0] if self._planned else math.inf)

    def _pass(self, ends: int) -> None:
        """Let time pass until about so many running pods have ended, or one that is planned."""
        first, times = self._ended, self._times
        until = float(times[min(first + ends, len(times)) - 1]) if first < len(times) else math.inf
        until = min(until, self._planned[0][0] if self._planned else math.inf)
        self.now, self._ended = max(self.now, until), int(times.searchsorted(until, "right"))
        for name, free in self._free.items():
            self._release(name, free, first)
        while self._planned and self._planned[0][0] <= until:
            self._shift(*heappop(self._planned)[2:], 1)

    def _column(self, resource: str) -> Counts:
        if resource not in self._free:
            self._free[resource] = self._cluster.nodes.free(resource).astype(float)
            self._release(resource, self._free[resource], 0)
        return self._free[resource]

    def _release(self, resource: str, free: Counts, first: int) -> None:
        if first < self._ended:
            rows, columns = self._rows[first : self._ended], self._columns[first : self._ended]
            freed = self._timeline.freed(resource)
            np.add.at(free, rows, freed[rows, columns] - freed[rows, columns - 1])

    def _shift(self, rows: Column, amounts: Amounts, sign: int) -> None:
        for name, amount in amounts.items():
            np.add.at(self._column(name), rows, sign * float(amount))
