"""Large work starts on a cluster that small pods keep full, and idles no more than it must."""

import functools
import random

import pytest

from corral.model.constraints import AffinityTerm, Constraints, PodQuery
from corral.model.selectors import EVERYTHING, Selector
from corral.model.values import FrozenMap
from tests.engine.gangs.rig import DIALECTS, HARD, POD_GROUP, SOFT, Rig, cores
from tests.engine.harness import queue, term, tree

LIFE = 1200
ARRIVAL = 60


class Busy(Rig):
    """Each node has room for four small pods, which last about `LIFE` and always have a backlog."""

    def __init__(self, nodes, seed=0, **big):
        super().__init__(tree(queue("small"), queue("big", **big)))
        self._rng, self._made = random.Random(seed), 0
        self.nodes(nodes)
        for node in self.cluster.nodes:
            for _ in range(4):
                self._add_small(self._rng.uniform(1, LIFE), node=node)
        self.churn(ARRIVAL)

    def churn(self, seconds, until=lambda: False):
        end = self.now + seconds
        while self.now < end and not until():
            waiting = sum(not pod.node and pod.name.startswith("small") for pod in self.live())
            for _ in range(len(self.cluster.nodes) - waiting):
                self._add_small(self._rng.uniform(LIFE / 2, LIFE * 1.5))
            self.wait(min(60, end - self.now))
        return self

    def starts(self, size):
        """How long each large pod waits."""
        began = self.now
        self.churn(4 * LIFE, until=lambda: self.count("big") == size)
        return [when - began for name, when in self.bound_at.items() if name.startswith("big-")]

    def _add_small(self, duration, **settings):
        self._made += 1
        app = f"small{self._made // 10}"
        self.pod(f"small-{self._made}", app=app, queue="root.small", duration=duration, **settings)


@functools.cache
def wait_when_loose(seed):
    sim = Busy(12, seed)
    sim.pods("big", 3, cpu=4, queue="root.big")
    waits = sim.starts(3)
    assert len(waits) == 3
    return max(waits)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_gang_of_whole_nodes_starts_about_as_soon_as_its_pods_would_loose(dialect, seed):
    sim = Busy(12, seed)
    sim.gang("big", 3, dialect, cpu=4, queue="root.big")
    waits = sim.starts(3)
    assert (len(waits), len(set(waits))) == (3, 1)
    assert waits[0] <= wait_when_loose(seed) + 600


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_gang_that_needs_every_node_outlasts_its_default_timeout(dialect):
    sim = Busy(4)
    sim.gang("big", 4, dialect, cpu=4, queue="root.big")
    waits = sim.starts(4)
    assert (len(waits), len(set(waits))) == (4, 1)
    assert 900 < waits[0] <= 2 * LIFE


def test_a_gang_starts_though_the_scheduler_restarts_while_it_waits():
    sim = Busy(8)
    sim.gang("big", 3, HARD, cpu=4, queue="root.big")
    sim.churn(400).restart()
    waits = sim.starts(3)
    assert (len(waits), len(set(waits))) == (3, 1)
    assert waits[0] <= 1.5 * LIFE


def test_a_driver_gets_whole_nodes_for_executors_that_do_not_exist_yet():
    sim = Busy(8)
    sim.driver("etl", 2, cpu=4, timeout=None, hard=True, queue="root.big")
    sim.churn(2 * LIFE, until=lambda: sim.count("etl"))
    sim.executors("etl", 2, cpu=4, queue="root.big")
    assert (sim.settle().count("etl"), sim.count("exec")) == (1, 2)


def test_a_waiting_gang_leaves_the_other_nodes_full():
    sim = Busy(8)
    sim.gang("big", 2, cpu=4, queue="root.big")
    for _ in range(20):
        sim.churn(60)
        assert sum(sim.cluster.used[node].get("cpu") == 4000 for node in sim.cluster.nodes) >= 6


def test_a_timeout_that_the_user_wrote_runs_out_even_on_course():
    sim = Busy(4)
    sim.gang("wide", 16, HARD, cpu=1, timeout=60, queue="root.big")
    assert sim.churn(900).failure("wide-0").startswith("ResourceReservationTimeout")


@pytest.mark.parametrize("dialect", [SOFT, HARD])
def test_a_default_timeout_runs_out_when_no_awaited_pod_ends(dialect):
    sim = Rig()
    sim.nodes(2)
    sim.occupy("n1")
    sim.gang("big", 2, dialect, cpu=4)
    assert not sim.wait(890).count("big")
    sim.wait(1000)
    assert (sim.count("big"), bool(sim.failure("big-0"))) == (dialect == SOFT, dialect == HARD)


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("shape", ["pods", "gangs", "user's limit"])
def test_a_queue_holds_no_more_than_its_maximum(shape, nodes):
    most = cores(4 * nodes)
    limits = [{"users": ["*"], "maxresources": most}]
    sim = Busy(16, **{"limits": limits} if shape == "user's limit" else {"max": most})
    for number in range(8):
        if shape == "gangs":
            sim.gang(f"big{number}", 2, POD_GROUP, cpu=2, queue="root.big")
        else:
            sim.pod(f"big{number}", app=f"big{number}", cpu=4, queue="root.big")
    for _ in range(12):
        assert sim.churn(60).count("small") >= 4 * (16 - nodes)


