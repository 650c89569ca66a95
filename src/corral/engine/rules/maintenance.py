"""A node that is due for maintenance takes only work that will have ended by then."""

from collections.abc import Iterator

from corral.engine.rules.base import PodFilter
from corral.engine.state.cluster import Cluster
from corral.engine.state.nodes.table import Mask
from corral.engine.state.signals import Change, Topic
from corral.model.constraints import Constraints
from corral.model.pods import Pod


class Maintenance(PodFilter):
    """A DaemonSet's pod is exempt, as it comes and goes with its node."""

    __slots__ = ()
    remedy = "Give it an activeDeadlineSeconds that ends before the maintenance begins"

    @staticmethod
    def may_apply(rules: Constraints) -> bool:
        return True

    @classmethod
    def applies(cls, cluster: Cluster, pod: Pod) -> bool:
        return bool(cluster.nodes.going) and not (pod.submission and pod.submission.required_node)

    def rejections(self) -> Iterator[tuple[None, Mask]]:
        end = self.cluster.timers.now + self.cluster.duration(self.pod)
        yield None, self.nodes.goes_away() < end

    def describe(self, cause: object) -> str:
        return "go into maintenance before the pod is known to end"

    def topics(self) -> Iterator[Topic]:
        yield Change.MAINTENANCE
