import pytest

from corral.model.dialects import Dialect
from tests.support import dialects as d
from tests.support.decoding import decode_pod
from tests.support.dialects import decode_group, member

ZONE = "topology.kubernetes.io/zone"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


def groups(*marks, **options):
    return decode_pod(member("p", *marks, **options)).submission.groups


def roles(declaration):
    """By name: the minimum, the gang's number, and whether its room is held."""
    group = decode_group(declaration)
    assert not group.flaw
    return {it.name: (it.min_member, it.gang, it.template is not None) for it in group.roles}


@pytest.mark.parametrize(
    ("marks", "dialect", "role", "size", "rank"),
    [
        (d.pod_group_marks("g"), Dialect.COSCHEDULING, "", None, ()),
        (d.volcano_marks("g", "ps", 2), Dialect.VOLCANO, "ps", None, (2,)),
        (d.kubernetes_marks("g"), Dialect.KUBERNETES, "", None, ()),
        (d.workload_marks("g", "ranks"), Dialect.WORKLOAD, "ranks", None, ()),
        (d.kueue_marks("g", 3, 1), Dialect.KUEUE, "", 3, (1,)),
        (d.leader_worker_marks("g", 4, 0), Dialect.LEADER_WORKER_SET, "leader", 4, (0,)),
        (d.leader_worker_marks("g", 4, 3), Dialect.LEADER_WORKER_SET, "worker", 4, (3,)),
        (d.job_set_marks("g", "node", 5, replica=1), Dialect.JOB_SET, "node", None, (1, 5)),
        (
            d.pytorch_marks(d.pytorch_job("g", 2), "worker", 1),
            *(Dialect.PYTORCH_JOB, "worker", None, (1,)),
        ),
        (d.mpi_marks("g", "launcher"), Dialect.MPI_JOB, "launcher", None, ()),
        (d.owned_by(d.volcano_job("g")), Dialect.VOLCANO_JOB, "", None, ()),
        (d.owned_by(d.job("g", 2)), Dialect.JOB, "", None, ()),
    ],
)
def test_a_pod_names_its_group(marks, dialect, role, size, rank):
    pod = decode_pod(member("p", marks))
    (it,) = pod.submission.groups
    assert (it.dialect, it.name, it.role, it.size, it.flaw) == (dialect, "g", role, size, "")
    assert (pod.rank(it), pod.submission.remarks) == (rank, ())


def test_named_groups_come_before_owners_and_outer_owners_before_inner():
    found = groups(d.owned_by(d.job("j", 1)), d.job_set_marks("s", "j"), d.volcano_marks("v"))
    assert [each.name for each in found] == ["v", "s", "j"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (d.job_set_marks("g", "j"), d.job_set_marks("g", "j", attempt=1)),
        (d.leader_worker_marks("g", 2, 0), d.leader_worker_marks("g", 2, 0, group=1)),
        (d.leader_worker_marks("g", 2, 0), d.leader_worker_marks("g", 2, 0, revision="r2")),
        (d.workload_marks("g", "a", "0"), d.workload_marks("g", "a", "1")),
    ],
)
def test_restarts_and_replicas_are_told_apart(first, second):
    assert groups(first)[0].instance != groups(second)[0].instance


def test_kueues_annotations_win_over_its_labels():
    given = {f"{d.KUEUE}pod-group-name": "long", f"{d.KUEUE}pod-group-pod-index-label": "rank"}
    pod = decode_pod(member("p", d.kueue_marks("g", 2), annotations=given, labels={"rank": "7"}))
    (it,) = pod.submission.groups
    assert (it.name, pod.rank(it)) == ("long", (7,))


@pytest.mark.parametrize("size", ["", "three", "0", "-1", "50001", "1_0"])
def test_a_bad_size_on_a_pod_names_the_annotation(size):
    assert "pod-group-total-count" in groups(d.kueue_marks("g", size))[0].flaw
    assert f"{d.LWS}size" in groups(d.leader_worker_marks("g", size, 0))[0].flaw


