"""Nodes, their taints and the tolerations that answer them."""

from enum import StrEnum

from corral.model.resources import Resources
from corral.model.selectors import parse_int64
from corral.model.values import EMPTY, Labels, Value


class Effect(StrEnum):
    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


class Taint(Value, frozen=True):
    key: str
    value: str = ""
    effect: str = Effect.NO_SCHEDULE

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            actual, bound = parse_int64(taint.value), parse_int64(self.value)
            if actual is None or bound is None:
                return False
            return actual > bound if self.operator == "Gt" else actual < bound
        if self.operator in ("", "Equal"):
            return self.value == taint.value
        return self.operator == "Exists"


class Node(Value, frozen=True, kw_only=True):
    name: str
    allocatable: Resources
    labels: Labels = EMPTY
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    ready: bool | None = True
    """Its Ready condition, with None for Unknown. Only taints keep pods off it."""
    features: frozenset[str] = frozenset()
    """What its kubelet declares that it supports, in `status.declaredFeatures`."""
    goes_away: float | None = None
    """When its maintenance begins, as Unix time."""
