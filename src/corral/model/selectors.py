"""Selectors over the labels of pods, namespaces and nodes."""

import re
from collections.abc import Mapping
from enum import StrEnum

from corral.model.values import Value

NODE_NAME = " name"
"""The key of a `matchFields` requirement on `metadata.name`. No label can have it."""

_INTEGER = re.compile(r"[+-]?[0-9]{1,64}")


class Operator(StrEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"
    GT = "Gt"
    LT = "Lt"


def parse_int64(text: str) -> int | None:
    """Read a decimal as Kubernetes does. `int()` would also accept `1_0` and padding."""
    if _INTEGER.fullmatch(text) and -(2**63) <= (number := int(text)) < 2**63:
        return number
    return None


class Requirement(Value, frozen=True, cache_hash=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Judge the value of the label `key`, which is None if the label is absent."""
        operator = self.operator
        if operator is Operator.IN:
            return value in self.values
        if operator is Operator.NOT_IN:
            return value not in self.values
        if operator is Operator.EXISTS:
            return value is not None
        if operator is Operator.DOES_NOT_EXIST:
            return value is None
        if value is None or len(self.values) != 1:
            return False
        actual, bound = parse_int64(value), parse_int64(self.values[0])
        if actual is None or bound is None:
            return False
        return actual > bound if operator is Operator.GT else actual < bound

    def __str__(self) -> str:
        key = "metadata.name" if self.key == NODE_NAME else self.key
        if self.operator is Operator.IN and len(self.values) == 1:
            return f"{key}={self.values[0]}"
        return f"{key} {self.operator}" + (f" ({', '.join(self.values)})" if self.values else "")


class Selector(Value, frozen=True, cache_hash=True):
    """Requirements that must all hold, so one with none matches everything.

    Kubernetes' null selector, which matches nothing, is `NOTHING`.
    """

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> "Selector":
        return cls(tuple(Requirement(key, Operator.IN, (labels[key],)) for key in sorted(labels)))

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:
            if not requirement.accepts(labels.get(requirement.key)):
                return False
        return True

    def __str__(self) -> str:
        if self == NOTHING:
            return "nothing"
        return ", ".join(map(str, self.requirements)) or "anything"


EVERYTHING = Selector()
NOTHING = Selector((Requirement("", Operator.IN),))

NodeTerms = tuple[Selector, ...]
"""Node selector terms, of which one must match. An empty or unparsable term is `NOTHING`."""
