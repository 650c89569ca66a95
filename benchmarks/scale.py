"""The engine and its recorder at Kubernetes' ceiling of 5,000 nodes and 150,000 pods.

Run `python -m benchmarks.scale [CASE...]`. Times are of the CPU, on a virtual clock. Each case
runs in a process of its own, so that its memory is its own.
"""

import random
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil
from msgspec.structs import replace

from benchmarks.harness import Cases, collect_as_in_production, run_cases
from corral.config.values import Acl, Configuration, Partition, QueueConfig
from corral.engine import events
from corral.engine.actions import BindPod, Write
from corral.model.nodes import Node
from corral.model.pods import Phase, Pod, Submission
from corral.model.resources import parse_resources
from corral.model.values import FrozenMap
from corral.service.loop import BATCH_SIZE
from corral.web.context import Context

NODES, RUNNING, BLOCKED = 5000, 50_000, 100_000
CHURN_SECONDS = 60
ALLOCATABLE = parse_resources({"cpu": "32", "memory": "256Gi", "pods": "110"})


class Rig:
    """Steps the engine as `corral run` does. Writes succeed, and the watch echoes bindings."""

    def __init__(self, queues: int, most: dict[int, str] | None = None) -> None:
        """`most` is the CPU maximum of some of the queues, which sit a hundred to a parent."""
        self.now = 1_000_000.0
        self.engine = Context(lambda: self.now).engine
        self.inbox: deque[events.Event] = deque()
        self.steps: list[float] = []
        self.spent = 0.0
        self.bound: dict[str, float] = {}
        """The time that had been spent when each pod's binding was ordered."""
        limits = {n: parse_resources({"cpu": cpu}) for n, cpu in (most or {}).items()}
        leaves = [QueueConfig(name=f"q{n}") for n in range(queues)]
        for n, limit in limits.items():
            leaves[n] = QueueConfig(name=f"q{n}", max_resources=limit)
        parents = tuple(
            QueueConfig(name=f"p{n // 100}", is_parent=True, children=tuple(leaves[n : n + 100]))
            for n in range(0, queues, 100)
        )
        everybody = Acl(everybody=True)
        root = QueueConfig(name="root", is_parent=True, submit_acl=everybody, children=parents)
        self.inbox.append(events.Configured(Configuration(partition=Partition(root=root))))

    def pods(self, app: str, queue: int, count: int, millicores: int) -> list[Pod]:
        first = Pod(
            uid="",
            namespace="bench",
            name="",
            request=FrozenMap({"cpu": millicores, "memory": 2**28, "pods": 1}),
            created=self.now,
            labels=FrozenMap({"app": app}),
            submission=Submission(application=app, queue=f"root.p{queue // 100}.q{queue}"),
        )
        return [replace(first, uid=f"{app}-{n}", name=f"{app}-{n}") for n in range(count)]

    def start(self, nodes: Iterable[Node], pods: Iterable[Pod]) -> None:
        self.inbox += (*map(events.NodeChanged, nodes), *map(events.PodChanged, pods))
        self.inbox.append(events.Synced())
        self.run()

    def run(self, seconds: float = 0.0) -> None:
        until = self.now + seconds
        while True:
            if not self.inbox:
                if (deadline := self.engine.deadline) is None or deadline > until:
                    break
                self.now = max(self.now, deadline)
            self._step()
        self.now = until

    def _step(self) -> None:
        batch = [self.inbox.popleft() for _ in range(min(len(self.inbox), BATCH_SIZE))]
        started = time.process_time()
        self.engine.apply(batch, self.now)
        actions = self.engine.decide(self.now)
        self.steps.append(time.process_time() - started)
        self.spent += self.steps[-1]
        for action in actions:
            if isinstance(action, Write):
                self.inbox.append(events.WriteFinished(action.id, events.Outcome.DONE))
            if isinstance(action, BindPod):
                self.bound[action.pod.uid] = self.spent
                self.inbox.append(events.PodChanged(replace(action.pod, node=action.node)))


def nodes_of(count: int) -> list[Node]:
    return [Node(name=f"node-{n}", allocatable=ALLOCATABLE) for n in range(count)]


