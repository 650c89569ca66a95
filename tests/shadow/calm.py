"""The storm's workloads without its faults, with a shadow beside the engine."""

import random

from tests.shadow.rig import Shadowed
from tests.storm.storm import MOVES
from tests.storm.timed import TimedStorm


class Calm(Shadowed, TimedStorm):
    @classmethod
    def moves(cls):
        # A scheduler that restarts runs the placement rules again, which a shadow cannot see.
        faults = ("do_change_weather", "do_stall_watches", "do_restart")
        return [each for each in super().moves() if each.__name__ not in faults]

    def do_wait_out_the_lag(self, rng):
        self.wait(35)


def play(seed):
    rng, sim = random.Random(seed), Calm(seed)
    moves = Calm.moves()
    weights = [rng.choice([0, 1, 1, 4]) + move.__name__.startswith("do_wait") for move in moves]
    for move in rng.choices(moves, weights, k=MOVES):
        move(sim, rng)
    sim.wait(40)
    found = sim.report().differences
    assert not found, f"{found[0].name}, {found[0].cause}: {found[0].detail}"
    return sim
