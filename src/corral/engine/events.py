"""Facts that the engine is told. Those of different kinds may arrive in any order."""

from enum import Enum, auto

from corral.config.values import Configuration
from corral.model.controls import Control
from corral.model.devices import DeviceObject
from corral.model.dialects import Dialect
from corral.model.gangs import PodGroup
from corral.model.nodes import Node
from corral.model.pods import Pod
from corral.model.policies import DisruptionBudget, Namespace, PriorityClass
from corral.model.values import Value
from corral.model.volumes import StorageObject


class Event(Value, frozen=True):
    """Something that happened outside the engine."""


class Synced(Event, frozen=True):
    """Every first list has been delivered. Nothing is decided before this."""


class Configured(Event, frozen=True):
    configuration: Configuration


class PodChanged(Event, frozen=True):
    """A pod appeared or changed. That includes foreign pods, and pods that have ended."""

    pod: Pod


class PodRemoved(Event, frozen=True):
    uid: str


class NodeChanged(Event, frozen=True):
    node: Node


class NodeRemoved(Event, frozen=True):
    name: str


class NamespaceChanged(Event, frozen=True):
    namespace: Namespace


class NamespaceRemoved(Event, frozen=True):
    name: str


class PriorityClassChanged(Event, frozen=True):
    priority_class: PriorityClass


class PriorityClassRemoved(Event, frozen=True):
    name: str


class BudgetChanged(Event, frozen=True):
    budget: DisruptionBudget


class BudgetRemoved(Event, frozen=True):
    namespace: str
    name: str


class PodGroupChanged(Event, frozen=True):
    group: PodGroup


class PodGroupRemoved(Event, frozen=True):
    namespace: str
    name: str
    dialect: Dialect = Dialect.COSCHEDULING


class DialectFollowed(Event, frozen=True):
    """Whether a dialect's objects can be read, so that one which a pod names can be expected."""

    dialect: Dialect
    is_followed: bool = True


class StorageChanged(Event, frozen=True):
    item: StorageObject


class StorageRemoved(Event, frozen=True):
    kind: type[StorageObject]
    key: str


class DevicesChanged(Event, frozen=True):
    """HAMi's cards come as a slice too, whose name no ResourceSlice can have."""

    item: DeviceObject


class DevicesRemoved(Event, frozen=True):
    kind: type[DeviceObject]
    key: str


class GroupsResolved(Event, frozen=True):
    """The answer to `ResolveGroups`: some groups, or an error."""

    user: str
    groups: tuple[str, ...] = ()
    error: str = ""


class RunsRecalled(Event, frozen=True):
    """What an earlier scheduler's predictor had learnt."""

    memory: dict[str, tuple[float, ...]]


class ControlsChanged(Event, frozen=True):
    """All the operators' orders that are stored, the oldest first."""

    controls: tuple[Control, ...]


class UseRecalled(Event, frozen=True):
    """What an earlier scheduler remembered of past use, at the time when it was saved."""

    time: float
    figures: dict[tuple[str, str | None], tuple[float, dict[str, float]]]
    """By queue and user, if any: the half-life, and each resource's amount times seconds."""


class Outcome(Enum):
    DONE = auto()
    """The write took effect, now or in an earlier attempt."""
    GONE = auto()
    """The pod no longer exists under that uid, or, for a binding, is being deleted."""
    REFUSED = auto()
    """The server said no, and nothing changed."""
    THROTTLED = auto()
    """The server did not try. The same write may be sent again."""
    UNKNOWN = auto()
    """A timeout, a reset or a server error. The write may have landed, or may yet."""


class WriteFinished(Event, frozen=True):
    """The one answer that every `Write` gets."""

    write: int
    outcome: Outcome
    message: str = ""
    retry_after: float = 0.0
    node: str | None = None
    """For a binding that found the pod already bound: where. The outcome is then DONE."""
    awaits_turn: bool = False
    """It is THROTTLED only because HAMi is starting another pod on the node, which is routine."""
