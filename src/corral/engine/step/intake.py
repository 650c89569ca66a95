"""Following pods as the watch reports them."""

from dataclasses import dataclass

from corral.engine.allocators.devices.devices import Devices
from corral.engine.allocators.devices.packing import Packer
from corral.engine.execute.binder import Binder
from corral.engine.execute.disposal import Disposal
from corral.engine.execute.placeholders import Placeholders
from corral.engine.state.ledger import Ledger, takes_the_same_place
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.nodes.table import NodeTable
from corral.engine.state.pods import BINDING, BOUND, DISMISSED, NEW, WAITING, TrackedPod
from corral.engine.state.timers import Due
from corral.engine.step.admission import Admission
from corral.engine.step.membership import Membership
from corral.engine.step.nominations import Nominations
from corral.engine.step.runs import Runs
from corral.model.pods import Phase, Pod


@dataclass(eq=False)
class Intake:
    nodes: NodeTable
    ledger: Ledger
    lifecycle: Lifecycle
    binder: Binder
    disposal: Disposal
    placeholders: Placeholders
    runs: Runs
    membership: Membership
    nominations: Nominations
    admission: Admission
    devices: Devices
    packer: Packer

    def change(self, spec: Pod) -> None:
        pod = self.lifecycle.pods.get(spec.uid)
        # An unbound pod that is being deleted can no longer be bound.
        is_over = spec.ended or (spec.node is None and spec.deleted_at is not None)
        is_tracked = not is_over and (spec.node is not None or spec.submission is not None)
        if is_tracked and (self.devices.is_used or spec.device_claims):
            spec = self.devices.follow(spec, pod)
        if is_tracked and (pod is None or pod.spec.request is not spec.request):
            self.packer.note(spec)
        if spec.submission is None:
            self.nominations.follow(spec)
        if is_over:
            self._end(spec, pod)
        elif pod is None:
            self._add(spec)
        elif pod.state is BOUND:
            if spec.node is not None:  # Otherwise this is older than our binding.
                self._update_bound(pod, spec)
        elif spec.node is None:
            before = pod.spec
            self._update_unbound(pod, spec)
            if before.submission != spec.submission:
                self.admission.note_edit(pod, before)
        elif pod.state is DISMISSED:
            watched = self.devices.claims.pods.get(spec.uid, spec)
            self._drop(pod, "it was bound after all")
            self.change(watched)
        else:
            self.binder.confirm(pod, spec.node)
            self._update_bound(pod, spec)
            if pod.tenant is None and spec.submission is not None:
                self.admission.expect(pod)

    def remove(self, uid: str) -> None:
        self.runs.note_removal(uid)
        self.placeholders.note_removal(uid)
        self.nominations.forget(uid)
        self.devices.claims.ended.pop(uid, None)
        if (pod := self.lifecycle.pods.get(uid)) is not None:
            self.lifecycle.note_end(pod, pod.spec)
            if pod.role is not None:
                self.membership.leave(pod)
            self._drop(pod, "it was deleted")

    def _end(self, spec: Pod, pod: TrackedPod | None) -> None:
        if pod is not None:
            pod.last = spec
            self.lifecycle.note_end(pod, spec)
        is_placeholder = spec.submission is not None and spec.submission.placeholder
        if spec.ended:
            self.devices.claims.note_end(spec)
        if spec.ended and is_placeholder:
            self.placeholders.note_end(spec, pod)
        elif spec.phase is Phase.SUCCEEDED:
            self.membership.note_success(spec, pod)
        if pod is None:
            return
        if pod.role is not None and (spec.phase is not Phase.SUCCEEDED or spec.deleted_at):
            has_failed = spec.disrupted or (spec.ended and spec.deleted_at is None)
            self.membership.leave(pod, has_failed=has_failed)
        self._drop(pod, f"it {spec.phase.lower()}" if spec.ended else "it was deleted")

    def _drop(self, pod: TrackedPod, cause: str) -> None:
        self.admission.forget(pod)
        self.disposal.drop(pod, cause)
        if self.devices.is_used:
            self.devices.claims.forget(pod.spec.uid)

    def _add(self, spec: Pod) -> None:
        if spec.node is None and spec.submission is None:
            return
        pod = self.lifecycle.track(spec)
        if spec.node is not None:
            self.ledger.charge(pod, host := self.nodes.host(spec.node))
            self.binder.cluster.signals.fire(host)  # Whoever holds room there must plan again.
            if spec.submission is None:
                self.lifecycle.move(pod, BOUND, spec.node)
            else:
                pod.state = BOUND  # Observers hear of it once it has an application.
            if spec.deleted_at is not None:
                self.binder.evictions.mark_leaving(pod)
        if spec.submission is not None and not spec.gated:
            self.admission.expect(pod)

    def _update_bound(self, pod: TrackedPod, spec: Pod) -> None:
        old = pod.spec
        if pod.room_only:
            return  # A replaced placeholder, of which only a remainder is still charged.
        self.ledger.update(pod, spec)
        if spec.request != old.request:
            self.ledger.has_surprises = True
            self.lifecycle.tree.past_use.count(pod)
        if spec.deleted_at != old.deleted_at:
            self.binder.evictions.mark_leaving(pod)
            self.membership.leave(pod)

    def _update_unbound(self, pod: TrackedPod, spec: Pod) -> None:
        old = pod.spec
        unchanged = takes_the_same_place(old, spec) and old.submission == spec.submission
        unchanged &= pod.state is not WAITING or old.limit == spec.limit
        if pod.state is NEW or pod.state is DISMISSED:
            pod.spec = spec
            if old.gated and not spec.gated:
                self.admission.expect(pod)
            elif old.submission != spec.submission and pod in self.membership.declarations.pods:
                self.admission.regroup([pod])
        elif pod.state is BINDING or (unchanged and pod.host is not None):
            self.ledger.update(pod, spec)
        elif unchanged:
            pod.spec = spec
        elif spec.device_claims and self.binder.timers.is_set(Due.POD_RETRIED, pod):
            self.lifecycle.respecify(pod, spec)  # Giving its devices back is no reason to hurry.
        else:
            self.binder.withdraw(pod)
            self.lifecycle.move(pod, WAITING, "it was changed")
            self.lifecycle.respecify(pod, spec)
            self.binder.enqueue(pod)
            if old.submission != spec.submission:
                self.admission.regroup([pod])
