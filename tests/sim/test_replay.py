"""What happens on the virtual clock, and the figures that come of it."""

import pytest

from corral.sim.inputs.pods import Ownership
from corral.sim.replay import replay
from corral.sim.results import Waits
from corral.sim.summary import BACKLOG
from tests.sim.runs import (
    NODES,
    at_most,
    by_name,
    created,
    guaranteed,
    member,
    owned,
    play,
    queue_named,
    queues,
    scenario_of,
    simulate,
)
from tests.support.manifests import (
    config_map,
    deployment,
    disruption_budget,
    job,
    manifest,
    namespace,
    node,
    pod,
    priority_class,
)

SHARED = queues(a=guaranteed(2), b=guaranteed(2))


@pytest.mark.parametrize("app", [lambda name: name, lambda name: "one"], ids=["apart", "together"])
def test_undated_pods_arrive_at_zero_in_file_order(app):
    pods = [pod(name, app=app(name), cpu=4, duration=10) for name in "zamb"]
    result = simulate([node("n1"), *pods])
    assert set(by_name(result, "arrived").values()) == {0}
    assert by_name(result, "started") == {"z": 0, "a": 10, "m": 20, "b": 30}


def test_dated_pods_arrive_at_their_creation_time():
    late, early = created(pod("late"), "08:05:00"), created(pod("early"), "08:00:00")
    result = simulate([node("n1"), late, early, pod("undated")])
    assert by_name(result, "started") == {"late": 300, "early": 0, "undated": 0}
    assert set(by_name(result, "status").values()) == {"running"}


def test_pods_submitted_at_once_keep_the_order_of_their_times():
    times = {"c": "10:00:00", "a": "09:00:00", "b": "08:00:00"}
    pods = [created(pod(name, app=name, cpu=4, duration=5), at) for name, at in times.items()]
    result = simulate([node("n1"), *pods], at_once=True)
    assert by_name(result, "started") == {"b": 0, "a": 5, "c": 10}


@pytest.mark.parametrize("arrival", [0, 60])
def test_all_arrivals_of_an_instant_are_in_before_the_next_decision(arrival):
    jobs = (
        "job,arrival,pods,cpu,priority\nfirst,0,1,0,0\n"
        f"low,{arrival},1200,4,0\nhigh,{arrival},2,4,9\n"
    )
    result = simulate(NODES, jobs)
    assert [pod.name for pod in result.pods if pod.node] == ["first", "high-0", "high-1"]


def test_a_bound_pod_starts_where_it_is_and_runs_for_what_is_left_of_its_time():
    running = created(pod("old", cpu=4, duration="10m", nodeName="n2"), "07:56:00")
    running["status"] = {"phase": "Running", "startTime": "2026-03-14T07:56:00Z"}
    new = [created(pod(name, cpu=4), "08:00:00") for name in ("first", "second")]
    result = simulate([node("n1"), node("n2"), *new, running])
    assert by_name(result, "node") == {"first": "n1", "second": "n2", "old": "n2"}
    assert by_name(result, "wait") == {"first": 0, "second": 360, "old": None}


def test_ended_and_terminating_pods_hold_no_room_for_long():
    done = pod("done", cpu=4, nodeName="n1") | {"status": {"phase": "Succeeded"}}
    leaving = created(pod("leaving", cpu=4, nodeName="n1"), "07:00:00")
    leaving["metadata"]["deletionTimestamp"] = "2026-03-14T08:00:20Z"
    result = simulate([node("n1"), done, leaving, created(pod("next", cpu=4), "08:00:00")])
    assert by_name(result, "status") == {"done": "ignored", "leaving": "deleted", "next": "running"}
    assert by_name(result, "started")["next"] == 20


def test_other_schedulers_pods_take_room_and_are_placed_only_if_adopted():
    objects = [
        node("n1"),
        pod("theirs", cpu=3, scheduler="default-scheduler", nodeName="n1"),
        pod("pending", scheduler="default-scheduler"),
        pod("ours", cpu=2),
    ]
    result = simulate(objects)
    assert list(by_name(result, "status").values()) == ["running", "ignored", "waiting"]
    assert "other schedulers' pending pods are never placed; see --adopt (1 pod)" in result.notes
    adopted = simulate(objects, ownership=Ownership(adopt=True))
    assert by_name(adopted, "node")["pending"] == "n1"
    assert by_name(adopted, "queue")["theirs"] == "root.default"


