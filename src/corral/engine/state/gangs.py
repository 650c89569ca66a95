"""A gang, its roles, and the request that stands in line for it."""

from collections.abc import Hashable, Iterator, Mapping
from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import HELD, SEATED, Batches, Request, Seniority, TrackedPod
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.signals import Signals
from corral.model.controls import Control
from corral.model.dialects import Dialect, Membership
from corral.model.gangs import (
    DEFAULT_POD_GROUP_TIMEOUT,
    DEFAULT_TIMEOUT,
    GangSpec,
    PodGroup,
    TaskGroup,
    Template,
)
from corral.model.gangs import Role as DeclaredRole
from corral.model.pods import Condition, Pod
from corral.model.resources import Amounts, Totals, add, excess, total
from corral.model.values import FrozenMap

if TYPE_CHECKING:
    from corral.engine.reasons import Reason
    from corral.engine.state.applications import Application


Run = tuple[str, Dialect, str, str, str]


def run_of(namespace: str, membership: Membership) -> Run:
    """Return what the pods of one group have in common, whatever their roles."""
    return namespace, membership.dialect, membership.name, membership.uid, membership.instance


class Phase(StrEnum):
    GATHERING = "Gathering"
    """Members are still arriving."""
    WAITING = "Waiting"
    """In the line for room, which it may hold."""
    STARTING = "Starting"
    """Has all its room. Its placeholders are being bound, and its volumes prepared."""
    RUNNING = "Running"
    """Members are no longer held back."""
    ENDED = "Ended"


class GroupTally(NamedTuple):
    """A task group's placeholders, by their fate. A member that needed none stands for its own."""

    name: str
    group: TaskGroup | None
    present: int
    replaced: int
    timed_out: int


class Role:
    """The members of a gang that do the same job, such as those of one task group."""

    def __init__(self, gang: "Gang", group: TaskGroup | None, name: str = "") -> None:
        self.gang = gang
        self.group = group
        self.name = group.name if group else name
        self.minimum = group.min_member if group else 0
        self.template = (
            Template(request=group.request, labels=group.labels, constraints=group.constraints)
            if group
            else None
        )
        """What its placeholders look like, if it may have any."""
        self.leaders = 0
        self.follows = ""
        """These two are as in its declaration."""
        self.has_lost_member = False
        """Since it last got a placeholder. Its absent members are then not merely late."""
        self.members: dict[TrackedPod, None] = {}
        self.placeholders: dict[str, TrackedPod] = {}
        """Stand-ins for absent members, by name. Each is virtual until its pod exists."""
        self.vacancies: dict[Vacancy, None] = {}
        """Stand-ins for members that were lost and have not been replaced yet."""
        self.placed = 0
        self.succeeded: dict[str, None] = {}
        """The uids of the members that it has seen succeed."""
        self.finished = 0
        """How many members of this run have succeeded. They count towards the minimum."""
        self.is_broken = False
        """Preemption has taken it below its minimum, and it has not recovered."""
        self.replaced = 0
        self.timed_out = 0
        self.failed_placeholders = 0

    def declare(self, declared: DeclaredRole | None) -> None:
        declared = declared or DeclaredRole(name=self.name, min_member=0)
        self.minimum, self.template = declared.min_member, declared.template
        self.leaders, self.follows = declared.leaders, declared.follows

    @property
    def surplus(self) -> int:
        return self.placed + self.finished - self.minimum

    @property
    def holds_back(self) -> bool:
        """Whether a waiting member stays out of the line, as its gang's request speaks for it.

        A task group's late members go one by one, since Spark and Ray can use each.
        """
        gang = self.gang
        return gang.phase is not Phase.RUNNING or (gang.returns_together and gang.is_short)

    def count_placed(self, change: int) -> None:
        self.placed += change
        if change > 0 and self.surplus >= 0:
            self.is_broken = False

    def tally(self) -> GroupTally:
        present, replaced, timed_out = len(self.placeholders), self.replaced, self.timed_out
        unmade = max(0, self.group.min_member - present - replaced - timed_out) if self.group else 0
        if self.minimum and self.gang.has_run:
            replaced += unmade
        elif self.minimum and self.gang.phase is not Phase.ENDED:
            present += unmade
        else:  # A Soft gang that times out loses its minimum.
            timed_out += unmade
        return GroupTally(self.name, self.group, present, replaced, timed_out)

    def open_placeholders(self) -> Iterator[TrackedPod]:
        """Yield those whose room a member could take now."""
        if self.gang.phase is Phase.RUNNING:
            yield from (each for each in self.placeholders.values() if each.state in SEATED)


