"""How metrics, the event history and the simulator's reports follow the engine."""

from collections.abc import Sequence

from corral.engine.events import Event
from corral.engine.state.applications import Application
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import PodState, TrackedPod
from corral.engine.state.queues.queue import Queue
from corral.model.nodes import Node
from corral.model.pods import Condition


class Observer:
    """Called inside the step, for committed changes only.

    A method must be quick and must change nothing in the engine.
    """

    def events_applied(self, events: Sequence[Event], now: float) -> None:
        """These include what the engine has no use for, such as pods that ended long ago."""

    def pod_moved(self, pod: TrackedPod, before: PodState, cause: str, now: float) -> None:
        """A pod that moves to GONE still has its host and its tenant."""

    def pod_told(self, pod: TrackedPod, condition: Condition, now: float) -> None:
        """The cause of a pod's wait changed."""

    def pod_preempted(self, pod: TrackedPod, cause: str, trimmed: Queue | None, now: float) -> None:
        """An eviction or a deletion was accepted, perhaps to bring `trimmed` to its maximum."""

    def reservation_changed(self, pod: TrackedPod, host: Host, held: bool, now: float) -> None:
        pass

    def holder_started(self, promised: float | None, now: float) -> None:
        """A request with a soft hold has started. `promised` was its first expected start."""

    def application_moved(self, app: Application, now: float) -> None:
        """The last entry of `app.log` is new."""

    def application_requeued(self, app: Application, before: Queue, now: float) -> None:
        """It has left the recovery queue, or an operator has moved it, with all its pods."""

    def node_changed(self, before: Node | None, after: Node | None, now: float) -> None:
        pass

    def queue_changed(self, queue: Queue, now: float) -> None:
        """A queue was added, or its settings were worked out again."""

    def queue_removed(self, queue: Queue, now: float) -> None:
        pass
