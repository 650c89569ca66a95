"""Which of the pods that have succeeded count towards a gang's minimum.

Those of the same run do, or the retry of a job's last member would wait for ever. Those of an
earlier run under the same name do not, or the new run would start in part.
"""

from collections.abc import Hashable
from typing import NamedTuple

from corral.engine.state.gangs import Gang, Role
from corral.engine.state.pods import BINDING, BOUND
from corral.model.pods import Pod

SAME_BURST = 60.0
"""A pod that was created this little before a running member belongs to its run."""


class _Success(NamedTuple):
    role: str
    controller: str | None
    created: float


class Runs:
    def __init__(self) -> None:
        self._keys: dict[str, Hashable] = {}
        self._successes: dict[Hashable, dict[str, _Success]] = {}
        """By `Gang.key` and uid, for as long as the pods exist. A restart finds them again."""

    def note_success(self, key: Hashable, role: str, pod: Pod) -> None:
        assert pod.submission is not None
        self._keys[pod.uid] = key
        success = _Success(role, pod.submission.controller, pod.created)
        self._successes.setdefault(key, {})[pod.uid] = success

    def note_removal(self, uid: str) -> None:
        if (key := self._keys.pop(uid, None)) is not None:
            del self._successes[key][uid]
            if not self._successes[key]:
                del self._successes[key]

    def count(self, gang: Gang) -> None:
        """Work out `finished` for each role."""
        known = self._successes.get(gang.key, {})
        if not (known or any(role.succeeded for role in gang.all_roles)):
            for role in gang.all_roles:
                role.finished = 0
            return
        members = gang.members()
        controllers = {pod.submission.controller for pod in members}
        running = [pod.spec.created for pod in members if pod.state in (BINDING, BOUND)]
        since = min(running) - SAME_BURST if running else float("inf")
        sure: dict[Role, set[str]] = {role: set() for role in gang.all_roles}
        doubtful = {role: set(role.succeeded) for role in gang.all_roles}
        for uid, (name, controller, created) in known.items():
            role = gang.roles.get(name, gang.others)
            if created >= since or (controller is not None and controller in controllers):
                sure[role].add(uid)
            elif controller is None and None in controllers:
                doubtful[role].add(uid)
        for role in gang.all_roles:
            certain = len(sure[role].union(role.succeeded if running else ()))
            # Pods without an owner cannot be told apart. They only make up for absent members.
            possible = min(len(sure[role] | doubtful[role]), role.minimum - len(role.members))
            role.finished = max(certain, possible)
