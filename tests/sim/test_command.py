"""`corral simulate`, as a process."""

import json
import os
import pty
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from tests.sim.runs import (
    EXAMPLE,
    NODES,
    at_most,
    command,
    command_line,
    member,
    queues,
    write,
)
from tests.support.checkout import CHECKOUT
from tests.support.manifests import deployment, disruption_budget, job, node

WORKLOAD = (EXAMPLE / "nodes.csv", EXAMPLE / "jobs.csv")


def test_json_lists_every_input_pod_with_its_queue_and_node():
    objects = [
        node("n1"),
        member("done", "a", duration=5, namespace="ml"),
        member("huge", "a", cpu=99),
        member("lost", "missing"),
        job("batch", count=2, app="batch", queue="root.a"),
    ]
    limits = write("queues.yaml", queues(a=at_most(100)))
    run = command("-", "--queues", limits, "--json", input=yaml.safe_dump_all(objects))
    assert (run.returncode, run.stderr) == (0, "")
    fields = ("namespace", "name", "queue", "node")
    assert [tuple(map(pod.__getitem__, fields)) for pod in json.loads(run.stdout)["pods"]] == [
        ("ml", "done", "root.a", "n1"),
        ("default", "huge", "root.a", None),
        ("default", "lost", None, None),
        ("default", "batch-0", "root.a", "n1"),
        ("default", "batch-1", "root.a", "n1"),
    ]


def test_the_output_is_the_same_under_any_hash_seed():
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    where = {"namespace": "web", "app": "web", "queue": "root.analytics"}
    services = [
        deployment("web", replicas=8, memory="1Gi", affinity=affinity, **where),
        disruption_budget("web", {"workload": "web"}, namespace="web", maxUnavailable=1),
    ]
    arguments = [*WORKLOAD, write("services.yaml", services), "--json", "--report", "report.html"]
    arguments += ["--queues", EXAMPLE / "current.yaml", "--compare", EXAMPLE / "proposed.yaml"]
    arguments += ["--add-nodes", EXAMPLE / "more-nodes.csv", "--remove-nodes", "general-[01]"]
    outputs = set()
    for seed in ("0", "1", "4242"):
        run = command(*arguments, env={"PYTHONHASHSEED": seed})
        outputs.add((run.stdout, Path("report.html").read_bytes()))
    assert len(outputs) == 1
    result = json.loads(run.stdout)
    assert result["what_if"]["queues"][0]["preemptions"] > 0
    assert result["what_if"]["statuses"].keys() >= {"finished", "running", "waiting", "rejected"}
    assert [app["id"] for app in result["changes"]["applications"]] == ["scratch"]


def test_the_manual_shows_what_the_example_prints():
    manual = (CHECKOUT / "docs" / "simulator.md").read_text(encoding="utf-8")
    sessions = re.findall(r"^\$ corral simulate (.*?)\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    assert len(sessions) == 2
    for arguments, shown in sessions:
        printed = command(*arguments.split(), cwd=EXAMPLE).stdout
        for passage in shown.split("\n...\n"):
            assert passage in printed


def test_the_job_in_the_manual_is_a_gang_in_the_queue_that_it_names():
    manual = (CHECKOUT / "docs" / "jobs.md").read_text(encoding="utf-8")
    Path("job.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", manual)[1])
    Path("queues.yaml").write_text(
        "partitions: [{name: default, queues: [{name: ml, submitacl: '*'}]}]"
    )
    for cores, status in ((8, "running"), (6, "waiting")):
        Path("nodes.csv").write_text(f"pool,cpu,memory\nn1,{cores},16Gi\n")
        arguments = "job.yaml", "nodes.csv", "--queues", "queues.yaml", "--until", "30m", "--json"
        pods = json.loads(command(*arguments).stdout)["pods"]
        assert [(it["queue"], it["status"]) for it in pods] == [("root.ml", status)] * 4


def test_a_terminal_gets_a_progress_bar_and_the_json_stays_clean():
    ours, theirs = pty.openpty()
    arguments = command_line(*WORKLOAD, "--json")
    environment = os.environ | {"TERM": "xterm"}
    with (
        open(ours, "rb", buffering=0) as terminal,  # noqa: PTH123
        Path("out.json").open("wb") as output,
        subprocess.Popen(arguments, stdout=output, stderr=theirs, env=environment),
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # That is how a terminal ends.
            while chunk := terminal.read(4096):
                shown += chunk
    assert b"Simulating" in shown
    assert json.loads(Path("out.json").read_text())["statuses"] == {"finished": 252}


def test_an_ascii_terminal_gets_names_spelt_out():
    files = write("nodes.csv", NODES), write("jobs.csv", "job,cpu\nétude,99\n")
    run = command(*files, env={"PYTHONIOENCODING": "ascii"})
    assert "1 waiting in root.default: default/\\xe9tude" in run.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give files to simulate, or --kubeconfig"),
        (["absent.yaml"], "absent.yaml: cannot read the file: No such file"),
        (["nodes.csv", "--queus", "q.yaml"], "unknown option '--queus'"),
        (["nodes.csv", "--until", "soon"], '--until: "soon" is not a length of time'),
        (["nodes.csv", "--report", "nodes.csv"], "nodes.csv: the report would overwrite"),
        (["nodes.csv", "--report", "absent/r.html"], "absent/r.html: cannot write the report"),
        (["--kubeconfig", "absent"], "cannot read the cluster: "),
    ],
)
def test_a_mistake_gets_one_line_and_no_output(arguments, message):
    write("nodes.csv", NODES)
    run = command(*arguments)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert run.stderr.startswith(f"error: {message}")
    assert Path("nodes.csv").read_text() == NODES
