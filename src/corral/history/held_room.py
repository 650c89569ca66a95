"""How much of the room that is held stands idle, and how much is lent."""

import os
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from corral.engine.views import Hold, Host, Tenant, TrackedPod, View
from corral.history.meters import HELD, Counters, owner_of
from corral.history.records import Kind, Owner, PodRecord, Seconds, accrue
from corral.model.resources import Totals, add

HELD_PERIOD = 60.0
"""Held room changes with every pod that ends, so it is recorded as a mean over this long."""


def borrowers(holds: Iterable[Hold]) -> list[TrackedPod]:
    return list({pod: None for hold in holds for pod in hold.borrowers if pod.host is not None})


def idle_room(holds: Iterable[Hold]) -> Totals:
    """A hold is charged on top of the pods that are still there, so some of it is in use."""
    held: dict[Host, Totals] = {}
    for hold in holds:
        for pod, host in hold.members.items():
            add(held.setdefault(host, {}), pod.spec.request)
    idle: Totals = {}
    for host, amounts in held.items():
        for resource, amount in amounts.items():
            unused = min(amount, max(amount + host.free(resource), 0))
            idle[resource] = idle.get(resource, 0) + unused
    return idle


class HeldRoom:
    """Samples the room that stands idle for each application."""

    def __init__(self, counters: Counters) -> None:
        self.pods: dict[TrackedPod, None] = {}
        """Those that are charged to their queues, and not being bound yet."""
        self._counters = counters
        self._levels: dict[Owner, Totals] = {}
        self._version: object = None
        self._sampled_at = self._since = 0.0
        self._seconds: dict[Owner, Seconds] = defaultdict(dict)

    def sample(self, view: View, now: float) -> None:
        if not self._seconds:
            self._since = self._sampled_at
        if now > self._sampled_at:
            for owner, amounts in self._levels.items():
                accrue(self._seconds[owner], amounts, now - self._sampled_at)
                if owner.queue in view.queues:
                    self._counters.add(owner.queue, HELD, amounts, now - self._sampled_at)
        self._sampled_at = now
        version = (view.version, view.nodes.version, len(self.pods))
        if version == self._version:
            return
        self._version, levels = version, defaultdict[Tenant, Totals](dict)
        for hold in view.holds():
            if hold.owner.tenant is not None:
                add(levels[hold.owner.tenant], idle_room([hold]))
        for pod in self.pods:
            if pod.hold is None and pod.tenant is not None:
                add(levels[pod.tenant], pod.bill)
        self._levels = {}
        for tenant, amounts in levels.items():
            amounts.pop("pods", None)  # A node nearly always has room for one more.
            if amounts:
                add(self._levels.setdefault(owner_of(tenant), {}), amounts)

    def take(self, *, only_if_due: bool) -> list[PodRecord]:
        since, until = self._since, self._sampled_at
        if not self._seconds or (only_if_due and until - since < HELD_PERIOD):
            return []
        taken, self._seconds = self._seconds, defaultdict(dict)
        return [
            PodRecord(
                uid=f"held-{os.urandom(12).hex()}",
                kind=Kind.HELD,
                owner=owner,
                charge=msgspec.json.encode(
                    {name: total / (until - since) for name, total in seconds.items()}
                ).decode(),
                created=since,
                started=since,
                finished=until,
            )
            for owner, seconds in taken.items()
        ]
