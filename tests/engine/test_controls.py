"""An operator holds, boosts and moves applications, and pauses queues."""

import pytest
from msgspec.structs import replace

from tests.engine.gangs.rig import DIALECTS, HARD, POD_GROUP, Rig, cores
from tests.engine.harness import queue, tree
from tests.engine.operated import Operated
from tests.storm import insides

HOUR, DAY = 3600, 86400
restarting = pytest.mark.parametrize("restarts", [False, True])
either_stop = pytest.mark.parametrize(
    ("stop", "go", "name"), [("hold", "release", "job"), ("pause", "resume", "root.a")]
)


class Site(Operated, Rig):
    """One node of four cores, which is full until `free`."""

    def __init__(self, *queues, nodes=1, partition=None, **options):
        queues = queues or (queue("a"), queue("b"))
        super().__init__(tree(*queues, **partition or {}), **options)
        self.nodes(nodes)
        self.occupy("n1", queue="root.b")

    def free(self):
        self.finish("on-n1")
        return self.settle()

    def submit(self, name="job", count=1, queue="root.a", **settings):
        self.pods(name, count, queue=queue, **settings)
        return self.wait(1)

    def queue_of(self, name):
        return self.application(name).queue.path

    def relabel(self, name, **fields):
        self.change(name, submission=replace(self.get(name).submission, **fields))


@restarting
def test_a_held_application_waits_while_its_equals_start(restarts):
    sim = Site().submit(count=2).submit("other")
    answer = "Application team/job is held by olga: a test. It has 2 waiting pods."
    assert sim.command("hold", "job") == answer
    assert sim.maybe_restart(restarts).free().wait(DAY).running() == {"other": 1}
    assert sim.why("job-1") == "SchedulingSkipped: application team/job is held by olga: a test"
    found = sim.explanation("job-0")
    assert (found.cause, found.expected_start, found.place) == ("onHold", None, None)
    assert found.summary.startswith("Application team/job is held by olga: a test.")
    assert sim.command("release", "job", who="omar", reason="fixed")
    assert sim.running() == {"other": 1, "job": 2}
    assert [it.message for it in sim.events("job-0") if it.reason in ("Held", "Released")] == [
        answer,
        "Application team/job is released by omar: fixed. It has 2 waiting pods.",
    ]
    assert sim.wait(180).orders == ()


@restarting
def test_a_paused_parent_stops_all_below_it_and_nothing_else(restarts):
    rules = [{"name": "provided", "create": True}]
    sim = Site(queue("a", queue("x")), queue("b"), partition={"rules": rules})
    assert sim.submit(queue="root.a.x").command("pause", "root.a").startswith("Queue root.a is")
    sim.maybe_restart(restarts).free().submit("new", queue="root.a.dynamic")
    assert sim.submit("other", queue="root.b").wait(2 * DAY).running() == {"other": 1}
    assert sim.explanation("new-0").cause == "paused"
    assert "resume root.a" in sim.command("resume", "root.a.x")
    sim.command("resume", "root.a")
    assert sim.running() == {"job": 1, "new": 1, "other": 1}


@restarting
@either_stop
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_stopped_gang_holds_no_room_and_does_not_time_out(dialect, stop, go, name, restarts):
    sim = Site(nodes=2)
    sim.declare("job", 3, dialect, cpu=2, timeout=60, queue="root.a")
    sim.members("job", *range(3 if dialect == POD_GROUP else 2))
    assert insides.rooms(sim.wait(50).engine)
    sim.command(stop, name)
    sim.maybe_restart(restarts).submit("other", cpu=4, queue="root.b", duration=HOUR)
    assert (sim.count("other"), insides.rooms(sim.engine), sim.placeholders()) == (1, [], [])
    assert "by olga: a test" in sim.wait(DAY).why("job-0")
    assert "GangMarkerIgnored" not in sim.notices("job-0")
    sim.command(go, name)
    assert insides.rooms(sim.wait(50).engine), "its clock did not start afresh"
    assert sim.free().count("job") == (3 if dialect == POD_GROUP else 2)
    assert not sim.cluster.failures


@either_stop
def test_a_running_gang_gives_up_its_placeholders_and_keeps_its_members(stop, go, name):
    sim = Site().free()
    sim.driver("job", 2, queue="root.a", hard=True)
    sim.wait(5).pod("job-extra", app="job", cpu=2, queue="root.a")
    sim.command(stop, name)
    sim.executors("job", 2)
    assert (set(sim.wait(DAY).placed()), sim.placeholders()) == ({"job"}, [])
    sim.command(go, name)
    assert sim.count("exec") == 2


