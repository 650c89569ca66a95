"""A new scheduler takes up each gang from what it finds in the cluster."""

import pytest

from corral.engine.actions import BindPod, CreatePlaceholder, DeletePod, Write
from tests.engine.gangs.jobs import GATHERED, Gangs

YUNIKORN = "system:serviceaccount:yunikorn:yunikorn-admin"


def left_by_yunikorn(sim, owner, group, nodes, cpu=1):
    for number, node in enumerate(nodes):
        sim.pod(
            f"tg-{owner.name}-{group}-{number}",
            cpu=cpu,
            node=node,
            app=owner.submission.application,
            user=YUNIKORN,
            gang=owner.submission.gang,
            task_group=group,
            placeholder=True,
            owner_pod=owner.uid,
        )


@pytest.mark.parametrize("lands", [True, False], ids=["lands late", "is lost"])
@pytest.mark.parametrize("writes", range(9))
def test_a_restart_after_any_write_ends_in_the_same_place(writes, lands):
    sim = Gangs()
    sim.nodes(1)
    sim.driver("etl", 3, hard=True)
    sim.intercept = lambda write: "hold" if len(sim.sent(Write)) > writes else None
    if sim.wait(GATHERED).placed():
        sim.executors("etl", 3)
    unfinished = list(sim.settle().held)
    assert unfinished
    sim.restart()
    sim.release()
    sim.pods("rival", 2)
    sim.wait(GATHERED)
    for write in unfinished if lands else ():
        sim.cluster.perform(write)
    if not sim.wait(GATHERED).get("exec-0"):
        assert len(sim.placeholders()) == 3
        sim.executors("etl", 3)
    assert (sim.wait(5).running(), sim.placeholders()) == ({"etl": 1, "exec": 3}, [])


def test_a_waiting_gang_keeps_its_unbound_placeholders():
    sim = Gangs()
    sim.driver("etl", 3)
    before = sim.wait(5).placeholders()
    sim.restart()
    assert (sim.wait(5).placeholders(), len(sim.created())) == (before, 3)


def test_a_partly_bound_gang_is_completed_before_anything_else():
    sim = Gangs()
    sim.nodes(1)
    sim.job("mpi", 4)
    sim.answer(BindPod, "hold", times=3)
    sim.settle().pods("rival", 3, priority=9, created=sim.now - 100)
    sim.restart()
    assert sim.settle().running() == {"mpi": 4}


def test_a_member_whose_placeholder_was_deleted_for_it_does_not_take_a_second():
    sim = Gangs()
    sim.nodes(1)
    sim.driver("etl", 3)
    sim.wait(GATHERED).executors("etl", 1)
    sim.answer(BindPod, "hold", times=1)
    sim.settle().pod("rival", priority=9)
    sim.restart()
    assert (sim.settle().running(), sim.seated()) == ({"etl": 1, "exec": 1}, ["n1", "n1"])


def test_a_running_gang_neither_reserves_again_nor_fails():
    sim = Gangs()
    sim.nodes(1)
    sim.driver("etl", 3, timeout=30, hard=True)
    sim.wait(GATHERED).executors("etl", 3)
    sim.settle().delete("exec-0", "exec-1")
    sim.actions.clear()
    sim.restart()
    assert sim.wait(1000).running() == {"etl": 1, "exec": 1}
    assert not sim.sent(Write)


def test_surviving_placeholders_of_a_running_gang_still_time_out():
    sim = Gangs()
    sim.nodes(1)
    sim.driver("etl", 3, timeout=30)
    sim.wait(GATHERED).restart()
    assert len(sim.wait(29).seated()) == 3
    assert not sim.wait(1).seated()


def test_yunikorns_placeholders_count_and_only_the_missing_one_is_created():
    sim = Gangs()
    sim.nodes(1)
    driver = sim.driver("etl", 3)
    left_by_yunikorn(sim, driver, "driver", ["n1"])
    left_by_yunikorn(sim, driver, "executor", ["n1", None])
    sim.restart()
    assert (sim.wait(GATHERED).running(), sim.seated()) == ({"etl": 1}, ["n1"] * 3)
    assert len(sim.sent(CreatePlaceholder)) == len(sim.sent(DeletePod)) == 1
    sim.executors("etl", 3)
    assert (sim.settle().running(), sim.seated()) == ({"etl": 1, "exec": 3}, [])


def test_a_deadlock_that_yunikorn_left_is_settled_for_the_older_gang():
    sim = Gangs()
    sim.nodes(1)
    for name, age in (("one", 20), ("two", 10)):
        first, *_ = sim.job(name, 3, created=sim.now - age)
        left_by_yunikorn(sim, first, "all", ["n1", "n1", None])
    sim.restart()
    assert (sim.wait(5).running(), sim.placeholders()) == ({"one": 3}, [])


def test_placeholders_that_yunikorn_made_twice_are_cut_to_the_need():
    sim = Gangs()
    sim.nodes(2)
    driver = sim.driver("etl", 2, node="n1")
    sim.executors("etl", 1, node="n1")
    left_by_yunikorn(sim, driver, "driver", ["n2"])
    left_by_yunikorn(sim, driver, "executor", [None, "n2", None])
    sim.restart()
    assert [pod.node for pod in sim.settle().placeholders()] == ["n2"]


def test_placeholders_whose_owner_ended_meanwhile_are_swept():
    sim = Gangs()
    sim.nodes(1)
    sim.driver("etl", 3)
    sim.wait(10).finish("etl")
    sim.restart()
    assert not sim.settle().placeholders()
