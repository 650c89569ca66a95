"""Following pods as the watch reports them."""

from typing import TYPE_CHECKING

from corral.engine.actions import DeletePod, FailPod, PostEvent
from corral.engine.events import Outcome, WriteFinished
from corral.engine.ledger import takes_the_same_place
from corral.engine.pods import BINDING, BOUND, DISMISSED, GONE, NEW, WAITING, TrackedPod
from corral.engine.statuses import REFUSAL_DELAY
from corral.engine.timers import back_off
from corral.model.pods import Phase, Pod

if TYPE_CHECKING:
    from corral.engine.world import World


class Intake:
    def __init__(self, world: "World") -> None:
        self._world = world

    def change(self, spec: Pod) -> None:
        world = self._world
        pod = world.pods.get(spec.uid)
        # An unbound pod that is being deleted can no longer be bound.
        if spec.ended or (spec.node is None and spec.deleted_at is not None):
            if spec.ended and spec.submission and spec.submission.placeholder:
                world.gangs.placeholders.note_end(spec, pod)
            elif spec.phase is Phase.SUCCEEDED:
                world.gangs.note_success(spec, pod)
            if pod is not None:
                self.drop(pod, f"it {spec.phase.lower()}" if spec.ended else "it was deleted")
        elif pod is None:
            self._add(spec)
        elif pod.state is BOUND:
            if spec.node is not None:  # Otherwise this is older than our binding.
                self._update_bound(pod, spec)
        elif spec.node is None:
            self._update_unbound(pod, spec)
        elif pod.state is DISMISSED:
            self.drop(pod, "it was bound after all")
            self._add(spec)
        else:
            world.binder.confirm(pod, spec.node)
            self._update_bound(pod, spec)
            if pod.tenant is None and spec.submission is not None:
                world.admission.expect(pod)

    def remove(self, uid: str) -> None:
        self._world.gangs.note_removal(uid)
        if (pod := self._world.pods.get(uid)) is not None:
            self.drop(pod, "it was deleted")

    def drop(self, pod: TrackedPod, cause: str) -> None:
        """Forget a pod and free all that it holds."""
        world = self._world
        world.line.remove(pod)
        world.progress.move(pod, GONE, cause)
        self._detach(pod)
        world.evictions.note_gone(pod)
        world.gangs.replacement.note_gone(pod)
        if not pod.virtual:
            del world.pods[pod.spec.uid]

    def fail(self, pod: TrackedPod, reason: str, message: str) -> None:
        """Move an unbound pod to phase Failed."""
        world = self._world
        self._dismiss(pod, message)
        world.outbox.post(PostEvent(pod.spec, "ApplicationFailed", message, warning=True))

        def send() -> None:
            write = FailPod(world.outbox.next_id(), pod.spec, reason, message)
            pod.errand = world.outbox.send(write, finish, urgent=False)

        def finish(reply: WriteFinished) -> None:
            if reply.outcome is Outcome.REFUSED:
                world.timers.set(pod, world.now + REFUSAL_DELAY, send)

        send()

    def discard(self, placeholder: TrackedPod, cause: str) -> None:
        """Delete a placeholder, however long that takes. Its room stays charged meanwhile."""
        world = self._world
        if placeholder.virtual:
            self.drop(placeholder, cause)
            return
        if placeholder.state in (BINDING, BOUND):
            world.gangs.leave(placeholder)
            if placeholder.host is not None:
                world.evictions.mark_leaving(placeholder)
        else:
            self._dismiss(placeholder, cause)
        failures = 0

        def send() -> None:
            if placeholder.state is not GONE:
                world.outbox.send(DeletePod(world.outbox.next_id(), placeholder.spec), finish)

        def finish(reply: WriteFinished) -> None:
            nonlocal failures
            if reply.outcome is Outcome.REFUSED:
                failures += 1
                when = world.now + back_off(failures, first=1, most=120)
                world.timers.set((self, placeholder), when, send)

        send()

    def _dismiss(self, pod: TrackedPod, cause: str) -> None:
        self._world.line.remove(pod)
        self._world.progress.move(pod, DISMISSED, cause)
        self._detach(pod)

    def _detach(self, pod: TrackedPod) -> None:
        world = self._world
        world.binder.withdraw(pod)
        world.statuses.forget(pod)
        world.admission.forget(pod)
        if pod.squad is not None:
            world.gangs.leave(pod)
        if pod.tenant is not None:
            world.progress.expel(pod)

    def _add(self, spec: Pod) -> None:
        world = self._world
        if spec.node is None and spec.submission is None:
            return
        pod = world.pods[spec.uid] = world.track(spec)
        if spec.node is not None:
            world.ledger.charge(pod, world.cluster.nodes.host(spec.node))
            if spec.submission is None:
                world.progress.move(pod, BOUND, spec.node)
            else:
                pod.state = BOUND  # Observers hear of it once it has an application.
            if spec.deleted_at is not None:
                world.evictions.mark_leaving(pod)
        if spec.submission is not None and not spec.gated:
            world.admission.expect(pod)

    def _update_bound(self, pod: TrackedPod, spec: Pod) -> None:
        world, old = self._world, pod.spec
        if pod.room_only:
            return  # A replaced placeholder, of which only a remainder is still charged.
        world.ledger.update(pod, spec)
        if spec.request != old.request:
            world.trimmer.note_change()
        if spec.deleted_at != old.deleted_at:
            world.evictions.mark_leaving(pod)
            world.gangs.leave(pod)

    def _update_unbound(self, pod: TrackedPod, spec: Pod) -> None:
        world, old = self._world, pod.spec
        unchanged = takes_the_same_place(old, spec) and old.submission == spec.submission
        if pod.state is NEW or pod.state is DISMISSED:
            pod.spec = spec
            if old.gated and not spec.gated:
                world.admission.expect(pod)
        elif pod.state is BINDING or (unchanged and pod.host is not None):
            world.ledger.update(pod, spec)
        elif unchanged:
            pod.spec = spec
        else:
            world.binder.withdraw(pod)
            world.progress.move(pod, WAITING, "it was changed")
            world.progress.respecify(pod, spec)
            world.binder.enqueue(pod)
