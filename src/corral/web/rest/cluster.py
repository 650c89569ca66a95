"""The cluster as a whole: its one partition, its history and its health."""

import platform
from collections import Counter

from aiohttp import web

from corral import __version__
from corral.engine.views import FINAL
from corral.web.context import Context, context_of
from corral.web.replies import RequestError, send_json
from corral.web.rest.applications import finished
from corral.web.rest.paths import Json, present
from corral.web.units import PARTITION, nanoseconds, percentages, resource_name, resources

routes = web.RouteTableDef()

_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@routes.get("/ws/v1/clusters")
async def clusters(request: web.Request) -> web.StreamResponse:
    """The start time and version."""
    return await send_json(request, [render_cluster(context_of(request))])


@routes.get("/ws/v1/partitions")
async def partitions(request: web.Request) -> web.StreamResponse:
    """Capacity, usage and counts."""
    return await send_json(request, [render_partition(context_of(request))])


@routes.get("/ws/v1/history/apps")
async def apps_history(request: web.Request) -> web.StreamResponse:
    """A sample a minute, for a day."""
    return await send_json(request, render_apps_history(context_of(request)))


@routes.get("/ws/v1/history/containers")
async def containers_history(request: web.Request) -> web.StreamResponse:
    """A sample a minute, for a day."""
    return await send_json(request, render_containers_history(context_of(request)))


@routes.get("/ws/v1/scheduler/healthcheck")
async def health(request: web.Request) -> web.StreamResponse:
    """The last health check."""
    checks = await context_of(request).health.result()
    if not checks:
        raise RequestError(404, "Health check is not available")
    shown = [
        {"Name": name, "Succeeded": passed, "Description": about, "DiagnosisMessage": diagnosis}
        for name, about, passed, diagnosis in checks
    ]
    is_healthy = all(check.succeeded for check in checks)
    return await send_json(request, {"Healthy": is_healthy, "HealthChecks": shown})


def render_cluster(context: Context) -> Json:
    build = {
        "rmId": context.view.options.cluster_id,
        "buildVersion": f"corral-{__version__}",
        "arch": _GO_ARCHITECTURES.get(platform.machine(), platform.machine()),
        "pythonVersion": platform.python_version(),
        **dict.fromkeys(("buildDate", "goVersion", "coreSHA", "siSHA", "shimSHA"), ""),
    }
    return {
        "startTime": nanoseconds(context.started),
        "rmBuildInformation": [build],
        "partition": PARTITION,
        "clusterName": "kubernetes",
    }


def render_partition(context: Context) -> Json:
    view, partition = context.view, context.view.partition
    capacity, used = view.nodes.capacity, view.root.used
    apps = Counter(app.state for app in finished(context))
    apps.update(
        {state: n for state, n in context.recorder.counts.apps.items() if state not in FINAL}
    )
    weights = {resource_name(name): weight for name, weight in partition.weights.items()}
    return {
        "clusterId": view.options.cluster_id,
        "name": PARTITION,
        "capacity": present(
            {
                "capacity": resources(capacity),
                "usedCapacity": resources(used),
                "utilization": percentages(used, capacity),
            }
        ),
        "nodeSortingPolicy": {
            "type": "binpacking" if partition.binpacking else "fair",
            "resourceWeights": weights,
        },
        "preemptionEnabled": partition.preemption,
        "quotaPreemptionEnabled": partition.quota_preemption,
        "applications": {state.value: n for state, n in apps.items() if n}
        | {"total": apps.total()},
        "state": "Active",
        "lastStateTransitionTime": nanoseconds(context.started),
    } | present({"totalNodes": view.nodes.count, "totalContainers": used.get("pods")})


def render_apps_history(context: Context) -> list[Json]:
    return [
        {"timestamp": nanoseconds(each.time), "totalApplications": str(each.running_applications)}
        for each in context.recorder.samples
    ]


def render_containers_history(context: Context) -> list[Json]:
    return [
        {"timestamp": nanoseconds(each.time), "totalContainers": str(each.allocations)}
        for each in context.recorder.samples
    ]
