"""The commands, as a user runs them against a scheduler on a real API server."""

import asyncio
import json
import subprocess
import sys

from tests.support.cluster import open_cluster
from tests.support.manifests import config_map, node, pod
from tests.support.scheduler import scheduler_for

QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: '*'
        queues:
          - {name: ml, resources: {max: {vcore: 2}}}
          - {name: web}
"""


async def corral(scheduler, *arguments):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "corral", *arguments, "--server", f"http://{scheduler.address}"),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    assert process.returncode == 0, output
    return output.decode()


async def test_following_an_explanations_advice_starts_the_pod(control_plane):
    async with open_cluster(control_plane) as cluster:
        taint = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
        await cluster.create_all([node("small", cpu=2), node("big", cpu=8, taints=[taint])])
        configs = await cluster.create(config_map({"queues.yaml": QUEUES}))
        await cluster.create(pod("train", app="train", queue="root.ml", cpu=2))
        async with scheduler_for(cluster) as scheduler:
            await cluster.node_of("train")
            created = await cluster.create(pod("tune", app="tune", queue="root.ml"))
            await cluster.condition("tune", "PodScheduled", "False")
            tune = f"{cluster.namespace}/tune"

            prose = await corral(scheduler, "explain", tune)
            assert f"by application: {cluster.namespace}/train (2)" in prose
            assert "Raise the maximum of queue root.ml to 3 CPUs." in prose
            raised = QUEUES.replace("vcore: 2", "vcore: 3")
            await cluster.patch(configs, {"data": {"queues.yaml": raised}})
            await cluster.condition("tune", "PodScheduled", "False", reason="Unschedulable")

            found = json.loads(await corral(scheduler, "explain", tune, "--json"))
            assert (found["cause"], found["nodes"]["nearest"]["node"]) == ("nodes", "small")
            assert "Add a toleration: 1 node has untolerated taint gpu=yes" in found["remedies"][1]
            tolerations = [*created["spec"]["tolerations"], {"key": "gpu", "operator": "Exists"}]
            await cluster.patch("tune", {"spec": {"tolerations": tolerations}})
            assert await cluster.node_of("tune") == "big"

            await cluster.create(pod("lost", app="lost", queue="root.nowhere"))
            await cluster.phase("lost", "Failed")
            prose = await corral(scheduler, "explain", f"{cluster.namespace}/lost")
            assert "queue root.nowhere does not exist" in " ".join(prose.split())
