"""The pods that Jobs, Deployments, ReplicaSets and StatefulSets would make.

A dump may hold a controller together with its pods. Only those that it lacks are made.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import field
from msgspec.structs import replace

from corral.config.lifetimes import DURATION, TERMINATION_DELAY
from corral.kube.decode.wire import Parser, Wire
from corral.model.values import FrozenMap
from corral.sim.inputs.manifests import Manifest, Metadata
from corral.sim.inputs.pods import PodReader
from corral.sim.inputs.problems import MAX_SECONDS, Allowance, Notes
from corral.sim.scenario import Arrival, Pace

Key = tuple[str, str, str]
"""A controller's kind, namespace and name."""

_TEMPLATE_HASH = "pod-template-hash"


class Template(Wire):
    metadata: Metadata = field(default_factory=Metadata)
    spec: dict[str, Any] = field(default_factory=dict)


class _Ordinals(Wire):
    start: int = 0


class _Spec(Wire):
    template: Template
    replicas: int = 1
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = "NonIndexed"
    active_deadline_seconds: int | None = None
    suspend: bool = False
    pod_management_policy: str = "OrderedReady"
    ordinals: _Ordinals = field(default_factory=_Ordinals)
    volume_claim_templates: tuple[Wire, ...] = ()


class _Condition(Wire):
    type: str = ""
    status: str = ""


class _Status(Wire):
    succeeded: int = 0
    conditions: tuple[_Condition, ...] = ()


class _Workload(Wire):
    spec: _Spec
    status: _Status = field(default_factory=_Status)


_parse_workload = Parser(_Workload)


def controllers_of(pod: Manifest) -> list[Key]:
    """Return a pod's controller, and the Deployment that its ReplicaSet is named after."""
    if (owner := pod.metadata.controller) is None:
        return []
    keys = [(owner.kind, pod.namespace, owner.name)]
    if owner.kind == "ReplicaSet":
        keys.append(("Deployment", pod.namespace, owner.name.rpartition("-")[0]))
    return keys


@dataclass(frozen=True, slots=True)
class Expander:
    pods: PodReader
    allowance: Allowance
    notes: Notes

    def expand(
        self, source: Manifest, existing: Sequence[Arrival], is_taken: Callable[[str, str], bool]
    ) -> list[Arrival]:
        """Return the pods that a controller has yet to make. They share one `Pace`, or none."""
        source.refuse_near_misses(source.body.get("spec"), _Spec.__struct_encode_fields__, "spec.")
        workload = source.read(_parse_workload, "spec", "status")
        spec = workload.spec
        for name in ("replicas", "parallelism", "completions"):
            if (getattr(spec, name) or 0) < 0:
                raise source.error(f"spec.{name} is negative")
        if not 0 <= (spec.active_deadline_seconds or 0) <= MAX_SECONDS:
            raise source.error("spec.activeDeadlineSeconds is negative, or over 100 years")
        live = sum(not each.is_over and each.pod.deleted_at is None for each in existing)
        pace: Pace | None
        if source.kind == "Job":
            wanted, pace = self._job_size(workload), Pace(spec.parallelism)
        else:
            is_ordered = source.kind == "StatefulSet" and spec.pod_management_policy != "Parallel"
            wanted, pace = spec.replicas, Pace(1, until_started=True) if is_ordered else None
        if (count := wanted - live) <= 0:
            return []
        self.allowance.take_pods(count, source.place)
        if spec.volume_claim_templates:
            self.notes.count("volume claims are taken to fit on any node", "pod", count)
        model = self.pods.read(source, _pod_body(source, spec.template), count)
        if source.kind == "Job" and spec.active_deadline_seconds:
            model = dataclasses.replace(model, job_limit=spec.active_deadline_seconds)
        behaviour = model.behaviour
        if source.kind != "Job" and behaviour.duration is not None:
            behaviour = dataclasses.replace(behaviour, duration=None)
            self.notes.count(f"a {source.kind}'s pods restart, so they run for ever", "pod", count)

        index = spec.ordinals.start + workload.status.succeeded
        made: list[Arrival] = []
        while len(made) < count:
            if not is_taken(source.namespace, name := f"{source.name}-{index}"):
                pod = replace(model.pod, name=name)
                if own := _index_labels(source.kind, spec, name, index):
                    pod = replace(pod, labels=FrozenMap(pod.labels | own))
                made.append(
                    dataclasses.replace(
                        model, pod=pod, behaviour=behaviour, pace=pace, is_paced=bool(pace)
                    )
                )
            index += 1
        return made

    def _job_size(self, job: _Workload) -> int:
        spec, status = job.spec, job.status
        ends = ("Complete", "Failed")
        if any(each.type in ends and each.status == "True" for each in status.conditions):
            self.notes.count("Jobs that have ended make no pods", "Job")
            return 0
        if spec.suspend or not spec.parallelism:
            self.notes.count("suspended Jobs make no pods", "Job")
            return 0
        if spec.completions is None:
            return 0 if status.succeeded else spec.parallelism
        return spec.completions - status.succeeded


def _pod_body(source: Manifest, template: Template) -> dict[str, Any]:
    written = source.body["spec"]["template"].get("metadata")
    source.refuse_near_misses(written, ("labels", "annotations"), "spec.template.metadata.")
    given = template.metadata
    labels = dict(given.labels)
    if source.kind == "Job":
        labels |= dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), source.name)
    elif source.kind == "Deployment":
        labels.setdefault(_TEMPLATE_HASH, source.name)
    outer = source.metadata.annotations
    timing = {key: outer[key] for key in (DURATION, TERMINATION_DELAY) if key in outer}
    owner = {"kind": source.kind, "name": source.name, "controller": True}
    if source.kind == "Job":  # A gang's members must agree with those that exist already.
        owner |= {"apiVersion": "batch/v1", "uid": source.metadata.uid}
    metadata = {
        "name": source.name,
        "namespace": source.namespace,
        "creationTimestamp": source.metadata.creation_timestamp,
        "labels": labels,
        "annotations": timing | given.annotations,
        "ownerReferences": [owner],
    }
    return {"metadata": metadata, "spec": template.spec}


def _index_labels(kind: str, spec: _Spec, name: str, index: int) -> dict[str, str]:
    if kind == "StatefulSet":
        return {
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(index),
        }
    if kind == "Job" and spec.completion_mode == "Indexed":
        return {"batch.kubernetes.io/job-completion-index": str(index)}
    return {}
