"""Devices for the simulated cluster, and a count of their use that owes nothing to the engine."""

from collections import Counter

from corral.model import hami
from corral.model.devices import (
    Capacity,
    ClaimSpec,
    Device,
    DeviceClaim,
    DeviceClass,
    DeviceId,
    DeviceRequest,
    DeviceSlice,
)
from corral.model.values import FrozenMap

DRIVER = "gpu.example.com"
GPU_CLASS = DeviceClass(name="gpu")
"""Has no selector, so it matches every device."""


def gpus(node, count, *, memory=None, **fields):
    """A node's slice of `gpu-0` and so on, which are shareable if they have `memory`."""
    if memory:
        fields |= {"capacity": FrozenMap(memory=Capacity(memory)), "is_shareable": True}
    ids = (DeviceId(DRIVER, node, f"gpu-{number}") for number in range(count))
    devices = tuple(Device(id=each, node=node, **fields) for each in ids)
    return DeviceSlice(name=f"{node}-gpus", driver=DRIVER, pool=node, node=node, devices=devices)


def cards(node, count, *, memory=16000, sharers=10):
    """What HAMi's annotation on a node describes: `card-0` and so on."""
    sizes = {hami.MEMORY: memory, hami.CORES: 100, hami.SHARERS: sharers}
    capacity = FrozenMap({name: Capacity(size) for name, size in sizes.items()})
    ids = (DeviceId(hami.DRIVER, node, f"card-{number}") for number in range(count))
    devices = tuple(Device(id=i, node=node, capacity=capacity, is_shareable=True) for i in ids)
    return DeviceSlice(name=f" {node}", driver=hami.DRIVER, pool=node, node=node, devices=devices)


def asking(count=1, *, memory=None, device_class="gpu", **fields):
    """What a claim with one request asks for."""
    if memory:
        fields["capacity"] = FrozenMap(memory=memory)
    request = DeviceRequest(name="gpu", device_class=device_class, count=count, **fields)
    return ClaimSpec(((request,),))


def stored_grants(cluster):
    claims = cluster.devices.all(DeviceClaim)
    grants = [grant for claim in claims if claim.allocation for grant in claim.allocation.grants]
    grants += [card for pod in cluster.pods.values() if not pod.ended for card in pod.cards]
    return [grant for grant in grants if not grant.admin_access]


def overcommitted(cluster):
    """List each device, capacity and counter of which the cluster has given out too much."""
    devices, supply, demand = {}, {}, Counter()
    for each in sorted(cluster.devices.all(DeviceSlice), key=lambda each: each.generation):
        devices |= {device.id: device for device in each.devices}
        supply |= {(each.driver, each.pool, *key): size for key, size in each.counters.items()}
    grants = stored_grants(cluster)
    users = Counter(grant.device for grant in grants)
    problems = []
    for grant in grants:
        if grant.consumed is None and users[grant.device] > 1:
            problems.append(f"{grant.device} is given whole, and has {users[grant.device]} users")
        demand.update({(*grant.device, name): n for name, n in (grant.consumed or {}).items()})
    for device in (devices[each] for each in users if each in devices):
        supply |= {(*device.id, name): size.value for name, size in device.capacity.items()}
        demand.update({(*device.id[:2], *key): n for key, n in device.counters.items()})
    return problems + [
        f"{'/'.join(key)}: {amount} of {supply[key]}"
        for key, amount in demand.items()
        if amount > supply.get(key, amount)
    ]
