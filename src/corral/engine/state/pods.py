"""What waits in line, the engine's record of a pod, and the states that a pod moves through."""

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

from corral.engine.state.timers import back_off
from corral.model.pods import Pod, Submission
from corral.model.resources import Amounts
from corral.model.values import EMPTY

if TYPE_CHECKING:
    from corral.engine.state.applications import Tenant
    from corral.engine.state.gangs import Role
    from corral.engine.state.holds import Hold
    from corral.engine.state.nodes.table import Host
    from corral.engine.state.runtimes import Runtime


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
"""Charged in full: to a node, and to every quota."""
SEATED = PLACED - {NOMINATED}
"""Has room that no other pod still uses."""

_FOREIGN = Submission()

Batches = Sequence[Sequence["TrackedPod"]]
"""Pods, in groups that every filter and every quota judges alike."""
Seniority = tuple[float, int]
"""When a gang was created, and its order of arrival."""


class Request:
    """Pods that must start together: one pod, or what a gang lacks."""

    __slots__ = ("claim", "hold", "serial", "spec", "tenant", "urgent")

    def __init__(self, spec: Pod, serial: int) -> None:
        self.spec = spec
        """For a gang, that of its first pod, but asking for the sum of all."""
        self.serial = serial
        """The order of arrival, which breaks every tie."""
        self.tenant: Tenant | None = None
        self.hold: Hold | None = None
        """A member of a gang shares its gang's."""
        self.urgent = False
        """Goes ahead of every queue, because room is already held for it or for its gang."""
        self.claim: Seniority | None = None
        """Set if a running gang is below its minimum without it. It has first claim on room."""

    @property
    def batches(self) -> Batches:
        raise NotImplementedError

    @property
    def size(self) -> int:
        return sum(map(len, self.batches))

    @property
    def priority(self) -> int:
        """Its place in line. A boost lifts only the pods that existed when it was given."""
        spec, boost = self.spec, self.tenant.app.boost if self.tenant else None
        if boost is None or spec.created > boost.newest:
            return spec.priority
        return max(-(2**31), min(spec.priority + boost.by, 2**31 - 1))

    @property
    def is_daemon(self) -> bool:
        """Whether it can run on one node only, as a DaemonSet's pod does."""
        return False

    @property
    def submission(self) -> Submission:
        return self.spec.submission or _FOREIGN

    @property
    def owner(self) -> "Tenant":
        """The tenant of a request that is known to be in an application."""
        assert self.tenant is not None, self
        return self.tenant


class TrackedPod(Request):
    __slots__ = (
        "allocations",
        "bill",
        "bound_at",
        "bound_to",
        "host",
        "last",
        "leaving",
        "notice",
        "placeholder",
        "preemptor",
        "refusals",
        "role",
        "room_only",
        "runtime",
        "state",
        "story",
        "stuck",
        "virtual",
    )

    def __init__(self, spec: Pod, serial: int, *, virtual: bool = False) -> None:
        Request.__init__(self, spec, serial)
        self.virtual = virtual
        """Stands in for an absent member of a gang, and does not exist in Kubernetes."""
        self.placeholder = spec.submission is not None and spec.submission.placeholder
        self.state = NEW
        self.bound_to = spec.node or ""
        """Known from our own binding before the watch shows it in `spec`."""
        self.bound_at = 0.0
        self.last: Pod | None = None
        """The version that showed it to have ended. `spec` stays as it was charged."""
        self.preemptor: Pod | None = None
        """For whom it was evicted. A gang is known by its first pod."""
        self.runtime: Runtime | None = None
        """What was expected of it when it was bound, apart from its limit."""
        self.story: list[tuple[float, PodState, str]] = []
        self.role: Role | None = None
        self.refusals = 0
        self.notice = ""
        """Why it is not in the queue that it asks for. The pod has had it as an event."""

        # Only the ledger sets these.
        self.host: Host | None = None
        self.bill: Amounts = EMPTY
        """What its quotas are charged: its request, and what its node and devices add to that."""
        self.room_only = False
        """Charged to its node alone: no quota counts it, and no other pod's rules see it."""
        self.leaving = False
        """Terminating, or chosen as a victim."""
        self.stuck = False
        """It should have left by now, so nobody counts on its room."""
        self.allocations: tuple[object, ...] | None = None
        """What each allocator has assumed for it, such as volumes."""

    @property
    def batches(self) -> Batches:
        return ((self,),)

    @property
    def is_daemon(self) -> bool:
        return self.submission.required_node is not None

    @property
    def back_off(self) -> float:
        """How long it waits after its latest failure."""
        return back_off(self.refusals, first=1, most=120)

    @property
    def will_leave(self) -> bool:
        return self.leaving and not self.stuck

    @property
    def is_lasting(self) -> bool:
        """Whether it would be unwise to wait for its room. What takes its place is not up to us."""
        return self.stuck if self.leaving else self.spec.submission is None or self.is_daemon

    @property
    def place(self) -> "Host":
        """The host of a pod that is known to be charged."""
        assert self.host is not None, self
        return self.host

    def __repr__(self) -> str:
        return f"<{self.spec} {self.state}>"


def running_since(pod: TrackedPod) -> float:
    """Kubernetes' own times come first, as they outlast a restart. A placeholder never runs."""
    if pod.placeholder:
        return -math.inf
    spec = pod.spec
    return next(it for it in (spec.started, spec.scheduled, pod.bound_at) if it is not None)
