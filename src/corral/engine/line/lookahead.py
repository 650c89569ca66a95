"""The order in which the waiting requests would be served, parked or not. It changes nothing."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush, merge, nsmallest
from itertools import pairwise, takewhile

from corral.engine.line.lanes import Branch, Lane
from corral.engine.line.line import Line
from corral.engine.state.cluster import Cluster
from corral.engine.state.pods import Request
from corral.engine.state.ranking import Key
from corral.model.resources import Totals, add

MAX_LANES = 400
_Entry = tuple[Key, Lane, Request]


def upcoming(line: Line, cluster: Cluster) -> Iterator[tuple[Lane, Request]]:
    """Leaves take turns by their shares, which grow with each request that they are given."""
    capacity = cluster.nodes.capacity
    branches = list(dict.fromkeys(lane.branch for lane in line.lanes.values()))

    def rank(branch: Branch, used: Totals) -> Key:
        queue = branch.queue
        priorities = [-(each.priority or 0) for each in reversed(queue.lineage[:-1])]
        levels = takewhile(lambda it: it[0].properties.halflife, pairwise(queue.lineage[::-1]))
        past = [child.remembered_rank(capacity) for _, child in levels]
        share = max(queue.shares(used, capacity), default=0)
        return priorities[:1], past, share, priorities, queue.path

    heap = [(rank(it, it.queue.used), index) for index, it in enumerate(branches)]
    heapify(heap)
    opened: dict[int, tuple[Iterator[_Entry], Totals]] = {}
    while heap:
        branch = branches[index := heappop(heap)[1]]
        if index not in opened:
            lanes = nsmallest(MAX_LANES, branch.lanes, key=lambda lane: lane.order)
            in_order = merge(*map(_requests, lanes), key=lambda entry: entry[0])
            opened[index] = iter(in_order), dict(branch.queue.used)
        requests, used = opened[index]
        if entry := next(requests, None):
            yield entry[1:]
            add(used, entry[2].spec.request)
            heappush(heap, (rank(branch, used), index))


def _requests(lane: Lane) -> Iterator[_Entry]:
    for cohort in lane.cohorts.ascending():
        for request in cohort.requests.ascending():
            key = cohort.app.rank + cohort.requests.key(request)
            yield lane.branch.with_user(lane.user, key), lane, request
