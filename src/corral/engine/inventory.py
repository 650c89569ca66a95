"""Following everything but pods: nodes, namespaces and the configuration."""

from typing import TYPE_CHECKING

from corral.config.values import Configuration
from corral.engine.actions import PostEvent
from corral.engine.filters.fit import static_mask
from corral.engine.nodes.table import Host
from corral.engine.pods import BINDING, BOUND
from corral.engine.queues.queue import Queue
from corral.engine.signals import Change, node_label
from corral.model.nodes import Node
from corral.model.policies import Namespace
from corral.model.values import EMPTY

if TYPE_CHECKING:
    from corral.engine.world import World


class Inventory:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._resized = False
        self.quota_version = 0

    def configure(self, configuration: Configuration) -> None:
        world = self._world
        world.configuration = configuration
        world.options = options = configuration.options
        world.partition = partition = configuration.partition
        world.cluster.preferences = options.preferences
        world.cluster.order.configure(binpacking=partition.binpacking, weights=partition.weights)
        self.quota_version += 1
        world.line.refresh()
        world.tree.configure(partition.root)
        world.line.resort_all()
        world.parking.wake(world.line.lanes.values())
        world.preemptor.note_guarantees(list(world.tree.queues.values()))
        world.trimmer.note_change()
        if not options.reservations:
            for pod in list(world.reservations.held):
                world.reservations.end(pod)

    def set_node(self, name: str, node: Node | None) -> None:
        world, nodes = self._world, self._world.cluster.nodes
        host = nodes.hosts.get(name)
        before = host.node if host else None
        if node == before:
            return
        host = nodes.host(name)
        nodes.set_node(host, node)
        world.gangs.collecting.assembly.note_node(name, node)
        world.observer.node_changed(before, node, world.now)
        self._signal(host, before, node)
        self._recheck_promises(host)
        nodes.drop_if_unused(host)
        if world.synced and (before is None or node is None):
            reason, fact = ("NodeAccepted", "accepted") if node else ("NodeDeleted", "deleted")
            world.outbox.post(PostEvent(name, reason, f"node {name} is {fact} by the scheduler"))

    def set_namespace(self, name: str, namespace: Namespace | None) -> None:
        world = self._world
        if namespace == world.namespaces.get(name):
            return
        if namespace is None:
            del world.namespaces[name]
        else:
            world.namespaces[name] = namespace
            world.admission.note_namespace(name)
        world.cluster.peers.label_namespace(name, namespace.labels if namespace else EMPTY)
        if world.synced:
            for queue in world.tree.queues.values():
                if name in queue.namespaces:
                    self._refresh(queue)

    def lend_namespace(self, queue: Queue, name: str) -> None:
        """Let a namespace's annotations apply to a queue, on behalf of one application."""
        queue.namespaces[name] = queue.namespaces.get(name, 0) + 1
        if queue.namespaces[name] == 1:
            self._refresh(queue)

    def take_back_namespace(self, queue: Queue, name: str) -> None:
        queue.namespaces[name] -= 1
        if not queue.namespaces[name]:
            del queue.namespaces[name]
            self._refresh(queue)
        self._world.tree.prune(queue)

    def settle(self) -> None:
        if self._resized:
            self._resized = False
            self._world.line.rerank_all()

    def _refresh(self, queue: Queue) -> None:
        world = self._world
        if world.tree.refresh(queue):
            self.quota_version += 1
            for app in queue.applications:
                world.line.regroup(app)
                world.line.rerank(app)
            world.parking.wake(queue.lanes)
            world.preemptor.note_guarantees([queue])

    def _signal(self, host: Host, before: Node | None, node: Node | None) -> None:
        signals = self._world.cluster.signals
        if before is None or node is None or before.allocatable != node.allocatable:
            self._resized = True
        if before and node and before.labels != node.labels:
            signals.fire(Change.NODE_LABELS)
            for key in sorted({key for key, _ in before.labels.items() ^ node.labels.items()}):
                signals.fire(node_label(key))
        if before is None or node is None or _shape(before) != _shape(node):
            signals.fire(Change.NODES)
            self._world.parking.reconsider(host)

    def _recheck_promises(self, host: Host) -> None:
        """Send back the pods that were to go to a node that no longer suits them."""
        world, nodes = self._world, self._world.cluster.nodes
        for pod in list(host.pods):
            if pod.host is None or pod.state is BOUND:
                continue
            if pod.state is BINDING and pod.errand is not None and pod.errand.may_land:
                continue
            if not static_mask(nodes, pod.spec.constraints.node_rules)[host.row] or any(
                amount > host.allocatable.get(resource, 0)
                for resource, amount in pod.spec.request.items()
            ):
                world.binder.requeue(pod, f"node {host.name} no longer suits it")


def _shape(node: Node) -> object:
    return node.allocatable, node.taints, node.cordoned
