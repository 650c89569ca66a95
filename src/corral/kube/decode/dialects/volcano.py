"""Volcano's PodGroup, and its Job for the tasks that depend on others."""

from typing import Any

from msgspec import Raw, field

from corral.kube.decode.dialects.base import (
    Count,
    GangAnnotations,
    Marks,
    Reader,
    Source,
    WireGroup,
)
from corral.kube.decode.dialects.templates import read_template, template_locality
from corral.kube.decode.dialects.volcano_topology import (
    NetworkTopology,
    SubGroupPolicy,
    read_network,
    read_sub_groups,
)
from corral.kube.decode.requests import Quantities, read_resources
from corral.kube.decode.wire import NULL, Parser, Wire
from corral.model.dialects import Dialect, Membership
from corral.model.gangs import Role

_TASK = "volcano.sh/task-spec"
_RANK = ("volcano.sh/task-index",)


class _GroupSpec(Wire):
    min_member: Count = 0
    min_task_member: dict[str, Count] = field(default_factory=dict)
    min_resources: Quantities | None = None
    queue: str = ""
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()


class _Dependency(Wire):
    name: tuple[str, ...] = ()


class _Task(Wire):
    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None
    depends_on: _Dependency = field(default_factory=_Dependency)
    template: Raw = NULL


class _JobSpec(Wire):
    queue: str = ""
    tasks: tuple[_Task, ...] = ()


_parse_group = Parser(_GroupSpec)
_parse_job = Parser(_JobSpec)


def group_name(annotations: GangAnnotations) -> str:
    return annotations.volcano_group or annotations.volcano_own_group


def _task(marks: Marks) -> str:
    return marks.annotations.volcano_task or marks.labels.get(_TASK, "")


def _queue(written: str) -> str:
    """Volcano fills in `default`, which must not override the placement rules."""
    return "" if written == "default" else written


def _group_member(marks: Marks) -> Membership | None:
    if not (name := group_name(marks.annotations)):
        return None
    return Membership(dialect=Dialect.VOLCANO, name=name, role=_task(marks), rank_labels=_RANK)


def _read_group(wire: WireGroup) -> dict[str, Any]:
    spec = _parse_group(wire.spec, "spec")
    # A Job fills in every task's replicas, so Volcano heeds them only if minMember covers them.
    tasks = spec.min_task_member if sum(spec.min_task_member.values()) <= spec.min_member else {}
    locality = read_network(spec.network_topology, "spec.networkTopology")
    by_task, ignored = read_sub_groups(spec.sub_group_policy)
    if for_all := by_task.pop("", None):
        locality = for_all.within(locality)
    names = sorted({name for name, minimum in tasks.items() if minimum} | by_task.keys())
    return {
        "min_member": spec.min_member,
        "roles": tuple(
            Role(name=name, min_member=tasks.get(name, 0), locality=by_task.get(name))
            for name in names
        ),
        "locality": locality,
        "min_resources": read_resources(spec.min_resources, "spec.minResources"),
        "queue": _queue(spec.queue),
        "ignored": ignored,
    }


def _job_member(marks: Marks) -> Membership | None:
    if (owner := marks.owner("batch.volcano.sh", "Job")) is None:
        return None
    return Membership(
        dialect=Dialect.VOLCANO_JOB,
        name=owner.name,
        uid=owner.uid,
        role=_task(marks),
        rank_labels=_RANK,
    )


def _read_job(wire: WireGroup) -> dict[str, Any]:
    spec, roles = _parse_job(wire.spec, "spec"), []
    for index, task in enumerate(spec.tasks):
        minimum = task.replicas if task.min_available is None else task.min_available
        template, path = None, f"spec.tasks[{index}].template"
        locality = template_locality(task.template, task.name, path)
        if task.depends_on.name:
            template = read_template(task.template, wire.metadata.namespace, path)
        roles.append(Role(name=task.name, min_member=minimum, template=template, locality=locality))
    return {"roles": tuple(roles), "queue": _queue(spec.queue)}


POD_GROUP = Reader(
    Dialect.VOLCANO,
    _group_member,
    (_TASK,),
    Source("scheduling.volcano.sh", ("v1beta1",), "PodGroup", _read_group),
)
JOB = Reader(
    Dialect.VOLCANO_JOB,
    _job_member,
    (_TASK,),
    Source("batch.volcano.sh", ("v1alpha1",), "Job", _read_job),
)
