"""Each state that a pod can be in, with and without the engine's own reports."""

import pytest

from corral.engine.actions import BindPod, FailPod, ResolveGroups
from corral.engine.events import Outcome
from corral.engine.explain.conditions import no_victims
from corral.engine.explain.report import Holder, LimitHit, NearestMiss, Refusal
from corral.engine.views import Cause, render
from corral.model.constraints import Constraints, HostPort
from corral.model.nodes import Taint
from tests.engine.explain.asking import holding, tracked, why
from tests.engine.harness import queue, selecting
from tests.engine.volumes.rig import Rig
from tests.support.checkout import CHECKOUT

MANUAL = CHECKOUT / "docs/jobs.md"


def test_the_manual_lists_every_cause():
    reference = (CHECKOUT / "docs/reference.md").read_text()
    assert not [cause for cause in Cause if f"`{cause}`" not in reference]


def test_the_whole_text_for_a_full_queue(make):
    sim = make(queue("ml", max={"vcore": 4}, guaranteed={"vcore": 2}))
    sim.nodes(2)
    sim.pods("train", 3, queue="root.ml")
    sim.pod("tune", app="tune", user="bo", queue="root.ml")
    sim.wait(60).pods("eval", 2, queue="root.ml", cpu=2)
    text = render(why(sim.wait(90), "eval-1"))
    assert text in MANUAL.read_text()
    assert text.splitlines() == [
        "Pod team/eval-1: Waiting, created 1m30s ago",
        "",
        "It waits for quota: queue root.ml may use 4 CPUs and uses 4, and the pod needs 2 more.",
        "",
        "Starts      Unknown: it is behind pod team/eval-0, whose start is unknown.",
        "            It waits for 1 request ahead of it.",
        "",
        "Asks for    2 CPUs, at priority 0",
        "",
        "Queue       root.ml, chosen by placement rule 1 (provided)",
        "            Application eval, user ada",
        "",
        "In line     Number 2 of 2 in its queue.",
        "            Applications go by priority, then age.",
        "",
        "Limits      Queue root.ml: 4 of 4 CPUs in use, 2 more wanted.",
        "              by user: ada (3), bo (1)",
        "              by application: team/train (3), team/tune (1)",
        "",
        "Nodes       2 of 2 nodes could take it now.",
        "",
        "Preemption  It cannot preempt: it would take queue root.ml past its guarantee.",
        "            Queue root.ml is guaranteed 2 CPUs and uses 4, and this needs 2 more.",
        "",
        "To unblock  - Wait until queue root.ml frees 2 CPUs.",
        "            - Raise the maximum of queue root.ml to 6 CPUs.",
        "",
        "Story        1m30s ago  Created",
        "             1m30s ago  Joined the line in root.ml",
    ]


def test_a_parents_limit_is_split_by_child(make):
    sim = make(queue("org", queue("a"), queue("b"), max={"vcore": 3}))
    sim.nodes(1)
    sim.pods("b", 3, queue="root.org.b")
    sim.settle().pod("a", queue="root.org.a")
    holders = [Holder("queue", "root.org.b", 3000), Holder("application", "team/b", 3000)]
    assert why(sim, "a").limits == [LimitHit("queue root.org", "cpu", 3000, 3000, 1000, holders)]


@pytest.mark.parametrize(("who", "title"), [("users", "user ada"), ("groups", "group ada")])
def test_a_members_limit_counts_only_that_members_pods(make, who, title):
    limits = [{who: ["ada"], "maxresources": {"vcore": 1}}]
    sim = make(queue("a", limits=limits, guaranteed={"vcore": 8}))
    sim.nodes(1)
    sim.pod("other", app="job", user="bo", queue="root.a")
    sim.pods("job", 2, queue="root.a")
    found = why(sim, "job-1")
    holders = [Holder("application", "team/job", 1000)]
    assert found.limits == [LimitHit(f"{title} in queue root.a", "cpu", 1000, 1000, 1000, holders)]
    lane = sim.view.lane_of(tracked(sim, "job-1"))
    assert found.preemption.verdict == f"{no_victims(lane.no_victims)}."


def test_a_request_above_a_maximum_is_not_told_to_wait(make):
    sim = make(queue("a", max={"vcore": 2}))
    sim.nodes(1)
    sim.pod("big", cpu=3, queue="root.a")
    found = why(sim, "big")
    assert found.summary.startswith("It can never run here: the pod needs 3 CPUs, and the maximum")
    assert found.preemption.verdict.startswith("It would not help")
    assert not [remedy for remedy in found.remedies if "Wait" in remedy]


