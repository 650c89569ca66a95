"""For as long as its run lasts, a gang has its minimum or first claim on what it lacks."""

import pytest

from corral.model.policies import DisruptionBudget
from corral.model.selectors import Selector
from corral.model.volumes import StorageClass, Volume, VolumeClaim
from tests.engine.gangs.rig import DIALECTS, HARD, POD_GROUP, PREEMPTED, SOFT, Rig, cores
from tests.engine.harness import gang, queue, task_group, tree
from tests.engine.volumes.rig import DRIVER, mounting

any_dialect = pytest.mark.parametrize("dialect", DIALECTS)
with_restart = pytest.mark.parametrize("restarts", [False, True], ids=["", "restart"])


def running(size, dialect, *, nodes=1, queues=None, **settings):
    sim = Rig(queues)
    sim.nodes(nodes)
    sim.gang("job", size, dialect, controller="run-1", **settings)
    assert sim.wait(5).count("job") == size
    return sim


# Members finish, fail and are retried.


@any_dialect
@with_restart
@pytest.mark.parametrize("pause", [0, 10, 120])
@pytest.mark.parametrize("succeeded", [3, 2])
def test_the_last_members_are_retried_in_the_room_that_is_left(dialect, restarts, pause, succeeded):
    sim = running(4, dialect)
    sim.finish(*(f"job-{n}" for n in range(succeeded)))
    sim.settle().pods("other", succeeded)
    assert sim.settle().count("other") == succeeded
    sim.fail(*(f"job-{n}" for n in range(succeeded, 4)))
    sim.wait(pause).maybe_restart(restarts)
    sim.members("job", *(f"retry{n}" for n in range(succeeded, 4)))
    assert sim.wait(5).count("job") == 4 - succeeded
    assert not sim.placeholders()


@any_dialect
@with_restart
def test_a_member_is_retried_again_and_again(dialect, restarts):
    sim = running(4, dialect)
    sim.finish("job-0", "job-1", "job-2")
    sim.settle().pods("other", 3)
    for attempt in range(3, 7):
        sim.settle().fail(f"job-{attempt}")
        sim.wait(10 * 2 ** (attempt - 3)).maybe_restart(restarts)
        sim.members("job", attempt + 1)
        assert sim.wait(5).count("job") == 1


@any_dialect
@with_restart
@pytest.mark.parametrize("pause", [0, 120])
@pytest.mark.parametrize("succeeded", [4, 3])
def test_the_members_of_an_earlier_run_do_not_count(dialect, restarts, pause, succeeded):
    sim = running(4, dialect)
    sim.finish(*(f"job-{n}" for n in range(succeeded)))
    sim.fail(*(f"job-{n}" for n in range(succeeded, 4)))
    sim.settle().pods("other", 2, priority=9)
    sim.wait(pause).members("job", *"abcd", controller="run-2")
    assert not sim.maybe_restart(restarts).wait(5).count("job")
    sim.finish("other-0", "other-1")
    assert sim.wait(5).count("job") == 4


@any_dialect
@with_restart
def test_a_gang_whose_members_all_failed_returns_whole(dialect, restarts):
    sim = running(4, dialect)
    sim.fail(*(f"job-{n}" for n in range(4)))
    sim.pod("other", node="n1")
    sim.settle().members("job", *"abcd")
    assert not sim.maybe_restart(restarts).wait(5).count("job")
    sim.finish("other")
    assert sim.wait(5).count("job") == 4


@any_dialect
def test_a_gang_that_has_finished_keeps_no_room(dialect):
    sim = running(4, dialect)
    sim.pods("other", 4)
    for number in range(4):
        sim.finish(f"job-{number}")
        assert sim.settle().count("other") == number + 1


# Members are lost.


@any_dialect
@with_restart
@pytest.mark.parametrize("priority", [0, 9])
@pytest.mark.parametrize("away", [10, 1200])
def test_a_drained_members_replacement_has_first_claim_on_the_node(
    dialect, restarts, priority, away
):
    sim = running(2, dialect, nodes=2, cpu=4)
    sim.pods("filler", 4, priority=priority)
    sim.wait(5).drain("n2")
    sim.wait(1).members("job", "new")
    sim.wait(away).maybe_restart(restarts)
    sim.cordon("n2", False)
    assert sim.wait(5).running() == {"job": 2}


@any_dialect
@pytest.mark.parametrize("loss", ["drain", "failure", "eviction", "node removed"])
def test_a_lost_members_room_waits_for_its_replacement(dialect, loss):
    sim = running(2, dialect, nodes=2, cpu=4)
    sim.pods("filler", 4)
    node = sim.wait(5).placed()["job-1"]
    if loss == "drain":
        sim.drain(node)
    elif loss == "node removed":
        sim.cluster.remove_node(node)
        sim.settle().disrupt("job-1")
    else:
        (sim.fail if loss == "failure" else sim.disrupt)("job-1")
    sim.wait(30).node(node)
    assert sim.wait(30).running() == {"job": 1}
    sim.members("job", "new")
    assert sim.wait(5).running() == {"job": 2}


