"""Usage over time, of the cluster or of one queue, with the period's totals."""

import math
from bisect import bisect_right
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from corral.web.api.parameters import QueueUsageQuery
from corral.web.api.queues import find_queue
from corral.web.api.replies.common import Series
from corral.web.api.replies.queues import Totals, Usage
from corral.web.context import Context
from corral.web.pacing import Pacer
from corral.web.recording.trends import CLUSTER, HELD, PENDING, USED, Snapshot, weighted_sum

MAX_POINTS = 300
MAX_PLOTTED_QUEUES = 24
_SUMMED_AT_ONCE = 32


async def queue_usage(context: Context, query: QueueUsageQuery) -> Usage:
    """One queue's usage over time, split by the queues directly below it."""
    queue, outage = await find_queue(context.view, query.queue), await context.outage()
    return await usage(context, queue.path, query.seconds, outage.since if outage else None)


async def usage(context: Context, path: str, seconds: int, until: float | None) -> Usage:
    """Read the snapshots at even steps, which stay put from one request to the next."""
    recorder, now, pacer = context.recorder, context.clock(), Pacer()
    if context.engine.ready:
        recorder.trends.sample(context.view, recorder.set_aside, now)
    snapshots = [*recorder.trends.coarse, *recorder.trends.fine]
    if not snapshots:
        return Usage([], {}, {}, {}, {}, {}, Totals({}, {}, {}, {}, {}), True)
    taken = [each.time for each in snapshots]
    end = now if until is None else max(min(until, now), taken[-1])
    start = max(end - seconds, taken[0])
    step = max(1, math.ceil((end - start) / MAX_POINTS))
    times = [*map(float, range(math.ceil(start / step) * step, math.ceil(end), step)), end]
    period = snapshots[bisect_right(taken, start) - 1 :]
    edges = [start, *(each.time for each in period[1:]), end]
    weights = [after - before for before, after in pairwise(edges)]
    whole = weighted_sum(period[:1], [0])
    for index in range(0, len(period), _SUMMED_AT_ONCE):
        some = slice(index, index + _SUMMED_AT_ONCE)
        whole = weighted_sum([whole, weighted_sum(period[some], weights[some])], [1, 1])
        await pacer.breathe()

    below, resources = _largest_below(path, whole, period[-1]), whole.resources
    paths, points = [CLUSTER, path, *below], []
    for time in times:
        points.append(snapshots[max(0, bisect_right(taken, time) - 1)].pick(paths, resources))
        await pacer.breathe()
    columns, sums = np.stack(points, axis=-1), whole.pick(paths, resources)

    def series(values: NDArray[np.float64]) -> Series:
        return {
            name: [*map(round, row)] for name, row in zip(resources, values.tolist(), strict=True)
        }

    def summed(values: NDArray[np.float64]) -> dict[str, float]:
        return {name: it for name, it in zip(resources, values.tolist(), strict=True) if it}

    queues = {}
    for row, each in enumerate(below, 2):
        queues[each] = series(columns[row, USED])
        await pacer.breathe()
    own = [(0, USED), (1, USED), (1, PENDING), (1, HELD)]
    capacity, used, pending, held = (series(columns[cell]) for cell in own)
    totals = Totals(
        capacity=summed(sums[0, USED]),
        used=summed(sums[1, USED]),
        pending=summed(sums[1, PENDING]),
        held=summed(sums[1, HELD]),
        queues={each: summed(sums[row, USED]) for row, each in enumerate(below, 2)},
    )
    is_complete = all(each.is_whole or path in each.paths for each in period)
    return Usage(times, capacity, used, pending, queues, held, totals, is_complete)


def _largest_below(path: str, whole: Snapshot, latest: Snapshot) -> list[str]:
    """Return the children with the largest part of any resource, now or over the period."""
    below = [each for each in whole.paths if each.rpartition(".")[0] == path]
    if len(below) > MAX_PLOTTED_QUEUES:
        used = np.hstack([it.pick(below, whole.resources)[:, USED] for it in (whole, latest)])
        # By rank, so that each resource's first come before any resource's second.
        ranks = np.where(used > 0, (-used).argsort(axis=0).argsort(axis=0), len(below))
        below = [below[row] for row in ranks.min(axis=1).argsort()[:MAX_PLOTTED_QUEUES]]
    return sorted(below)
