"""Room that victims were evicted for goes to their preemptor, whichever scheduler it has."""

import pytest

from corral.model.constraints import Constraints
from tests.engine.gangs.rig import DIALECTS, PREEMPTED, Rig, owner_and_guests
from tests.engine.harness import queue, selecting, term, tree

GPU = "nvidia.com/gpu"


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("rival", ["pod", "small pods", "gang"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_gang_keeps_the_room_of_victims_that_stop_one_by_one(dialect, rival, restarts):
    sim = Rig(owner_and_guests(**{GPU: 4}))
    sim.node("n1", cpu=8, gpu=4)
    for number in range(4):
        sim.pod(f"guest-{number}", queue="root.guest", cpu=2, gpu=1, grace=10 + 5 * number)
    sim.settle().gang("train", 2, dialect, cpu=4, gpu=2, queue="root.owner")
    assert len(sim.wait(PREEMPTED).evicted) == 4

    settings = {"queue": "root.other", "priority": 5}
    if rival == "gang":
        sim.gang("rival", 2, dialect, **settings)
    else:
        count, cpu = (1, 2) if rival == "pod" else (8, 1)
        sim.pods("rival", count, cpu=cpu, **settings)
    sim.wait(7).maybe_restart(restarts)
    assert sim.wait(20).running() == {"train": 2}
    assert len(sim.evicted) == 4


def test_a_gang_keeps_the_free_room_that_its_plan_counts_on():
    sim = Rig(owner_and_guests(vcore=8))
    sim.nodes(2)
    sim.occupy("n1", queue="root.guest", grace=20)
    sim.gang("train", 2, cpu=4, queue="root.owner")
    sim.wait(PREEMPTED).pod("rival", queue="root.other", priority=5)
    assert sim.wait(20).running() == {"train": 2}


def test_promised_room_gives_way_to_a_daemon_sets_pod():
    sim = Rig(owner_and_guests(vcore=8))
    sim.nodes(2)
    sim.occupy("n1", queue="root.guest", grace=20)
    sim.gang("train", 2, cpu=4, queue="root.owner")
    sim.wait(PREEMPTED)
    sim.pod("agent", queue="root.other", required_node="n2", constraints=selecting(host="n2"))
    assert sim.wait(1).placed()["agent"] == "n2"
    assert not sim.wait(30).count("train")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("key", ["zone", "rack"])
@pytest.mark.parametrize("decoy", ["cheapest victim", "free", "one protected node"])
@pytest.mark.parametrize("decoys", [1, 12])
def test_a_gang_preempts_in_the_domain_that_can_hold_it(dialect, key, decoy, decoys):
    sim = Rig(owner_and_guests(vcore=8))
    for number in range(decoys):
        sim.node(f"a{number}", labels={key: f"a{number}"})
        if decoy != "free":
            sim.occupy(f"a{number}", cpu=1, queue="root.guest", priority=-5)
        if decoy == "one protected node":
            sim.node(f"p{number}", labels={key: f"a{number}"})
            sim.occupy(f"p{number}", queue="root.guest", priority=9)
    for name in ("b1", "b2"):
        sim.node(name, labels={key: "b"})
        sim.occupy(name, queue="root.guest")
    rules = Constraints(affinity=(term(key, job="train"),))
    settings = {"labels": {"job": "train"}, "constraints": rules, "queue": "root.owner"}
    sim.gang("train", 2, dialect, cpu=4, **settings)
    assert sim.wait(PREEMPTED).nodes_of("train") == ["b1", "b2"]
    assert sorted(sim.evicted) == ["on-b1", "on-b2"]


def nominated(**settings):
    """kube-scheduler has evicted a pod of the only node for one of its own, of three cores."""
    sim = Rig(owner_and_guests(vcore=4))
    sim.nodes(1)
    sim.occupy("n1", foreign=True, grace=10)
    sim.settle().delete("on-n1")
    sim.pod("theirs", **{"foreign": True, "cpu": 3, "nominated_node": "n1", **settings})
    return sim


@pytest.mark.parametrize("priority", [0, 1000])
@pytest.mark.parametrize("backlog", ["pods", "gang", "guaranteed pods"])
@pytest.mark.parametrize("restarts", [False, True])
def test_room_is_left_to_another_schedulers_nominated_pod(priority, backlog, restarts):
    sim = nominated(priority=100)
    path = "root.owner" if backlog == "guaranteed pods" else "root.guest"
    if backlog == "gang":
        sim.gang("ours", 2, queue=path, priority=priority)
    else:
        sim.pods("ours", 4, queue=path, priority=priority)
    sim.wait(5).maybe_restart(restarts)
    assert sim.wait(PREEMPTED).count("ours") == (backlog != "gang")
    sim.change("theirs", node="n1", nominated_node=None)
    assert sim.settle().cluster.used["n1"]["cpu"] <= 4000


@pytest.mark.parametrize(
    "end",
    [
        lambda sim: sim.delete("theirs"),
        lambda sim: sim.change("theirs", nominated_node=None),
        lambda sim: sim.change("theirs", nominated_node="elsewhere"),
        lambda sim: sim.change("theirs", node="elsewhere"),
    ],
    ids=["deleted", "cleared", "moved", "bound elsewhere"],
)
def test_the_room_is_free_again_when_the_nomination_ends(end):
    sim = nominated()
    sim.pods("ours", 4, queue="root.guest")
    assert sim.wait(15).count("ours") == 1
    end(sim)
    assert sim.settle().count("ours") == 4


def test_a_nomination_that_comes_after_the_pod_was_first_seen_counts_too():
    sim = nominated(nominated_node=None)
    sim.pods("ours", 4, queue="root.guest")
    sim.wait(1).change("theirs", nominated_node="n1")
    assert sim.wait(15).count("ours") == 1


def test_a_nominated_pod_is_no_victim():
    sim = nominated()
    sim.pod("ours", cpu=4, queue="root.owner")
    assert not sim.wait(2 * PREEMPTED).count("ours")
    assert not sim.evicted


@pytest.mark.parametrize("kind", ["pod", *DIALECTS])
@pytest.mark.parametrize("rival", ["root.p.a", "root.p.b"])
@pytest.mark.parametrize(("sorting", "winner"), [("disabled", "first"), ("enabled", "second")])
def test_a_hold_gives_way_to_priority_only_where_that_is_enabled(kind, rival, sorting, winner):
    properties = {"application.sort.priority": sorting}
    sim = Rig(tree(queue("p", queue("a"), queue("b"), properties=properties), queue("other")))
    sim.nodes(1)
    sim.pods("old", 4, node="n1", queue="root.other")
    if kind == "pod":
        sim.pod("first", app="first", cpu=4, queue="root.p.a")
        sim.wait(5).finish("old-0")
        sim.pod("overtaker", queue="root.other", duration=5)
        sim.wait(1).pod("second", app="second", queue=rival, priority=9)
    else:
        sim.gang("first", 2, kind, cpu=2, queue="root.p.a")
        sim.wait(5).finish("old-0")
        sim.wait(1).gang("second", 2, kind, cpu=2, queue=rival, priority=9)
    for name in ("old-1", "old-2", "old-3"):
        sim.wait(10).finish(name)
    assert list(sim.wait(5).running()) == [winner]


@pytest.mark.parametrize("kind", ["pod", *DIALECTS])
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("sorting", "winner"), [("disabled", "first"), ("enabled", "second")])
def test_priority_breaks_no_tie_of_age_where_it_is_disabled(kind, restarts, sorting, winner):
    sim = Rig(tree(queue("batch", properties={"application.sort.priority": sorting})))
    sim.nodes(1)
    sim.pods("old", 2, cpu=2, node="n1", queue="root.batch")
    for name, priority in (("first", 0), ("second", 9)):
        if kind == "pod":
            sim.pod(name, app=name, cpu=4, queue="root.batch", priority=priority)
        else:
            sim.gang(name, 2, kind, cpu=2, queue="root.batch", priority=priority)
    sim.wait(5).finish("old-0")
    sim.wait(5).maybe_restart(restarts).finish("old-1")
    assert list(sim.wait(5).running()) == [winner]
