"""Prometheus metrics, worked out at each scrape. A removed queue's series go with it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain

from aiohttp import web

from corral import __version__
from corral.engine.views import FINAL, AppState, Queue
from corral.history.held_room import borrowers, idle_room
from corral.model.quantity import WHOLE_DEVICE, is_device
from corral.model.resources import Totals, add, excess, total
from corral.web.context import Context, context_of
from corral.web.recording.figures import Counts
from corral.web.replies import send
from corral.web.rest.exposition import Series, by, family, header, histogram, label, name_part
from corral.web.rest.nodes import tenths
from corral.web.rest.queues import maximum, preempting
from corral.web.units import resource_name

routes = web.RouteTableDef()

_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_YUNIKORN_BOUNDS = (0.0001, 0.001, 0.01, 0.1, 1, 10, 100, 1000)
_RANGES = ("[0,10%]", *(f"({low}%,{low + 10}%]" for low in range(10, 100, 10)))
_COUNTED_STATES = [
    state for state in AppState if state not in (AppState.NEW, AppState.ACCEPTED, AppState.REJECTED)
]

Queues = list[tuple[Queue, str, Counts]]
"""With the label of each."""


@routes.get("/ws/v1/metrics")
async def metrics(request: web.Request) -> web.StreamResponse:
    """The leader's metrics."""
    context = context_of(request)
    nodes = await tenths(context)
    queues = [(q, label("queue", q.path), counts) for q, counts in context.recorder.queues.items()]
    lines = chain(
        _scheduler(context),
        _node_usage(nodes),
        _queues(context, queues),
        _containers(queues),
        _events(context),
        _own(context),
        _holds(context),
        _gpus(context),
        _usage(context),
        _own_by_queue([each for each in queues if each[0].is_leaf or each[2].apps]),
    )
    return await send(request, chain(map(str.encode, lines), _more(context)), _TEXT)


async def standby_metrics(request: web.Request) -> web.StreamResponse:
    return await send(request, chain(map(str.encode, _build()), _more(context_of(request))), _TEXT)


def _build() -> Iterator[str]:
    version = by("version", {__version__: 1})
    return family("corral_build_info", "gauge", "The version that runs.", version)


def _more(context: Context) -> Iterator[bytes]:
    yield context.more_metrics()


def _scheduler(context: Context) -> Iterator[str]:
    recorder, counts = context.recorder, context.recorder.counts
    errors = sum(n for (write, _), n in recorder.vitals.api_errors.items() if write == "BindPod")
    attempts = {"allocated": counts.allocated, "released": counts.released}
    yield from family(
        "yunikorn_scheduler_container_allocation_attempt_total",
        "counter",
        "Pods that were bound, released or rejected, and attempts to bind that failed.",
        by("state", attempts | {"rejected": recorder.rejected_pods, "error": errors}),
    )
    rejected = counts.apps.get(AppState.REJECTED, 0)
    accepted = sum(counts.apps.values()) - rejected
    yield from family(
        "yunikorn_scheduler_application_submission_total",
        "counter",
        "Applications that were submitted.",
        by("result", {"new": accepted, "accepted": accepted, "rejected": rejected}),
    )
    yield from family(
        "yunikorn_scheduler_application_total",
        "gauge",
        "Applications by state. Completed and failed ones are counted since the start.",
        by("state", {state.lower(): counts.apps.get(state, 0) for state in _COUNTED_STATES}),
    )
    nodes = {"active": context.view.nodes.count, "draining": recorder.cordoned_nodes}
    yield from family(
        "yunikorn_scheduler_node",
        "gauge",
        "Nodes by state. Active ones include the cordoned, and none ever fails.",
        by("state", nodes | {"failed": 0, "decommissioned": recorder.removed_nodes}),
    )
    for part in ("latency", "cycle"):
        name = f"yunikorn_scheduler_scheduling_{part}_milliseconds"
        yield header(name, "histogram", "The same as corral_step_seconds, and also in seconds.")
        yield histogram(name, recorder.vitals.steps, only=_YUNIKORN_BOUNDS)


