"""What drivers and administrators publish: classes, taint rules and slices."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from sys import intern

from msgspec import Raw, field
from msgspec.structs import replace

from corral.kube.decode.devices.common import (
    EMPTY_OBJECT,
    WireCelSelector,
    WireDeviceObject,
    expressions,
    read_reach,
)
from corral.kube.decode.requests import Quantity, read_quantity
from corral.kube.decode.selectors import WireNodeSelector
from corral.kube.decode.wire import DecodeError, Parser, Wire, fingerprint
from corral.model.devices import (
    Attribute,
    Capacity,
    Counters,
    Device,
    DeviceClass,
    DeviceId,
    DeviceSlice,
    TaintRule,
    Version,
)
from corral.model.nodes import Effect, Taint
from corral.model.values import EMPTY, FrozenMap

_BARRING_EFFECTS = (Effect.NO_SCHEDULE, Effect.NO_EXECUTE)


class _ClassSpec(Wire):
    selectors: tuple[WireCelSelector, ...] = ()
    config: tuple[Raw, ...] = ()
    extended_resource_name: str = ""


def decode_class(wire: WireDeviceObject) -> DeviceClass:
    spec, created = _parse_class(wire.spec, "spec"), wire.metadata.creation_timestamp
    return DeviceClass(
        name=intern(wire.metadata.name),
        selectors=expressions(spec.selectors),
        extended_resource=intern(spec.extended_resource_name),
        created=created.timestamp() if created else 0.0,
        config=fingerprint(spec.config).decode(),
    )


class _Taint(Wire):
    key: str
    effect: str
    value: str = ""


class _RuleSelector(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: tuple[WireCelSelector, ...] = ()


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
        selectors=expressions(chosen.selectors),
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
    capacity: Raw = EMPTY_OBJECT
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
        reach=read_reach(spec.node_selector),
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
        reach=read_reach(place.node_selector),
        binds_to_node=wire.binds_to_node,
        conditions=wire.binding_conditions,
        failure_conditions=wire.binding_failure_conditions,
    )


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


_parse_class = Parser(_ClassSpec)
_parse_rule = Parser(_RuleSpec)
_parse_slice = Parser(_SliceSpec)
_parse_capacities = Parser(dict[str, _Amount])
