"""Allocates, reserves and releases ResourceClaims.

Every write is conditional on a version of the claim, so however late it lands it cannot replace
an allocation. After a conflict the claim is read, and the decision is made again.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote
from weakref import WeakValueDictionary

from msgspec.structs import replace

from corral.engine.actions import AllocateClaim, ReleaseClaim
from corral.engine.events import Outcome, WriteFinished
from corral.kube.allocations import render_allocation, render_extended_claim, split_by_container
from corral.kube.containers import parse_outline
from corral.kube.decode import names
from corral.kube.decode.devices import API, WireDeviceObject, decode_claim
from corral.kube.decode.wire import Parser
from corral.kube.errors import ApiError
from corral.kube.requests import RETRY_AFTER, Requests, is_not_found, parsed, pod_path
from corral.model.devices import Allocation, DeviceClaim

_ATTEMPTS = 4
_MAPPINGS = "extendedResourceClaimStatus"
_parse_wire = Parser(WireDeviceObject)


@dataclass(slots=True, weakref_slot=True)
class _Turn:
    """The pods that share a claim write one by one, or each would spoil the others' attempts."""

    latest: DeviceClaim | None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class ClaimWriter:
    """Its methods raise `KubeError`."""

    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._turns: WeakValueDictionary[str, _Turn] = WeakValueDictionary()

    async def allocate(self, write: AllocateClaim) -> WriteFinished:
        if write.claim.is_extended and not write.claim.uid:
            return await self._create_and_allocate(write)
        if write.claim.is_extended:  # It is from an earlier attempt, perhaps another scheduler's.
            path = pod_path(write.pod.namespace, write.pod.name)
            outline = await self._requests.read(path, parse_outline)
            if not (outline and outline.is_mapped_to(write.claim)):
                return WriteFinished(write.id, Outcome.GONE, "the pod's status does not name it")
        turn = self._turns.setdefault(write.claim.uid, _Turn(write.claim))
        async with turn.lock:
            return await self._allocate(write, turn)

    async def release(self, write: ReleaseClaim) -> WriteFinished:
        claim, pod = write.claim, write.pod
        try:
            if claim.is_extended:
                if claim.is_protected:
                    unprotect = {"$deleteFromPrimitiveList/finalizers": [names.CLAIM_FINALIZER]}
                    claim = await self._patch(claim, metadata=unprotect)
                if not claim.is_deleting:
                    options = {"preconditions": _identity(claim)}
                    await self._requests.send("DELETE", _path(claim), options)
            elif set(claim.consumers) <= {pod.uid}:
                cleared = dict.fromkeys(("allocation", "reservedFor", "devices"))
                await self._patch(claim, status=cleared)
            else:
                leave = {"$patch": "delete", "uid": pod.uid}
                await self._patch(claim, status={"reservedFor": [leave]})
        except ApiError as error:
            if _is_conflict(error):
                return WriteFinished(write.id, Outcome.GONE, str(error))
            raise
        return WriteFinished(write.id, Outcome.DONE)

    async def _allocate(self, write: AllocateClaim, turn: _Turn) -> WriteFinished:
        pod, is_fresh = write.pod, False
        for _ in range(_ATTEMPTS):
            claim = turn.latest
            obstacle = _obstacle(write, claim)
            is_done = claim is not None and not obstacle and pod.uid in claim.consumers
            if is_fresh and obstacle:
                return WriteFinished(write.id, Outcome.GONE, f"claim {write.claim.key} {obstacle}")
            if is_fresh and is_done:
                return WriteFinished(write.id, Outcome.DONE)
            if claim and not obstacle and not is_done:
                try:
                    turn.latest = await self._reserve(write, claim)
                except ApiError as error:
                    # A claim that has been recreated fails its validation, as uids cannot change.
                    if not _is_conflict(error) and (error.status != 422 or is_fresh):
                        raise
                else:
                    return WriteFinished(write.id, Outcome.DONE)
            turn.latest, is_fresh = await self._requests.read(_path(write.claim), _parse), True
        return WriteFinished(write.id, Outcome.THROTTLED, "the claim keeps changing", RETRY_AFTER)

    async def _reserve(self, write: AllocateClaim, claim: DeviceClaim) -> DeviceClaim:
        pod = write.pod
        status: dict[str, Any] = {
            "reservedFor": [{"resource": "pods", "name": pod.name, "uid": pod.uid}]
        }
        if claim.allocation is None:
            status["allocation"] = render_allocation(write)
            if not claim.is_protected:
                claim = await self._patch(claim, metadata={"finalizers": [names.CLAIM_FINALIZER]})
        return await self._patch(claim, status=status)

    async def _create_and_allocate(self, write: AllocateClaim) -> WriteFinished:
        """The pod is told first, so that an allocation in the watch means that all is written."""
        pod, requests = write.pod, self._requests
        outline = await requests.read(pod_path(pod.namespace, pod.name), parse_outline)
        if not outline or outline.metadata.uid != pod.uid or outline.is_over:
            return WriteFinished(write.id, Outcome.GONE, "the pod has been deleted")
        try:
            write, mappings = split_by_container(write, outline.spec)
        except ValueError as error:
            return WriteFinished(write.id, Outcome.REFUSED, str(error))
        if outline.spec.node_name:
            return WriteFinished(write.id, Outcome.GONE, "the pod no longer waits for a node")
        if refusal := await self._tell_pod(write, mappings):
            return WriteFinished(write.id, Outcome.REFUSED, refusal)
        claim: DeviceClaim | None
        try:
            collection = _path(write.claim).rpartition("/")[0]
            reply = await requests.send("POST", collection, render_extended_claim(write))
            claim = parsed(reply, _parse)
        except ApiError as error:
            # Admission comes first, so a full quota can hide that an earlier attempt landed.
            if error.status not in (403, 409):
                raise
            claim = await requests.read(_path(write.claim), _parse)
            if claim is None:
                raise
        if claim.owner != pod.uid or claim.spec != write.claim.spec:
            return WriteFinished(
                write.id, Outcome.GONE, f"claim {claim.key} asks for other devices"
            )
        return await self._allocate(replace(write, claim=claim), _Turn(claim))

    async def _tell_pod(self, write: AllocateClaim, mappings: list[dict[str, str]]) -> str:
        """Name the claim in the pod's status. Return why that cannot be done, if so."""
        pod = write.pod
        told = {"resourceClaimName": write.claim.name, "requestMappings": mappings}
        patch = {"metadata": {"uid": pod.uid}, "status": {_MAPPINGS: told}}
        try:
            path = f"{pod_path(pod.namespace, pod.name)}/status"
            reply = await self._requests.send("PATCH", path, patch)
        except ApiError as error:
            if "FieldValueDuplicate" not in error.causes:
                raise
            return "Kubernetes 1.34 lets an init container reuse only one container's devices"
        if f'"{_MAPPINGS}"'.encode() not in reply:
            return "the API server's feature gate DRAExtendedResource is off"
        return ""

    async def _patch(
        self,
        claim: DeviceClaim,
        *,
        metadata: dict[str, Any] | None = None,
        status: dict[str, Any] | None = None,
    ) -> DeviceClaim:
        patch = {"metadata": _identity(claim) | (metadata or {})}
        path = _path(claim)
        if status:
            patch["status"], path = status, f"{path}/status"
        return parsed(await self._requests.send("PATCH", path, patch), _parse)


def _obstacle(write: AllocateClaim, claim: DeviceClaim | None) -> str:
    if claim is None or claim.uid != write.claim.uid or claim.is_deleting:
        return "has been deleted"
    if claim.allocation is None:
        return "" if len(write.devices) == len(write.allocation.grants) else "has lost its devices"
    return "" if _devices(claim.allocation) == _devices(write.allocation) else "has other devices"


def _devices(allocation: Allocation) -> Counter[Any]:
    return Counter((grant.request, grant.device) for grant in allocation.grants)


def _identity(claim: DeviceClaim) -> dict[str, str]:
    return {"uid": claim.uid, "resourceVersion": claim.version}


def _is_conflict(error: ApiError) -> bool:
    return error.status == 409 or is_not_found(error)


def _path(claim: DeviceClaim) -> str:
    return f"{API}/v1/namespaces/{claim.namespace}/resourceclaims/{quote(claim.name, safe='')}"


def _parse(reply: bytes) -> DeviceClaim:
    return decode_claim(_parse_wire(reply))
