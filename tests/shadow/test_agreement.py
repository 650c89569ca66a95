"""What is no difference, what a shadow cannot tell, and how its report is put together."""

import re

import pytest

from corral.engine.events import ControlsChanged, PodChanged
from corral.model.constraints import Constraints, Spread
from corral.model.controls import Control, Verb
from corral.model.nodes import Taint
from corral.model.selectors import Selector
from corral.shadow import tally
from corral.shadow.causes import MANUAL, Cause
from corral.shadow.timing import LAG, RACE
from corral.shadow.watcher import Relisted
from tests.engine.harness import queue, term, tree
from tests.shadow import calm, crowded
from tests.shadow.test_planted import OVERDUE, cluster, contest, guard
from tests.support.checkout import CHECKOUT


def test_every_cause_links_to_an_entry_of_the_manual():
    anchors = re.findall(r'<a id="([\w-]+)">', (CHECKOUT / MANUAL).read_text())
    links = {f"{MANUAL}#{each}" for each in anchors}
    assert [each for each in Cause if each.link not in links] == [Cause.UNEXPLAINED]


def test_each_setting_is_the_one_that_the_manual_gives():
    lines = (CHECKOUT / MANUAL).read_text().splitlines()
    for cause in (each for each in Cause if each.setting.startswith("corral.")):
        [entry] = [line for line in lines if f'id="{cause}"' in line]
        assert cause.setting in entry


def test_any_valid_node_and_any_order_will_do():
    sim = cluster(nodes=3)
    sim.pods("job", 3)
    sim.wait(LAG - 1).bind("job-2", "n3").bind("job-0", "n3").bind("job-1", "n3")
    report = sim.wait(OVERDUE).report()
    assert (report.verdict, report.agreement, report.judged.bindings) == ("agrees", 1, 3)


def test_only_as_many_waiting_pods_differ_as_there_was_room_for():
    sim = cluster(queue("default", max={"vcore": 3}))
    sim.pods("job", 10)
    sim.pod("gated", gated=True)
    sim.pod("huge", cpu=100)
    assert list(sim.wait(OVERDUE).found()) == ["job-0", "job-1", "job-2"]


def test_the_lag_starts_again_whenever_the_room_is_taken():
    sim = cluster(cpu=1)
    sim.pod("patient")
    sim.wait(LAG - 5).pod("passing", node="n1", foreign=True, duration=3)
    assert sim.wait(LAG).found() == {}
    assert list(sim.wait(10).found()) == ["patient"]


def test_a_scheduler_that_is_working_off_a_backlog_is_not_blamed():
    sim = cluster(nodes=6, cpu=100)
    sim.pods("job", 301)
    for number in range(300):
        sim.change(f"job-{number}", node=f"n{number % 6 + 1}")
        if number % 6 == 0:
            sim.wait(1)
    assert sim.found() == {}
    assert list(sim.wait(OVERDUE).found()) == ["job-300"]


def test_errors_do_not_add_up_and_a_pod_differs_once():
    sim = cluster(queue("default", max={"vcore": 2}))
    sim.start("over", cpu=3).finish("over")
    sim.start("fine", cpu=2).finish("fine")
    sim.pod("late", cpu=2)
    sim.wait(OVERDUE).start("first", cpu=2).bind("late")
    assert [(it.name, it.kind) for it in sim.report().differences] == [
        ("over", "limit"),
        ("late", "waiting"),
    ]


def test_a_full_or_tainted_node_is_named():
    sim = cluster()
    sim.node("special", taints=(Taint("gpu"),))
    sim.start("large", cpu=5).start("plain", "special").start("lost", "nowhere")
    assert list(sim.found()) == ["large"]
    assert [each.detail for each in sim.wait(RACE + 1).report().differences] == [
        "It was bound to node n1, which has insufficient cpu.",
        "It was bound to node special, which has untolerated taint gpu:NoSchedule.",
        "It was bound to node nowhere, which does not exist.",
    ]


@pytest.mark.parametrize(("delay", "differs"), [(1, False), (RACE + 1, True)])
def test_a_binding_that_is_seen_before_the_change_that_allowed_it(delay, differs):
    sim = cluster(queue("a", max={"vcore": 1}), queue("free"))
    sim.node("healed", taints=(Taint("not-ready"),))
    sim.start("large", cpu=2, queue="root.a")
    sim.start("early", "healed", queue="root.free").start("earlier", "n9", queue="root.free")
    sim.wait(delay).configure(tree(queue("a", max={"vcore": 2}), queue("free")))
    sim.node("healed")
    sim.node("n9")
    assert sorted(sim.wait(OVERDUE).found()) == ["earlier", "early", "large"] * differs


@pytest.mark.parametrize(("delay", "differs"), [(1, False), (RACE + 1, True)])
def test_a_binding_that_was_in_flight_at_a_change(delay, differs):
    sim = cluster(queue("default"), nodes=2)
    sim.pod("large", cpu=2)
    sim.settle().configure(tree(queue("default", max={"vcore": 1})))
    assert list(sim.wait(delay).bind("large").found()) == ["large"] * differs
    sim = cluster(nodes=2)
    sim.pod("unlucky")
    sim.settle().node("n1", cordoned=True)
    assert list(sim.wait(delay).bind("unlucky").wait(OVERDUE).found()) == ["unlucky"] * differs


def test_a_pod_that_comes_after_a_change_has_no_such_excuse():
    sim = cluster(queue("default"))
    sim.configure(tree(queue("default", max={"vcore": 1})))
    assert list(sim.wait(0.1).start("large", cpu=2).found()) == ["large"]


