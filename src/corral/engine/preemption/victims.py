"""What it costs to evict a pod, and a set of pods."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

from corral.engine.gangs.gang import Squad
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


def is_candidate(pod: TrackedPod) -> bool:
    return (
        pod.state is BOUND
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


def spare_members(squad: Squad) -> int:
    return squad.surplus - sum(pod.leaving for pod in squad.members)


def damage(world: "World", victims: list[TrackedPod]) -> Damage:
    taken = Counter(squad for pod in victims if (squad := squad_of(pod)))
    broken = dict.fromkeys(
        each.gang for each, count in taken.items() if count > spare_members(each)
    )
    lost = [pod for gang in broken for pod in gang.members() if pod.state is BOUND]
    real = [pod for pod in dict.fromkeys((*victims, *lost)) if not pod.placeholder]
    return Damage(
        opted_out=sum(map(world.protections.opted_out, real)),
        gang_members=len(lost),
        originators=sum(pod.owner.app.originator is pod for pod in real),
        highest_priority=max((pod.spec.priority for pod in real), default=-(2**31)),
        real_pods=len(real),
        pods=len(victims),
    )
