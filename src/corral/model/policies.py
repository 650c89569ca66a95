"""Cluster objects that set the rules under which pods run."""

from corral.model.resources import Resources
from corral.model.selectors import Selector
from corral.model.values import EMPTY, Labels, Value


class Namespace(Value, frozen=True, kw_only=True):
    name: str
    labels: Labels = EMPTY
    quota: Resources | None = None
    guaranteed: Resources | None = None
    max_applications: int | None = None
    parent_queue: str = ""


class PriorityClass(Value, frozen=True, kw_only=True):
    name: str
    allow_preemption: bool = True


class DisruptionBudget(Value, frozen=True, kw_only=True):
    namespace: str
    name: str
    selector: Selector
    allowed: int
    """Zero while the status lags behind the spec, as the Eviction API would have it."""
    disrupted: frozenset[str] = frozenset()
    """Names of the pods whose eviction `allowed` already counts."""
