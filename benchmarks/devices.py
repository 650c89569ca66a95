"""Claims on the simulated cluster: 1,000 nodes of 8 GPUs, and only the engine's time is counted.

Run `python -m benchmarks.devices [CASE...]`. The peer of each case is the same load with plain
`nvidia.com/gpu` requests, in the same run.
"""

import gc
import time
from collections.abc import Callable, Iterable

from benchmarks.harness import Cases, collect_as_in_production, run_cases
from corral.config.values import Acl, Configuration, Partition, QueueConfig
from corral.engine import events
from corral.engine.actions import Action
from corral.engine.engine import Engine
from corral.model.devices import (
    ClaimSpec,
    Device,
    DeviceClass,
    DeviceConstraint,
    DeviceId,
    DeviceRequest,
    DeviceSlice,
    PodClaim,
)
from corral.model.dialects import Membership
from corral.model.gangs import PodGroup
from corral.model.nodes import Node
from corral.model.pods import Pod, Submission
from corral.model.quantity import DEVICE_CLASS
from corral.model.resources import parse_resources
from corral.model.values import FrozenMap
from corral.sim.cluster import Behaviour, SimulatedCluster
from corral.sim.simulation import Simulation

NODES, PER_NODE = 1000, 8
DRIVER, GPU = "gpu.example.com", "nvidia.com/gpu"
EVENTS_PER_STEP = 200


class TimedEngine(Engine):
    seconds = longest = 0.0

    def apply(self, happened: Iterable[events.Event], now: float) -> None:
        listed = list(happened)
        for first in range(0, len(listed), EVENTS_PER_STEP):
            started = time.process_time()
            super().apply(listed[first : first + EVENTS_PER_STEP], now)
            self._count(started)

    def decide(self, now: float) -> list[Action]:
        started = time.process_time()
        actions = super().decide(now)
        self._count(started)
        return actions

    def _count(self, started: float) -> None:
        spent = time.process_time() - started
        self.seconds, self.longest = self.seconds + spent, max(self.longest, spent)


class Bench(Simulation):
    def __init__(self, has_claims: bool) -> None:
        super().__init__(SimulatedCluster(1_000_000.0), TimedEngine())
        self.has_claims = has_claims
        owed = parse_resources({DEVICE_CLASS + "gpu" if has_claims else GPU: "1000"})
        queues = QueueConfig(name="owner", guaranteed=owed), QueueConfig(name="guest")
        root = QueueConfig(
            name="root", is_parent=True, submit_acl=Acl(everybody=True), children=queues
        )
        self.cluster.put(
            Configuration, events.Configured(Configuration(partition=Partition(root=root)))
        )
        size = {"cpu": "64", "pods": "110", **({} if has_claims else {GPU: str(PER_NODE)})}
        for number in range(NODES):
            self.cluster.put_node(Node(name=f"n{number}", allocatable=parse_resources(size)))
            if has_claims:
                self.cluster.devices.put(_slice(f"n{number}"))
        if has_claims:
            self.cluster.devices.put(
                DeviceClass(name="gpu", selectors=(f'device.driver == "{DRIVER}"',))
            )
        self.wait(0)

    def submit(
        self, app: str, count: int, gpus: int = 1, *, queue: str = "guest", is_gang: bool = False,
        selector: str = "", same: str = "",
    ) -> list[Pod]:  # fmt: skip
        if is_gang:
            group = PodGroup(namespace="bench", name=app, min_member=count)
            self.cluster.put((PodGroup, app), events.PodGroupChanged(group))
        groups = (Membership(name=app),) if is_gang else ()
        wanted = DeviceRequest(
            name="gpu", device_class="gpu", count=gpus, selectors=(selector,) * bool(selector)
        )
        claim = ClaimSpec(((wanted,),), (DeviceConstraint(f"{DRIVER}/{same}"),) * bool(same))
        request = {"cpu": "1", "pods": "1", **({} if self.has_claims else {GPU: str(gpus)})}
        common = {
            "request": parse_resources(request),
            "submission": Submission(application=app, queue=f"root.{queue}", groups=groups),
            "device_claims": (PodClaim("gpu", None, True),) * self.has_claims,
            "created": self.cluster.now,
        }
        behaviour = Behaviour(templates=FrozenMap({"gpu": claim} if self.has_claims else {}))
        pods = (Pod(uid="", namespace="bench", name=f"{app}-{n}", **common) for n in range(count))
        return [self.cluster.create(pod, behaviour) for pod in pods]

    def wait(self, seconds: float) -> None:
        self.run(self.cluster.now + seconds)

    def fill(self) -> list[Pod]:
        pods = self.submit("old", NODES * PER_NODE)
        self.wait(1)
        return pods

    def measure(self, work: Callable[[], object], per: int) -> str:
        gc.collect()
        gc.freeze()
        self.engine.seconds = self.engine.longest = 0.0
        work()
        engine = self.engine
        return f"{1000 * engine.seconds / per:.2f} ms, longest step {1000 * engine.longest:.0f} ms"

    def bound(self, app: str) -> int:
        return sum(
            bool(it.node) for it in self.cluster.pods.values() if it.name.startswith(f"{app}-")
        )


