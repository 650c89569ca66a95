"""Two runs of the same pods, and how they differ."""

import pytest

from corral.sim.inputs.configuration import override
from corral.sim.inputs.load import load_nodes
from corral.sim.inputs.problems import InputError, Notes
from corral.sim.what_if import compare, vary
from tests.sim.runs import (
    NODES,
    at_most,
    by_name,
    guaranteed,
    member,
    owned,
    play,
    queues,
    scenario_of,
    write,
)
from tests.support.manifests import node, pod

JOBS = "job,arrival,duration,queue,pods,cpu\nhog,0,100,root.a,2,4\nsmall,10,10,root.b,1,4\n"
BY_NAMESPACE = """\
partitions:
  - name: default
    placementrules: [{name: tag, value: namespace, create: true}]
    queues: [{name: root, submitacl: "*"}]
"""


def what_if(scenario, configuration=None, add=None, remove=()):
    if configuration:
        configuration = override(scenario.configuration, write("new.yaml", configuration), Notes())
    nodes = load_nodes([write("more.csv", add)], Notes()) if add else ()
    varied = vary(scenario, configuration=configuration, add=nodes, remove=remove)
    before, after = play(scenario).result, play(varied).result
    return after, compare(before, after)


def pod_changes(changes):
    return {pod.name: pod.change for pod in changes.pods}


def test_the_same_configuration_changes_nothing():
    same = queues(a={}, b={})
    _, changes = what_if(scenario_of(NODES, JOBS, queues=same), same)
    assert (changes.applications, changes.pods) == ([], [])
    assert [queue.before == queue.after for queue in changes.queues] == [True] * 3


def test_applications_that_move_or_are_rejected_are_listed():
    scenario = scenario_of(NODES, JOBS, queues=queues(a={}, b={}))
    _, changes = what_if(scenario, BY_NAMESPACE)
    assert [(app.id, app.before, app.after, app.pods) for app in changes.applications] == [
        ("hog", "root.a", "root.default", 2),
        ("small", "root.b", "root.default", 1),
    ]
    _, changes = what_if(scenario, queues(a={}))
    [rejected] = changes.applications
    assert (rejected.id, rejected.after) == ("small", None)
    assert "root.b does not exist" in rejected.reason
    assert pod_changes(changes) == {"small": "no-longer-starts"}


def test_a_guarantee_trades_a_wait_for_a_preemption():
    scenario = scenario_of(NODES, JOBS, queues=queues(a={}, b={}))
    _, changes = what_if(scenario, queues(a=guaranteed(4), b=guaranteed(4)))
    assert [(pod.application, pod.change) for pod in changes.pods] == [("hog", "preempted")]
    _, a, b = changes.queues
    assert (b.before.wait.worst, b.after.wait.worst) == (90, 1)
    assert (a.before.preemptions, a.after.preemptions) == (0, 1)
    assert (b.before.share, b.after.share) == (round(40 / 880, 4), round(40 / 968, 4))


def test_a_higher_maximum_starts_a_waiting_pod():
    objects = [node("n1"), member("old", "a", nodeName="n1"), member("new", "a")]
    _, changes = what_if(scenario_of(objects, queues=queues(a=at_most(1))), queues(a=at_most(2)))
    assert pod_changes(changes) == {"new": "starts"}


def test_a_running_pod_outlives_its_queue():
    objects = [node("n1"), member("old", "a", nodeName="n1")]
    after, changes = what_if(scenario_of(objects, queues=queues(a={})), queues(b={}))
    assert after.statuses == {"running": 1}
    assert [app.before for app in changes.applications] == ["root.a"]


def test_added_nodes_shorten_a_wait():
    scenario = scenario_of(NODES, JOBS, queues=queues(a={}, b={}))
    after, changes = what_if(scenario, add="pool,nodes,cpu\nspare,1,4\n")
    assert (after.nodes, changes.queues[2].after.wait.worst) == (3, 0)


@pytest.mark.parametrize("pattern", ["old-1", "old-*", "generation=old"])
def test_a_removed_nodes_pods_move_if_they_have_a_controller(pattern):
    objects = [
        node("old-1", labels={"generation": "old"}),
        node("new-1"),
        owned(pod("web", nodeName="old-1"), "ReplicaSet", "web"),
        owned(pod("agent", nodeName="old-1"), "DaemonSet", "agent"),
        pod("bare", nodeName="old-1"),
    ]
    after, changes = what_if(scenario_of(objects), remove=[pattern])
    assert by_name(after, "status") == {"web": "running", "agent": "deleted", "bare": "deleted"}
    assert by_name(after, "node")["web"] == "new-1"
    assert pod_changes(changes) == dict.fromkeys(("agent", "bare"), "no-longer-starts")
    assert after.notes == ["removed 1 node, with 3 pods"]


def test_removing_every_node_leaves_every_pod_waiting():
    after, _ = what_if(scenario_of(NODES, JOBS), remove=["pool=worker"])
    assert after.statuses == {"waiting": 3}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"remove": ["gpu-*"]}, '--remove-nodes: no node matches "gpu-*"'),
        ({"add": NODES}, '--add-nodes: there is a node named "worker-0" already'),
        ({"add": JOBS}, "more.csv: expected nodes, and no pods"),
        ({"configuration": " \n"}, "new.yaml: the file is empty"),
        ({"configuration": queues(a={"max": {"memory": "8gi"}})}, "new.yaml:11: queue root.a"),
    ],
)
def test_a_change_that_makes_no_sense_is_refused(change, message):
    with pytest.raises(InputError) as caught:
        what_if(scenario_of(NODES, JOBS), **change)
    assert str(caught.value).startswith(message)


def test_guarantees_beyond_the_cluster_are_noted_on_the_side_that_has_them():
    def short(scenario):
        return [note for note in scenario.notes if "guarantees add up" in note]

    fitting = scenario_of(NODES, queues=queues(a=guaranteed(4), b=guaranteed(4)))
    assert short(fitting) == []
    [note] = short(vary(fitting, remove=["worker-1"]))
    assert "add up to cpu 8, but the cluster has 4" in note

    tight = scenario_of(NODES, queues=queues(a=guaranteed(4), b=guaranteed(5)))
    assert len(short(tight)) == len(short(vary(fitting, configuration=tight.configuration))) == 1
    assert short(vary(tight, add=scenario_of(NODES.replace("worker", "more")).nodes.values())) == []
