"""What waiting pods are told, which is also what autoscalers act on."""

from collections import Counter

from corral.engine.actions import BindPod, SetStatus
from corral.engine.events import Outcome
from corral.engine.explain import reporter
from corral.model.constraints import Claim, Constraints
from corral.model.nodes import Taint
from tests.engine.harness import Harness, queue, selecting, tree


def reasons(sim):
    return Counter(
        (pod.name.rpartition("-")[0], pod.condition.reason) for pod in sim.live() if pod.condition
    )


def test_the_condition_counts_nodes_by_cause_and_an_event_repeats_it():
    sim = Harness()
    sim.node("full", cpu=1, labels={"disk": "ssd"})
    sim.node("cordoned", cordoned=True)
    sim.node("tainted", taints=(Taint("gpu", "a100"),))
    sim.node("spinning")
    sim.pod("pod", cpu=2, constraints=selecting(disk="ssd"))

    assert sim.settle().why("pod") == (
        "Unschedulable: 0 of 4 nodes are available: 1 are cordoned; "
        "1 have untolerated taint gpu=a100:NoSchedule; 1 do not match node selector disk=ssd; "
        "1 have insufficient cpu. "
        "It cannot preempt: queue root.team has no guarantee for what it requests"
    )
    [event] = sim.events("pod")
    assert (event.reason, event.message) == ("PodUnschedulable", sim.get("pod").condition.message)


def test_a_condition_is_rewritten_for_a_new_cause_but_not_for_new_figures():
    sim = Harness()
    sim.node("n1", cpu=1)
    sim.pod("pod", cpu=2)
    sim.wait(10).node("n2", cpu=1)
    assert len(sim.wait(10).sent(SetStatus)) == 1

    sim.node("n2", cpu=1, taints=(Taint("maintenance"),))
    assert "untolerated taint maintenance" in sim.wait(10).why("pod")
    sim.restart()
    assert len(sim.wait(10).sent(SetStatus)) == 2


def test_a_flapping_cause_is_written_at_a_limited_rate():
    sim = Harness(tree(queue("a")))
    sim.pod("pod", cpu=2, queue="root.a")
    for turn in range(100):
        sim.configure(tree(queue("a", max={"vcore": 1 + turn % 2})))
        sim.wait(0.1)

    assert len(sim.sent(SetStatus)) <= 6
    assert sim.wait(5).why("pod").startswith("Unschedulable")


def test_only_as_many_pods_are_unschedulable_as_the_whole_tree_would_admit():
    sim = Harness(tree(queue("p", queue("a", max={"vcore": 3}), queue("b"), max={"vcore": 6})))
    sim.node("n1", cpu=1)
    sim.pods("a", 5, queue="root.p.a", priority=1)
    sim.pods("b", 5, queue="root.p.b")

    assert reasons(sim.wait(5)) == {
        ("a", "Unschedulable"): 2,
        ("a", "SchedulingSkipped"): 2,
        ("b", "Unschedulable"): 3,
        ("b", "SchedulingSkipped"): 2,
    }
    assert "queue root.p.a has no cpu quota left" in sim.why("a-4")
    assert "queue root.p has no cpu quota left" in sim.why("b-4")


def test_both_reasons_stay_current():
    sim = Harness(tree(queue("a", max={"vcore": 4})))
    sim.node("n1", cpu=8)
    sim.pods("picky", 2, cpu=2, queue="root.a", constraints=selecting(gpu="yes"))
    assert reasons(sim.wait(5)) == {("picky", "Unschedulable"): 2}

    sim.pods("plain", 3, queue="root.a")
    assert reasons(sim.wait(5)) == {("picky", "SchedulingSkipped"): 2}
    sim.finish("plain-0")
    assert sim.wait(5).why("picky-0").startswith("Unschedulable")
    sim.delete("picky-0")
    assert sim.wait(5).why("picky-1").startswith("Unschedulable")


