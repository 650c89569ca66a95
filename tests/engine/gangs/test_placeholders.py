"""Placeholders exist once each, only for absent members, and never outlive their use."""

import re
from itertools import pairwise

import pytest

from corral.engine.actions import BindPod, CreatePlaceholder, DeletePod, EvictPod
from corral.engine.events import Outcome
from corral.engine.execute.placeholders import placeholder_name
from corral.model.pods import Identity, Phase
from tests.engine.gangs.jobs import GATHERED, Gangs
from tests.engine.harness import amounts, queue, selecting, tree


def with_driver(executors=2, nodes=1, **settings):
    sim = Gangs()
    sim.nodes(nodes)
    sim.driver("etl", executors, **settings)
    return sim


def test_absent_members_get_placeholders_which_are_bound_before_any_member():
    sim = with_driver(groups=["data"]).wait(GATHERED)
    assert [write.pod.name for write in sim.sent(BindPod)] == [*sim.created(), "etl"]
    assert sim.seated() == ["n1", "n1"]
    for placeholder in sim.placeholders():
        assert placeholder.submission.identity == Identity("ada", ("data",))
        assert placeholder.submission.owner_pod == sim.get("etl").uid
    assert sim.notices("etl") == [
        "CreatingPlaceholders",
        "PlaceholderAllocated",
        "PlaceholderAllocated",
        "GangReservationComplete",
    ]


def test_members_that_arrive_within_a_second_of_each_other_need_none():
    sim = with_driver(3)
    for number in range(3):
        sim.wait(0.9).executors("etl", 1, prefix=f"exec-{number}")
    assert (len(sim.settle().placed()), sim.created()) == (4, [])


def test_always_gives_every_member_a_placeholder_as_yunikorn_does():
    sim = Gangs(always_placeholders=True)
    sim.nodes(1)
    sim.job("mpi", 4)
    assert (sim.settle().running(), sim.placeholders()) == ({"mpi": 4}, [])
    assert len(sim.created()) == len(sim.sent(DeletePod)) == 4


@pytest.mark.parametrize("app", ["Nightly_ETL.7", "-", "x" * 200, "données"])
def test_names_are_valid_whatever_the_id(app):
    name = placeholder_name(app, "Spark Executor_" * 9, "uid", 0)
    assert re.fullmatch(r"tg-[a-z0-9-]{1,49}-[a-z0-9]{10}", name)


def test_a_gang_short_of_nodes_shows_its_whole_need_to_an_autoscaler():
    sim = with_driver(3, nodes=0, cpu=2).wait(1000)
    assert [pod.condition.reason for pod in sim.live()] == ["Unschedulable"] * 4
    assert sim.notices("etl") == ["CreatingPlaceholders"]
    sim.node("n1")
    assert not sim.wait(5).sent(BindPod)
    sim.node("n2")
    assert (len(sim.settle().placed()), len(sim.seated()), len(sim.created())) == (1, 3, 3)


def test_a_gang_short_of_quota_asks_for_no_nodes():
    sim = Gangs(tree(queue("a", max={"vcore": 4})))
    sim.nodes(1)
    sim.pod("first", cpu=4, queue="root.a")
    sim.settle().driver("etl", 2, queue="root.a")
    assert sim.wait(60).why("etl").startswith("SchedulingSkipped")
    assert not sim.created()


def test_only_as_many_gangs_ask_for_nodes_as_the_quota_admits():
    sim = Gangs(tree(queue("a", max={"vcore": 4})))
    sim.driver("one", 2, queue="root.a")
    sim.wait(1).driver("two", 2, queue="root.a")
    assert {pod.submission.application for pod in sim.wait(60).placeholders()} == {"one"}


def test_a_member_that_arrives_while_its_gang_waits_makes_a_placeholder_needless():
    sim = with_driver(nodes=0).wait(5)
    sim.executors("etl", 1)
    assert len(sim.wait(5).placeholders()) == 1
    sim.node("n1")
    assert (sim.settle().running(), sim.seated()) == ({"etl": 1, "exec": 1}, ["n1"])


def test_members_that_arrive_while_placeholders_are_being_created_keep_the_room():
    sim = with_driver(3)
    sim.answer(CreatePlaceholder, "hold")
    sim.wait(GATHERED).pods("rival", 3, priority=9)
    sim.settle().executors("etl", 3)
    assert sim.settle().running() == {"etl": 1, "exec": 3}
    sim.release()
    assert not sim.wait(5).placeholders()


@pytest.mark.parametrize("outcome", [Outcome.UNKNOWN, Outcome.THROTTLED])
def test_a_creation_is_repeated_under_the_same_name(outcome):
    sim = with_driver()
    sim.answer(CreatePlaceholder, outcome, times=5)
    assert sim.wait(10).seated() == ["n1", "n1"]
    assert (len(sim.created()), len(set(sim.created()))) == (7, 2)


def test_a_placeholder_that_is_deleted_from_under_a_waiting_gang_is_replaced():
    sim = with_driver(nodes=0).wait(5)
    lost = sim.placeholders()[0]
    sim.delete(lost.name)
    assert sim.wait(5).get(lost.name).uid != lost.uid
    assert sim.why(lost.name).startswith("Unschedulable")


