"""Nodes, namespaces, priority classes, disruption budgets and pod groups.

A node or a pod group with a quantity that cannot be read raises `DecodeError`.
"""

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import Annotated

import structlog
from msgspec import Meta, Raw, ValidationError, convert, field

from corral.kube.decode import bounds, hami, names
from corral.kube.decode.requests import Quantities, read_quantity, read_resources, to_resources
from corral.kube.decode.selectors import WireSelector, label_selector
from corral.kube.decode.wire import (
    NULL,
    DecodeError,
    Parser,
    Wire,
    freeze_labels,
    in_order,
    quote,
)
from corral.kube.listing import Metadata
from corral.model.devices import DeviceSlice
from corral.model.nodes import Node, Taint
from corral.model.policies import DisruptionBudget, Namespace, PriorityClass
from corral.model.resources import Resources
from corral.model.selectors import NOTHING, parse_int64
from corral.model.values import FrozenMap

log = structlog.get_logger()


class _Metadata(Metadata):
    generation: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


class WireObject(Wire):
    metadata: _Metadata


class _Taint(Wire):
    key: str
    effect: str
    value: str = ""


class _NodeSpec(Wire):
    unschedulable: bool = False
    taints: tuple[_Taint, ...] = ()


class _NodeCondition(Wire):
    type: str = ""
    status: str = ""


class _NodeStatus(Wire):
    conditions: tuple[_NodeCondition, ...] = ()
    allocatable: Raw = NULL
    capacity: Raw = NULL
    declared_features: tuple[str, ...] = ()


class WireNode(WireObject):
    spec: _NodeSpec = field(default_factory=_NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)


class _BudgetSpec(Wire):
    selector: WireSelector | None = None
    unhealthy_pod_eviction_policy: str = ""


class _BudgetStatus(Wire):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, Raw] = field(default_factory=dict)


class WireBudget(WireObject):
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


_parse_quantities: Parser[Quantities] = Parser(Quantities)


def decode_node(wire: WireNode) -> Node:
    # The API server fills in allocatable from capacity, so only a manifest can lack it.
    allocatable = (
        wire.status.capacity if wire.status.allocatable == NULL else wire.status.allocatable
    )
    ready = next((it.status for it in wire.status.conditions if it.type == "Ready"), "True")
    maintenance = wire.metadata.annotations.get(names.MAINTENANCE_AT)
    resources = _allocatable(bytes(allocatable))
    cards = decode_cards(wire)
    return Node(
        name=intern(wire.metadata.name),
        allocatable=hami.with_shares(resources, cards) if cards else resources,
        labels=freeze_labels(wire.metadata.labels),
        taints=in_order({Taint(each.key, each.value, each.effect) for each in wire.spec.taints}),
        cordoned=wire.spec.unschedulable,
        ready={"True": True, "False": False}.get(ready),
        features=_shared_features(wire.status.declared_features),
        goes_away=_maintenance(wire.metadata.name, maintenance) if maintenance else None,
    )


def decode_cards(wire: WireNode) -> DeviceSlice | None:
    """Return the GPUs that HAMi has registered on a node. It never raises."""
    register = wire.metadata.annotations.get(hami.REGISTER)
    return hami.read_cards(intern(wire.metadata.name), register) if register else None


def decode_namespace(wire: WireObject) -> Namespace:
    """An annotation that cannot be read is logged, and named in `flaws`."""
    metadata, flaws = wire.metadata, {}
    quota, flaws["quota"] = _quota(metadata)
    guaranteed, flaws["guaranteed"] = _limits(metadata, names.NAMESPACE_GUARANTEED)
    max_applications, flaws["max_applications"] = _max_applications(metadata)
    for flaw in filter(None, flaws.values()):
        log.warning("ignoring a namespace's annotation", namespace=metadata.name, cause=flaw)
    return Namespace(
        name=intern(metadata.name),
        labels=freeze_labels(metadata.labels),
        quota=quota,
        guaranteed=guaranteed,
        max_applications=max_applications,
        parent_queue=metadata.annotations.get(names.PARENT_QUEUE, ""),
        flaws=FrozenMap({limit: flaw for limit, flaw in flaws.items() if flaw}),
    )