def _slice(node: str) -> DeviceSlice:
    def device(number: int) -> Device:
        facts = {"model": "H100", "numa": number // 4, "uuid": f"{node}-{number}"}
        attributes = FrozenMap({f"{DRIVER}/{name}": value for name, value in facts.items()})
        return Device(id=DeviceId(DRIVER, node, f"gpu-{number}"), node=node, attributes=attributes)

    devices = tuple(map(device, range(PER_NODE)))
    return DeviceSlice(name=node, driver=DRIVER, pool=node, node=node, devices=devices)


def drain(bench: Bench, gpus: int = 1, **asked: str) -> str:
    bench.submit("new", count := NODES * PER_NODE // gpus, gpus, **asked)
    figures = bench.measure(lambda: bench.wait(1), count)
    assert bench.bound("new") == count
    return figures


def steady(bench: Bench, *, has_gangs: bool = False) -> str:
    running = bench.fill()
    for number in range(20):
        bench.submit(f"line{number}", 16 if has_gangs else 50, 1 + number % 4, is_gang=has_gangs)
    bench.wait(5)

    def work() -> None:
        for pod in running[::16]:
            bench.cluster.finish(pod.uid)
            bench.wait(0.1)

    return bench.measure(work, len(running[::16]))


def reclaim(bench: Bench) -> str:
    bench.fill()
    bench.submit("owner", 64, PER_NODE, queue="owner", is_gang=True)
    figures = bench.measure(lambda: bench.wait(60), 64)
    assert bench.bound("owner") == 64
    return figures


def own_selectors(bench: Bench) -> str:
    for number in range(5):
        bench.submit(
            f"new-{number}", 1, selector=f'device.attributes["{DRIVER}"].uuid == "n{number}-7"'
        )
    figures = bench.measure(lambda: bench.wait(1), 5)
    assert bench.bound("new") == 5
    return figures


def restart(bench: Bench) -> str:
    bench.fill()
    bench.attach(TimedEngine())
    return bench.measure(lambda: bench.wait(1), NODES * PER_NODE)


def beside_plain(case: Callable[[Bench], str]) -> Callable[[], str]:
    return lambda: f"{case(Bench(True))} (plain: {case(Bench(False))})"


CASES: Cases = {
    "drain": ("8,000 pods, each", beside_plain(drain)),
    "numa": (
        "4,000 pairs on one NUMA node, each",
        beside_plain(lambda it: drain(it, 2, same="numa")),
    ),
    "steady": ("A departure, with 1,000 waiting", beside_plain(steady)),
    "gangs": ("The same, with 20 gangs", beside_plain(lambda it: steady(it, has_gangs=True))),
    "reclaim": ("A gang evicts 512 pods, a member", beside_plain(reclaim)),
    "uuid": ("A new selector that reads every device", beside_plain(own_selectors)),
    "restart": ("A restart, for each running pod", beside_plain(restart)),
}


if __name__ == "__main__":
    collect_as_in_production()
    run_cases(CASES, __doc__)
