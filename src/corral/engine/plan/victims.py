"""What it costs to evict a pod, and a set of pods."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from typing import NamedTuple

from corral.engine.state.gangs import Gang, Role
from corral.engine.state.ledger import Ledger
from corral.engine.state.pods import BINDING, BOUND, TrackedPod
from corral.engine.state.protections import Protections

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


def fixed_tier(protections: Protections, pod: TrackedPod) -> int:
    """Return a pod's tier, but for what depends on the rest of its gang."""
    tier = min(max(pod.spec.priority + 2**31, 0), REAL - 1)
    if pod.placeholder:
        return tier
    tier |= REAL
    if pod.owner.app.originator is pod:
        tier |= ORIGINATOR
    return tier | OPTED_OUT if protections.opted_out(pod) else tier


def role_of(pod: TrackedPod) -> Role | None:
    """Return the role whose minimum a pod counts towards. Task groups can spare placeholders."""
    role = pod.role
    return role if role and role.minimum and not (pod.placeholder and role.gang.spec) else None


def rank(tier: int, breaks: Role | None) -> tuple[int, int, int]:
    """Order single victims as `Damage` orders sets. `breaks` would go below its minimum."""
    size = sum(each.placed for each in breaks.gang.all_roles) if breaks else 0
    return tier & OPTED_OUT, size, tier


def spare_members(role: Role) -> int:
    return role.surplus - sum(pod.leaving for pod in role.members)


def falls_whole(pod: TrackedPod) -> bool:
    """Whether a pod's gang asks to be evicted altogether, rather than left below its minimum."""
    if pod.placeholder and pod.role:
        pod = pod.role.gang.originator or pod
    asked = pod.submission.disrupts_gang
    if asked is None and pod.role and pod.role.gang.declared:
        asked = pod.role.gang.declared.disrupts_gang
    return pod.owner.app.queue.properties.disrupts_gangs if asked is None else asked


def reprieve(
    ledger: Ledger,
    protections: Protections,
    victims: list[TrackedPod],
    suffices: Callable[[TrackedPod], bool],
) -> list[TrackedPod]:
    """Put back each released victim that is not needed, the most valuable first.

    Return the rest. `suffices` is asked with that victim charged again.
    """
    roles = Counter(role for pod in victims if (role := role_of(pod)) and falls_whole(pod))
    fallen = {role.gang for role, taken in roles.items() if taken > spare_members(role)}
    units: dict[object, list[TrackedPod]] = {}
    for pod in sorted(victims, key=lambda each: (-fixed_tier(protections, each), each.serial)):
        gang = pod.role.gang if pod.role else None
        units.setdefault(gang if gang in fallen else pod, []).append(pod)
    needed = []
    for unit in units.values():
        with ledger.trial() as trial:
            for pod in unit:
                ledger.restore(pod)
            if all(map(suffices, unit)):
                trial.commit()
            else:
                needed += unit
    return needed


class Impact:
    """What the victims chosen so far take from disruption budgets and from gangs.

    A gang is lost only once. From then on its members count as ordinary pods.
    """

    def __init__(self, protections: Protections) -> None:
        self._protections = protections
        self.spent = protections.spent(protections.unseen)
        self.breaks_a_gang = False
        """Since the last `copy`."""
        self._broken: frozenset[Gang] = frozenset()
        self._taken: Counter[Role] = Counter()
        self._spare: dict[Role, int] = {}

    def copy(self) -> "Impact":
        other = copy(self)
        other.spent, other._taken = self.spent.copy(), self._taken.copy()
        other.breaks_a_gang = False
        return other

    def add(self, pod: TrackedPod) -> Gang | None:
        """Count a victim. Return its gang, if that is lost with it."""
        for budget in self._protections.spending(pod):
            self.spent[budget] = self.spent.get(budget, 0) + 1
        breaks = self.would_break(pod)
        if role := role_of(pod):
            self._taken[role] += 1
        if breaks is None:
            return None
        self.breaks_a_gang = True
        self._broken |= {breaks.gang}
        return breaks.gang

    def would_break(self, pod: TrackedPod) -> Role | None:
        """Return the role that taking a pod as well would leave below its minimum."""
        role = self._whole_role(pod)
        return role if role and self._left(role) <= 0 else None

    def with_its_gang(self, pod: TrackedPod) -> list[TrackedPod]:
        """Return a victim, and the members that would have to go with it."""
        role = self.would_break(pod)
        if role is None or not falls_whole(pod):
            return [pod]
        others = [it for it in (*role.gang.members(), *role.gang.placeholders()) if it is not pod]
        # One that is being bound cannot be evicted yet, and so shields the rest for a moment.
        return [pod, *(each for each in others if is_candidate(each) or each.state is BINDING)]

    def damage(self, victims: list[TrackedPod]) -> Damage:
        """Return what these victims would cost on top."""
        taken = Counter(role for pod in victims if (role := self._whole_role(pod)))
        broken = dict.fromkeys(each.gang for each in taken if taken[each] > self._left(each))
        lost = [pod for gang in broken for pod in gang.members() if pod.state is BOUND]
        real = [pod for pod in dict.fromkeys((*victims, *lost)) if not pod.placeholder]
        return Damage(
            opted_out=sum(map(self._protections.opted_out, real)),
            gang_members=len(lost),
            originators=sum(pod.owner.app.originator is pod for pod in real),
            highest_priority=max((pod.spec.priority for pod in real), default=-(2**31)),
            real_pods=len(real),
            pods=len(victims),
        )

    def _whole_role(self, pod: TrackedPod) -> Role | None:
        role = role_of(pod)
        return None if not role or role.gang in self._broken or role.gang.is_broken else role

    def _left(self, role: Role) -> int:
        if role not in self._spare:
            self._spare[role] = spare_members(role)
        return self._spare[role] - self._taken[role]
