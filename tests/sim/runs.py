"""Runs the simulator on files that a test writes, with invariants checked after each step."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from corral.engine.engine import Engine
from corral.sim.inputs.load import load
from corral.sim.inputs.problems import InputError
from corral.sim.replay import replay
from corral.sim.summary import summarise
from tests.support.checkout import CHECKOUT
from tests.support.manifests import pod

EXAMPLE = CHECKOUT / "examples" / "what-if"
NODES = "pool,nodes,cpu,memory\nworker,2,4,16Gi\n"


def queues(**children):
    """A `queues.yaml`. Each keyword is a child of root, with its `resources`."""
    listed = [
        {"name": name, "resources": resources, "properties": {"preemption.delay": "1s"}}
        for name, resources in children.items()
    ]
    root = {"name": "root", "submitacl": "*", "queues": listed}
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [root]}]})


def guaranteed(cores):
    return {"guaranteed": {"vcore": cores}}


def at_most(cores):
    return {"max": {"vcore": cores}}


def member(name, queue, **options):
    """A pod that is an application of its own."""
    return pod(name, app=name, queue=f"root.{queue}", **options)


def created(manifest, time):
    manifest["metadata"]["creationTimestamp"] = f"2026-03-14T{time}Z"
    return manifest


def owned(manifest, kind, name):
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return manifest


def write(name, content):
    """Write text, bytes, or a list of objects as YAML, and return the file's name."""
    if isinstance(content, list):
        content = yaml.safe_dump_all(content, sort_keys=False)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def scenario_of(*contents, queues=None, **options):
    """Lists of objects become 1.yaml, 2.yaml and so on, and text becomes 1.csv and so on."""
    files = [
        write(f"{number}.{'yaml' if isinstance(content, list) else 'csv'}", content)
        for number, content in enumerate(contents, start=1)
    ]
    return load(files, queues=queues and write("queues.yaml", queues), **options)


def play(scenario, until=math.inf):
    return summarise(replay(scenario, until=until, after_step=Engine.check_invariants))


def simulate(*contents, until=math.inf, **options):
    return play(scenario_of(*contents, **options), until).result


def refusal(name, content):
    with pytest.raises(InputError) as caught:
        load([write(name, content)])
    return str(caught.value)


def by_name(result, field):
    return {pod.name: getattr(pod, field) for pod in result.pods}


def queue_named(result, name):
    return next(queue for queue in result.queues if queue.name == name)


def command_line(*arguments):
    return [sys.executable, "-m", "corral", "simulate", *map(str, arguments)]


def command(*arguments, env=None, **options):
    return subprocess.run(
        command_line(*arguments),
        env=os.environ | (env or {}),
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        **options,
    )
