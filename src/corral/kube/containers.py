"""Deals the devices that a pod was granted as a whole out to its containers."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import field

from corral.kube.decode.requests import Quantities, read_quantity
from corral.kube.decode.wire import Parser, Wire
from corral.kube.listing import Metadata
from corral.model.devices import DeviceClaim
from corral.model.quantity import NANO


class _Resources(Wire):
    requests: Quantities = field(default_factory=dict)


class _Container(Wire):
    name: str
    restart_policy: str = ""
    resources: _Resources = field(default_factory=_Resources)


class Portion(NamedTuple):
    container: str
    position: int
    """Of the container, counting the init containers first."""
    devices: range
    """Indexes into the pod's devices of one resource."""
    lasts: bool
    """False for an init container, which ends before those that reuse its devices start."""


class PodContainers(Wire):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    node_name: str = ""

    @property
    def resources(self) -> list[str]:
        containers = self.init_containers + self.containers
        return sorted({name for each in containers for name in each.resources.requests})

    def portions(self, resource: str) -> Iterator[Portion]:
        """Together they span the pod's effective request. Raises `DecodeError`."""
        taken = 0
        for position, each in enumerate(self.init_containers + self.containers):
            count = -(-read_quantity(each.resources.requests.get(resource, 0), resource) // NANO)
            lasts = position >= len(self.init_containers) or each.restart_policy == "Always"
            if count:
                yield Portion(each.name, position, range(taken, taken + count), lasts)
            taken += count * lasts


class _Metadata(Metadata):
    deletion_timestamp: str | None = None


class _Mapping(Wire):
    request_name: str = ""


class _ExtendedClaim(Wire):
    resource_claim_name: str = ""
    request_mappings: tuple[_Mapping, ...] = ()


class _Status(Wire):
    phase: str = ""
    extended_resource_claim_status: _ExtendedClaim = field(default_factory=_ExtendedClaim)


class PodOutline(Wire):
    metadata: _Metadata
    spec: PodContainers
    status: _Status = field(default_factory=_Status)

    @property
    def is_over(self) -> bool:
        return bool(self.metadata.deletion_timestamp) or self.status.phase in (
            "Succeeded",
            "Failed",
        )

    def is_mapped_to(self, claim: DeviceClaim) -> bool:
        """Whether its status sends its containers to the requests of a claim, and to no others."""
        told = self.status.extended_resource_claim_status
        requests = {each.name for options in claim.spec.requests for each in options}
        mapped = {each.request_name for each in told.request_mappings}
        return told.resource_claim_name == claim.name and mapped == requests


parse_outline = Parser(PodOutline)
