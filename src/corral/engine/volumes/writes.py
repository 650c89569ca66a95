"""The writes that carry choices out, each conditional on the version of the object that we saw.

A write holds its choice, so that the assumption outlives the pod that made it. Any newer version
of the object ends that: it either shows the write or has made it impossible.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from corral.engine.actions import ClaimVolume, SelectNode, Write
from corral.engine.events import Outcome, WriteFinished
from corral.engine.outbox import DOUBT_LASTS, Errand
from corral.engine.pods import TrackedPod
from corral.engine.volumes.catalog import Index
from corral.engine.volumes.storage import Subject
from corral.engine.volumes.supply import Choice
from corral.model.volumes import Volume, VolumeClaim

if TYPE_CHECKING:
    from corral.engine.world import World


class VolumeWrite:
    __slots__ = ("choice", "errand", "may_land", "pods", "reply", "subject", "version")

    def __init__(self, choice: Choice, subject: Subject, version: str) -> None:
        self.choice = choice
        self.subject = subject
        self.version = version
        self.pods: dict[TrackedPod, None] = {}
        self.errand: Errand | None = None
        self.reply: WriteFinished | None = None
        self.may_land = False
        """An attempt was left without an answer."""


class VolumeWrites:
    def __init__(self, world: "World", answered: Callable[[TrackedPod], object]) -> None:
        self._world = world
        self._storage = world.cluster.storage
        self._answered = answered
        self._unseen: Index[Subject, VolumeWrite] = Index()

    def join(self, pod: TrackedPod, choice: Choice, target: Volume | VolumeClaim) -> VolumeWrite:
        """Return the write that puts a choice on this version of its target, sending it if new."""
        world, subject = self._world, (type(target), target.key)
        self.note_change(subject)
        write = next((w for w in self._unseen.get(subject, ()) if w.choice == choice), None)
        if write is None:
            write = VolumeWrite(choice, subject, target.version)
            self._unseen.link(subject, write)
            self._storage.supply.hold(write, (choice,))
        write.pods[pod] = None
        world.timers.cancel(write)
        if write.errand is None and write.reply is None:
            claim, serial = self._storage.catalog.claims[choice.claim], world.outbox.next_id()
            action: Write = (
                ClaimVolume(serial, pod.spec, target, claim)
                if isinstance(target, Volume)
                else SelectNode(serial, pod.spec, claim, choice.node)
            )
            write.errand = world.outbox.send(action, partial(self._finish, write))
        return write

    def leave(self, pod: TrackedPod, write: VolumeWrite) -> None:
        """Make no further attempt once no pod waits for a write."""
        world = self._world
        del write.pods[pod]
        if write.pods:
            return
        if write.errand is not None:
            write.may_land |= write.errand.may_land
            world.outbox.cancel(write.errand)
            write.errand = None
        if not (write.may_land or write.reply):
            self._retire(write)
        elif write in self._storage.supply.held:
            world.timers.set(write, world.now + DOUBT_LASTS, partial(self._retire, write))

    def note_change(self, subject: Subject) -> None:
        kind, key = subject
        current = self._storage.catalog.by_kind[kind].get(key)
        for write in list(self._unseen.get(subject, ())):
            if current is None or current.version != write.version:
                self._retire(write)

    def _finish(self, write: VolumeWrite, reply: WriteFinished) -> None:
        write.errand, write.reply = None, reply
        if reply.outcome is Outcome.REFUSED:
            self._retire(write)
        for pod in write.pods:
            self._answered(pod)

    def _retire(self, write: VolumeWrite) -> None:
        if write in self._storage.supply.held:
            self._unseen.unlink(write.subject, write)
            self._storage.supply.release(write)
            self._world.timers.cancel(write)
