"""Room that is held but not used gives way to a more entitled pod.

That is a reservation's room, and what a gang has collected while it still waits for more.
"""

from typing import TYPE_CHECKING

from corral.engine.filters.fit import Fit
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
    if ours is theirs:
        return False
    if (ours.submission.required_node is None) != (theirs.submission.required_node is None):
        return ours.submission.required_node is not None
    our_queue, their_queue = ours.owner.app.queue, theirs.owner.app.queue
    ahead = _priority(ours, our_queue, their_queue) - _priority(theirs, their_queue, our_queue)
    if ahead or our_queue is their_queue:
        return ahead > 0
    return within_guarantee(our_queue, ours.spec.request) and not within_guarantee(
        their_queue, theirs.spec.request
    )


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
        holders = [each for each in world.reservations.held if outranks(pod, each)]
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

    def lift_lesser(self, pod: TrackedPod, host: Host) -> None:
        for holder in [each for each in host.pods if can_yield(each) and outranks(pod, each)]:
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
            rivals = dict.fromkeys(map(_representative, holders))
            held = total(each.spec.request for each in holders)
            world.parking.wake(
                lane
                for lane in world.parking.room.fitting(host, held)
                if any(outranks(lane.head, rival) for rival in rivals)
            )
