import copy
import json
import sys

import pytest

from corral import Settings
from corral.admission.mutation import Mutator
from corral.admission.policy import load_policy
from corral.admission.reviews import DeniedError, read_request
from corral.admission.settings import AdmissionSettings
from corral.config.configmaps import ConfigMapData
from corral.kube.decode.names import is_label_value
from tests.admission.installation import USER_INFO, plain_pod
from tests.admission.requests import review
from tests.support.manifests import YUNIKORN, deployment, job, manifest

MIRA = '{"user":"mira","groups":["vision"]}'
ROOT = '{"user":"root"}'
CONTROLLER = "system:serviceaccount:kube-system:job-controller"
APP_ID = YUNIKORN + "app-id"
PREEMPTION = YUNIKORN + "allow-preemption"
USER_NAME = YUNIKORN + "username"
NAMESPACES = {
    "kube-system-on": {YUNIKORN + "namespace.enableYuniKorn": "true"},
    "off": {YUNIKORN + "namespace.enableYuniKorn": "True"},
    "labelled": {YUNIKORN + "namespace.generateAppId": "true"},
    "unlabelled": {YUNIKORN + "namespace.generateAppId": "no"},
}
CLASSES = {"steady": {PREEMPTION: "false"}, "odd": {PREEMPTION: "False"}}
BYPASS_AUTH = {"accessControl.bypassAuth": "true"}


async def admit(new, old=None, keys=None, **request):
    """Return the object as the API server would store it."""

    def catalog(known):
        async def annotations(name):
            return known.get(name, {})

        return annotations

    settings = AdmissionSettings(common=Settings(namespace="corral"))
    data = {f"admissionController.{key}": value for key, value in (keys or {}).items()}
    policy, _ = load_policy(None, ConfigMapData(data))
    mutator = Mutator(settings, catalog(NAMESPACES), catalog(CLASSES))
    allowed = await mutator.review(read_request(review(new, old, **request)), policy)
    result = copy.deepcopy(new)
    for operation in allowed.patch:
        assert operation["op"] == "add"
        *parents, last = (part.replace("~1", "/") for part in operation["path"].split("/")[1:])
        place = result
        for parent in parents:
            place = place[parent]
        place[last] = operation["value"]
    return result


def claiming(text, make=plain_pod, **options):
    return make("it", annotations={} if text is None else {USER_INFO: text}, **options)


def user_info(target):
    target = target["spec"].get("template", target)
    return target["metadata"]["annotations"].get(USER_INFO)


@pytest.mark.parametrize(
    ("namespace", "keys", "routed"),
    [
        ("team", {}, True),
        ("kube-system", {}, False),
        ("kube-system", {"filtering.bypassNamespaces": ""}, True),
        ("collab-3", {"filtering.processNamespaces": " x , lab,"}, True),
        ("team", {"filtering.processNamespaces": "lab"}, False),
        ("xx", {"filtering.processNamespaces": "^x{1,3}$"}, True),
        ("lab", {"filtering.processNamespaces": "lab", "filtering.bypassNamespaces": "b$"}, False),
        ("kube-system-on", {"filtering.bypassNamespaces": "kube"}, True),
        ("off", {}, False),
    ],
)
async def test_which_namespaces_are_processed(namespace, keys, routed):
    admitted = await admit(plain_pod("it"), keys=keys, namespace=namespace)
    assert (admitted != plain_pod("it")) == routed
    assert (admitted["spec"]["schedulerName"] == "yunikorn") == routed