def _node_usage(nodes: dict[str, list[list[str]]]) -> Iterator[str]:
    merged: dict[str, Counter[str]] = defaultdict(Counter)  # Two names can make the same part.
    for resource, buckets in nodes.items():
        merged[name_part(resource)].update(dict(zip(_RANGES, map(len, buckets), strict=True)))
    for part, counts in merged.items():
        name, meaning = f"yunikorn_scheduler_{part}_node_usage_total", "Nodes by allocated share."
        yield from family(name, "gauge", meaning, by("range", counts))


def _queues(context: Context, queues: Queues) -> Iterator[str]:
    def apps(*, final_only: bool) -> Series:
        if rejected := context.recorder.counts.apps.get(AppState.REJECTED):
            yield 'queue="",state="rejected"', rejected
        for _, queue, counts in queues:
            states = {AppState.NEW: 0} | counts.apps if counts.apps else {}
            for state, count in states.items():
                if state in FINAL or not final_only:
                    yield f'{queue},state="{state.lower()}"', count

    def amounts() -> Series:
        preempted, held = preempting(context), _held_by_queue(context)
        for queue, name, counts in queues:
            yield f'{name},resource="apps",state="maxRunningApps"', queue.max_apps
            most = dict(maximum(context, queue))
            # A zero is worth a series, so that a graph comes down to it.
            zeros = dict.fromkeys([*most, *queue.guaranteed, *counts.resources], 0)
            zeros |= dict.fromkeys([*queue.used, *queue.pending], 0)
            counts.resources = tuple(zeros)
            for state, values in {
                "max": most,
                "guaranteed": queue.guaranteed,
                "allocated": zeros | excess(queue.used, held.get(queue, {})),
                "held": zeros | held.get(queue, {}),
                "pending": zeros | queue.pending,
                "preempting": zeros | preempted.get(queue, {}),
            }.items():
                for resource, amount in values.items():
                    named = label("resource", resource_name(resource))
                    yield f'{name},{named},state="{state}"', amount

    meaning = "A queue's own applications by state. Those that have finished stay counted."
    yield from family("yunikorn_queue_app", "gauge", meaning, apps(final_only=False))
    meaning = "A queue's own applications that have finished."
    yield from family("yunikorn_queue_app_total", "counter", meaning, apps(final_only=True))
    meaning = "A queue's resources, with vcore in millicores and memory in bytes."
    yield from family("yunikorn_queue_resource", "gauge", meaning, amounts())


def _held_by_queue(context: Context) -> dict[Queue, Totals]:
    """A gang that gathers its members, or a pod that awaits its victims, is charged already."""
    held: dict[Queue, Totals] = defaultdict(dict)
    for pod in context.recorder.journal.held.pods:
        add(held[pod.owner.app.queue], pod.bill)
    with_parents: dict[Queue, Totals] = defaultdict(dict)
    for leaf, amounts in held.items():
        for queue in leaf.lineage:
            add(with_parents[queue], amounts)
    return with_parents


def _usage(context: Context) -> Iterator[str]:
    journal, archive = context.recorder.journal, context.archive
    series = (
        (
            f'{label("queue", queue)},{label("resource", resource_name(name))},kind="{kind}"',
            seconds / WHOLE_DEVICE if is_device(name) else seconds,
        )
        for queue, kind, name, seconds in journal.counters.read(context.clock())
    )
    meaning = "A queue's own resource-seconds: used, preempted (part of used), placeholder or held."
    yield from family("corral_queue_resource_seconds_total", "counter", meaning, series)
    for name, kind, meaning, value in (
        ("up", "gauge", "0 while the history cannot be written.", archive.trouble is None),
        ("backlog", "gauge", "Records that wait to be written.", archive.backlog),
        ("dropped_total", "counter", "Records lost to a full backlog.", journal.dropped),
    ):
        yield from family(f"corral_history_{name}", kind, meaning, [("", int(value))])


def _containers(queues: Queues) -> Iterator[str]:
    merged: dict[str, list[Counts]] = defaultdict(list)  # Two paths can make the same part.
    for queue, _, counts in queues:
        if counts.allocated:
            merged[name_part(queue.path)].append(counts)
    for part, alike in merged.items():
        pods = {
            "allocated": sum(counts.allocated for counts in alike),
            "released": sum(counts.released for counts in alike),
        }
        meaning = "A queue's own pods that were bound or released."
        yield from family(f"yunikorn_{part}_queue_container", "counter", meaning, by("state", pods))


