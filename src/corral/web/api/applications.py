"""Applications, one for each run: the list, and one with its timeline and pods."""

from collections.abc import Iterator
from time import process_time

from corral.engine.views import (
    FINAL,
    NOMINATED,
    WAITING,
    Application,
    AppState,
    Forecast,
    Gang,
    Moment,
    TrackedPod,
    gang_progress,
)
from corral.web.api.lookup import find_run, unadmitted_pods
from corral.web.api.paging import Sieve, select
from corral.web.api.parameters import AppQuery, AppsQuery, PodsQuery
from corral.web.api.pods import pods
from corral.web.api.queues import subtree_prefix
from corral.web.api.replies.common import ControlInfo
from corral.web.api.replies.work import AppDetail, AppInfo, AppPage
from corral.web.api.topology import whereabouts
from corral.web.context import Context
from corral.web.pacing import Pacer
from corral.web.recording.outcomes import FAILURES, Outcome, started_at
from corral.web.recording.runs import Run
from corral.web.recording.set_aside import Tally

FORECAST_SECONDS = 0.3
"""The work that one page of applications may spend on forecasts, in several turns of the loop."""
MAX_OWNERS = 10

_Unadmitted = dict[Run, list[TrackedPod]]
_BY_OUTCOME = {
    "succeeded": {Outcome.SUCCEEDED},
    "failed": FAILURES,
    "stopped": {Outcome.PREEMPTED, Outcome.EVICTED, Outcome.DELETED, Outcome.MIXED},
}


async def applications(context: Context, query: AppsQuery) -> AppPage:
    """Applications, with those that finished lately. Each run of an ID is listed."""
    recorder, unadmitted = context.recorder, await unadmitted_pods(context)
    tally = recorder.set_aside.tally(context.view)
    sieves = list(_sieves(query, tally, unadmitted))
    if query.queue:
        prefix = await subtree_prefix(context, query.queue)
        sieves.append(lambda runs: [run for run in runs if f"{run.queue}.".startswith(prefix)])
    page = await select(
        recorder.runs.all()[::-1],
        sieves,
        key=lambda run: (-run.submitted, -run.key),
        key_type=tuple[float, int],
        cursor=query.cursor,
        limit=query.limit,
    )
    items, pacer, spent = [], Pacer(), 0.0
    for run in reversed(page.items):  # The oldest are nearest their start, and cheapest to tell.
        began = process_time()
        forecast = _forecast(context, run.app, is_affordable=spent < FORECAST_SECONDS)
        spent += process_time() - began
        items.append(_info(context, run, tally, unadmitted, forecast))
        await pacer.breathe()
    return AppPage(context.clock(), page.total, page.next, items[::-1])


async def application(context: Context, query: AppQuery) -> AppDetail:
    """One run of an application, with its timeline and the first of its pods."""
    view, run = context.view, await find_run(context, query.namespace, query.id, query)
    span = (await whereabouts(run.app)).span(view) if run.app and view.options.levels else {}
    own = await pods(context, PodsQuery(namespace=run.namespace, application=run.id, key=run.key))
    unadmitted, tally = await unadmitted_pods(context), context.recorder.set_aside.tally(view)
    info = _info(context, run, tally, unadmitted, _forecast(context, run.app, advise=True))
    return AppDetail(
        time=context.clock(),
        application=info,
        span=span,
        groups=list(run.identity.groups),
        placed_by=run.placed_by,
        peak={it: max(run.peak.get(it, 0), info.used.get(it, 0)) for it in run.peak | info.used},
        timeline=_timeline(run, info),
        pods=own,
    )


def _timeline(run: Run, info: AppInfo) -> list[Moment]:
    """The log has the times at which this scheduler learnt of things, perhaps after a restart."""
    moments, started = [Moment(run.submitted, AppState.NEW, "Submitted")], info.started
    for index, (time, state, cause) in enumerate(run.log):
        if state is AppState.ACCEPTED and index == 0:
            time, text = min(time, started or time), f"Placed in {run.queue} by {cause}"
        else:
            text = f"{state}: {run.reason if state is AppState.FAILING else cause}"
        if state is AppState.RUNNING and started is not None:
            time, started = started, None
        moments.append(Moment(max(time, moments[-1].time), state, text.removesuffix(": ")))
    return moments


