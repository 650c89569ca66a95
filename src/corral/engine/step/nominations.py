"""Room that another scheduler has evicted pods for, and has promised to a pod of its own."""

from dataclasses import dataclass, field

from corral.engine.state.holds import PROMISED, Holds
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.nodes.table import NodeTable
from corral.engine.state.pods import NOMINATED, TrackedPod
from corral.engine.state.timers import Due, Timers
from corral.model.pods import Pod

LONGEST_NOMINATION = 900.0
"""A scheduler that has stopped would otherwise keep the room for ever."""


@dataclass(eq=False)
class Nominations:
    nodes: NodeTable
    holds: Holds
    lifecycle: Lifecycle
    timers: Timers
    pods: dict[str, TrackedPod] = field(default_factory=dict)

    def follow(self, spec: Pod) -> None:
        """Take in any version of another scheduler's pod."""
        is_waiting = spec.node is None and spec.deleted_at is None and not spec.ended
        name, old = spec.nominated_node if is_waiting else None, self.pods.get(spec.uid)
        if old is not None and (old.spec.nominated_node, old.spec.request) == (name, spec.request):
            return
        self.forget(spec.uid)
        if name is not None:
            pod = self.pods[spec.uid] = self.lifecycle.track(spec, virtual=True)
            pod.state = NOMINATED
            self.holds.take(pod, PROMISED, {pod: self.nodes.host(name)})
            self.timers.set(Due.NOMINATION_EXPIRES, spec.uid, self.timers.now + LONGEST_NOMINATION)

    def forget(self, uid: str) -> None:
        if (pod := self.pods.pop(uid, None)) is not None and pod.hold is not None:
            host = pod.hold.members[pod]
            self.holds.end(pod)
            self.nodes.drop_if_unused(host)
            self.timers.cancel(Due.NOMINATION_EXPIRES, uid)
