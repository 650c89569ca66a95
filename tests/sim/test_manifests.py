"""Kubernetes objects in YAML and JSON, as kubectl prints them and as people type them."""

import json

import pytest
import yaml

from corral.sim.inputs import documents
from corral.sim.inputs.load import load
from corral.sim.inputs.problems import InputError
from tests.sim.runs import at_most, by_name, queues, refusal, scenario_of, simulate, write
from tests.support.manifests import config_map, daemon_set, job, manifest, node, pod
from tests.support.memory import memory_capped

NODE = """\
apiVersion: v1
kind: Node
metadata:
  name: n1
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
"""
POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: train
  creationTimestamp: "2026-03-14T08:00:00Z"
  labels: {applicationId: "17"}
  annotations: {corral.io/duration: "90"}
spec:
  schedulerName: yunikorn
  containers:
    - name: main
      resources:
        requests: {cpu: 1.5, memory: 2Gi}
"""
CLEAN = f"{NODE}---\n{POD}"
OBJECTS = list(yaml.safe_load_all(CLEAN))
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List", "metadata": {"resourceVersion": ""}}


def contents(name, content):
    scenario = load([write(name, content)])
    return scenario.nodes, scenario.arrivals


def test_a_plain_manifest_is_read():
    nodes, [arrival] = contents("clean.yaml", CLEAN)
    assert nodes["n1"].allocatable == {"cpu": 8000, "memory": 32 * 2**30, "pods": 110}
    assert arrival.pod.request == {"cpu": 1500, "memory": 2**31, "pods": 1}
    assert (str(arrival.pod), arrival.pod.created) == ("default/train", 1773475200)
    assert (arrival.pod.submission.application, arrival.behaviour.duration) == ("17", 90)


SPELLINGS = {
    "list.yaml": yaml.safe_dump(LIST),
    "list.json": json.dumps(LIST, indent=4),
    "array.json": json.dumps(OBJECTS),
    "lines.jsonl": "\n".join(map(json.dumps, OBJECTS)),
    "typed-lists.json": "".join(
        json.dumps({"kind": f"{it['kind']}List", "items": [{k: it[k] for k in it if k != "kind"}]})
        for it in OBJECTS
    ),
    "no-suffix": CLEAN,
    "flow.yaml": "\n---\n".join(map(json.dumps, OBJECTS)),
    "empty-documents.yaml": f"---\n# Source: chart\n---\n{CLEAN}---\n",
    "powershell.yaml": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "byte-order-mark.json": f"\ufeff{json.dumps(LIST)}",
    "unquoted.yaml": CLEAN.replace('"', ""),
    "no-zone.yaml": CLEAN.replace("T08:00:00Z", " 08:00:00"),
    "limits-only.yaml": CLEAN.replace("requests", "limits"),
    "capacity-only.yaml": CLEAN.replace("allocatable", "capacity"),
    "no-scheduler.yaml": CLEAN.replace("  schedulerName: yunikorn\n", ""),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_another_spelling_gives_the_same_objects(name):
    assert contents(name, SPELLINGS[name]) == contents("clean.yaml", CLEAN)


@pytest.mark.parametrize(
    "dump", [yaml.safe_dump_all, lambda items: yaml.safe_dump(LIST | {"items": items})]
)
def test_a_long_dump_is_read_in_pieces_and_keeps_its_line_numbers(dump, monkeypatch):
    text = dump([pod(f"p{n}") for n in range(20)])
    whole = list(documents.read_yaml("dump.yaml", text))
    monkeypatch.setattr(documents, "_PIECE", 500)
    assert list(documents.read_yaml("dump.yaml", text)) == whole
    assert len(whole) == 20


def test_a_long_file_may_refer_to_an_anchor_far_above(monkeypatch):
    first = pod("p0")
    items = [first | {"metadata": {"name": f"p{n}"}} for n in range(60)]
    monkeypatch.setattr(documents, "_PIECE", 500)
    _, arrivals = contents("anchors.yaml", yaml.safe_dump(LIST | {"items": items}))
    assert [each.pod.name for each in arrivals] == [f"p{n}" for n in range(60)]


def test_what_is_ignored_or_assumed_is_counted():
    bare = node("n1")
    bare["status"] = {"allocatable": {"cpu": "4"}}
    claim = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    objects = [
        bare,
        *(manifest("v1", "Service", name) for name in "ab"),
        daemon_set("agent"),
        manifest("batch.volcano.sh/v1alpha1", "Job", "other"),
        config_map({}, name="kube-root-ca.crt"),
        config_map({"queues.yaml": queues(default={})}),
        pod("stateful", volumes=claim),
        pod("stray", nodeName="gone"),
    ]
    assert scenario_of(objects).notes == [
        "nodes that do not say how many pods they hold take 110 (1 node)",
        "ignored kind Service (2 objects)",
        "ignored kind DaemonSet (1 object)",
        "ignored kind Job.batch.volcano.sh (1 object)",
        "ignored ConfigMaps that are not the scheduler's (1 object)",
        "volume claims are taken to fit on any node (1 pod)",
        "some pods are bound to nodes that are not in the input (1 pod)",
    ]


def test_config_maps_in_two_namespaces_need_a_choice():
    objects = [
        node("n1"),
        config_map({"queues.yaml": queues(a=at_most(1))}, namespace="old"),
        config_map({"queues.yaml": queues(a=at_most(2))}, namespace="new"),
        job("work", count=3, queue="root.a"),
    ]
    with pytest.raises(InputError, match="choose one with --namespace"):
        scenario_of(objects)
    assert simulate(objects, namespace="new").statuses["running"] == 2


def test_copies_of_one_pods_manifest_are_different_pods():
    copies = [pod(name) for name in "ab"]
    for copy in copies:
        copy["metadata"]["uid"] = "the-same"
    assert by_name(simulate([node("n1"), *copies]), "node") == {"a": "n1", "b": "n1"}


def changed(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


REFUSED = [
    ("m.yaml", changed("---\n", ""), 7, "put a line of --- between objects"),
    ("m.yaml", changed("  name: train", "\tname: train"), 11, "indent with spaces"),
    ("m.yaml", changed("kind: Pod", "kind: pod"), 8, "did you mean Pod?"),
    ("m.yaml", changed("kind: Pod", "kind: \uff30\uff4f\uff44"), 8, "did you mean Pod?"),
    ("m.yaml", changed("name: train", "name: *train"), 11, "has no finished anchor"),
    ("m.yaml", changed("kind: Pod\n", ""), 8, "the object has no kind"),
    ("m.yaml", changed("  name: train\n", ""), 8, "metadata.name is missing"),
    ("m.yaml", changed("requests", "request"), 8, "did you mean requests?"),
    ("m.yaml", changed("schedulerName", "scheduler_name"), 8, "did you mean schedulerName?"),
    ("m.yaml", changed("2Gi}", "2GB}"), 8, "Pod default/train: spec.containers[0]"),
    ("m.yaml", changed("cpu: 8", "cpu: eight"), 1, "Node n1: "),
    ("m.yaml", changed('"90"', "soon"), 8, 'corral.io/duration is "soon"'),
    ("m.yaml", changed("2026-03-14T", "14/03/2026 "), 8, "creationTimestamp"),
    ("m.yaml", changed("spec:", "spec:\n  priorityClassName: x"), 8, 'no PriorityClass named "x"'),
    ("m.yaml", f"{CLEAN}---\n{POD}", 22, "already, from m.yaml:8"),
    ("m.yaml", NODE.partition("status")[0], 1, "status.allocatable is missing"),
    ("m.yaml", queues(a={}), 1, "give it as --queues"),
    ("m.yaml", [job("big", count=10**9)], 1, "past the limit of 1,000,000 pods"),
    ("m.yaml", [job("odd", count=-1)], 1, "spec.parallelism is negative"),
    ("m.yaml", [config_map({"queues.yaml": "partitions: 3"})], 1, "yunikorn-configs"),
    ("m.json", json.dumps(OBJECTS[1]).replace("1.5", "NaN"), 1, "'NaN' is not a quantity"),
    ("m.json", '{"kind": "Pod",\n"kind": "Node"}', 2, '"kind" is given twice'),
    ("m.json", '{"kind": "Pod",\n"metadata": ', 2, "invalid JSON"),
    ("m.json", f"// A comment\n{json.dumps(LIST)}", 1, "invalid JSON"),
    ("m.json", "[" * 100_000, 1, "too deep"),
]


@pytest.mark.parametrize(
    ("name", "content", "line", "cause"), REFUSED, ids=[each[3] for each in REFUSED]
)
@memory_capped
def test_a_doubtful_manifest_is_refused_with_its_line(name, content, line, cause):
    message = refusal(name, content)
    assert message.startswith(f"{name}:{line}: ")
    assert cause in message


def paths(value, above=()):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield (*above, key)
        yield from paths(value[key], (*above, key))


@pytest.mark.parametrize("wrong", [None, "text", 3, [1], {"a": 1}], ids=repr)
def test_a_value_of_the_wrong_type_anywhere_is_read_or_refused(wrong):
    budget = {"selector": {"matchLabels": {"a": "b"}}, "minAvailable": 1}
    objects = [
        *OBJECTS,
        job("work", priorityClassName="system-node-critical"),
        config_map({"queues.yaml": queues(a={})}),
        manifest("v1", "Namespace", "team", labels={"a": "b"}),
        manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1),
        manifest("policy/v1", "PodDisruptionBudget", "b", spec=budget, status={}),
        manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": 2}),
        LIST,
    ]
    messages = []
    for sample in objects:
        for *above, last in paths(sample):
            holder = broken = json.loads(json.dumps(sample))
            for key in above:
                holder = holder[key]
            holder[last] = wrong
            try:
                load([write("m.json", json.dumps(broken))])
            except InputError as error:
                messages.append(str(error))
    assert {message.partition(" ")[0] for message in messages} == {"m.json:1:"}
