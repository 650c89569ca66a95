"""The objects of `resource.k8s.io`: classes, slices, claims and taint rules.

A slice or a claim that cannot be read still becomes a value, which has a `flaw`. A class that
cannot be read raises `DecodeError`.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from msgspec import Raw, field
from msgspec.structs import replace

from corral.kube.decode import names
from corral.kube.decode.constraints import WireToleration
from corral.kube.decode.dialects.base import WireOwner
from corral.kube.decode.requests import Quantities, Quantity, read_quantity
from corral.kube.decode.selectors import WireNodeSelector, node_terms
from corral.kube.decode.wire import DecodeError, Parser, Wire, fingerprint, quote
from corral.kube.listing import Metadata
from corral.model.devices import (
    Allocation,
    Attribute,
    Capacity,
    ClaimSpec,
    Counters,
    Device,
    DeviceClaim,
    DeviceClass,
    DeviceConstraint,
    DeviceId,
    DeviceObject,
    DeviceRequest,
    DeviceSlice,
    Grant,
    TaintRule,
    Version,
)
from corral.model.nodes import Effect, Taint, Toleration
from corral.model.selectors import NodeTerms
from corral.model.values import EMPTY, FrozenMap

API = "/apis/resource.k8s.io"
_BARRING_EFFECTS = (Effect.NO_SCHEDULE, Effect.NO_EXECUTE)
_EMPTY_OBJECT = Raw(b"{}")


class _Metadata(Metadata):
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    annotations: dict[str, str] = field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[WireOwner, ...] = ()


class WireDeviceObject(Wire):
    """The spec and the status are parsed apart, so that a flaw in one spares the other."""

    metadata: _Metadata
    spec: Raw = _EMPTY_OBJECT
    status: Raw = _EMPTY_OBJECT


class _Expression(Wire):
    expression: str


class _Selector(Wire):
    cel: _Expression


class _ClassSpec(Wire):
    selectors: tuple[_Selector, ...] = ()
    config: tuple[Raw, ...] = ()
    extended_resource_name: str = ""


def decode_class(wire: WireDeviceObject) -> DeviceClass:
    spec, created = _parse_class(wire.spec, "spec"), wire.metadata.creation_timestamp
    return DeviceClass(
        name=intern(wire.metadata.name),
        selectors=_expressions(spec.selectors),
        extended_resource=intern(spec.extended_resource_name),
        created=created.timestamp() if created else 0.0,
        config=fingerprint(spec.config).decode(),
    )


def _expressions(selectors: Iterable[_Selector]) -> tuple[str, ...]:
    return tuple(intern(each.cel.expression) for each in selectors)


class _Taint(Wire):
    key: str
    effect: str
    value: str = ""


class _RuleSelector(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: tuple[_Selector, ...] = ()


class _RuleSpec(Wire):
    taint: _Taint
    device_selector: _RuleSelector | None = None


def decode_taint_rule(wire: WireDeviceObject) -> TaintRule | None:
    """Return None for a rule that bars no device."""
    spec = _parse_rule(wire.spec, "spec")
    if (chosen := spec.device_selector) is None or not (taints := _taints([spec.taint])):
        return None
    return TaintRule(
        name=wire.metadata.name,
        taint=taints[0],
        driver=chosen.driver,
        pool=chosen.pool,
        device=chosen.device,
        device_class=chosen.device_class_name,
        selectors=_expressions(chosen.selectors),
    )


def _taints(wires: Iterable[_Taint]) -> tuple[Taint, ...]:
    return tuple(Taint(w.key, w.value, w.effect) for w in wires if w.effect in _BARRING_EFFECTS)


class _Attribute(Wire):
    number: int | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class _Range(Wire):
    min: Quantity | None = None
    step: Quantity | None = None
    max: Quantity | None = None


class _Policy(Wire):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: _Range = field(default_factory=_Range)


class _Amount(Wire):
    value: Quantity
    request_policy: _Policy = field(default_factory=_Policy)


class _CounterSet(Wire):
    """A slice calls the set `name`, and a device `counterSet`."""

    name: str = ""
    counter_set: str = ""
    counters: dict[str, _Amount] = field(default_factory=dict)


class _Placed(Wire):
    node_name: str = ""
    node_selector: WireNodeSelector | None = None
    all_nodes: bool = False


class _Device(_Placed):
    name: str = ""
    attributes: dict[str, _Attribute] = field(default_factory=dict)
    capacity: Raw = _EMPTY_OBJECT
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[_CounterSet, ...] = ()
    taints: tuple[_Taint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class _Pool(Wire):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class _SliceSpec(_Placed):
    driver: str = ""
    pool: _Pool = field(default_factory=_Pool)
    per_device_node_selection: bool = False
    devices: tuple[_Device, ...] = ()
    shared_counters: tuple[_CounterSet, ...] = ()


def decode_slice(wire: WireDeviceObject, *, needs_whole_pool: bool = False) -> DeviceSlice:
    spec, flaw = _parse_slice.salvage(wire.spec, "spec")
    empty = DeviceSlice(
        name=wire.metadata.name,
        driver=intern(spec.driver),
        pool=intern(spec.pool.name),
        generation=spec.pool.generation,
        slice_count=spec.pool.resource_slice_count,
        node=intern(spec.node_name),
        reach=_reach(spec.node_selector),
        needs_whole_pool=needs_whole_pool,
        flaw=flaw or ("" if spec.driver and spec.pool.name else "spec: needs a driver and a pool"),
    )
    if empty.flaw:
        return empty
    try:
        devices = (_device(each, f"spec.devices[{n}]", spec) for n, each in enumerate(spec.devices))
        counters = _counters(spec.shared_counters, "spec.sharedCounters")
        return replace(empty, devices=tuple(devices), counters=counters)
    except DecodeError as error:
        return replace(empty, flaw=str(error))


def _device(wire: _Device, path: str, spec: _SliceSpec) -> Device:
    place: _Placed = wire if spec.per_device_node_selection else spec
    if not wire.name:
        raise DecodeError(f"{path}.name: is required")
    if not (place.node_name or place.node_selector or place.all_nodes):
        where = path if place is wire else "spec"
        raise DecodeError(f"{where}: needs nodeName, nodeSelector or allNodes")
    try:
        capacity = _capacities(bytes(wire.capacity))
    except DecodeError as error:
        raise DecodeError(f"{path}.{error}") from None
    return Device(
        id=DeviceId(intern(spec.driver), intern(spec.pool.name), intern(wire.name)),
        attributes=_attributes(wire.attributes, spec.driver),
        capacity=capacity,
        is_shareable=wire.allow_multiple_allocations,
        counters=_counters(wire.consumes_counters, f"{path}.consumesCounters"),
        taints=_taints(wire.taints),
        node=intern(place.node_name),
        reach=_reach(place.node_selector),
        binds_to_node=wire.binds_to_node,
        conditions=wire.binding_conditions,
        failure_conditions=wire.binding_failure_conditions,
    )


def _reach(wire: WireNodeSelector | None) -> NodeTerms | None:
    return None if wire is None else node_terms(wire)


def _attributes(wires: Mapping[str, _Attribute], driver: str) -> FrozenMap[str, Attribute]:
    """An attribute of a type that Corral does not know, such as a list, is left out."""
    found: dict[str, Attribute] = {}
    for name, wire in wires.items():
        value: Attribute | None = wire.flag if wire.number is None else wire.number
        if wire.string is not None:
            value = intern(wire.string)
        elif wire.version is not None:
            value = _version(wire.version)
        if value is not None and "/" in name:
            found[intern(name)] = value
        elif value is not None:
            found.setdefault(intern(f"{driver}/{name}"), value)
    return FrozenMap(found) if found else EMPTY


_version = lru_cache(maxsize=64)(Version)


@lru_cache(maxsize=256)  # Devices of one model share the result.
def _capacities(data: bytes) -> FrozenMap[str, Capacity]:
    wires = {} if data == b"null" else _parse_capacities(data, "capacity")
    return FrozenMap({name: _capacity(wire, f"capacity.{name}") for name, wire in wires.items()})


def _capacity(wire: _Amount, path: str) -> Capacity:
    def optional(quantity: Quantity | None) -> int | None:
        return None if quantity is None else read_quantity(quantity, f"{path}.requestPolicy")

    policy, limits = wire.request_policy, wire.request_policy.valid_range
    return Capacity(
        read_quantity(wire.value, f"{path}.value"),
        optional(policy.default),
        tuple(read_quantity(each, f"{path}.requestPolicy") for each in policy.valid_values),
        *map(optional, (limits.min, limits.step, limits.max)),
    )


def _counters(wires: Iterable[_CounterSet], path: str) -> Counters:
    found = {
        (intern(wire.counter_set or wire.name), intern(name)): read_quantity(amount.value, path)
        for wire in wires
        for name, amount in wire.counters.items()
    }
    return FrozenMap(found) if found else EMPTY


class _CapacityRequests(Wire):
    requests: Quantities = field(default_factory=dict)


class _Alternative(Wire):
    device_class_name: str
    name: str = ""
    selectors: tuple[_Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 0
    admin_access: bool = False
    tolerations: tuple[WireToleration, ...] = ()
    capacity: _CapacityRequests = field(default_factory=_CapacityRequests)


class _Request(Wire):
    name: str
    exactly: _Alternative | None = None
    first_available: tuple[_Alternative, ...] = ()


class _Constraint(Wire):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class _Wanted(Wire):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[_Constraint, ...] = ()
    config: tuple[dict[str, Raw], ...] = ()


class _ClaimSpec(Wire):
    devices: _Wanted = field(default_factory=_Wanted)


class _DeviceShare(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str = field(default="", name="shareID")

    @property
    def key(self) -> tuple[str, ...]:
        return self.driver, self.pool, self.device, self.share_id


class _Result(_DeviceShare):
    request: str = ""
    admin_access: bool = False
    consumed_capacity: Raw = _EMPTY_OBJECT
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class _Results(Wire):
    results: tuple[_Result, ...] = ()


class _Allocation(Wire):
    devices: _Results = field(default_factory=_Results)
    node_selector: WireNodeSelector | None = None


class _Condition(Wire):
    type: str = ""
    status: str = ""


class _Report(_DeviceShare):
    conditions: tuple[_Condition, ...] = ()


class _Consumer(Wire):
    uid: str = ""


class _ClaimStatus(Wire):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()
    devices: tuple[_Report, ...] = ()


def decode_claim(wire: WireDeviceObject) -> DeviceClaim:
    metadata = wire.metadata
    spec, config, flaw = read_claim_spec(bytes(wire.spec))
    status, status_flaw = _parse_status.salvage(wire.status, "status")
    allocation, awaited, failure = None, "", ""
    if given := status.allocation:
        reach = _reach(given.node_selector)
        allocation = Allocation(tuple(map(_grant, given.devices.results)), reach)
        awaited, failure = _conditions(given.devices.results, status.devices)
    owners = (each for each in metadata.owner_references if each.controller and each.kind == "Pod")
    return DeviceClaim(
        namespace=intern(metadata.namespace or "default"),
        name=metadata.name,
        uid=metadata.uid,
        version=metadata.resource_version,
        spec=spec,
        config=config,
        owner=next((each.uid for each in owners), None),
        is_extended=metadata.annotations.get(names.EXTENDED_CLAIM) == "true",
        is_deleting=metadata.deletion_timestamp is not None,
        is_protected=names.CLAIM_FINALIZER in metadata.finalizers,
        allocation=allocation,
        consumers=tuple(each.uid for each in status.reserved_for),
        awaited=awaited,
        failure=failure,
        flaw=flaw or status_flaw or "",
    )


@lru_cache(maxsize=256)  # The claims of one template share the result.
def read_claim_spec(data: bytes) -> tuple[ClaimSpec, str, str]:
    """Return what a claim or a template asks for, its configuration, and its flaw if any."""
    try:
        wanted = _parse_claim(data, "spec").devices
        requests = tuple(_alternatives(each) for each in wanted.requests)
        spec = ClaimSpec(requests, tuple(map(_constraint, wanted.constraints)))
    except DecodeError as error:
        return ClaimSpec(), "[]", str(error)
    return spec, fingerprint(wanted.config).decode(), ""


def _alternatives(wire: _Request) -> tuple[DeviceRequest, ...]:
    if wire.exactly and not wire.first_available:
        return (_request(wire.name, wire.exactly),)
    if wire.exactly or not wire.first_available:
        raise DecodeError(f"request {quote(wire.name)}: needs either exactly or firstAvailable")
    return tuple(_request(f"{wire.name}/{each.name}", each) for each in wire.first_available)


def _request(name: str, wire: _Alternative) -> DeviceRequest:
    path = f"request {quote(name)}"
    if wire.allocation_mode not in ("ExactCount", "All"):
        raise DecodeError(f"{path}: allocationMode {quote(wire.allocation_mode)} is unknown")
    if wire.count < 0:
        raise DecodeError(f"{path}: count must be above zero")
    tolerations = wire.tolerations
    return DeviceRequest(
        name=intern(name),
        device_class=intern(wire.device_class_name),
        selectors=_expressions(wire.selectors),
        count=None if wire.allocation_mode == "All" else wire.count or 1,
        admin_access=wire.admin_access,
        tolerations=tuple(Toleration(w.key, w.operator, w.value, w.effect) for w in tolerations),
        written_tolerations=fingerprint(tolerations).decode() if tolerations else "",
        capacity=_nanos(wire.capacity.requests, f"{path}: capacity"),
    )


def _constraint(wire: _Constraint) -> DeviceConstraint:
    if bool(wire.match_attribute) == bool(wire.distinct_attribute):
        raise DecodeError("a constraint needs either matchAttribute or distinctAttribute")
    attribute = wire.match_attribute or wire.distinct_attribute
    return DeviceConstraint(attribute, wire.requests, is_distinct=bool(wire.distinct_attribute))


def _nanos(quantities: Quantities, path: str) -> FrozenMap[str, int]:
    found = {intern(name): read_quantity(text, path) for name, text in quantities.items()}
    return FrozenMap(found) if found else EMPTY


def _grant(result: _Result) -> Grant:
    device = DeviceId(intern(result.driver), intern(result.pool), intern(result.device))
    try:
        consumed = (
            _nanos(_parse_consumed(result.consumed_capacity), "") if result.share_id else None
        )
    except DecodeError:
        consumed = None  # Whatever it has taken is no more than all.
    return Grant(intern(result.request), device, consumed, result.admin_access)


def _conditions(results: Iterable[_Result], reports: Iterable[_Report]) -> tuple[str, str]:
    """Return a binding condition that is not true yet, and a failure condition that is."""
    true = {
        (each.key, it.type) for each in reports for it in each.conditions if it.status == "True"
    }
    awaited = failure = ""
    for result in results:
        # Before Kubernetes 1.35, a report on a device may leave out which share it is about.
        keys = (result.key, (*result.key[:3], ""))
        for name in result.binding_conditions:
            awaited = awaited or ("" if any((key, name) in true for key in keys) else name)
        for name in result.binding_failure_conditions:
            failure = failure or (name if any((key, name) in true for key in keys) else "")
    return awaited, failure


_parse_class = Parser(_ClassSpec)
_parse_rule = Parser(_RuleSpec)
_parse_slice = Parser(_SliceSpec)
_parse_capacities = Parser(dict[str, _Amount])
_parse_claim = Parser(_ClaimSpec)
_parse_status = Parser(_ClaimStatus)
_parse_consumed: Parser[Quantities] = Parser(Quantities)


class DeviceKind(NamedTuple):
    plural: str
    decode: Callable[[WireDeviceObject], DeviceObject | None]
    value: type[DeviceObject]


DEVICE_KINDS = {
    "DeviceClass": DeviceKind("deviceclasses", decode_class, DeviceClass),
    "DeviceTaintRule": DeviceKind("devicetaintrules", decode_taint_rule, TaintRule),
    "ResourceClaim": DeviceKind("resourceclaims", decode_claim, DeviceClaim),
    "ResourceSlice": DeviceKind("resourceslices", decode_slice, DeviceSlice),
}
"""By the `kind` of a manifest, which `kind.decode(parse(WireDeviceObject, data))` reads."""