def test_a_job_keeps_to_its_parallelism():
    batch = job("batch", duration=10)
    batch["spec"] |= {"parallelism": 2, "completions": 5}
    result = simulate([node("n1"), batch])
    assert list(by_name(result, "started").values()) == [0, 0, 10, 10, 20]
    assert (result.makespan, result.statuses) == (30, {"finished": 5})


def test_suspended_and_ended_jobs_make_no_pods():
    suspended, ended = job("suspended"), job("ended")
    suspended["spec"]["suspend"] = True
    ended["status"] = {"conditions": [{"type": "Complete", "status": "True"}]}
    result = simulate([node("n1"), suspended, ended])
    assert result.pods == []
    assert {"suspended Jobs make no pods (1 Job)", "Jobs that have ended make no pods (1 Job)"} < {
        *result.notes
    }


def test_a_deployment_in_a_dump_makes_only_the_pods_that_it_lacks():
    replica_set = owned(deployment("web-5d9", replicas=3), "Deployment", "web")
    existing = owned(pod("web-5d9-x", nodeName="n1"), "ReplicaSet", "web-5d9")
    objects = [deployment("web", replicas=3), replica_set | {"kind": "ReplicaSet"}, existing]
    result = simulate([node("n1"), *objects])
    assert by_name(result, "node") == {"web-0": "n1", "web-1": "n1", "web-5d9-x": "n1"}


def test_a_stateful_set_stops_at_the_first_pod_that_cannot_start():
    result = simulate([node("n1"), deployment("db", replicas=3, cpu=3) | {"kind": "StatefulSet"}])
    assert list(by_name(result, "status").values()) == ["running", "waiting", "not-created"]


def test_priority_classes_apply_from_any_file():
    pods = [pod("plain", cpu=4), pod("urgent", cpu=4, priorityClassName="high")]
    result = simulate(pods, [node("n1"), priority_class("high", 100)])
    assert by_name(result, "node") == {"plain": None, "urgent": "n1"}


def test_a_namespaces_quota_holds():
    quota = {"yunikorn.apache.org/namespace.quota": '{"cpu": "2"}'}
    team = namespace("team", annotations=quota)
    result = simulate([node("n1"), team, job("work", count=3, namespace="team")])
    assert result.statuses == {"running": 2, "waiting": 1}
    assert queue_named(result, "root.team").usage["cpu"].max == 2000


def test_queues_come_from_the_config_map_unless_a_file_overrides_them():
    objects = [
        node("n1"),
        config_map({"queues.yaml": queues(a=at_most(1))}, namespace="yunikorn"),
        job("work", count=4, queue="root.a"),
    ]
    assert simulate(objects).statuses["running"] == 1
    assert simulate(objects, queues=queues(a=at_most(3))).statuses["running"] == 3


def test_an_evicted_pod_comes_back_if_it_has_a_controller():
    hog = created(job("hog", count=4, app="hog", queue="root.a", duration=100), "08:00:00")
    owner = created(member("owner", "b", cpu=2, duration=20), "08:00:10")
    result = simulate([node("n1"), hog, owner], queues=SHARED)
    victims = [pod for pod in result.pods if pod.preemptions]
    assert by_name(result, "started")["owner"] == 11
    assert [(pod.wait, pod.ended, pod.status) for pod in victims] == [(20, 131, "finished")] * 2
    assert queue_named(result, "root.a").preemptions == 2


def test_an_evicted_pod_with_no_controller_stays_away_after_its_termination_delay():
    hogs = [member(f"hog-{n}", "a", cpu=2, nodeName="n1", termination_delay=7) for n in range(2)]
    result = simulate([node("n1"), *hogs, member("owner", "b", cpu=2)], queues=SHARED)
    assert result.statuses == {"running": 2, "preempted": 1}
    assert by_name(result, "started")["owner"] == 8
    assert [pod.node for pod in result.pods if pod.preemptions] == ["n1"]