@any_dialect
def test_the_claim_for_a_member_that_is_not_replaced_lasts_five_minutes(dialect):
    sim = running(2, dialect, nodes=2, cpu=4)
    sim.pods("filler", 4)
    sim.wait(5).disrupt("job-1")
    assert not sim.wait(295).count("filler")
    assert sim.wait(10).count("filler") == 4


@any_dialect
def test_a_replacement_collects_a_node_from_small_pods(dialect):
    sim = running(2, dialect, nodes=2, cpu=4)
    sim.node("n3")
    sim.pods("filler", 12, priority=9)
    sim.wait(5).drain("n2")
    sim.wait(1).members("job", "new")
    for number in range(4):
        sim.wait(20).finish(f"filler-{number}")
    assert sim.wait(1).running() == {"job": 2}


@with_restart
@pytest.mark.parametrize(("dialect", "returned"), [(SOFT, 1), (HARD, 1), (POD_GROUP, 0)])
def test_only_a_task_groups_members_return_one_by_one(dialect, returned, restarts):
    sim = running(3, dialect, nodes=3, cpu=4)
    sim.drain("n2")
    sim.drain("n3")
    sim.wait(1).members("job", "a", "b")
    sim.wait(5).maybe_restart(restarts).cordon("n2", False)
    assert sim.wait(5).count("job") == 1 + returned
    sim.cordon("n3", False)
    assert sim.wait(5).count("job") == 3


@any_dialect
def test_the_older_of_two_damaged_gangs_goes_first(dialect):
    sim = running(2, dialect, nodes=2, cpu=4)
    sim.nodes(4)
    sim.gang("young", 2, dialect, cpu=4)
    sim.wait(5).drain("n4")
    sim.wait(1).members("young", "new")
    sim.wait(5).drain("n2")
    sim.wait(1).members("job", "new")
    sim.wait(5).cordon("n4", False)
    assert sim.wait(5).running() == {"job": 2, "young": 1}


@with_restart
@pytest.mark.parametrize("how", ["deleted", "exits"])
def test_executors_that_their_driver_lets_go_leave_no_idle_room(restarts, how):
    sim = Rig()
    sim.nodes(1)
    sim.driver("etl", 3)
    sim.wait(5).executors("etl", 3)
    sim.pods("other", 2)
    sim.wait(5).maybe_restart(restarts)
    (sim.delete if how == "deleted" else sim.finish)("exec-1", "exec-2")
    assert sim.wait(1).running() == {"etl": 1, "exec": 1, "other": 2}


# Placeholders are lost, or are too small.


def with_placeholder():
    sim = Rig()
    sim.node("n1", cpu=1)
    sim.node("n2")
    sim.driver("etl", 1, cpu=4)
    assert sim.wait(5).seated() == ["n2"]
    return sim


@with_restart
@pytest.mark.parametrize("loss", ["drain", "node removed", "failure"])
def test_a_lost_placeholder_moves_to_a_free_node(loss, restarts):
    sim = with_placeholder()
    sim.node("n3")
    [placeholder] = sim.maybe_restart(restarts).placeholders()
    if loss == "drain":
        sim.drain("n2")
    elif loss == "node removed":
        sim.cluster.remove_node("n2")
        sim.settle().disrupt(placeholder.name)
    else:
        sim.cordon("n2")
        sim.fail(placeholder.name)
    sim.pod("filler", cpu=4)
    assert sim.wait(5).seated() == ["n3"]
    sim.executors("etl", 1, cpu=4)
    assert sim.wait(1).placed() == {"etl": "n1", "exec-0": "n3"}


def test_a_lost_placeholder_has_first_claim_on_a_node_that_comes_later():
    sim = with_placeholder()
    sim.pod("filler", cpu=4)
    sim.wait(5).drain("n2")
    sim.wait(60).node("n3")
    sim.wait(5).executors("etl", 1, cpu=4)
    assert sim.wait(1).placed() == {"etl": "n1", "exec-0": "n3"}


def test_a_placeholder_that_moved_still_times_out():
    sim = with_placeholder()
    sim.node("n3")
    sim.wait(5).drain("n2")
    sim.pod("filler", cpu=4)
    assert not sim.wait(600).count("filler")
    assert (sim.wait(1000).count("filler"), sim.placeholders()) == (1, [])


