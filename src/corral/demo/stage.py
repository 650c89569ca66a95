"""The engine, the simulated cluster and the teams, on a clock that the caller moves."""

from time import perf_counter

from corral.demo import company
from corral.demo.teams import Teams
from corral.sim.cluster import SimulatedCluster
from corral.sim.simulation import Simulation
from corral.web.context import Context


class Stage(Simulation):
    def __init__(self, now: float) -> None:
        cluster = SimulatedCluster(now)
        company.build(cluster)
        Teams(cluster)  # They live on in the cluster's timers.
        self.context = Context(lambda: cluster.now)
        super().__init__(cluster, self.context.engine)

    def step(self) -> None:
        began = perf_counter()
        super().step()
        self.context.recorder.vitals.steps.observe(perf_counter() - began)

    def play(self, until: float) -> None:
        """Run up to a time, and take each second's samples on the way."""
        while self.cluster.now < until:
            self.run(min(self.cluster.now + 1, until))
            self.context.recorder.sample(self.cluster.now)
