"""A gang's life. For as long as its run lasts, it has its minimum or a request for what it lacks.

1. It *gathers* until its members exist or stop arriving. Each absent one gets a placeholder.
2. It *waits* as one request in the line.
3. It *starts*: its placeholders are bound and its claims prepared, and only then are the members
   bound. So a bound member proves that the gang had all its room, which is how a restart tells a
   running gang from a waiting one.
4. It *runs*: late members take their placeholders' room, and surplus ones are ordinary pods. If
   it loses members, their replacements have first claim on room.

Events only record facts and mark the gang. `_review` then derives what to do from those facts
alone, the same way after a restart as before it.
"""

from dataclasses import dataclass

from corral.engine.execute.binder import Binder, announce
from corral.engine.execute.claim_writes import BIND_TIMEOUT
from corral.engine.execute.disposal import Disposal
from corral.engine.execute.placeholders import Placeholders
from corral.engine.execute.statuses import SKIPPED
from corral.engine.explain.conditions import gang_obstacle
from corral.engine.plan.outcomes import Blocked
from corral.engine.reasons import MembersAbsent, Reason, Stopped
from corral.engine.state.applications import AppState
from corral.engine.state.gangs import Gang, GangRequest, Phase, Roster
from corral.engine.state.holds import SOFT
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.pods import BINDING, BOUND, HELD, WAITING, TrackedPod
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Due, Timers
from corral.engine.step.gang_requests import GangRequests
from corral.engine.step.pod_groups import PodGroups
from corral.engine.step.runs import Runs
from corral.engine.step.turns import Turns
from corral.engine.step.vacancies import Vacancies
from corral.model.gangs import TIMEOUT_MESSAGE, TIMEOUT_REASON
from corral.model.pods import Condition

GATHER_WINDOW = 1.0
REVIEWS_PER_STEP = 200


