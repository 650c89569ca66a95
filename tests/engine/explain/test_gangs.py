from corral.engine import events
from corral.engine.actions import BindPod, CreatePlaceholder
from corral.engine.explain.report import Holder
from corral.engine.views import Cause
from corral.model.gangs import PodGroup
from tests.engine.explain.asking import holding, why
from tests.engine.harness import amounts, gang, queue, task_group


def pod_group(sim, name, size, **fields):
    group = PodGroup(namespace="team", name=name, min_member=size, **fields)
    sim.cluster.put(group, events.PodGroupChanged(group))


def driver(sim, name, workers, **policy):
    spec = gang(task_group("driver", 1), task_group("worker", workers), **policy)
    return sim.pod(name, app=name, gang=spec, task_group="driver")


def test_a_gang_from_gathering_to_replacing_a_placeholder(make):
    sim = make()
    sim.nodes(1)
    sim.pod("other", cpu=2, app="other")
    driver(sim, "job", 3, hard=True)
    assert "rest of its gang to be created" in why(sim, "job").summary

    found = why(sim.wait(3), "job")
    assert found.summary == (
        "Its gang lacks room for 2 of its 4 members. The next one, of task group worker, "
        "fits on no node: 1 node has insufficient cpu. "
        "It holds its place, and waits for pods to end on node n1."
    )
    groups = [(each.name, each.missing, each.lacking) for each in found.gang.groups]
    assert groups == [("driver", 0, 0), ("worker", 3, 2)]
    assert found.place.urgent
    assert found.nodes.nearest.reasons[-1] == "would have other members of the gang"
    assert found.remedies[-1].endswith("members without room, who need 2 CPUs.")
    assert found.notes == [
        "If the gang has waited 15m, and no pod in its way has ended lately, it fails."
    ]

    holding(sim, CreatePlaceholder | BindPod)
    sim.finish("other")
    assert "once its placeholders are bound: 0 of 3 are" in why(sim, "job").summary
    sim.release()
    assert why(sim, "job").cause is Cause.BOUND

    sim.intercept = lambda write: "hold"
    sim.pod("worker", app="job", task_group="worker")
    assert why(sim, "worker").cause is Cause.PLACEHOLDER
    sim.pod("greedy", app="job", task_group="worker", cpu=3)
    assert "its placeholder is not enough" in why(sim, "greedy").summary


def test_a_gang_that_is_impossible_or_behind_another(make):
    sim = make()
    sim.nodes(1)
    sim.pod("other", cpu=2, app="other")
    for name, workers in (("first", 3), ("second", 3), ("huge", 9)):
        driver(sim.wait(3), name, workers)
    assert why(sim.wait(3), "second").summary.endswith("behind the gang of application first.")
    found = why(sim, "huge")
    assert "only 4 of its 10 members would fit" in found.summary
    assert not [remedy for remedy in found.remedies if "Wait" in remedy]


def test_a_gang_that_lacks_quota(make):
    sim = make(queue("default", max={"vcore": 4}))
    sim.nodes(2)
    sim.pod("other", cpu=2, app="other")
    driver(sim, "job", 3)
    found = why(sim.wait(3), "job")
    assert found.summary.endswith("may use 4 CPUs and uses 2, and its gang needs 4 more.")
    assert Holder("application", "team/other", 2000) in found.limits[0].holders


def test_a_large_gang_is_counted_and_not_tried(make):
    sim = make()
    sim.node("n", cpu=200, pods=500)
    sim.pod("other", cpu=50, app="other")
    pod_group(sim, "mpi", 160)
    sim.pods("mpi", 160, pod_group="mpi")
    found = why(sim.wait(61), "mpi-0")  # It has timed out, and holds nothing for a while.
    assert "have room for 150 of the 160 that need 1 CPU each." in found.summary


def test_a_pod_group_that_is_absent_incomplete_or_over_quota(make):
    sim = make(queue("default", max={"vcore": 4}))
    sim.nodes(2)
    sim.pods("mpi", 2, pod_group="mpi")
    found = why(sim, "mpi-0")
    assert (found.cause, found.summary) == (
        Cause.POD_GROUP,
        "It waits for its gang: PodGroup mpi does not exist.",
    )
    pod_group(sim, "mpi", 3)
    found = why(sim, "mpi-0")
    assert "has 2 of the 3 pods" in found.summary
    assert found.gang.groups[0].missing == 1
    pod_group(sim, "mpi", 2, min_resources=amounts(cpu=5))
    assert "minResources of PodGroup mpi do not fit in the 4 CPUs" in why(sim, "mpi-0").summary


def test_a_gang_that_can_never_start_is_not_said_to_hold_room(make):
    sim = make()
    sim.nodes(1)
    sim.pods("job", 3, cpu=2, gang=gang(task_group("all", 3, cpu=2)), task_group="all")
    reasons = why(sim.wait(3), "job-0").nodes.nearest.reasons
    assert reasons[-1] == "would have other members of the gang"