def _events(context: Context) -> Iterator[str]:
    if context.view.options.event_tracking:
        for stage in ("created", "channeled", "processed", "stored", "collected"):
            meaning, made = "Records of the event history.", context.recorder.history.end
            yield from family(f"yunikorn_event_total_{stage}", "gauge", meaning, [("", made)])
        for stage in ("not_channeled", "not_stored"):
            meaning = "Always zero, since a record is stored as it is made."
            yield from family(f"yunikorn_event_total_{stage}", "gauge", meaning, [("", 0)])


def _own(context: Context) -> Iterator[str]:
    vitals, checks = context.recorder.vitals, context.health.checks
    yield from _build()
    for name, meaning, value in (
        ("ready", "1 once the leader has read the cluster.", context.engine.ready),
        ("healthy", "0 if the last health check failed.", all(each.succeeded for each in checks)),
        ("actions_in_flight", "Writes that await an answer.", context.view.writes_in_flight),
        (
            "reserved_nodes",
            "Nodes held for a large pod.",
            len(set(context.view.reservations.values())),
        ),
        ("event_streams", "Readers of the event stream.", len(context.streams.readers)),
    ):
        yield from family(f"corral_{name}", "gauge", meaning, [("", int(value))])
    errors = [
        (f"{label('action', write)},{label('outcome', outcome)}", count)
        for (write, outcome), count in vitals.api_errors.items()
    ]
    meaning = "Failed writes, by action and outcome: refused, throttled or unknown."
    yield from family("corral_api_errors_total", "counter", meaning, errors)
    for name, meaning, figures in (
        ("corral_step_seconds", "The time that a step of the engine takes.", vitals.steps),
        ("corral_loop_lag_seconds", "How late the event loop runs a timer.", vitals.lag),
    ):
        yield header(name, "histogram", meaning)
        yield histogram(name, figures)


def _gpus(context: Context) -> Iterator[str]:
    figures = context.view.gpus()
    for name, meaning, by_node in (
        ("gpus", "The cluster's GPUs.", figures.capacity),
        ("free_gpus", "GPUs that no pod has, parts included.", figures.free),
        ("stranded_gpus", "Free GPU that recent requests could not use.", figures.stranded),
    ):
        yield from family(
            f"corral_{name}", "gauge", meaning, [("", round(float(by_node.sum()), 3))]
        )


def _holds(context: Context) -> Iterator[str]:
    recorder, holds = context.recorder, [hold for hold in context.view.holds() if hold.needs]
    zeros = dict.fromkeys(recorder.queues[context.view.root].resources, 0)
    for state, meaning, amounts in (
        ("idle", "Held room that no pod uses.", idle_room(holds)),
        ("lent", "Held room that is lent.", total(pod.spec.request for pod in borrowers(holds))),
    ):
        named = {resource_name(name): amount for name, amount in (zeros | amounts).items()}
        yield from family(f"corral_held_{state}_resource", "gauge", meaning, by("resource", named))
    meaning = "Holders that started: on_time, late (over 5 s after the first forecast), unforecast."
    starts = by("result", recorder.holder_starts)
    yield from family("corral_holder_starts_total", "counter", meaning, starts)
    meaning, late = "How late holders started, in all.", [("", recorder.seconds_late)]
    yield from family("corral_holder_late_seconds_total", "counter", meaning, late)


def _own_by_queue(queues: Queues) -> Iterator[str]:
    yield from family(
        "corral_queue_waiting_pods",
        "gauge",
        "A queue's own pods that are not bound yet.",
        ((name, counts.waiting) for _, name, counts in queues),
    )
    yield from family(
        "corral_queue_preemptions_total",
        "counter",
        "A queue's own pods that were preempted.",
        ((name, counts.preempted) for _, name, counts in queues),
    )
    metric = "corral_queue_wait_seconds"
    yield header(metric, "histogram", "The time from a pod's creation to its binding.")
    for _, name, counts in queues:
        yield histogram(metric, counts.waits, name)
