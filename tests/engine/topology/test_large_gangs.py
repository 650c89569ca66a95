"""Gangs too large for the search to take moves back: they start, and recover, if counts allow."""

import random
from collections import Counter

import pytest

from corral.model.topology import Slice
from tests.engine.harness import queue, tree
from tests.engine.topology.racks import Racks, near
from tests.engine.topology.test_changes import ranks

PREFIXES = {"": 0, "block": 2, "rack": 5, "kubernetes.io/hostname": 8}
"""How much of a node's name is its domain's."""
SLICINGS = [[], [("rack", 2)], [("rack", 4)], [("rack", 4), ("kubernetes.io/hostname", 2)]]


def has_room(room, size, required, slices):
    for level, run in reversed([(required, size), *slices]):
        sums = Counter()
        for domain, count in room.items():
            sums[domain[: PREFIXES[level]]] += count
        room = {domain: count // run * run for domain, count in sums.items()}
    return any(room.values())


@pytest.mark.parametrize("seed", range(60))
def test_start_preemption_and_replacement(seed):
    rng = random.Random(seed)
    blocks = [[rng.randint(3, 8) for _ in range(3)] for _ in range(rng.randint(1, 3))]
    sim = Racks(*blocks, queues=tree(queue("guest"), queue("owner", guaranteed={"vcore": 99})))
    free, ever = dict.fromkeys(sim.cluster.nodes, 2), dict.fromkeys(sim.cluster.nodes, 2)
    for node in rng.sample(list(free), len(free) // rng.choice([1, 2, 4])):
        cores, is_foreign = rng.choice([1, 2, 4]), rng.random() < 0.2
        sim.pod(f"on-{node}", node=node, cpu=cores, foreign=is_foreign, queue="root.guest", grace=5)
        free[node] = (4 - cores) // 2
        ever[node] = free[node] if is_foreign else 2
    size, required, slices = rng.choice([16, 24]), rng.choice(["", "block"]), rng.choice(SLICINGS)
    asked = near(required=required, preferred="rack", slices=tuple(Slice(*it) for it in slices))
    member = {"locality": asked, "cpu": 2, "queue": "root.owner"}

    def check():
        pods = [pod for pod in sim.live() if "rank" in pod.labels and pod.node]
        nodes = [pod.node for pod in sorted(pods, key=lambda pod: int(pod.labels["rank"]))]
        assert len(nodes) == size
        for level, run in [(required, size), *slices]:
            domains = [node[: PREFIXES[level]] for node in nodes]
            assert all(len(set(domains[at : at + run])) == 1 for at in range(0, size, run))

    ranks(sim.settle(), size, *rng.sample(range(size), size), **member).wait(100)
    if not has_room(ever, size, required, slices):
        assert (sim.evicted, sim.nodes_of("job")) == ([], [])
        return
    check()
    assert bool(sim.evicted) != has_room(free, size, required, slices)
    lost = rng.sample(range(size), rng.randint(size // 2, size - 1))
    sim.delete(*(f"job-{rank}a" for rank in lost))
    sim.wait(1)
    if seed % 2:
        sim.restart()
    ranks(sim.wait(1), size, *lost, attempt="b", **member)
    check()
