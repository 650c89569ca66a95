"""Held room goes to work that will be gone in time, or that the holder can spare."""

import pytest

from corral.config.values import Backfill
from corral.model.constraints import Constraints, HostPort
from tests.engine.backfill.cluster import HOUR, Busy
from tests.engine.harness import queue, term, tree


def holding(queues=None, **options):
    """A gang holds an idle node, and will have its other in an hour."""
    return Busy(queues, **options).occupy(HOUR, None).job("big", 2, limit=HOUR)


@pytest.mark.parametrize(
    ("timing", "borrows"),
    [
        ({"limit": HOUR}, True),
        ({"limit": HOUR + 1}, False),
        ({"expected_runtime": 60}, True),
        ({"expected_runtime": 2 * HOUR}, False),
        ({"expected_runtime": 60, "limit": 2 * HOUR}, False),
        ({}, False),
    ],
)
def test_only_what_ends_in_time_borrows(timing, borrows):
    sim = holding()
    sim.pod("short", duration=60, **timing)
    assert sim.settle().runs("short") == borrows
    assert sim.held_nodes() == ["n1", "n2"]
    assert sim.until(HOUR).runs("big-0")


def test_the_grace_period_counts():
    sim = holding()
    sim.pod("short", limit=HOUR - 10)
    sim.change("short", grace=30.0)
    assert not sim.settle().runs("short")


@pytest.mark.parametrize(
    ("mode", "borrowers"),
    [
        (Backfill.PREDICTED, ["limited", "report-2"]),
        (Backfill.DECLARED, ["limited"]),
        (Backfill.OFF, []),
    ],
)
def test_the_setting_says_what_evidence_counts(mode, borrowers):
    sim = Busy(backfill=mode).occupy(HOUR, None)
    sim.pod("report-1", duration=60, user="bo")
    sim.wait(100).job("big", 2)
    sim.pod("limited", limit=60)
    sim.pod("report-2", user="bo")
    sim.pod("stranger", user="cy")
    sim.settle()
    assert [name for name in ("limited", "report-2", "stranger") if sim.runs(name)] == borrowers


def test_a_waiting_pod_borrows_once_a_run_like_it_has_ended():
    sim = Busy().occupy(HOUR, None, None)
    sim.node("n3", cpu=1)
    sim.pod("report-1", duration=60, user="bo", node="n3")
    sim.job("big", 2).pod("report-2", user="bo", cpu=2)
    assert not sim.until(59).runs("report-2")
    assert sim.until(61).runs("report-2")


def test_the_shortest_goes_first_but_not_before_a_higher_priority():
    sim = Busy().occupy(HOUR, None).job("big", 2, priority=9)
    for name, limit, priority in [("slow", 900, 0), ("quick", 100, 0), ("urgent", 1000, 1)]:
        sim.pod(name, cpu=4, limit=limit, duration=limit, priority=priority)
    assert sim.settle().runs("urgent")
    assert (sim.until(1000).runs("quick"), sim.runs("slow")) == (True, False)
    assert sim.until(1100).runs("slow")


def test_the_queue_with_the_smaller_share_borrows_first():
    sim = Busy(tree(queue("rich"), queue("poor"))).occupy(HOUR, None, queue="root.rich")
    sim.job("big", 2, queue="root.poor")
    sim.pod("quick", cpu=4, limit=10, queue="root.rich")
    sim.pod("slow", cpu=4, limit=900, queue="root.poor")
    assert (sim.settle().runs("slow"), sim.runs("quick")) == (True, False)


def test_a_gang_borrows_whole_or_not_at_all():
    sim = Busy().occupy(HOUR, None, None).job("big", 3)
    sim.job("wide", 3, limit=60).job("long", 2, limit=2 * HOUR)
    sim.job("fits", 2, limit=60, duration=60)
    assert [sim.runs(f"{name}-1") for name in ("wide", "long", "fits")] == [False, False, True]
    assert sim.until(HOUR).runs("big-0")


def test_what_the_holder_will_not_need_goes_to_anybody():
    sim = Busy().occupy(HOUR, HOUR, cpu=2).job("big", 2, cpu=3)
    sim.pods("endless", 3)
    assert sim.settle().running()["endless"] == 2
    assert sim.until(HOUR).runs("big-0")


def test_nothing_is_spared_to_a_pod_that_could_shut_the_holder_out():
    sim = Busy().occupy(HOUR, HOUR, cpu=2).job("big", 2, cpu=3, labels={"role": "db"})
    sim.pod("averse", constraints=Constraints(anti_affinity=(term(role="db"),)))
    assert not sim.settle().runs("averse")


def test_a_borrower_may_use_the_holders_port_meanwhile():
    port = Constraints(ports=(HostPort(80),))
    sim = Busy().occupy(HOUR, None).job("big", 2, constraints=port)
    sim.pod("short", limit=60, duration=60, constraints=port)
    assert sim.settle().runs("short")
    assert sim.until(HOUR).runs("big-0")


def test_held_quota_is_lent_too():
    sim = Busy(tree(queue("team", max={"vcore": 8})))
    sim.occupy(HOUR, None, None, queue="root.team").job("big", 2, queue="root.team")
    sim.pod("long", limit=2 * HOUR, queue="root.team")
    sim.pod("short", limit=60, duration=60, queue="root.team")
    assert (sim.settle().runs("long"), sim.runs("short")) == (False, True)
    assert sim.until(HOUR).runs("big-0")


def test_nothing_is_lent_while_no_awaited_end_is_known():
    sim = Busy().occupy(None, None)
    sim.pod("unknown", node="n1", cpu=4)
    sim.job("big", 2).pod("short", limit=1)
    assert not sim.settle().runs("short")


def test_a_user_who_overran_borrows_no_more_until_the_holder_starts():
    sim = holding()
    sim.pod("liar", user="bo", expected_runtime=60, duration=HOUR + 600)
    sim.until(HOUR + 60)
    sim.pod("again", user="bo", expected_runtime=10, duration=10)
    sim.pod("honest", user="cy", limit=10, duration=10)
    assert (sim.settle().runs("again"), sim.runs("honest")) == (False, True)
    assert sim.until(HOUR + 600).runs("big-0")
    assert not sim.evicted


def test_an_overrunning_borrower_is_evicted_only_on_request_and_once_it_is_in_the_way():
    sim = holding(overrun_margin=300.0)
    sim.pod("early", expected_runtime=60)
    sim.pod("late", expected_runtime=HOUR - 100)
    assert not sim.until(HOUR - 1).evicted
    assert sim.until(HOUR + 199).evicted == ["early"]
    assert sim.until(HOUR + 201).evicted == ["early", "late"]
    assert sim.runs("big-0")


def test_a_restart_keeps_the_plan_and_its_borrowers():
    sim = holding()
    sim.pod("short", limit=600, duration=600)
    sim.wait(10).restart()
    sim.pod("long", limit=2 * HOUR)
    assert (sim.wait(5).runs("long"), sim.start_of("big-0")) == (False, HOUR)
    assert sim.until(HOUR).runs("big-0")
