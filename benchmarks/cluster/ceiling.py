"""Kubernetes' ceiling on the real API server: 5,000 nodes, 50,000 running and 100,000 blocked pods.

Run `python -m benchmarks.cluster.ceiling`. It needs 8 GiB and about a quarter of an hour.
"""

import argparse
import asyncio
import copy
import random
import statistics
import time
from pathlib import Path

import msgspec
import uvloop

from benchmarks.cluster import observer
from benchmarks.cluster.shapes import Workload, crowded, name_of
from benchmarks.cluster.state import NODES, PODS, saved_state
from benchmarks.cluster.subject import Subject, launch
from corral.kube.client import Client, open_client
from corral.sandbox.control_plane import ControlPlane, open_control_plane
from corral.sandbox.processes import open_process_group

SECONDS = 60
PROBES = 300
_MERGE = "application/merge-patch+json"


async def measure(
    contender: str, control_plane: ControlPlane, workload: Workload, launch_only: bool
) -> None:
    def report(what: str, figure: str) -> None:
        print(f"{contender:16}{what:48}{figure}", flush=True)

    async with open_client(control_plane.kubeconfig, qps=0) as client:
        await observer.warm_up(client)
        with launch(contender, control_plane, workload) as subject:
            await observer.wait_for_binding(client, name_of(workload.pending[-1]))
            report("first binding", f"{time.monotonic() - subject.launch:.1f} s after launch")
            if launch_only:
                return
            report("CPU in the next minute", f"{await subject.load(SECONDS):.1%} of a core")
            if contender == "corral":  # kube-scheduler would need hours to try each pod once.
                while await subject.load(5) > 0.05:
                    pass
                settled = time.monotonic() - subject.launch
                report("every blocked pod told why", f"{settled:.0f} s after launch")
                report("CPU at rest", f"{await subject.load(SECONDS):.2%} of a core")
                load, latencies = await under_churn(client, subject, workload)
                report("CPU under churn", f"{load:.1%} of a core")
                median, p99 = (1000 * statistics.quantiles(latencies, n=100)[n] for n in (49, 98))
                report("from creating a pod to its binding", f"{median:.0f} ms, p99 {p99:.0f} ms")
                longest = await subject.longest("corral_step_seconds")
                report("longest step since launch", f"at most {1000 * longest:g} ms")
            report("peak memory", f"{subject.memory(peak=True) / 2**20:,.0f} MiB")


async def under_churn(
    client: Client, subject: Subject, workload: Workload
) -> tuple[float, list[float]]:
    """Return the scheduler's load, and how long each of a stream of new pods takes to be bound."""
    async with asyncio.TaskGroup() as group:
        churning = group.create_task(churn(client, workload))
        load = group.create_task(subject.load(SECONDS))
        latencies = await probe(client, workload)
        await load
        churning.cancel()
    return load.result(), latencies


async def churn(client: Client, workload: Workload) -> None:
    """Change 20 running pods and 20 nodes a second. One of the nodes gets a new label."""
    dice = random.Random(0)
    for tick in range(10**9):
        stamp = {"revision": str(tick)}
        pod, node = name_of(dice.choice(workload.running)), name_of(dice.choice(workload.nodes))
        changes = {
            f"{PODS}/{pod}": {"annotations": stamp},
            f"{NODES}/{node}": {"annotations" if tick % 20 else "labels": stamp},
        }
        for path, metadata in changes.items():
            await client.request("PATCH", path, body={"metadata": metadata}, content_type=_MERGE)
        await asyncio.sleep(0.04)


async def probe(client: Client, workload: Workload) -> list[float]:
    """Time each pod from the request that creates it until a watch shows its node."""
    template = copy.deepcopy(workload.pending[-1])
    template["metadata"]["labels"]["probe"] = "true"
    listing = {"labelSelector": "probe", "resourceVersion": "0"}
    version = (await client.json("GET", PODS, params=listing))["metadata"]["resourceVersion"]
    watch, latencies = listing | {"watch": "true", "resourceVersion": version}, []
    async with client.stream(PODS, params=watch, timeout=10 * SECONDS) as batches:
        for number in range(PROBES):
            await asyncio.sleep(SECONDS / PROBES)
            template["metadata"]["name"], created = f"probe-{number}", time.monotonic()
            await client.request("POST", PODS, body=template)
            async for lines in batches:
                if any(
                    msgspec.json.decode(line)["object"]["spec"].get("nodeName") for line in lines
                ):
                    break
            latencies.append(time.monotonic() - created)
    return latencies


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cluster.ceiling", description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="there are 30 pods for each")
    parser.add_argument("--contenders", nargs="*", default=["corral", "kube-scheduler"])
    parser.add_argument("--state-dir", type=Path, help="keep the built cluster here")
    parser.add_argument("--launches", type=int, help="only time so many first bindings, in turn")
    options = parser.parse_args()
    workload = crowded(options.nodes, running=10 * options.nodes, blocked=20 * options.nodes)
    with open_process_group() as scratch:
        state = saved_state(workload, options.state_dir or scratch.directory)
        for contender in options.contenders * (options.launches or 1):
            with open_control_plane(
                controller_manager=False, saved_state=state, ready_timeout=300
            ) as control_plane:
                uvloop.run(measure(contender, control_plane, workload, bool(options.launches)))


if __name__ == "__main__":
    main()