class Gang:
    """Declared either by an application's task groups (`spec`), or in another dialect."""

    def __init__(
        self,
        title: str,
        first: TrackedPod,
        spec: GangSpec | None,
        membership: Membership | None = None,
        stage: int = 0,
    ) -> None:
        self.title = title
        self.spec = spec
        self.app: Application = first.owner.app
        self.seniority: Seniority = (first.spec.created, first.serial)
        self.membership = membership
        """That of its first pod."""
        self.stage = stage
        """Which it is of the gangs that its object declares."""
        self.declared: PodGroup | None = None
        self.size: int | None = None
        """As its first member states it, in the dialects where pods do."""
        namespace = self.app.namespace
        self.key: Hashable = (
            run_of(namespace, membership) if membership else (namespace, self.app.id)
        )
        """What its pods have in common, from one run to the next."""
        self.phase = Phase.GATHERING
        self.roles = {group.name: Role(self, group) for group in (spec.groups if spec else ())}
        self.others = Role(self, None)
        """Pods that no other role needs. They make up the rest of a group's minimum, if any."""
        self.originator: TrackedPod | None = None
        self.request: GangRequest | None = None
        self.obstacle: Reason | None = None
        """What it waits for, if that is more than room."""
        self.has_run = False
        """Some member has been bound, so it can no longer time out."""
        self.has_held_back = False
        """It runs, and has kept a member out of the line since it was last reviewed."""
        self.written_timeout = spec.timeout if spec else None
        self.deadline: float | None = None
        """When its timeout runs out, once that has begun."""
        self.gather_until = 0.0
        self.rest_until = 0.0
        """It gave its room up, and holds none again before this."""
        self.controllers: set[str | None] = set()
        self.condition: Condition | None = None
        """What its pods were last told while it waited."""
        self.warnings: set[str] = set()
        """Those that it has had about its declaration."""
        self.has_created = False
        self.unready: set[TrackedPod] = set()
        """While it starts: placeholders that are not bound, and members without their volumes."""

    @property
    def timeout(self) -> float:
        default = DEFAULT_TIMEOUT if self.spec else DEFAULT_POD_GROUP_TIMEOUT
        return default if self.written_timeout is None else self.written_timeout

    @property
    def returns_together(self) -> bool:
        return self.spec is None

    @property
    def is_short(self) -> bool:
        """Whether its minimum needs a member that has neither room nor a placeholder."""
        return any(role.surplus + len(role.placeholders) < 0 for role in self.all_roles)

    @property
    def is_broken(self) -> bool:
        return any(role.is_broken for role in self.all_roles)

    @property
    def stop(self) -> Control | None:
        """The order that keeps it from starting. Its members can be of several applications."""
        if self.membership is None or not (members := self.members()):
            return self.app.stop
        return next(filter(None, (pod.owner.app.stop for pod in members)), None)

    @property
    def all_roles(self) -> list[Role]:
        return [*self.roles.values(), self.others]

    def tallies(self) -> tuple[GroupTally, ...]:
        return tuple(role.tally() for role in self.roles.values())

    def part_of(self, pod: TrackedPod) -> Membership:
        """Return what a pod says of this gang, which is not one of task groups."""
        assert self.membership is not None
        own = (each for each in pod.submission.groups if each.dialect is self.membership.dialect)
        return next(own, self.membership)

    def role_for(self, pod: TrackedPod) -> Role:
        name = self.part_of(pod).role if self.membership else pod.submission.task_group
        return self.roles.get(name, self.others)

    def members(self) -> list[TrackedPod]:
        return [pod for role in self.all_roles for pod in role.members]

    def placeholders(self) -> list[TrackedPod]:
        return [each for role in self.all_roles for each in role.placeholders.values()]

    def held(self) -> list[TrackedPod]:
        return [pod for pod in (*self.members(), *self.placeholders()) if pod.state is HELD]

    def __repr__(self) -> str:
        return f"<gang {self.title} {self.phase}>"


class Reach(NamedTuple):
    """What a gang could want. Two gangs whose reaches meet are rivals."""

    nodes: int = 0
    """A bit for each row."""
    maxima: frozenset[Quota] = frozenset()
    basis: object = None
    """The versions of the nodes, the queues and the request that it was worked out for."""

    def meets(self, other: "Reach") -> bool:
        return bool(self.nodes & other.nodes) or not self.maxima.isdisjoint(other.maxima)


