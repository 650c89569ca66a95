"""Whatever a release has offered is still offered."""

import hashlib
from pathlib import Path

from tests.promises import scene, surface
from tests.support.cluster import open_cluster
from tests.support.scheduler import scheduler_for
from tests.support.waiting import eventually

RECORDS = Path(__file__).with_name("records")
DIGESTS = {
    "0.1.0.json": "68d5e0815aa0242d",
    "0.1.0.txt": "ee0445c5515e68c4",
}


def test_records_are_added_and_never_changed():
    found = {it.name: hashlib.sha256(it.read_bytes()).hexdigest()[:16] for it in RECORDS.iterdir()}
    assert found == DIGESTS


async def test_every_released_flag_route_field_metric_setting_and_value_remains(control_plane):
    missing = {line for path in RECORDS.glob("*.txt") for line in path.read_text().splitlines()}
    missing -= {line for part in surface.OFFLINE for line in part()}
    async with open_cluster(control_plane) as cluster:
        await scene.prepare(cluster)
        async with scheduler_for(cluster) as scheduler:
            await scene.play(cluster)
            await surface.add_onlookers(cluster)

            async def all_are_served():
                missing.difference_update(await surface.served(scheduler.address))
                return not missing

            try:
                await eventually(all_are_served, 10)
            except AssertionError as error:
                error.add_note("\n".join(["No longer offered:", *sorted(missing)]))
                raise
