"""Evicting the victims of a plan, and following the pods that are on their way out.

Every eviction of a plan is dry-run before the first real one, so that a budget which has
changed under us costs nobody their pod. A pod that overstays is marked *stuck*, and from then
on nobody counts on its room.
"""

from dataclasses import dataclass
from functools import partial

from corral.engine.actions import DeletePod, EvictPod, PostEvent, Write
from corral.engine.events import Outcome, WriteFinished
from corral.engine.execute.outbox import Outbox, PendingWrite
from corral.engine.plan.victims import role_of, spare_members
from corral.engine.state.gangs import Roster
from corral.engine.state.holds import Hold
from corral.engine.state.ledger import Ledger
from corral.engine.state.observer import Observer
from corral.engine.state.pods import TrackedPod
from corral.engine.state.protections import Protections
from corral.engine.state.queues.queue import Queue
from corral.engine.state.settings import Settings
from corral.engine.state.signals import Change, Signals
from corral.engine.state.timers import Due, Timers
from corral.model.pods import Pod

EVICTION_PATIENCE = 60.0
"""From choosing a victim until it must be seen to terminate."""
GRACE_MARGIN = 30.0
LONGEST_WAIT = 600.0


class Eviction:
    """The victims of one plan. It wakes its listeners when the last has left, or it has failed."""

    def __init__(
        self,
        victims: list[TrackedPod],
        cause: str,
        trimmed: Queue | None = None,
        by: Pod | None = None,
    ) -> None:
        self.victims = dict.fromkeys(victims)
        """Those that are still there."""
        self.cause, self.by = cause, by
        self.trimmed = trimmed
        """The queue that it brings down to its maximum, if that is its purpose."""
        self.unchecked: set[TrackedPod] = set()
        """Those whose dry run has not passed yet."""
        self.has_failed = False