@either_stop
def test_a_stopped_pod_gives_up_its_promise_and_preempts_nobody(stop, go, name):
    sim = Site(queue("a", guaranteed=cores(8)), queue("b"))
    sim.free().pods("guest", 2, cpu=2, queue="root.b", grace=20)
    sim.settle().submit(cpu=2).wait(30).submit(count=0).pod("more", app="job", cpu=2)
    assert len(sim.evicted) == 1
    sim.command(stop, name)
    assert not insides.rooms(sim.engine)
    assert sim.wait(HOUR).running() == {"guest": 1}


def test_a_held_application_lends_its_queue_no_priority():
    sim = (
        Site().submit(priority=9).submit("low", cpu=4).submit("mid", 1, "root.b", cpu=4, priority=5)
    )
    sim.command("hold", "job")
    assert sim.free().running() == {"mid": 1}


@restarting
@pytest.mark.parametrize("trick", ["recreate", "relabel", "requeue", "rename", "new pod"])
def test_nothing_that_a_tenant_does_to_the_pods_releases_them(trick, restarts):
    sim = Site().submit(controller="the-job")
    sim.command("hold", "job")
    if trick == "relabel":
        sim.relabel("job-0", application="free", controller=None)
    elif trick == "requeue":
        sim.relabel("job-0", queue="root.b")
    else:
        sim.delete("job-0")
        sim.wait(HOUR - 1)
        fresh = {
            "recreate": {"name": "again", "app": "job"},
            "rename": {"name": "job-0", "app": "free"},
            "new pod": {"name": "next", "app": "job-uniqueautogen", "controller": "the-job"},
        }
        sim.pod(**fresh[trick], queue="root.b", priority=99)
    assert sim.maybe_restart(restarts).free().wait(DAY).running() == {}
    sim.command("release", "job")
    assert len(sim.placed()) == 1


def test_a_hold_spares_a_namesake_elsewhere_and_the_controllers_other_applications():
    sim = Site().submit(controller="the-job").submit("sibling", controller="the-job")
    sim.wait(5).command("hold", "job")
    sim.submit(namespace="elsewhere").restart()
    running = {str(pod) for pod in sim.free().live() if pod.node}
    assert running == {"team/sibling-0", "elsewhere/job-0"}


def test_orders_lapse_with_their_application_and_spare_its_next_run():
    sim = Site().submit()
    for verb, fields in {"boost": {"by": 5}, "move": {"queue": "root.b"}, "hold": {}}.items():
        sim.command(verb, "job", **fields)
    sim.delete("job-0")
    assert [each.verb for each in sim.wait(300).orders] == ["hold"]
    assert (sim.wait(HOUR).orders, sim.deadline) == ((), None)
    assert (sim.free().submit().running(), sim.queue_of("job-0")) == ({"job": 1}, "root.a")


def test_a_run_that_began_while_no_scheduler_ran_is_neither_boosted_nor_moved():
    sim = Site().submit("other", cpu=4).submit(cpu=4)
    sim.command("boost", "job", by=5)
    sim.command("move", "job", queue="root.b")
    sim.delete("job-0")
    sim.cluster.advance(sim.now + 10)
    sim.pod("job-0", app="job", cpu=4, queue="root.a")
    sim.restart()
    assert (sim.free().running(), sim.queue_of("job-0")) == ({"other": 1}, "root.a")
    assert sim.view.controls_of(sim.application("job-0")) == []
    assert sim.wait(180).orders == ()


def test_orders_that_were_given_while_no_scheduler_ran_come_before_any_decision():
    sim = Site().submit().submit("other")
    sim.finish("on-n1")
    late = sim.order("hold", "later")
    for verb, name in ("hold", "job"), ("hold", "other"), ("release", "other"):
        sim.order(verb, name)
    sim.cluster.advance(sim.now + 60)
    sim.pod("later", app="later", queue="root.a")
    sim.restart()
    assert sim.settle().running() == {"other": 1, "later": 1}
    assert sim.stored(late).answer.endswith("was submitted after this was asked for")


def test_an_order_waits_a_moment_for_its_pods_and_holds_up_no_other():
    sim = Site().submit("other")
    for name in ("job", "typo", "other"):
        sim.order("hold", name)
    assert sim.free().submit().wait(5).running() == {}
    assert [each.refused for each in sim.orders] == [False, True, False]


def test_an_answer_that_cannot_be_stored_is_in_force_and_is_given_once():
    sim = Site().submit()
    sim.stores_answers = False
    sim.order("hold", "job")
    sim.settle().order("pause", "root.b")
    assert sim.free().wait(HOUR).running() == {}
    assert [it.reason for it in sim.events("job-0")].count("Held") == 1


@restarting
@pytest.mark.parametrize("dialect", [None, HARD, POD_GROUP])
def test_a_boost_passes_older_work_and_the_room_that_it_holds(dialect, restarts):
    sim = Site()
    sim.gang("elder", 2, POD_GROUP, cpu=2, queue="root.b", priority=3)
    sim.wait(5).submit("older", cpu=4)
    sim.gang("job", 2, dialect, cpu=2, queue="root.a") if dialect else sim.submit(count=2, cpu=2)
    assert sim.wait(5).command("boost", "job", by=4)
    note = "Application team/job is boosted (priority +4) by olga: a test."
    assert note in sim.maybe_restart(restarts).explanation("job-0").notes
    assert sim.free().running() == {"job": 2}


