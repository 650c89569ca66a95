"""Place one stream of jobs by topology, without it, and by Kueue's best fit. Then time the planner.

The first fifth of the jobs fill the cluster, and are left out of the figures.
"""

import argparse
import gc
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from benchmarks.harness import collect_as_in_production
from benchmarks.topology import best_fit, speed
from benchmarks.topology.subject import Subject
from benchmarks.topology.workload import GPUS, LEVELS, NODES, Job, Start, generate, span

ROW = "{:24}{:>8}{:>8}{:>10}{:>8}{:>8}{:>11}{:>8}{:>8}{:>7}"
HEADINGS = "Broken", "Racks", "Required", "95th", "Worst", "Preferred", "Small", "In use", "CPU"
LEGEND = """\
Broken: required gangs that span several domains of their level. Racks: the mean span of preferred
gangs. Then waits in minutes: the mean, 95th percentile and worst of required gangs, and the means
of preferred gangs and small pods. In use: of the GPUs, until the last arrival."""

SPEEDS = {
    "Gang of 1,000, no levels": partial(speed.plan_large_gang, "", "", has_levels=False),
    "Gang of 1,000, prefers a rack": partial(speed.plan_large_gang, "", "rack"),
    "The same, and requires a spine": partial(speed.plan_large_gang, "spine", "rack"),
    "No blocked gangs": partial(speed.keep_blocked, 0),
    "100 blocked gangs": partial(speed.keep_blocked, 100),
}


def with_topology(jobs: Sequence[Job], wait: str) -> dict[str, Start]:
    properties = {"corral.topology.packing": "true"}
    properties |= {"corral.topology.wait": wait} if wait else {}
    return Subject(NODES, LEVELS, properties).play(jobs)


def without_topology(jobs: Sequence[Job]) -> dict[str, Start]:
    return Subject(NODES, {}, {}).play(job._replace(required="", preferred="") for job in jobs)


def report(
    title: str, jobs: Sequence[Job], run: Callable[[Sequence[Job]], dict[str, Start]]
) -> None:
    began = time.process_time()
    starts = run(jobs)
    cpu = time.process_time() - began
    for job in jobs:
        if job.name not in starts or len(starts[job.name].nodes) != job.pods:
            raise SystemExit(f"{title}: {job} did not start whole, once")
    broken = sum(span(starts[job.name], job.required) > 1 for job in jobs if job.required)
    counted = jobs[len(jobs) // 5 :]
    preferred = [job for job in counted if job.preferred]

    def waits(chosen: Sequence[Job]) -> list[float]:
        return sorted((starts[job.name].time - job.arrival) / 60 for job in chosen)

    required = waits([job for job in counted if job.required])
    small = waits([job for job in counted if job.pods == 1])
    minutes = fmean(required), required[math.ceil(0.95 * len(required)) - 1], required[-1]
    print(
        ROW.format(
            title,
            broken,
            f"{fmean(span(starts[job.name], 'rack') for job in preferred):.3f}",
            *(f"{each:.2f}" for each in (*minutes, fmean(waits(preferred)), fmean(small))),
            f"{in_use(jobs, starts, counted[0].arrival, jobs[-1].arrival):.1%}",
            f"{cpu:.0f} s",
        ),
        flush=True,
    )


def in_use(jobs: Sequence[Job], starts: dict[str, Start], since: float, until: float) -> float:
    used = 0.0
    for job in jobs:
        start = starts[job.name].time
        used += job.pods * job.gpus * max(min(start + job.seconds, until) - max(start, since), 0)
    return used / (NODES * GPUS * (until - since))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--jobs", type=int, default=30_000, metavar="N", help="at least 500")
    add("--load", type=float, default=0.85, help="the share of the GPUs that jobs ask for")
    add("--seed", type=int, default=1)
    add("--no-limits", action="store_true", help="jobs state no time limit")
    add("--wait", default="", metavar="DURATION", help="corral.topology.wait")
    add("--only", choices=("topology", "none", "kueue", "speed"), action="append")
    options = parser.parse_args()
    if options.jobs < 500 or not 0 < options.load <= 1:
        parser.error("--jobs must be at least 500, and --load above 0 and at most 1")
    collect_as_in_production()
    jobs = generate(options.jobs, options.load, options.seed)
    if options.no_limits:
        jobs = [job._replace(limit=0) for job in jobs]
    runs = {
        "kueue": ("Kueue's best fit", best_fit.replay),
        "topology": ("Corral", partial(with_topology, wait=options.wait)),
        "none": ("Corral, no topology", without_topology),
    }
    chosen = options.only or [*runs, "speed"]
    if runs.keys() & chosen:
        pods, hours = sum(job.pods for job in jobs), jobs[-1].arrival / 3600
        print(f"{len(jobs):,} jobs of {pods:,} pods over {hours:.0f} h, on {NODES:,} nodes")
        sizes = [job.pods for job in jobs[len(jobs) // 5 :] if job.preferred]
        fewest = fmean(math.ceil(size / LEVELS["rack"]) for size in sizes)
        print(f"On an empty cluster, the preferred gangs would span {fewest:.3f} racks")
        print(LEGEND, ROW.format("", *HEADINGS), sep="\n\n", flush=True)
    for name, (title, run) in runs.items():
        if name in chosen:
            report(title, jobs, run)
            gc.collect()
    if "speed" in chosen:
        print(f"\nCPU time on {speed.NODES:,} nodes in three levels")
        for title, measure in SPEEDS.items():
            print(f"{title:34}{measure()}", flush=True)
            gc.unfreeze()


if __name__ == "__main__":
    main()
