"""What the planner is asked, and what it answers."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from corral.engine.reasons import Reason
from corral.engine.state.holds import Outlook
from corral.engine.state.nodes.table import Host
from corral.engine.state.pods import TrackedPod
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.signals import Topic


class Way(Enum):
    """What a plan may do about the pods in its way."""

    FREE = auto()
    """Nothing: it uses free room, and that of holds which the request outranks."""
    BORROW = auto()
    """It also uses held room, where that does not delay the holder."""
    EVICT = auto()
    AWAIT = auto()


class Move(NamedTuple):
    """Where one member goes."""

    pod: TrackedPod
    host: Host
    released: Sequence[TrackedPod] = ()
    """Pods that give their room up with no eviction: they only hold it, or will end."""
    victims: Sequence[TrackedPod] = ()
    contended: Collection[str] = ()
    """The resources for which those are evicted."""
    gap: float = 0.0
    is_behind: bool = False
    """Another request holds that host, and has it first."""


class Plan(NamedTuple):
    hosts: dict[TrackedPod, Host]
    """A plan to await room leaves out the members whose turn on a node has not come."""
    victims: list[TrackedPod]
    displaced: list[TrackedPod]
    """Members of other holds, which lose their place."""
    gap: float
    """How far it is from starting: the shares of its members' needs that are not free yet."""
    awaited: list[Host]
    outlook: Outlook


class Blocked(NamedTuple):
    reason: Reason
    quota: Quota | None = None
    """The quota that must have more left."""
    retry_on: Iterable[Topic] = ()
    """Changes that would make another try worthwhile, beside freed room and quota."""


@dataclass(slots=True)
class Paused:
    """How far a search has come. Asking the planner again continues it."""

    basis: object
    """What it is a search for. It starts afresh if that changes."""
    attempt: int = 0
    moves: list[Move] = field(default_factory=list)
    versions: object = None
    """Those of the ledger and the nodes. While they last, the moves need no second look."""
    best: tuple[tuple[int, ...], int, list[Move]] | None = None
    """Of the attempts that are being compared: its damage, its number and its moves."""
    is_settled: bool = False
    hosts_tried: int = 0
    failure: Blocked | None = None
