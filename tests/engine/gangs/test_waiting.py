"""A gang that must wait neither deadlocks nor starves, and times out from when its turn came."""

import pytest

from corral.engine.actions import BindPod, CreatePlaceholder
from corral.engine.state.applications import AppState
from tests.engine.gangs.jobs import GATHERED, Gangs
from tests.engine.harness import START, queue, selecting, tree

TIMED_OUT = "ResourceReservationTimeout: Scheduling has timed out due to insufficient resources"


def full_cluster(queues=None, count=3):
    sim = Gangs(queues)
    sim.nodes(count)
    sim.fill(*sim.cluster.nodes)
    return sim


@pytest.mark.parametrize("policy", ["fifo", "fair"])
def test_two_gangs_never_each_hold_a_part(policy):
    sim = full_cluster(tree(queue("a", properties={"application.sort.policy": policy})), 4)
    sim.job("one", 3, cpu=4, queue="root.a")
    sim.wait(1).job("two", 3, cpu=4, queue="root.a")
    for node in ("n1", "n2"):
        sim.wait(5).finish(f"on-{node}")
    sim.wait(5).job("three", 3, cpu=4, queue="root.a")
    assert "its turn behind the gang of application one" in sim.wait(5).why("three-0")
    assert "its turn behind the gang of application one" in sim.why("two-0")
    assert "one waits for room" in sim.why("one-0")
    sim.finish("on-n3")
    assert sim.settle().running() == {"one": 3, "on": 1}
    sim.finish("one-0", "one-1", "one-2")
    assert sim.settle().running() == {"two": 3, "on": 1}


def test_two_gangs_never_each_hold_part_of_a_quota():
    sim = Gangs(tree(queue("p", queue("a"), queue("b"), max={"vcore": 4})))
    sim.nodes(2)
    sim.pods("old", 4, queue="root.p.a")
    sim.settle().job("one", 3, queue="root.p.a", constraints=selecting(host="n1"))
    sim.job("two", 3, queue="root.p.b", constraints=selecting(host="n2"))
    for number in range(3):
        sim.wait(5).finish(f"old-{number}")
    assert sim.settle().running() in ({"old": 1, "one": 3}, {"old": 1, "two": 3})


def test_gangs_that_want_different_nodes_collect_side_by_side():
    sim = Gangs()
    sim.nodes(2)
    sim.fill("n1", "n2", cpu=2)
    sim.job("one", 4, constraints=selecting(host="n1"))
    sim.job("two", 4, constraints=selecting(host="n2"))
    assert sim.settle().charged() == 4


