"""Corral's verdicts, from the objects as its own watches read and decode them."""

import asyncio
import random
from contextlib import contextmanager
from typing import NamedTuple

from corral.engine.engine import Engine
from corral.engine.events import PodChanged, Synced
from corral.engine.explain.conditions import no_nodes
from corral.engine.plan import limits
from corral.engine.reasons import Undecided
from corral.engine.rules.fit import Fit
from corral.engine.rules.static import static_filters
from corral.kube.watches import ClusterWatch
from tests.differential.scenario import SCHEDULER

OBSTACLE = "a claim that blocks every node"


class Verdict(NamedTuple):
    nodes: frozenset[str]
    message: str
    decisive: list[str]
    """For each node that exactly one filter rejects, that filter."""


async def read_cluster(client):
    """Return the events of Corral's first lists."""
    events = []

    async def deliver(batch):
        events.extend(batch)

    watch = ClusterWatch(client, scheduler_names=frozenset({SCHEDULER}), deliver=deliver)
    async with asyncio.timeout(60), asyncio.TaskGroup() as group:
        task = group.create_task(watch.run())
        await watch.synced()
        task.cancel()
    return events


def ask_corral(events, seed):
    """Return a `Verdict` for each waiting pod, by name. The engine is never given those pods."""
    waiting = [each.pod for each in events if _is_waiting(each)]
    facts = [each for each in events if not _is_waiting(each)]
    facts.sort(key=lambda event: type(event).__name__)
    random.Random(seed).shuffle(facts)
    engine = Engine()
    engine.apply([*facts[::2], Synced()], now=0)
    engine.decide(now=0)
    # Judging half a cluster first leaves caches and counts that the other half must update.
    for pod in waiting[::2]:
        with _known(engine._core, pod) as spec:
            Fit(engine._core.cluster, spec).feasible()
    engine.apply(facts[1::2], now=0)
    while not engine._core.device_intake.begin_step() or engine._core.devices.matchers.behind:
        pass
    engine.check_invariants()
    verdicts = {}
    for pod in waiting:
        with _known(engine._core, pod) as spec:
            verdicts[pod.name] = _judge(engine._core, spec)
    return verdicts


@contextmanager
def _known(core, pod):
    """Have the allocator of devices know a pod, and take the steps that its selectors need."""
    spec = core.devices.follow(pod, None)
    while True:
        core.devices.matchers.work()
        obstacle = limits.obstacle(Fit(core.cluster, spec))
        if not (obstacle and isinstance(obstacle.reason, Undecided)):
            break
    core.devices.matchers.work()
    yield spec
    core.devices.claims.forget(pod.uid)


def _is_waiting(event):
    return isinstance(event, PodChanged) and event.pod.node is None


def _judge(core, pod):
    if obstacle := limits.obstacle(Fit(core.cluster, pod)):
        return Verdict(frozenset(), obstacle.reason.detail, [OBSTACLE])
    fit, nodes = Fit(core.cluster, pod), core.cluster.nodes
    feasible = fit.feasible()
    allowed = frozenset(nodes.rows[row].name for row in feasible.nonzero()[0])
    assert allowed == {name for name, host in nodes.hosts.items() if fit.allows(host)}, pod
    for best in (fit.best(), fit.best(tightest=True)):
        assert best.name in allowed if allowed else best is None, pod

    filters = [*static_filters(nodes, pod.constraints.node_rules), fit.room, *fit.others]
    rejecting = {name: [] for name in nodes.hosts}
    for each in filters:
        passing = nodes.present.copy()
        each.narrow(passing)
        for row in (nodes.present & ~passing).nonzero()[0]:
            rejecting[nodes.rows[row].name].append(type(each).__name__)
    decisive = [names[0] for names in rejecting.values() if len(names) == 1]
    return Verdict(allowed, no_nodes(fit), decisive)
