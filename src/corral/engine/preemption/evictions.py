"""Carrying a plan out, and following the pods that are on their way out.

Every eviction of a plan is dry-run before the first real one, so that a budget which has
changed under us costs nobody their pod. A pod that overstays is marked *stuck*, and from then
on nobody counts on its room.
"""

from functools import partial
from typing import TYPE_CHECKING

from corral.engine.actions import DeletePod, EvictPod, PostEvent, Write
from corral.engine.events import Outcome, WriteFinished
from corral.engine.outbox import Errand
from corral.engine.pods import TrackedPod
from corral.engine.preemption import laws
from corral.engine.preemption.victims import spare_members, squad_of
from corral.engine.queues.queue import Queue
from corral.engine.signals import Change
from corral.model.resources import Amounts

if TYPE_CHECKING:
    from corral.engine.world import World

EVICTION_PATIENCE = 60.0
"""From choosing a victim until it must be seen to terminate."""
GRACE_MARGIN = 30.0
LONGEST_WAIT = 600.0


class Plan:
    """As a topic, it means that its last victim has left, or that it has failed."""

    def __init__(self, victims: list[TrackedPod], cause: str, trimmed: Queue | None = None) -> None:
        self.victims = dict.fromkeys(victims)
        """Those that are still there."""
        self.cause = cause
        self.trimmed = trimmed
        """The queue that it brings down to its maximum, if that is its purpose."""
        self.unchecked: set[TrackedPod] = set()
        self.has_failed = False


