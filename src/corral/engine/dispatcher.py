"""The decision loop: take the first lane in the line, and place its first pod or park it."""

from typing import TYPE_CHECKING

from corral.engine.line.lanes import Lane
from corral.engine.placer import NoNode, NoQuota
from corral.engine.pods import NOMINATED, TrackedPod

if TYPE_CHECKING:
    from corral.engine.world import World

EFFORT_PER_STEP = 256
"""In ordinary placements, which take about 50 µs each."""


class Dispatcher:
    def __init__(self, world: "World") -> None:
        self._world = world

    def run(self) -> bool:
        """Decide for one step. Return whether there is more to decide at once."""
        world = self._world
        world.effort = 0
        while world.effort < EFFORT_PER_STEP:
            if world.outbox.congested:
                return False  # The answers to the writes will start the next step.
            world.gangs.settle()
            if world.parking.busy and not world.parking.recall():
                return True
            lane = world.line.first()
            if lane is None:
                if not world.parking.busy:
                    return False
            else:
                self._attempt(lane)
                world.yielding.settle()
            world.effort += 1
        return True

    def _attempt(self, lane: Lane) -> None:
        world, pod = self._world, lane.head
        if pod.virtual:  # A gang's ticket.
            world.gangs.collecting.attempt(lane)
        elif pod.state is NOMINATED:
            world.preemptor.resume(lane)
        elif pod.urgent and pod.squad and not pod.squad.is_owed:
            pod.urgent = False
            world.line.refile(pod)
        elif world.cluster.peers.stances and world.line.key(pod) != lane.key:
            world.line.refile(pod)  # A new anti-affinity term sets it apart from its lane.
        elif pod.squad and not pod.placeholder and pod.squad.any_seat():
            world.gangs.replacement.attempt(lane)
        else:
            self._place(lane, pod)

    def _place(self, lane: Lane, pod: TrackedPod) -> None:
        world = self._world
        if (reserved := pod.host) is None:
            blocked = world.placer.charge(pod, prefer=pod.spec.nominated_node)
        else:
            with world.ledger.trial() as trial:
                world.ledger.release(pod)
                if not (blocked := world.placer.charge(pod, prefer=reserved.name)):
                    trial.commit()
        if blocked is None:
            world.reservations.note_placement(pod)
            world.binder.start(pod)
            return
        world.effort += 2
        if isinstance(blocked, NoNode | NoQuota) and world.preemptor.attempt(lane):
            return
        if pod.urgent and pod.squad is None:
            pod.urgent = False  # It only had an earlier scheduler's nomination to take up.
            world.line.refile(pod)
        elif reserved is not None and not isinstance(blocked, NoNode):
            world.reservations.end(pod)
        else:
            if isinstance(blocked, NoNode):
                world.line.note_miss(pod.owner.app)
            topics = [each for each in (reserved, pod.urgent and pod.squad) if each]
            world.placer.park(lane, blocked, pod.spec.request, topics)
