"""Pods, decoded quickly and stored compactly.

The first pass over a pod leaves its bulky parts as raw JSON. Those are the same for all the
pods of a job, so their bytes serve as the key to a memo, and only the first of the siblings
pays for reading them. The rest share its labels, request, constraints and submission.
"""

from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from sys import intern
from typing import Any, TypeVar

from msgspec import Raw
from msgspec.structs import replace

from corral.kube.decode import hami, submission
from corral.kube.decode.bounds import MAX_INT32
from corral.kube.decode.constraints import PlacementReader, WireAffinity, WirePlacement, read_ports
from corral.kube.decode.dialects.base import WireOwner, WireSchedulingGroup, WireWorkloadRef
from corral.kube.decode.disks import WireSources, read_disks
from corral.kube.decode.features import read_features
from corral.kube.decode.requests import (
    Quantities,
    RequestReader,
    WireContainer,
    WireContainerStatus,
    read_resources,
)
from corral.kube.decode.submission import WireAnnotations, read_submission
from corral.kube.decode.wire import (
    NULL,
    DecodeError,
    Json,
    Memo,
    Parser,
    Wire,
    fingerprint,
    freeze_labels,
)
from corral.kube.listing import Metadata
from corral.model.constraints import UNCONSTRAINED, Claim, Constraints, HostPort
from corral.model.devices import Grant, PodClaim
from corral.model.limits import MAX_RESOURCES, pod_excess
from corral.model.pods import DEFAULT_GRACE, Condition, Phase, Pod, Submission
from corral.model.quantity import DEVICE_CLASS
from corral.model.resources import Resources
from corral.model.values import EMPTY, FrozenMap, Labels, Value

T = TypeVar("T")

_SERVICE_OWNERS = frozenset({"ReplicaSet", "ReplicationController", "StatefulSet"})
_MOST_OWNERS = 4
_EMPTY_OBJECT = Raw(b"{}")
_PHASES = {phase.value: phase for phase in Phase} | {"Unknown": Phase.RUNNING}


class _Metadata(Metadata):
    namespace: str = "default"
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: Raw = NULL
    annotations: WireAnnotations = WireAnnotations()
    owner_references: tuple[WireOwner, ...] = ()


class _Named(Wire):
    name: str = ""


class _ClaimSource(Wire):
    claim_name: str = ""


class _Volume(WireSources):
    name: str = ""
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: Wire | None = None


class _DeviceClaim(Wire):
    name: str = ""
    resource_claim_name: str | None = None


class _Spec(Wire):
    scheduler_name: str = "default-scheduler"
    node_name: str = ""
    containers: tuple[WireContainer, ...] = ()
    init_containers: tuple[WireContainer, ...] = ()
    resources: Raw = NULL
    overhead: Raw = NULL
    host_network: bool = False
    host_users: bool = True
    node_selector: Raw = NULL
    tolerations: Raw = NULL
    affinity: Raw = NULL
    topology_spread_constraints: Raw = NULL
    volumes: tuple[_Volume, ...] = ()
    resource_claims: tuple[_DeviceClaim, ...] = ()
    scheduling_gates: tuple[Wire, ...] = ()
    active_deadline_seconds: int = 0
    termination_grace_period_seconds: int | None = None
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    service_account_name: str = ""
    image_pull_secrets: tuple[_Named, ...] = ()
    workload_ref: WireWorkloadRef | None = None
    scheduling_group: WireSchedulingGroup | None = None


class _Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Termination(Wire):
    exit_code: int = 0
    reason: str = ""
    finished_at: datetime | None = None


class _ContainerState(Wire):
    terminated: _Termination | None = None


class _ContainerEnd(Wire):
    state: _ContainerState | None = None


class _End(Wire):
    """The parts of a status that are read only once the pod has ended."""

    reason: str = ""
    container_statuses: tuple[_ContainerEnd, ...] = ()
    init_container_statuses: tuple[_ContainerEnd, ...] = ()


