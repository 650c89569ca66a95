"""Which of two requests is more entitled to room that is only held.

In order: a DaemonSet's pod, a running gang's lost member, priority as the root queue sees it,
being within a guarantee, priority behind a fence that both share, and the age of the hold. Fair
share plays no part, since it changes with every pod and would hand the room back and forth.
Remembered use only decides who gets to hold room: see `has_used_less`.
"""

import math
from itertools import takewhile
from typing import NamedTuple

from corral.engine.state.pods import Request
from corral.engine.state.queues.guarantees import guarantors
from corral.engine.state.queues.queue import Queue
from corral.model.resources import Amounts


class Precedence(NamedTuple):
    """The parts of a rank that do not depend on usage."""

    is_daemon: bool
    claim: tuple[float, ...]
    priority: int
    fenced: tuple[tuple[Queue, int], ...]
    """Each priority fence from the root down, with the priority that it hides."""
    unranked: Queue | None
    """The highest queue throughout which `application.sort.priority` is disabled."""


def precedence(request: Request) -> Precedence:
    priority, fenced, lineage = request.priority, [], request.owner.app.queue.lineage
    for queue in lineage[:-1]:
        if queue.properties.priority_fence:
            fenced.append((queue, priority))
        priority = queue.shown(priority)
    claim = tuple(-each for each in request.claim or ())  # The older gang's is the greater.
    unranked = [None, *takewhile(lambda each: not each.properties.sort_by_priority, lineage)][-1]
    return Precedence(request.is_daemon, claim, priority, tuple(reversed(fenced)), unranked)


def rough_rank(request: Request) -> float:
    """A request outranks a hold only if this is more than `Holds.rank_to_beat`."""
    if request.is_daemon or request.claim:
        return math.inf
    ours = precedence(request)
    may_be_entitled = bool(guarantors(request.owner.app.queue))
    if may_be_entitled and ours.unranked:
        return 2.0**31
    is_complex = ours.fenced or (may_be_entitled and request.hold)
    return ours.priority + (0.75 if is_complex else 0.5 * may_be_entitled)


def has_used_less(ours: Request, theirs: Request, capacity: Amounts) -> bool:
    """Whether remembered use serves our request first, with no priority against that."""
    if compare(precedence(ours), precedence(theirs)) < (0, 0):
        return False
    accounts = ours.owner.account, theirs.owner.account
    leaf, other = (each.queue for each in accounts)
    if leaf is other:
        levels = [leaf.past_use.level(leaf, each.identity.user, capacity) for each in accounts]
        return levels[0] < levels[1]
    for side, other_side in zip(leaf.lineage[::-1], other.lineage[::-1], strict=False):
        if side is not other_side and side.parent and side.parent.properties.halflife:
            return side.remembered_rank(capacity) < other_side.remembered_rank(capacity)
        if side is not other_side:
            break
    return False


def compare(ours: Precedence, theirs: Precedence) -> tuple[int, int]:
    """Return the sign of our lead: in what counts before guarantees, and in what counts after."""
    if ours.unranked is not None and ours.unranked is theirs.unranked:
        return (ours[:2] > theirs[:2]) - (ours[:2] < theirs[:2]), 0
    lead = (ours[:3] > theirs[:3]) - (ours[:3] < theirs[:3])
    for (fence, priority), (other_fence, other) in zip(ours.fenced, theirs.fenced, strict=False):
        if fence is not other_fence:
            break
        if priority != other:
            return lead, 1 if priority > other else -1
    return lead, 0