@pytest.mark.parametrize(("delay", "differs"), [(1, False), (RACE + 1, True)])
def test_a_pod_that_is_seen_before_its_queue(delay, differs):
    sim = cluster(queue("a"))
    sim.pod("eager", app="eager", queue="root.b")
    sim.wait(delay).configure(tree(queue("a"), queue("b")))
    assert list(sim.wait(5).bind("eager").found()) == ["eager"] * differs


def test_a_list_that_shows_a_binding_before_the_departure_that_made_room():
    sim = cluster().start("old", cpu=4)
    sim.pod("new", cpu=4)
    sim.settle().change("new", node="n1")
    sim.delete("old")
    sim.cluster.watch[:] = map(Relisted, sim.cluster.watch)
    report = sim.wait(OVERDUE).report()
    assert (report.verdict, report.judged.bindings, report.judged.skipped) == ("agrees", 1, 1)


def test_a_binding_in_the_same_batch_as_its_pods_creation():
    sim = cluster(queue("default", max={"vcore": 2}))
    for pod in sim.pods("job", 3):
        sim.change(pod.name, node="n1")
    assert [type(each) for each in sim.cluster.watch] == [PodChanged] * 6
    assert list(sim.found()) == ["job-2"]


@pytest.mark.parametrize("is_completed", [True, False])
def test_bindings_that_land_in_another_order(is_completed):
    sim = cluster(nodes=2)
    even = Constraints(spread=(Spread(Selector.of({"set": "x"}), "host"),))
    sim.start("follower", constraints=Constraints(affinity=(term(role="lead"),)))
    for name in ("first", "second"):
        sim.start(name, labels={"set": "x"}, constraints=even)
    if is_completed:
        sim.wait(1).start("lead", labels={"role": "lead"})
        sim.start("third", "n2", labels={"set": "x"}, constraints=even)
    assert list(sim.wait(OVERDUE).found()) == ([] if is_completed else ["follower", "second"])


def test_pods_that_were_never_seen_waiting_are_not_judged_but_their_excess_is_a_finding():
    sim = cluster(queue("default", max={"cpu": 1}))
    sim.pod("old", node="n1", cpu=2)
    sim.restart()
    sim.settle().pod("pinned", node="n1")
    report = sim.wait(OVERDUE).report()
    assert (report.verdict, report.judged.skipped) == ("unknown", 1)
    assert report.findings[0].text == "Queue root.default uses 3 CPUs, above its maximum of 1."
    assert report.findings[0].link == Cause.CPU_LIMIT.link


def test_a_lawful_preemption_of_any_equal_victim():
    sim = contest({}, {}, {}, {}).preempt("guest-1", "claimant").bind("claimant")
    report = sim.wait(OVERDUE).report()
    assert (report.verdict, report.judged.preemptions) == ("agrees", 1)


@pytest.mark.parametrize("is_announced", [True, False])
def test_a_deletion_that_yunikorn_could_not_have_made_counts_only_if_it_says_so(is_announced):
    sim = contest({"cpu": 4, "priority": 99, "labels": {"guarded": "yes"}})
    guard(sim)
    if is_announced:
        sim.preempt("guest-0", "claimant")
    else:
        sim.delete("guest-0")
    assert list(sim.bind("claimant").wait(OVERDUE).found()) == ["guest-0"] * is_announced


def test_nothing_is_judged_while_the_picture_may_be_wrong():
    sim = cluster(queue("default", max={"vcore": 1}))
    assert sim.report().summary.endswith("It has seen no pod wait for the scheduler.")
    sim.obstacles.append("Cannot watch pods.")
    sim.pod("waiting")
    report = sim.wait(OVERDUE).start("large", cpu=2).report()
    assert (report.verdict, report.judged.skipped) == ("unknown", 1)
    assert report.summary == "The shadow cannot tell. Cannot watch pods."


def test_differences_beyond_the_cap_are_counted_and_not_kept(monkeypatch):
    monkeypatch.setattr(tally, "MAX_LISTED", 3)
    sim = cluster(queue("default", max={"vcore": 0}))
    for number in range(10):
        sim.start(f"job-{number}").delete(f"job-{number}")
    report = sim.wait(2).start("last").report()
    assert (report.differing, report.causes[0].pods, len(report.differences)) == (11, 11, 3)
    assert len(sim.context.shadow.tally._unlisted) == 1


# The named seeds once gave a false difference.
@pytest.mark.parametrize("seed", [*range(15), 123, 160, 261, 266, 509, 566])
def test_no_difference_beside_corral_in_a_random_cluster(seed):
    assert calm.play(seed).report().differing == 0


def test_a_shadow_bills_nobody():
    sim = cluster().start("job")
    sim.finish("job")
    assert sim.wait(60).view.finished
    assert not sim.context.recorder.chargeback.unlogged


def test_a_pod_that_an_operator_holds_is_not_overdue():
    sim = cluster()
    sim.pod("held", app="held")
    sim.pod("free", app="free")
    order = Control(id="1", verb=Verb.HOLD, namespace="team", name="held", who="olga", time=sim.now)
    sim.settle().cluster.put(Control, ControlsChanged((order,)))
    assert list(sim.wait(OVERDUE).found()) == ["free"]


def test_no_difference_beside_corral_as_it_preempts_and_holds_room():
    report, evicted = crowded.play(pods=400)
    assert (report.verdict, report.judged.skipped) == ("agrees", 0)
    assert report.judged.bindings >= 400
    assert 0 < report.judged.preemptions <= evicted