class _Status(Wire):
    phase: str = ""
    start_time: datetime | None = None
    nominated_node_name: str = ""
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[WireContainerStatus, ...] = ()
    init_container_statuses: tuple[WireContainerStatus, ...] = ()
    resources: Raw = NULL
    allocated_resources: Raw = NULL
    resize: str = ""
    extended_resource_claim_status: Wire | None = None
    resource_claim_statuses: tuple[_DeviceClaim, ...] = ()


class WirePod(Wire):
    """The spec and the status are parsed apart, so that a flaw in one spares the rest."""

    metadata: _Metadata
    spec: Raw = _EMPTY_OBJECT
    status: Raw = _EMPTY_OBJECT


class _Manifest(Wire):
    metadata: Raw
    spec: Raw = _EMPTY_OBJECT
    status: Raw = _EMPTY_OBJECT


class _Footprint(Value, frozen=True):
    """What a pod's containers take of a node, and need of it."""

    request: Resources
    ports: tuple[HostPort, ...]
    features: tuple[str, ...]
    gpu_users: tuple[tuple[str, Resources], ...]
    problem: str | None


_placement = attrgetter(*WirePlacement.__struct_fields__)
_parse_manifest = Parser(_Manifest)
_parse_metadata = Parser(_Metadata)
_parse_spec = Parser(_Spec)
_parse_status = Parser(_Status)
_parse_end = Parser(_End)
_parse_labels = Parser(dict[str, str])
_parse_held: Parser[Quantities] = Parser(Quantities)
_parse_placement = Parser(WirePlacement)
_parse_affinity = Parser(WireAffinity)


