"""Applications: active, completed and rejected."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from aiohttp import web

from corral.engine.views import FINAL, FINISHED_LIFETIME, MIN_PRIORITY, Application, AppState, Queue
from corral.history.records import ByInstanceType
from corral.web.context import Context
from corral.web.pacing import paced_filter
from corral.web.recording.chargeback import start_of
from corral.web.replies import RequestError, Streamed, send_json
from corral.web.rest import pods
from corral.web.rest.paths import IN_PARTITION, IN_QUEUE, Json, partition_of, present, queue_of
from corral.web.units import PARTITION, milliseconds, nanoseconds, resources

routes = web.RouteTableDef()

_MOST_PODS_AT_ONCE = 200
_ACTIVE_STATES = {state.lower(): state for state in AppState if state not in FINAL}


@routes.get(IN_PARTITION + "/applications/{state:[^/]+}")
async def by_state(request: web.Request) -> web.StreamResponse:
    """Applications: `active` (with `?status=`), `completed` (failed too) or `rejected`."""
    context, state = partition_of(request), request.match_info["state"].lower()
    if state == "active":
        apps = await _with_status(request, active(context))
        return await send_json(request, render_active(context, apps))
    if state not in ("completed", "rejected"):
        raise RequestError(400, "the state must be active, rejected or completed")
    wants_rejected = state == "rejected"
    apps = [app for app in finished(context) if (app.state is AppState.REJECTED) == wants_rejected]
    return await send_json(request, render_finished(context, apps))


@routes.get(IN_QUEUE + "/applications")
@routes.get(IN_QUEUE + "/applications/{state:[^/]+}")
async def in_queue(request: web.Request) -> web.StreamResponse:
    """A queue's own active applications, with `?status=`."""
    apps = list(queue_of(request).applications)
    if state := request.match_info.get("state"):
        if state.lower() != "active":
            raise RequestError(400, "the state must be active")
        apps = await _with_status(request, apps)
    return await send_json(request, render_active(partition_of(request), apps))


@routes.get(IN_PARTITION + "/application/{id:[^/]+}")
@routes.get(IN_QUEUE + "/application/{id:[^/]+}")
async def by_id(request: web.Request) -> web.StreamResponse:
    """One application: the oldest active, else the last to finish. `?namespace=` chooses."""
    context, app_id = partition_of(request), request.match_info["id"]
    queue = queue_of(request) if "queue" in request.match_info else None
    namespace = request.query.get("namespace")
    live = await paced_filter(active(context), lambda app: app.id == app_id)
    for app in (*sorted(live, key=lambda app: app.serial), *reversed(finished(context))):
        if app.id == app_id and _is_in(app, queue) and namespace in (None, app.namespace):
            return await send_json(request, render(context, app))
    raise RequestError(404, "Application not found")


def active(context: Context) -> list[Application]:
    return [app for queue in context.view.queues.values() for app in queue.applications]


def finished(context: Context) -> list[Application]:
    """Oldest first. The engine drops expired ones only when another finishes."""
    expired = context.clock() - FINISHED_LIFETIME
    return [app for app in context.view.finished.values() if app.log[-1][0] >= expired]


def render_active(context: Context, apps: list[Application]) -> Iterator[Json | None]:
    """Leave out those that finish before their turn."""
    return (None if app.state in FINAL else render(context, app) for app in apps)


def render_finished(context: Context, apps: list[Application]) -> Iterator[Json]:
    return (render(context, app) for app in apps)


def render(context: Context, app: Application) -> Json:
    chargeback, is_rejected = context.recorder.chargeback, app.state is AppState.REJECTED
    consumption, started, (changed, _, cause) = chargeback.of(app), start_of(app), app.log[-1]
    highest, reservations = app.priorities.highest, pods.reservation_keys(context, app.pods)
    shown = {
        "applicationID": app.id,
        "partition": PARTITION,
        "queueName": "" if is_rejected else app.queue.path,
        "resourceHistory": present(
            {
                "resourceUsage": _by_type(consumption.used),
                "preemptedResource": _by_type(consumption.preempted),
                "placeholderResource": _by_type(consumption.placeholders),
            }
        ),
    } | present(
        {
            "applicationState": app.state,
            "user": app.identity.user,
            "groups": app.identity.groups,
            "usedResource": resources(app.used),
            "maxUsedResource": resources(chargeback.peak(app)),
            "pendingResource": resources(app.pending),
            "submissionTime": nanoseconds(app.submitted),
            "startTime": started and milliseconds(started),
            "finishedTime": app.state in FINAL and nanoseconds(changed),
            "rejectedMessage": is_rejected and cause,
            "stateLog": [
                {"time": nanoseconds(time), "applicationState": state} for time, state, _ in app.log
            ],
            "placeholderData": _placeholder_data(app),
            "hasReserved": bool(reservations),
            "reservations": reservations,
            "maxRequestPriority": MIN_PRIORITY if highest is None else highest,
            "backoffDeadline": app.backed_off_until
            and datetime.fromtimestamp(app.backed_off_until, UTC),
        }
    )
    is_small = len(app.pods) <= _MOST_PODS_AT_ONCE
    for name, belongs, show in (
        ("requests", pods.is_request, partial(pods.request, refusals={})),
        ("allocations", pods.is_allocation, pods.allocation),
    ):
        if any(map(belongs, app.pods)):
            shown[name] = pods.render_each(context, list(app.pods), belongs, show)
            if is_small:
                shown[name] = list(filter(None, shown[name]))
    return shown if is_small else Streamed(shown)


async def _with_status(request: web.Request, apps: list[Application]) -> list[Application]:
    status = request.query.get("status", "").lower()
    if not status:
        return apps
    if (state := _ACTIVE_STATES.get(status)) is None:
        raise RequestError(400, f"the status must be one of {', '.join(_ACTIVE_STATES)}")
    return await paced_filter(apps, lambda app: app.state is state)


def _is_in(app: Application, queue: Queue | None) -> bool:
    """By path, since a dynamic queue may have been removed and made again."""
    return queue is None or (app.queue.path == queue.path and app.state is not AppState.REJECTED)


def _by_type(seconds: ByInstanceType) -> Json:
    return {name: resources(amounts) for name, amounts in seconds.items() if amounts}


def _placeholder_data(app: Application) -> list[Json]:
    return [
        present(
            {
                "taskGroupName": tally.name,
                "count": tally.present + tally.replaced + tally.timed_out,
                "minResource": tally.group and resources(tally.group.request),
                "replaced": tally.replaced,
                "timedout": tally.timed_out,
            }
        )
        for tally in (app.gang.tallies() if app.gang else app.past_task_groups)
    ]
