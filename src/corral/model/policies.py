"""Cluster objects that set the rules under which pods run."""

from collections.abc import Iterable

from msgspec.structs import replace

from corral.model.pods import Phase, Pod
from corral.model.resources import Resources
from corral.model.selectors import Selector
from corral.model.values import EMPTY, FrozenMap, Labels, Value


class Namespace(Value, frozen=True, kw_only=True):
    name: str
    labels: Labels = EMPTY
    quota: Resources | None = None
    guaranteed: Resources | None = None
    max_applications: int | None = None
    parent_queue: str = ""
    flaws: FrozenMap[str, str] = EMPTY
    """By the name of a limit above: which annotation is wrong, and why."""

    def keeping_limits_of(self, before: "Namespace") -> "Namespace":
        """Fill in what cannot be read from the version before, so that a typo lifts no limit."""
        kept: dict[str, object] = {}
        for name in self.flaws:
            old, new = getattr(before, name), getattr(self, name)
            kept[name] = FrozenMap(old | new) if old and new else new or old
        return replace(self, **kept)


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
    always_allows_unready: bool = False
    is_met: bool = False
    """It wants some healthy pods, and has as many."""


def guarding(pod: Pod, budgets: Iterable[DisruptionBudget]) -> list[DisruptionBudget]:
    """Return those of its namespace's budgets that the Eviction API would hold a pod to.

    An eviction takes one from a single budget's `allowed`, and is refused if there are several.
    """
    if pod.unready and pod.phase is Phase.PENDING:
        return []
    match [each for each in budgets if each.selector.matches(pod.labels)]:
        case [only] if pod.unready and (only.always_allows_unready or only.is_met):
            return []
        case covering:
            return covering
