"""Allocations, and the claims for extended resources, as the API server spells them."""

import uuid
from collections import defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from corral.engine.actions import AllocateClaim
from corral.kube.containers import PodContainers, Portion
from corral.kube.decode import names
from corral.kube.requests import timestamp
from corral.model.devices import ClaimSpec, Device, DeviceRequest, Grant
from corral.model.quantity import NANO
from corral.model.selectors import NODE_NAME, NodeTerms

_FRACTIONS = (("", NANO), ("m", 10**6), ("u", 10**3), ("n", 1))
_MULTIPLES = tuple((f"{unit}i", NANO << 10 * n) for n, unit in enumerate("KMGTPE", 1))[::-1]


def render_allocation(write: AllocateClaim) -> dict[str, Any]:
    requests = {each.name: each for options in write.claim.spec.requests for each in options}
    results = [
        _result(grant, device, requests[grant.request])
        for grant, device in zip(write.allocation.grants, write.devices, strict=True)
    ]
    allocation: dict[str, Any] = {"devices": {"results": results}}
    if config := _config(write, requests):
        allocation["devices"]["config"] = config
    if write.allocation.reach is not None:
        allocation["nodeSelector"] = _node_selector(write.allocation.reach)
    if any(device.conditions for device in write.devices):
        allocation["allocationTimestamp"] = timestamp()
    return allocation


def _result(grant: Grant, device: Device, request: DeviceRequest) -> dict[str, Any]:
    driver, pool, name = grant.device
    result: dict[str, Any] = {
        "request": grant.request,
        "driver": driver,
        "pool": pool,
        "device": name,
    }
    if grant.admin_access:
        result["adminAccess"] = True
    if request.written_tolerations:
        result["tolerations"] = Raw(request.written_tolerations)
    if grant.consumed is not None:
        result["shareID"] = str(uuid.uuid4())
        result["consumedCapacity"] = {key: _quantity(n) for key, n in grant.consumed.items()}
    if device.conditions:
        result["bindingConditions"] = device.conditions
        result["bindingFailureConditions"] = device.failure_conditions
    return result


def _quantity(nanos: int) -> str:
    units = _MULTIPLES + _FRACTIONS if nanos else _FRACTIONS
    return next(f"{nanos // size}{suffix}" for suffix, size in units if nanos % size == 0)


def _config(write: AllocateClaim, requests: dict[str, DeviceRequest]) -> list[dict[str, Any]]:
    """The classes' configuration comes first, so that the claim's overrides it."""
    chosen = list(dict.fromkeys(grant.request for grant in write.allocation.grants))
    config = []
    for device_class in {each.name: each for each in write.classes}.values():
        if users := [name for name in chosen if requests[name].device_class == device_class.name]:
            for entry in _entries(device_class.config):
                config.append({**entry, "source": "FromClass", "requests": users})
    in_effect = {*chosen, *(name.partition("/")[0] for name in chosen)}
    for entry in _entries(write.claim.config):
        named = msgspec.json.decode(entry["requests"]) if "requests" in entry else None
        if not named or not in_effect.isdisjoint(named):
            config.append({**entry, "source": "FromClaim"})
    return config


_entries = msgspec.json.Decoder(list[dict[str, Raw]]).decode


def _node_selector(reach: NodeTerms) -> dict[str, Any]:
    terms = []
    for selector in reach:
        term = defaultdict(list)
        for each in selector.requirements:
            is_field = each.key == NODE_NAME
            key = "metadata.name" if is_field else each.key
            term["matchFields" if is_field else "matchExpressions"].append(
                {"key": key, "operator": each.operator.value, "values": each.values}
            )
        terms.append(term)
    return {"nodeSelectorTerms": terms}


class ExtendedClaim(NamedTuple):
    write: AllocateClaim
    """With requests and grants by container, where the engine's are by resource."""
    mappings: list[dict[str, str]]


def split_by_container(write: AllocateClaim, pod: PodContainers) -> ExtendedClaim:
    """Raises `ValueError` if the grants are not what the containers ask for."""
    requests: list[DeviceRequest] = []
    renamed: dict[str, list[str]] = {}
    mappings = []
    for (request,) in write.claim.spec.requests:
        resource, portions = request.name, list(pod.portions(request.name))
        ends = sorted({0, *(each.devices.stop for each in portions if each.lasts)})
        total = max((each.devices.stop for each in portions), default=0)
        if total != sum(grant.request == resource for grant in write.allocation.grants):
            raise ValueError(f"the pod's containers ask for {total} of {resource}")
        # What only init containers need becomes one more request.
        parts = [range(*pair) for pair in pairwise(ends + [total] * (total > ends[-1]))]
        number = pod.resources.index(resource)
        titles = {part: f"resource-{number}-part-{n}" for n, part in enumerate(parts)}
        requests += (replace(request, name=titles[part], count=len(part)) for part in parts)
        renamed[resource] = [titles[part] for part in parts for _ in part]
        mappings += [
            {"containerName": each.container, "resourceName": resource, "requestName": titles[part]}
            for each in portions
            for part in _parts_for(each, parts)
        ]
    grants = (replace(it, request=renamed[it.request].pop(0)) for it in write.allocation.grants)
    claim = replace(write.claim, spec=ClaimSpec(tuple((it,) for it in requests)))
    allocation = replace(write.allocation, grants=tuple(grants))
    return ExtendedClaim(replace(write, claim=claim, allocation=allocation), mappings)


def _parts_for(portion: Portion, parts: list[range]) -> list[range]:
    """An init container borrows what later containers will use, in one part if any is enough."""
    if portion.lasts:
        return [portion.devices]
    later = [part for part in parts if part.start >= portion.devices.start]
    if enough := [part for part in later if len(part) >= len(portion.devices)]:
        return [min(enough, key=len)]
    return [part for part in later if part.start < portion.devices.stop]


def render_extended_claim(write: AllocateClaim) -> dict[str, Any]:
    pod = write.pod
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    requests = [
        {"name": each.name, "exactly": {"deviceClassName": each.device_class, "count": each.count}}
        for (each,) in write.claim.spec.requests
    ]
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {
            "name": write.claim.name,
            "annotations": {names.EXTENDED_CLAIM: "true"},
            "finalizers": [names.CLAIM_FINALIZER],
            "ownerReferences": [{**owner, "controller": True, "blockOwnerDeletion": True}],
        },
        "spec": {"devices": {"requests": requests}},
    }
