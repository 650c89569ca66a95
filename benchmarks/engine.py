"""The engine alone, on 5,000 nodes: no API server, no JSON and no event loop.

Run `python -m benchmarks.engine [CASE...]`. The peer is a bare Python loop over heaps with
three levels of quota, timed in the same run, so that figures from two machines can be compared.
"""

import gc
import heapq
import statistics
import time
from collections.abc import Callable, Iterable
from functools import cache

from msgspec.structs import replace

from benchmarks.harness import Cases, collect_as_in_production, run_cases
from corral.config.values import Acl, Configuration, Partition, QueueConfig
from corral.engine import events
from corral.engine.actions import BindPod, EvictPod, Write
from corral.engine.engine import Engine
from corral.model.constraints import AffinityTerm, Constraints, PodQuery, Spread
from corral.model.gangs import GangSpec, TaskGroup
from corral.model.nodes import Node
from corral.model.pods import Pod, Submission
from corral.model.resources import Resources, parse_resources
from corral.model.selectors import Selector
from corral.model.values import FrozenMap, Labels

NODES = 5000
NOW = 1_000_000.0
ALLOCATABLE = parse_resources({"cpu": "32", "memory": "256Gi", "pods": "110"})
PLENTY = parse_resources({"cpu": "1M", "memory": "1Ei"})


def request(cpu: str) -> Resources:
    return parse_resources({"cpu": cpu, "memory": "2Gi", "pods": "1"})


class Bench:
    """An engine whose writes succeed at once, with the time spent inside it."""

    def __init__(self, leaves: int = 20) -> None:
        """Leaves sit ten to a parent, all with maxima. Only the first has a guarantee."""
        self.engine = Engine()
        self.now = NOW
        self.seconds = self.deciding = 0.0
        self.writes: list[Write] = []
        self.paths = [f"root.p{n // 10}.q{n}" for n in range(leaves)]
        queues = [QueueConfig(name=f"q{n}", max_resources=PLENTY) for n in range(leaves)]
        queues[0] = QueueConfig(name="q0", max_resources=PLENTY, guaranteed=PLENTY)
        parents = tuple(
            QueueConfig(
                name=f"p{n // 10}",
                is_parent=True,
                max_resources=PLENTY,
                children=tuple(queues[n : n + 10]),
            )
            for n in range(0, leaves, 10)
        )
        open_to_all = Acl(everybody=True)
        root = QueueConfig(name="root", is_parent=True, submit_acl=open_to_all, children=parents)
        self.give([events.Configured(Configuration(partition=Partition(root=root)))])
        self.give([events.Synced()])

    def add_nodes(self) -> None:
        places = (FrozenMap({"host": f"node-{n}", "zone": f"z{n % 10}"}) for n in range(NODES))
        nodes = (Node(name=it["host"], allocatable=ALLOCATABLE, labels=it) for it in places)
        self.give(map(events.NodeChanged, nodes))

    def pods(self, app: str, leaf: int, count: int, cpu: str = "1", **asked: object) -> list[Pod]:
        submission = replace(Submission(application=app, queue=self.paths[leaf]), **asked)
        first = Pod(
            uid="",
            namespace="bench",
            name="",
            request=request(cpu),
            created=NOW - 60,
            labels=FrozenMap({"app": app}),
            submission=submission,
        )
        return [replace(first, uid=f"{app}-{n}", name=f"{app}-{n}") for n in range(count)]

    def fill(self, *, has_limits: bool = False) -> None:
        """Fill every node with 20 pods, of 1,000 applications outside the guaranteed queue."""
        pods = [pod for n in range(1000) for pod in self.pods(f"old{n}", 1 + n % 19, 100, "1600m")]
        if has_limits:
            pods = [replace(pod, limit=600 + n * 7919 % 36_000) for n, pod in enumerate(pods)]
        self.submit(replace(pod, node=f"node-{n % NODES}") for n, pod in enumerate(pods))
        self.drain()

    def give(self, happened: Iterable[events.Event]) -> None:
        happened = list(happened)
        started = time.process_time()
        self.engine.apply(happened, self.now)
        self.seconds += time.process_time() - started

    def submit(self, pods: Iterable[Pod]) -> None:
        self.give(map(events.PodChanged, pods))

    def step(self) -> None:
        started = time.process_time()
        actions = self.engine.decide(self.now)
        self.deciding += (spent := time.process_time() - started)
        self.seconds += spent
        writes = [action for action in actions if isinstance(action, Write)]
        self.writes += writes
        self.give(events.WriteFinished(write.id, events.Outcome.DONE) for write in writes)

    def drain(self, seconds: float = 0.0) -> None:
        until = self.now + seconds
        while (deadline := self.engine.deadline) is not None and deadline <= until:
            self.now = max(self.now, deadline)
            self.step()

    def reset(self) -> None:
        gc.collect()
        gc.freeze()
        self.seconds = self.deciding = 0.0
        self.writes.clear()

    def count(self, kind: type[Write]) -> int:
        return sum(isinstance(write, kind) for write in self.writes)


@cache
def over_zones(labels: Labels) -> Constraints:
    return Constraints(spread=(Spread(Selector.of(labels), "zone"),))


@cache
def one_to_a_host(labels: Labels) -> Constraints:
    peers = PodQuery(Selector.of(labels), ("bench",))
    return Constraints(anti_affinity=(AffinityTerm(peers, "host"),))