@dataclass(eq=False)
class Evictions:
    ledger: Ledger
    roster: Roster
    protections: Protections
    settings: Settings
    signals: Signals
    timers: Timers
    outbox: Outbox
    observer: Observer

    def __post_init__(self) -> None:
        self.unseen = self.protections.unseen
        self.of_hold: dict[Hold, Eviction] = {}
        self._evictions: dict[TrackedPod, Eviction] = {}
        self._writes: dict[TrackedPod, PendingWrite] = {}

    def is_victim(self, pod: TrackedPod) -> bool:
        return pod in self._evictions

    def execute(self, eviction: Eviction) -> None:
        for pod in eviction.victims:
            self._evictions[pod], self.unseen[pod] = eviction, None
            self.mark_leaving(pod)
        for role in dict.fromkeys(filter(None, map(role_of, eviction.victims))):
            if not role.is_broken and role.surplus < len(self.unseen):
                role.is_broken = spare_members(role) < 0
        # A single eviction needs no dry run: if it is refused, nothing has been lost.
        if self.settings.options.honour_budgets and len(eviction.victims) > 1:
            eviction.unchecked = set(eviction.victims)
        for pod in eviction.victims:
            self._send(eviction, pod, dry_run=bool(eviction.unchecked))

    def abandon(self, hold: Hold) -> None:
        """Spare those victims of a hold that nothing has been done to yet."""
        if (eviction := self.of_hold.pop(hold, None)) is not None:
            self._call_off(eviction)

    def mark_leaving(self, pod: TrackedPod) -> None:
        deleted_at = pod.spec.deleted_at
        if deleted_at is None:
            deadline = self.timers.now + EVICTION_PATIENCE
        else:
            self.unseen.pop(pod, None)
            deadline = min(deleted_at + GRACE_MARGIN, self.timers.now + LONGEST_WAIT)
        self.ledger.set_leaving(pod, True)
        self.timers.set(Due.VICTIM_OVERDUE, pod, deadline)

    def note_gone(self, pod: TrackedPod) -> None:
        if pod.leaving:
            self.timers.cancel(Due.VICTIM_OVERDUE, pod)
            self._forget_victim(pod)

    def _send(self, eviction: Eviction, pod: TrackedPod, *, dry_run: bool) -> None:
        outbox = self.outbox
        write: Write = (
            EvictPod(outbox.next_id(), pod.spec, dry_run)
            if dry_run or self.settings.options.honour_budgets
            else DeletePod(outbox.next_id(), pod.spec, eviction.cause)
        )
        self._writes[pod] = outbox.send(write, partial(self._finish, eviction, pod, dry_run))

    def _finish(
        self, eviction: Eviction, pod: TrackedPod, dry_run: bool, reply: WriteFinished
    ) -> None:
        del self._writes[pod]
        if reply.outcome is Outcome.REFUSED:
            self.protections.note_refusal(pod, reply.message)
            self._spare(pod)
            self._call_off(eviction)
        elif dry_run:
            self._pass_dry_run(eviction, pod)
        elif reply.outcome is Outcome.DONE:
            self._announce(eviction, pod)
        elif reply.outcome is not Outcome.GONE:  # The last attempt for a plan that was called off.
            if pod not in self.unseen:
                self._announce(eviction, pod)
            self._spare(pod)

    def _announce(self, eviction: Eviction, pod: TrackedPod) -> None:
        self.outbox.post(PostEvent(pod.spec, "Preempted", eviction.cause, action="Preempting"))
        pod.preemptor = eviction.by
        self.observer.pod_preempted(pod, eviction.cause, eviction.trimmed, self.timers.now)
        if pod.placeholder:
            self.roster.leave(pod)

    def _pass_dry_run(self, eviction: Eviction, pod: TrackedPod) -> None:
        if pod not in eviction.unchecked:
            return
        if len(eviction.unchecked) == 1 and not self._is_affordable(eviction):
            self._call_off(eviction)
            return
        eviction.unchecked.remove(pod)
        if not eviction.unchecked:
            for each in eviction.victims:
                self._send(eviction, each, dry_run=False)

    def _is_affordable(self, eviction: Eviction) -> bool:
        """Whether the budgets allow all the victims together. Dry runs judge each alone."""
        protections = self.protections
        spent = protections.spent(pod for pod in self.unseen if not self._evictions[pod].unchecked)
        for pod in eviction.victims:
            if pod in self.unseen:
                if protections.objection(pod, spent):
                    return False
                spent.update(protections.spent([pod]))
        return True

    def _call_off(self, eviction: Eviction) -> None:
        is_checking = bool(eviction.unchecked)
        eviction.has_failed = True
        eviction.unchecked.clear()
        for pod in list(eviction.victims):
            pending = self._writes.get(pod)
            if is_checking or (pending is not None and not pending.may_land):
                self._spare(pod)
            elif pending is not None and pod in self.unseen:
                # It may yet land, and then the watch will say so. But it is not worth repeating.
                pending.is_last = True
                if not pending.in_flight:
                    self._spare(pod)
        self.signals.fire(eviction)

    def _spare(self, pod: TrackedPod) -> None:
        self.outbox.cancel(self._writes.pop(pod, None))
        self._forget_victim(pod)
        if pod.spec.deleted_at is None:
            self.timers.cancel(Due.VICTIM_OVERDUE, pod)
            self.ledger.set_leaving(pod, False)
            if pod.role is not None:
                pod.role.is_broken = False
            self.signals.fire(Change.DEPARTURES)

    def _forget_victim(self, pod: TrackedPod) -> None:
        self.unseen.pop(pod, None)
        if (eviction := self._evictions.pop(pod, None)) is None:
            return
        del eviction.victims[pod]
        if (pending := self._writes.pop(pod, None)) is not None:
            # The watch can show the pod gone before the answer to its eviction arrives.
            if pending.may_land and not eviction.unchecked and not eviction.has_failed:
                self._announce(eviction, pod)
            self.outbox.cancel(pending)
        self._pass_dry_run(eviction, pod)
        if not eviction.victims:
            self.signals.fire(eviction)

    def give_up_on(self, pod: TrackedPod) -> None:
        """Stop counting on the room of a pod that should have left by now."""
        eviction = self._evictions.get(pod)
        if eviction is not None and pod.spec.deleted_at is None:
            self.protections.note_refusal(pod, "it had no effect in time")
            self._spare(pod)
        else:
            self.ledger.set_leaving(pod, True, stuck=True)
            self.signals.fire(Change.DEPARTURES)
        if eviction is not None:
            self._call_off(eviction)
