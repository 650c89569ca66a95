"""`corral.fairshare.halflife` orders queues, and a leaf's users, by what they have used."""

import math
import random
from collections import Counter

import pytest

from corral.config.properties import READERS
from corral.engine import events
from corral.engine.views import render
from corral.service import checkpoint
from corral.sim.simulation import Simulation
from tests.engine.gangs.rig import POD_GROUP, SOFT, Rig, cores
from tests.engine.harness import START, queue, tree

HOUR, DAY = 3600, 86400
SIDES = {
    "queues": lambda name: {"queue": f"root.{name}"},
    "users": lambda name: {"queue": "root.a", "user": name},
}
either_side = pytest.mark.parametrize("side", SIDES.values(), ids=SIDES)


def queues(halflife="1h", **settings):
    leaves = [queue(name, **settings.get(name, {})) for name in "abc"]
    return tree(*leaves, root={"properties": {"corral.fairshare.halflife": halflife}})


def cluster(halflife="1h", nodes=1, **settings):
    sim = Rig(queues(halflife, **settings))
    sim.nodes(nodes)
    return sim


def core_seconds(sim, path, user=None):
    view = sim.view
    seconds, _ = view.past_use.read(view.queues[path], user, view.nodes.capacity, sim.now)
    return seconds.get("cpu", 0) / 1000


def decayed(cpu, start, end, now, halflife=HOUR):
    """The integral, summed second by second."""
    return sum(cpu * 0.5 ** ((now - time - 0.5) / halflife) for time in range(start, end))


def restart_with_checkpoint(sim, gap=0):
    text = checkpoint.encode_use(sim.view.past_use.recollection(sim.now))
    sim.cluster.advance(sim.now + gap)
    sim.restart()
    sim.cluster.watch.insert(-1, checkpoint.decode_use(text))
    return sim.settle()


def two_teams(side, halflife, dialect, *, hinted=False, **settings):
    """Return the long jobs' share of two weeks. Each team always has two jobs waiting."""
    sim, used, serials = (
        cluster(halflife, nodes=2 if dialect else 1, **settings),
        Counter(),
        Counter(),
    )
    sim.step = lambda: Simulation.step(sim)  # Checking the invariants at each step takes long.
    lengths = {"a": 10 * HOUR, "b": HOUR}
    while sim.now < START + 14 * DAY:
        for team, length in lengths.items():
            waiting = {it.submission.application for it in sim.live() if not it.node}
            for _ in range(2 - sum(name.startswith(team) for name in waiting)):
                serials[team] += 1
                name, job = f"{team}{serials[team]}", {"cpu": 4, "duration": length, **side(team)}
                job["expected_runtime"] = length if hinted else None
                if dialect:
                    sim.gang(name, 2, dialect, **job)
                else:
                    sim.pod(name, app=name, **job)
        running = {name[0] for name in sim.settle().placed()}
        used.update(running)
        sim.wait(HOUR)
        for pod in [each for each in sim.cluster.pods.values() if each.ended]:
            sim.cluster.purge(pod.uid)
    assert used.total() == 14 * 24, "the cluster stood idle, or a job started in part"
    return used["a"] / used.total()


@either_side
@pytest.mark.parametrize("dialect", [None, POD_GROUP, SOFT])
def test_two_teams_each_get_about_half_of_two_weeks(side, dialect):
    assert 0.45 <= two_teams(side, "7d", dialect, hinted=dialect == SOFT) <= 0.55


@pytest.mark.parametrize("rival", ["gangs", "small pods"])
@pytest.mark.parametrize("dialect", [None, POD_GROUP])
def test_holding_room_wins_long_jobs_no_more_than_their_share(dialect, rival):
    sim = cluster("7d", nodes=2 if dialect else 1)
    long = {"cpu": 4, "duration": 20 * HOUR, "limit": 22 * HOUR, "queue": "root.a"}
    short = {"duration": 2 * HOUR, "limit": 3 * HOUR, "queue": "root.b"}
    for number in range(16):
        sim.gang(f"a{number}", 2, dialect, **long) if dialect else sim.pod(f"a{number}", **long)
    for number in range(100):
        if rival == "gangs":
            sim.gang(f"b{number}", 2, POD_GROUP, cpu=2 + 2 * bool(dialect), **short)
        else:
            sim.pods(f"b{number}", 2 + 2 * bool(dialect), cpu=2, **short)
    sim.step = lambda: Simulation.step(sim)
    sim.run(START + 14 * DAY)
    used = Counter()
    for pod in (each for each in sim.cluster.pods.values() if each.node):
        used[pod.name[0]] += pod.request["cpu"] * ((pod.finished or sim.now) - pod.started)
    assert 0.45 <= used["a"] / used.total() <= 0.55


def test_equal_guarantees_are_equal_shares_too():
    half = {"guaranteed": cores(2)}
    assert 0.45 <= two_teams(SIDES["queues"], "7d", None, a=half, b=half) <= 0.55


