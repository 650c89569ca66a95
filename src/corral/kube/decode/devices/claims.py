"""ResourceClaims: what they ask for, and what they have been given."""

from collections.abc import Iterable
from functools import lru_cache
from sys import intern

from msgspec import Raw, field

from corral.kube.decode import names
from corral.kube.decode.constraints import WireToleration
from corral.kube.decode.devices.common import (
    EMPTY_OBJECT,
    WireCelSelector,
    WireDeviceObject,
    expressions,
    read_reach,
)
from corral.kube.decode.requests import Quantities, read_quantity
from corral.kube.decode.selectors import WireNodeSelector
from corral.kube.decode.wire import DecodeError, Parser, Wire, fingerprint, quote
from corral.model.devices import (
    Allocation,
    ClaimSpec,
    DeviceClaim,
    DeviceConstraint,
    DeviceId,
    DeviceRequest,
    Grant,
)
from corral.model.nodes import Toleration
from corral.model.values import EMPTY, FrozenMap


class _CapacityRequests(Wire):
    requests: Quantities = field(default_factory=dict)


class _Alternative(Wire):
    device_class_name: str
    name: str = ""
    selectors: tuple[WireCelSelector, ...] = ()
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
    consumed_capacity: Raw = EMPTY_OBJECT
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
        reach = read_reach(given.node_selector)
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
        selectors=expressions(wire.selectors),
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


_parse_claim = Parser(_ClaimSpec)
_parse_status = Parser(_ClaimStatus)
_parse_consumed: Parser[Quantities] = Parser(Quantities)
