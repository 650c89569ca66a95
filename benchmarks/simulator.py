"""Measure `corral simulate`, as a user runs it: from launch to the last byte of its JSON.

    python -m benchmarks.simulator --alibaba FOLDER

FOLDER holds openb_node_list_all_node.csv and openb_pod_list_default.csv, from
cluster-trace-gpu-v2023/csv in https://github.com/alibaba/clusterdata.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

GPU = "nvidia.com/gpu"
WEEK = 7 * 86400
PODS_A_WEEK = 100_000
NODES = 1000
QUEUES = 20
LOAD = 0.8
"""The share of the cluster's cores that the generated jobs ask for, on average."""

_CORES = 32
_SIZES = (1, 1, 2, 4, 8, 16, 32)
_CPUS = (1, 2, 4, 8, 16)
_SPREAD = 1.0
_PACKING = Path(__file__).parents[1] / "examples" / "what-if" / "binpacking.yaml"


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    mebibytes: float
    result: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.seconds:5.1f} s, {self.cpu_seconds:5.1f} s of CPU, {self.mebibytes:4.0f} MiB"


def measure(*arguments: object) -> Measurement:
    command = [sys.executable, "-m", "corral", "simulate", "--json", *map(str, arguments)]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"corral simulate exited with {process.returncode}")
        output.seek(0)
        result = json.load(output)
    del result["pods"], result["applications"]
    return Measurement(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, result)


def write_week(folder: Path, pods: int, seconds: float) -> list[object]:
    """Write jobs of mixed sizes with log-normal durations, and return the arguments to run them."""
    chance = random.Random(1)
    mean_duration = LOAD * NODES * _CORES * WEEK / (PODS_A_WEEK * sum(_CPUS) / len(_CPUS))
    rows, left = ["job,arrival,duration,queue,user,pods,cpu,memory (GiB),gang"], pods
    while left:
        size, cpu = min(chance.choice(_SIZES), left), chance.choice(_CPUS)
        duration = chance.lognormvariate(math.log(mean_duration) - _SPREAD**2 / 2, _SPREAD)
        team = min(chance.randrange(QUEUES), chance.randrange(QUEUES))
        is_gang = size > 1 and chance.random() < 0.1
        rows.append(
            f"job{len(rows)},{chance.uniform(0, seconds):.0f},{duration:.0f},root.team{team},"
            f"user{chance.randrange(200)},{size},{cpu},{cpu * chance.choice((2, 4))},{is_gang}"
        )
        left -= size
    cores = NODES * _CORES
    resources = {"guaranteed": {"vcore": cores // QUEUES // 2}, "max": {"vcore": cores // 4}}
    teams = [{"name": f"team{n}", "resources": dict(resources)} for n in range(QUEUES)]
    root = {"name": "root", "submitacl": "*", "queues": teams}
    contents = {
        "jobs.csv": "\n".join(rows),
        "nodes.csv": f"pool,nodes,cpu,memory\nworker,{NODES},{_CORES},{_CORES * 4}Gi\n",
        "queues.yaml": yaml.safe_dump({"partitions": [{"name": "default", "queues": [root]}]}),
    }
    for name, content in contents.items():
        (folder / name).write_text(content)
    return [folder / "nodes.csv", folder / "jobs.csv", "--queues", folder / "queues.yaml"]


def run_week(folder: Path, pods: int) -> None:
    """Compare with a tenth of the pods, both over the same week and at the same rate."""
    period = WEEK * pods / PODS_A_WEEK
    runs = []
    # The largest goes last: a child's peak memory starts from that of its parent.
    for count, seconds in ((pods // 10, period), (pods // 10, period / 10), (pods, period)):
        runs.append(run := measure(*write_week(folder, count, seconds)))
        root, used = run.result["queues"][0], run.result["utilisation"]["cpu"]
        print(
            f"{count:7,} pods in {seconds / 86400:.2g} days: {run}; {root['finished']:,} finished, "
            f"{root['preemptions']:,} preemptions, peak cpu {used['peak']:.0%}"
        )
    for title, tenth in zip(("over the same period", "at the same rate"), runs, strict=False):
        print(
            f"Ten times the pods {title}: {run.seconds / tenth.seconds:.1f} times as long, "
            f"{run.cpu_seconds / tenth.cpu_seconds:.1f} times the CPU"
        )


def run_backlog(folder: Path, pods: int) -> None:
    """Submit the same jobs at once, so that most of them wait."""
    run = measure(*write_week(folder, pods, WEEK), "--at-once")
    root = run.result["queues"][0]
    print(f"{pods:7,} pods at once: {run}; {root['preemptions']:,} preemptions")


def run_alibaba(trace: Path) -> None:
    files = [trace / "openb_node_list_all_node.csv", trace / "openb_pod_list_default.csv"]
    for title, options in (
        ("packed at once", ["--at-once", "--until", "0"]),
        ("at once, to the end", ["--at-once"]),
        ("at its own times", []),
    ):
        run = measure(*files, "--queues", _PACKING, *options)
        gpus = run.result["utilisation"][GPU]
        print(
            f"Alibaba, {title}: {run}; peak {gpus['peak']:.2%} of {gpus['capacity']:,} GPUs; "
            f"{run.result['statuses']}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--alibaba", type=Path, metavar="FOLDER", help="where the trace is")
    parser.add_argument("--pods", type=int, default=PODS_A_WEEK, help="0 skips the generated week")
    parser.add_argument("--backlog", type=int, metavar="PODS", help="also submit this many at once")
    options = parser.parse_args()
    if options.alibaba:
        run_alibaba(options.alibaba)
    with tempfile.TemporaryDirectory() as scratch:
        if options.pods:
            run_week(Path(scratch), options.pods)
        if options.backlog:
            run_backlog(Path(scratch), options.backlog)


if __name__ == "__main__":
    main()
