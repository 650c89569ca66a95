"""Seats for a gang's absent members, and the placeholder pods that make them visible.

A seat's name depends only on its gang's originator, its group and its number. However often
a creation is repeated, and by however many runs of the scheduler, it yields one pod.
"""

import re
from functools import partial
from hashlib import blake2s
from typing import TYPE_CHECKING

from msgspec.structs import replace

from corral.engine.actions import CreatePlaceholder
from corral.engine.events import Outcome, WriteFinished
from corral.engine.filters.fit import Fit
from corral.engine.gangs.gang import Gang, Phase, Squad
from corral.engine.outbox import Errand
from corral.engine.pods import BINDING, BOUND, HELD, WAITING, TrackedPod
from corral.model.pods import Pod, Submission
from corral.model.values import FrozenMap

if TYPE_CHECKING:
    from corral.engine.world import World

SIGHTING_PATIENCE = 30.0
"""A created placeholder that the watch has not shown by then is created again."""


def placeholder_name(app_id: str, group: str, owner_uid: str, number: int) -> str:
    suffix = blake2s(f"{owner_uid}/{group}/{number}".encode(), digest_size=5).hexdigest()
    return re.sub(r"[^a-z0-9-]", "-", f"tg-{app_id[:28]}-{group[:20]}-{suffix}".lower())


