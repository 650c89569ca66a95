"""Pods and pod templates, as an API server and an admission controller would complete them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from corral.config.lifetimes import ADVICE, DURATION, TERMINATION_DELAY, parse_lifetime
from corral.config.problems import quote
from corral.kube import decode
from corral.kube.decode.wire import Parser, Wire
from corral.model.devices import ClaimSpec
from corral.model.pods import Pod
from corral.model.values import EMPTY, FrozenMap
from corral.sim.cluster import Behaviour
from corral.sim.inputs.devices import DeviceReader, Entry
from corral.sim.inputs.manifests import Manifest, Metadata
from corral.sim.inputs.problems import MAX_SECONDS, Notes
from corral.sim.scenario import Arrival

_UNREADABLE = "the pod cannot be read: "
_BYPASSED_NAMESPACE = "kube-system"
_POD_FIELDS = (
    *("affinity", "containers", "hostNetwork", "initContainers", "nodeName", "nodeSelector"),
    *("overhead", "preemptionPolicy", "priority", "priorityClassName", "resources", "tolerations"),
    *("schedulerName", "schedulingGates", "topologySpreadConstraints", "volumes"),
    *("activeDeadlineSeconds", "resourceClaims"),
)


class WirePriorityClass(Wire):
    value: int
    global_default: bool = False
    preemption_policy: str = ""


_BUILT_IN_CLASSES = {
    "system-cluster-critical": WirePriorityClass(2_000_000_000),
    "system-node-critical": WirePriorityClass(2_000_001_000),
}


class _Spec(Wire):
    scheduler_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    containers: tuple[Wire, ...] = ()
    resource_claims: tuple[Entry, ...] = ()


class _Status(Wire):
    start_time: datetime | None = None


class _Pod(Wire):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


_parse_pod = Parser(_Pod)


@dataclass(frozen=True, slots=True, kw_only=True)
class Ownership:
    """Which pods are Corral's to schedule."""

    scheduler_names: tuple[str, ...] = ("yunikorn", "corral")
    adopt: bool = False
    """Take other schedulers' pods too, as the admission controller would."""


class PodReader:
    def __init__(
        self,
        classes: Mapping[str, WirePriorityClass],
        devices: DeviceReader,
        ownership: Ownership,
        notes: Notes,
    ) -> None:
        self._classes = {**_BUILT_IN_CLASSES, **classes}
        defaults = [(each.value, name) for name, each in classes.items() if each.global_default]
        self._default_class = min(defaults)[1] if defaults else ""
        self._devices, self._ownership, self._notes = devices, ownership, notes
        self._decoder = decode.PodDecoder(frozenset(ownership.scheduler_names), apply_defaults=True)

    def read(self, source: Manifest, body: dict[str, Any], copies: int = 1) -> Arrival:
        """Read a pod, or the template from which `source` makes several."""
        try:
            return self._read(source, body, copies)
        except (decode.DecodeError, UnicodeError, OverflowError) as error:
            raise source.error(str(error)) from None

    def _read(self, source: Manifest, body: dict[str, Any], copies: int) -> Arrival:
        wire = _parse_pod(msgspec.json.encode(body))
        _check_spelling(source, body.get("spec"))
        if not wire.spec.containers:
            raise source.error("spec.containers is missing")
        spec = body["spec"] | self._priority(source, wire.spec)
        named, ours = wire.spec.scheduler_name, self._ownership.scheduler_names
        may_adopt = (self._ownership.adopt or not named) and source.namespace != _BYPASSED_NAMESPACE
        if may_adopt and named not in ours:
            spec["schedulerName"] = ours[0]
        pod = self._decoder.decode(msgspec.json.encode(body | {"spec": spec}))
        flaw = pod.constraints.unsupported or ""
        if flaw.startswith(_UNREADABLE) and not source.is_live:
            raise source.error(flaw.removeprefix(_UNREADABLE))
        pod = self._settle_scheduler(pod, named, copies)
        if pod.constraints.claims:
            pod = replace(pod, constraints=replace(pod.constraints, claims=()))
            self._notes.count("volume claims are taken to fit on any node", "pod", copies)
        templates: FrozenMap[str, ClaimSpec] = EMPTY
        if pod.device_claims:
            pod, templates = self._devices.resolve(pod, wire.spec.resource_claims, copies)
        for remark in pod.submission.remarks if pod.submission else ():
            self._notes.count(remark.message, "pod", copies)

        controller = wire.metadata.controller
        is_placeholder = pod.submission is not None and pod.submission.placeholder
        duration = self._seconds(source, wire.metadata, DURATION, math.inf)
        started = wire.status.start_time if pod.node else None
        return Arrival(
            pod=replace(pod, started=started.timestamp() if started and started.tzinfo else None),
            behaviour=Behaviour(
                duration=None if duration == math.inf else duration,
                grace=self._seconds(source, wire.metadata, TERMINATION_DELAY, 0.0),
                controlled=controller is not None and not (pod.static or is_placeholder),
                templates=templates,
            ),
            dated=wire.metadata.creation_timestamp is not None,
            owner_kind=controller.kind if controller else "",
        )

    def _priority(self, source: Manifest, spec: _Spec) -> dict[str, object]:
        name = spec.priority_class_name or self._default_class
        if spec.priority is not None or not name:
            return {}
        if (found := self._classes.get(name)) is None:
            raise source.error(f"the input has no PriorityClass named {quote(name)}")
        policy = {"preemptionPolicy": found.preemption_policy} if found.preemption_policy else {}
        return {"priority": found.value, "priorityClassName": name, **policy}

    def _settle_scheduler(self, pod: Pod, named: str, copies: int) -> Pod:
        asked = pod.submission
        if pod.ended or named in self._ownership.scheduler_names:
            return pod
        is_bystander = asked and pod.node and not (asked.queue or asked.application)
        if is_bystander and not self._ownership.adopt:
            pod = replace(pod, submission=None)
        if pod.submission:
            which = "another scheduler" if named else "no scheduler"
            note = f"pods that name {which} are Corral's, as with the admission controller"
        elif pod.node:
            note = "other schedulers' running pods take room, and count against no queue"
        else:
            note = "other schedulers' pending pods are never placed; see --adopt"
        self._notes.count(note, "pod", copies)
        return pod

    def _seconds(self, source: Manifest, metadata: Metadata, key: str, default: float) -> float:
        if (text := metadata.annotations.get(key)) is None:
            return default
        if (seconds := parse_lifetime(text, MAX_SECONDS)) is not None:
            return seconds
        if not source.is_live:
            raise source.error(f"{key} is {quote(text)}: {ADVICE}")
        self._notes.count(f"ignored a {key} that cannot be read", "pod")
        return default


def _check_spelling(source: Manifest, spec: Any) -> None:
    source.refuse_near_misses(spec, _POD_FIELDS, "spec.")
    for container in (spec or {}).get("containers") or ():
        source.refuse_near_misses(container, ("resources",), "containers[].")
        source.refuse_near_misses(container.get("resources"), ("requests", "limits"), "resources.")