class PodDecoder:
    """Decodes pods. Those that name one of `scheduler_names` get a `Submission`.

    `apply_defaults` is for manifests and templates, which no API server has seen. It copies
    limits into missing requests, publishes the ports of a pod on the host's network, folds
    `matchLabelKeys` into affinity terms and adds the two default tolerations.
    """

    def __init__(self, scheduler_names: frozenset[str], *, apply_defaults: bool = False) -> None:
        self._scheduler_names = scheduler_names
        self._apply_defaults = apply_defaults
        self._labels: Memo[bytes, tuple[Labels, bytes]] = Memo()
        self._footprints: Memo[bytes, _Footprint] = Memo()
        self._constraints: Memo[bytes, Constraints] = Memo()
        self._submissions: Memo[bytes, Submission] = Memo()
        self._equals: Memo[Any, Any] = Memo()

    def decode(self, data: Json) -> Pod:
        """Return the pod. If part of it cannot be read, `constraints.unsupported` says why.

        Raises `DecodeError` only if `data` is not a JSON object with `metadata`.
        """
        manifest = _parse_manifest(data)
        metadata, problem = _parse_metadata.salvage(manifest.metadata, "metadata")
        return self.convert(WirePod(metadata, manifest.spec, manifest.status), problem)

    def convert(self, wire: WirePod, problem: str | None = None) -> Pod:
        """Like `decode`, for a pod from an informer. It never raises."""
        metadata = wire.metadata
        spec, spec_problem = _parse_spec.salvage(wire.spec, "spec")
        status, status_problem = _parse_status.salvage(wire.status, "status")
        problem = problem or spec_problem or status_problem
        try:
            labels, labels_key = self._read_labels(metadata.labels)
        except DecodeError as error:
            labels, labels_key, problem = EMPTY, b"", problem or str(error)
        footprint = self._read_footprint(spec, status)
        owners = {owner.kind: owner.uid for owner in metadata.owner_references}
        submitted, request, cards = None, footprint.request, _cards(metadata, spec)
        if metadata.annotations.cards:  # No two pods agree in it, so it would defeat the memo.
            metadata = replace(metadata, annotations=replace(metadata.annotations, cards=""))
        if spec.scheduler_name in self._scheduler_names:
            submitted = self._read_submission(metadata, spec, labels, labels_key, owners)
            if submitted.placeholder and metadata.annotations.held_devices:
                request = self._shared(_with_held_devices(request, metadata.annotations))
        created, deleted = metadata.creation_timestamp, metadata.deletion_timestamp
        limit, grace = spec.active_deadline_seconds, spec.termination_grace_period_seconds
        has_ended = status.phase == "Succeeded" or status.phase == "Failed"
        finished, end_reason = _read_end(wire.status, status) if has_ended else (None, "")
        return Pod(
            uid=metadata.uid,
            namespace=intern(metadata.namespace),
            name=metadata.name,
            request=request,
            created=created.timestamp() if created else 0.0,
            labels=labels,
            constraints=self._read_constraints(
                metadata, spec, labels, footprint, problem or footprint.problem
            ),
            priority=spec.priority,
            submission=submitted,
            node=intern(spec.node_name) or None,
            phase=_PHASES.get(status.phase, Phase.PENDING),
            unready=self._is_unready(status),
            gated=bool(spec.scheduling_gates),
            static="Node" in owners,
            scheduled=_scheduled(status) if spec.node_name else None,
            started=status.start_time.timestamp() if status.start_time else None,
            finished=finished,
            end_reason=end_reason,
            limit=_seconds(limit) if limit > 0 else None,
            grace=DEFAULT_GRACE if grace is None else _seconds(grace),
            deleted_at=deleted.timestamp() if deleted else None,
            disrupted=deleted is not None
            and any(
                it.type == "DisruptionTarget" and it.status == "True" for it in status.conditions
            ),
            nominated_node=intern(status.nominated_node_name) or None,
            condition=None if spec.node_name else self._read_condition(status),
            device_claims=_device_claims(spec, status) if spec.resource_claims else (),
            has_extended_claim=status.extended_resource_claim_status is not None,
            cards=cards,
        )

    def _shared(self, value: T) -> T:
        """Return an earlier value that is equal, for results that different keys can give."""
        shared: T = self._equals.get(value) or self._equals.keep(value, value)
        return shared

    def _read_labels(self, raw: Raw) -> tuple[Labels, bytes]:
        """Return the labels, and a fingerprint of those that bear on the submission."""
        key = bytes(raw)
        if found := self._labels.get(key):
            return found
        labels = EMPTY if raw == NULL else freeze_labels(_parse_labels(key, "metadata.labels"))
        return self._labels.keep(key, (labels, fingerprint([*map(labels.get, submission.LABELS)])))

    def _read_footprint(self, spec: _Spec, status: _Status) -> _Footprint:
        statuses: tuple[WireContainerStatus, ...] = ()
        pod_status, infeasible = None, False
        if spec.node_name:
            statuses = status.container_statuses + status.init_container_statuses
            if spec.resources is not NULL:
                pod_status = WireContainerStatus("", status.resources, status.allocated_resources)
            if statuses or pod_status:
                infeasible = _resize_is_infeasible(status)
        parts = (
            spec.containers,
            spec.init_containers,
            spec.resources,
            spec.overhead,
            statuses,
            pod_status,
        )
        key = fingerprint((parts, infeasible, spec.host_network, spec.host_users))
        if footprint := self._footprints.get(key):
            return footprint
        reader = RequestReader(apply_defaults=self._apply_defaults, resize_infeasible=infeasible)
        request = self._shared(reader.read(*parts))
        sidecars = (container for container in spec.init_containers if container.is_sidecar)
        publish_all = self._apply_defaults and spec.host_network
        problem = reader.problem
        try:
            ports = read_ports((*spec.containers, *sidecars), publish_all=publish_all)
        except DecodeError as error:
            ports, problem = (), problem or str(error)
        features = read_features(
            spec.containers + spec.init_containers,
            host_network=spec.host_network,
            host_users=spec.host_users,
        )
        return self._footprints.keep(
            key, _Footprint(request, ports, features, tuple(reader.gpu_users), problem)
        )

    def _read_constraints(
        self,
        metadata: _Metadata,
        spec: _Spec,
        labels: Labels,
        footprint: _Footprint,
        problem: str | None,
    ) -> Constraints:
        claims = _claims(metadata, spec) if spec.volumes else ()
        disks = read_disks(spec.volumes) if spec.volumes else ()
        placement = _placement(spec)
        gpus = footprint.gpu_users and (footprint.gpu_users, metadata.annotations.card_choice)
        ports, features = footprint.ports, footprint.features
        resources = len(footprint.request)
        key = fingerprint(
            (placement, metadata.namespace, ports, features, claims, disks, gpus, problem)
        )
        if resources > MAX_RESOURCES:
            key += b"%d" % resources
        if b"atchLabelKeys" in key:  # Only then do the pod's own labels matter.
            key += metadata.labels
        if constraints := self._constraints.get(key):
            return constraints
        reader = PlacementReader(metadata.namespace, labels, apply_defaults=self._apply_defaults)
        try:
            given = dict(zip(WirePlacement.__struct_encode_fields__, placement, strict=True))
            present = {name: raw for name, raw in given.items() if raw is not NULL}
            constraints = reader.read(_parse_placement(fingerprint(present), "spec"))
        except DecodeError as error:
            constraints, problem = UNCONSTRAINED, problem or str(error)
        unsupported = None
        if excess := pod_excess(constraints, resources):
            unsupported = f"the pod {excess}"
        if problem := problem or (reader.problem and f"spec.{reader.problem}"):
            unsupported = f"the pod cannot be read: {problem}"
        constraints = replace(
            constraints,
            node_rules=self._shared(replace(constraints.node_rules, features=features)),
            ports=ports,
            claims=claims,
            disks=disks,
            gpu_shares=hami.read_shares(*gpus) if gpus else (),
            unsupported=unsupported,
        )
        return self._constraints.keep(key, self._shared(constraints))

    def _read_submission(
        self,
        metadata: _Metadata,
        spec: _Spec,
        labels: Labels,
        labels_key: bytes,
        owners: dict[str, str],
    ) -> Submission:
        owner_pod = owners.get("Pod")
        required_node = _required_node(spec) if "DaemonSet" in owners else None
        references = (metadata.owner_references, spec.workload_ref, spec.scheduling_group)
        controller = next((each for each in metadata.owner_references if each.controller), None)
        image = spec.containers[0].image if spec.containers else ""
        key = labels_key + fingerprint(
            (
                references,
                metadata.namespace,
                metadata.annotations,
                owner_pod,
                required_node,
                spec.preemption_policy,
                spec.priority_class_name,
                spec.service_account_name,
                spec.image_pull_secrets,
                image,
            )
        )
        if known := self._submissions.get(key):
            return known
        asked = read_submission(metadata.namespace, labels, metadata.annotations, references)
        return self._submissions.keep(
            key,
            replace(
                asked,
                may_preempt=spec.preemption_policy != "Never",
                priority_class=intern(spec.priority_class_name),
                required_node=required_node,
                owner_pod=owner_pod,
                owners=_owner_names(asked, metadata),
                controller=asked.controller or (controller.uid if controller else None),
                service=controller is not None and controller.kind in _SERVICE_OWNERS,
                image=intern(image),
                service_account=intern(spec.service_account_name or "default"),
                pull_secrets=tuple(each.name for each in spec.image_pull_secrets if each.name),
            ),
        )

    def _is_unready(self, status: _Status) -> bool:
        for each in status.conditions:
            if each.type == "Ready":
                return each.status != "True"
        # To the API server, no condition means not ready. In a manifest it is only brevity.
        return status.phase == "Running" and not self._apply_defaults

    def _read_condition(self, status: _Status) -> Condition | None:
        for each in status.conditions:
            if each.type == "PodScheduled" and each.status == "False":
                return self._shared(Condition(each.reason, each.message))
        return None


