"""The scheduler as a whole: its overview, events and configuration."""

from corral.engine.views import (
    Figures,
    Record,
)
from corral.web.api.replies.common import Notice
from corral.web.api.replies.nodes import Gpus
from corral.web.api.replies.queues import QueueInfo, Usage


class Census(Record, kw_only=True):
    """Applications are by state. Final states, preemptions and rejections count from the start.

    `boundPods` and `waitingPods` are the totals of those lists of pods. `placedPods` leaves out
    placeholders and other schedulers' pods. `downNodes` are not ready, or have stopped reporting.
    """

    nodes: int
    cordoned_nodes: int
    down_nodes: int
    reserved_nodes: int
    queues: int
    starved_queues: int
    placed_pods: int
    bound_pods: int
    waiting_pods: int
    preempted_pods: int
    rejected_pods: int
    applications: dict[str, int]


class Overview(Record, kw_only=True):
    """`used` is charged to queues, and `otherUse` is the rest: foreign pods and reservations.

    `queues` has the busiest top-level queues. `healthy` is null until the first health check.
    `asOf` and `notices` are those of the status, and `inUse` and `held` those of the root queue.
    `unavailable` is the unused room of nodes that are down or cordoned.
    """

    time: float
    started: float
    version: str
    cluster_id: str
    ready: bool
    healthy: bool | None
    warnings: int
    pending_changes: int
    as_of: float | None
    notices: list[Notice]
    capacity: Figures
    used: Figures
    in_use: Figures
    held: Figures
    other_use: Figures
    unavailable: Figures
    gpus: Gpus | None
    pending: Figures
    counts: Census
    queues: list[QueueInfo]
    usage: Usage


class Event(Record, kw_only=True):
    """`subject` is pod, application, node, queue or member. `pod` is NAMESPACE/NAME, if known."""

    id: int
    time: float
    subject: str
    kind: str
    text: str
    warning: bool
    pod: str | None = None
    uid: str | None = None
    application: str | None = None
    node: str | None = None
    queue: str | None = None


class EventPage(Record):
    """The oldest first. Ask again with `next`, at once if there is `more`.

    `gap` means that events were lost since the cursor, to a restart or to the history's bound.
    """

    time: float
    next: str
    more: bool
    gap: bool
    items: list[Event]


class ConfigWarning(Record):
    """`line` counts in the ConfigMap's `key`, and is 0 if there is none."""

    text: str
    key: str
    line: int


class HealthCheck(Record):
    name: str
    description: str
    succeeded: bool
    diagnosis: str


class PendingChange(Record):
    """A null value means that the key is not set."""

    key: str
    in_force: str | None
    written: str | None


class Config(Record, kw_only=True):
    """The configuration in force. `queues` is the text of queues.yaml, or empty for the default.

    The ConfigMaps were last read at `written`. What they have that is not in force is `pending`,
    and `pendingQueues` if the text under `queuesKey` differs. It takes effect at a restart, or, if
    there are `errors`, once those are corrected.
    """

    time: float
    checksum: str
    queues: str
    settings: dict[str, str]
    warnings: list[ConfigWarning]
    health: list[HealthCheck]
    errors: list[ConfigWarning]
    pending: list[PendingChange]
    pending_queues: str | None
    queues_key: str
    written: float
    hot_refresh: bool
