"""Applications: the list, and one with its timeline and pods."""

from collections.abc import Iterator
from time import process_time

from corral.engine.views import (
    FINAL,
    HELD,
    NOMINATED,
    WAITING,
    Application,
    AppState,
    Forecast,
    Gang,
    Moment,
    Phase,
    gang_progress,
)
from corral.web.api.lookup import find_application
from corral.web.api.paging import Sieve, select
from corral.web.api.parameters import AppQuery, AppsQuery, PodsQuery
from corral.web.api.pods import pods
from corral.web.api.queues import subtree
from corral.web.api.replies import AppDetail, AppInfo, AppPage
from corral.web.api.topology import whereabouts
from corral.web.context import Context
from corral.web.pacing import Pacer

FORECAST_SECONDS = 0.3
"""The work that one page of applications may spend on forecasts, in several turns of the loop."""


async def applications(context: Context, query: AppsQuery) -> AppPage:
    """Applications, with those that finished lately."""
    view = context.view
    queues = await subtree(view, query.queue)
    apps: list[Application] = []
    if query.state not in ("active", "waiting"):
        # A dynamic queue may have been removed and made again since.
        paths = {queue.path for queue in queues}
        finished = view.finished.values()
        apps += (app for app in finished if not query.queue or app.queue.path in paths)
    for queue in queues:
        apps += queue.applications
    apps.reverse()
    page = await select(
        apps,
        list(_sieves(query)),
        key=lambda app: -app.serial,
        key_type=int,
        cursor=query.cursor,
        limit=query.limit,
    )
    items, pacer, spent = [], Pacer(), 0.0
    for app in reversed(page.items):  # The oldest are nearest their start, and cheapest to tell.
        began = process_time()
        forecast = _forecast(context, app, is_affordable=spent < FORECAST_SECONDS)
        spent += process_time() - began
        items.append(_info(app, forecast))
        await pacer.breathe()
    return AppPage(context.clock(), page.total, page.next, items[::-1])


async def application(context: Context, query: AppQuery) -> AppDetail:
    """One application, with its timeline and the first of its pods."""
    app = await find_application(context.view, query.namespace, query.id, query.key)
    own = PodsQuery(namespace=app.namespace, application=app.id, key=app.serial)
    timeline = [Moment(app.submitted, AppState.NEW, "Submitted")]
    for index, (time, state, cause) in enumerate(app.log):
        placed = index == 0 and state is AppState.ACCEPTED
        text = f"Placed in {app.queue.path} by {cause}" if placed else f"{state}: {cause}"
        timeline.append(Moment(time, state, text.removesuffix(": ")))
    return AppDetail(
        time=context.clock(),
        application=_info(app, _forecast(context, app, advise=True)),
        span=(await whereabouts(app)).span(context.view) if context.view.options.levels else {},
        groups=list(app.identity.groups),
        placed_by=app.placed_by,
        peak=context.recorder.chargeback.peak(app),
        timeline=timeline,
        pods=await pods(context, own),
    )


def _sieves(query: AppsQuery) -> Iterator[Sieve[Application]]:
    if query.state == "waiting":
        yield lambda apps: [app for app in apps if app.real_pods > _placed(app)]
    elif query.state not in ("all", "active"):
        states = FINAL if query.state == "finished" else {AppState(query.state.capitalize())}
        yield lambda apps: [app for app in apps if app.state in states]
    if namespace := query.namespace:
        yield lambda apps: [app for app in apps if app.namespace == namespace]
    if user := query.user:
        yield lambda apps: [app for app in apps if app.identity.user == user]
    if text := query.search.lower():
        yield lambda apps: [
            app for app in apps if text in f"{app.namespace}/{app.id} {app.identity.user}".lower()
        ]


def _forecast(
    context: Context, app: Application, *, is_affordable: bool = True, advise: bool = False
) -> Forecast | None:
    if app.real_pods <= _placed(app) and not app.pending:
        return None
    if not is_affordable:
        return Forecast(unknown_because="too many applications wait: ask about this one alone")
    first = next((pod for pod in app.pods if pod.state in (WAITING, NOMINATED)), None)
    return context.view.forecast(first, context.clock(), advise=advise) if first else None


def _info(app: Application, forecast: Forecast | None) -> AppInfo:
    placed, gang = _placed(app), _gang_of(app)
    return AppInfo(
        namespace=app.namespace,
        id=app.id,
        key=app.serial,
        state=app.state,
        message=app.log[-1][2] if app.state is not AppState.ACCEPTED else "",
        queue=None if app.state is AppState.REJECTED else app.queue.path,
        user=app.identity.user,
        submitted=app.submitted,
        started=next((time for time, state, _ in app.log if state is AppState.RUNNING), None),
        ended=app.log[-1][0] if app.state in FINAL else None,
        pods=app.real_pods,
        placed_pods=placed,
        waiting_pods=app.real_pods - placed,
        used=dict(app.used),
        pending=dict(app.pending),
        gang=gang_progress(gang) if gang else None,
        forecast=forecast,
    )


def _placed(app: Application) -> int:
    """Members that only hold room for a gang count against quotas, but they still wait."""
    charged, gang = app.used.get("pods", 0), _gang_of(app)
    if not charged or gang is None or gang.phase in (Phase.RUNNING, Phase.ENDED):
        return charged
    return charged - sum(pod.state is HELD and not pod.placeholder for pod in app.pods)


def _gang_of(app: Application) -> Gang | None:
    """A PodGroup belongs to no application, so take that of the newest pod."""
    newest = next(reversed(app.pods), None)
    return app.gang or (newest.role.gang if newest and newest.role else None)
