"""What a simulation starts from: a cluster, a configuration and the pods that will arrive."""

import math
from dataclasses import dataclass, field

from corral.config.guarantees import promised, shortfalls
from corral.config.values import Configuration
from corral.engine.events import Event
from corral.model.devices import DeviceObject
from corral.model.gangs import PodGroup
from corral.model.nodes import Node
from corral.model.pods import Pod
from corral.model.policies import DisruptionBudget, Namespace, PriorityClass
from corral.model.resources import total
from corral.sim.cluster import Behaviour

NAMESPACE_NAME_LABEL = "kubernetes.io/metadata.name"
UNDATED_ORIGIN = 1_000_000.0
"""The engine's clock at time zero, if the input has no date in it."""


@dataclass(frozen=True, slots=True, eq=False)
class Pace:
    """How many pods a controller has out at once. Its pods share one."""

    width: int
    until_started: bool = False
    """A pod makes way for the next by starting, as in a StatefulSet, and not by succeeding."""
    after: tuple["Pace", ...] = ()
    """It has none out until all the pods of these have succeeded."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Arrival:
    """One pod of the input. A bound one is there from time zero."""

    pod: Pod
    behaviour: Behaviour
    offset: float = 0.0
    """From time zero, for a pod that has no date."""
    dated: bool = False
    """Whether `pod.created` is a Unix time."""
    job_limit: float | None = None
    """Seconds from the arrival of its Job until that stops it, whether or not it has started."""
    owner_kind: str = ""
    pace: Pace | None = None
    is_paced: bool = False
    """It does not exist until `pace` allows. A pod that exists already only takes up a place."""
    lost: bool = False
    """Its node was removed, and nothing brings it back."""
    is_displaced: bool = False
    """Its node was removed, and it starts again."""

    @property
    def is_over(self) -> bool:
        """Whether it takes no part in the simulation."""
        pod = self.pod
        return self.lost or pod.ended or (pod.node is None and pod.deleted_at is not None)


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """A disruption budget with its spec. Each bound is a count, or a percentage as text."""

    status: DisruptionBudget
    has_status: bool
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


@dataclass(slots=True, kw_only=True)
class Scenario:
    configuration: Configuration = field(default_factory=Configuration)
    nodes: dict[str, Node] = field(default_factory=dict)
    table_levels: tuple[str, ...] = ()
    """The levels that tables of nodes name, top first."""
    namespaces: dict[str, Namespace] = field(default_factory=dict)
    priority_classes: list[PriorityClass] = field(default_factory=list)
    budgets: list[Budget] = field(default_factory=list)
    pod_groups: list[PodGroup] = field(default_factory=list)
    devices: list[DeviceObject] = field(default_factory=list)
    shares_gpus: bool = False
    """A table asks for part of a GPU, so every node's GPUs can be shared."""
    arrivals: list[Arrival] = field(default_factory=list)
    """In the order of the input."""
    reloads: list[tuple[float, Configuration]] = field(default_factory=list)
    changes: list[tuple[float, Event]] = field(default_factory=list)
    """What else happens at set times in a recorded past, such as a node's removal."""
    late_nodes: set[str] = field(default_factory=set)
    """Those of `nodes` that exist only once one of `changes` brings them."""
    origin: float = UNDATED_ORIGIN
    """Time zero, as Unix time."""
    at_once: bool = False
    notes: list[str] = field(default_factory=list)
    """Whatever was ignored or assumed."""

    @property
    def levels(self) -> tuple[str, ...]:
        return self.configuration.options.levels or self.table_levels

    def guarantee_warnings(self) -> list[str]:
        guaranteed = promised(self.configuration.partition, self.namespaces.values())
        capacity = total(node.allocatable for node in self.nodes.values())
        return list(shortfalls(guaranteed, capacity).values())

    def time_of(self, arrival: Arrival) -> float:
        return self.origin if self.at_once else self.stated_time_of(arrival)

    def stated_time_of(self, arrival: Arrival) -> float:
        """When the input has a pod arrive. Pods that are submitted at once keep this order."""
        if arrival.pod.node is not None:
            return -math.inf if self.at_once else self.origin
        return arrival.pod.created if arrival.dated else self.origin + arrival.offset


def find_origin(arrivals: list[Arrival], *, at_once: bool) -> float:
    """Time zero is the first dated arrival, or else the moment when the last pod was made."""
    dated = [each for each in arrivals if each.dated]
    due = [each.pod.created for each in dated if each.pod.node is None and not each.is_over]
    if due and not at_once:
        return min(due)
    return max((each.pod.created for each in dated), default=UNDATED_ORIGIN)
