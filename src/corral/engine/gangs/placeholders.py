"""Seats for a gang's absent members, and the placeholder pods that make them visible.

A seat's name depends only on its gang's originator, its group and its number. However often
a creation is repeated, and by however many runs of the scheduler, it yields one pod.
"""

import re
from collections.abc import Iterator
from functools import partial
from hashlib import blake2s
from itertools import count, islice
from typing import TYPE_CHECKING

from msgspec.structs import replace

from corral.engine.actions import CreatePlaceholder, DeletePod
from corral.engine.events import Outcome, WriteFinished
from corral.engine.filters.fit import Fit
from corral.engine.gangs.gang import Gang, Phase, Squad
from corral.engine.ledger import takes_the_same_place
from corral.engine.outbox import Errand
from corral.engine.pods import BINDING, BOUND, GONE, HELD, WAITING, TrackedPod
from corral.engine.timers import back_off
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
        self._sweeps: dict[str, Errand] = {}
        """By uid: the deletions of placeholders that have ended, and so are no longer tracked."""
        self._spent: dict[str, str] = {}
        """By uid: the names of placeholders that have lost their seat but still exist."""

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
        if seat is not None and pod.state is WAITING and takes_the_same_place(seat.spec, pod.spec):
            with world.gangs.unmarked(squad.gang):
                is_as_before = self._seat(pod, squad, seat)
            if is_as_before:
                return
        else:
            self._seat(pod, squad, seat)
        world.gangs.mark(squad.gang)

    def note_departure(self, seat: TrackedPod) -> None:
        self._refused.discard(seat)
        self._world.outbox.cancel(self._creations.pop(seat, None))
        self._world.timers.cancel((self, seat))
        if not seat.virtual and seat.state is not GONE:
            self._spent[seat.spec.uid] = seat.spec.name

    def note_end(self, spec: Pod, pod: TrackedPod | None) -> None:
        """Delete a placeholder that a kubelet has refused or evicted."""
        if pod is not None and pod.squad is not None:
            pod.squad.failed_placeholders += 1
        if spec.uid not in self._sweeps and spec.deleted_at is None:
            self._spent[spec.uid] = spec.name
            self._sweep(spec, 1)

    def note_removal(self, uid: str) -> None:
        self._spent.pop(uid, None)
        if (errand := self._sweeps.pop(uid, None)) is not None:
            self._world.outbox.cancel(errand)
            self._world.timers.cancel((self, uid))

    def provide(self, gang: Gang) -> None:
        """Make a gang that has not started have one seat for each absent member."""
        always = self._world.options.always_placeholders
        for squad in gang.squads.values():
            present = squad.placed if always else len(squad.members)
            self._retire(squad, max(0, squad.minimum - squad.finished - present), keep_bound=True)
            absent = squad.minimum - squad.finished - present - len(squad.seats)
            for name in islice(self._free_names(squad), max(0, absent)):
                self._add_seat(squad, name)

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
        gang.unready.clear()
        for seat in gang.seats():
            if seat.virtual:
                self._create(seat, urgent=True)
            elif seat.state is HELD:
                self._world.binder.start(seat)
            if not (seat.state is BOUND or seat in self._refused):
                gang.unready.add(seat)
        return not gang.unready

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
        gang = squad.gang
        if not any(each in self._refused for each in squad.seats.values()):
            note = f"{gang.title} holds room without a placeholder: {message}"
            world.gangs.announce(gang, "PlaceholderCreateFailed", note, warning=True)
        self._refused.add(seat)
        gang.unready.discard(seat)
        if gang.phase is Phase.STARTING and not gang.unready:
            world.gangs.mark(gang)

    def _seat(self, pod: TrackedPod, squad: Squad, virtual: TrackedPod | None) -> bool:
        """Put a placeholder in place of a virtual seat. Return whether it kept that one's room."""
        world, gang = self._world, squad.gang
        had_room = virtual is not None and virtual.host is not None
        host = virtual.host if virtual and virtual.state is HELD else None
        if virtual is not None:
            world.intake.drop(virtual, "its placeholder exists")
            gang.unready.discard(virtual)
        pod.squad, squad.seats[pod.spec.name] = squad, pod
        if pod.state is not WAITING:
            return False
        if gang.condition is not None:
            world.statuses.tell(pod, gang.condition)
        # A webhook may have changed the pod, so it is judged anew.
        if not host or world.placer.barred(pod) or not Fit(world.cluster, pod.spec).allows(host):
            world.binder.enqueue(pod)
            return not had_room
        world.ledger.charge(pod, host)
        world.progress.move(pod, HELD, host.name)
        if gang.phase is Phase.STARTING:
            gang.unready.add(pod)
        if gang.phase in (Phase.STARTING, Phase.RUNNING):
            world.binder.start(pod)
        return True

    def _sweep(self, spec: Pod, attempt: int) -> None:
        world = self._world

        def finish(reply: WriteFinished) -> None:
            if reply.outcome is Outcome.REFUSED:
                when = world.now + back_off(attempt, first=1, most=120)
                world.timers.set((self, spec.uid), when, partial(self._sweep, spec, attempt + 1))

        self._sweeps[spec.uid] = world.outbox.send(DeletePod(world.outbox.next_id(), spec), finish)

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

    def _free_names(self, squad: Squad) -> Iterator[str]:
        gang, group, lead = squad.gang, squad.group, squad.gang.originator
        assert group is not None
        assert lead is not None
        spent = set(self._spent.values())
        for number in count():
            name = placeholder_name(gang.app.id, group.name, lead.spec.uid, number)
            if name not in squad.seats and name not in spent:
                yield name

    def _add_seat(self, squad: Squad, name: str) -> None:
        gang, group, lead = squad.gang, squad.group, squad.gang.originator
        assert group is not None
        assert lead is not None
        app = gang.app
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
        world, squad = self._world, seat.squad
        if not seat.virtual or seat in self._refused or (self, seat) in world.timers:
            return
        if squad is None or (lead := squad.gang.originator) is None:
            return
        if squad.failed_placeholders > squad.minimum:
            self.note_refusal(seat, "its placeholders keep failing on their nodes")
        elif (errand := self._creations.get(seat)) is None:
            if not (gang := squad.gang).has_created:
                gang.has_created = True
                message = f"{gang.title} is creating placeholders for its absent members"
                world.gangs.announce(gang, "CreatingPlaceholders", message)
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
