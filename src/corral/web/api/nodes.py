"""Nodes: all of them as columns, and one with its pods."""

from operator import attrgetter

from corral.engine.views import Host, untolerated
from corral.model.nodes import Node
from corral.model.resources import Totals, add, excess
from corral.model.values import EMPTY
from corral.web.api.gpus import gpu_columns, gpu_totals
from corral.web.api.lookup import find_node
from corral.web.api.paging import select
from corral.web.api.parameters import NodeQuery, NodesQuery, PodsQuery
from corral.web.api.pods import pods
from corral.web.api.replies.nodes import NodeDetail, NodePage
from corral.web.api.unknown import unknown
from corral.web.context import Context
from corral.web.node_status import fault_of, is_out_of_service
from corral.web.pacing import Pacer

MAX_RESOURCES = 12
_LABELLED_SAMPLE = 200


async def nodes(context: Context, query: NodesQuery) -> NodePage:
    """Nodes as columns, compact enough to draw a whole cluster from."""
    view, text = context.view, query.search.lower()
    table = view.nodes
    resources = sorted(table.capacity, key=lambda name: (name not in ("cpu", "memory"), name))
    if query.resource and query.resource not in resources:
        raise await unknown("resource", query.resource, resources, "no node has it")
    page = await select(
        list(table.hosts.values()),
        [lambda hosts: [host for host in hosts if host.node and text in host.name]],
        key=attrgetter("name"),
        key_type=str,
        cursor=query.cursor,
        limit=query.limit,
    )
    hosts, reserved = page.items, set(view.reservations.values())
    found = [host.node or Node(name=host.name, allocatable=EMPTY) for host in hosts]
    sample = found[:: len(found) // _LABELLED_SAMPLE + 1]
    reply = NodePage(
        time=context.clock(),
        total=page.total,
        next=page.next,
        names=[node.name for node in found],
        statuses=[_status(node, host in reserved) for host, node in zip(hosts, found, strict=True)],
        allocatable={},
        used={},
        held={},
        free={},
        gpus=gpu_columns(context, hosts),
        groups=[node.labels.get(query.group_by) for node in found] if query.group_by else None,
        resources=resources,
        labels=sorted({key for node in sample for key in node.labels}),
    )
    pacer, held, closed = Pacer(), _held(context), context.recorder.out_of_service
    for name in [query.resource] if query.resource else resources[:MAX_RESOURCES]:
        await pacer.breathe()
        reply.allocatable[name] = [node.allocatable.get(name, 0) for node in found]
        reply.used[name] = [host.used.get(name, 0) for host in hosts]
        reply.held[name] = [held[it].get(name, 0) if it in held else 0 for it in hosts]
        reply.free[name] = [0 if it.name in closed else max(it.free(name), 0) for it in hosts]
    return reply


async def node(context: Context, query: NodeQuery) -> NodeDetail:
    """One node, with its devices and their users, and the first of its pods."""
    host, found = await find_node(context.view, query.name)
    return NodeDetail(
        time=context.clock(),
        name=found.name,
        status=_status(found, host in context.view.reservations.values()),
        labels=dict(found.labels),
        taints=list(map(str, found.taints)),
        allocatable=dict(found.allocatable),
        used=dict(host.used),
        held=_held(context).get(host, {}),
        free={} if is_out_of_service(found) else dict(excess(found.allocatable, host.used)),
        maintenance=found.goes_away,
        gpus=gpu_totals(context, [host]),
        devices=context.view.devices_on(host),
        device_problems=context.view.pool_problems(host),
        pods=await pods(context, PodsQuery(state="live", node=found.name, limit=100)),
    )


def _held(context: Context) -> dict[Host, Totals]:
    held: dict[Host, Totals] = {}
    for pod in context.recorder.set_aside.pods(context.view):
        add(held.setdefault(pod.place, {}), pod.spec.request)
    return held


def _status(node: Node, is_reserved: bool) -> str:
    if fault := fault_of(node):
        return fault
    if node.cordoned:
        return "cordoned"
    if is_reserved:
        return "reserved"
    return "tainted" if node.taints and untolerated(node.taints, ()) else "ready"