@pytest.mark.parametrize(
    ("namespace", "keys", "labelled"),
    [
        ("team", {"filtering.labelNamespaces": "^te"}, True),
        ("team", {"filtering.labelNamespaces": "lab"}, False),
        ("team", {"filtering.noLabelNamespaces": "team"}, False),
        ("labelled", {"filtering.noLabelNamespaces": "."}, True),
        ("unlabelled", {}, False),
    ],
)
async def test_an_unlabelled_namespace_keeps_the_user(namespace, keys, labelled):
    admitted = await admit(plain_pod("it"), keys=keys, namespace=namespace)
    extra = {PREEMPTION: "true"} if labelled else {YUNIKORN + "ignore-application": "true"}
    assert admitted["metadata"]["annotations"] == {USER_INFO: MIRA} | extra
    assert bool(admitted["metadata"]["labels"]) == labelled
    assert admitted["spec"]["schedulerName"] == "yunikorn"
    assert user_info(await admit(job("it"), keys=keys, namespace=namespace)) == MIRA


async def test_a_chosen_scheduler_is_respected():
    for theirs in (plain_pod("it", scheduler="volcano"), job("it", scheduler="volcano")):
        assert await admit(theirs) == theirs
    ours = await admit(plain_pod("it", scheduler="corral"))
    assert (ours["spec"]["schedulerName"], user_info(ours)) == ("corral", MIRA)


@pytest.mark.parametrize(
    ("options", "added"),
    [
        ({}, dict.fromkeys([APP_ID, "applicationId"], "yunikorn-team-autogen")),
        ({"app": "a", "labels": {"applicationId": "b"}}, {"applicationId": "a"}),
        ({"labels": {"applicationId": "b"}}, {}),
        ({"labels": {"spark-app-selector": "s", "queue": "q"}}, {}),
        ({"annotations": {APP_ID: "a"}, "queue": "q", "labels": {"queue": "r"}}, {"queue": "q"}),
    ],
)
async def test_labels(options, added):
    submitted = plain_pod("it", **options)
    admitted = await admit(submitted)
    assert admitted["metadata"]["labels"] == submitted["metadata"]["labels"] | added


async def test_a_generated_id_is_always_a_valid_label():
    unique = {"filtering.generateUniqueAppId": "true"}
    for length in range(1, 64):
        for keys in ({}, unique):
            admitted = await admit(plain_pod("it"), keys=keys, namespace="n" * length)
            assert is_label_value(admitted["metadata"]["labels"][APP_ID])
    assert admitted["metadata"]["labels"][APP_ID] == "n" * 26 + "-uniqueautogen"
    known = plain_pod("it")
    known["metadata"]["uid"] = "1234"
    assert (await admit(known, keys=unique))["metadata"]["labels"][APP_ID] == "team-1234"


@pytest.mark.parametrize(
    ("own", "priority_class", "expected"),
    [
        ("true", "steady", "true"),
        ("false", "", "false"),
        ("yes", "steady", "false"),
        ("", "odd", "true"),
        ("", "missing", "true"),
    ],
)
async def test_preemption_follows_the_pod_and_then_its_class(own, priority_class, expected):
    submitted = plain_pod("it", annotations={PREEMPTION: own}, priorityClassName=priority_class)
    assert (await admit(submitted))["metadata"]["annotations"][PREEMPTION] == expected


@pytest.mark.parametrize("make", [plain_pod, job])
@pytest.mark.parametrize("namespace", ["team", "kube-system", "unlabelled"])
async def test_who_may_speak_for_another(make, namespace):
    async def attempt(text, keys=None, **request):
        return user_info(
            await admit(claiming(text, make), None, keys, namespace=namespace, **request)
        )

    distrust = {"accessControl.trustControllers": "false"}
    assert await attempt(ROOT, user=CONTROLLER) == ROOT
    assert await attempt(ROOT, distrust, user="system:serviceaccount:corral:yunikorn-admin") == ROOT
    assert await attempt(ROOT, {"accessControl.externalUsers": "^mi"}) == ROOT
    assert await attempt(ROOT, {"accessControl.externalGroups": "^vision$"}) == ROOT
    assert await attempt("anything", BYPASS_AUTH) == "anything"
    assert await attempt('{"user": "mira"}') == MIRA
    assert await attempt('{"User": "root", "user": "mira"}') == MIRA

    for text, keys, user in [
        (ROOT, None, "mira"),
        ("", None, "mira"),
        ('{"user":"mira","groups":["vision","admins"]}', None, "mira"),
        ('{"user":"mira","USER":"root"}', None, "mira"),
        (ROOT, distrust, CONTROLLER),
        (ROOT, None, "system:serviceaccount:team:yunikorn-admin"),
    ]:
        with pytest.raises(DeniedError) as denial:
            await attempt(text, keys, user=user)
        expected = f"user {user} with groups [vision] is not allowed to set user annotation"
        assert str(denial.value) == expected
    for text in ("", "[]", '{"user":5}', '{"groups":"staff"}'):
        with pytest.raises(DeniedError, match=f"invalid annotation {USER_INFO}"):
            await attempt(text, user=CONTROLLER)


