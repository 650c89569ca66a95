"""The pod's host ports must be free."""

from collections.abc import Iterator

from corral.engine.rules.base import EvictionHelps, PodFilter
from corral.engine.state.nodes.table import Mask
from corral.model.constraints import Constraints, HostPort
from corral.model.selectors import NODE_NAME


class HostPorts(PodFilter):
    __slots__ = ()
    eviction_helps = EvictionHelps.ON_NODE

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return bool(rules.ports)

    def rejections(self) -> Iterator[tuple[HostPort, Mask]]:
        for port in self.pod.constraints.ports:
            users = [tally.by_node(self.nodes.size) for tally in self.cluster.ports.clashes(port)]
            if users:
                yield port, sum(users[1:], users[0]) > 0

    def one_per(self) -> tuple[str]:
        return (NODE_NAME,)

    def describe(self, cause: object) -> str:
        assert isinstance(cause, HostPort)
        return f"have host port {cause.protocol}:{cause.port} in use"
