"""Small builders of the objects of `resource.k8s.io`, and of HAMi's nodes."""

import json

from tests.support import manifests
from tests.support.manifests import manifest

API = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
BY_CLASS = "deviceclass.resource.kubernetes.io/"
REGISTER = "hami.io/node-nvidia-register"
LOCK = "hami.io/mutex.lock"


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name="gpu", *expressions, **spec):
    return manifest(API, "DeviceClass", name, spec={"selectors": selectors(*expressions), **spec})


def device(name, *, attributes=None, capacity=None, **fields):
    """An attribute's type follows from its value. A capacity is a quantity, or is spelt out."""
    types = {bool: "bool", int: "int", str: "string"}
    return {
        "name": name,
        "attributes": {
            key: value if isinstance(value, dict) else {types[type(value)]: value}
            for key, value in (attributes or {}).items()
        },
        "capacity": {
            key: value if isinstance(value, dict) else {"value": value}
            for key, value in (capacity or {}).items()
        },
        **fields,
    }


def device_slice(node, devices, *, name=None, pool=None, slices=1, generation=1, **spec):
    """`devices` may be a number of plain ones. Without a node, give `pool` and where it reaches."""
    if isinstance(devices, int):
        devices = [device(f"gpu-{n}", attributes={"index": n}) for n in range(devices)]
    pool = pool or node
    spec = {
        "driver": DRIVER,
        "pool": {"name": pool, "generation": generation, "resourceSliceCount": slices},
        "devices": devices,
        **({"nodeName": node} if node else {}),
        **spec,
    }
    return manifest(API, "ResourceSlice", name or pool, spec=spec)


def alternative(*expressions, device_class="gpu", **fields):
    return {"deviceClassName": device_class, "selectors": selectors(*expressions), **fields}


def request(*expressions, name="gpu", **fields):
    return {"name": name, "exactly": alternative(*expressions, **fields)}


def device_claim(name, *requests, namespace=None, **devices):
    """By default it asks for one device of class `gpu`."""
    spec = {"devices": {"requests": list(requests) or [request()], **devices}}
    return manifest(API, "ResourceClaim", name, namespace=namespace, spec=spec)


def claim_template(name, *requests, namespace=None, **devices):
    spec = {"spec": device_claim(name, *requests, **devices)["spec"]}
    return manifest(API, "ResourceClaimTemplate", name, namespace=namespace, spec=spec)


def taint_rule(name, key, effect="NoSchedule", **selector):
    spec = {"deviceSelector": selector, "taint": {"key": key, "effect": effect}}
    return manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", name, spec=spec)


def uses(*claims, template=None):
    """The keywords for a pod that names these claims, or this template."""
    entries = [{"name": f"c{n}", "resourceClaimName": name} for n, name in enumerate(claims)]
    if template:
        entries.append({"name": "own", "resourceClaimTemplateName": template})
    return {"resourceClaims": entries}


def results(claim):
    allocation = claim.get("status", {}).get("allocation") or {}
    return allocation.get("devices", {}).get("results", [])


def hami_node(name, cards=2, *, memory=16000, register=None, **node):
    card = {"count": 10, "devmem": memory, "devcore": 100, "type": "NVIDIA-L4", "health": True}
    listed = [{"id": f"GPU-{n}", "index": n, **card} for n in range(cards)]
    built = manifests.node(name, resources={"nvidia.com/gpu": 10 * cards}, **node)
    built["metadata"]["annotations"] = {REGISTER: register or json.dumps(listed)}
    return built


def share(gpus=1, **amounts):
    """The resources of a container that shares GPUs, as in `share(gpumem=4000)`."""
    named = {f"nvidia.com/{name.replace('_', '-')}": amount for name, amount in amounts.items()}
    return {"nvidia.com/gpu": gpus, **named}