def test_without_it_one_team_gets_nearly_everything():
    assert not 0.2 < two_teams(SIDES["queues"], "0s", None) < 0.8


def test_the_figure_is_the_decayed_integral_and_needs_no_tick():
    sim = cluster()
    sim.pod("first", cpu=3, duration=1000, queue="root.a")
    sim.wait(500).pod("second", app="other", duration=4000, queue="root.a", user="bo")
    sim.wait(9500)
    first, second = decayed(3, 0, 1000, 10_000), decayed(1, 500, 4500, 10_000)
    assert core_seconds(sim, "root.a") == pytest.approx(first + second)
    assert core_seconds(sim, "root.a", "bo") == pytest.approx(second)
    assert sim.deadline is None


def test_held_room_placeholders_and_promises_are_no_use():
    sim = cluster(nodes=2, b={"guaranteed": cores(4)})
    sim.driver("spark", 2, queue="root.a", priority=9)
    sim.wait(5).occupy("n2", cpu=2, queue="root.c", grace=25)
    sim.gang("waiting", 2, POD_GROUP, cpu=4, queue="root.a", user="bo")
    sim.wait(1).pod("preemptor", app="preemptor", cpu=4, queue="root.b")
    sim.wait(50)
    assert (len(sim.seated()), "preemptor" in sim.placed()) == (2, False)
    assert core_seconds(sim, "root.a") == pytest.approx(55, abs=2)
    assert core_seconds(sim, "root.b") == core_seconds(sim, "root.a", "bo") == 0


@either_side
@pytest.mark.parametrize(("seconds", "winner"), [(250, "b"), (350, "a")])
def test_a_running_sibling_overtakes_an_idle_one_between_events(side, seconds, winner):
    sim = cluster("7d")
    sim.pod("a-past", app="a-past", cpu=3, duration=100, **side("a"))
    sim.wait(100).pod("b-now", app="b-now", **side("b"))
    sim.pod("filler", foreign=True, cpu=3, node="n1", duration=seconds)
    sim.settle()
    for name in "ab":
        sim.pod(name, app=name, cpu=3, **side(name))
    assert set(sim.wait(seconds).placed()) == {"b-now", winner}


@either_side
@pytest.mark.parametrize("seed", range(4))
def test_freed_room_always_goes_to_the_least_used(side, seed):
    rng, names = random.Random(seed), [f"t{number}" for number in range(16)]
    leaves = map(queue, ["a", *names])
    sim = Rig(tree(*leaves, root={"properties": {"corral.fairshare.halflife": "10m"}}))
    sim.nodes(2)
    for name in names:
        for number in range(6):
            sim.pod(f"{name}-{number}", app=name, duration=rng.uniform(20, 900), **side(name))
    sim.run()
    pods = list(sim.cluster.pods.values())

    def use(name, now):
        runs = [it for it in pods if it.submission.application == name and it.started < now]
        return sum(
            0.5 ** ((now - min(it.finished, now + 0.6)) / 600) - 0.5 ** ((now - it.started) / 600)
            for it in runs
        )

    for pod in (each for each in pods if each.started > START):
        waiting = {it.submission.application for it in pods if it.started >= pod.started}
        least = min(use(name, pod.started) for name in waiting)
        assert use(pod.submission.application, pod.started) <= least + 1e-3


@either_side
def test_equals_take_turns_within_an_instant(side):
    sim = cluster(nodes=2)
    for name in "ab":
        sim.pods(name, 8, **side(name))
    assert sim.settle().running() == {"a": 4, "b": 4}


@either_side
def test_priority_still_comes_first(side):
    sim = cluster()
    sim.pod("past", cpu=4, duration=100, **side("a"))
    sim.settle().pod("a", app="a", cpu=4, priority=1, **side("a"))
    sim.pod("b", app="b", cpu=4, **side("b"))
    assert set(sim.wait(100).placed()) == {"a"}


def test_a_guarantee_comes_first_and_memory_evicts_nobody():
    sim = cluster(a={"guaranteed": cores(1)})
    sim.pod("past", cpu=4, duration=HOUR, queue="root.a", may_preempt=False)
    sim.wait(HOUR).pods("a", 4, queue="root.a")
    sim.pods("b", 4, queue="root.b")
    assert sim.settle().running() == {"a": 1, "b": 3}
    sim.pods("c", 4, queue="root.c")
    assert (sim.wait(DAY).running(), sim.evicted) == ({"a": 1, "b": 3}, [])


def test_a_dynamic_queue_is_remembered_while_it_does_not_exist():
    properties = {"corral.fairshare.halflife": "1h"}
    sim = Rig(tree(rules=[{"name": "provided", "create": True}], root={"properties": properties}))
    sim.nodes(1)
    sim.pod("past", cpu=4, duration=100, queue="root.a")
    assert "root.a" not in sim.wait(200).view.queues
    for name in "ab":
        sim.pod(name, app=name, cpu=4, queue=f"root.{name}")
    assert set(sim.settle().placed()) == {"b"}


