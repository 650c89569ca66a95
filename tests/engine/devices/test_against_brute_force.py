"""Random clusters and claims. At rest no limit is broken, and no waiting pod could have started.

The oracle tries every set of devices, from what the simulated cluster has stored.
"""

import os
import random
from collections import Counter
from itertools import combinations, product

import pytest
from msgspec.structs import replace

from corral.engine.actions import AllocateClaim, BindPod, ReleaseClaim
from corral.engine.events import Outcome
from corral.model.devices import Capacity, DeviceClaim, DeviceConstraint, DeviceSlice
from corral.model.values import FrozenMap
from tests.engine.devices.rig import (
    GPUS,
    MODEL_LABEL,
    Lab,
    described,
    has,
    networked,
    request,
    spec,
)
from tests.engine.hardware import DRIVER, stored_grants
from tests.engine.harness import queue, tree

SEEDS = range(int(os.environ.get("DEVICE_SEEDS", 25)))
KINDS = {has("kind", kind): kind for kind in "ab"}
NUMA, MEMORY, H100 = f"{DRIVER}/numa", 80, "gpu.corral.io/H100"
CORES = 6


def random_slice(dice, node):
    size = dice.randint(1, 4)
    plain = described(node, kind=dice.choices("ab", k=size), numa=dice.choices((0, 1), k=size))
    shared = {"is_shareable": True, "capacity": FrozenMap(memory=Capacity(MEMORY))}
    devices = (replace(it, **shared) if dice.random() < 0.3 else it for it in plain.devices)
    return replace(plain, devices=tuple(devices))


def random_request(dice, name):
    capacity = FrozenMap(memory=dice.choice((20, 40))) if dice.random() < 0.25 else FrozenMap()
    selectors = dice.sample(sorted(KINDS), dice.random() < 0.4)
    return request(name, dice.choice((1, 1, 1, 2, 3)), *selectors, capacity=capacity)


def random_claim(dice):
    requests = [
        [random_request(dice, f"r{n}/{it}") for it in "xy"]
        if dice.random() < 0.2
        else random_request(dice, f"r{n}")
        for n in range(dice.choice((1, 1, 1, 2)))
    ]
    return spec(*requests, constraints=(DeviceConstraint(NUMA),) * (dice.random() < 0.2))


class Oracle:
    def __init__(self, sim, most):
        self.sim, self.most = sim, most
        self.devices = [it for each in sim.api.all(DeviceSlice) for it in each.devices]
        self.taken = Counter()
        for grant in stored_grants(sim.cluster):
            self.taken[grant.device] += (grant.consumed or {"memory": MEMORY})["memory"]

    def claim(self, pod):
        return self.sim.stored(pod.device_claims[0].claim)

    def bill(self, node, memory):
        amount = 1000 * memory // MEMORY
        is_h100 = self.sim.cluster.nodes[node].labels[MODEL_LABEL] == "H100"
        return Counter({GPUS: amount, H100: amount * is_h100})

    def used(self):
        used = Counter()
        for pod in self.sim.live():
            if pod.node and pod.submission.queue == "root.team":
                for grant in self.claim(pod).allocation.grants:
                    used += self.bill(pod.node, (grant.consumed or {"memory": MEMORY})["memory"])
        return used

    def options(self, wanted, node):
        kinds = {KINDS[it] for it in wanted.selectors}
        devices = [
            (it, wanted.capacity.get("memory", MEMORY))
            for it in self.devices
            if it.node in ("", node)
            and kinds <= {it.attributes[f"{DRIVER}/kind"]}
            and (it.is_shareable or not wanted.capacity)
        ]
        return combinations(devices, wanted.count)

    def solutions(self, claim, node):
        """Yield, for each choice of alternatives, the memory of each way to serve it."""
        for wanted in product(*claim.spec.requests):
            ways = set()
            for picks in product(*(self.options(it, node) for it in wanted)):
                chosen, taken = [it for pick in picks for it in pick], self.taken.copy()
                for device, memory in chosen:
                    taken[device.id] += memory
                agree = len({device.attributes[NUMA] for device, _ in chosen}) == 1
                if max(taken.values()) <= MEMORY and (agree or not claim.spec.constraints):
                    ways.add(sum(memory for _, memory in chosen))
            yield from ways

    def could_start(self, pod):
        for node in self.sim.cluster.nodes:
            cores = sum(it.request["cpu"] for it in self.sim.live() if it.node == node)
            if cores + pod.request["cpu"] <= 1000 * CORES:
                for memory in self.solutions(self.claim(pod), node):
                    after = self.used() + self.bill(node, memory)
                    is_free = pod.submission.queue != "root.team"
                    if is_free or all(after[it] <= 1000 * most for it, most in self.most.items()):
                        return node
        return None