@pytest.mark.parametrize("cpu", [1, 4], ids=["small members", "large members"])
@pytest.mark.parametrize("policy", ["fifo", "fair"])
def test_a_stream_of_small_pods_does_not_starve_a_gang(policy, cpu):
    properties = {"application.sort.policy": policy}
    sim = Gangs(tree(queue("a", properties=properties), queue("b")))
    sim.nodes(2)
    for number in range(40):
        sim.pod(f"small-{number}", app=f"small{number}", queue="root.b", duration=8 + number % 8)
    sim.wait(1).job("mpi", 8 // cpu, cpu=cpu, queue="root.a")
    assert sim.wait(50).running() == {"mpi": 8 // cpu}
    assert sim.get("small-39").node is None


def test_a_gang_that_fits_whole_passes_one_that_waits():
    sim = Gangs()
    sim.nodes(2)
    sim.fill("n1", "n2", cpu=2)
    sim.node("n3", cpu=3)
    sim.job("large", 2, cpu=4)
    sim.wait(1).job("small", 3)
    assert sim.settle().running() == {"on": 2, "small": 3}


@pytest.mark.parametrize("priority", [0, 1])
def test_only_a_gang_that_outranks_the_holder_takes_held_room(priority):
    sim = Gangs()
    sim.nodes(2)
    sim.fill("n1", "n2", cpu=2)
    sim.job("large", 2, cpu=4)
    sim.wait(1).job("small", 4, priority=priority)
    assert sim.settle().running().get("small", 0) == 4 * priority


def test_a_gang_of_higher_priority_takes_the_turn_and_the_room():
    sim = full_cluster()
    sim.job("low", 2, cpu=4)
    sim.finish("on-n1")
    sim.wait(5).job("high", 2, cpu=4, priority=9)
    sim.wait(5).finish("on-n2")
    assert sim.settle().running() == {"high": 2, "on": 1}


def test_a_deleted_gang_hands_its_room_and_its_turn_to_the_next():
    sim = full_cluster()
    sim.job("one", 3, cpu=4)
    sim.wait(1).job("two", 3, cpu=4)
    sim.finish("on-n1")
    sim.wait(5).delete("one-0", "one-1", "one-2")
    assert "waits for room for 2 of its 3 members" in sim.wait(5).why("two-0")


def test_a_start_that_falls_through_keeps_its_room_and_its_turn():
    sim = Gangs()
    sim.nodes(3)
    sim.job("one", 3, cpu=4, present=1)
    sim.answer(CreatePlaceholder, "hold")
    sim.wait(GATHERED).node("n3", cordoned=True)
    sim.node("n4")
    sim.fill("n4")
    sim.job("two", 3, cpu=4)
    assert "its turn behind the gang of application one" in sim.wait(5).why("two-0")
    sim.release()
    sim.finish("on-n4")
    assert (sim.settle().running(), len(sim.seated())) == ({"one": 1}, 2)


def test_a_reservation_ends_when_its_member_is_no_longer_needed():
    sim = Gangs()
    sim.nodes(2)
    sim.pods("small", 12)
    sim.settle().pod_group("mpi", 2, timeout=900)
    sim.pod("first", cpu=2, pod_group="mpi")
    sim.pod("second", cpu=4, pod_group="mpi")
    sim.wait(5).finish("small-0")
    assert "second" in [pod.spec.name for pod in sim.wait(1).view.reservations]
    sim.pod_group("mpi", 1, timeout=900)
    assert "second" not in [pod.spec.name for pod in sim.settle().view.reservations]


def test_a_gang_that_could_never_fit_holds_nothing_and_says_so():
    sim = Gangs()
    sim.nodes(2)
    sim.job("mpi", 3, cpu=4)
    sim.wait(1).pods("small", 8)
    assert sim.wait(5).running() == {"small": 8}
    assert sim.why("mpi-0").startswith(
        "Unschedulable: the gang of application mpi cannot start and holds nothing: "
        "only 2 of its 3 members would fit even if the nodes were empty"
    )


def test_a_gang_beyond_its_users_limit_holds_nothing_and_says_so():
    sim = Gangs(tree(queue("a", limits=[{"users": ["ada"], "maxresources": {"vcore": 2}}])))
    sim.nodes(2)
    sim.job("mpi", 3, queue="root.a")
    assert sim.wait(5).charged() == 0
    assert sim.why("mpi-0").startswith("SchedulingSkipped")
    assert "cannot start and holds nothing: it needs cpu 3, but the maximum" in sim.why("mpi-0")


def test_a_collecting_gang_lets_go_when_the_cluster_becomes_too_small():
    sim = full_cluster()
    sim.job("mpi", 3, cpu=4)
    sim.finish("on-n1")
    assert sim.wait(5).charged() == 4
    sim.cluster.remove_node("n3")
    assert sim.wait(5).charged() == 0


def test_a_gang_that_was_too_large_collects_once_the_cluster_has_grown():
    sim = Gangs()
    sim.nodes(2)
    sim.job("mpi", 3, cpu=4)
    sim.wait(5).node("n3")
    sim.fill("n3")
    assert sim.settle().charged() == 8


def test_waiting_gangs_ask_for_no_work():
    sim = full_cluster()
    for number in range(30):
        sim.job(f"mpi{number}", 3, cpu=4)
    assert sim.wait(60).deadline == START + 900, "only the review of the one hold is due"


# Timeouts.


def test_a_soft_gang_falls_back_to_ordinary_scheduling():
    sim = full_cluster()
    sim.finish("on-n1")
    sim.job("mpi", 3, cpu=4, timeout=30)
    assert not sim.wait(29).sent(BindPod)
    assert sim.wait(1).running() == {"mpi": 1, "on": 2}
    assert sim.notices("mpi-0") == ["GangSchedulingFailed"]
    states = [state for _, state, _ in sim.application("mpi-0").log]
    assert states[-3:] == [AppState.RESUMING, AppState.ACCEPTED, AppState.RUNNING]


def test_a_hard_gang_fails_and_its_id_can_be_used_at_once():
    sim = full_cluster()
    sim.finish("on-n1")
    sim.driver("etl", 2, cpu=4, timeout=30, hard=True)
    app = sim.wait(GATHERED).application("etl")
    assert len(sim.placeholders()) == 2
    assert sim.wait(30).failure("etl") == TIMED_OUT
    assert (app.state, sim.placeholders(), sim.charged()) == (AppState.FAILED, [], 0)
    assert sim.notices("etl")[-2:] == ["PlaceholderTimeOut", "GangSchedulingFailed"]
    sim.driver("etl", 2, name="again")
    assert (sim.wait(GATHERED).placed()["again"], sim.seated()) == ("n1", ["n1", "n1"])


def test_time_does_not_count_while_no_member_could_fit():
    sim = full_cluster()
    sim.job("mpi", 2, cpu=4, timeout=30, hard=True)
    sim.wait(1000).finish("on-n1")
    assert not sim.wait(29).failure("mpi-0")
    assert sim.wait(1).failure("mpi-0") == sim.failure("mpi-1") == TIMED_OUT


def test_time_does_not_count_while_it_is_another_gangs_turn():
    sim = full_cluster()
    sim.finish("on-n1")
    sim.job("one", 2, cpu=4, timeout=100, hard=True)
    sim.wait(1).job("two", 2, cpu=4, timeout=30, hard=True)
    assert sim.wait(128).failure("one-0") == TIMED_OUT
    assert not sim.failure("two-0")
    assert sim.wait(1).failure("two-0") == TIMED_OUT


def test_time_does_not_count_while_the_queue_runs_its_most_applications():
    sim = Gangs(tree(queue("a", maxapplications=1)))
    sim.nodes(1)
    sim.pod("first", app="first", queue="root.a")
    sim.settle().job("mpi", 2, queue="root.a", timeout=30, hard=True)
    sim.wait(1000).finish("first")
    assert sim.settle().running() == {"mpi": 2}


@pytest.mark.parametrize("hard", [True, False])
def test_a_gang_that_can_never_fit_times_out_once_one_member_could(hard):
    sim = full_cluster(count=1)
    sim.job("mpi", 2, cpu=4, timeout=30, hard=hard)
    sim.wait(1000).finish("on-n1")
    assert (sim.wait(29).failure("mpi-0"), sim.running()) == (None, {})
    assert sim.wait(1).running() == ({} if hard else {"mpi": 1})
    assert sim.failure("mpi-1") == (TIMED_OUT if hard else None)


@pytest.mark.parametrize("hard", [True, False])
def test_unused_placeholders_are_released_and_the_running_gang_is_left_alone(hard):
    sim = Gangs()
    sim.nodes(1)
    sim.driver("etl", 3, timeout=30, hard=hard)
    sim.wait(GATHERED).executors("etl", 1)
    assert sim.wait(25).seated() == ["n1", "n1"]
    assert (sim.wait(5).seated(), sim.running()) == ([], {"etl": 1, "exec": 1})
    assert sim.notices("etl")[-1] == "PlaceholderTimeOut"
    assert sim.application("etl").state is AppState.RUNNING
