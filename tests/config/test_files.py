import base64
import gzip
import json
import re
from textwrap import indent

import pytest

from corral.config.files import load_file
from corral.config.problems import ConfigError
from tests.support.checkout import CHECKOUT

QUEUES = "partitions:\n- queues:\n  - name: etl\n    maxapplications: 3\n"


def manifest(queues, name="yunikorn-configs", more=""):
    head = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n"
    return f"{head}data:\n  queues.yaml: |\n{indent(queues, '    ')}{more}"


def compressed(queues):
    data = base64.b64encode(gzip.compress(queues.encode())).decode()
    return manifest("").replace("data:\n  queues.yaml: |", f"binaryData:\n  queues.yaml.gz: {data}")


def as_json(queues):
    item = {"metadata": {"name": "yunikorn-configs"}, "data": {"queues.yaml": queues}}
    return json.dumps({"kind": "ConfigMapList", "items": [item]}, indent=1)


def helm(queues):
    return f"hostNetwork: true\nyunikornDefaults:\n  queues.yaml: |-\n{indent(queues, '    ')}"


FORMS = {
    "queues": lambda queues: queues,
    "manifest": manifest,
    "crlf": lambda queues: manifest(queues).replace("\n", "\r\n"),
    "other name": lambda queues: manifest(queues, "draft"),
    "documents": lambda queues: (
        f"---\n# Source\n---\nkind: Service\n---\n{manifest(queues)}"
        f"---\n{manifest('partitions: []', 'yunikorn-defaults')}"
    ),
    "list": lambda queues: f"kind: List\nitems:\n-\n{indent(manifest(queues), '  ')}",
    "helm": helm,
    "umbrella chart": lambda queues: f"scheduler:\n{indent(helm(queues), '  ')}",
    "block": lambda queues: f"  queues.yaml: |\n{indent(queues, '    ')}",
    "block among settings": lambda queues: (
        f"log.level: info\nqueues.yaml: |\n{indent(queues, ' ')}"
    ),
    "data": lambda queues: f"data:\n  queues.yaml: |\n{indent(queues, '    ')}",
    "older chart": lambda queues: f"configuration: |\n{indent(queues, '  ')}",
    "json": as_json,
    "gzip": compressed,
}


def errors(text):
    with pytest.raises(ConfigError) as refused:
        load_file(text)
    return refused.value.problems


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_queues(form):
    [etl] = load_file(FORMS[form](QUEUES).encode("utf-16")).configuration.partition.root.children
    assert (etl.name, etl.max_applications) == ("etl", 3)


@pytest.mark.parametrize("form", FORMS)
def test_lines_are_those_of_the_users_file(form):
    text = FORMS[form](QUEUES.replace("3", "many"))
    [problem] = errors(text)
    line = text.splitlines()[problem.line - 1]
    if form in ("json", "gzip"):
        assert "queues.yaml" in line
        assert "(line 4 of its text)" in str(problem)
    else:
        assert line.strip() == "maxapplications: many"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (manifest(QUEUES, more="  kubernetes.qps: fast"), 10, "key kubernetes.qps"),
        (manifest(QUEUES, more="  queues.yaml: ''"), 10, "is repeated"),
        (manifest(QUEUES, more="log.level: info"), 10, "put it under data"),
        (manifest(QUEUES, more="binaryData: {a.gz: '%'}"), 10, "not valid base64"),
        (manifest(QUEUES).replace(" |", ""), 5, 'did you mean "queues.yaml: |"'),
        (manifest(QUEUES, more="---\n") + manifest(QUEUES), 13, "a second yunikorn-configs"),
        ("kind: Pod", 0, "kind ConfigMap named yunikorn-configs"),
        ("yunikornDefaults: [a]", 1, "must be a mapping"),
        (f"queues.yaml:\n{indent(QUEUES, '  ')}", 1, 'did you mean "queues.yaml: |"'),
        ("partition: []", 1, 'did you mean "partitions"'),
    ],
)
def test_faults_around_the_queues(text, line, cause):
    [problem] = errors(text)
    assert problem.line == line
    assert cause in str(problem)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "defines no queues"),
        ("image: {tag: latest}", "defines no queues"),
        (manifest(QUEUES, "draft"), 'not "draft"'),
        (manifest(QUEUES, more="  kubernetes.qps: 50"), "put 50 in quotes"),
        (helm(QUEUES) + "configuration: x", "configuration has no effect"),
        ("yunikorndefaults: {}", 'did you mean "yunikornDefaults"'),
    ],
)
def test_warnings(text, cause):
    assert cause in str(load_file(text).warnings[0])


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("image: {}\nreplicasCount: 3", 2, 'no value "replicasCount"; did you mean "replicaCount"'),
        ("auth:\n  mode: token", 2, 'auth.mode must be one of none, kubernetes, not "token"'),
        ("service:\n\n  port: 70000", 3, 'service.port must be at most 65535, not "70000"'),
        ("podLabels:\n  spot: yes", 2, "podLabels.spot must be text: put yes in quotes"),
        ("tolerations:\n- {}\n- spot", 3, 'tolerations[1] must be a mapping, not "spot"'),
        ("image: {}\nservice:", 2, "service needs a value"),
    ],
)
def test_values_that_the_chart_refuses(text, line, cause):
    with pytest.raises(ConfigError) as refused:
        load_file(text, installable=True)
    [problem] = refused.value.problems
    assert problem.line == line
    assert cause in str(problem)
    assert (
        load_file(text).configuration.partition.root.name == "root"
    )  # A simulation needs no chart.


def test_a_lone_queue_is_not_taken_for_helm_values():
    assert "the keys here are partitions" in str(errors("name: etl\nresources: {max: {}}")[0])


def test_json_may_escape_an_emoji():
    queues = QUEUES + "# \N{ROCKET} \\ud83d\\ude80\n"
    assert load_file(as_json(queues)).configuration.keys == {"queues.yaml": queues}


def test_every_configuration_in_the_examples_and_the_reference_is_valid():
    texts = [path.read_text() for path in (CHECKOUT / "examples").rglob("*.y*ml")]
    for page in (CHECKOUT / "docs").glob("*.md"):
        texts += re.findall(r"(?s)```yaml\n(.*?)```", page.read_text())
    marks = r"(?m)^ *(partitions:|yunikornDefaults:|name: yunikorn-(configs|defaults)$)"
    configurations = [text for text in texts if re.search(marks, text)]
    assert len(configurations) >= 3
    for text in configurations:
        assert load_file(text).configuration.partition.root.name == "root"


def test_the_multi_team_example_has_no_warnings():
    example = CHECKOUT / "examples/multi-team/yunikorn-configs.yaml"
    assert load_file(example.read_bytes()).warnings == ()
