"""What /api/v1 sends. The OpenAPI document is generated from these, and the commands read them.

Times are Unix seconds. `cpu` and devices are in thousandths, and other resources in their units.
"""

from corral.engine.views import (
    Cause,
    DeviceState,
    Figures,
    Forecast,
    GangProgress,
    Moment,
    Record,
    Source,
    control_state,
    sentence,
)
from corral.model.controls import Control
from corral.web.recording.outcomes import Outcome

Series = dict[str, list[int]]

NOTICES = "Corral-Notices"
"""A header with the kinds of the notices that the status has, if it has any."""


class Page(Record):
    """`total` counts all that match. `next` is the cursor of the next page, or null at the end."""

    time: float
    total: int
    next: str | None


class Failure(Record, rename=None):
    """YuniKorn's error body. The message of a 404 suggests near matches."""

    status_code: int
    message: str
    description: str


class Notice(Record):
    """`kind` is starting, stale or refused, among others. `severity` is error, warning or info."""

    kind: str
    severity: str
    title: str
    text: str
    details: list[str] = []  # noqa: RUF012 - msgspec copies it


class Status(Record):
    """`asOf` is when the figures were last known to be current, and null during a start.

    Every reply lists the kinds of the `notices` in its header Corral-Notices.
    """

    time: float
    as_of: float | None
    notices: list[Notice]


class ControlInfo(Record):
    """An operator's order. `verb` is hold, boost, move or pause, and `text` says it all."""

    verb: str
    who: str
    reason: str
    time: float
    text: str

    @classmethod
    def of(cls, order: Control) -> "ControlInfo":
        return cls(order.verb, order.who, order.reason, order.time, sentence(control_state(order)))


class QueueInfo(Record, kw_only=True):
    """Figures include the queues below. A resource that `maximum` leaves out is unlimited.

    `applications` counts unfinished ones, and `runningApplications` those that count towards
    `maxApplications`, where 0 means no limit. The `effective` limits are the tightest from here up,
    and `limitedBy` names the queue above that sets each, with `applications` for that limit.

    `used` counts against the maximum. `inUse` is the part that bound pods have, without
    placeholders, and `held` is room set aside for waiting pods. `shortfall` is what it waits for
    within its guarantee, and is empty unless it is below that in all that it waits for.
    """

    path: str
    name: str
    parent: str | None
    depth: int
    leaf: bool
    dynamic: bool
    draining: bool
    children: int
    used: Figures
    in_use: Figures
    held: Figures
    guaranteed: Figures
    shortfall: Figures
    maximum: Figures
    effective_maximum: Figures
    effective_max_applications: int
    limited_by: dict[str, str]
    pending: Figures
    waiting_pods: int
    applications: int
    running_applications: int
    max_applications: int
    properties: dict[str, str]
    paused: ControlInfo | None = None


class QueuePage(Page):
    """Each queue comes before its children, and siblings by name."""

    capacity: Figures
    items: list[QueueInfo]


class Totals(Record):
    """Amounts times seconds, over the period. `queues` has what each used."""

    capacity: dict[str, float]
    used: dict[str, float]
    pending: dict[str, float]
    held: dict[str, float]
    queues: dict[str, dict[str, float]]


class Usage(Record):
    """Columns with a value for each of `times`. `used` leaves out what is only `held`.

    `queues` has those directly below that use the most of each resource. It is not `complete` if
    there were times at which this queue was not among the 200 busiest, which alone are sampled.
    """

    times: list[float]
    capacity: Series
    used: Series
    pending: Series
    queues: dict[str, Series]
    held: Series
    totals: Totals
    complete: bool


class Gpus(Record):
    """Thousandths of a GPU, of every kind. Nothing is `free` on a node that is down or cordoned.

    `taken` is used or held. `stranded` is the part of `free` that recent requests could not use.
    """

    capacity: int
    taken: int
    free: int
    stranded: int


class GpuColumns(Record):
    """The same for each node."""

    capacity: list[int]
    taken: list[int]
    free: list[int]
    stranded: list[int]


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


class PodInfo(Record, kw_only=True):
    """`state` is New, Waiting, Held, Nominated, Binding, Bound, Dismissed or Gone.

    The times are Kubernetes' own, where it has them. `run` is that of its application.
    """

    namespace: str
    name: str
    uid: str
    state: str
    cause: Cause
    outcome: Outcome | None
    summary: str
    application: str | None
    run: str | None
    queue: str | None
    user: str | None
    node: str | None
    request: Figures
    priority: int
    task_group: str | None
    placeholder: bool
    created: float
    bound: float | None
    started: float | None
    ended: float | None


class PodPage(Page):
    """The oldest first."""

    items: list[PodInfo]


class AppInfo(Record, kw_only=True):
    """One run of an ID. `run` names it while one of its pods is known, and `key` until a restart.

    `state` is YuniKorn's. `outcome` is set once no pod is left, and `outcomes` counts the pods that
    have ended. `started` is its first pod's start and `ended` its last pod's end.

    `used` is what its placed pods have. `held` is room set aside, placeholders' included, and
    `heldPods` are the waiting pods that have some. `message` is the cause of its state or outcome,
    if there is one. `forecast` is that of its first waiting pod. `controls` are the operators'
    orders that are in force on it, or on its queue.
    """

    namespace: str
    id: str
    key: int
    run: str
    owners: list[str]
    state: str
    outcome: Outcome | None
    outcomes: dict[str, int]
    message: str
    queue: str | None
    user: str
    submitted: float
    started: float | None
    ended: float | None
    pods: int
    placed_pods: int
    waiting_pods: int
    held_pods: int
    used: Figures
    held: Figures
    pending: Figures
    gang: GangProgress | None
    forecast: Forecast | None = None
    controls: list[ControlInfo] = []  # noqa: RUF012 - msgspec copies it


