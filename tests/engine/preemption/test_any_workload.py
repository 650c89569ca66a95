"""Random trees and workloads, in which a controller replaces every evicted pod."""

import random
from collections import Counter
from itertools import combinations

import pytest

from corral.model.constraints import Constraints, HostPort
from tests.engine.harness import gang, queue, selecting, task_group, term
from tests.engine.preemption.oracle import Branch, Case
from tests.engine.preemption.scenes import Scene

UNITS = {"cpu": 1000, "memory": 2**30}
KINDS = ["plain", "plain", "plain", "plain", "port", "averse", "gang", "daemon"]
DELAY = 5


def grow(dice, name="root", parent=None):
    """Make a valid tree. Return its top, and the least that a limit above it must allow."""
    branch, owed, widest = Branch(name, parent), Counter(), 0
    if parent is None or (len(branch.upwards) < 4 and dice.random() < 0.3):
        for letter in "abc"[: dice.randint(2, 3)]:
            child, child_owed, child_widest = grow(dice, letter, branch)
            branch.children.append(child)
            owed, widest = owed + child_owed, max(widest, child_widest)
    if parent is not None:
        for resource in dice.choice([[], [], ["cpu"], ["cpu"], ["memory"], list(UNITS)]):
            owed[resource] += dice.randint(1, 6) * UNITS[resource]
            branch.guaranteed[resource] = owed[resource]
        if dice.random() < (0.5 if branch.children else 0.15):
            widest = branch.max["cpu"] = max(owed["cpu"], widest, 3000) + dice.randint(0, 2) * 1000
        branch.policy = dice.choices(["default", "fence", "disabled"], [14, 1, 1])[0]
        branch.offset = dice.choice([0, 0, 0, 0, -1, 1])
        branch.priority_fence = dice.random() < 0.08
    return branch, owed, widest


def written(branch):
    def quantities(amounts):
        return dict(("vcore", f"{n}m") if k == "cpu" else (k, n) for k, n in amounts.items())

    properties = {
        "priority.offset": str(branch.offset),
        "priority.policy": "fence" if branch.priority_fence else "default",
        "preemption.delay": f"{DELAY}s",
    }
    if branch.policy != "default":
        properties["preemption.policy"] = branch.policy
    return queue(
        branch.name,
        *map(written, branch.children),
        guaranteed=quantities(branch.guaranteed),
        max=quantities(branch.max),
        properties=properties,
    )


