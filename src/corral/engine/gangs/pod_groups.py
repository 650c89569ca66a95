"""Gangs declared by a `scheduling.x-k8s.io` PodGroup.

A PodGroup says how many members there are but not what they look like, so it has no seats:
it waits until enough of them exist.
"""

from typing import TYPE_CHECKING

from corral.engine.gangs.gang import Gang
from corral.engine.placer import Blocked, NoQuota
from corral.engine.pods import TrackedPod
from corral.model.gangs import MAX_MEMBERS, PodGroup
from corral.model.pods import Pod
from corral.model.resources import excess, total

if TYPE_CHECKING:
    from corral.engine.world import World

Name = tuple[str, str]


class PodGroups:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._groups: dict[Name, PodGroup] = {}
        self.gangs: dict[Name, Gang] = {}
        self._succeeded: dict[str, Name] = {}
        self._success_counts: dict[Name, int] = {}

    def set(self, namespace: str, name: str, group: PodGroup | None) -> None:
        key = (namespace, name)
        if group == self._groups.get(key):
            return
        if group is None:
            del self._groups[key]
        else:
            self._groups[key] = group
        if gang := self.gangs.get(key):
            self._world.gangs.mark(gang)

    def gang_for(self, pod: TrackedPod) -> Gang:
        key = (pod.spec.namespace, pod.submission.pod_group)
        if key not in self.gangs:
            self.gangs[key] = Gang(f"PodGroup {key[1]}", pod, None)
        return self.gangs[key]

    def forget(self, gang: Gang) -> None:
        if gang.pod_group is not None:
            del self.gangs[gang.pod_group]

    def note_success(self, pod: Pod) -> None:
        """Finished pods count while they exist, or a job's last pods would wait for ever."""
        if pod.deleted_at is not None:
            self.note_removal(pod.uid)  # It may only have obeyed its SIGTERM.
        elif pod.submission and pod.submission.pod_group and pod.uid not in self._succeeded:
            key = self._succeeded[pod.uid] = (pod.namespace, pod.submission.pod_group)
            self._success_counts[key] = self._success_counts.get(key, 0) + 1
            if gang := self.gangs.get(key):
                self._world.gangs.mark(gang)

    def note_removal(self, uid: str) -> None:
        if (key := self._succeeded.pop(uid, None)) is not None:
            self._success_counts[key] -= 1
            if not self._success_counts[key]:
                del self._success_counts[key]

    def absence(self, gang: Gang) -> str:
        """Bring a gang up to date with its PodGroup, and say what it still lacks, if anything."""
        assert gang.pod_group is not None
        group, squad = self._groups.get(gang.pod_group), gang.others
        if group is None:
            return f"{gang.title} does not exist"
        squad.minimum, gang.timeout = group.min_member, group.timeout
        squad.finished = self._success_counts.get(gang.pod_group, 0)
        if group.min_member > MAX_MEMBERS:
            return f"{gang.title} has {group.min_member} members, and the limit is {MAX_MEMBERS}"
        if (present := len(squad.members) + squad.finished) < group.min_member:
            return f"{gang.title} has {present} of the {group.min_member} pods that it needs"
        return ""

    def barred(self, gang: Gang) -> Blocked | None:
        """`minResources` can cover pods that will only exist later. Their quota must be there."""
        group = self._groups.get(gang.pod_group) if gang.pod_group else None
        if group is None or gang.ticket is None or not group.min_resources:
            return None
        members = total(pod.spec.request for pod in gang.members())
        if not excess(group.min_resources, members):
            return None
        held = total(pod.spec.request for pod in gang.held())
        need = excess(group.min_resources, held)
        if quota := gang.ticket.owner.lacks_quota(need):
            return NoQuota(quota)
        return None
