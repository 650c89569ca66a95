"""YuniKorn's task-group and scheduling policy annotations."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from corral.kube.decode import bounds, hami, names
from corral.kube.decode.constraints import PlacementReader, WirePlacement
from corral.kube.decode.requests import Quantities, read_resources
from corral.kube.decode.topology import read_locality
from corral.kube.decode.wire import DecodeError, Parser, freeze_labels, quote
from corral.model.gangs import GangSpec, TaskGroup
from corral.model.pods import Remark
from corral.model.quantity import MAX_AMOUNT
from corral.model.resources import Resources, Totals, add
from corral.model.selectors import parse_int64
from corral.model.values import FrozenMap

PLACEHOLDER_CONTAINER = "pause"
_FIELD = "task-groups"
_TIMEOUT = "placeholderTimeoutInSeconds"
_STYLE = "gangSchedulingStyle"
_MOST_PARAMETER_REMARKS = 5


class WireTaskGroup(WirePlacement):
    name: str = ""
    min_member: int | None = None
    min_resource: Quantities | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


_parse_any: Parser[Any] = Parser(object)
_parse_groups = Parser(list[WireTaskGroup])
_GROUPS_SHAPE = msgspec.inspect.type_info(list[WireTaskGroup])


def parse_task_groups(source: str) -> list[WireTaskGroup]:
    """Parse the annotation, whose keys YuniKorn matches in any case."""
    document = _parse_any(bounds.annotation_bytes(source, _FIELD), _FIELD)
    if document is None:
        return []
    return _parse_groups(msgspec.json.encode(_respelled(document, _GROUPS_SHAPE)), _FIELD)


def read_gang(
    source: str, parameters: str, namespace: str, own_labels: Mapping[str, str]
) -> tuple[GangSpec | None, list[Remark]]:
    """Read both annotations. `own_labels` are those that Corral adds to each placeholder."""
    try:
        groups = _read_groups(parse_task_groups(source), namespace, own_labels)
    except DecodeError as error:
        message = f"Scheduling without a gang, because of an error in annotation {error}"
        return None, [Remark("GangScheduling", "TaskGroupsError", message)]
    if not groups:
        return None, []
    given = dict(pair.partition("=")[::2] for pair in parameters.split())
    seconds = max(parse_int64(given.get(_TIMEOUT, "")) or 0, 0)
    gang = GangSpec(
        groups=groups,
        timeout=float(min(seconds, bounds.MAX_INT32)) or None,
        hard=given.get(_STYLE) == "Hard",
        source=source,
        parameters=parameters,
    )
    flaws = zip(range(_MOST_PARAMETER_REMARKS), _parameter_flaws(given), strict=False)
    return gang, [
        Remark("GangScheduling", "PolicyParametersError", f"schedulingPolicyParameters: {flaw}")
        for _, flaw in flaws
    ]


def _read_groups(
    wires: list[WireTaskGroup], namespace: str, own_labels: Mapping[str, str]
) -> tuple[TaskGroup, ...]:
    groups: dict[str, TaskGroup] = {}
    size: Totals = {}
    for index, wire in enumerate(wires):
        try:
            if wire.name in groups:
                raise DecodeError(f"name: {quote(wire.name)} is used twice")
            group = groups[wire.name] = _read_group(wire, namespace, own_labels)
            add(size, group.request, group.min_member)
            for name, amount in group.request.items():
                if max(amount, size.get(name, 0)) >= MAX_AMOUNT:
                    raise DecodeError(f"minResource.{name}: the gang's total overflows 64 bits")
        except DecodeError as error:
            raise DecodeError(f"{_FIELD}[{index}].{error}") from None
    return tuple(groups.values())


def _read_group(wire: WireTaskGroup, namespace: str, own_labels: Mapping[str, str]) -> TaskGroup:
    if not wire.name:
        raise DecodeError("name: is required")
    if wire.min_member is None:
        raise DecodeError("minMember: is required")
    if not 0 <= wire.min_member < 2**31:
        raise DecodeError(f"minMember: must be between 0 and {2**31 - 1}")
    if wire.min_resource is None and wire.min_member:
        raise DecodeError("minResource: is required")
    for key in wire.labels or ():
        if not names.is_label_key(key):
            raise DecodeError(f"labels: {quote(key)} is not a valid key")
    for key in wire.annotations or ():
        if not names.is_label_key(key.lower()):
            raise DecodeError(f"annotations: {quote(key)} is not a valid key")
    bounds.check_placement(wire)
    labels = _valid_labels(wire.labels or {})
    reader = PlacementReader(
        namespace, _valid_labels({**labels, **own_labels}), apply_defaults=True
    )
    constraints = reader.read(wire)
    if reader.problem:
        raise DecodeError(reader.problem)
    request = _member_request(wire.min_resource or {})
    if shares := hami.read_shares([(PLACEHOLDER_CONTAINER, request)]):
        constraints = replace(constraints, gpu_shares=shares)
    return TaskGroup(
        name=wire.name,
        min_member=wire.min_member,
        request=request,
        labels=freeze_labels(labels),
        constraints=constraints,
        locality=read_locality(wire.annotations or {}, wire.name),
    )


def _valid_labels(labels: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in labels.items() if names.is_label_value(value)}


def _member_request(quantities: Quantities) -> Resources:
    bounds.check_requests(quantities, "minResource")
    return FrozenMap({**read_resources(quantities, "minResource"), "pods": 1})


def _parameter_flaws(given: Mapping[str, str]) -> Iterator[str]:
    known = {_TIMEOUT.lower(): _TIMEOUT, _STYLE.lower(): _STYLE}
    for key, value in given.items():
        if key == _TIMEOUT:
            if (seconds := parse_int64(value)) is None:
                yield f"{key} must be a whole number, not {quote(value)}; using the default"
            elif seconds > bounds.MAX_INT32:
                yield f"{key} must be at most {bounds.MAX_INT32}; using that"
        elif key == _STYLE:
            if value not in ("Hard", "Soft"):
                yield f"{key} must be Hard or Soft, not {quote(value)}; using Soft"
        elif close := difflib.get_close_matches(key[:80].lower(), known, n=1, cutoff=0.4):
            yield f"unknown key {quote(key)} is ignored; did you mean {known[close[0]]}?"
        else:
            yield f"unknown key {quote(key)} is ignored; the keys are {_TIMEOUT} and {_STYLE}"


def _respelled(value: Any, shape: msgspec.inspect.Type) -> Any:
    """Give each field of `value` the spelling that it has in `shape`, and drop the unknown."""
    match shape:
        case msgspec.inspect.UnionType(types=(present, _)):
            return _respelled(value, present)
        case msgspec.inspect.CollectionType(item_type=item_shape) if isinstance(value, list):
            return [_respelled(item, item_shape) for item in value]
        case msgspec.inspect.StructType() if isinstance(value, dict):
            fields = {field.encode_name.lower(): field for field in shape.fields}
            return {
                field.encode_name: _respelled(item, field.type)
                for key, item in value.items()
                if (field := fields.get(key.lower()))
            }
    return value
