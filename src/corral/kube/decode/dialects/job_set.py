"""JobSet, which is also how Kubeflow Trainer runs a TrainJob.

Replicated jobs that run at the same time are one gang. One that waits for another to be *ready*
is in that one's gang, and its room is held. One that waits for another to *complete* is in the
next gang, since the two never need room together.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, field
from msgspec.structs import replace

from corral.kube.decode.dialects.base import (
    Count,
    GroupMetadata,
    Marks,
    Reader,
    Source,
    WireGroup,
)
from corral.kube.decode.dialects.job import COMPLETION_INDEX, JobSize
from corral.kube.decode.dialects.templates import read_template, template_locality
from corral.kube.decode.wire import NULL, DecodeError, Parser, Wire, quote
from corral.model.dialects import Dialect, Membership
from corral.model.gangs import MAX_ROLES, Role

_LABELS = _NAME, _UID, _ATTEMPT, _JOB, _INDEX = tuple(
    f"jobset.sigs.k8s.io/{key}"
    for key in ("jobset-name", "jobset-uid", "restart-attempt", "replicatedjob-name", "job-index")
)


class _JobSpec(JobSize):
    template: Raw = NULL


class _JobTemplate(Wire):
    spec: _JobSpec
    metadata: GroupMetadata = field(default_factory=GroupMetadata)


class _Dependency(Wire):
    name: str
    status: str = ""


class _ReplicatedJob(Wire):
    name: str
    template: _JobTemplate
    replicas: Count = 1
    depends_on: tuple[_Dependency, ...] = ()


class _Startup(Wire):
    startup_policy_order: str = ""


class _Spec(Wire):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: _Startup = field(default_factory=_Startup)


_parse_spec = Parser(_Spec)


def _member(marks: Marks) -> Membership | None:
    labels, given = marks.labels, marks.annotations
    if not (name := labels.get(_NAME)):
        return None
    role = labels.get(_JOB, "")
    if given.job_exclusive and given.job_selector is None:
        role = f"{role}/{labels.get(_INDEX, '')}"
    return Membership(
        dialect=Dialect.JOB_SET,
        name=name,
        uid=labels.get(_UID, ""),
        instance=labels.get(_ATTEMPT, ""),
        role=role,
        rank_labels=(_INDEX, COMPLETION_INDEX),
    )


def _read(wire: WireGroup) -> dict[str, Any]:
    return {"roles": tuple(_roles(wire.metadata, _parse_spec(wire.spec, "spec")))}


def _roles(metadata: GroupMetadata, spec: _Spec) -> Iterator[Role]:
    in_order = spec.startup_policy.startup_policy_order == "InOrder"
    gangs: dict[str, int] = {}
    for index, job in enumerate(spec.replicated_jobs):
        path = f"spec.replicatedJobs[{index}]"
        gang, is_late = _stage(job, gangs, path)
        gangs[job.name] = gang
        is_late = is_late or (in_order and index > 0)
        size, domain = job.template.spec.size, _exclusive(job.template.metadata, metadata)
        raw, where = job.template.spec.template, f"{path}.template.spec.template"
        locality = template_locality(raw, job.name, where)
        role = Role(name=job.name, min_member=job.replicas * size, gang=gang, locality=locality)
        if is_late or domain:
            role = replace(role, template=read_template(raw, metadata.namespace, where))
        if not domain:
            yield role
            continue
        if sum(each.replicas for each in spec.replicated_jobs) > MAX_ROLES:
            raise DecodeError(f"{path}.replicas: the limit is {MAX_ROLES} exclusive Jobs")
        # Each Job has a domain of its own, which is chosen by binding its first pod.
        leaders = 0 if is_late else min(size, 1)
        for number in range(job.replicas):
            name = f"{job.name}/{number}"
            yield replace(role, name=name, min_member=size, leaders=leaders, follows=domain)


def _stage(job: _ReplicatedJob, gangs: dict[str, int], path: str) -> tuple[int, bool]:
    """Return a job's gang, and whether it waits for a member of that same gang."""
    stage = (0, False)
    for each in job.depends_on:
        if each.name not in gangs:
            raise DecodeError(f"{path}.dependsOn: no earlier job is named {quote(each.name)}")
        is_after = each.status == "Complete"
        stage = max(stage, (gangs[each.name] + is_after, not is_after))
    return stage


def _exclusive(job: GroupMetadata, job_set: GroupMetadata) -> str:
    """Return the node label by which followers are pinned to their Job's first pod, if any."""
    inner, outer = job.annotations, job_set.annotations
    if any(each.job_exclusive and each.job_selector is not None for each in (inner, outer)):
        return ""
    return inner.job_exclusive or outer.job_exclusive


JOB_SET = Reader(
    Dialect.JOB_SET, _member, _LABELS, Source("jobset.x-k8s.io", ("v1alpha2",), "JobSet", _read)
)
