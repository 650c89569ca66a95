"""What must hold whatever happens."""

import os
import random
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from corral.model.pods import Phase
from tests.engine.harness import Harness, queue, tree
from tests.engine.turmoil import Turmoil, play
from tests.support.checkout import CHECKOUT

SEEDS = st.integers(0, 2**32)


class Machine(RuleBasedStateMachine):
    """Every feature at once. The harness checks the engine's invariants after each step."""

    sim = None

    @initialize(seed=SEEDS)
    def start(self, seed):
        self.sim = Turmoil(seed)

    @rule(move=st.sampled_from(Turmoil.moves()), seed=SEEDS)
    def something_happens(self, move, seed):
        move(self.sim, random.Random(seed))

    @rule(seed=SEEDS, kind=st.sampled_from([Turmoil.do_submit_gang, Turmoil.do_submit_pod_group]))
    def a_gang_arrives(self, seed, kind):
        kind(self.sim, random.Random(seed))

    @precondition(lambda self: self.sim.placeholders())
    @rule(data=st.data(), fails=st.booleans())
    def a_placeholder_is_lost(self, data, fails):
        uid = data.draw(st.sampled_from([pod.uid for pod in self.sim.placeholders()]))
        if fails:
            self.sim.cluster.finish(uid, Phase.FAILED)
        else:
            self.sim.cluster.delete(uid)

    @rule(seconds=st.sampled_from([0, 2.5, 12]))
    def time_passes(self, seconds):
        self.sim.wait(seconds)

    def teardown(self):
        # A rule that failed has dropped its step's writes, and that would hide its failure.
        if self.sim is not None and sys.exception() is None:
            self.sim.calm_down()
            self.sim.drain()


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=30, stateful_step_count=50)


# The named seeds once found a fault.
@pytest.mark.parametrize("seed", [*range(25), 103, 159, 212, 241, 303])
def test_seeded_turmoil(seed):
    assert play(seed).actions


def test_decisions_do_not_depend_on_the_hash_seed():
    script = "from tests.engine.turmoil import play; print([play(n).actions for n in (1, 2, 3)])"
    runs = [
        subprocess.run(
            [sys.executable, "-c", script],
            env={**os.environ, "PYTHONHASHSEED": seed},
            cwd=CHECKOUT,
            capture_output=True,
            check=True,
        ).stdout
        for seed in ("1", "2")
    ]
    assert b"BindPod" in runs[0]
    assert runs[0] == runs[1]


class Quotas(Harness):
    """Random maxima, judged from the cluster and the file alone."""

    LEAVES = ("root.p.a", "root.p.b", "root.c")

    def __init__(self, rng):
        top = rng.randint(4, 12)
        self.caps = {"root.p": top, "root.p.a": rng.randint(2, top), "root.c": rng.randint(2, 9)}
        self.caps |= {"ada": rng.randint(2, 9), "bo": rng.randint(2, 9), "data": rng.randint(3, 12)}
        most = {name: {"vcore": cap} for name, cap in self.caps.items()}
        limits = [{"users": [user], "maxresources": most[user]} for user in ("ada", "bo")]
        limits.append({"groups": ["data"], "maxresources": most["data"]})
        policy = {"application.sort.policy": rng.choice(["fifo", "fair"])}
        parent = queue("p", queue("a", max=most["root.p.a"]), queue("b"), max=most["root.p"])
        root = {"limits": limits, "properties": policy}
        super().__init__(
            tree(parent, queue("c", max=most["root.c"]), root=root), reservations=False
        )

    def payers(self, pod):
        who, path = pod.submission.identity, pod.submission.queue
        return [who.user, *who.groups, path, path.rpartition(".")[0]]

    def usage(self):
        used = Counter()
        for pod in self.live():
            for name in [*self.payers(pod), pod.node] if pod.node else ():
                used[name] += pod.request["cpu"] // 1000
        return used

    def step(self):
        super().step()
        used = self.usage()
        assert all(used[name] <= cap for name, cap in self.caps.items())

    def placeable(self, pod):
        used, cpu = self.usage(), pod.request["cpu"] // 1000
        within = all(used[name] + cpu <= self.caps.get(name, 99) for name in self.payers(pod))
        nodes = self.cluster.nodes.values()
        return within and any(used[n.name] + cpu <= n.allocatable["cpu"] // 1000 for n in nodes)


@pytest.mark.parametrize("seed", range(30))
def test_no_maximum_is_passed_and_no_placeable_pod_is_left_waiting(seed):
    rng = random.Random(seed)
    sim = Quotas(rng)
    for turn in range(25):
        if rng.random() < 0.2:
            sim.node(f"n{turn}", cpu=rng.randint(2, 6))
        user, groups = rng.choice([("ada", ["data"]), ("bo", ["data"]), ("cy", ["web"])])
        sim.pods(
            f"job{turn}",
            rng.randint(1, 3),
            cpu=rng.randint(1, 4),
            queue=rng.choice(Quotas.LEAVES),
            user=user,
            groups=groups,
            priority=rng.choice([0, 0, 1]),
            duration=rng.choice([1, 3, 10]),
        )
        sim.wait(rng.choice([0, 1, 2]))
        assert not [pod.name for pod in sim.live() if not pod.node and sim.placeable(pod)]
