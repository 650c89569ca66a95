"""`corral.preemption.minruntime` shields young pods from every eviction but a DaemonSet's."""

import pytest

from tests.engine.harness import gang, queue, selecting, task_group, tree
from tests.engine.preemption.scenes import Scene, cores

SHIELD = {"corral.preemption.minruntime": "10m"}
OWNER = queue("owner", guaranteed=cores(8))


def shielded(nodes=1):
    return Scene(OWNER, queue("guest", properties=SHIELD), nodes=nodes)


@pytest.mark.parametrize("restarts", [False, True])
def test_the_preemptor_is_woken_when_the_shield_ends(restarts):
    sim = shielded()
    sim.occupy("guest", 4, started=sim.now)
    sim.ask(wait=300)
    if restarts:
        sim.restart()
    until = "queue root.guest shields its pods until 1970-01-12 13:56:40 UTC"
    assert sim.wait(299).is_stopped_by(until)
    assert until in sim.view.explain(sim.view.pods[sim.get("ask").uid]).preemption.verdict
    assert sim.wait(2).running() == {"guest": 3, "ask": 1}


def test_an_old_pod_goes_before_a_young_one_that_would_cost_less():
    sim = shielded(nodes=2)
    sim.occupy("young", 2, cpu=1, priority=-5, started=sim.now)
    sim.occupy("old", 1, cpu=2, started=sim.now - 600)
    sim.occupy("new", 4, node="n2", priority=-5, started=sim.now)
    assert sim.ask().victims() == ["old"]


def test_a_request_waits_for_the_last_shield_that_it_needs_gone():
    sim = shielded()
    for age in (100, 200, 300, 400):
        sim.occupy(f"age{age}", started=sim.now - age)
    assert not sim.ask(cpu=2, wait=299).evicted
    assert sim.wait(2).victims() == ["age300", "age400"]


def test_a_gang_is_woken_too():
    sim = shielded(nodes=2)
    sim.occupy("old", cpu=4, started=sim.now - 600)
    sim.occupy("young", cpu=4, node="n2", started=sim.now)
    spec = gang(task_group("all", 2, cpu=4), timeout=3600)
    sim.pods("job", 2, cpu=4, gang=spec, task_group="all", queue="root.owner")
    assert not sim.wait(599).evicted
    assert sim.wait(2).running() == {"job": 2}


def test_a_young_member_shields_a_gang_that_falls_whole():
    sim = shielded()
    marks = {"gang": gang(task_group("all", 2, cpu=2)), "task_group": "all", "disrupts_gang": True}
    for name, age in (("job-0", 900), ("job-1", 0)):
        where = {"queue": "root.guest", "node": "n1", "started": sim.now - age}
        sim.pod(name, app="job", cpu=2, **where, **marks)
    assert sim.ask(wait=599).is_stopped_by("minimum run time")
    assert sim.wait(2).victims() == ["job", "job"]


def test_a_daemon_does_not_wait():
    sim = shielded()
    sim.occupy("guest", 4, started=sim.now)
    sim.ask(cpu=2, required_node="n1", constraints=selecting(host="n1"), wait=1)
    assert sim.running() == {"guest": 2, "ask": 1}


def test_a_lowered_maximum_waits():
    def queues(most):
        properties = {"quota.preemption.delay": "1s", **SHIELD}
        guest = queue("guest", max=cores(most), properties=properties)
        return tree(guest, preemption={"quotapreemptionenabled": True})

    sim = Scene()
    sim.configure(queues(4))
    sim.occupy("guest", 4, started=sim.now)
    sim.configure(queues(1))
    assert not sim.wait(599).evicted
    assert sim.wait(2).running() == {"guest": 1}


def test_a_reload_that_drops_the_shield_takes_effect_at_once():
    sim = shielded()
    sim.occupy("guest", 4, started=sim.now)
    sim.ask().configure(tree(OWNER, queue("guest")))
    assert sim.wait(2).running() == {"guest": 3, "ask": 1}


def test_an_overrunning_borrower_has_its_minimum_too():
    properties = {"corral.preemption.minruntime": "2h"}
    sim = Scene(queue("default", properties=properties), nodes=2, overrun_margin=60.0)
    sim.occupy("busy", cpu=4, queue="root.default", started=sim.now, limit=3600, duration=3600)
    spec = gang(task_group("all", 2, cpu=4), timeout=86400)
    sim.pods("big", 2, cpu=4, gang=spec, task_group="all")
    sim.wait(5).pod("borrower", app="borrower", expected_runtime=60)
    assert "borrower" in sim.wait(7199).placed()
    assert sim.wait(2).evicted == ["borrower"]