@with_restart
@pytest.mark.parametrize("limit", ["queue", "parent", "user", "node"])
@pytest.mark.parametrize("one_by_one", [False, True])
def test_members_larger_than_declared_use_their_placeholders_room(limit, one_by_one, restarts):
    most = {"memory": "9Gi"}
    leaf = queue(
        "etl",
        max=most if limit == "queue" else None,
        limits=[{"users": ["*"], "maxresources": most}] * (limit == "user"),
    )
    sim = Rig(tree(queue("data", leaf, max=most if limit == "parent" else None)))
    sim.node("n1", cpu=16, memory="9Gi" if limit == "node" else "64Gi")
    spec = gang(
        task_group("driver", 1, cpu=1, memory="1Gi"), task_group("executor", 4, cpu=1, memory="2Gi")
    )
    sim.pod("etl", app="etl", gang=spec, task_group="driver", memory="1Gi", queue="root.data.etl")
    assert len(sim.wait(5).maybe_restart(restarts).seated()) == 4
    for number in range(4):
        sim.executors("etl", 1, prefix=f"exec-{number}", memory="3Gi", queue="root.data.etl")
        if one_by_one:
            sim.wait(1)
    assert len(sim.wait(5).nodes_of("exec")) == 2


# PodGroups change, and have unequal members.


@with_restart
@pytest.mark.parametrize("pods_first", [False, True])
def test_a_raised_minimum_is_met_whole(restarts, pods_first):
    sim = Rig()
    sim.node("n1", cpu=3)
    sim.gang("job", 2, POD_GROUP)
    sim.wait(5).pod_group("job", 4)
    sim.members("job", 2)
    if not pods_first:
        assert sim.wait(5).count("job") == 2
    sim.members("job", 3)
    assert sim.maybe_restart(restarts).wait(200).count("job") == 2
    sim.node("n2", cpu=1)
    assert sim.wait(5).count("job") == 4


def test_a_minimum_that_is_lowered_again_frees_the_members_that_wait():
    sim = Rig()
    sim.node("n1", cpu=3)
    sim.gang("job", 2, POD_GROUP)
    sim.wait(5).pod_group("job", 4)
    sim.members("job", 2, 3)
    sim.wait(5).pod_group("job", 2)
    assert sim.wait(5).count("job") == 3


