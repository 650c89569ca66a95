"""The storm, with claims, shares of GPUs, quotas by class and model, and a rival scheduler.

n0 has whole devices, n1 consumable capacity, n2 HAMi's cards, n3 plain GPUs, and n4 devices with
a binding condition.
"""

import sys

import yaml
from msgspec.structs import replace

from corral.engine import events
from corral.model import hami
from corral.model.constraints import Constraints
from corral.model.devices import Allocation, DeviceClaim, DeviceClass, DeviceSlice, Grant
from corral.model.gangs import PodGroup
from corral.model.nodes import Taint
from tests.engine.hardware import asking, cards, gpus, stored_grants
from tests.engine.harness import queue
from tests.storm import storm
from tests.storm.device_oracle import (
    CLASS,
    EXTENDED,
    MAXIMA,
    MODELS,
    SIZE,
    DeviceRest,
    DeviceWitness,
    check_running,
    holdings,
    passed_maxima,
)
from tests.storm.storm import Storm
from tests.support.seeds import main

POOLS = [
    gpus("n0", 4),
    gpus("n1", 2, memory=SIZE),
    cards("n2", 2, memory=SIZE),
    gpus("n4", 2, conditions=("Attached",), failure_conditions=("Lost",)),
]
ADVERTISED = {"n2": 20, "n3": 2}


class DeviceStorm(Storm):
    rest, witness = DeviceRest, DeviceWitness

    def __init__(self, seed):
        self._packs_gpus = seed % 2 == 0
        self._has_lost_models = False
        super().__init__(seed)
        self.api = self.cluster.devices
        for item in (DeviceClass(name="gpu", extended_resource=EXTENDED), *POOLS):
            self.api.put(item)
        for name in MODELS:
            self.node(name, cpu=10, labels={"zone": self._dice.choice("ab")})
        self.restart()

    def configure(self, queues=None, **options):
        """The queues for devices are the same in every configuration."""
        if queues:
            soon = {"preemption.delay": "1s"}
            lab = queue("lab", max=MAXIMA["root.gpu.lab"], guaranteed={CLASS: 2}, properties=soon)
            prod = queue("prod", guaranteed={"gpu.corral.io/A": 2}, properties=soon)
            document = yaml.safe_load(queues)
            root = document["partitions"][0]["queues"][0]
            root["queues"].append(queue("gpu", lab, prod, max=MAXIMA["root.gpu"]))
            queues = yaml.safe_dump(document)
        more = {"packs_gpus": self._packs_gpus, "gpu_resources": (hami.GPU, CLASS)}
        super().configure(queues, **more, **options)

    def node(self, name, *, labels, **settings):
        labels = labels | {"nvidia.com/gpu.product": MODELS[name]}
        super().node(name, labels=labels, gpu=ADVERTISED.get(name, 0), **settings)

    def _with_devices(self, rng):
        share = hami.share("main", 1, percent=rng.choice([25, 50, 70]))
        ask = rng.choice(
            [
                *[{"claims": [asking(rng.choice([1, 1, 2]))]}] * 3,
                {"claims": [asking(memory=rng.choice([25, 50, 70]))]},
                {"resources": {EXTENDED: rng.choice([1, 2])}},
                {"gpu": 1},
                {"gpu": 1, "constraints": Constraints(gpu_shares=(share,))},
            ]
        )
        path = rng.choice(["root.gpu.lab", "root.gpu.prod", "root.a"])
        return self._submission(rng) | ask | {"queue": path}

    def do_submit_with_devices(self, rng):
        name, controlled = f"train{next(self._names)}", rng.random() < 0.5
        self.pods(name, rng.randint(1, 3), controlled=controlled, **self._with_devices(rng))

    do_submit_with_more_devices = do_submit_with_yet_more_devices = do_submit_with_devices

    def do_submit_gang_with_devices(self, rng):
        name, size = f"ring{next(self._names)}", rng.randint(2, 4)
        group = PodGroup(namespace="team", name=name, min_member=size, timeout=20)
        self.cluster.put(group, events.PodGroupChanged(group))
        self.pods(name, size, pod_group=name, **self._with_devices(rng))

    do_submit_another_gang_with_devices = do_submit_gang_with_devices

    def do_share_claim(self, rng):
        name = f"shared{next(self._names)}"
        self.api.put(DeviceClaim(namespace="team", name=name, spec=asking(rng.randint(1, 2))))
        settings = self._submission(rng) | {"queue": "root.gpu.lab"}
        self.pods(name, rng.randint(2, 3), claims=[name], **settings)

    def do_delete_claim(self, rng):
        if rng.random() < 0.3 and (claim := self._pick(rng, self.api.all(DeviceClaim))):
            self.api.delete_claim(claim.key)

    def do_allocate_as_rival(self, rng):
        """Another scheduler takes a device that is free, for all that the stored claims say."""
        taken = {grant.device for grant in stored_grants(self.cluster)}
        if device := self._pick(rng, [it.id for it in POOLS[0].devices if it.id not in taken]):
            self.allow_overcommitted_devices |= not self._is_quiet()
            allocation = Allocation((Grant("gpu", device),))
            name = f"rival{next(self._names)}"
            self.api.put(
                DeviceClaim(namespace="other", name=name, spec=asking(), allocation=allocation)
            )
            self._catch_up()

    def do_republish(self, rng):
        """A driver restarts, or taints a device."""
        pool = rng.choice([POOLS[0], POOLS[1], POOLS[3]])
        first = replace(pool.devices[0], taints=(Taint("hot"),) * (rng.random() < 0.5))
        if rng.random() < 0.5:
            self.api.remove(DeviceSlice, pool.name)
            self._catch_up()
        self.api.put(replace(pool, devices=(first, *pool.devices[1:])))

    def do_slow_controllers(self, rng):
        self.api.delay, self.api.attach_delay = (rng.choice([0, 0, 2, 20]) for _ in range(2))
        self.api.lock_time = rng.choice([0, 1])
        self.api.broken = {str(POOLS[3].devices[0].id)} if rng.random() < 0.3 else set()

    def do_stall_watches(self, rng):
        super().do_stall_watches(rng)
        self.watches.stalled |= {
            kind for kind in ("DeviceClaim", "DeviceSlice") if rng.random() < 0.4
        }

    def do_restart(self, rng):
        """No scheduler can know of a write that its predecessor left on the way."""
        self.allow_overcommitted_devices |= bool(self._strays)
        super().do_restart(rng)

    def step(self):
        super().step()
        if not self.allow_kubelet_failures:
            check_running(self.cluster)
            held = list(holdings(self.cluster))
            # A pod on a node that is gone counts under no model, until the node comes back.
            self._has_lost_models |= any(pod.node not in self.cluster.nodes for pod, _ in held)
            assert self._has_lost_models or not (passed := passed_maxima(held)), passed

    def calm_down(self):
        self.api.broken.clear()
        self.api.delay = 0
        super().calm_down()


def play(seed):
    return storm.play(seed, DeviceStorm)


if __name__ == "__main__":
    sys.exit(main("storm.devices", play))
