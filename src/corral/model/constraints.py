"""What a pod demands of its node, beside room. Equal pods share one `Constraints`."""

from corral.model.devices import ClaimSpec, DeviceRequest
from corral.model.nodes import Toleration
from corral.model.selectors import EVERYTHING, NOTHING, NodeTerms, Selector
from corral.model.values import Value
from corral.model.volumes import Disk


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = "0.0.0.0"


class PodQuery(Value, frozen=True, cache_hash=True):
    """The pods that match `selector`, in `namespaces` or in those that `namespace_selector` picks.

    A term that names no namespace at all has its owner's in `namespaces`.
    """

    selector: Selector
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector = NOTHING


class AffinityTerm(Value, frozen=True, cache_hash=True):
    pods: PodQuery
    topology_key: str


class Spread(Value, frozen=True, cache_hash=True):
    """A topology spread constraint, with `matchLabelKeys` already folded into the selector."""

    selector: Selector
    topology_key: str
    max_skew: int = 1
    min_domains: int = 1
    honour_affinity: bool = True
    honour_taints: bool = False


class NodeRules(Value, frozen=True, kw_only=True, cache_hash=True):
    """The demands whose verdict depends only on the node's own labels, taints and features."""

    selector: Selector = EVERYTHING
    affinity: NodeTerms | None = None
    tolerations: tuple[Toleration, ...] = ()
    features: tuple[str, ...] = ()
    """The node must declare every one of these."""


class Preferences(Value, frozen=True, kw_only=True, cache_hash=True):
    """Wishes with their weights. Anti-affinity has a negative weight."""

    nodes: tuple[tuple[int, Selector], ...] = ()
    pods: tuple[tuple[int, AffinityTerm], ...] = ()
    spread: tuple[Spread, ...] = ()


class Claim(Value, frozen=True):
    """A PersistentVolumeClaim that a pod mounts."""

    name: str
    owner: str | None = None
    """For a generic ephemeral volume, the uid of the pod, which must own the claim."""


class Constraints(Value, frozen=True, kw_only=True, cache_hash=True):
    node_rules: NodeRules = NodeRules()
    ports: tuple[HostPort, ...] = ()
    affinity: tuple[AffinityTerm, ...] = ()
    anti_affinity: tuple[AffinityTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    preferences: Preferences | None = None
    claims: tuple[Claim, ...] = ()
    disks: tuple[Disk, ...] = ()
    gpu_shares: tuple[DeviceRequest, ...] = ()
    """One for each container with GPUs, if any of them asks HAMi for part of one."""
    devices: tuple[ClaimSpec | str, ...] = ()
    """The engine fills this in: what each claim asks for, or its name if that matters too."""
    unsupported: str | None = None
    """Why Corral cannot judge this pod, such as a field it lacks or a value it cannot read."""


UNCONSTRAINED = Constraints()
