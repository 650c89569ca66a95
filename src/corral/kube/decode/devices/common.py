"""What the objects of `resource.k8s.io` have in common."""

from collections.abc import Iterable
from datetime import datetime
from sys import intern

from msgspec import Raw, field

from corral.kube.decode.dialects.base import WireOwner
from corral.kube.decode.selectors import WireNodeSelector, node_terms
from corral.kube.decode.wire import Wire
from corral.kube.listing import Metadata
from corral.model.selectors import NodeTerms

EMPTY_OBJECT = Raw(b"{}")


class _Metadata(Metadata):
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    annotations: dict[str, str] = field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[WireOwner, ...] = ()


class WireDeviceObject(Wire):
    """The spec and the status are parsed apart, so that a flaw in one spares the other."""

    metadata: _Metadata
    spec: Raw = EMPTY_OBJECT
    status: Raw = EMPTY_OBJECT


class _Expression(Wire):
    expression: str


class WireCelSelector(Wire):
    cel: _Expression


def expressions(selectors: Iterable[WireCelSelector]) -> tuple[str, ...]:
    return tuple(intern(each.cel.expression) for each in selectors)


def read_reach(wire: WireNodeSelector | None) -> NodeTerms | None:
    return None if wire is None else node_terms(wire)
