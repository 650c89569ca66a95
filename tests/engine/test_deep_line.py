"""A departure costs in proportion to the requests that it could help, however deep the line."""

import pytest

from corral.engine.actions import BindPod, EvictPod
from corral.engine.plan import search
from corral.engine.plan.planner import Planner
from corral.engine.step import dispatcher
from corral.model.constraints import Constraints
from tests.engine.gangs.jobs import Gangs
from tests.engine.harness import queue, term, tree


@pytest.fixture
def tried(monkeypatch):
    """The requests that the planner has been asked to place."""
    requests, place = [], Planner.place

    def spy(planner, request, fit=None):
        requests.append(request)
        return place(planner, request, fit)

    monkeypatch.setattr(Planner, "place", spy)
    return requests


def full(nodes, *queues, **settings):
    sim = Gangs(tree(*queues) if queues else None)
    for number in range(nodes):
        sim.node(f"n{number}", labels={"rack": f"r{number // 2}"})
        sim.pods(f"old{number}", 4, node=f"n{number}", **settings)
    return sim.settle()


def test_one_departure_tries_one_of_many_shapes(tried):
    sim = full(2)
    for number in range(60):
        sim.pod(f"p{number}", app=f"p{number}", cpu=f"{900 + number}m")
    sim.wait(1)
    tried.clear()
    sim.finish("old0-0")
    assert "p0" in sim.settle().placed()
    assert len(tried) == 1


@pytest.mark.parametrize("rules", [{}, {"affinity": "rack"}, {"anti_affinity": "host"}], ids=str)
def test_gangs_behind_the_holder_are_left_alone_until_they_could_fit(tried, rules):
    sim = full(6)
    for number in range(30):
        name = f"gang{number}"
        terms = {kind: (term(key, app=name),) for kind, key in rules.items()}
        sim.job(name, 4, labels={"app": name}, constraints=Constraints(**terms))
    sim.wait(1)
    tried.clear()
    for pod in ("old0-0", "old2-0", "old4-0"):
        sim.finish(pod)
        sim.settle()
    assert {request.gang.app.id for request in tried} == {"gang0"}


def test_when_a_gang_starts_only_the_next_is_woken_and_each_has_its_turn(tried):
    sim = full(1)
    for number in range(30):
        sim.job(f"gang{number}", 4, duration=10)
    sim.wait(1)
    tried.clear()
    sim.finish(*(f"old0-{number}" for number in range(4)))
    assert sim.settle().running() == {"gang0": 4}
    assert {request.gang.app.id for request in tried} == {"gang0", "gang1"}
    assert sim.wait(295).running() == {"gang29": 4}


def test_a_gang_behind_the_holder_starts_once_its_room_has_come_piece_by_piece():
    sim = full(3)
    sim.job("first", 1, cpu=4)
    sim.wait(1).job("second", 3)
    held = next(iter(sim.wait(1).view.reservations.values())).name
    first, second = sorted({"n0", "n1", "n2"} - {held})
    sim.finish(f"old{held[1]}-0", f"old{held[1]}-1", f"old{held[1]}-2")
    for name in (f"old{first[1]}-0", f"old{second[1]}-0", f"old{first[1]}-1"):
        assert "second" not in sim.settle().running()
        sim.finish(name)
    assert sim.settle().running()["second"] == 3


def test_a_gang_that_guarantees_leave_too_little_is_refused_by_sums(monkeypatch):
    sim = full(
        4,
        queue("guest", guaranteed={"vcore": 9}),
        queue("owner", guaranteed={"vcore": 8}),
        queue="root.guest",
    )
    solved = []
    monkeypatch.setattr(
        "corral.engine.plan.victim_search.VictimSearch.solve", lambda _, host: solved.append(host)
    )
    sim.job("job", 8, queue="root.owner")
    assert "would fall below their guarantees" in sim.wait(60).why("job-0")
    assert not solved


def test_other_queues_are_served_between_the_steps_of_a_long_search(monkeypatch):
    monkeypatch.setattr(search, "EFFORT_PER_STEP", 60)
    monkeypatch.setattr(dispatcher, "EFFORT_IN_TURN", 200)
    queues = queue("guest"), queue("owner", guaranteed={"vcore": 32}), queue("other")
    sim = full(8, *queues, queue="root.guest")
    sim.job("job", 32, queue="root.owner", created=sim.now - 60)
    sim.pod("bystander", cpu=0, app="bystander", queue="root.other", priority=-1)
    kinds = [type(it) for it in sim.wait(1).actions if isinstance(it, BindPod | EvictPod)]
    assert kinds[0] is BindPod
    assert sim.running()["job"] == 32