@lru_cache(maxsize=256)
def _seconds(written: int) -> float:
    """The cache lets pods share one number. To a kubelet, a negative period is one second."""
    return float(min(written, MAX_INT32)) if written >= 0 else 1.0


def _owner_names(asked: Submission, metadata: _Metadata) -> tuple[str, ...]:
    names = [f"{each.dialect}/{each.name}" for each in asked.groups]
    names += (f"{each.kind}/{each.name}" for each in metadata.owner_references if each.name)
    return tuple(dict.fromkeys(names))[:_MOST_OWNERS]


def _scheduled(status: _Status) -> float | None:
    for each in status.conditions:
        if each.type == "PodScheduled" and each.status == "True" and each.last_transition_time:
            return each.last_transition_time.timestamp()
    return None


def _read_end(raw: Raw, status: _Status) -> tuple[float | None, str]:
    """Return when a pod's last container ended, and why the pod failed if it did."""
    end, _ = _parse_end.salvage(raw, "status")
    containers = end.container_statuses + end.init_container_statuses
    ends = [each.state.terminated for each in containers if each.state and each.state.terminated]
    # A container that never ran is reported as having finished in 1970.
    last = max((each.finished_at.timestamp() for each in ends if each.finished_at), default=0.0)
    reason = end.reason or next((each.reason for each in ends if each.exit_code), "")
    return last if last > 0 else None, intern(reason) if status.phase == "Failed" else ""


