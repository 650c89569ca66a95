"""The cluster at a glance."""

from heapq import nlargest

from corral import __version__
from corral.engine.views import Queue, View
from corral.model.resources import Totals, add, excess
from corral.web.api.configuration import warnings, written_in
from corral.web.api.gpus import gpu_totals
from corral.web.api.notices import status
from corral.web.api.parameters import Nothing, OverviewQuery
from corral.web.api.queues import queue_info, shortfall
from corral.web.api.replies.scheduler import Census, Overview
from corral.web.api.trends import usage
from corral.web.context import Context
from corral.web.node_status import fault_of

MAX_LISTED_QUEUES = 24


async def overview(context: Context, query: OverviewQuery) -> Overview:
    """Capacity, usage, counts, and usage over time."""
    standing = await status(context, Nothing())
    is_stale = standing.as_of != standing.time
    trend = await usage(context, "root", query.seconds, standing.as_of if is_stale else None)
    passed = [check.succeeded for check in context.health.checks]
    passed += [False for notice in standing.notices if notice.severity == "error"]
    view, recorder = context.view, context.recorder
    root, nodes, counts = view.root, view.nodes, recorder.counts
    tally = recorder.set_aside.tally(view)
    on_nodes = {
        name: whole - sum(nodes.free(name)[nodes.present].tolist())
        for name, whole in nodes.capacity.items()
    }
    unavailable: Totals = {}
    for name in recorder.out_of_service:
        host = nodes.hosts[name]
        add(unavailable, excess(host.allocatable, host.used))
    return Overview(
        time=context.clock(),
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
        in_use=tally.in_use(root),
        held=tally.held(root),
        other_use=dict(excess(on_nodes, root.used)),
        unavailable=unavailable,
        gpus=gpu_totals(context, nodes.rows),
        pending=dict(root.pending),
        counts=Census(
            nodes=nodes.count,
            cordoned_nodes=recorder.cordoned_nodes,
            down_nodes=sum(fault_of(it) is not None for it in recorder.out_of_service.values()),
            reserved_nodes=len(set(view.reservations.values())),
            queues=len(view.queues),
            starved_queues=sum(bool(shortfall(view, it)) for it in view.queues.values()),
            placed_pods=tally.in_use(root).get("pods", 0),
            bound_pods=counts.allocated - counts.released + recorder.foreign_pods,
            waiting_pods=counts.waiting + len(view.unadmitted),
            preempted_pods=counts.preempted,
            rejected_pods=recorder.rejected_pods,
            applications={str(state): n for state, n in counts.apps.items() if n},
        ),
        queues=[queue_info(context, tally, queue) for queue in _busiest(view)],
        usage=trend,
    )


def _busiest(view: View) -> list[Queue]:
    """Return the top-level queues with the largest part of what all use or wait for, by name."""
    root = view.root

    def load(queue: Queue) -> float:
        parts = [amount / root.used[name] for name, amount in queue.used.items()]
        parts += [amount / root.pending[name] for name, amount in queue.pending.items()]
        return max(parts, default=0)

    queues = list(root.children.values())
    if len(queues) > MAX_LISTED_QUEUES:
        queues = nlargest(MAX_LISTED_QUEUES, queues, key=load)
    return sorted(queues, key=lambda queue: queue.name)
