"""The writes and the wait between choosing a pod's node and binding it there.

A pod is reviewed when it starts, and again only when one of its claims or volumes changes, a
write is answered or its time runs out. A review compares what the watches show with what was
chosen, and writes whatever is missing. So a write that lost a race with a harmless change is
simply made again, and a scheduler that has restarted finds nothing left to write.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from corral.engine.allocators.volumes.catalog import Index, claim_key
from corral.engine.allocators.volumes.storage import Storage, Subject
from corral.engine.allocators.volumes.supply import Choice, reachable
from corral.engine.events import Outcome
from corral.engine.execute.outbox import Outbox
from corral.engine.execute.statuses import SKIPPED, Statuses
from corral.engine.execute.volume_writes import VolumeWrite, VolumeWrites
from corral.engine.rules.volume_affinity import VolumeAffinity
from corral.engine.state.cluster import Cluster
from corral.engine.state.ledger import Ledger
from corral.engine.state.pods import TrackedPod
from corral.engine.state.settings import Settings
from corral.engine.state.timers import Due, Timers
from corral.model.pods import Condition
from corral.model.volumes import ClaimRef, Volume, VolumeClaim

FAILURE = "PodVolumesBindFailure"
REFUSAL_LASTS = 5.0
"""How long a pod that can go nowhere else keeps off the nodes that a provisioner turned down."""


class _BindingError(Exception):
    """The pod's volumes will not become ready on its node."""


@dataclass(slots=True, eq=False)
class _Job:
    """The preparation of one pod's volumes."""

    choices: dict[str, Choice]
    deadline: float
    awaited: str = ""
    writes: dict[Choice, VolumeWrite] = field(default_factory=dict)
    shown: set[Choice] = field(default_factory=set)
    """The choices that the watch has shown as written."""
    subjects: dict[Subject, None] = field(default_factory=dict)


@dataclass(eq=False)
class Provisioner:
    cluster: Cluster
    ledger: Ledger
    settings: Settings
    timers: Timers
    outbox: Outbox
    statuses: Statuses

    def __post_init__(self) -> None:
        self._storage = self.cluster.allocator(Storage)
        self._catalog = self._storage.catalog
        self._jobs: dict[TrackedPod, _Job] = {}
        self._followers: Index[Subject, TrackedPod] = Index()
        self.writes = VolumeWrites(self._storage, self.outbox, self.timers)
        self._due = self.writes.answered

    def awaited(self, pod: TrackedPod) -> str | None:
        """Say what a pod's volumes wait for. None means that none are being prepared."""
        return self._jobs[pod].awaited if pod in self._jobs else None

    def start(self, pod: TrackedPod) -> bool:
        """Begin to prepare a charged pod's volumes. Return whether its binding must wait."""
        if pod in self._jobs:
            return True
        if not self._choices_stand(pod):
            # It has held its room for a while, for its gang or for victims, so choose again.
            self.ledger.choose_again([pod], Storage)
        choices = self._storage.supply.held.get(pod.spec.uid, ())
        deadline = self.timers.now + self.settings.options.volume_bind_timeout
        job = _Job({choice.claim: choice for choice in choices}, deadline)
        try:
            if not self._review(pod, job):
                return False
            when = job.deadline
        except _BindingError:
            # The caller is not done with the pod, so fail it in the next step.
            when = self.timers.now
        self._jobs[pod] = job
        self.timers.set(Due.VOLUMES_OVERDUE, pod, when)
        for choice in choices:
            self.timers.cancel(Due.PROVISIONER_FORGIVEN, choice.claim)
        return True

    def cancel(self, pod: TrackedPod) -> None:
        """Stop, if started. The pod is about to lose its node."""
        if (job := self._jobs.pop(pod, None)) is None:
            return
        self._due.pop(pod, None)
        self.timers.cancel(Due.VOLUMES_OVERDUE, pod)
        for subject in job.subjects:
            self._followers.unlink(subject, pod)
        for write in job.writes.values():
            self.writes.leave(pod, write)
        for claim in job.choices:
            if claim in self._storage.supply.refused:
                # The refused nodes are offered again once the pod has had its chance at another.
                pause = pod.back_off + REFUSAL_LASTS
                self.timers.set(Due.PROVISIONER_FORGIVEN, claim, self.timers.now + pause)

    def settle(self) -> Iterator[tuple[TrackedPod, str]]:
        """Yield each pod whose wait has ended, with what went wrong, if anything."""
        for subject in self._storage.changed:
            self.writes.note_change(subject)
            self._due.update(self._followers.get(subject, {}))
        self._storage.changed.clear()
        due = list(self._due)
        self._due.clear()
        for pod in due:
            try:
                if (job := self._jobs.get(pod)) and self._is_done(pod, job):
                    self.cancel(pod)
                    yield pod, ""
            except _BindingError as error:
                yield pod, f"preparing volumes on node {pod.place.name}: {error}"

    def remind(self, pod: TrackedPod) -> None:
        self._due[pod] = None

    def _is_done(self, pod: TrackedPod, job: _Job) -> bool:
        if not (awaited := self._review(pod, job)):
            return True
        if self.timers.now >= job.deadline:
            timeout = self.settings.options.volume_bind_timeout
            raise _BindingError(f"gave up after {timeout:g} s of waiting for {awaited}")
        self.timers.start(Due.VOLUMES_OVERDUE, pod, job.deadline)
        return False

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
        for cause, rejected in VolumeAffinity(self.cluster, spec).rejections():
            if rejected[pod.place.row]:
                raise _BindingError(f"its labels {cause}")
        if not awaited:
            return None
        # Only now, so that a pod that is bound to fail pins none of its claims.
        for choice, target in unwritten:
            if lost := job.writes.pop(choice, None):
                self.writes.leave(pod, lost)
            job.writes[choice] = self.writes.join(pod, choice, target)
        for subject in subjects:
            job.subjects[subject] = None
            self._followers.link(subject, pod)
        message = f"has room on node {pod.place.name}, and waits for {awaited[0]}"
        self.statuses.tell(pod, Condition(SKIPPED, f"the pod {message}"))
        job.awaited = awaited[0]
        return awaited[0]

    def _target(self, job: _Job, choice: Choice, claim: VolumeClaim) -> Volume | VolumeClaim | None:
        """Return the object to which an unbound claim's choice must be written now, if any."""
        target: Volume | VolumeClaim = claim
        is_shown = claim.selected_node == choice.node
        if not self._storage.supply.stands(choice, claim):
            if node := self._storage.supply.selected_node(claim):
                raise _BindingError(f"claim {claim.name} was given to node {node}")
            if choice.node:
                raise _BindingError(f"node {choice.node}, chosen for claim {claim.name}, is gone")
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


def _describe(target: Volume | VolumeClaim) -> str:
    return f"{'volume' if isinstance(target, Volume) else 'claim'} {target.name}"
