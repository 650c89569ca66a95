"""Replaying what was recorded."""

import json
import random
import subprocess
import sys

import pytest

from corral.config.configmaps import ConfigMapData, load_configuration
from corral.config.values import Configuration
from corral.engine.events import Configured, PodGroupChanged
from corral.model.gangs import PodGroup
from corral.sim.inputs import history
from corral.sim.inputs.problems import InputError
from corral.sim.replay import replay
from tests.engine.hardware import GPU_CLASS, asking, gpus
from tests.engine.harness import START, gang, queue, selecting, task_group, tree
from tests.history.rig import recorded


def queues(most):
    return tree(queue("a", max={"vcore": most}), queue("b", guaranteed={"vcore": 8}))


def configure(h, text):
    loaded = load_configuration(None, ConfigMapData({"queues.yaml": text}))
    h.cluster.put(Configuration, Configured(loaded.configuration))


async def a_busy_hour(h):
    """With gangs, preemption, a reload, a restart, other schedulers' pods and changing nodes."""
    chance = random.Random(0)
    configure(h, queues(14))
    h.nodes(4, labels={"pool": "old"})
    h.pod("agent", foreign=True, node="n1", started=h.now)
    for number in range(60):
        name, duration = f"job{number}", chance.randrange(20, 400)
        if number % 10 == 3:
            spec = gang(task_group("all", 3, cpu=2))
            h.pods(name, 3, cpu=2, queue="root.a", gang=spec, task_group="all", duration=duration)
        elif number % 10 == 6:
            group = PodGroup(namespace="team", name=name, min_member=2)
            h.cluster.put((PodGroup, name), PodGroupChanged(group))
            h.pods(name, 2, queue="root.a", pod_group=name, duration=duration)
        else:
            rules = {"constraints": selecting(pool="old")} if number % 7 == 0 else {}
            asked = {
                "cpu": chance.randint(1, 4),
                "queue": chance.choice(["root.a"] * 2 + ["root.b"]),
            }
            h.pod(name, app=name, duration=duration, grace=3, **asked, **rules)
        if number == 15:
            h.node("late")
        elif number == 25:
            configure(h, queues(18))
        elif number == 35:
            h.delete("agent")
            h.pod("huge", app="huge", queue="root.b", cpu=100)
        elif number == 40:
            h.delete("huge")
        await h.wait(chance.uniform(1, 40)).write()
    await h.wait(5000).write()


async def test_a_replay_under_the_same_configuration_gives_the_same_waits(database):
    with recorded(database) as h:
        await a_busy_hour(h)
        waits = dict(h.select("SELECT name, bound - created FROM corral_pods WHERE kind = 'pod'"))
        assert len(h.evicted) > 1
        assert sum(wait > 60 for wait in waits.values() if wait) > 20
    run = replay(history.load(database, "0", "now", None))
    assert {life.arrival.pod.name: life.wait for life in run.lives} == pytest.approx(waits, abs=1)
    assert run.recorder.preemptions == len(h.evicted)


async def test_the_command_compares_with_other_queues(tmp_path):
    url = f"sqlite:///{tmp_path}/history.db"
    with recorded(url) as h:
        configure(h, queues(4))
        h.nodes(2)
        h.pod("before", app="before", queue="root.a", cpu=4, duration=150)
        await h.wait(100).write()
        h.pods("job", 2, queue="root.a", cpu=4, duration=100)
        await h.wait(1000).write()
    (tmp_path / "new.yaml").write_text(queues(8))
    options = ["--since", str(START + 50), "--compare", tmp_path / "new.yaml", "--json"]
    command = [sys.executable, "-m", "corral", "simulate", "--history", url, *options]
    document = json.loads(subprocess.check_output(command))  # noqa: ASYNC221
    waits = [[pod["wait"] for pod in it["pods"]] for it in (document, document["what_if"])]
    assert waits == [[None, 50, 150], [None, 0, 50]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "there is no file"), (b"", "holds no history"), (b"x" * 200, "not a database")],
)
def test_a_file_that_is_no_history_is_left_alone(tmp_path, content, cause):
    file = tmp_path / "history.db"
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        history.load(f"sqlite:///{file}", "30d", "now", None)
    assert [it.read_bytes() for it in tmp_path.iterdir()] == [content] * (content is not None)


async def test_claimed_devices_are_billed_and_replayed_by_class(tmp_path):
    url = f"sqlite:///{tmp_path}/history.db"
    with recorded(url) as h:
        h.nodes(1)
        for each in (GPU_CLASS, gpus("n1", 4)):
            h.cluster.devices.put(each)
        h.pods("job", 2, claims=[asking(3)], duration=100)
        await h.wait(50).write()
        report = await h.wait(500).report()
    assert report.total.seconds["deviceclass.resource.kubernetes.io/gpu"] == 600
    assert sum(report.total.gpu_seconds.values()) == 600
    assert [life.wait for life in replay(history.load(url, "0", "now", None)).lives] == [0, 100]
