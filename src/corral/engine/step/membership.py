"""Which gang a pod joins, and what its departure means to that gang."""

from dataclasses import dataclass

from corral.engine.actions import PostEvent
from corral.engine.execute.binder import Binder
from corral.engine.execute.statuses import SKIPPED
from corral.engine.explain.conditions import gang_obstacle
from corral.engine.state.declarations import Declarations
from corral.engine.state.gangs import Gang, Phase, Roster, run_of
from corral.engine.state.pods import BINDING, BOUND, WAITING, TrackedPod
from corral.engine.state.queues.queue import Queue
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Due, Timers
from corral.engine.step.gangs import GATHER_WINDOW, Gangs
from corral.model.dialects import LEADER, Dialect
from corral.model.dialects import Membership as Group
from corral.model.limits import gang_excess
from corral.model.pods import Condition, Pod
from corral.model.quantity import format_amount
from corral.model.resources import Totals, add


@dataclass(eq=False)
class Membership:
    roster: Roster
    settings: Settings
    timers: Timers
    binder: Binder
    declarations: Declarations
    gangs: Gangs

    def waits_for_group(self, pod: TrackedPod) -> bool:
        """Whether a new pod must wait to see an object that bears on its gang or its queue."""
        if not self._has_groups(pod) or pod.placeholder:
            return False
        declarations, now = self.declarations, self.timers.now
        declarations.file(pod, now)
        if pod.state is BOUND or (awaited := declarations.awaited(pod, now)) is None:
            return False
        if now < (until := declarations.pods[pod].patient_until):
            self.timers.set(Due.GROUP_ABSENT, pod, until)
            return True
        message = f"{awaited.title} {gang_obstacle(declarations.absence(awaited))}"
        self.binder.statuses.tell(pod, Condition(SKIPPED, message))
        self._warn(pod, message)
        return True

    def group_of(self, pod: TrackedPod, *, jobs_are_gangs: bool) -> Group | None:
        """Return the group that is a pod's gang, in a queue that has this property."""
        if not self._has_groups(pod):
            return None
        if pod.placeholder:
            return pod.submission.groups[0]
        return self.declarations.gang_of(pod, jobs_are_gangs=jobs_are_gangs)

    def gang_of(self, pod: TrackedPod) -> Gang | None:
        """Return the gang that a pod in an application would join, if that exists."""
        group = self._own_group(pod)
        return (
            self.gangs.pod_groups.find(pod.spec.namespace, group) if group else pod.owner.app.gang
        )

    def regroup(self, pod: TrackedPod) -> None:
        """Follow a change to what makes a pod a member: its marks, its owner or its queue."""
        if pod.placeholder or pod.spec.deleted_at is not None:
            return
        if self._has_groups(pod):
            self.declarations.file(pod, self.timers.now)
        old = pod.role.gang if pod.role else None
        if self._own_group(pod) is None:
            if old is None or old.membership is None:
                return
        elif old is not None and old is self.gang_of(pod):
            self.roster.mark(old)  # An owner may have changed the topology that it asks for.
            return
        if is_unbound := pod.state not in (BINDING, BOUND):
            self.binder.withdraw(pod)
            self.binder.lifecycle.move(pod, WAITING, "its gang has changed")
        self.roster.leave(pod)
        pod.claim, pod.urgent = None, False
        self.join(pod)
        self.gangs.requests.tying.follow(pod)
        self.binder.ledger.touch(pod)
        if is_unbound:
            self.binder.enqueue(pod)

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
        is_plain = not pod.submission.groups or self.declarations.is_plain(pod)
        if is_plain and pod.owner.app.gang is None and pod.submission.gang is None:
            return False
        if (gang := self._gang_for(pod)) is None:
            if pod.state is not BOUND:
                for message in self.declarations.ignored(pod):  # Such as a misspelt "true".
                    self._warn(pod, message)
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
            pod.role.gang.role_for(pod).succeeded[spec.uid] = None
            pod.role.finished += 1
        if submission and submission.task_group and submission.application:
            runs.note_success((spec.namespace, submission.application), submission.task_group, spec)
        for group in submission.groups if submission else ():
            runs.note_success(run_of(spec.namespace, group), group.role, spec)
            if gang := self.gangs.pod_groups.find(spec.namespace, group):
                self.roster.mark(gang)

    def leave(self, pod: TrackedPod, *, has_failed: bool = False) -> None:
        """Follow a pod that has failed or is being deleted. Its gang may keep its place."""
        role = pod.role
        if self.binder.cluster.ties:
            self.binder.cluster.tie(pod, None)
        if role is None or pod.state is not BOUND or not role.gang.has_run:
            self.roster.leave(pod)
            return
        gang, node = role.gang, pod.place.node
        is_ours = self.binder.evictions.is_victim(pod)
        is_lost = has_failed or is_ours or pod.spec.disrupted or node is None or node.cordoned
        # A member that its job let go, as Spark does with idle executors, leaves no claim.
        if gang.returns_together:
            role.has_lost_member |= not pod.placeholder
            has_others = sum(len(each.members) for each in gang.all_roles) > 1
            if (is_lost or has_others) and not self.gangs.pod_groups.is_over(gang):
                self.gangs.vacancies.open(pod)
        elif is_lost and not pod.placeholder:
            self.gangs.vacancies.open(pod)
        self.roster.leave(pod)
        if (
            pod.placeholder
            and gang.spec
            and is_lost
            and not is_ours
            and gang.phase is Phase.RUNNING
        ):
            self.gangs.placeholders.substitute(role)
        elif not (is_lost or any(each.members for each in gang.all_roles)):
            self.gangs.vacancies.trim(gang, keep=False)  # The whole job has been deleted.

    def _warn(self, pod: TrackedPod, message: str) -> None:
        event = PostEvent(pod.spec, "GangScheduling", message, True, "GangMarkerIgnored")
        self.binder.outbox.post(event)

    def _has_groups(self, pod: TrackedPod) -> bool:
        """Task groups take precedence over every other dialect."""
        asked = pod.submission
        return bool(asked.groups and self.settings.options.gangs) and not (
            asked.gang or asked.task_group
        )

    def _own_group(self, pod: TrackedPod) -> Group | None:
        return self.group_of(pod, jobs_are_gangs=pod.owner.app.queue.properties.jobs_are_gangs)

    def _gang_for(self, pod: TrackedPod) -> Gang | None:
        app, submission, pod_groups = pod.owner.app, pod.submission, self.gangs.pod_groups
        if submission.groups and (group := self._own_group(pod)):
            gang = pod_groups.find(app.namespace, group)
            if pod.placeholder:
                return gang
            if gang is not None and group.dialect is Dialect.LEADER_WORKER_SET:
                self._end_old_leadership(gang, pod)
            if gang is not None and gang.phase is not Phase.ENDED:
                self._end_old_run(gang, pod, "its group is in use again")
            return pod_groups.gang_for(pod, group)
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

    def _end_old_leadership(self, gang: Gang, pod: TrackedPod) -> None:
        """Workers that were running before their leader was created are about to be deleted."""
        if gang.part_of(pod).role != LEADER:
            return
        old = [
            it for it in gang.members() if it.state is BOUND and it.spec.created < pod.spec.created
        ]
        for each in old:
            self.roster.leave(each)
            self.binder.ledger.touch(each)
        if old:
            gang.phase, gang.has_run = Phase.GATHERING, False
            self.gangs.vacancies.trim(gang, keep=False)

    def _end_old_run(self, gang: Gang, pod: TrackedPod, cause: str) -> None:
        """A gang without members goes on only for a later stage of its job, or a member's retry."""
        if not gang.has_run or any(each.members for each in gang.all_roles):
            return
        role = gang.role_for(pod)
        goes_on = pod.submission.gang == gang.spec and any(it.finished for it in gang.all_roles)
        if goes_on and role.placeholders and not (role.finished or role.replaced):
            return
        is_awaited = role.vacancies or gang.others.vacancies
        if goes_on and is_awaited and pod.submission.controller in gang.controllers:
            gang.phase, gang.has_run = Phase.GATHERING, False  # Or it may be a whole new run.
            self.gangs.turns.stop_clock(gang)
        else:
            self.gangs.disband(gang, cause)

    def _add_member(self, gang: Gang, pod: TrackedPod) -> None:
        role = gang.role_for(pod)
        if role is gang.others and gang.spec and pod.submission.application is None:
            return  # It shares only a namespace with the gang.
        is_in_line = pod in self.binder.line.cohort_of
        if is_in_line and gang.phase is not Phase.RUNNING:
            self.binder.withdraw(pod)
            self.binder.lifecycle.move(pod, WAITING, "it waits for its gang")
        self.roster.assign(pod, role)
        gang.controllers.add(pod.submission.controller)
