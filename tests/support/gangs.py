"""The gangs of examples/gangs/, and their placeholders in a real cluster."""

import yaml

from tests.support.checkout import CHECKOUT
from tests.support.manifests import node
from tests.support.waiting import eventually

EXAMPLES = CHECKOUT / "examples" / "gangs"
CREATION = ("POST", "/pods$")
DELETION = ("DELETE", "/pods/tg-")


def example(name):
    """Return the objects of one file."""
    documents = yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text())
    return [item for document in documents for item in document.get("items", [document])]


def executors_of(driver):
    metadata = driver["metadata"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
    executors = example("spark-executors")
    for executor in executors:
        executor["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return executors


def nodes(*names):
    return [node(name, cpu=4, memory="32Gi") for name in names]


async def placeholders(cluster):
    return [pod for pod in await cluster.list("Pod") if pod["metadata"]["name"].startswith("tg-")]


async def await_placeholders(cluster, count, check=lambda pod: True):
    """Wait until there are exactly so many, all of which pass `check`, and return them."""
    found = []

    async def are_there():
        found[:] = await placeholders(cluster)
        return len(found) == count and all(map(check, found))

    await eventually(are_there)
    return found


def node_name(pod):
    return pod["spec"].get("nodeName")


def is_unschedulable(pod):
    return any(
        each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ())
    )


def creations(proxy):
    """Return the names of the placeholders that the API server created, in order."""
    return [it.json()["metadata"]["name"] for it in proxy.seen(*CREATION) if it.status == 201]
