"""The PodGroup of scheduler-plugins."""

from typing import Any

from corral.kube.decode import bounds, names
from corral.kube.decode.dialects.base import Marks, Reader, Source, WireGroup
from corral.kube.decode.requests import Quantities, read_resources
from corral.kube.decode.wire import Parser, Wire
from corral.model.dialects import Dialect, Membership


class _Spec(Wire):
    min_member: int = 0
    min_resources: Quantities | None = None
    schedule_timeout_seconds: int = 0


_parse_spec = Parser(_Spec)


def _member(marks: Marks) -> Membership | None:
    name = marks.labels.get(names.POD_GROUP)
    return Membership(dialect=Dialect.COSCHEDULING, name=name) if name else None


def _read(wire: WireGroup) -> dict[str, Any]:
    spec = _parse_spec(wire.spec, "spec")
    fields: dict[str, Any] = {
        "min_member": max(spec.min_member, 0),
        "min_resources": read_resources(spec.min_resources, "spec.minResources"),
    }
    if spec.schedule_timeout_seconds > 0:
        fields["timeout"] = float(min(spec.schedule_timeout_seconds, bounds.MAX_INT32))
    return fields


POD_GROUP = Reader(
    Dialect.COSCHEDULING,
    _member,
    (names.POD_GROUP,),
    Source("scheduling.x-k8s.io", ("v1alpha1",), "PodGroup", _read),
)
