"""`corral apps`."""

from typing import Annotated

from cyclopts import Parameter

from corral.cli.client import Client, ClientError, fail
from corral.cli.options import Flag
from corral.cli.output import show, show_json, show_table
from corral.config.problems import shorten
from corral.engine.views import amounts, duration, expected_start
from corral.web.api.replies.work import AppInfo, AppPage

_HEADER = (
    *("NAMESPACE", "APPLICATION", "QUEUE", "USER", "STATE", "OUTCOME", "PODS", "GANG", "AGE"),
    *("RAN", "USED", "HELD", "PENDING", "STARTS", "MESSAGE"),
)


def apps(
    search: str = "",
    /,
    *,
    state: str = "active",
    queue: str = "",
    namespace: Annotated[str, Parameter(alias="-n")] = "",
    user: str = "",
    json: Flag = False,
    client: Client | None = None,
) -> int:
    """List applications, the newest first.

    Parameters
    ----------
    search
        Part of an ID, a namespace, a user's name or that of an owner, such as a Job.
    state
        all, active, waiting (has waiting pods), finished, an outcome (succeeded, failed or
        stopped), or one state such as rejected.
    queue
        Only those in this queue or below it.
    namespace
        Only those in this namespace.
    user
        Only this user's.
    json
        Print the applications as JSON.
    """
    filters = {"search": search, "queue": queue, "namespace": namespace, "user": user}
    try:
        found = (client or Client()).get_all(
            AppPage, "applications", state=state, limit=500, **filters
        )
    except ClientError as error:
        return fail(error)
    if json:
        show_json(found)
    elif found.items:
        show_table(_HEADER, (_row(app, found.time) for app in found.items))
    else:
        hint = " --state all adds those that finished or were rejected." * (state == "active")
        show(f"No applications{' match' if any(filters.values()) else ''}.{hint}")
    return 0


def _row(app: AppInfo, now: float) -> tuple[str, ...]:
    gang = app.gang
    ended = ", ".join(f"{count} {kind}" for kind, count in app.outcomes.items())
    return (
        app.namespace,
        shorten(app.id),
        app.queue or "-",
        app.user,
        app.state,
        app.outcome or "",
        ended if app.outcome else f"{app.placed_pods}/{app.pods}",
        f"{gang.minimum - gang.lacking}/{gang.minimum} {gang.phase.lower()}" if gang else "",
        duration(now - app.submitted),
        duration((app.ran_until or app.ended or now) - app.started) if app.started else "",
        amounts(app.used) if app.used else "-",
        amounts(app.held) if app.held else "",
        amounts(app.pending) if app.pending else "-",
        expected_start(app.forecast, now) if app.forecast else "-",
        app.message
        or " ".join(each.text for each in app.controls)
        or (app.forecast.unknown_because if app.forecast else ""),
    )
