"""Many gangs, small and large, compete for pools and maxima. Every one of them gets its turn."""

import os
import random

import pytest

from corral.engine.plan import search
from corral.engine.step import dispatcher
from corral.model.constraints import Constraints, Spread
from corral.model.selectors import Selector
from tests.engine.gangs.rig import DIALECTS, Rig, cores
from tests.engine.harness import queue, selecting, term, tree

POOL, CORES = 4, 8
PATIENT = 10**6


def add_gang(sim, rng, name):
    """It fits on an empty cluster. Return its size."""
    size, cpu, job = rng.choice([2, 3, 4, 8, 13, 16, 30]), rng.choice([1, 2, 8]), {"job": name}
    cpu = cpu if size * cpu <= POOL * CORES else 1
    choices = [
        Constraints(),
        selecting(zone=rng.choice("xy")),
        Constraints(affinity=(term("zone", **job),)),
        Constraints(spread=(Spread(Selector.of(job), "zone"),)),
        *[Constraints(anti_affinity=(term(**job),))] * (size <= 2 * POOL),
    ]
    duration = rng.uniform(20, 300)
    sim.gang(
        name, size, rng.choice(DIALECTS), timeout=PATIENT, cpu=cpu, labels=job,
        constraints=rng.choice(choices), queue=f"root.{rng.choice('abc')}",
        priority=rng.choice([0, 0, 0, 3]), duration=duration, controlled=True,
        limit=rng.choice([None, duration * 2]), expected_runtime=rng.choice([None, 100]),
    )  # fmt: skip
    return size


def play(seed):
    rng = random.Random(seed)
    guarantee = rng.choice([None, cores(32)])
    queues = queue("a", max=cores(32)), queue("b", guaranteed=guarantee), queue("c")
    sim = Rig(tree(*queues, queue("small"), preemption={"enabled": rng.random() < 0.5}))
    for number in range(2 * POOL):
        sim.node(f"n{number}", cpu=CORES, labels={"zone": "xy"[number // POOL]})
    sizes = {}
    for number in range(20):
        sizes[f"g{number}"] = add_gang(sim, rng, f"g{number}")
        sim.pods(f"small{number}", rng.randint(0, 4), queue="root.small", duration=60)
        sim.wait(rng.choice([0, 0, 5, 60])).maybe_restart(rng.random() < 0.05)
    while sim.live():
        assert sim.settle().placed(), f"the cluster idles while {sim.live()[0]} waits"
        sim.wait(30)
    for name, size in sizes.items():
        starts = [sim.bound_at[f"{name}-{number}"] for number in range(size)]
        assert max(starts) == min(starts), f"{name} starts in part"


@pytest.mark.parametrize("seed", range(int(os.environ.get("CORRAL_CROWDS", "4"))))
def test_every_gang_starts_whole_and_the_cluster_never_idles(seed, monkeypatch):
    if seed % 2:  # Large gangs' searches pause, and others are served before they go on.
        monkeypatch.setattr(search, "EFFORT_PER_STEP", 8)
        monkeypatch.setattr(dispatcher, "EFFORT_IN_TURN", 4)
        monkeypatch.setattr(dispatcher, "LONG_SEARCH", 4)
    play(seed)
