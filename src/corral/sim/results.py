"""What a simulation found, exactly as `--json` prints it.

Times are seconds from time zero. `cpu` is in millicores, and other resources are in units.
"""

from enum import StrEnum

from msgspec import Struct

Amount = int | float
"""An integer, except for devices."""


class Status(StrEnum):
    """Where a pod stands at the end of a run."""

    FINISHED = "finished"
    RUNNING = "running"
    WAITING = "waiting"
    PREEMPTED = "preempted"
    """And no controller brought it back."""
    REJECTED = "rejected"
    FAILED = "failed"
    DELETED = "deleted"
    NOT_CREATED = "not-created"
    """Its arrival, or its turn in its Job or StatefulSet, did not come."""
    IGNORED = "ignored"
    """It had ended already, or it waits for another scheduler."""


class PodResult(Struct, kw_only=True, gc=False):
    namespace: str
    name: str
    queue: str | None
    node: str | None
    devices: tuple[str, ...] = ()
    """Those that it had on that node, each as `driver/pool/name`."""
    application: str | None
    status: Status
    arrived: float | None
    started: float | None
    expected_start: float | None
    """Its first forecast. None if it never had to wait, or its start could not be told."""
    ended: float | None
    wait: float | None
    """Summed over its starts. None if the simulation never started it."""
    preemptions: int
    reason: str | None


class ApplicationResult(Struct, kw_only=True, gc=False):
    namespace: str
    id: str
    queue: str | None
    status: Status
    pods: int
    arrived: float
    started: float | None
    ended: float | None
    preemptions: int
    span: dict[str, int]
    """By level, top first: how many domains the last nodes of its pods are in."""


class Waits(Struct, frozen=True):
    median: float
    p95: float
    worst: float


class Usage(Struct, kw_only=True):
    mean: float
    peak: Amount
    final: Amount
    guaranteed: Amount | None
    max: Amount | None
    share: float | None
    """`mean` as a fraction of the cluster."""


class QueueResult(Struct, kw_only=True):
    """A parent's figures include its children's."""

    name: str
    leaf: bool
    pods: int
    finished: int
    running: int
    waiting: int
    preemptions: int
    wait: Waits | None
    makespan: float | None
    usage: dict[str, Usage]


class Utilisation(Struct, kw_only=True):
    """Fractions of the capacity, counting other schedulers' pods too."""

    capacity: Amount
    mean: float
    peak: float
    final: float


class Stranded(Struct, kw_only=True):
    """GPU that is free, and of no use to the kinds of pod that have been coming."""

    gpus: int
    """All that the cluster has."""
    mean: float
    final: float


class _JobWaits(Struct, kw_only=True):
    count: int
    mean_wait: float
    worst_wait: float
    bounded_slowdown: float | None
    """The mean of (wait + run) / run over the jobs that finished. No run counts as under 10 s."""


class SizeClass(_JobWaits, kw_only=True):
    up_to: int
    """Its jobs ask for more than half of this, and for no more than this."""


class ForecastError(Struct, kw_only=True):
    """How far from their first forecasts jobs started, early or late."""

    count: int
    median: float
    p95: float
    late: int
    latest: float


class JobFigures(_JobWaits, kw_only=True):
    """A job is the pods of one application that arrive together."""

    resource: str
    """The busiest, in which sizes are measured."""
    by_size: list[SizeClass]
    forecast_error: ForecastError | None


class Result(Struct, kw_only=True):
    nodes: int
    duration: float
    """Until the last thing that happened to a pod."""
    makespan: float | None
    """From the first arrival to the last finish."""
    statuses: dict[Status, int]
    utilisation: dict[str, Utilisation]
    stranded_gpu: Stranded | None = None
    queues: list[QueueResult]
    jobs: JobFigures | None
    notes: list[str]
    applications: list[ApplicationResult]
    pods: list[PodResult]
    """Every pod of the input, in its order."""
