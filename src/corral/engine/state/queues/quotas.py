"""Limits on resources and applications, and the accounts that are charged against them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from corral.model.pods import Identity
from corral.model.resources import Amounts, Totals
from corral.model.values import EMPTY

if TYPE_CHECKING:
    from corral.engine.state.applications import Application, Tenant
    from corral.engine.state.queues.queue import Queue


class Quota:
    """What a queue, or a user or group within a queue, may use and does use."""

    __slots__ = (
        "__weakref__",
        "apps",
        "held",
        "kept",
        "leaving",
        "max",
        "max_apps",
        "title",
        "used",
    )

    def __init__(self, title: str) -> None:
        self.title = title
        self.max: Amounts = EMPTY
        self.max_apps = 0
        self.used: Totals = {}
        self.leaving: Totals = {}
        """The part of `used` that is terminating or about to be evicted."""
        self.held: Totals = {}
        """What the requests with soft holds will use."""
        self.kept: Totals = {}
        """The part of that which other requests must leave free."""
        self.apps: dict[Application, int] = {}
        """The applications that hold a slot, and through how many tenants."""

    def shortfall(self, request: Amounts, beside: Amounts = EMPTY) -> dict[str, int]:
        used = self.used
        return {
            name: gap
            for name, most in self.max.items()
            if name in request
            and (gap := used.get(name, 0) + beside.get(name, 0) + request[name] - most) > 0
        }

    def headroom(self) -> dict[str, int]:
        return {name: most - self.used.get(name, 0) for name, most in self.max.items()}

    def __repr__(self) -> str:
        return f"<{self.title}>"


@dataclass(slots=True, eq=False)
class Account:
    """One identity in one queue, with every quota that its pods count against."""

    queue: "Queue"
    identity: Identity
    group: str | None = None
    """The one group that is charged, if any limit names one."""
    quotas: list[Quota] = field(default_factory=list)
    """Those of the user and the group, then the queues from the leaf up."""
    limited: list[Quota] = field(default_factory=list)
    """Those of them that have a maximum."""
    maxima: dict[str, list[tuple[Quota, int]]] = field(default_factory=dict)
    """The same, by resource."""
    sums: list[Totals] = field(default_factory=list)
    """Every total that a charge adds to."""
    capped: bool = False
    """Whether any of the quotas limits applications."""
    used: Totals = field(default_factory=dict)
    leaving: Totals = field(default_factory=dict)
    tenants: "dict[Tenant, None]" = field(default_factory=dict)
