"""One random workload on the real YuniKorn, with a shadow beside it."""

import asyncio
import random
from contextlib import suppress
from pathlib import Path

from benchmarks.shadow import workload
from benchmarks.shadow.running import open_corral, open_yunikorn, report_of
from corral.sandbox.control_plane import ControlPlane
from corral.shadow.report import Report
from tests.support.cluster import Cluster, open_cluster
from tests.support.manifests import config_map
from tests.support.scheduler import fetch

SECONDS = 75.0


async def play(plane: ControlPlane, seed: int, binary: str, rest: str, keep: Path | None) -> Report:
    rng = random.Random(seed)
    queues = workload.queues(rng)
    async with open_cluster(plane) as cluster:
        for each in (config_map({"queues.yaml": queues}), *workload.fixtures(rng)):
            await cluster.create(each)
        async with (
            open_yunikorn(cluster, binary, rest) as yunikorn,
            open_corral(cluster, "--shadow", f"--yunikorn={rest}") as (_, shadow),
        ):
            with suppress(TimeoutError):
                async with asyncio.timeout(SECONDS), asyncio.TaskGroup() as tasks:
                    for job in workload.jobs(rng):
                        tasks.create_task(_submit(cluster, job))
                    await asyncio.Event().wait()
            if keep:
                files = {
                    "queues.yaml": queues,
                    "yunikorn.log": yunikorn.output,
                    "yunikorn.json": (await fetch(rest, "/debug/fullstatedump"))[1],
                    "cluster.json": await cluster.kubectl("get", "pods,nodes", "-A", "-o", "json"),
                    "report.json": (await fetch(shadow, "/api/v1/shadow"))[1],
                }
                for name, text in files.items():
                    (keep / f"{seed}-{name}").write_text(text)
            return await report_of(shadow)


async def _submit(cluster: Cluster, job: workload.Job) -> None:
    await asyncio.sleep(job.at)
    driver, *_ = [await cluster.create(each) for each in job.first]
    while job.later and not ((await cluster.get(driver)) or driver)["spec"].get("nodeName"):  # noqa: ASYNC110
        await asyncio.sleep(1)
    owner = {"apiVersion": "v1", "kind": "Pod"} | {
        key: driver["metadata"][key] for key in ("name", "uid")
    }
    for each in job.later:
        each["metadata"]["ownerReferences"] = [owner]
        await cluster.create(each)
