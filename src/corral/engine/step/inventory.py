"""Following everything but pods: nodes, namespaces and the configuration."""

from collections.abc import Iterable
from dataclasses import dataclass

from corral.config.values import Configuration, Options
from corral.engine.actions import PostEvent
from corral.engine.allocators.devices.devices import Devices
from corral.engine.execute.binder import Binder
from corral.engine.line.line import Line
from corral.engine.line.parking import Parking
from corral.engine.rules.static import static_mask
from corral.engine.state.applications import Application
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import GangRequest
from corral.engine.state.holds import Holds
from corral.engine.state.nodes.table import Host
from corral.engine.state.observer import Observer
from corral.engine.state.pods import BINDING, BOUND
from corral.engine.state.queues.queue import Queue
from corral.engine.state.queues.tree import QueueTree
from corral.engine.state.settings import Settings
from corral.engine.state.signals import Change, node_label
from corral.engine.step.admission import Admission
from corral.engine.step.recovery import Recovery
from corral.engine.step.reserving import Reserving
from corral.model.nodes import Node
from corral.model.policies import Namespace
from corral.model.values import EMPTY


@dataclass(eq=False)
class Inventory:
    cluster: Cluster
    tree: QueueTree
    namespaces: dict[str, Namespace]
    holds: Holds
    settings: Settings
    observer: Observer
    line: Line
    parking: Parking
    binder: Binder
    reserving: Reserving
    admission: Admission
    recovery: Recovery
    devices: Devices
    synced: bool = False
    _resized: bool = False

    def configure(self, configuration: Configuration) -> None:
        partition = configuration.partition
        self.settings.set(configuration)
        self.cluster.preferences = configuration.options.preferences
        self._configure_models(configuration.options)
        self.cluster.levels = configuration.options.levels
        self.cluster.order.configure(binpacking=partition.binpacking, weights=partition.weights)
        self.line.refresh()
        self.tree.configure(partition.root)
        self.line.resort_all()
        self.recovery.review(self.holds.now)
        self.admission.reconsider()
        self._try_all_again()
        for lane in self.line.lanes.values():
            if isinstance(request := lane.head, GangRequest):
                self.binder.roster.mark(request.gang)  # Its queue may ask for other levels.

    def restock(self, name: str) -> None:
        """Follow a change to the devices that a node has."""
        if (host := self.cluster.nodes.hosts.get(name)) and host.node:
            self.set_node(name, self.devices.asks.as_watched.get(name, host.node))

    def move(self, app: Application, queue: Queue) -> None:
        jobs_were_gangs = app.queue.properties.jobs_are_gangs
        self.recovery.move(app, queue, self.holds.now)
        if queue.properties.jobs_are_gangs != jobs_were_gangs:
            self.admission.regroup(list(app.pods))
        self.settings.version += 1
        self.line.rerank_all()
        self._try_all_again()

    def set_node(self, name: str, node: Node | None) -> None:
        nodes, limits = self.cluster.nodes, self.cluster.limits
        node = self.devices.stocked(name, node)
        host = nodes.hosts.get(name)
        before = host.node if host else None
        if node == before:
            return
        host = nodes.host(name)
        model = limits.model(host)
        nodes.set_node(host, node)
        if model != limits.model(host):
            self._bill_again([host])
        self.observer.node_changed(before, node, self.holds.now)
        self._signal(host, before, node)
        self._recheck_promises(host)
        nodes.drop_if_unused(host)
        if self.synced and (before is None or node is None):
            reason, fact = ("NodeAccepted", "accepted") if node else ("NodeDeleted", "deleted")
            self.binder.outbox.post(
                PostEvent(name, reason, f"node {name} is {fact} by the scheduler")
            )

    def set_namespace(self, name: str, namespace: Namespace | None) -> None:
        before = self.namespaces.get(name)
        if namespace and before:
            namespace = namespace.keeping_limits_of(before)
        if namespace == before:
            return
        if namespace is None:
            del self.namespaces[name]
        else:
            self.namespaces[name] = namespace
            self.admission.note_namespace(name)
            self._warn_of_flaws(before, namespace)
        self.cluster.peers.label_namespace(name, namespace.labels if namespace else EMPTY)
        if self.synced:
            for queue in self.tree.queues.values():
                if name in queue.namespaces:
                    self.tree.refresh(queue)
            if _tags(before) != _tags(namespace):
                self.admission.reconsider()
                if self.recovery.review(self.holds.now):
                    self.settings.version += 1
                    self._try_all_again()

    def settle(self) -> None:
        if self._resized:
            self._resized = False
            self.line.rerank_all()
        if self.tree.relimited:
            self.settings.version += 1
            self._requote()
        while self.tree.relimited:
            queue, _ = self.tree.relimited.popitem()
            self.parking.wake(self.line.lanes_in(queue))
            for lane in self.line.lanes_in(queue):
                lane.fit = None
            for app in queue.applications:
                self.binder.lifecycle.regrouped[app] = self.binder.lifecycle.reranked[app] = None

    def _configure_models(self, options: Options) -> None:
        limits = self.cluster.limits
        before = limits.label, limits.gpu_resources
        limits.configure(options)
        if before != (limits.label, limits.gpu_resources):
            self._bill_again(self.cluster.nodes.hosts.values())

    def _bill_again(self, hosts: Iterable[Host]) -> None:
        pods = [pod for host in hosts for pod in host.pods]
        self.binder.ledger.bill_again(pods)
        self.binder.ledger.has_surprises |= bool(pods)

    def _try_all_again(self) -> None:
        self._requote()
        self.parking.wake(self.line.lanes.values())
        self.binder.ledger.has_surprises = True
        self.reserving.review()

    def _warn_of_flaws(self, before: Namespace | None, namespace: Namespace) -> None:
        for limit, flaw in namespace.flaws.items():
            if before is None or before.flaws.get(limit) != flaw:
                has_good = before is not None and getattr(before, limit)
                effect = "The last good limit stays" if has_good else "No earlier limit is known"
                message = f"Error in annotation {flaw}. {effect}"
                self.binder.outbox.post(PostEvent(namespace, "InvalidAnnotation", message, True))

    def _requote(self) -> None:
        """Have the gangs and holds follow a change to the quotas."""
        for lane in self.line.lanes.values():
            if isinstance(request := lane.head, GangRequest):
                request.count_needs()
        self.holds.refile()

    def _signal(self, host: Host, before: Node | None, node: Node | None) -> None:
        signals = self.cluster.signals
        if before is None or node is None or before.allocatable != node.allocatable:
            self._resized = True
        if before and node and before.labels != node.labels:
            signals.fire(Change.NODE_LABELS)
            for key in sorted({key for key, _ in before.labels.items() ^ node.labels.items()}):
                signals.fire(node_label(key))
        if before and node and before.goes_away != node.goes_away:
            signals.fire(Change.MAINTENANCE)
        if before is None or node is None or _shape(before) != _shape(node):
            signals.fire(Change.NODES)
            self.parking.reconsider(host)

    def _recheck_promises(self, host: Host) -> None:
        """Send back the pods that were to go to a node that no longer suits them."""
        nodes = self.cluster.nodes
        for pod in list(host.pods):
            if pod.host is None or pod.state is BOUND or pod.tenant is None:
                continue
            if pod.state is BINDING and (write := self.binder.writes.get(pod)) and write.may_land:
                continue
            if not static_mask(nodes, pod.spec.constraints.node_rules)[host.row] or any(
                amount > host.allocatable.get(resource, 0)
                for resource, amount in pod.spec.request.items()
            ):
                self.binder.requeue(pod, f"node {host.name} no longer suits it")


def _tags(namespace: Namespace | None) -> object:
    """Return what placement rules can read of a namespace."""
    return (namespace.parent_queue, namespace.max_applications) if namespace else ("", None)


def _shape(node: Node) -> object:
    return node.allocatable, node.taints, node.cordoned, node.features, node.goes_away
