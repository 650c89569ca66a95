"""Which gang a pod joins, and what its departure means to that gang."""

from dataclasses import dataclass

from corral.engine.execute.binder import Binder
from corral.engine.state.gangs import Gang, Phase, Roster
from corral.engine.state.pods import BOUND, SEATED, WAITING, TrackedPod
from corral.engine.state.queues.queue import Queue
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Timers
from corral.engine.step.gangs import GATHER_WINDOW, Gangs
from corral.model.limits import gang_excess
from corral.model.pods import Pod
from corral.model.quantity import format_amount
from corral.model.resources import Totals, add


@dataclass(eq=False)
class Membership:
    roster: Roster
    settings: Settings
    timers: Timers
    binder: Binder
    gangs: Gangs

    def refusal(self, pod: TrackedPod, queue: Queue) -> str:
        """Say why the gang that a pod declares can never run in a queue, if that is so."""
        spec = pod.submission.gang
        if spec is None or not self.settings.options.gangs:
            return ""
        if excess := gang_excess(spec):
            return f"its gang {excess}"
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
        if not self.settings.options.gangs or pod.spec.deleted_at is not None:
            return False
        if (gang := self._gang_for(pod)) is None:
            return False
        if not pod.placeholder:
            self._add_member(gang, pod)
        elif gang.phase is not Phase.GATHERING:
            return False  # `Placeholders.adopt` takes it from here.
        # Creation times are whole seconds. A pod that is long there is not part of a burst.
        arrival = min(self.timers.now, pod.spec.created + 1)
        gang.gather_until = max(gang.gather_until, arrival + GATHER_WINDOW)
        self.roster.mark(gang)
        return pod.role is not None

    def note_success(self, spec: Pod, pod: TrackedPod | None) -> None:
        runs, submission = self.gangs.runs, spec.submission
        if spec.deleted_at is not None:
            runs.note_removal(spec.uid)  # It may only have obeyed its SIGTERM.
            return
        if pod is not None and pod.role is not None:
            pod.role.succeeded[spec.uid] = None
            pod.role.finished += 1
        if submission and submission.task_group and submission.application:
            runs.note_success(
                (spec.namespace, None, submission.application), submission.task_group, spec
            )
        elif submission and submission.pod_group:
            runs.note_success(key := (spec.namespace, submission.pod_group), "", spec)
            if gang := self.gangs.pod_groups.gangs.get(key):
                self.roster.mark(gang)

    def leave(self, pod: TrackedPod, *, has_failed: bool = False) -> None:
        """Follow a pod that has failed or is being deleted. Its gang may keep its place."""
        role = pod.role
        if role is None or pod.state is not BOUND or not role.gang.has_run:
            self.roster.leave(pod)
            return
        gang, node = role.gang, pod.place.node
        is_ours = self.binder.evictions.is_victim(pod)
        is_lost = has_failed or is_ours or pod.spec.disrupted or node is None or node.cordoned
        # A member that its job let go, as Spark does with idle executors, leaves no claim.
        if not pod.placeholder and (is_lost or (gang.returns_together and gang.members()[1:])):
            self.gangs.vacancies.open(pod)
        self.roster.leave(pod)
        if pod.placeholder and is_lost and not is_ours and gang.phase is Phase.RUNNING:
            self.gangs.placeholders.substitute(role)
        elif not (is_lost or any(each.members for each in gang.all_roles)):
            self.gangs.vacancies.trim(gang, keep=False)  # The whole job has been deleted.

    def _gang_for(self, pod: TrackedPod) -> Gang | None:
        app, submission, pod_groups = pod.owner.app, pod.submission, self.gangs.pod_groups
        if submission.pod_group and not (submission.gang or submission.task_group):
            self._end_old_run(pod_groups.gang_for(pod), pod, "its PodGroup is in use again")
            return pod_groups.gang_for(pod)
        if app.gang and submission.gang and not pod.placeholder:
            self._end_old_run(app.gang, pod, "its application's ID is in use again")
        spec = submission.gang
        if app.gang is None and spec and not gang_excess(spec):
            app.gang = Gang(f"the gang of application {app.id}", pod, spec)
            for other in list(app.pods):
                is_free = other.role is None and other.spec.deleted_at is None
                if other is not pod and is_free and not other.placeholder:
                    self._add_member(app.gang, other)
        return app.gang

    def _end_old_run(self, gang: Gang, pod: TrackedPod, cause: str) -> None:
        """A gang without members goes on only for a later stage of its job, or a member's retry."""
        if not gang.has_run or any(each.members for each in gang.all_roles):
            return
        role = gang.roles.get(pod.submission.task_group, gang.others)
        is_same_job = pod.submission.gang == gang.spec
        if is_same_job and role.placeholders and not (role.finished or role.replaced):
            return
        is_retry = is_same_job and role.vacancies and pod.submission.controller in gang.controllers
        if is_retry and any(each.finished for each in gang.all_roles):
            gang.phase, gang.has_run = Phase.GATHERING, False  # Or it may be a whole new run.
            self.gangs.turns.stop_clock(gang)
        else:
            self.gangs.disband(gang, cause)

    def _add_member(self, gang: Gang, pod: TrackedPod) -> None:
        role = gang.roles.get(pod.submission.task_group, gang.others)
        if role is gang.others and gang.spec and pod.submission.application is None:
            return  # It shares only a namespace with the gang.
        is_in_line = pod in self.binder.line.cohort_of
        if is_in_line and gang.phase is not Phase.RUNNING:
            self.binder.withdraw(pod)
            self.binder.lifecycle.move(pod, WAITING, "it waits for its gang")
        pod.role = role
        role.members[pod] = None
        role.placed += bool(pod.story) and pod.state in SEATED
        gang.controllers.add(pod.submission.controller)
