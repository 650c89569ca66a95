"""The ways in which a pod leaves the engine: it is gone, we fail it, or we delete it."""

from dataclasses import dataclass

from corral.engine.actions import DeletePod, FailPod, PostEvent
from corral.engine.execute.binder import Binder
from corral.engine.execute.evictions import Eviction, Evictions
from corral.engine.execute.handovers import Handovers
from corral.engine.execute.outbox import Outbox
from corral.engine.execute.statuses import Statuses
from corral.engine.state.gangs import Roster, Vacancy
from corral.engine.state.holds import Hold, Holds
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.pods import BINDING, BOUND, DISMISSED, GONE, PodState, TrackedPod
from corral.engine.state.signals import Change
from corral.engine.state.timers import Due


@dataclass(eq=False)
class Disposal:
    holds: Holds
    lifecycle: Lifecycle
    roster: Roster
    outbox: Outbox
    statuses: Statuses
    evictions: Evictions
    handovers: Handovers
    binder: Binder

    def drop(self, pod: TrackedPod, cause: str) -> None:
        """Forget a pod and free all that it holds."""
        if pod.state is BOUND and pod.host is not None:
            self.binder.cluster.nodes.last_departure[pod.host.row] = self.holds.now
            if pod.spec.limit is not None or pod.submission.expected_runtime:
                self.binder.cluster.signals.fire(Change.EXPECTED_ENDS)
        self._detach(pod, GONE, cause)
        self.evictions.note_gone(pod)
        if pod.placeholder and (member := self.handovers.note_gone(pod)):
            self.binder.resume(member)
        if isinstance(pod, Vacancy):
            del pod.of.vacancies[pod]
            self.binder.timers.cancel(Due.VACANCY_EXPIRES, pod)
            self.roster.mark(pod.of.gang)
        elif not pod.virtual:
            del self.lifecycle.pods[pod.spec.uid]

    def fail(self, pod: TrackedPod, reason: str, message: str) -> None:
        """Move an unbound pod to phase Failed."""
        self._detach(pod, DISMISSED, message)
        self.outbox.post(PostEvent(pod.spec, "ApplicationFailed", message, warning=True))
        write = FailPod(self.outbox.next_id(), pod.spec, reason, message)
        self.binder.writes[pod] = self.outbox.insist(write, urgent=False)

    def discard(self, placeholder: TrackedPod, cause: str) -> None:
        """Delete a placeholder, however long that takes. Its room stays charged meanwhile."""
        if placeholder.virtual:
            self.drop(placeholder, cause)
            return
        if placeholder.state in (BINDING, BOUND):
            self.roster.leave(placeholder)
            if placeholder.host is not None:
                self.evictions.mark_leaving(placeholder)
        else:
            self._detach(placeholder, DISMISSED, cause)
        self.outbox.insist(DeletePod(self.outbox.next_id(), placeholder.spec))

    def evict(self, eviction: Eviction, hold: Hold | None = None) -> None:
        """Evict victims, for a hold if one waits for them. Virtual ones go at once."""
        for pod in [each for each in eviction.victims if each.virtual]:
            del eviction.victims[pod]
            self.drop(pod, eviction.cause)
        if hold is not None:
            self.evictions.of_hold[hold] = eviction
        self.evictions.execute(eviction)

    def _detach(self, pod: TrackedPod, state: PodState, cause: str) -> None:
        self.binder.line.remove(pod)
        self.lifecycle.move(pod, state, cause)
        self.binder.withdraw(pod)
        self.statuses.forget(pod)
        if self.binder.cluster.ties:
            self.binder.cluster.tie(pod, None)
        self.holds.stalled.pop(pod, None)
        self.roster.leave(pod)
        if pod.tenant is not None:
            self.lifecycle.expel(pod)
