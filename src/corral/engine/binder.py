"""From a charge in the ledger to a binding in the cluster, and back if that fails."""

from functools import partial
from typing import TYPE_CHECKING

from corral.engine.actions import BindPod, PostEvent
from corral.engine.events import Outcome, WriteFinished
from corral.engine.filters.fit import static_mask
from corral.engine.pods import BINDING, BOUND, HELD, NOMINATED, WAITING, TrackedPod
from corral.engine.statuses import ERROR
from corral.engine.timers import back_off
from corral.model.pods import Condition
from corral.model.resources import total

if TYPE_CHECKING:
    from corral.engine.world import World


class Binder:
    def __init__(self, world: "World") -> None:
        self._world = world

    def start(self, pod: TrackedPod) -> None:
        """Bind a charged pod, as soon as its volumes are ready."""
        world = self._world
        world.line.remove(pod)
        if pod.spec.constraints.claims and world.provisioner.start(pod):
            world.progress.move(pod, HELD, "its volumes are being prepared")
        else:
            self._send(pod)

    def resume(self, pod: TrackedPod, *, volumes_ready: bool = False) -> None:
        """Bind a pod that has held its room for a while, unless its node changed meanwhile."""
        if not self.still_fits(pod):
            self.requeue(pod, f"node {pod.place.name} no longer suits it")
        elif volumes_ready:
            self._send(pod)
        else:
            self.start(pod)

    def still_fits(self, pod: TrackedPod) -> bool:
        host, request = pod.place, pod.spec.request
        if not static_mask(self._world.cluster.nodes, pod.spec.constraints.node_rules)[host.row]:
            return False
        if all(host.free(resource) >= 0 for resource in request):
            return True
        # Promises overcommit a node on purpose. They take nothing from a pod that was there first.
        promised = total(each.spec.request for each in host.pods if _is_promised(each))
        return all(host.free(resource) + promised.get(resource, 0) >= 0 for resource in request)

    def confirm(self, pod: TrackedPod, node: str) -> None:
        """Accept that a pod is bound, by whoever and wherever."""
        world = self._world
        is_ours = pod.state is BINDING and pod.place.name == node
        if is_ours:
            world.outbox.cancel(pod.errand)
            pod.errand = None
            message = f"Successfully assigned {pod.spec} to node {node}"
            world.outbox.post(PostEvent(pod.spec, "Scheduled", message))
            world.ledger.touch(pod)
        else:
            self.withdraw(pod)
            world.ledger.charge(pod, world.cluster.nodes.host(node), volumes=())
            world.trimmer.note_change()
        world.statuses.forget(pod)
        pod.bound_to = node
        world.progress.move(pod, BOUND, node)
        if pod.squad is not None:
            world.gangs.note_change(pod)

    def withdraw(self, pod: TrackedPod) -> None:
        """Undo all that was arranged for a pod: its place in line, its room and its writes."""
        world = self._world
        world.line.remove(pod)
        world.outbox.cancel(pod.errand)
        pod.errand = None
        world.timers.cancel(pod)
        world.reservations.forget(pod)
        world.evictions.abandon(pod)
        if pod.spec.constraints.claims:
            world.provisioner.cancel(pod)
        if (host := pod.host) is not None:
            world.ledger.release(pod)
            world.cluster.nodes.drop_if_unused(host)
        if pod.squad is not None:
            world.gangs.note_change(pod)
            world.gangs.replacement.forget(pod)

    def requeue(self, pod: TrackedPod, cause: str) -> None:
        self.withdraw(pod)
        self._world.progress.move(pod, WAITING, cause)
        self.enqueue(pod)

    def enqueue(self, pod: TrackedPod) -> None:
        """Put a waiting pod in the line, unless its gang holds it back."""
        if pod.squad is None or not self._world.gangs.holds_back(pod):
            self._world.line.add(pod)

    def retry_later(self, pod: TrackedPod, reason: str | None, message: str) -> None:
        """Free a pod's room after a failure. `reason` is that of the Warning event to post."""
        world = self._world
        self.withdraw(pod)
        world.progress.move(pod, WAITING, message)
        if reason:
            world.statuses.tell(pod, Condition(ERROR, message))
            world.outbox.post(PostEvent(pod.spec, reason, message, warning=True))
        pod.refusals += 1
        delay = back_off(pod.refusals, first=1, most=120)
        world.timers.set(pod, world.now + delay, lambda: self.enqueue(pod))

    def _send(self, pod: TrackedPod) -> None:
        world, node = self._world, pod.place.name
        world.progress.move(pod, BINDING, node)
        if pod.status is not None:
            world.outbox.cancel(pod.status.errand)
            pod.status.errand = None
        write = BindPod(world.outbox.next_id(), pod.spec, node)
        pod.errand = world.outbox.send(write, partial(self._finish, pod))

    def _finish(self, pod: TrackedPod, reply: WriteFinished) -> None:
        pod.errand = None
        node = pod.place.name
        if reply.outcome is Outcome.DONE:
            self.confirm(pod, reply.node or node)
        elif reply.outcome is Outcome.GONE:
            self.retry_later(pod, None, "it seems to be gone")  # The watch has the last word.
            if pod.placeholder:  # Its gang would bind it again at once, and again.
                self._world.intake.discard(pod, "it seems to be gone")
        elif pod.placeholder:
            self._world.gangs.placeholders.note_refusal(pod, reply.message)
        else:
            self.retry_later(pod, "PodBindFailure", f"binding to node {node}: {reply.message}")


def _is_promised(pod: TrackedPod) -> bool:
    if pod.state is HELD:
        return pod.squad is not None and pod.squad.gang.is_clearing
    return pod.state is NOMINATED or pod.state is WAITING
