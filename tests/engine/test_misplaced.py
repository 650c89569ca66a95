"""Pods and applications that cannot be in the queue that they ask for."""

import pytest
from msgspec.structs import replace

from corral.engine.actions import FailPod
from corral.engine.explain.finding import Cause
from corral.engine.step.rejections import MEMORY
from corral.model.values import FrozenMap
from tests.engine.explain.asking import why
from tests.engine.gangs.jobs import Gangs
from tests.engine.harness import amounts, queue, tree
from tests.support.web import WebHarness

THREE = {"vcore": 3}


def cluster(*queues, kind=Gangs, **settings):
    sim = kind(tree(*queues, **settings))
    sim.node("n1", cpu=8)
    return sim


def relabel(sim, name, **fields):
    sim.change(name, submission=replace(sim.get(name).submission, **fields))


def warnings(sim, name):
    return [event.message for event in sim.settle().events(name) if event.warning]


def keep_one_replica(sim, seconds, name="web"):
    """Act as a ReplicaSet with a mistyped queue. Return when its pods were failed."""
    start, failures, pod = sim.now, [], None
    while sim.now < start + seconds:
        if pod is None:
            pod = sim.pod(f"{name}-{len(sim.cluster.pods)}", queue="root.typo", controller=name)
        if sim.settle().failure(pod.name):
            failures.append(sim.now - start)
            pod = None
        else:
            sim.wait(1)
    return failures


def test_a_controllers_pods_are_rejected_ever_more_slowly_until_it_stops():
    sim = cluster(queue("a"))
    assert keep_one_replica(sim, 1000) == [0, 5, 15, 35, 75, 155, 315, 615, 915]
    sim.wait(600 + MEMORY)
    assert keep_one_replica(sim, 20) == [0, 5, 15]


def test_a_pause_delays_only_later_pods_of_the_same_controller():
    sim = cluster(queue("a"))
    sim.pods("web", 3, queue="root.typo", controller="web")
    assert len(sim.settle().sent(FailPod)) == 3
    sim.pod("late", queue="root.typo", controller="web")
    sim.pod("other", queue="root.typo", controller="other")
    sim.pod("bare", queue="root.typo")
    sim.pod("right", app="right", queue="root.a", controller="web")
    assert [write.pod.name for write in sim.settle().sent(FailPod)[3:]] == ["other", "bare"]
    assert list(sim.placed()) == ["right"]
    assert why(sim, "late").cause is Cause.REJECTED
    assert "root.typo does not exist" in warnings(sim, "late")[0]


@pytest.mark.parametrize(
    "correct",
    [
        lambda sim: sim.configure(tree(queue("typo"))),
        lambda sim: relabel(sim, "web-1", queue="root.a"),
    ],
)
def test_a_pod_that_waits_out_a_pause_runs_once_the_mistake_is_corrected(correct):
    sim = cluster(queue("a"))
    keep_one_replica(sim, 1)
    correct(sim)
    assert list(sim.settle().placed()) == ["web-1"]
    assert len(sim.wait(100).sent(FailPod)) == 1


def test_a_pod_may_be_deleted_during_a_pause():
    sim = cluster(queue("a"))
    keep_one_replica(sim, 1)
    sim.delete("web-1")
    assert len(sim.wait(2 * MEMORY).sent(FailPod)) == 1
    assert sim.engine.deadline is None


def test_a_hard_gangs_failed_pods_no_longer_ask_for_nodes():
    sim = cluster(queue("a"))
    sim.job("big", 3, cpu=4, hard=True, timeout=60, queue="root.a")
    assert sim.wait(30).why("big-0").startswith("Unschedulable")
    sim.wait(60)
    assert {pod.condition.reason for pod in sim.cluster.pods.values()} == {
        "ResourceReservationTimeout"
    }


@pytest.mark.parametrize("kind", [Gangs, WebHarness])
@pytest.mark.parametrize("running", [2, 5])
def test_a_recovered_application_is_held_to_its_queues_maximum_when_that_returns(running, kind):
    sim = cluster(queue("other"), kind=kind)
    sim.pods("old", running, app="job", queue="root.a", node="n1")
    sim.pod("huge", app="job", cpu=9, queue="root.a")
    assert sim.settle().application("old-0").queue.path == "root.@recovery@"

    sim.configure(tree(queue("a", max=THREE)))
    sim.pods("new", 6, app="job", queue="root.a")
    assert len(sim.settle().placed()) == max(running, 3)
    assert list(sim.view.queues) == ["root", "root.a"]
    assert "root.a" in sim.wait(5).why("huge")
    sim.finish(*(f"old-{n}" for n in range(running)))
    assert sim.settle().running() == {"new": 3}


