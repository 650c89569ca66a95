import pytest

from corral.model.dialects import Membership
from corral.model.pods import Identity, Submission
from tests.support import manifests
from tests.support.decoding import decode_pod
from tests.support.manifests import YUNIKORN as Y

IMAGE = "example.invalid/work"


def submission(owner=None, **options):
    manifest = manifests.pod("p", **options)
    if owner:
        manifest["metadata"]["ownerReferences"] = [{"kind": owner, "uid": "owner-uid"}]
    return decode_pod(manifest).submission


def test_only_our_pods_have_one():
    assert submission() == submission(scheduler="corral") == Submission(image=IMAGE)
    assert submission(scheduler="default-scheduler") is None


@pytest.mark.parametrize(
    ("field", "sources"),
    [
        (
            "application",
            [
                ("labels", Y + "app-id"),
                ("annotations", Y + "app-id"),
                ("labels", "applicationId"),
                ("labels", "spark-app-selector"),
            ],
        ),
        ("queue", [("labels", Y + "queue"), ("annotations", Y + "queue"), ("labels", "queue")]),
    ],
)
def test_the_first_source_that_is_not_empty_wins(field, sources):
    for winner in range(len(sources)):
        metadata = {"labels": {}, "annotations": {}}
        for index, (where, key) in enumerate(sources):
            metadata[where][key] = f"v{index}" if index >= winner else ""
        found = submission(**metadata)
        assert getattr(found, field) == f"v{winner}"
        assert len(found.remarks) == (winner < len(sources) - 1)


def test_a_conflict_names_both_sides():
    (remark,) = submission(queue="root.a", labels={"queue": "root.b"}).remarks
    assert (remark.reason, remark.message) == (
        "Scheduling",
        f"Conflicting queues: using 'root.a' from label {Y}queue, "
        "and ignoring 'root.b' from label queue",
    )


def test_sources_that_agree_are_no_conflict():
    found = submission(app="x-uniqueautogen", labels={"applicationId": "x-uniqueautogen"})
    assert (found.application, found.remarks) == ("x-uniqueautogen", ())


@pytest.mark.parametrize(
    ("info", "identity", "flawed"),
    [
        ('{"user":"mira","groups":["b","a"]}', Identity("mira", ("b", "a")), False),
        ('{"User":"mira","groups":null}', Identity("mira"), False),
        ('{"user":"","groups":["a"]}', Identity("nobody", ("a",)), False),
        ("", Identity("labelled"), False),
        ("{user: mira}", Identity(), True),
        ('{"user":"mira","groups":"a"}', Identity(), True),
        ('{"user":7}', Identity(), True),
        pytest.param('{"user":' + "[" * 50_000, Identity(), True, id="deep"),
    ],
)
def test_identity(info, identity, flawed):
    found = submission(labels={Y + "username": "labelled"}, annotations={Y + "user.info": info})
    assert (found.identity, bool(found.remarks)) == (identity, flawed)


@pytest.mark.parametrize(
    ("internal", "legacy", "expected"),
    [("true", "false", True), ("0", "true", False), ("maybe", "T", True), ("", "", False)],
)
def test_only_annotations_make_a_placeholder(internal, legacy, expected):
    annotations = {f"internal.{Y}placeholder": internal, Y + "placeholder": legacy}
    assert (
        submission(annotations=annotations, labels={"placeholder": "true"}).placeholder is expected
    )


@pytest.mark.parametrize(("text", "value"), [("true", True), ("false", False), ("False", None)])
def test_allow_preemption_must_be_exact(text, value):
    assert submission(annotations={Y + "allow-preemption": text}).allow_preemption is value


def test_only_a_daemon_sets_pod_requires_its_node():
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]}
        for operator, name in [("In", "n1"), ("In", "n2"), ("NotIn", "n3")]
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    assert submission("DaemonSet", affinity={"nodeAffinity": required}).required_node == "n2"
    assert submission("Job", affinity={"nodeAffinity": required}).required_node is None
    assert submission("DaemonSet").required_node is None


def test_the_remaining_fields():
    assert submission(
        "Pod",
        labels={"scheduling.x-k8s.io/pod-group": "mpi"},
        annotations={Y + "task-group-name": "workers"},
        preemptionPolicy="Never",
        priorityClassName="high",
        serviceAccountName="spark",
        imagePullSecrets=[{"name": "registry"}],
    ) == Submission(
        groups=(Membership(name="mpi"),),
        task_group="workers",
        may_preempt=False,
        priority_class="high",
        image=IMAGE,
        service_account="spark",
        pull_secrets=("registry",),
        owner_pod="owner-uid",
        owners=("PodGroup/mpi",),
    )