def test_an_application_slot(make):
    sim = make(queue("a", maxapplications=1))
    sim.nodes(1)
    sim.pod("first", app="first", queue="root.a")
    sim.pod("second", app="second", queue="root.a")
    found = why(sim, "second")
    holders = [Holder("application", "team/first", 1)]
    assert found.cause is Cause.SLOT
    assert found.limits == [LimitHit("queue root.a", "applications", 1, 1, 1, holders)]
    assert not found.preemption.helps


def test_nodes_are_counted_by_filter_and_each_cure_is_named(make):
    sim = make()
    sim.node("cordoned", cordoned=True, labels={"disk": "ssd"})
    sim.node("tainted", taints=(Taint("gpu", "yes"),), labels={"disk": "ssd"})
    sim.nodes(2)
    for name, used in (("full", 4), ("nearly", 3)):
        sim.node(name, labels={"disk": "ssd"})
        sim.pod(f"on-{name}", node=name, cpu=used, foreign=True)
    sim.pod("p", cpu=2, constraints=selecting(disk="ssd"))
    found = why(sim, "p")
    assert found.summary == (
        "It fits on no node: 2 nodes have insufficient cpu; it may not use the other 4."
    )
    assert found.nodes.refusals == [
        Refusal(1, "are cordoned", True),
        Refusal(1, "have untolerated taint gpu=yes:NoSchedule", True),
        Refusal(2, "do not match node selector disk=ssd", True),
        Refusal(2, "have insufficient cpu", False),
    ]
    reasons = ["has 1 CPU free, of 2 needed"]
    assert found.nodes.nearest == NearestMiss("nearly", {"cpu": 1000}, reasons)
    assert [remedy.partition(":")[0] for remedy in found.remedies] == [
        "Wait for pods on node nearly to free 1 CPU.",
        "Uncordon a node",
        "Add a toleration",
        "Change its node selector or affinity, or label a node",
        "Add a node that its rules allow, with room for 2 CPUs.",
    ]


@pytest.mark.parametrize(
    ("asked", "remedy"),
    [
        ({"cpu": 9}, "Ask for less than 9 CPUs: the largest node has 4."),
        ({"gpu": 1}, "Check its request: no node has any nvidia.com/gpu."),
    ],
)
def test_a_pod_too_large_for_every_node(make, asked, remedy):
    sim = make()
    sim.nodes(2)
    sim.pod("p", **asked)
    found = why(sim, "p")
    assert found.summary == "It fits on no node: none is large enough, even when empty."
    assert found.remedies[0] == remedy


def test_a_rule_that_no_node_meets_is_named_although_the_nodes_are_full_too(make):
    sim = make(queue("a", guaranteed={"vcore": 8}), queue("b"))
    sim.nodes(2)
    sim.pods("other", 8, queue="root.b")
    sim.settle().pod("p", app="p", queue="root.a", constraints=selecting(disk="ssd"))
    found = why(sim, "p")
    assert found.remedies[0].startswith("Change its node selector or affinity, or label a node: 2")
    assert not found.preemption.helps
    assert not [remedy for remedy in found.remedies if "Wait" in remedy]


def test_a_rule_about_other_pods(make):
    sim = make()
    sim.nodes(1)
    sim.pods("web", 2, constraints=Constraints(ports=(HostPort(80),)))
    found = why(sim, "web-1")
    assert found.summary == "It fits on no node: 1 node has host port TCP:80 in use."
    assert found.nodes.nearest == NearestMiss("n1", {}, ["has host port TCP:80 in use"])


def test_an_empty_cluster(make):
    sim = make()
    sim.pod("p")
    assert why(sim, "p").summary == "It waits for a node: the cluster has none."


def test_the_place_in_line_is_the_order_in_which_pods_then_start(make):
    sim = make(queue("a"))
    for number, priority in enumerate([0, 5, 0, 9]):
        sim.pod(f"solo{number}", app=f"solo{number}", priority=priority, queue="root.a")
        sim.wait(1)
    sim.pods("pair", 2, priority=5, queue="root.a")
    places = {pod.name: why(sim, pod.name).place.position for pod in sim.live()}
    sim.node("n", cpu=8)
    started = [bind.pod.name for bind in sim.settle().sent(BindPod)]
    assert places == {name: position for position, name in enumerate(started, start=1)}


