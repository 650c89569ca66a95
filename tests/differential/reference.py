"""kube-scheduler's verdicts.

It offers the nodes that pass all its filters to an extender, which notes them and rejects them
all. So nothing is bound, and every pod is judged on the same cluster. A pod that fits nowhere
never reaches the extender, so silence is no verdict: each pod must also get a condition, whose
message counts the nodes that the extender rejected.

Each cluster gets a new kube-scheduler, which fills its caches before it judges a pod.
"""

import json
import re
from typing import NamedTuple

from aiohttp import web

from corral.sandbox.control_plane import DEVICE_GATES
from corral.sandbox.processes import open_process_group
from corral.web.address import Address
from corral.web.server import open_server
from tests.differential.scenario import SCHEDULER

_OFFERED = "were offered"
_GIVING_UP = re.compile("is currently being updated|a claim constraint would not be satisfied")


class Verdict(NamedTuple):
    nodes: frozenset[str] | None
    """None if it gave up on every node because one could not serve `All`. Corral goes on."""
    message: str


async def ask_kube_scheduler(cluster, scenario):
    """Return a `Verdict` for each waiting pod, by name."""
    offers = {}

    async def note(request):
        body = await request.json()
        offers.setdefault(body["Pod"]["metadata"]["name"], set()).add(frozenset(body["NodeNames"]))
        refusals = dict.fromkeys(body["NodeNames"], _OFFERED)
        return web.json_response({"NodeNames": [], "FailedAndUnresolvableNodes": refusals})

    loopback = Address.parse("127.0.0.1:0")
    async with open_server(loopback, [web.post("/filter", note)]) as address:
        with open_process_group() as group:
            config = group.directory / "config.json"
            config.write_text(json.dumps(_config(cluster.kubeconfig, address)))
            program = cluster.control_plane.kube_scheduler
            command = [program, f"--config={config}", "--secure-port=0"]
            command += [f"--feature-gates={DEVICE_GATES}"] * cluster.control_plane.has_device_gates
            conditions = await _conditions(
                cluster, scenario.waiting, group.start("kube-scheduler", command, {})
            )

    verdicts = {}
    for name, condition in conditions.items():
        nodes, *later = offers.get(name, [frozenset()])
        message = condition["message"]
        assert not later, f"kube-scheduler changed its mind about {name}"
        if condition["reason"] == "SchedulerError" and _GIVING_UP.search(message):
            verdicts[name] = Verdict(None, message)
            continue
        assert "CEL runtime error" in message or condition["reason"] == "Unschedulable", (
            f"{name} was not judged: {message}"
        )
        counted = re.search(rf"(\d+) {_OFFERED}", message)
        assert len(nodes) == (int(counted[1]) if counted else 0), f"{name}: {message}"
        verdicts[name] = Verdict(nodes, message)
    return verdicts


async def _conditions(cluster, names, process):
    conditions = {}
    params = {"watch": "true", "fieldSelector": "spec.nodeName=", "resourceVersion": "0"}
    try:
        async with cluster.client.stream("/api/v1/pods", params=params, timeout=90) as batches:
            async for lines in batches:
                for line in lines:
                    pod = json.loads(line)["object"]
                    for condition in pod["status"].get("conditions", ()):
                        conditions[pod["metadata"]["name"]] = condition
                if conditions.keys() == names.keys():
                    return conditions
    finally:
        process.check()
    raise process.failure(f"did not judge {names.keys() - conditions.keys()}")


def _config(kubeconfig, extender):
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "profiles": [
            {"schedulerName": SCHEDULER, "plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}
        ],
        "extenders": [
            {
                "urlPrefix": f"http://{extender}",
                "filterVerb": "filter",
                "nodeCacheCapable": True,
                "httpTimeout": "60s",
            }
        ],
    }
