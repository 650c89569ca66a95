"""A member takes its placeholder's room."""

from corral.engine.actions import DeletePod
from tests.engine.gangs.jobs import GATHERED, Gangs
from tests.engine.harness import queue, selecting, tree


def started(executors, *, nodes=1, queues=None, **settings):
    sim = Gangs(queues)
    sim.nodes(nodes)
    sim.driver("etl", executors, **settings)
    assert len(sim.wait(GATHERED).seated()) == executors
    return sim


def test_members_land_where_their_placeholders_were():
    sim = started(3, nodes=3, cpu=3)
    seats = sim.seated()
    sim.executors("etl", 3, cpu=3)
    assert sorted(sim.settle().placed()[f"exec-{n}"] for n in range(3)) == seats
    assert (sim.placeholders(), sim.notices("exec-0")) == ([], ["TaskGroupMatch"])


def test_no_other_pod_slips_in_while_the_placeholder_is_being_deleted():
    sim = started(1, cpu=3)
    sim.pod("rival", cpu=3, priority=9)
    sim.answer(DeletePod, "hold")
    sim.executors("etl", 1, cpu=3)
    assert sim.wait(5).running() == {"etl": 1}
    sim.release()
    assert sim.settle().running() == {"etl": 1, "exec": 1}


def test_a_smaller_member_frees_the_difference_once_the_placeholder_is_gone():
    sim = started(1, cpu=3)
    sim.pod("other", cpu=2)
    sim.answer(DeletePod, "hold")
    sim.executors("etl", 1, cpu=1)
    assert sim.wait(5).running() == {"etl": 1}
    sim.release()
    assert sim.settle().running() == {"etl": 1, "exec": 1, "other": 1}


def test_a_larger_member_is_charged_its_size_and_the_other_placeholders_stay():
    sim = started(2)
    sim.executors("etl", 1, cpu=2)
    assert (sim.settle().running(), sim.seated()) == ({"etl": 1, "exec": 1}, ["n1"])
    assert sim.charged() == 4


def test_a_larger_member_goes_to_another_node_and_still_uses_up_a_placeholder():
    sim = started(3)
    sim.node("n2")
    sim.executors("etl", 1, cpu=2)
    assert (sim.settle().placed()["exec-0"], sim.seated()) == ("n2", ["n1", "n1"])


def test_a_larger_member_stays_within_quota_and_is_first_to_get_more():
    sim = started(2, nodes=2, queues=tree(queue("a", max={"vcore": 4})), queue="root.a")
    sim.pods("other", 2, queue="root.a", priority=9)
    sim.settle().executors("etl", 1, cpu=2, queue="root.a")
    assert (sim.wait(5).running(), len(sim.seated())) == ({"etl": 1, "other": 1}, 2)
    sim.finish("other-0")
    assert (sim.settle().running(), sim.charged()) == ({"etl": 1, "exec": 1}, 4)


def test_a_member_with_rules_that_were_not_declared_goes_where_they_allow():
    sim = started(1)
    sim.executors("etl", 1, constraints=selecting(host="n2"))
    assert sim.wait(5).why("exec-0").startswith("Unschedulable")
    sim.node("n2")
    assert (sim.settle().placed()["exec-0"], sim.seated()) == ("n2", [])


def test_surplus_members_have_no_claim_on_room():
    sim = started(2)
    sim.pod("rival", priority=9)
    sim.executors("etl", 3)
    assert sim.settle().running() == {"etl": 1, "exec": 2, "rival": 1}


def test_a_member_that_is_deleted_during_the_swap_leaves_nothing_behind():
    sim = started(1, cpu=3)
    sim.answer(DeletePod, "hold")
    sim.executors("etl", 1, cpu=3)
    sim.settle().delete("exec-0")
    sim.pod("other", cpu=3)
    assert sim.settle().running() == {"etl": 1}
    sim.release()
    assert sim.settle().running() == {"etl": 1, "other": 1}


def test_a_running_gang_does_not_replace_a_lost_placeholder_or_member():
    sim = started(2)
    sim.executors("etl", 1)
    sim.settle().delete("exec-0", sim.placeholders()[0].name)
    assert (sim.wait(10).placeholders(), sim.charged()) == ([], 1)


def test_executors_that_run_as_the_drivers_service_account_count_as_its_user():
    sim = started(2, service_account="spark")
    sim.executors("etl", 2, user="system:serviceaccount:team:spark")
    assert (sim.settle().running(), sim.seated()) == ({"etl": 1, "exec": 2}, [])
    assert len(sim.application("etl").tenants) == 1
