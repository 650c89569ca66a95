import json
import os
import subprocess
import sys

import pytest

from corral.cli.validate import validate
from tests.support.manifests import config_map, node

QUEUES = """\
partitions:
  - placementrules:
      - name: user
        create: true
        filter: {type: deny, users: ["^svc-"]}
        parent: {name: fixed, value: labs}
    queues:
      - name: org
        submitacl: mira ops
        resources: {guaranteed: {vcore: 2500m}, max: {vcore: 8, memory: 16Gi}}
        queues:
          - name: etl
            properties: {priority.offset: high}
            limits: [{users: ["*"], maxapplications: 2}]
      - name: labs
        parent: true
        childtemplate: {maxapplications: 4}
"""
REPORT = """\
<stdin>:13: warning: queue root.org.etl: priority.offset: 'high' is not a whole number \
from -2147483648 to 2147483647, so the default applies

root
├─ org
│  │    guaranteed cpu 2500m
│  │    max cpu 8, memory 16Gi
│  │    submit: users mira and groups ops
│  └─ etl
│          priority.offset=high
│          limit for users *: max applications 2
└─ labs (parent)
        dynamic children: max applications 4

Placement rules:
  1. user, create, deny users matching ^svc-, under (fixed labs)

Valid, with 1 warning.
"""


def corral_validate(text, encoding="utf-8"):
    done = subprocess.run(
        [sys.executable, "-m", "corral", "validate", "-"],
        input=text.encode(),
        capture_output=True,
        env=os.environ | {"PYTHONIOENCODING": encoding},
        timeout=60,
    )
    assert done.stderr == b""
    return done.returncode, done.stdout.decode(encoding)


def test_a_valid_file_exits_0_and_prints_its_tree():
    assert corral_validate(QUEUES) == (0, REPORT)


def test_an_invalid_file_exits_1_even_on_an_ascii_terminal():
    status, output = corral_validate(QUEUES.replace("name: etl", "name: équipe"), "ascii")
    assert status == 1
    assert '<stdin>:12: error: queue root.org.\\xe9quipe: "\\xe9quipe" is not a valid' in output
    assert output.endswith("\nNot valid: 1 error, 1 warning.\n")


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), ("", "Is a directory")])
def test_a_file_that_cannot_be_read(tmp_path, capsys, name, cause):
    assert validate(str(tmp_path / name)) == 1
    assert f"{tmp_path / name}: error: cannot read the file: {cause}" in capsys.readouterr().out


@pytest.mark.parametrize(("place", "status"), [("high", 0), ("priority.offset", 0), ("etl", 1)])
def test_the_users_text_stays_text(tmp_path, capsys, place, status):
    path = tmp_path / "queues.yaml"
    path.write_text(QUEUES.replace(place, r'"[/red]\e[2J\nValid."'))
    assert validate(str(path)) == status
    output = capsys.readouterr().out
    assert r"[/red]\x1b[2J\nValid." in output
    assert all(line.isprintable() and line != "Valid." for line in output.split("\n"))


SHORT = "warning: the queues' guarantees add up to cpu 2500m, but the cluster has 2"


@pytest.mark.parametrize(("count", "is_short"), [(2, True), (3, False)])
def test_guarantees_are_compared_with_a_table_of_nodes(tmp_path, capsys, count, is_short):
    (tmp_path / "queues.yaml").write_text(QUEUES)
    (tmp_path / "nodes.csv").write_text(f"pool,nodes,cpu\nsmall,{count},1\n")
    assert validate(str(tmp_path / "queues.yaml"), nodes=(str(tmp_path / "nodes.csv"),)) == 0
    assert (SHORT in capsys.readouterr().out) == is_short


def test_guarantees_are_compared_with_the_nodes_in_the_same_file():
    items = [node("n1", cpu=1), config_map({"queues.yaml": QUEUES}), node("n2", cpu="1000m")]
    status, output = corral_validate(json.dumps({"kind": "List", "items": items}))
    assert (status, SHORT in output) == (0, True)
    assert output.endswith("Valid, with 2 warnings.\n")


def test_what_is_assumed_about_nodes_is_said(tmp_path, capsys):
    (tmp_path / "queues.yaml").write_text(QUEUES)
    (tmp_path / "nodes.csv").write_text("pool,nodes,cpu\nsmall,n/a,8\n")
    assert validate(str(tmp_path / "queues.yaml"), nodes=(str(tmp_path / "nodes.csv"),)) == 0
    assert '"nodes" has no value, so the pool has one node' in capsys.readouterr().out


def test_nodes_that_cannot_be_read_are_named(tmp_path):
    (tmp_path / "queues.yaml").write_text(QUEUES)
    with pytest.raises(SystemExit, match=r"absent\.csv: cannot read the file"):
        validate(str(tmp_path / "queues.yaml"), nodes=(str(tmp_path / "absent.csv"),))
