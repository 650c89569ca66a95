"""The writes and the wait between choosing a pod's node and binding it there.

A pod is reviewed when it starts, and again only when one of its claims or volumes changes, a
write is answered or its time runs out. A review compares what the watches show with what was
chosen, and writes whatever is missing. So a write that lost a race with a harmless change is
simply made again, and a scheduler that has restarted finds nothing left to write.
"""

from functools import partial
from typing import TYPE_CHECKING

from corral.engine.events import Outcome
from corral.engine.filters.volume_affinity import VolumeAffinity
from corral.engine.pods import TrackedPod
from corral.engine.statuses import SKIPPED
from corral.engine.volumes.catalog import Index, claim_key
from corral.engine.volumes.storage import Subject
from corral.engine.volumes.supply import Choice, reachable
from corral.engine.volumes.writes import VolumeWrite, VolumeWrites
from corral.model.pods import Condition
from corral.model.volumes import ClaimRef, Volume, VolumeClaim

if TYPE_CHECKING:
    from corral.engine.world import World

FAILURE = "PodVolumesBindFailure"
REFUSAL_LASTS = 5.0
"""How long a pod that can go nowhere else keeps off the nodes that a provisioner turned down."""


class _BindingError(Exception):
    """The pod's volumes will not become ready on its node."""


class _Job:
    __slots__ = ("choices", "deadline", "shown", "subjects", "writes")

    def __init__(self, choices: tuple[Choice, ...], deadline: float) -> None:
        self.choices = {choice.claim: choice for choice in choices}
        self.deadline = deadline
        self.writes: dict[Choice, VolumeWrite] = {}
        self.shown: set[Choice] = set()
        """The choices that the watch has shown as written."""
        self.subjects: dict[Subject, None] = {}


