"""The ways of declaring a gang other than YuniKorn's annotations.

A dialect has one `Reader`. It turns what a pod carries into a `Membership`, and the object
that the pod names into a `PodGroup`. The engine knows only those two.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from corral.kube.decode import bounds, names
from corral.kube.decode.dialects import (
    coscheduling,
    job,
    job_set,
    kubeflow,
    kubernetes,
    kueue,
    leader_worker_set,
    volcano,
)
from corral.kube.decode.dialects.base import Marks, Reader, Source, WireGroup, read_asked
from corral.kube.decode.wire import DecodeError, Parser
from corral.model.dialects import Dialect, Membership
from corral.model.pods import Remark

__all__ = ["LABELS", "READERS", "SOURCES", "Reader", "Source", "WireGroup", "read_groups"]

READERS: dict[Dialect, Reader] = {
    reader.dialect: reader
    for reader in (  # In the order of `Submission.groups`.
        kubernetes.POD_GROUP,
        kubernetes.WORKLOAD,
        coscheduling.POD_GROUP,
        volcano.POD_GROUP,
        kueue.POD_GROUP,
        leader_worker_set.LEADER_WORKER_SET,
        job_set.JOB_SET,
        kubeflow.PYTORCH_JOB,
        kubeflow.MPI_JOB,
        volcano.JOB,
        job.JOB,
    )
}
SOURCES: dict[Dialect, Source] = {key: it.source for key, it in READERS.items() if it.source}

_RETIRED_LABELS = ("pod-group.scheduling.sigs.k8s.io", "pod-group.scheduling.sigs.k8s.io/name")
LABELS = (*dict.fromkeys(key for it in READERS.values() for key in it.labels), *_RETIRED_LABELS)
"""Every label that can make a difference to `read_groups`."""

_parse_membership = Parser(Membership)


def read_groups(marks: Marks, *, placeholder: bool) -> tuple[tuple[Membership, ...], list[Remark]]:
    """Return a pod's groups, and a remark on each marker that cannot be honoured."""
    if placeholder:
        return _held_for(marks.annotations.holds_room_for), []
    groups = tuple(filter(None, (reader.member(marks) for reader in READERS.values())))
    messages = []
    try:
        if (asked := read_asked(marks.annotations.gang)) is not None:
            groups = tuple(replace(each, asked=asked) for each in groups)
    except DecodeError as error:
        messages.append(f"Ignoring a gang marker: {error}")
    # Beside a group that is read, another scheduler's marker says the same thing again.
    if all(each.dialect is Dialect.JOB for each in groups):
        messages += (f"Ignoring a gang marker: {it}" for it in _unread(marks, bool(groups)))
    return groups, [Remark("GangScheduling", "GangMarkerIgnored", each) for each in messages]


def _unread(marks: Marks, has_job: bool) -> Iterator[str]:
    given = marks.annotations
    if given.gang == "true" and not has_job:
        yield f"annotation {names.GANG} needs an owner whose size Corral can read, such as a Job"
    if given.kueue_fast == "true":
        yield "the pods of a Kueue group with fast admission may be created one by one"
    elif given.kueue_size:
        yield f"a Kueue group's size is given without label {kueue.NAME}"
    if given.kai_group:
        yield "Corral does not read KAI's PodGroups, which annotation pod-group-name names"
    if given.volcano_minimum:
        yield "annotation scheduling.volcano.sh/group-min-member needs a PodGroup"
    for label in _RETIRED_LABELS:
        if label in marks.labels:
            yield f"label {label} is retired; use {names.POD_GROUP}"


def _held_for(text: str) -> tuple[Membership, ...]:
    """A placeholder bears no operator's marks, or that operator would take it for a member."""
    if not text:
        return ()
    try:
        return (_parse_membership(bounds.annotation_bytes(text, names.HOLDS_ROOM_FOR)),)
    except DecodeError:
        return ()  # It then belongs to no gang, and is deleted.
