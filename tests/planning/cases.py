"""Random clusters of at most 4 nodes in 2 zones, with a gang of at most 4 members of 2 kinds."""

import random

from corral.model.constraints import Constraints, Spread
from corral.model.policies import DisruptionBudget
from corral.model.selectors import Selector
from tests.engine.gangs.jobs import Gangs
from tests.engine.harness import gang, queue, selecting, task_group, term, tree
from tests.planning.brute_force import Problem

MAX_RESIDENTS = 7
PATIENT = 10**6


class Case(Gangs):
    def __init__(self, seed, *, may_preempt):
        self.rng = rng = random.Random(seed)
        guarantee = rng.randint(1, 3)
        super().__init__(
            tree(
                queue("owner", guaranteed={"vcore": 100} if may_preempt else None),
                queue("guest"),
                queue("tenant", guaranteed={"vcore": guarantee}),
                queue("vault", properties={"preemption.policy": "disabled"}),
            )
        )
        for number in range(rng.choice([1, 2, 3, 3, 4, 4, 4])):
            self.node(f"n{number}", cpu=rng.choice([3, 4, 4, 6]), labels={"zone": rng.choice("ab")})
        residents = self._add_residents()
        budget = rng.choice([None, None, None, 0, 1])
        if budget is not None:
            red = {"name": "red", "selector": Selector.of({"colour": "red"}), "allowed": budget}
            self.cluster.put_budget(DisruptionBudget(namespace="team", **red))
        self.settle()
        self.problem = Problem(
            self.cluster.nodes, residents, self._add_gang(), may_preempt, guarantee * 1000, budget
        )

    def where(self):
        return {name: node for name, node in self.placed().items() if name.startswith("gang-")}

    def _add_residents(self):
        rng, residents = self.rng, []
        free = {name: node.allocatable["cpu"] // 1000 for name, node in self.cluster.nodes.items()}
        for number in range(rng.randint(0, MAX_RESIDENTS)):
            node = rng.choice(list(free))
            if not (cpu := min(free[node], rng.randint(1, 4))):
                continue
            free[node] -= cpu
            kind = rng.choice(
                [
                    *[{"queue": "root.guest"}] * 6,
                    *[{"queue": "root.tenant"}] * 3,
                    {"queue": "root.guest", "priority": 10},
                    {"queue": "root.guest", "required_node": node},
                    {"queue": "root.vault"},
                    {"foreign": True},
                ]
            )
            shuns = (term(rng.choice(["host", "zone"]), job="gang"),) * (rng.random() < 0.08)
            name, labels = f"resident-{number}", {"colour": rng.choice(["red", "blue"])}
            rules = Constraints(anti_affinity=shuns)
            settings = {"node": node, "cpu": cpu, "labels": labels, "constraints": rules}
            residents.append(self.pod(name, app=name, **settings, **kind))
        return residents

    def _add_gang(self):
        rng = self.rng
        sizes = rng.choice([[1], [2], [3], [4], [1, 1], [1, 2], [1, 3], [2, 2]])
        shared = self._rules("a") if rng.random() < 0.3 else None
        kinds = {
            name: {
                "cpu": rng.choice([1, 1, 2, 2, 3, 4]),
                "labels": {"job": "gang", "kind": name},
                "constraints": shared or self._rules(name),
            }
            for name in "ab"[: len(sizes)]
        }
        counts = dict(zip(kinds, sizes, strict=True))
        groups = (task_group(name, counts[name], **kinds[name]) for name in kinds)
        spec = gang(*groups, timeout=PATIENT)
        dialect = rng.choice(["task groups", "pod group", *["none"] * (sizes == [1])])
        if dialect == "pod group":
            self.pod_group("gang", sum(sizes), timeout=PATIENT)
        members = []
        for name, kind in kinds.items():
            marks = {
                "task groups": {"gang": spec, "task_group": name},
                "pod group": {"pod_group": "gang"},
                "none": {},
            }[dialect]
            settings = {"app": "gang", "queue": "root.owner", **kind, **marks}
            members += self.pods(f"gang-{name}", counts[name], **settings)
        return members

    def _rules(self, kind):
        rng = self.rng

        def peers():
            return rng.choice(
                [*[{"job": "gang"}] * 3, {"kind": kind}, {"kind": "a"}, {"colour": "red"}]
            )

        def sometimes(chance, rule):
            return (rule,) if rng.random() < chance else ()

        zoned = selecting(zone=rng.choice("ab")) if rng.random() < 0.1 else Constraints()
        return Constraints(
            node_rules=zoned.node_rules,
            affinity=sometimes(0.3, term(rng.choice(["zone", "zone", "host"]), **peers())),
            anti_affinity=sometimes(0.25, term(rng.choice(["host", "host", "zone"]), **peers())),
            spread=sometimes(0.2, Spread(Selector.of(peers()), rng.choice(["zone", "host"]))),
        )
