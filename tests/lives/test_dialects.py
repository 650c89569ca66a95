"""What is particular to each way of declaring a gang."""

from collections import Counter
from functools import partial

import pytest

from corral.engine.actions import CreatePlaceholder, PostEvent
from corral.model.dialects import Dialect
from corral.model.pods import Phase
from tests.engine.harness import queue, tree
from tests.lives.operators import OPERATORS, Shape
from tests.lives.stage import Stage
from tests.support import dialects as d
from tests.support.decoding import decode_pod

TEAMS = tree(
    queue("default"),
    queue("a", max={"vcore": 4}),
    queue("b"),
    queue("gangs", properties={"corral.gang.jobs": "true"}),
)
WHOLE = {"corral.io/gang-disruption": "all"}
MANY = {f"label-{n}": "x" for n in range(1001)}
LWS_OF_3 = partial(d.leader_worker_marks, "g", 3)
EVERY = pytest.mark.parametrize("operator", OPERATORS, ids=lambda each: type(each).__name__)


def stage(nodes=2, queues=TEAMS, **options):
    made = Stage(queues, **options)
    made.nodes(nodes)
    return made.settle()


def submit(s, prefix, count, *marks, first=0, **options):
    """Pods `prefix-0` and so on. A mark may be a function of the pod's number."""
    for n in range(first, first + count):
        own = [each(n) if callable(each) else each for each in marks]
        s.submit(d.member(f"{prefix}-{n}", *own, **options))


def begin(s, operator, job):
    s.declare(*operator.objects(job))
    for number in range(operator.early(job)):
        s.submit(operator.pod(job, number, f"{job.name}-{number}"))


def warnings(s):
    return [each.message for each in s.sent(PostEvent) if each.warning]


def held(s):
    return sorted(pod.node for pod in s.placeholders() if pod.node)


def holds_nothing(s):
    s.pods("probe", len(s.cluster.nodes), cpu=4)
    return s.settle().running() == {"probe": len(s.cluster.nodes)}


@EVERY
def test_a_gang_gets_no_node_until_it_has_them_all(operator):
    s, job = stage(), Shape("job", 3, 3, "uid", 0)
    begin(s, operator, job)
    assert s.wait(30).placed() == {}
    assert s.why("job-0")
    s.node("n3")
    assert len(s.settle().placed()) == operator.early(job)
    assert len(held(s)) == job.size - operator.early(job)


@EVERY
def test_gangs_can_be_switched_off(operator):
    s = stage(nodes=1, gangs=False)
    begin(s, operator, Shape("job", 3, 3, "uid", 0))
    assert (s.wait(5).running(), s.placeholders()) == ({"job": 1}, [])


@pytest.mark.parametrize(
    "operator",
    [each for each in OPERATORS if each.early(Shape("", 3, 1, "", 0)) < 3],
    ids=lambda each: type(each).__name__,
)
@pytest.mark.parametrize("restarts", [False, True])
def test_the_room_of_late_members_is_held_however_long_the_first_take(operator, restarts):
    s, job = stage(nodes=3), Shape("job", 3, 3, "uid", 0)
    begin(s, operator, job)
    seats = held(s.wait(5))
    s.pod("rival", app="rival", cpu=3)
    if restarts:
        s.restart()
    s.wait(7200)
    for number in range(operator.early(job), job.size):
        s.submit(operator.pod(job, number, f"late-{number}"))
    late = sorted(node for name, node in s.wait(5).placed().items() if name.startswith("late"))
    assert (late, s.placeholders(), "rival" in s.placed()) == (seats, [], False)
    assert len(s.sent(CreatePlaceholder)) == len(seats)


def test_a_placeholder_bears_none_of_the_operators_marks():
    s = stage(nodes=3)
    s.declare(d.leader_worker_set("s", 2, policy="LeaderReady", labels={"app": "served"}))
    submit(s, "s", 1, d.leader_worker_marks("s", 2, 0))
    (placeholder,) = s.wait(5).placeholders()
    assert all(key.startswith("yunikorn.apache.org/") for key in placeholder.labels)