class Judged(Scene):
    """Puts each plan before the oracle as it is made."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        root, *_ = grow(dice)
        self.leaves = {leaf.path: leaf for leaf in root.leaves}
        self.plans, self.chosen = 0, set()
        super().__init__(*map(written, root.children), nodes=0)
        for number in range(dice.randint(2, 4)):
            self.node(f"n{number}", memory="6Gi", labels={"zone": "ab"[number % 2]})
        self.budget(dice.randint(0, 2), role="db")

    def attach(self, engine):
        super().attach(engine)
        execute = engine._core.binder.evictions.execute

        def judge_first(plan):
            self.judge(plan)
            execute(plan)

        engine._core.binder.evictions.execute = judge_first

    def judge(self, plan):
        charged = [pod for host in self.core.cluster.nodes.hosts.values() for pod in host.pods]
        holds = [hold for hold, it in self.core.binder.evictions.of_hold.items() if it is plan]
        askers = [pod for hold in holds for pod in hold.members]
        gangs = [hold for hold in holds if hold.owner not in hold.members]
        staying = [p for p in charged if not (p.leaving or p in plan.victims or p in askers)]
        if plan.victims:
            first = askers[0].spec
            is_exempt = gangs or first.nominated_node or first.submission.required_node
            assert is_exempt or self.now >= first.created + DELAY
            nodes = {pod.spec: pod.host.name for pod in askers}
            self.case(nodes, [pod.spec for pod in plan.victims], staying).judge()
            self.plans += 1
            self.chosen.update(pod.spec.name for pod in plan.victims)

    def case(self, askers, victims, staying):
        nodes = {pod.spec: pod.host.name for pod in staying if not pod.room_only}
        budgets = list(self.cluster.budgets.values())
        return Case(askers, victims, nodes, self.cluster.nodes, budgets, self.leaves)

    def submit(self, name, *, plain):
        dice = self.dice
        size = {"cpu": dice.choice([0, 1, 1, 1, 2, 2, 3]), "memory": f"{dice.randint(0, 3)}Gi"}
        # Borrowers tend to come first, or there would be little to take back.
        is_early = len(self.live()) < 10
        weights = [1 if bool(each.guaranteed) == is_early else 4 for each in self.leaves.values()]
        settings = {
            "queue": dice.choices(list(self.leaves), weights)[0],
            "priority": dice.choice([0, 0, 0, -1, 1]),
            "grace": dice.choice([0, 0, 3, 12]),
            "labels": {"role": dice.choice(["db", "web", "web", "web"])},
            "may_preempt": dice.random() > 0.05,
            "allow_preemption": dice.random() > 0.1,
            "controlled": True,
        }
        count = dice.randint(1, 4)
        match "plain" if plain else dice.choice(KINDS):
            case "port":
                settings["constraints"] = Constraints(ports=(HostPort(80),))
            case "averse":
                averse = term(dice.choice(["host", "zone"]), role=dice.choice(["db", "web"]))
                settings["constraints"] = Constraints(anti_affinity=(averse,))
            case "gang":
                group = task_group("all", dice.randint(1, count), **size)
                settings |= {"gang": gang(group), "task_group": "all"}
            case "daemon":
                count, node = 1, dice.choice(list(self.cluster.nodes))
                settings |= {"required_node": node, "constraints": selecting(host=node)}
        self.pods(name, count, **size, **settings)

    def play(self, *, plain=False):
        for number in range(self.dice.randint(8, 14)):
            self.submit(f"app{number}", plain=plain)
            self.wait(self.dice.choice([0, 1, 4, 9]))
            if self.dice.random() < 0.08:
                self.restart()
        return self.wait(120)


@pytest.mark.parametrize("seeds", [range(start, start + 10) for start in range(0, 60, 10)], ids=str)
def test_every_eviction_is_lawful_and_needed_and_evictions_end(seeds):
    plans = 0
    for seed in seeds:
        print("seed", seed)
        check_any(sim := Judged(seed).play())
        plans += sim.plans
    assert plans, "these workloads test nothing"


def check_any(sim):
    # A Soft gang that times out becomes loose pods, which are new to the line and may borrow.
    for _ in range(14):
        if sim.core.holds.of_gangs:
            sim.wait(1000)
    evicted = list(sim.evicted)
    assert set(evicted) <= sim.chosen
    assert sim.wait(8000).evicted == evicted, "evictions go on"
    assert not any(pod.nominated_node for pod in sim.live())
    assert not sim.core.tree.root.leaving


@pytest.mark.parametrize("seeds", [range(start, start + 10) for start in range(0, 30, 10)], ids=str)
def test_no_pod_is_left_waiting_that_could_lawfully_preempt(seeds):
    for seed in seeds:
        print("seed", seed)
        check_complete(Judged(seed).play(plain=True))


def check_complete(sim):
    """Try every set of victims on each node."""
    charged = [pod for host in sim.core.cluster.nodes.hosts.values() for pod in host.pods]
    waiting = {pod.submission.application: pod for pod in sim.live() if not pod.node}
    for pod in waiting.values():
        for name, host in sim.core.cluster.nodes.hosts.items():
            for size in (1, 2, 3):
                for victims in combinations([p for p in host.pods if not p.room_only], size):
                    staying = [each for each in charged if each not in victims]
                    case = sim.case({pod: name}, [each.spec for each in victims], staying)
                    assert not case.is_owed(), f"{pod} could take {victims}"
