"""Corral's memory under endless churn on the real API server.

Run `python -m benchmarks.cluster.soak`. Each pod is a new application of a new user, with a size
and a label of its own, so that every history and cache fills. Every tenth pod can never run.
"""

import argparse
import asyncio
import copy
import json
import time
from itertools import count

import uvloop

from benchmarks.cluster.shapes import APP, QUEUES, YUNIKORN, Manifest, Workload, crowded
from benchmarks.cluster.state import PODS, populate
from benchmarks.cluster.subject import launch
from corral.kube.client import Client, open_client
from corral.sandbox.control_plane import ControlPlane, open_control_plane

LIVE_PODS = 500


async def soak(control_plane: ControlPlane, minutes: int, rate: float) -> None:
    workload = crowded(100, running=0, blocked=0)
    await populate(control_plane.kubeconfig, workload)
    async with open_client(control_plane.kubeconfig, qps=0) as client:
        with launch("corral", control_plane, workload) as subject:
            minute = 0
            for number in count():
                await asyncio.sleep(subject.launch + number / rate - time.monotonic())
                await replace_a_pod(client, workload, number)
                if time.monotonic() - subject.launch >= 60 * (minute + 1):
                    minute += 1
                    memory = subject.memory(peak=False) / 2**20
                    print(f"minute {minute:3}{number:10,} pods{memory:8.1f} MiB", flush=True)
                    if minute == minutes:
                        break


async def replace_a_pod(client: Client, workload: Workload, number: int) -> None:
    await client.request("POST", PODS, body=numbered(workload.pending[-1], number))
    if number >= LIVE_PODS:
        path = f"{PODS}/pod-{number - LIVE_PODS}"
        await client.request("DELETE", path, params={"gracePeriodSeconds": 0})


def numbered(template: Manifest, number: int) -> Manifest:
    pod = copy.deepcopy(template)
    user = {"user": f"user{number}", "groups": [f"group{number}"]}
    pod["metadata"] = {
        "name": f"pod-{number}",
        "labels": {APP: f"app-{number}", YUNIKORN + "queue": f"root.q{number % QUEUES}"},
        "annotations": {YUNIKORN + "user.info": json.dumps(user)},
    }
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    requests |= {"memory": f"{1000 + number}Ki", "cpu": "10m" if number % 10 else "64"}
    return pod


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cluster.soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=30, help="the histories fill in about 10")
    parser.add_argument("--rate", type=float, default=40, help="pods a second")
    options = parser.parse_args()
    with open_control_plane(controller_manager=False) as control_plane:
        uvloop.run(soak(control_plane, options.minutes, options.rate))


if __name__ == "__main__":
    main()