class AppPage(Page):
    """The newest first."""

    items: list[AppInfo]


class AppDetail(Record, kw_only=True):
    """`pods` is the first page of its pods, with those that ended lately.

    `span` counts, by level, the domains that its bound pods are in. A node in none counts as one.
    """

    time: float
    application: AppInfo
    span: dict[str, int] = {}  # noqa: RUF012 - msgspec copies it
    groups: list[str]
    placed_by: str
    peak: Figures
    timeline: list[Moment]
    pods: PodPage


class Occupant(Record, kw_only=True):
    """An application's pods in a hold's room. `pod` is the one that is expected to end last."""

    namespace: str
    application: str | None
    pod: str
    uid: str
    pods: int
    started: float | None
    expected_end: float | None
    source: Source


class HoldInfo(Record, kw_only=True):
    """`pod` is one of those that the room is held for. Each list has at most 20 entries.

    `awaited` has what must end first, apart from the `borrowers`, which were let in because they
    should be gone in time. A hold that is `preempting` waits for its victims, and lends nothing.
    """

    namespace: str
    application: str
    run: str
    pod: str
    uid: str | None
    queue: str
    since: float
    preempting: bool
    pods: int
    node_count: int
    nodes: list[str]
    held: Figures
    idle: Figures
    lent: Figures
    first_expected_start: float | None
    forecast: Forecast | None
    awaited: list[Occupant]
    borrowers: list[Occupant]


class HoldPage(Page):
    """The oldest first."""

    items: list[HoldInfo]


class NodePage(Page):
    """Columns with a value for each of `names`, which are sorted.

    A status is ready, tainted, reserved, cordoned, notReady or unknown. In the last three nothing
    is `free`. `used` includes room that is only `held`, so it can exceed `allocatable`.
    `groups` has each node's value of the label `groupBy`.
    `resources` and `labels` list the choices for `resource` and `groupBy`.
    """

    names: list[str]
    statuses: list[str]
    allocatable: Series
    used: Series
    held: Series
    free: Series
    gpus: GpuColumns | None
    groups: list[str | None] | None
    resources: list[str]
    labels: list[str]


class NodeDetail(Record, kw_only=True):
    """`pods` is the first page of the pods that are on it or are promised room there."""

    time: float
    name: str
    status: str
    labels: dict[str, str]
    taints: list[str]
    allocatable: Figures
    used: Figures
    held: Figures
    free: Figures
    maintenance: float | None
    gpus: Gpus | None
    devices: list[DeviceState]
    device_problems: list[str]
    pods: PodPage


class Domain(Record, kw_only=True):
    """`path` has a label's value for each level down to its own, and is empty for the cluster.

    Figures include the domains below. Held room is not `free`, nor that of a cordoned or dead node,
    and `idleNodes` have all of the resource free. `pods` counts the application's bound pods, and
    `held` its placeholders and the others that have room set aside.
    """

    path: list[str]
    nodes: int = 0
    idle_nodes: int = 0
    allocatable: int = 0
    free: int = 0
    pods: int = 0
    held: int = 0


class DomainNodes(Record):
    """Columns with a value for each of `names`. `domains` has the index of its lowest domain.

    A node that lacks the label of a level is in no domain of that level, or of those below.
    A fault is notReady or unknown.
    """

    names: list[str]
    domains: list[int]
    cordoned: list[bool]
    faults: list[str | None]
    allocatable: list[int]
    free: list[int]
    pods: list[int]
    held: list[int]


class Topology(Record, kw_only=True):
    """Each domain comes before its children, and siblings by name. Amounts are of `resource`.

    `levels` are label keys, top first. `span` is that of the application, if one was asked about.
    """

    time: float
    levels: list[str]
    resource: str
    resources: list[str]
    span: dict[str, int]
    domains: list[Domain]
    nodes: DomainNodes


class MemberLimit(Record):
    """A limit in one queue, with what counts against it. `maxApplications` 0 means no limit.

    It is written for the user or group, by `kind`, of this `name`. `blockedPods` counts the
    member's waiting pods that it has no room for.
    """

    queue: str
    used: Figures
    maximum: Figures
    running_applications: int
    max_applications: int
    kind: str
    name: str
    blocked_pods: int


class Member(Record, kw_only=True):
    """A user or a group. `related` has a user's groups, or a group's users. `*` is the wildcard.

    A group's `used` is that of all its users, though a pod counts against one group's limits only.
    `inUse` and `held` are as for a queue. `limits` that block pods come first, then the fullest.
    """

    name: str
    related: list[str]
    used: Figures
    in_use: Figures
    held: Figures
    applications: int
    queues: dict[str, Figures]
    limits: list[MemberLimit]


class MemberPage(Page):
    """By name: those with an application, and those that a limit names."""

    items: list[Member]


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
