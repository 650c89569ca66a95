"""The engine's record of a pod, and the states that it moves through."""

from enum import StrEnum
from typing import TYPE_CHECKING

from corral.model.pods import Pod, Submission

if TYPE_CHECKING:
    from corral.engine.applications import Tenant
    from corral.engine.gangs.gang import Squad
    from corral.engine.line.lanes import Cohort
    from corral.engine.nodes.table import Host
    from corral.engine.outbox import Errand
    from corral.engine.preemption.evictions import Plan
    from corral.engine.statuses import Status


class PodState(StrEnum):
    NEW = "New"
    """Not in an application yet: just seen, or gated."""
    WAITING = "Waiting"
    HELD = "Held"
    """Has room, and waits for its gang, its volumes or its placeholder's deletion."""
    NOMINATED = "Nominated"
    """Is promised the room of pods that are leaving."""
    BINDING = "Binding"
    BOUND = "Bound"
    DISMISSED = "Dismissed"
    """Will never be placed: it is being failed or deleted."""
    GONE = "Gone"


NEW, WAITING, HELD, NOMINATED, BINDING, BOUND, DISMISSED, GONE = PodState

# Somebody else can bind or delete a pod at any time.
_ANYTIME = frozenset({BOUND, GONE})
TRANSITIONS: dict[PodState, frozenset[PodState]] = {
    NEW: _ANYTIME | {WAITING, DISMISSED},
    WAITING: _ANYTIME | {HELD, NOMINATED, BINDING, DISMISSED},
    HELD: _ANYTIME | {WAITING, BINDING, DISMISSED},
    NOMINATED: _ANYTIME | {WAITING, HELD, BINDING, DISMISSED},
    BINDING: _ANYTIME | {WAITING},
    BOUND: frozenset({GONE}),
    DISMISSED: frozenset({GONE}),
    GONE: frozenset(),
}
PLACED = frozenset({HELD, NOMINATED, BINDING, BOUND})

_FOREIGN = Submission()


class TrackedPod:
    __slots__ = (
        "assumed_volumes",
        "bound_to",
        "cohort",
        "errand",
        "host",
        "leaving",
        "placeholder",
        "plan",
        "refusals",
        "room_only",
        "serial",
        "spec",
        "squad",
        "state",
        "status",
        "story",
        "tenant",
        "urgent",
        "virtual",
    )

    def __init__(self, spec: Pod, serial: int, *, virtual: bool = False) -> None:
        self.spec = spec
        self.serial = serial
        """The order of arrival, which breaks every tie."""
        self.virtual = virtual
        """Stands in for a gang or one of its members, and does not exist in Kubernetes."""
        self.placeholder = spec.submission is not None and spec.submission.placeholder
        self.state = NEW
        self.bound_to = spec.node or ""
        """Known from our own binding before the watch shows it in `spec`."""
        self.story: list[tuple[float, PodState, str]] = []
        self.tenant: Tenant | None = None
        self.squad: Squad | None = None

        # Only the ledger sets these.
        self.host: Host | None = None
        self.room_only = False
        """Charged to its node alone: no quota counts it, and no other pod's rules see it."""
        self.leaving = False
        """Terminating, or chosen as a victim."""
        self.assumed_volumes: object = None

        self.cohort: Cohort | None = None
        self.urgent = False
        """Goes ahead of every queue, because a gang that holds room is waiting for it."""
        self.plan: Plan | None = None
        """The preemption that is making room for this pod."""
        self.errand: Errand | None = None
        self.refusals = 0
        self.status: Status | None = None

    @property
    def submission(self) -> Submission:
        return self.spec.submission or _FOREIGN

    @property
    def owner(self) -> "Tenant":
        """The tenant of a pod that is known to be in an application."""
        assert self.tenant is not None, self
        return self.tenant

    @property
    def place(self) -> "Host":
        """The host of a pod that is known to be charged."""
        assert self.host is not None, self
        return self.host

    def __repr__(self) -> str:
        return f"<{self.spec} {self.state}>"
