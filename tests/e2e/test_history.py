"""Usage across a restart, against the real API server's timestamps."""

import json
from datetime import datetime

import pytest

from corral.kube.hindsight import Hindsight
from tests.support.cluster import open_cluster
from tests.support.manifests import node, pod
from tests.support.scheduler import fetch, scheduler_for


async def usage(scheduler):
    status, text = await fetch(scheduler.address, "/api/v1/usage?by=application")
    assert status == 200, text
    return {row["application"]: row["seconds"].get("cpu", 0) for row in json.loads(text)["rows"]}


def millicore_seconds(manifest):
    status = manifest["status"]
    end = status["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
    ran = datetime.fromisoformat(end) - datetime.fromisoformat(status["startTime"])
    return 2000 * ran.total_seconds()


@pytest.mark.parametrize(
    ("database", "can_watch"), [("sqlite", True), ("postgresql", False)], indirect=["database"]
)
async def test_pods_that_end_while_no_replica_runs(control_plane, database, monkeypatch, can_watch):
    async def nothing(self, version):
        return [], False  # As after a restart of the API server.

    if not can_watch:
        monkeypatch.setattr(Hindsight, "deleted_since", nothing)
    names = ("kept", "deleted")
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=4))
        async with scheduler_for(cluster, history=database) as first:
            for name in names:
                await cluster.create(pod(name, app=name, cpu=2))
                await cluster.phase(name, "Running")
            assert set(await usage(first)) >= set(names)
        true = {name: millicore_seconds(await cluster.finish(name)) for name in names}
        await cluster.delete("deleted")
        await cluster.gone("deleted")
        async with scheduler_for(cluster, history=database) as second:
            reported = await usage(second)
    assert {name: reported[name] for name in names} == true