@dataclass(eq=False)
class Gangs:
    lifecycle: Lifecycle
    roster: Roster
    settings: Settings
    timers: Timers
    binder: Binder
    disposal: Disposal
    placeholders: Placeholders
    pod_groups: PodGroups
    runs: Runs
    requests: GangRequests
    turns: Turns
    vacancies: Vacancies

    @property
    def busy(self) -> bool:
        return bool(self.roster.changed or self.roster.departed or self.binder.failed_placeholders)

    def settle(self) -> bool:
        """Review the gangs that have changed. False means that some are left for the next step."""
        if not self.busy:
            return True
        changed = self.roster.changed
        for _ in range(REVIEWS_PER_STEP):
            if not self.busy:
                break
            self.placeholders.settle()
            if changed:
                self._review(gang := next(iter(changed)))
                del changed[gang]
        return not self.busy

    def barred(self, gang: Gang) -> Blocked | None:
        return self.pod_groups.barred(gang)

    def start(self, request: GangRequest) -> None:
        """Move on with a gang whose request has just been charged."""
        gang = request.gang
        for batch in request.batches:
            for pod in batch:
                self.lifecycle.move(pod, HELD, pod.place.name)
        self.requests.withdraw(gang)
        gang.phase = Phase.STARTING
        if (
            gang.written_timeout is None
            and (gang.deadline or 0) < self.timers.now + gang.timeout / 2
        ):
            self.turns.stop_clock(
                gang
            )  # Its hold has used the default up. Its members need time too.
        if not gang.has_run:
            self.turns.start_clock(gang)
        self.roster.mark(gang)

    def disband(self, gang: Gang, cause: str) -> None:
        """End a gang that has no members left, or whose members are about to be failed."""
        self.requests.withdraw(gang)
        gang.phase = Phase.ENDED
        self.turns.stop_clock(gang)
        self.timers.cancel(Due.GANG_REVIEWED, gang)
        if gang.app.gang is gang:
            gang.app.gang = None
        self.pod_groups.forget(gang)
        self.placeholders.release_all(gang, cause)
        if gang.spec is not None:
            gang.app.past_task_groups = gang.tallies()
        self.vacancies.trim(gang, keep=False)

    def time_out(self, gang: Gang) -> None:
        hold = gang.request.hold if gang.request else None
        if hold is not None and hold.strength is not SOFT:
            victims = self.binder.evictions.of_hold[hold].victims
            if gang.written_timeout is None or any(each.spec.deleted_at for each in victims):
                self.turns.stop_clock(gang)  # Or they would have been evicted for nothing.
                return
        elif hold is not None and gang.written_timeout is None:
            self.turns.review(hold)
            if hold.owner.hold is hold and hold.is_on_course(self.timers.now):
                self.timers.set(Due.GANG_TIMES_OUT, gang, hold.on_course_until)
                return
        # A gang has its room while drivers attach its devices, which may well outlast its timeout.
        now, latest = self.timers.now, (gang.deadline or 0) + BIND_TIMEOUT
        if now < latest and any(map(self.binder.claims.awaited, gang.unready)):
            self.timers.set(Due.GANG_TIMES_OUT, gang, min(now + max(gang.timeout, 1), latest))
            return
        outbox = self.binder.outbox
        if unused := sum(not each.virtual for each in gang.placeholders()):
            message = f"{gang.title} releases the placeholders that were not used in time: {unused}"
            announce(outbox, gang, "PlaceholderTimeOut", message, warning=True)
        if gang.has_run:
            self.placeholders.release_all(gang, "it was not used in time")
        elif gang.returns_together:  # It is never started in part.
            self.turns.stop_clock(gang)
            self.turns.rest(gang, gang.timeout)
        else:
            self._give_up(gang)

    def _give_up(self, gang: Gang) -> None:
        """Fail a Hard gang. A Soft one goes on as ordinary pods."""
        app, is_hard = gang.app, gang.spec is not None and gang.spec.hard
        self.turns.step_back(gang)
        self.requests.withdraw(gang)
        self.placeholders.release_all(gang, "its gang timed out")
        message = f"{gang.title} did not get its room within {gang.timeout:g}s"
        announce(self.binder.outbox, gang, "GangSchedulingFailed", message, warning=True)
        members = gang.members()
        is_whole_app = app.state is AppState.ACCEPTED and app.real_pods == len(members)
        if is_whole_app:
            state = AppState.FAILING if is_hard else AppState.RESUMING
            self.lifecycle.move_app(app, state, TIMEOUT_REASON)
        if is_hard:
            self.disband(gang, TIMEOUT_REASON)
            for pod in members:
                self.disposal.fail(pod, TIMEOUT_REASON, TIMEOUT_MESSAGE)
            return
        if is_whole_app:
            self.lifecycle.move_app(app, AppState.ACCEPTED)
        for role in gang.roles.values():
            role.minimum = 0
        self._run(gang)

    def _review(self, gang: Gang) -> None:
        if gang.phase is Phase.ENDED:
            return
        self.pod_groups.update(gang)
        if stop := self._stop(gang):
            self.turns.stop_clock(gang)
            self.vacancies.trim(gang, keep=False)
            for each in gang.placeholders():
                self.disposal.discard(each, "an operator has stopped its gang")
        if not any(role.members for role in gang.all_roles):
            self._wind_down(gang)
            return
        needs_request = gang.returns_together and (gang.is_short or gang.has_held_back)
        if gang.phase is Phase.RUNNING and not needs_request:
            self.placeholders.trim(gang)
            self.vacancies.trim(gang)
            self._keep_clock(gang)
            return
        members = gang.members()
        if gang.originator is None:
            gang.originator = _find_originator(gang, members)
        is_bound = any(pod.state in (BINDING, BOUND) for pod in members)
        is_found_running = is_bound and not gang.has_run
        gang.has_run |= is_bound
        self.runs.count(gang)
        self.requests.deal(gang)
        if is_found_running and not stop:
            self.vacancies.recover(gang)
        for message in self.pod_groups.declarations.ignored(gang.originator):
            self._warn(gang, message)
        if gang.phase is Phase.STARTING:
            self._release_lost_room(gang)
        is_short = gang.returns_together and (gang.is_short or self.requests.lacking(gang))
        if is_bound and gang.phase is not Phase.STARTING and not is_short:
            self._resume(gang)
        elif not self._gathers(gang, members, stop):
            self.placeholders.provide(gang)
            if gang.phase is Phase.STARTING and not self.requests.lacking(gang):
                self._prepare(gang)
            else:
                gang.phase = Phase.WAITING
                self.requests.submit(gang)
                self.vacancies.trim(gang, keep=False)

    def _stop(self, gang: Gang) -> Stopped | None:
        if not self.lifecycle.tree.controls.in_force:
            return None
        return Stopped(control) if (control := gang.stop) else None

    def _gathers(self, gang: Gang, members: list[TrackedPod], stop: Stopped | None) -> bool:
        """Whether the gang stays out of the line: it is stopped, or lacks a ready member."""
        now = self.timers.now
        absence = stop or self.pod_groups.absence(gang, members)
        is_backing_off = any(
            pod.refusals and self.timers.is_set(Due.POD_RETRIED, pod) for pod in members
        )
        if absence or is_backing_off:
            # While it keeps a lost member's place, it keeps those of its late members too.
            if not any(role.vacancies for role in gang.all_roles) or gang.held():
                self.turns.step_back(gang)
            self.requests.withdraw(gang)
            self._hold_back(gang, members, absence)
            return True
        is_whole = gang.returns_together or all(
            len(role.members) >= role.minimum for role in gang.all_roles
        )
        if is_whole or now >= gang.gather_until or gang.has_run:
            return False
        if gang.phase is not Phase.GATHERING or gang.placeholders():  # It has gathered already.
            return False
        if self.settings.options.always_placeholders:
            return False
        self.timers.set(Due.GANG_REVIEWED, gang, gang.gather_until)
        return True

    def _hold_back(self, gang: Gang, members: list[TrackedPod], absence: Reason | None) -> None:
        """Members are told why only once the arrivals have stopped."""
        gang.phase, gang.obstacle = Phase.GATHERING, absence
        self.requests.call_in(members)
        if absence is None:
            return
        if self.timers.now < gang.gather_until:
            self.timers.set(Due.GANG_REVIEWED, gang, gang.gather_until)
            return
        condition = Condition(SKIPPED, f"{gang.title} {gang_obstacle(absence)}")
        for pod in members:
            if pod.state is WAITING:
                self.binder.statuses.tell(pod, condition)
                if not isinstance(absence, MembersAbsent | Stopped):
                    self._warn(gang, condition.message)

    def _warn(self, gang: Gang, message: str) -> None:
        if message not in gang.warnings:
            gang.warnings.add(message)
            announce(self.binder.outbox, gang, "GangMarkerIgnored", message, warning=True)

    def _keep_clock(self, gang: Gang) -> None:
        """Time a running gang's unused placeholders. Only those of task groups are a mere guess."""
        if gang.spec and any(role.placeholders for role in gang.roles.values()):
            self.turns.start_clock(gang)
        else:
            self.turns.stop_clock(gang)

    def _release_lost_room(self, gang: Gang) -> None:
        """A node can change, or get others' pods, while a gang starts."""
        for pod in (*gang.held(), *(it for it in gang.placeholders() if it.state is BOUND)):
            if pod.leaving or not self.binder.still_fits(pod):
                give_up = self.binder.requeue if pod.state is HELD else self.disposal.discard
                give_up(pod, f"node {pod.place.name} no longer suits it")

    def _prepare(self, gang: Gang) -> None:
        """Make all the writes that must land before any member is bound."""
        gang.unready.clear()
        self.placeholders.bind_all(gang)
        for pod in gang.members():
            if pod.state is HELD and self.binder.prepare(pod):
                gang.unready.add(pod)
        if not gang.unready:
            self._run(gang)

    def _wind_down(self, gang: Gang) -> None:
        """Decide about a gang that has only placeholders and vacancies, or nothing."""
        has_successes = any(role.succeeded or role.finished for role in gang.all_roles)
        if gang.phase is Phase.GATHERING and gang.spec and self.timers.now < gang.gather_until:
            self.timers.set(Due.GANG_REVIEWED, gang, gang.gather_until)
        elif not (gang.has_run and has_successes) or self.pod_groups.is_over(gang):
            self.disband(gang, "its gang has no members")
        elif not any(role.placeholders or role.vacancies for role in gang.all_roles) or (
            gang.declared and 0 < gang.declared.min_member <= gang.declared.finished
        ):
            self.disband(gang, "its gang has finished")
        else:  # A later stage of the job, or the retry of a member, may still come for the room.
            self.requests.withdraw(gang)
            if gang.placeholders():
                self.turns.start_clock(gang)

    def _resume(self, gang: Gang) -> None:
        """Take up a gang that has started already. It reserves nothing more, and cannot fail."""
        self.requests.withdraw(gang)
        for pod in gang.held():
            self.binder.requeue(pod, "its gang is running")
        for each in gang.placeholders():
            if each.virtual:
                self.disposal.drop(each, "its gang is running")
        self._run(gang)

    def _run(self, gang: Gang) -> None:
        had_placeholders = gang.phase is Phase.STARTING and gang.placeholders()
        gang.phase, gang.has_run, gang.has_held_back = Phase.RUNNING, True, False
        gang.unready.clear()
        self.timers.cancel(Due.GANG_REVIEWED, gang)
        self.requests.tying.follow_gang(gang)
        self.placeholders.trim(gang)
        self._keep_clock(gang)
        if had_placeholders:
            message = f"{gang.title} has all its room"
            announce(self.binder.outbox, gang, "GangReservationComplete", message)
        pods = (*gang.members(), *gang.placeholders())
        for pod in pods:
            if pod.state is HELD and not pod.placeholder:
                self.binder.start(pod)
            elif pod.state is WAITING and not self.timers.is_set(Due.POD_RETRIED, pod):
                self.binder.line.remove(pod)
                self.binder.enqueue(pod)
        self.vacancies.trim(gang)
        self.binder.ledger.effort += len(pods) // 4


def _find_originator(gang: Gang, members: list[TrackedPod]) -> TrackedPod:
    owners = {each.submission.owner_pod for each in gang.placeholders()}
    return min(members, key=lambda pod: (pod.spec.uid not in owners, pod.spec.created, pod.serial))
