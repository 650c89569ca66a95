import json

import pytest

from corral.model.selectors import Selector
from tests.support import manifests
from tests.support.decoding import decode_pod
from tests.support.manifests import YUNIKORN as Y
from tests.support.memory import memory_capped

WORKERS = {"name": "workers", "minMember": 2, "minResource": {"cpu": "500m"}}


def submission(groups, parameters=""):
    source = groups if isinstance(groups, str) else json.dumps(groups, indent=1)
    annotations = {Y + "task-groups": source, Y + "schedulingPolicyParameters": parameters}
    return decode_pod(manifests.pod("p", namespace="team", annotations=annotations)).submission


def test_groups_as_operators_write_them():
    groups = [
        {"name": "head", "minMember": 1, "minResource": {"cpu": 0.5, "a.io/gpu": 1, "memory": 0}},
        {"name": "idle", "minMember": 0, "minResource": {}, "affinity": None, "extra": 1},
    ]
    found = submission(groups)
    assert [(group.name, group.min_member, group.request) for group in found.gang.groups] == [
        ("head", 1, {"cpu": 500, "a.io/gpu": 1, "pods": 1}),
        ("idle", 0, {"pods": 1}),
    ]
    assert (found.gang.source, found.remarks) == (json.dumps(groups, indent=1), ())


def test_field_names_match_in_any_case_but_map_keys_keep_theirs():
    term = {"TopologyKey": "zone", "labelselector": {"MatchLabels": {"Name": "x"}}}
    affinity = {"PodAffinity": {"requiredduringschedulingignoredduringexecution": [term]}}
    written = {"NAME": "w", "minmember": 1, "MinResource": {}, "Labels": {"Name": "x"}}
    (group,) = submission([written | {"Affinity": affinity}]).gang.groups
    (term,) = group.constraints.affinity
    assert group.labels == {"Name": "x"}
    assert (term.pods.selector, term.pods.namespaces) == (Selector.of({"Name": "x"}), ("team",))


@pytest.mark.parametrize("source", ["", "[]", "null"])
def test_no_groups_is_no_gang_and_no_error(source):
    found = submission(source)
    assert (found.gang, found.remarks) == (None, ())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": ""}, "name: is required"),
        ({"name": "first"}, "name: 'first' is used twice"),
        ({"minMember": None}, "minMember: is required"),
        ({"minMember": -1}, "minMember: must be between"),
        ({"minMember": 2**31}, "minMember: must be between"),
        ({"minMember": "2"}, "minMember: expected int, got str"),
        ({"minResource": None}, "minResource: is required"),
        ({"minResource": {"memory": "8GB"}}, "minResource.memory: '8GB' is not a quantity"),
        ({"minResource": {"cpu": -1}}, "minResource.cpu: must not be negative"),
        ({"minResource": {"cpu": "1E"}}, "minResource.cpu: the gang's total overflows"),
        ({"minResource": {"memory": "4Ei"}}, "minResource.memory: the gang's total overflows"),
        ({"minResource": {"vcore": 1}}, "minResource: a container cannot request 'vcore'"),
        ({"labels": {"a b": "c"}}, "labels: 'a b' is not a valid key"),
        ({"annotations": {"a b": "c"}}, "annotations: 'a b' is not a valid key"),
        ({"nodeSelector": {"pool": "gpu "}}, "nodeSelector: 'pool=gpu ' is not a valid label"),
        ({"tolerations": [{"key": 1}]}, "tolerations[0].key: expected str"),
        ({"topologySpreadConstraints": [{}]}, "topologySpreadConstraints[0]: object missing"),
    ],
)
def test_a_malformed_group_voids_the_gang_and_names_the_field(change, cause):
    found = submission([WORKERS | {"name": "first"}, WORKERS | change])
    (remark,) = found.remarks
    assert (found.gang, remark.reason, remark.action) == (None, "GangScheduling", "TaskGroupsError")
    assert f"task-groups[1].{cause}" in remark.message


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('[{"name": "a",}]', "JSON is malformed"),
        (json.dumps(WORKERS), "expected array, got object"),
        pytest.param("[" * 50_000, "it is nested too deeply", id="deep"),
    ],
)
@memory_capped
def test_an_annotation_that_is_no_list_of_groups(source, cause):
    (remark,) = submission(source).remarks
    assert f"task-groups: {cause}" in remark.message


@pytest.mark.parametrize(
    ("parameters", "timeout", "hard", "flaw"),
    [
        ("", None, False, None),
        ("placeholderTimeoutInSeconds=30\n gangSchedulingStyle=Hard", 30, True, None),
        ("placeholderTimeoutInSeconds=0 gangSchedulingStyle=Soft", None, False, None),
        ("placeholderTimeoutInSeconds=-4", None, False, None),
        ("placeholderTimeoutInSeconds=30s", None, False, "must be a whole number, not '30s'"),
        ("gangSchedulingStyle=hard", None, False, "must be Hard or Soft, not 'hard'"),
        ("placeholderTimeoutSeconds=30", None, False, "did you mean placeholderTimeoutInSeconds?"),
        ("gangschedulingstyle=Hard", None, False, "did you mean gangSchedulingStyle?"),
        ("x gangSchedulingStyle=Hard", None, True, "unknown key 'x' is ignored; the keys are"),
    ],
)
def test_policy_parameters(parameters, timeout, hard, flaw):
    found = submission([WORKERS], parameters)
    gang = found.gang
    assert (gang.timeout, gang.hard, gang.parameters) == (timeout, hard, parameters)
    assert [flaw in remark.message for remark in found.remarks] == [True] * bool(flaw)
