"""A large pod against a steady stream of small ones."""

import random
from itertools import count

import pytest

from tests.engine.harness import Harness, gang, queue, selecting, task_group, tree

LIFE = 8


class Stream(Harness):
    """Nodes full of one-core pods that end at different times, with more always waiting."""

    def __init__(self, *queues, nodes=2, small=None, seed=0, **options):
        super().__init__(tree(*(queues or (queue("a"), queue("b")))), **options)
        self.nodes(nodes)
        self._dice, self._numbers = random.Random(seed), count()
        self._small = {"queue": "root.a", "app": "small", **(small or {})}
        self.flow(2)

    def flow(self, seconds):
        for _ in range(seconds):
            waiting = [p for p in self.live() if p.name.startswith("small") and not p.node]
            for _ in range(8 - len(waiting)):
                duration = self._dice.uniform(LIFE / 2, LIFE)
                self.pod(f"small-{next(self._numbers)}", duration=duration, **self._small)
            self.wait(1)
        return self

    def large(self, name="large", **settings):
        self.pod(name, **{"app": name, "queue": "root.a", "cpu": 4, **settings})
        return self


def reserved(sim):
    return {pod.spec.name: host.name for pod, host in sim.view.reservations.items()}


def overtaken(free, *queues, **options):
    """Pod `large` wants 4 cores, and has just seen a smaller pod take some of the last node."""
    sim = Harness(tree(*(queues or (queue("a"), queue("b")))), **options)
    for number, cores in enumerate(free, 1):
        sim.node(f"n{number}")
        sim.pod(f"old{number}", queue="root.b", node=f"n{number}", cpu=4 - cores)
    sim.pod("large", app="large", queue="root.a", cpu=4)
    return overtake(sim.wait(3), f"n{len(free)}")


def overtake(sim, node):
    name = f"tiny{len(sim.cluster.pods)}"
    sim.pod(name, queue="root.b", cpu="1m", duration=0.1, constraints=selecting(host=node))
    return sim.wait(1)


def test_without_reservations_a_large_pod_starves():
    assert "large" not in Stream(reservations=False).large().flow(5 * LIFE).placed()


