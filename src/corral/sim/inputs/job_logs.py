"""Another batch system's log of past jobs, and the pods that stand for them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from corral.model.gangs import MAX_MEMBERS, GangSpec, TaskGroup
from corral.model.nodes import Node
from corral.model.pods import Identity, Pod, Submission
from corral.model.resources import Resources
from corral.sim.cluster import Behaviour
from corral.sim.inputs.problems import MAX_SECONDS, Allowance, InputError, Notes
from corral.sim.scenario import Arrival


@dataclass(frozen=True, slots=True, kw_only=True)
class LoggedJob:
    place: str
    name: str
    submitted: float
    seconds: float
    limit: float | None
    pods: int
    request: Resources
    """Of each pod."""
    identity: Identity
    program: str = ""
    """Stands for the image, so that the predictor can tell a user's programs apart."""
    queue: str = ""


@dataclass(eq=False, kw_only=True)
class JobLog:
    file: str
    is_dated: bool
    """Whether jobs were submitted at Unix times, and not at times from the start."""
    jobs: list[LoggedJob] = field(default_factory=list)
    machine: list[Node] = field(default_factory=list)
    """The nodes that it says it was recorded on."""

    def arrivals(self, allowance: Allowance, notes: Notes) -> Iterator[tuple[str, Arrival]]:
        """Yield each pod with its place. A job is a gang that waits for as long as it takes."""
        for job in self.jobs:
            allowance.take_pods(job.pods, job.place)
            if job.pods > MAX_MEMBERS:
                raise InputError(job.place, f"a gang has at most {MAX_MEMBERS:,} members")
        for job in self.jobs:
            seconds = job.seconds
            if job.limit is not None and seconds > job.limit:
                notes.count(f"{self.file}: runs that outlasted their limit end at it", "job")
                seconds = job.limit
            pod, behaviour = self._pod(job), Behaviour(duration=seconds, controlled=True)
            for index in range(job.pods):
                arrival = Arrival(
                    pod=replace(pod, name=f"{job.name}-{index}") if job.pods > 1 else pod,
                    behaviour=behaviour,
                    offset=0.0 if self.is_dated else job.submitted,
                    dated=self.is_dated,
                    owner_kind="Job",
                )
                yield job.place, arrival

    def _pod(self, job: LoggedJob) -> Pod:
        group = TaskGroup(name="pods", min_member=job.pods, request=job.request)
        gang = GangSpec(groups=(group,), hard=True, timeout=MAX_SECONDS) if job.pods > 1 else None
        return Pod(
            uid="",
            namespace="default",
            name=job.name,
            request=job.request,
            created=job.submitted if self.is_dated else 0.0,
            limit=job.limit,
            grace=0.0,
            submission=Submission(
                application=job.name,
                queue=job.queue,
                identity=job.identity,
                image=job.program,
                gang=gang,
                task_group=group.name if gang else "",
            ),
        )
