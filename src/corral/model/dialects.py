"""The ways of declaring a gang other than YuniKorn's annotations, and a pod's part in one."""

from enum import StrEnum

from corral.model.values import Value


class Dialect(StrEnum):
    """Each value is what users call the thing that declares the gang."""

    COSCHEDULING = "PodGroup"
    VOLCANO = "Volcano PodGroup"
    KUBERNETES = "Kubernetes PodGroup"
    WORKLOAD = "Workload"
    KUEUE = "Kueue pod group"
    LEADER_WORKER_SET = "LeaderWorkerSet"
    JOB_SET = "JobSet"
    PYTORCH_JOB = "PyTorchJob"
    MPI_JOB = "MPIJob"
    VOLCANO_JOB = "Volcano Job"
    JOB = "Job"


JOBS = frozenset(
    {Dialect.JOB_SET, Dialect.PYTORCH_JOB, Dialect.MPI_JOB, Dialect.VOLCANO_JOB, Dialect.JOB}
)
"""Their pods need not start together, so they are gangs only where that is asked for."""

SIZE_FIELDS = {
    Dialect.KUEUE: "kueue.x-k8s.io/pod-group-total-count",
    Dialect.LEADER_WORKER_SET: "leaderworkerset.sigs.k8s.io/size",
}
"""The dialects whose pods state their gang's size, and the annotation that does."""

ROLE_FIELDS = {
    Dialect.WORKLOAD: "spec.workloadRef.podGroup",
    Dialect.JOB_SET: "label jobset.sigs.k8s.io/replicatedjob-name",
}
"""The dialects in which a pod's role says which of an object's gangs it is in, and its field."""

LEADER, WORKER = "leader", "worker"
"""The roles in a LeaderWorkerSet. Its workers are deleted with their leader."""


class Membership(Value, frozen=True, kw_only=True, cache_hash=True):
    """What a pod says of a group that it belongs to."""

    dialect: Dialect = Dialect.COSCHEDULING
    name: str
    """Of the object that declares the group, in the pod's namespace."""
    uid: str = ""
    """Of that object, if the pod gives it. A namesake's declaration then does not apply."""
    instance: str = ""
    """Tells apart the gangs of one object, such as its replicas or its restarts."""
    role: str = ""
    size: int | None = None
    """Of the whole gang, in a dialect whose pods state it."""
    asked: bool | None = None
    """The pod's own answer to whether its owner's pods are a gang."""
    rank_labels: tuple[str, ...] = ()
    """The labels that number the pod within its role, the most significant first."""
    flaw: str = ""
    """Names the field that cannot be read, and the cause."""

    @property
    def replica(self) -> str:
        """Which it is of the gangs that one object runs side by side, if there can be several."""
        if self.dialect is Dialect.WORKLOAD:
            return "-".join(filter(None, (self.role, self.instance)))
        return "" if self.dialect in JOBS else self.instance.partition("/")[0]

    @property
    def title(self) -> str:
        return f"{f'group {self.replica} of ' if self.replica else ''}{self.dialect} {self.name}"

    @property
    def application(self) -> str:
        """The ID of the group's application, for pods that bring none."""
        kind = self.dialect.lower().replace(" ", "-")
        return "-".join(filter(None, (kind, self.name, self.replica)))
