"""When a pod will start, or why that is not known."""

import pytest

from corral.engine.views import Certainty
from corral.model.constraints import Constraints
from tests.engine.backfill.cluster import HOUR, Busy
from tests.engine.harness import queue, term, tree


def test_a_holder_behind_limits_has_a_promise_and_is_told_what_it_waits_for():
    found = Busy().occupy(HOUR, None).job("big", 2).forecast("big-0")
    assert found.certainty is Certainty.PROMISED
    assert found.waits_for == ["pod team/old1 to end, in 1h by its limit"]


def test_a_hint_gives_an_estimate():
    sim = Busy().occupy(HOUR, None, limit=None, expected_runtime=600).job("big", 2)
    assert (sim.forecast("big-0").certainty, sim.start_of("big-0")) == (Certainty.ESTIMATED, 600)
    assert "longer than expected" in sim.until(700).forecast("big-0").waits_for[0]


def test_no_evidence_gives_no_time():
    found = Busy().occupy(HOUR, None, limit=None).job("big", 2).forecast("big-0")
    assert (found.start, found.certainty) == (None, Certainty.UNKNOWN)
    assert found.unknown_because == "a pod in its way on node n1 has no expected end"


def test_those_behind_start_in_turn_and_the_forecast_comes_true():
    sim = Busy().occupy(100, 200)
    jobs = {"first": (2, 1000), "second": (1, 500), "third": (2, 300), "fourth": (2, 900)}
    for name, (size, limit) in jobs.items():
        sim.job(name, size, limit=limit, duration=limit)
    starts = {name: sim.start_of(f"{name}-0") for name in jobs}
    assert starts == {"first": 200, "second": 1200, "third": 1700, "fourth": 2000}
    for name, start in starts.items():
        assert not sim.until(start - 1).runs(f"{name}-0")
        assert sim.until(start).runs(f"{name}-0")


def test_pods_of_one_job_each_have_their_own_turn():
    sim = Busy().occupy(100)
    sim.pods("task", 3, cpu=4, limit=50)
    assert [sim.settle().start_of(f"task-{n}") for n in range(3)] == [100, 150, 200]


def test_quota_delays_a_forecast_and_another_queues_line_does_not():
    sim = Busy(tree(queue("capped", max={"vcore": 4}), queue("open")))
    sim.occupy(500, None, queue="root.capped")
    sim.pod("filler", cpu=4, limit=100, queue="root.open")
    sim.settle().pod("capped", cpu=4, limit=50, queue="root.capped")
    sim.pod("open", cpu=4, limit=50, queue="root.open")
    assert (sim.settle().start_of("capped"), sim.start_of("open")) == (500, 100)


def test_behind_work_of_unknown_length_the_start_is_unknown():
    sim = Busy().occupy(100).job("endless", 1).job("next", 1).job("last", 1)
    assert sim.forecast("next-0").unknown_because == "work that is in its way has no expected end"
    assert "behind the gang of application next" in sim.forecast("last-0").unknown_because


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"cpu": 9}, "no node suits it"),
        ({"constraints": Constraints(affinity=(term(role="db"),))}, "where other pods"),
        ({"constraints": Constraints(anti_affinity=(term(role="db"),))}, "where other pods"),
    ],
)
def test_it_does_not_guess(settings, why):
    sim = Busy().occupy(100)
    sim.pod("odd", **settings)
    assert why in sim.settle().forecast("odd").unknown_because


def test_the_limit_that_it_names_starts_the_job_and_no_longer_one_does():
    sim = Busy().occupy(HOUR, None).job("big", 2).until(600)
    sim.pod("asks", cpu=4)
    limit = sim.settle().forecast("asks").limit_to_start_now
    assert limit == HOUR - 600
    sim.change("asks", limit=limit + 1)
    assert not sim.settle().runs("asks")
    sim.change("asks", limit=limit)
    assert sim.settle().runs("asks")


def test_no_limit_is_named_where_none_would_help():
    sim = Busy().occupy(HOUR, None).job("big", 2).job("wide", 2)
    assert sim.forecast("wide-0").limit_to_start_now is None
