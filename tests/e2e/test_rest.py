"""YuniKorn's routes and metrics, from a scheduler on a real API server."""

import asyncio
import json
import re

import aiohttp
import pytest
import yaml

from corral.web import health
from corral.web.health import BrokenInvariantError
from tests.support.checkout import CHECKOUT
from tests.support.cluster import open_cluster
from tests.support.manifests import config_map, node, pod
from tests.support.scheduler import fetch, metrics, scheduler_for
from tests.support.waiting import eventually

DEPLOY = CHECKOUT / "deploy"
P = "/ws/v1/partition/default"
QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - {name: ml, resources: {max: {vcore: 1}, guaranteed: {vcore: 1}}}
"""


def monitored():
    """Each metric that the dashboard and the alerts name, with the labels that they select."""
    dashboard = json.loads((DEPLOY / "grafana/corral.json").read_text())
    [group] = yaml.safe_load((DEPLOY / "prometheus/alerts.yaml").read_text())["groups"]
    queries = [
        *(target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())),
        *(variable["query"] for variable in dashboard["templating"]["list"]),
        *(rule["expr"] for rule in group["rules"]),
    ]
    selectors = re.findall(r"\b((?:corral|yunikorn|process)_\w+)(\{.*?\})?", " ".join(queries))
    return {(name, tuple(re.findall(r'\w+="\w+"', labels))) for name, labels in selectors}


async def test_a_pod_shows_in_the_routes_the_stream_and_the_metrics(control_plane):
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1", cpu=4))
        await cluster.create(config_map({"queues.yaml": QUEUES, "service.clusterId": "lab"}))
        async with (
            scheduler_for(cluster) as scheduler,
            aiohttp.ClientSession(f"http://{scheduler.address}") as http,
            http.get("/ws/v1/events/stream") as stream,
        ):

            async def get(path):
                status, text = await fetch(scheduler.address, path)
                assert status == 200, text
                return json.loads(text)

            first = await cluster.create(pod("first", app="job", queue="root.ml", cpu=1))
            second = await cluster.create(pod("second", app="job", queue="root.ml", cpu=1))
            awaited = {(2, 200), (1, None)}  # A pod was bound, and a pod was told why it waits.
            async with asyncio.timeout(30):
                while awaited:
                    record = json.loads(await stream.content.readline())
                    awaited.discard((record.get("type"), record.get("eventChangeDetail")))

            app = await get(f"{P}/application/job")
            assert app["allocations"][0]["allocationKey"] == first["metadata"]["uid"]
            assert app["requests"][0]["allocationKey"] == second["metadata"]["uid"]
            assert (await get(f"{P}/node/n1"))["allocated"]["vcore"] == 1000
            assert (await get("/ws/v1/partitions"))[0]["clusterId"] == "lab"
            assert (await get("/ws/v1/scheduler/healthcheck"))["Healthy"] is True
            assert "lab" in await (await http.get("/ws/v1/config")).text()
            verdict = await http.post("/ws/v1/validate-conf", data=QUEUES)
            assert await verdict.json() == {"allowed": True}
            await eventually(lambda: get("/ws/v1/history/apps"))

            found = await metrics(scheduler.address)
            assert found["corral_step_seconds_count"] > 0
            assert found["corral_loop_lag_seconds_count"] > 0
            manual = (CHECKOUT / "docs/metrics.md").read_text()
            for own in re.findall(r"(?m)^corral_[a-z_]+", "\n".join(found)):
                assert re.sub(r"_(bucket|sum|count)$", "", f"`{own}") in manual
            assert len(monitored()) > 15
            for name, labels in monitored():
                alike = [series for series in found if series.partition("{")[0] == name]
                assert any(all(each in series for each in labels) for series in alike), name


async def test_a_broken_invariant_ends_the_scheduler(control_plane, monkeypatch):
    def fail(nodes, host):
        raise AssertionError(host)

    monkeypatch.setattr(health, "check_host", fail)
    async with open_cluster(control_plane) as cluster:
        await cluster.create(node("n1"))
        await cluster.create(config_map({"health.checkInterval": "50ms"}))
        with pytest.raises(BrokenInvariantError, match="host n1"):
            async with asyncio.timeout(20), scheduler_for(cluster) as scheduler:
                await scheduler.wait()
