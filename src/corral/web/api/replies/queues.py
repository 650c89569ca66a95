"""Queues with their usage over time, and the users and groups that limits name."""

from corral.engine.views import (
    Figures,
    Record,
)
from corral.web.api.replies.common import ControlInfo, Page, Series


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