@pytest.mark.parametrize(
    ("marks", "text"),
    [
        ({"annotations": {"pod-group-name": "g"}}, "KAI"),
        ({"annotations": {"scheduling.volcano.sh/group-min-member": "2"}}, "needs a PodGroup"),
        ({"annotations": {f"{d.KUEUE}pod-group-total-count": "2"}}, "without label"),
        ({"annotations": {f"{d.KUEUE}pod-group-fast-admission": "true"}}, "fast admission"),
        ({"labels": {"pod-group.scheduling.sigs.k8s.io": "g"}}, "is retired"),
        ({"annotations": d.ASKS}, "needs an owner"),
        ({"annotations": {"corral.io/gang": "yes"}}, "not 'yes'"),
    ],
)
def test_a_marker_that_cannot_be_honoured_earns_a_remark(marks, text):
    (remark,) = decode_pod(member("p", marks)).submission.remarks
    assert (remark.action, text in remark.message) == ("GangMarkerIgnored", True)


def test_a_pod_or_its_owner_can_ask_for_a_gang():
    owned = d.owned_by(d.job("j", 2))
    for text, asked in [("true", True), ("false", False), ("", None), ("maybe", None)]:
        given = {"corral.io/gang": text}
        assert groups(owned, annotations=given)[0].asked is asked
        group = decode_group(d.job("j", 2, annotations=given))
        assert (group.asked, bool(group.ignored)) == (asked, text == "maybe")


def test_volcano_heeds_its_tasks_only_if_the_minimum_covers_them():
    tasks = {"ps": 1, "worker": 3, "idle": 0}
    assert roles(d.volcano_group("g", 5, minTaskMember=tasks)) == {
        "ps": (1, 0, False),
        "worker": (3, 0, False),
    }
    assert roles(d.volcano_group("g", 3, minTaskMember=tasks)) == {}


def test_volcanos_other_fields():
    spec = {"queue": "ml", "minResources": {"cpu": 2}, "subGroupPolicy": [{"name": "a"}]}
    group = decode_group(d.volcano_group("g", 2, **spec))
    assert (group.min_member, group.queue, group.min_resources) == (2, "ml", {"cpu": 2000})
    assert group.ignored == ("spec.subGroupPolicy[0]",)
    assert decode_group(d.volcano_group("g", 2, queue="default")).queue == ""


def test_a_volcano_task_that_depends_on_another_has_its_room_held():
    late = {"name": "b", "replicas": 3, "minAvailable": 2, "dependsOn": {"name": ["a"]}}
    job = d.volcano_job("j", {"name": "a", "replicas": 1}, late | {"template": d.template()})
    assert roles(job) == {"a": (1, 0, False), "b": (2, 0, True)}


@pytest.mark.parametrize(
    ("mode", "as_one"),
    [("Pod", None), ("PodGroup", True), ({"single": {}}, None), ({"all": {}}, True)],
)
def test_kubernetes_pod_groups_of_each_release(mode, as_one):
    group = decode_group(d.kubernetes_group("g", 4, disruptionMode=mode))
    assert (group.min_member, group.disrupts_gang) == (4, as_one)


def test_each_group_of_a_workload_is_a_gang_of_its_own():
    assert roles(d.workload("w", a=2, b=None)) == {"a": (2, 0, False), "b": (0, 1, False)}


@pytest.mark.parametrize(
    ("spec", "status", "expected"),
    [
        ({}, {}, (1, 0)),
        ({"parallelism": 4}, {}, (4, 0)),
        ({"parallelism": 4, "completions": 2}, {}, (2, 0)),
        ({"parallelism": 4, "completions": 100}, {"succeeded": 50}, (4, 4)),
        ({"parallelism": 8, "completions": 8}, {"succeeded": 1, "failedIndexes": "1,3-5"}, (8, 5)),
    ],
)
def test_a_jobs_size(spec, status, expected):
    group = decode_group(d.job("j", 1) | {"spec": spec, "status": status})
    assert (group.min_member, group.finished) == expected


def test_a_job_set_is_a_gang_for_each_stage():
    train = d.job_set(
        "t",
        d.replicated_job("data", 1),
        d.replicated_job("model", 1),
        d.replicated_job("node", 4, replicas=2, after={"data": "Complete", "model": "Ready"}),
        d.replicated_job("launcher", 1, after={"node": "Ready", "data": "Complete"}),
    )
    assert roles(train) == {
        "data": (1, 0, False),
        "model": (1, 0, False),
        "node": (8, 1, False),
        "launcher": (1, 1, True),
    }
    jobs = d.replicated_job("a", 1), d.replicated_job("b", 2)
    ordered = d.job_set("o", *jobs, startupPolicy={"startupPolicyOrder": "InOrder"})
    assert roles(ordered) == {"a": (1, 0, False), "b": (2, 0, True)}


