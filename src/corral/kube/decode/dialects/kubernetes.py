"""Kubernetes' own groups: the Workload of 1.35, and the PodGroup of 1.36 and 1.37."""

from typing import Any

from msgspec import field

from corral.kube.decode.dialects.base import Count, Marks, Reader, Source, WireGroup
from corral.kube.decode.wire import DecodeError, Parser, Wire
from corral.model.dialects import Dialect, Membership
from corral.model.gangs import Role
from corral.model.topology import Locality

_API_GROUP = "scheduling.k8s.io"


class _Gang(Wire):
    min_count: Count


class _Policy(Wire):
    basic: Wire | None = None
    gang: _Gang | None = None


class _Entry(Wire):
    name: str
    policy: _Policy


class _WorkloadSpec(Wire):
    pod_groups: tuple[_Entry, ...]


class _Topology(Wire):
    key: str = ""


class _Constraints(Wire):
    topology: tuple[_Topology, ...] = ()


class _Mode(Wire):
    all: Wire | None = None


class _GroupSpec(Wire):
    scheduling_policy: _Policy
    scheduling_constraints: _Constraints = field(default_factory=_Constraints)
    disruption_mode: str | _Mode = ""  # A word in 1.36, and an object in 1.37.
    parent_composite_pod_group_name: str = ""


_parse_workload = Parser(_WorkloadSpec)
_parse_group = Parser(_GroupSpec)


def _minimum(policy: _Policy, path: str) -> int:
    if (policy.basic is None) == (policy.gang is None):
        raise DecodeError(f"{path}: must have either basic or gang")
    return policy.gang.min_count if policy.gang else 0


def _workload_member(marks: Marks) -> Membership | None:
    if (ref := marks.workload) is None or not ref.name:
        return None
    return Membership(
        dialect=Dialect.WORKLOAD,
        name=ref.name,
        instance=ref.pod_group_replica_key,
        role=ref.pod_group,
    )


def _read_workload(wire: WireGroup) -> dict[str, Any]:
    roles = []
    for index, entry in enumerate(_parse_workload(wire.spec, "spec").pod_groups):
        minimum = _minimum(entry.policy, f"spec.podGroups[{index}].policy")
        roles.append(Role(name=entry.name, min_member=minimum, gang=index))
    return {"roles": tuple(roles)}


def _group_member(marks: Marks) -> Membership | None:
    if (ref := marks.scheduling_group) is None or not ref.pod_group_name:
        return None
    return Membership(dialect=Dialect.KUBERNETES, name=ref.pod_group_name)


def _read_group(wire: WireGroup) -> dict[str, Any]:
    spec = _parse_group(wire.spec, "spec")
    mode = spec.disruption_mode
    as_one = mode.all is not None if isinstance(mode, _Mode) else mode == "PodGroup"
    has_parent = bool(spec.parent_composite_pod_group_name)
    return {
        "min_member": _minimum(spec.scheduling_policy, "spec.schedulingPolicy"),
        # The API server fills in the other mode, which must not override the queue's.
        "disrupts_gang": as_one or None,
        "locality": _locality(spec.scheduling_constraints.topology),
        "ignored": ("spec.parentCompositePodGroupName",) if has_parent else (),
    }


def _locality(constraints: tuple[_Topology, ...]) -> Locality | None:
    if not constraints:
        return None
    source = "spec.schedulingConstraints.topology"
    if len(constraints) > 1 or not constraints[0].key:
        return Locality(source=source, flaw=f"{source} must have exactly one key")
    return Locality(required=constraints[0].key, source=source)


WORKLOAD = Reader(
    Dialect.WORKLOAD,
    _workload_member,
    source=Source(_API_GROUP, ("v1alpha1",), "Workload", _read_workload),
)
POD_GROUP = Reader(
    Dialect.KUBERNETES,
    _group_member,
    source=Source(_API_GROUP, ("v1beta1", "v1alpha3", "v1alpha2"), "PodGroup", _read_group),
)
