"""Room that is held but not used gives way to a more entitled pod.

That is a reservation's room, and what a gang has collected while it still waits for more.
"""

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING

from corral.engine.filters.fit import Fit
from corral.engine.line.lanes import Lane
from corral.engine.nodes.table import Host
from corral.engine.pods import HELD, WAITING, TrackedPod
from corral.engine.preemption.laws import within_guarantee
from corral.engine.queues.queue import Queue
from corral.model.resources import total

if TYPE_CHECKING:
    from corral.engine.world import World


def can_yield(pod: TrackedPod) -> bool:
    """Whether a charged pod only holds its room."""
    if pod.state is HELD:
        return pod.squad is not None and pod.squad.gang.is_collecting
    return pod.state is WAITING and pod.room_only


def outranks(pod: TrackedPod, holder: TrackedPod) -> bool:
    """Compare by what stays put while room is collected: shares would flip back and forth."""
    ours, theirs = _representative(pod), _representative(holder)
    lead = _lead(ours, theirs)
    return lead > 0 or (lead == 0 and _is_entitled(ours) and not _is_entitled(theirs))


def standing(pod: TrackedPod) -> Hashable:
    """Return a key that is equal for pods that only their guarantees can tell apart in rank."""
    if pod.squad is not None:
        return pod  # Its gang's ticket comes and goes.
    return pod.owner.account.queue, pod.spec.priority, pod.submission.required_node is None


def _lead(ours: TrackedPod, theirs: TrackedPod) -> int:
    """Return how far one pod is ahead of another. Only at 0 do their guarantees count."""
    if (ours.submission.required_node is None) != (theirs.submission.required_node is None):
        return -1 if ours.submission.required_node is None else 1
    our_queue, their_queue = ours.owner.app.queue, theirs.owner.app.queue
    ahead = _priority(ours, our_queue, their_queue) - _priority(theirs, their_queue, our_queue)
    return ahead or -(our_queue is their_queue)


def _is_entitled(pod: TrackedPod) -> bool:
    return within_guarantee(pod.owner.app.queue, pod.spec.request)


def _representative(pod: TrackedPod) -> TrackedPod:
    return (pod.squad and pod.squad.gang.ticket) or pod


def _priority(pod: TrackedPod, queue: Queue, other: Queue) -> int:
    """Return a pod's priority as the common ancestor of two queues sees it."""
    priority = pod.spec.priority
    for each in queue.lineage:
        if each in other.lineage:
            break
        priority = each.shown(priority)
    return priority


class Yielding:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._lifted: dict[TrackedPod, None] = {}

    def lesser_holders(self, pod: TrackedPod) -> list[TrackedPod]:
        world = self._world
        ours, holders = _representative(pod), list[TrackedPod]()
        is_entitled = bool(world.reservations.held) and _is_entitled(ours)
        for alike in world.reservations.by_standing.values():
            lead = _lead(ours, _representative(next(iter(alike))))
            if lead > 0:
                holders += alike
            elif lead == 0 and is_entitled:
                holders += [each for each in alike if not _is_entitled(_representative(each))]
        for gang in world.gangs.collecting.collectors:
            if gang.is_collecting and gang.ticket and outranks(pod, gang.ticket):
                holders += gang.held()
        return [each for each in holders if each.host is not None]

    def clear_a_node(self, pod: TrackedPod, fit: Fit) -> Host | None:
        """Make room for a pod that fits nowhere, by releasing as few lesser holds as will do."""
        world = self._world
        by_host: dict[Host, list[TrackedPod]] = {}
        for holder in self.lesser_holders(pod):
            if fit.static[holder.place.row]:
                by_host.setdefault(holder.place, []).append(holder)
        for host, lesser in by_host.items():
            held = total(each.spec.request for each in lesser)
            if all(held.get(name, 0) >= gap for name, gap in fit.room.shortfall(host).items()):
                with world.ledger.trial() as trial:
                    for holder in lesser:
                        self.lift(holder)
                        if fit.allows(host):
                            trial.commit()
                            return host
        return None

    def lift(self, holder: TrackedPod) -> None:
        """Release a hold, possibly in a trial. `settle` tells its owner if that was kept."""
        self._world.ledger.release(holder)
        self._lifted[holder] = None

    def make_way(self, preemptor: TrackedPod, host: Host) -> None:
        """Release a host's reservation, and what lesser gangs have collected on it."""
        for holder in [each for each in host.pods if can_yield(each)]:
            if holder.room_only or outranks(preemptor, holder):
                self.lift(holder)

    def settle(self) -> None:
        while self._lifted:
            holder, _ = self._lifted.popitem()
            if holder.host is None and holder.state in (HELD, WAITING):
                self._world.binder.requeue(holder, "a more entitled pod took its room")

    def offer(self, host: Host) -> None:
        """Wake the lanes that could take the room that is held on a host."""
        world = self._world
        if not (world.reservations.held or world.gangs.collecting.collectors):
            return
        if holders := [each for each in host.pods if can_yield(each)]:
            held = total(each.spec.request for each in holders)
            lanes = world.parking.room.fitting(host, held)
            for rival in dict.fromkeys(map(_representative, holders)):
                world.parking.wake(_outranking(lanes, rival))


def _outranking(lanes: list[Lane], rival: TrackedPod) -> Iterator[Lane]:
    """Apply `outranks` to many lanes, working out what they have in common once."""
    leads: dict[Hashable, int] = {}
    is_borrowing = not _is_entitled(rival)
    for lane in lanes:
        pod = _representative(lane.head)
        if (lead := leads.get(key := standing(pod))) is None:
            lead = leads[key] = _lead(pod, rival)
        if lead > 0 or (lead == 0 and is_borrowing and _is_entitled(pod)):
            yield lane
