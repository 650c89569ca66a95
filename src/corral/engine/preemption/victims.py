"""What it costs to evict a pod, and a set of pods."""

from collections import Counter
from copy import copy
from typing import TYPE_CHECKING, NamedTuple

from corral.engine.gangs.gang import Gang, Squad
from corral.engine.pods import BOUND, TrackedPod

if TYPE_CHECKING:
    from corral.engine.world import World

# A pod's tier is one integer, so that it can be a column. Its priority is the low 32 bits.
OPTED_OUT = 1 << 35
GANG_CORE = 1 << 34
ORIGINATOR = 1 << 33
REAL = 1 << 32


class Damage(NamedTuple):
    """Smaller is better, field by field."""

    opted_out: int
    gang_members: int
    """The whole size of each gang that goes below its minimum."""
    originators: int
    highest_priority: int
    real_pods: int
    pods: int

    @property
    def is_ordinary(self) -> bool:
        return not (self.opted_out or self.gang_members or self.originators)


def is_candidate(pod: TrackedPod) -> bool:
    """That includes room which a running gang holds for a placeholder that was refused."""
    return (
        (pod.state is BOUND or (pod.virtual and bool(pod.bound_to)))
        and pod.host is not None
        and pod.tenant is not None
        and not (pod.leaving or pod.room_only)
        and pod.submission.required_node is None
    )


def fixed_tier(world: "World", pod: TrackedPod) -> int:
    """Return a pod's tier, but for what depends on the rest of its gang."""
    tier = min(max(pod.spec.priority + 2**31, 0), REAL - 1)
    if pod.placeholder:
        return tier
    tier |= REAL
    if pod.owner.app.originator is pod:
        tier |= ORIGINATOR
    return tier | OPTED_OUT if world.protections.opted_out(pod) else tier


def squad_of(pod: TrackedPod) -> Squad | None:
    """Return the squad whose minimum a pod counts towards."""
    return pod.squad if pod.squad and pod.squad.minimum and not pod.placeholder else None


def rank(tier: int, breaks: Squad | None) -> tuple[int, int, int]:
    """Order single victims as `Damage` orders sets. `breaks` would go below its minimum."""
    size = sum(each.placed for each in breaks.gang.all_squads) if breaks else 0
    return tier & OPTED_OUT, size, tier


def spare_members(squad: Squad) -> int:
    return squad.surplus - sum(pod.leaving for pod in squad.members)


class Toll:
    """What the victims chosen so far take from disruption budgets and from gangs.

    A gang is lost only once. From then on its members count as ordinary pods.
    """

    def __init__(self, world: "World") -> None:
        self._world = world
        self.spent = world.protections.spent(world.evictions.unseen)
        self.breaks_a_gang = False
        """Since the last `copy`."""
        self._broken: frozenset[Gang] = frozenset()
        self._taken: Counter[Squad] = Counter()
        self._spare: dict[Squad, int] = {}

    def copy(self) -> "Toll":
        other = copy(self)
        other.spent, other._taken = self.spent.copy(), self._taken.copy()
        other.breaks_a_gang = False
        return other

    def add(self, pod: TrackedPod) -> Gang | None:
        """Count a victim. Return its gang, if that is lost with it."""
        self.spent.update(self._world.protections.spent([pod]))
        breaks = self.would_break(pod)
        if squad := squad_of(pod):
            self._taken[squad] += 1
        if breaks is None:
            return None
        self.breaks_a_gang = True
        self._broken |= {breaks.gang}
        return breaks.gang

    def would_break(self, pod: TrackedPod) -> Squad | None:
        """Return the squad that taking a pod as well would leave below its minimum."""
        squad = self._whole_squad(pod)
        return squad if squad and self._left(squad) <= 0 else None

    def damage(self, victims: list[TrackedPod]) -> Damage:
        """Return what these victims would cost on top."""
        taken = Counter(squad for pod in victims if (squad := self._whole_squad(pod)))
        broken = dict.fromkeys(each.gang for each in taken if taken[each] > self._left(each))
        lost = [pod for gang in broken for pod in gang.members() if pod.state is BOUND]
        real = [pod for pod in dict.fromkeys((*victims, *lost)) if not pod.placeholder]
        return Damage(
            opted_out=sum(map(self._world.protections.opted_out, real)),
            gang_members=len(lost),
            originators=sum(pod.owner.app.originator is pod for pod in real),
            highest_priority=max((pod.spec.priority for pod in real), default=-(2**31)),
            real_pods=len(real),
            pods=len(victims),
        )

    def _whole_squad(self, pod: TrackedPod) -> Squad | None:
        squad = squad_of(pod)
        return None if not squad or squad.gang in self._broken or squad.gang.is_broken else squad

    def _left(self, squad: Squad) -> int:
        if squad not in self._spare:
            self._spare[squad] = spare_members(squad)
        return self._spare[squad] - self._taken[squad]