def test_each_exclusive_job_is_a_role_that_follows_its_first_pod():
    job = d.replicated_job("a", 3, replicas=2)
    group = decode_group(d.job_set("s", job, annotations={EXCLUSIVE: ZONE}))
    assert [(it.name, it.min_member, it.leaders, it.follows) for it in group.roles] == [
        ("a/0", 3, 1, ZONE),
        ("a/1", 3, 1, ZONE),
    ]
    assert groups(d.job_set_marks("s", "a", replica=1), annotations={EXCLUSIVE: ZONE})[0].role == (
        "a/1"
    )
    by_selector = {EXCLUSIVE: ZONE, "alpha.jobset.sigs.k8s.io/node-selector": ""}
    assert roles(d.job_set("s", job, annotations=by_selector)) == {"a": (6, 0, False)}
    assert groups(d.job_set_marks("s", "a"), annotations=by_selector)[0].role == "a"


def test_workers_that_come_after_their_leader_are_described_by_the_template():
    assert roles(d.leader_worker_set("s", 3))["worker"] == (0, 0, False)
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"apart": "yes"}}}
    ready = d.leader_worker_set(
        "s",
        3,
        policy="LeaderReady",
        cpu=2,
        labels={"apart": "yes", "served": "yes"},
        affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    )
    template = decode_group(ready).roles[1].template
    assert (template.request, template.labels) == ({"cpu": 2000, "pods": 1}, {"apart": "yes"})
    assert template.constraints.anti_affinity[0].topology_key == ZONE
    pinned = d.leader_worker_set("s", 3, annotations={f"{d.LWS}exclusive-topology": ZONE})
    assert decode_group(pinned).roles[1].follows == ZONE


def test_kubeflow_jobs():
    def sizes(job):
        return decode_group(job).min_member, {name: it[0] for name, it in roles(job).items()}

    assert sizes(d.pytorch_job("j", 4)) == (0, {"master": 1, "worker": 4})
    elastic = d.pytorch_job("j", 4, elasticPolicy={"minReplicas": 2})
    assert sizes(elastic) == (0, {"master": 1, "worker": 2})
    partial = d.pytorch_job("j", 4, runPolicy={"schedulingPolicy": {"minAvailable": 3}})
    assert sizes(partial) == (3, {"master": 1, "worker": 0})
    assert roles(d.mpi_job("j", 2)) == {"launcher": (1, 0, True), "worker": (2, 0, False)}
    assert roles(d.mpi_job("j", 2, policy="AtStartup"))["launcher"] == (1, 0, False)


@pytest.mark.parametrize(
    ("declaration", "field"),
    [
        (d.pod_group("g", "two"), "spec.minMember"),
        (d.pod_group("g", 2, minResources={"cpu": "two"}), "spec.minResources"),
        (d.volcano_group("g", -1), "spec.minMember"),
        (d.volcano_group("g", 2, minTaskMember={"a": "one"}), "spec.minTaskMember"),
        (d.kubernetes_group("g", 2**40), "spec.schedulingPolicy.gang.minCount"),
        (d.kubernetes_group("g", 2, schedulingPolicy={}), "spec.schedulingPolicy"),
        (d.workload("w", a="x"), "spec.podGroups[0].policy.gang.minCount"),
        (d.job_set("s", d.replicated_job("a", -1)), "spec.replicatedJobs[0].template.spec"),
        (d.job_set("s", d.replicated_job("a", 1, after={"a": "Ready"})), "[0].dependsOn"),
        (
            d.job_set("s", d.replicated_job("a", 1, replicas=2**30), annotations={EXCLUSIVE: ZONE}),
            "[0].replicas",
        ),
        (d.leader_worker_set("s", 2, policy="LeaderReady", cpu="lots"), "workerTemplate"),
        (
            d.leader_worker_set("s", 2, policy="LeaderReady", tolerations=[{"operator": "Is"}]),
            "workerTemplate.spec.tolerations[0].operator",
        ),
        (d.pytorch_job("j", "many"), "spec.pytorchReplicaSpecs"),
        (d.pytorch_job("j", 1) | {"spec": []}, "spec"),
    ],
)
def test_a_malformed_object_names_the_field(declaration, field):
    assert field in decode_group(declaration).flaw
