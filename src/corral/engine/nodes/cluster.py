"""Everything that filters read: the nodes, and what occupies them."""

from corral.engine.nodes.order import NodeOrder
from corral.engine.nodes.peers import Peers
from corral.engine.nodes.ports import PortUse
from corral.engine.nodes.table import Host, NodeTable
from corral.engine.signals import Signals
from corral.engine.volumes.storage import Storage
from corral.model.pods import Pod


class Cluster:
    def __init__(self) -> None:
        self.signals = Signals()
        self.nodes = NodeTable()
        self.order = NodeOrder(self.nodes)
        self.ports = PortUse()
        self.peers = Peers(self.signals)
        self.storage = Storage(self.nodes, self.signals)
        self.preferences = True

    def occupy(
        self, pod: Pod, host: Host, *, room_only: bool = False, volumes: object = None
    ) -> object:
        """Put a pod on a host, and return the volumes that it is assumed to get there."""
        rules = pod.constraints
        self.nodes.shift(host, pod.request, 1)
        if rules.ports:
            self.ports.shift(rules.ports, host.row, 1)
        if room_only:
            return None
        self.peers.add(pod, host.row)
        return self.storage.occupy(pod, host, volumes) if rules.claims or rules.disks else None

    def vacate(self, pod: Pod, host: Host, *, room_only: bool = False) -> None:
        rules = pod.constraints
        self.nodes.shift(host, pod.request, -1)
        if rules.ports:
            self.ports.shift(rules.ports, host.row, -1)
        if not room_only:
            self.peers.remove(pod.uid)
            if rules.claims or rules.disks:
                self.storage.vacate(pod, host)
        self.signals.fired.append(host)
