"""Who may take room from whom.

1. Opting out is a preference: such pods go last (see `victims.py`).
2. No eviction takes a queue below its guarantee.
3. Nothing in the asker's own leaf is taken, but see below.
4. The whole ask must fit within its queue's guarantee.
5. The victim's queue must be over its guarantee. Having none counts as over.
6. The victim's priority is at most the asker's, after offsets and fences.
7. Victims come from inside the asker's fence. A full queue is a fence too.

With `corral.preemption.inqueue`, an ask may also take strictly lower priorities in its own leaf,
whatever the guarantees. One that may take nothing elsewhere has that leaf as its boundary.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from corral.engine.reasons import Law, Unlawful
from corral.engine.state.queues.guarantees import guarantors, staying
from corral.engine.state.queues.queue import MAX_PRIORITY, Queue
from corral.engine.state.queues.quotas import Account, Quota
from corral.model.quantity import is_device
from corral.model.resources import Amounts

Ceilings = list[tuple[Quota, Amounts]]


def beyond(queue: Quota, limit: Amounts, request: Amounts) -> dict[str, int]:
    """Return by how much a request would take a queue past `limit`, once victims have left."""
    return {
        resource: gap
        for resource, most in limit.items()
        if resource in request and (gap := staying(queue, resource) + request[resource] - most) > 0
    }


def is_guaranteed(leaf: Queue, request: Amounts) -> bool:
    return any(not queue.guaranteed.keys().isdisjoint(request) for queue in guarantors(leaf))


def ceilings(account: Account, boundary: Queue | None) -> Ceilings:
    """Return the limits that an ask must be within once its victims are gone, narrowest first."""
    leaf = account.queue
    if not leaf.properties.preempts_within:
        return _queue_ceilings(leaf)
    maxima = [(quota, quota.max) for quota in account.limited]
    if boundary is leaf:
        return maxima
    return [it for it in maxima if not isinstance(it[0], Queue)] + _queue_ceilings(leaf)


def _queue_ceilings(leaf: Queue) -> Ceilings:
    entitling = guarantors(leaf)
    limits: Ceilings = []
    for queue in leaf.lineage:
        if queue.max:
            limits.append((queue, queue.max))
        if queue in entitling:
            limits.append((queue, queue.guaranteed))
    return limits


def overruns(limits: Ceilings, request: Amounts) -> list[tuple[Quota, dict[str, int]]]:
    return [(queue, gaps) for queue, limit in limits if (gaps := beyond(queue, limit, request))]


def fence(leaf: Queue, request: Amounts) -> Queue:
    """Return the queue outside which an ask may not look for victims."""
    if not leaf.properties.preempts_within:
        return _fence(leaf, request)
    if _without_claim(leaf, request):
        return leaf
    # A guarantee that it shares with others is of use only if they can bring it back within that.
    boundary, left = _fence(leaf, request), _past_guarantees(leaf, request)
    for other in boundary.walk() if left else ():
        found = exposure(leaf, MAX_PRIORITY, boundary, other, request)
        if other.applications and isinstance(found, Exposure):
            most = spare(found.protectors, left)
            for name in left:
                left[name] -= min(staying(other, name), most.get(name, left[name]))
    return leaf if any(gap > 0 for gap in left.values()) else boundary


def _past_guarantees(leaf: Queue, request: Amounts) -> dict[str, int]:
    gaps = (gap for it in guarantors(leaf) for gap in beyond(it, it.guaranteed, request).items())
    return dict(sorted(gaps))  # For each resource, the largest.


def _fence(leaf: Queue, request: Amounts) -> Queue:
    full = [queue for queue, limit in _queue_ceilings(leaf) if beyond(queue, limit, request)]
    fences = (each for each in leaf.lineage if each.properties.preemption_fence or each in full)
    return next(fences, leaf.lineage[-1])


def disqualification(leaf: Queue, request: Amounts) -> Unlawful | None:
    """Say which law keeps an ask from preempting anybody at all."""
    return None if leaf.properties.preempts_within else _without_claim(leaf, request)


def _without_claim(leaf: Queue, request: Amounts) -> Unlawful | None:
    """Say which law keeps an ask from preempting in other queues."""
    if not is_guaranteed(leaf, request):
        return Unlawful(Law.NO_GUARANTEE, leaf.title)
    if leaf.guaranteed and beyond(leaf, leaf.guaranteed, request):
        return Unlawful(Law.PAST_GUARANTEE, leaf.title)
    if _fence(leaf, request) is leaf:
        is_fence = leaf.properties.preemption_fence
        return Unlawful(Law.IS_FENCE if is_fence else Law.AT_MAXIMUM, leaf.title)
    return None


class Exposure(NamedTuple):
    """How far one leaf is open to an ask from another."""

    highest_priority: float
    protectors: list[Queue]
    """The victim's guaranteed queues below the common ancestor."""


