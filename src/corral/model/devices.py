"""Devices, the claims that ask for them, and the allocations that answer those.

Capacities and counters are exact, in billionths. A GPU that HAMi shares is described as a device
too, so one allocator serves both protocols.
"""

from fractions import Fraction
from typing import NamedTuple

from corral.model.nodes import Taint, Toleration
from corral.model.selectors import NodeTerms
from corral.model.values import EMPTY, FrozenMap, Value

MAX_DEVICES_PER_CLAIM = 32
MAX_CONSUMERS = 256


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class Version(Value, frozen=True):
    """An attribute that is a semantic version."""

    text: str


Attribute = int | bool | str | Version
Quantities = FrozenMap[str, int]
Counters = FrozenMap[tuple[str, str], int]
"""By the names of a counter set and of a counter in it."""


class Capacity(Value, frozen=True):
    """What a device has of something, and the steps in which it is shared out."""

    value: int
    default: int | None = None
    valid_values: tuple[int, ...] = ()
    least: int | None = None
    step: int | None = None
    most: int | None = None

    def consumed_by(self, asked: int | None) -> int | None:
        """Round a request up as the policy says. None means that the policy refuses it."""
        if asked is None:
            return self.value if self.default is None else self.default
        if self.valid_values:
            return min((each for each in self.valid_values if each >= asked), default=None)
        if self.least is not None:
            asked = max(asked, self.least)
            asked += -(asked - self.least) % self.step if self.step else 0
        return asked if self.most is None or asked <= self.most else None


class Device(Value, frozen=True, kw_only=True):
    id: DeviceId
    attributes: FrozenMap[str, Attribute] = EMPTY
    """By full name, as in `gpu.nvidia.com/productName`."""
    capacity: FrozenMap[str, Capacity] = EMPTY
    """By name as the driver wrote it, with or without a domain."""
    is_shareable: bool = False
    counters: Counters = EMPTY
    """What it draws from its pool's counters while it is in use."""
    taints: tuple[Taint, ...] = ()
    node: str = ""
    """Empty for a device that is attached over a network."""
    reach: NodeTerms | None = None
    """The nodes that can use a device of the network. None means all."""
    binds_to_node: bool = False
    conditions: tuple[str, ...] = ()
    """Its driver must report all of these as true before a pod is bound."""
    failure_conditions: tuple[str, ...] = ()


class DeviceSlice(Value, frozen=True, kw_only=True):
    name: str
    driver: str
    pool: str
    generation: int = 0
    slice_count: int = 1
    devices: tuple[Device, ...] = ()
    counters: Counters = EMPTY
    node: str = ""
    reach: NodeTerms | None = None
    needs_whole_pool: bool = False
    """From Kubernetes 1.35 an incomplete pool is not used. Before, it only refuses `All`."""
    flaw: str = ""
    """Why it could not be read. Its pool is then not used."""

    @property
    def key(self) -> str:
        return self.name


class DeviceClass(Value, frozen=True, kw_only=True):
    name: str
    selectors: tuple[str, ...] = ()
    extended_resource: str = ""
    created: float = 0.0
    config: str = "[]"
    """As JSON, to be copied into allocations."""

    @property
    def key(self) -> str:
        return self.name


class TaintRule(Value, frozen=True, kw_only=True):
    """Taints the devices that match. An empty field matches all."""

    name: str
    taint: Taint
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class: str = ""
    selectors: tuple[str, ...] = ()
    """This and the class exist only up to Kubernetes 1.34."""

    @property
    def key(self) -> str:
        return self.name


class DeviceRequest(Value, frozen=True, kw_only=True, cache_hash=True):
    name: str
    """As in an allocation: `request`, or `request/subrequest`."""
    device_class: str
    selectors: tuple[str, ...] = ()
    count: int | None = 1
    """None asks for all the devices that match."""
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    written_tolerations: str = ""
    """As JSON, with their `tolerationSeconds`, to be copied into allocations."""
    capacity: Quantities = EMPTY
    percent: FrozenMap[str, int | Fraction] = EMPTY
    """Capacities that are asked for in proportion to the device, as only HAMi can."""


class DeviceConstraint(Value, frozen=True):
    attribute: str
    requests: tuple[str, ...] = ()
    """Empty means all. The name of a request covers its subrequests."""
    is_distinct: bool = False
    """The devices must all differ in the attribute, instead of all agreeing."""


class ClaimSpec(Value, frozen=True, cache_hash=True):
    """What a claim asks for. The claims of one template are equal in this."""

    requests: tuple[tuple[DeviceRequest, ...], ...] = ()
    """Each with its alternatives, best first."""
    constraints: tuple[DeviceConstraint, ...] = ()


class Grant(Value, frozen=True):
    """One device, or a share of one, given to one request."""

    request: str
    device: DeviceId
    consumed: Quantities | None = None
    """None is the whole device."""
    admin_access: bool = False


class Allocation(Value, frozen=True):
    grants: tuple[Grant, ...] = ()
    reach: NodeTerms | None = None
    """The nodes that can use it. None means all."""


class DeviceClaim(Value, frozen=True, kw_only=True):
    """A ResourceClaim."""

    namespace: str
    name: str
    uid: str = ""
    version: str = ""
    spec: ClaimSpec = ClaimSpec()
    config: str = "[]"
    """As JSON, to be copied into its allocation."""
    owner: str | None = None
    """The uid of the pod that controls it."""
    is_extended: bool = False
    """A scheduler made it, for the extended resources of its owner."""
    is_deleting: bool = False
    is_protected: bool = False
    """It has the finalizer, without which Kubernetes never takes its allocation back."""
    allocation: Allocation | None = None
    consumers: tuple[str, ...] = ()
    """The uids in `reservedFor`."""
    awaited: str = ""
    """A binding condition that is not true yet."""
    failure: str = ""
    """A failure condition that is true."""
    flaw: str = ""
    """Why it could not be read, or asks for something that Corral does not know."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


DeviceObject = DeviceClaim | DeviceClass | DeviceSlice | TaintRule


class PodClaim(Value, frozen=True):
    """An entry of a pod's `spec.resourceClaims`. One that needs no claim is left out."""

    name: str
    claim: str | None
    """None until Kubernetes has made the claim from its template."""
    is_generated: bool = False
    """It comes from a template, so the pod must own it."""
