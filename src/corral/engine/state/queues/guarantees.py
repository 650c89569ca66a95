"""How a queue's usage stands to its guarantee."""

import math
from collections.abc import Mapping

from corral.engine.state.queues.queue import Queue
from corral.engine.state.queues.quotas import Quota
from corral.model.resources import Amounts


def staying(queue: Quota, resource: str) -> int:
    return queue.used.get(resource, 0) - queue.leaving.get(resource, 0)


def guarantors(leaf: Queue) -> list[Queue]:
    """Return the queues whose guarantees entitle a leaf's pods."""
    return [leaf] if leaf.guaranteed else [queue for queue in leaf.lineage if queue.guaranteed]


def guarantee_left(leaf: Queue, resource: str) -> float:
    """Return the most that a request which holds nothing may ask, and stay within it."""
    return min(
        (
            queue.guaranteed[resource] - staying(queue, resource) - queue.held.get(resource, 0)
            for queue in guarantors(leaf)
            if resource in queue.guaranteed
        ),
        default=math.inf,
    )


def within_guarantee(leaf: Queue, request: Amounts, own: Mapping[Quota, Amounts]) -> bool:
    """Whether a request fits beside what is used and held. `own` is what it holds itself."""
    is_covered = False
    for queue in guarantors(leaf):
        for resource, most in queue.guaranteed.items():
            if resource in request:
                held = queue.held.get(resource, 0) - own.get(queue, {}).get(resource, 0)
                if staying(queue, resource) + held + request[resource] > most:
                    return False
                is_covered = True
    return is_covered
