"""A simulated cluster with devices, and short ways to describe those and the claims on them."""

from msgspec.structs import replace

from corral.engine import events
from corral.model.devices import (
    Allocation,
    ClaimSpec,
    DeviceClaim,
    DeviceClass,
    DeviceId,
    DeviceRequest,
    Grant,
)
from corral.model.gangs import PodGroup
from corral.model.values import FrozenMap
from tests.engine.hardware import DRIVER, GPU_CLASS, gpus
from tests.engine.harness import Harness

GPUS = "deviceclass.resource.kubernetes.io/gpu"
MODEL_LABEL = "nvidia.com/gpu.product"


def has(name, value):
    """A selector on an attribute of the test driver."""
    return f'device.attributes["{DRIVER}"].{name} == {value!r}'


def device_class(name, kind, **fields):
    return DeviceClass(name=name, selectors=(has("kind", kind),), **fields)


def request(name="gpu", count=1, *selectors, device_class="gpu", **fields):
    return DeviceRequest(
        name=name, device_class=device_class, count=count, selectors=selectors, **fields
    )


def spec(*requests, constraints=()):
    """Each of `requests` is one request, or a list of alternatives."""
    listed = tuple(tuple(it) if isinstance(it, list) else (it,) for it in requests)
    return ClaimSpec(listed, constraints)


def described(node, **attributes):
    """A slice with one device for each value of the attributes, as in `numa=[0, 0, 1]`."""
    rows = list(zip(*attributes.values(), strict=True))
    plain = gpus(node, len(rows))
    names = [f"{DRIVER}/{name}" for name in attributes]
    devices = tuple(
        replace(device, attributes=FrozenMap(zip(names, row, strict=True)))
        for device, row in zip(plain.devices, rows, strict=True)
    )
    return replace(plain, devices=devices)


def networked(count, pool="fabric", **fields):
    plain = gpus(pool, count)
    return replace(
        plain, node="", devices=tuple(replace(it, node="", **fields) for it in plain.devices)
    )


def allocation(node, *names):
    return Allocation(tuple(Grant("gpu", DeviceId(DRIVER, node, name)) for name in names))


class Lab(Harness):
    def __init__(self, queues=None, **options):
        super().__init__(queues, **options)
        self.api = self.cluster.devices
        self.put(GPU_CLASS)

    def put(self, *items):
        for item in items:
            self.api.put(item)
        return self

    def pod(self, name, **settings):
        return super().pod(name, **{"app": name, **settings})

    def machines(self, count, devices=4, **fields):
        self.nodes(count, cpu=64)
        return self.put(*(gpus(f"n{number + 1}", devices, **fields) for number in range(count)))

    def claim(self, name, asked, **fields):
        return self.put(DeviceClaim(namespace="team", name=name, spec=asked, **fields))

    def stored(self, name):
        return self.api.get(DeviceClaim, f"team/{name}")

    def allocated(self):
        """How many claims have devices."""
        return sum(claim.allocation is not None for claim in self.api.all(DeviceClaim))

    def job(self, name, size, **settings):
        group = PodGroup(namespace="team", name=name, min_member=size)
        self.cluster.put((PodGroup, name), events.PodGroupChanged(group))
        self.pods(name, size, pod_group=name, **settings)
        return self

    def used(self, path, resource=GPUS):
        """In devices."""
        return self.view.queues[path].used.get(resource, 0) / 1000

    def explain(self, name):
        return self.view.explain(self.view.pods[self.get(name).uid], self.now)
