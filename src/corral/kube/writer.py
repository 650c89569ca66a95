"""Carries out the engine's writes, one attempt each, and says what became of them.

A status code alone is often ambiguous. A 409 for a binding can mean that the pod was replaced,
or that our own earlier attempt landed, and a 404 can be about the namespace. In such cases the
writer reads the pod before it answers.

A status patch is conditional on a resource version at which the pod was unbound. However late it
commits, it therefore cannot undo what a binding wrote.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import msgspec
import structlog

from corral.config.values import Options
from corral.engine.actions import (
    AllocateClaim,
    BindPod,
    ClaimVolume,
    CreatePlaceholder,
    DeletePod,
    EvictPod,
    FailPod,
    ReleaseClaim,
    SelectNode,
    SetStatus,
    Write,
)
from corral.engine.events import Outcome, WriteFinished
from corral.kube.claim_writer import ClaimWriter
from corral.kube.client import Client
from corral.kube.decode import DecodeError, PodDecoder, WireBudget, WirePod, decode_budget, parse
from corral.kube.decode.names import BOUND_BY_CONTROLLER, SELECTED_NODE, USER_INFO
from corral.kube.errors import ApiError, CredentialsError, KubeError, WithheldError, one_line
from corral.kube.hami_writer import HamiWriter
from corral.kube.placeholders import render_placeholder
from corral.kube.requests import (
    RETRY_AFTER,
    STRATEGIC,
    Requests,
    is_not_found,
    is_refusal,
    pod_path,
    timestamp,
)
from corral.model.pods import Phase, Pod

_MERGE = "application/merge-patch+json"
_BINDING = (
    b'{"apiVersion":"v1","kind":"Binding","metadata":{"name":%b,"uid":%b%b},'
    b'"target":{"kind":"Node","name":%b}}'
)
_STATUS_ATTEMPTS = 3
_LONGEST_MESSAGE = 2048

log = structlog.get_logger()
_encode = msgspec.json.Encoder().encode


class _Budgets(msgspec.Struct):
    items: list[WireBudget] = []


class Writer:
    """`pod_version` gives a version at which a pod was unbound, as `ClusterWatch` does, or None."""

    def __init__(
        self,
        client: Client,
        *,
        pod_version: Callable[[Pod], str | None],
        options: Options,
        scheduler_names: frozenset[str],
        timeout: float = 15,
    ) -> None:
        self.options = options
        self._client = client
        self._pod_version = pod_version
        self._scheduler_name = "yunikorn" if "yunikorn" in scheduler_names else min(scheduler_names)
        self._timeout = timeout
        self._decoder = PodDecoder(frozenset())
        requests = Requests(client, timeout)
        self._claims = ClaimWriter(requests)
        self._hami = HamiWriter(requests, self._bind)

    async def perform(self, write: Write) -> WriteFinished:
        """Make one attempt. Trouble with the API server is an outcome, never an exception."""
        try:
            match write:
                case BindPod() if write.cards:
                    return await self._hami.bind(write)
                case BindPod():
                    return await self._bind(write)
                case SetStatus() | FailPod():
                    return await self._patch_unbound(write)
                case CreatePlaceholder():
                    return await self._create(write)
                case DeletePod():
                    return await self._delete(write)
                case EvictPod():
                    return await self._evict(write)
                case ClaimVolume():
                    return await self._patch_storage(write, *_claim_volume(write))
                case SelectNode():
                    return await self._patch_storage(write, *_select_node(write))
                case AllocateClaim():
                    return await self._claims.allocate(write)
                case ReleaseClaim():
                    return await self._claims.release(write)
        except KubeError as error:
            return _failure(write, error)
        raise TypeError(f"no way to perform {write!r}")

    async def _bind(
        self, write: BindPod, annotations: dict[str, str] | None = None
    ) -> WriteFinished:
        pod = write.pod
        notes = b',"annotations":' + _encode(annotations) if annotations else b""
        try:
            await self._client.request(
                "POST",
                f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/binding",
                body=_BINDING % (_encode(pod.name), _encode(pod.uid), notes, _encode(write.node)),
                timeout=self._timeout,
            )
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            current, _ = await self._read_same(pod)
            if current and current.node:
                return WriteFinished(write.id, Outcome.DONE, node=current.node)
            if current is None or current.deleted_at is not None:
                return _gone(write)
            raise
        return WriteFinished(write.id, Outcome.DONE)

    async def _patch_unbound(self, write: SetStatus | FailPod) -> WriteFinished:
        current: Pod | None = write.pod
        version = self._pod_version(write.pod)
        failure: tuple[str, ApiError] | None = None
        for _ in range(_STATUS_ATTEMPTS):
            if not version:
                current, version = await self._read_same(write.pod)
            if current and isinstance(write, FailPod) and _failed_unbound(current):
                return WriteFinished(write.id, Outcome.DONE)
            if current is None or current.node or current.ended:
                return WriteFinished(write.id, Outcome.GONE, "the pod no longer waits for a node")
            if failure and failure[0] == version:
                raise failure[1]  # The pod has not changed, so that was no lost race.
            metadata = {"uid": write.pod.uid, "resourceVersion": version}
            try:
                await self._patch_status(write.pod, metadata, _status(write, current))
            except ApiError as error:
                if error.status not in (404, 409, 422):
                    raise
                failure, version = (version, error), None
            else:
                return WriteFinished(write.id, Outcome.DONE)
        return WriteFinished(write.id, Outcome.THROTTLED, "the pod keeps changing", RETRY_AFTER)

    async def _create(self, write: CreatePlaceholder) -> WriteFinished:
        try:
            await self._post_placeholder(write)
        except ApiError as error:
            if not is_refusal(error):
                raise
            # Admission comes first, so a full quota can hide that an earlier attempt landed.
            namesake, _ = await self._read(write.pod)
            if namesake is None and error.status != 409:
                raise
            if namesake is None or namesake.deleted_at is not None:
                message = "a pod of that name is terminating" if namesake else str(error)
                return WriteFinished(write.id, Outcome.THROTTLED, message, RETRY_AFTER)
        return WriteFinished(write.id, Outcome.DONE)

    async def _post_placeholder(self, write: CreatePlaceholder) -> None:
        manifest = render_placeholder(write, self.options, self._scheduler_name)
        path = f"/api/v1/namespaces/{write.pod.namespace}/pods"
        try:
            await self._client.request("POST", path, body=manifest, timeout=self._timeout)
        except ApiError as error:
            if not _denied_by_admission(error):
                raise
            # YuniKorn's webhook lets only trusted callers speak for another user.
            del manifest["metadata"]["annotations"][USER_INFO]
            await self._client.request("POST", path, body=manifest, timeout=self._timeout)
            log.info("created a placeholder without its user", pod=str(write.pod), cause=str(error))

    async def _delete(self, write: DeletePod) -> WriteFinished:
        pod = write.pod
        if write.disruption:
            condition = {
                "type": "DisruptionTarget",
                "status": "True",
                "reason": "PreemptionByScheduler",
                "message": _shorten(write.disruption),
                "lastTransitionTime": timestamp(),
            }
            try:
                await self._patch_status(pod, {"uid": pod.uid}, {"conditions": [condition]})
            except ApiError as error:
                if not is_refusal(error):
                    raise
                # The deletion matters more, and it will tell whether the pod is still there.
                log.debug("cannot mark a pod as disrupted", pod=str(pod), cause=str(error))
        options = {"preconditions": {"uid": pod.uid}}
        try:
            await self._client.request("DELETE", _path(pod), body=options, timeout=self._timeout)
        except ApiError as error:
            if error.status == 409 or is_not_found(error):
                return _gone(write)
            raise
        return WriteFinished(write.id, Outcome.DONE)

    async def _evict(self, write: EvictPod) -> WriteFinished:
        pod = write.pod
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {
                "preconditions": {"uid": pod.uid},
                "dryRun": ["All"] if write.dry_run else [],
            },
        }
        try:
            path = f"{_path(pod)}/eviction"
            await self._client.request("POST", path, body=eviction, timeout=self._timeout)
        except ApiError as error:
            protected = _protected_by_budget(error)
            if not protected and error.status not in (404, 409):
                raise
            # The server consults budgets before the uid, so even a refusal can be a namesake's.
            current, _ = await self._read_same(pod)
            if current is None:
                return _gone(write)
            if protected:
                return WriteFinished(write.id, Outcome.REFUSED, await self._name_budgets(current))
            if error.status == 409:
                return WriteFinished(write.id, Outcome.THROTTLED, str(error), RETRY_AFTER)
            raise
        return WriteFinished(write.id, Outcome.DONE)

    async def _name_budgets(self, pod: Pod) -> str:
        """Say which budgets protect a pod. The server does not name them if there are several."""
        path = f"/apis/policy/v1/namespaces/{pod.namespace}/poddisruptionbudgets"
        try:
            reply = await self._client.request("GET", path, timeout=self._timeout)
            budgets = [decode_budget(item) for item in parse(_Budgets, reply).items]
        except (KubeError, DecodeError):
            budgets = []
        names = [budget.name for budget in budgets if budget.selector.matches(pod.labels)]
        if len(names) > 1:
            listed = one_line(", ".join(names))
            return f"disruption budgets {listed} all cover the pod, and eviction allows only one"
        budget = f"disruption budget {names[0]}" if names else "a disruption budget"
        return f"{budget} allows no eviction now"

    async def _patch_storage(self, write: Write, path: str, patch: dict[str, Any]) -> WriteFinished:
        try:
            await self._client.request(
                "PATCH", path, body=patch, content_type=_MERGE, timeout=self._timeout
            )
        except ApiError as error:
            if error.status == 409 or is_not_found(error):
                return WriteFinished(write.id, Outcome.GONE, str(error))  # The watch will say more.
            raise
        return WriteFinished(write.id, Outcome.DONE)

    async def _patch_status(
        self, pod: Pod, metadata: dict[str, str], status: dict[str, Any]
    ) -> None:
        await self._client.request(
            "PATCH",
            f"{_path(pod)}/status",
            body={"metadata": metadata, "status": status},
            content_type=STRATEGIC,
            timeout=self._timeout,
        )

    async def _read_same(self, pod: Pod) -> tuple[Pod | None, str]:
        current, version = await self._read(pod)
        return (current, version) if current and current.uid == pod.uid else (None, "")

    async def _read(self, pod: Pod) -> tuple[Pod | None, str]:
        """Return whichever pod now has this name, and its version.

        Any failure becomes a plain `KubeError`, since it leaves the outcome unknown.
        """
        try:
            reply = await self._client.request("GET", _path(pod), timeout=self._timeout)
            wire = parse(WirePod, reply)
        except (KubeError, DecodeError) as error:
            if isinstance(error, ApiError) and is_not_found(error):
                return None, ""
            raise KubeError(f"cannot read pod {pod}: {error}") from error
        return self._decoder.convert(wire), wire.metadata.resource_version


def _status(write: SetStatus | FailPod, current: Pod) -> dict[str, Any]:
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": write.condition.reason,
        "message": _shorten(write.condition.message),
    }
    if current.condition is None:
        condition["lastTransitionTime"] = timestamp()
    if isinstance(write, SetStatus):
        return {"conditions": [condition], "nominatedNodeName": write.nominated_node}
    failure = {"phase": "Failed", "reason": write.reason, "message": condition["message"]}
    return {"conditions": [condition], "nominatedNodeName": None, **failure}


def _claim_volume(write: ClaimVolume) -> tuple[str, dict[str, Any]]:
    volume, claim = write.volume, write.claim
    metadata: dict[str, Any] = {"resourceVersion": volume.version}
    if volume.claim is None:
        metadata["annotations"] = {BOUND_BY_CONTROLLER: "yes"}
    reference = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "namespace": claim.namespace,
        "name": claim.name,
        "uid": claim.uid,
        "resourceVersion": claim.version,
    }
    path = f"/api/v1/persistentvolumes/{quote(volume.name, safe='')}"
    return path, {"metadata": metadata, "spec": {"claimRef": reference}}


def _select_node(write: SelectNode) -> tuple[str, dict[str, Any]]:
    claim = write.claim
    metadata = {"resourceVersion": claim.version, "annotations": {SELECTED_NODE: write.node}}
    name = quote(claim.name, safe="")
    path = f"/api/v1/namespaces/{claim.namespace}/persistentvolumeclaims/{name}"
    return path, {"metadata": metadata}


def _failed_unbound(pod: Pod) -> bool:
    return pod.phase is Phase.FAILED and pod.node is None


def _failure(write: Write, error: KubeError) -> WriteFinished:
    outcome, delay = Outcome.UNKNOWN, 0.0
    if isinstance(error, CredentialsError | WithheldError):  # Nothing was sent.
        outcome, delay = Outcome.THROTTLED, RETRY_AFTER
    elif isinstance(error, ApiError):
        delay = error.retry_after or 0.0
        if error.status == 429:
            outcome, delay = Outcome.THROTTLED, delay or RETRY_AFTER
        elif is_refusal(error):
            outcome = Outcome.REFUSED
    return WriteFinished(write.id, outcome, str(error), delay)


def _gone(write: Write) -> WriteFinished:
    return WriteFinished(write.id, Outcome.GONE, "the pod has been deleted")


def _denied_by_admission(error: ApiError) -> bool:
    """Recognise the wording for a webhook and for a ValidatingAdmissionPolicy."""
    return "denied the request" in error.message or "denied request" in error.message


def _protected_by_budget(error: ApiError) -> bool:
    if error.status == 500:
        return "more than one PodDisruptionBudget" in error.message
    return "DisruptionBudget" in error.causes


def _path(pod: Pod) -> str:
    return pod_path(pod.namespace, pod.name)


def _shorten(message: str) -> str:
    return message if len(message) <= _LONGEST_MESSAGE else message[: _LONGEST_MESSAGE - 3] + "..."