def test_a_bound_placeholder_that_is_deleted_before_the_start_is_replaced():
    sim = with_driver()
    sim.answer(BindPod, "hold", times=1)
    [lost] = [pod for pod in sim.wait(GATHERED).placeholders() if pod.node]
    sim.delete(lost.name)
    sim.settle().release()
    assert (sim.settle().running(), sim.seated()) == ({"etl": 1}, ["n1", "n1"])


def test_a_placeholder_whose_node_is_cordoned_before_the_start_is_made_elsewhere():
    sim = with_driver(cpu=4, nodes=4)
    sim.answer(BindPod, "hold", times=1)
    [cordoned] = sim.wait(GATHERED).seated()
    sim.node(cordoned, cordoned=True)
    sim.settle().release()
    sim.settle().executors("etl", 2, cpu=4)
    assert sim.settle().running() == {"etl": 1, "exec": 2}
    assert len(sim.created()) == 3


def test_a_gang_does_not_start_on_a_placeholder_that_is_being_preempted():
    sim = with_driver(cpu=4, nodes=3)
    sim.answer(BindPod, "hold", times=1)
    [node] = sim.wait(GATHERED).seated()
    sim.answer(EvictPod, "hold")
    sim.pod("daemon", app="daemon", cpu=4, required_node=node, constraints=selecting(host=node))
    sim.settle().carry_out(sim.held.pop(0))
    assert sim.sent(EvictPod)
    assert "etl" not in sim.settle().running()
    sim.release()
    sim.node("n4")
    assert (sim.wait(5).running(), len(sim.seated())) == ({"daemon": 1, "etl": 1}, 2)


def test_a_placeholder_that_its_kubelet_fails_is_deleted_and_not_made_for_ever():
    sim = with_driver()
    sim.answer(BindPod, "hold", times=1)
    sim.wait(GATHERED)
    for _ in range(3):
        [doomed] = [pod for pod in sim.placeholders() if pod.node]
        sim.cluster.finish(doomed.uid, Phase.FAILED)
        assert doomed.uid not in sim.settle().cluster.pods
    sim.release()
    assert (sim.settle().running(), sim.charged()) == ({"etl": 1}, 3)
    assert (len(sim.seated()), len(sim.created())) == (1, 4)
    assert "PlaceholderCreateFailed" in sim.notices("etl")


@pytest.mark.parametrize("kind", [CreatePlaceholder, BindPod])
def test_a_gang_whose_placeholders_are_refused_holds_its_room_without_them(kind):
    sim = with_driver(3, hard=True)
    sim.answer(kind, Outcome.REFUSED, times=3)
    sim.wait(GATHERED).pods("rival", 3)
    assert (sim.wait(5).running(), sim.placeholders()) == ({"etl": 1}, [])
    assert sim.notices("etl").count("PlaceholderCreateFailed") == 1
    sim.executors("etl", 3)
    assert sim.settle().running() == {"etl": 1, "exec": 3}


def test_a_placeholder_that_admission_made_larger_is_charged_as_it_is():
    sim = with_driver(1)
    sim.answer(CreatePlaceholder, "hold")
    sim.wait(GATHERED).release()
    sim.cluster.watch.clear()
    sim.change(sim.created()[0], request=amounts(cpu=3, pods=1))
    assert (sim.settle().running(), sim.charged()) == ({"etl": 1}, 4)


def test_placeholders_are_swept_when_their_driver_fails():
    sim = with_driver().wait(GATHERED)
    sim.cluster.finish(sim.get("etl").uid, Phase.FAILED)
    assert not sim.settle().placeholders()


def test_placeholders_wait_briefly_for_a_later_stage_of_a_job():
    sim = with_driver(3).wait(GATHERED)
    spec = sim.get("etl").submission.gang
    sim.finish("etl")
    sim.wait(20).pod("next", app="etl", gang=spec, task_group="executor", duration=5)
    assert (sim.settle().running(), len(sim.seated())) == ({"next": 1}, 2)
    assert (sim.wait(40).placeholders(), len(sim.created())) == ([], 3)


def test_a_second_run_under_the_same_id_is_a_gang_of_its_own():
    sim = with_driver().wait(GATHERED)
    sim.finish("etl")
    again = sim.wait(5).driver("etl", 2, name="again")
    assert [pod.submission.owner_pod for pod in sim.wait(5).placeholders()] == [again.uid] * 2


def test_a_creation_that_lands_after_its_gang_has_failed_is_swept():
    sim = with_driver(timeout=10, hard=True)
    sim.answer(CreatePlaceholder, "hold")
    assert sim.wait(20).failure("etl")
    sim.release()
    assert (len(sim.placeholders()), sim.wait(5).placeholders()) == (2, [])


def test_a_refused_deletion_is_retried_ever_more_slowly():
    sim = with_driver(1).wait(GATHERED)
    attempts = []

    def refuse(write):
        attempts.append(sim.now)
        return Outcome.REFUSED

    sim.intercept = refuse
    sim.cluster.finish(sim.get("etl").uid, Phase.FAILED)
    assert sim.wait(20).charged() == 1
    assert [after - before for before, after in pairwise(attempts)] == [1, 2, 4, 8]
    sim.release()
    assert (sim.wait(20).placeholders(), sim.charged()) == ([], 0)
