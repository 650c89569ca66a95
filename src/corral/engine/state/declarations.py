"""The objects that declare gangs, and which of a pod's groups is its gang.

A pod can name a group and also have owners, each of which could be a gang. The group that it names
comes first. An owner is its gang only where that is asked for, or where the named group would wait
for pods that the owner creates only once others have started.
"""

from typing import NamedTuple

from msgspec.structs import replace

from corral.engine.reasons import GroupAbsent
from corral.engine.state.pods import TrackedPod
from corral.model.dialects import JOBS, Dialect, Membership
from corral.model.gangs import PodGroup
from corral.model.topology import Locality

OWNER_PATIENCE = 2.0
"""How long a pod that was seen before its owner waits for it."""

Name = tuple[str, Dialect, str]


class _Entry(NamedTuple):
    names: list[Name]
    patient_until: float


def name_of(namespace: str, membership: Membership) -> Name:
    return namespace, membership.dialect, membership.name


class Declarations:
    def __init__(self) -> None:
        self.followed: dict[Dialect, bool] = {}
        """Whether each dialect's objects can be read. A simulation does not say."""
        self.has_gang_queues = False
        """Some queue has had `corral.gang.jobs`."""
        self.pods: dict[TrackedPod, _Entry] = {}
        """Those that name any object."""
        self._groups: dict[Name, PodGroup] = {}
        self._named_by: dict[Name, dict[TrackedPod, None]] = {}

    def get(self, namespace: str, membership: Membership) -> PodGroup | None:
        group = self._groups.get(name_of(namespace, membership))
        is_namesake = group and group.uid and membership.uid and group.uid != membership.uid
        return None if is_namesake else group

    def set(self, name: Name, group: PodGroup) -> list[TrackedPod] | None:
        """Return the pods whose gang this may change, or None if it says nothing new."""
        if (old := self._groups.get(name)) == group:
            return None
        self._groups[name] = group
        if old is not None and _outline(old) == _outline(group):
            return []
        return [
            pod
            for pod in self._named_by.get(name, ())
            if any(self.get(name[0], each) is group for each in pod.submission.groups)
        ]

    def remove(self, name: Name) -> None:
        """Its pods stay in their gangs, or those that wait would start just before their end."""
        self._groups.pop(name, None)

    def file(self, pod: TrackedPod, now: float) -> None:
        """Note which objects a pod names."""
        until = now + OWNER_PATIENCE
        if pod in self.pods:
            until = self.pods[pod].patient_until
            self.forget(pod)
        names = [name_of(pod.spec.namespace, each) for each in pod.submission.groups]
        self.pods[pod] = _Entry(names, until)
        for name in names:
            self._named_by.setdefault(name, {})[pod] = None

    def forget(self, pod: TrackedPod) -> None:
        for name in self.pods.pop(pod).names:
            del self._named_by[name][pod]
            if not self._named_by[name]:
                del self._named_by[name]

    def is_plain(self, pod: TrackedPod) -> bool:
        """Whether it is merely the pod of a Job that nothing asks about, as most are."""
        first, *others = pod.submission.groups
        if others or self.has_gang_queues or first.dialect is not Dialect.JOB or first.asked:
            return False
        job = self.get(pod.spec.namespace, first)
        return job is not None and not (job.asked or job.ignored or pod.submission.locality)

    def awaited(self, pod: TrackedPod, now: float) -> Membership | None:
        """Return a group whose object must be seen before a pod gets its application and queue."""
        for each in pod.submission.groups if pod in self.pods else ():
            if self.get(pod.spec.namespace, each) is not None:
                continue
            names_queue = each.dialect is Dialect.VOLCANO and not pod.submission.queue
            is_due = each.dialect in JOBS and self.followed.get(each.dialect)
            if (names_queue and each.asked is not False) or (
                is_due and now < self.pods[pod].patient_until
            ):
                return each
        return None

    def absence(self, membership: Membership) -> GroupAbsent:
        return GroupAbsent(is_readable=self.followed.get(membership.dialect, True))

    def queue_of(self, pod: TrackedPod) -> str:
        """Return the queue that a pod asks for, or else that its group does."""
        groups = (self.get(pod.spec.namespace, each) for each in pod.submission.groups)
        return pod.submission.queue or next((it.queue for it in groups if it and it.queue), "")

    def locality_of(self, pod: TrackedPod) -> Locality | None:
        """Return all that is asked for a pod: by itself or its role, and by its objects."""
        asked, groups = pod.submission.locality, pod.submission.groups
        for each in reversed(groups):
            if (group := self.get(pod.spec.namespace, each)) is None:
                continue
            # Only in Volcano's PodGroup does a role say more than its pods do themselves.
            role = group.role(each.role) if not asked or each.dialect is Dialect.VOLCANO else None
            whole = group.locality
            if whole and each.dialect is Dialect.JOB and groups[0].dialect is Dialect.JOB_SET:
                whole = replace(whole, scope=each.name)
            for outer in filter(None, (role.locality if role else None, whole)):
                asked = asked.within(outer) if asked else outer
        return asked

    def ignored(self, pod: TrackedPod) -> list[str]:
        """Return a warning for each thing that a pod's objects ask, and that Corral does not do."""
        return [
            f"{each.title}: Corral ignores {field}"
            for each in pod.submission.groups
            if (group := self.get(pod.spec.namespace, each))
            for field in group.ignored
        ]

    def gang_of(self, pod: TrackedPod, *, jobs_are_gangs: bool) -> Membership | None:
        first, *owners = groups = pod.submission.groups
        objects = [self.get(pod.spec.namespace, each) for each in groups]
        answers = [
            group.asked if group and each.asked is None else each.asked
            for each, group in zip(groups, objects, strict=True)
        ]
        if first.dialect in JOBS:
            if True in answers:
                return groups[answers.index(True)]
            asks_level = (locality := pod.submission.locality) is not None and locality.needs_gang
            return first if (jobs_are_gangs or asks_level) and False not in answers else None
        if answers[0] is False:
            return None
        for each, owner in zip(owners, objects[1:], strict=True):
            if each.dialect is Dialect.LEADER_WORKER_SET:
                return each
            if owner and objects[0] and _would_hang(objects[0], first.role, owner):
                return each
        return first


def _outline(group: PodGroup) -> object:
    return group.uid, group.asked, group.min_member, group.roles, group.locality


def _would_hang(named: PodGroup, role: str, owner: PodGroup) -> bool:
    """Whether a group needs more pods than their owner creates before any has started."""
    own = named.role(role)
    early = sum(it.leaders if it.template else it.min_member for it in owner.roles if not it.gang)
    needed = max(named.min_member, own.min_member if own else 0)
    return early < min(needed, sum(each.min_member for each in owner.roles))
