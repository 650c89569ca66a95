"""Which of the pods that have succeeded count towards a gang's minimum.

Those of the same run do, or the retry of a job's last member would wait for ever. Those of an
earlier run under the same name do not, or the new run would start in part.
"""

from collections.abc import Hashable
from typing import NamedTuple

from corral.engine.state.gangs import Gang, Role
from corral.engine.state.pods import BINDING, BOUND
from corral.model.pods import Pod


class _Success(NamedTuple):
    role: str
    controller: str | None
    started: float


class Runs:
    def __init__(self) -> None:
        self._keys: dict[str, set[Hashable]] = {}
        self._successes: dict[Hashable, dict[str, _Success]] = {}
        """By `Gang.key` and uid, for as long as the pods exist. A restart finds them again."""

    def note_success(self, key: Hashable, role: str, pod: Pod) -> None:
        assert pod.submission is not None
        self._keys.setdefault(pod.uid, set()).add(key)
        success = _Success(role, pod.submission.controller, max(pod.created, pod.started or 0))
        self._successes.setdefault(key, {})[pod.uid] = success

    def note_removal(self, uid: str) -> None:
        for key in self._keys.pop(uid, ()):
            del self._successes[key][uid]
            if not self._successes[key]:
                del self._successes[key]

    def count(self, gang: Gang) -> None:
        """Work out `finished` for each role."""
        known = self._successes.get(gang.key, {})
        if not (known or any(role.succeeded for role in gang.all_roles)):
            for role in gang.all_roles:
                role.finished = 0
        else:
            self._count(gang, known)
        if gang.declared is not None:
            gang.others.finished = max(gang.others.finished, gang.declared.finished)

    def _count(self, gang: Gang, known: dict[str, _Success]) -> None:
        members = gang.members()
        controllers = {pod.submission.controller for pod in members}
        running = [pod.spec.created for pod in members if pod.state in (BINDING, BOUND)]
        # No member starts before the others exist. So one that started earlier is of another run.
        since = min(running, default=float("inf"))
        sure: dict[Role, set[str]] = {role: set() for role in gang.all_roles}
        doubtful = {role: set(role.succeeded) for role in gang.all_roles}
        for uid, (name, controller, started) in known.items():
            role = gang.roles.get(name, gang.others)
            if role is gang.others and gang.membership and not role.minimum:
                continue  # It may be of another gang of the same object.
            if started >= since or (controller is not None and controller in controllers):
                sure[role].add(uid)
            elif controller is None and None in controllers:
                doubtful[role].add(uid)
        spare_certain = spare_possible = absent = 0  # What the roles leave over for `others`.
        for role in gang.all_roles:
            certain = len(sure[role].union(role.succeeded if running else ()))
            possible = len(sure[role] | doubtful[role])
            lacking = role.minimum - len(role.members)
            if role is gang.others and role.minimum:
                certain, possible = certain + spare_certain, possible + spare_possible
                lacking += absent
            # Pods without an owner cannot be told apart. They only make up for absent members.
            role.finished = max(certain, min(possible, lacking))
            if role is not gang.others and gang.others.minimum:
                role.finished = min(role.finished, role.minimum)
                spare_certain += max(0, certain - role.finished)
                spare_possible += max(0, possible - role.finished)
                absent += min(0, lacking - role.finished)
