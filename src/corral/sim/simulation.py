"""The engine and a simulated cluster, stepped together on a virtual clock."""

import math
from collections.abc import Mapping

from corral.engine.actions import Action, ResolveGroups, Write
from corral.engine.engine import Engine
from corral.engine.events import GroupsResolved
from corral.sim.cluster import SimulatedCluster


class Simulation:
    """Writes take no time, and all that happens in one instant is in before the next decision."""

    def __init__(self, cluster: SimulatedCluster, engine: Engine) -> None:
        self.cluster = cluster
        self.groups: Mapping[str, tuple[str, ...]] = {}
        """What a group resolver would answer. Others get one group, named like the user."""
        self.attach(engine)

    def attach(self, engine: Engine) -> None:
        """Start a scheduler, or restart it: the engine begins from a list of the cluster."""
        self.engine = engine
        self.cluster.watch[:] = self.cluster.listing()

    @property
    def deadline(self) -> float | None:
        """When something next happens. None means that nothing ever will."""
        if self.cluster.watch:
            return self.cluster.now
        times = (self.engine.deadline, self.cluster.timers.next)
        return min((time for time in times if time is not None), default=None)

    def run(self, until: float = math.inf) -> None:
        """Run until a given time, or else until nothing more can happen."""
        while (deadline := self.deadline) is not None and deadline <= until:
            self.cluster.advance(max(deadline, self.cluster.now))
            self.step()
        if until < math.inf:
            self.cluster.advance(until)

    def step(self) -> None:
        cluster = self.cluster
        happened, cluster.watch = cluster.watch, []
        self.engine.apply(happened, cluster.now)
        for action in self.engine.decide(cluster.now):
            self.perform(action)

    def perform(self, action: Action) -> None:
        if isinstance(action, Write):
            reply = self.cluster.perform(action)
            self.cluster.watch.append(reply)
        elif isinstance(action, ResolveGroups):
            groups = self.groups.get(action.user, (action.user,))
            self.cluster.watch.append(GroupsResolved(action.user, groups))
