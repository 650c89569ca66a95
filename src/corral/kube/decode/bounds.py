"""The checks that the API server gives a pod's spec, for the same fields in an annotation.

The server never looks inside an annotation, so a task group reaches Corral unchecked. Each
function raises a `DecodeError` that begins with the path of the field.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from corral.kube.decode import names
from corral.kube.decode.constraints import (
    MAX_WEIGHT,
    PREFERRED,
    REQUIRED,
    WireNodeAffinity,
    WirePlacement,
    WirePodAffinity,
    WirePodTerm,
    WireSpread,
    WireToleration,
)
from corral.kube.decode.requests import Quantities, read_quantity
from corral.kube.decode.selectors import WireNodeTerm, WireRequirement, WireSelector
from corral.kube.decode.wire import DecodeError, quote
from corral.model.nodes import Effect
from corral.model.quantity import NANO
from corral.model.selectors import parse_int64

T = TypeVar("T")

MAX_INT32 = 2**31 - 1
_MAX_ANNOTATION_BYTES = 256 * 1024
_LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


def annotation_bytes(text: str, field: str) -> bytes:
    data = text.encode()
    _require(len(data) <= _MAX_ANNOTATION_BYTES, field, "must not be longer than 256 KiB")
    return data


def can_be_requested(name: str) -> bool:
    is_known = name in ("cpu", "memory", "ephemeral-storage") or name.startswith("hugepages-")
    is_extended = "/" in name and not name.startswith("requests.")
    return (is_known or is_extended) and names.is_label_key(name)


def check_requests(quantities: Quantities, field: str) -> None:
    for name, quantity in quantities.items():
        _require(can_be_requested(name), field, f"a container cannot request {quote(name)}")
        path = f"{field}.{name}"
        nanos = read_quantity(quantity, path)
        if name.startswith("hugepages-"):
            page = read_quantity(name.removeprefix("hugepages-"), path)
            _require(page > 0 and nanos % page == 0, path, "must be a whole number of pages")
            _require("cpu" in quantities or "memory" in quantities, path, "needs cpu or memory")
        elif "/" in name and "kubernetes.io/" not in name:
            _require(nanos % NANO == 0, path, "must be a whole number")


def check_placement(wire: WirePlacement) -> None:
    _labels(wire.node_selector or {}, "nodeSelector")
    for toleration, path in _indexed(wire.tolerations, "tolerations"):
        _toleration(toleration, path)
    if affinity := wire.affinity:
        if affinity.node_affinity:
            _node_affinity(affinity.node_affinity, "affinity.nodeAffinity")
        if affinity.pod_affinity:
            _pod_affinity(affinity.pod_affinity, "affinity.podAffinity")
        if affinity.pod_anti_affinity:
            _pod_affinity(affinity.pod_anti_affinity, "affinity.podAntiAffinity")
    seen = set()
    for spread, path in _indexed(wire.topology_spread_constraints, "topologySpreadConstraints"):
        _spread(spread, path)
        pair = spread.topology_key, spread.when_unsatisfiable
        _require(pair not in seen, path, "repeats a topologyKey and whenUnsatisfiable")
        seen.add(pair)


def _toleration(wire: WireToleration, path: str) -> None:
    operator = wire.operator or "Equal"
    _one_of(operator, ("Equal", "Exists", "Gt", "Lt"), f"{path}.operator")
    if wire.key:
        _keys([wire.key], f"{path}.key")
    else:
        _require(operator == "Exists", f"{path}.operator", "must be Exists if there is no key")
    if operator == "Equal":
        _all(names.is_label_value, [wire.value], f"{path}.value", "label value")
    elif operator == "Exists":
        _require(not wire.value, f"{path}.value", "must be empty if the operator is Exists")
    else:
        _require(parse_int64(wire.value) is not None, f"{path}.value", "must be an integer")
    if wire.effect:
        _one_of(wire.effect, tuple(Effect), f"{path}.effect")
    if wire.toleration_seconds is not None:
        _between(wire.toleration_seconds, -(2**63), 2**63 - 1, f"{path}.tolerationSeconds")
        cause = "must be NoExecute if tolerationSeconds is set"
        _require(wire.effect == Effect.NO_EXECUTE, f"{path}.effect", cause)


def _node_affinity(wire: WireNodeAffinity, field: str) -> None:
    if wire.required is not None:
        terms, path = wire.required.node_selector_terms, f"{field}.{REQUIRED}.nodeSelectorTerms"
        _require(bool(terms), path, "must not be empty")
        for term, term_path in _indexed(terms, path):
            _node_term(term, term_path)
            # The server checks the values of required terms only.
            for each, place in _indexed(term.match_expressions, f"{term_path}.matchExpressions"):
                _all(names.is_label_value, each.values, f"{place}.values", "label value")
    for wish, path in _indexed(wire.preferred, f"{field}.{PREFERRED}"):
        _between(wish.weight, 1, MAX_WEIGHT, f"{path}.weight")
        if wish.preference:
            _node_term(wish.preference, f"{path}.preference")


def _node_term(wire: WireNodeTerm, field: str) -> None:
    for each, path in _indexed(wire.match_expressions, f"{field}.matchExpressions"):
        _requirement(each, (*_LABEL_OPERATORS, "Gt", "Lt"), path)
    for each, path in _indexed(wire.match_fields, f"{field}.matchFields"):
        _one_of(each.key, ("metadata.name",), f"{path}.key")
        _one_of(each.operator, ("In", "NotIn"), f"{path}.operator")
        _require(len(each.values) == 1, f"{path}.values", "must have one value")
        _all(names.is_subdomain, each.values, f"{path}.values", "node name")


def _pod_affinity(wire: WirePodAffinity, field: str) -> None:
    for term, path in _indexed(wire.required, f"{field}.{REQUIRED}"):
        _pod_term(term, path)
    for wish, path in _indexed(wire.preferred, f"{field}.{PREFERRED}"):
        _between(wish.weight, 1, MAX_WEIGHT, f"{path}.weight")
        _pod_term(wish.pod_affinity_term, f"{path}.podAffinityTerm")


def _pod_term(wire: WirePodTerm, path: str) -> None:
    _keys([wire.topology_key], f"{path}.topologyKey")
    _selector(wire.label_selector, f"{path}.labelSelector")
    _selector(wire.namespace_selector, f"{path}.namespaceSelector")
    _all(names.is_namespace, wire.namespaces, f"{path}.namespaces", "namespace")
    _own_keys(wire.match_label_keys, wire.label_selector, f"{path}.matchLabelKeys")
    _own_keys(wire.mismatch_label_keys, wire.label_selector, f"{path}.mismatchLabelKeys")
    apart = set(wire.match_label_keys).isdisjoint(wire.mismatch_label_keys)
    _require(apart, f"{path}.matchLabelKeys", "must share no key with mismatchLabelKeys")


def _spread(wire: WireSpread, path: str) -> None:
    _require(bool(wire.topology_key), f"{path}.topologyKey", "is required")
    _between(wire.max_skew, 1, MAX_INT32, f"{path}.maxSkew")
    when = wire.when_unsatisfiable
    _one_of(when, ("DoNotSchedule", "ScheduleAnyway"), f"{path}.whenUnsatisfiable")
    if wire.min_domains is not None:
        _between(wire.min_domains, 1, MAX_INT32, f"{path}.minDomains")
        _require(when == "DoNotSchedule", f"{path}.minDomains", "needs DoNotSchedule")
    for name, policy in (
        ("Affinity", wire.node_affinity_policy),
        ("Taints", wire.node_taints_policy),
    ):
        if policy is not None:
            _one_of(policy, ("Honor", "Ignore"), f"{path}.node{name}Policy")
    _selector(wire.label_selector, f"{path}.labelSelector")
    _own_keys(wire.match_label_keys, wire.label_selector, f"{path}.matchLabelKeys")


def _selector(wire: WireSelector | None, field: str) -> None:
    if wire is not None:
        _labels(wire.match_labels or {}, f"{field}.matchLabels")
        for each, path in _indexed(wire.match_expressions, f"{field}.matchExpressions"):
            _requirement(each, _LABEL_OPERATORS, path)
            _all(names.is_label_value, each.values, f"{path}.values", "label value")


def _requirement(wire: WireRequirement, operators: Sequence[str], path: str) -> None:
    _keys([wire.key], f"{path}.key")
    _one_of(wire.operator, operators, f"{path}.operator")
    if wire.operator in ("In", "NotIn"):
        _require(bool(wire.values), f"{path}.values", "must not be empty")
    elif wire.operator in ("Gt", "Lt"):
        _require(len(wire.values) == 1, f"{path}.values", "must have one value")
    else:
        _require(not wire.values, f"{path}.values", f"must be empty for {wire.operator}")


def _own_keys(keys: Sequence[str], selector: WireSelector | None, path: str) -> None:
    _keys(keys, path)
    _require(not keys or selector is not None, path, "needs a labelSelector")


def _labels(labels: Mapping[str, str], path: str) -> None:
    for key, value in labels.items():
        if not (names.is_label_key(key) and names.is_label_value(value)):
            raise DecodeError(f"{path}: {quote(f'{key}={value}')} is not a valid label")


def _keys(keys: Iterable[str], path: str) -> None:
    _all(names.is_label_key, keys, path, "key")


def _all(is_valid: Callable[[str], bool], texts: Iterable[str], path: str, what: str) -> None:
    for text in texts:
        if not is_valid(text):
            raise DecodeError(f"{path}: {quote(text)} is not a valid {what}")


def _one_of(text: str, choices: Sequence[str], path: str) -> None:
    if text not in choices:
        raise DecodeError(f"{path}: must be {' or '.join(choices)}, not {quote(text)}")


def _between(number: int, least: int, most: int, path: str) -> None:
    _require(least <= number <= most, path, f"must be between {least} and {most}")


def _require(holds: bool, path: str, cause: str) -> None:
    if not holds:
        raise DecodeError(f"{path}: {cause}")


def _indexed(items: Iterable[T], field: str) -> Iterator[tuple[T, str]]:
    return ((item, f"{field}[{index}]") for index, item in enumerate(items))