class GangRequest(Request):
    """The members and placeholders that a gang's minimum needs, and that have no room yet."""

    __slots__ = ("_batches", "_places", "gang", "needs", "reach", "version")

    def __init__(self, gang: Gang, lead: TrackedPod) -> None:
        super().__init__(lead.spec, lead.serial)
        self.gang = gang
        self._batches: list[list[TrackedPod]] = []
        self._places: dict[TrackedPod, tuple[list[TrackedPod], int]] = {}
        self.needs: dict[Quota, Totals] = {}
        """By quota. Members can be of different users, and a PodGroup's of any queue."""
        self.reach = Reach()
        self.version = 0

    @property
    def batches(self) -> Batches:
        return self._batches

    def fill(self, lead: TrackedPod, batches: list[list[TrackedPod]]) -> None:
        self.tenant, self._batches = lead.tenant, batches
        self.version += 1
        self._places = {pod: (each, at) for each in batches for at, pod in enumerate(each)}
        need: Totals = {}
        for batch in batches:
            add(need, batch[0].spec.request, len(batch))
        self.spec = replace(lead.spec, request=FrozenMap(need))
        self.count_needs()

    def count_needs(self) -> None:
        self.needs = {quota: {} for quota in self.owner.account.quotas}
        for batch in self._batches:
            for quota in batch[0].tenant.account.quotas if batch[0].tenant else ():
                add(self.needs.setdefault(quota, {}), batch[0].spec.request, len(batch))

    def __contains__(self, pod: TrackedPod) -> bool:
        return pod in self._places

    def swap(self, old: TrackedPod, new: TrackedPod) -> bool:
        """Put an equal pod in a member's place. Return whether that was a member."""
        if (place := self._places.pop(old, None)) is not None:
            place[0][place[1]], self._places[new] = new, place
        return place is not None

    def __repr__(self) -> str:
        return f"<request of {self.gang.title}>"


def needs_of(request: Request) -> Mapping[Quota, Amounts]:
    """Return what a request would add to each quota."""
    if isinstance(request, GangRequest):
        return request.needs
    return dict.fromkeys(request.owner.account.quotas, request.spec.request)


def need_beyond_placeholder(request: Request, placeholders: int = 1) -> Amounts:
    """Return what a waiting request still needs of its own queue's quotas."""
    if isinstance(request, GangRequest):
        return request.needs.get(request.owner.app.queue, {})
    assert isinstance(request, TrackedPod)
    role = None if request.placeholder else request.role
    held = islice(role.open_placeholders(), placeholders) if role else ()
    return excess(request.spec.request, total(each.spec.request for each in held))


def gang_of(request: Request) -> Gang | None:
    if isinstance(request, GangRequest):
        return request.gang
    assert isinstance(request, TrackedPod)
    role = request.of if isinstance(request, Vacancy) else request.role
    return role.gang if role else None


def title_of(request: Request) -> str:
    if isinstance(request, GangRequest):
        return request.gang.title
    return request.title if isinstance(request, Vacancy) else f"pod {request.spec}"


class Vacancy(TrackedPod):
    """Keeps the place of a member that a running gang has lost, until its replacement comes."""

    __slots__ = ("former_host", "of", "title")

    def __init__(self, spec: Pod, serial: int, of: Role) -> None:
        super().__init__(spec, serial, virtual=True)
        self.of = of
        self.former_host: Host | None = None
        self.title = of.gang.title
        self.claim, self.urgent = of.gang.seniority, True


class Roster:
    """Who has left which gang. Events only record such facts, and `step/gangs.py` acts on them."""

    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self.changed: dict[Gang, None] = {}
        self.departed: list[TrackedPod] = []
        """Placeholders that no longer stand in for anybody."""

    def mark(self, gang: Gang) -> None:
        self.changed[gang] = None

    def note_ready(self, gang: Gang, pod: TrackedPod) -> None:
        """Only the last to become ready marks a starting gang, as a review visits all its pods."""
        gang.unready.discard(pod)
        if gang.phase is not Phase.STARTING or not gang.unready:
            self.mark(gang)

    def assign(self, pod: TrackedPod, role: Role) -> None:
        """Make a pod a member in a role. It leaves the role that it had in the same gang."""
        is_seated = bool(pod.story) and pod.state in SEATED
        if pod.role is not None:
            del pod.role.members[pod]
            pod.role.placed -= is_seated
        pod.role, role.members[pod] = role, None
        role.placed += is_seated
        self._signals.fire(role)

    def leave(self, pod: TrackedPod) -> None:
        """A pod leaves once it is being deleted, so that a job that restarts is a new gang."""
        if (role := pod.role) is None:
            return
        pod.role = None
        if pod.placeholder:
            del role.placeholders[pod.spec.name]
            self.departed.append(pod)
        else:
            del role.members[pod]
            role.placed -= pod.state in SEATED
            if pod is role.gang.originator:
                role.gang.originator = None
        self._signals.fire(role)
        self.mark(role.gang)
