"""Plays one load on the simulated cluster, and times the engine alone.

It uses only what 0.1.0 has too, so that the same code can measure that release.
"""

import cProfile
import gc
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from benchmarks.loads.catalog import SECONDS
from benchmarks.loads.scene import Arrival, Scene
from corral.config.queues import parse_queues
from corral.config.values import Configuration
from corral.engine import events
from corral.engine.actions import BindPod
from corral.engine.engine import Engine
from corral.kube.decode import PodDecoder
from corral.model.pods import Phase, Pod
from corral.model.policies import DisruptionBudget
from corral.service.loop import BATCH_SIZE
from corral.sim.cluster import Behaviour, SimulatedCluster
from corral.sim.simulation import Simulation

START = 1_000_000.0
WARM_UP = 60
"""By then the backlog has been taken in, and the first preemptions are over."""


@dataclass
class Figures:
    warm_up_cpu: float = 0.0
    cpu: float = 0.0
    """Since the warm-up, like the next three."""
    seconds: float = 0.0
    departures: int = 0
    bindings: int = 0
    longest_step: float = 0.0
    longest_step_at: float = 0.0
    is_cut_short: bool = False


class _Cluster(SimulatedCluster):
    def __init__(self, scene: Scene) -> None:
        super().__init__(START)
        self.departures = 0
        self._decoder = PodDecoder(frozenset({"yunikorn"}), apply_defaults=True)
        partition = parse_queues(scene.configuration()).partition
        self.put(Configuration, events.Configured(Configuration(partition=partition)))
        for node in scene.nodes:
            self.put_node(node)
        for budget in scene.budgets:
            self.put_budget(budget)
        for number, arrival in enumerate(scene.arrivals):
            if arrival.time:
                self.timers.set(number, START + arrival.time, partial(self._arrive, arrival))
            else:
                self._arrive(arrival)

    def finish(self, uid: str, phase: Phase = Phase.SUCCEEDED) -> None:
        self.departures += phase is Phase.SUCCEEDED
        super().finish(uid, phase)

    def _arrive(self, arrival: Arrival) -> None:
        pod = self._decoder.decode(json.dumps(arrival.manifest).encode())
        behaviour = Behaviour(duration=arrival.duration, controlled=True)
        self.create(replace(pod, created=self.now), behaviour)

    def _covering(self, pod: Pod) -> list[DisruptionBudget]:
        """The general search would take minutes with this many budgets."""
        budget = self.budgets.get((pod.namespace, pod.labels.get("service", "")))
        return [budget] if budget else []


class _Meter(Simulation):
    """Hands events over in batches, as the scheduler's loop does."""

    def __init__(self, scene: Scene, engine: Engine, profile: cProfile.Profile | None) -> None:
        super().__init__(_Cluster(scene), engine)
        self.figures = Figures()
        self.profile = profile

    def step(self) -> None:
        cluster, figures = self.cluster, self.figures
        batch = cluster.watch[:BATCH_SIZE]
        del cluster.watch[:BATCH_SIZE]
        if self.profile:
            self.profile.enable()
        started = time.process_time()
        self.engine.apply(batch, cluster.now)
        actions = self.engine.decide(cluster.now)
        spent = time.process_time() - started
        if self.profile:
            self.profile.disable()
        figures.cpu += spent
        if spent > figures.longest_step:
            figures.longest_step, figures.longest_step_at = spent, cluster.now - START
        for action in actions:
            figures.bindings += isinstance(action, BindPod)
            self.perform(action)

    def play(self, seconds: int, cpu_limit: float) -> None:
        """Go on until that many seconds from the start, unless it takes too much CPU."""
        figures, cluster = self.figures, self.cluster
        assert isinstance(cluster, _Cluster)
        began, cluster.departures, figures.bindings = cluster.now, 0, 0
        figures.warm_up_cpu, figures.cpu = figures.cpu, 0.0
        while (deadline := self.deadline) is not None and deadline <= START + seconds:
            if figures.cpu > cpu_limit:
                figures.is_cut_short = True
                break
            cluster.advance(max(deadline, cluster.now))
            self.step()
        else:
            cluster.advance(START + seconds)
        figures.seconds, figures.departures = cluster.now - began, cluster.departures


def measure(
    scene: Scene, *, cpu_limit: float, reports_waits: bool, profiled: Iterable[str] = ()
) -> tuple[Figures, cProfile.Profile]:
    """`profiled` names the phases to profile, of `warm-up` and `steady`."""
    profile = cProfile.Profile()
    meter = _Meter(scene, Engine(reports_waits=reports_waits), None)
    for phase, until in (("warm-up", WARM_UP), ("steady", SECONDS)):
        gc.collect()
        gc.freeze()
        meter.profile = profile if phase in profiled else None
        meter.play(until, cpu_limit)
        if meter.figures.is_cut_short and phase == "warm-up":
            figures = meter.figures
            return Figures(
                warm_up_cpu=figures.cpu,
                longest_step=figures.longest_step,
                longest_step_at=figures.longest_step_at,
                is_cut_short=True,
            ), profile
    return meter.figures, profile
