"""`python -m benchmarks.failover`: time from a leader's end to the standby's first binding.

Two replicas share a Lease on a real control plane, with their default timings. The first binds the
cluster benchmark's plain shape. It is then stopped or killed, and the clock stops when a pod that
was created after its exit is bound. The cluster is quiet, so after a crash Corral lists the
pods again.
"""

import argparse
import asyncio
import os
import signal
import statistics
import sys
import time
from pathlib import Path

import psutil
import uvloop

from benchmarks.cluster import contenders, observer
from benchmarks.cluster.shapes import Manifest, Size, Workload, name_of, plain
from benchmarks.cluster.state import PODS, saved_state
from corral.kube.client import Client, open_client
from corral.kube.errors import KubeError
from corral.sandbox.control_plane import ControlPlane, open_control_plane
from corral.sandbox.errors import SandboxError
from corral.sandbox.processes import open_process_group

ENDINGS = {"clean stop": signal.SIGTERM, "crash": signal.SIGKILL}
CONTENDERS = {
    "corral": contenders.corral_elected,
    "kube-scheduler": contenders.kube_scheduler_elected,
}

_TIMEOUT = 900
_IDLE_SECONDS = 2.0
_IDLE_CPU = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failover", description=__doc__)
    add = parser.add_argument
    add("--nodes", type=int, default=5000, help="default: %(default)s")
    add("--pods", type=int, default=10_000, help="default: %(default)s")
    add("--repeats", type=int, default=3, help="takeovers of each kind; default: %(default)s")
    add("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    add("--state-dir", type=Path, help="keep the built cluster here, and reuse it next time")
    options = parser.parse_args()
    try:
        workload = plain(Size(options.nodes, options.pods))
        if options.repeats < 1:
            raise ValueError("--repeats must be at least 1")
        if options.state_dir:
            options.state_dir.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError) as error:
        parser.error(str(error))

    print(f"{options.nodes:,} nodes and {options.pods:,} pods, on {os.cpu_count()} cores.\n")
    print(f"{'Contender':16}{'After a':12}{'Median':>8}{'Fastest':>9}{'Slowest':>9}")
    with open_process_group() as scratch:
        state = saved_state(workload, options.state_dir or scratch.directory)
        for name in options.contenders:
            with open_control_plane(controller_manager=False, saved_state=state) as plane:
                times = uvloop.run(measure(name, workload, plane, options.repeats))
            for ending, seconds in times.items():
                median, low, high = statistics.median(seconds), min(seconds), max(seconds)
                print(f"{name:16}{ending:12}{median:6.2f} s{low:7.2f} s{high:7.2f} s", flush=True)


async def measure(
    name: str, workload: Workload, plane: ControlPlane, repeats: int
) -> dict[str, list[float]]:
    """Each standby that has taken over is the next leader to be ended."""
    command = CONTENDERS[name](plane, workload)
    times: dict[str, list[float]] = {ending: [] for ending in ENDINGS}
    async with open_client(plane.kubeconfig, qps=0) as client, asyncio.timeout(_TIMEOUT):
        await observer.warm_up(client)
        with open_process_group() as group:
            leader = group.start("replica-0", command)
            await observer.wait_until_bound(client, [name_of(pod) for pod in workload.pending])
            for number, ending in enumerate([*ENDINGS] * repeats, start=1):
                standby = group.start(f"replica-{number}", command)
                await _until_idle(leader.pid, standby.pid)
                leader.check()
                standby.check()
                began = time.monotonic()
                await _end(leader.pid, ENDINGS[ending])
                await _schedule_one(client, workload.pending[0], f"probe-{number}")
                times[ending].append(time.monotonic() - began)
                leader = standby
    return times


async def _until_idle(*pids: int) -> None:
    """An idle standby has read the cluster, and an idle leader has posted its events."""
    processes = [psutil.Process(pid) for pid in pids]
    before = None
    while True:
        used = sum(sum(process.cpu_times()[:2]) for process in processes)
        if before is not None and used - before < _IDLE_CPU * _IDLE_SECONDS:
            return
        before = used
        await asyncio.sleep(_IDLE_SECONDS)


async def _end(pid: int, number: signal.Signals) -> None:
    process = psutil.Process(pid)
    process.send_signal(number)
    while process.status() != psutil.STATUS_ZOMBIE:  # noqa: ASYNC110 - a process sets no event
        await asyncio.sleep(0.01)


async def _schedule_one(client: Client, example: Manifest, name: str) -> None:
    pod = example | {"metadata": example["metadata"] | {"name": name}}
    pod = await client.json("POST", PODS, body=pod)
    while not pod["spec"].get("nodeName"):
        if pod["status"]["phase"] == "Failed":
            raise SandboxError(f"pod {name} was rejected: {pod['status'].get('message')}")
        await asyncio.sleep(0.02)
        pod = await client.json("GET", f"{PODS}/{name}")


if __name__ == "__main__":
    try:
        main()
    except (SandboxError, KubeError) as error:
        sys.exit(f"error: {error}")
    except TimeoutError:
        sys.exit(f"error: a contender had not finished after {_TIMEOUT} s")
