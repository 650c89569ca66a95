"""The tree of blocks and racks with its free room, and where one application lies in it."""

from collections import Counter
from typing import NamedTuple

from corral.engine.views import BOUND, Application, Host, View
from corral.model.nodes import Node
from corral.model.quantity import GPU_MODEL
from corral.model.spans import path_of, span_of
from corral.web.api.lookup import find_run
from corral.web.api.paging import slices
from corral.web.api.parameters import TopologyQuery
from corral.web.api.replies.nodes import Domain, DomainNodes, Topology
from corral.web.api.unknown import unknown
from corral.web.context import Context
from corral.web.node_status import fault_of, is_out_of_service
from corral.web.pacing import Pacer
from corral.web.replies import RequestError


class Whereabouts(NamedTuple):
    """How many of an application's pods are bound to each host, and how many have room held."""

    bound: Counter[Host]
    held: Counter[Host]

    def span(self, view: View) -> dict[str, int]:
        return span_of([host.node for host in self.bound if host.node], view.options.levels)


async def whereabouts(app: Application | None) -> Whereabouts:
    found = Whereabouts(Counter(), Counter())
    async for part in slices(list(app.pods) if app else []):
        for pod in part:
            if host := pod.host or (pod.hold.members.get(pod) if pod.hold else None):
                runs = pod.state is BOUND and not pod.placeholder
                (found.bound if runs else found.held)[host] += 1
    return found


async def topology(context: Context, query: TopologyQuery) -> Topology:
    """The domains of each level with their free room, and an application's pods in them."""
    view, app, pacer = context.view, None, Pacer()
    if bool(query.application) != bool(query.namespace):
        raise RequestError(400, "application and namespace go together")
    if query.application:
        app = (await find_run(context, query.namespace, query.application, query)).app
    asked = [name for name in view.root.pending if not name.startswith(GPU_MODEL)]
    resources = sorted({*view.nodes.capacity, *asked}, key=_gpus_first)
    if query.resource and query.resource not in resources:
        raise await unknown("resource", query.resource, resources, "no node has it")
    wanted = [it for it in resources if app and (app.used.get(it) or app.pending.get(it))]
    resource = query.resource or next(iter(wanted or resources), "cpu")
    levels, pods = view.options.levels, await whereabouts(app)
    located = []
    for host, node in list(view.nodes):
        located.append((path_of(node, levels), node.name, host, node))
        await pacer.breathe()
    tree = _Tree(resource, pods)
    for path, _, host, node in sorted(located):
        tree.add(path, host, node)
        await pacer.breathe()
    return Topology(
        time=context.clock(),
        levels=list(levels),
        resource=resource,
        resources=resources,
        span=pods.span(view),
        domains=tree.domains,
        nodes=tree.nodes,
    )


def _gpus_first(resource: str) -> tuple[bool, bool, str]:
    return not resource.endswith("/gpu"), resource != "cpu", resource


class _Tree:
    """Takes nodes in the order of their paths."""

    def __init__(self, resource: str, pods: Whereabouts) -> None:
        self._resource, self._pods = resource, pods
        self.domains = [Domain(path=[])]
        self.nodes = DomainNodes([], [], [], [], [], [], [], [])
        self._indexes: dict[tuple[str, ...], int] = {(): 0}

    def add(self, path: tuple[str, ...], host: Host, node: Node) -> None:
        whole = node.allocatable.get(self._resource, 0)
        free = 0 if is_out_of_service(node) else max(host.free(self._resource), 0)
        bound, held = self._pods.bound[host], self._pods.held[host]
        for depth in range(len(path) + 1):
            index = self._indexes.setdefault(path[:depth], len(self.domains))
            if index == len(self.domains):
                self.domains.append(Domain(path=list(path[:depth])))
            domain = self.domains[index]
            domain.nodes += 1
            domain.idle_nodes += 0 < whole == free
            domain.allocatable += whole
            domain.free += free
            domain.pods += bound
            domain.held += held
        nodes = self.nodes
        nodes.names.append(node.name)
        nodes.domains.append(self._indexes[path])
        nodes.cordoned.append(node.cordoned)
        nodes.faults.append(fault_of(node))
        nodes.allocatable.append(whole)
        nodes.free.append(free)
        nodes.pods.append(bound)
        nodes.held.append(held)
