"""Label selectors and node selector terms, in a canonical form."""

from collections.abc import Iterable, Mapping

from corral.kube.decode.names import is_label_key, is_label_value
from corral.kube.decode.wire import DecodeError, Wire, in_order, quote
from corral.model.selectors import (
    NODE_NAME,
    NOTHING,
    NodeTerms,
    Operator,
    Requirement,
    Selector,
    parse_int64,
)

_LABEL_OPERATORS = (Operator.IN, Operator.NOT_IN, Operator.EXISTS, Operator.DOES_NOT_EXIST)
_NODE_OPERATORS = tuple(Operator)


class WireRequirement(Wire):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class WireSelector(Wire):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[WireRequirement, ...] = ()


class WireNodeTerm(Wire):
    match_expressions: tuple[WireRequirement, ...] = ()
    match_fields: tuple[WireRequirement, ...] = ()


class WireNodeSelector(Wire):
    node_selector_terms: tuple[WireNodeTerm, ...] = ()


def label_selector(wire: WireSelector | None, extra: Iterable[Requirement] = ()) -> Selector:
    """Read a selector, narrowed by `extra`. A null one matches nothing, and `{}` everything."""
    if wire is None:
        return NOTHING
    return _all_of(
        *Selector.of(wire.match_labels or {}).requirements,
        *(_requirement(each, _LABEL_OPERATORS) for each in wire.match_expressions),
        *extra,
    )


def own_values(
    keys: Iterable[str], labels: Mapping[str, str], operator: Operator = Operator.IN
) -> list[Requirement]:
    """Turn `matchLabelKeys` into requirements. A key that the pod lacks adds none."""
    return [Requirement(key, operator, (labels[key],)) for key in keys if key in labels]


def node_terms(wire: WireNodeSelector) -> NodeTerms:
    terms = {node_term(term) for term in wire.node_selector_terms} - {NOTHING}
    return in_order(terms) or (NOTHING,)


def node_term(wire: WireNodeTerm) -> Selector:
    try:
        requirements = [
            *(_requirement(each, _NODE_OPERATORS) for each in wire.match_expressions),
            *(_field_requirement(each) for each in wire.match_fields),
        ]
    except DecodeError:
        return NOTHING  # As in kube-scheduler, which lets the other terms decide.
    return _all_of(*requirements) if requirements else NOTHING


def _all_of(*requirements: Requirement) -> Selector:
    return Selector(in_order(set(requirements)))


def _requirement(wire: WireRequirement, allowed: tuple[Operator, ...]) -> Requirement:
    if wire.operator not in allowed:
        raise DecodeError(f"{quote(wire.operator)} is not a selector operator")
    if not is_label_key(wire.key):
        raise DecodeError(f"{quote(wire.key)} is not a valid label key")
    operator, values = Operator(wire.operator), wire.values
    if operator in (Operator.IN, Operator.NOT_IN):
        valid, needed = bool(values), "at least one value"
    elif operator in (Operator.GT, Operator.LT):
        valid, needed = len(values) == 1 and parse_int64(values[0]) is not None, "one integer"
    else:
        valid, needed = not values, "no values"
    if not valid:
        raise DecodeError(f"operator {operator} on {quote(wire.key)} takes {needed}")
    for value in values:
        if not is_label_value(value):
            raise DecodeError(f"{quote(value)} is not a valid label value")
    return Requirement(wire.key, operator, tuple(sorted(set(values))))


def _field_requirement(wire: WireRequirement) -> Requirement:
    if wire.key != "metadata.name" or wire.operator not in ("In", "NotIn") or len(wire.values) != 1:
        raise DecodeError("matchFields takes metadata.name, In or NotIn, and one value")
    return Requirement(NODE_NAME, Operator(wire.operator), wire.values)
