"""Disruption budgets, and all that happens between a plan and the preemptor's binding."""

import math

import pytest

from corral.engine.actions import DeletePod, EvictPod
from corral.engine.events import Outcome
from tests.engine.harness import queue, tree
from tests.engine.preemption.scenes import DELAY, Scene, cores

DB = {"role": "db"}
NOTICE = "Preempted by pod team/ask, whose queue root.owner is under its guarantee"


def test_a_plan_goes_around_a_budget():
    sim = Scene()
    sim.budget(1, **DB)
    sim.occupy("db", 3, labels=DB, priority=-5)
    sim.occupy("other")
    assert sim.ask(cpu=2).victims() == ["db", "other"]
    assert [each.dry_run for each in sim.sent(EvictPod)] == [True, True, False, False]


@pytest.mark.parametrize("relax", [lambda sim: sim.budget(2, **DB), Scene.remove_budget])
def test_a_budget_holds_until_it_changes_or_goes(relax):
    sim = Scene()
    sim.occupy("db", 4, labels=DB)
    sim.budget(1, **DB)
    assert sim.ask(cpu=2).is_stopped_by("disruption budget team/keep allows no more")
    assert not sim.sent(EvictPod)
    relax(sim)
    assert sim.wait(5).running() == {"db": 2, "ask": 1}


@pytest.mark.parametrize("leniency", ["always_allows_unready", "is_met", None])
def test_a_lenient_budget_lets_a_pod_go_once_it_is_unready(leniency):
    sim = Scene()
    sim.occupy("db", 4, labels=DB)
    sim.budget(0, fields=leniency and {leniency: True}, **DB)
    assert sim.ask().is_stopped_by("team/keep allows no more")
    sim.change("db-1", unready=True)
    assert sim.wait(5).evicted == (["db-1"] if leniency else [])


def test_a_budget_follows_its_selector():
    sim = Scene()
    sim.occupy("db", 4, labels=DB)
    sim.budget(0)
    assert sim.ask().is_stopped_by("team/keep allows no more")
    sim.budget(0, role="web")
    assert sim.wait(5).victims() == ["db"]


def test_preemptors_share_a_budget():
    sim = Scene()
    sim.occupy("db", 4, labels=DB)
    sim.budget(2, **DB)
    sim.pods("ask", 4, queue="root.owner")
    assert sim.wait(100).running() == {"db": 2, "ask": 2}
    assert len(sim.sent(EvictPod)) == 2


def test_a_pod_under_two_budgets_cannot_be_evicted():
    sim = Scene()
    sim.occupy("db", 4, labels=DB)
    sim.budget(4, "one", **DB)
    sim.budget(4, "two", **DB)
    assert sim.ask().is_stopped_by("disruption budgets one and two cover the same pod")


def test_plain_deletion_ignores_budgets():
    sim = Scene(honour_budgets=False)
    sim.occupy("db", 4, labels=DB)
    sim.budget(0, **DB)
    assert sim.ask(cpu=2).running() == {"db": 2, "ask": 1}
    assert [each.disruption for each in sim.sent(DeletePod)] == [NOTICE] * 2
    assert not sim.sent(EvictPod)


def test_a_refused_dry_run_costs_nobody_their_pod_and_leads_to_a_new_plan():
    sim = Scene(nodes=2)
    sim.occupy("cheap", 2, cpu=2, priority=-5)
    sim.occupy("other", 2, cpu=2, node="n2")
    sim.answer_evictions(Outcome.REFUSED, of="cheap-0")
    assert sim.ask(cpu=4).running() == {"cheap": 2, "ask": 1}
    assert not sim.notices("cheap-0") + sim.notices("cheap-1")


def test_a_budget_that_shrinks_during_the_dry_runs_calls_the_plan_off():
    sim = Scene()
    sim.occupy("db", 4, labels=DB)
    sim.budget(2, **DB)
    sim.answer_evictions("hold")
    sim.ask(cpu=2).budget(1, **DB)
    sim.release()
    assert sim.wait(5).is_stopped_by("team/keep allows no more")