def test_user_limits_and_application_slots_are_counted_too():
    limits = [{"users": ["*"], "maxresources": {"vcore": 2}}]
    sim = Harness(tree(queue("a", limits=limits, maxapplications=2)))
    for user in ["ada", "bo", "cy"]:
        sim.pods(user, 3, queue="root.a", user=user)

    assert reasons(sim.wait(5)) == {
        ("ada", "Unschedulable"): 2,
        ("ada", "SchedulingSkipped"): 1,
        ("bo", "Unschedulable"): 2,
        ("bo", "SchedulingSkipped"): 1,
        ("cy", "SchedulingSkipped"): 3,
    }
    assert "user bo in queue root.a" in sim.why("bo-2")


def test_a_binding_does_not_wait_behind_conditions():
    sim = Harness()
    sim.node("n1")
    sim.intercept = lambda write: "hold" if isinstance(write, SetStatus) else None
    sim.pods("huge", 200, cpu=100)
    sim.settle().pod("small")

    assert [write.pod.name for write in sim.settle().sent(BindPod)] == ["small"]
    sim.release()
    assert reasons(sim.settle()) == {("huge", "Unschedulable"): 200}


def test_a_refused_condition_is_tried_again_later():
    sim = Harness()
    sim.intercept = lambda write: Outcome.REFUSED
    sim.pod("pod")
    assert len(sim.wait(30).sent(SetStatus)) == 1

    sim.release()
    assert sim.wait(60).why("pod")


def test_pods_that_lack_a_claim_are_unschedulable_only_within_the_quota_that_others_leave():
    sim = Harness(tree(queue("default", max={"vcore": 3})))
    sim.pods("claim", 4, constraints=Constraints(claims=(Claim("data"),)))
    sim.pods("room", 2)

    assert reasons(sim.wait(5)) == {
        ("room", "Unschedulable"): 2,
        ("claim", "Unschedulable"): 1,
        ("claim", "SchedulingSkipped"): 3,
    }
    assert sim.why("claim-3").startswith(
        "SchedulingSkipped: volume claim data does not exist, and queue root.default has no cpu"
    )


def written(sim):
    return [write.pod.name for write in sim.sent(SetStatus)]


def test_first_pods_are_told_first_and_then_those_that_need_nodes():
    sim = Harness(tree(queue("a", max={"vcore": 50}), queue("b")))
    sim.pods("over", 20, queue="root.a", cpu=51)
    sim.pods("within", 20, queue="root.a")
    sim.pods("free", 20, queue="root.b")
    order = written(sim.settle())

    assert sorted(order[:3]) == ["free-0", "over-0", "within-0"]
    assert order[41:] == [f"over-{number}" for number in range(1, 20)]


def test_a_newcomer_is_not_told_behind_another_queues_backlog():
    sim = Harness(tree(queue("a"), queue("b")))
    sim.intercept = lambda write: "hold"
    for number in range(100):
        sim.pods(f"crowd{number}", 2, queue="root.a")
    before = len(written(sim.settle()))
    sim.pods("new", 2, queue="root.b")
    sim.settle().release()
    order = written(sim.settle())[before:]

    assert "new-0" in order[:2]
    assert "new-1" in order[-102:-99]


def test_a_lane_that_is_woken_while_its_pods_are_being_told_misses_none(monkeypatch):
    monkeypatch.setattr(reporter, "_WORK_PER_STEP", 5)
    sim = Harness()
    sim.pods("job", 40, cpu=3)
    while not sim.sent(SetStatus):
        sim.step()
    sim.delete("job-39")
    sim.node("n1")

    assert reasons(sim.wait(5)) == {("job", "Unschedulable"): 38}


def test_reasons_in_a_deep_line_catch_up_and_then_the_engine_rests():
    sim = Harness(reservations=False)
    sim.node("n1", cpu=4, memory="4Gi")
    sim.pod("first", cpu=4)
    for number in range(40):
        sim.settle().pod(f"p-{number}", cpu=3, memory=2**30 + number)
    assert "insufficient memory" not in sim.wait(30).why("p-39")

    sim.finish("first")
    sim.pod("hog", cpu=0, memory="3Gi", node="n1")
    assert "insufficient memory" in sim.wait(30).why("p-39")
    assert sim.wait(600).engine.deadline is None
