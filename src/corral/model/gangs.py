"""How a workload declares that its pods must start together."""

from corral.model.constraints import UNCONSTRAINED, Constraints
from corral.model.dialects import LEADER, Dialect
from corral.model.resources import Resources
from corral.model.topology import Locality
from corral.model.values import EMPTY, Labels, Value

DEFAULT_TIMEOUT = 900.0
DEFAULT_POD_GROUP_TIMEOUT = 60.0
TIMEOUT_REASON = "ResourceReservationTimeout"
TIMEOUT_MESSAGE = "Scheduling has timed out due to insufficient resources"
MAX_MEMBERS = 50_000
MAX_ROLES = 1000


class TaskGroup(Value, frozen=True, kw_only=True):
    name: str
    min_member: int
    request: Resources
    """Of one member, with `pods: 1`."""
    labels: Labels = EMPTY
    constraints: Constraints = UNCONSTRAINED
    locality: Locality | None = None


class GangSpec(Value, frozen=True, kw_only=True, cache_hash=True):
    """YuniKorn's task-group annotations."""

    groups: tuple[TaskGroup, ...]
    timeout: float | None = None
    """None is the default, which does not run out while the gang's hold is on course."""
    hard: bool = False
    source: str = ""
    """The task-groups annotation verbatim, since placeholders repeat it."""
    parameters: str = ""
    """Likewise the scheduling policy parameters."""


class Template(Value, frozen=True, kw_only=True):
    """What the members of a role will look like, as their owner describes them."""

    request: Resources
    labels: Labels = EMPTY
    """Only those that its own rules select, so that no Service or controller takes it for real."""
    constraints: Constraints = UNCONSTRAINED
    placement: str = "{}"
    """The fields behind `constraints` as JSON, since placeholders repeat them."""


class Role(Value, frozen=True, kw_only=True):
    """The members of a group that do the same job."""

    name: str
    min_member: int
    gang: int = 0
    """Roles with the same number start together. Those of different numbers are separate gangs."""
    template: Template | None = None
    """Set if its members are created only after others have started, so room is held for them."""
    leaders: int = 0
    """How many of such a role's members are created at once all the same."""
    locality: Locality | None = None
    follows: str = ""
    """A node label, if its members will be pinned to the domain that their leader is bound in."""


LEADER_ROLE = Role(name=LEADER, min_member=1)


class PodGroup(Value, frozen=True, kw_only=True):
    """What an object of any dialect declares about the pods that name it."""

    dialect: Dialect = Dialect.COSCHEDULING
    uid: str = ""
    roles: tuple[Role, ...] = ()
    """Each has its own minimum. What `min_member` asks beyond their sum can be of any role."""
    finished: int = 0
    """Members that have done their part, and whose pods may be gone."""
    failure: str = ""
    """Kubernetes' word for why a Job has failed, such as `DeadlineExceeded`. It decides nothing."""
    queue: str = ""
    asked: bool | None = None
    """The object's own answer to whether its pods are a gang."""
    disrupts_gang: bool | None = None
    locality: Locality | None = None
    """For all its pods, beside what they or their roles ask."""
    flaw: str = ""
    """Names the field that cannot be read, and the cause. Its pods then wait."""
    ignored: tuple[str, ...] = ()
    """The fields that ask for something which Corral does not do."""
    namespace: str
    name: str
    min_member: int
    min_resources: Resources = EMPTY
    timeout: float | None = None

    def role(self, name: str) -> Role | None:
        return next((each for each in self.roles if each.name == name), None)