def test_a_refused_eviction_frees_the_promise_and_is_tried_again_later():
    sim = Scene()
    sim.occupy("guest", cpu=3)
    sim.answer_evictions(Outcome.REFUSED)
    assert sim.ask(cpu=4).is_stopped_by("an eviction was refused (the test says so)")
    assert sim.get("ask").nominated_node is None
    assert sim.core.tree.root.used == sim.cluster.used["n1"]
    assert not sim.core.tree.root.leaving
    assert len(sim.sent(EvictPod)) == 1
    sim.release()
    assert sim.wait(35).running() == {"ask": 1}


@pytest.mark.parametrize("outcome", [Outcome.UNKNOWN, Outcome.THROTTLED])
@pytest.mark.parametrize("dry_run", [True, False])
def test_an_unanswered_eviction_is_repeated_and_nobody_else_is_chosen(outcome, dry_run):
    sim = Scene()
    sim.occupy("guest", 4)
    sim.answer_evictions(outcome, dry_run=dry_run)
    assert not sim.ask(cpu=2).evicted
    sim.release()
    assert sim.wait(15).running() == {"guest": 2, "ask": 1}
    assert {each.pod.name for each in sim.sent(EvictPod)} == set(sim.evicted)


def test_an_eviction_that_is_never_answered_is_given_up():
    sim = Scene()
    sim.occupy("cheap", cpu=2, priority=-5)
    sim.occupy("other", cpu=2)
    sim.answer_evictions(Outcome.UNKNOWN, of="cheap-0")
    assert sim.ask(wait=DELAY + 65).running() == {"cheap": 1, "ask": 1}


def test_the_room_is_held_and_there_is_no_second_round():
    sim = Scene()
    sim.occupy("quick", cpu=1, grace=1, controlled=True)
    sim.occupy("slow", cpu=1, grace=20, controlled=True)
    sim.occupy("vip", cpu=2, priority=5)
    sim.ask(cpu=2).pod("thief", queue="root.guest", priority=100)
    assert sim.wait(5).running() == {"slow": 1, "vip": 1}
    assert sim.get("ask").nominated_node == "n1"
    assert sim.why("ask") == "Unschedulable: it waits for preempted pods to leave node n1"
    assert sim.wait(100).running() == {"vip": 1, "ask": 1}
    assert sim.victims() == ["quick", "slow"]


@pytest.mark.parametrize("grace", [0, 3])
@pytest.mark.parametrize("answer", ["prompt", "late", "lost"])
def test_each_victim_gets_one_event(grace, answer):
    sim = Scene()
    sim.occupy("guest", 2, cpu=2, grace=grace)
    if answer != "prompt":

        def land_unanswered(write):
            if isinstance(write, EvictPod) and not write.dry_run:
                sim.cluster.perform(write)
                return "hold" if answer == "late" else Outcome.UNKNOWN
            return None

        sim.intercept = land_unanswered
    sim.ask(cpu=4).release()
    sim.wait(20)
    assert sim.notices("guest-0") == sim.notices("guest-1") == [NOTICE]


def test_a_victim_that_never_dies_is_replaced():
    sim = Scene(nodes=2)
    sim.occupy("zombie", cpu=4, priority=-5, grace=math.inf)
    sim.occupy("other", cpu=4, node="n2")
    assert sim.ask(wait=DELAY + 55).victims() == ["zombie"]
    assert sim.wait(10).placed() == {"zombie-0": "n1", "ask": "n2"}


def test_a_dead_nomination_is_cleared():
    sim = Scene()
    sim.occupy("zombie", cpu=4, grace=math.inf)
    assert sim.ask().get("ask").nominated_node == "n1"
    assert sim.wait(70).get("ask").nominated_node is None
    sim.cluster.purge(sim.get("zombie-0").uid)
    assert sim.settle().running() == {"ask": 1}


def test_a_nominee_whose_node_goes_looks_elsewhere():
    sim = Scene(nodes=2)
    sim.occupy("cheap", cpu=4, priority=-5, grace=25)
    sim.occupy("other", cpu=4, node="n2")
    sim.ask().cluster.remove_node("n1")
    assert sim.settle().placed()["ask"] == "n2"


