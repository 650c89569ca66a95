"""With true limits, no holder starts later than it was promised, unless something outranks it.

The oracle knows only the forecasts that a user would have been shown, and when pods were bound.
"""

import random

import pytest

from corral.engine.views import Certainty
from tests.engine.harness import Harness, gang, queue, selecting, task_group, tree

QUEUES = tree(queue("a"), queue("b", max={"vcore": 14}), queue("c", max={"vcore": 24}))
JOBS = 40


class Promises(Harness):
    def __init__(self):
        super().__init__(QUEUES)
        self.promises = {}
        """By the pod's name: each start that it was promised, with the time at which it was."""
        self.borrowers = set()

    def step(self):
        super().step()
        if self.deadline == self.now:
            return
        for hold in self.view.holds():
            self.borrowers.update(pod.spec.name for pod in hold.borrowers)
            first = next(iter(hold.members))
            forecast = self.view.forecast(first, advise=False)
            if forecast.certainty is Certainty.PROMISED:
                self.promises.setdefault(first.spec.name, {})[forecast.start] = self.now


def play(seed, priorities):
    chance, sim = random.Random(seed), Promises()
    for number in range(8):
        sim.node(f"n{number}", cpu=chance.choice((4, 4, 8)), labels={"zone": "ab"[number % 2]})
    for number in range(JOBS):
        size, cpu = chance.choice(((1, 1), (1, 2), (1, 4), (2, 1), (2, 4), (3, 4), (4, 3), (6, 2)))
        limit = chance.choice((20, 100, 400, 1500))
        settings = {
            "cpu": cpu,
            "constraints": selecting(zone=chance.choice("ab")) if number % 4 == 0 else selecting(),
        }
        if size > 1:
            settings["gang"] = gang(task_group("all", size, **settings), timeout=1e6, hard=True)
            settings["task_group"] = "all"
        sim.pods(
            f"job{number}",
            size,
            queue=f"root.{chance.choice('abc')}",
            user=chance.choice(("ada", "bo", "cy")),
            priority=chance.choice(priorities),
            limit=limit,
            duration=chance.choice((limit, chance.randint(1, limit))),
            **settings,
        )
        sim.wait(chance.choice((0, 5, 30, 120)))
    return sim.wait(JOBS * 1600)


def broken_promises(sim):
    pods = list(sim.cluster.pods.values())
    assert [pod.name for pod in pods if pod.phase != "Succeeded"] == []
    for name, promises in sim.promises.items():
        holder = sim.get(name)
        for start, made in promises.items():
            is_outranked = any(
                pod.priority > holder.priority and pod.created <= start and pod.started >= made
                for pod in pods
            )
            if holder.started > start and not is_outranked:
                yield name, made, start, holder.started


@pytest.mark.parametrize("priorities", [(0,), (0, 0, 0, 0, 0, 1)], ids=["equal", "ranked"])
@pytest.mark.parametrize("seed", [*range(10), 13, 143])
def test_promises_are_kept_while_room_is_lent(seed, priorities):
    sim = play(seed, priorities)
    assert list(broken_promises(sim)) == []
    assert len(sim.promises) >= 3
    assert sim.borrowers
