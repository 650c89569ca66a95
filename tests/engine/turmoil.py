"""Random workloads and faults for the simulated cluster, and what must hold throughout.

Each `do_*` method is one kind of event. The checks read the cluster, not the engine's totals.
"""

import random
from collections import Counter
from itertools import count

from msgspec.structs import replace

from corral.engine import events
from corral.engine.actions import BindPod, CreatePlaceholder, PostEvent, Write
from corral.engine.events import Outcome, WriteFinished
from corral.engine.filters.fit import Fit
from corral.engine.gangs.gang import Phase as GangPhase
from corral.engine.pods import BOUND, WAITING
from corral.model.constraints import Constraints, HostPort, Spread
from corral.model.gangs import PodGroup
from corral.model.nodes import Taint
from corral.model.policies import DisruptionBudget
from corral.model.resources import total
from corral.model.selectors import Selector
from corral.model.values import FrozenMap
from tests.engine.harness import Harness, amounts, gang, queue, selecting, task_group, term, tree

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
    def __init__(self, seed=0):
        self._dice = random.Random(seed)
        self._names = count()
        self._delayed = []
        self._latecomers = []
        self._decided = set()
        self._started = set()
        self._seats_before = {}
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

    def step(self):
        squads = {pod.squad for pod in self.world.pods.values() if pod.squad}
        self._seats_before = {
            squad: [*squad.seats.values()] for each in squads for squad in each.gang.all_squads
        }
        super().step()

    def perform(self, action):
        if isinstance(action, BindPod):
            self._check_quotas(action)
            self._check_whole(action.pod)
        elif isinstance(action, PostEvent) and action.action == "GangReservationComplete":
            self._check_whole(action.regarding)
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
        return not (self._delayed or self.fault_rate or self.world.outbox.in_flight)

    def _pick(self, rng, options):
        return rng.choice(list(options)) if options else None

    # What must hold.

    def _check_quotas(self, bind):
        """A binding decided in this very step is within every maximum."""
        pod = self.world.pods.get(bind.pod.uid)
        if pod is None or pod.tenant is None or [s for _, s, _ in pod.story[-2:-1]] != [WAITING]:
            return
        if bind.id in self._decided or pod.story[-1][0] != self.now or self._delayed:
            return
        self._decided.add(bind.id)
        for quota in pod.tenant.account.quotas:
            under = [
                each
                for each in self.world.pods.values()
                if each.tenant and quota in each.tenant.account.quotas
                if each.state in ("Binding", "Bound") and not each.room_only
            ]
            used = total(each.spec.request for each in under)
            assert all(used.get(name, 0) <= most for name, most in quota.max.items()), quota

    def _check_whole(self, member):
        """A gang has all its room when it starts, unless a timeout has excused it."""
        pod = self.world.pods.get(member.uid)
        if pod is None or pod.placeholder:
            return
        if pod.squad is None:
            if pod.tenant and pod.submission.task_group:  # No pod declares its gang yet.
                self._started.add(pod.tenant.app.id)
            return
        gang = pod.squad.gang
        if (name := gang.pod_group or gang.app.id) in self._started:
            return
        self._started.add(name)
        for squad in gang.all_squads:
            have_room = sum(bool(each.host) for each in (*squad.members, *squad.seats.values()))
            # Room without a placeholder needs no eviction, so it can go in the step of the start.
            taken_since = sum(
                bool(seat.virtual and seat.bound_to) and seat.story[-1][2].startswith("Preempted")
                for seat in self._seats_before.get(squad, ())
            )
            assert have_room + taken_since + squad.finished >= squad.minimum, gang

    def _check_waiting_gangs(self):
        """None could start now, and no two that hold room could want the same node."""
        world = self.world
        assembly = world.gangs.collecting.assembly
        gangs = dict.fromkeys(pod.squad.gang for pod in world.pods.values() if pod.squad)
        claimed = Counter()
        for each in gangs:
            assert each.phase is not GangPhase.STARTING, each
            if not each.is_collecting:
                continue
            lacking = each.lacking()
            with world.ledger.trial():
                for pod in [pod for batch in lacking for pod in batch if pod.host]:
                    world.ledger.release(pod)
                could_start = not assembly.barred(lacking) and assembly.place_all(lacking)
            assert not could_start, f"{each} could start"
            claimed.update(assembly.reach(each).nonzero()[0] if each.has_room() else ())
        assert set(claimed.values()) <= {1}, "two gangs each hold part of what both need"

    def calm_down(self):
        """Stop the faults, and require that nothing which could run is left waiting."""
        self.fault_rate = 0
        self.do_deliver_late(self._dice)
        self.wait(400)
        self.check_rest()

    def check_rest(self):
        world = self.world
        for pod in list(world.pods.values()):
            assert self.cluster.pods[pod.spec.uid].node == (pod.bound_to or None), pod
            assert pod.state in ("New", "Waiting", "Held", "Bound"), pod
            is_free = not pod.squad or pod.squad.gang.phase is GangPhase.RUNNING
            if pod.state is WAITING and is_free:
                with world.ledger.trial():
                    if pod.host:
                        world.ledger.release(pod)
                    fits = Fit(world.cluster, pod.spec).feasible().any()
                    assert world.placer.barred(pod) or not fits, f"{pod} could run"
            if pod.state is not BOUND and not pod.spec.gated:
                assert self.cluster.pods[pod.spec.uid].condition, f"{pod} is not told why it waits"
        self._check_waiting_gangs()
        seats = Counter(
            (each.submission.application, each.submission.task_group, each.submission.gang)
            for each in self.placeholders()
        )
        for (app, name, spec), number in seats.items():
            assert number <= next(each.min_member for each in spec.groups if each.name == name)
            assert any(pod.name.startswith(f"{app}-") for pod in self.live()), f"orphans of {app}"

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
        world = self.world
        assert not self.placeholders()
        root = world.tree.root
        leftovers = {
            "pods": world.pods,
            "lanes": world.line.lanes,
            "applications": world.progress.active,
            "reservations": world.reservations.held,
            "collectors": world.gangs.collecting.collectors,
            "usage": root.used or root.pending or root.apps,
            "listeners": world.cluster.signals.listeners,
            "victims": world.evictions.unseen,
        }
        assert not (kept := {name: each for name, each in leftovers.items() if each}), kept
        assert self.deadline is None


def play(seed, length=60):
    rng, sim = random.Random(seed), Turmoil(seed)
    for _ in range(length):
        rng.choice(Turmoil.moves())(sim, rng)
    sim.calm_down()
    sim.drain()
    return sim
