"""One mishap at a time, in every dialect, with Corral restarted at each point in turn."""

import pytest

from corral.model.pods import Phase
from tests.engine.harness import queue, tree
from tests.lives.operators import OPERATORS, Shape
from tests.lives.stage import Stage

PREEMPTED = 35
"""By then a pod has waited for the default `preemption.delay`."""


def those(check):
    chosen = [each for each in OPERATORS if check(each)]
    return pytest.mark.parametrize("operator", chosen, ids=lambda each: type(each).__name__)


class Story(Stage):
    """A job that runs on nodes which it fills. Corral restarts at the point of number `restart`."""

    def __init__(self, operator, job, restart, *, nodes, **properties):
        owner = queue("owner", guaranteed={"vcore": 4})
        super().__init__(tree(owner, queue("default", properties=properties)))
        self.operator, self.job, self._points_left = operator, job, restart
        self.nodes(nodes)
        self.declare(*operator.objects(job))
        self.create("job", *range(operator.early(job))).point()
        self.create("job", *range(operator.early(job), job.size)).point()
        assert self.running() == {"job": job.size}

    def create(self, prefix, *numbers):
        for number in numbers:
            self.submit(self.operator.pod(self.job, number, f"{prefix}-{number}"))
        return self

    def point(self, seconds=5):
        self.wait(seconds)
        self._points_left -= 1
        if self._points_left == 0:
            self.restart()
        return self.wait(5)


@those(lambda it: it.may_succeed)
@pytest.mark.parametrize("restart", range(6))
@pytest.mark.parametrize("last", [0, 3])
def test_the_last_member_is_retried_on_the_one_free_core(operator, restart, last):
    s = Story(operator, Shape("job", 4, 1, "uid", 0), restart, nodes=1)
    s.finish(*(f"job-{n}" for n in range(4) if n != last))
    s.pods("other", 3)
    s.point().cluster.finish(s.get(f"job-{last}").uid, Phase.FAILED)
    s.point().create("retry", last).point()
    assert (s.running(), s.placeholders()) == ({"other": 3, "retry": 1}, [])


@those(bool)
@pytest.mark.parametrize("restart", range(6))
def test_a_drained_member_has_first_claim_on_its_node(operator, restart):
    s = Story(operator, Shape("job", 3, 4, "uid", 0), restart, nodes=3)
    s.pods("filler", 4, priority=9)
    s.node(node := s.placed()["job-2"], cordoned=True)
    s.cluster.delete(s.get("job-2").uid, disrupted=True)
    s.point().create("job", 2).point(1200).node(node)
    assert s.point().running() == {"job": 3}


@those(lambda it: it.returns_together)
@pytest.mark.parametrize("restart", range(5))
@pytest.mark.parametrize("lost", [(1,), (1, 2)])
def test_lost_members_room_waits_for_their_replacements(operator, restart, lost):
    s = Story(operator, Shape("job", 5, 4, "uid", 0), restart, nodes=5)
    s.pods("filler", 4, priority=9)
    s.delete(*(f"job-{number}" for number in lost))
    s.point().create("job", *lost)
    assert (s.point().running(), s.placeholders()) == ({"job": 5}, [])


@those(lambda it: it.returns_together)
@pytest.mark.parametrize("restart", range(6))
def test_lost_members_return_together(operator, restart):
    s = Story(operator, Shape("job", 3, 4, "uid", 0), restart, nodes=3)
    lost = [s.placed()[name] for name in ("job-1", "job-2")]
    for node in lost:
        s.node(node, cordoned=True)
    s.delete("job-1", "job-2")
    s.point().create("job", 1, 2).point().node(lost[0])
    assert s.point().running() == {"job": 1}
    s.node(lost[1])
    assert s.point().running() == {"job": 3}


@those(bool)
def test_the_claim_for_a_member_that_is_not_replaced_lasts_five_minutes(operator):
    s = Story(operator, Shape("job", 3, 4, "uid", 0), 0, nodes=3)
    s.pods("filler", 4)
    s.cluster.delete(s.get("job-2").uid, disrupted=True)
    assert s.wait(295).running() == {"job": 2}
    assert s.wait(10).running() == {"job": 2, "filler": 4}


@those(lambda it: it.early(Shape("", 3, 1, "", 0)) < 3)
@pytest.mark.parametrize("restart", [False, True])
def test_a_late_members_placeholder_moves_off_a_drained_node(operator, restart):
    s, job = Stage(), Shape("job", 3, 4, "uid", 0)
    s.nodes(4)
    s.declare(*operator.objects(job))
    for number in range(operator.early(job)):
        s.submit(operator.pod(job, number, f"job-{number}"))
    held = s.wait(5).placeholders()
    if restart:
        s.restart()
    s.settle().node(held[0].node, cordoned=True)
    s.cluster.delete(held[0].uid, disrupted=True)
    s.pod("filler", app="filler", cpu=4)
    assert "filler" not in s.wait(3600).placed()
    assert [bool(pod.node) for pod in s.placeholders()] == [True] * len(held)


@those(bool)
@pytest.mark.parametrize("restart", range(5))
@pytest.mark.parametrize("asker", ["pods", "queue"])
def test_a_gang_is_preempted_whole_and_returns_whole(operator, restart, asker):
    job = Shape("job", 4, 4, "uid", 0, disruption="all" * (asker == "pods"))
    properties = {"corral.gang.disruption": "all"} if asker == "queue" else {}
    s = Story(operator, job, restart, nodes=4, **properties)
    s.pod("urgent", app="urgent", queue="root.owner")
    assert s.point(PREEMPTED).running() == {"urgent": 1}
    s.create("again", *range(operator.early(job))).point()
    assert s.running() == {"urgent": 1}
    s.finish("urgent")
    s.point().create("again", *range(operator.early(job), job.size))
    assert s.point().running() == {"again": 4}


@those(bool)
@pytest.mark.parametrize(("written", "default"), [("", "single"), ("single", "all")])
def test_otherwise_preemption_takes_one_member(operator, written, default):
    job = Shape("job", 4, 4, "uid", 0, disruption=written)
    s = Story(operator, job, 0, nodes=4, **{"corral.gang.disruption": default})
    s.pod("urgent", app="urgent", queue="root.owner")
    assert s.point(PREEMPTED).running() == {"job": 3, "urgent": 1}


@those(lambda it: it.early(Shape("", 3, 1, "", 0)) < 3)
@pytest.mark.parametrize("has_other_victim", [False, True])
def test_a_late_members_placeholder_is_preempted_as_a_member_would_be(operator, has_other_victim):
    s = Stage(tree(queue("owner", guaranteed={"vcore": 4}), queue("default")))
    s.nodes(3 + has_other_victim)
    job = Shape("job", 3, 4, "uid", 0, disruption="all")
    s.declare(*operator.objects(job))
    for number in range(operator.early(job)):
        s.submit(operator.pod(job, number, f"job-{number}"))
    s.wait(5).pods("loose", has_other_victim, cpu=4)
    s.settle().pod("urgent", app="urgent", queue="root.owner")
    left = {"job": operator.early(job)} if has_other_victim else {}
    assert s.wait(PREEMPTED).running() == {"urgent": 1, **left}
    assert len(s.placeholders()) == (3 - operator.early(job)) * has_other_victim
