"""The cluster at a glance."""

import math
from bisect import bisect_right
from heapq import nlargest

from corral import __version__
from corral.model.resources import Amounts, excess
from corral.web.api.configuration import warnings, written_in
from corral.web.api.notices import status
from corral.web.api.parameters import Nothing, OverviewQuery
from corral.web.api.queues import queue_info
from corral.web.api.replies import (
    Census,
    Overview,
    Series,
    Usage,
)
from corral.web.context import Context
from corral.web.recording.memory import Memory, busiest

MAX_POINTS = 300
MAX_PLOTTED_QUEUES = 12
MAX_LISTED_QUEUES = 24


async def overview(context: Context, query: OverviewQuery) -> Overview:
    """Capacity, usage, counts, and usage over time."""
    standing = await status(context, Nothing())
    passed = [check.succeeded for check in context.health.checks]
    passed += [False for notice in standing.notices if notice.severity == "error"]
    view, recorder, now = context.view, context.recorder, context.clock()
    root, nodes = view.root, view.nodes
    memory = recorder.memory
    if context.engine.ready:
        memory.sample(view, now)
    on_nodes = {
        name: whole - sum(nodes.free(name)[nodes.present].tolist())
        for name, whole in nodes.capacity.items()
    }
    return Overview(
        time=now,
        started=context.started,
        version=__version__,
        cluster_id=view.options.cluster_id,
        ready=context.engine.ready,
        healthy=all(passed) if passed else None,
        warnings=len(warnings(context)),
        pending_changes=len(written_in(context).pending),
        as_of=standing.as_of,
        notices=standing.notices,
        capacity=dict(nodes.capacity),
        used=dict(root.used),
        other_use=dict(excess(on_nodes, root.used)),
        pending=dict(root.pending),
        counts=Census(
            nodes=nodes.count,
            cordoned_nodes=recorder.cordoned_nodes,
            reserved_nodes=len(set(view.reservations.values())),
            queues=len(view.queues),
            placed_pods=root.used.get("pods", 0),
            waiting_pods=recorder.counts.waiting,
            preempted_pods=recorder.counts.preempted,
            rejected_pods=recorder.rejected_pods,
            applications={str(state): n for state, n in recorder.counts.apps.items() if n},
        ),
        queues=[queue_info(queue) for queue in busiest(view, MAX_LISTED_QUEUES)],
        usage=_usage(memory, now, query.seconds),
    )


def _usage(memory: Memory, now: float, seconds: int) -> Usage:
    """Read the snapshots at even steps, which stay put from one request to the next."""
    if not memory.fine:
        return Usage([], {}, {}, {}, {})
    snapshots = [each for each in memory.coarse if each.time < memory.fine[0].time]
    snapshots += memory.fine
    taken = [each.time for each in snapshots]
    start = max(now - seconds, taken[0])
    step = max(1, math.ceil((now - start) / MAX_POINTS))
    times = [*map(float, range(math.ceil(start / step) * step, math.ceil(now), step)), now]
    points = [snapshots[max(0, bisect_right(taken, time) - 1)] for time in times]
    resources = sorted({name for each in points for name in each.capacity})

    def series(amounts: list[Amounts]) -> Series:
        return {name: [each.get(name, 0) for each in amounts] for name in resources}

    presence: dict[str, int] = {}
    for point in points:
        for path, used in point.queues.items():
            presence[path] = presence.get(path, 0) + used.get("pods", 0)
    paths = sorted(nlargest(MAX_PLOTTED_QUEUES, presence, key=presence.__getitem__))
    return Usage(
        times,
        series([each.capacity for each in points]),
        series([each.used for each in points]),
        series([each.pending for each in points]),
        {path: series([each.queues.get(path, {}) for each in points]) for path in paths},
    )
