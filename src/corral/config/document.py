"""`queues.yaml` as written, and its schema: each field of a `Spec` is a key of the file.

Names keep their case and quantities are text. `Spec.source` says where things stand in the file.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Source:
    line: int = 0
    key_lines: dict[str, int] = field(default_factory=dict)
    damaged: bool = False
    """A key could not be read, so its absence is not worth a second error."""


_NOWHERE = Source()


class TextMap(dict[str, str]):
    __slots__ = ("lines",)
    lines: dict[str, int]


class TextList(list[str]):
    __slots__ = ("lines",)
    lines: list[int]


class Weights(dict[str, float]):
    __slots__ = ("lines",)
    lines: dict[str, int]


@dataclass(slots=True, kw_only=True)
class Spec:
    source: Source = field(default_factory=lambda: _NOWHERE, compare=False, repr=False)

    def line(self, key: str = "") -> int:
        """The line of a key, or of the whole entry if it lacks that key."""
        return self.source.key_lines.get(key, self.source.line)


@dataclass(slots=True, kw_only=True)
class ResourcesSpec(Spec):
    guaranteed: TextMap = field(default_factory=TextMap)
    max: TextMap = field(default_factory=TextMap)


@dataclass(slots=True, kw_only=True)
class TemplateSpec(Spec):
    maxapplications: int = 0
    properties: TextMap = field(default_factory=TextMap)
    resources: ResourcesSpec = field(default_factory=ResourcesSpec)


@dataclass(slots=True, kw_only=True)
class LimitSpec(Spec):
    limit: str = ""
    users: TextList = field(default_factory=TextList)
    groups: TextList = field(default_factory=TextList)
    maxresources: TextMap = field(default_factory=TextMap)
    maxapplications: int = 0


@dataclass(slots=True, kw_only=True)
class QueueSpec(Spec):
    name: str = ""
    parent: bool = False
    resources: ResourcesSpec = field(default_factory=ResourcesSpec)
    maxapplications: int = 0
    properties: TextMap = field(default_factory=TextMap)
    adminacl: str = ""
    submitacl: str = ""
    childtemplate: TemplateSpec | None = None
    queues: list["QueueSpec"] = field(default_factory=list)
    limits: list[LimitSpec] = field(default_factory=list)


@dataclass(slots=True, kw_only=True)
class FilterSpec(Spec):
    type: str = ""
    users: TextList = field(default_factory=TextList)
    groups: TextList = field(default_factory=TextList)


@dataclass(slots=True, kw_only=True)
class RuleSpec(Spec):
    name: str = ""
    create: bool = False
    filter: FilterSpec = field(default_factory=FilterSpec)
    parent: "RuleSpec | None" = None
    value: str = ""


@dataclass(slots=True, kw_only=True)
class PreemptionSpec(Spec):
    enabled: bool | None = None
    quotapreemptionenabled: bool | None = None


@dataclass(slots=True, kw_only=True)
class NodeSortSpec(Spec):
    type: str = ""
    resourceweights: Weights = field(default_factory=Weights)


@dataclass(slots=True, kw_only=True)
class ResolverSpec(Spec):
    type: str = ""


@dataclass(slots=True, kw_only=True)
class PartitionSpec(Spec):
    """In a valid document, `queues` is the one root, flagged as a parent."""

    name: str = ""
    queues: list[QueueSpec] | None = None
    placementrules: list[RuleSpec] = field(default_factory=list)
    limits: list[LimitSpec] = field(default_factory=list)
    preemption: PreemptionSpec = field(default_factory=PreemptionSpec)
    nodesortpolicy: NodeSortSpec = field(default_factory=NodeSortSpec)
    usergroupresolver: ResolverSpec = field(default_factory=ResolverSpec)


@dataclass(slots=True, kw_only=True)
class Document(Spec):
    partitions: list[PartitionSpec] = field(default_factory=list)
    checksum: str = ""
    """The one written in the file, which is never verified."""
