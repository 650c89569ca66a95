"""Applications, with YuniKorn's states."""

from enum import StrEnum
from typing import TYPE_CHECKING

from corral.engine.state.pods import TrackedPod
from corral.engine.state.queues.queue import Priorities, Queue
from corral.engine.state.queues.quotas import Account, Quota
from corral.engine.state.ranking import Key
from corral.model.controls import Control
from corral.model.pods import Identity
from corral.model.resources import Amounts, Totals

if TYPE_CHECKING:
    from corral.engine.state.gangs import Gang, GroupTally


class AppState(StrEnum):
    NEW = "New"
    ACCEPTED = "Accepted"
    RUNNING = "Running"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    RESUMING = "Resuming"
    FAILING = "Failing"
    FAILED = "Failed"
    REJECTED = "Rejected"


ACCEPTED = AppState.ACCEPTED  # Looking a member up on its enum is slow, and this one is hot.

TRANSITIONS: dict[AppState, tuple[AppState, ...]] = {
    AppState.NEW: (AppState.ACCEPTED, AppState.REJECTED),
    AppState.ACCEPTED: (AppState.RUNNING, AppState.COMPLETING, AppState.RESUMING, AppState.FAILING),
    AppState.RUNNING: (AppState.COMPLETING,),
    AppState.COMPLETING: (AppState.RUNNING, AppState.ACCEPTED, AppState.COMPLETED),
    AppState.RESUMING: (AppState.ACCEPTED,),
    AppState.FAILING: (AppState.FAILED,),
    AppState.COMPLETED: (),
    AppState.FAILED: (),
    AppState.REJECTED: (),
}
FINAL = frozenset(state for state, successors in TRANSITIONS.items() if not successors)


class Application:
    """The pods of one namespace that share an ID and a queue."""

    __slots__ = (
        "backed_off_until",
        "boost",
        "gang",
        "held",
        "id",
        "identity",
        "log",
        "misses",
        "namespace",
        "originator",
        "passed_over",
        "past_task_groups",
        "pending",
        "placed_by",
        "pods",
        "priorities",
        "queue",
        "rank",
        "real_pods",
        "requested_queue",
        "serial",
        "state",
        "submitted",
        "tenants",
        "used",
    )

    def __init__(self, app_id: str, first: TrackedPod, identity: Identity, queue: Queue) -> None:
        self.id = app_id
        self.namespace = first.spec.namespace
        self.serial = first.serial
        self.submitted = first.spec.created
        self.identity = identity
        self.queue = queue
        """For a rejected application, the root."""
        self.requested_queue = first.submission.queue
        self.placed_by = ""
        self.passed_over = ""
        """Why it is not in the queue that an earlier rule would have given it."""
        self.state = AppState.NEW
        self.log: list[tuple[float, AppState, str]] = []
        self.originator: TrackedPod | None = None
        self.gang: Gang | None = None
        self.past_task_groups: tuple[GroupTally, ...] = ()
        """What became of the placeholders of its last gang, once that has ended."""

        self.pods: dict[TrackedPod, None] = {}
        self.real_pods = 0
        self.tenants: dict[Identity, Tenant] = {}
        """By the identity that the pods claim, before any groups are looked up."""
        self.used: Totals = {}
        """Without placeholders."""
        self.pending: Totals = {}
        self.priorities = Priorities()
        """Those of its waiting pods, unless it is held."""
        self.held: Control | None = None
        self.boost: Control | None = None

        self.rank: Key = ()
        self.misses = 0
        self.backed_off_until = 0.0

    @property
    def stop(self) -> Control | None:
        """The order that keeps its pods from starting."""
        return self.held or self.queue.pause

    def __repr__(self) -> str:
        return f"<application {self.namespace}/{self.id} {self.state}>"


class Tenant:
    """One user's part in an application. Each pod counts against its own user's limits."""

    __slots__ = ("account", "app", "has_slot", "placed")

    def __init__(self, app: Application, account: Account) -> None:
        self.app = app
        self.account = account
        self.placed = 0
        self.has_slot = False
        """Whether the application counts towards `maxapplications` in the account's quotas."""

    def lacks_slot(self) -> Quota | None:
        """Return a quota whose `maxapplications` keeps this tenant from starting."""
        if not self.has_slot:
            for quota in self.account.quotas:
                if 0 < quota.max_apps <= len(quota.apps) and self.app not in quota.apps:
                    return quota
        return None

    def lacks_quota(self, request: Amounts) -> Quota | None:
        """Return a quota whose maximum has no room for `request`."""
        for resource, amount in request.items():
            for quota, most in self.account.maxima.get(resource, ()):
                if quota.used.get(resource, 0) + amount > most:
                    return quota
        return None