class Evictions:
    def __init__(self, world: "World") -> None:
        self._world = world
        self.unseen: dict[TrackedPod, None] = {}
        """Victims that the watch has not yet shown as terminating."""
        self.stuck: dict[TrackedPod, None] = {}
        self._plans: dict[TrackedPod, Plan] = {}
        self._errands: dict[TrackedPod, Errand] = {}

    def will_leave(self, pod: TrackedPod) -> bool:
        return pod.leaving and pod not in self.stuck

    def overruns(
        self, limits: list[tuple[Queue, Amounts]], request: Amounts
    ) -> list[tuple[Queue, dict[str, int]]]:
        """Return by how much a request would pass each limit, once those that will leave have."""
        return [
            (queue, gaps)
            for queue, limit in limits
            if (gaps := laws.beyond(queue, self._less_stuck(queue, limit), request))
        ]

    def execute(self, plan: Plan) -> None:
        for seat in [pod for pod in plan.victims if pod.virtual]:
            del plan.victims[seat]
            self._world.intake.drop(seat, plan.cause)
        for pod in plan.victims:
            self._plans[pod], self.unseen[pod] = plan, None
            self.mark_leaving(pod)
        for squad in dict.fromkeys(filter(None, map(squad_of, plan.victims))):
            if not squad.is_broken and squad.surplus < len(self.unseen):
                squad.is_broken = spare_members(squad) < 0
        # One eviction is its own dry run.
        if self._world.options.honour_budgets and len(plan.victims) > 1:
            plan.unchecked = set(plan.victims)
        for pod in plan.victims:
            self._send(plan, pod, dry_run=bool(plan.unchecked))

    def abandon(self, claimant: TrackedPod) -> None:
        """Spare those victims of a pod or a gang that nothing has been done to yet."""
        if (plan := claimant.plan) is not None:
            claimant.plan = None
            self._call_off(plan)

    def mark_leaving(self, pod: TrackedPod) -> None:
        world, deleted_at = self._world, pod.spec.deleted_at
        if deleted_at is None:
            deadline = world.now + EVICTION_PATIENCE
        else:
            self.unseen.pop(pod, None)
            deadline = min(deleted_at + GRACE_MARGIN, world.now + LONGEST_WAIT)
        self.stuck.pop(pod, None)
        world.ledger.set_leaving(pod, True)
        world.timers.set((self, pod), deadline, lambda: self._give_up_on(pod))

    def note_gone(self, pod: TrackedPod) -> None:
        if pod.leaving:
            self.stuck.pop(pod, None)
            self._world.timers.cancel((self, pod))
            self._strike_off(pod)

    def _less_stuck(self, queue: Queue, limit: Amounts) -> Amounts:
        """Lower a queue's limit by what it counts as leaving but is stuck."""
        for pod in self.stuck:
            if pod.host and pod.tenant and queue in pod.tenant.app.queue.lineage:
                limit = {name: most - pod.spec.request.get(name, 0) for name, most in limit.items()}
        return limit

    def _send(self, plan: Plan, pod: TrackedPod, *, dry_run: bool) -> None:
        outbox = self._world.outbox
        write: Write = (
            EvictPod(outbox.next_id(), pod.spec, dry_run)
            if dry_run or self._world.options.honour_budgets
            else DeletePod(outbox.next_id(), pod.spec, plan.cause)
        )
        self._errands[pod] = outbox.send(write, partial(self._finish, plan, pod, dry_run))

    def _finish(self, plan: Plan, pod: TrackedPod, dry_run: bool, reply: WriteFinished) -> None:
        world = self._world
        del self._errands[pod]
        if reply.outcome is Outcome.REFUSED:
            world.protections.note_refusal(pod, reply.message)
            self._spare(pod)
            self._call_off(plan)
        elif dry_run:
            self._checked(plan, pod)
        elif reply.outcome is Outcome.DONE:
            self._announce(plan, pod)
        elif reply.outcome is not Outcome.GONE:  # The last attempt for a plan that was called off.
            if pod not in self.unseen:
                self._announce(plan, pod)
            self._spare(pod)

    def _announce(self, plan: Plan, pod: TrackedPod) -> None:
        world = self._world
        world.outbox.post(PostEvent(pod.spec, "Preempted", plan.cause, action="Preempting"))
        world.observer.pod_preempted(pod, plan.cause, plan.trimmed, world.now)
        if pod.placeholder:
            world.gangs.leave(pod)

    def _checked(self, plan: Plan, pod: TrackedPod) -> None:
        if pod not in plan.unchecked:
            return
        if len(plan.unchecked) == 1 and not self._is_affordable(plan):
            self._call_off(plan)
            return
        plan.unchecked.remove(pod)
        if not plan.unchecked:
            for each in plan.victims:
                self._send(plan, each, dry_run=False)

    def _is_affordable(self, plan: Plan) -> bool:
        """Dry runs spend nothing, so all of them pass a budget that has shrunk to one."""
        protections = self._world.protections
        spent = protections.spent(pod for pod in self.unseen if not self._plans[pod].unchecked)
        for pod in plan.victims:
            if pod in self.unseen:
                if protections.objection(pod, spent):
                    return False
                spent.update(protections.spent([pod]))
        return True

    def _call_off(self, plan: Plan) -> None:
        is_checking = bool(plan.unchecked)
        plan.has_failed = True
        plan.unchecked.clear()
        for pod in list(plan.victims):
            errand = self._errands.get(pod)
            if is_checking or (errand is not None and not errand.may_land):
                self._spare(pod)
            elif errand is not None and pod in self.unseen:
                # It may yet land, and then the watch will say so. But it is not worth repeating.
                errand.is_last = True
                if not errand.in_flight:
                    self._spare(pod)
        self._world.cluster.signals.fire(plan)

    def _spare(self, pod: TrackedPod) -> None:
        self._world.outbox.cancel(self._errands.pop(pod, None))
        self._strike_off(pod)
        if pod.spec.deleted_at is None:
            self._world.timers.cancel((self, pod))
            self._world.ledger.set_leaving(pod, False)
            if pod.squad is not None:
                pod.squad.is_broken = False
            self._world.cluster.signals.fire(Change.DEPARTURES)

    def _strike_off(self, pod: TrackedPod) -> None:
        self.unseen.pop(pod, None)
        if (plan := self._plans.pop(pod, None)) is None:
            return
        del plan.victims[pod]
        if (errand := self._errands.pop(pod, None)) is not None:
            # The watch can show the pod gone before the answer to its eviction arrives.
            if errand.may_land and not plan.unchecked and not plan.has_failed:
                self._announce(plan, pod)
            self._world.outbox.cancel(errand)
        self._checked(plan, pod)
        if not plan.victims:
            self._world.cluster.signals.fire(plan)

    def _give_up_on(self, pod: TrackedPod) -> None:
        world, plan = self._world, self._plans.get(pod)
        if plan is not None and pod.spec.deleted_at is None:
            world.protections.note_refusal(pod, "it had no effect in time")
            self._spare(pod)
        else:
            self.stuck[pod] = None
            world.ledger.touch(pod)
            world.cluster.signals.fire(Change.DEPARTURES)
        if plan is not None:
            self._call_off(plan)
