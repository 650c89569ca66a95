"""Random workloads and faults for the simulated cluster.

Each `do_*` method is one kind of event. The checks are in `tests/storm`.
"""

import random
from itertools import count

from msgspec.structs import replace

from corral.engine import events
from corral.engine.actions import CreatePlaceholder, Write
from corral.engine.events import Outcome, WriteFinished
from corral.model.constraints import Constraints, HostPort, Spread
from corral.model.gangs import PodGroup
from corral.model.nodes import Taint
from corral.model.policies import DisruptionBudget
from corral.model.selectors import Selector
from corral.model.values import FrozenMap
from tests.engine.harness import Harness, amounts, gang, queue, selecting, task_group, term, tree
from tests.storm import insides
from tests.storm.rest import Rest
from tests.storm.witness import History, Witness

LEAVES = ["root.a", "root.b", "root.p.x", "root.p.y", "root.dyn.one", "root.dyn.two"]
USERS = {"ada": ["data"], "bo": ["data", "ops"], "cy": ["ops"]}
COLOURS = ["red", "blue"]


def random_queues(rng):
    def leaf(name):
        properties = {"preemption.delay": rng.choice(["1s", "5s"]), "quota.preemption.delay": "5s"}
        for key, value in [
            ("application.sort.policy", "fair"),
            ("application.sort.priority", "disabled"),
            ("priority.policy", "fence"),
            ("priority.offset", str(rng.choice([-1, 1]))),
            ("application.unschedasks.backoff", "1"),
        ]:
            if rng.random() < 0.2:
                properties[key] = value
        limits = [
            {"users": ["*"], "maxresources": {"vcore": 4}},
            {"groups": ["data"], "maxapplications": 1, "maxresources": {"vcore": 5}},
        ]
        return queue(
            name,
            *([queue("child", maxapplications=1)] if rng.random() < 0.1 else []),
            guaranteed=rng.choice([None, {"vcore": 2}, {"vcore": 4}]),
            max=rng.choice([None, None, {"vcore": 5}, {"vcore": 8}]),
            maxapplications=rng.choice([0, 0, 0, 2]),
            properties=properties,
            limits=[each for each in limits if rng.random() < 0.2],
        )

    parent = queue("p", leaf("x"), leaf("y"), max=rng.choice([None, {"vcore": 8}]))
    template = {"resources": rng.choice([{}, {"max": {"vcore": 6}, "guaranteed": {"vcore": 3}}])}
    queues = [leaf("a"), leaf("b"), parent, queue("dyn", parent=True, childtemplate=template)]
    return tree(
        *(each for each in queues if rng.random() < 0.9),
        rules=[{"name": "provided", "create": True}],
        nodesortpolicy={"type": rng.choice(["fair", "binpacking"])},
        preemption={"quotapreemptionenabled": rng.random() < 0.5},
    )


def random_constraints(rng):
    colour, key = rng.choice(COLOURS), rng.choice(["host", "zone"])
    return rng.choice(
        [
            *[Constraints()] * 8,
            selecting(zone=rng.choice("ab")),
            Constraints(ports=(HostPort(80),)),
            Constraints(anti_affinity=(term(key, colour=colour),)),
            Constraints(affinity=(term(key, colour=colour),)),
            Constraints(spread=(Spread(Selector.of({"colour": colour}), key),)),
        ]
    )


