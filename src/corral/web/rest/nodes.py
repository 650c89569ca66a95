"""Nodes, and how full they are."""

from collections.abc import Iterator

from aiohttp import web

from corral.engine.views import Host
from corral.model.resources import Totals, add, total
from corral.web.context import Context, context_of
from corral.web.pacing import Pacer
from corral.web.replies import RequestError, send_json
from corral.web.rest import pods
from corral.web.rest.paths import IN_PARTITION, Json, partition_of, present
from corral.web.units import PARTITION, percentages, resource_name, resources

routes = web.RouteTableDef()


@routes.get(IN_PARTITION + "/nodes")
async def all_nodes(request: web.Request) -> web.StreamResponse:
    """Nodes, with their pods."""
    return await send_json(request, render_all(partition_of(request)))


@routes.get(IN_PARTITION + "/node/{name:[^/]+}")
async def one_node(request: web.Request) -> web.StreamResponse:
    """Nodes, with their pods."""
    context = partition_of(request)
    host = context.view.nodes.hosts.get(request.match_info["name"])
    if host is None or host.node is None:
        raise RequestError(404, "Node not found")
    return await send_json(request, _render(context, host))


@routes.get("/ws/v1/scheduler/node-utilizations")
async def utilizations(request: web.Request) -> web.StreamResponse:
    """Nodes in ten buckets, by allocated share."""
    context = context_of(request)
    by_resource = [
        {"type": resource, "utilization": [_bucket(*each) for each in enumerate(buckets)]}
        for resource, buckets in (await tenths(context)).items()
    ]
    place = {"clusterId": context.view.options.cluster_id, "partition": PARTITION}
    return await send_json(request, [place | present({"utilizations": by_resource})])


async def tenths(context: Context) -> dict[str, list[list[str]]]:
    """For each resource, the nodes by the whole percent allocated: 0-10, 11-20 and so on."""
    found: dict[str, list[list[str]]] = {}
    pacer = Pacer()
    for host in list(context.view.nodes.hosts.values()):
        allocated = _allocated(host)
        for resource, whole in host.allocatable.items():
            if whole > 0:
                if resource not in found:
                    found[resource] = [[] for _ in range(10)]
                percent = 100 * allocated.get(resource, 0) // whole
                found[resource][min((percent - 1) // 10, 9) if percent else 0].append(host.name)
        await pacer.breathe()
    return {resource_name(resource): buckets for resource, buckets in found.items()}


def render_all(context: Context) -> Iterator[Json | None]:
    for host in list(context.view.nodes.hosts.values()):
        yield _render(context, host)


def _render(context: Context, host: Host) -> Json | None:
    if (node := host.node) is None:
        return None
    foreign = list(filter(pods.is_foreign, host.pods))
    allocated, occupied = _allocated(host), total(pod.spec.request for pod in foreign)
    available = {
        name: whole - allocated.get(name, 0) - occupied.get(name, 0)
        for name, whole in node.allocatable.items()
    }
    reservations = pods.reservation_keys(context, host.pods)
    return {
        "nodeID": host.name,
        "schedulable": not node.cordoned,
        "isReserved": bool(reservations),
    } | present(
        {
            "hostName": host.name,
            "attributes": {
                **node.labels,
                "si.io/hostname": host.name,
                "si.io/rackname": "/rack-default",
                "si/node-partition": f"[{context.view.options.cluster_id}]{PARTITION}",
            },
            "capacity": resources(node.allocatable),
            "allocated": resources(allocated),
            "occupied": resources(occupied),
            "available": resources(available),
            "utilized": percentages(allocated, node.allocatable),
            "allocations": [
                pods.allocation(context, pod) for pod in host.pods if pods.is_allocation(pod)
            ],
            "foreignAllocations": [pods.foreign_allocation(pod) for pod in foreign],
            "reservations": reservations,
        }
    )


def _allocated(host: Host) -> Totals:
    allocated = dict(host.used)
    for pod in host.pods:
        if pod.tenant is None or pod.room_only:
            add(allocated, pod.spec.request, -1)
    return allocated


def _bucket(tenth: int, names: list[str]) -> Json:
    name = f"{10 * tenth}-{10 * tenth + 10}%"
    return present({"bucketName": name, "numOfNodes": len(names), "nodeNames": names})
