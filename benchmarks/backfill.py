"""Measure what backfill does to waits, on a real log and on a generated GPU cluster.

    python -m benchmarks.backfill --kth KTH-SP2.swf

The log is KTH SP2, from the Parallel Workloads Archive. Corral runs as `corral simulate` does.
The two replays beside it only count processors, and share no code with it.
"""

import argparse
import heapq
import json
import math
import random
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.simulator import measure
from corral.engine.engine import Engine
from corral.sim import replay as simulation
from corral.sim.inputs.load import load

PROCESSORS = 100
LARGE = 32
"""A job is large if it needs more processors, or more GPUs, than this."""

GPU_NODES = 32
GPU_JOBS = 4000
GPU_LOAD = 0.75
_TEAMS = ("vision", "speech", "language", "robotics")
_SHAPES = {(1, 1): 30, (1, 2): 15, (1, 4): 15, (1, 8): 15, (4, 2): 8, (2, 8): 7, (4, 8): 5}
_SHAPES |= {(8, 8): 3, (16, 8): 2}
"""The weight of each number of pods, and of GPUs a pod."""
_USERS, _PROGRAMS_A_USER = 40, 3
_LIMITS = [60 * minutes for minutes in (15, 30, 60, 120, 240, 480, 720, 1440, 2880)]
_NEW_YEAR = 1_893_456_000


class Job(NamedTuple):
    submitted: int
    seconds: int
    size: int
    limit: int
    user: int


def read_log(path: Path, most: int | None) -> list[Job]:
    """Drop the jobs with no run time or no processors, and cut each run at its limit."""
    jobs = []
    for line in path.read_text().splitlines():
        if fields := [int(float(word)) for word in line.partition(";")[0].split()]:
            submitted, seconds, size, limit, user = (fields[at] for at in (1, 3, 4, 8, 11))
            if seconds > 0 and size > 0:
                limit = limit if limit > 0 else seconds
                jobs.append(Job(submitted, min(seconds, limit), size, limit, user))
    return sorted(jobs, key=lambda job: job.submitted)[:most]


def replay(jobs: Sequence[Job], *, backfills: bool) -> Iterator[tuple[Job, float]]:
    """Yield each job with its wait, served in order or by EASY backfilling."""
    coming, free = list(reversed(jobs)), PROCESSORS
    waiting: list[Job] = []
    running: list[tuple[float, float, int]] = []  # The end, the end of the limit, the size.
    while coming or running:
        now = min(
            coming[-1].submitted if coming else math.inf, running[0][0] if running else math.inf
        )
        while running and running[0][0] <= now:
            free += heapq.heappop(running)[2]
        while coming and coming[-1].submitted <= now:
            waiting.append(coming.pop())
        promise, spare, left = None, 0, []
        for job in waiting:
            is_in_time = promise is None or now + job.limit <= promise
            if job.size <= free and (is_in_time or job.size <= spare):
                free, spare = free - job.size, spare if is_in_time else spare - job.size
                heapq.heappush(running, (now + job.seconds, now + job.limit, job.size))
                yield job, now - job.submitted
                continue
            left.append(job)
            if promise is None:
                promise, spare = _reserve(job, free, running) if backfills else (-math.inf, 0)
        waiting = left


def _reserve(job: Job, free: int, running: list[tuple[float, float, int]]) -> tuple[float, int]:
    """Return when the limits leave room for a job, and how much room is then left over."""
    for when in sorted(limit for _, limit, _ in running):
        room = free + sum(size for _, limit, size in running if limit <= when)
        if room >= job.size:
            return when, room - job.size
    raise ValueError(f"{job} can never run")


def report(title: str, mean: float, large: float, worst: float, more: str = "") -> None:
    figures = f"{mean / 60:10,.1f} min{large / 60:9,.0f} min{worst / 3600:7,.0f} h"
    print(f"{title:28}{figures}  {more}".rstrip(), flush=True)


def heading(title: str) -> None:
    print(f"\n{title:28}{'Mean wait':>14}{f'Over {LARGE}':>13}{'Worst':>9}", flush=True)


def run_peer(title: str, jobs: Sequence[Job], *, backfills: bool) -> None:
    waits = list(replay(jobs, backfills=backfills))
    large = [wait for job, wait in waits if job.size > LARGE] or [math.nan]
    report(title, fmean(wait for _, wait in waits), fmean(large), max(wait for _, wait in waits))


def run_corral(title: str, folder: Path, files: dict[str, Iterable[str]], mode: str) -> None:
    settings = {"kind": "ConfigMap", "metadata": {"name": "yunikorn-configs"}}
    files = files | {"settings.json": [json.dumps(settings | {"data": {"corral.backfill": mode}})]}
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines))
    run = measure(*(folder / name for name in files))
    if set(run.result["statuses"]) != {"finished"}:
        raise SystemExit(f"{title}: not every pod finished: {run.result['statuses']}")
    jobs = run.result["jobs"]
    least = LARGE * (1000 if jobs["resource"] == "cpu" else 1)
    large = [each for each in jobs["by_size"] if each["up_to"] > least]
    means, counts = ([each[key] for each in large] for key in ("mean_wait", "count"))
    mean_of_large = fmean(means, counts) if large else math.nan
    report(title, jobs["mean_wait"], mean_of_large, jobs["worst_wait"], str(run))