class Provisioner:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._storage = world.cluster.storage
        self._catalog = self._storage.catalog
        self._jobs: dict[TrackedPod, _Job] = {}
        self._followers: Index[Subject, TrackedPod] = Index()
        self._due: dict[TrackedPod, None] = {}
        self._writes = VolumeWrites(world, self._remind)

    def start(self, pod: TrackedPod) -> bool:
        """Begin to prepare a charged pod's volumes. Return whether its binding must wait.

        The wait ends with `binder.resume(pod, volumes_ready=True)` or `binder.retry_later`.
        """
        world = self._world
        if pod in self._jobs:
            return True
        if not self._choices_stand(pod):
            # It has held its room for a while, for its gang or for victims, so choose again.
            host = pod.place
            world.ledger.release(pod)
            world.ledger.charge(pod, host)
        choices = self._storage.supply.held.get(pod.spec.uid, ())
        job = _Job(choices, world.now + world.options.volume_bind_timeout)
        try:
            if not self._review(pod, job):
                return False
            when = job.deadline
        except _BindingError:
            when = world.now  # The caller is not done with the pod, so fail it in the next step.
        self._jobs[pod] = job
        world.timers.set(job, when, partial(self._remind, pod))
        for choice in choices:
            world.timers.cancel((self, choice.claim))
        return True

    def cancel(self, pod: TrackedPod) -> None:
        """Stop, if started. The pod is about to lose its node."""
        if (job := self._jobs.pop(pod, None)) is None:
            return
        self._due.pop(pod, None)
        self._world.timers.cancel(job)
        for subject in job.subjects:
            self._followers.unlink(subject, pod)
        for write in job.writes.values():
            self._writes.leave(pod, write)
        for claim in job.choices:
            if claim in self._storage.supply.refused:
                self._forgive_later(claim, pod, is_backing_off=True)

    def settle(self) -> None:
        """Called once in each step, before any decision."""
        for subject in self._storage.changed:
            self._writes.note_change(subject)
            self._due.update(self._followers.get(subject, {}))
        self._storage.changed.clear()
        due, self._due = self._due, {}
        for pod in due:
            if job := self._jobs.get(pod):
                self._advance(pod, job)

    def _remind(self, pod: TrackedPod) -> None:
        self._due[pod] = None

    def _advance(self, pod: TrackedPod, job: _Job) -> None:
        world = self._world
        try:
            awaited = self._review(pod, job)
            if awaited and world.now >= job.deadline:
                timeout = world.options.volume_bind_timeout
                raise _BindingError(f"gave up after {timeout:g} s of waiting for {awaited}")
        except _BindingError as error:
            message = f"preparing volumes on node {pod.place.name}: {error}"
            world.binder.retry_later(pod, FAILURE, message)
            return
        if awaited:
            world.timers.start(job, job.deadline, partial(self._remind, pod))
        else:
            self.cancel(pod)
            world.binder.resume(pod, volumes_ready=True)

    def _choices_stand(self, pod: TrackedPod) -> bool:
        supply, nodes = self._storage.supply, self._storage.nodes
        for claim in self._catalog.delayed_claims(pod.spec):
            choice = supply.assumed(claim)
            if choice is None or choice not in supply.held.get(pod.spec.uid, ()):
                return False
            volume = self._catalog.volumes.get(choice.volume)
            if volume and not reachable(nodes, volume.affinity)[pod.place.row]:
                return False
        return True

    def _review(self, pod: TrackedPod, job: _Job) -> str | None:
        """Write what is missing, and return what the pod still waits for. Or raise."""
        catalog, spec = self._catalog, pod.spec
        awaited: list[str] = []
        subjects: list[Subject] = []
        unwritten: list[tuple[Choice, Volume | VolumeClaim]] = []
        for wanted in spec.constraints.claims:
            if flaw := catalog.flaw(spec, wanted):
                raise _BindingError(flaw)
            claim = catalog.claims[claim_key(spec, wanted)]
            choice = job.choices.get(claim.key)
            subjects.append((VolumeClaim, claim.key))
            if choice and choice.claim_uid != claim.uid:
                raise _BindingError(f"volume claim {claim.name} was replaced")
            if not claim.volume:
                if choice is None:
                    raise _BindingError(f"claim {claim.name} can no longer get a volume there")
                if target := self._target(job, choice, claim):
                    unwritten.append((choice, target))
            if volume := claim.volume or (choice and choice.volume):
                subjects.append((Volume, volume))
                if not (claim.bound and volume in catalog.volumes):
                    awaited.append(f"claim {claim.name} to be bound to volume {volume}")
            else:
                awaited.append(f"claim {claim.name} to be provisioned")
        for cause, rejected in VolumeAffinity(self._storage, spec).rejections():
            if rejected[pod.place.row]:
                raise _BindingError(f"its labels {cause}")
        if not awaited:
            return None
        # Only now, so that a pod that is bound to fail pins none of its claims.
        for choice, target in unwritten:
            if lost := job.writes.pop(choice, None):
                self._writes.leave(pod, lost)
            job.writes[choice] = self._writes.join(pod, choice, target)
        for subject in subjects:
            job.subjects[subject] = None
            self._followers.link(subject, pod)
        message = f"has room on node {pod.place.name}, and waits for {awaited[0]}"
        self._world.statuses.tell(pod, Condition(SKIPPED, f"the pod {message}"))
        return awaited[0]

    def _target(self, job: _Job, choice: Choice, claim: VolumeClaim) -> Volume | VolumeClaim | None:
        """Return the object to which an unbound claim's choice must be written now, if any."""
        target: Volume | VolumeClaim = claim
        is_shown = claim.selected_node == choice.node
        if not self._storage.supply.stands(choice, claim):
            if claim.selected_node:
                raise _BindingError(f"claim {claim.name} was given to node {claim.selected_node}")
            raise _BindingError(f"volume {choice.volume} can no longer serve claim {claim.name}")
        if choice.volume:
            target = volume = self._catalog.volumes[choice.volume]
            is_shown = volume.claim == ClaimRef(claim.key, claim.uid)
        if is_shown:
            job.shown.add(choice)
            return None
        write = job.writes.get(choice)
        reply = write.reply if write else None
        if reply and reply.outcome is Outcome.REFUSED:
            raise _BindingError(f"cannot update {_describe(target)}: {reply.message}")
        is_past = write is not None and reply is not None and write.version != target.version
        if choice in job.shown or (is_past and reply and reply.outcome is Outcome.DONE):
            if choice.volume:
                raise _BindingError(f"volume {choice.volume} was taken from claim {claim.name}")
            self._storage.supply.refused.link(claim.key, choice.node)
            raise _BindingError(f"the provisioner of claim {claim.name} asks for another node")
        return target if write is None or is_past else None

    def _forgive_later(self, claim: str, pod: TrackedPod, *, is_backing_off: bool) -> None:
        """Offer the refused nodes again, once the pod has had its chance to find another."""
        timers = self._world.timers

        def expire() -> None:
            if is_backing_off:
                self._forgive_later(claim, pod, is_backing_off=pod in timers)
            else:
                self._storage.supply.forgive(claim)

        timers.set((self, claim), self._world.now + REFUSAL_LASTS, expire)


def _describe(target: Volume | VolumeClaim) -> str:
    return f"{'volume' if isinstance(target, Volume) else 'claim'} {target.name}"
