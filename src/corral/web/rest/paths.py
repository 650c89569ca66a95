"""What the segments of a route name, or the error that says why they name nothing."""

from typing import Any
from urllib.parse import unquote

from aiohttp import web

from corral.config.names import is_queue_name
from corral.config.problems import quote
from corral.engine.views import Queue
from corral.web.context import Context, context_of
from corral.web.replies import RequestError
from corral.web.units import PARTITION

IN_PARTITION = "/ws/v1/partition/{partition:[^/]+}"
IN_QUEUE = IN_PARTITION + "/queue/{queue:[^/]+}"

Json = dict[str, Any]


def present(fields: Json) -> Json:
    """Leave out what is zero, false or empty, as YuniKorn does with most fields."""
    return {name: value for name, value in fields.items() if value}


def partition_of(request: web.Request) -> Context:
    if request.match_info["partition"] != PARTITION:
        raise RequestError(404, "Partition not found")
    return context_of(request)


def segment(request: web.Request, name: str) -> str:
    """YuniKorn's clients encode twice. No valid name has a percent sign, so once works too."""
    return unquote(request.match_info[name])


def queue_of(request: web.Request) -> Queue:
    view, path = partition_of(request).view, segment(request, "queue")
    for level in path.split("."):
        if not is_queue_name(level):
            rule = "use 1 to 64 letters, digits or any of _ : # / @ -"
            raise RequestError(400, f"invalid queue name {quote(level)}: {rule}")
    if (queue := view.queues.get(path.lower())) is None:
        raise RequestError(404, "Queue not found")
    return queue
