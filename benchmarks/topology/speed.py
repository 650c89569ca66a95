"""What it costs to plan one very large gang, and to keep many blocked ones waiting."""

import gc
import random
import time

from benchmarks.topology.subject import ORIGIN, Subject
from benchmarks.topology.workload import GPUS, Job
from corral.engine.actions import BindPod

NODES = 5000
LEVELS = {"spine": 2500, "block": 500, "rack": 20}
DEPARTURES = 600
_WARM_UP = 60


def _at_rest(subject: Subject, until: float) -> None:
    subject.run(ORIGIN + until)
    subject.cpu = subject.longest_step = 0.0
    gc.collect()
    gc.freeze()


def plan_large_gang(required: str, preferred: str, *, has_levels: bool = True) -> str:
    times = sorted(_plan(required, preferred, has_levels, seed) for seed in range(3))
    return "{1:.0f} ms, the median of three, from {0:.0f} to {2:.0f}".format(*times)


def _plan(required: str, preferred: str, has_levels: bool, seed: int) -> float:
    """Half of the nodes are taken, at random. Return the ms from the pods' arrival to a binding."""
    gc.unfreeze()
    subject, chance = Subject(NODES, LEVELS if has_levels else {}, {}), random.Random(seed)
    for node in chance.sample(range(NODES), NODES // 2):
        subject.submit(Job(f"old{node}", 0, 0, 0, 1, GPUS), node)
    _at_rest(subject, 1)
    subject.submit(Job("gang", 0, 0, 0, 1000, GPUS, required, preferred))
    cluster, engine = subject.cluster, subject.engine
    began = time.process_time()
    engine.apply(cluster.watch, cluster.now)
    actions = []
    while not any(isinstance(action, BindPod) for action in actions):
        if engine.deadline is None or engine.deadline > cluster.now + 1:
            raise SystemExit("the large gang did not start")
        cluster.now = max(engine.deadline, cluster.now)
        actions = engine.decide(cluster.now)
    return 1000 * (time.process_time() - began)


def keep_blocked(gangs: int) -> str:
    """Each block keeps a pod for ever in 80% of its nodes, and the gangs need more than the rest.

    Whole nodes come free, so every departure adds room that a gang could use.
    """
    subject = Subject(NODES, LEVELS, {}, reports_waits=True)
    chance = random.Random(1)
    for node in range(NODES):
        if node % 5:
            subject.submit(Job(f"old{node}", 0, 0, 0, 1, GPUS), node)
    busy = chance.sample(range(0, NODES, 5), DEPARTURES)
    for number, node in enumerate(busy):
        subject.submit(Job(f"old{node}", 0, _WARM_UP + 1 + number, 0, 1, GPUS), node)
    for number in range(gangs):
        level, least = ("rack", 5) if number % 2 else ("block", 101)
        subject.submit(Job(f"gang{number}", 0, 0, 0, least + number % 15, GPUS, level))
    _at_rest(subject, _WARM_UP)
    subject.run(ORIGIN + _WARM_UP + DEPARTURES)
    if subject.starts:
        return f"{len(subject.starts)} gangs started, though no domain has room"
    each, longest = 1000 * subject.cpu / DEPARTURES, 1000 * subject.longest_step
    return f"{each:.2f} ms a departure, and {longest:.0f} ms at most"