class Placeholders:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._creations: dict[TrackedPod, Errand] = {}
        self._refused: set[TrackedPod] = set()
        """Virtual seats that the cluster would not take. They hold their room in the ledger."""

    def adopt(self, pod: TrackedPod) -> None:
        """Give a placeholder that the watch has shown its seat, or delete it as an orphan."""
        world, gang = self._world, pod.owner.app.gang
        squad = gang.squads.get(pod.submission.task_group) if gang else None
        if pod.spec.deleted_at is not None:
            return
        seat = squad.seats.get(pod.spec.name) if squad else None
        if squad is None or (seat is not None and not seat.virtual):
            world.intake.discard(pod, "no gang needs it")
            return
        host = seat.host if seat and seat.state is HELD else None
        if seat is not None:
            world.intake.drop(seat, "its placeholder exists")
        pod.squad, squad.seats[pod.spec.name] = squad, pod
        world.gangs.mark(squad.gang)
        if pod.state is not WAITING:
            return
        # A webhook may have changed the pod, so it is judged anew.
        if host and not world.placer.barred(pod) and Fit(world.cluster, pod.spec).allows(host):
            world.ledger.charge(pod, host)
            world.progress.move(pod, HELD, host.name)
            if squad.gang.phase is Phase.RUNNING:
                world.binder.start(pod)
        else:
            world.binder.enqueue(pod)

    def note_departure(self, seat: TrackedPod) -> None:
        self._refused.discard(seat)
        self._world.outbox.cancel(self._creations.pop(seat, None))
        self._world.timers.cancel((self, seat))

    def provide(self, gang: Gang) -> None:
        """Make a gang that has not started have one seat for each absent member."""
        always = self._world.options.always_placeholders
        for squad in gang.squads.values():
            present = squad.placed if always else len(squad.members)
            self._retire(squad, max(0, squad.minimum - squad.finished - present), keep_bound=True)
            number = 0
            for _ in range(squad.minimum - squad.finished - present - len(squad.seats)):
                number = self._add_seat(squad, number)

    def trim(self, gang: Gang) -> None:
        """Release the seats of a running gang that no member can still need."""
        for squad in gang.squads.values():
            self._retire(squad, max(0, -squad.surplus), keep_bound=False)
        if not any(squad.seats for squad in gang.squads.values()):
            self._world.gangs.stop_timer(gang)

    def release_all(self, gang: Gang, cause: str) -> None:
        for squad in gang.squads.values():
            squad.timed_out += len(squad.seats)
            for seat in list(squad.seats.values()):
                self._world.intake.discard(seat, cause)

    def show_need(self, gang: Gang) -> None:
        """Create unbound placeholders, so that an autoscaler sees all that the gang needs."""
        for seat in gang.seats():
            self._create(seat, urgent=False)

    def bind_all(self, gang: Gang) -> bool:
        """Create and bind a starting gang's placeholders. Return whether that is done."""
        is_done = True
        for seat in gang.seats():
            if seat.virtual:
                self._create(seat, urgent=True)
            elif seat.state is HELD:
                self._world.binder.start(seat)
            is_done &= seat.state is BOUND or seat in self._refused
        return is_done

    def note_refusal(self, seat: TrackedPod, message: str) -> None:
        """Keep a seat's room in the ledger alone, as its placeholder cannot be had."""
        world, squad = self._world, seat.squad
        if not seat.virtual:
            host = seat.place
            world.binder.withdraw(seat)
            world.progress.move(seat, WAITING, message)
            stand_in = squad and self._enrol(squad, replace(seat.spec, name=f"{seat.spec.name}*"))
            world.intake.discard(seat, message)
            if not stand_in:
                return
            seat = stand_in
            if host.node is not None:
                world.ledger.charge(seat, host)
                world.progress.move(seat, HELD, host.name)
        assert squad is not None
        if not any(each in self._refused for each in squad.seats.values()):
            note = f"{squad.gang.title} holds room without a placeholder: {message}"
            world.gangs.announce(squad.gang, "PlaceholderCreateFailed", note, warning=True)
        self._refused.add(seat)
        world.gangs.mark(squad.gang)

    def _retire(self, squad: Squad, wanted: int, *, keep_bound: bool) -> None:
        if len(squad.seats) <= wanted:
            return
        # Bound seats stay for members to replace, as long as the minimum has a use for them.
        bound = sum(seat.state in (BINDING, BOUND) for seat in squad.seats.values())
        if keep_bound:
            wanted = max(wanted, min(bound, -squad.surplus))
        by_worth = sorted(
            squad.seats.values(),
            key=lambda seat: (seat.state is BOUND, seat.host is not None, not seat.virtual),
            reverse=True,
        )
        for seat in by_worth[wanted:]:
            self._world.intake.discard(seat, "no member needs it")

    def _add_seat(self, squad: Squad, number: int) -> int:
        """Add the first free seat from `number` on, and return the number after it."""
        gang, group, lead = squad.gang, squad.group, squad.gang.originator
        assert group is not None
        assert lead is not None
        app = gang.app
        while (name := placeholder_name(app.id, group.name, lead.spec.uid, number)) in squad.seats:
            number += 1
        submission = Submission(
            application=app.id,
            queue=app.requested_queue,
            identity=lead.submission.identity,
            may_preempt=lead.submission.may_preempt,
            priority_class=lead.submission.priority_class,
            gang=gang.spec,
            task_group=group.name,
            placeholder=True,
            owner_pod=lead.spec.uid,
            pull_secrets=lead.submission.pull_secrets,
        )
        labels = {
            "yunikorn.apache.org/app-id": app.id,
            "yunikorn.apache.org/queue": submission.queue,
        }
        spec = Pod(
            uid="",
            namespace=app.namespace,
            name=name,
            request=group.request,
            created=lead.spec.created,
            labels=FrozenMap({**group.labels, **labels}),
            constraints=group.constraints,
            priority=lead.spec.priority,
            submission=submission,
        )
        self._enrol(squad, spec)
        return number + 1

    def _enrol(self, squad: Squad, spec: Pod) -> TrackedPod:
        world, lead = self._world, squad.gang.originator
        seat = world.track(replace(spec, uid=f"seat {spec.namespace}/{spec.name}"), virtual=True)
        seat.squad, squad.seats[spec.name] = squad, seat
        world.progress.enrol(
            seat, lead.owner if lead else next(iter(squad.gang.app.tenants.values()))
        )
        world.progress.move(seat, WAITING, squad.gang.title)
        squad.gang.changed()
        return seat

    def _create(self, seat: TrackedPod, *, urgent: bool) -> None:
        world = self._world
        lead = seat.squad.gang.originator if seat.squad else None
        if (
            not seat.virtual
            or lead is None
            or seat in self._refused
            or (self, seat) in world.timers
        ):
            return
        if (errand := self._creations.get(seat)) is None:
            write = CreatePlaceholder(world.outbox.next_id(), replace(seat.spec, uid=""), lead.spec)
            finish = partial(self._finish, seat)
            self._creations[seat] = world.outbox.send(write, finish, urgent=urgent)
        elif urgent:
            world.outbox.hurry(errand)

    def _finish(self, seat: TrackedPod, reply: WriteFinished) -> None:
        del self._creations[seat]
        if reply.outcome is Outcome.DONE:
            when = self._world.now + SIGHTING_PATIENCE
            self._world.timers.set((self, seat), when, partial(self._create, seat, urgent=True))
        else:
            self.note_refusal(seat, reply.message)
