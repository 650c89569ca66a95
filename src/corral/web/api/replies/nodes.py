"""Nodes, their GPUs and their topology."""

from corral.engine.views import (
    DeviceState,
    Figures,
    Record,
)
from corral.web.api.replies.common import Page, Series
from corral.web.api.replies.work import PodPage


class Gpus(Record):
    """Thousandths of a GPU, of every kind. Nothing is `free` on a node that is down or cordoned.

    `taken` is used or held. `stranded` is the part of `free` that recent requests could not use.
    """

    capacity: int
    taken: int
    free: int
    stranded: int


class GpuColumns(Record):
    """The same for each node."""

    capacity: list[int]
    taken: list[int]
    free: list[int]
    stranded: list[int]


class NodePage(Page):
    """Columns with a value for each of `names`, which are sorted.

    A status is ready, tainted, reserved, cordoned, notReady or unknown. In the last three nothing
    is `free`. `used` includes room that is only `held`, so it can exceed `allocatable`.
    `groups` has each node's value of the label `groupBy`.
    `resources` and `labels` list the choices for `resource` and `groupBy`.
    """

    names: list[str]
    statuses: list[str]
    allocatable: Series
    used: Series
    held: Series
    free: Series
    gpus: GpuColumns | None
    groups: list[str | None] | None
    resources: list[str]
    labels: list[str]


class NodeDetail(Record, kw_only=True):
    """`pods` is the first page of the pods that are on it or are promised room there."""

    time: float
    name: str
    status: str
    labels: dict[str, str]
    taints: list[str]
    allocatable: Figures
    used: Figures
    held: Figures
    free: Figures
    maintenance: float | None
    gpus: Gpus | None
    devices: list[DeviceState]
    device_problems: list[str]
    pods: PodPage


class Domain(Record, kw_only=True):
    """`path` has a label's value for each level down to its own, and is empty for the cluster.

    Figures include the domains below. Held room is not `free`, nor that of a cordoned or dead node,
    and `idleNodes` have all of the resource free. `pods` counts the application's bound pods, and
    `held` its placeholders and the others that have room set aside.
    """

    path: list[str]
    nodes: int = 0
    idle_nodes: int = 0
    allocatable: int = 0
    free: int = 0
    pods: int = 0
    held: int = 0


class DomainNodes(Record):
    """Columns with a value for each of `names`. `domains` has the index of its lowest domain.

    A node that lacks the label of a level is in no domain of that level, or of those below.
    A fault is notReady or unknown.
    """

    names: list[str]
    domains: list[int]
    cordoned: list[bool]
    faults: list[str | None]
    allocatable: list[int]
    free: list[int]
    pods: list[int]
    held: list[int]


class Topology(Record, kw_only=True):
    """Each domain comes before its children, and siblings by name. Amounts are of `resource`.

    `levels` are label keys, top first. `span` is that of the application, if one was asked about.
    """

    time: float
    levels: list[str]
    resource: str
    resources: list[str]
    span: dict[str, int]
    domains: list[Domain]
    nodes: DomainNodes
