"""A gang, its task groups, and the pods that fill them."""

from collections.abc import Iterator
from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING

from corral.engine.pods import HELD, PLACED, WAITING, TrackedPod
from corral.engine.queues.quotas import Account
from corral.model.gangs import GangSpec, TaskGroup
from corral.model.pods import Condition

if TYPE_CHECKING:
    from corral.engine.applications import Application

Batches = list[list[TrackedPod]]
"""Pods in lists of equal request and constraints."""


class Phase(StrEnum):
    GATHERING = "Gathering"
    """Members are still arriving."""
    WAITING = "Waiting"
    """In the line for room, of which it may hold some."""
    STARTING = "Starting"
    """Has all its room. Its placeholders are being created and bound."""
    RUNNING = "Running"
    """Members are no longer held back."""
    ENDED = "Ended"


class Squad:
    """The pods of one task group."""

    __slots__ = (
        "failed_placeholders",
        "finished",
        "gang",
        "group",
        "is_broken",
        "members",
        "minimum",
        "owed",
        "placed",
        "replaced",
        "seats",
        "timed_out",
    )

    def __init__(self, gang: "Gang", group: TaskGroup | None) -> None:
        self.gang = gang
        self.group = group
        self.minimum = group.min_member if group else 0
        self.members: dict[TrackedPod, None] = {}
        self.seats: dict[str, TrackedPod] = {}
        """Stand-ins for absent members, by name: placeholders, or virtual until those exist."""
        self.placed = 0
        self.finished = 0
        self.owed = 0
        """Placements that go ahead of every queue, to complete a partly bound gang."""
        self.is_broken = False
        """Preemption has taken it below its minimum, and it has not recovered."""
        self.replaced = 0
        self.timed_out = 0
        self.failed_placeholders = 0

    @property
    def is_owed(self) -> bool:
        return self.owed > 0 or bool(self.seats)

    @property
    def surplus(self) -> int:
        return self.placed + self.finished - self.minimum

    def count_placed(self, change: int) -> None:
        self.placed += change
        if change > 0 and self.owed:
            self.owed -= 1
        if change > 0 and self.surplus >= 0:
            self.is_broken = False

    def any_seat(self) -> TrackedPod | None:
        """Return a seat that a member could take now."""
        return next(self.open_seats(), None)

    def open_seats(self) -> Iterator[TrackedPod]:
        if self.gang.phase is Phase.RUNNING:
            yield from (seat for seat in self.seats.values() if seat.host is not None)

    def lacking(self) -> list[TrackedPod]:
        """Return the members and seats that the minimum needs and that have no room yet."""
        wanted = max(0, -self.surplus - len(self.seats))
        members = islice((each for each in self.members if each.state is WAITING), wanted)
        return [*members, *(seat for seat in self.seats.values() if seat.state is WAITING)]


class Gang:
    """Declared either by an application's task groups or by a PodGroup."""

    def __init__(self, title: str, first: TrackedPod, spec: GangSpec | None) -> None:
        self.title = title
        self.spec = spec
        self.app: Application = first.owner.app
        self.pod_group = None if spec else (first.spec.namespace, first.submission.pod_group)
        self.phase = Phase.GATHERING
        groups = spec.groups if spec else ()
        self.squads = {group.name: Squad(self, group) for group in groups}
        self.others = Squad(self, None)
        """All of a PodGroup's pods; or pods in no task group, which wait but do not count."""
        self.timeout = spec.timeout if spec else 0.0
        self.timer_started = False
        self.gather_until = 0.0
        self.originator: TrackedPod | None = None
        self.ticket: TrackedPod | None = None
        """Stands in the line while the gang waits. Its request is what the gang lacks."""
        self.is_clearing = False
        """Has all its room once some victims have left."""
        self.complaint = ""
        self.condition: Condition | None = None
        """What its pods were last told while it waited."""
        self.has_created = False
        self.unready: set[TrackedPod] = set()
        """The seats that a starting gang is waiting to see bound."""
        self._lacking: Batches | None = None
        self._accounts: list[Account] | None = None

    @property
    def is_collecting(self) -> bool:
        return self.phase is Phase.WAITING and not self.is_clearing

    @property
    def is_broken(self) -> bool:
        return any(squad.is_broken for squad in self.all_squads)

    @property
    def all_squads(self) -> list[Squad]:
        return [*self.squads.values(), self.others]

    def members(self) -> list[TrackedPod]:
        return [pod for squad in self.all_squads for pod in squad.members]

    def seats(self) -> list[TrackedPod]:
        return [seat for squad in self.squads.values() for seat in squad.seats.values()]

    def held(self) -> list[TrackedPod]:
        return [pod for pod in (*self.members(), *self.seats()) if pod.state is HELD]

    def has_room(self) -> bool:
        return any(pod.state in PLACED for pod in (*self.members(), *self.seats()))

    def lacking(self) -> Batches:
        """Return those that still need room, in batches of equal request and constraints."""
        if self._lacking is None:
            batches: dict[object, list[TrackedPod]] = {}
            for squad in self.all_squads:
                for pod in squad.lacking():
                    batches.setdefault((pod.spec.request, pod.spec.constraints), []).append(pod)
            self._lacking = list(batches.values())
        return self._lacking

    def accounts(self) -> list[Account]:
        """Return who pays. Members can be of different users, and a PodGroup's of any queue."""
        if self._accounts is None:
            self._accounts = list(dict.fromkeys(pod.owner.account for pod in self.members()))
        return self._accounts

    def changed(self) -> None:
        self._lacking = self._accounts = None

    def __repr__(self) -> str:
        return f"<gang {self.title} {self.phase}>"