def _sieves(query: AppsQuery, tally: Tally, unadmitted: _Unadmitted) -> Iterator[Sieve[Run]]:
    if query.state == "waiting":
        yield lambda runs: [run for run in runs if _waiting(run, tally) or run in unadmitted]
    elif query.state == "active":
        yield lambda runs: [run for run in runs if run.app]
    elif outcomes := _BY_OUTCOME.get(query.state):
        yield lambda runs: [run for run in runs if run.outcome in outcomes]
    elif query.state == "finished":
        yield lambda runs: [run for run in runs if run.state in FINAL or run.outcome]
    elif query.state != "all":
        state = AppState(query.state.capitalize())
        yield lambda runs: [run for run in runs if run.state is state]
    if namespace := query.namespace:
        yield lambda runs: [run for run in runs if run.namespace == namespace]
    if user := query.user:
        yield lambda runs: [run for run in runs if user in _users(run)]
    if text := query.search.lower():
        yield lambda runs: [
            run
            for run in runs
            if text in " ".join((f"{run.namespace}/{run.id}", *_users(run), *run.owners)).lower()
        ]


def _users(run: Run) -> list[str]:
    tenants = run.app.tenants.values() if run.app else ()
    return [run.identity.user, *(tenant.account.identity.user for tenant in tenants)]


def _waiting(run: Run, tally: Tally) -> int:
    return max(0, run.app.real_pods - tally.in_use(run.app).get("pods", 0)) if run.app else 0


def _forecast(
    context: Context, app: Application | None, *, is_affordable: bool = True, advise: bool = False
) -> Forecast | None:
    pods = app.pods if app else ()
    if (first := next((pod for pod in pods if pod.state in (WAITING, NOMINATED)), None)) is None:
        return None
    if not is_affordable:
        return Forecast(unknown_because="too many applications wait: ask about this one alone")
    return context.view.forecast(first, context.clock(), advise=advise)


def _info(
    context: Context, run: Run, tally: Tally, unadmitted: _Unadmitted, forecast: Forecast | None
) -> AppInfo:
    app, outcome = run.app, run.outcome
    gang, used = app and _gang_of(app), tally.in_use(app) if app else {}
    starts = (started_at(pod) for pod in (app.pods if app else ()) if not pod.placeholder)
    placed, waiting = used.get("pods", 0), _waiting(run, tally) + len(unadmitted.get(run, ()))
    ended = (run.ended or run.log[-1][0]) if outcome or run.state in FINAL else None
    started = min(filter(None, (run.started, *starts)), default=None)
    return AppInfo(
        namespace=run.namespace,
        id=run.id,
        key=run.key,
        run=run.uid,
        owners=list(run.owners)[-MAX_OWNERS:],
        state=run.state,
        outcome=outcome,
        outcomes={kind: run.outcomes[kind] for kind in Outcome if kind in run.outcomes},
        message=_message(run),
        queue=run.queue,
        user=run.identity.user,
        submitted=run.submitted,
        started=started,
        ended=ended,
        ran_until=(run.ran_until or ended) if started and not placed else None,
        pods=placed + waiting,
        placed_pods=placed,
        waiting_pods=waiting,
        held_pods=tally.held_pods.get(app, 0) if app else 0,
        used=used,
        held=tally.held(app) if app else {},
        pending=dict(app.pending) if app else {},
        gang=gang_progress(gang) if gang else None,
        forecast=forecast,
        controls=[ControlInfo.of(each) for each in context.view.controls_of(app)] if app else [],
    )


def _message(run: Run) -> str:
    if run.outcome is Outcome.FAILED:
        ending = run.endings.get(Outcome.FAILED)
        return run.failure or (ending.text if ending else "")
    if run.outcome is Outcome.TIMED_OUT:
        return run.reason or "its gang did not get all its room in time"
    return run.reason or (run.log[-1][2] if run.state is AppState.RESUMING else "")


def _gang_of(app: Application) -> Gang | None:
    """A PodGroup belongs to no application, so take that of the newest pod."""
    newest = next(reversed(app.pods), None)
    return app.gang or (newest.role.gang if newest and newest.role else None)