def exposure(
    asker: Queue, priority: int, boundary: Queue, leaf: Queue, request: Amounts
) -> Exposure | Unlawful:
    """Return what an ask may take from a leaf, or the law that shields all of the leaf."""
    if leaf is asker:
        is_open = leaf.properties.preempts_within and not leaf.properties.preemption_disabled
        # Its own pods are never taken merely to earn it a right to those of others.
        if is_open and (boundary is leaf or not _past_guarantees(leaf, request)):
            return Exposure(priority - 1, [])
        return Unlawful(Law.OWN_QUEUE)
    if boundary not in leaf.lineage:
        law = _without_claim(asker, request) if boundary is asker else None
        return law or Unlawful(Law.FENCED_OFF, boundary.title)
    if leaf.properties.preemption_disabled:
        return Unlawful(Law.DISABLED_THERE)
    own_side = [queue for queue in asker.lineage if queue not in leaf.lineage]
    far_side = [queue for queue in leaf.lineage if queue not in asker.lineage]
    protectors = [queue for queue in far_side if queue.guaranteed]
    if not protectors and not any(queue.guaranteed for queue in own_side):
        return Unlawful(Law.SHARED_GUARANTEE)
    if not all(map(_is_over, protectors)):
        return Unlawful(Law.WITHIN_GUARANTEES)
    for queue in own_side:
        priority = queue.shown(priority)
    for queue in reversed(far_side):
        if queue.properties.priority_fence:
            if queue.properties.priority_offset > priority:
                return Unlawful(Law.HIGHER_PRIORITY)
            return Exposure(math.inf, protectors)
        priority -= queue.properties.priority_offset
    return Exposure(priority, protectors)


def spare(protectors: list[Queue], contended: Collection[str]) -> dict[str, int]:
    """Return the most that can be taken of each resource that a guarantee protects.

    A queue that is already below its guarantee in a resource that nobody is short of has no
    claim in it. Otherwise a guarantee of memory that it never uses would shield all its cores.
    """
    amounts: dict[str, int] = {}
    for queue in protectors:
        for resource, guaranteed in queue.guaranteed.items():
            surplus = staying(queue, resource) - guaranteed
            if surplus >= 0 or resource in contended or is_device(resource):
                amounts[resource] = max(0, min(surplus, amounts.get(resource, surplus)))
    return amounts


def can_lose(protectors: list[Queue], request: Amounts, contended: Collection[str]) -> bool:
    return all(_is_borrowed(queue, request) for queue in protectors) and all(
        request.get(resource, 0) <= most for resource, most in spare(protectors, contended).items()
    )


def _is_borrowed(queue: Queue, request: Amounts) -> bool:
    """A pod that the guarantee would cover when it came back would only preempt in its turn."""
    covered = [name for name in queue.guaranteed if name in request] or queue.guaranteed
    return any(staying(queue, name) > queue.guaranteed[name] for name in covered)


def _is_over(queue: Queue) -> bool:
    return any(staying(queue, name) > amount for name, amount in queue.guaranteed.items())
