"""`corral queues`."""

from collections.abc import Iterator

from corral.cli.client import Client, ClientError, fail
from corral.cli.options import Flag
from corral.cli.output import show, show_json, show_table
from corral.config.problems import printable
from corral.engine.views import Figures, amount, amounts
from corral.web.api.replies.queues import QueueInfo, QueuePage

_HEADER = (
    *("QUEUE", "APPS", "PODS", "WAITING", "RESOURCE"),
    *("USED", "HELD", "GUARANTEED", "MAX", "PENDING", "SHORT"),
)


def queues(
    queue: str = "",
    /,
    *,
    starved: Flag = False,
    json: Flag = False,
    client: Client | None = None,
) -> int:
    """Show the queue tree, with what each queue uses, is guaranteed, may use and waits for.

    Parameters
    ----------
    queue
        Show only this queue and those below it.
    starved
        Show only the queues below their guarantee with pods waiting, the furthest below first.
    json
        Print the queues as JSON.
    """
    asked = {"queue": queue, "show": "starved" if starved else "", "limit": 2000}
    try:
        tree = (client or Client()).get_all(QueuePage, "queues", **asked)
    except ClientError as error:
        return fail(error)
    if starved:
        tree.items.sort(key=_share_lacking, reverse=True)
    if json:
        show_json(tree)
    elif tree.items:
        top = min(each.depth for each in tree.items)
        rows = (row for it in tree.items for row in _rows(it, 0 if starved else it.depth - top))
        show_table(_HEADER, rows)
        show(f"\nThe cluster has {printable(amounts(tree.capacity))}.")
    else:
        show("No queue is below its guarantee with pods waiting.")
    return 0


def _share_lacking(queue: QueueInfo) -> float:
    return max(lacking / queue.guaranteed[name] for name, lacking in queue.shortfall.items())


def _rows(queue: QueueInfo, depth: int) -> Iterator[tuple[str, ...]]:
    """A row for each resource. `pods` has its own columns, unless it is limited."""
    name = f"{'  ' * depth}{queue.name}" if depth else queue.path
    name += " (draining)" * queue.draining + " (paused)" * bool(queue.paused)
    name += " (starved)" * bool(queue.shortfall)
    apps = f"{queue.applications}"
    if slots := queue.effective_max_applications:
        apps += f" ({queue.running_applications}/{slots} running)"
    head = (name, apps, str(queue.in_use.get("pods", 0)), str(queue.waiting_pods))
    resources = ({*queue.used, *queue.pending} - {"pods"}) | {*queue.guaranteed, *queue.maximum}
    figures = [(each, *_figures(queue, each)) for each in sorted(resources)]
    for index, row in enumerate(figures or [("-", *_figures(queue, ""))]):
        yield (*(("",) * len(head) if index else head), *row)


def _figures(queue: QueueInfo, resource: str) -> tuple[str, ...]:
    def cell(column: Figures, otherwise: str = "-") -> str:
        return amount(resource, column[resource]) if resource in column else otherwise

    parent = queue.limited_by.get(resource)
    most = cell(queue.effective_maximum) + (f" ({parent})" if parent else "")
    used, held, guaranteed = cell(queue.in_use), cell(queue.held, ""), cell(queue.guaranteed)
    return used, held, guaranteed, most, cell(queue.pending), cell(queue.shortfall, "")