class Turmoil(Harness):
    rest, witness = Rest, Witness

    def __init__(self, seed=0):
        self._dice = random.Random(seed)
        self._names = count()
        self._delayed = []
        self._latecomers = []
        self._history = History()
        self.fault_rate = 0.0
        super().__init__()
        self.do_reload(self._dice)
        for _ in range(3):
            self.do_add_node(self._dice)

    @classmethod
    def moves(cls):
        return [getattr(cls, name) for name in sorted(dir(cls)) if name.startswith("do_")]

    # Workloads.

    def _submission(self, rng):
        user = rng.choice(list(USERS))
        return {
            "queue": rng.choice(LEAVES),
            "user": user,
            "groups": USERS[user],
            "priority": rng.choice([0, 0, 0, 5]),
            "labels": {"colour": rng.choice(COLOURS)},
            "grace": rng.choice([0, 0, 3]),
            "duration": rng.choice([None, None, 4, 40]),
        }

    def do_submit(self, rng):
        self.pods(
            f"job{next(self._names)}",
            rng.randint(1, 4),
            app=rng.choice([None, "shared", f"app{rng.randrange(99)}", f"app{rng.randrange(99)}"]),
            cpu=rng.choice([1, 1, 2, 3, 4]),
            constraints=random_constraints(rng),
            controlled=rng.random() < 0.5,
            gated=rng.random() < 0.05,
            allow_preemption=rng.choice([None, None, False]),
            **self._submission(rng),
        )

    do_submit_more = do_submit

    def do_submit_gang(self, rng):
        name, common = f"gang{next(self._names)}", self._submission(rng)
        size, cpu, rules = rng.randint(0, 4), rng.choice([1, 2, 3]), random_constraints(rng)
        workers = task_group("worker", size, cpu=cpu, labels=common["labels"], constraints=rules)
        spec = gang(task_group("head", 1), workers, timeout=rng.choice([10, 60]))
        spec = replace(spec, hard=rng.random() < 0.5)
        head = self.pod(f"{name}-head", app=name, gang=spec, task_group="head", **common)
        for number in range(max(0, size + rng.choice([-1, 0, 0, 1]))):
            worker = {"app": name, "task_group": "worker", "owner_pod": head.uid, **common}
            worker |= {"cpu": cpu + (rng.random() < 0.1), "constraints": rules}
            worker["gang"] = spec if size % 2 else None  # As KubeRay does, or as Spark does.
            self._latecomers.append((f"{name}-{number}", worker))
        if rng.random() < 0.5:
            self.do_let_members_arrive(rng)

    def do_let_members_arrive(self, rng):
        while self._latecomers and rng.random() < 0.9:
            name, settings = self._latecomers.pop(0)
            self.pod(name, **settings)

    def do_submit_pod_group(self, rng):
        name, size = f"mpi{next(self._names)}", rng.randint(1, 4)
        group = PodGroup(namespace="team", name=name, min_member=size, timeout=20)
        self.cluster.put(group, events.PodGroupChanged(group))
        cpu, common = rng.choice([1, 2]), self._submission(rng)
        self.pods(name, size - (size == 3), pod_group=name, cpu=cpu, **common)
        if size == 3:  # Nothing keeps a group's pods in one application, or in one queue.
            self.pod(f"{name}-launcher", pod_group=name, **common | {"queue": LEAVES[0]})

    def do_add_daemon(self, rng):
        if node := self._pick(rng, self.cluster.nodes):
            settings = {**self._submission(rng), "constraints": selecting(host=node)}
            self.pod(f"daemon{next(self._names)}", required_node=node, **settings)

    def do_finish(self, rng):
        if pod := self._pick(rng, [each for each in self.live() if each.node]):
            self.cluster.finish(pod.uid)

    def do_delete(self, rng):
        if uid := self._pick(rng, self.cluster.pods):
            self.cluster.delete(uid)

    def do_edit_pod(self, rng):
        if pod := self._pick(rng, self.live()):
            labels = FrozenMap({**pod.labels, "colour": rng.choice(COLOURS)})
            self.cluster.update(replace(pod, labels=labels, gated=False))

    # The cluster. What races with a binding can overcommit a node under any scheduler.

    def do_add_node(self, rng):
        name = f"n{rng.randrange(5)}"
        was = self.cluster.nodes.get(name)
        self.node(
            name,
            cpu=max(rng.choice([4, 4, 6]), was.allocatable["cpu"] // 1000 if was else 6),
            labels={"zone": rng.choice("ab")},
            taints=(Taint("special"),) if rng.random() < 0.1 else (),
            cordoned=rng.random() < 0.1,
        )

    def do_remove_node(self, rng):
        if rng.random() < 0.4 and (name := self._pick(rng, self.cluster.nodes)):
            self.cluster.remove_node(name)

    def do_intrude(self, rng):
        """A pod appears already bound: another scheduler's, or one of ours with `nodeName`."""
        self.allow_kubelet_failures = self.allow_kubelet_failures or not self._is_quiet()
        node, name = f"n{rng.randrange(5)}", f"intruder{next(self._names)}"
        self.pod(name, node=node, foreign=rng.random() < 0.5, **self._submission(rng))

    def do_reload(self, rng):
        options = {"always_placeholders": rng.random() < 0.2, "honour_budgets": rng.random() < 0.8}
        self.configure(random_queues(rng), reservation_timeout=50, **options)

    def do_annotate_namespace(self, rng):
        self.namespace("team", quota=rng.choice([None, amounts(cpu=3), amounts(cpu=7)]))

    def do_set_budget(self, rng):
        selector = Selector.of({"colour": "red"})
        budget = {"namespace": "team", "name": "red", "allowed": rng.randint(0, 2)}
        self.cluster.put_budget(DisruptionBudget(selector=selector, **budget))

    # Time and faults.

    def do_wait(self, rng):
        self.wait(rng.choice([0, 0.3, 1.5, 3, 12]))

    do_wait_more = do_wait_longer = do_wait

    def do_step(self, rng):
        self._steps = 0
        self.step()

    def do_change_weather(self, rng):
        self.fault_rate = rng.choice([0, 0, 0.3])

    def do_deliver_late(self, rng):
        rng.shuffle(self._delayed)
        while self._delayed:
            self._delayed.pop()()

    def do_restart(self, rng):
        if rng.random() < 0.5:
            self._delayed.clear()
            self.restart()

    def attach(self, engine):
        super().attach(self.witness(engine, self._history))

    def perform(self, action):
        if not isinstance(action, Write) or self._dice.random() >= self.fault_rate:
            super().perform(action)
            return
        fault = self._dice.choice(["slow", "reply lost", "lost", "throttled", "refused"])
        if fault == "slow":
            self._delayed.append(lambda: self.carry_out(action))
            return
        if fault == "reply lost":
            self.cluster.perform(action)
        exists = isinstance(action, CreatePlaceholder) and self.get(action.pod.name)
        refusal = Outcome.THROTTLED if exists else Outcome.REFUSED
        outcome = {"throttled": Outcome.THROTTLED, "refused": refusal}.get(fault, Outcome.UNKNOWN)
        self.cluster.watch.append(WriteFinished(action.id, outcome, fault))

    def _is_quiet(self):
        return not (self._delayed or self.fault_rate or self.engine.has_unsettled_bindings)

    def _pick(self, rng, options):
        return rng.choice(list(options)) if options else None

    # What must hold.

    def calm_down(self):
        """Stop the faults, and require that nothing which could run is left waiting."""
        self.fault_rate = 0
        self.do_deliver_late(self._dice)
        self.wait(400)
        self.check_rest()

    def check_rest(self):
        self.rest(self.cluster, self.engine).check()

    def drain(self):
        """End every pod, and require that the engine is left with nothing."""
        for _ in range(3):
            for pod in self.live():
                if pod.node and pod.uid in self.cluster.pods and pod not in self.placeholders():
                    self.cluster.finish(pod.uid)
            self.calm_down()
        for pod in self.live():
            if pod.uid in self.cluster.pods and pod not in self.placeholders():
                self.cluster.purge(pod.uid)
        self.wait(4000)
        assert not self.placeholders()
        assert not insides.leftovers(self.engine)
        assert self.deadline is None


def play(seed, length=60):
    rng, sim = random.Random(seed), Turmoil(seed)
    for _ in range(length):
        rng.choice(Turmoil.moves())(sim, rng)
    sim.calm_down()
    sim.drain()
    return sim
