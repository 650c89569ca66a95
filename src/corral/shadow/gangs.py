"""Noticing the gangs that are bound in part, and stay so."""

from dataclasses import dataclass, field
from weakref import WeakSet

from corral.engine.views import WAITING, Gang, Phase, TrackedPod, View, duration
from corral.shadow.causes import Cause
from corral.shadow.report import Kind
from corral.shadow.tally import Tally, difference
from corral.shadow.timing import LAG


@dataclass(slots=True)
class _Start:
    since: float
    pods: list[TrackedPod] = field(default_factory=list)


class GangStarts:
    def __init__(self, view: View, tally: Tally) -> None:
        self._view = view
        self._tally = tally
        self._seen: WeakSet[Gang] = WeakSet()
        self.partial: dict[Gang, _Start] = {}
        self.with_spare_placeholders = 0
        """The gangs that got a placeholder for a member which existed."""

    def note_binding(self, pod: TrackedPod, now: float) -> None:
        if pod.role is None:
            return
        gang = pod.role.gang
        if gang not in self._seen:
            self._seen.add(gang)
            if _is_first(gang, pod, now):
                self.partial[gang] = _Start(now)
        if (start := self.partial.get(gang)) is not None:
            start.pods.append(pod)
            if _is_whole(gang, start):
                del self.partial[gang]
                self.with_spare_placeholders += self._has_spare_placeholders(gang)

    def excuse(self, pod: TrackedPod | None) -> None:
        """Give up on the gang of a pod whose binding could not be judged."""
        if pod is not None and pod.role is not None:
            self._seen.add(pod.role.gang)
            self.partial.pop(pod.role.gang, None)

    def review(self, now: float) -> None:
        for gang, start in list(self.partial.items()):
            if gang.phase is not Phase.ENDED and now < start.since + LAG:
                continue
            del self.partial[gang]
            if gang.phase is Phase.ENDED or _is_whole(gang, start):
                continue
            detail = (
                f"It was bound, but {duration(LAG)} later only {len(start.pods):,} of the "
                f"{_minimum(gang):,} pods that {gang.title} needs had been."
            )
            if not _is_declared(gang):
                detail = f"It was bound, but {gang.title} does not exist, or cannot be read."
            for pod in start.pods:
                self._tally.add(difference(pod, Kind.GANG, _cause(gang, pod), detail, now))

    def _has_spare_placeholders(self, gang: Gang) -> bool:
        return not self._view.options.always_placeholders and any(
            0 < role.minimum <= len(role.placeholders)
            and any(pod.state is WAITING for pod in role.members)
            for role in gang.roles.values()
        )


def _minimum(gang: Gang) -> int:
    return sum(role.minimum for role in gang.all_roles)


def _is_declared(gang: Gang) -> bool:
    return bool(gang.spec or gang.size or (gang.declared and not gang.declared.flaw))


def _is_whole(gang: Gang, start: _Start) -> bool:
    return _is_declared(gang) and len(start.pods) >= _minimum(gang)


def _is_first(gang: Gang, pod: TrackedPod, now: float) -> bool:
    """Whether this binding starts a gang. A Soft one that has timed out is no longer a gang."""
    is_soft = gang.spec is not None and not gang.spec.hard
    if is_soft and not pod.placeholder and now >= gang.seniority[0] + gang.timeout:
        return False
    has_begun = any(role.placed or role.finished for role in gang.all_roles)
    return not (gang.has_run or has_begun or any(each.host for each in gang.placeholders()))


def _cause(gang: Gang, pod: TrackedPod) -> Cause:
    if gang.spec is None:
        return Cause.TOPOLOGY if pod.submission.locality else Cause.DIALECTS
    return Cause.WHOLE_GANGS if pod.placeholder else Cause.LOST_PLACEHOLDER
