"""A shadow beside Corral on a virtual clock, where pods wait for minutes and are preempted."""

import random

from corral.shadow.report import Report
from corral.sim.simulation import Simulation
from tests.engine.harness import Harness, gang, queue, task_group, tree
from tests.shadow.rig import Shadowed


class _Unchecked(Harness):
    """Recomputing every total after each step would take far longer than the run."""

    def step(self) -> None:
        Simulation.step(self)


class _Beside(Shadowed, _Unchecked):
    def check_shadow(self) -> None:
        pass


def play(pods: int) -> tuple[Report, int]:
    """Return the report, and how many pods were evicted."""
    rng, nodes = random.Random(0), max(4, pods // 100)
    share = {"guaranteed": {"vcore": 4 * nodes}, "max": {"vcore": 12 * nodes}}
    limits = [{"users": ["*"], "maxresources": {"vcore": 6 * nodes}}]
    sim = _Beside(tree(*(queue(f"q{n}", **share, limits=limits * (n == 0)) for n in range(4))))
    sim.nodes(nodes, cpu=16)
    made = 0
    while made < pods:
        size, cpu = min(pods - made, rng.choice([4, 10, 50])), rng.choice([1, 1, 2, 8])
        # The busy queue changes, so that each has to take back what it has lent.
        busy = rng.choice([made * 8 // pods % 4] * 3 + [rng.randrange(4)])
        job = {"queue": f"root.q{busy}", "cpu": cpu, "duration": rng.choice([20, 60, 240])}
        job |= {"limit": rng.choice([None, 300]), "grace": rng.choice([0, 5])}
        if size == 4 and cpu < 8:
            job |= {"gang": gang(task_group("w", size, cpu=cpu)), "task_group": "w"}
        sim.pods(f"job{made}", size, controlled=True, **job)
        made += size
        sim.wait(size * 8 / nodes)
    sim.run()
    return sim.report(), len(sim.evicted)
