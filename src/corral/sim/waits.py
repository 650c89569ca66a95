"""How long jobs waited, in the measures of the literature on batch scheduling.

A job is the pods of one application that arrive together. It waits until the last has started.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from corral.sim.results import ForecastError, JobFigures, PodResult, SizeClass, Status

SHORTEST_RUN = 10.0
"""Shorter jobs count as this long in the slowdown, which they would otherwise dominate."""


@dataclass(frozen=True, slots=True)
class _Job:
    size: float
    wait: float
    slowdown: float | None
    lateness: float | None


def job_figures(
    pods: Sequence[PodResult], sizes: Iterable[float], resource: str
) -> JobFigures | None:
    """`sizes` has each pod's amount of `resource`. Only jobs that started count."""
    grouped: dict[Hashable, list[tuple[PodResult, float]]] = {}
    for pod, size in zip(pods, sizes, strict=True):
        if pod.wait is not None:
            key = (pod.namespace, pod.application, pod.queue, pod.arrived)
            grouped.setdefault(key, []).append((pod, size))
    if not (jobs := [_job(members) for members in grouped.values()]):
        return None
    unit = 1000 if resource == "cpu" else 1
    classes: dict[int, list[_Job]] = {}
    for job in jobs:
        whole = math.ceil(round(job.size / unit, 3))
        classes.setdefault(whole and unit << (whole - 1).bit_length(), []).append(job)
    return JobFigures(
        **_measures(jobs),
        resource=resource,
        by_size=[SizeClass(**_measures(classes[most]), up_to=most) for most in sorted(classes)],
        forecast_error=_error([job.lateness for job in jobs if job.lateness is not None]),
    )


def _error(lateness: list[float]) -> ForecastError | None:
    if not (errors := sorted(map(abs, lateness))):
        return None
    return ForecastError(
        count=len(errors),
        median=round(median(errors), 3),
        p95=errors[-(-95 * len(errors) // 100) - 1],
        late=sum(each > 0 for each in lateness),
        latest=max(0.0, *lateness),
    )


def _job(members: list[tuple[PodResult, float]]) -> _Job:
    wait = max(pod.wait or 0.0 for pod, _ in members)
    slowdown = None
    if all(pod.status is Status.FINISHED for pod, _ in members):
        stay = max((pod.ended or 0.0) - (pod.arrived or 0.0) for pod, _ in members)
        slowdown = max(1.0, stay / max(stay - wait, SHORTEST_RUN))
    lateness = [
        round(pod.started - pod.expected_start, 3)
        for pod, _ in members
        if pod.started is not None and pod.expected_start is not None
    ]
    return _Job(sum(size for _, size in members), wait, slowdown, max(lateness, default=None))


def _measures(jobs: list[_Job]) -> dict[str, Any]:
    slowdowns = [job.slowdown for job in jobs if job.slowdown is not None]
    return {
        "count": len(jobs),
        "mean_wait": round(fmean(job.wait for job in jobs), 3),
        "worst_wait": max(job.wait for job in jobs),
        "bounded_slowdown": round(fmean(slowdowns), 3) if slowdowns else None,
    }
