"""What goes between the scheduler and the store. Times are Unix seconds."""

import math
from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NamedTuple

import msgspec

Dimension = Literal["queue", "user", "namespace", "application"]
Seconds = dict[str, float]
"""Amounts times seconds, by resource name."""
ByInstanceType = dict[str, dict[str, int]]
UNKNOWN_TYPE = "UNKNOWN"


def accrue(seconds: Seconds, amounts: Mapping[str, float], times: float) -> None:
    for name, amount in amounts.items():
        seconds[name] = seconds.get(name, 0.0) + amount * times


class HistoryError(Exception):
    """Its message is for the user, and holds no password."""


class Kind(StrEnum):
    POD = "pod"
    PLACEHOLDER = "placeholder"
    HELD = "held"
    """Not a pod: the room that stood idle for an application, as a mean over a short time."""
    FOREIGN = "foreign"
    """Another scheduler's. It is in no report, but takes room in a replay."""


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REJECTED = "rejected"
    PREEMPTED = "preempted"
    EVICTED = "evicted"
    """By somebody else, as in a drain."""
    DELETED = "deleted"
    VANISHED = "vanished"
    """Deleted while no replica was watching."""


class Owner(NamedTuple):
    """One user's part of an application. Everything is billed to one of these."""

    namespace: str
    application: str = ""
    queue: str = ""
    user: str = ""


class PodRecord(msgspec.Struct, array_like=True, gc=False, kw_only=True):
    """All that is known of a pod so far. Sending it again changes nothing."""

    uid: str
    kind: Kind
    owner: Owner
    name: str = ""
    serial: int = 0
    """Orders pods that were created in the same second."""
    request: str = "{}"
    charge: str = "{}"
    """What it takes on its node, as JSON like `request`. That includes devices and GPU models."""
    node: str = ""
    instance_type: str = ""
    created: float
    bound: float | None = None
    started: float | None = None
    """It is billed from then until it has `finished`."""
    finished: float | None = None
    """None with an `outcome` means that it ended at an unknown time."""
    outcome: Outcome | None = None
    arrived: float | None = None
    """When the scheduler first saw it. A replay needs finer times than Kubernetes' seconds."""
    stayed: float | None = None
    """For how long the scheduler saw it on its node, for the same purpose."""
    reason: str = ""
    preempted: float | None = None
    preempted_by: str = ""
    spec: int | None = None
    labels: int | None = None
    """This and `spec` are indexes into the batch's `documents`."""


class ObjectRecord(msgspec.Struct, array_like=True, gc=False):
    """A version of something else that a replay needs, such as a node."""

    kind: str
    name: str
    since: float
    body: str | None
    """None if it was removed then."""


class Request(msgspec.Struct, tag=True):
    now: float


class Write(Request):
    pods: list[PodRecord] = []
    documents: list[str] = []
    objects: list[ObjectRecord] = []
    vanished: list[str] = []
    """The uids of recorded pods that no longer exist."""
    summarised: list[tuple[Owner, float]] = []
    """The owner's pods that had finished by then are in a `YK_APP_SUMMARY` line."""
    is_all: bool = False
    """With this, the database has everything that happened until `now`."""
    version: int | None = None
    """A resource version of the pods, up to which it then has everything too."""


class Expire(Request):
    """Delete some of what is too old. The answer says whether there is more."""

    retention: float
    most_pods: int | None = None


class ListOpen(Request):
    after: str = ""


class Open(msgspec.Struct):
    """What the database takes to exist still."""

    pods: list[tuple[str, str, str]]
    """The namespace, name and uid of a page of them, by uid. The last page is empty."""
    objects: list[tuple[str, str]]
    version: int | None


class ListUnsummarised(Request):
    """Find pods that ended lately, and are in no `YK_APP_SUMMARY` line."""

    billed: list[str]
    """The uids of those that the asker will put in one itself."""


class Bill(msgspec.Struct):
    """What one `YK_APP_SUMMARY` line says of some pods that have ended."""

    submitted: float = math.inf
    started: float | None = None
    """None if only placeholders did."""
    finished: float = 0.0
    used: ByInstanceType = {}
    preempted: ByInstanceType = {}
    placeholders: ByInstanceType = {}

    def cover(self, created: float, started: float | None, finished: float) -> None:
        self.submitted, self.finished = min(self.submitted, created), max(self.finished, finished)
        if started is not None:
            self.started = min(self.started or started, started)


class ListRuns(Request):
    """Find the runs of applications that have finished, the latest first."""

    limit: int


class Run(msgspec.Struct):
    owner: Owner
    submitted: float
    started: float | None
    finished: float
    outcomes: dict[Outcome, int]
    """How many of its pods ended in each way."""
    pods: list[PodRecord]
    """The last few to end, in order."""
    spec: str
    """That of the very last, as JSON."""


class Query(Request):
    by: Dimension
    since: float
    until: float | None = None
    queue: str = ""
    user: str = ""
    namespace: str = ""
    limit: int = 1000
    chart: str = ""
    """A resource whose use over time is wanted too."""


class Usage(msgspec.Struct, rename="camel"):
    """In resource-seconds, with `cpu` in millicores, `memory` in bytes and devices whole."""

    queue: str | None = None
    user: str | None = None
    namespace: str | None = None
    application: str | None = None
    seconds: Seconds = {}
    """What pods used."""
    gpu_seconds: Seconds = {}
    """The same for whole GPUs, by model."""
    preempted_seconds: Seconds = {}
    """The part of `seconds` that was lost to preemption."""
    placeholder_seconds: Seconds = {}
    held_seconds: Seconds = {}
    """Room that stood idle for a gang or a large pod. Like placeholders, it is not in `seconds`."""
    pods: int = 0
    """How many were bound in the period. The waits are theirs."""
    mean_wait: float = 0.0
    longest_wait: float = 0.0
    preemptions: int = 0
    series: list[float] = []
    """The `seconds` of the chart's resource in each step, for the total and the first rows."""


class Report(msgspec.Struct, rename="camel"):
    by: Dimension
    since: float
    until: float
    recorded_since: float
    """Of earlier times, only pods that still existed then are known."""
    rows: list[Usage]
    """Most GPU time first, and then most CPU time."""
    total: Usage
    is_cut: bool
    """There are more rows than the limit. The total includes them."""
    series_start: float = 0.0
    series_step: float = 0.0
    durable: bool = False
    """Whether the history outlives a restart."""
    dropped: int = 0
    """Records that this replica has lost because the database was away for too long."""


AnyRequest = Write | Expire | ListOpen | ListUnsummarised | ListRuns | Query


class Reply(msgspec.Struct):
    error: str = ""
    value: msgspec.Raw = msgspec.Raw(b"null")
