"""Pods that name a PodGroup form a gang."""

from corral.engine.actions import BindPod
from corral.model.gangs import MAX_MEMBERS
from tests.engine.gangs.jobs import GATHERED, Gangs
from tests.engine.harness import amounts, queue, tree


def test_pods_wait_for_their_group_and_for_each_other():
    sim = Gangs()
    sim.nodes(1)
    sim.pods("worker", 2, pod_group="mpi")
    assert sim.wait(5).why("worker-0") == "SchedulingSkipped: PodGroup mpi does not exist"
    sim.pod_group("mpi", 3)
    assert sim.wait(5).why("worker-0").endswith("PodGroup mpi has 2 of the 3 pods that it needs")
    sim.pod("launcher", pod_group="mpi")
    assert (sim.settle().running(), sim.created()) == ({"worker": 2, "launcher": 1}, [])


def test_a_group_is_never_started_in_part_and_lets_go_of_its_room_at_its_timeout():
    sim = Gangs()
    sim.nodes(1)
    sim.fill("n1", cpu=2)
    sim.pod_group("mpi", 3, timeout=20)
    sim.pods("mpi", 3, pod_group="mpi")
    sim.wait(1).pod("small", duration=5)
    assert not sim.wait(18).sent(BindPod)
    assert sim.wait(1).running() == {"on": 1, "small": 1}
    assert sim.wait(25).charged() == 2
    sim.finish("on-n1")
    assert sim.settle().running() == {"mpi": 3}


def test_a_group_that_loses_a_pod_gives_up_its_room():
    sim = Gangs()
    sim.nodes(1)
    sim.fill("n1", cpu=2)
    sim.pod_group("mpi", 3)
    sim.pods("mpi", 3, pod_group="mpi")
    sim.settle().delete("mpi-2")
    assert sim.settle().charged() == 0


def test_a_change_of_the_minimum_is_followed():
    sim = Gangs()
    sim.nodes(1)
    sim.pod_group("mpi", 6)
    sim.pods("mpi", 6, pod_group="mpi")
    assert not sim.wait(5).running()
    sim.pod_group("mpi", 3)
    assert sim.settle().running() == {"mpi": 4}


def test_pods_that_have_succeeded_count_even_after_a_restart():
    sim = Gangs()
    sim.nodes(1)
    sim.pod_group("mpi", 2)
    sim.pods("mpi", 2, pod_group="mpi", duration=5)
    sim.wait(10).pod("last", pod_group="mpi")
    sim.restart()
    assert sim.wait(GATHERED).running() == {"last": 1}


def test_min_resources_must_be_within_quota_before_the_first_pod_starts():
    sim = Gangs(tree(queue("a", max={"vcore": 4})))
    sim.nodes(2)
    sim.pod("first", cpu=2, queue="root.a")
    sim.settle().pod_group("spark", 1, min_resources=amounts(cpu=3))
    sim.pod("driver", pod_group="spark", queue="root.a")
    assert sim.wait(5).why("driver").startswith("SchedulingSkipped")
    sim.finish("first")
    assert sim.settle().running() == {"driver": 1}


def test_members_in_different_queues_are_each_held_to_their_own_quota():
    sim = Gangs(tree(queue("a"), queue("b", max={"vcore": 2})))
    sim.nodes(2)
    sim.pod("first", cpu=2, queue="root.b")
    sim.settle().pod_group("mpi", 2, timeout=900)
    sim.pod("launcher", pod_group="mpi", queue="root.a", app="launcher")
    sim.pod("worker", pod_group="mpi", queue="root.b", app="worker", cpu=2)
    assert sim.wait(5).running() == {"first": 1}
    sim.node("n3")
    sim.settle().finish("first")
    assert sim.settle().running() == {"launcher": 1, "worker": 1}


def test_a_group_wakes_when_any_members_application_gets_its_slot():
    sim = Gangs(
        tree(queue("a"), queue("b", maxapplications=1, properties={"priority.offset": "1"}))
    )
    sim.nodes(2)
    sim.pod("first", app="first", queue="root.b")
    sim.settle().pod("sibling", app="worker", queue="root.b", priority=9)
    sim.pod_group("mpi", 2)
    sim.pod("launcher", pod_group="mpi", queue="root.a", app="launcher")
    sim.pod("worker", pod_group="mpi", queue="root.b", app="worker")
    sim.wait(5).finish("first")
    assert sim.settle().running() == {"sibling": 1, "launcher": 1, "worker": 1}


def test_a_group_does_not_preempt_while_one_member_is_beyond_its_users_limit():
    limits = [{"users": ["bo"], "maxresources": {"vcore": 1}}]
    sim = Gangs(tree(queue("a", guaranteed={"vcore": 4}, limits=limits), queue("b")))
    sim.nodes(1)
    sim.pod("first", app="first", queue="root.a", user="bo")
    sim.pods("guest", 3, queue="root.b")
    sim.settle().pod_group("mpi", 2, timeout=900)
    sim.pod("launcher", pod_group="mpi", queue="root.a")
    sim.pod("worker", pod_group="mpi", queue="root.a", user="bo")
    assert (sim.wait(100).running(), sim.evicted) == ({"first": 1, "guest": 3}, [])
    sim.finish("first")
    assert sim.wait(5).running() == {"guest": 2, "launcher": 1, "worker": 1}


def test_groups_of_one_name_in_two_namespaces_are_apart():
    sim = Gangs()
    sim.nodes(1)
    sim.pod_group("mpi", 2)
    sim.pod("ours", pod_group="mpi")
    sim.pod("theirs", pod_group="mpi", namespace="other")
    assert not sim.wait(5).running()


def test_a_group_past_the_limit_on_members_says_so():
    sim = Gangs()
    sim.pod_group("mpi", MAX_MEMBERS + 1)
    sim.pod("worker", pod_group="mpi")
    assert sim.wait(5).why("worker").endswith("has 50001 members, and the limit is 50000")


def spanning_two_queues(*, launcher_max, worker_max):
    sim = Gangs(
        tree(queue("a", max={"vcore": launcher_max}), queue("b", max={"vcore": worker_max}))
    )
    sim.nodes(1)
    sim.pod("first", app="first", cpu=2, queue="root.b")
    sim.settle().pod_group("mpi", 2, timeout=900)
    sim.pod("launcher", pod_group="mpi", queue="root.a", app="launcher")
    sim.pod("worker", pod_group="mpi", queue="root.b", app="worker", cpu=4)
    return sim.wait(5)


def test_a_group_that_lacks_another_members_quota_asks_for_no_nodes():
    sim = spanning_two_queues(launcher_max=9, worker_max=4)
    sim.node("n2", cpu=1)
    assert sim.wait(5).why("launcher").startswith("SchedulingSkipped: queue root.b has no cpu")
    sim.finish("first")
    sim.fill("n1")
    assert sim.wait(30).why("launcher").startswith("Unschedulable")


def test_a_group_that_is_within_each_members_quota_asks_for_nodes():
    sim = spanning_two_queues(launcher_max=1, worker_max=9)
    assert sim.why("worker").startswith("Unschedulable")
