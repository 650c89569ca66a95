"""What a shadow has found."""

from typing import Annotated

from msgspec import Meta

from corral.engine.views import Record, View
from corral.shadow.books import Books, app_entry, queue_entry
from corral.shadow.report import Report
from corral.shadow.tally import MAX_LISTED
from corral.shadow.watcher import Watcher
from corral.web.api.parameters import Nothing
from corral.web.context import Context
from corral.web.pacing import Pacer
from corral.web.replies import RequestError


class ShadowQuery(Record):
    limit: Annotated[
        int, Meta(ge=0, le=MAX_LISTED, description="How many `differences` of each cause.")
    ] = MAX_LISTED


async def shadow(context: Context, query: ShadowQuery) -> Report:
    """A shadow's verdict, and its differences by cause."""
    return _watcher(context).report(context.clock(), query.limit)


async def shadow_books(context: Context, _: Nothing) -> Books:
    """What a shadow compares with YuniKorn's REST API."""
    _watcher(context)
    return await books_of(context.view)


async def books_of(view: View) -> Books:
    books, pacer = Books({}, []), Pacer()
    for queue in list(view.queues.values()):
        books.queues[queue.path] = queue_entry(view, queue)
        for app in list(queue.applications):
            if app.pods:
                books.applications.append(app_entry(view, app))
            await pacer.breathe()
    return books


def _watcher(context: Context) -> Watcher:
    if context.shadow is None:
        raise RequestError(404, "this is no shadow: start one with corral run --shadow")
    return context.shadow
