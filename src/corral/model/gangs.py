"""How a workload declares that its pods must start together."""

from corral.model.constraints import UNCONSTRAINED, Constraints
from corral.model.resources import Resources
from corral.model.values import EMPTY, Labels, Value

DEFAULT_TIMEOUT = 900.0
MAX_MEMBERS = 50_000


class TaskGroup(Value, frozen=True, kw_only=True):
    name: str
    min_member: int
    request: Resources
    """Of one member, with `pods: 1`."""
    labels: Labels = EMPTY
    constraints: Constraints = UNCONSTRAINED


class GangSpec(Value, frozen=True, kw_only=True, cache_hash=True):
    """YuniKorn's task-group annotations."""

    groups: tuple[TaskGroup, ...]
    timeout: float = DEFAULT_TIMEOUT
    hard: bool = False
    source: str = ""
    """The task-groups annotation verbatim, since placeholders repeat it."""
    parameters: str = ""
    """Likewise the scheduling policy parameters."""


class PodGroup(Value, frozen=True, kw_only=True):
    """A `scheduling.x-k8s.io` PodGroup."""

    namespace: str
    name: str
    min_member: int
    min_resources: Resources = EMPTY
    timeout: float = 60.0
