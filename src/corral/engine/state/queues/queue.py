"""One queue: its settings, its usage and its claim to go next."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from corral.config.properties import interpret
from corral.config.values import Limit, QueueConfig, Template
from corral.engine.state.queues.past_use import PastUse
from corral.engine.state.queues.quotas import Account, Quota
from corral.engine.state.ranking import Key
from corral.model.controls import Control
from corral.model.pods import Identity
from corral.model.resources import Amounts, Totals
from corral.model.values import EMPTY

if TYPE_CHECKING:
    from corral.engine.state.applications import Application

MIN_PRIORITY = -(2**31)
MAX_PRIORITY = 2**31 - 1
RECOVERY_PATH = "root.@recovery@"

_DEFAULT_PROPERTIES = interpret({})


class Priorities:
    """A multiset that knows its highest member."""

    __slots__ = ("counts", "highest")

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}
        self.highest: int | None = None

    def swap(self, old: int | None, new: int | None) -> None:
        """Replace one member with another. None stands for no member."""
        counts = self.counts
        if new is not None:
            counts[new] = counts.get(new, 0) + 1
            if self.highest is None or new > self.highest:
                self.highest = new
        if old is not None:
            if counts[old] > 1:
                counts[old] -= 1
            else:
                del counts[old]
                if old == self.highest:
                    self.highest = max(counts, default=None)


class Queue(Quota):
    """A queue that changed type in a reload can hold both applications and children."""

    def __init__(self, name: str, parent: "Queue | None", past_use: PastUse) -> None:
        self.past_use = past_use
        self.name = name
        self.parent = parent
        self.path: str = f"{parent.path}.{name}" if parent else name
        super().__init__(f"queue {self.path}")
        self.lineage: list[Queue] = [self, *parent.lineage] if parent else [self]
        """This queue, then its ancestors up to the root."""
        self.children: dict[str, Queue] = {}

        self.config: QueueConfig | None = None
        """None for a dynamic queue. A draining one keeps its last."""
        self.is_leaf = True
        self.draining = False
        self.pause: Control | None = None
        """The nearest from here up."""
        self.guaranteed: Amounts = EMPTY
        self.fair_max: Amounts = EMPTY
        """For each resource, the nearest maximum from here up."""
        self.entitlement: Amounts = EMPTY
        """What shares are measured against: the guarantee, else `fair_max`."""
        self.raw_properties: Mapping[str, str] = EMPTY
        self.properties = _DEFAULT_PROPERTIES
        self.template: Template | None = None
        self.user_limits: dict[str, Limit] = {}
        self.group_limits: dict[str, Limit] = {}
        self.member_quotas: WeakValueDictionary[tuple[str, str], Quota] = WeakValueDictionary()
        """The quotas of users and groups, each for as long as an account refers to it."""

        self.applications: dict[Application, None] = {}
        self.namespaces: dict[str, int] = {}
        """Where the applications come from, and how many from each."""
        self.accounts: dict[Identity, Account] = {}
        self.pending: Totals = {}
        self.pending_sums: list[Totals] = [each.pending for each in self.lineage]
        self.priorities = Priorities()
        self.priority: int | None = None
        """As its parent sees it. None if nothing waits that may start."""

        self.top_limit: Queue | None = None
        """The highest queue from here up that limits anything."""
        self.survey_after = 0.0

    def walk(self) -> Iterator["Queue"]:
        """Yield this queue and its descendants, each before its children."""
        yield self
        for child in self.children.values():
            yield from child.walk()

    def admits(self, who: Identity) -> bool:
        return any(
            queue.config.submit_acl.admits(who) or queue.config.admin_acl.admits(who)
            for queue in self.lineage
            if queue.config is not None
        )

    def shown(self, priority: int) -> int:
        """Translate a priority inside this queue to the one that its parent sees."""
        offset = self.properties.priority_offset
        if self.properties.priority_fence:
            return offset
        return max(MIN_PRIORITY, min(priority + offset, MAX_PRIORITY)) if offset else priority

    def update_priority(self) -> None:
        highest = self.priorities.highest
        self.priority = None if highest is None or self.pause else self.shown(highest)

    def swap_priority(self, old: int | None, new: int | None) -> None:
        """Note that the priority of one of this queue's applications changed."""
        for queue in self.lineage:
            if old == new:
                return
            before = queue.priority
            queue.priorities.swap(old, new)
            queue.update_priority()
            old, new = before, queue.priority

    def shares(self, used: Amounts, capacity: Amounts) -> list[float]:
        """Measure usage against the entitlement, else against the cluster."""
        entitlement, shares = self.entitlement, []
        for resource, amount in used.items():
            whole = entitlement[resource] if resource in entitlement else capacity.get(resource)
            if whole is not None:
                shares.append(amount / whole if whole else 1.0)
        return shares

    def rank(self, capacity: Amounts) -> Key:
        """Return this queue's place among its siblings."""
        priority = self.priority
        urgency = -(MIN_PRIORITY if priority is None else priority)
        share = max(self.shares(self.used, capacity) or (0.0,))
        demand = -sum(self.pending.values())
        merit: Key = (share,)
        if self.parent is not None and self.parent.properties.halflife:
            merit = (*self.remembered_rank(capacity), share)
        if self.parent is None or self.parent.properties.sort_by_priority:
            return urgency, *merit, demand, self.name
        return *merit, urgency, demand, self.name

    def remembered_rank(self, capacity: Amounts) -> Key:
        """Those below their guarantees go first, whatever they have used."""
        return not self.is_below_guarantee, self.past_use.level(self, None, capacity)

    @property
    def is_below_guarantee(self) -> bool:
        owed = [(name, amount) for name, amount in self.guaranteed.items() if amount]
        return bool(owed) and all(self.used.get(name, 0) < amount for name, amount in owed)

    def with_user(self, user: str, key: Key, capacity: Amounts) -> Key:
        """Put a user's remembered use into an application's rank, where it follows priority."""
        if not self.properties.halflife:
            return key
        at = 2 if self.properties.sort_by_priority else 1
        return *key[:at], self.past_use.level(self, user, capacity), *key[at:]