@pytest.mark.parametrize(
    ("bound", "evicted"),
    [
        ({"minAvailable": 4}, 0),
        ({"minAvailable": 3}, 1),
        ({"minAvailable": "50%"}, 2),
        ({"maxUnavailable": 1}, 1),
    ],
)
def test_a_disruption_budget_limits_evictions(bound, evicted):
    web = deployment("web", replicas=4, app="web", queue="root.a")
    batch = job("batch", count=2, app="batch", queue="root.b")
    budget = disruption_budget("web", {"workload": "web"}, **bound)
    objects = [node("n1"), budget, created(web, "08:00:00"), created(batch, "08:01:00")]
    result = simulate(objects, queues=SHARED)
    assert queue_named(result, "root.a").preemptions == evicted
    assert queue_named(result, "root.b").running == evicted


def test_a_gang_starts_whole():
    jobs = "job,arrival,duration,pods,cpu,gang\nfirst,0,60,1,3,no\ngang,1,60,2,3,yes\n"
    assert by_name(simulate(NODES, jobs), "started") == {"first": 0, "gang-0": 60, "gang-1": 60}


@pytest.mark.parametrize(
    ("style", "statuses"), [("soft", {"running": 2, "waiting": 1}), ("hard", {"failed": 3})]
)
def test_a_gang_that_cannot_start_meets_its_timeout(style, statuses):
    result = simulate(NODES, f"job,pods,cpu,gang\ngang,3,4,{style}\n")
    assert (result.statuses, result.duration) == (statuses, 900)


@pytest.mark.parametrize(("duration", "start"), [("never", None), ("9h", 9 * 3600)])
def test_a_run_ends_although_a_gang_would_try_for_ever(duration, start):
    group = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": 2})
    members = job("gang", count=2, cpu=4, labels={"scheduling.x-k8s.io/pod-group": "g"})
    blocker = pod("blocker", app="blocker", nodeName="n1", duration=duration)
    scenario = scenario_of([node("n1"), node("n2"), blocker, group, members])
    run = play(scenario)
    assert list(by_name(run.result, "started").values()) == [0, start, start]


def test_pods_left_without_a_node_say_why():
    pods = [member("huge", "a", cpu=9), member("capped", "b", cpu=2), member("lost", "c")]
    result = simulate([node("n1"), *pods], queues=queues(a={}, b=at_most(1)))
    reasons = by_name(result, "reason")
    assert "fits on no node" in reasons["huge"]
    assert "root.b" in reasons["capped"]
    assert "root.c does not exist" in reasons["lost"]
    assert by_name(result, "queue") == {"huge": "root.a", "capped": "root.b", "lost": None}


def test_a_time_limit_stops_the_run_and_is_noted():
    jobs = "job,arrival,duration,cpu\nshort,0,5,1\nlong,0,1h,1\nlate,2h,1h,1\n"
    result = simulate(NODES, jobs, until=60)
    assert list(by_name(result, "status").values()) == ["finished", "running", "not-created"]
    assert (result.duration, result.notes[-1]) == (60, "the run was stopped at the time limit")


def test_figures_match_a_run_worked_out_by_hand():
    jobs = "job,arrival,duration,queue,pods,cpu\nx,0,10,root.a,20,4\ny,0,50,root.b,1,4\n"
    limits = queues(a=at_most(4) | guaranteed(2), b={})
    summary = play(scenario_of(NODES, jobs, queues=limits))
    result, a = summary.result, queue_named(summary.result, "root.a")
    assert (a.wait, a.makespan, a.finished) == (Waits(95, 180, 190), 200, 20)
    cpu = a.usage["cpu"]
    assert (cpu.mean, cpu.peak, cpu.final, cpu.share) == (4000, 4000, 0, 0.5)
    assert (cpu.guaranteed, cpu.max) == (2000, 4000)
    assert queue_named(result, "root").usage["cpu"].mean == 5000
    assert (result.utilisation["cpu"].mean, result.utilisation["cpu"].peak) == (0.625, 1)
    assert summary.curves["root"][BACKLOG].means(0, 40, 4) == [19, 18, 17, 16]


def test_progress_only_grows():
    jobs = "job,arrival,duration,cpu\n" + "".join(f"j{n},{n},1,1\n" for n in range(300))
    seen = []
    replay(scenario_of(NODES, jobs), on_progress=seen.append)
    assert seen == sorted(seen)
    assert 0 < seen[0] < seen[-1] <= 1
