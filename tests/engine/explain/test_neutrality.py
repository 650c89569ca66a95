"""Explaining agrees with the engine, and changes nothing that it later does."""

import random

import pytest

from corral.engine.state.pods import WAITING
from corral.engine.views import Cause, render
from corral.sim.simulation import Simulation
from tests.engine.turmoil import Turmoil


class Unchecked(Turmoil):
    """The engine's own tests check these runs' invariants, which takes most of their time."""

    def step(self):
        Simulation.step(self)


class Curious(Unchecked):
    def step(self):
        super().step()
        deadline = self.engine.deadline
        for pod in list(self.core.lifecycle.pods.values()):
            assert self.view.explain(pod).summary.endswith(".")
        assert self.engine.deadline == deadline


def run(kind, seed):
    rng, sim = random.Random(seed), kind(seed)
    for _ in range(70):
        rng.choice(Turmoil.moves())(sim, rng)
    sim.calm_down()
    return sim


@pytest.mark.parametrize("seed", range(20))
def test_explaining_every_pod_after_every_step_changes_no_action(seed):
    curious = run(Curious, seed)
    assert curious.actions == run(Unchecked, seed).actions
    curious.engine.check_invariants()

    # At rest, whatever waits has something in its way, and is told what would help.
    for pod in curious.core.lifecycle.pods.values():
        found = curious.view.explain(pod)
        assert found.cause is not Cause.TURN, render(found)
        assert found.remedies or pod.state is not WAITING, render(found)
        if found.cause is Cause.NODES:
            assert found.nodes.fitting == 0
            assert sum(each.count for each in found.nodes.refusals) >= found.nodes.total