def test_a_boost_can_be_taken_back_and_lifts_no_later_pod():
    sim = Site().submit("older", 2, cpu=2).submit(cpu=2)
    sim.command("boost", "job", by=2**31 - 1)
    sim.wait(1).pod("smuggled", app="job", cpu=2)
    sim.submit("last", cpu=2).command("boost", "last", by=1)
    sim.command("boost", "last", by=0)
    assert set(sim.free().placed()) == {"job-0", "older-0"}


def test_a_boost_evicts_nobody():
    sim = Site(queue("a"), queue("b", properties={"corral.preemption.inqueue": "true"}))
    sim.submit(queue="root.b").command("boost", "job", by=100)
    assert not sim.wait(HOUR).evicted


@restarting
@pytest.mark.parametrize("dialect", [None, *DIALECTS])
def test_a_move_frees_an_application_from_a_full_queue(dialect, restarts):
    sim = Site(queue("a"), queue("b", max=cores(5)), nodes=2)
    sim.gang("job", 2, dialect, queue="root.b") if dialect else sim.submit(count=2, queue="root.b")
    assert sim.wait(5).count("job") < 2
    assert "is moved to root.a by olga" in sim.command("move", "job", queue="root.a")
    assert sim.maybe_restart(restarts).wait(600).count("job") == 2
    assert sim.view.queues["root.a"].used["cpu"] == 2000
    assert sim.explanation("job-0").placed_by == "a move by olga: a test"


def test_a_move_outlasts_its_old_queue_and_creates_its_dynamic_one_again():
    rules = [
        {"name": "provided", "create": True, "filter": {"users": ["bo"]}},
        {"name": "provided"},
    ]
    sim = Site(partition={"rules": rules}).submit().submit("bos", queue="root.new", user="bo")
    sim.command("move", "job", queue="root.new")
    sim.delete("bos-0")
    sim.configure(tree(queue("b"), rules=rules))
    sim.restart()
    assert (sim.free().running(), sim.queue_of("job-0")) == ({"job": 1}, "root.new")


@pytest.mark.parametrize(
    ("target", "refusal"),
    [
        ("root.typo", "there is no such queue"),
        ("root", "that is a parent queue"),
        ("root.a", "it is there already"),
        ("root.tiny", "a pod needs 2 CPUs, but the maximum of queue root.tiny is 1 CPU"),
        ("root.small", "its gang needs 4 CPUs, but the maximum of queue root.small is 3 CPUs"),
        ("root.limited", "but the maximum of user ada in queue root.limited is 3 CPUs"),
    ],
)
def test_a_move_is_refused_with_the_cause_and_changes_nothing(target, refusal):
    limited = queue("limited", limits=[{"users": ["ada"], "maxresources": cores(3)}])
    sizes = queue("tiny", max=cores(1)), queue("small", max=cores(3))
    sim = Site(queue("a"), queue("b"), limited, *sizes)
    sim.gang("job", 2, POD_GROUP, cpu=2, queue="root.b")
    sim.wait(5).command("move", "job", queue="root.a")
    answer = sim.command("move", "job", queue=target)
    assert answer.startswith(f"refused: application team/job cannot move to {target}: ")
    assert answer.endswith(refusal)
    sim.restart()
    assert sim.settle().queue_of("job-0") == "root.a"


@pytest.mark.parametrize(
    ("limit", "refusal"),
    [
        ({"max": cores(4)}, "queue root.b 2 CPUs past its maximum"),
        ({"maxapplications": 1}, "limit of 1"),
    ],
)
def test_running_pods_move_only_if_they_fit(limit, refusal):
    sim = Site(queue("a", max=cores(2)), queue("b", **limit), nodes=2).submit(count=3)
    assert refusal in sim.command("move", "job", queue="root.b")


@pytest.mark.parametrize(
    ("verb", "name", "refusal"),
    [
        ("hold", "typo", "there is no application team/typo, or it has finished"),
        ("boost", "on-n1", "application team/on-n1 has no pod that waits"),
        ("release", "on-n1", "application team/on-n1 is not held"),
        ("pause", "root.typo", "there is no queue root.typo"),
        ("resume", "root.a", "queue root.a is not paused"),
    ],
)
def test_an_order_with_nothing_to_act_on_is_refused_and_forgotten(verb, name, refusal):
    sim = Site().settle()
    assert sim.command(verb, name) == f"refused: {refusal}"
    assert (sim.wait(180).orders, sim.deadline) == ((), None)
