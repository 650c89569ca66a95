"""A valid configuration, as the engine uses it.

Queue names are in lower case, and resources are under their Kubernetes names.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from corral.config.document import Document
from corral.config.problems import Problem
from corral.model.pods import Identity
from corral.model.resources import Resources
from corral.model.values import EMPTY, FrozenMap

WILDCARD = "*"


@dataclass(frozen=True, slots=True, kw_only=True)
class Acl:
    everybody: bool = False
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def admits(self, who: Identity) -> bool:
        return self.everybody or who.user in self.users or not self.groups.isdisjoint(who.groups)


@dataclass(frozen=True, slots=True, kw_only=True)
class Limit:
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    max_resources: Resources = EMPTY
    max_applications: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Template:
    guaranteed: Resources = EMPTY
    max_resources: Resources = EMPTY
    max_applications: int = 0
    properties: Mapping[str, str] = EMPTY


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueConfig:
    name: str
    is_parent: bool = False
    """The real type: also true for a queue that merely has children."""
    children: tuple["QueueConfig", ...] = ()
    guaranteed: Resources = EMPTY
    max_resources: Resources = EMPTY
    max_applications: int = 0
    properties: Mapping[str, str] = EMPTY
    """The queue's own, without those it inherits."""
    submit_acl: Acl = Acl()
    admin_acl: Acl = Acl()
    template: Template | None = None
    limits: tuple[Limit, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class NameList:
    """The users or the groups of a rule's filter: literal names, or one expression."""

    names: tuple[str, ...] = ()
    expression: str = ""
    search: Callable[[str], object] | None = field(default=None, compare=False, repr=False)
    dropped: tuple[str, ...] = ()
    """Invalid names. They match nobody, but a filter that lists only them is not empty."""

    def __bool__(self) -> bool:
        return bool(self.names or self.expression or self.dropped)

    def __contains__(self, name: str) -> bool:
        return bool(self.search(name)) if self.search else name in self.names


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleFilter:
    deny: bool = False
    users: NameList = NameList()
    groups: NameList = NameList()

    def admits(self, who: Identity) -> bool:
        if not self.users and not self.groups:
            return not self.deny
        listed = who.user in self.users or any(group in self.groups for group in who.groups)
        return listed != self.deny


class RuleKind(StrEnum):
    PROVIDED = "provided"
    USER = "user"
    TAG = "tag"
    FIXED = "fixed"


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    kind: RuleKind
    create: bool = False
    value: str = ""
    """In lower case."""
    filter: RuleFilter = RuleFilter()
    parent: "Rule | None" = None


class Resolver(StrEnum):
    USER_NAME = ""
    OS = "os"
    LDAP = "ldap"


@dataclass(frozen=True, slots=True, kw_only=True)
class Partition:
    root: QueueConfig
    rules: tuple[Rule, ...] = (Rule(kind=RuleKind.PROVIDED),)
    binpacking: bool = False
    weights: Mapping[str, float] = FrozenMap({"cpu": 1.0, "memory": 1.0})
    preemption: bool = True
    quota_preemption: bool = False
    resolver: Resolver = Resolver.USER_NAME


DEFAULT_PARTITION = Partition(
    root=QueueConfig(name="root", is_parent=True, submit_acl=Acl(everybody=True)),
    rules=(Rule(kind=RuleKind.TAG, value="namespace", create=True),),
)


class Backfill(StrEnum):
    """On what evidence held room is lent."""

    PREDICTED = "predicted"
    DECLARED = "declared"
    """Limits, hints and queues' defaults, but no predictions."""
    OFF = "off"


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The ConfigMap keys other than the queues. Durations are in seconds."""

    cluster_id: str = "mycluster"
    policy_group: str = "queues"
    volume_bind_timeout: float = 600.0
    gangs: bool = True
    hot_refresh: bool = True
    placeholder_image: str = "registry.k8s.io/pause:3.7"
    placeholder_run_as_user: int = 0
    placeholder_run_as_group: int = 0
    placeholder_fs_group: int = 0
    instance_type_label: str = "node.kubernetes.io/instance-type"
    qps: float = 1000
    burst: int = 1000
    unique_application_ids: bool = False
    log_levels: Mapping[str, int] = EMPTY
    """Levels of the `logging` module by logger name; the root's name is empty."""
    event_tracking: bool = True
    event_history_size: int = 100_000
    event_batch_size: int = 10_000
    max_event_streams: int = 100
    max_event_streams_per_host: int = 15
    health_check_interval: float = 30.0
    preferences: bool = True
    always_placeholders: bool = False
    honour_budgets: bool = True
    reservations: bool = True
    reservation_timeout: float = 3600.0
    levels: tuple[str, ...] = ()
    """The node labels that name blocks and racks, top first."""
    gpu_model_label: str = "nvidia.com/gpu.product"
    gpu_resources: tuple[str, ...] = (
        "nvidia.com/gpu",
        "deviceclass.resource.kubernetes.io/gpu.nvidia.com",
    )
    """What counts as a GPU, under the model of its node."""
    packs_gpus: bool = False
    backfill: Backfill = Backfill.PREDICTED
    overrun_margin: float | None = None
    """A borrower that keeps a holder waiting for so long is evicted. None is never."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Configuration:
    partition: Partition = DEFAULT_PARTITION
    options: Options = Options()
    keys: Mapping[str, str] = EMPTY
    """Both ConfigMaps merged and decompressed, the queues' text included."""
    document: Document = field(default_factory=Document, compare=False, repr=False)
    checksum: str = ""
    warnings: tuple[Problem, ...] = ()
