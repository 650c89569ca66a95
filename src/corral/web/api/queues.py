"""The queue tree."""

from corral.engine.views import Figures, Queue, View
from corral.model.quantity import GPU_MODEL, WHOLE_DEVICE, is_device
from corral.web.api.paging import select
from corral.web.api.parameters import QueuesQuery
from corral.web.api.replies.common import ControlInfo
from corral.web.api.replies.queues import QueueInfo, QueuePage
from corral.web.api.unknown import unknown
from corral.web.context import Context
from corral.web.pacing import Pacer
from corral.web.recording.set_aside import Tally


async def queues(context: Context, query: QueuesQuery) -> QueuePage:
    """The queue tree, with what each queue uses, is guaranteed, may use and waits for."""
    view = context.view
    top = await find_queue(view, query.queue)
    page = await select(
        list(top.walk()),
        [lambda some: [it for it in some if query.show == "all" or shortfall(view, it)]],
        key=lambda queue: queue.path.split("."),
        key_type=list[str],
        cursor=query.cursor,
        limit=query.limit,
    )
    items, pacer, tally = [], Pacer(), context.recorder.set_aside.tally(view)
    for queue in page.items:
        items.append(queue_info(context, tally, queue))
        await pacer.breathe()
    return QueuePage(context.clock(), page.total, page.next, dict(view.nodes.capacity), items)


async def find_queue(view: View, path: str) -> Queue:
    """`root.` may be left out."""
    known, folded = view.queues, path.lower()
    if queue := known.get(folded or "root") or known.get(f"root.{folded}"):
        return queue
    raise await unknown("queue", path, list(known))


async def subtree_prefix(context: Context, path: str) -> str:
    """Return how the paths in a subtree begin, once a dot is added to each.

    A dynamic queue goes with its last application, and what ran there can still be asked for.
    """
    if path.lower() not in context.view.queues:
        prefix = f"{path.lower()}."
        if any(f"{run.queue}.".startswith(prefix) for run in context.recorder.runs.finished):
            return prefix
    return f"{(await find_queue(context.view, path)).path}."


def shortfall(view: View, queue: Queue) -> Figures:
    """Return what a queue waits for and is guaranteed, unless it has all of something it wants."""
    if not (queue.guaranteed and queue.pending):
        return {}
    owed = {
        name: min(queue.guaranteed[name] - queue.used.get(name, 0), wanted)
        for name, wanted in queue.pending.items()
        if name in queue.guaranteed
    }
    # A waiting pod has no model yet, so any that the queue is still owed would do.
    gpus = max(
        (
            queue.pending.get(name, 0) * (1 if is_device(name) else WHOLE_DEVICE)
            for name in view.options.gpu_resources
        ),
        default=0,
    )
    models = {
        name: min(most - queue.used.get(name, 0), gpus)
        for name, most in queue.guaranteed.items()
        if gpus and name.startswith(GPU_MODEL)
    }
    owed |= {name: amount for name, amount in models.items() if amount > 0} or models
    return owed if all(amount > 0 for amount in owed.values()) else {}


def queue_info(context: Context, tally: Tally, queue: Queue) -> QueueInfo:
    most: Figures = {}
    limited_by: dict[str, str] = {}
    for each in queue.lineage:
        slots = {"applications": each.max_apps} if each.max_apps else {}
        for name, amount in {**each.max, **slots}.items():
            if name not in most or amount < most[name]:
                most[name], limited_by[name] = amount, each.path
    below, counts = list(queue.walk()), context.recorder.queues
    return QueueInfo(
        path=queue.path,
        name=queue.name,
        parent=queue.parent.path if queue.parent else None,
        depth=len(queue.lineage) - 1,
        leaf=queue.is_leaf,
        dynamic=queue.config is None,
        draining=queue.draining,
        children=len(queue.children),
        used=dict(queue.used),
        in_use=tally.in_use(queue),
        held=tally.held(queue),
        guaranteed=dict(queue.guaranteed),
        shortfall=shortfall(context.view, queue),
        maximum=dict(queue.max),
        effective_max_applications=most.pop("applications", 0),
        effective_maximum=most,
        limited_by={name: path for name, path in limited_by.items() if path != queue.path},
        pending=dict(queue.pending),
        waiting_pods=sum(counts[each].waiting for each in below if each in counts),
        applications=sum(len(each.applications) for each in below),
        running_applications=len(queue.apps),
        max_applications=queue.max_apps,
        properties=dict(queue.raw_properties),
        paused=ControlInfo.of(queue.pause) if queue.pause else None,
    )
