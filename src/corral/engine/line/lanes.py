"""The groups in which requests wait.

Requests that must get the same verdict share a *lane*: one account, one size, one set of
constraints. When a lane's first request cannot run, the whole lane is parked at the cost of one.
Within a lane, each application's requests form a *cohort*, so that an application can change its
place without moving its pods.
"""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from corral.engine.line.drifting import ByUser, Drifting
from corral.engine.reasons import NoVictims, Reason
from corral.engine.rules.fit import Fit
from corral.engine.state.applications import Application
from corral.engine.state.pods import Request
from corral.engine.state.queues.queue import Queue
from corral.engine.state.queues.quotas import Quota
from corral.engine.state.ranking import Key, Ranking
from corral.engine.state.signals import Topic
from corral.model.resources import Amounts


class Wait(NamedTuple):
    reason: Reason
    topics: tuple[Topic, ...]
    quota: Quota | None = None
    on_room: bool = False
    is_kept: bool = False
    """Its quota must have room for it beside what holds keep."""
    may_borrow: bool = False

    @property
    def is_obstructed(self) -> bool:
        """Whether its cause has nothing to do with room or quota."""
        return self.quota is None and not self.on_room


class Branch:
    """One queue's part of the line."""

    __slots__ = (
        "capacity",
        "lanes",
        "parent",
        "parked_children",
        "parked_lanes",
        "queue",
        "ready_children",
        "ready_lanes",
    )

    def __init__(self, queue: Queue, parent: "Branch | None", capacity: Amounts) -> None:
        self.queue = queue
        self.parent = parent
        self.lanes: dict[Lane, None] = {}
        self.capacity = capacity
        self.reset()

    def reset(self) -> None:
        """Empty its rankings, and make them of the kind that its queue now needs."""
        self.ready_lanes, self.parked_lanes = self._for_lanes(), self._for_lanes()
        self.ready_children, self.parked_children = self._for_children(), self._for_children()

    def with_user(self, user: str, key: Key) -> Key:
        return self.queue.with_user(user, key, self.capacity)

    def rerank(self, users: Iterable[str]) -> None:
        """Follow users whose remembered use may count for less than it did."""
        if isinstance(self.ready_lanes, ByUser) and isinstance(self.parked_lanes, ByUser):
            for user in users:
                self.ready_lanes.rerank(user)
                self.parked_lanes.rerank(user)

    def _for_lanes(self) -> "Ranking[Lane] | ByUser[Lane]":
        if not self.queue.properties.halflife:
            return Ranking()
        return ByUser(lambda lane: lane.user, self.with_user)

    def _for_children(self) -> "Ranking[Branch]":
        if not self.queue.properties.halflife:
            return Ranking()
        return Drifting(lambda child: child.queue.rank(self.capacity))


class Cohort:
    __slots__ = ("app", "lane", "requests", "siblings", "told")

    def __init__(self, app: Application, lane: "Lane", siblings: "dict[Lane, Cohort]") -> None:
        self.app = app
        self.lane = lane
        self.siblings = siblings
        """All the cohorts of its application."""
        self.requests: Ranking[Request] = Ranking()
        self.told: Hashable = None
        """What the reporter last said to these pods, until one joins or leaves."""


class Lane:
    __slots__ = (
        "account",
        "branch",
        "cohorts",
        "diagnosis",
        "fit",
        "hold_after",
        "is_overtaken",
        "key",
        "no_victims",
        "queue",
        "remembered",
        "search_after",
        "seconds",
        "survey_after",
        "urgent",
        "wait",
    )

    def __init__(self, key: Hashable, first: Request, branch: Branch) -> None:
        self.key = key
        self.account = first.owner.account
        self.queue = self.account.queue
        self.branch = branch
        self.urgent = first.urgent
        self.cohorts: Ranking[Cohort] = Ranking()
        self.wait: Wait | None = None
        """Set while the lane is parked."""
        self.fit: Fit | None = None
        """Kept from one pod to the next where that is safe."""
        self.diagnosis = ""
        self.remembered: tuple[Hashable, str] = (None, "")
        """The reporter's last diagnosis, after the circumstances in which it was made."""
        self.no_victims: NoVictims | None = None
        self.is_overtaken = False
        """A smaller pod has taken room that it could have used, so it may hold some."""
        self.seconds = math.inf
        """How long its requests are expected to run, as of when it was parked."""
        self.survey_after = self.search_after = self.hold_after = 0.0

    @property
    def head(self) -> Request:
        return self.cohorts.first().requests.first()

    @property
    def user(self) -> str:
        return self.account.identity.user

    @property
    def order(self) -> Key:
        """Its place among the lanes of its queue."""
        return self.branch.with_user(self.user, self.cohorts.first_key())


def shortest_first(lane: Lane) -> Key:
    """The order of backfill in a queue: being short counts after priority and share, before age."""
    key, properties = lane.order, lane.queue.properties
    ahead = 3 if properties.fair else 2 if properties.sort_by_priority else 1
    ahead += bool(properties.halflife)
    return not lane.urgent, key[:ahead], lane.seconds, key
