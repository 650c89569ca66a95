"""Limits on resources and applications, and the accounts that are charged against them."""

from typing import TYPE_CHECKING

from corral.model.pods import Identity
from corral.model.quantity import format_amount
from corral.model.resources import Amounts, Totals
from corral.model.values import EMPTY

if TYPE_CHECKING:
    from corral.engine.applications import Application, Tenant
    from corral.engine.queues.queue import Queue


class Quota:
    """What a queue, or a user or group within a queue, may use and does use."""

    __slots__ = ("__weakref__", "apps", "max", "max_apps", "title", "used")

    def __init__(self, title: str) -> None:
        self.title = title
        self.max: Amounts = EMPTY
        self.max_apps = 0
        self.used: Totals = {}
        self.apps: dict[Application, int] = {}
        """The applications that hold a slot, and through how many tenants."""

    def shortfall(self, request: Amounts) -> dict[str, int]:
        used = self.used
        return {
            resource: gap
            for resource, most in self.max.items()
            if resource in request and (gap := used.get(resource, 0) + request[resource] - most) > 0
        }

    def headroom(self) -> dict[str, int]:
        return {name: most - self.used.get(name, 0) for name, most in self.max.items()}

    def describe_shortage(self, resource: str, request: Amounts, ahead: int = 0) -> str:
        used, most, wanted, claimed = (
            format_amount(resource, amount)
            for amount in (self.used.get(resource, 0), self.max[resource], request[resource], ahead)
        )
        # One wording whether or not anybody is ahead, so that only the figures ever differ.
        return (
            f"{self.title} has no {resource} quota left for a request of {wanted}: "
            f"{used} used and {claimed} wanted by pods ahead, of a maximum of {most}"
        )

    def describe_slots(self) -> str:
        return f"{self.title} is at its limit of {self.max_apps} running applications"

    def __repr__(self) -> str:
        return f"<{self.title}>"


class Account:
    """One identity in one queue, with every quota that its pods count against."""

    __slots__ = (
        "capped",
        "group",
        "identity",
        "limited",
        "maxima",
        "queue",
        "quotas",
        "sums",
        "tenants",
        "used",
    )

    def __init__(self, queue: "Queue", identity: Identity) -> None:
        self.queue = queue
        self.identity = identity
        self.group: str | None = None
        """The one group that is charged, if any limit names one."""
        self.quotas: list[Quota] = []
        """Those of the user and the group, then the queues from the leaf up."""
        self.limited: list[Quota] = []
        """Those of them that have a maximum."""
        self.maxima: dict[str, list[tuple[Quota, int]]] = {}
        """The same, by resource."""
        self.sums: list[Totals] = []
        """Every total that a charge adds to."""
        self.capped = False
        """Whether any of the quotas limits applications."""
        self.used: Totals = {}
        self.tenants: dict[Tenant, None] = {}
