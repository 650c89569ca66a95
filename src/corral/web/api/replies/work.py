"""Pods, applications and the room that is held for them."""

from corral.engine.views import (
    Cause,
    Figures,
    Forecast,
    GangProgress,
    Moment,
    Record,
    Source,
)
from corral.web.api.replies.common import ControlInfo, Page
from corral.web.recording.outcomes import Outcome


class PodInfo(Record, kw_only=True):
    """`state` is New, Waiting, Held, Nominated, Binding, Bound, Dismissed or Gone.

    The times are Kubernetes' own, where it has them. `run` is that of its application.
    """

    namespace: str
    name: str
    uid: str
    state: str
    cause: Cause
    outcome: Outcome | None
    summary: str
    application: str | None
    run: str | None
    queue: str | None
    user: str | None
    node: str | None
    node_down: bool = False
    request: Figures
    priority: int
    task_group: str | None
    placeholder: bool
    created: float
    bound: float | None
    started: float | None
    ended: float | None


class PodPage(Page):
    """The oldest first."""

    items: list[PodInfo]


class AppInfo(Record, kw_only=True):
    """One run of an ID. `run` names it while one of its pods is known, and `key` until a restart.

    `state` is YuniKorn's. `outcome` is set once no pod is left, and `outcomes` counts the pods that
    have ended. `started` is its first pod's start and `ended` its last pod's end. `ranUntil`
    is when the last pod that ran ended: null while one runs, and set if the rest only wait.

    `used` is what its placed pods have. `held` is room set aside, placeholders' included, and
    `heldPods` are the waiting pods that have some. `message` is the cause of its state or outcome,
    if there is one. `forecast` is that of its first waiting pod. `controls` are the operators'
    orders that are in force on it, or on its queue.
    """

    namespace: str
    id: str
    key: int
    run: str
    owners: list[str]
    state: str
    outcome: Outcome | None
    outcomes: dict[str, int]
    message: str
    queue: str | None
    user: str
    submitted: float
    started: float | None
    ended: float | None
    ran_until: float | None = None
    pods: int
    placed_pods: int
    waiting_pods: int
    held_pods: int
    used: Figures
    held: Figures
    pending: Figures
    gang: GangProgress | None
    forecast: Forecast | None = None
    controls: list[ControlInfo] = []  # noqa: RUF012 - msgspec copies it


class AppPage(Page):
    """The newest first."""

    items: list[AppInfo]


class AppDetail(Record, kw_only=True):
    """`pods` is the first page of its pods, with those that ended lately.

    `span` counts, by level, the domains that its bound pods are in. A node in none counts as one.
    """

    time: float
    application: AppInfo
    span: dict[str, int] = {}  # noqa: RUF012 - msgspec copies it
    groups: list[str]
    placed_by: str
    peak: Figures
    timeline: list[Moment]
    pods: PodPage


class Occupant(Record, kw_only=True):
    """An application's pods in a hold's room. `pod` is the one that is expected to end last."""

    namespace: str
    application: str | None
    pod: str
    uid: str
    pods: int
    started: float | None
    expected_end: float | None
    source: Source


class HoldInfo(Record, kw_only=True):
    """`pod` is one of those that the room is held for. Each list has at most 20 entries.

    `awaited` has what must end first, apart from the `borrowers`, which were let in because they
    should be gone in time. A hold that is `preempting` waits for its victims, and lends nothing.
    """

    namespace: str
    application: str
    run: str
    pod: str
    uid: str | None
    queue: str
    since: float
    preempting: bool
    pods: int
    node_count: int
    nodes: list[str]
    held: Figures
    idle: Figures
    lent: Figures
    first_expected_start: float | None
    forecast: Forecast | None
    awaited: list[Occupant]
    borrowers: list[Occupant]


class HoldPage(Page):
    """The oldest first."""

    items: list[HoldInfo]