def live(seed, *, holds):
    """Yield the oracle each time that the cluster has come to rest."""
    dice = random.Random(seed)
    most = {name: dice.randint(1, 5) for name in (GPUS, H100) if dice.random() < 0.6}
    owed = {dice.choice((GPUS, H100)): 3} if holds else {}
    queues = tree(queue("team", max=most), queue("other", guaranteed=owed))
    sim = Lab(queues, reservations=holds, gpu_resources=(GPUS,))
    for node in ("n1", "n2", "n3"):
        sim.node(node, cpu=CORES, labels={MODEL_LABEL: dice.choice(("H100", "L4"))})
        sim.put(random_slice(dice, node))
    if dice.random() < 0.3:
        sim.put(networked(2, attributes=FrozenMap({f"{DRIVER}/kind": "a", NUMA: 0})))
    sim.api.delay = dice.choice((0, 1))

    def falter(write):
        if isinstance(write, AllocateClaim | BindPod | ReleaseClaim) and dice.random() < 0.2:
            if dice.random() < 0.3:
                return Outcome.REFUSED
            sim.cluster.perform(write)
            return Outcome.UNKNOWN
        return None

    for round_ in range(10):
        sim.intercept = falter
        for number in range(dice.randint(0, 4)):
            settings = {
                "claims": [random_claim(dice)],
                "cpu": dice.randint(1, 2),
                "queue": dice.choice(("root.team", "root.other")),
                "grace": dice.choice((0, 3)),
                "priority": dice.choice((0, 0, 1)),
            }
            if holds and dice.random() < 0.3:
                sim.job(f"g{round_}{number}", 2, limit=dice.choice((None, 9000)), **settings)
            else:
                sim.pod(f"p{round_}{number}", **settings)
        for pod in sim.wait(dice.choice((0, 0.05, 2))).live():
            if dice.random() < 0.2:
                (sim.finish if pod.node else sim.delete)(pod.name)
        if dice.random() < 0.2:
            sim.wait(dice.choice((0, 31))).restart()
        sim.intercept = lambda write: None
        yield Oracle(sim.wait(400), most)


def check_limits(oracle):
    sim, used = oracle.sim, oracle.used()
    assert all(used[name] <= 1000 * most for name, most in oracle.most.items())
    assert {name: sim.used("root.team", name) for name in used} == {
        name: amount / 1000 for name, amount in used.items()
    }
    running = {pod.uid for pod in sim.live() if pod.node}
    assert {it.owner for it in sim.api.all(DeviceClaim) if it.allocation} == running


@pytest.mark.parametrize("seed", SEEDS)
def test_no_device_is_left_idle_that_a_pod_could_use(seed):
    for oracle in live(seed, holds=False):
        check_limits(oracle)
        idle = {it.name: oracle.could_start(it) for it in oracle.sim.live() if not it.node}
        assert not any(idle.values()), idle


@pytest.mark.parametrize("seed", SEEDS)
def test_gangs_holds_and_preemption_keep_every_limit_and_leave_nobody_behind(seed):
    for oracle in live(seed, holds=True):
        check_limits(oracle)
    sim = oracle.sim
    while sim.placed():
        sim.finish(*sim.placed())
        sim.wait(2000)
    lone = [pod for pod in sim.live() if not pod.submission.groups]
    assert not any(map(Oracle(sim, oracle.most).could_start, lone))