def test_the_queues_that_go_first_are_named(make):
    sim = make(queue("busy"), queue("idle"))
    sim.nodes(1)
    sim.pods("busy", 5, queue="root.busy")
    sim.settle().pod("idle", queue="root.idle")
    assert why(sim, "busy-4").place.queues_ahead == ["root.idle"]
    assert why(sim, "idle").place.queues_ahead == []


def test_pods_ahead_may_use_up_the_quota_that_is_left(make):
    sim = make(queue("a", max={"vcore": 2}))
    for number in range(3):
        sim.pod(f"p{number}", app=f"p{number}", queue="root.a")
    assert why(sim, "p1").notes == []
    assert "0 used and 2 wanted by pods ahead, of a maximum of 2" in why(sim, "p2").notes[0]


def test_a_gated_pod(make):
    sim = make()
    sim.pod("p", gated=True)
    found = why(sim, "p")
    assert (found.cause, found.queue, found.place) == (Cause.GATED, None, None)


def test_a_pod_whose_groups_or_namespace_are_not_known_yet(make):
    sim = make(queue("a"), usergroupresolver={"type": "os"})
    carry_out = sim.carry_out
    sim.carry_out = lambda action: isinstance(action, ResolveGroups) or carry_out(action)
    sim.namespace("other")
    sim.pod("p", queue="root.a")
    assert "namespace team to be seen" in why(sim, "p").summary
    assert why(sim.wait(5), "p").cause is Cause.GROUPS


def test_a_rejected_pod_keeps_its_reason_when_it_is_gone(make):
    sim = make(queue("a"))
    holding(sim, FailPod)
    sim.pod("p", queue="root.b")
    found, pod = why(sim, "p"), tracked(sim, "p")
    assert found.cause is Cause.REJECTED
    assert "queue root.b does not exist" in found.summary
    sim.release()
    assert sim.settle().view.explain(pod).summary == found.summary


def test_an_unsupported_pod(make):
    sim = make()
    sim.pod("p", constraints=Constraints(unsupported="it has resource claims"))
    assert why(sim, "p").summary == "Corral cannot schedule it: it has resource claims."


def test_volumes_before_and_after_a_node_is_chosen(make):
    sim = make(kind=Rig)
    sim.storage.delay = None
    sim.user("p", "data")
    before = why(sim, "p")
    assert (before.cause, before.node) == (Cause.VOLUMES, None)
    assert "data" in before.summary
    sim.claim("data", "dynamic")
    after = why(sim, "p")
    assert (after.cause, after.state, after.node) == (Cause.VOLUMES, "Held", "n1")


def test_binding_backing_off_and_bound(make):
    sim = make()
    sim.nodes(1)
    sim.intercept = lambda write: Outcome.REFUSED if isinstance(write, BindPod) else None
    sim.pod("p")
    assert why(sim, "p").summary == (
        "It is backing off after 1 failed attempt: binding to node n1: the test says so."
    )
    holding(sim, BindPod)
    assert why(sim.wait(2), "p").cause is Cause.BINDING
    sim.release()
    found = why(sim, "p")
    assert (found.cause, found.node) == (Cause.BOUND, "n1")
    assert [moment.text for moment in found.story] == [
        "Created",
        "Joined the line in root.team",
        "Chosen for node n1",
        "Back in line: binding to node n1: the test says so",
        "Chosen for node n1",
        "Bound to node n1",
    ]


def test_a_foreign_pod(make):
    sim = make()
    sim.nodes(1)
    sim.pod("p", node="n1", foreign=True)
    found = why(sim, "p")
    assert (found.cause, found.node, found.user) == (Cause.FOREIGN, "n1", None)


def test_an_application_that_is_sent_to_the_back(make):
    sim = make(queue("a", properties={"application.unschedasks.backoff": "1"}))
    sim.pod("p", queue="root.a")
    assert "so it goes last for 30s" in why(sim, "p").notes[0]


def test_a_reservation(make):
    sim = make()
    sim.nodes(1)
    sim.pods("small", 2)
    sim.settle().pod("big", app="big", cpu=4)
    sim.wait(3).pod("cheeky", app="cheeky")
    sim.wait(1).pod("late", app="late")
    found = why(sim, "big")
    assert (found.cause, found.node) == (Cause.RESERVED, "n1")
    assert found.summary.endswith("until its pods free 3 CPUs.")
    assert "holds room for team/big" in why(sim, "late").nodes.nearest.reasons