def as_swf(jobs: Iterable[Job], *, has_limits: bool) -> Iterator[str]:
    yield f"; MaxProcs: {PROCESSORS}"
    for number, job in enumerate(jobs, start=1):
        limit = job.limit if has_limits else -1
        ran = f"{number} {job.submitted} -1 {job.seconds} {job.size}"
        yield f"{ran} -1 -1 {job.size} {limit} -1 1 {job.user} -1 -1 -1 -1 -1 -1"


def gpu_log(count: int, seed: int, *, has_limits: bool) -> Iterator[str]:
    """Users run a few programs again and again. Runs vary, some fail early, and limits are lax."""
    chance = random.Random(seed)
    programs = [
        (user, number, shape, chance.lognormvariate(math.log(3000), 1.2))
        for user in range(_USERS)
        for number, shape in enumerate(
            chance.choices([*_SHAPES], [*_SHAPES.values()], k=_PROGRAMS_A_USER)
        )
    ]
    runs = []
    for user, number, (pods, gpus), typical in chance.choices(programs, k=count):
        limit = next((each for each in _LIMITS if each >= 3 * typical), _LIMITS[-1])
        fails = chance.random() < 0.1
        seconds = chance.uniform(10, 300) if fails else typical * chance.lognormvariate(0, 0.4)
        runs.append((user, number, pods, pods * gpus, min(math.ceil(seconds), limit), limit))
    gap = fmean(run[3] * run[4] for run in runs) / (GPU_LOAD * GPU_NODES * 8)
    now = float(_NEW_YEAR)
    yield "JobID|JobName|User|Account|Submit|ElapsedRaw|TimelimitRaw|AllocTRES"
    for job_id, (user, number, pods, gpus, seconds, limit) in enumerate(runs, start=1):
        now += chance.expovariate(1 / gap)
        yield (
            f"{job_id}|program{number}|user{user}|{_TEAMS[user % len(_TEAMS)]}|"
            f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H:%M:%S}|{seconds}|"
            f"{limit // 60 if has_limits else 'UNLIMITED'}|"
            f"cpu={8 * gpus},gres/gpu={gpus},mem={64 * gpus}G,node={pods}"
        )


def run_forecasts(folder: Path, nodes: int) -> None:
    """On a full cluster, ask about the holder and about jobs ever further down the line."""
    chance = random.Random(1)
    jobs = ["job,arrival,limit,pods,cpu,gang"]
    jobs += (f"old{n},0,{chance.randint(600, 86400)},4,4,no" for n in range(2 * nodes))
    jobs.append(f"wait0,1,7200,{nodes // 5},32,yes")
    for n in range(1, 301):
        limit, size = chance.randint(600, 86400), chance.choice((2, 8, 64))
        jobs.append(f"wait{n},2,{limit},{size},{chance.choice((4, 32))},yes")
    (folder / "nodes.csv").write_text(f"pool,nodes,cpu\nworker,{nodes},32")
    (folder / "jobs.csv").write_text("\n".join(jobs))
    scenario = load([str(folder / name) for name in ("nodes.csv", "jobs.csv")])
    print(f"\nForecasts, on {nodes:,} nodes that run {8 * nodes:,} pods")
    engines: list[Engine] = []
    run = simulation.replay(scenario, until=10, after_step=engines.append)
    pods = {pod.spec.name: pod for pod in run.view.pods.values()}
    for ahead in (0, 1, 10, 100, 300):
        engines[0].decide(run.cluster.now)  # After a step, a forecast shares no earlier work.
        began = time.process_time()
        forecast = run.view.forecast(pods[f"wait{ahead}-0"])
        spent = 1000 * (time.process_time() - began)
        print(f"{ahead:4} gangs ahead: {spent:4.0f} ms of CPU, {forecast and forecast.certainty}")


RUNS = {
    "off": ("Corral, backfill off", True, "off"),
    "limits": ("Corral, with the limits", True, "predicted"),
    "none": ("Corral, with no limits", False, "predicted"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kth", type=Path, metavar="FILE", help="where the log is")
    parser.add_argument("--jobs", type=int, metavar="N", help="only the log's first N jobs")
    parser.add_argument("--gpu-jobs", type=int, default=GPU_JOBS, metavar="N", help="0 skips them")
    parser.add_argument("--seed", type=int, default=1, help="of the GPU cluster's jobs")
    parser.add_argument("--only", choices=RUNS, action="append", help="of Corral's runs")
    parser.add_argument("--forecast", type=int, metavar="NODES", help="also time forecasts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.kth:
            jobs = read_log(options.kth, options.jobs)
            heading(f"KTH SP2, {len(jobs):,} jobs")
            run_peer("In order", jobs, backfills=False)
            run_peer("EASY, with the limits", jobs, backfills=True)
            for title, has_limits, mode in map(RUNS.get, options.only or ("limits", "none")):
                log = as_swf(jobs, has_limits=has_limits)
                run_corral(title, Path(scratch), {"jobs.swf": log}, mode)
        if options.gpu_jobs:
            heading(f"{GPU_NODES * 8} GPUs, {options.gpu_jobs:,} jobs")
            nodes = ["pool,nodes,cpu,memory,gpu", f"gpu,{GPU_NODES},96,1024Gi,8"]
            for title, has_limits, mode in map(RUNS.get, options.only or RUNS):
                log = gpu_log(options.gpu_jobs, options.seed, has_limits=has_limits)
                run_corral(title, Path(scratch), {"nodes.csv": nodes, "jobs.txt": log}, mode)
        if options.forecast:
            run_forecasts(Path(scratch), options.forecast)


if __name__ == "__main__":
    main()