@pytest.mark.parametrize("gap", [0, 2000])
def test_a_restart_neither_loses_nor_doubles_and_counts_the_gap(gap):
    sim = cluster()
    sim.pod("ended", cpu=3, duration=500, queue="root.a")
    sim.pod("running", queue="root.a")
    restart_with_checkpoint(sim.wait(1000), gap).wait(100)
    now = 1100 + gap
    expected = decayed(3, 0, 500, now) + decayed(1, 0, now, now)
    assert core_seconds(sim, "root.a") == pytest.approx(expected)
    assert core_seconds(sim, "root.a", "ada") == pytest.approx(expected)


def test_a_checkpoint_that_is_read_late_reorders_the_line():
    sim = cluster()
    sim.occupy("n1", queue="root.c", duration=10)
    for name in "ab":
        sim.pod(name, app=name, cpu=4, queue=f"root.{name}")
    sim.settle().cluster.watch.append(
        events.UseRecalled(sim.now + DAY, {("root.a", None): (HOUR, {"cpu": 1e6})})
    )
    assert set(sim.wait(10).placed()) == {"b"}


def test_a_reload_starts_from_running_pods_changes_the_rate_and_forgets():
    sim = cluster("0s")
    sim.pod("running", duration=1000, queue="root.a")
    sim.wait(600).configure(queues("1h"))
    assert core_seconds(sim.wait(400), "root.a") == pytest.approx(decayed(1, 0, 1000, 1000))
    sim.configure(queues("1m"))
    assert core_seconds(sim.wait(60), "root.a") == pytest.approx(decayed(1, 0, 1000, 1000) / 2)
    sim.configure(queues("0s"))
    assert not sim.settle().view.past_use.recollection(sim.now).figures


def test_years_of_a_short_half_life_overflow_nothing():
    sim = cluster("1s")
    sim.pod("past", duration=5, queue="root.a")
    sim.pod("always", app="always", queue="root.b")
    sim.wait(3650 * DAY)
    for name in "ba":
        sim.pod(name, app=name, cpu=3, queue=f"root.{name}")
    assert set(sim.settle().placed()) == {"always", "a"}
    assert core_seconds(sim, "root.b") == pytest.approx(1 / math.log(2))


def test_an_explanation_gives_the_figures():
    sim = cluster()
    sim.pod("past", cpu=4, duration=HOUR, queue="root.a")
    sim.wait(HOUR).pod("filler", foreign=True, cpu=4, node="n1")
    sim.pod("mine", app="mine", queue="root.a")
    sim.pod("bos", app="bos", queue="root.a", user="bo")
    sim.pod("theirs", app="theirs", queue="root.b")
    found = sim.settle().explanation("mine")
    assert found.place.applications_ahead == 1
    assert [line[12:] for line in render(found, 200).splitlines() if "half-life" in line] == [
        "Queue root.a: 2 CPUs on average, a share of 50% (half-life 1h).",
        "User ada: 2 CPUs on average, a share of 50% (half-life 1h).",
        "Queue root.b, which goes first: nothing on average, a share of 0% (half-life 1h).",
        "User bo, which goes first: nothing on average, a share of 0% (half-life 1h).",
    ]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("7d", 7 * DAY), ("1d12h", 36 * HOUR), ("168h", 7 * DAY), ("0.5d", DAY / 2), ("0", 0)],
)
def test_a_half_life_may_be_in_days(text, seconds):
    assert READERS["corral.fairshare.halflife"](text) == {"halflife": seconds}


@pytest.mark.parametrize("text", ["7", "-1h", "-7d", "1ms", "d", "7d-1h", "a week", ""])
def test_a_bad_half_life_is_refused(text):
    with pytest.raises(ValueError, match=r"duration|second"):
        READERS["corral.fairshare.halflife"](text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 2}', "it has format 2"),
        (
            '{"format": 1, "saved": 5, "use": [{"queue": "q", "halflife": 0, "seconds": {}}]}',
            "halflife",
        ),
        (
            '{"format": 1, "saved": 5, "use": [{"queue": "", "halflife": 9, "seconds": {"": -1}}]}',
            "seconds",
        ),
        ("[", "Expected"),
    ],
)
def test_a_damaged_checkpoint_names_its_flaw(text, cause):
    with pytest.raises(ValueError, match=cause):
        checkpoint.decode_use(text)


def test_a_checkpoint_is_bounded_and_keeps_the_queues():
    sim = cluster().settle()
    users = {("root.a", f"user-{number}"): (HOUR, {"cpu": 1.0}) for number in range(9000)}
    sim.cluster.watch.append(events.UseRecalled(sim.now, users | {("root.a", None): (HOUR, {})}))
    text = checkpoint.encode_use(sim.settle().view.past_use.recollection(sim.now))
    assert len(text) < checkpoint.MAX_USE_BYTES + 100
    assert ("root.a", None) in checkpoint.decode_use(text).figures
