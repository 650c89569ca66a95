"""Kueue's groups of plain pods. There is no object: each pod states the size."""

from corral.kube.decode.dialects.base import Marks, Reader, read_size
from corral.model.dialects import SIZE_FIELDS, Dialect, Membership

NAME = "kueue.x-k8s.io/pod-group-name"
_INDEX = "kueue.x-k8s.io/pod-group-pod-index"


def _member(marks: Marks) -> Membership | None:
    given = marks.annotations
    if not (name := given.kueue_group or marks.labels.get(NAME)) or given.kueue_fast == "true":
        return None
    size, flaw = read_size(given.kueue_size, SIZE_FIELDS[Dialect.KUEUE])
    rank = (given.kueue_index_label or _INDEX,)
    return Membership(dialect=Dialect.KUEUE, name=name, size=size, flaw=flaw, rank_labels=rank)


POD_GROUP = Reader(Dialect.KUEUE, _member, (NAME,))
