"""The pod templates of owners, which describe members that do not exist yet."""

import msgspec
from msgspec import Raw, field

from corral.kube.decode import bounds, hami, names, topology
from corral.kube.decode.constraints import PlacementReader, WirePlacement
from corral.kube.decode.requests import RequestReader, WireContainer
from corral.kube.decode.wire import NULL, DecodeError, Parser, Wire, freeze_labels
from corral.model.gangs import Template
from corral.model.topology import Locality


class _Metadata(Wire):
    labels: dict[str, str] = field(default_factory=dict)


class _Spec(WirePlacement):
    containers: tuple[WireContainer, ...] = ()
    init_containers: tuple[WireContainer, ...] = ()
    resources: Raw = NULL
    overhead: Raw = NULL


class _Template(Wire):
    spec: _Spec
    metadata: _Metadata = field(default_factory=_Metadata)


class _Annotations(Wire):
    annotations: topology.TopologyAnnotations = topology.TopologyAnnotations()


class _Annotated(Wire):
    metadata: _Annotations = field(default_factory=_Annotations)


_parse = Parser(_Template)
_parse_annotated = Parser(_Annotated)


def template_locality(raw: Raw, name: str, path: str) -> Locality | None:
    """Return what the pods of a template will ask for."""
    if raw == NULL:
        return None
    given = topology.given_in(_parse_annotated(raw, path).metadata.annotations)
    return topology.read_locality(given, name)


def read_template(raw: Raw, namespace: str, path: str) -> Template:
    """No API server has checked a template inside a custom resource, so this does."""
    wire = _parse(raw, path)
    spec, requests = wire.spec, RequestReader(apply_defaults=True, resize_infeasible=False)
    request = requests.read(
        spec.containers, spec.init_containers, spec.resources, spec.overhead, (), None
    )
    if requests.problem:
        raise DecodeError(f"{path}: {requests.problem}")
    placement = WirePlacement(*(getattr(spec, name) for name in WirePlacement.__struct_fields__))
    try:
        bounds.check_placement(placement)
    except DecodeError as error:
        raise DecodeError(f"{path}.spec.{error}") from None
    text = msgspec.json.encode(placement).decode()
    labels = {
        key: value
        for key, value in wire.metadata.labels.items()
        if f'"{key}"' in text and names.is_label_key(key) and names.is_label_value(value)
    }
    reader = PlacementReader(namespace or "default", labels, apply_defaults=True)
    constraints = reader.read(placement)
    if reader.problem:
        raise DecodeError(f"{path}.spec.{reader.problem}")
    if shares := hami.read_shares(requests.gpu_users):
        constraints = msgspec.structs.replace(constraints, gpu_shares=shares)
    return Template(
        request=request, labels=freeze_labels(labels), constraints=constraints, placement=text
    )