@pytest.mark.parametrize("seed", range(12))
def test_a_large_pod_starts_within_two_lives_of_a_small_one(seed):
    rng = random.Random(seed)
    policy = {"application.sort.policy": ["fifo", "fair"][seed % 2]}
    small = {"queue": ["root.a", "root.b"][seed // 2 % 2]}
    if seed % 3 == 0:
        small["created"] = 0.0  # They have all waited longer.
    queues = (queue("a", properties=policy, max={"vcore": 100}), queue("b"))
    sim = Stream(*queues, nodes=rng.randint(1, 4), small=small, seed=seed)
    assert "large" in sim.large(cpu=rng.choice([3, 4])).flow(2 * LIFE).placed()
    assert not reserved(sim)


def test_large_pods_and_a_gang_take_turns():
    sim = Stream(nodes=4).large("one").large("two")
    sim.large("mpi", gang=gang(task_group("all", 1, cpu=4)), task_group="all")
    assert {"one", "two", "mpi"} <= sim.flow(5 * LIFE).placed().keys()


def test_the_node_closest_to_fitting_is_reserved_and_kept_from_others():
    sim = overtaken([1, 3, 2])
    assert reserved(sim) == {"large": "n2"}
    assert "Node n2 is reserved for this pod" in sim.wait(3).why("large")
    sim.pods("small", 6, queue="root.b")
    assert sim.wait(1).running()["small"] == 3
    sim.finish("old2")
    assert sim.settle().placed()["large"] == "n2"


@pytest.mark.parametrize("flaw", ["cordoned", "foreign"])
def test_a_node_that_will_never_do_is_passed_over(flaw):
    sim = overtaken([1])
    sim.delete("large")
    sim.node("n2", cordoned=flaw == "cordoned")
    sim.pod("there", node="n2", foreign=flaw == "foreign")
    sim.pod("next", app="next", queue="root.a", cpu=4)
    assert reserved(overtake(sim.wait(3), "n1")) == {"next": "n1"}


def test_a_pod_that_fits_no_empty_node_reserves_nothing():
    assert not reserved(Stream().large(cpu=5).flow(LIFE))


def test_a_pod_that_nobody_overtakes_reserves_nothing():
    sim = Harness()
    sim.node("n1")
    sim.pod("old", node="n1")
    sim.pod("large", cpu=4)
    assert not reserved(sim.wait(100))


def test_it_ends_when_the_pod_fits_elsewhere():
    sim = overtaken([3, 1])
    sim.finish("old2")
    assert (sim.settle().placed()["large"], reserved(sim)) == ("n2", {})


def test_it_ends_with_the_pod():
    sim = overtaken([3])
    sim.pod("small", queue="root.b")
    sim.settle().delete("large")
    assert "small" in sim.settle().placed()


def test_it_moves_when_its_node_goes():
    sim = overtaken([3, 1])
    sim.cluster.remove_node("n1")
    assert not reserved(sim.settle())
    assert reserved(overtake(sim, "n2")) == {"large": "n2"}


def test_it_holds_no_quota_and_ends_when_the_queue_fills():
    sim = overtaken([3, 1], queue("a", max={"vcore": 4}), queue("b"))
    sim.pod("mate", app="mate", queue="root.a")
    assert (sim.wait(5).placed()["mate"], reserved(sim)) == ("n2", {})
    assert "root.a has no cpu quota left" in sim.why("large")


def test_small_pods_that_keep_taking_the_quota_are_not_held_back():
    sim = Stream(queue("a", max={"vcore": 6})).large().flow(2 * LIFE)
    assert (sim.running(), reserved(sim)) == ({"small": 6}, {})


def test_it_times_out_once_and_tries_another_node():
    sim = overtaken([3, 1], reservation_timeout=100)
    assert reserved(sim.wait(98)) == {"large": "n1"}
    assert not reserved(sim.wait(2))
    assert reserved(overtake(sim, "n2")) == {"large": "n2"}


def test_it_does_not_go_back_and_forth_between_two_nodes_that_never_clear():
    sim, visited = overtaken([3, 2, 1], reservation_timeout=100), []
    for _ in range(3):
        visited += reserved(sim).values()
        overtake(sim.wait(101), "n3")
    assert visited == ["n1", "n2", "n3"]


def test_after_a_timeout_another_pod_has_its_turn():
    sim = overtaken([3, 1], reservation_timeout=100)
    sim.pod("later", app="later", queue="root.a", cpu=4, memory="1Gi")
    assert reserved(overtake(sim.wait(101), "n2")) == {"later": "n1"}


@pytest.mark.parametrize(
    ("rival", "wins"),
    [
        ({"queue": "root.b"}, False),
        ({"queue": "root.b", "priority": 1}, True),
        ({"queue": "root.a", "priority": 1}, True),
        ({"queue": "root.owner"}, True),
        ({"queue": "root.owner", "priority": -1}, False),
        ({"queue": "root.b", "required_node": "n1", "priority": -1}, True),
    ],
)
def test_it_yields_to_a_more_entitled_pod(rival, wins):
    sim = overtaken([3], queue("a"), queue("b"), queue("owner", guaranteed={"vcore": 2}))
    sim.pod("rival", app="rival", **rival)
    assert ("rival" in sim.settle().placed(), not reserved(sim)) == (wins, wins)


@pytest.mark.parametrize("node", ["n1", "n2"])
def test_a_more_entitled_pod_that_must_wait_too_takes_the_only_reservation(node):
    sim = overtaken([3, 1, 1])
    sim.pod("urgent", app="u", queue="root.a", cpu=4, priority=1, constraints=selecting(host=node))
    sim.wait(3)
    sim.pod("keener", queue="root.b", cpu="1m", priority=1, constraints=selecting(host=node))
    assert reserved(sim.wait(1)) == {"urgent": node}


def test_a_pod_with_a_reservation_still_preempts():
    sim = overtaken([3], queue("a", guaranteed={"vcore": 4}), queue("b"))
    assert reserved(sim) == {"large": "n1"}
    assert (sim.wait(30).placed(), reserved(sim)) == ({"large": "n1"}, {})


def test_turning_reservations_off_ends_them():
    sim = overtaken([3])
    sim.configure(tree(queue("a"), queue("b")), reservations=False)
    assert not reserved(sim.settle())


def test_a_collector_starts_when_the_node_reserved_for_it_clears():
    h = Harness()
    h.node("n1")
    h.node("n2")
    h.pods("small", 2, node="n2")
    spec = gang(task_group("rank", 2, cpu=4))
    h.settle().pods("job", 2, cpu=4, gang=spec, task_group="rank")
    h.wait(5).pod("cheeky", app="cheeky")
    assert [host.name for host in h.wait(1).view.reservations.values()] == ["n2"]
    h.finish("small-0", "small-1", "cheeky")
    assert h.settle().running() == {"job": 2}
