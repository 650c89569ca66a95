"""Runs the worked examples in docs/preemption.md."""

import re
from collections import Counter

import pytest
import yaml

from tests.engine.preemption.scenes import Scene
from tests.support.checkout import CHECKOUT

MANUAL = (CHECKOUT / "docs/preemption.md").read_text()
SECTION = MANUAL.partition("## Worked examples")[2].partition("\n## ")[0]
QUEUES = yaml.safe_load(SECTION.partition("```yaml")[2].partition("```")[0])
ROWS = [line.split(" | ")[:3] for line in re.findall(r"^\| (`.*)", SECTION, re.MULTILINE)]
PODS = re.compile(
    r"`([\w.]+)` (\d+)\N{MULTIPLICATION SIGN}(\d+)(?: at priority (-?\d+))?( opted out)?"
)


def parse(text):
    """Return how many pods, and their settings."""
    queue, count, cpu, priority, opted_out = PODS.fullmatch(text).groups()
    return int(count), {
        "queue": f"root.{queue}",
        "cpu": int(cpu),
        "priority": int(priority or 0),
        "allow_preemption": not opted_out,
    }


def test_every_law_has_an_example():
    assert len(ROWS) == SECTION.count("\n| ") - 1
    assert set(re.findall(r"\| Law (\d)", SECTION)) == set("1234567")


@pytest.mark.parametrize(("running", "new", "outcome"), ROWS, ids=range(len(ROWS)))
def test_an_example(running, new, outcome):
    sim = Scene(*QUEUES)
    sim.node("n1", cpu=8)
    kinds = {}
    for number, (count, settings) in enumerate(map(parse, running.split(", "))):
        sim.occupy(f"app{number}", count, **settings)
        kinds[f"app{number}"] = settings["queue"], settings["cpu"]
    sim.ask(**parse(new)[1])
    if outcome.startswith("Waits: "):
        assert sim.is_stopped_by(outcome.removeprefix("Waits: ").strip('"'))
    else:
        count, settings = parse(outcome.removeprefix("Evicts "))
        assert Counter(map(kinds.get, sim.victims())) == {
            (settings["queue"], settings["cpu"]): count
        }
        assert "ask" in sim.placed()
