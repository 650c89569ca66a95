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


@pytest.mark.parametrize("since", [0, 25])
async def test_orders_are_replayed_even_if_they_are_older_than_the_period(tmp_path, since):
    url = f"sqlite:///{tmp_path}/history.db"
    with recorded(url) as h:
        configure(h, tree(queue("a"), queue("b"), queue("full", max={"vcore": 0})))
        h.nodes(1)
        h.pod("first", app="first", queue="root.a", cpu=4, duration=100)
        for name in ("held", "passed", "boosted"):
            h.wait(1).pod(name, app=name, queue="root.a", cpu=4, duration=100)
        h.pod("moved", app="moved", queue="root.full", cpu=4, duration=100)
        h.pod("paused", app="paused", queue="root.b", cpu=4, duration=100)
        h.command("hold", "held")
        h.command("boost", "boosted", by=1)
        h.command("pause", "root.b")
        await h.write()
        h.unseen(20)
        for verb, name, fields in (
            ("move", "moved", {"queue": "root.a"}),
            ("release", "held", {}),
            ("resume", "root.b", {}),
        ):
            await h.wait(300).write()
            h.command(verb, name, **fields)
        await h.wait(300).write()
        bound = dict(h.select(f"SELECT name, bound - {START} FROM corral_pods ORDER BY bound"))
    assert list(bound) == ["first", "boosted", "passed", "moved", "held", "paused"]
    run = replay(history.load(url, str(START + since), "now", None))
    started = {it.arrival.pod.name: it.started - START for it in run.lives[1:]}
    assert {"first": 0, **started} == bound


async def test_a_preemption_is_replayed_although_kubernetes_has_whole_seconds(tmp_path):
    url = f"sqlite:///{tmp_path}/history.db"
    with recorded(url) as h:
        configure(h, queues(4))
        h.nodes(1)
        h.pod("victim", app="victim", queue="root.a", cpu=4, grace=0)
        h.wait(10.9).pod("owed", app="owed", queue="root.b", cpu=4, duration=5, created=START + 10)
        await h.wait(100).write()
    scenario = history.load(url, "0", "now", None)
    assert "a pod that was preempted runs only as long as it did (1 pod)" in scenario.notes
    assert replay(scenario).recorder.preemptions == 1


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
