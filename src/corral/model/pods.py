"""Pods, and what their YuniKorn labels and annotations say about them."""

from enum import StrEnum

from corral.model.constraints import UNCONSTRAINED, Constraints
from corral.model.devices import Grant, PodClaim
from corral.model.dialects import JOBS, Membership
from corral.model.gangs import GangSpec
from corral.model.resources import Resources
from corral.model.selectors import parse_int64
from corral.model.topology import Locality
from corral.model.values import EMPTY, Labels, Value

NOBODY = "nobody"
DEFAULT_GRACE = 30.0


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Identity(Value, frozen=True, cache_hash=True):
    user: str = NOBODY
    groups: tuple[str, ...] = ()
    """Empty until the partition's resolver has supplied them."""


class Remark(Value, frozen=True):
    """A flaw in a pod's metadata. It earns a Warning event, and the pod is still scheduled."""

    reason: str
    action: str
    message: str


class Submission(Value, frozen=True, kw_only=True):
    """What a pod that is ours to schedule asks for. Sibling pods usually share one."""

    application: str | None = None
    """As written on the pod. None if the ID is to be generated."""
    queue: str = ""
    identity: Identity = Identity()
    may_preempt: bool = True
    allow_preemption: bool | None = None
    """None leaves it to the priority class."""
    priority_class: str = ""
    required_node: str | None = None
    gang: GangSpec | None = None
    task_group: str = ""
    groups: tuple[Membership, ...] = ()
    """The groups that it names, then its owners from the outermost in. At most one is its gang."""
    placeholder: bool = False
    owner_pod: str | None = None
    """The uid of the pod that owns this one, as a Spark driver owns its executors."""
    controller: str | None = None
    """Tells one run from the next: the uid of its JobSet, or else of whatever controls it."""
    owners: tuple[str, ...] = ()
    """For people to search by: the objects that it belongs to, as in `Job/train`."""
    service: bool = False
    """It is restarted whenever it ends, as a Deployment's pod is."""
    disrupts_gang: bool | None = None
    """Whether its whole gang goes if preemption takes it. None leaves it to the queue."""
    expected_runtime: float | None = None
    """Its user's hint, in seconds. Nothing enforces it."""
    locality: Locality | None = None
    image: str = ""
    """That of its first container."""
    service_account: str = "default"
    pull_secrets: tuple[str, ...] = ()
    remarks: tuple[Remark, ...] = ()

    @property
    def pod_group(self) -> str:
        """The name of the group that it names, as opposed to one of its owners."""
        return self.groups[0].name if self.groups and self.groups[0].dialect not in JOBS else ""


class Condition(Value, frozen=True):
    """A `PodScheduled` condition whose status is `False`."""

    reason: str
    message: str


class Pod(Value, frozen=True, kw_only=True):
    uid: str
    namespace: str
    name: str
    request: Resources
    """The effective request, with `pods: 1` and without zeros."""
    created: float = 0.0
    labels: Labels = EMPTY
    constraints: Constraints = UNCONSTRAINED
    priority: int = 0
    submission: Submission | None = None
    """None for a foreign pod: one that belongs to another scheduler."""
    node: str | None = None
    phase: Phase = Phase.PENDING
    unready: bool = False
    """Its kubelet has reported on it, and not that it is ready."""
    gated: bool = False
    static: bool = False
    """Owned by its node."""
    scheduled: float | None = None
    """When it was bound, by the API server's clock."""
    started: float | None = None
    """When its kubelet took it on, which is a little after its binding."""
    finished: float | None = None
    """For a pod that has ended: when its last container did, if its kubelet says."""
    end_reason: str = ""
    """For a pod that has failed: Kubernetes' word for why, such as `OOMKilled`."""
    limit: float | None = None
    """Seconds from `started` until its kubelet stops it. It can be lowered, and never raised."""
    grace: float = DEFAULT_GRACE
    """Seconds that it may take to stop."""
    deleted_at: float | None = None
    """Set while the pod terminates: when its grace period ends."""
    disrupted: bool = False
    """It is being evicted or preempted, as opposed to deleted by its owner."""
    nominated_node: str | None = None
    condition: Condition | None = None
    device_claims: tuple[PodClaim, ...] = ()
    has_extended_claim: bool = False
    """A scheduler has made a claim for its extended resources."""
    cards: tuple[Grant, ...] = ()
    """The shares of GPUs that HAMi's annotation says a bound pod has."""

    @property
    def ended(self) -> bool:
        return self.phase is Phase.SUCCEEDED or self.phase is Phase.FAILED

    def rank(self, membership: Membership) -> tuple[int, ...]:
        """Return its place within its role, or nothing if its labels do not number it."""
        numbers = [parse_int64(self.labels.get(key, "")) for key in membership.rank_labels]
        return tuple(number for number in numbers if number is not None)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"