def blocked(shapes: int) -> str:
    """Half the backlog lacks quota and half lacks room. Each node has two cores free."""
    dice, rig, nodes = random.Random(0), Rig(20, dict.fromkeys(range(10), "1")), nodes_of(NODES)
    running = [pod for n in range(500) for pod in rig.pods(f"old{n}", 10 + n % 10, 100, 3000)]
    running = [replace(pod, node=f"node-{n % NODES}") for n, pod in enumerate(running)]
    backlog = [
        replace(pod, request=FrozenMap({"cpu": 4000, "memory": 2**28 + n, "pods": 1}))
        for n in range(shapes)
        for pod in rig.pods(f"stuck{n}", n % 20, BLOCKED // shapes, 4000)
    ]
    rig.start(nodes, running + backlog)
    rig.run(60)
    assert len(running) == RUNNING
    assert not rig.bound
    launch_step, rig.steps, rig.spent = max(rig.steps), [], 0.0
    rig.run(600)
    at_rest, rig.spent = rig.spent / 600, 0.0

    planner, attempts = rig.engine._core.planner, []
    place = planner.place
    planner.place = lambda pod, fit: attempts.append(pod.spec.uid) or place(pod, fit)
    latencies, small = [], deque()
    for tick in range(10 * CHURN_SECONDS):
        updated = (replace(pod, phase=Phase.RUNNING) for pod in dice.sample(running, 10))
        rig.inbox += (
            *map(events.PodChanged, updated),
            *map(events.NodeChanged, dice.sample(nodes, 50)),
        )
        if tick % 10 == 0:
            row = dice.randrange(NODES)
            nodes[row] = replace(nodes[row], labels=FrozenMap({"revision": str(tick)}))
            rig.inbox.append(events.NodeChanged(nodes[row]))
        if len(small) > 50:
            rig.inbox.append(events.PodRemoved(small.popleft().uid))
        small += rig.pods(f"small{tick}", 19, 1, 100)
        rig.inbox.append(events.PodChanged(small[-1]))
        before = rig.spent
        rig.run(0.1)
        latencies.append(rig.bound[small[-1].uid] - before)
    retried = sum(uid.startswith("stuck") for uid in attempts)
    return (
        f"{at_rest:.2%} of a core at rest, {rig.spent / CHURN_SECONDS:.1%} under churn; "
        f"{retried:,} retries; a pod that fits waits "
        f"{1000 * statistics.quantiles(latencies, n=100)[-1]:.1f} ms at p99; longest step "
        f"{1000 * max(rig.steps):.0f} ms ({1000 * launch_step:.0f} at launch); {resident():.0f} MiB"
    )


def cost(nodes: int, pods: int, apps: int, queues: int) -> tuple[float, float]:
    """Return the seconds and MiB that it takes to read a cluster and bind all its pods."""
    before, rig = resident(), Rig(queues)
    waiting = [pod for n in range(apps) for pod in rig.pods(f"a{n}", n % queues, pods // apps, 100)]
    rig.start(nodes_of(nodes), waiting)
    assert len(rig.bound) == pods
    return rig.spent, resident() - before


def growth(**large: int) -> str:
    """Every count that is named is a tenth as large in the first run. The rest stay small."""
    fixed = {"nodes": 1500, "apps": 20, "queues": 20}
    small = {name: count // 10 for name, count in large.items()}
    (seconds, memory), (more_seconds, more_memory) = (
        isolated(cost, **(fixed | counts)) for counts in (small, large)
    )
    return (
        f"{more_seconds / seconds:.1f}x the time ({more_seconds:.1f} s), "
        f"{more_memory / memory:.1f}x the memory ({more_memory:.0f} MiB)"
    )


def resident() -> float:
    return psutil.Process().memory_info().rss / 2**20


def isolated(work: Callable[..., Any], **arguments: int) -> Any:
    with ProcessPoolExecutor(1, initializer=collect_as_in_production) as pool:
        return pool.submit(work, **arguments).result()


CASES: Cases = {
    "blocked": ("100,000 blocked pods of 1,000 shapes", lambda: isolated(blocked, shapes=1000)),
    "unique": ("100,000 blocked pods, all different", lambda: isolated(blocked, shapes=BLOCKED)),
    "nodes": ("To 5,000 nodes, 10 pods each", lambda: growth(nodes=5000, pods=50_000)),
    "pods": ("To 150,000 pods", lambda: growth(pods=150_000)),
    "apps": ("To 50,000 applications of 1 pod", lambda: growth(apps=50_000, pods=50_000)),
    "queues": (
        "To 10,000 queues, 5 pods each",
        lambda: growth(queues=10_000, apps=10_000, pods=50_000),
    ),
}


if __name__ == "__main__":
    run_cases(CASES, __doc__)
