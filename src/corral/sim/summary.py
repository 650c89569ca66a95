"""From a run that has ended to its results."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from statistics import median

from corral.engine.views import application_id
from corral.model import hami
from corral.model.pods import Phase
from corral.model.quantity import GPU_MODEL
from corral.model.resources import total
from corral.model.spans import span_of
from corral.sim.recorder import Life, Stay
from corral.sim.replay import Run
from corral.sim.results import (
    ApplicationResult,
    PodResult,
    QueueResult,
    Result,
    Status,
    Usage,
    Utilisation,
    Waits,
)
from corral.sim.scenario import Scenario
from corral.sim.sharing import GPUS
from corral.sim.usage import Curve, curves, in_units, unit_of
from corral.sim.waits import job_figures

BACKLOG = "waiting pods"

_MOST_TELLING_FIRST = (
    Status.REJECTED,
    Status.FAILED,
    Status.RUNNING,
    Status.WAITING,
    Status.PREEMPTED,
    Status.FINISHED,
    Status.DELETED,
    Status.NOT_CREATED,
    Status.IGNORED,
)


@dataclass(frozen=True, slots=True)
class Summary:
    result: Result
    curves: dict[str, dict[str, Curve]]
    """By queue, then by resource. `BACKLOG` stands for the number of pods that wait."""
    preemptions: dict[tuple[str, str | None], list[float]]
    """When they happened, by namespace and application."""
    start: float
    """The first arrival."""
    is_cut_short: bool


def summarise(run: Run) -> Summary:
    origin = run.scenario.origin
    pods = list(_Biographer(run).results())
    start = min((pod.arrived for pod in pods if pod.arrived is not None), default=0.0)
    period = (start, run.end - origin)
    resources = _resources(run)
    capacity = _capacity(run, resources)

    stays = _with_descendants(run.recorder.stays.items(), run.recorder.quotas)
    members: dict[str, list[PodResult]] = {path: [] for path in stays}
    for pod in pods:
        for each in _lineage(pod.queue):
            members[each].append(pod)
    paths = sorted(stays, key=lambda path: path.split("."))
    parents = {path.rpartition(".")[0] for path in paths}
    usage = {path: curves(stays[path], resources, origin) for path in paths}
    everything = curves(list(chain(*run.recorder.stays.values())), resources, origin)
    statuses = Counter(pod.status for pod in pods)
    utilisation = {
        name: _utilisation(curve, capacity[name], period)
        for name, curve in everything.items()
        if name in capacity
    }
    busiest = max(utilisation, key=lambda name: utilisation[name].mean, default="pods")
    sizes = (life.size(busiest) / unit_of(busiest) for life in run.lives)
    result = Result(
        nodes=len(run.scenario.nodes),
        duration=round(period[1], 3),
        makespan=_makespan(pods),
        statuses={status: statuses[status] for status in Status if statuses[status]},
        utilisation=utilisation,
        stranded_gpu=run.stranded,
        queues=[
            _queue(
                path,
                members[path],
                _usage(run, path, usage[path], capacity, period),
                leaf=path not in parents,
            )
            for path in paths
        ],
        jobs=job_figures(pods, sizes, busiest),
        notes=[*run.scenario.notes, *filter(None, [run.note])],
        applications=list(_applications(pods, run.scenario)),
        pods=pods,
    )
    for path, waits in _with_descendants(run.recorder.waits.items(), paths).items():
        usage[path][BACKLOG] = curves(waits, ["pods"], origin)["pods"]
    return Summary(result, usage, _preemption_times(run, pods), start, run.note is not None)


def _resources(run: Run) -> list[str]:
    """Those that pods ask for or are charged. A model of GPU shows only if a quota names any."""
    names = set().union(*{life.arrival.pod.request for life in run.lives})
    billed = {name for life in run.lives for name in life.bill}
    limited = (name for quotas in run.recorder.quotas.values() for it in quotas for name in it)
    has_models = any(name.startswith(GPU_MODEL) for name in limited)
    names.update(name for name in billed if has_models or not name.startswith(GPU_MODEL))
    return sorted(names - {"pods"}) or ["pods"]


def _capacity(run: Run, resources: list[str]) -> dict[str, float]:
    """The engine adds what devices give to what the nodes advertise."""
    advertised = total(node.allocatable for node in run.scenario.nodes.values())
    capacity = in_units(
        advertised | run.view.nodes.capacity if run.scenario.devices else advertised
    )
    if GPUS in resources and run.stranded:
        capacity[GPUS] = run.stranded.gpus
        capacity.pop(hami.GPU, None)
    return capacity


def _with_descendants(
    by_queue: Iterable[tuple[str | None, list[Stay]]], paths: Iterable[str]
) -> dict[str, list[Stay]]:
    stays: dict[str, list[Stay]] = {path: [] for path in paths}
    for path, own in by_queue:
        for each in _lineage(path):
            stays[each] += own
    return stays


def _preemption_times(run: Run, pods: list[PodResult]) -> dict[tuple[str, str | None], list[float]]:
    times: dict[tuple[str, str | None], list[float]] = {}
    for life, pod in zip(run.lives, pods, strict=True):
        for time in life.preempted_at:
            key = (pod.namespace, pod.application)
            times.setdefault(key, []).append(time - run.scenario.origin)
    return times


class _Biographer:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._explanations: dict[Hashable, str] = {}

    def results(self) -> Iterator[PodResult]:
        run = self._run
        elders = {life.arrival.pace: life for life in run.lives if life.arrival.pace and life.uid}
        for life in run.lives:
            pod, pace = life.arrival.pod, life.arrival.pace
            # A pod that its controller never got round to would have gone where its siblings did.
            kin = elders.get(pace, life) if pace and not life.uid else life
            status, reason = (Status.REJECTED, kin.reason) if kin.rejected else self._fate(life)
            application = kin.application
            if application is None and pod.submission:
                application = application_id(pod, unique=run.view.options.unique_application_ids)
            is_live = status in (Status.RUNNING, Status.WAITING)
            yield PodResult(
                namespace=pod.namespace,
                name=pod.name,
                queue=None if kin.rejected else kin.queue,
                node=life.node,
                devices=life.devices,
                application=application,
                status=status,
                arrived=self._time(life.arrived),
                started=self._time(life.started),
                expected_start=self._time(life.expected_start),
                ended=None if is_live else self._time(life.ended),
                wait=None if life.wait is None else round(life.wait, 3),
                preemptions=life.preemptions,
                reason=reason,
            )

    def _time(self, time: float | None) -> float | None:
        return None if time is None else round(time - self._run.scenario.origin, 3)

    def _fate(self, life: Life) -> tuple[Status, str | None]:
        arrival, cluster = life.arrival, self._run.cluster
        if arrival.lost:
            return Status.DELETED, "its node was removed, and no controller brings it back"
        if arrival.is_over:
            return Status.IGNORED, "it had already ended"
        if not life.uid:
            return Status.NOT_CREATED, None
        if (pod := cluster.pods.get(life.uid)) is None:
            return (Status.PREEMPTED, life.reason) if life.preemptions else (Status.DELETED, None)
        if pod.phase is Phase.SUCCEEDED:
            return Status.FINISHED, None
        if pod.phase is Phase.FAILED:
            return Status.FAILED, cluster.failures[pod.uid].message
        if pod.node is not None:
            return Status.RUNNING, None
        if pod.submission is None:
            return Status.IGNORED, "it belongs to another scheduler"
        return Status.WAITING, self._explain(life)

    def _explain(self, life: Life) -> str:
        """The pods of one lane, or of one task group, wait for the same reason."""
        view = self._run.view
        pod = view.pods[life.uid]
        key = view.lane_of(pod) or (pod.role or pod, pod.state, pod.host)
        if key not in self._explanations:
            self._explanations[key] = view.diagnose(pod).summary
        return self._explanations[key]


def _lineage(path: str | None) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition(".")[0]


def _makespan(pods: Iterable[PodResult]) -> float | None:
    first, last = math.inf, -math.inf
    for pod in pods:
        if pod.arrived is not None:
            first = min(first, pod.arrived)
        if pod.ended is not None and pod.status is Status.FINISHED:
            last = max(last, pod.ended)
    return round(last - first, 3) if last >= first else None


def _waits(pods: Iterable[PodResult]) -> Waits | None:
    if not (waits := sorted(pod.wait for pod in pods if pod.wait is not None)):
        return None
    return Waits(round(median(waits), 3), waits[-(-95 * len(waits) // 100) - 1], waits[-1])


def _utilisation(curve: Curve, capacity: float, period: tuple[float, float]) -> Utilisation:
    return Utilisation(
        capacity=capacity,
        mean=round(curve.mean(*period) / capacity, 4),
        peak=round(curve.peak / capacity, 4),
        final=round(curve.final / capacity, 4),
    )


def _usage(
    run: Run,
    path: str,
    used: dict[str, Curve],
    capacity: dict[str, float],
    period: tuple[float, float],
) -> dict[str, Usage]:
    guaranteed, most = map(in_units, run.recorder.quotas[path])
    means = {name: curve.mean(*period) for name, curve in used.items()}
    return {
        name: Usage(
            mean=round(means[name], 3),
            peak=curve.peak,
            final=curve.final,
            guaranteed=guaranteed.get(name),
            max=most.get(name),
            share=round(means[name] / capacity[name], 4) if name in capacity else None,
        )
        for name, curve in used.items()
    }


def _queue(path: str, pods: list[PodResult], usage: dict[str, Usage], *, leaf: bool) -> QueueResult:
    statuses = Counter(pod.status for pod in pods)
    return QueueResult(
        name=path,
        leaf=leaf,
        pods=len(pods),
        finished=statuses[Status.FINISHED],
        running=statuses[Status.RUNNING],
        waiting=statuses[Status.WAITING],
        preemptions=sum(pod.preemptions for pod in pods),
        wait=_waits(pods),
        makespan=_makespan(pods),
        usage=usage,
    )


def _applications(pods: Iterable[PodResult], scenario: Scenario) -> Iterator[ApplicationResult]:
    grouped: dict[tuple[str, str, str | None], list[PodResult]] = {}
    for pod in pods:
        if pod.application is not None:
            grouped.setdefault((pod.namespace, pod.application, pod.queue), []).append(pod)
    for (namespace, name, queue), members in grouped.items():
        if not (arrivals := [pod.arrived for pod in members if pod.arrived is not None]):
            continue
        statuses = {pod.status for pod in members}
        ends = [pod.ended for pod in members if pod.ended is not None]
        is_live = Status.RUNNING in statuses or Status.WAITING in statuses
        nodes = [scenario.nodes[pod.node] for pod in members if pod.node in scenario.nodes]
        yield ApplicationResult(
            namespace=namespace,
            id=name,
            queue=queue,
            status=next(status for status in _MOST_TELLING_FIRST if status in statuses),
            pods=len(members),
            arrived=min(arrivals),
            started=min((pod.started for pod in members if pod.started is not None), default=None),
            ended=None if is_live else max(ends, default=None),
            preemptions=sum(pod.preemptions for pod in members),
            span=span_of(nodes, scenario.levels),
        )