ACROSS_NAMESPACES = {
    "any namespace": EVERYTHING,
    "labelled namespaces": Selector.of({"team": "ml"}),
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("namespaces", ACROSS_NAMESPACES.values(), ids=ACROSS_NAMESPACES)
@pytest.mark.parametrize("drawn_to", ["rank", "cache"])
def test_a_gang_whose_affinity_selects_namespaces_holds_room(dialect, namespaces, drawn_to):
    sim = Rig()
    for name in ("team", "data"):
        sim.namespace(name, labels=FrozenMap({"team": "ml"}))
    sim.nodes(2, labels={"zone": "a"})
    sim.pod("cache", namespace="data", labels={"role": "cache"}, cpu=0, node="n1")
    sim.occupy("n1")
    near = AffinityTerm(PodQuery(Selector.of({"role": drawn_to}), (), namespaces), "zone")
    rules = Constraints(affinity=(near,))
    sim.gang("big", 2, dialect, cpu=4, labels={"role": "rank"}, constraints=rules)
    sim.wait(5).pod("small")
    assert not sim.wait(5).count("small")
    sim.finish("on-n1")
    assert sim.wait(1).count("big") == 2


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("lasting", ["daemons", "foreign pods", "static pods"])
@pytest.mark.parametrize(("size", "cpu"), [(16, 1), (2, 4)])
def test_a_gang_holds_nothing_if_it_needs_room_that_is_never_freed(dialect, lasting, size, cpu):
    sim = Rig()
    sim.nodes(4)
    if lasting == "daemons":
        sim.daemons("100m")
    else:
        sim.occupy(*sim.cluster.nodes, cpu="100m", foreign=True, static=lasting == "static pods")
    sim.gang("big", size, dialect, cpu=cpu)
    sim.wait(5).pods("small", 12)
    assert (sim.wait(1).count("small"), sim.count("big")) == (12, 0)


def test_a_gang_lets_go_once_a_daemon_set_makes_it_impossible():
    sim = Rig()
    sim.nodes(2)
    sim.occupy("n1", cpu=1)
    sim.gang("big", 2, cpu=4)
    sim.wait(5).pods("small", 5)
    assert not sim.wait(5).count("small")
    sim.daemons("100m")
    assert sim.wait(60).count("small") == 5


def test_a_gang_holds_again_once_the_daemon_set_is_gone():
    sim = Rig()
    sim.nodes(2)
    sim.occupy("n1", cpu=1)
    sim.daemons("100m")
    sim.gang("big", 2, cpu=4)
    sim.wait(5).delete("daemon-n1", "daemon-n2")
    sim.wait(5).pod("small")
    assert not sim.wait(5).count("small")
    sim.finish("on-n1")
    assert sim.wait(1).count("big") == 2


def test_a_gang_holds_the_nodes_that_can_become_free():
    sim = Rig()
    sim.nodes(4)
    sim.occupy("n1", "n2", cpu="100m", foreign=True)
    sim.occupy("n3", "n4", cpu=3)
    sim.gang("big", 2, cpu=4)
    sim.wait(5).pods("small", 8)
    assert sim.wait(5).nodes_of("small") == ["n1"] * 3 + ["n2"] * 3
    sim.finish("on-n3", "on-n4")
    assert sim.wait(1).nodes_of("big") == ["n3", "n4"]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("waiter", ["pod", "gang", "pod that came first"])
def test_what_waits_only_for_held_room_is_told_who_holds_it(dialect, waiter):
    sim = Rig()
    sim.nodes(2)
    sim.occupy("n1", "n2")
    if waiter == "pod that came first":
        sim.pod("small-0", priority=-1)
    sim.wait(5).gang("training", 2, dialect, cpu=4)
    sim.wait(5).finish("on-n2")
    if waiter == "pod":
        sim.wait(5).pod("small-0")
    elif waiter == "gang":
        sim.wait(5).gang("small", 2, dialect)
    found = sim.wait(40).explanation("small-0")
    assert found.cause == ("gang" if waiter == "gang" else "held")
    assert "training" in found.summary
    assert "training" in sim.why("small-0")
    assert not [each for each in found.remedies if "smaller" in each or "less" in each]


def test_a_pod_that_would_not_fit_anyway_does_not_blame_the_holder():
    sim = Rig()
    sim.nodes(2)
    sim.occupy("n1", "n2", cpu=2, labels={"role": "old"})
    sim.gang("training", 2, cpu=4)
    sim.wait(5).pod("large", cpu=3)
    sim.pod("shy", constraints=Constraints(anti_affinity=(term(role="old"),)))
    sim.wait(5)
    assert [sim.explanation(name).cause for name in ("large", "shy")] == ["nodes", "nodes"]


def test_pods_that_outrank_a_gang_get_its_held_room_even_if_it_frees_all_at_once():
    sim = Rig()
    sim.nodes(1)
    sim.occupy("n1")
    sim.gang("low", 2, cpu=2, priority=3)
    sim.wait(5).pods("high", 2, cpu=2, priority=4)
    sim.wait(5).finish(*sim.placed())
    assert sim.settle().running() == {"high": 2}