def decode_priority_class(wire: WireObject) -> PriorityClass:
    metadata = wire.metadata
    allowed = metadata.annotations.get(names.ALLOW_PREEMPTION) != "false"
    return PriorityClass(name=metadata.name, allow_preemption=allowed)


def decode_budget(wire: WireBudget) -> DisruptionBudget:
    try:
        selector = label_selector(wire.spec.selector)
    except DecodeError:
        selector = NOTHING  # The Eviction API passes over such a budget too.
    current = wire.status.observed_generation >= wire.metadata.generation
    return DisruptionBudget(
        namespace=intern(wire.metadata.namespace or "default"),
        name=wire.metadata.name,
        selector=selector,
        allowed=max(wire.status.disruptions_allowed, 0) if current else 0,
        disrupted=frozenset(wire.status.disrupted_pods),
        always_allows_unready=wire.spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        is_met=wire.status.current_healthy >= wire.status.desired_healthy > 0,
    )


@lru_cache(maxsize=1024)  # A node's status changes often, and one warning is enough.
def _maintenance(node: str, text: str) -> float | None:
    try:
        moment: datetime = convert(text.strip(), Annotated[datetime, Meta(tz=True)])
    except ValidationError:
        log.warning(
            "ignoring a node's annotation",
            node=node,
            annotation=names.MAINTENANCE_AT,
            cause=f"{quote(text)} is not a time with a zone, such as 2030-01-31T08:00:00Z",
        )
        return None
    return moment.timestamp()


@lru_cache(maxsize=64)
def _shared_features(declared: tuple[str, ...]) -> frozenset[str]:
    return frozenset(declared)


@lru_cache(maxsize=256)
def _allocatable(data: bytes) -> Resources:
    quantities = {} if data == b"null" else _parse_quantities(data, "status.allocatable")
    return read_resources(quantities, "status.allocatable")


def _limits(metadata: _Metadata, annotation: str) -> tuple[Resources | None, str]:
    """Return what can be read, and what is wrong, if anything."""
    if not (text := metadata.annotations.get(annotation)):
        return None, ""
    try:
        quantities = _parse_quantities(bounds.annotation_bytes(text, "the text"))
        # No pod can request a resource of a wrong name, and the other limits must still hold.
        limits = _read_limits({k: v for k, v in quantities.items() if names.is_label_key(k)})
    except DecodeError as error:
        return None, f"{annotation}: {error}"
    for name in quantities:
        if name not in ("vcore", "pods") and not bounds.can_be_requested(name):
            return limits, f"{annotation}: no pod can request {quote(name)}"
    return limits, ""


def _quota(metadata: _Metadata) -> tuple[Resources | None, str]:
    if metadata.annotations.get(names.NAMESPACE_QUOTA):
        return _limits(metadata, names.NAMESPACE_QUOTA)
    sources = {"cpu": names.NAMESPACE_MAX_CPU, "memory": names.NAMESPACE_MAX_MEMORY}
    given = {name: text for name, key in sources.items() if (text := metadata.annotations.get(key))}
    try:
        return _read_limits(given) if given else None, ""
    except DecodeError as error:
        return None, f"{' and '.join(sources[name] for name in given)}: {error}"


def _read_limits(quantities: Mapping[str, str | int | float]) -> Resources:
    """Keep the zeros: beside a positive entry, a zero bans that type of resource."""
    nanos = {name: read_quantity(quantity, name) for name, quantity in quantities.items()}
    limits = dict.fromkeys(nanos, 0) | to_resources(nanos)
    if "vcore" in limits:  # YuniKorn reads this one as a plain count of thousandths.
        limits.setdefault("cpu", limits.pop("vcore"))
    if not any(limits.values()):
        raise DecodeError("no amount is above zero")
    return FrozenMap(limits)


def _max_applications(metadata: _Metadata) -> tuple[int | None, str]:
    if not (text := metadata.annotations.get(names.NAMESPACE_MAX_APPS)):
        return None, ""
    if (count := parse_int64(text)) is not None and count > 0:
        return count, ""
    return None, f"{names.NAMESPACE_MAX_APPS}: {quote(text)} is not a positive integer"