def test_a_recovered_application_counts_against_its_users_limit_and_the_slots():
    sim = cluster(queue("other"))
    sim.pods("old", 2, queue="root.a", node="n1")
    limit = {"limit": "ada", "users": ["ada"], "maxresources": THREE}
    sim.settle().configure(tree(queue("a", limits=[limit], maxapplications=2)))
    sim.pods("new", 3, queue="root.a")
    sim.settle().pods("third", 1, queue="root.a", user="bob")
    assert sim.settle().running() == {"old": 2, "new": 1}


def test_a_gang_that_holds_room_leaves_the_recovery_queue_too():
    sim = cluster(queue("other"))
    sim.pod("old", app="job", cpu=4, queue="root.a", node="n1")
    sim.pod_group("gang", 3)
    sim.pods("gang", 3, cpu=2, app="job", queue="root.a", pod_group="gang")
    sim.wait(10).configure(tree(queue("a", max={"vcore": 6})))
    assert sim.wait(10).running() == {"old": 1}
    sim.finish("old")
    assert sim.wait(10).running() == {"gang": 3}
    assert sim.charged("root.a") == 6


def test_a_namespaces_annotation_can_end_a_recovery():
    rules = [{"name": "tag", "value": "namespace.parentqueue"}]
    sim = cluster(queue("a", max=THREE), rules=rules)
    sim.namespace("team")
    sim.pod("old", app="job", node="n1")
    sim.settle().namespace("team", parent_queue="root.a")
    sim.pods("new", 6, app="job")
    assert sim.settle().running() == {"old": 1, "new": 2}


def test_a_mistyped_namespace_quota_keeps_the_last_good_one_until_it_is_removed():
    sim = cluster(rules=[{"name": "tag", "value": "namespace", "create": True}])
    sim.namespace("team", quota=amounts(cpu=2))
    sim.pods("job", 6)
    flaws = FrozenMap({"quota": "quota: cannot be read"})
    sim.settle().namespace("team", flaws=flaws)
    sim.settle().namespace("team", flaws=flaws, labels=FrozenMap({"edited": "again"}))
    assert warnings(sim, "team") == [
        "Error in annotation quota: cannot be read. The last good limit stays"
    ]
    assert sim.running() == {"job": 2}
    sim.namespace("team", quota=amounts(memory="1Gi"), flaws=flaws)  # As with "cpus" for "cpu".
    assert sim.settle().running() == {"job": 2}
    sim.namespace("team")
    assert sim.settle().running() == {"job": 6}


def test_a_job_that_asks_for_a_draining_queue_is_told_where_it_went():
    rules = [{"name": "provided"}, {"name": "fixed", "value": "root.b"}]
    sim = cluster(queue("a"), queue("b"), rules=rules)
    sim.pod("old", app="old", queue="root.a")
    sim.settle().configure(tree(queue("b"), rules=rules))
    sim.pod("new", app="new", cpu=9, queue="root.a")
    sim.pod("indifferent", app="indifferent")
    notice = "Placed in queue root.b instead: queue root.a is draining"
    assert notice in warnings(sim, "new")
    assert f"{notice}." in why(sim, "new").notes
    assert warnings(sim, "indifferent") == []


@pytest.mark.parametrize(
    ("edit", "change"),
    [({"queue": "root.b"}, "queue to root.b"), ({"application": "b"}, "application ID to b")],
)
def test_an_edited_label_is_answered_until_it_is_put_back(edit, change):
    sim = cluster(queue("a", max=THREE), queue("b"))
    sim.pod("p", app="job", cpu=4, queue="root.a")
    relabel(sim.settle(), "p", **edit)
    [notice] = warnings(sim, "p")
    assert f"change of {change}: the pod stays in application job, in queue root.a" in notice
    assert f"{notice}." in why(sim, "p").notes
    relabel(sim, "p", queue="root.a", application="job")
    assert not why(sim, "p").notes
