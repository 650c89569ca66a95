"""What an explanation holds. These structs are also its JSON.

Times are Unix seconds. `cpu` and devices are in thousandths, and the rest in their own units.
"""

from enum import StrEnum

import msgspec

Figures = dict[str, int]


class Record(msgspec.Struct, rename="camel"):
    """Plain data that shares nothing with the engine, so it stays true to its moment."""


class Cause(StrEnum):
    """Why a pod is where it is."""

    GATED = "gated"
    """Has scheduling gates."""
    ARRIVING = "arriving"
    """Has just been seen."""
    GROUPS = "groups"
    """Waits for its user's groups to be looked up."""
    REJECTED = "rejected"
    """Fails, as no queue takes it or its hard gang timed out."""
    ON_HOLD = "onHold"
    """An operator holds its application."""
    PAUSED = "paused"
    """An operator has paused its queue."""
    UNSUPPORTED = "unsupported"
    """Uses something that Corral cannot schedule."""
    VOLUMES = "volumes"
    """Waits for a volume claim."""
    DEVICES = "devices"
    """Waits for a device claim, or for devices that match."""
    SLOT = "slot"
    """Is behind a `maxapplications`."""
    QUOTA = "quota"
    """Exceeds a queue's, user's or group's maximum."""
    NODES = "nodes"
    """Fits on no node."""
    GANG = "gang"
    """Waits for room for its whole gang."""
    POD_GROUP = "podGroup"
    """Waits for its group to exist, be valid and have enough pods."""
    HELD = "held"
    """Would fit, but for room or quota that is held for another."""
    RESERVED = "reserved"
    """Waits for a node that is kept clear for it."""
    NOMINATED = "nominated"
    """Waits for its victims to leave."""
    BACKING_OFF = "backingOff"
    """Waits after a failed binding."""
    TURN = "turn"
    """Is about to be tried."""
    PLACEHOLDER = "placeholder"
    """Waits for its placeholder to leave."""
    BINDING = "binding"
    """Is being bound."""
    BOUND = "bound"
    """Is bound."""
    LEAVING = "leaving"
    """Is terminating."""
    FOREIGN = "foreign"
    """Belongs to another scheduler."""
    GONE = "gone"
    """Has ended."""


class PastShare(Record):
    """The remembered use of a queue, or of a user in one."""

    queue: str
    user: str | None
    halflife: float
    seconds: dict[str, float]
    """For each resource: amount times seconds, of which half is left after each half-life."""
    share: float
    """The steady share of what the queue is entitled to that would leave this figure."""
    ahead: bool
    """It is a rival that goes first, and not the pod's own."""


class Place(Record):
    """A pod's place in line. One that cannot run holds up nobody behind it."""

    position: int
    """Among the waiting pods of its queue, from 1. A gang's members share one."""
    waiting: int
    applications_ahead: int
    order: str
    queues_ahead: list[str]
    """The first few queues with waiting pods that are offered room before its own."""
    urgent: bool
    """It goes ahead of every queue."""
    past_use: list[PastShare] = []


class Holder(Record):
    kind: str
    """`queue`, `user` or `application`."""
    name: str
    amount: int


class LimitHit(Record):
    """A limit of a queue, a user or a group that has no room for the pod or its gang."""

    title: str
    resource: str
    """`applications` for a limit on running applications."""
    maximum: int
    used: int
    wanted: int
    holders: list[Holder]
    """Those who use the most of it."""


class Refusal(Record):
    count: int
    reason: str
    """Finishes the sentence "3 nodes ..."."""
    lasting: bool
    """No pod's departure would change it."""


class NearestMiss(Record):
    node: str
    short: Figures
    reasons: list[str]
    """Each finishes the sentence "it ..."."""


class NodeSurvey(Record):
    """Each node counts under the first filter that refuses it, there under each reason."""

    total: int
    fitting: int
    refusals: list[Refusal]
    nearest: NearestMiss | None


class GroupProgress(Record, kw_only=True):
    """One task group, or one role in a gang of another dialect."""

    name: str
    minimum: int
    present: int
    missing: int
    """Members of the minimum that have not been created."""
    placed: int
    held: int = 0
    """Members that are not bound and have room set aside, which may not be free yet."""
    finished: int
    placeholders: int
    """Stand-ins that hold room for members."""
    lacking: int
    """Members of the minimum that have no room, whether or not they exist."""
    request: Figures


class GangProgress(Record):
    title: str
    phase: str
    minimum: int
    lacking: int
    groups: list[GroupProgress]
    timeout: float
    hard: bool
    """Whether the timeout fails its pods."""


class Preemption(Record):
    helps: bool
    """Whether it is making room for the pod, or may yet."""
    verdict: str
    details: list[str] = []
    victims: list[str] = []
    """The first few that are still there."""


class Certainty(StrEnum):
    PROMISED = "promised"
    """It holds its room, and all in its way have limits. Only a higher rank can delay it."""
    ESTIMATED = "estimated"
    UNKNOWN = "unknown"


class Forecast(Record):
    """When a waiting pod should start. `unknownBecause` says why if `start` is null."""

    start: float | None = None
    certainty: Certainty = Certainty.UNKNOWN
    waits_for: list[str] = []
    unknown_because: str = ""
    limit_to_start_now: int | None = None
    """The longest `activeDeadlineSeconds` with which it could borrow held room at once."""


class Moment(Record):
    time: float
    state: str
    text: str


class Explanation(Record, kw_only=True):
    """Why a pod is where it is. A part that does not apply is null or empty."""

    namespace: str
    name: str
    uid: str
    time: float
    state: str
    cause: Cause
    summary: str
    created: float
    request: Figures
    priority: int
    node: str | None
    """Where it runs, or where room is held for it."""
    application: str | None
    user: str | None
    queue: str | None
    placed_by: str | None
    """The placement rule that chose the queue."""
    place: Place | None
    limits: list[LimitHit]
    nodes: NodeSurvey | None
    gang: GangProgress | None
    preemption: Preemption | None
    remedies: list[str]
    notes: list[str]
    story: list[Moment]
    expected_start: float | None = msgspec.field(default=None, name="expected_start")
    forecast: Forecast | None = None
    run: str | None = None
    outcome: str | None = None
    """These two are as in the list of pods."""