@any_dialect
@pytest.mark.parametrize(
    ("sizes", "minimum", "started"),
    [
        ((8, 1, 1), 2, [1, 1]),
        ((1, 8, 1), 2, [1, 1]),
        ((4, 3, 2, 2), 2, [2, 2]),
        ((3, 3, 3, 1), 2, [1, 3]),
        ((8, 8, 2, 1, 1), 3, [1, 1, 2]),
        ((8, 3, 2), 2, []),
    ],
)
def test_any_members_that_fit_can_make_up_the_minimum(dialect, sizes, minimum, started):
    sim = Rig()
    sim.nodes(1)
    sim.declare("job", minimum, dialect)
    for number, cpu in enumerate(sizes):
        sim.members("job", number, cpu=cpu)
    assert sorted(sim.get(name).request["cpu"] // 1000 for name in sim.wait(5).placed()) == started


@pytest.mark.parametrize("obstacle", ["quota", "missing claim"])
def test_a_member_that_is_barred_does_not_hold_up_the_minimum(obstacle):
    sim = Rig(tree(queue("ml", max=cores(3))))
    sim.nodes(2)
    sim.declare("job", 2, POD_GROUP, queue="root.ml")
    sim.members("job", 0, **{"cpu": 4} if obstacle == "quota" else {"constraints": mounting("no")})
    sim.members("job", 1, 2)
    assert sorted(sim.wait(5).placed()) == ["job-1", "job-2"]


# Members share a volume.


def sharing(kind, *, delay=5, zones="aaa"):
    sim = Rig()
    for number, zone in enumerate(zones, start=1):
        sim.node(f"n{number}", labels={"zone": zone})
    storage, modes = sim.cluster.storage, ("ReadWriteMany",)
    storage.delay, storage.topology_label = delay, "zone"
    if kind == "provisioned":
        storage.put(StorageClass(name="nfs", provisioner=DRIVER, waits_for_consumer=True))
    else:
        storage.put(StorageClass(name="nfs", waits_for_consumer=True))
        storage.put(Volume(name="share", storage_class="nfs", access_modes=modes))
    storage.put(VolumeClaim(name="data", namespace="team", storage_class="nfs", access_modes=modes))
    return sim


@any_dialect
@with_restart
@pytest.mark.parametrize("kind", ["provisioned", "existing"])
@pytest.mark.parametrize("size", [2, 3])
def test_whole_node_members_share_a_claim_that_awaits_its_consumer(dialect, restarts, kind, size):
    sim = sharing(kind)
    sim.gang("job", size, dialect, cpu=4, constraints=mounting("data"))
    assert not sim.wait(3).maybe_restart(restarts).count("job")
    assert sim.wait(15).count("job") == size
    assert len(set(sim.bound_at.values())) == 1


@any_dialect
def test_a_shared_volume_that_reaches_only_some_members_starts_none_of_them(dialect):
    sim = sharing("provisioned", zones="ab")
    sim.gang("job", 2, dialect, cpu=4, constraints=mounting("data"))
    assert not sim.wait(50).count("job")


@any_dialect
@with_restart
def test_no_member_is_bound_until_every_members_volume_is_ready(dialect, restarts):
    sim = sharing("provisioned", delay=20)
    sim.declare("job", 2, dialect, cpu=4)
    sim.members("job", 0)
    sim.members("job", 1, constraints=mounting("data"))
    sim.wait(5).pods("filler", 12)
    assert not sim.wait(5).maybe_restart(restarts).count("job")
    assert sim.wait(40).count("job") == 2


@any_dialect
def test_a_gang_tries_other_nodes_when_the_provisioner_refuses_one(dialect):
    sim = sharing("provisioned")
    sim.cluster.storage.refused_nodes = {"n1", "n2"}
    sim.declare("job", 2, dialect, cpu=4)
    sim.members("job", 0)
    sim.members("job", 1, constraints=mounting("data"))
    assert not sim.wait(30).count("job") % 2
    sim.cluster.storage.refused_nodes.clear()
    assert sim.wait(300).count("job") == 2
    assert len(set(sim.bound_at.values())) == 1


# Preemption takes a member.


def training(dialect, *, nodes=4, guest=None, **settings):
    """A job of four ranks, of eight GPUs each, on borrowed room."""
    owner = queue("owner", guaranteed={"nvidia.com/gpu": 8})
    sim = Rig(tree(owner, queue("guest", **guest or {})))
    sim.nodes(nodes, gpu=8)
    sim.gang("job", 4, dialect, gpu=8, queue="root.guest", controlled=True, **settings)
    assert sim.wait(5).count("job") == 4
    return sim


@any_dialect
@with_restart
@pytest.mark.parametrize("grace", [0, 20])
def test_a_gang_that_asks_for_it_is_preempted_whole_and_returns_whole(dialect, restarts, grace):
    sim = training(dialect, disrupts_gang=True, grace=grace)
    sim.maybe_restart(restarts).pod("urgent", gpu=1, queue="root.owner")
    assert len(sim.wait(PREEMPTED).evicted) == 4
    assert sim.maybe_restart(restarts).wait(30).running() == {"urgent": 1}
    sim.finish("urgent")
    assert sim.wait(5).running() == {"job": 4}
    assert len(sim.evicted) == 4


@any_dialect
@pytest.mark.parametrize("asked", [None, False])
def test_by_default_preemption_takes_only_the_member_that_it_needs(dialect, asked):
    sim = training(dialect, disrupts_gang=asked)
    sim.pod("urgent", gpu=1, queue="root.owner")
    assert sim.wait(PREEMPTED).running() == {"job": 3, "urgent": 1}
    sim.finish("urgent")
    assert sim.wait(5).running() == {"job": 4}


@any_dialect
def test_a_lone_pod_is_a_cheaper_victim_than_a_whole_gang(dialect):
    sim = training(dialect, nodes=5, disrupts_gang=True)
    sim.pods("loose", 2, gpu=4, queue="root.guest")
    sim.settle().pod("urgent", gpu=8, queue="root.owner")
    assert sim.wait(PREEMPTED).running() == {"job": 4, "urgent": 1}


@any_dialect
def test_a_member_beyond_the_minimum_goes_alone(dialect):
    sim = training(dialect, nodes=5, disrupts_gang=True)
    sim.members("job", 4)
    sim.settle().pod("urgent", gpu=1, queue="root.owner")
    assert sim.wait(PREEMPTED).running() == {"job": 4, "urgent": 1}


@any_dialect
@pytest.mark.parametrize("shield", ["guarantee", "budget"])
def test_a_gang_that_cannot_go_whole_does_not_go_in_part(dialect, shield):
    guest = {"guaranteed": {"nvidia.com/gpu": 16}} if shield == "guarantee" else None
    sim = training(dialect, guest=guest, disrupts_gang=True, labels={"job": "train"})
    if shield == "budget":
        selector = Selector.of({"job": "train"})
        sim.cluster.put_budget(
            DisruptionBudget(namespace="team", name="b", selector=selector, allowed=2)
        )
    sim.pod("urgent", gpu=1, queue="root.owner")
    assert sim.wait(2 * PREEMPTED).running() == {"job": 4}