def throughput(apps: int, leaves: int, rule: Callable[[Labels], Constraints] | None = None) -> str:
    """A decision chooses a pod and its node, charges it, and orders its binding."""
    bench = Bench(leaves)
    bench.add_nodes()
    bench.drain()
    pods = [pod for n in range(apps) for pod in bench.pods(f"app{n}", n % leaves, 10_000 // apps)]
    if rule:
        pods = [replace(pod, constraints=rule(pod.labels)) for pod in pods]
    bench.reset()
    bench.submit(pods)
    started = time.process_time()
    while bench.engine._core.admission.arrivals:
        bench.engine._core.admission.work()
    intake = bench.seconds + time.process_time() - started
    bench.reset()
    bench.drain()
    assert bench.count(BindPod) == len(pods)
    return (
        f"{len(pods) / bench.deciding:,.0f} decisions/s "
        f"({len(pods) / (bench.seconds + intake):,.0f} pods/s from arrival to confirmed binding)"
    )


def gang_of(bench: Bench, app: str, size: int, cpu: str) -> list[Pod]:
    spec = GangSpec(groups=(TaskGroup(name="all", min_member=size, request=request(cpu)),))
    return bench.pods(app, 1, size, cpu, gang=spec, task_group="all")


def big_gang() -> str:
    bench = Bench()
    bench.add_nodes()
    bench.submit(bench.pods("warm", 1, 1))
    bench.drain()
    bench.reset()
    bench.submit(gang_of(bench, "gang", 1000, "4"))
    bench.drain()
    assert bench.count(BindPod) == 1000
    return f"{bench.seconds * 1000:.0f} ms from arrival to the last binding"


def one_preemption() -> str:
    bench = Bench()
    bench.add_nodes()
    bench.fill()
    bench.reset()
    times = []
    for number in range(50):
        bench.submit(bench.pods(f"new{number}", 0, 1, "6400m"))
        bench.seconds = 0.0
        bench.drain()
        times.append(bench.seconds * 1000)
    victims = sum(isinstance(each, EvictPod) and not each.dry_run for each in bench.writes)
    assert victims == 50 * 4
    return f"{statistics.median(times):.1f} ms a decision (median of 50; worst {max(times):.1f})"


def forecasts() -> str:
    bench = Bench()
    bench.add_nodes()
    bench.fill(has_limits=True)
    gangs = [gang_of(bench, f"gang{n}", 64, "16") for n in range(300)]
    bench.submit(replace(pod, limit=3600) for gang in gangs for pod in gang)
    bench.drain(5)
    bench.reset()
    view, figures = bench.engine.view, []
    for place in (1, 10, 50, 300):
        bench.step()  # Or it would share the work of the one before.
        started = time.process_time()
        found = view.forecast(view.pods[gangs[place - 1][0].uid])
        assert found is not None
        spent = (time.process_time() - started) * 1000
        figures.append(f"{spent:.0f} ms for gang {place} ({found.certainty})")
    return ", ".join(figures)


def at_rest(backlog: Callable[[Bench], list[Pod]]) -> str:
    bench = Bench()
    bench.add_nodes()
    bench.fill()
    bench.submit(backlog(bench))
    bench.drain(60)
    assert not bench.count(BindPod)
    bench.reset()
    bench.drain(600)
    return f"{bench.seconds * 1000:.1f} ms of work in ten minutes"


def waiting_gangs(bench: Bench) -> list[Pod]:
    return [pod for n in range(1000) for pod in gang_of(bench, f"gang{n}", 10, "4")]


def hopeless_preemptors(bench: Bench) -> list[Pod]:
    pods = [pod for n in range(100) for pod in bench.pods(f"meek{n}", 0, 100, f"{2000 + n}m")]
    return [replace(pod, priority=-1) for pod in pods]


def bare_loop() -> str:
    nodes = [(0, n) for n in range(NODES)]
    queues = [(0, n) for n in range(20)]
    usage = [[0, 0, 0] for _ in range(23)]
    started = time.process_time()
    for _ in range(10_000):
        share, leaf = queues[0]
        path = (usage[leaf], usage[20 + leaf // 10], usage[22])
        if all(used + 1 <= 10**9 for level in path for used in level):
            for level in path:
                level[:] = [used + 1 for used in level]
            heapq.heapreplace(nodes, (nodes[0][0] + 1, nodes[0][1]))
            heapq.heapreplace(queues, (share + 1, leaf))
    return f"{10_000 / (time.process_time() - started):,.0f} decisions/s"


CASES: Cases = {
    "peer": ("A bare loop over heaps", bare_loop),
    "many": ("100 applications of 100 pods", lambda: throughput(100, 20)),
    "spread": ("The same, spread over zones", lambda: throughput(100, 20, over_zones)),
    "anti": ("The same, one to a host", lambda: throughput(100, 20, one_to_a_host)),
    "few": ("2 applications of 5,000 pods", lambda: throughput(2, 20)),
    "wide": ("10,000 applications in 1,000 queues", lambda: throughput(10_000, 1000)),
    "gang": ("A gang of 1,000", big_gang),
    "preempt": ("Preemption among 100,000 pods", one_preemption),
    "forecast": ("Forecasts among 100,000 limits", forecasts),
    "idle-gangs": ("1,000 waiting gangs", lambda: at_rest(waiting_gangs)),
    "idle-preemptors": ("10,000 pods that cannot preempt", lambda: at_rest(hopeless_preemptors)),
}


if __name__ == "__main__":
    collect_as_in_production()
    run_cases(CASES, __doc__)
