"""`corral queues`."""

from collections.abc import Iterator

from corral.cli.client import Client, ClientError, fail
from corral.cli.options import Flag
from corral.cli.output import show, show_json, show_table
from corral.config.problems import printable
from corral.engine.views import amount, amounts
from corral.web.api.replies import QueueInfo, QueuePage

_HEADER = ("QUEUE", "APPS", "PODS", "WAITING", "RESOURCE", "USED", "GUARANTEED", "MAX", "PENDING")


def queues(
    queue: str = "",
    /,
    *,
    json: Flag = False,
    client: Client | None = None,
) -> int:
    """Show the queue tree, with what each queue uses, is guaranteed, may use and waits for.

    Parameters
    ----------
    queue
        Show only this queue and those below it.
    json
        Print the queues as JSON.
    """
    try:
        tree = (client or Client()).get_all(QueuePage, "queues", queue=queue, limit=2000)
    except ClientError as error:
        return fail(error)
    if json:
        show_json(tree)
        return 0
    top = min((each.depth for each in tree.items), default=0)
    show_table(_HEADER, (row for each in tree.items for row in _rows(each, each.depth - top)))
    show(f"\nThe cluster has {printable(amounts(tree.capacity))}.")
    return 0


def _rows(queue: QueueInfo, depth: int) -> Iterator[tuple[str, ...]]:
    """A row for each resource. `pods` has its own columns, unless it is limited."""
    name = f"{'  ' * depth}{queue.name}" if depth else queue.path
    apps = f"{queue.applications}"
    if queue.max_applications:
        apps += f" ({queue.running_applications}/{queue.max_applications} running)"
    pods = (str(queue.used.get("pods", 0)), str(queue.pending.get("pods", 0)))
    head = (f"{name} (draining)" if queue.draining else name, apps, *pods)
    columns = (queue.used, queue.guaranteed, queue.maximum, queue.pending)
    resources = ({*queue.used, *queue.pending} - {"pods"}) | {*queue.guaranteed, *queue.maximum}
    figures = [
        (each, *(amount(each, column[each]) if each in column else "-" for column in columns))
        for each in sorted(resources)
    ]
    for index, row in enumerate(figures or [("-",) * 5]):
        yield (*(("",) * len(head) if index else head), *row)
