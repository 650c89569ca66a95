"""Records what a release promises. Run it once, with that release's `src` on PYTHONPATH.

records/VERSION.txt lists what it offers. records/VERSION.json holds the objects that it leaves in
a cluster in mid-job, with a Secret whose keys protect nothing.
"""

import asyncio
import json
import sys
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import corral
from corral.admission import certificates, secret
from corral.sandbox.control_plane import open_control_plane
from tests.admission.installation import AUTHORITIES, MUTATING, VALIDATING, open_installation
from tests.promises import scene, surface
from tests.support.cluster import open_cluster
from tests.support.scheduler import scheduler_for

RECORDS = Path(__file__).with_name("records")
CENTURY = timedelta(days=36500)


async def offered(control_plane):
    lines = {line for part in surface.OFFLINE for line in part()}
    async with open_cluster(control_plane) as cluster:
        await scene.prepare(cluster)
        async with scheduler_for(cluster) as scheduler:
            await scene.play(cluster)
            await surface.add_onlookers(cluster)
            return lines | await surface.served(scheduler.address)


async def left_behind(control_plane):
    async with open_installation(control_plane, kubelet=True) as site:
        cluster = site.cluster
        await scene.prepare(cluster)
        async with scheduler_for(cluster, leader_elect=True):
            await scene.play(cluster)
        # The record must be valid whenever the tests run.
        with (
            patch.object(secret, "LIFETIME", CENTURY),
            patch.object(certificates, "_CLOCK_SKEW", CENTURY / 10),
        ):
            async with site.replica():
                pass
        objects = [await cluster.get(it) for it in (AUTHORITIES, MUTATING, VALIDATING, scene.LEASE)]
        objects += await cluster.list("Pod")
    for each in objects:
        for name in ("managedFields", "resourceVersion", "namespace"):
            each["metadata"].pop(name, None)
    return objects


def main():
    lines, objects = (RECORDS / f"{corral.__version__}.{suffix}" for suffix in ("txt", "json"))
    if lines.exists() or objects.exists():
        sys.exit(f"{corral.__version__} is recorded already, and a record never changes")
    with open_control_plane() as plane:
        lines.write_text("".join(f"{it}\n" for it in sorted(asyncio.run(offered(plane)))))
        rows = ",\n".join(map(json.dumps, asyncio.run(left_behind(plane))))
        objects.write_text(f"[\n{rows}\n]\n")


main()
