"""The pods that the operators of JobSets, LeaderWorkerSets and Kubeflow's jobs would make.

A pod that would wait for another to be ready is there from the start, since a gang's room is
the same either way. One that waits for others to complete does wait.
"""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from corral.config.lifetimes import DURATION, TERMINATION_DELAY
from corral.kube.decode.dialects import SOURCES
from corral.kube.decode.dialects.base import Count
from corral.kube.decode.dialects.job import COMPLETION_INDEX, JobSize
from corral.kube.decode.wire import Parser, Wire
from corral.model.dialects import SIZE_FIELDS, Dialect
from corral.model.values import FrozenMap
from corral.sim.inputs.manifests import Manifest
from corral.sim.inputs.pods import PodReader
from corral.sim.inputs.problems import Allowance
from corral.sim.inputs.workloads import Template
from corral.sim.scenario import Arrival, Pace

_LWS = "leaderworkerset.sigs.k8s.io/"
_JOB_SET = "jobset.sigs.k8s.io/"
_KUBEFLOW = "training.kubeflow.org/"


@dataclass(frozen=True, slots=True)
class _Batch:
    """Pods that differ only in their number."""

    name: str
    template: Template
    numbers: range
    labels: dict[str, str]
    number_label: str
    annotations: dict[str, str] = field(default_factory=dict)
    pace: Pace | None = None


class _JobSpec(JobSize, kw_only=True):
    template: Template


class _JobTemplate(Wire):
    spec: _JobSpec


class _Dependency(Wire):
    name: str
    status: str = ""


class _ReplicatedJob(Wire):
    name: str
    template: _JobTemplate
    replicas: Count = 1
    depends_on: tuple[_Dependency, ...] = ()


class _JobSet(Wire):
    replicated_jobs: tuple[_ReplicatedJob, ...]


class _Templates(Wire):
    worker_template: Template
    leader_template: Template | None = None
    size: Count = 1


class _LeaderWorkerSet(Wire):
    leader_worker_template: _Templates
    replicas: Count = 1


class _Replicas(Wire):
    template: Template
    replicas: Count = 1


class _KubeflowJob(Wire):
    pytorch_replica_specs: dict[str, _Replicas] = msgspec.field(default_factory=dict)
    mpi_replica_specs: dict[str, _Replicas] = msgspec.field(default_factory=dict)


def _job_set(source: Manifest, spec: _JobSet) -> Iterator[_Batch]:
    paces: dict[str, list[Pace]] = {}
    exclusive = {
        key: text
        for key, text in source.metadata.annotations.items()
        if key.startswith(f"alpha.{_JOB_SET}")
    }
    for job in spec.replicated_jobs:
        after: list[Pace] = []
        for each in job.depends_on:
            for pace in paces.get(each.name, ()):
                after += [pace] if each.status == "Complete" else pace.after
        own, earlier = job.template.spec, tuple(dict.fromkeys(after))
        count = own.parallelism if own.completions is None else own.completions
        for index in range(job.replicas if count else 0):
            paces.setdefault(job.name, []).append(pace := Pace(own.parallelism, after=earlier))
            labels = {
                f"{_JOB_SET}jobset-name": source.name,
                f"{_JOB_SET}replicatedjob-name": job.name,
                f"{_JOB_SET}job-index": str(index),
            }
            name = f"{job.name}-{index}"
            yield _Batch(
                name, own.template, range(count), labels, COMPLETION_INDEX, exclusive, pace
            )


def _leader_worker_set(source: Manifest, spec: _LeaderWorkerSet) -> Iterator[_Batch]:
    given, index = spec.leader_worker_template, f"{_LWS}worker-index"
    size = {SIZE_FIELDS[Dialect.LEADER_WORKER_SET]: str(given.size)}
    leader = given.leader_template or given.worker_template
    for group in map(str, range(spec.replicas)):
        labels = {f"{_LWS}name": source.name, f"{_LWS}group-index": group}
        yield _Batch(group, leader, range(1), labels | {index: "0"}, index, size)
        yield _Batch(group, given.worker_template, range(1, given.size), labels, index, size)


def _kubeflow_job(source: Manifest, spec: _KubeflowJob) -> Iterator[_Batch]:
    for name, each in (spec.pytorch_replica_specs | spec.mpi_replica_specs).items():
        role = name.lower()
        own = {"job-name": source.name, "replica-type": role}
        if name in spec.mpi_replica_specs:
            own |= {"operator-name": "mpi-operator", "job-role": role}
        labels = {_KUBEFLOW + key: value for key, value in own.items()}
        yield _Batch(role, each.template, range(each.replicas), labels, f"{_KUBEFLOW}replica-index")


OPERATORS: dict[Dialect, tuple[Parser[Any], Callable[[Manifest, Any], Iterator[_Batch]]]] = {
    Dialect.JOB_SET: (Parser(_JobSet), _job_set),
    Dialect.LEADER_WORKER_SET: (Parser(_LeaderWorkerSet), _leader_worker_set),
    Dialect.PYTORCH_JOB: (Parser(_KubeflowJob), _kubeflow_job),
    Dialect.MPI_JOB: (Parser(_KubeflowJob), _kubeflow_job),
}


def expand(
    dialect: Dialect, source: Manifest, reader: PodReader, allowance: Allowance
) -> Iterator[Arrival]:
    parse, batches = OPERATORS[dialect]
    spec = source.read(lambda _: parse(msgspec.json.encode(source.body.get("spec")), "spec"))
    for batch in batches(source, spec):
        if not batch.numbers:
            continue
        allowance.take_pods(len(batch.numbers), source.place)
        model = reader.read(source, _pod_body(dialect, source, batch), len(batch.numbers))
        for number in map(str, batch.numbers):
            labels = FrozenMap(model.pod.labels | {batch.number_label: number})
            pod = replace(model.pod, name=f"{source.name}-{batch.name}-{number}", labels=labels)
            yield dataclasses.replace(model, pod=pod, pace=batch.pace, is_paced=bool(batch.pace))


def _pod_body(dialect: Dialect, source: Manifest, batch: _Batch) -> dict[str, Any]:
    given, outer, kind = batch.template.metadata, source.metadata.annotations, SOURCES[dialect]
    timing = {key: outer[key] for key in (DURATION, TERMINATION_DELAY) if key in outer}
    version = f"{kind.api_group}/{kind.versions[0]}"
    owner = {"apiVersion": version, "kind": kind.kind, "name": source.name, "controller": True}
    metadata = {
        "name": source.name,
        "namespace": source.namespace,
        "creationTimestamp": source.metadata.creation_timestamp,
        "labels": given.labels | batch.labels,
        "annotations": timing | given.annotations | batch.annotations,
        "ownerReferences": [owner],
    }
    return {"metadata": metadata, "spec": batch.template.spec}
