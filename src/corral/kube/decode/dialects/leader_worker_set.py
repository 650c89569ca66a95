"""LeaderWorkerSet. Each leader and its workers are a gang, whose size the pods state."""

from typing import Any

from msgspec import Raw

from corral.kube.decode.dialects.base import Marks, Reader, Source, WireGroup, read_size
from corral.kube.decode.dialects.templates import read_template, template_locality
from corral.kube.decode.wire import NULL, Parser, Wire
from corral.model.dialects import LEADER, SIZE_FIELDS, WORKER, Dialect, Membership
from corral.model.gangs import LEADER_ROLE, Role

_LABELS = _NAME, _GROUP, _REVISION, _INDEX = tuple(
    f"leaderworkerset.sigs.k8s.io/{key}"
    for key in ("name", "group-index", "template-revision-hash", "worker-index")
)


class _Templates(Wire):
    worker_template: Raw = NULL


class _Spec(Wire):
    leader_worker_template: _Templates
    startup_policy: str = ""


_parse_spec = Parser(_Spec)


def _member(marks: Marks) -> Membership | None:
    labels = marks.labels
    if not (name := labels.get(_NAME)):
        return None
    size, flaw = read_size(marks.annotations.lws_size, SIZE_FIELDS[Dialect.LEADER_WORKER_SET])
    if _GROUP not in labels:
        flaw = f"label {_GROUP} is missing"
    return Membership(
        dialect=Dialect.LEADER_WORKER_SET,
        name=name,
        instance=f"{labels.get(_GROUP, '')}/{labels.get(_REVISION, '')}",
        role=LEADER if labels.get(_INDEX) == "0" else WORKER,
        size=size,
        flaw=flaw,
        rank_labels=(_INDEX,),
    )


def _read(wire: WireGroup) -> dict[str, Any]:
    spec, domain = _parse_spec(wire.spec, "spec"), wire.metadata.annotations.lws_exclusive
    raw, template = spec.leader_worker_template.worker_template, None
    path = "spec.leaderWorkerTemplate.workerTemplate"
    locality = template_locality(raw, "", path)
    if domain or spec.startup_policy == "LeaderReady":
        template = read_template(raw, wire.metadata.namespace, path)
    # During a rolling update the groups differ in size, so that is left to the pods.
    workers = Role(name=WORKER, min_member=0, template=template, follows=domain, locality=locality)
    return {"roles": (LEADER_ROLE, workers)}


LEADER_WORKER_SET = Reader(
    Dialect.LEADER_WORKER_SET,
    _member,
    _LABELS,
    Source("leaderworkerset.x-k8s.io", ("v1",), "LeaderWorkerSet", _read),
)