async def test_a_claim_is_refused_however_deeply_it_is_nested():
    # An exception here would be a failed call, which the API server may be set to ignore.
    for depth in range(sys.getrecursionlimit() - 150, sys.getrecursionlimit() + 10):
        text = '{"user":"root","padding":' + "[" * depth + "]" * depth + "}"
        with pytest.raises(DeniedError, match="not allowed to set"):
            await admit(claiming(text))


async def test_bypassing_authentication_records_nobody():
    for make in (plain_pod, job):
        assert user_info(await admit(make("it"), keys=BYPASS_AUTH)) is None


async def test_the_old_label_names_no_user_even_in_a_bypassed_namespace():
    labelled = {"labels": {USER_NAME: "root"}, "scheduler": "yunikorn"}
    for make in (plain_pod, job):
        assert user_info(await admit(make("it", **labelled), namespace="off")) == MIRA
    with pytest.raises(DeniedError, match="names this pod's user"):
        await admit(plain_pod("it", **labelled), plain_pod("it"), namespace="off")


@pytest.mark.parametrize(("old", "new"), [(None, MIRA), (MIRA, ROOT), (MIRA, None), (None, "")])
async def test_a_pods_user_never_changes(old, new):
    ours = {"scheduler": "yunikorn", "labels": {"app": "yunikorn"}}
    for namespace in ("team", "off", "corral"):
        with pytest.raises(DeniedError, match=r"^user info annotation change is not allowed$"):
            await admit(
                claiming(new, **ours),
                claiming(old, **ours),
                BYPASS_AUTH,
                namespace=namespace,
                user=CONTROLLER,
            )
    assert await admit(claiming(new), claiming(old), namespace="off") == claiming(new)
    assert await admit(claiming(old), claiming(old)) == claiming(old)


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"])
async def test_only_the_user_is_added_to_a_template(kind):
    bare = manifest("apps/v1", kind, "it", spec={"template": {"spec": {}}})
    template = {"spec": {}, "metadata": {"annotations": {USER_INFO: MIRA}}}
    assert await admit(bare) == bare | {"spec": {"template": template}}
    assert await admit(bare, namespace="off") == bare
    foreign = bare | {"apiVersion": "example.org/v1"}
    assert await admit(foreign) == foreign


async def test_a_deployments_replica_set_is_left_alone():
    for text in (None, ROOT):
        replica_set = claiming(text, deployment) | {"kind": "ReplicaSet"}
        keys = {"accessControl.trustControllers": "false"}
        assert await admit(replica_set, keys=keys, user=CONTROLLER) == replica_set


async def test_updates_of_a_workload():
    async def update(old, new, make=deployment, **changes):
        return user_info(await admit(claiming(new, make, **changes), claiming(old, make)))

    assert await update(ROOT, ROOT, cpu=2) == ROOT
    assert await update(ROOT, None) == MIRA
    assert await update(ROOT, json.dumps({"user": "mira"})) == MIRA
    assert await update(None, None, cpu=2) == MIRA
    assert await update(None, None, replicas=5) is None
    assert await update(None, None, job, cpu=2) is None
    for old in (None, MIRA):
        with pytest.raises(DeniedError, match="not allowed to set"):
            await update(old, ROOT)
