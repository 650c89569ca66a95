"""Gangs declared by a `scheduling.x-k8s.io` PodGroup.

A PodGroup says how many members there are but not what they look like, so it has no placeholders:
it waits until enough of them exist.
"""

from corral.engine.plan.outcomes import Blocked
from corral.engine.reasons import GroupAbsent, GroupTooLarge, MembersAbsent, MinResources, Reason
from corral.engine.state.gangs import Gang, Roster
from corral.engine.state.pods import PLACED, TrackedPod
from corral.model.gangs import MAX_MEMBERS, PodGroup
from corral.model.resources import excess, total

Name = tuple[str, str]


class PodGroups:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._groups: dict[Name, PodGroup] = {}
        self.gangs: dict[Name, Gang] = {}

    def set(self, namespace: str, name: str, group: PodGroup | None) -> None:
        key = (namespace, name)
        if group == self._groups.get(key):
            return
        if group is None:
            del self._groups[key]
        else:
            self._groups[key] = group
        if gang := self.gangs.get(key):
            self._roster.mark(gang)

    def gang_for(self, pod: TrackedPod) -> Gang:
        key = (pod.spec.namespace, pod.submission.pod_group)
        if key not in self.gangs:
            self.gangs[key] = Gang(f"PodGroup {key[1]}", pod, None)
        return self.gangs[key]

    def forget(self, gang: Gang) -> None:
        if gang.pod_group is not None:
            del self.gangs[gang.pod_group]

    def update(self, gang: Gang) -> None:
        """Bring a gang up to date with its PodGroup. One that runs outlives the object."""
        if gang.pod_group is not None:
            group = self._groups.get(gang.pod_group)
            gang.others.minimum = group.min_member if group else 0
            gang.written_timeout = group.timeout if group else None

    def absence(self, gang: Gang) -> Reason | None:
        """Say what must still be created before a gang can ask for room, if anything."""
        role = gang.others
        if gang.pod_group is None:
            return None
        if gang.pod_group not in self._groups:
            return GroupAbsent()
        if role.minimum > MAX_MEMBERS:
            return GroupTooLarge(role.minimum)
        present = len(role.members) + role.finished
        return MembersAbsent(present, role.minimum) if present < role.minimum else None

    def barred(self, gang: Gang) -> Blocked | None:
        """`minResources` can cover pods that will only exist later. Their quota must be there."""
        group = self._groups.get(gang.pod_group) if gang.pod_group else None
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
