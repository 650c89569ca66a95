"""Gangs of every dialect but task groups: their roles, and what they wait for.

Such a gang waits until its members exist. The exception is a role whose members are created only
after others have started. Their owner's template describes them, so placeholders hold their room.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from corral.engine.events import DialectFollowed
from corral.engine.plan.outcomes import Blocked
from corral.engine.reasons import GroupFlawed, GroupTooLarge, MembersAbsent, MinResources, Reason
from corral.engine.state.declarations import Declarations, Name, name_of
from corral.engine.state.gangs import Gang, Role, Roster, Run, run_of
from corral.engine.state.pods import BINDING, BOUND, PLACED, TrackedPod
from corral.model.dialects import JOBS, ROLE_FIELDS, SIZE_FIELDS, WORKER, Dialect, Membership
from corral.model.gangs import LEADER_ROLE, MAX_MEMBERS, PodGroup
from corral.model.gangs import Role as DeclaredRole
from corral.model.limits import role_excess
from corral.model.resources import excess, total


@dataclass(eq=False)
class PodGroups:
    declarations: Declarations
    roster: Roster
    _gangs: dict[Name, dict[tuple[Run, int], Gang]] = field(default_factory=dict)

    def mark(self, name: Name) -> None:
        for gang in self._gangs.get(name, {}).values():
            self.roster.mark(gang)

    def follow(self, event: DialectFollowed) -> None:
        self.declarations.followed[event.dialect] = event.is_followed
        for name in self._gangs:
            if name[1] is event.dialect:
                self.mark(name)

    def find(self, namespace: str, membership: Membership) -> Gang | None:
        key = run_of(namespace, membership), self._stage(namespace, membership)
        return self._gangs.get(name_of(namespace, membership), {}).get(key)

    def gang_for(self, pod: TrackedPod, membership: Membership) -> Gang:
        namespace = pod.spec.namespace
        if (gang := self.find(namespace, membership)) is None:
            name, stage = name_of(namespace, membership), self._stage(namespace, membership)
            if membership.dialect in JOBS:
                self.mark(name)  # An earlier run may still keep room for a member's retry.
            gang = Gang(membership.title, pod, None, membership, stage)
            self._gangs.setdefault(name, {})[run_of(namespace, membership), stage] = gang
            self.update(gang, pod)
        return gang

    def forget(self, gang: Gang) -> None:
        if gang.membership is not None:
            name = name_of(gang.app.namespace, gang.membership)
            del self._gangs[name][run_of(name[0], gang.membership), gang.stage]
            if not self._gangs[name]:
                del self._gangs[name]

    def is_over(self, gang: Gang) -> bool:
        """Whether a gang's owner has been deleted, or has begun another run."""
        if gang.membership is None or gang.membership.dialect not in JOBS:
            return False
        newest = next(reversed(self._gangs[name_of(gang.app.namespace, gang.membership)].values()))
        return gang.declared is None or newest.key != gang.key

    def update(self, gang: Gang, first: TrackedPod | None = None) -> None:
        """Bring a gang up to date with its declaration. One that runs outlives the object."""
        if gang.membership is None:
            return
        first = first or next((pod for role in gang.all_roles for pod in role.members), None)
        size = gang.part_of(first).size if first else gang.size
        group = self.declarations.get(gang.app.namespace, gang.membership)
        if group is gang.declared and size == gang.size:
            return
        gang.declared, gang.size = group, size
        gang.written_timeout = group.timeout if group else None
        wanted = {each.name: each for each in _roles(gang, group)}
        for name in wanted:
            if name not in gang.roles:
                gang.roles[name] = Role(gang, None, name)
        for name, role in gang.roles.items():
            role.declare(wanted.get(name))
        whole = size or (group.min_member if group else 0)
        gang.others.minimum = max(0, whole - sum(each.min_member for each in wanted.values()))

    def absence(self, gang: Gang, members: list[TrackedPod]) -> Reason | None:
        """Say what must still be created or corrected before a gang can ask for room."""
        if gang.membership is None:
            return None
        if flaw := _flaw(gang, members):
            return GroupFlawed(flaw)
        if gang.declared is None and gang.membership.dialect not in SIZE_FIELDS:
            return self.declarations.absence(gang.membership)
        if (minimum := sum(role.minimum for role in gang.all_roles)) > MAX_MEMBERS:
            return GroupTooLarge(minimum)
        # Members that wait for others to start may never come unless those do.
        is_starting = any(pod.state not in (BINDING, BOUND) for pod in members)
        short = {}
        for role in gang.all_roles:
            is_late = role.template is not None and (is_starting or not role.has_lost_member)
            needed = min(role.leaders, role.minimum) if is_late else role.minimum
            if (absent := needed - len(role.members) - role.finished) > 0:
                short[role.name] = absent
        if not short:
            return None
        present = len(members) + sum(role.finished for role in gang.all_roles)
        if present < minimum or "" in short:
            present = min(present, minimum - 1)
            return MembersAbsent(present, minimum)
        role = gang.roles[next(iter(short))]
        return MembersAbsent(len(role.members) + role.finished, role.minimum, role.name)

    def barred(self, gang: Gang) -> Blocked | None:
        """`minResources` can cover pods that will only exist later. Their quota must be there."""
        group = gang.declared
        if group is None or gang.request is None or gang.has_run or not group.min_resources:
            return None
        members = total(pod.spec.request for pod in gang.members())
        if not excess(group.min_resources, members):
            return None
        held = total(pod.spec.request for pod in gang.members() if pod.state in PLACED)
        need = excess(group.min_resources, held)
        if quota := gang.request.owner.lacks_quota(need):
            return Blocked(MinResources(quota.title), quota, (quota,))
        return None

    def _stage(self, namespace: str, membership: Membership) -> int:
        """Tell apart the gangs that one object declares. -1 is for a role that it lacks."""
        if membership.dialect not in ROLE_FIELDS:
            return 0
        group = self.declarations.get(namespace, membership)
        role = group.role(membership.role) if group else None
        return role.gang if role else -1


def _roles(gang: Gang, group: PodGroup | None) -> list[DeclaredRole]:
    assert gang.membership is not None
    if gang.membership.dialect is not Dialect.LEADER_WORKER_SET:
        return [each for each in group.roles if each.gang == gang.stage] if group else []
    workers = (group and group.role(WORKER)) or DeclaredRole(name=WORKER, min_member=0)
    return [LEADER_ROLE, replace(workers, min_member=gang.size - 1)] if gang.size else []


def _flaw(gang: Gang, members: list[TrackedPod]) -> str:
    assert gang.membership is not None
    dialect, group = gang.membership.dialect, gang.declared
    if group and group.flaw:
        return group.flaw
    if group and gang.stage < 0:
        role = gang.part_of(members[0]).role
        return f"it has nothing named {role[:200]!r}, which is its pods' {ROLE_FIELDS[dialect]}"
    for each in gang.roles.values():
        if each.template and (clause := role_excess(each.minimum, each.template)):
            return f"the template of {each.name} {clause}"
    parts = dict.fromkeys(map(gang.part_of, members)) if dialect in SIZE_FIELDS else {}
    sizes = sorted({each.size for each in parts if each.size})
    if len(sizes) > 1:
        return f"its pods' annotation {SIZE_FIELDS[dialect]} says both {sizes[0]} and {sizes[-1]}"
    return next((each.flaw for each in parts if each.flaw), "")
