"""Why a request waits, as values. Decisions read these, and `explain/` makes sentences of them.

A `limit` is the title of a quota, as in `queue root.a`.
"""

from enum import Enum, auto

from corral.model.controls import Control
from corral.model.values import Value


class Reason(Value, frozen=True):
    """What keeps a request from starting."""


class Unsupported(Reason, frozen=True):
    """Corral cannot judge the pod. `detail` names the field."""

    detail: str


class VolumeProblem(Reason, frozen=True):
    """A claim is of no use on any node."""

    detail: str


class DeviceProblem(Reason, frozen=True):
    """No node could give the pod its devices, even if all were free."""

    detail: str
    is_routine: bool = False
    """Kubernetes is about to make the pod's claim."""


class Undecided(Reason, frozen=True):
    """This step had no time left for the pod's selectors. A later one goes on with them."""


class Stopped(Reason, frozen=True):
    """An operator holds its application, or has paused its queue."""

    control: Control


class NoSlot(Reason, frozen=True):
    """A limit on running applications is reached."""

    limit: str


class NoQuota(Reason, frozen=True):
    limit: str


class NoDeviceQuota(NoQuota, frozen=True):
    """Every GPU model or device that the pod could get is at a maximum."""

    resource: str
    wanted: int


class HeldQuota(Reason, frozen=True):
    """There is quota, but a request that this one does not outrank is collecting it."""

    limit: str
    holder: str


class MinResources(Reason, frozen=True):
    """A PodGroup's `minResources` do not fit in what a quota has left."""

    limit: str


class NoRoom(Reason, frozen=True):
    """No node will take the pod, or no set of nodes the whole gang."""


class NeverFits(Reason, frozen=True):
    """The request would not fit even if every pod that can end did."""

    placeable: int
    needed: int
    beside_others: bool
    """It would fit, but for the pods of DaemonSets and other schedulers."""


class ExceedsLimit(Reason, frozen=True):
    limit: str
    resource: str
    needed: int
    maximum: int


class BehindGang(Reason, frozen=True):
    """Another gang holds room on the same nodes, or under the same maximum."""

    holder: str


class AwaitsVictims(Reason, frozen=True):
    """It has its room once the pods that are leaving have left."""


class GroupAbsent(Reason, frozen=True):
    """The object that should declare the gang does not exist."""

    is_readable: bool = True
    """Whether the cluster serves its kind, and lets Corral read it."""


class GroupFlawed(Reason, frozen=True):
    """The gang's declaration cannot be used. `detail` names the field."""

    detail: str


class GroupTooLarge(Reason, frozen=True):
    members: int


class MembersAbsent(Reason, frozen=True):
    present: int
    needed: int
    role: str = ""


class Law(Enum):
    """What can stand in the way of preemption, apart from a disruption budget."""

    DISABLED = auto()
    POLICY_NEVER = auto()
    MEMBER_POLICY_NEVER = auto()
    DELAY = auto()
    USER_LIMIT = auto()
    NO_GUARANTEE = auto()
    PAST_GUARANTEE = auto()
    IS_FENCE = auto()
    AT_MAXIMUM = auto()
    NO_USE = auto()
    OWN_QUEUE = auto()
    NOT_LOWER = auto()
    FENCED_OFF = auto()
    DISABLED_THERE = auto()
    SHARED_GUARANTEE = auto()
    WITHIN_GUARANTEES = auto()
    HIGHER_PRIORITY = auto()
    WOULD_FALL_BELOW = auto()
    HELD = auto()
    QUOTA_HELD = auto()


class Objection(Value, frozen=True):
    """Why a pod may not be evicted, or a request may not preempt."""


class Unlawful(Objection, frozen=True):
    law: Law
    limit: str = ""


class TooYoung(Objection, frozen=True):
    """A pod has not had the minimum run time of its queue."""

    limit: str
    until: float


class BudgetSpent(Objection, frozen=True):
    namespace: str
    name: str


class BudgetsOverlap(Objection, frozen=True):
    first: str
    second: str


class EvictionRefused(Objection, frozen=True):
    answer: str


class NoVictims(Reason, frozen=True):
    """Preemption does not help."""

    objections: frozenset[Objection]
    for_gang: bool = False
    """It searched for the members of a gang, and some found no room."""
