"""From a charge in the ledger to a binding in the cluster, and back to the line if that fails."""

from dataclasses import dataclass, field
from functools import partial

from corral.engine.actions import BindPod, PostEvent
from corral.engine.events import Outcome, WriteFinished
from corral.engine.execute import claim_writes, provisioner
from corral.engine.execute.claim_writes import ClaimWrites
from corral.engine.execute.evictions import Evictions
from corral.engine.execute.handovers import Handovers
from corral.engine.execute.outbox import Outbox, PendingWrite
from corral.engine.execute.provisioner import Provisioner
from corral.engine.execute.statuses import ERROR, Statuses
from corral.engine.line.line import Line
from corral.engine.rules.static import static_mask
from corral.engine.state.cluster import Cluster
from corral.engine.state.gangs import Gang, Phase, Roster
from corral.engine.state.holds import Holds
from corral.engine.state.ledger import Ledger
from corral.engine.state.lifecycle import Lifecycle
from corral.engine.state.pods import (
    BINDING,
    BOUND,
    HELD,
    NEW,
    NOMINATED,
    WAITING,
    Request,
    TrackedPod,
)
from corral.engine.state.timers import Due, Timers
from corral.model.pods import Condition
from corral.model.resources import total


@dataclass(eq=False)
class Binder:
    cluster: Cluster
    ledger: Ledger
    holds: Holds
    lifecycle: Lifecycle
    roster: Roster
    timers: Timers
    line: Line
    outbox: Outbox
    statuses: Statuses
    evictions: Evictions
    provisioner: Provisioner
    claims: ClaimWrites
    handovers: Handovers
    writes: dict[TrackedPod, PendingWrite] = field(default_factory=dict)
    """The write that settles each pod's fate: its binding, its failure or its deletion."""
    failed_placeholders: list[tuple[TrackedPod, WriteFinished]] = field(default_factory=list)
    """Their bindings have failed. `Placeholders` empties it."""

    def start(self, pod: TrackedPod) -> None:
        """Bind a charged pod, as soon as its volumes and devices are ready."""
        self.line.remove(pod)
        if (pod.allocations or self.cluster.has_devices) and self.prepare(pod):
            what = "devices" if self.provisioner.awaited(pod) is None else "volumes"
            self.lifecycle.move(pod, HELD, f"its {what} are being prepared")
        else:
            self._send(pod)

    def prepare(self, pod: TrackedPod) -> bool:
        """Begin the writes that must land before a binding. Return whether any is awaited."""
        has_volumes = bool(pod.spec.constraints.claims) and self.provisioner.start(pod)
        return self.claims.start(pod) or has_volumes

    def resume(self, pod: TrackedPod) -> None:
        """Bind a pod that has held its room for a while, unless its node changed meanwhile."""
        if self.still_fits(pod):
            self.start(pod)
        else:
            self.requeue(pod, f"node {pod.place.name} no longer suits it")

    def settle(self) -> None:
        """Move on with the pods whose volumes and devices are ready, or never will be."""
        for pod, failure in self.provisioner.settle():
            self._go_on(pod, provisioner.FAILURE, failure)
        for pod, failure in self.claims.settle():
            self._go_on(pod, claim_writes.FAILURE, failure)

    def _go_on(self, pod: TrackedPod, reason: str, failure: str) -> None:
        if failure:
            self.retry_later(pod, reason, failure)
        elif self.provisioner.awaited(pod) is not None or self.claims.awaited(pod) is not None:
            return
        elif pod.role is not None and (gang := pod.role.gang).phase is not Phase.RUNNING:
            self.roster.note_ready(gang, pod)
        else:
            self.resume(pod)

    def still_fits(self, pod: TrackedPod) -> bool:
        host, request = pod.place, pod.spec.request
        if not static_mask(self.cluster.nodes, pod.spec.constraints.node_rules)[host.row]:
            return False
        if all(host.free(resource) >= 0 for resource in request):
            return True
        # Holds overcommit a node on purpose. They take nothing from a pod that was there first.
        held = total(each.spec.request for each, _ in self.holds.on(host))
        return all(host.free(resource) + held.get(resource, 0) >= 0 for resource in request)

    def confirm(self, pod: TrackedPod, node: str) -> None:
        """Accept that a pod is bound, by whoever and wherever."""
        if pod.state is BINDING and pod.place.name == node:
            self.outbox.cancel(self.writes.pop(pod, None))
            message = f"Successfully assigned {pod.spec} to node {node}"
            self.outbox.post(PostEvent(pod.spec, "Scheduled", message))
            self.ledger.touch(pod)
        else:
            self.withdraw(pod)
            self.ledger.charge(pod, self.cluster.nodes.host(node), assumed=())
            self.ledger.has_surprises = True
        self.statuses.forget(pod)
        pod.bound_to = node
        if pod.state is NEW:
            pod.state = BOUND  # As if first seen so: it counts, once, when it is admitted.
            self.lifecycle.unadmitted.pop(pod, None)
        else:
            self.lifecycle.move(pod, BOUND, node)
        if pod.role is not None:
            self._note_bound(pod)

    def withdraw(self, pod: TrackedPod) -> None:
        """Undo all that was arranged for a pod: its place in line, its room and its writes."""
        host = pod.host
        self.line.remove(pod)
        self.outbox.cancel(self.writes.pop(pod, None))
        if pod.refusals:
            self.timers.cancel(Due.POD_RETRIED, pod)
        if pod.hold is not None and pod.hold.owner is pod:
            self.end_hold(pod)
        elif pod.hold is not None:
            self.holds.drop(pod)
        if pod.spec.constraints.claims:
            self.provisioner.cancel(pod)
        if self.cluster.has_devices:
            self.claims.cancel(pod)
        if pod.host is not None:
            self.ledger.release(pod)
        if host is not None:
            self.cluster.nodes.drop_if_unused(host)
        if pod in self.handovers.predecessors:
            self.handovers.forget(pod)
        if pod.role is not None:
            self.roster.mark(pod.role.gang)

    def end_hold(self, request: Request, *, keep_charges: bool = False) -> None:
        """End a request's hold, and its evictions. The pods go back to waiting, or else start."""
        if (hold := request.hold) is None:
            return
        members = list(hold.members)
        self.evictions.abandon(hold)
        self.holds.end(request, keep_charges=keep_charges)
        for pod in () if keep_charges or isinstance(request, TrackedPod) else members:
            if pod.state is NOMINATED:
                self.lifecycle.move(pod, WAITING, "its gang gave up its room")

    def requeue(self, pod: TrackedPod, cause: str) -> None:
        self.withdraw(pod)
        self.lifecycle.move(pod, WAITING, cause)
        self.enqueue(pod)

    def enqueue(self, pod: TrackedPod) -> None:
        """Put a waiting pod in the line, unless its gang holds it back."""
        if (role := pod.role) is not None:
            if role.holds_back:
                role.gang.has_held_back = True
                self.roster.mark(role.gang)
                return
            pod.claim = role.gang.seniority if role.surplus < 0 else None
            pod.urgent = pod.claim is not None
        self.line.add(pod)

    def retry_later(self, pod: TrackedPod, reason: str | None, message: str) -> None:
        """Free a pod's room after a failure. `reason` is that of the Warning event to post."""
        pod.refusals += 1
        self.withdraw(pod)
        self.lifecycle.move(pod, WAITING, message)
        if reason:
            self.statuses.tell(pod, Condition(ERROR, message))
            self.outbox.post(PostEvent(pod.spec, reason, message, warning=True))
        self.timers.set(Due.POD_RETRIED, pod, self.timers.now + pod.back_off)

    def _send(self, pod: TrackedPod) -> None:
        node = pod.place.name
        self.lifecycle.move(pod, BINDING, node)
        self.statuses.cancel_write(pod)
        cards = self.claims.cards(pod) if pod.allocations else ()
        write = BindPod(self.outbox.next_id(), pod.spec, node, cards)
        self.writes[pod] = self.outbox.send(write, partial(self._finish, pod))

    def _finish(self, pod: TrackedPod, reply: WriteFinished) -> None:
        del self.writes[pod]
        node = pod.place.name
        if reply.outcome is Outcome.DONE:
            self.confirm(pod, reply.node or node)
        elif pod.placeholder:
            self.failed_placeholders.append((pod, reply))
        elif reply.outcome is Outcome.GONE:
            self.retry_later(pod, None, "it seems to be gone")  # The watch has the last word.
        else:
            self.retry_later(pod, "PodBindFailure", f"binding to node {node}: {reply.message}")

    def _note_bound(self, pod: TrackedPod) -> None:
        assert pod.role is not None
        gang = pod.role.gang
        if pod.placeholder:
            message = f"Placeholder {pod.spec.name} is bound to node {pod.bound_to}"
            announce(self.outbox, gang, "PlaceholderAllocated", message)
            self.roster.note_ready(gang, pod)
        elif gang.phase is not Phase.RUNNING or pod.role.placeholders or pod.role.vacancies:
            self.roster.mark(gang)


def announce(
    outbox: Outbox, gang: Gang, action: str, message: str, *, warning: bool = False
) -> None:
    """Post an event about a gang, on its first pod."""
    if gang.originator is not None:
        outbox.post(PostEvent(gang.originator.spec, "GangScheduling", message, warning, action))
