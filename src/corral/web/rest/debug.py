"""The state dump, and the stacks of the scheduler's tasks."""

import asyncio
import logging
from collections.abc import Iterator
from itertools import chain
from typing import Any

from aiohttp import web

from corral.web.context import Context, context_of
from corral.web.replies import Streamed, send, send_json
from corral.web.rest import applications, cluster, configuration, events, nodes, queues
from corral.web.rest.paths import Json, present
from corral.web.units import PARTITION, nanoseconds

routes = web.RouteTableDef()


@routes.get("/ws/v1/{name:fullstatedump|stack}")
async def moved(request: web.Request) -> web.StreamResponse:
    """Redirects to `/debug`."""
    return web.Response(status=301, headers={"Location": f"/debug/{request.match_info['name']}"})


@routes.get("/debug/fullstatedump")
async def state_dump(request: web.Request) -> web.StreamResponse:
    """The whole state, in a form that can change."""
    context = context_of(request)
    tree = await queues.render_tree(context, context.view.root, subtree=True)
    active, finished = applications.active(context), applications.finished(context)
    apps = chain(
        applications.render_active(context, active), applications.render_finished(context, finished)
    )
    level = logging.getLevelName(context.view.options.log_levels.get("", logging.INFO))
    shown = {
        "timestamp": nanoseconds(context.clock()),
        "partitions": [cluster.render_partition(context)],
        "applications": bool(active or finished) and apps,
        "appHistory": cluster.render_apps_history(context),
        "nodes": iter([Streamed(partitionName=PARTITION, nodesInfo=nodes.render_all(context))]),
        "clusterInfo": [cluster.render_cluster(context)],
        "containerHistory": cluster.render_containers_history(context),
        "queues": iter([tree]),
        "rmDiagnostics": {"cache": {"statistics": _statistics(context)}},
        "logLevel": "warn" if level == "WARNING" else level.lower(),
        "config": configuration.render(context.view.configuration),
        "placementRules": [{"partition": PARTITION, "rules": queues.render_rules(context)}],
        "eventStreams": events.render_streams(context),
    }
    return await send_json(request, Streamed(present(shown)), indented=True)


@routes.get("/debug/stack")
async def stacks(request: web.Request) -> web.StreamResponse:
    """Where each task waits."""
    tasks = sorted(asyncio.all_tasks(), key=asyncio.Task.get_name)
    pieces = (("\n".join(_stack(task)) + "\n\n").encode() for task in tasks if not task.done())
    return await send(request, pieces, "text/plain; charset=UTF-8")


def _statistics(context: Context) -> Json:
    view = context.view
    return {
        "nodes": view.nodes.count,
        "pods": len(view.pods),
        "podsWaiting": context.recorder.counts.waiting,
        "namespaces": len(view.namespaces),
        "reservations": len(view.reservations),
        "writesInFlight": view.writes_in_flight,
    }


def _stack(task: asyncio.Task[Any]) -> Iterator[str]:
    """A task's own `get_stack` stops at its outermost coroutine."""
    yield f"task {task.get_name()}:"
    awaited: Any = task.get_coro()
    while (frame := getattr(awaited, "cr_frame", None)) is not None:
        yield f"    {frame.f_code.co_qualname} ({frame.f_code.co_filename}:{frame.f_lineno})"
        awaited = awaited.cr_await
