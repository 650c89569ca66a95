"""The queue tree."""

from corral.engine.views import Queue, View
from corral.web.api.paging import select
from corral.web.api.parameters import QueuesQuery
from corral.web.api.replies import QueueInfo, QueuePage
from corral.web.api.unknown import unknown
from corral.web.context import Context


async def queues(context: Context, query: QueuesQuery) -> QueuePage:
    """The queue tree, with what each queue uses, is guaranteed, may use and waits for."""
    view = context.view
    page = await select(
        await subtree(view, query.queue),
        key=lambda queue: queue.path.split("."),
        key_type=list[str],
        cursor=query.cursor,
        limit=query.limit,
    )
    capacity = dict(view.nodes.capacity)
    items = [queue_info(queue) for queue in page.items]
    return QueuePage(context.clock(), page.total, page.next, capacity, items)


async def subtree(view: View, path: str) -> list[Queue]:
    """Return a queue and all below it. `root.` may be left out."""
    known, folded = view.queues, path.lower()
    top = known.get(folded or "root") or known.get(f"root.{folded}")
    if top is None:
        raise await unknown("queue", path, list(known))
    return list(top.walk() if top.parent else known.values())


def queue_info(queue: Queue) -> QueueInfo:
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
        guaranteed=dict(queue.guaranteed),
        maximum=dict(queue.max),
        pending=dict(queue.pending),
        applications=sum(len(each.applications) for each in queue.walk()),
        running_applications=len(queue.apps),
        max_applications=queue.max_apps,
        properties=dict(queue.raw_properties),
    )
