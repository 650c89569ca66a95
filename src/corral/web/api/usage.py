"""The usage report, from the history."""

from corral.config.names import full_path
from corral.history.periods import parse_window
from corral.history.records import HistoryError, Query, Report
from corral.web.api.parameters import UsageQuery
from corral.web.context import Context
from corral.web.replies import RequestError


async def usage(context: Context, query: UsageQuery) -> Report:
    """Who used how much in a period, with waits and the work lost to preemption."""
    now = context.clock()
    try:
        since, until = parse_window(query.since, query.until, now)
    except ValueError as error:
        raise RequestError(400, str(error)) from None
    narrowed = {"queue": full_path(query.queue), "user": query.user, "namespace": query.namespace}
    try:
        return await context.archive.report(
            Query(now, query.by, since, until, limit=query.limit, chart=query.chart, **narrowed)
        )
    except HistoryError as error:
        raise RequestError(503, str(error)) from None
