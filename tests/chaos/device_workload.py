"""The users of devices. Their nodes have no cores, so they and the others never compete."""

import json

from tests.chaos.history import CARD_MEMORY, DEVICES, LANES, YUNIKORN
from tests.support.device_manifests import (
    BY_CLASS,
    claim_template,
    device,
    device_claim,
    device_class,
    device_slice,
    hami_node,
    request,
    share,
    uses,
)
from tests.support.manifests import node

QUEUE = "root.devices"
NODES = ["d0", "d1"]
HAMI_NODE = "h0"
GPUS = 3
EXTENDED = "example.com/gpu"


async def furnish(cluster):
    def lanes(count):
        return request(device_class="nic", capacity={"requests": {"lanes": str(count)}})

    nic = device("nic", capacity={"lanes": str(LANES)}, allowMultipleAllocations=True)
    devices = [*(device(f"gpu-{number}") for number in range(GPUS)), nic]
    await cluster.create_all(
        [
            device_class("gpu", "!device.allowMultipleAllocations", extendedResourceName=EXTENDED),
            device_class("nic", "device.allowMultipleAllocations"),
            *(node(name, cpu=0) for name in NODES),
            *(device_slice(name, devices) for name in NODES),
            hami_node(HAMI_NODE, memory=CARD_MEMORY, cpu=0),
            *(claim_template(f"gpus-{count}", request(count=count)) for count in (1, 2)),
            *(claim_template(f"lanes-{count}", lanes(count)) for count in (1, 3)),
            claim_template("everything", request(count=GPUS), lanes(LANES) | {"name": "nic"}),
            device_claim("shared"),
        ]
    )


def options(devices, *, annotations=None, **others):
    """The keywords for a pod that must be bound with so many devices."""
    notes = {DEVICES: str(devices), **(annotations or {})}
    return {"cpu": None, "memory": "1Mi", "annotations": notes, **others}


def some_pod(chance):
    return chance.choice(
        [
            options(1, **uses(template="gpus-1")),
            options(2, **uses(template="gpus-2")),
            options(1, **uses(template="lanes-1")),
            options(1, **uses(template="lanes-3")),
            options(1, **uses("shared")),
            options(1, resources={EXTENDED: 1}),
            options(0, resources=share(gpumem=chance.choice([3000, 5000, 9000]))),
        ]
    )


def gang_member(size):
    needs = {"memory": "1Mi", f"{BY_CLASS}gpu": "1"}
    groups = json.dumps([{"name": "workers", "minMember": size, "minResource": needs}])
    notes = {f"{YUNIKORN}task-group-name": "workers", f"{YUNIKORN}task-groups": groups}
    return options(1, annotations=notes, **uses(template="gpus-1"))


def everything():
    """Pods that together need every device."""
    for name in NODES:
        here = {"kubernetes.io/hostname": name}
        yield options(GPUS + 1, nodeSelector=here, **uses(template="everything"))
    yield options(0, resources=share(2, gpumem=CARD_MEMORY))
