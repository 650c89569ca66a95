"""The PyTorchJob of Kubeflow's training operator, and the MPIJob of its MPI Operator."""

from typing import Any

from msgspec import Raw, field

from corral.kube.decode.dialects.base import Count, Marks, Reader, Source, WireGroup
from corral.kube.decode.dialects.templates import read_template, template_locality
from corral.kube.decode.wire import NULL, Parser, Wire
from corral.model.dialects import Dialect, Membership
from corral.model.gangs import Role

_NAME, _OPERATOR, _ROLE, _TYPE, _INDEX = (
    f"training.kubeflow.org/{key}"
    for key in ("job-name", "operator-name", "job-role", "replica-type", "replica-index")
)


class _Replicas(Wire):
    replicas: Count = 1
    template: Raw = NULL


class _SchedulingPolicy(Wire):
    min_available: Count | None = None


class _RunPolicy(Wire):
    scheduling_policy: _SchedulingPolicy = field(default_factory=_SchedulingPolicy)


class _ElasticPolicy(Wire):
    min_replicas: Count | None = None


class _PyTorchSpec(Wire):
    pytorch_replica_specs: dict[str, _Replicas]
    run_policy: _RunPolicy = field(default_factory=_RunPolicy)
    elastic_policy: _ElasticPolicy = field(default_factory=_ElasticPolicy)


class _MpiSpec(Wire):
    mpi_replica_specs: dict[str, _Replicas]
    launcher_creation_policy: str = ""


_parse_pytorch = Parser(_PyTorchSpec)
_parse_mpi = Parser(_MpiSpec)


def _pytorch_member(marks: Marks) -> Membership | None:
    if (owner := marks.owner("kubeflow.org", "PyTorchJob")) is None:
        return None
    return Membership(
        dialect=Dialect.PYTORCH_JOB,
        name=owner.name,
        uid=owner.uid,
        role=marks.labels.get(_TYPE, "").lower(),
        rank_labels=(_INDEX,),
    )


def _read_pytorch(wire: WireGroup) -> dict[str, Any]:
    spec = _parse_pytorch(wire.spec, "spec")
    sizes = {name.lower(): each.replicas for name, each in spec.pytorch_replica_specs.items()}
    minimum = spec.run_policy.scheduling_policy.min_available
    if minimum is not None:
        # Which workers start is open, but none of them can work without the master.
        sizes = {name: min(n, minimum) if name == "master" else 0 for name, n in sizes.items()}
    elif spec.elastic_policy.min_replicas is not None and "worker" in sizes:
        sizes["worker"] = min(sizes["worker"], spec.elastic_policy.min_replicas)
    localities = {
        name.lower(): template_locality(
            each.template, name.lower(), f"spec.pytorchReplicaSpecs.{name[:80]}.template"
        )
        for name, each in spec.pytorch_replica_specs.items()
    }
    roles = tuple(
        Role(name=name, min_member=size, locality=localities[name])
        for name, size in sorted(sizes.items())
    )
    return {"min_member": minimum or 0, "roles": roles}


def _mpi_member(marks: Marks) -> Membership | None:
    labels = marks.labels  # The launcher's owner is a Job, so only its labels name the MPIJob.
    if labels.get(_OPERATOR) != "mpi-operator" or not (name := labels.get(_NAME)):
        return None
    role = labels.get(_ROLE, "")
    return Membership(dialect=Dialect.MPI_JOB, name=name, role=role, rank_labels=(_INDEX,))


def _read_mpi(wire: WireGroup) -> dict[str, Any]:
    spec, roles = _parse_mpi(wire.spec, "spec"), []
    for name, each in sorted(spec.mpi_replica_specs.items()):
        template, path = None, f"spec.mpiReplicaSpecs.{name[:80]}.template"
        if name == "Launcher" and spec.launcher_creation_policy == "WaitForWorkersReady":
            template = read_template(each.template, wire.metadata.namespace, path)
        locality = template_locality(each.template, name.lower(), path)
        roles.append(
            Role(name=name.lower(), min_member=each.replicas, template=template, locality=locality)
        )
    return {"roles": tuple(roles)}


PYTORCH_JOB = Reader(
    Dialect.PYTORCH_JOB,
    _pytorch_member,
    (_TYPE,),
    Source("kubeflow.org", ("v1",), "PyTorchJob", _read_pytorch),
)
MPI_JOB = Reader(
    Dialect.MPI_JOB,
    _mpi_member,
    (_NAME, _OPERATOR, _ROLE),
    Source("kubeflow.org", ("v2beta1",), "MPIJob", _read_mpi),
)
