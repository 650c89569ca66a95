"""A gang's life.

1. It *gathers* until its members exist or stop arriving. Each absent one gets a seat.
2. It *waits* as one ticket in the line. `collecting.py` finds room for all of it at once.
3. It *starts*: a placeholder is created and bound for each seat, and only then are the
   members bound. So a bound member always proves that the gang had all its room, which is
   how a restart tells a running gang from a waiting one.
4. It *runs*: late members take their seats' room, and surplus ones are ordinary pods.

Events only record facts and mark the gang. `_reconcile` then derives what to do from those
facts alone, the same way after a restart as before it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from corral.engine.actions import PostEvent
from corral.engine.applications import AppState
from corral.engine.gangs.collecting import Collecting
from corral.engine.gangs.gang import Gang, Phase
from corral.engine.gangs.placeholders import Placeholders
from corral.engine.gangs.pod_groups import PodGroups
from corral.engine.gangs.replacement import Replacement
from corral.engine.pods import BINDING, BOUND, HELD, PLACED, WAITING, TrackedPod
from corral.engine.queues.queue import Queue
from corral.engine.statuses import SKIPPED
from corral.model.gangs import MAX_MEMBERS
from corral.model.pods import Condition, Pod
from corral.model.quantity import format_amount
from corral.model.resources import Totals, add

if TYPE_CHECKING:
    from corral.engine.world import World

GATHER_WINDOW = 1.0
TIMEOUT_REASON = "ResourceReservationTimeout"
TIMEOUT_MESSAGE = "Scheduling has timed out due to insufficient resources"


class Gangs:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._marked: dict[Gang, None] = {}
        self.collecting = Collecting(world)
        self.placeholders = Placeholders(world)
        self.replacement = Replacement(world)
        self.pod_groups = PodGroups(world)

    @property
    def busy(self) -> bool:
        return bool(self._marked)

    def refusal(self, pod: TrackedPod, queue: Queue) -> str:
        """Say why the gang that a pod declares can never run in a queue, if that is so."""
        spec = pod.submission.gang
        if spec is None or not self._world.options.gangs:
            return ""
        if (size := sum(group.min_member for group in spec.groups)) > MAX_MEMBERS:
            return f"its gang has {size} members, and the limit is {MAX_MEMBERS}"
        need: Totals = {}
        for group in spec.groups:
            add(need, group.request, group.min_member)
        for each in queue.lineage:
            for resource, most in each.max.items():
                if need.get(resource, 0) > most:
                    return (
                        f"its gang needs {resource} {format_amount(resource, need[resource])}, "
                        f"but the maximum of {each.title} is {format_amount(resource, most)}"
                    )
        return ""

    def join(self, pod: TrackedPod) -> bool:
        """Add a pod that has just joined its application to its gang, if it has one."""
        if not self._world.options.gangs or pod.spec.deleted_at is not None:
            return False
        if (gang := self._gang_for(pod)) is None:
            return False
        if not pod.placeholder:
            self._add_member(gang, pod)
        elif gang.phase is not Phase.GATHERING:
            return False  # `Placeholders.adopt` takes it from here.
        if gang.phase is Phase.GATHERING:
            # Creation times are whole seconds. A pod that is long there is not part of a burst.
            arrival = min(self._world.now, pod.spec.created + 1)
            gang.gather_until = max(gang.gather_until, arrival + GATHER_WINDOW)
        self.mark(gang)
        return pod.squad is not None

    def leave(self, pod: TrackedPod) -> None:
        """A pod leaves once it is being deleted, so that a job that restarts is a new gang."""
        squad = pod.squad
        if squad is None:
            return
        pod.squad = None
        if pod.placeholder:
            del squad.seats[pod.spec.name]
            self.placeholders.note_departure(pod)
        else:
            del squad.members[pod]
            squad.placed -= pod.state in PLACED
            if pod is squad.gang.originator:
                squad.gang.originator = None
        self._world.cluster.signals.fire(squad)
        self.mark(squad.gang)

    def holds_back(self, pod: TrackedPod) -> bool:
        """Whether a waiting pod stays out of the line. If not, it may become urgent."""
        assert pod.squad is not None
        if pod.squad.gang.phase is not Phase.RUNNING:
            self.mark(pod.squad.gang)
            return True
        if pod.virtual:
            self._world.intake.drop(pod, "its room was lost")
            return True
        pod.urgent = pod.squad.is_owed
        return False

    def note_change(self, pod: TrackedPod) -> None:
        """A member or a seat was bound, or lost its room."""
        assert pod.squad is not None
        gang = pod.squad.gang
        if pod.placeholder and pod.state is BOUND:
            message = f"Placeholder {pod.spec.name} is bound to node {pod.bound_to}"
            self.announce(gang, "PlaceholderAllocated", message)
            gang.unready.discard(pod)
            if gang.phase is Phase.STARTING and gang.unready:
                return
        if gang.phase is not Phase.RUNNING or pod.squad.seats:
            self.mark(gang)

    def note_success(self, spec: Pod, pod: TrackedPod | None) -> None:
        """A member that has finished still counts towards the minimum."""
        if pod is not None and pod.squad is not None and not pod.placeholder:
            pod.squad.finished += 1
        self.pod_groups.note_success(spec)

    def note_removal(self, uid: str) -> None:
        self.pod_groups.note_removal(uid)
        self.placeholders.note_removal(uid)

    def mark(self, gang: Gang) -> None:
        gang.changed()
        self._marked[gang] = None

    @contextmanager
    def unmarked(self, gang: Gang) -> Iterator[None]:
        """Make a change that needs no `_reconcile`, which takes time for each of a gang's pods."""
        was_marked = gang in self._marked
        yield
        if not was_marked:
            self._marked.pop(gang, None)

    def settle(self) -> None:
        while self._marked:
            gang = next(iter(self._marked))
            self._reconcile(gang)
            del self._marked[gang]

    def start(self, gang: Gang) -> None:
        """Move on with a gang that has just found room for all that it lacked."""
        self.collecting.leave_line(gang)
        gang.phase = Phase.STARTING
        self.start_timer(gang)
        self.mark(gang)

    def start_timer(self, gang: Gang) -> None:
        if not gang.timer_started:
            gang.timer_started = True
            when = self._world.now + gang.timeout
            self._world.timers.set((gang, "timeout"), when, lambda: self._time_out(gang))

    def stop_timer(self, gang: Gang) -> None:
        gang.timer_started = False
        self._world.timers.cancel((gang, "timeout"))

    def announce(self, gang: Gang, action: str, message: str, *, warning: bool = False) -> None:
        if gang.originator is not None:
            event = PostEvent(gang.originator.spec, "GangScheduling", message, warning, action)
            self._world.outbox.post(event)

    def disband(self, gang: Gang, cause: str) -> None:
        """End a gang that has no members left."""
        world = self._world
        self.collecting.leave_line(gang)
        self.collecting.end_turn(gang)
        gang.phase = Phase.ENDED
        self.stop_timer(gang)
        world.timers.cancel(gang)
        world.timers.cancel((gang, "rest"))
        world.timers.cancel((gang, "pause"))
        if gang.app.gang is gang:
            gang.app.gang = None
        self.pod_groups.forget(gang)
        self.placeholders.release_all(gang, cause)

    def _gang_for(self, pod: TrackedPod) -> Gang | None:
        app, submission = pod.owner.app, pod.submission
        if submission.pod_group and not (submission.gang or submission.task_group):
            gang = self.pod_groups.gang_for(pod)
            if gang.phase is Phase.RUNNING and not gang.others.members:
                self.disband(gang, "its PodGroup is in use again")
            return self.pod_groups.gang_for(pod)
        old = app.gang
        if old and submission.gang and not pod.placeholder and self._is_new_run(old, pod):
            self.disband(old, "its application's ID is in use again")
        if app.gang is None and submission.gang and not self._is_too_large(pod):
            app.gang = Gang(f"the gang of application {app.id}", pod, submission.gang)
            for other in list(app.pods):
                is_free = other.squad is None and other.spec.deleted_at is None
                if other is not pod and is_free and not other.placeholder:
                    self._add_member(app.gang, other)
        return app.gang

    def _is_new_run(self, gang: Gang, pod: TrackedPod) -> bool:
        """Placeholders go with their owner, so a new run cannot take over an old run's gang."""
        if gang.phase is not Phase.RUNNING or any(each.members for each in gang.all_squads):
            return False
        squad = gang.squads.get(pod.submission.task_group)
        is_next_stage = squad and squad.seats and not (squad.finished or squad.replaced)
        return not (is_next_stage and pod.submission.gang == gang.spec)

    def _is_too_large(self, pod: TrackedPod) -> bool:
        assert pod.submission.gang is not None
        return sum(group.min_member for group in pod.submission.gang.groups) > MAX_MEMBERS

    def _add_member(self, gang: Gang, pod: TrackedPod) -> None:
        squad = gang.squads.get(pod.submission.task_group, gang.others)
        if squad is gang.others and gang.spec and pod.submission.application is None:
            return  # It shares only a namespace with the gang.
        pod.squad = squad
        squad.members[pod] = None
        if pod.state is WAITING and gang.phase is not Phase.RUNNING:
            self._world.binder.withdraw(pod)
        elif pod.story and pod.state is not WAITING:
            squad.placed += 1

    def _reconcile(self, gang: Gang) -> None:
        if gang.phase is Phase.ENDED:
            return
        if not any(squad.members for squad in gang.all_squads):
            self._wind_down(gang)
            return
        if gang.phase is Phase.RUNNING:
            self.placeholders.trim(gang)
            return
        members = gang.members()
        if gang.originator is None:
            gang.originator = self._find_originator(gang, members)
        if any(pod.state in (BINDING, BOUND) for pod in members):
            self._resume(gang)
        elif not self._gathers(gang):
            if gang.phase is Phase.STARTING:
                self._release_lost_room(gang)
            self.placeholders.provide(gang)
            if gang.phase is Phase.STARTING and not gang.lacking():
                if self.placeholders.bind_all(gang):
                    self._run(gang)
            else:
                gang.phase = Phase.WAITING
                self.collecting.join_line(gang)

    def _release_lost_room(self, gang: Gang) -> None:
        """A node can change, or get others' pods, while placeholders are being made."""
        world = self._world
        for pod in (*gang.held(), *(seat for seat in gang.seats() if seat.state is BOUND)):
            if pod.leaving or not world.binder.still_fits(pod):
                give_up = world.binder.requeue if pod.state is HELD else world.intake.discard
                give_up(pod, f"node {pod.place.name} no longer suits it")

    def _find_originator(self, gang: Gang, members: list[TrackedPod]) -> TrackedPod:
        owners = {seat.submission.owner_pod for seat in gang.seats()}
        return min(
            members, key=lambda pod: (pod.spec.uid not in owners, pod.spec.created, pod.serial)
        )

    def _gathers(self, gang: Gang) -> bool:
        """Whether the gang must still wait for members to be created."""
        world = self._world
        if gang.pod_group:
            if absence := self.pod_groups.absence(gang):
                self.collecting.step_back(gang)
                self.collecting.leave_line(gang)
                gang.phase = Phase.GATHERING
                self._explain_later(gang, absence)
            return bool(absence)
        is_whole = all(len(squad.members) >= squad.minimum for squad in gang.squads.values())
        if gang.phase is not Phase.GATHERING or is_whole or world.now >= gang.gather_until:
            return False
        if world.options.always_placeholders or gang.seats():  # An earlier scheduler has gathered.
            return False
        world.timers.set(gang, gang.gather_until, lambda: self.mark(gang))
        return True

    def _explain_later(self, gang: Gang, message: str) -> None:
        def explain() -> None:
            if gang.phase is Phase.GATHERING:
                for pod in gang.members():
                    self._world.statuses.tell(pod, Condition(SKIPPED, message))

        gang.complaint = message
        self._world.timers.set(gang, self._world.now + GATHER_WINDOW, explain)

    def _wind_down(self, gang: Gang) -> None:
        """Decide about a gang that has only placeholders, or nothing."""
        world = self._world
        if gang.phase is Phase.GATHERING and gang.spec and world.now < gang.gather_until:
            world.timers.set(gang, gang.gather_until, lambda: self.mark(gang))
        elif not (gang.phase is Phase.RUNNING and any(each.finished for each in gang.all_squads)):
            self.disband(gang, "its gang has no members")
        elif not gang.seats():
            self.disband(gang, "its gang has finished")
        # Otherwise a later stage of the job may still come for its seats.

    def _resume(self, gang: Gang) -> None:
        """Take up a gang that has started already. It reserves nothing more, and cannot fail."""
        self.collecting.release_holds(gang)
        self.collecting.leave_line(gang)
        for squad in gang.all_squads:
            if gang.pod_group:
                self.pod_groups.absence(gang)
            waiting = sum(pod.state is WAITING for pod in squad.members)
            squad.owed = max(0, min(-squad.surplus, waiting))
        for seat in gang.seats():
            if seat.virtual:
                self._world.intake.drop(seat, "its gang is running")
        if gang.seats():
            self.start_timer(gang)
        self._run(gang)

    def _run(self, gang: Gang) -> None:
        world = self._world
        had_seats = gang.phase is Phase.STARTING and gang.seats()
        gang.phase = Phase.RUNNING
        gang.unready.clear()
        self.collecting.end_turn(gang)
        world.timers.cancel(gang)
        self.placeholders.trim(gang)
        if had_seats:
            self.announce(gang, "GangReservationComplete", f"{gang.title} has all its room")
        for pod in (*gang.members(), *gang.seats()):
            if pod.state is HELD and not pod.placeholder:
                world.binder.start(pod)
            elif pod.state is WAITING:
                world.binder.enqueue(pod)
            elif pod.virtual:  # From now on it can be preempted, as its placeholder could.
                pod.bound_to = pod.place.name
                world.ledger.touch(pod)
        world.effort += len(gang.members()) // 4

    def _time_out(self, gang: Gang) -> None:
        world, app = self._world, gang.app
        plan = gang.ticket.plan if gang.ticket else None
        if plan and any(victim.spec.deleted_at for victim in plan.victims):
            self.stop_timer(gang)  # Or they would have been evicted for nothing.
            return
        if seats := sum(not seat.virtual for seat in gang.seats()):
            message = f"{gang.title} releases the placeholders that were not used in time: {seats}"
            self.announce(gang, "PlaceholderTimeOut", message, warning=True)
        if gang.phase is Phase.RUNNING:
            self.placeholders.release_all(gang, "it was not used in time")
            return
        self.collecting.step_back(gang)
        if gang.spec is None:
            self.collecting.go_to_the_back(gang)  # A PodGroup is never started in part.
            return
        self.collecting.leave_line(gang)
        self.placeholders.release_all(gang, "its gang timed out")
        message = f"{gang.title} did not get its room within {gang.timeout:g}s"
        self.announce(gang, "GangSchedulingFailed", message, warning=True)
        is_whole_app = app.state is AppState.ACCEPTED and app.real_pods == len(gang.members())
        if is_whole_app:
            state = AppState.FAILING if gang.spec.hard else AppState.RESUMING
            world.progress.move_app(app, state, TIMEOUT_REASON)
        if gang.spec.hard:
            members = gang.members()
            self.disband(gang, TIMEOUT_REASON)
            for pod in members:
                world.intake.fail(pod, TIMEOUT_REASON, TIMEOUT_MESSAGE)
            return
        if is_whole_app:
            world.progress.move_app(app, AppState.ACCEPTED)
        for squad in gang.squads.values():
            squad.minimum = 0
        self._run(gang)
