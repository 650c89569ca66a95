"""Corral works through jobs and gangs on a real API server, with a shadow beside it."""

import asyncio
import random
import time

import psutil
import yaml

from benchmarks.shadow.running import open_corral, report_of
from corral.sandbox.control_plane import ControlPlane
from corral.shadow.report import Report
from corral.shadow.timing import RACE
from tests.support import manifests
from tests.support.cluster import open_cluster

PODS_PER_CORE = 5
"""So the cluster is full, and most pods wait for others to end."""


def _queues(cores: int) -> str:
    share = {"guaranteed": {"vcore": cores // 5}, "max": {"vcore": cores // 2}}
    limits = [{"users": ["*"], "maxresources": {"vcore": cores // 3}}]
    leaves = [
        {"name": f"q{n}", "resources": share, "limits": limits * (n == 0), "maxapplications": 20}
        for n in range(4)
    ]
    root = {"name": "root", "submitacl": "*", "queues": leaves}
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [root]}]})


def _pods(count: int) -> list[list[dict]]:
    rng, jobs = random.Random(0), []
    while count:
        name, size = f"job{len(jobs)}", min(count, rng.choice([4, 10, 50]))
        cpu = rng.choice([1, 1, 1, 4])
        common = {"app": name, "queue": f"root.q{rng.randrange(4)}", "cpu": cpu, "duration": 2}
        if size == 4:
            common["annotations"] = manifests.gang_annotations(size, cpu=cpu)
        elif rng.random() < 0.2:
            common["nodeSelector"] = {"zone": rng.choice("ab")}
        jobs.append([manifests.pod(f"{name}-{n}", **common) for n in range(size)])
        count -= size
    return jobs


async def play(plane: ControlPlane, pods: int) -> tuple[Report, str]:
    """Return the report, and what the two programs used."""
    nodes = max(16, pods // PODS_PER_CORE // 16)
    async with open_cluster(plane) as cluster:
        await cluster.create(manifests.config_map({"queues.yaml": _queues(16 * nodes)}))
        await cluster.create_all(
            manifests.node(f"n{n}", cpu=16, labels={"zone": "ab"[n % 2]}) for n in range(nodes)
        )
        async with open_corral(cluster, "--shadow") as (shadow, address):
            jobs = _pods(pods)
            async with open_corral(cluster) as (corral, _):
                began = time.monotonic()
                for job in jobs:
                    await cluster.create_all(job)
                waiting = {"fieldSelector": "spec.nodeName=,status.phase=Pending", "limit": 1}
                while (await cluster.client.json("GET", "/api/v1/pods", params=waiting))["items"]:  # noqa: ASYNC110
                    await asyncio.sleep(2)
                seconds = time.monotonic() - began
                await asyncio.sleep(RACE + 1)
                used = f"{seconds:.0f} s; shadow {_usage(shadow)}; scheduler {_usage(corral)}"
                return await report_of(address), used


def _usage(program) -> str:
    process = psutil.Process(program.process.pid)
    return f"{sum(process.cpu_times()[:2]):.1f} CPU s, {process.memory_info().rss / 2**20:.0f} MiB"
