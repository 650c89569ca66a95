"""The writes and the wait between choosing a pod's node and binding it there."""

from typing import TYPE_CHECKING

from corral.engine.pods import TrackedPod

if TYPE_CHECKING:
    from corral.engine.world import World


class Provisioner:
    def __init__(self, world: "World") -> None:
        self._world = world

    def start(self, pod: TrackedPod) -> bool:
        """Begin to prepare a charged pod's volumes. Return whether its binding must wait.

        The wait ends with `binder.resume(pod, volumes_ready=True)` or `binder.retry_later`.
        """
        return False

    def cancel(self, pod: TrackedPod) -> None:
        """Stop, if started. The pod is about to lose its node."""

    def settle(self) -> None:
        """Called once in each step, before any decision."""
