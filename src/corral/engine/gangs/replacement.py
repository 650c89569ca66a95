"""A member takes its placeholder's room.

The seat is released and the member charged in one step, so no other pod can slip in between.
The member is bound once the placeholder is gone, since a kubelet counts both until then; and
whatever of the placeholder the member does not cover stays charged to the node meanwhile.
"""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from corral.engine.actions import PostEvent
from corral.engine.filters.fit import Fit
from corral.engine.line.lanes import Lane
from corral.engine.nodes.table import Host
from corral.engine.pods import HELD, TrackedPod
from corral.model.resources import Resources, excess

if TYPE_CHECKING:
    from corral.engine.world import World


class Replacement:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._successors: dict[TrackedPod, TrackedPod] = {}
        self._predecessors: dict[TrackedPod, tuple[TrackedPod, Resources]] = {}

    def attempt(self, lane: Lane) -> None:
        world, member = self._world, lane.head
        assert member.squad is not None
        squad = member.squad
        if member.host is not None:
            world.reservations.end(member)
            return
        # An earlier scheduler may have deleted this member's placeholder already.
        if squad.owed and -squad.surplus > len(squad.seats) and not world.placer.charge(member):
            world.binder.start(member)
            return
        for seat in squad.open_seats():
            if _may_cover(seat, member) and self._swap_in_place(member, seat):
                return
        seat = next(squad.open_seats())
        host = seat.place
        with world.ledger.trial() as trial:
            world.ledger.release(seat)
            if not (blocked := world.placer.charge(member)):
                trial.commit()
        if blocked:
            hosts = [each.place for each in squad.open_seats()]
            world.placer.park(lane, blocked, world.placer.need(member), [squad, *hosts])
        else:
            self._hand_over(member, seat, host)

    def forget(self, member: TrackedPod) -> None:
        """A member no longer covers its placeholder, which is charged in full again."""
        if (found := self._predecessors.pop(member, None)) is not None:
            seat, request = found
            del self._successors[seat]
            self._world.ledger.update(seat, replace(seat.spec, request=request))

    def note_gone(self, seat: TrackedPod) -> None:
        if (member := self._successors.pop(seat, None)) is not None:
            del self._predecessors[member]
            self._world.binder.resume(member)

    def _swap_in_place(self, member: TrackedPod, seat: TrackedPod) -> bool:
        world, host = self._world, seat.place
        world.effort += 1
        with world.ledger.trial() as trial:
            world.ledger.release(seat)
            if world.placer.barred(member) or not Fit(world.cluster, member.spec).allows(host):
                return False
            world.ledger.charge(member, host)
            trial.commit()
        self._hand_over(member, seat, host)
        return True

    def _hand_over(self, member: TrackedPod, seat: TrackedPod, host: Host) -> None:
        world, request = self._world, seat.spec.request
        assert member.squad is not None
        member.squad.replaced += 1
        world.line.remove(member)
        message = f"It takes the room that was held for task group {member.submission.task_group}"
        world.outbox.post(
            PostEvent(member.spec, "GangScheduling", message, action="TaskGroupMatch")
        )
        world.progress.move(member, HELD, f"it replaces placeholder {seat.spec.name}")
        if seat.virtual:
            world.intake.drop(seat, f"{member.spec.name} replaced it")
            world.binder.start(member)
            return
        remainder = excess(request, member.spec.request) if member.host is host else request
        seat.spec = replace(seat.spec, request=remainder)
        world.ledger.charge(seat, host, room_only=True)
        self._successors[seat] = member
        self._predecessors[member] = (seat, request)
        world.intake.discard(seat, f"{member.spec.name} replaces it")


def _may_cover(seat: TrackedPod, member: TrackedPod) -> bool:
    """Spare a member that is larger than declared a trial at each of its gang's seats."""
    host, held = seat.place, seat.spec.request
    return all(host.free(name) + held.get(name, 0) >= n for name, n in member.spec.request.items())
