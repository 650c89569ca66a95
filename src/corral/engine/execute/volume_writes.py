"""The writes that carry choices out, each conditional on the version of the object that we saw.

A write holds its choice, so that the assumption outlives the pod that made it. Any newer version
of the object ends that: it either shows the write or has made it impossible.
"""

from dataclasses import dataclass, field
from functools import partial

from corral.engine.actions import ClaimVolume, SelectNode, Write
from corral.engine.allocators.volumes.catalog import Index
from corral.engine.allocators.volumes.storage import Storage, Subject
from corral.engine.allocators.volumes.supply import Choice
from corral.engine.events import Outcome, WriteFinished
from corral.engine.execute.outbox import DOUBT_LASTS, Outbox, PendingWrite
from corral.engine.state.pods import TrackedPod
from corral.engine.state.timers import Due, Timers
from corral.model.volumes import Volume, VolumeClaim


@dataclass(slots=True, eq=False)
class VolumeWrite:
    choice: Choice
    subject: Subject
    version: str
    pods: dict[TrackedPod, None] = field(default_factory=dict)
    pending: PendingWrite | None = None
    reply: WriteFinished | None = None
    may_land: bool = False
    """An attempt was left without an answer."""


class VolumeWrites:
    def __init__(self, storage: Storage, outbox: Outbox, timers: Timers) -> None:
        self._storage = storage
        self._outbox = outbox
        self._timers = timers
        self.answered: dict[TrackedPod, None] = {}
        """The pods that wait for a write which has been answered. The provisioner empties it."""
        self._unseen: Index[Subject, VolumeWrite] = Index()

    def join(self, pod: TrackedPod, choice: Choice, target: Volume | VolumeClaim) -> VolumeWrite:
        """Return the write that puts a choice on this version of its target, sending it if new."""
        subject = (type(target), target.key)
        self.note_change(subject)
        write = next((w for w in self._unseen.get(subject, ()) if w.choice == choice), None)
        if write is None:
            write = VolumeWrite(choice, subject, target.version)
            self._unseen.link(subject, write)
            self._storage.supply.hold(write, (choice,), sent=True)
        write.pods[pod] = None
        self._timers.cancel(Due.VOLUME_WRITE_RETIRED, write)
        if write.pending is None and write.reply is None:
            claim, serial = self._storage.catalog.claims[choice.claim], self._outbox.next_id()
            action: Write = (
                ClaimVolume(serial, pod.spec, target, claim)
                if isinstance(target, Volume)
                else SelectNode(serial, pod.spec, claim, choice.node)
            )
            write.pending = self._outbox.send(action, partial(self._finish, write))
        return write

    def leave(self, pod: TrackedPod, write: VolumeWrite) -> None:
        """Make no further attempt once no pod waits for a write."""
        del write.pods[pod]
        if write.pods:
            return
        if write.pending is not None:
            write.may_land |= write.pending.may_land
            self._outbox.cancel(write.pending)
            write.pending = None
        if not (write.may_land or write.reply):
            self.retire(write)
        elif write in self._storage.supply.held:
            self._timers.set(Due.VOLUME_WRITE_RETIRED, write, self._timers.now + DOUBT_LASTS)

    def note_change(self, subject: Subject) -> None:
        kind, key = subject
        current = self._storage.catalog.by_kind[kind].get(key)
        for write in list(self._unseen.get(subject, ())):
            if current is None or current.version != write.version:
                self.retire(write)

    def _finish(self, write: VolumeWrite, reply: WriteFinished) -> None:
        write.pending, write.reply = None, reply
        if reply.outcome is Outcome.REFUSED:
            self.retire(write)
        self.answered.update(write.pods)

    def retire(self, write: VolumeWrite) -> None:
        if write in self._storage.supply.held:
            self._unseen.unlink(write.subject, write)
            self._storage.supply.release(write)
            self._timers.cancel(Due.VOLUME_WRITE_RETIRED, write)