@pytest.mark.parametrize("roomy", ["a", "b"])
def test_an_exclusive_leader_starts_where_its_workers_will_fit(roomy):
    s = Stage(TEAMS)
    for rack in "ab":
        for number in range(3 if rack == roomy else 2):
            s.node(f"{rack}{number}", labels={"rack": rack})
    key = f"{d.LWS}group-key"
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {key: "s-0"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    s.declare(
        d.leader_worker_set("s", 3, annotations={f"{d.LWS}exclusive-topology": "rack"}, cpu=3)
    )
    submit(s, "s", 1, d.leader_worker_marks("s", 3, 0), cpu=3, affinity=affinity)
    s.wait(5)
    assert sorted([s.placed()["s-0"], *held(s)]) == [f"{roomy}{n}" for n in range(3)]


def test_each_exclusive_job_starts_where_its_followers_will_fit():
    s = Stage(TEAMS)
    for rack, size in {"a": 1, "b": 2, "c": 1, "d": 2}.items():
        for number in range(size):
            s.node(f"{rack}{number}", labels={"rack": rack})
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    job = d.replicated_job("w", 2, replicas=2, cpu=3)
    s.declare(d.job_set("s", job, annotations=d.ASKS | exclusive))
    for replica in range(2):
        selector = {"matchLabels": {f"{d.JOB_SET}job-index": str(replica)}}
        terms = [{"topologyKey": "rack", "labelSelector": selector}]
        affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        marks = d.job_set_marks("s", "w", replica=replica)
        submit(s, f"w{replica}", 1, marks, cpu=3, annotations=exclusive, affinity=affinity)
    leaders = s.wait(5).placed().values()
    assert sorted(node[0] for node in leaders) == ["b", "d"]
    assert sorted([*leaders, *held(s)]) == ["b0", "b1", "d0", "d1"]


def test_a_new_leader_does_not_count_its_predecessors_workers():
    s = stage(nodes=3)
    s.declare(d.leader_worker_set("s", 3))
    submit(s, "s", 3, lambda n: d.leader_worker_marks("s", 3, n), cpu=3)
    s.wait(5).delete("s-0")
    submit(s, "new", 1, d.leader_worker_marks("s", 3, 0), cpu=3)
    assert s.wait(5).running() == {"s": 2}
    s.restart()
    assert s.wait(5).running() == {"s": 2}
    s.delete("s-1", "s-2")
    submit(s, "new", 2, lambda n: d.leader_worker_marks("s", 3, n), first=1, cpu=3)
    assert s.wait(5).running() == {"new": 3}


def test_a_stage_that_waits_for_another_to_complete_is_a_gang_of_its_own():
    s = stage()
    later = d.replicated_job("train", 2, after={"fetch": "Complete"}, cpu=4)
    s.declare(d.job_set("s", d.replicated_job("fetch", 1, cpu=4), later))
    submit(s, "fetch", 1, d.job_set_marks("s", "fetch"), cpu=4)
    assert (s.settle().running(), s.placeholders()) == ({"fetch": 1}, [])
    s.finish("fetch-0")
    s.pod("other", app="other")
    submit(s.settle(), "train", 2, d.job_set_marks("s", "train"), cpu=4)
    assert s.wait(5).running() == {"other": 1}
    s.finish("other")
    assert s.settle().running() == {"train": 2}


def test_each_task_has_its_own_minimum_and_any_can_make_up_the_rest():
    s = stage()
    s.declare(d.volcano_group("g", 4, minTaskMember={"ps": 1, "worker": 2}))
    submit(s, "worker", 5, d.volcano_marks("g", "worker"), cpu=2)
    assert s.wait(5).placed() == {}
    assert "ps" in s.why("worker-0")
    submit(s, "ps", 1, d.volcano_marks("g", "ps"), cpu=2)
    assert s.wait(5).running() == {"worker": 3, "ps": 1}


def test_the_lowest_ranks_make_up_the_minimum():
    s = stage(nodes=1)
    s.declare(d.volcano_group("g", 2))
    submit(s, "w", 4, lambda n: d.volcano_marks("g", "worker", 3 - n), cpu=2)
    assert sorted(s.settle().placed()) == ["w-2", "w-3"]


@pytest.mark.parametrize("written", [None, "yunikorn-team-autogen", "team-uniqueautogen"])
def test_a_group_without_an_id_is_its_own_application_in_its_own_queue(written):
    """The admission controller gives such a pod a generated ID."""
    s = stage()
    s.declare(d.pod_group("one", 2), d.pod_group("two", 2))
    submit(s, "lone", 1, app=written)
    submit(s, "one", 2, d.pod_group_marks("one"), queue="root.a", app=written)
    submit(s, "two", 2, d.pod_group_marks("two"), queue="root.b", app=written)
    s.settle()
    apps = [s.application(name) for name in ("lone-0", "one-0", "one-1", "two-0", "two-1")]
    assert [app.queue.path[5:] for app in apps] == ["default", "a", "a", "b", "b"]
    assert len({app.id for app in apps}) == 3


def test_groups_that_share_an_id_are_one_application_with_several_gangs():
    s = stage(nodes=3)
    s.declare(d.leader_worker_set("s", 2))
    for group in range(2):
        marks = lambda n, group=group: d.leader_worker_marks("s", 2, n, group=group)  # noqa: E731
        submit(s, f"g{group}", 2, marks, cpu=3, app="serve")
    assert s.wait(5).running() == {"g0": 2}
    assert s.application("g0-0") is s.application("g1-0")


@pytest.mark.parametrize("delay", [0, 1, 60])
def test_a_volcano_group_names_the_queue_even_if_it_comes_after_its_pods(delay):
    s = stage(queues=tree(queue("a"), queue("b")))
    submit(s, "g", 2, d.volcano_marks("g"))
    submit(s, "own", 1, d.volcano_marks("own"), queue="root.b")
    s.wait(delay)
    s.declare(d.volcano_group("g", 2, queue="a"), d.volcano_group("own", 1, queue="a"))
    assert s.settle().running() == {"g": 2, "own": 1}
    assert [s.application(name).queue.path for name in ("g-1", "own-0")] == ["root.a", "root.b"]


@pytest.mark.parametrize(
    ("on_job", "on_pods", "path", "is_gang"),
    [
        ("", "", "root.b", False),
        ("true", "", "root.b", True),
        ("", "true", "root.b", True),
        ("", "", "root.gangs", True),
        ("false", "", "root.gangs", False),
        ("true", "false", "root.gangs", False),
    ],
)
@pytest.mark.parametrize("job_comes_late", [False, True])
def test_a_job_is_a_gang_only_where_that_is_asked(on_job, on_pods, path, is_gang, job_comes_late):
    s, job = stage(), d.job("j", 3, annotations={"corral.io/gang": on_job})
    submit(s, "j", 3, d.owned_by(job), cpu=3, queue=path, annotations={"corral.io/gang": on_pods})
    if job_comes_late:
        s.wait(1)
    s.declare(job)
    assert s.wait(5).running() == ({} if is_gang else {"j": 2})


def test_a_pod_waits_only_briefly_for_a_job_that_nothing_asks_about():
    s = stage()
    submit(s, "orphan", 1, d.owned_by(d.job("gone", 3)))
    assert s.wait(3).running() == {"orphan": 1}
    s.unfollow(Dialect.JOB)
    submit(s, "blind", 1, d.owned_by(d.job("unreadable", 3)))
    assert s.settle().running() == {"orphan": 1, "blind": 1}


def test_a_jobs_last_pod_runs_although_those_that_succeeded_are_gone():
    s, job = stage(), d.job("j", 3)
    s.declare(job | {"status": {"succeeded": 2}})
    submit(s, "j", 1, d.owned_by(job))
    assert s.settle().running() == {"j": 1}


def test_a_job_of_many_waves_starts_its_first_together():
    s, job = stage(nodes=1), d.job("j", 2)
    job["spec"]["completions"] = 10
    s.declare(job)
    submit(s, "j", 2, d.owned_by(job), cpu=2)
    s.settle().cluster.finish(s.get("j-0").uid, Phase.SUCCEEDED)
    submit(s, "j", 1, d.owned_by(job), first=2, cpu=2)
    assert sorted(s.settle().placed()) == ["j-1", "j-2"]


@pytest.mark.parametrize(
    ("declaration", "marks", "field"),
    [
        (d.pod_group("g", "two"), d.pod_group_marks("g"), "spec.minMember"),
        (d.volcano_group("g", 2, minTaskMember={"a": -1}), d.volcano_marks("g"), "minTaskMember"),
        (d.workload("g", ranks=2), d.workload_marks("g", "rank"), "spec.workloadRef.podGroup"),
        (d.job_set("g", d.replicated_job("a", "x")), d.job_set_marks("g", "a"), "parallelism"),
        (d.leader_worker_set("g", 3, policy="LeaderReady", nodeSelector=MANY), LWS_OF_3, "limit"),
        (None, d.kueue_marks("g", "two"), "pod-group-total-count"),
        (None, lambda n: d.kueue_marks("g", 2 + n), "pod-group-total-count"),
        (d.leader_worker_set("g", 2), lambda n: d.leader_worker_marks("g", 2 + n, n), "/size"),
    ],
)
def test_a_flaw_is_named_and_the_gang_holds_nothing(declaration, marks, field):
    s = stage()
    s.declare(*filter(None, [declaration]))
    submit(s, "g", 2, marks, cpu=4)
    s.wait(5)
    assert field in s.why("g-0")
    assert any(field in each for each in warnings(s))
    assert holds_nothing(s)


def test_a_gang_starts_once_its_flaw_is_mended():
    s = stage()
    s.declare(d.volcano_group("v", "two"))
    submit(s, "v", 2, d.volcano_marks("v"))
    submit(s, "k", 3, lambda n: d.kueue_marks("k", 2 if n < 2 else 5))
    assert s.wait(5).placed() == {}
    s.declare(d.volcano_group("v", 2))
    s.delete("k-2")
    assert s.settle().running() == {"v": 2, "k": 2}


@pytest.mark.parametrize(
    ("dialect", "marks"),
    [
        (Dialect.VOLCANO, d.volcano_marks("g")),
        (Dialect.KUBERNETES, d.kubernetes_marks("g")),
        (Dialect.JOB_SET, d.job_set_marks("g", "a") | {"annotations": d.ASKS}),
    ],
)
def test_a_dialect_that_cannot_be_read_earns_a_warning(dialect, marks):
    s = stage()
    s.unfollow(dialect)
    submit(s, "g", 2, marks, cpu=4)
    s.wait(5)
    assert "not installed" in s.why("g-0")
    assert any(f"{dialect} g" in each for each in warnings(s))
    assert holds_nothing(s)


def test_what_a_group_asks_in_vain_earns_one_warning():
    s = stage()
    s.declare(d.volcano_group("g", 2, subGroupPolicy=[{"name": "a"}]))
    submit(s, "g", 2, d.volcano_marks("g"))
    assert s.wait(5).running() == {"g": 2}
    assert ["spec.subGroupPolicy" in each for each in warnings(s)] == [True]


def test_a_job_without_an_id_is_its_own_application_in_a_queue_of_gangs():
    template = {"properties": {"corral.gang.jobs": "true"}}
    rule = {"name": "provided", "create": True}
    s = stage(queues=tree(queue("ml", parent=True, childtemplate=template), rules=[rule]))
    submit(s, "lone", 1, queue="root.other")
    for name in ("one", "two"):
        s.declare(job := d.job(name, 2, annotations=None))
        submit(s, name, 2, d.owned_by(job), queue=f"root.ml.{name}", cpu=3)
    assert s.wait(5).running() == {"lone": 1, "one": 2}
    apps = [s.application(name) for name in ("one-1", "two-1")]
    assert [(it.id, it.queue.name) for it in apps] == [("job-one", "one"), ("job-two", "two")]


@pytest.mark.parametrize("asker", ["job", "queue"])
def test_a_job_becomes_a_gang_in_mid_run_and_stops_being_one(asker):
    def ask(answer):
        annotations = {"corral.io/gang": answer} if asker == "job" else None
        properties = {"corral.gang.jobs": answer} if asker == "queue" else None
        s.configure(tree(queue("default", properties=properties)))
        s.declare(d.job("j", 4, annotations=annotations))

    s = stage(nodes=1)
    ask("false")
    submit(s, "j", 4, d.owned_by(d.job("j", 4)), cpu=3)
    assert s.settle().running() == {"j": 1}
    ask("true")
    s.nodes(3)
    assert s.wait(5).running() == {"j": 1}
    ask("false")
    assert s.settle().running() == {"j": 3}


def test_the_pods_of_a_job_that_is_deleted_do_not_start_before_they_go():
    s, job = stage(), d.job("j", 3)
    s.declare(job)
    submit(s, "j", 3, d.owned_by(job), cpu=3)
    s.wait(5).withdraw(job)
    assert s.wait(5).placed() == {}


@pytest.mark.parametrize("marks", [d.pod_group_marks("g"), d.volcano_marks("g")])
def test_a_pod_whose_marker_is_removed_is_scheduled_alone(marks):
    s = stage()
    submit(s, "g", 1, marks)
    assert s.wait(5).placed() == {}
    s.change("g-0", submission=decode_pod(d.member("g-0")).submission)
    assert s.settle().running() == {"g": 1}


def test_a_group_can_opt_out():
    s = stage()
    s.declare(d.leader_worker_set("s", 3, annotations={"corral.io/gang": "false"}))
    submit(s, "s", 3, lambda n: d.leader_worker_marks("s", 3, n), cpu=3)
    assert s.settle().running() == {"s": 2}


def test_a_group_that_needs_only_the_first_pods_holds_no_room_for_the_rest():
    s = stage()
    s.declare(d.mpi_job("m", 2, cpu=4), d.pod_group("m", 2))
    submit(s, "m", 2, d.mpi_marks("m", "worker"), d.pod_group_marks("m"), cpu=4)
    assert (s.settle().running(), s.placeholders()) == ({"m": 2}, [])


@pytest.mark.parametrize("restarts", [False, True])
def test_a_success_beyond_its_tasks_minimum_counts_towards_the_groups(restarts):
    s = stage(nodes=1)
    s.declare(d.volcano_group("g", 4, minTaskMember={"ps": 1, "worker": 1}))
    submit(s, "ps", 1, d.volcano_marks("g", "ps"))
    submit(s, "worker", 3, d.volcano_marks("g", "worker"))
    s.settle().finish("worker-0", "worker-1", "worker-2")
    s.settle().cluster.finish(s.get("ps-0").uid, Phase.FAILED)
    if restarts:
        s.restart()
    submit(s.settle(), "retry", 1, d.volcano_marks("g", "ps"))
    assert s.wait(5).running() == {"retry": 1}


@pytest.mark.parametrize("end", ["restarted", "deleted"])
def test_a_run_that_is_over_keeps_no_room_for_a_retry(end):
    s, declaration = stage(), d.job_set("s", d.replicated_job("w", 2))
    s.declare(declaration)
    submit(s, "old", 2, d.job_set_marks("s", "w"), cpu=4)
    s.settle().finish("old-0")
    s.settle().cluster.finish(s.get("old-1").uid, Phase.FAILED)
    if end == "restarted":
        submit(s.settle(), "new", 2, d.job_set_marks("s", "w", attempt=1), cpu=4)
    else:
        s.settle().withdraw(declaration)
        s.pods("new", 2, cpu=4)
    assert s.wait(5).running() == {"new": 2}


def test_a_job_that_has_failed_keeps_no_room_for_a_retry():
    s, job = stage(), d.job("j", 2)
    s.declare(job)
    submit(s, "j", 2, d.owned_by(job), cpu=4)
    s.settle().finish("j-0")
    s.settle().cluster.finish(s.get("j-1").uid, Phase.FAILED)
    s.pods("other", 2, cpu=4)
    assert s.wait(5).running() == {"other": 1}
    s.declare(job | {"status": {"conditions": [{"type": "Failed", "status": "True"}]}})
    assert s.settle().running() == {"other": 2}


def test_room_for_late_members_is_let_go_once_the_first_have_all_succeeded():
    s = stage()
    later = d.replicated_job("later", 1, after={"first": "Ready"}, cpu=4)
    s.declare(d.job_set("s", d.replicated_job("first", 1), later))
    submit(s, "first", 1, d.job_set_marks("s", "first"))
    s.settle().finish("first-0")
    assert len(held(s.wait(20))) == 1
    assert holds_nothing(s.wait(60))


@pytest.mark.parametrize(
    "declaration",
    [
        d.kubernetes_group("g", 2, disruptionMode={"all": {}}),
        d.kubernetes_group("g", 2) | {"metadata": {"name": "g", "annotations": WHOLE}},
    ],
)
def test_a_groups_object_can_ask_to_be_preempted_whole(declaration):
    s = stage(queues=tree(queue("default"), queue("owner", guaranteed={"vcore": 1})))
    s.declare(declaration)
    submit(s, "g", 2, d.kubernetes_marks("g"), cpu=4)
    s.settle().pod("urgent", queue="root.owner")
    assert s.wait(35).running() == {"urgent": 1}


def test_late_exclusive_jobs_each_get_room_in_one_domain():
    s = Stage(TEAMS)
    for rack, size in {"a": 1, "b": 2, "c": 1}.items():
        for number in range(size):
            s.node(f"{rack}{number}", labels={"rack": rack})
    late = d.replicated_job("late", 2, after={"first": "Ready"}, cpu=4)
    late["template"]["metadata"] = {"annotations": {f"alpha.{d.JOB_SET}exclusive-topology": "rack"}}
    s.declare(d.job_set("s", d.replicated_job("first", 1), late))
    submit(s, "first", 1, d.job_set_marks("s", "first"))
    assert held(s.wait(5)) == ["b0", "b1"]


def test_a_large_exclusive_group_starts_in_the_one_rack_that_holds_it():
    s = Stage(TEAMS)
    for rack, size in {"a": 19, "b": 19, "c": 20}.items():
        for number in range(size):
            s.node(f"{rack}{number}", labels={"rack": rack})
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {f"{d.LWS}group-key": "s-0"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    exclusive = {f"{d.LWS}exclusive-topology": "rack"}
    s.declare(d.leader_worker_set("s", 20, annotations=exclusive, cpu=4))
    submit(s, "s", 1, d.leader_worker_marks("s", 20, 0), cpu=4, affinity=affinity)
    s.wait(5)
    assert [node[0] for node in (*s.placed().values(), *held(s))] == ["c"] * 20
    marks = lambda n: d.leader_worker_marks("s", 20, n)  # noqa: E731
    submit(s, "s", 19, marks, first=1, cpu=4, nodeSelector={"rack": "c"})
    assert (s.wait(5).running(), s.placeholders()) == ({"s": 20}, [])


def test_an_annotation_of_a_job_that_cannot_be_read_earns_a_warning():
    s, job = stage(), d.job("j", 3, annotations={"corral.io/gang": "yes"})
    s.declare(job)
    submit(s, "j", 1, d.owned_by(job))
    assert s.settle().running() == {"j": 1}
    assert warnings(s) == [
        'Job j: Corral ignores annotation corral.io/gang, which must be "true" or "false"'
    ]


@pytest.mark.parametrize(("jobs", "size"), [(2, 3), (2, 8), (4, 8), (12, 4)])
def test_exclusive_jobs_pass_over_the_racks_that_are_too_small(jobs, size):
    s = Stage(TEAMS)
    for rack in range(2 * jobs):
        for number in range(size - (rack % 2 == 0)):
            s.node(f"r{rack}-{number}", labels={"rack": str(rack)})
    exclusive = {f"alpha.{d.JOB_SET}exclusive-topology": "rack"}
    job = d.replicated_job("w", size, replicas=jobs, cpu=4)
    s.declare(d.job_set("s", job, annotations=d.ASKS | exclusive))
    for replica in range(jobs):
        affinity = {}
        for kind, operator in (("podAffinity", "In"), ("podAntiAffinity", "NotIn")):
            rule = {"key": f"{d.JOB_SET}job-index", "operator": operator, "values": [str(replica)]}
            terms = [{"topologyKey": "rack", "labelSelector": {"matchExpressions": [rule]}}]
            affinity[kind] = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        marks = d.job_set_marks("s", "w", replica=replica)
        submit(s, f"w{replica}", 1, marks, cpu=4, annotations=exclusive, affinity=affinity)
    s.wait(5)
    racks = Counter(node.partition("-")[0] for node in (*s.placed().values(), *held(s)))
    assert racks == {f"r{rack}": size for rack in range(1, 2 * jobs, 2)}