@pytest.mark.parametrize("bystander", ["here-0", "there-0"])
def test_a_nominee_takes_room_that_frees_sooner(bystander):
    sim = Scene(nodes=2)
    sim.occupy("slow", cpu=2, priority=-5, grace=25)
    sim.occupy("here", cpu=2)
    sim.occupy("there", cpu=4, node="n2")
    sim.ask(cpu=2).finish(bystander)
    assert "ask" in sim.settle().placed()


def test_a_nominee_that_loses_its_users_quota_gives_up_the_room():
    sim = Scene()
    sim.occupy("guest", cpu=4, grace=10)
    sim.ask(cpu=4)
    limits = [{"users": ["ada"], "maxresources": cores(1)}]
    sim.configure(tree(queue("owner", guaranteed=cores(8), limits=limits), queue("guest")))
    sim.ask("next", queue="root.guest", cpu=4)
    assert sim.running() == {"next": 1}
    assert sim.get("ask").nominated_node is None


def test_victims_are_spared_if_the_preemptor_goes_during_the_dry_runs():
    sim = Scene()
    sim.occupy("guest", 4)
    sim.answer_evictions("hold")
    sim.ask(cpu=2).delete("ask")
    sim.settle().release()
    assert sim.wait(100).running() == {"guest": 4}


@pytest.mark.parametrize("nominated", [True, False])
def test_a_restart_evicts_nobody_extra(nominated):
    sim = Scene(nodes=2)
    sim.occupy("one", 4, grace=20, controlled=True)
    sim.occupy("two", 4, grace=20, controlled=True, node="n2")
    sim.ask(cpu=3)
    if not nominated:
        sim.change("ask", nominated_node=None)
    sim.restart()
    assert "ask" in sim.wait(100).placed()
    assert len(sim.evicted) == 3


def test_a_restart_halfway_through_the_evictions_finishes_them():
    sim = Scene(nodes=2)
    sim.occupy("one", 4, grace=20)
    sim.occupy("two", 4, grace=20, node="n2")
    sim.answer_evictions("hold", of="one-0", dry_run=False)
    sim.ask(cpu=4).restart()
    sim.release()
    assert sim.wait(100).running() == {"two": 4, "ask": 1}


def test_an_old_nomination_does_not_outweigh_a_cheaper_node():
    sim = Scene(nodes=2)
    sim.occupy("shy", cpu=4, allow_preemption=False)
    sim.occupy("other", cpu=4, node="n2")
    assert sim.ask(nominated_node="n1").victims() == ["other"]


@pytest.mark.parametrize("most", [4, 100])
def test_of_two_preemptors_on_a_node_neither_waits_for_the_others_victim(most):
    sim = Scene(queue("p", queue("owner", guaranteed=cores(4)), queue("guest"), max=cores(most)))
    sim.occupy("quick", cpu=2, priority=-5, grace=2, queue="root.p.guest")
    sim.occupy("slow", cpu=2, grace=20, queue="root.p.guest")
    sim.pods("ask", 2, cpu=2, queue="root.p.owner")
    assert sim.wait(DELAY + 3).running() == {"slow": 1, "ask": 1}
    assert sim.wait(20).running() == {"ask": 2}


def test_one_victim_can_serve_two_preemptors():
    sim = Scene(nodes=2)
    sim.occupy("one", cpu=4, grace=10)
    sim.occupy("two", cpu=4, grace=10, node="n2")
    sim.pods("ask", 2, cpu=2, queue="root.owner")
    assert sim.wait(100).running() == {"two": 1, "ask": 2}


def test_a_plan_that_relies_on_anothers_victim_is_made_anew_if_that_one_stays():
    sim = Scene(nodes=2)
    sim.occupy("cheap", cpu=4, priority=-5)
    sim.occupy("other", cpu=4, node="n2")
    sim.answer_evictions(Outcome.REFUSED, of="cheap-0")
    sim.pods("ask", 2, cpu=2, queue="root.owner")
    assert sim.wait(DELAY + 1).running() == {"cheap": 1, "ask": 2}
