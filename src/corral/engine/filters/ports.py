"""The pod's host ports must be free."""

from collections.abc import Iterator

from corral.engine.filters.base import Filter, Relief
from corral.engine.nodes.cluster import Cluster
from corral.engine.nodes.table import Mask
from corral.model.constraints import HostPort


class HostPorts(Filter):
    __slots__ = ("in_use", "ports")
    relief = Relief.SAME_NODE

    def __init__(self, cluster: Cluster, ports: tuple[HostPort, ...]) -> None:
        self.nodes = cluster.nodes
        self.in_use = cluster.ports
        self.ports = ports

    def rejections(self) -> Iterator[tuple[HostPort, Mask]]:
        for port in self.ports:
            users = [tally.by_node(self.nodes.size) for tally in self.in_use.clashes(port)]
            if users:
                yield port, sum(users[1:], users[0]) > 0

    def describe(self, cause: object) -> str:
        assert isinstance(cause, HostPort)
        return f"have host port {cause.protocol}:{cause.port} in use"