def _resize_is_infeasible(status: _Status) -> bool:
    for condition in status.conditions:
        if condition.type == "PodResizePending":
            return condition.reason == "Infeasible"
    return status.resize == "Infeasible"


def _claims(metadata: _Metadata, spec: _Spec) -> tuple[Claim, ...]:
    """Keep the pod's order, in which claims of equal size get their pick of the volumes."""
    claims = []
    for volume in spec.volumes:
        if volume.persistent_volume_claim is not None:
            claims.append(Claim(volume.persistent_volume_claim.claim_name))
        elif volume.ephemeral is not None:
            claims.append(Claim(f"{metadata.name}-{volume.name}", metadata.uid))
    return tuple(dict.fromkeys(claims)) if claims else ()


def _device_claims(spec: _Spec, status: _Status) -> tuple[PodClaim, ...]:
    generated = {each.name: each.resource_claim_name for each in status.resource_claim_statuses}
    claims = []
    for each in spec.resource_claims:
        if each.resource_claim_name:
            claims.append(PodClaim(intern(each.name), each.resource_claim_name))
        elif generated.get(each.name, "") is not None:  # A status without a name needs no claim.
            claims.append(PodClaim(intern(each.name), generated.get(each.name), is_generated=True))
    return tuple(claims)


def _cards(metadata: _Metadata, spec: _Spec) -> tuple[Grant, ...]:
    if not (metadata.annotations.cards and spec.node_name):
        return ()
    containers = [each.name for each in spec.init_containers + spec.containers]
    return hami.read_grants(metadata.annotations.cards, intern(spec.node_name), containers)


def _with_held_devices(request: Resources, annotations: WireAnnotations) -> Resources:
    """Add the devices that a placeholder holds, and does not ask its kubelet for."""
    try:
        held = read_resources(_parse_held(annotations.held_devices.encode(errors="replace")), "")
    except DecodeError:
        return request
    devices = {name: amount for name, amount in held.items() if name.startswith(DEVICE_CLASS)}
    return (
        request if len(devices) > MAX_RESOURCES else FrozenMap(sorted((request | devices).items()))
    )


def _required_node(spec: _Spec) -> str | None:
    """Return the node to which the DaemonSet controller has pinned a pod."""
    try:
        nodes = _parse_affinity(spec.affinity).node_affinity
    except DecodeError:
        return None
    pinned = [
        requirement.values[0]
        for term in (nodes.required.node_selector_terms if nodes and nodes.required else ())
        for requirement in term.match_fields
        if (requirement.key, requirement.operator) == ("metadata.name", "In") and requirement.values
    ]
    return pinned[-1] if pinned else None
